"""Temporary files for what cannot be read in place, such as a compressed tar."""

import tempfile
import threading
import weakref
from typing import IO

from cropctl.core.system import read_at, write_at
from cropctl.errors import no_temporary_space

_CHUNK_BYTES = 4 << 20


class TemporaryBytes:
    """A file with no name, so that none is left after a kill. Threads and forked workers may share it."""

    def __init__(self) -> None:
        try:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        except OSError as error:
            raise no_temporary_space(error) from None
        weakref.finalize(self, self._file.close)
        self.size = 0

    def append(self, data: bytes | memoryview) -> int:
        """Returns the offset of the data. One thread may append at a time."""
        start = self.size
        try:
            while (done := self.size - start) < len(data):
                self.size += write_at(self._file, self.size, memoryview(data)[done:])
        except OSError as error:
            raise no_temporary_space(error) from None
        return start

    def read(self, offset: int, length: int) -> bytes:
        stop, parts = min(offset + length, self.size), []
        while offset < stop:  # one call gives at most 2 GiB
            parts.append(read_at(self._file, offset, stop - offset))
            offset += len(parts[-1])
        return b"".join(parts)


class UnpackedStream:
    """Random access to a stream that only goes forward. It is read once, and no further than is needed."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._kept, self._lock = stream, TemporaryBytes(), threading.Lock()

    def read(self, offset: int, length: int) -> bytes:
        if offset + length > self._kept.size:
            with self._lock:
                while offset + length > self._kept.size and (chunk := self._stream.read(_CHUNK_BYTES)):
                    self._kept.append(chunk)
        return self._kept.read(offset, length)
