"""The bytes of an image, in memory or in a caller's file."""

import io
from typing import IO, BinaryIO, cast

READ_AHEAD = 4096  # most headers fit, so most files are read once


class ByteSource:
    """Reads at any offset. Reading past the end raises EOFError, which is how truncation is noticed."""

    def __init__(self, content: bytes | BinaryIO) -> None:
        self.failure: Exception | None = None
        """What the file itself raised. Libraries swallow it, or pass it off as damage to the image."""
        self._start = 0
        if isinstance(content, bytes):
            self._buffer, self.size = content, len(content)
        else:
            self._file = content
            content.seek(0, io.SEEK_END)
            self._buffer, self.size = b"", content.tell()

    def at(self, offset: int, count: int) -> bytes:
        if offset < 0 or count < 0:
            raise ValueError("an offset or a length is negative")
        start = offset - self._start
        if start >= 0 and start + count <= len(self._buffer):
            return self._buffer[start : start + count]
        self.require(offset + count)
        if count >= READ_AHEAD:
            return self._fetch(offset, count)
        self._start, self._buffer = offset, self._fetch(offset, min(READ_AHEAD, self.size - offset))
        return self._buffer[:count]

    def whole(self) -> bytes:
        return self.at(0, self.size)

    def require(self, size: int) -> None:
        if size > self.size:
            raise EOFError(f"it ends after {self.size:,} bytes")

    def as_file(self) -> IO[bytes]:
        return cast(IO[bytes], _SourceFile(self))

    def _fetch(self, offset: int, count: int) -> bytes:
        parts = []
        try:
            self._file.seek(offset)
            while count and (part := self._file.read(count)):  # a raw or remote file may give less
                parts.append(part)
                count -= len(part)
        except Exception as failure:
            self.failure = failure
            raise
        if count:
            raise EOFError("it shrank while it was read")
        return b"".join(parts)


class _SourceFile(io.RawIOBase):
    """A source for libraries that want a file. It raises at the end, so none can make do with a part."""

    def __init__(self, source: ByteSource) -> None:
        self._source = source
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._source.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        if size > 0:
            self._source.require(self._position + 1)
        left = max(self._source.size - self._position, 0)
        data = self._source.at(self._position, left if size < 0 else min(size, left))
        self._position += len(data)
        return data

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        target = memoryview(buffer).cast("B")
        data = self.read(len(target))
        target[: len(data)] = data
        return len(data)
