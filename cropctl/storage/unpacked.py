"""Temporary files for what cannot be read in place, such as a compressed tar."""

import threading
from typing import IO

from cropctl.core.temporary_bytes import TemporaryBytes

_CHUNK_BYTES = 4 << 20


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
