"""The keys of `input.labels`."""

from typing import Annotated, Literal

from cropctl.core.models import BadKey, Model, PathText, Share, choice_of
from cropctl.errors import ParameterError
from cropctl.labels.formats import LABEL_FORMATS, WRITTEN_FORMATS

LabelFormatName = Annotated[str, choice_of(LABEL_FORMATS)]
WrittenFormatName = Annotated[str, choice_of(WRITTEN_FORMATS)]
Trace = Literal["classes", "instances"]

DEFAULT_MIN_VISIBLE = 0.3


class LabelsConfig(Model):
    """Objects, which follow the pixels."""

    short_for = "path"
    path_keys = ("path",)
    example = "{path: instances.json, min_visible: 0.3}"

    path: PathText | None = None
    """A COCO, CVAT or vector file, a YOLO `data.yaml`, or a folder of label files."""
    trace: Annotated[Trace, choice_of(Trace)] | None = None
    """Instead of `path`: traces polygons from the masks, whose values are `classes` or `instances`."""
    format: LabelFormatName | None = None
    """By default it is recognised from the content."""
    class_field: str | None = None
    """The property that names a vector feature's class. By default `class`, or QuPath's classification."""
    min_visible: Share = DEFAULT_MIN_VISIBLE
    """The share of an object that a sample must show to keep it."""

    def check(self) -> None:
        if self.path and self.trace:
            raise ParameterError("has both `path` and `trace`; keep one")
        for key in ("format", "class_field"):
            if getattr(self, key) and not self.path:
                raise BadKey(key, f"`{key}` is for label files; give their `path`, or leave it out")
