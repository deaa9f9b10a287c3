"""Reads windows of an image that is stored in blocks, and caches the decoded blocks."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from itertools import product
from typing import Protocol

import numpy as np

from cropctl.core.types import Array, DType, Shape, Size

BLOCK_BYTES = 4 << 20  # thin strips are grouped, or a window would cost one Python call a row
VOLUME_BLOCK_BYTES = 128 << 10  # of one slice. A row of patches needs a block or two of each of its slices

Corner = tuple[int, ...]  # where a block starts on each axis


class Handle(Protocol):
    """An open file, or a library's object for one."""

    def close(self) -> None: ...


def rows_per_block(row_bytes: int, block_bytes: int = BLOCK_BYTES) -> int:
    return max(block_bytes // max(row_bytes, 1), 1)


def whole_reduction(size: Size, level_size: Size) -> int | None:
    """Returns the whole factor by which a slide's level is reduced, if one fits its rounded sides."""
    height, width = size
    level_height, level_width = level_size
    longer_side, reduced_side = max((height, level_height), (width, level_width))
    factor = round(longer_side / reduced_side)
    if abs(height / factor - level_height) < 1 and abs(width / factor - level_width) < 1:
        return factor
    return None


class BlockRaster:
    """A `Raster` that decodes blocks on demand, and keeps up to `cache_bytes` of the most recently used."""

    def __init__(
        self,
        shape: Shape,
        dtype: DType,
        block_size: Size,
        read_block: Callable[..., Array],
        opener: Callable[[], Handle],
        cache_bytes: int,
    ) -> None:
        """`read_block` takes a file from `opener`, and where the block to decode starts on each axis."""
        self.shape = shape
        self.dtype = dtype
        self._block_size = block_size
        self._read_block = read_block
        self._opener = opener
        self._lock = threading.Lock()
        self._free_bytes = cache_bytes
        self._cached: OrderedDict[Corner, Array] = OrderedDict()
        self._decoding: dict[Corner, Future[Array]] = {}
        self._idle_files: list[Handle] = []
        self._is_closed = False

    def read(self, *region: slice) -> Array:
        wanted = [range(side)[part] for side, part in zip(self.shape[:-1], region, strict=True)]
        window = np.empty((*map(len, wanted), self.shape[-1]), self.dtype)
        if window.size == 0:
            return window

        def paste(corner: Corner, block: Array) -> None:
            in_block = []
            in_window = []
            for part, block_start, block_length in zip(wanted, corner, block.shape, strict=False):
                start = max(part.start, block_start)
                stop = min(part.stop, block_start + block_length)
                in_block.append(slice(start - block_start, stop - block_start))
                in_window.append(slice(start - part.start, stop - part.start))
            window[*in_window] = block[*in_block]

        block_starts = []
        for part, length in zip(wanted, self._block_size, strict=True):
            block_starts.append(range(part.start - part.start % length, part.stop, length))
        awaited = []
        for corner in product(*block_starts):
            block = self._block(corner)
            if isinstance(block, Future):
                awaited.append((corner, block))  # decode the other blocks first, and wait for this one last
            else:
                paste(corner, block)
        for corner, future in awaited:
            paste(corner, future.result())
        return window

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            files = self._idle_files
            self._idle_files = []
            self._cached.clear()
        for file in files:
            file.close()

    def _block(self, corner: Corner) -> Array | Future[Array]:
        """Returns the decoded block, or a future if another thread is already decoding it."""
        with self._lock:
            if corner in self._cached:
                self._cached.move_to_end(corner)
                return self._cached[corner]
            if corner in self._decoding:
                return self._decoding[corner]
            future: Future[Array] = Future()
            self._decoding[corner] = future
        try:
            block = self._decode(corner)
        except BaseException as error:
            with self._lock:
                del self._decoding[corner]
            future.set_exception(error)
            raise
        with self._lock:
            del self._decoding[corner]
            self._cached[corner] = block
            self._free_bytes -= block.nbytes
            while self._free_bytes < 0 and self._cached:
                _, oldest = self._cached.popitem(last=False)
                self._free_bytes += oldest.nbytes
        future.set_result(block)
        return block

    def _decode(self, corner: Corner) -> Array:
        with self._lock:
            file = self._idle_files.pop() if self._idle_files else None
        if file is None:
            file = self._opener()  # each busy thread has its own file, so that remote reads overlap
        try:
            return self._read_block(file, *corner)
        finally:
            with self._lock:
                if self._is_closed:
                    file.close()
                else:
                    self._idle_files.append(file)
