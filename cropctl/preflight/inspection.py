"""`inspect`: reads the header of every image, with its pair, labels and mask, and its pixels if asked.

It sees a picture as a run does, through `Worker.open`, since a picture need not be what one file holds.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import product

from cropctl.config.keys import Config
from cropctl.core.names import extension_of
from cropctl.core.progress import Progress
from cropctl.core.table import Table
from cropctl.core.types import Record, Region, Role, as_one_image, is_volume
from cropctl.errors import InputError, PipelineError
from cropctl.geometry.placement import Placement
from cropctl.images.mask_values import ValueCounts
from cropctl.images.stacks import without_page
from cropctl.job.executors import Executors
from cropctl.job.manifest import warn_of_missing_classes
from cropctl.job.worker.features.masks import mask_bands
from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.pictures import Loader, Picture, Pixels, window_of
from cropctl.job.worker.stack_files import placed
from cropctl.job.worker.worker import Worker
from cropctl.plan.render import bands_of
from cropctl.preflight.image_stats import (
    ExaminedPicture,
    ImageStats,
    Moments,
    ValueHistograms,
    add_moments,
    moments_of,
)
from cropctl.preflight.label_stats import LabelStats, MaskStats, Tilings
from cropctl.preflight.lenient_opener import LenientOpener
from cropctl.sources.finding import FoundSources, find_sources
from cropctl.sources.job import Job
from cropctl.sources.source import BadInput, Hashing, Source, all_files
from cropctl.sources.split_folders import SplitFolders
from cropctl.steps.filters import sharpness

# A large image is decoded in windows of this size.
WINDOW_ROWS = 512
WINDOW_BYTES = 8 << 20

_FORMATS_BY_EXTENSION = {".tif": "tiff", ".jpg": "jpeg", ".jp2": "jpeg2000"}  # others are spelled alike


@dataclass
class _Examined:
    """What `inspect` learns of one source."""

    pictures: dict[Role, ExaminedPicture] = field(default_factory=dict)  # those that can be read
    failure: str = ""  # of the image, its pair, its labels or its mask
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
    if tilings.are_requested and not found.job.catalog:
        raise PipelineError("--size and --overlap compare how tiles would cut objects", "add --labels")

    inspection = _Inspection(found, tilings, deep)
    total = sum(map(inspection.work_of, found.sources.values())) if deep else found.total
    with (
        Executors(found.job, workers, memory).for_work() as executor,
        progress.phase("inspecting", "bytes" if deep else "images", total) as advance,
    ):
        for source, examined in executor.map_in_batches(inspection.examine, found.sources.values(), advance):
            inspection.add(source, examined)

    result = inspection.summary()
    if duplicates:
        result["duplicates"] = _duplicate_stats(found, workers, progress)
    return result | found.findings.remarks()


class _Inspection:
    """Threads `examine` the sources, and one thread `add`s up what they find."""

    def __init__(self, found: FoundSources, tilings: Tilings, deep: bool) -> None:
        job = found.job
        self._found = found
        self._job = job
        self._tilings = tilings
        self._deep = deep
        self._opener = LenientOpener(job, for_pixels=deep)
        # Masks that an earlier run stored are decoded only if that is asked for.
        self._counts_masks = bool(job.config.input.masks) or (deep and "mask" in job.roles)
        self._split_folders = None
        if deep or job.catalog or self._counts_masks:
            self._split_folders = _split_folders(found.sources)

        self._picture_stats: dict[Role, ImageStats] = {
            role: ImageStats() for role in job.roles if role != "mask"
        }
        self._label_stats = LabelStats()
        self._mask_stats = MaskStats()
        self._bad_pairs = Counter(missing=0, unusable=0)
        self._failures: dict[str, str] = {}  # by the source's name

    def work_of(self, source: Source) -> int:
        """Returns the source's part of the progress bar: its bytes if it is decoded, and otherwise 1."""
        if not self._deep:
            return 1
        return sum(_file_bytes(source, role) for role in self._picture_stats if role in source.files)

    def _split_of(self, source: Source) -> str | None:
        return self._split_folders.split_of(source.origin) if self._split_folders else source.split

    def _split_of_pixels(self, source: Source) -> str | None:
        """Returns the split that all of an image's pixels go to. `region` deals them to several."""
        return None if self._job.config.output.region else self._split_of(source)

    # --- One source ---

    def examine(self, worker: Worker, source: Source) -> _Examined:
        """Reads a source's image and pair, and then its labels and its mask."""
        examined = _Examined()
        meter = _Meter(worker)
        try:
            opened = self._open(worker, source, examined)
            for role in self._picture_stats:
                if role in opened.pictures:
                    examined.pictures[role] = self._examine_picture(opened, role, meter)
            if not examined.failure:
                self._examine_annotations(worker, opened, examined)
        except InputError as error:
            examined.failure = str(error)
        worker.advance(self.work_of(source) - meter.bytes_done)
        return examined

    def _open(self, worker: Worker, source: Source, examined: _Examined) -> OpenSource:
        """Opens the whole source. If a run would refuse that, it notes why, and opens as much as it can."""
        try:
            return worker.open(source, for_pixels=self._deep)
        except InputError as error:
            if isinstance(source.content, BadInput):
                raise
            # A lone image does not fail for a question of how to read it, which `inspect` helps to answer.
            if source.problem or self._job.catalog or self._counts_masks or "pair" in self._job.roles:
                examined.failure = str(error)
        if "pair" in source.files:
            with suppress(InputError):
                return self._opener.image_and_pair(source)
        return self._opener.image(source)

    def _examine_picture(self, opened: OpenSource, role: Role, meter: "_Meter") -> ExaminedPicture:
        described = _described(opened, role)
        file = opened.pictures[role].file_in_use()
        if role == "image" and file and file.header.unread == "pages" and not opened.source.pages:
            stack = self._opener.stack_of(opened.source)
            described = described._replace(info=described.info._replace(stack=stack))
        if not self._deep:
            return described
        histograms = self._picture_stats[role].channels_in(self._split_of_pixels(opened.source)).histograms
        return meter.measured(opened.pictures[role], described, histograms)

    def _examine_annotations(self, worker: Worker, opened: OpenSource, examined: _Examined) -> None:
        if opened.objects:
            size = opened.inputs[0].pictures[0].upright_size
            examined.labels = LabelStats.of_image(opened.objects.annotation.objects, size, self._tilings)
        if self._counts_masks:
            examined.mask_values = _count_mask_values(worker, opened.pictures["mask"])
            examined.has_mask = True

    # --- The whole set ---

    def add(self, source: Source, examined: _Examined) -> None:
        split = self._split_of(source)
        for role, picture in examined.pictures.items():
            if _is_further_page(source):  # so that its file and its stack count once
                picture = picture._replace(info=picture.info._replace(stack=None), file_bytes=0)
            self._picture_stats[role].add(self._split_of_pixels(source), picture)
        if "image" in examined.pictures and "pair" not in examined.pictures:
            self._bad_pairs["unusable" if "pair" in source.files else "missing"] += 1
        if examined.failure:
            self._failures[source.name] = examined.failure
        if examined.labels:
            self._label_stats.add(split, examined.labels)
        if examined.has_mask:
            self._mask_stats.add(split, examined.mask_values)

    def summary(self) -> Record:
        result = {"path": self._found.inputs.images.where, **self._picture_stats["image"].summary()}
        result["unreadable"] = [
            {"source": name, "error": self._failures[name]} for name in sorted(self._failures)
        ]
        if pairs := self._picture_stats.get("pair"):
            scales = {str(scale): count for scale, count in sorted(pairs.scales.items())}
            result["pairs"] = {**pairs.summary(), "scales": scales, **self._bad_pairs}
        if self._deep and self._job.config.output.region:
            self._found.findings.choose(
                "`region` divides each image, so inspect the tiles for each split's figures"
            )
        if catalog := self._job.catalog:
            result["labels"] = self._label_stats.summary(catalog, self._tilings)
            if not self._split_folders:
                warn_of_missing_classes(self._found.findings, catalog.names, self._label_stats.ids_by_split())
        if self._counts_masks:
            result |= self._mask_stats.summary()
        return result


def _split_folders(sources: Table[Source]) -> SplitFolders | None:
    """Returns the folders to count by, if no image has a split and each lies in one such as `train/`."""
    if any(source.split for source in sources.values()):
        return None
    folders = SplitFolders.among(source.origin for source in sources.values())
    if all(folders.split_of(source.origin) for source in sources.values()):
        return folders
    return None


def _is_further_page(source: Source) -> bool:
    """True if the source is an image of a file that has others before it."""
    page = source.pages.get("image")
    if not page:
        return False
    if page.stack.series:
        return True
    return bool(page.stack.is_one_page and without_page(source.key)[1])


## One picture


def _described(opened: OpenSource, role: Role) -> ExaminedPicture:
    picture = opened.pictures[role]
    info = picture.info
    file = picture.original_file()
    if file and file.ref.info:  # a receipt has the place and the pixel size of the uncut original
        if not is_volume(info.shape):
            info = file.header.info._replace(scale=info.scale)
        elif info.stack and opened.source.record:
            placement = Placement.from_record(opened.source.record["placement"])
            pixel_size = placement.pixel_size(info.pixel_size) if info.pixel_size else None
            info = info._replace(
                pixel_size=pixel_size, stack=placed(info.stack._replace(nifti=None), placement)
            )
    elif file:  # a job keeps the levels only if a step reads them
        info = info._replace(levels=file.header.info.levels)

    file = file or picture.file_in_use()
    if file:
        format = file.header.format
    else:
        extension = extension_of(opened.source.files[role].name)
        format = _FORMATS_BY_EXTENSION.get(extension, extension.removeprefix("."))
    return ExaminedPicture(info, format, _file_bytes(opened.source, role))


def _file_bytes(source: Source, role: Role) -> int:
    """Returns the size of all the files that a picture is read from."""
    others = [*source.extras.values(), *source.attachments.values()]
    others += [ref for other_role, ref in source.files.items() if other_role != role]
    root = source.files[role].root
    return sum(ref.size for ref in all_files(source) if ref.root == root and ref not in others)


class _Meter:
    """Decodes and measures the pictures of one source. A large one reports its progress on the way."""

    def __init__(self, worker: Worker) -> None:
        self.bytes_done = 0  # that it has reported
        self._worker = worker

    def measured(
        self, picture: Picture, described: ExaminedPicture, histograms: ValueHistograms
    ) -> ExaminedPicture:
        """Adds a picture's values to the histograms, and returns its description with its moments."""
        worker = self._worker
        info = picture.info
        loader = Loader()
        needed = picture.bytes_needed(loader)
        if info.windowed:
            needed += WINDOW_BYTES * worker.pool.size
        with worker.budget.claim(needed, worker.pool.check), loader:
            pixels = picture.load(loader)
            validity = picture.load_validity(loader) if info.has_validity else None
            measure = partial(_measure, histograms, info.nodata, validity)
            if not (info.windowed or is_volume(info.shape)):
                height, width, _ = info.shape
                window = slice(0, height), slice(0, width)
                whole = window_of(pixels, *window)
                sharp = sharpness(lambda rows: whole[rows], (height, width))
                return described._replace(moments=measure(whole, window), sharpness=sharp)

            moments: list[Moments] = []
            windows = list(_windows_of(picture))
            for window_moments in worker.pool.map(partial(measure, pixels), windows):
                moments = add_moments(moments, window_moments)
                self._advance(described.file_bytes // len(windows))
            return described._replace(moments=moments)

    def _advance(self, count: int) -> None:
        self._worker.advance(count)
        self.bytes_done += count


def _windows_of(picture: Picture) -> Iterator[Region]:
    *depth, height, width, channels = picture.info.shape
    if depth:
        for slices in bands_of(slice(0, depth[0]), WINDOW_BYTES * depth[0] // picture.info.nbytes):
            yield slices, slice(0, height), slice(0, width)
        return
    window_columns = max(WINDOW_BYTES // (WINDOW_ROWS * channels * picture.info.dtype.itemsize), 1)
    for top, left in product(range(0, height, WINDOW_ROWS), range(0, width, window_columns)):
        yield slice(top, min(top + WINDOW_ROWS, height)), slice(left, min(left + window_columns, width))


def _measure(
    histograms: ValueHistograms,
    nodata: float | None,
    validity: Pixels | None,
    pixels: Pixels,
    window: Region,
) -> list[Moments]:
    """Adds the values in a window to the histograms, and returns their moments."""
    values = as_one_image(window_of(pixels, *window))
    if validity is not None:
        has_data = window_of(validity, *window)[..., 0] != 0
        values = values[has_data][:, None]  # as an image of one column
    histograms.add(values, nodata)
    return moments_of(values, nodata)


def _count_mask_values(worker: Worker, mask: Picture) -> dict[str, int] | None:
    """Returns the pixels of each value in a whole mask, after `map`, or None if there are too many values."""
    counts = ValueCounts()
    with worker.budget.claim(mask.bytes_needed(Loader()), worker.pool.check):
        for band in mask_bands(mask):
            worker.pool.check()
            counts.add(band)
    return counts.to_record()


## `--duplicates`


def _duplicate_stats(found: FoundSources, workers: int | None, progress: Progress) -> Record:
    """Returns the groups of copies, and how many of them cross splits or classes."""
    from cropctl.sources.duplicate_groups import find_duplicates

    job = found.job
    hashing = Hashing(may_decode=True, workers=workers)
    duplicates = find_duplicates(found.sources.values(), job.roots["images"], job.config, hashing, progress)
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
