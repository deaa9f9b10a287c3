"""Reads windows of an image that is stored in blocks, and caches the decoded blocks."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from itertools import product
from typing import BinaryIO

import numpy as np

from cropctl.core.types import Array, DType, Shape
from cropctl.images.header import BlockReader
from cropctl.images.source import ByteSource, DecodingErrors

BLOCK_BYTES = 4 << 20  # thin strips are grouped, or a window would cost one Python call a row

Corner = tuple[int, int]  # a block's top and left


def rows_per_block(row_bytes: int) -> int:
    return max(BLOCK_BYTES // max(row_bytes, 1), 1)


class BlockRaster:
    """A `Raster` that decodes blocks on demand, and keeps up to `cache_bytes` of the most recently used."""

    def __init__(
        self, reader: BlockReader, format_name: str, opener: Callable[[], BinaryIO], cache_bytes: int
    ) -> None:
        self._reader, self._format_name, self._opener = reader, format_name, opener
        self._lock = threading.Lock()
        self._room = cache_bytes
        self._cached: OrderedDict[Corner, Array] = OrderedDict()
        self._decoding: dict[Corner, Future[Array]] = {}
        self._idle_files: list[BinaryIO] = []
        self._closed = False

    @property
    def shape(self) -> Shape:
        return self._reader.header.info.shape

    @property
    def dtype(self) -> DType:
        return self._reader.header.info.dtype

    def read(self, rows: slice, columns: slice) -> Array:
        top, bottom, _ = rows.indices(self.shape[0])
        left, right, _ = columns.indices(self.shape[1])
        window = np.empty((max(bottom - top, 0), max(right - left, 0), self.shape[2]), self.dtype)
        if window.size == 0:
            return window

        def paste(corner: Corner, block: Array) -> None:
            y, x = corner
            part = block[max(top - y, 0) : bottom - y, max(left - x, 0) : right - x]
            y, x = max(y - top, 0), max(x - left, 0)
            window[y : y + part.shape[0], x : x + part.shape[1]] = part

        height, width = self._reader.block_size
        awaited = []
        for corner in product(
            range(top - top % height, bottom, height), range(left - left % width, right, width)
        ):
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
            self._closed = True
            files, self._idle_files = self._idle_files, []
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
            future = self._decoding[corner] = Future()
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
            self._room -= block.nbytes
            while self._room < 0 and self._cached:
                self._room += self._cached.popitem(last=False)[1].nbytes
        future.set_result(block)
        return block

    def _decode(self, corner: Corner) -> Array:
        with self._lock:
            file = self._idle_files.pop() if self._idle_files else None
        if file is None:
            file = self._opener()  # each busy thread has its own file, so that remote reads overlap
        try:
            source = ByteSource(file)
            with DecodingErrors(self._format_name, source):
                return self._reader.read_block(source, *corner)
        finally:
            with self._lock:
                if self._closed:
                    file.close()
                else:
                    self._idle_files.append(file)
