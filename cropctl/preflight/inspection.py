"""Reads the header of every image, and its pixels if asked."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

from cropctl.config.raw import RawConfig
from cropctl.core.cores import usable_cores
from cropctl.core.progress import Progress
from cropctl.core.types import Record
from cropctl.dataset.output import OutputFolder
from cropctl.errors import InputError
from cropctl.images.header import Header
from cropctl.job.counting import batched
from cropctl.job.executors.threads import Threads
from cropctl.preflight.image_stats import ImageStats
from cropctl.preflight.moments import Moments, added, moments_of
from cropctl.sources.finding import Inventory
from cropctl.sources.inputs import Listings
from cropctl.sources.pictures import PictureFile, bytes_in
from cropctl.sources.source import Source
from cropctl.storage import open_folder
from cropctl.worker.worker import Worker

READ_AT_ONCE = 100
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
    """Finds the images as a job would, so it takes whatever `input.images` does."""
    raw = RawConfig({"output": os.devnull})
    raw.put(("input", "images"), images, "IMAGES")
    if max_pixels:
        raw.put(("input", "max_pixels"), max_pixels, "--max-pixels")
    config = raw.located()
    listings = Listings(config, progress)
    inventory = Inventory(config, listings, OutputFolder(open_folder(config.output.path)), progress)
    stats = ImageStats()
    total = sum(_weight(deep, source) for source in inventory.sources.values()) if deep else inventory.count
    with (
        Threads(inventory.job, workers or usable_cores(), memory) as executor,
        progress.phase("inspecting", "bytes" if deep else "images", total) as advance,
    ):
        batches = batched(inventory.sources.values(), READ_AT_ONCE)
        for sources, findings in executor.map(partial(_examine_all, deep), batches, advance):
            for source, (header, moments, failure) in zip(sources, findings, strict=True):
                if header:
                    stats.add(header, source.parts[0].refs["image"].size, moments)
                else:
                    stats.unreadable[source.name] = failure
    return {"path": listings.of["images"].where, **stats.summary(), "ignored": dict(inventory.ignored)}


def _weight(deep: bool, source: Source) -> int:
    """Its share of the progress. Decoding takes as long as a file is large."""
    return source.parts[0].refs["image"].size if deep else 1


def _examine_all(deep: bool, worker: Worker, sources: Sequence[Source]) -> list[_Finding]:
    return list(worker.pool.map(partial(_examine, deep, worker), sources))


def _examine(deep: bool, worker: Worker, source: Source) -> _Finding:
    job, ref = worker.job, source.parts[0].refs["image"]
    unreported = _weight(deep, source)
    try:
        file = PictureFile(job.roots[ref.root], ref, as_mask=False, for_pixels=deep)
        header, by_window = file.header, file.is_read_by_window(job.config.input.max_pixels)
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
        with worker.budget.claim(2 * bytes_in(header.shape, header.dtype)):
            return _Finding(header, moments_of(file.pixels(), nodata))
    except InputError as error:
        return _Finding(None, failure=str(error))
    except MemoryError:
        way_out = "use fewer --workers, or store it as a tiled TIFF"
        return _Finding(None, failure=f"{job.show(ref)} needs more memory than there is; {way_out}")
    finally:
        worker.advance(unreported)


def _moments_by_window(
    worker: Worker, file: PictureFile, nodata: float | None
) -> Iterator[tuple[list[Moments], float]]:
    """Each with its share of the windows."""
    (height, width, channels), dtype = file.header.shape, file.header.dtype
    columns = max(WINDOW_BYTES // bytes_in((WINDOW_ROWS, 1, channels), dtype), 1)
    cache_bytes = bytes_in((2 * WINDOW_ROWS, width, channels), dtype)  # a strip spans a whole row of windows

    def of_window(corner: tuple[int, int]) -> list[Moments]:
        top, left = corner
        rows = slice(top, min(top + WINDOW_ROWS, height))
        return moments_of(raster.read(rows, slice(left, min(left + columns, width))), nodata)

    with worker.budget.claim(cache_bytes + WINDOW_BYTES * worker.pool.size):
        raster = file.windows(cache_bytes)
        try:
            corners = list(product(range(0, height, WINDOW_ROWS), range(0, width, columns)))
            for moments in worker.pool.map(of_window, corners):
                yield moments, 1 / len(corners)
        finally:
            raster.close()
