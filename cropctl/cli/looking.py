"""The commands that look, and leave the output alone."""

from typing import Any

import click

from cropctl.cli import options
from cropctl.cli.options import PATH


@click.command()
@options.of_a_pipeline_file
@options.workers
@options.quiet
@options.as_json
def plan(
    pipeline: str,
    images: str | None,
    output: str | None,
    assignments: tuple[str, ...],
    workers: int | None,
    quiet: bool,
    as_json: bool,
) -> None:
    """Show what a run would do, from headers alone.

    Gives the shapes after each step, the samples and shards of each split, the inputs that will fail, and
    what a rerun would redo. It decodes no pixels and writes nothing. Exits 1 if bad inputs would fail a run.

    \b
    Example:
      cropctl plan pipeline.yaml --set tile.size=512
    """
    config = options.changed_draft(pipeline, images, output, assignments).located()

    from cropctl.cli.printing import print_json
    from cropctl.cli.printing_plans import print_plan
    from cropctl.cli.progress import progress_for
    from cropctl.looking.forecast import forecast

    future = forecast(config, progress_for(quiet), workers)
    fails = bool(future["failed"]) and config.on_error == "fail"
    if as_json:
        print_json(future)
    else:
        print_plan(future, fails=fails, quiet=quiet)
    click.get_current_context().exit(int(fails))


@click.command()
@click.argument("images", type=PATH)
@click.option("--deep", is_flag=True, help="Decode every image, for each channel's mean and std.")
@click.option(
    "--max-pixels", type=click.IntRange(1), metavar="N", help="As `input.max_pixels` in a pipeline."
)
@options.workers
@options.quiet
@options.as_json
def inspect(images: str, quiet: bool, as_json: bool, **how: Any) -> None:
    """Sum up images: formats, dtypes, channels, sizes and unreadable files.

    IMAGES is a folder, a glob in quotes, one file, WebDataset tars, or a cropctl output. Only headers are
    read, unless --deep is given. Exits 1 if a file is unreadable.

    \b
    Example:
      cropctl inspect photos/ --deep
    """
    from cropctl.cli.printing import print_json
    from cropctl.cli.printing_images import print_census
    from cropctl.cli.progress import progress_for
    from cropctl.looking.inspection import inspect_images

    census = inspect_images(images, progress_for(quiet), **how)
    if as_json:
        print_json(census)
    else:
        print_census(census, quiet=quiet)
    click.get_current_context().exit(int(bool(census["unreadable"])))


@click.command()
def schema() -> None:
    """Print the JSON Schema of a pipeline file, for editors.

    \b
    Example:
      cropctl schema > schema.json

    Then start a pipeline file with the line `# yaml-language-server: $schema=schema.json`.
    """
    from cropctl.looking.schema import schema_text

    click.echo(schema_text(), nl=False)
