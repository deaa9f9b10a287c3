"""The keys of `input.labels`."""

from collections import Counter
from typing import Annotated, Any, Literal

from cropctl.core import values
from cropctl.core.models import BadKey, Model, PathText, Share, any_of, choice_of, list_of, parsed_by
from cropctl.errors import ParameterError
from cropctl.labels.formats import LABEL_FORMATS, WRITTEN_FORMATS
from cropctl.labels.text import class_name

LabelFormatName = Annotated[str, choice_of(LABEL_FORMATS)]
WrittenFormatName = Annotated[str, choice_of(WRITTEN_FORMATS)]
Trace = Literal["classes", "instances"]
Unlabelled = Literal["drop", "background"]
Crowds = Literal["keep", "drop"]


_TEXT = {"type": "string"}
_NAME = {"type": ["string", "number", "boolean"]}  # an editor reads `1` and `no` by YAML's own rules
_MAP = any_of({"type": "object", "additionalProperties": _NAME}, _TEXT)
_KEEP = any_of(list_of(_NAME), _NAME)


def _name(value: Any) -> str:
    """A pipeline file gives only text. From Python, `True` or `1.0` no longer shows how it was spelled."""
    if type(value) not in (str, int) or not (name := class_name(str(value))):
        raise ParameterError(f"{value!r} is not the name of a class", "give it as text, in quotes")
    return name


def _once_each(names: list[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ParameterError(f"lists `{repeated[0]}` twice", "keep one")


def _renames(value: Any) -> dict[str, str]:
    if isinstance(value, str):
        pairs = [part.split("=") for part in value.split(",")]
    else:
        pairs = [list(pair) for pair in value.items()] if isinstance(value, dict) else [[]]
    if any(len(pair) != 2 for pair in pairs):
        raise ParameterError("must give classes their new names, such as {car: vehicle, truck: vehicle}")
    for old, new in pairs:
        if new is None:
            raise BadKey(
                old,
                f"`{old}` has no new name; write `OLD: NEW`, with a space after the colon. "
                "To drop a class, leave it out of `keep`",
            )
        if values.is_list(new) and len(new):
            raise BadKey(old, f"`{old}` has a list; the old name comes first, as in `{new[0]}: {old}`")
    _once_each([_name(old) for old, _ in pairs])
    return {_name(old): _name(new) for old, new in pairs}


def _kept(value: Any) -> tuple[str, ...]:
    listed = value.split(",") if isinstance(value, str) else value if values.is_list(value) else [value]
    if isinstance(value, dict) or not len(listed):
        raise ParameterError("must list the names of the classes to keep, such as [vehicle, person]")
    _once_each(names := list(map(_name, listed)))
    return tuple(names)


class LabelsConfig(Model):
    """Objects, which follow the pixels."""

    short_for = "path"
    path_keys = ("path",)
    example = "{path: instances.json, min_visible: 0.5}"

    path: PathText | None = None
    """A COCO, CVAT or vector file, a YOLO `data.yaml`, or a folder of label files."""
    trace: Annotated[Trace, choice_of(Trace)] | None = None
    """Instead of `path`: traces polygons from the masks, whose values are `classes` or `instances`."""
    format: LabelFormatName | None = None
    """By default it is recognised from the content."""
    class_field: str | None = None
    """The property that names a vector feature's class. By default `class`, or QuPath's classification."""
    min_visible: Share | None = None
    """The share of an object that a sample must show to keep it. By default 0.3, or else its largest piece.
    Below 1, an object that is larger than a sample keeps every piece."""
    map: Annotated[dict[str, str], parsed_by(_renames, _MAP)] | None = None
    """New names for classes, such as `{car: vehicle, truck: vehicle}`. Those that get one name are merged."""
    keep: Annotated[tuple[str, ...], parsed_by(_kept, _KEEP)] | None = None
    """The classes to keep, by their names after `map`, in id order. By default all."""
    crowds: Annotated[Crowds, choice_of(Crowds)] | None = None
    """Whether crowds and ignored objects are kept as ordinary ones, or dropped to become background. By
    default they are marked where the output can do that, and otherwise left out."""
    unlabelled: Annotated[Unlabelled, choice_of(Unlabelled)] | None = None
    """What to do with images that have no labels: `drop` them, or keep them as `background`. By default they
    are dropped, except in YOLO and in a held-out split that has no labels at all."""

    @property
    def are_inherited(self) -> bool:
        """Whether these keys are for the objects that the samples of an earlier run have."""
        return not (self.path or self.trace)

    @property
    def changes_classes(self) -> bool:
        """Whether any object may get another class, or be dropped."""
        return bool(self.map or self.keep) or self.crowds == "drop"

    def check(self) -> None:
        if self.path and self.trace:
            raise ParameterError("has both `path` and `trace`", "keep one")
        for key in ("format", "class_field", "unlabelled"):
            if getattr(self, key) and not self.path:
                raise BadKey(key, f"`{key}` is for label files; give their `path`, or leave it out")
