"""A mapping that moves to disk when it grows, so that memory does not follow the number of images."""

import copyreg
import heapq
import pickle
import sqlite3
import weakref
from bisect import bisect_right
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any, Generic, TypeVar

from cropctl.errors import no_temporary_space

V = TypeVar("V")
T = TypeVar("T", bound=tuple[Any, ...])
IN_MEMORY = 25_000
BLOCK = 32  # values that are pickled together. More are quicker to go through, and slower to look up

_key_of, _value_of, _new_tuple = itemgetter(0), itemgetter(1), tuple.__new__


def quickly_pickled(kind: type[T]) -> type[T]:
    """Decorates a named tuple, so that it is unpickled without a call of Python code."""
    copyreg.pickle(kind, lambda value: (_new_tuple, (kind, value[:])))
    return kind


def _sortable(key: str) -> bytes:
    return key.encode(errors="surrogatepass")  # UTF-8 sorts as code points do


class Table(Generic[V]):
    """Values by text key. One thread may use it, and must not add to it while going through it.

    On disk, values that came in the order of their keys lie in `blocks`. The others are single `items`, which
    replace any in a block.
    """

    def __init__(self) -> None:
        self._recent: dict[str, V] = {}
        self._extra = 0  # how many more those count as
        self._disk: sqlite3.Connection | None = None
        self._highest, self._has_items = "", False  # of what is on disk
        self._block: dict[str, V] = {}  # the last that was looked into

    def put_many(self, key: str, value: V, count: int) -> None:
        """Sets a value that takes the memory of `count`. It stays in memory until the next is set."""
        if self._extra + len(self._recent) >= IN_MEMORY:
            self._spill()
        self._recent[key], self._extra = value, self._extra + count - 1

    def __setitem__(self, key: str, value: V) -> None:
        self._recent[key] = value
        if len(self._recent) >= IN_MEMORY:
            self._spill()

    def get(self, key: str) -> V | None:
        if key in self._recent or not self._disk or key > self._highest:
            return self._recent.get(key)
        if self._has_items and (row := self._first("SELECT value FROM items WHERE key = ?", key)):
            return row[0]  # type: ignore[no-any-return]
        if key not in self._block:
            query = "SELECT block FROM blocks WHERE last >= ? ORDER BY last LIMIT 1"
            self._block = self._first(query, key) or {}
        return self._block.get(key)

    def _first(self, query: str, key: str) -> Any:
        assert self._disk
        row = self._disk.execute(query, (_sortable(key),)).fetchone()
        return row and pickle.loads(row[0])

    def __getitem__(self, key: str) -> V:
        if (value := self.get(key)) is None:
            raise KeyError(key)
        return value

    def __bool__(self) -> bool:
        return bool(self._recent or self._disk)

    def items(self) -> Iterator[tuple[str, V]]:
        """In the code-point order of the keys."""
        if not self._disk:
            return ((key, self._recent[key]) for key in sorted(self._recent))
        disk = self._spill()
        if not self._has_items:
            return self._in_blocks(disk)
        both = heapq.merge(self._in_items(disk), self._in_blocks(disk), key=_key_of)
        return (next(alike) for _, alike in groupby(both, _key_of))

    # These are methods, so that a table which nothing else refers to stays open while it is gone through.
    def _in_blocks(self, disk: sqlite3.Connection) -> Iterator[tuple[str, V]]:
        for (block,) in disk.execute("SELECT block FROM blocks ORDER BY last"):
            yield from pickle.loads(block).items()

    def _in_items(self, disk: sqlite3.Connection) -> Iterator[tuple[str, V]]:
        for key, value in disk.execute("SELECT key, value FROM items ORDER BY key"):
            yield key.decode(errors="surrogatepass"), pickle.loads(value)[0]

    def __iter__(self) -> Iterator[str]:
        return map(_key_of, self.items())

    def values(self) -> Iterator[V]:
        return map(_value_of, self.items())

    def _spill(self) -> sqlite3.Connection:
        recent, keys = self._recent, sorted(self._recent)
        split = bisect_right(keys, self._highest) if self._disk else 0
        items = ((_sortable(key), pickle.dumps((recent[key],))) for key in keys[:split])
        runs = (keys[start : start + BLOCK] for start in range(split, len(keys), BLOCK))
        blocks = ((_sortable(run[-1]), pickle.dumps({key: recent[key] for key in run})) for run in runs)
        try:
            disk = self._disk or self._open()
            disk.executemany("INSERT OR REPLACE INTO items VALUES (?, ?)", items)
            disk.executemany("INSERT INTO blocks VALUES (?, ?)", blocks)
        except sqlite3.OperationalError as error:
            raise no_temporary_space(error) from None
        self._highest, self._has_items = max([self._highest, *keys[-1:]]), self._has_items or split > 0
        recent.clear()
        self._extra = 0
        return disk

    def _open(self) -> sqlite3.Connection:
        # With no name, SQLite makes a private temporary file that dies with the process.
        disk = self._disk = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, disk.close)
        disk.execute("PRAGMA journal_mode = OFF")
        disk.execute("CREATE TABLE items (key BLOB PRIMARY KEY, value BLOB)")
        disk.execute("CREATE TABLE blocks (last BLOB PRIMARY KEY, block BLOB)")
        return disk
