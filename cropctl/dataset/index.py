"""Finds any sample's line among an output's receipts, for 16 bytes of memory each."""

from collections.abc import Iterator
from zlib import crc32

import numpy as np

from cropctl.core import quick_json
from cropctl.core.caching import cached_attribute
from cropctl.core.types import Record
from cropctl.dataset import receipts
from cropctl.dataset.stored import LineParser, StoredSample, StoredShard
from cropctl.errors import OutputError
from cropctl.storage.folder import Folder

_LINE = np.dtype([("start", np.int64), ("length", np.uint32), ("crc32", np.uint32)])


class ShardIndex:
    """Where the lines of one shard's samples lie. Those that were dropped are left out.

    A pickled `Dataset` holds these, so the class and its attributes keep their names.
    """

    def __init__(self, folder: Folder, shard: StoredShard) -> None:
        """Reads the receipt once, and checks it."""
        self._receipt = shard.receipt
        head, text, _ = receipts.read_checked(folder, shard.receipt, shard.sha256)
        self.looks: list[Record] = head["looks"]
        lines = text.splitlines()
        self._lines = np.empty(len(lines), _LINE)
        self._lines["length"] = list(map(len, lines))
        self._lines["crc32"] = list(map(crc32, lines))
        with_newlines = self._lines["length"].astype(np.int64) + 1
        self._lines["start"] = head[receipts.HEAD_BYTES] + with_newlines.cumsum() - with_newlines
        if len(lines) != shard.samples:
            is_kept = [b'"slots":' in line for line in lines]
            if sum(is_kept) != shard.samples:  # a user's column has that name too
                is_kept = ["slots" in quick_json.decode(line) for line in lines]
            self._lines = self._lines[is_kept]

    def __len__(self) -> int:
        return len(self._lines)

    def sample(self, folder: Folder, number: int) -> StoredSample:
        start, length, checksum = self._lines[number].item()
        return self._parse(folder, folder.read_range(self._receipt, start, length), checksum)

    def samples(self, folder: Folder) -> Iterator[StoredSample]:
        text = folder.read(self._receipt)
        for start, length, checksum in self._lines.tolist():
            yield self._parse(folder, text[start : start + length], checksum)

    @cached_attribute
    def _parser(self) -> LineParser:
        return LineParser(self.looks, most_shared=64)  # few, since a `Dataset` keeps one for every shard

    def _parse(self, folder: Folder, line: bytes, checksum: int) -> StoredSample:
        if crc32(line) != checksum:
            raise OutputError(f"{folder.describe('')} has changed since it was opened", "open it again")
        return self._parser.sample(quick_json.decode(line))
