"""The steps of a pipeline. Each turns its parameters and a shape into operations, and reads no pixel."""

from functools import cache
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, PlainValidator, TypeAdapter

from cropctl.core.models import BadKey
from cropctl.errors import ParameterError, suggest
from cropctl.steps.base import Step, axes_of
from cropctl.steps.calls import Call
from cropctl.steps.converts import Convert
from cropctl.steps.crops import BoxCrop, CentralCrop, Crop, RandomCrop
from cropctl.steps.filters import SampleFilter
from cropctl.steps.habits import remedy_for_bare_value, remedy_for_unknown_step
from cropctl.steps.moves import Flip, Pad, Rotate
from cropctl.steps.resizes import AspectBucket, MakePair, Resize
from cropctl.steps.tiles import SpaceToBatch, Tile
from cropctl.steps.untiles import BatchToSpace, Untile

# Every step. The reference lists them in this order.
_CLASSES: tuple[type[Step], ...] = (
    CentralCrop,
    Crop,
    BoxCrop,
    RandomCrop,
    Pad,
    Resize,
    AspectBucket,
    MakePair,
    Flip,
    Rotate,
    Convert,
    SampleFilter,
    Call,
    Tile,
    SpaceToBatch,
    Untile,
    BatchToSpace,
)
STEPS: dict[str, type[Step]] = {step.tag: step for step in _CLASSES}


@cache
def _validator_for(name: str) -> TypeAdapter[Any]:
    # The step is validated as a mapping, so that an error's place includes the step's name.
    return TypeAdapter(dict[str, STEPS[name]])  # type: ignore[valid-type]


def _parse_step(entry: Any) -> Any:
    """Returns the step for one entry of `steps`: a bare name, or a name with its parameters."""
    if isinstance(entry, Step):
        return entry
    if isinstance(entry, str):
        entry = {entry: None}
    if not isinstance(entry, dict) or not entry:
        raise ParameterError("a step is a name with its parameters, such as `- resize: {shorter: 256}`")

    name, *stray_keys = entry
    if name not in STEPS:
        remedy = remedy_for_unknown_step(name, entry[name]) or suggest(name, STEPS)
        raise BadKey(name, f"unknown step `{name}`", remedy)
    if stray_keys:
        stray_key = stray_keys[0]
        remedy = "start it with its own `- `" if stray_key in STEPS else f"indent it under `{name}`"
        raise BadKey(stray_key, f"`{stray_key}` stands beside the step `{name}`", remedy)
    is_bare_value = isinstance(entry[name], str | int | float | list)
    if is_bare_value and (advice := remedy_for_bare_value(name, entry[name])):
        raise BadKey(name, f"`{name}` needs keys with values", advice)
    return _validator_for(name).validate_python(entry)[name]


def _require_list(entries: Any) -> Any:
    if entries is None:
        return ()
    if not isinstance(entries, list | tuple):
        raise ParameterError("must be a list", "start each step with `- `")
    return entries


def _for_the_same_axes(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """Makes all the steps suit volumes, if one of them has a depth."""
    if axes_of(steps) != 3:
        return steps
    steps_with_depth = []
    for position, step in enumerate(steps):
        try:
            steps_with_depth.append(step.with_depth())
        except ParameterError as error:
            raise BadKey((position,), f"`{step.tag}`: {error.cause}", error.remedy) from None
    return tuple(steps_with_depth)


Steps = Annotated[
    tuple[Annotated[Step, PlainValidator(_parse_step)], ...],
    BeforeValidator(_require_list),
    AfterValidator(_for_the_same_axes),
]
