"""The commands that check a job before it runs, and leave the output alone."""

import os
from typing import TYPE_CHECKING, Any

import click

from cropctl.cli import flags, options
from cropctl.cli.building import put_flag
from cropctl.cli.options import PATH
from cropctl.cli.printing import counted, print_json, print_warnings, say
from cropctl.cli.printing_preflight import print_image_stats, print_plan
from cropctl.cli.progress import progress_for
from cropctl.cli.sections import StrictCommand

if TYPE_CHECKING:
    from cropctl.config.keys import Config

_KEYS_OF_INSPECT = (
    "images", "name", "ignore", "classes", "table", "image_column", "class_column", "captions", "color",
    "pages", "labels", "masks", "mask_name",
)  # fmt: skip


@click.command(cls=StrictCommand)
@options.of_a_pipeline_file
@options.other_output
@options.workers
@options.strict
@options.quiet
@options.as_json
def plan(workers: int | None, strict: bool, quiet: bool, as_json: bool, **given: Any) -> None:
    """Show what a run would do, from headers alone.

    Gives the shapes after each step, the samples and shards of each split, the inputs that will fail, and
    what a rerun would redo. It decodes no pixels and writes nothing. Exits 1 if bad inputs would fail a run.

    \b
    Example:
      cropctl plan pipeline.yaml --set tile.size=512
    """
    raw = options.take_pipeline(given)
    if strict:
        raw.put(("on_warning",), "fail", "--strict")
    config = raw.located()

    from cropctl.preflight.dry_run import dry_run

    planned = dry_run(config, progress_for(quiet), workers)
    if as_json:
        print_warnings(planned["warnings"])
        print_json(planned)
    else:
        print_plan(planned, skips=config.on_error == "skip", quiet=quiet)
    click.get_current_context().exit(int(planned["will_fail"]))


@click.command(cls=StrictCommand)
@options.of_a_pipeline_file
@click.option(
    "--output",
    "-o",
    "target",
    type=PATH,
    default="preview.png",
    help="The PNG file to write.  [default: preview.png]",
)
@click.option(
    "--count", type=click.IntRange(1, 50), metavar="N", help="How many sources to show.  [default: 3]"
)
@options.only
@options.bands
@click.option("--compact", is_flag=True, help="Use 256 colours, for a smaller file.")
@click.option("--overwrite", is_flag=True, help="Replace a file that is not a preview, but never an input.")
@options.quiet
def preview(target: str, count: int | None, quiet: bool, **choices: Any) -> None:
    """Draw a few sources beside the samples that they will give.

    Each source shows its crops and its tile grid, and each sample its mask and labels.

    \b
    Example:
      cropctl preview pipeline.yaml -o sheet.png --set tile.overlap=64
    """
    config = options.take_pipeline(choices).located()

    from cropctl.preflight.preview.choosing import PreviewOptions, preview

    rows = count or max(3, len(choices["patterns"]))
    shown, inputs, failures = preview(config, target, PreviewOptions(rows, **choices), progress_for(quiet))
    if not quiet:
        for failure in failures:
            say(f"passed over: {failure}")
        say(f"{target}: {shown:,} of {counted(inputs, 'input')}")


@click.command(cls=StrictCommand)
@click.argument("images", type=PATH)
@click.option(
    "--deep",
    is_flag=True,
    help="Decode every image, for each channel's mean, std and percentiles, and for sharpness.",
)
@click.option(
    "--duplicates", is_flag=True, help="List the images that are copies, even resized or recompressed."
)
@flags.name
@options.ignore
@flags.classes
@flags.table
@flags.captions
@flags.color
@flags.pages
@click.option("--labels", type=PATH, help="Count each class's objects, and compare tile sizes.")
@click.option(
    "--size", "sizes", multiple=True, metavar="SIZE", help="A tile size to compare; may be repeated."
)
@click.option("--overlap", "overlaps", multiple=True, metavar="N", help="An overlap to compare, likewise.")
@click.option("--masks", type=PATH, help="Count the pixels of each value in these masks.")
@click.option("--mask-name", metavar="PATTERN", help="A mask's name, such as '{stem}_mask'.")
@click.option("--split", metavar="SHARES", help="Count by split: `given`, `folders`, or train=0.8,val=0.2.")
@click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Such as input.labels.keep=car,bus."
)
@click.option(
    "--max-pixels", type=click.IntRange(1), metavar="N", help="As `input.max_pixels` in a pipeline."
)
@options.workers
@options.strict
@options.quiet
@options.as_json
def inspect(deep: bool, workers: int | None, strict: bool, quiet: bool, as_json: bool, **given: Any) -> None:
    """Sum up images, their labels and their masks.

    IMAGES is whatever `apply` takes. Only its headers are read, unless --deep or --duplicates is
    given. Exits 1 if a file is unreadable.

    \b
    Example:
      cropctl inspect images/ --labels instances.json
    """
    config = _config_to_inspect(given)

    from cropctl.preflight.inspection import inspect_images
    from cropctl.preflight.label_stats import Tilings

    tilings = Tilings(given["sizes"], given["overlaps"])
    stats = inspect_images(
        config, progress_for(quiet), tilings, deep=deep, duplicates=given["duplicates"], workers=workers
    )
    if as_json:
        print_warnings(stats["warnings"])
        print_json(stats)
    else:
        print_image_stats(stats, quiet=quiet)
    click.get_current_context().exit(int(bool(stats["unreadable"] or (strict and stats["warnings"]))))


def _config_to_inspect(given: dict[str, Any]) -> "Config":
    from cropctl.config.raw import RawConfig

    # Shards hold any labels as they are, so nothing is warned of that only some label format would lose.
    raw = RawConfig({"output": {"path": os.devnull, "format": "webdataset"}})
    for name in _KEYS_OF_INSPECT:
        put_flag(raw, name, given[name], "IMAGES" if name == "images" else f"--{name.replace('_', '-')}")
    put_flag(raw, "shares", given["split"], "--split")
    put_flag(raw, "max_pixels", given["max_pixels"], "--max-pixels", ("input", "max_pixels"))
    if given["labels"]:  # so that every image is described
        raw.put(("input", "labels", "unlabelled"), "background", "--labels")
    for assignment in given["assignments"]:
        if not assignment.strip().startswith(("input.", "output.split", "seed")):
            raise click.UsageError(
                f"--set {assignment}: inspect takes the keys of `input`; for others, use plan"
            )
        raw.assign(assignment)
    return raw.located()


@click.command(cls=StrictCommand)
def schema() -> None:
    """Print the JSON Schema of a pipeline file, for editors.

    \b
    Example:
      cropctl schema > schema.json

    Then start a pipeline file with the line `# yaml-language-server: $schema=schema.json`.
    """
    from cropctl.config.schema import schema_text

    click.echo(schema_text(), nl=False)
