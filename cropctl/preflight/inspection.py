"""Reads the header of every image, with its labels and its mask, and its pixels if asked."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from typing import NamedTuple

from cropctl.config.keys import Config
from cropctl.core.progress import Progress
from cropctl.core.table import Table
from cropctl.core.types import Record
from cropctl.errors import InputError, PipelineError
from cropctl.images.header import Header
from cropctl.images.mask_values import ValueCounts
from cropctl.images.stacks import without_page
from cropctl.job.executors import Executors
from cropctl.job.manifest import warn_of_missing_classes
from cropctl.job.worker.colors import stored_read_options
from cropctl.job.worker.features.masks import mask_bands
from cropctl.job.worker.pictures import Loader, Picture
from cropctl.job.worker.worker import Worker
from cropctl.preflight.image_stats import ImageStats
from cropctl.preflight.label_stats import LabelStats, Tilings
from cropctl.preflight.mask_stats import MaskStats
from cropctl.preflight.moments import Moments, added, moments_of
from cropctl.preflight.value_counts import ValueHistograms
from cropctl.sources.finding import find_sources
from cropctl.sources.georeferences import georeferenced
from cropctl.sources.job import Job
from cropctl.sources.picture_files import PictureFile, open_page
from cropctl.sources.source import BadInput, Source
from cropctl.sources.splits.folders import SplitFolders
from cropctl.steps.filters import sharpness

WINDOW_ROWS, WINDOW_BYTES = 512, 8 << 20


class _Finding(NamedTuple):
    header: Header | None
    moments: Sequence[Moments] = ()
    failure: str = ""
    labels: LabelStats | None = None
    has_mask: bool = False
    mask_values: dict[str, int] | None = None
    sharpness: float | None = None


def inspect_images(
    config: Config,
    progress: Progress,
    tilings: Tilings,
    *,
    deep: bool = False,
    duplicates: bool = False,
    workers: int | None = None,
    memory: int | None = None,
) -> Record:
    """Returns what `inspect --json` prints. `config` is a pipeline without steps."""
    found = find_sources(config, progress, may_stop=False)
    stats = ImageStats()
    labels = LabelStats()
    masks = MaskStats()
    histograms = ValueHistograms()
    if tilings.are_given and not found.job.catalog:
        raise PipelineError("--size and --overlap compare how tiles would cut objects", "add --labels")
    counts_by_split = found.job.catalog or _counts_masks(found.job, deep)
    folders = _split_folders(found.sources) if counts_by_split else None
    total = sum(_weight(deep, source) for source in found.sources.values()) if deep else found.total
    with (
        Executors(found.job, workers, memory).for_work() as executor,
        progress.phase("inspecting", "bytes" if deep else "images", total) as advance,
    ):
        examine = partial(_examine, histograms if deep else None, tilings)
        for source, finding in executor.map_in_batches(examine, found.sources.values(), advance):
            split = folders.split_of(source.origin) if folders else source.split
            if finding.failure:
                stats.unreadable[source.name] = finding.failure
            if finding.header:
                header, file_bytes = finding.header, source.files["image"].size
                if _is_further_page(source):  # so that its file and its stack count once
                    header, file_bytes = header.with_info(stack=None), 0
                stats.add(header, file_bytes, finding.moments, finding.sharpness)
            if finding.labels:
                labels.add(split, finding.labels)
            if finding.has_mask:
                masks.add(split, finding.mask_values)
    result = {"path": found.inputs.images.where, **stats.summary(histograms)}
    if catalog := found.job.catalog:
        result["labels"] = labels.summary(catalog, tilings)
        warn_of_missing_classes(found.findings, catalog.names, {} if folders else labels.ids_by_split())
    if _counts_masks(found.job, deep):
        result |= masks.summary()
    if duplicates:
        from cropctl.preflight.duplicate_stats import duplicate_stats

        result["duplicates"] = duplicate_stats(found, workers, progress)
    return result | found.findings.remarks()


def _split_folders(sources: Table[Source]) -> SplitFolders | None:
    """The folders to count by, if no image has been given a split and each lies in one such as `train/`."""
    if any(source.split for source in sources.values()):
        return None
    folders = SplitFolders(source.origin for source in sources.values())
    return folders if all(folders.split_of(source.origin) for source in sources.values()) else None


def _is_further_page(source: Source) -> bool:
    page = source.pages.get("image")
    if not page:
        return False
    return bool(page.stack.series or (page.stack.is_one_page and without_page(source.key)[1]))


def _counts_masks(job: Job, deep: bool) -> bool:
    """The masks that an earlier run stored are decoded only if that is asked for."""
    return bool(job.config.input.masks) or (deep and "mask" in job.roles)


def _weight(deep: bool, source: Source) -> int:
    """The source's share of the progress bar: its size, if it is to be decoded."""
    return source.files["image"].size if deep else 1


def _examine(
    histograms: ValueHistograms | None, tilings: Tilings, worker: Worker, source: Source
) -> _Finding:
    """With `histograms` to add to, the image is decoded."""
    finding, job = _examine_image(histograms, worker, source), worker.job
    deep = histograms is not None
    if not finding.header:
        return finding
    if not (job.catalog or _counts_masks(job, deep) or source.problem):
        return finding
    try:
        opened = worker.open(source)
        if opened.objects:
            size = opened.inputs[0].pictures[0].upright_size
            labels = LabelStats.of_image(opened.objects.annotation.objects, size, tilings)
            finding = finding._replace(labels=labels)
        if _counts_masks(job, deep):
            finding = finding._replace(
                has_mask=True, mask_values=_count_values(worker, opened.pictures["mask"])
            )
    except InputError as error:
        return finding._replace(failure=str(error))
    return finding


def _count_values(worker: Worker, mask: Picture) -> dict[str, int] | None:
    """Returns the pixels of each value in a whole mask, after `map`, or None if there are too many values."""
    counts = ValueCounts()
    with worker.budget.claim(mask.bytes_needed(Loader()), worker.pool.check):
        for band in mask_bands(mask):
            worker.pool.check()
            counts.add(band)
    return counts.to_record()


def _open(job: Job, source: Source, *, for_pixels: bool = False, all_pages: bool = False) -> PictureFile:
    ref = source.files["image"]
    root = job.roots[ref.root]
    options = job.read_options["image"]
    if ref.info:
        options = stored_read_options(job, ref.info._replace(is_mask=False))
    if all_pages:
        options = options._replace(all_pages=True)
    if page := source.pages.get("image"):
        return open_page(root, ref, page, options, for_pixels=for_pixels)
    return PictureFile(root, ref, options, for_pixels=for_pixels)


def _described(job: Job, source: Source, header: Header) -> Header:
    """Adds what a world file says, and the stack that the image is the first page of."""
    header = georeferenced(header, job.roots["images"], source, job.config.input)
    if page := source.pages.get("image"):
        return header.with_info(stack=page.stack)
    if header.unread == "pages":
        with suppress(InputError):
            return header.with_info(stack=_open(job, source, all_pages=True).header.info.stack)
    return header


def _examine_image(histograms: ValueHistograms | None, worker: Worker, source: Source) -> _Finding:
    job, ref, deep = worker.job, source.files["image"], histograms is not None
    unreported = _weight(deep, source)
    try:
        if source.problem and isinstance(source.content, BadInput):
            raise InputError(source.problem)
        file = _open(job, source, for_pixels=deep)
        header = _described(job, source, file.header)
        by_window = file.is_read_by_window(job.config.input.max_pixels)
        if not histograms:
            return _Finding(header)
        nodata = (ref.info or header.info).nodata  # a shard cannot hold NoData, but its receipt does
        if by_window:
            moments: list[Moments] = []
            for own, share in _moments_by_window(worker, file, nodata, histograms):
                moments = added(moments, own)
                worker.advance(done := int(share * ref.size))
                unreported -= done
            return _Finding(header, moments)
        with worker.budget.claim(2 * header.info.nbytes, worker.pool.check):
            histograms.add(pixels := file.pixels(), nodata)
            return _Finding(
                header,
                moments_of(pixels, nodata),
                sharpness=sharpness(pixels.__getitem__, header.info.shape[:2]),
            )
    except InputError as error:
        return _Finding(None, failure=str(error))
    finally:
        worker.advance(unreported)


def _moments_by_window(
    worker: Worker, file: PictureFile, nodata: float | None, histograms: ValueHistograms
) -> Iterator[tuple[list[Moments], float]]:
    """Yields the moments of each window of a large image, with that window's share of the work."""
    (height, width, channels), dtype = file.header.info.shape, file.header.info.dtype
    columns = max(WINDOW_BYTES // (WINDOW_ROWS * channels * dtype.itemsize), 1)
    cache_bytes = 2 * WINDOW_ROWS * width * channels * dtype.itemsize  # a strip spans a whole row of windows

    def of_window(corner: tuple[int, int]) -> list[Moments]:
        top, left = corner
        rows = slice(top, min(top + WINDOW_ROWS, height))
        histograms.add(pixels := raster.read(rows, slice(left, min(left + columns, width))), nodata)
        return moments_of(pixels, nodata)

    with worker.budget.claim(cache_bytes + WINDOW_BYTES * worker.pool.size, worker.pool.check):
        raster = file.windows(cache_bytes)
        try:
            corners = list(product(range(0, height, WINDOW_ROWS), range(0, width, columns)))
            for moments in worker.pool.map(of_window, corners):
                yield moments, 1 / len(corners)
        finally:
            raster.close()
