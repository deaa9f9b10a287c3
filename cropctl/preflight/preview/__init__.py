"""`preview` and `draw`: pictures of what a pipeline will do, made from the plans that a run executes.

This module chooses the sources to show, and saves the pictures.

sheet.py       the finished pictures: `preview`'s sheet, and `draw`'s image with its labels
scene.py       one row of the sheet: a source beside its samples
volumes.py     the three slices that stand for a volume
thumbnails.py  a sample, rendered small and in colours that can be seen
canvas.py      colours, text, and the marks that are drawn over a picture
"""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from PIL import Image, PngImagePlugin

from cropctl.config.keys import Config
from cropctl.core.progress import Progress
from cropctl.core.system import native, once_closed, usable_cores
from cropctl.dataset.file_names import file_stem, safe_keys
from cropctl.dataset.ownership import described_as_input
from cropctl.errors import InputError, OutputError, ParameterError
from cropctl.job.checks import input_files
from cropctl.job.prepare import keep_usable_copies
from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.trials import count_opened
from cropctl.job.worker.worker import MemoryBudget, Worker
from cropctl.preflight.preview.scene import scene_of
from cropctl.preflight.preview.sheet import labelled_image, sheet_of
from cropctl.sources.finding import FoundSources, find_sources
from cropctl.sources.inputs import Inputs, folders_read
from cropctl.sources.source import Source
from cropctl.storage import open_folder
from cropctl.storage.locations import absolute_path, is_url, locate, path_within, split_location

_MOST_FAILURES = 5  # in the search for one row
_SIGNATURE = "cropctl preview"  # by which an earlier picture is known, and may be replaced

Drawing = TypeVar("Drawing")


class PreviewOptions(NamedTuple):
    """The flags that `preview` and `draw` share."""

    rows: int  # how many sources to show
    patterns: Sequence[str] = ()  # globs, of which a source must match one
    bands: Sequence[int] = ()
    compact: bool = False
    overwrite: bool = False


class Look(NamedTuple):
    """How `draw` shows an image."""

    longer: int  # the most pixels on a drawing's longer side
    min_score: float | None


class Previewed(NamedTuple):
    """What the command reports."""

    shown: int
    inputs: int
    failures: list[str]  # of the sources that were passed over


def preview(config: Config, target: str, options: PreviewOptions, progress: Progress) -> Previewed:
    """Draws a few sources and their samples into the PNG file `target`."""
    target = os.path.expanduser(target)
    found = find_sources(config, progress)
    keep_usable_copies(found, None, progress)
    _check_target(target, config, found.inputs, options.overwrite)

    selection = _Selection(found, options, partial(scene_of, bands=options.bands, progress=progress))
    scenes = [scene for _, scene in selection.drawings(progress)]
    _save(sheet_of(config, scenes), target, options.compact)
    return Previewed(len(scenes), found.total, selection.failures)


def draw(config: Config, folder: str, options: PreviewOptions, look: Look, progress: Progress) -> Previewed:
    """Draws labels on their images, as `KEY.png` in `folder`. They may be merged detections."""
    found = find_sources(config, progress, may_stop=False)  # a drawing loses nothing
    file_keys = safe_keys(lambda: found.sources, open_folder(locate(folder, "")), False, found.findings)
    draw_source = partial(
        labelled_image, bands=options.bands, longer=look.longer, min_score=look.min_score, progress=progress
    )
    selection = _Selection(found, options, draw_source)
    shown = 0
    for source, picture in selection.drawings(progress):
        stem = file_stem(file_keys.get(source.key, source.key))
        target = os.path.join(os.path.expanduser(folder), f"{stem}.png")
        _check_target(target, config, found.inputs, options.overwrite)
        _save(picture, target, options.compact)
        shown += 1
    return Previewed(shown, found.total, selection.failures)


## The sources to show


class _Selection(Generic[Drawing]):
    """Draws one source from each stretch of the sorted names, so that they come from different folders."""

    def __init__(
        self, found: FoundSources, options: PreviewOptions, draw: Callable[[Worker, OpenSource], Drawing]
    ) -> None:
        self.failures: list[str] = []  # the errors of the sources that were passed over
        self._found = found
        self._options = options
        self._draw = draw

    def drawings(self, progress: Progress) -> Iterator[tuple[Source, Drawing]]:
        """Yields each chosen source with its drawing. Raises an `InputError` if none can be drawn."""
        count = self._count_matches()
        rows = min(self._options.rows, count)
        numbered_sources = enumerate(self._matching(self._options.patterns))
        stretches = groupby(numbered_sources, lambda numbered: numbered[0] * rows // count)
        has_drawn = False
        worker = Worker(self._found.job, usable_cores(), MemoryBudget.among_threads(None))
        try:
            with progress.phase("drawing", "inputs", rows) as advance:
                for _, stretch in stretches:
                    drawn = self._draw_first(worker, (source for _, source in stretch))
                    if drawn:
                        has_drawn = True
                        yield drawn
                    advance(1)
        finally:
            worker.pool.stop()
        if has_drawn:
            return
        if self.failures:
            raise InputError(self.failures[0])
        raise InputError("no input gives a sample, as none has a box", "check them")

    def _matching(self, patterns: Sequence[str]) -> Iterator[Source]:
        for source in self._found.sources.values():
            if not patterns or any(_matches(source, pattern) for pattern in patterns):
                yield source

    def _count_matches(self) -> int:
        """Returns how many sources there are to choose from. Refuses a pattern that matches none."""
        patterns = self._options.patterns
        if not patterns:
            return self._found.total
        for pattern in patterns:
            if not any(self._matching([pattern])):
                example = next(self._found.sources.values()).origin
                raise ParameterError(
                    f"--only {pattern} matches no input", f"give a path within the images, such as {example}"
                )
        return sum(1 for _ in self._matching(patterns))

    def _draw_first(self, worker: Worker, sources: Iterator[Source]) -> tuple[Source, Drawing] | None:
        """Draws the first of the sources that gives a sample and can be drawn."""
        failures_allowed = _MOST_FAILURES
        for source in sources:
            try:
                opened = worker.open(source, for_pixels=True)
                _check_bands(opened, self._options.bands)
                if count_opened(opened).total:
                    return source, self._draw(worker, opened)
            except InputError as error:
                self.failures.append(str(error))
                failures_allowed -= 1
                if not failures_allowed:
                    break
        return None


def _matches(source: Source, pattern: str) -> bool:
    names = source.key, source.name, source.origin
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)


def _check_bands(opened: OpenSource, bands: Sequence[int]) -> None:
    channels = opened.inputs[0].pictures[0].shape[-1]
    if bands and max(bands) >= channels:
        raise InputError(f"{opened.name} has no band {max(bands)}", f"give --bands from 0 to {channels - 1}")


## The picture's file


def _check_target(target: str, config: Config, inputs: Inputs, overwrite: bool) -> None:
    """Refuses a file that would take the place of an input or of another file, or would become an input."""
    if is_url(target) or not target.lower().endswith(".png") or os.path.isdir(target):
        raise ParameterError(f"{target}: the preview is a PNG file on this machine", "write `-o preview.png`")
    path = absolute_path(target)
    for root, location in folders_read(config).items():
        matches_glob = not os.path.exists(location) and fnmatchcase(path, location)
        if path_within(location, path) is not None or matches_glob:
            raise ParameterError(
                f"{target} lies among the {root} that the pipeline reads", "write the preview elsewhere"
            )
    parent, name = split_location(path)
    if read_as := input_files(config, inputs).find(open_folder(parent), name):
        raise ParameterError(described_as_input(target, read_as), "write the preview elsewhere")
    if os.path.lexists(native(path)) and not overwrite and not _is_a_preview(native(path)):
        raise ParameterError(
            f"{target} exists, and is not a preview", "choose another name, or add --overwrite"
        )


def _is_a_preview(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return f"tEXtSoftware\0{_SIGNATURE}".encode() in file.read(2048)
    except OSError:
        return False


def _save(picture: Image.Image, target: str, compact: bool) -> None:
    if compact:
        picture = picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2, dither=Image.Dither.NONE)
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Software", _SIGNATURE)
    content = io.BytesIO()
    picture.save(content, "PNG", pnginfo=metadata, optimize=compact)

    path = Path(native(absolute_path(target)))
    unfinished = path.with_name(f".{path.name}.{os.getpid()}")  # a viewer that watches never sees half
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            unfinished.write_bytes(content.getvalue())
            once_closed(os.replace, unfinished, path)
        finally:
            unfinished.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(f"{target} cannot be written: {error.strerror}", "choose another place") from None
