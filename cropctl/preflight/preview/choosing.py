"""Chooses the sources to show, and makes the sheet."""

import os
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import groupby
from typing import NamedTuple, TypeVar

from cropctl.config.keys import Config
from cropctl.core.progress import Progress
from cropctl.core.system import usable_cores
from cropctl.errors import InputError, ParameterError
from cropctl.job.prepare import keep_usable_copies
from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.trials import count_opened
from cropctl.job.worker.worker import MemoryBudget, Worker
from cropctl.preflight.preview.scene import scene_of
from cropctl.preflight.preview.sheet import sheet_of
from cropctl.preflight.preview.target import check_target, save
from cropctl.sources.finding import FoundSources, find_sources
from cropctl.sources.source import Source

MOST_FAILURES = 5  # in the search for one row

T = TypeVar("T")
Drawer = Callable[[Worker, OpenSource], T]


class PreviewOptions(NamedTuple):
    rows: int
    patterns: Sequence[str] = ()
    bands: Sequence[int] = ()
    compact: bool = False
    overwrite: bool = False


class Previewed(NamedTuple):
    shown: int
    inputs: int
    failures: list[str]  # of those that were passed over


def preview(config: Config, target: str, choices: PreviewOptions, progress: Progress) -> Previewed:
    """Draws a few sources and their samples into the PNG file `target`."""
    found, target = find_sources(config, progress), os.path.expanduser(target)
    keep_usable_copies(found, None, progress)
    check_target(target, config, found.inputs, choices.overwrite)
    failures, scene = list[str](), partial(scene_of, bands=choices.bands, progress=progress)
    scenes = [drawn for _, drawn in each_drawn(found, choices, scene, failures, progress)]
    save(sheet_of(config, scenes), target, choices.compact)
    return Previewed(len(scenes), found.total, failures)


def each_drawn(
    found: FoundSources, choices: PreviewOptions, draw: Drawer[T], failures: list[str], progress: Progress
) -> Iterator[tuple[Source, T]]:
    """Chooses sources and draws them. The errors of those that are passed over are added to `failures`."""
    count = _count_matches(found, choices.patterns)
    rows, shown = min(choices.rows, count), 0
    # One from each stretch of the sorted names, so that they come from different folders.
    stretches = groupby(enumerate(_matching(found, choices.patterns)), lambda item: item[0] * rows // count)
    worker = Worker(found.job, usable_cores(), MemoryBudget.among_threads(None))
    try:
        with progress.phase("drawing", "inputs", rows) as advance:
            for _, stretch in stretches:
                sources = (source for _, source in stretch)
                if drawn := _first_drawn(worker, sources, choices.bands, draw, failures):
                    shown += 1
                    yield drawn
                advance(1)
    finally:
        worker.pool.stop()
    if not shown:
        raise InputError(
            failures[0] if failures else "no input gives a sample, as none has a box; check them"
        )


def _matching(found: FoundSources, patterns: Sequence[str]) -> Iterator[Source]:
    for source in found.sources.values():
        names = source.key, source.name, source.origin
        if not patterns or any(name == p or fnmatchcase(name, p) for p in patterns for name in names):
            yield source


def _count_matches(found: FoundSources, patterns: Sequence[str]) -> int:
    for pattern in patterns:
        if not next(_matching(found, [pattern]), None):
            example = next(found.sources.values()).origin
            raise ParameterError(
                f"--only {pattern} matches no input", f"give a path within the images, such as {example}"
            )
    return sum(1 for _ in _matching(found, patterns)) if patterns else found.total


def _first_drawn(
    worker: Worker, sources: Iterator[Source], bands: Sequence[int], draw: Drawer[T], failures: list[str]
) -> tuple[Source, T] | None:
    """Draws the first of `sources` that can be drawn, and adds earlier ones' errors to `failures`."""
    limit = len(failures) + MOST_FAILURES
    while len(failures) < limit and (source := next(sources, None)):
        try:
            opened = worker.open(source, for_pixels=True)
            _check_bands(opened, bands)
            if count_opened(opened).total:
                return source, draw(worker, opened)
        except InputError as error:
            failures.append(str(error))
    return None


def _check_bands(opened: OpenSource, bands: Sequence[int]) -> None:
    channels = opened.inputs[0].pictures[0].shape[2]
    if bands and max(bands) >= channels:
        raise InputError(f"{opened.name} has no band {max(bands)}", f"give --bands from 0 to {channels - 1}")
