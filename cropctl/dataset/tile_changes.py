"""Notes when a rerun gave an image's tiles other bytes, so that older predictions can be refused.

The times of the tiles' files cannot tell that, since a copy or a rebuild renews them too.
"""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from cropctl.core.table import Table
from cropctl.core.types import Record
from cropctl.dataset import receipts
from cropctl.dataset.output import OutputFolder
from cropctl.dataset.receipts import DamagedRecord
from cropctl.errors import PipelineError
from cropctl.storage.folder import Folder

_KEY = "tiles_changed"  # in the notes
_ALL = ""  # stands for every image, once there are too many to list
_MOST_LISTED = 10_000


class TileChanges(NamedTuple):
    """When each image's tiles last changed, by the image's path, in nanoseconds since 1970."""

    times: dict[str, int]

    @classmethod
    def noted_in(cls, folder: Folder) -> Self:
        return cls(OutputFolder(folder).notes().get(_KEY, {}))

    def is_after(self, image: str, version: int | str) -> bool:
        """True if the image's tiles changed after a file was written. Only a local version is a time."""
        if not isinstance(version, int):
            return False
        all_changed_at = self.times.get(_ALL, -1)
        return version < self.times.get(image, all_changed_at)

    def to_notes(self) -> Record:
        return {_KEY: self.times} if self.times else {}


class TileWatch:
    """Remembers the tiles of the shards that are about to be deleted, to compare them with the new ones."""

    def __init__(self, folder: Folder, stale_receipts: Iterable[str]) -> None:
        self._folder = folder
        self._started = time.time_ns()
        self.earlier = TileChanges.noted_in(folder)
        self._checksums = Table[object]()  # by the tile's key
        for line, checksum in _tiles_in(folder, stale_receipts):
            self._checksums[line["key"]] = checksum

    def changes(self, new_receipts: Iterable[str]) -> TileChanges:
        """Returns the earlier changes, and the images whose tiles have other bytes in the new shards."""
        if not self._checksums:
            return self.earlier
        times = dict(self.earlier.times)
        for line, checksum in _tiles_in(self._folder, new_receipts):
            if self._checksums.get(line["key"]) not in (None, checksum):
                times[line["source"]] = self._started
            if len(times) > _MOST_LISTED:
                return TileChanges({_ALL: self._started})
        return TileChanges(times)


def _tiles_in(folder: Folder, names: Iterable[str]) -> Iterator[tuple[Record, object]]:
    """Yields each tile's line in its receipt, with a checksum of its image."""
    for name in names:
        try:
            head, lines = receipts.read_receipt(folder, name)
        except DamagedRecord:
            continue
        for line in lines:
            if "cuts" not in line or "slots" not in line:
                continue
            slot = line["slots"]["image"]
            if "crc32" in slot:
                yield line, slot["crc32"]
            else:  # the slot is a whole file
                yield line, head["files"][slot["file"]]["sha256"]


def outdated_error(file: str, image: str) -> PipelineError:
    """Returns the error for a file of predictions or detections that is older than its tiles."""
    return PipelineError(
        f"{file} is older than the tiles of {image}, which a rerun has changed",
        "predict again, or `touch` the predicted files if they still hold",
    )
