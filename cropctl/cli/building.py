"""Makes a pipeline from the flags of `apply`, `tile` or `untile`, and runs it."""

import re
from typing import TYPE_CHECKING, Any

import click

from cropctl.cli import options
from cropctl.cli.running import execute

if TYPE_CHECKING:
    from cropctl.config.raw import RawConfig

# Where each option goes in the pipeline, unless it is a parameter of the step.
_PLACES = {
    "images": "input.images",
    "name": "input.name",
    "ignore": "input.ignore",
    "masks": "input.masks.path",
    "mask_name": "input.masks.name",
    "mask_fill": "input.masks.fill",
    "pairs": "input.pairs.path",
    "pair_name": "input.pairs.name",
    "labels": "input.labels.path",
    "labels_format": "input.labels.format",
    "min_visible": "input.labels.min_visible",
    "class_map": "input.labels.map",
    "keep": "input.labels.keep",
    "crowds": "input.labels.crowds",
    "classes": "input.classes",
    "table": "input.table.path",
    "image_column": "input.table.image",
    "class_column": "input.table.class",
    "caption_column": "input.table.caption",
    "split_column": "input.table.split",
    "captions": "input.captions",
    "caption_extension": "input.captions",
    "duplicates": "input.duplicates",
    "color": "input.color",
    "pages": "input.pages",
    "input_pixel_size": "input.pixel_size",
    "coarse_masks": "input.masks.coarse",
    "output": "output.path",
    "format": "output.format",
    "encode": "output.encode",
    "quality": "output.quality",
    "shard_size": "output.shard_size",
    "labels_to": "output.labels",
    "task": "output.task",
    "flat": "output.flat",
    "keep_empty": "output.keep_empty",
    "shares": "output.split",
    "split_by": "output.split_by",
    "stratify": "output.stratify",
    "shuffle": "output.shuffle",
    "seed": "seed",
}
_LISTS = ("fill", "mask_fill", "kpt_shape")  # typed with commas
_TESTS = ("min_valid", "min_tissue")  # of a filter, which comes last
_NEEDS = {
    **dict.fromkeys(("mask_name", "mask_fill"), "masks"),
    "labels_format": "labels",
    **dict.fromkeys(("overlap", "stride", "edge"), "size"),
    "pair_name": "pairs",
}


def build_and_execute(step: str | None, given: dict[str, Any]) -> None:
    """`step` is the command's own. It takes the flags that are named as its keys are."""
    from cropctl.config.raw import RawConfig
    from cropctl.steps import STEPS

    context = click.get_current_context()
    if context.args:
        raise click.UsageError(
            f"IMAGES is one path, but {context.args[0]!r} follows {given['images']!r}; give their folder, or "
            "put the glob in quotes, as in 'photos/*.jpg'"
        )
    how = {name: given.pop(name) for name in (*options.OF_A_RUN, "print_pipeline")}
    assignments, flags = given.pop("assignments"), {p.name: p.opts[0] for p in context.command.params}
    raw = RawConfig({"steps": []})
    for text in given.pop("steps", ()):
        raw.add_step_as_typed(text)
    if (pixel_size := given.pop("pixel_size", None)) is not None:
        raw.put((*raw.add_step("resize"), "pixel_size"), pixel_size, "--pixel-size")
    if (scales := given.pop("scales", None)) is not None:
        raw.put((*raw.add_step("resize"), "scale"), _listed(scales), "--scales")
    own_place, own_keys = (raw.add_step(step), STEPS[step].model_fields) if step else ((), {})
    tests = {name: least for name in _TESTS if (least := given.pop(name, None)) is not None}
    of_filter = raw.add_step("filter") if tests else ()
    for name, least in tests.items():
        raw.put((*of_filter, name), least, flags[name])
    for name, value in given.items():
        if name in _NEEDS and value is not None and given[_NEEDS[name]] is None:
            raise click.UsageError(f"{flags[name]} needs {flags[_NEEDS[name]]}")
        put_flag(raw, name, value, flags[name], (*own_place, name) if name in own_keys else ())
    for assignment in assignments:
        raw.assign(assignment)
    execute(raw, **how)


def put_flag(raw: "RawConfig", name: str, value: Any, flag: str, place: tuple[str | int, ...] = ()) -> None:
    """Sets a flag's key, if the flag is given."""
    from cropctl.config import yaml_text

    if value is None or value is False or value == ():
        return
    if name == "ignore":
        value = ",".join(value)
    are_class_names = name == "classes" and not re.match("folders$|pattern[=:]", value)
    if name in ("classes", "split_by") and value.startswith("{"):
        value = yaml_text.parse(value, flag)[0]
    elif are_class_names or (name in _LISTS and "," in value):
        value = _listed(value)
    raw.put(place or tuple(_PLACES[name].split(".")), value, flag)


def _listed(text: str) -> list[str]:
    return [part.strip() for part in text.strip("[]").split(",")]
