"""The steps of a pipeline. Each turns its parameters and a shape into operations, and reads no pixel."""

from functools import cache
from pkgutil import resolve_name
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainValidator, TypeAdapter

from cropctl.core.models import BadKey
from cropctl.errors import ParameterError, suggest
from cropctl.steps.base import Step

# Every step, as module:Class. The reference lists them in this order.
_CLASSES = (
    "crops:CentralCrop", "crops:Crop", "boxes:BoxCrop", "crops:RandomCrop", "pads:Pad", "resizes:Resize",
    "buckets:AspectBucket", "pairs:MakePair", "turns:Flip", "turns:Rotate", "converts:Convert",
    "filters:SampleFilter", "calls:Call",
    "tiles:Tile", "tiles:SpaceToBatch", "untiles:Untile", "untiles:BatchToSpace",
)  # fmt: skip
STEPS: dict[str, type[Step]] = {s.tag: s for s in (resolve_name(f"{__name__}.{name}") for name in _CLASSES)}


@cache
def _reader(name: str) -> TypeAdapter[Any]:
    # Read as a mapping, so that an error's place includes the step's name.
    return TypeAdapter(dict[str, STEPS[name]])  # type: ignore[valid-type]


def _parse_step(given: Any) -> Any:
    if isinstance(given, Step):
        return given
    if isinstance(given, str):
        given = {given: None}
    if not isinstance(given, dict) or not given:
        raise ParameterError("a step is a name with its parameters, such as `- resize: {size: 224}`")
    name, *others = given
    if name not in STEPS:
        raise BadKey(name, f"unknown step `{name}`; {suggest(name, STEPS)}")
    if others:
        way_out = "start it with its own `- `" if others[0] in STEPS else f"indent it under `{name}`"
        raise BadKey(others[0], f"`{others[0]}` stands beside the step `{name}`; {way_out}")
    return _reader(name).validate_python(given)[name]


def _step_list(given: Any) -> Any:
    if given is not None and not isinstance(given, list | tuple):
        raise ParameterError("must be a list", "start each step with `- `")
    return given or ()


Steps = Annotated[tuple[Annotated[Step, PlainValidator(_parse_step)], ...], BeforeValidator(_step_list)]
