"""A mapping and a sorter that move to disk as they grow, so that memory stays flat with many images."""

import copyreg
import heapq
import pickle
import sqlite3
import weakref
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any, Generic, TypeVar

from cropctl.errors import no_temporary_space

V = TypeVar("V")
T = TypeVar("T", bound=tuple[Any, ...])

IN_MEMORY = 25_000  # with this many values in memory, a table spills them to disk
BLOCK = 64  # values that are pickled together. More are quicker to go through, and slower to look up

_key_of = itemgetter(0)
_value_of = itemgetter(1)


def quickly_pickled(kind: type[T]) -> type[T]:
    """Decorates a named tuple, so that it is unpickled without a call of Python code."""
    new_tuple = tuple.__new__
    copyreg.pickle(kind, lambda value: (new_tuple, (kind, value[:])))
    return kind


class Table(Generic[V]):
    """Values by text key. One thread may use a table, and must not add to it while going through it.

    On disk, values that came in the order of their keys lie in `blocks`. The others are single `items`, which
    replace any in a block.
    """

    def __init__(self) -> None:
        self._memory: dict[str, V] = {}  # what was set since the last spill
        self._extra_count = 0  # how many more values those count as, by `put_many`
        self._disk: sqlite3.Connection | None = None
        self._highest_on_disk = ""
        self._has_single_items = False
        self._last_block: dict[str, V] = {}  # the last that was looked into

    def __setitem__(self, key: str, value: V) -> None:
        self._memory[key] = value
        if len(self._memory) >= IN_MEMORY:
            self._spill()

    def put_many(self, key: str, value: V, count: int) -> None:
        """Sets a value that takes the memory of `count` values. It stays in memory until the next is set."""
        if len(self._memory) + self._extra_count >= IN_MEMORY:
            self._spill()
        self._memory[key] = value
        self._extra_count += count - 1

    def get(self, key: str) -> V | None:
        if key in self._memory or not self._disk or key > self._highest_on_disk:
            return self._memory.get(key)
        if self._has_single_items:
            item: tuple[V] | None = self._load_first("SELECT value FROM items WHERE key = ?", key)
            if item:
                return item[0]
        if key not in self._last_block:
            query = "SELECT block FROM blocks WHERE last >= ? ORDER BY last LIMIT 1"
            self._last_block = self._load_first(query, key) or {}
        return self._last_block.get(key)

    def __getitem__(self, key: str) -> V:
        value = self.get(key) if self._disk else self._memory.get(key)
        if value is None:
            raise KeyError(key)
        return value

    def __bool__(self) -> bool:
        return bool(self._memory or self._disk)

    def __iter__(self) -> Iterator[str]:
        return map(_key_of, self.items())

    def values(self) -> Iterator[V]:
        return map(_value_of, self.items())

    def items(self) -> Iterator[tuple[str, V]]:
        """Returns the keys with their values, in the code-point order of the keys."""
        if not self._disk:
            keys = sorted(self._memory)
            return zip(keys, map(self._memory.__getitem__, keys), strict=True)
        disk = self._spill()
        if not self._has_single_items:
            return self._items_in_blocks(disk)
        # Of two equal keys, the single item comes first and wins.
        merged = heapq.merge(self._single_items(disk), self._items_in_blocks(disk), key=_key_of)
        return (next(same_key) for _, same_key in groupby(merged, _key_of))

    # These two are methods, so that a table which nothing else refers to stays open while it is gone through.
    def _items_in_blocks(self, disk: sqlite3.Connection) -> Iterator[tuple[str, V]]:
        for (block,) in disk.execute("SELECT block FROM blocks ORDER BY last"):
            yield from pickle.loads(block).items()

    def _single_items(self, disk: sqlite3.Connection) -> Iterator[tuple[str, V]]:
        for key, value in disk.execute("SELECT key, value FROM items ORDER BY key"):
            yield key.decode(errors="surrogatepass"), pickle.loads(value)[0]

    def _load_first(self, query: str, key: str) -> Any:
        """Returns the unpickled first result of a query about `key`, or None if there is none."""
        assert self._disk
        row = self._disk.execute(query, (_sortable(key),)).fetchone()
        if row is None:
            return None
        return pickle.loads(row[0])

    def _spill(self) -> sqlite3.Connection:
        """Moves the values that are in memory to disk, and returns the database."""
        keys = sorted(self._memory)
        disk = self._disk
        out_of_order = bisect_right(keys, self._highest_on_disk) if disk else 0
        try:
            if not disk:
                disk = self._open_disk()
            disk.executemany(
                "INSERT OR REPLACE INTO items VALUES (?, ?)", self._item_rows(keys[:out_of_order])
            )
            disk.executemany(
                "INSERT INTO blocks VALUES (?, ?)", _block_rows(self._memory, keys[out_of_order:])
            )
        except sqlite3.OperationalError as error:
            raise no_temporary_space(error) from None
        if keys:
            self._highest_on_disk = max(self._highest_on_disk, keys[-1])
        if out_of_order:
            self._has_single_items = True
        self._memory.clear()
        self._extra_count = 0
        return disk

    def _item_rows(self, keys: list[str]) -> Iterator[tuple[bytes, bytes]]:
        for key in keys:
            yield _sortable(key), pickle.dumps((self._memory[key],))  # in a tuple, to tell None from absent

    def _open_disk(self) -> sqlite3.Connection:
        disk = self._disk = _temporary_database(self)
        disk.execute("CREATE TABLE items (key BLOB PRIMARY KEY, value BLOB)")
        disk.execute("CREATE TABLE blocks (last BLOB PRIMARY KEY, block BLOB)")
        return disk


class Sorter(Generic[V]):
    """Values that come in any order, and are gone through in that of their keys, which must all differ.

    It cannot look a value up, and so is several times as fast as a `Table` that is filled out of order. On
    disk the values lie in sorted runs, which are merged as they are read.
    """

    def __init__(self) -> None:
        self._memory: dict[str, V] = {}
        self._disk: sqlite3.Connection | None = None
        self._run_ends = [0]  # the number of each run's last block; the first block is 1

    def add(self, key: str, value: V) -> None:
        self._memory[key] = value
        if len(self._memory) >= IN_MEMORY:
            self._spill()

    def values(self) -> Iterator[V]:
        if not self._disk:
            return map(self._memory.__getitem__, sorted(self._memory))
        if self._memory:
            self._spill()
        runs = [self._run(before, last) for before, last in pairwise(self._run_ends)]
        return map(_value_of, heapq.merge(*runs, key=_key_of))

    def _run(self, before: int, last: int) -> Iterator[tuple[str, V]]:
        assert self._disk
        for number in range(before + 1, last + 1):
            (block,) = self._disk.execute("SELECT block FROM blocks WHERE rowid = ?", (number,)).fetchone()
            yield from pickle.loads(block).items()

    def _spill(self) -> None:
        try:
            if not self._disk:
                self._disk = _temporary_database(self)
                self._disk.execute("CREATE TABLE blocks (last BLOB, block BLOB)")
            rows = _block_rows(self._memory, sorted(self._memory))
            block_count = self._disk.executemany("INSERT INTO blocks VALUES (?, ?)", rows).rowcount
        except sqlite3.OperationalError as error:
            raise no_temporary_space(error) from None
        self._run_ends.append(self._run_ends[-1] + block_count)
        self._memory.clear()


def _temporary_database(owner: object) -> sqlite3.Connection:
    """Returns a database that is closed once its owner is gone."""
    # With no name, SQLite makes a private temporary file that dies with the process.
    disk = sqlite3.connect("", check_same_thread=False)
    weakref.finalize(owner, disk.close)
    disk.execute("PRAGMA journal_mode = OFF")
    return disk


def _block_rows(values: Mapping[str, object], keys: list[str]) -> Iterator[tuple[bytes, bytes]]:
    """Yields the last key and the pickle of each block of these sorted keys."""
    for start in range(0, len(keys), BLOCK):
        block_keys = keys[start : start + BLOCK]
        block = {key: values[key] for key in block_keys}
        yield _sortable(block_keys[-1]), pickle.dumps(block)


def _sortable(key: str) -> bytes:
    return key.encode(errors="surrogatepass")  # UTF-8 sorts as code points do
