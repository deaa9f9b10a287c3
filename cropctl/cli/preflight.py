"""The commands that check a job before it runs, and leave the output alone."""

from typing import Any

import click

from cropctl.cli import options
from cropctl.cli.options import PATH
from cropctl.cli.printing import counted, print_json, print_warnings, say
from cropctl.cli.printing_preflight import print_image_stats, print_plan
from cropctl.cli.progress import progress_for


@click.command()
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


def _bands(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, ...]:
    parts = [part.strip() for part in text.split(",")] if text else []
    if len(parts) not in (0, 1, 3) or not all(part.isdecimal() for part in parts):
        raise click.BadParameter(f"`{text}` is not one band or three; count from 0, as in 3,2,1")
    return tuple(map(int, parts))


@click.command()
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
@click.option(
    "--only", "patterns", multiple=True, metavar="GLOB", help="Choose among these sources, such as 'farm/*'."
)
@click.option(
    "--bands", callback=_bands, metavar="R,G,B", help="The channels to show, from 0.  [default: 0,1,2]"
)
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


@click.command()
@click.argument("images", type=PATH)
@click.option("--deep", is_flag=True, help="Decode every image, for each channel's mean and std.")
@click.option(
    "--max-pixels", type=click.IntRange(1), metavar="N", help="As `input.max_pixels` in a pipeline."
)
@options.workers
@options.strict
@options.quiet
@options.as_json
def inspect(images: str, strict: bool, quiet: bool, as_json: bool, **how: Any) -> None:
    """Sum up images: formats, dtypes, channels, sizes and unreadable files.

    IMAGES is a folder, a glob in quotes, one file, WebDataset tars, or a cropctl output. Only headers are
    read, unless --deep is given. Exits 1 if a file is unreadable.

    \b
    Example:
      cropctl inspect photos/ --deep
    """
    from cropctl.preflight.inspection import inspect_images

    stats = inspect_images(images, progress_for(quiet), **how)
    if as_json:
        print_warnings(stats["warnings"])
        print_json(stats)
    else:
        print_image_stats(stats, quiet=quiet)
    click.get_current_context().exit(int(bool(stats["unreadable"] or (strict and stats["warnings"]))))


@click.command()
def schema() -> None:
    """Print the JSON Schema of a pipeline file, for editors.

    \b
    Example:
      cropctl schema > schema.json

    Then start a pipeline file with the line `# yaml-language-server: $schema=schema.json`.
    """
    from cropctl.config.schema import schema_text

    click.echo(schema_text(), nl=False)
