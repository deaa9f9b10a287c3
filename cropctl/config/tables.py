"""The keys that say where an image's class, caption and group come from."""

import re
from contextlib import suppress
from typing import Annotated, Any

from pydantic import Field

from cropctl.core import values
from cropctl.core.models import POSITIVE, Model, PathText, Positive, any_of, list_of, parsed_by
from cropctl.errors import ParameterError, suggest

_TEXT = {"type": "string"}
_GROUPS = ("source", "folder", "duplicates")


def _column(value: Any) -> str:
    if not isinstance(value, str | int) or not str(value).strip():
        raise ParameterError("must be the name of a column")
    return str(value)


def _regex(value: Any) -> str:
    try:
        if isinstance(value, str) and re.compile(value).groups:
            return value
    except re.error as error:
        raise ParameterError(f"`{value}` is not a regular expression ({error})", "correct it") from None
    raise ParameterError("must be a regular expression with the wanted part in brackets, such as '^([^_]+)_'")


Column = Annotated[str, parsed_by(_column, _TEXT)]


class TableConfig(Model):
    """A table with a row for each image. Its other columns travel with each sample."""

    short_for = "path"
    path_keys = ("path",)
    example = "{path: train.csv, image: id, class: breed}"

    path: PathText = ""
    """A CSV, JSON Lines or Parquet file. Leave it out to name the columns of images that are in Parquet."""
    image: Column | None = None
    """The column of the images' paths, with or without their extension. By default `file_name`."""
    class_: Column | None = Field(default=None, alias="class")
    """The column of the classes. By default `label`, if there is one."""
    caption: Column | None = None
    """The column of the captions. By default `text`, if there is one."""
    split: Column | None = None
    """The column of the splits. By default `split`, if there is one."""


class ClassPattern(Model):
    """Finds the class in an image's relative path."""

    pattern: str


class SplitGroups(Model):
    """What must stay in one split. One of the keys is set."""

    pattern: str | None = None
    column: str | None = None
    region: Positive | None = None


def _one_key(value: Any) -> tuple[str, Any]:
    """Reads `{key: value}`, which the command line spells `key=value`. The key is empty for anything else."""
    if isinstance(value, str) and (
        match := re.fullmatch(r"(pattern|column|region)(?:=|: )(.*)", value, re.S)
    ):
        return match[1], match[2]
    return next(iter(value.items())) if isinstance(value, dict) and len(value) == 1 else ("", None)


def _classes(value: Any) -> str | tuple[str, ...] | ClassPattern:
    key, inner = _one_key(value)
    if value == "folders" or key == "pattern":
        return ClassPattern(pattern=_regex(inner)) if key else "folders"
    if not values.is_list(value):
        raise ParameterError(
            "must be `folders`, or a list of names in id order, such as [cat, dog], or {pattern: REGEX}"
        )
    names = values.class_names(value)
    if len(names) == 1 and names[0].lower().endswith((".txt", ".names", ".csv", ".json", ".yaml", ".yml")):
        raise ParameterError(
            f"`{names[0]}` looks like a file",
            "list the names themselves, such as cat,dog, or give a table "
            "of the images' classes as `input.table` (--table)",
        )
    return names


def _split_by(value: Any) -> str | SplitGroups:
    key, inner = _one_key(value)
    if parse := {"pattern": _regex, "column": _column, "region": values.positive}.get(key):
        return SplitGroups.model_validate({key: parse(inner)})
    if value in _GROUPS:
        return str(value)
    nearest = suggest(key or value, [*_GROUPS, *SplitGroups.model_fields])
    raise ParameterError(
        "must be source, folder, duplicates, {pattern: REGEX}, {column: NAME} or {region: PIXELS}"
        + (f"; {nearest}" if nearest.endswith("?") and f"`{value}`" not in nearest else "")
    )


def _captions(value: Any) -> bool | str:
    with suppress(KeyError):
        return {"true": True, "yes": True, "false": False, "no": False}[str(value).lower()]
    if not (isinstance(value, str) and re.fullmatch(r"\*?\.?[A-Za-z0-9]{1,16}", value)):
        raise ParameterError("must be true, for KEY.txt beside each image, or an extension such as .caption")
    return "." + value.lstrip("*.").lower()


def _with_key(key: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": {key: schema}, "required": [key], "additionalProperties": False}


_PATTERN = _with_key("pattern", _TEXT)
Classes = Annotated[
    str | tuple[str, ...] | ClassPattern,
    parsed_by(_classes, any_of({"const": "folders"}, list_of({}), _PATTERN)),
]
SplitBy = Annotated[
    str | SplitGroups,
    parsed_by(
        _split_by,
        any_of({"enum": list(_GROUPS)}, _PATTERN, _with_key("column", _TEXT), _with_key("region", POSITIVE)),
    ),
]
Captions = Annotated[bool | str, parsed_by(_captions, any_of({"type": "boolean"}, _TEXT))]
