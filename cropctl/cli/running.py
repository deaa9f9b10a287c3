"""`run` and `verify`."""

from typing import TYPE_CHECKING, Any

import click

from cropctl.cli import options
from cropctl.cli.options import PATH
from cropctl.cli.printing import print_report, print_verification
from cropctl.cli.progress import progress_for
from cropctl.cli.sections import StrictCommand

if TYPE_CHECKING:
    from cropctl.config.raw import RawConfig


@click.command(cls=StrictCommand)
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
    execute(raw, **given)


def execute(
    raw: "RawConfig",
    on_error: str | None,
    quiet: bool,
    as_json: bool,
    print_pipeline: bool = False,
    **how: Any,
) -> None:
    """Runs the pipeline as the flags of a run say, prints the report, and exits."""
    if how.pop("strict"):
        raw.put(("on_warning",), "fail", "--strict")
    if on_error:
        raw.put(("on_error",), on_error, "--on-error")
    if print_pipeline:
        click.echo(raw.to_yaml().encode(), nl=False)  # a pipeline file is UTF-8, whatever the console is
        return
    config = raw.located()

    from cropctl.job.outcome import RunOptions
    from cropctl.job.report import InputsFailed
    from cropctl.job.running import run_job

    owns_process = click.get_current_context().obj == options.OWN_PROCESS
    try:
        report = run_job(config, RunOptions(**how, owns_process=owns_process), progress_for(quiet))
        verdict = None
    except InputsFailed as error:
        report, verdict = error.args
    print_report(report, verdict, quiet=quiet, as_json=as_json)
    click.get_current_context().exit(int(bool(verdict)))


@click.command(cls=StrictCommand)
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
