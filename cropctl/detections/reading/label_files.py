"""Reads labels as detections, so that tiles which people have labelled or corrected can be merged too."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from cropctl.core.types import Size
from cropctl.dataset import receipts
from cropctl.detections.naming import match_tiles
from cropctl.detections.reading.base import DetectionInput, score_from
from cropctl.detections.tiles import TileSet, name_in_shard
from cropctl.errors import InputError, PipelineError
from cropctl.images.geo import Geo
from cropctl.labels import open_labels
from cropctl.labels.model import Annotation, Object
from cropctl.labels.reading.label_set import (
    LabelEntry,
    LabelFile,
    LabelSet,
    ParsedLabels,
    Parser,
    SceneHeader,
)


def read(source: DetectionInput) -> LabelSet:
    tiles = source.tiles
    labels = open_labels(
        source.found,
        classes=source.classes.listed,
        images=tiles.by_name,
        read_scenes=lambda names: (
            SceneHeader(t.size, t.own_geo) for t in map(tiles.by_name.__getitem__, names)
        ),
        matcher=partial(match_tiles, tiles),
    )
    places = source.classes.places_of(labels.catalog.categories)
    return replace(
        labels,
        catalog=replace(labels.catalog, categories=tuple(source.classes.categories)),
        entries={
            name: replace(e, parser=_AsDetections(e.parser, places)) for name, e in labels.entries.items()
        },
    )


@dataclass(frozen=True)
class _AsDetections:
    """Wraps a format's parser. It moves the classes to their places, and makes a number of any score."""

    parser: Parser
    places: Sequence[int] = field(hash=False)

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        parsed = self.parser(file, size, geo)
        try:
            return parsed._replace(
                annotation=Annotation(tuple(map(self._detection, parsed.annotation.objects)))
            )
        except ValueError as error:
            raise InputError(f"{file.where}: an object is faulty: {error}", "correct or remove it") from None

    def _detection(self, obj: Object) -> Object:
        extra = {**obj.extra, "score": score_from(obj.extra["score"])} if "score" in obj.extra else obj.extra
        return obj._replace(category=self.places[obj.category], extra=extra)


def read_stored(tiles: TileSet) -> LabelSet:
    """The tiles' own labels, from the receipts of an output that has no label files."""
    if not tiles.catalog:
        raise PipelineError(
            f"{tiles.where} has no labels", "give the path of the detections that a model wrote"
        )
    entries = {}
    for shard in tiles.manifest["shards"]:
        for line in receipts.read_receipt(tiles.folder, shard["receipt"], shard["sha256"])[1]:
            if "slots" in line:
                name, parsed = name_in_shard(line), ParsedLabels(Annotation.from_record(line))
                file = LabelFile(name, tiles.folder.describe(shard["receipt"]), b"", short=line["key"])
                entries[name] = LabelEntry(name, file, partial(_as_parsed, parsed))
    return LabelSet(tiles.catalog, entries, [])


def _as_parsed(parsed: ParsedLabels, *_: object) -> ParsedLabels:
    return parsed
