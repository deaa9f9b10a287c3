"""The keys of `input.labels`."""

from typing import Annotated

from cropctl.core.models import Model, PathText, Share, choice_of
from cropctl.labels.formats import LABEL_FORMATS

LabelFormatName = Annotated[str, choice_of(LABEL_FORMATS)]

DEFAULT_MIN_VISIBLE = 0.3


class LabelsConfig(Model):
    """Objects, which follow the pixels."""

    short_for = "path"
    path_keys = ("path",)
    example = "{path: instances.json, min_visible: 0.3}"

    path: PathText
    """A COCO file, a YOLO `data.yaml`, or a folder of label files."""
    format: LabelFormatName | None = None
    """By default it is recognised from the content."""
    class_field: str | None = None
    """The property that names a vector feature's class. By default `class`, or QuPath's classification."""
    min_visible: Share = DEFAULT_MIN_VISIBLE
    """The share of an object that a sample must show to keep it."""
