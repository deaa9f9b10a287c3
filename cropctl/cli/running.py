"""The commands that make an output, and the one that checks it."""

from typing import TYPE_CHECKING, Any

import click

from cropctl.cli import options
from cropctl.cli.options import CODECS, PATH, one_of
from cropctl.cli.printing import print_report, print_verification
from cropctl.cli.progress import progress_for
from cropctl.dataset.formats import FORMATS
from cropctl.labels.formats import LABEL_FORMATS

if TYPE_CHECKING:
    from cropctl.config.raw import RawConfig

_LABEL_FORMATS = one_of(*LABEL_FORMATS)

# Where each option of `tile` and `untile` goes in the pipeline. The others are parameters of the step.
_PLACES = {
    "images": "input.images",
    "masks": "input.masks.path",
    "mask_name": "input.masks.name",
    "mask_fill": "input.masks.fill",
    "pairs": "input.pairs.path",
    "pair_name": "input.pairs.name",
    "labels": "input.labels.path",
    "labels_format": "input.labels.format",
    "min_visible": "input.labels.min_visible",
    "classes": "input.classes",
    "output": "output.path",
    "format": "output.format",
    "encode": "output.encode",
    "quality": "output.quality",
    "shard_size": "output.shard_size",
    "labels_to": "output.labels",
    "keep_empty": "output.keep_empty",
    "shares": "output.split",
    "shuffle": "output.shuffle",
    "seed": "seed",
}
_NEEDS = {
    **dict.fromkeys(("mask_name", "mask_fill"), "masks"),
    **dict.fromkeys(("labels_format", "min_visible"), "labels"),
    **dict.fromkeys(("overlap", "stride", "edge"), "size"),
    "pair_name": "pairs",
}

_output = options.together(
    click.option("--output", "-o", type=PATH, required=True, help="The output folder."),
    click.option("--format", **one_of(*FORMATS), help="How samples are stored.  [default: files]"),
    click.option("--encode", **one_of(*CODECS), help="The codec.  [default: auto, which loses nothing]"),
    click.option("--quality", metavar="Q", help="For JPEG and WebP.  [default: 95]"),
    click.option("--shard-size", metavar="N", help="The most samples in a shard.  [default: 1000]"),
)
_print_pipeline = click.option("--print-pipeline", is_flag=True, help="Print the pipeline as YAML, and stop.")


@click.command()
@options.of_a_pipeline_file
@options.other_output
@options.of_a_run
def run(**given: Any) -> None:
    """Run a pipeline file. A rerun redoes only what has changed.

    \b
    Example:
      cropctl run pipeline.yaml --input photos/ --set output.format=webdataset
    """
    raw = options.take_pipeline(given)
    _execute(raw, **given)


@click.command(context_settings={"allow_extra_args": True})
@click.argument("images", type=PATH)
@click.option("--size", metavar="SIZE", help="Cut patches of 512, or of WIDTHxHEIGHT.")
@click.option("--overlap", metavar="N", help="Pixels that neighbours share, or a percentage.  [default: 0]")
@click.option("--stride", metavar="N", help="The distance between origins, instead.")
@click.option(
    "--edge", **one_of("shift", "pad", "drop", "partial"), help="For the last tile.  [default: shift]"
)
@click.option("--block", metavar="N", help="Cut interleaved space-to-batch tiles, instead of patches.")
@click.option(
    "--pad-mode",
    "mode",
    **one_of("constant", "reflect", "symmetric", "edge", "wrap"),
    help="What padding shows.  [default: constant]",
)
@click.option("--fill", metavar="V", help="The padding's value, or R,G,B.  [default: NoData, or 0]")
@_output
@click.option("--masks", type=PATH, help="A folder with a mask for each image.")
@click.option("--mask-name", metavar="PATTERN", help="A mask's name, such as '{stem}_mask'.")
@click.option("--mask-fill", metavar="V", help="A mask's value in padding.  [default: 0]")
@click.option("--pairs", type=PATH, help="A folder with a second image for each, at a whole scale.")
@click.option("--pair-name", metavar="PATTERN", help="A pair's name, such as '{stem}_x4'.")
@click.option("--labels", type=PATH, help="A COCO file, or a folder of YOLO, VOC or DOTA labels.")
@click.option("--labels-format", **_LABEL_FORMATS, help="Their format.  [default: by their content]")
@click.option("--labels-to", **_LABEL_FORMATS, help="The format to write.  [default: the same]")
@click.option(
    "--min-visible", metavar="FRACTION", help="How much of an object a tile must show.  [default: 0.3]"
)
@click.option("--classes", metavar="NAMES", help="`folders`, or the names in id order, as cat,dog.")
@click.option("--keep-empty", metavar="FRACTION", help="The share of empty tiles to keep.  [default: 1]")
@click.option("--split", "shares", metavar="SHARES", help="Such as train=0.8,val=0.2; or `folders`.")
@click.option("--shuffle", is_flag=True, help="Mix tiles across shards.")
@click.option("--seed", metavar="N", help="For splits, thinning and shuffling.  [default: 0]")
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
@_output
@_print_pipeline
@options.of_a_run
def untile(**given: Any) -> None:
    """Put tiles, or a model's predictions for them, back into whole images.

    TILES is a cropctl output, in any format.

    \b
    Example:
      cropctl untile tiles/ --split val --predictions logits/ --argmax -o result/
    """
    _build_and_execute("untile", given)


def _build_and_execute(step: str, given: dict[str, Any]) -> None:
    from cropctl.config.raw import RawConfig

    names = (
        "workers",
        "memory",
        "overwrite",
        "rebuild",
        "on_error",
        "strict",
        "scheduler",
        "quiet",
        "as_json",
    )
    how = {name: given.pop(name) for name in (*names, "print_pipeline")}
    flags = {p.name: p.opts[0] for p in click.get_current_context().command.params}
    raw = RawConfig({"steps": [{step: {}}]})
    for name, value in given.items():
        if value is None or value is False:
            continue
        if name in _NEEDS and given[_NEEDS[name]] is None:
            raise click.UsageError(f"{flags[name]} needs {flags[_NEEDS[name]]}")
        if name in ("fill", "mask_fill", "classes") and "," in value:
            value = [part.strip() for part in value.strip("[]").split(",")]
        elif name == "classes" and value != "folders":
            value = [value]
        place = tuple(_PLACES[name].split(".")) if name in _PLACES else ("steps", 0, step, name)
        raw.put(place, value, flags[name])
    _execute(raw, **how)


def _execute(
    raw: "RawConfig",
    on_error: str | None,
    quiet: bool,
    as_json: bool,
    print_pipeline: bool = False,
    **how: Any,
) -> None:
    if how.pop("strict"):
        raw.put(("on_warning",), "fail", "--strict")
    if on_error:
        raw.put(("on_error",), on_error, "--on-error")
    if print_pipeline:
        click.echo(raw.to_yaml(), nl=False)
        return
    config = raw.located()

    from cropctl.job.report import InputsFailed
    from cropctl.job.running import RunOptions, run_job

    owns_process = click.get_current_context().obj == options.OWN_PROCESS
    try:
        report = run_job(config, RunOptions(**how, owns_process=owns_process), progress_for(quiet))
        verdict = None
    except InputsFailed as error:
        report, verdict = error.args
    print_report(report, verdict, quiet=quiet, as_json=as_json)
    click.get_current_context().exit(int(bool(verdict)))


@click.command()
@click.argument("output", metavar="OUT", type=PATH)
@click.option(
    "--repair", is_flag=True, help="Withdraw damaged shards, so that the next run redoes just those."
)
@options.quiet
@options.as_json
def verify(output: str, repair: bool, quiet: bool, as_json: bool) -> None:
    """Check every file of an output against its receipt.

    \b
    Example:
      cropctl verify out/ --repair || cropctl run pipeline.yaml
    """
    from cropctl.dataset.verify import verify
    from cropctl.storage import locate

    verdict = verify(locate(output, ""), repair, progress_for(quiet))
    print_verification(verdict, quiet=quiet, as_json=as_json)
    click.get_current_context().exit(int(bool(verdict.problems)))
