"""What the readers of detections are given, and what they share."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from cropctl.detections.classes import ClassTable
from cropctl.detections.naming import match_tiles
from cropctl.detections.tiles import TileSet
from cropctl.errors import PipelineError
from cropctl.labels.catalog import Catalog, Task
from cropctl.labels.matching import Matches
from cropctl.labels.model import Annotation, Object
from cropctl.labels.reading.finding import Found
from cropctl.labels.reading.label_set import LabelEntry, LabelSet, ParsedLabels
from cropctl.labels.text import is_number, show
from cropctl.steps.untiles import Untile

DOUBLED = "doubled"  # what a reader calls a row that its file has already
_LARGEST_SCORE = 1e12  # a merge multiplies scores by areas, which must not overflow


class DetectionInput(NamedTuple):
    """The files at the detections' path, the tiles that they are for, and what the user said of them."""

    found: Found
    tiles: TileSet
    classes: ClassTable
    keys: Untile

    @property
    def where(self) -> str:
        return self.found.folder.describe(self.found.name)

    def match(self, names: Iterable[str]) -> Matches:
        try:
            return match_tiles(self.tiles, names)
        except PipelineError as error:
            raise PipelineError.from_error(error, prefix=f"{self.where}: ") from None

    def label_set(
        self, entries: Mapping[str, LabelEntry], unmatched: list[str], task: Task, keypoint_count: int = 0
    ) -> LabelSet:
        catalog = Catalog("", tuple(self.classes.categories), task, keypoint_count)
        return LabelSet(catalog, entries, unmatched)


def score_from(value: Any) -> float:
    if not is_number(value):
        raise ValueError(f"its score is {show(value)}, not a number")
    if abs(float(value)) > _LARGEST_SCORE:
        raise ValueError(f"its score is {show(value)}, too large to be one")
    return float(value)


def without_doubles(objects: list[Object]) -> ParsedLabels:
    """Two detections of one tile are never merged, so a row that comes twice would give its object twice."""
    once = {(obj[:6], obj.extra.get("score")): obj for obj in objects}
    return ParsedLabels(Annotation(tuple(once.values())), ignored=[DOUBLED] * (len(objects) - len(once)))
