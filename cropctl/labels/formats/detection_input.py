"""Reads detections: a detector's results in some format, or else labels of the tiles.

Labels are read too, so that tiles which people have labelled or corrected can be merged.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from cropctl.core.types import Size
from cropctl.errors import PipelineError
from cropctl.images.geo import Geo
from cropctl.labels.catalog import Catalog, Task
from cropctl.labels.formats import results_readers
from cropctl.labels.formats.label_files import FoundLabels
from cropctl.labels.formats.label_set import (
    LabelEntry,
    LabelFile,
    LabelSet,
    ParsedLabels,
    Parser,
    SceneHeader,
)
from cropctl.labels.formats.matching import Matches
from cropctl.labels.formats.recognition import open_labels
from cropctl.labels.model import Annotation, Object
from cropctl.labels.text import is_number, located_fault, show

if TYPE_CHECKING:
    from cropctl.labels.formats.detection_classes import DetectionClasses
    from cropctl.labels.formats.tile_set import TileSet
    from cropctl.steps.untiles import Untile

DOUBLED = "doubled"  # what a reader calls a row that its file has already
_LARGEST_SCORE = 1e12  # a merge multiplies scores by areas, which must not overflow


class DetectionInput(NamedTuple):
    """The files at the detections' path, the tiles that they are for, and what the user said of them."""

    found: FoundLabels
    tiles: "TileSet"
    classes: "DetectionClasses"
    step: "Untile"

    @property
    def where(self) -> str:
        return self.found.where

    def match(self, names: Iterable[str]) -> Matches:
        try:
            return self.tiles.match(names)
        except PipelineError as error:
            raise PipelineError.from_error(error, prefix=f"{self.where}: ") from None

    def label_set(
        self, entries: Mapping[str, LabelEntry], unmatched: list[str], task: Task, keypoint_count: int = 0
    ) -> LabelSet:
        catalog = Catalog("", tuple(self.classes.categories), task, keypoint_count)
        return LabelSet(catalog, entries, unmatched)


def read_detections(source: DetectionInput) -> LabelSet:
    """Gives each tile its detections. A fault in one tile's detections waits for `resolve`."""
    if not source.found.labels:
        source.classes.indices_by_id({})  # adds the classes that the user has listed
        return source.label_set({}, [], "detect")
    detections = _read_results(source)
    if detections is None:
        detections = _read_labels(source)
    _check_some_tile_is_named(source, detections)
    return detections


def _read_results(source: DetectionInput) -> LabelSet | None:
    """Reads what a detector wrote, or returns None if no format claims any of the files."""
    files = source.found.load(source.found.labels)
    claims = []
    for reader in results_readers():
        claimed = reader.claim_results(files)
        if claimed:
            claims.append((reader, claimed))
            claimed_names = {file.name for file in claimed}
            files = [file for file in files if file.name not in claimed_names]
    if not claims:
        return None
    if len(claims) > 1:
        examples = " and ".join(claimed[0].where for _, claimed in claims)
        raise PipelineError(
            f"{source.where} holds detections of several kinds, such as {examples}", "give one"
        )
    reader, claimed = claims[0]
    return reader.read_results(source, claimed)


def _read_labels(source: DetectionInput) -> LabelSet:
    tiles = source.tiles

    def read_scenes(names: Sequence[str]) -> list[SceneHeader]:
        return [SceneHeader(tiles.by_name[name].size, tiles.by_name[name].geo) for name in names]

    labels = open_labels(
        source.found,
        classes=source.classes.listed,
        images=tiles.by_name,
        read_scenes=read_scenes,
        matcher=lambda named, _images, _images_in: tiles.match(named),
    )
    indices = source.classes.indices_by_name(labels.catalog.categories)
    entries = {}
    for name, entry in labels.entries.items():
        entries[name] = replace(entry, parser=_LabelsAsDetections(entry.parser, indices))
    catalog = replace(labels.catalog, categories=tuple(source.classes.categories))
    return replace(labels, catalog=catalog, entries=entries)


@dataclass(frozen=True)
class _LabelsAsDetections:
    """Wraps a format's parser. It moves the classes to the merge's table, and makes a number of any score."""

    parser: Parser
    indices: Sequence[int] = field(hash=False)

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        parsed = self.parser(file, size, geo)
        try:
            objects = tuple(map(self._detection, parsed.annotation.objects))
        except ValueError as error:
            raise located_fault(f"{file.where}: an object is faulty", error) from None
        return parsed._replace(annotation=Annotation(objects))

    def _detection(self, obj: Object) -> Object:
        extra = obj.extra
        if "score" in extra:
            extra = {**extra, "score": parse_score(extra["score"])}
        return obj._replace(category=self.indices[obj.category], extra=extra)


def _check_some_tile_is_named(source: DetectionInput, detections: LabelSet) -> None:
    tiles = source.tiles
    names = [*detections.unmatched, *detections.entries]
    if not names or any(tile.name in detections.entries for tile in tiles.chosen):
        return
    example = next(iter(tiles.chosen or tiles.by_name.values()))
    of_split = f" of the split `{tiles.split}`" if tiles.split else ""
    raise PipelineError(
        f"{source.where}: no detection names a tile{of_split}: they are named like {names[0]}, and the tiles "
        f"like {example.key}",
        "give the detections that were made on these tiles",
    )


def parse_score(value: Any) -> float:
    if not is_number(value):
        raise ValueError(f"its score is {show(value)}, not a number")
    if abs(float(value)) > _LARGEST_SCORE:
        raise ValueError(f"its score is {show(value)}, too large to be one")
    return float(value)


def without_doubles(objects: list[Object]) -> ParsedLabels:
    """Keeps a row that comes twice only once, since two detections of one tile are never merged."""
    # The first six fields are the class and the geometry.
    distinct = {(obj[:6], obj.extra.get("score")): obj for obj in objects}
    doubles = len(objects) - len(distinct)
    return ParsedLabels(Annotation(tuple(distinct.values())), ignored=[DOUBLED] * doubles)
