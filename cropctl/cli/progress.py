"""Progress on standard error: a bar on a terminal, and otherwise an occasional plain line."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from time import monotonic
from typing import Any

import click

from cropctl.core.progress import Advance, Progress

BAR_AFTER_SECONDS = 0.3
LINE_EVERY_SECONDS = 10.0


def progress_for(quiet: bool) -> Progress:
    """Returns the display that suits standard error. Unless `quiet`, cropctl's log is shown there too."""
    if quiet:
        return Progress()
    logger = logging.getLogger("cropctl")
    logger.setLevel(logging.INFO)
    logger.handlers = [_LogPrinter()]
    return _Bar() if sys.stderr.isatty() else _Lines()


@cache
def _tqdm() -> Any:
    """Returns tqdm's class, set up for the command. It is imported late, since that is slow."""
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # its thread would rule out a fork, and phases refresh the bar themselves
    # Its own lock is a semaphore, which Python would report as leaked after the command's quick exit.
    tqdm.set_lock(threading.RLock())
    return tqdm


class _LogPrinter(logging.Handler):
    """Prints what cropctl logs, such as that kernels are being compiled."""

    def emit(self, record: logging.LogRecord) -> None:
        _tqdm().write(record.getMessage(), sys.stderr)  # above any bar


class _Bar(Progress):
    """A progress bar, for a terminal."""

    @contextmanager
    def phase(self, name: str, unit: str, total: int | None = None) -> Iterator[Advance]:
        with _tqdm()(
            desc=name,
            total=total,
            unit="B" if unit == "bytes" else f" {unit}",
            unit_scale=unit == "bytes",
            delay=BAR_AFTER_SECONDS,
            leave=False,
            miniters=0,
            smoothing=0.1,
            dynamic_ncols=True,
        ) as bar:
            yield bar.update


class _Lines(Progress):
    """A plain line now and then, for a log file."""

    @contextmanager
    def phase(self, name: str, unit: str, total: int | None = None) -> Iterator[Advance]:
        started_at = monotonic()
        last_line_at = started_at
        done = 0

        def advance(count: int) -> None:
            nonlocal done, last_line_at
            done += count
            now = monotonic()
            if now - last_line_at >= LINE_EVERY_SECONDS:
                last_line_at = now
                click.echo(_progress_line(name, unit, done, total, now - started_at), err=True)

        yield advance


def _progress_line(name: str, unit: str, done: int, total: int | None, seconds: float) -> str:
    from tqdm import tqdm

    amount = f"{done:,} of {total:,}" if total else f"{done:,}"
    line = f"{name}: {amount} {unit}, {done / seconds:,.1f} a second"
    if total and done:
        seconds_left = max(total - done, 0) * seconds / done
        line += f", {tqdm.format_interval(seconds_left)} left"
    return line
