"""Options that several commands share, and how they change a pipeline."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from cropctl.config.raw import RawConfig

F = TypeVar("F", bound=Callable[..., Any])
OWN_PROCESS = "own process"  # the context's object, unless another program calls the commands
PATH = click.Path(readable=False)  # only for the shell's completion: it may be a glob or a URL
CODECS = ("auto", "keep", "png", "jpeg", "webp", "tiff", "npy")


def together(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def one_of(*names: str) -> dict[str, Any]:
    """Shows an option's choices in the help. The pipeline checks the value, and offers the nearest name."""
    return {
        "metavar": "|".join(names),
        "shell_complete": lambda _context, _option, start: [name for name in names if name.startswith(start)],
    }


def _byte_count(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d*\.?\d+) ?([MGT])i?B?", text.strip(), re.IGNORECASE)
    if not match or not float(match[1]):
        raise click.BadParameter(f"`{text}` is not an amount of memory; write it as 500M or 8G")
    return int(float(match[1]) * (1 << 10 * ("MGT".index(match[2].upper()) + 2)))


workers = click.option(
    "--workers", type=click.IntRange(1, 4096), metavar="N", help="Cores to use.  [default: all that it may]"
)
quiet = click.option("--quiet", "-q", is_flag=True, help="Show nothing but errors and warnings.")
strict = click.option("--strict", is_flag=True, help="Exit 1 if there is any warning.")
as_json = click.option(
    "--json", "as_json", is_flag=True, help="Print the report as JSON, on standard output."
)

of_a_run = together(
    workers,
    click.option(
        "--memory",
        metavar="SIZE",
        callback=_byte_count,
        help="For pixels, such as 8G.  [default: half of what is free]",
    ),
    click.option(
        "--overwrite",
        is_flag=True,
        help="Replace another pipeline's output, files edited in it, and samples whose inputs are gone.",
    ),
    click.option("--rebuild", is_flag=True, help="Redo every shard, even those that are up to date."),
    click.option(
        "--on-error", **one_of("fail", "skip"), help="Whether a bad input fails the run.  [default: fail]"
    ),
    strict,
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
    quiet,
    as_json,
)

OF_A_RUN = (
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

assignments = click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Change a key, such as tile.size=256."
)
ignore = click.option(
    "--ignore",
    multiple=True,
    metavar="WHAT",
    help="What not to read, such as splits, captions, georeference or a column; may be repeated.",
)
of_a_pipeline_file = together(
    click.argument("pipeline", type=PATH),
    click.option("--input", "images", type=PATH, help="Read these images instead."),
    ignore,
    assignments,
)
other_output = click.option("--output", type=PATH, help="Use this output folder instead.")


def take_pipeline(given: dict[str, Any]) -> "RawConfig":
    """Reads the pipeline file, as changed by the options above. It removes them from `given`."""
    from cropctl.config.raw import RawConfig

    raw = RawConfig.from_file(given.pop("pipeline"))
    for assignment in given.pop("assignments"):
        raw.assign(assignment)
    if words := given.pop("ignore"):
        raw.add_ignored(words)
    if (images := given.pop("images")) is not None:
        raw.put(("input", "images"), images, "--input")
    if (output := given.pop("output", None)) is not None:
        raw.put(("output", "path"), output, "--output")
    return raw


def _bands(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, ...]:
    parts = [part.strip() for part in text.split(",")] if text else []
    if len(parts) not in (0, 1, 3) or not all(part.isdecimal() for part in parts):
        raise click.BadParameter(f"`{text}` is not one band or three; count from 0, as in 3,2,1")
    return tuple(map(int, parts))


only = click.option(
    "--only", "patterns", multiple=True, metavar="GLOB", help="Choose among these sources, such as 'farm/*'."
)
bands = click.option(
    "--bands", callback=_bands, metavar="R,G,B", help="The channels to show, from 0.  [default: 0,1,2]"
)
