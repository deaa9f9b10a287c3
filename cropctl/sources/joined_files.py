"""Presents several files as one, end to end, so that a TIFF reader can take its planes from them all."""

import io
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import BinaryIO, cast

from cropctl.sources.source import FileRef
from cropctl.storage.folder import Folder


def starts_of(files: Sequence[FileRef]) -> tuple[int, ...]:
    """Returns the offset at which each file starts in the whole."""
    return tuple(accumulate((file.size for file in files[:-1]), initial=0))


class JoinedFiles:
    """Stands in for a `Folder` in which any name is all these files."""

    def __init__(self, folder: Folder, files: Sequence[FileRef]) -> None:
        self._folder, self._files = folder, files

    def open(self, name: str) -> BinaryIO:
        return cast(BinaryIO, _JoinedFile(self._folder, self._files))

    def read(self, name: str) -> bytes:
        return b"".join(self._folder.read(file.name) for file in self._files)


class _JoinedFile(io.RawIOBase):
    def __init__(self, folder: Folder, files: Sequence[FileRef]) -> None:
        self._folder, self._files, self._starts = folder, files, starts_of(files)
        self._opened: dict[int, BinaryIO] = {}
        self._position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        size = self._starts[-1] + self._files[-1].size
        self._position = offset + (0, self._position, size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        """Stops at the end of each file, as a raw stream may."""
        number = bisect_right(self._starts, self._position) - 1
        if number not in self._opened:
            self._opened[number] = self._folder.open(self._files[number].name)
        file = self._opened[number]
        file.seek(self._position - self._starts[number])
        data = file.read(size)
        self._position += len(data)
        return data

    def close(self) -> None:
        for file in self._opened.values():
            file.close()
        super().close()
