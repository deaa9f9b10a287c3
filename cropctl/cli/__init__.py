"""The command: parse, call, print. Each imports what it needs when it runs, so that `--help` is quick."""

import io
import os
import signal
import sys
from contextlib import suppress
from typing import Any, NoReturn

import click

from cropctl import __version__
from cropctl.cli.applying import advice_for_step, apply
from cropctl.cli.drawing import draw
from cropctl.cli.options import OWN_PROCESS
from cropctl.cli.preflight import inspect, plan, preview, schema
from cropctl.cli.printing import escaped, say
from cropctl.cli.running import run, verify
from cropctl.cli.tiling import tile, untile
from cropctl.core.system import INTERRUPTS, tune_process
from cropctl.errors import CropctlError, ParameterError, naming_machine_limits


class _Interrupted(BaseException):
    """Not a `KeyboardInterrupt`, which click would turn into exit status 1."""


class _Commands(click.Group):
    """Lists the commands in their given order, and turns errors into a line and an exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> tuple[Any, Any, list[str]]:
        if (
            args[0] not in self.commands
            and not ctx.resilient_parsing
            and (advice := advice_for_step(args[0]))
        ):
            ctx.fail(advice)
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


@click.group(
    cls=_Commands,
    commands=[apply, run, tile, untile, plan, preview, draw, inspect, verify, schema],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="cropctl")
def cropctl() -> None:
    """Crop, pad, tile and resize image datasets into shards, and put tiles back together.

    \b
    Example:
      cropctl apply photos/ -o small/ --step 'resize: {longer: 512}' --encode keep
      cropctl tile photos/ -o tiles/ --size 512 --overlap 64
      cropctl untile tiles/ -o restored/

    Exit status: 0 done; 1 some inputs failed, a warning under --strict, or the output could not be written or
    verified; 2 wrong usage or pipeline; 130 interrupted.
    """


def _interrupt(*_: object) -> NoReturn:
    raise _Interrupted


def main() -> NoReturn:
    """The installed command. It owns its process, so it may tune it, fork, and exit at once."""
    for number in INTERRUPTS:
        signal.signal(number, _interrupt)
    sys.stdout, sys.stderr = (stream or io.StringIO() for stream in (sys.stdout, sys.stderr))  # if closed
    if isinstance(sys.stdout, io.TextIOWrapper):  # as on stderr: a name may not fit the console's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    tune_process()
    status, last_words = 0, ""
    try:
        try:
            # On Windows click would expand a glob, which is for cropctl to read.
            cropctl(prog_name="cropctl", obj=OWN_PROCESS, windows_expand_args=False)
        finally:
            sys.stdout.flush()
    except SystemExit as end:
        status = end.code if isinstance(end.code, int) else int(end.code is not None)
    except _Interrupted:
        status, last_words = 130, "interrupted\n"
    except OSError as error:  # such as a report that is sent to a full disk
        status, last_words = 1, f"error: {escaped(str(error))}\n"
    with suppress(OSError):
        click.echo(last_words, err=True, nl=False)
    os._exit(status)  # all work is durable by now, and Python's own exit takes long to unload Numba
