"""The entry point of the `cropctl` command.

`flags.py` is the table of flags, and `commands.py` says what each command does. A slow library is imported
only when a command runs, so that `--help` is quick.
"""

import io
import os
import signal
import sys
from contextlib import suppress
from typing import Any, NoReturn

import click

from cropctl import __version__
from cropctl.cli.commands import COMMANDS, OWN_PROCESS
from cropctl.cli.summaries import escaped, say
from cropctl.core.system import INTERRUPTS, tune_process
from cropctl.errors import CropctlError, ParameterError, naming_machine_limits


class _Interrupted(BaseException):
    """Not a `KeyboardInterrupt`, which click would turn into exit status 1."""


class _CommandGroup(click.Group):
    """Lists the commands in their given order, and turns errors into a line and an exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> tuple[Any, Any, list[str]]:
        if args[0] not in self.commands and not ctx.resilient_parsing:
            _refuse_step_as_command(ctx, args[0])
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with naming_machine_limits():
                return super().invoke(ctx)
        except CropctlError as error:
            for line in getattr(error, "user_traceback", "").splitlines():
                say(line)
            say(f"error: {error}")
            ctx.exit(2 if isinstance(error, ParameterError) else 1)


def _refuse_step_as_command(context: click.Context, word: str) -> None:
    """Fails with the line to run, if the word that was typed as a command is the name of a step."""
    from cropctl.steps import STEPS
    from cropctl.steps.habits import step_for_other_name

    step = STEPS.get(word.replace("-", "_"))
    meant = f"{step.tag}: {step.example}" if step else step_for_other_name(word)
    if meant:
        context.fail(f"`{word}` is a step, not a command; run cropctl apply IMAGES -o OUT --step '{meant}'")


@click.group(
    cls=_CommandGroup,
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="cropctl")
def cropctl() -> None:
    """Crop, pad, tile and resize image datasets into shards, and put tiles back together.

    \b
    Examples:
      cropctl inspect download/                          # what is in a dataset?
      cropctl tile download/ -o tiles/ --size 512        # cut its images, masks and labels
      cropctl untile tiles/ -o restored/                 # put the tiles back together
      cropctl apply download/ -o small/ --step 'resize: {shorter: 256}' --encode jpeg

    `cropctl COMMAND --help` has more examples.

    The exit status is 0 when done, 1 if some inputs failed or the output could not be written or verified,
    2 if the command or the dataset needs a change, and 130 if interrupted.
    """


def main() -> NoReturn:
    """Runs the installed command, which owns its process and so may tune it, fork, and exit at once."""
    for signal_number in INTERRUPTS:
        signal.signal(signal_number, _interrupt)
    _prepare_streams()
    tune_process()
    message = ""
    try:
        status = _run_command()
    except _Interrupted:
        status = 130
        message = "interrupted\n"
    except OSError as error:  # such as a report that is sent to a full disk
        status = 1
        message = f"error: {escaped(str(error))}\n"
    with suppress(OSError):
        click.echo(message, err=True, nl=False)
    os._exit(status)  # all work is durable by now, and Python's own exit takes long to unload Numba


def _interrupt(*_: object) -> NoReturn:
    raise _Interrupted


def _prepare_streams() -> None:
    """Makes it safe to print, even if a stream is closed or a name does not fit the console's encoding."""
    if not sys.stdout:
        sys.stdout = io.StringIO()
    if not sys.stderr:
        sys.stderr = io.StringIO()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as Python does for stderr


def _run_command() -> int:
    """Runs the command that the program's arguments name, and returns its exit status."""
    try:
        # On Windows click would expand a glob, which is for cropctl to read.
        cropctl(prog_name="cropctl", obj=OWN_PROCESS, windows_expand_args=False)
    except SystemExit as system_exit:
        if isinstance(system_exit.code, int):
            return system_exit.code
        if system_exit.code is not None:
            return 1
    finally:
        sys.stdout.flush()
    return 0
