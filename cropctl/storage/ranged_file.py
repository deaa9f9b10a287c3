"""A seekable file over ranged reads.

fsspec's own files read ahead by a fixed block, which is too much for a header or too little for a tar.
"""

import io
from collections.abc import Callable
from typing import Any

FIRST_BLOCK_BYTES = 64 << 10
LARGEST_BLOCK_BYTES = 8 << 20


class RangedFile(io.RawIOBase):
    """Reads further ahead the longer reading goes forward. A small file costs one request."""

    def __init__(self, fetch: Callable[[int, int], bytes], measure: Callable[[], int]) -> None:
        self._fetch, self._measure = fetch, measure
        self._position = 0
        self._size: int | None = None
        self._load(FIRST_BLOCK_BYTES)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            if self._size is None:
                self._size = self._measure()
            offset += self._size
        elif whence == io.SEEK_CUR:
            offset += self._position
        if offset < 0:
            raise ValueError(f"negative seek position {offset}")
        self._position = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        if self._size is not None and self._position >= self._size:
            return 0
        gap = self._position - self._start - len(self._block)
        if gap >= 0 or self._position < self._start:
            forward = 0 <= gap <= max(len(self._block), 1 << 20)  # a shorter skip costs less than a request
            ahead = min(4 * len(self._block), LARGEST_BLOCK_BYTES) if forward else 0
            self._load(max(len(target), ahead, FIRST_BLOCK_BYTES))
        data = memoryview(self._block)[self._position - self._start :][: len(target)]
        target[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _load(self, length: int) -> None:
        self._start, self._block = self._position, self._fetch(self._position, length)
        if len(self._block) < length and (self._block or not self._start):
            self._size = self._start + len(self._block)
