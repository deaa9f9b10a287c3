"""WebDataset tars that other tools wrote."""

from collections.abc import Iterator
from typing import NamedTuple

from cropctl.sample import Record
from cropctl.storage.folder import Folder


class TarSample(NamedTuple):
    key: str
    members: dict[str, Record]  # slots, by extension


def list_tar(folder: Folder, name: str) -> Iterator[TarSample]:
    raise NotImplementedError
