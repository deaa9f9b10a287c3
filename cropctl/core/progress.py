"""How a job tells of its progress. The base class tells no one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], object]


class Progress:
    @contextmanager
    def phase(self, name: str, unit: str, total: int | None = None) -> Iterator[Advance]:
        """Gives a function that counts what was done since its last call. One thread calls it."""
        yield lambda _: None
