"""Finds any sample's line among an output's receipts, for 16 bytes of memory each."""

from collections.abc import Iterator
from zlib import crc32

import numpy as np

from cropctl.core import quick_json
from cropctl.core.types import Record
from cropctl.dataset import receipts
from cropctl.errors import OutputError
from cropctl.storage.folder import Folder

_LINE = np.dtype([("start", np.int64), ("length", np.uint32), ("crc32", np.uint32)])


class ShardIndex:
    """Where the lines of one shard's samples lie. Those that were dropped are left out."""

    def __init__(self, folder: Folder, shard: Record) -> None:
        """`shard` is its entry in the manifest. The receipt is read once, and checked."""
        self._receipt: str = shard["receipt"]
        head, text, _ = receipts.read_checked(folder, self._receipt, shard["sha256"])
        self.looks: list[Record] = head["looks"]
        lines = text.splitlines()
        self._lines = np.empty(len(lines), _LINE)
        self._lines["length"], self._lines["crc32"] = list(map(len, lines)), list(map(crc32, lines))
        steps = self._lines["length"].astype(np.int64) + 1
        self._lines["start"] = head[receipts.HEAD_BYTES] + steps.cumsum() - steps
        if len(lines) != shard["samples"]:
            kept = [b'"slots":' in line for line in lines]
            if sum(kept) != shard["samples"]:  # a user's column has that name too
                kept = ["slots" in quick_json.decode(line) for line in lines]
            self._lines = self._lines[kept]

    def __len__(self) -> int:
        return len(self._lines)

    def record(self, folder: Folder, number: int) -> Record:
        start, length, checksum = self._lines[number].item()
        return self._parsed(folder, folder.read_range(self._receipt, start, length), checksum)

    def records(self, folder: Folder) -> Iterator[Record]:
        text = folder.read(self._receipt)
        return (self._parsed(folder, text[at : at + n], own) for at, n, own in self._lines.tolist())

    def _parsed(self, folder: Folder, line: bytes, checksum: int) -> Record:
        if crc32(line) != checksum:
            raise OutputError(f"{folder.describe('')} has changed since it was opened", "open it again")
        record: Record = quick_json.decode(line)
        return record
