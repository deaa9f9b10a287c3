"""A mapping that moves to disk when it grows, so that memory does not follow the number of images."""

import pickle
import sqlite3
import weakref
from collections.abc import Iterator
from typing import Generic, TypeVar

from cropctl.errors import no_temporary_space

V = TypeVar("V")
IN_MEMORY = 25_000


def _sortable(key: str) -> bytes:
    return key.encode(errors="surrogatepass")  # UTF-8 sorts as code points do


class Table(Generic[V]):
    """Values by text key. One thread may use it, and must not add to it while going through it."""

    def __init__(self) -> None:
        self._recent: dict[str, V] = {}
        self._disk: sqlite3.Connection | None = None

    def __setitem__(self, key: str, value: V) -> None:
        self._recent[key] = value
        if len(self._recent) >= IN_MEMORY:
            self._spill()

    def get(self, key: str) -> V | None:
        if key in self._recent or not self._disk:
            return self._recent.get(key)
        row = self._disk.execute("SELECT value FROM items WHERE key = ?", (_sortable(key),)).fetchone()
        return pickle.loads(row[0]) if row else None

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
        rows = self._spill().execute("SELECT key, value FROM items ORDER BY key")
        return ((key.decode(errors="surrogatepass"), pickle.loads(value)) for key, value in rows)

    def __iter__(self) -> Iterator[str]:
        """The keys, in the same order."""
        if not self._disk:
            return iter(sorted(self._recent))
        rows = self._spill().execute("SELECT key FROM items ORDER BY key")
        return (key.decode(errors="surrogatepass") for (key,) in rows)

    def values(self) -> Iterator[V]:
        return (value for _, value in self.items())

    def _spill(self) -> sqlite3.Connection:
        try:
            if not self._disk:
                # With no name, SQLite makes a private temporary file that dies with the process.
                self._disk = sqlite3.connect("", check_same_thread=False)
                weakref.finalize(self, self._disk.close)
                self._disk.execute("PRAGMA journal_mode = OFF")
                self._disk.execute("CREATE TABLE items (key BLOB PRIMARY KEY, value BLOB)")
            rows = ((_sortable(key), pickle.dumps(self._recent[key])) for key in sorted(self._recent))
            self._disk.executemany("INSERT OR REPLACE INTO items VALUES (?, ?)", rows)
        except sqlite3.OperationalError as error:
            raise no_temporary_space(error) from None
        self._recent.clear()
        return self._disk
