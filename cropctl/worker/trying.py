"""Tasks that write nothing: they show what would become of a source."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from cropctl.errors import AmbiguousInput, CropctlError, InputError, no_temporary_space
from cropctl.plan.judging import Judge
from cropctl.sources.source import Source
from cropctl.worker.counting import count_opened
from cropctl.worker.encoding import SpillBuffer
from cropctl.worker.making import SampleRange, SourceResult, make_samples
from cropctl.worker.worker import Worker

_SAMPLES_AT_ONCE = 1000  # so that a huge image needs no more temporary space than a shard


class Suspect(NamedTuple):
    """A source that once gave samples, with what its receipt says of it then."""

    source: Source
    stamp: str | None = None
    digest: str | None = None


def digest_of(worker: Worker, source: Source) -> str | None:
    return worker.digests.of(source)


def ambiguity_of(worker: Worker, source: Source) -> str | None:
    """Returns the error of a source whose headers have two readings, and None for any other source."""
    try:
        count_opened(worker.open(source, with_objects=False))
    except AmbiguousInput as error:
        return str(error)
    except InputError:
        return None  # it fails by itself, when its turn comes
    return None


def passes_filters(worker: Worker, source: Source) -> bool:
    """True if any of the source's samples passes every `filter` that comes before a `call`."""
    try:
        opened = worker.open(source, with_objects=False)
        with worker.budget.claim(opened.input_bytes, worker.pool.check), opened.renderer() as renderer:
            judge = Judge(renderer)
            return any(not (s.dropped or judge.fails_before_calls(s)) for s in opened.plan.samples)
    except InputError:
        return False


def drops_by_shape(worker: Worker, source: Source) -> list[str] | None:
    """Returns why each of a source's samples is dropped, or None if one may be kept or the source is bad."""
    try:
        reasons = [sample.dropped for sample in worker.open(source, with_objects=False).plan.samples]
    except InputError:
        return None
    return reasons if all(reasons) else None


def try_samples(worker: Worker, part: SampleRange) -> SourceResult:
    """Makes samples only to see what becomes of them. Their bytes are not kept."""
    try:
        with tempfile.TemporaryDirectory() as scratch:
            return make_samples(worker, [part], SpillBuffer(Path(scratch), worker.spill_bytes))[0]
    except OSError as error:  # an input's own would have become its failure
        raise (error if isinstance(error, CropctlError) else no_temporary_space(error)) from None


def failure_of(worker: Worker, part: SampleRange) -> str | None:
    """Why a source that failed in an earlier run still does, or None if it now works."""
    return try_samples(worker, part).failure


def damage_of(worker: Worker, suspect: Suspect) -> str | None:
    """Why a source that once gave samples no longer does, or None if it still does."""
    source = suspect.source
    has_same_bytes = suspect.digest is not None and suspect.digest == worker.digests.of(source)
    if has_same_bytes and source.stamp == suspect.stamp:
        return None
    try:
        total = len(worker.open(source).plan.samples)  # this reads its headers and labels
    except InputError as error:
        return str(error)
    if has_same_bytes:
        return None
    for start in range(0, total, _SAMPLES_AT_ONCE):
        indices = range(start, min(start + _SAMPLES_AT_ONCE, total))
        if failure := failure_of(worker, SampleRange(source, total, indices)):
            return failure
    return None
