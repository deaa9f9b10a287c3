"""Turns ranged reads into a seekable file, and a stream that only goes forward into ranged reads."""

import io
import tempfile
import threading
import weakref
from collections.abc import Callable
from typing import IO, Any, BinaryIO

from cropctl.core.system import read_at, write_at
from cropctl.errors import no_temporary_space

Fetch = Callable[[int, int], bytes]  # gives the bytes at an offset, up to a length

FIRST_BLOCK_BYTES = 64 << 10
LARGEST_BLOCK_BYTES = 8 << 20
_SHORT_SKIP_BYTES = 1 << 20  # to read past so many costs less than a request
_UNPACKING_CHUNK_BYTES = 4 << 20


def seekable_file(fetch: Fetch, size: int, first_block: bytes = b"") -> BinaryIO:
    """Returns a file of `size` bytes that is read through `fetch`. `first_block` is what is known of them.

    The file keeps its position to itself, so a forked worker may go on reading it.
    """
    return io.BufferedReader(_RangedFile(fetch, size, first_block))


class _RangedFile(io.RawIOBase):
    """A file over ranged reads. The longer reading goes forward, the further the file reads ahead.

    fsspec's own files read ahead by a fixed block, which is too much for a header or too little for a tar.
    """

    def __init__(self, fetch: Fetch, size: int, first_block: bytes) -> None:
        self._fetch = fetch
        self._size = size
        self._position = 0
        self._block = first_block  # the bytes that were fetched last
        self._block_start = 0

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
        if not 0 <= self._position - self._block_start < len(self._block):
            self._fetch_block(len(target))
        start = self._position - self._block_start
        data = memoryview(self._block)[start : start + len(target)]
        target[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _fetch_block(self, wanted_bytes: int) -> None:
        length = max(wanted_bytes, FIRST_BLOCK_BYTES)
        skipped = self._position - (self._block_start + len(self._block))
        if 0 <= skipped <= max(len(self._block), _SHORT_SKIP_BYTES):  # reading goes forward
            read_ahead = min(4 * len(self._block), LARGEST_BLOCK_BYTES)
            length = max(length, read_ahead)
        self._block = self._fetch(self._position, length)
        self._block_start = self._position


class TemporaryBytes:
    """A temporary file with no name, so that none is left after a kill.

    Threads and forked workers may share it. Its errors say that the temporary folder is full.
    """

    def __init__(self) -> None:
        try:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        except OSError as error:
            raise no_temporary_space(error) from None
        weakref.finalize(self, self._file.close)
        self.size = 0

    def append(self, data: bytes | memoryview) -> int:
        """Adds the data at the end, and returns its offset. One thread may append at a time."""
        start = self.size
        try:
            while self.size < start + len(data):
                unwritten = memoryview(data)[self.size - start :]
                self.size += write_at(self._file, self.size, unwritten)
        except OSError as error:
            raise no_temporary_space(error) from None
        return start

    def read(self, offset: int, length: int) -> bytes:
        stop = min(offset + length, self.size)
        parts = []
        while offset < stop:  # one call gives at most 2 GiB
            part = read_at(self._file, offset, stop - offset)
            parts.append(part)
            offset += len(part)
        return b"".join(parts)


class UnpackedStream:
    """Random access to a stream that only goes forward, such as a compressed tar.

    The stream is read once, into a temporary file, and no further than is needed.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._unpacked = TemporaryBytes()
        self._lock = threading.Lock()

    def read(self, offset: int, length: int) -> bytes:
        if self._unpacked.size < offset + length:
            self._unpack_until(offset + length)
        return self._unpacked.read(offset, length)

    def _unpack_until(self, stop: int) -> None:
        with self._lock:
            while self._unpacked.size < stop:
                chunk = self._stream.read(_UNPACKING_CHUNK_BYTES)
                if not chunk:
                    return
                self._unpacked.append(chunk)
