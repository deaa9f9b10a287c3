"""The base of every part of a pipeline, and its errors in plain words."""

import math
import os
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Self, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, PlainValidator, ValidationError, WithJsonSchema, model_validator
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from cropctl.core import values
from cropctl.core.lengths import LENGTH_PATTERN, length_text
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

    tag: ClassVar[str] = ""  # the key that it stands under in a list
    short_for: ClassVar[str | None] = None  # the key that a bare value stands for
    example: ClassVar[str] = ""  # shown in errors and in the reference
    path_keys: ClassVar[tuple[str, ...]] = ()  # the keys that name a file or a folder

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if given is None:
            return {}
        if isinstance(given, cls):
            return given
        if not isinstance(given, dict):
            if cls.short_for and not values.is_list(given):
                return {cls.short_for: given}
            raise ParameterError(f"needs keys with values, such as {cls.example}")
        for key in given:
            if key not in (known := cls.fields_by_key()):
                raise BadKey(key, _unknown_key(key, list(known)))
        return given

    @classmethod
    def fields_by_key(cls) -> dict[str, FieldInfo]:
        """A key that Python reserves, such as `class`, is the alias of its field."""
        return {field.alias or name: field for name, field in cls.model_fields.items()}

    @model_validator(mode="after")
    def _checked(self) -> Self:
        self.check()
        return self

    def check(self) -> None:
        """Override it to check how the keys fit together, and raise a `ParameterError` if they do not."""

    def settings(self) -> dict[str, Any]:
        """The keys that differ from their defaults, as plain data that reads back as this model."""
        fields = type(self).model_fields
        return {fields[name].alias or name: _plain(v) for name, v in self if v != fields[name].default}

    @classmethod
    def model_under(cls, key: str) -> "type[Model] | None":
        """The model of a key that has keys of its own, such as `input.masks`."""
        annotation = cls.model_fields[key].annotation if key in cls.model_fields else None
        kinds = (annotation, *get_args(annotation))
        return next((k for k in kinds if isinstance(k, type) and issubclass(k, Model) and k.short_for), None)

    def paths(self) -> dict[str, str]:
        """The files and folders that this part names, by key."""
        return {key: path for key in self.path_keys if (path := getattr(self, key))}

    def with_paths(self, edit: Callable[[Place, str], str], place: Place = ()) -> Self:
        """Returns a copy in which `edit` has rewritten every path, at any depth."""
        changed: dict[str, Any] = {key: edit((*place, key), path) for key, path in self.paths().items()}
        for key, value in self:
            if isinstance(value, Model):
                changed[key] = value.with_paths(edit, (*place, key))
            elif isinstance(value, tuple) and value and isinstance(value[0], Model):
                changed[key] = tuple(v.with_paths(edit, (*place, key, n, v.tag)) for n, v in enumerate(value))
        return self.model_copy(update=changed)

    def one_of(self, *keys: str, required: bool = True) -> None:
        """Checks that at most one of `keys` is given, and exactly one if `required`."""
        given = [key for key in keys if getattr(self, key) is not None and getattr(self, key) is not False]
        if len(given) > 1:
            raise ParameterError(f"has both `{given[0]}` and `{given[1]}`", "keep one")
        if required and not given:
            raise ParameterError(f"needs one of {', '.join(f'`{key}`' for key in keys)}")


def _plain(value: Any) -> Any:
    if isinstance(value, Model):
        return {value.tag: value.settings()} if value.tag else value.settings()
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value


def _unknown_key(key: Any, known: list[str]) -> str:
    name, colon, value = str(key).replace("=", ":").partition(":")
    if colon and name.strip() in known:
        return f"unknown key `{key}`; write `{name.strip()}: {value.strip()}`, with a colon and a space"
    return f"unknown key `{key}`; {suggest(key, known)}"


def parsed_by(parse: Callable[[Any], Any], schema: dict[str, Any]) -> Any:
    """Marks a field as read by `parse`, and gives editors the JSON Schema of what it takes."""
    return _Parsed(PlainValidator(parse), WithJsonSchema(schema))


class _Parsed:
    def __init__(self, validator: PlainValidator, schema: WithJsonSchema) -> None:
        self.__get_pydantic_core_schema__ = validator.__get_pydantic_core_schema__
        self.__get_pydantic_json_schema__ = schema.__get_pydantic_json_schema__


def any_of(*schemas: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": list(schemas)}


def list_of(schema: dict[str, Any], length: int | None = None) -> dict[str, Any]:
    return {"type": "array", "items": schema} | ({"minItems": length, "maxItems": length} if length else {})


def text_like(pattern: str) -> dict[str, Any]:
    return {"type": "string", "pattern": f"^{pattern}$"}


INTEGER = {"type": "integer"}
POSITIVE = {"type": "integer", "minimum": 1}
NUMBER = any_of({"type": "number"}, text_like(r"[-+]?([0-9.eE/+-]+|\.?(nan|inf))"))
PERCENT = text_like(r"[0-9.]+ ?%")
WIDTH_BY_HEIGHT = text_like("[0-9]+ ?[xX] ?[0-9]+")
SIZE = any_of(POSITIVE, list_of(POSITIVE, 2), WIDTH_BY_HEIGHT)
FRACTION = {"type": "number", "minimum": 0, "maximum": 1}

Whole = Annotated[int, parsed_by(values.whole, INTEGER)]
Positive = Annotated[int, parsed_by(values.positive, POSITIVE)]
Number = Annotated[float, parsed_by(values.finite, NUMBER)]
Share = Annotated[float, parsed_by(values.share, any_of(FRACTION, PERCENT))]
Length = Annotated[str, parsed_by(length_text, text_like(LENGTH_PATTERN))]
SizeValue = Annotated[tuple[int, int], parsed_by(values.size, SIZE)]


def one_or_list(parse: Callable[[Any], Any], schema: dict[str, Any]) -> Any:
    """Marks a field as one value or a list of them. Either way it becomes a tuple."""
    return parsed_by(lambda value: values.several(value, parse), any_of(schema, list_of(schema)))


FillValue = Annotated[tuple[int | float, ...], one_or_list(values.number, NUMBER)]
Numbers = Annotated[tuple[float, ...], one_or_list(values.finite, NUMBER)]
Wholes = Annotated[tuple[int, ...], one_or_list(values.whole, INTEGER)]


def path_text(value: Any) -> str:
    if value is None:
        raise ParameterError("is empty", 'give a path (for the home folder, write "~" in quotes)')
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in os.fspath(value):
        raise ParameterError(f"{value!r} is not a path", "give one, in quotes if it has brackets or braces")
    return os.fspath(value)


PathText = Annotated[str, parsed_by(path_text, {"type": "string"})]


def choice_of(choices: Any) -> Any:
    """Marks a field as one of the names in a `Literal` or a table. A wrong name is offered the nearest."""
    return parsed_by(lambda value: values.choice(value, choices), {"enum": values.names_in(choices)})


def validated(validate: Callable[[], T], where: Callable[[Place], str], error: type[ParameterError]) -> T:
    """Raises the first fault that `validate` finds as `error`. `where` gives a place's file and line."""
    try:
        return validate()
    except ValidationError as invalid:
        details = invalid.errors()[0]
    place, cause = details["loc"], details.get("ctx", {}).get("error")
    at_key = (*place, *cause.place) if isinstance(cause, BadKey) else place
    parts = (where(at_key), dotted(place), str(cause) if cause else _in_words(details))
    raise error(": ".join(part for part in parts if part))


def dotted(place: Place) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")


def _in_words(details: ErrorDetails) -> str:
    if details["type"] == "missing":
        return "is missing; add it"
    if details["type"].startswith("bool"):
        return f"`{details['input']}` must be true or false"
    return details["msg"].replace("Input should", f"`{details['input']}` must")
