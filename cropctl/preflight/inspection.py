"""`inspect`: reads the header of every image, with its labels and its mask, and its pixels if asked."""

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
from cropctl.preflight.image_stats import ImageStats, Moments, ValueHistograms, add_moments, moments_of
from cropctl.preflight.label_stats import LabelStats, MaskStats, Tilings
from cropctl.sources.finding import FoundSources, find_sources
from cropctl.sources.georeferences import georeferenced
from cropctl.sources.job import Job
from cropctl.sources.picture_files import PictureFile, open_page
from cropctl.sources.source import BadInput, Hashing, Source
from cropctl.sources.split_folders import SplitFolders
from cropctl.steps.filters import sharpness

# A large image is decoded in windows of this size.
WINDOW_ROWS = 512
WINDOW_BYTES = 8 << 20


class _Examined(NamedTuple):
    """What `inspect` learns of one source."""

    header: Header | None  # None if the image cannot be read
    failure: str = ""  # of the image, its labels or its mask
    moments: Sequence[Moments] = ()
    sharpness: float | None = None
    labels: LabelStats | None = None
    has_mask: bool = False
    mask_values: dict[str, int] | None = None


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
    catalog = found.job.catalog
    if tilings.are_requested and not catalog:
        raise PipelineError("--size and --overlap compare how tiles would cut objects", "add --labels")
    counts_masks = _counts_masks(found.job, deep)
    split_folders = _split_folders(found.sources) if catalog or counts_masks else None

    image_stats = ImageStats()
    label_stats = LabelStats()
    mask_stats = MaskStats()
    histograms = ValueHistograms()
    executors = Executors(found.job, workers, memory)
    for source, examined in _examine_all(found, histograms if deep else None, tilings, executors, progress):
        split = split_folders.split_of(source.origin) if split_folders else source.split
        _add_image(image_stats, source, examined)
        if examined.labels:
            label_stats.add(split, examined.labels)
        if examined.has_mask:
            mask_stats.add(split, examined.mask_values)

    result = {"path": found.inputs.images.where, **image_stats.summary(histograms)}
    if catalog:
        result["labels"] = label_stats.summary(catalog, tilings)
        if not split_folders:
            warn_of_missing_classes(found.findings, catalog.names, label_stats.ids_by_split())
    if counts_masks:
        result |= mask_stats.summary()
    if duplicates:
        result["duplicates"] = _duplicate_stats(found, workers, progress)
    return result | found.findings.remarks()


def _counts_masks(job: Job, deep: bool) -> bool:
    """True if masks are read. Those that an earlier run stored are decoded only if that is asked for."""
    return bool(job.config.input.masks) or (deep and "mask" in job.roles)


def _split_folders(sources: Table[Source]) -> SplitFolders | None:
    """Returns the folders to count by, if no image has a split and each lies in one such as `train/`."""
    if any(source.split for source in sources.values()):
        return None
    folders = SplitFolders.among(source.origin for source in sources.values())
    if all(folders.split_of(source.origin) for source in sources.values()):
        return folders
    return None


def _examine_all(
    found: FoundSources,
    histograms: ValueHistograms | None,
    tilings: Tilings,
    executors: Executors,
    progress: Progress,
) -> Iterator[tuple[Source, _Examined]]:
    """Examines every source. With `histograms` to add to, the images are decoded."""
    unit = "images"
    total = found.total
    if histograms:
        unit = "bytes"
        total = sum(source.files["image"].size for source in found.sources.values())
    examine = partial(_examine, histograms, tilings)
    with executors.for_work() as executor, progress.phase("inspecting", unit, total) as advance:
        yield from executor.map_in_batches(examine, found.sources.values(), advance)


def _add_image(stats: ImageStats, source: Source, examined: _Examined) -> None:
    if examined.failure:
        stats.unreadable[source.name] = examined.failure
    header = examined.header
    if not header:
        return
    file_bytes = source.files["image"].size
    if _is_further_page(source):  # so that its file and its stack count once
        header = header.with_info(stack=None)
        file_bytes = 0
    stats.add(header, file_bytes, examined.moments, examined.sharpness)


def _is_further_page(source: Source) -> bool:
    """True if the source is an image of a file that has others before it."""
    page = source.pages.get("image")
    if not page:
        return False
    if page.stack.series:
        return True
    return bool(page.stack.is_one_page and without_page(source.key)[1])


## One source


def _examine(
    histograms: ValueHistograms | None, tilings: Tilings, worker: Worker, source: Source
) -> _Examined:
    """Reads a source's image, and then its labels and its mask."""
    examined = _examine_image(histograms, worker, source)
    counts_mask = _counts_masks(worker.job, deep=histograms is not None)
    if not examined.header or not (worker.job.catalog or counts_mask or source.problem):
        return examined
    try:
        opened = worker.open(source)
        if opened.objects:
            size = opened.inputs[0].pictures[0].upright_size
            labels = LabelStats.of_image(opened.objects.annotation.objects, size, tilings)
            examined = examined._replace(labels=labels)
        if counts_mask:
            mask_values = _count_mask_values(worker, opened.pictures["mask"])
            examined = examined._replace(has_mask=True, mask_values=mask_values)
    except InputError as error:
        return examined._replace(failure=str(error))
    return examined


def _count_mask_values(worker: Worker, mask: Picture) -> dict[str, int] | None:
    """Returns the pixels of each value in a whole mask, after `map`, or None if there are too many values."""
    counts = ValueCounts()
    with worker.budget.claim(mask.bytes_needed(Loader()), worker.pool.check):
        for band in mask_bands(mask):
            worker.pool.check()
            counts.add(band)
    return counts.to_record()


def _examine_image(histograms: ValueHistograms | None, worker: Worker, source: Source) -> _Examined:
    job = worker.job
    ref = source.files["image"]
    progress_left = ref.size if histograms else 1  # in bytes, or in images
    try:
        if source.problem and isinstance(source.content, BadInput):
            raise InputError(source.problem)
        file = _open_image(job, source, for_pixels=histograms is not None)
        header = _complete_header(job, source, file.header)
        is_read_by_window = file.is_read_by_window(job.config.input.max_pixels)
        if not histograms:
            return _Examined(header)

        nodata = (ref.info or header.info).nodata  # a shard cannot hold NoData, but its receipt does
        if is_read_by_window:
            moments: list[Moments] = []
            for window_moments, share in _moments_by_window(worker, file, nodata, histograms):
                moments = add_moments(moments, window_moments)
                done = int(share * ref.size)
                worker.advance(done)
                progress_left -= done
            return _Examined(header, moments=moments)
        with worker.budget.claim(2 * header.info.nbytes, worker.pool.check):
            pixels = file.pixels()
            histograms.add(pixels, nodata)
            return _Examined(
                header,
                moments=moments_of(pixels, nodata),
                sharpness=sharpness(lambda rows: pixels[rows], header.info.shape[:2]),
            )
    except InputError as error:
        return _Examined(None, failure=str(error))
    finally:
        worker.advance(progress_left)


def _open_image(
    job: Job, source: Source, *, for_pixels: bool = False, all_pages: bool = False
) -> PictureFile:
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


def _complete_header(job: Job, source: Source, header: Header) -> Header:
    """Adds what a world file says, and the stack that the image is the first page of."""
    header = georeferenced(header, job.roots["images"], source, job.config.input)
    if page := source.pages.get("image"):
        return header.with_info(stack=page.stack)
    if header.unread == "pages":
        with suppress(InputError):
            return header.with_info(stack=_open_image(job, source, all_pages=True).header.info.stack)
    return header


def _moments_by_window(
    worker: Worker, file: PictureFile, nodata: float | None, histograms: ValueHistograms
) -> Iterator[tuple[list[Moments], float]]:
    """Yields the moments of each window of a large image, with that window's share of the work."""
    height, width, channels = file.header.info.shape
    column_bytes = WINDOW_ROWS * channels * file.header.info.dtype.itemsize
    window_columns = max(WINDOW_BYTES // column_bytes, 1)
    cache_bytes = 2 * width * column_bytes  # a strip spans a whole row of windows

    def measure(corner: tuple[int, int]) -> list[Moments]:
        top, left = corner
        rows = slice(top, min(top + WINDOW_ROWS, height))
        columns = slice(left, min(left + window_columns, width))
        pixels = raster.read(rows, columns)
        histograms.add(pixels, nodata)
        return moments_of(pixels, nodata)

    with worker.budget.claim(cache_bytes + WINDOW_BYTES * worker.pool.size, worker.pool.check):
        raster = file.windows(cache_bytes)
        try:
            corners = list(product(range(0, height, WINDOW_ROWS), range(0, width, window_columns)))
            for moments in worker.pool.map(measure, corners):
                yield moments, 1 / len(corners)
        finally:
            raster.close()


## `--duplicates`


def _duplicate_stats(found: FoundSources, workers: int | None, progress: Progress) -> Record:
    """Returns the groups of copies, and how many of them cross splits or classes."""
    from cropctl.sources.duplicate_groups import find_duplicates

    job = found.job
    hashing = Hashing(may_decode=True, workers=workers)
    max_pixels = job.config.input.max_pixels
    duplicates = find_duplicates(found.sources.values(), job.roots["images"], max_pixels, hashing, progress)
    folders = SplitFolders.among(source.origin for source in found.sources.values())
    groups = []
    for keys in duplicates.groups:
        groups.append(_describe_copies([found.sources[key] for key in keys], job, folders))
    return {
        "groups": groups,
        "surplus": sum(len(keys) - 1 for keys in duplicates.groups),
        "across_splits": sum(len(group["splits"]) > 1 for group in groups),
        "across_classes": sum(len(group["classes"]) > 1 for group in groups),
        "compared_as_files_only": duplicates.by_bytes_only,
    }


def _describe_copies(copies: Sequence[Source], job: Job, folders: SplitFolders) -> Record:
    """Returns their names, splits and classes. Where the pipeline gives none, folders stand for those."""
    names = []
    splits = set()
    classes = set()
    for copy in copies:
        names.append(copy.key if copy.record else copy.name)
        if split := copy.split or copy.row.split or folders.split_of(copy.origin):
            splits.add(split)
        if class_name := _class_of(copy, job, folders):
            classes.add(class_name)
    return {"images": names, "splits": sorted(splits), "classes": sorted(classes)}


def _class_of(source: Source, job: Job, folders: SplitFolders) -> str | None:
    if job.classes:
        return None if source.class_id is None else job.classes[source.class_id]
    _, parts_below_split = folders.around(source.origin, folders.split_of(source.origin) or "")
    return parts_below_split[0] if len(parts_below_split) > 1 else None
