"""A temporary file whose errors name the folder that is full."""

import tempfile
import weakref

from cropctl.core.system import read_at, write_at
from cropctl.errors import no_temporary_space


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
