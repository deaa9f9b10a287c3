"""Gives readers the bytes of an image file, and turns their failures into errors for the user."""

import io
import logging
import re
import weakref
from contextvars import ContextVar
from types import TracebackType
from typing import IO, BinaryIO, cast

from cropctl.errors import CropctlError, InputError, machine_fault

READ_AHEAD = 4096  # most headers fit, so most files are read once

# How libjpeg, libpng, libwebp, libavif, libheif, zstd and OpenJPEG say that an allocation failed.
_OUT_OF_MEMORY = re.compile(
    r"(?i)(?:insufficient|not enough|out.of).memory|memory allocation (?:failure|error(?!.*limit))|bad_alloc"
)

_decoding: ContextVar[bool] = ContextVar("decoding", default=False)

# These libraries log every oddity of a file. Silence them in our calls, but not in the host program's.
for _library in ("imagecodecs", "tifffile"):
    logging.getLogger(_library).addFilter(lambda record: not _decoding.get())


class ByteSource:
    """Random access to a file's bytes, whether they are in memory or in an open file.

    Reading past the end raises EOFError, which is how a truncated file is noticed.
    """

    def __init__(self, content: bytes | BinaryIO) -> None:
        # An I/O error is kept here, because libraries swallow it or report it as damage to the image.
        self.failure: Exception | None = None
        self._start = 0
        if isinstance(content, bytes):
            self._buffer, self.size = content, len(content)
        else:
            self._file = content
            content.seek(0, io.SEEK_END)
            self._buffer, self.size = b"", content.tell()

    def at(self, offset: int, count: int) -> bytes:
        """Returns exactly `count` bytes, from `offset` on."""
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
        """Raises EOFError if the file is shorter than `size` bytes."""
        if size > self.size:
            raise EOFError(f"it ends after {self.size:,} bytes")

    def as_file(self) -> IO[bytes]:
        """The file does not keep this source alive.

        tifffile's objects form cycles, which would hold each file's bytes until the garbage collector runs.
        """
        return cast(IO[bytes], _SourceFile(weakref.proxy(self)))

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


class DecodingErrors:
    """A context that turns a reader's exception into an `InputError`.

    EOFError is reported as a truncated file, and anything else as a corrupt one. What is the machine's
    fault is not blamed on the file.
    """

    def __init__(self, format_name: str, source: ByteSource) -> None:
        self._format_name, self._source = format_name, source

    def __enter__(self) -> None:
        self._token = _decoding.set(True)

    def __exit__(self, _: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        _decoding.reset(self._token)
        if self._source.failure is not None:
            raise self._source.failure from None
        if not isinstance(error, Exception) or isinstance(error, CropctlError):
            return
        if fault := machine_fault(MemoryError() if _OUT_OF_MEMORY.search(str(error)) else error):
            raise fault from error
        if not isinstance(error, ImportError):
            state = "truncated" if isinstance(error, EOFError) else "corrupt"
            cause = " ".join(str(error).split())[:200] or type(error).__name__
            raise InputError(
                f"is a {state} {self._format_name} ({cause})", "copy it again or remove it"
            ) from error


def is_machine_fault(error: Exception) -> bool:
    """Whether a reader failed for want of memory, threads or a library, and not because of its file."""
    return bool(isinstance(error, ImportError) or machine_fault(error) or _OUT_OF_MEMORY.search(str(error)))


class _SourceFile(io.RawIOBase):
    """A `ByteSource` as a file object, for libraries that want one.

    Reading at the end raises EOFError, so that no library can quietly return a partial image.
    """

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
