"""The types of the pipeline's keys that need a parser of their own.

Each is a function that reads what a user may write, and the JSON Schema that tells an editor the same.
The types that steps use too, such as `Share`, are in `core/models.py`.
"""

import os
import re
from collections import Counter
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any

from cropctl.core import values
from cropctl.core.models import (
    INTEGER,
    POSITIVE,
    BadKey,
    Model,
    Positive,
    any_of,
    list_of,
    one_or_list,
    parsed_by,
    path_text,
    text_like,
)
from cropctl.errors import ParameterError, suggest
from cropctl.images.mask_values import MapEntries, parse_colour
from cropctl.labels.text import class_name

_TEXT = {"type": "string"}


# Shared by several keys


def _split_assignments(text: str) -> list[list[str]]:
    """Splits `a=1,b=2`, which is how the command line spells a mapping. A faulty part gives no pair."""
    return [part.split("=") for part in text.split(",")]


def _single_entry(value: Any) -> tuple[str, Any]:
    """Reads `{key: value}`, which the command line spells `key=value`. The key is empty for anything else."""
    if isinstance(value, str):
        match = re.fullmatch(r"(pattern|column|region)(?:=|: )(.*)", value, re.DOTALL)
        if match:
            return match[1], match[2]
    if isinstance(value, dict) and len(value) == 1:
        (key,) = value
        return key, value[key]
    return "", None


def _single_entry_schema(key: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": {key: schema}, "required": [key], "additionalProperties": False}


def _parse_regex(value: Any) -> str:
    try:
        if isinstance(value, str) and re.compile(value).groups:
            return value
    except re.error as error:
        raise ParameterError(f"`{value}` is not a regular expression ({error})", "correct it") from None
    raise ParameterError("must be a regular expression with the wanted part in brackets, such as '^([^_]+)_'")


NAME_PATTERN_RULE = 'must be a file name with `{stem}` for the part that varies, in quotes: "{stem}_mask"'


def is_plain_pattern(pattern: str) -> bool:
    """False for what only a job with `{band}` may have: folders, and a stem in two parts."""
    return pattern.count("{stem}") == 1 and "/" not in pattern


def _parse_name_pattern(value: Any) -> str:
    if isinstance(value, str) and "{band}" in value:
        # Each further wildcard multiplies the time that it takes to match a name.
        if value.count("{band}") > 1 or value.count("{stem}") not in (1, 2) or value.count("*") > 2:
            raise ParameterError(
                'must have one `{band}`, one or two `{stem}` and at most two `*`, as "{stem}_{band}" has',
                'for files such as SCENE/B04.tif, write "{stem}/{band}"',
            )
    elif not isinstance(value, str) or value.count("{stem}") not in (1, 2) or value.count("*") > 2:
        raise ParameterError(NAME_PATTERN_RULE)
    return value


NamePattern = Annotated[str, parsed_by(_parse_name_pattern, _TEXT)]


def _parse_bands(value: Any) -> tuple[str, ...]:
    if not values.is_list(value):
        value = [part.strip() for part in str(value).split(",")]
    if not value or not all(isinstance(band, str | int) and str(band) for band in value):
        raise ParameterError("must be a list of what `{band}` stands for, such as [B04, B03, B02]")
    bands = [str(band) for band in value]
    _refuse_repeats(bands)
    return tuple(bands)


Bands = Annotated[tuple[str, ...], parsed_by(_parse_bands, any_of(list_of({}), _TEXT))]


def _parse_column(value: Any) -> str:
    if not isinstance(value, str | int) or not str(value).strip():
        raise ParameterError("must be the name of a column")
    return str(value)


Column = Annotated[str, parsed_by(_parse_column, _TEXT)]


# `input`


def _parse_table_paths(value: Any) -> str | tuple[str, ...]:
    if not values.is_list(value) or not value:
        return path_text(value)
    paths = tuple(dict.fromkeys(map(path_text, value)))
    return paths if len(paths) > 1 else paths[0]


TablePaths = Annotated[str | tuple[str, ...], parsed_by(_parse_table_paths, any_of(_TEXT, list_of(_TEXT)))]


def _parse_ignored(value: Any) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else value
    if not values.is_list(names) or not all(isinstance(name, str) and name.strip() for name in names):
        raise ParameterError("must list what is not to be read, such as [splits, captions]")
    return tuple(sorted({name.strip() for name in names}))  # the order changes nothing


Ignored = Annotated[tuple[str, ...], parsed_by(_parse_ignored, any_of(_TEXT, list_of(_TEXT)))]


def _parse_captions(value: Any) -> bool | str:
    """Returns whether to read captions, or the extension of their files."""
    word = str(value).lower()
    if word in ("true", "yes"):
        return True
    if word in ("false", "no"):
        return False
    if not isinstance(value, str) or not re.fullmatch(r"\*?\.?[A-Za-z0-9]{1,16}", value):
        raise ParameterError("must be true, for KEY.txt beside each image, or an extension such as .caption")
    return "." + word.lstrip("*.")


Captions = Annotated[bool | str, parsed_by(_parse_captions, any_of({"type": "boolean"}, _TEXT))]


class ClassPattern(Model):
    """Finds the class in an image's relative path."""

    pattern: str


def _parse_classes(value: Any) -> str | tuple[str, ...] | ClassPattern:
    if value == "folders":
        return "folders"
    key, pattern = _single_entry(value)
    if key == "pattern":
        return ClassPattern(pattern=_parse_regex(pattern))
    if not values.is_list(value):
        raise ParameterError(
            "must be `folders`, or a list of names in id order, such as [cat, dog], or {pattern: REGEX}"
        )
    names = values.class_names(value)
    if len(names) == 1 and names[0].lower().endswith((".txt", ".names", ".csv", ".json", ".yaml", ".yml")):
        raise ParameterError(
            f"`{names[0]}` looks like a file",
            "give a .txt file with a name on each line, or the names themselves, such as cat,dog; or a table "
            "of the images' classes as `input.table` (--table)",
        )
    return names


_CLASSES_SCHEMA = any_of(
    {"const": "folders"}, text_like(r".*\.(txt|names)"), list_of({}), _single_entry_schema("pattern", _TEXT)
)
Classes = Annotated[str | tuple[str, ...] | ClassPattern, parsed_by(_parse_classes, _CLASSES_SCHEMA)]


# `input.masks`

_VALUES_WITH_IDS = re.compile(r"[^=,/]+=\s*-?\d+\s*(,[^=,/]+=\s*-?\d+\s*)*")  # as in `7=0,other=255`


def _parse_mask_map(value: Any) -> str | dict[str, int]:
    """Returns the class ids by mask value, or the path of a file that lists them."""
    if isinstance(value, str) and _VALUES_WITH_IDS.fullmatch(value):
        pairs = _split_assignments(value)
    elif isinstance(value, str | os.PathLike) and os.fspath(value):
        return os.fspath(value)
    elif isinstance(value, Mapping):
        pairs = [list(pair) for pair in value.items()]
    else:
        raise ParameterError('must be a file, or values with their ids: {7: 0, other: 255}, {"#0000ff": 1}')
    entries = MapEntries()
    for mask_value, class_id in pairs:
        try:
            entries.add(mask_value, class_id)
        except ParameterError as error:
            raise BadKey(str(mask_value), error.cause, error.remedy) from None
    return entries.finished()


_MASK_MAP_SCHEMA = any_of(_TEXT, {"type": "object", "additionalProperties": INTEGER})
MaskMapOrPath = Annotated[str | dict[str, int], parsed_by(_parse_mask_map, _MASK_MAP_SCHEMA)]


def _parse_background(value: Any) -> int | str:
    if value is None:  # as after an unquoted #
        raise ParameterError("is empty", 'give ids, or a colour in quotes: "#ffffff"')
    colour = parse_colour(value)
    if colour:
        return colour
    return values.whole(value)


Background = Annotated[tuple[int | str, ...], one_or_list(_parse_background, any_of(INTEGER, _TEXT))]


# `input.labels`

# An editor reads `1` and `no` by YAML's own rules.
_CLASS_NAME_SCHEMA = {"type": ["string", "number", "boolean"]}


def _parse_class_name(value: Any) -> str:
    # A pipeline file gives only text. From Python, `True` or `1.0` no longer shows how it was spelled.
    if type(value) in (str, int):
        name = class_name(str(value))
        if name:
            return name
    raise ParameterError(f"{value!r} is not the name of a class", "give it as text, in quotes")


def _refuse_repeats(names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ParameterError(f"lists `{name}` twice", "keep one")


def _parse_class_renames(value: Any) -> dict[str, str]:
    pairs: list[list[Any]] | None = None
    if isinstance(value, str):
        pairs = _split_assignments(value)
    elif isinstance(value, dict):
        pairs = [list(pair) for pair in value.items()]
    if pairs is None or any(len(pair) != 2 for pair in pairs):
        raise ParameterError("must give classes their new names, such as {car: vehicle, truck: vehicle}")

    for old, new in pairs:
        if new is None:
            raise BadKey(
                old,
                f"`{old}` has no new name",
                "write `OLD: NEW`, with a space after the colon. To drop a class, leave it out of `keep`",
            )
        if values.is_list(new) and len(new) > 0:
            raise BadKey(old, f"`{old}` has a list", f"the old name comes first, as in `{new[0]}: {old}`")
    _refuse_repeats([_parse_class_name(old) for old, _ in pairs])
    return {_parse_class_name(old): _parse_class_name(new) for old, new in pairs}


_RENAMES_SCHEMA = any_of({"type": "object", "additionalProperties": _CLASS_NAME_SCHEMA}, _TEXT)
ClassRenames = Annotated[dict[str, str], parsed_by(_parse_class_renames, _RENAMES_SCHEMA)]


def _parse_kept_classes(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        items = value.split(",")
    elif values.is_list(value):
        items = list(value)
    else:
        items = [value]
    if isinstance(value, dict) or not items:
        raise ParameterError("must list the names of the classes to keep, such as [vehicle, person]")
    names = [_parse_class_name(item) for item in items]
    _refuse_repeats(names)
    return tuple(names)


_KEPT_SCHEMA = any_of(list_of(_CLASS_NAME_SCHEMA), _CLASS_NAME_SCHEMA)
KeptClasses = Annotated[tuple[str, ...], parsed_by(_parse_kept_classes, _KEPT_SCHEMA)]


# `output`


def _parse_quality(value: Any) -> int:
    quality = values.whole(value)
    if not 1 <= quality <= 100:
        raise ParameterError(f"{quality} must be from 1 to 100")
    return quality


Quality = Annotated[int, parsed_by(_parse_quality, {"type": "integer", "minimum": 1, "maximum": 100})]

Shares = tuple[tuple[str, float], ...]  # each split's name and share


def check_split_name(name: str) -> str:
    """Returns the name, if a split's folder can have it."""
    if not re.fullmatch(r"[^\W_][\w .+-]{0,99}", name) or name.lower() in ("manifest", "manifest.json"):
        raise ParameterError(f"`{name}` cannot name a split's folder", "use a word, such as train")
    return name


def _parse_split(value: Any) -> str | Shares:
    if value in ("given", "folders"):
        return str(value)
    pairs = value
    if isinstance(value, str) and "=" in value:
        pairs = _split_assignments(value)
    elif isinstance(value, dict):
        pairs = list(value.items())
    if not values.is_list(pairs) or not all(_is_name_and_share(pair) for pair in pairs):
        raise ParameterError(
            "must be `given`, `folders`, or shares such as {train: 0.8, val: 0.2} or train=0.8,val=0.2"
        )

    shares = [(check_split_name(str(name).strip()), values.share(share)) for name, share in pairs]
    shares.sort()  # so that the order in which they are written moves no file
    has_repeated_name = len(dict(shares)) < len(shares)
    if has_repeated_name or any(share == 0 for _, share in shares):
        raise ParameterError("each split must be named once, with a share above 0")
    total = sum(share for _, share in shares)
    if abs(total - 1) > 1e-6:
        raise ParameterError(f"the shares add up to {total:g}", "make them add up to 1")
    return tuple(shares)


def _is_name_and_share(pair: Any) -> bool:
    return values.is_list(pair) and len(pair) == 2 and pair[1] is not None


Split = Annotated[str | Shares, parsed_by(_parse_split, any_of(_TEXT, {"type": "object"}))]


class SplitGroups(Model):
    """What must stay in one split. One of the keys is set."""

    pattern: str | None = None
    column: str | None = None
    region: Positive | None = None


_NAMED_GROUPS = ("source", "folder", "duplicates")


def _parse_split_by(value: Any) -> str | SplitGroups:
    key, argument = _single_entry(value)
    if key == "pattern":
        return SplitGroups(pattern=_parse_regex(argument))
    if key == "column":
        return SplitGroups(column=_parse_column(argument))
    if key == "region":
        return SplitGroups(region=values.positive(argument))
    if value in _NAMED_GROUPS:
        return str(value)

    word = str(key or value)
    choices = [*_NAMED_GROUPS, *SplitGroups.model_fields]
    is_misspelled = value not in choices and get_close_matches(word.lower(), choices)
    raise ParameterError(
        "must be source, folder, duplicates, {pattern: REGEX}, {column: NAME} or {region: PIXELS}",
        suggest(word, choices) if is_misspelled else "",
    )


_SPLIT_BY_SCHEMA = any_of(
    {"enum": list(_NAMED_GROUPS)},
    _single_entry_schema("pattern", _TEXT),
    _single_entry_schema("column", _TEXT),
    _single_entry_schema("region", POSITIVE),
)
SplitBy = Annotated[str | SplitGroups, parsed_by(_parse_split_by, _SPLIT_BY_SCHEMA)]
