"""Reads the header of every image, and its pixels if asked."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

from cropctl.config.raw import RawConfig
from cropctl.core.progress import Progress
from cropctl.core.types import Record
from cropctl.errors import InputError
from cropctl.images.header import Header
from cropctl.job.executors import Executors
from cropctl.preflight.image_stats import ImageStats
from cropctl.preflight.moments import Moments, added, moments_of
from cropctl.sources.finding import find_sources
from cropctl.sources.pictures import PictureFile, bytes_in, open_picture, with_world_file
from cropctl.sources.source import Source
from cropctl.worker.worker import Worker

WINDOW_ROWS, WINDOW_BYTES = 512, 8 << 20


class _Finding(NamedTuple):
    header: Header | None
    moments: Sequence[Moments] = ()
    failure: str = ""


def inspect_images(
    images: str,
    progress: Progress,
    *,
    deep: bool = False,
    workers: int | None = None,
    memory: int | None = None,
    max_pixels: int | None = None,
) -> Record:
    """Returns what `inspect --json` prints. `images` is anything that `input.images` takes."""
    raw = RawConfig({"output": os.devnull})
    raw.put(("input", "images"), images, "IMAGES")
    if max_pixels:
        raw.put(("input", "max_pixels"), max_pixels, "--max-pixels")
    found, stats = find_sources(raw.located(), progress), ImageStats()
    total = sum(_weight(deep, source) for source in found.sources.values()) if deep else found.total
    with (
        Executors(found.job, workers, memory).for_work() as executor,
        progress.phase("inspecting", "bytes" if deep else "images", total) as advance,
    ):
        findings = executor.map_in_batches(partial(_examine, deep), found.sources.values(), advance)
        for source, (header, moments, failure) in findings:
            if header:
                stats.add(header, source.files["image"].size, moments)
                for kind in () if source.record else header.warnings:
                    found.warnings.add(kind, found.job.show_source(source))
            else:
                stats.unreadable[source.name] = failure
    return {
        "path": found.inputs.images.where,
        **stats.summary(),
        "ignored": dict(found.ignored),
        "warnings": found.warnings.to_records(),
    }


def _weight(deep: bool, source: Source) -> int:
    """The source's share of the progress bar: its size, if it is to be decoded."""
    return source.files["image"].size if deep else 1


def _examine(deep: bool, worker: Worker, source: Source) -> _Finding:
    job, ref = worker.job, source.files["image"]
    unreported = _weight(deep, source)
    try:
        file = open_picture(job.roots[ref.root], ref, as_mask=False, for_pixels=deep)
        header, by_window = file.header, file.is_read_by_window(job.config.input.max_pixels)
        header = with_world_file(header, job.roots[ref.root], source.world_file)
        if not deep:
            return _Finding(header)
        meta = source.metas.get("image")  # a shard cannot hold NoData, but its receipt does
        nodata = meta.nodata if meta else header.nodata
        if by_window:
            moments: list[Moments] = []
            for own, share in _moments_by_window(worker, file, nodata):
                moments = added(moments, own)
                worker.advance(done := int(share * ref.size))
                unreported -= done
            return _Finding(header, moments)
        with worker.budget.claim(2 * bytes_in(header.shape, header.dtype), worker.pool.check):
            return _Finding(header, moments_of(file.pixels(), nodata))
    except InputError as error:
        return _Finding(None, failure=str(error))
    finally:
        worker.advance(unreported)


def _moments_by_window(
    worker: Worker, file: PictureFile, nodata: float | None
) -> Iterator[tuple[list[Moments], float]]:
    """Yields the moments of each window of a large image, with that window's share of the work."""
    (height, width, channels), dtype = file.header.shape, file.header.dtype
    columns = max(WINDOW_BYTES // bytes_in((WINDOW_ROWS, 1, channels), dtype), 1)
    cache_bytes = bytes_in((2 * WINDOW_ROWS, width, channels), dtype)  # a strip spans a whole row of windows

    def of_window(corner: tuple[int, int]) -> list[Moments]:
        top, left = corner
        rows = slice(top, min(top + WINDOW_ROWS, height))
        return moments_of(raster.read(rows, slice(left, min(left + columns, width))), nodata)

    with worker.budget.claim(cache_bytes + WINDOW_BYTES * worker.pool.size, worker.pool.check):
        raster = file.windows(cache_bytes)
        try:
            corners = list(product(range(0, height, WINDOW_ROWS), range(0, width, columns)))
            for moments in worker.pool.map(of_window, corners):
                yield moments, 1 / len(corners)
        finally:
            raster.close()
