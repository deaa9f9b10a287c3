"""How a job tells of its progress."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], object]  # takes the number of items that were done since its last call

# Any harmless built-in will do. It is called for every image, and costs less than a Python function.
advance_silently: Advance = id


class Progress:
    """Progress that is shown to no one. The command's subclasses draw a bar or print lines."""

    @contextmanager
    def phase(self, name: str, unit: str, total: int | None = None) -> Iterator[Advance]:
        """Yields the function that counts this phase's work. Only one thread may call that function."""
        yield advance_silently
