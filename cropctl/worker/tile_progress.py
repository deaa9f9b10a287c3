"""The progress of a join, counted in tiles: its one sample may be all of a job."""

from cropctl.core.progress import Advance


class TileProgress:
    """Counts each tile once, though it may be read for its image, for its mask, and for several bands."""

    def __init__(self, tiles: int, advance: Advance) -> None:
        self._is_unread, self._advance = bytearray([True]) * tiles, advance

    def count(self, number: int) -> None:
        if self._is_unread[number]:
            self._is_unread[number] = False
            self._advance(1)

    def finish(self) -> None:
        """Counts those that were not needed."""
        self._advance(self._is_unread.count(True))
