"""A seekable file over ranged reads.

fsspec's own files read ahead by a fixed block, which is too much for a header or too little for a tar.
"""

import io
from collections.abc import Callable
from typing import Any

FIRST_BLOCK_BYTES = 64 << 10
LARGEST_BLOCK_BYTES = 8 << 20


class RangedFile(io.RawIOBase):
    """A file of `size` bytes that is read through `fetch(offset, length)`. `block` is its first bytes.

    The longer reading goes forward, the further it reads ahead.
    """

    def __init__(self, fetch: Callable[[int, int], bytes], block: bytes, size: int) -> None:
        self._fetch, self._block, self._size = fetch, block, size
        self._position = self._start = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            offset += self._size
        elif whence == io.SEEK_CUR:
            offset += self._position
        if offset < 0:
            raise ValueError(f"negative seek position {offset}")
        self._position = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        if self._position >= self._size:
            return 0
        gap = self._position - self._start - len(self._block)
        if gap >= 0 or self._position < self._start:
            forward = 0 <= gap <= max(len(self._block), 1 << 20)  # a shorter skip costs less than a request
            ahead = min(4 * len(self._block), LARGEST_BLOCK_BYTES) if forward else 0
            self._block = self._fetch(self._position, max(len(target), ahead, FIRST_BLOCK_BYTES))
            self._start = self._position
        data = memoryview(self._block)[self._position - self._start :][: len(target)]
        target[: len(data)] = data
        self._position += len(data)
        return len(data)
