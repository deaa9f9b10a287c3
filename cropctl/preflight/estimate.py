"""What one source will give, as far as its headers and labels tell."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from cropctl.errors import InputError
from cropctl.plan import Planner
from cropctl.preflight.coverage import Coverage
from cropctl.preflight.shapes import Layouts
from cropctl.sources.job import Job
from cropctl.sources.pictures import PictureFile
from cropctl.sources.source import Source
from cropctl.worker.opening import Opened
from cropctl.worker.source_files import SourceFiles
from cropctl.worker.tasks import SampleCount, surveyed
from cropctl.worker.worker import Worker


class Losses(NamedTuple):
    """Which of a source's samples take a place in a shard, and yet are not written."""

    certain: frozenset[int] = frozenset()
    possible: frozenset[int] = frozenset()  # it depends on their pixels


class SourceEstimate(NamedTuple):
    surveyed: SampleCount
    layouts: Sequence[Layouts] = ()  # going in, and after each step
    coverage: Coverage = Coverage()
    losses: Losses = Losses()


def outlooks(worker: Worker, sources: Sequence[Source]) -> list[SourceEstimate]:
    return list(worker.pool.map(partial(_outlook, worker), sources))


def _outlook(worker: Worker, source: Source) -> SourceEstimate:
    worker.advance(1)
    job = worker.job
    try:
        opened = Opened(job, worker.planner, source, for_pixels=False, for_count=True)
        survey = surveyed(worker, opened)
    except InputError as error:
        # Where a run needs no headers to deal samples into shards, it deals this one before it fails.
        return _failed(source, 0 if source.problem or job.needs_survey else 1, error)
    try:
        if job.carries_objects:
            opened = Opened(job, worker.planner, source, for_pixels=False)
        _check_stored_files(job, opened)
        layouts = list(_layouts(job, opened))
    except InputError as error:
        return _failed(source, survey.total, error)
    if not survey.total:
        height, width = opened.inputs[0].pictures[0].upright_size
        return SourceEstimate(survey, layouts, Coverage(height * width, height * width))
    return SourceEstimate(survey, layouts, Coverage.of(opened.plan.samples), _thinned(job, opened))


def _failed(source: Source, places: int, error: InputError) -> SourceEstimate:
    return SourceEstimate(
        SampleCount(source.key, places, failure=str(error)), losses=Losses(frozenset(range(places)))
    )


def _check_stored_files(job: Job, opened: Opened) -> None:
    """A run trusts the receipts for the shapes of tiles and predictions, until it loads them."""
    for number, (part, given) in enumerate(zip(opened.source.parts, opened.inputs, strict=True)):
        for picture in () if part.absent else given.pictures:
            if (ref := part.refs[picture.role]).expected and not ref.slot:
                header = PictureFile(job.roots[ref.root], ref, as_mask=picture.is_mask).header
                if (header.shape, header.dtype) != (picture.shape, picture.dtype):
                    # This reads the whole file, and raises the error that a run would.
                    SourceFiles(job, opened.source, for_pixels=False).file(number, picture)


def _layouts(job: Job, opened: Opened) -> Iterator[Layouts]:
    pictures = (picture for given in opened.inputs for picture in given.pictures)
    yield Layouts(
        len(opened.inputs), frozenset((p.role, (*p.upright_size, p.shape[2]), p.dtype) for p in pictures)
    )
    steps = job.config.steps
    for done, (first, count) in enumerate(opened.plan.after_each_step, 1):
        if done == len(steps):
            yield Layouts.of(opened.plan.samples, count)
        elif count > 1 and any(step.gives_mixed_shapes for step in steps[:done]):
            # A plan remembers only one sample of each step.
            so_far = Opened(job, Planner(steps[:done], job.config.seed), opened.source, for_pixels=False)
            yield Layouts.of(so_far.plan.samples, count)
        else:
            yield Layouts.of([first] if first else [], count)


def _thinned(job: Job, opened: Opened) -> Losses:
    """Labels alone settle which samples are empty. A mask or an image has to be seen."""
    placer = opened.placer
    drawn = frozenset(
        index
        for index, sample in enumerate(opened.plan.samples)
        if job.may_thin(opened.source.split, opened.key_of(sample))
        and not (
            placer
            and job.carries_objects
            and placer.place(sample.provenance.placement, sample.shape[:2]).kept
        )
    )
    if "mask" in job.roles or not placer:
        return Losses(possible=drawn)
    return Losses(certain=drawn) if job.carries_objects else Losses()
