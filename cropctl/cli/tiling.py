"""`tile` and `untile`: the commands that make their pipeline from flags."""

from typing import Any

import click

from cropctl.cli import options
from cropctl.cli.options import CODECS, PATH, one_of
from cropctl.cli.running import execute
from cropctl.dataset.formats import FORMATS
from cropctl.labels.formats import LABEL_FORMATS, WRITTEN_FORMATS

# Where each option goes in the pipeline, unless it is a parameter of the step.
_PLACES = {
    "images": "input.images",
    "name": "input.name",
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
    "shuffle": "output.shuffle",
    "seed": "seed",
}
_LISTS = ("fill", "mask_fill", "classes", "kpt_shape")  # typed with commas
_NEEDS = {
    **dict.fromkeys(("mask_name", "mask_fill"), "masks"),
    "labels_format": "labels",
    **dict.fromkeys(("overlap", "stride", "edge"), "size"),
    "pair_name": "pairs",
}

_output = options.together(
    click.option("--output", "-o", type=PATH, required=True, help="The output folder."),
    click.option("--format", **one_of(*FORMATS), help="How samples are stored.  [default: files]"),
    click.option("--encode", **one_of(*CODECS), help="The codec.  [default: auto, which loses nothing]"),
    click.option("--quality", metavar="Q", help="For JPEG and WebP.  [default: 95]"),
    click.option("--shard-size", metavar="N", help="The most samples in a shard.  [default: 1000]"),
    click.option("--flat", is_flag=True, help="Write no subfolders: a key's / becomes __."),
)
_TASKS = one_of("detect", "segment", "obb", "pose")
_task = click.option(
    "--task", **_TASKS, help="The kind of YOLO rows to write.  [default: the finest there is]"
)
_print_pipeline = click.option("--print-pipeline", is_flag=True, help="Print the pipeline as YAML, and stop.")


@click.command(context_settings={"allow_extra_args": True})
@click.argument("images", type=PATH)
@click.option("--size", metavar="SIZE", help="Cut patches of 512, or of WIDTHxHEIGHT.")
@click.option("--overlap", metavar="N", help="Pixels that neighbours share, or a percentage.  [default: 0]")
@click.option("--stride", metavar="N", help="The distance between origins, instead.")
@click.option(
    "--edge", **one_of("shift", "pad", "drop", "partial"), help="For the last tile.  [default: shift]"
)
@click.option("--scales", metavar="S,S", help="Tile each image at each of these scales, such as 0.5,1,1.5.")
@click.option("--block", metavar="N", help="Cut interleaved space-to-batch tiles, instead of patches.")
@click.option(
    "--pad-mode",
    "mode",
    **one_of("constant", "reflect", "symmetric", "edge", "wrap"),
    help="What padding shows.  [default: constant]",
)
@click.option("--fill", metavar="V", help="The padding's value, or R,G,B.  [default: NoData, or 0]")
@_output
@click.option("--name", metavar="PATTERN", help="Which files are images, such as '{stem}_sat'.")
@click.option("--masks", type=PATH, help="A folder with a mask for each image.")
@click.option("--mask-name", metavar="PATTERN", help="A mask's name, such as '{stem}_mask'.")
@click.option("--mask-fill", metavar="V", help="A mask's value in padding.  [default: 0]")
@click.option("--pairs", type=PATH, help="A folder with a second image for each, at a whole scale.")
@click.option("--pair-name", metavar="PATTERN", help="A pair's name, such as '{stem}_x4'.")
@click.option("--labels", type=PATH, help="A file of labels, such as COCO's or GeoJSON, or a folder of them.")
@click.option("--labels-format", **one_of(*LABEL_FORMATS), help="Their format.  [default: by their content]")
@click.option("--labels-to", **one_of(*WRITTEN_FORMATS), help="The format to write.  [default: the same]")
@_task
@click.option(
    "--min-visible", metavar="FRACTION", help="How much of an object a tile must show.  [default: 0.3]"
)
@click.option("--map", "class_map", metavar="OLD=NEW", help="Rename classes, as car=vehicle,truck=vehicle.")
@click.option("--keep", metavar="NAMES", help="The classes to keep, in id order, as vehicle,person.")
@click.option("--crowds", **one_of("keep", "drop"), help="What becomes of crowd regions.  [default: keep]")
@click.option("--classes", metavar="NAMES", help="`folders`, or the names in id order, as cat,dog.")
@click.option("--keep-empty", metavar="FRACTION", help="The share of empty tiles to keep.  [default: 1]")
@click.option("--split", "shares", metavar="SHARES", help="Such as train=0.8,val=0.2; `given`; or `folders`.")
@click.option("--shuffle", is_flag=True, help="Mix tiles across shards.")
@click.option("--seed", metavar="N", help="For splits, thinning and shuffling.  [default: 0]")
@options.assignments
@_print_pipeline
@options.of_a_run
def tile(**given: Any) -> None:
    """Cut images into tiles, with their masks, pairs and labels.

    IMAGES is a folder, a glob in quotes, one file, or a cropctl output.

    \b
    Example:
      cropctl tile images/ --masks masks/ -o tiles/ --size 512 --overlap 64
    """
    if others := click.get_current_context().args:
        raise click.UsageError(
            f"IMAGES is one path, but {others[0]!r} follows {given['images']!r}; give their folder, or "
            "put the glob in quotes, as in 'photos/*.jpg'"
        )
    if (given["size"] is None) == (given["block"] is None):
        raise click.UsageError("give either --size, for patches, or --block, for interleaved tiles")
    _build_and_execute("tile" if given["block"] is None else "space_to_batch", given)


@click.command()
@click.argument("images", metavar="TILES", type=PATH)
@click.option(
    "--predictions", type=PATH, help="A folder with a model's output for each tile, named as it is."
)
@click.option(
    "--blend",
    **one_of("auto", "mean", "hann", "gaussian", "center", "vote"),
    help="How overlaps are settled.  [default: auto]",
)
@click.option("--argmax", is_flag=True, help="After blending, keep the number of the largest channel.")
@click.option(
    "--source-frame", is_flag=True, help="Also undo the resizes, flips, pads and crops before tiling."
)
@click.option("--missing", **one_of("fail", "fill"), help="For a tile that is not there.  [default: fail]")
@click.option("--fill", metavar="V", help="The value where no tile lies.")
@click.option("--split", metavar="NAME", help="Reassemble this split only.")
@click.option("--detections", type=PATH, help="A detector's output for the tiles, to merge into labels.")
@click.option("--labels-to", **one_of(*WRITTEN_FORMATS), help="The format to write them in.  [default: coco]")
@_task
@click.option("--min-score", metavar="S", help="Drop the detections below this score.")
@click.option("--merge", **one_of("seams", "nms"), help="How they are merged.  [default: seams]")
@click.option("--iou", metavar="T", help="How well two must agree.  [default: 0.3, and 0.5 for nms]")
@click.option("--classes", metavar="NAMES", help="The detector's classes in id order, as cat,dog.")
@click.option("--class-offset", metavar="N", help="Take this from each class id.")
@click.option("--read-as", **_TASKS, help="What YOLO's rows hold.  [default: by their content]")
@click.option("--kpt-shape", metavar="N,2|3", help="Their keypoints, as 17,3.  [default: by their content]")
@_output
@options.assignments
@_print_pipeline
@options.of_a_run
def untile(**given: Any) -> None:
    """Put tiles, or a model's predictions or detections for them, back into whole images.

    TILES is a cropctl output, in any format.

    \b
    Example:
      cropctl untile tiles/ --split val --predictions logits/ --argmax -o result/
      cropctl untile tiles/ --detections runs/predict/labels -o found/
    """
    _build_and_execute("untile", given)


def _build_and_execute(step: str, given: dict[str, Any]) -> None:
    from cropctl.config.raw import RawConfig
    from cropctl.steps import STEPS

    how = {name: given.pop(name) for name in (*options.OF_A_RUN, "print_pipeline")}
    assignments, scales = given.pop("assignments"), given.pop("scales", None)
    flags = {p.name: p.opts[0] for p in click.get_current_context().command.params}
    steps = [step] if scales is None else ["resize", step]
    raw = RawConfig({"steps": [{name: {}} for name in steps]})
    if scales is not None:
        raw.put(("steps", 0, "resize", "scale"), _listed(scales), "--scales")
    for name, value in given.items():
        if value is None or value is False:
            continue
        if name in _NEEDS and given[_NEEDS[name]] is None:
            raise click.UsageError(f"{flags[name]} needs {flags[_NEEDS[name]]}")
        if name in _LISTS and ("," in value or (name == "classes" and value != "folders")):
            value = _listed(value)
        place: tuple[str | int, ...] = ("steps", len(steps) - 1, step, name)
        if name in _PLACES and name not in STEPS[step].model_fields:
            place = tuple(_PLACES[name].split("."))
        raw.put(place, value, flags[name])
    for assignment in assignments:
        raw.assign(assignment)
    execute(raw, **how)


def _listed(text: str) -> list[str]:
    return [part.strip() for part in text.strip("[]").split(",")]
