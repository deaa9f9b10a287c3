"""The steps that put tiles back together. They hold only parameters: the planner does the joining."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

from cropctl.core import values
from cropctl.core.models import (
    POSITIVE,
    BadKey,
    FillValue,
    Number,
    PathText,
    Share,
    Whole,
    choice_of,
    list_of,
    parsed_by,
)
from cropctl.core.names import extension_of
from cropctl.errors import ParameterError
from cropctl.geometry.provenance import Blend
from cropctl.steps.base import Step, first_stored_join

Missing = Literal["fail", "fill"]
MergeRule = Literal["seams", "nms"]
RowKind = Literal["detect", "segment", "obb", "pose"]

_PIXEL_KEYS = ("blend", "predictions", "argmax", "threshold", "palette", "instances", "fill")
_LABEL_KEYS = ("labels_to", "classes")
_DETECTION_KEYS = ("min_score", "merge", "iou", "class_offset", "read_as", "kpt_shape")
_KEYS_FOR_VALUES = ("blend", "argmax", "threshold", "palette")  # for the scores or classes of each pixel
# Workbooks are listed only so that their error says how to save them.
TABLE_EXTENSIONS = (
    ".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xls", ".ods",
)  # fmt: skip


def _parse_kpt_shape(value: Any) -> tuple[int, ...]:
    shape = values.several(value, values.positive)
    if len(shape) != 2 or shape[1] not in (2, 3):
        raise ParameterError("must be the number of keypoints, and 2 or 3 for the numbers in each: [17, 3]")
    return shape


class Untile(Step):
    """Restores the image as it stood before an earlier tiling step, or before the run that made the input.

    With `detections` it merges those instead, and writes labels only.
    """

    tag = "untile"
    example = "{blend: hann}"
    path_keys = ("predictions", "detections")
    last_phases_only: ClassVar[bool] = False  # true if it undoes only the last space-to-batch

    blend: Annotated[Blend, choice_of(Blend)] = "auto"
    """How overlaps are settled. `auto` is `center` for one-channel integers, otherwise `hann`."""
    predictions: PathText | None = None
    """A folder with a file for each tile, named as the tile is, to reassemble in place of the tiles.
    Or a table with each tile's `key` and scores, which gives a heat map."""
    argmax: bool = False
    """After blending, keeps the number of each pixel's largest channel."""
    threshold: Number | None = None
    """Instead: gives 1 where a value is above this, and otherwise 0. It is for sigmoid outputs."""
    instances: bool = False
    """Gives each object one id in the whole image, from 1, where every tile has numbered its own."""
    palette: bool = False
    """Gives a map of classes the palette of the tiles' masks, or else distinct colours."""
    source_frame: bool = False
    """Goes further back, through resizes, flips, rotations, pads and crops, to the upright source's frame."""
    missing: Annotated[Missing, choice_of(Missing)] = "fail"
    """Whether a tile that was thinned, or has no prediction, is an error."""
    split: str | None = None
    """Reassembles this split only."""
    fill: FillValue | None = None
    """The value where no tile lies. By default the tiling's fill, and 0 for predictions."""
    detections: PathText | None = None
    """A detector's output for the tiles, or their labels. They are merged into labels of the whole images."""
    labels_to: str | None = None
    """The merged detections' format, by default `coco`. With `predictions`, the map is traced into it."""
    min_score: Number | None = None
    """Detections with a lower score are dropped before the merge."""
    merge: Annotated[MergeRule, choice_of(MergeRule)] = "seams"
    """`seams` joins the pieces of an object. `nms` only drops a detection that overlaps a better one."""
    iou: Share | None = None
    """Two detections must agree by more than this. By default 0.3 for `seams`, and 0.5 for `nms`."""
    classes: Annotated[tuple[str, ...], parsed_by(values.class_names, list_of({}))] | None = None
    """The detector's classes in id order, or those of a map's values from 1. By default the tiles' own."""
    class_offset: Whole | None = None
    """A number to take from each class id that is read."""
    read_as: Annotated[RowKind, choice_of(RowKind)] | None = None
    """What YOLO's text rows hold. By default it is told from the rows."""
    kpt_shape: Annotated[tuple[int, int], parsed_by(_parse_kpt_shape, list_of(POSITIVE, 2))] | None = None
    """How many keypoints a detection has, and the numbers in each. By default it is told from the rows."""

    def check(self) -> None:
        for key in self.settings():
            self._check_key_applies(key)
        self.one_of("argmax", "threshold", required=False)
        if self.has_score_table:
            self._check_heat_map()
        if self.instances:
            self._check_instances()
        if self.palette and not self.predictions:
            raise BadKey("palette", "`palette` is for a map of classes", "add `predictions` (--predictions)")
        if self.kpt_shape and self.read_as not in (None, "pose"):
            raise BadKey(
                "kpt_shape", f"`kpt_shape` is for `read_as: pose`, not {self.read_as}", "leave one out"
            )

    def _check_key_applies(self, key: str) -> None:
        """Raises if `key` is for other work than this step's: joining pixels, tracing, or merging."""
        if self.detections:
            if key in _PIXEL_KEYS:
                raise BadKey(
                    key, f"`{key}` is for pixels, but `detections` gives labels only", "leave one out"
                )
            return
        if key in _DETECTION_KEYS:
            raise BadKey(key, f"`{key}` is for merging detections", "add `detections` (--detections)")
        traces_map = self.predictions and self.labels_to
        if key in _LABEL_KEYS and not traces_map:
            raise BadKey(
                key,
                f"`{key}` is for merging detections, or for tracing a map",
                "add `detections` (--detections), or `predictions` and `labels_to`",
            )

    def _check_heat_map(self) -> None:
        for key in self.settings():
            if key in (*_KEYS_FOR_VALUES, *_LABEL_KEYS, "instances"):
                cause = f"`{key}` is for predicted pixels, but a table gives a heat map of its scores"
                raise BadKey(key, cause, "leave it out")

    def _check_instances(self) -> None:
        for key in self.settings():
            if key in _KEYS_FOR_VALUES:
                cause = f"`{key}` is for scores or classes, but `instances` joins the ids of objects"
                raise BadKey(key, cause, "leave one out")
        if self.fill and max(self.fill) > 0:
            raise BadKey("fill", "a `fill` above 0 would pass for an object's id", "use 0 or -1")
        if self.classes and len(self.classes) > 1:
            raise BadKey("classes", "`instances` are all of one class", "give one name")

    @property
    def has_score_table(self) -> bool:
        """True if the predictions are a table with a row for each tile, which gives a heat map."""
        return extension_of(self.predictions or "") in TABLE_EXTENSIONS

    @property
    def join(self) -> "Untile":
        return self

    @property
    def decides(self) -> bool:
        """True if the step turns scores into classes."""
        return self.argmax or self.threshold is not None

    @property
    def is_plain(self) -> bool:
        """True if no key says whether predicted values are scores, classes or instances."""
        return self.blend == "auto" and not (self.decides or self.instances or self.has_score_table)

    def problem_after(self, earlier: Sequence[Step]) -> str | None:
        joins_stored_tiles = first_stored_join([*earlier, self]) == len(earlier)
        if self.predictions and earlier:
            return "`predictions` stand in for the tiles of an earlier run, so this must be the first step"
        if self.detections and earlier:
            return "`detections` are of the tiles of an earlier run, so this must be the only step"
        if self.instances and not (self.predictions or any(step.user_function for step in earlier)):
            return "`instances` joins what a model found; add `predictions` (--predictions), or a `call`"
        if self.split and not joins_stored_tiles:
            return "`split` chooses among the tiles of an earlier run, but these are cut by this one"
        if any(step.drops for step in earlier):
            return "cannot follow a `filter`; filter the whole images after it, or untile in a second run"
        if joins_stored_tiles and any(step.multiplies for step in earlier):
            return "must come before any step that makes several samples of one"
        return None


class BatchToSpace(Untile):
    """Undoes the last `space_to_batch`, and nothing before it. It takes the parameters of `untile`."""

    tag = "batch_to_space"
    example = "{}"
    last_phases_only = True
