"""Everything that a pipeline names, listed, and one digest that changes when any of it does."""

import os
from collections import Counter
from fnmatch import fnmatchcase
from itertools import chain
from posixpath import relpath
from typing import TYPE_CHECKING

from cropctl.config.keys import Config
from cropctl.core.progress import Progress
from cropctl.dataset.receipts import MANIFEST
from cropctl.errors import PipelineError
from cropctl.sources.job import Root
from cropctl.sources.stamps import listings_stamp
from cropctl.storage import open_folder, path_within, portable, split_location
from cropctl.storage.folder import Entry, Folder
from cropctl.storage.listing import Listing, list_location, split_glob

if TYPE_CHECKING:
    from cropctl.labels.reading.finding import Found

_DATA_FOLDERS = ("images", "masks", "pairs", "labels", "labelTxt", "predictions", "extras")


class Listings:
    def __init__(self, config: Config, progress: Progress) -> None:
        self.of: dict[str, Listing] = {}
        with progress.phase("listing", "files") as advance:
            for root, location in folders_read(config).items():
                listing = self.of[root] = list_location(
                    without_manifest(location), config.output.path, advance
                )
                if not (listing.count or os.path.isdir(listing.folder.location)):
                    raise PipelineError(f"{listing.where} does not exist; check the path of the {root}")

        self.labels: tuple[Folder, str, Found] | None = None
        if labels := config.input.labels:
            from cropctl.labels.reading.finding import find_files

            folder, name = _from_above(labels.path, config.output.path)
            self.labels = folder, name, find_files(folder, name, labels.format)

        self.box_file: tuple[Folder, Entry] | None = None
        if config.box_source and not config.makes_chips:
            parent, name = split_location(config.box_source)
            if not (entry := (folder := open_folder(parent)).stat(name)):
                raise PipelineError(
                    f"{folder.describe(name)} does not exist; `boxes` is a list, a CSV file or `labels`"
                )
            self.box_file = folder, entry

    @property
    def digest(self) -> str:
        labels = []
        if self.labels:
            _, name, found = self.labels
            # Without the folders above, so that it is the same wherever the project is put.
            labels = [
                e._replace(name=relpath(e.name, name or ".")) for e in chain(found.labels, *found.class_files)
            ]
        folders = list(self.of.values())
        return listings_stamp(folders, labels, self.box_file[1] if self.box_file else None)

    def roots(self) -> dict[str, Root]:
        """Messages call a folder by its name, and by its parent's too where two have the same."""
        paths = {root: portable_parts(listing.folder.location) for root, listing in self.of.items()}
        names = Counter(parts[-1] for parts in set(paths.values()))
        return {
            root: Root(self.of[root].folder, "/".join(parts[-1 if names[parts[-1]] == 1 else -2 :]))
            for root, parts in paths.items()
        }


def portable_parts(location: str) -> tuple[str, ...]:
    return tuple(portable(location, "any://").split("/"))


def folders_read(config: Config) -> dict[str, str]:
    masks, pairs, join = config.input.masks, config.input.pairs, config.stored_join
    paths = {
        "images": config.input.images,
        "masks": masks and masks.path,
        "pairs": pairs and pairs.path,
        "predictions": join and join.predictions,
    }
    return {root: path for root, path in paths.items() if isinstance(path, str)}


def check_output_is_apart(config: Config) -> None:
    """An output may lie inside an input, but a run must never take its own samples for inputs."""
    output = config.output
    written = ["manifest", *(dict(output.split) if isinstance(output.split, tuple) else ())]
    written += _DATA_FOLDERS if output.format == "files" else ["shard-000000.tar", "shard-000000.npy"]
    for root, location in folders_read(config).items():
        base, pattern = split_glob(without_manifest(location))
        if (inside := path_within(output.path, base)) is None:
            continue
        first = (inside or pattern or "*").partition("/")[0]
        if first in written if inside else any(fnmatchcase(name, first) for name in written):
            where = open_folder(output.path).describe(inside)
            raise PipelineError(
                f"{where} holds the {root} to read, and the output would be written there too; "
                "choose a folder of its own for the output"
            )


def _from_above(location: str, output: str) -> tuple[Folder, str]:
    """Class names may lie up to two folders above the labels."""
    parts = []
    for _ in range(3):
        location, part = split_location(location)
        parts.append(part)
    return open_folder(location, output), "/".join(filter(None, reversed(parts)))


def without_manifest(location: str) -> str:
    """A manifest stands for its output, since it is what a Makefile has at hand."""
    parent, name = split_location(location)
    return parent if name == MANIFEST else location
