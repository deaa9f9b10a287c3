"""`apply`: a pipeline without a file."""

from typing import Any

import click

from cropctl.cli import flags
from cropctl.cli.building import build_and_execute
from cropctl.cli.options import PATH
from cropctl.cli.sections import SectionedCommand


@click.command(cls=SectionedCommand, context_settings={"allow_extra_args": True})
@click.argument("images", type=PATH)
@flags.steps
@flags.output
@flags.of_images
@flags.of_a_run
def apply(**given: Any) -> None:
    """Apply steps to images, with no pipeline file.

    IMAGES is a folder, an archive, a glob in quotes, one file, Parquet, or a cropctl output. With no step,
    the images are only repacked.

    \b
    Example:
      cropctl apply photos/ -o small/ --step 'resize: {longer: 512}' --encode keep
      cropctl apply data.zip/train --table data.zip/train.csv -o shards/ --format webdataset --encode keep
    """
    build_and_execute(None, given)


def advice_for_step(name: str) -> str | None:
    """The line to run, for someone who has typed a step's name as a command."""
    from cropctl.steps import STEPS

    if not (step := STEPS.get(name.replace("-", "_"))):
        return None
    return (
        f"`{step.tag}` is a step, not a command; run "
        f"cropctl apply IMAGES -o OUT --step '{step.tag}: {step.example}'"
    )
