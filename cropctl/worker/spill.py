"""Where encoded pictures wait for their turn in a shard."""

import itertools
import threading
from pathlib import Path

from cropctl.dataset.sample import EncodedSample, Payload


class SpillBuffer:
    """In memory up to `room` bytes, and on disk beyond. Threads may share it."""

    def __init__(self, folder: Path, room: int) -> None:
        self._folder, self._room = folder, room
        self._numbers = itertools.count()
        self._lock = threading.Lock()

    def new_path(self) -> Path:
        return self._folder / f"spool-{next(self._numbers)}"

    def keep(self, data: bytes) -> Payload:
        with self._lock:
            if len(data) <= self._room:
                self._room -= len(data)
                return data
        (path := self.new_path()).write_bytes(data)
        return path

    def release(self, sample: EncodedSample) -> None:
        size = sum(len(p.payload) for p in sample.pictures.values() if isinstance(p.payload, bytes))
        with self._lock:
            self._room += size
