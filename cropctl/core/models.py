"""`Model`, the base of every part of a pipeline; the types of its fields; and its errors in plain words."""

import math
import os
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Self, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, PlainValidator, ValidationError, WithJsonSchema, model_validator
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from cropctl.core import values
from cropctl.errors import ParameterError, suggest

Place = tuple[str | int, ...]  # of a value in a pipeline, as in ("steps", 1, "tile")
T = TypeVar("T")


class BadKey(ParameterError):
    """An error that lies at a key of the mapping being checked, or further down."""

    def __init__(self, key: str | Place, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.place = key if isinstance(key, tuple) else (key,)


class Model(BaseModel):
    """A part of a pipeline. Its fields are the keys, and their docstrings become the reference."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    tag: ClassVar[str] = ""  # the key that the model stands under in a list
    short_for: ClassVar[str | None] = None  # the key that a bare value stands for
    example: ClassVar[str] = ""  # shown in errors and in the reference
    path_keys: ClassVar[tuple[str, ...]] = ()  # the keys that name a file or a folder

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, raw: Any) -> Any:
        """Expands an empty or a bare value to a mapping, and refuses a key that is no field."""
        if raw is None:
            return {}
        if isinstance(raw, cls):
            return raw
        if not isinstance(raw, dict):
            if cls.short_for and not values.is_list(raw):
                return {cls.short_for: raw}
            raise ParameterError(f"needs keys with values, such as {cls.example}")
        known_keys = list(cls.fields_by_key())
        for key in raw:
            if key not in known_keys:
                raise BadKey(key, f"unknown key `{key}`", _remedy_for_key(key, known_keys))
        return raw

    @model_validator(mode="after")
    def _checked(self) -> Self:
        self.check()
        return self

    def check(self) -> None:
        """Checks how the keys fit together. A subclass raises a `ParameterError` here if they do not."""

    def one_of(self, *keys: str, required: bool = True) -> None:
        """Checks that at most one of `keys` is set, and exactly one if `required`."""
        set_keys = []
        for key in keys:
            value = getattr(self, key)
            if value is not None and value is not False:
                set_keys.append(key)
        if len(set_keys) > 1:
            raise ParameterError(f"has both `{set_keys[0]}` and `{set_keys[1]}`", "keep one")
        if required and not set_keys:
            choices = ", ".join(f"`{key}`" for key in keys)
            raise ParameterError(f"needs one of {choices}")

    @classmethod
    def fields_by_key(cls) -> dict[str, FieldInfo]:
        """Returns the fields by their keys. A key that Python reserves, such as `class`, is an alias."""
        return {field.alias or name: field for name, field in cls.model_fields.items()}

    @classmethod
    def model_under(cls, key: str) -> "type[Model] | None":
        """Returns the model of a key that has keys of its own, such as `input.masks`."""
        if key not in cls.model_fields:
            return None
        annotation = cls.model_fields[key].annotation
        for kind in (annotation, *get_args(annotation)):
            if isinstance(kind, type) and issubclass(kind, Model) and kind.short_for:
                return kind
        return None

    def settings(self) -> dict[str, Any]:
        """Returns the keys that differ from their defaults, as plain data that reads back as this model."""
        fields = type(self).model_fields
        settings = {}
        for name, value in self:
            field = fields[name]
            if value != field.default:
                settings[field.alias or name] = _as_plain_data(value)
        return settings

    def paths(self) -> dict[str, Any]:
        """Returns the files and folders that this part names, by key. A key may have a tuple of them."""
        paths = {}
        for key in self.path_keys:
            path = getattr(self, key)
            if path:
                paths[key] = path
        return paths

    def with_paths(self, edit: Callable[[Place, str], str], place: Place = ()) -> Self:
        """Returns a copy in which `edit` has rewritten every path, at any depth."""
        changed: dict[str, Any] = {}
        for key, path in self.paths().items():
            if isinstance(path, tuple):
                changed[key] = tuple(edit((*place, key, index), each) for index, each in enumerate(path))
            else:
                changed[key] = edit((*place, key), path)
        for key, value in self:
            if isinstance(value, Model):
                changed[key] = value.with_paths(edit, (*place, key))
            elif isinstance(value, tuple) and value and isinstance(value[0], Model):
                items = []
                for index, item in enumerate(value):
                    items.append(item.with_paths(edit, (*place, key, index, item.tag)))
                changed[key] = tuple(items)
        return self.model_copy(update=changed)


def _as_plain_data(value: Any) -> Any:
    if isinstance(value, Model):
        return {value.tag: value.settings()} if value.tag else value.settings()
    if isinstance(value, tuple):
        return [_as_plain_data(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value)
    return value


def _remedy_for_key(unknown_key: Any, known_keys: list[str]) -> str:
    """Returns the remedy for an unknown key. YAML reads `size:512` and `size=512` as one key."""
    name, colon, value = str(unknown_key).replace("=", ":").partition(":")
    if colon and name.strip() in known_keys:
        return f"write `{name.strip()}: {value.strip()}`, with a colon and a space"
    return suggest(unknown_key, known_keys)


## JSON Schemas, by which editors check a pipeline


def any_of(*schemas: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": list(schemas)}


def list_of(schema: dict[str, Any], length: int | None = None) -> dict[str, Any]:
    if length:
        return {"type": "array", "items": schema, "minItems": length, "maxItems": length}
    return {"type": "array", "items": schema}


def text_like(pattern: str) -> dict[str, Any]:
    return {"type": "string", "pattern": f"^{pattern}$"}


INTEGER = {"type": "integer"}
POSITIVE = {"type": "integer", "minimum": 1}
NUMBER = any_of({"type": "number"}, text_like(r"[-+]?([0-9.eE/+-]+|\.?(nan|inf))"))
PERCENT = text_like(r"[0-9.]+ ?%")
WIDTH_BY_HEIGHT = text_like("[0-9]+ ?[xX] ?[0-9]+")
WIDTH_BY_HEIGHT_BY_DEPTH = text_like("[0-9]+( ?[xX] ?[0-9]+){2}")
FLAT_SIZE = any_of(POSITIVE, list_of(POSITIVE, 2), WIDTH_BY_HEIGHT)
SIZE = any_of(*FLAT_SIZE["anyOf"], list_of(POSITIVE, 3), WIDTH_BY_HEIGHT_BY_DEPTH)
FRACTION = {"type": "number", "minimum": 0, "maximum": 1}


## Types of fields


class _ParsedField:
    """A pydantic annotation that has both a parser and a JSON Schema."""

    def __init__(self, validator: PlainValidator, schema: WithJsonSchema) -> None:
        self.__get_pydantic_core_schema__ = validator.__get_pydantic_core_schema__
        self.__get_pydantic_json_schema__ = schema.__get_pydantic_json_schema__


def parsed_by(parse: Callable[[Any], Any], schema: dict[str, Any]) -> Any:
    """Marks a field as read by `parse`, and gives editors the JSON Schema of what `parse` takes."""
    return _ParsedField(PlainValidator(parse), WithJsonSchema(schema))


def one_or_list(parse: Callable[[Any], Any], schema: dict[str, Any]) -> Any:
    """Marks a field as one value or a list of them. Either way the field becomes a tuple."""
    return parsed_by(lambda value: values.several(value, parse), any_of(schema, list_of(schema)))


def choice_of(choices: Any) -> Any:
    """Marks a field as one of the names in a `Literal` or a table. A wrong name is offered the nearest."""
    return parsed_by(lambda value: values.choice(value, choices), {"enum": values.names_in(choices)})


def path_text(value: Any) -> str:
    """Parses a path or a URL, which stays text."""
    if value is None:
        raise ParameterError("is empty", 'give a path (for the home folder, write "~" in quotes)')
    path = os.fspath(value) if isinstance(value, str | os.PathLike) else ""
    if not path or "\0" in path:
        raise ParameterError(f"{value!r} is not a path", "give one, in quotes if it has brackets or braces")
    return path


Whole = Annotated[int, parsed_by(values.whole, INTEGER)]
Positive = Annotated[int, parsed_by(values.positive, POSITIVE)]
Number = Annotated[float, parsed_by(values.finite, NUMBER)]
Share = Annotated[float, parsed_by(values.share, any_of(FRACTION, PERCENT))]
Length = Annotated[str, parsed_by(values.length_text, text_like(values.LENGTH_PATTERN))]
SizeValue = Annotated[tuple[int, ...], parsed_by(values.size, SIZE)]
FlatSizeValue = Annotated[tuple[int, ...], parsed_by(values.flat_size, FLAT_SIZE)]
FillValue = Annotated[tuple[int | float, ...], one_or_list(values.number, NUMBER)]
Numbers = Annotated[tuple[float, ...], one_or_list(values.finite, NUMBER)]
Wholes = Annotated[tuple[int, ...], one_or_list(values.whole, INTEGER)]
PathText = Annotated[str, parsed_by(path_text, {"type": "string"})]


## Errors in plain words


def validated(validate: Callable[[], T], where: Callable[[Place], str], error: type[ParameterError]) -> T:
    """Returns the result of `validate`, or raises the first fault that it finds as `error`.

    `where` gives a place's file and line.
    """
    try:
        return validate()
    except ValidationError as invalid:
        details = invalid.errors()[0]
    fault = _fault_in(details)
    place = details["loc"]
    place_of_line = (*place, *fault.place) if isinstance(fault, BadKey) else place
    prefix = ""
    for part in (where(place_of_line), dotted(place)):
        if part:
            prefix += f"{part}: "
    raise error.from_error(fault, prefix)


def _fault_in(details: ErrorDetails) -> Exception:
    """Returns the error that a parser raised, or else pydantic's own complaint in cropctl's words."""
    raised = details.get("ctx", {}).get("error")
    if isinstance(raised, Exception):
        return raised
    if raised:  # some of pydantic's parsers give only a text
        return ParameterError(str(raised))
    if details["type"] == "missing":
        return ParameterError("is missing", "add it")
    if details["type"].startswith("bool"):
        return ParameterError(f"`{details['input']}` must be true or false")
    return ParameterError(details["msg"].replace("Input should", f"`{details['input']}` must"))


def dotted(place: Place) -> str:
    """Returns a place as a message shows it, such as `steps[1].tile`."""
    text = ""
    for part in place:
        text += f"[{part}]" if isinstance(part, int) else f".{part}"
    return text.lstrip(".")
