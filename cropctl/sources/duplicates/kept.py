"""Keeps fingerprints between runs, in the user's cache. Without one they are only made again."""

import sqlite3
from contextlib import suppress
from hashlib import blake2b
from typing import Self

from cropctl.core.system import cache_folder
from cropctl.sources.duplicates.fingerprints import VERSION, Fingerprint
from cropctl.sources.source import FileRef, Root
from cropctl.storage.locations import portable


class KeptFingerprints:
    """There is one row for each place, so a changed file replaces its old one."""

    def __init__(self, root: Root, *, may_write: bool) -> None:
        self._folder = portable(root.folder.location, "any://")
        path, self._file = cache_folder() / f"fingerprints-{VERSION}.sqlite", None
        with suppress(OSError, sqlite3.Error):
            if may_write:
                path.parent.mkdir(parents=True, exist_ok=True)
            file = sqlite3.connect(f"{path.as_uri()}?mode={'rwc' if may_write else 'ro'}", uri=True)
            self._file = file
            file.execute("PRAGMA synchronous = OFF")
            file.execute(
                "CREATE TABLE IF NOT EXISTS kept (place PRIMARY KEY, version, pixels, digest, thumbnail)"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def get(self, ref: FileRef) -> Fingerprint | None:
        with suppress(sqlite3.Error):
            query = "SELECT pixels, digest, thumbnail FROM kept WHERE place = ? AND version = ?"
            if self._file and ref.version and (row := self._file.execute(query, self._key(ref)).fetchone()):
                return Fingerprint(*row)
        return None

    def keep(self, made: list[tuple[FileRef, Fingerprint]]) -> None:
        rows = [(*self._key(ref), *fingerprint) for ref, fingerprint in made]
        if self._file and rows:
            with suppress(sqlite3.Error), self._file:
                self._file.executemany("INSERT OR REPLACE INTO kept VALUES (?, ?, ?, ?, ?)", rows)

    def _key(self, ref: FileRef) -> tuple[bytes, str]:
        place = ascii((f"{self._folder}/{ref.name}", ref.slot)).encode()
        return blake2b(place, digest_size=16).digest(), f"{ref.size} {ref.version} {ref.inode_stamp}"
