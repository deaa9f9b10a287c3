"""Lists everything that a pipeline names. A rerun with nothing to do gets no further than this."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from posixpath import relpath
from typing import TYPE_CHECKING, NamedTuple

from cropctl.config.keys import Config
from cropctl.core.names import stem_of
from cropctl.core.progress import Advance, Progress
from cropctl.core.system import native
from cropctl.dataset.receipts import MANIFEST
from cropctl.errors import PipelineError, machine_fault
from cropctl.images.mask_values import MaskMap
from cropctl.sources.georeferences import SIDECAR_ENDINGS, other_sidecar_names, world_file_names
from cropctl.sources.masking import read_mask_map
from cropctl.sources.source import Root
from cropctl.sources.splits.lists import SplitLists, find_split_lists
from cropctl.sources.stamps import listings_stamp
from cropctl.sources.user_files import CallFiles, list_call_files
from cropctl.storage import archive_at, open_folder
from cropctl.storage.folder import Entry, Folder
from cropctl.storage.listing import Listing, glob_matcher, list_location, split_glob
from cropctl.storage.locations import path_within, portable, split_location

if TYPE_CHECKING:
    from cropctl.labels.formats.label_files import FoundLabels


class Inputs(NamedTuple):
    """The files at each of a pipeline's paths."""

    listings: dict[str, Listing]  # of the images, and of any masks, pairs and predictions
    roots: dict[str, Root]  # by the same names
    labels: "FoundLabels | None"
    box_file: tuple[Folder, Entry] | None
    sidecars: dict[str, list[Entry]]  # beside the files of each listing, if it does not have them
    split_lists: SplitLists
    mask_map: MaskMap | None
    table: tuple[Folder, Entry] | None
    calls: CallFiles

    @property
    def images(self) -> Listing:
        return self.listings["images"]

    def stamp(self, max_pixels: int) -> str | None:
        """A hash that changes when any input file may have, or the limit that can decide a sample's codec."""
        files = [*chain(*self.sidecars.values()), *self.split_lists.entries()]
        files += (file[1] for file in (self.box_file, self.table) if file)
        files += (entry for _, entry in self.calls.files)
        if labels := self.labels:
            # Without the folders above, so that it is the same wherever the project is put.
            entries = chain(labels.labels, *labels.class_files)
            files += [entry._replace(name=relpath(entry.name, labels.name or ".")) for entry in entries]
        settings = (max_pixels, self.mask_map.ids) if self.mask_map else (max_pixels,)
        return listings_stamp(self.listings.values(), files, *settings, *self.calls.names)

    def label_and_table_files(self) -> Iterator[tuple[Folder, Entry]]:
        """Yields the files that are read before any image: labels, class lists, boxes and the table."""
        for file in (self.box_file, self.table):
            if file:
                yield file
        if self.labels:
            for entry in chain(self.labels.labels, *self.labels.class_files):
                yield self.labels.folder, entry

    def files(self) -> Iterator[tuple[Folder, str]]:
        """Yields every file that was listed, as its folder and its name."""
        for root, listing in self.listings.items():
            for entry in chain(listing, self.sidecars.get(root, ())):
                if not listing.why_ignored(entry.name):
                    yield listing.folder, entry.name
        for folder, entry in (*self.split_lists.image_sets, *self.calls.files):
            yield folder, entry.name
        if labels := self.labels:
            for entry in chain(labels.labels, *labels.class_files, self.split_lists.of_labels):
                yield labels.folder, entry.name


def files_named(config: Config) -> Iterator[tuple[Folder, str]]:
    """Yields each path that the pipeline reads, such as a table, as its folder and its name."""
    for location in config.inputs_named().values():
        parent, name = split_location(location)
        yield open_folder(parent), name


def list_inputs(config: Config, progress: Progress) -> Inputs:
    mask_map = read_mask_map(config)  # first, so that a bad map is told at once
    listings, sidecars, calls = {}, {}, list_call_files(config)
    with progress.phase("listing", "files") as advance:
        for root, location in folders_read(config).items():
            is_images = root == "images"  # a tar that is given as those is a WebDataset
            listing = listings[root] = list_location(location, config.output.path, advance, not is_images)
            if not (listing.count or os.path.isdir(native(listing.folder.location))):
                raise PipelineError(f"{listing.where} does not exist", f"check the path of the {root}")
            if root != "predictions":
                captions = config.input.caption_extension if is_images else None
                sidecars[root] = _unlisted_sidecars(listing, location, config.output.path, advance, captions)
    endings = [word.lower() for word in config.input.ignore if word.startswith(".")]
    listings["images"].ignored_endings = tuple(endings)
    labels = _list_labels(config, listings["images"])
    split_lists = find_split_lists(config, listings, labels)
    boxes = _find_file(
        None if config.makes_chips else config.box_source, "`boxes` is a list, a CSV file or `labels`"
    )
    table = _find_file(config.input.table.path if config.input.table else None, "check the path of the table")
    return Inputs(listings, _roots(listings), labels, boxes, sidecars, split_lists, mask_map, table, calls)


def stamp_of_archives(config: Config) -> str | None:
    """Stands for `Inputs.stamp` if every input lies in an archive, so that a rerun need not open one."""
    if config.calls:
        return None
    files, places = [], []
    for path in config.inputs_named().values():
        base, pattern = split_glob(path)
        if not (archive := archive_at(base)) or not (file := archive.parent.stat(archive.name)):
            return None
        files.append(file)
        places.append((archive.inner, pattern))
    return listings_stamp([], files, config.input.max_pixels, places)


def folders_read(config: Config) -> dict[str, str]:
    """The location of each folder of pictures. A manifest stands for its output, as Makefiles have it."""
    masks, pairs, join = config.input.masks, config.input.pairs, config.stored_join
    paths = {
        "images": config.input.images,
        "masks": masks.path if masks else None,
        "pairs": pairs.path if pairs else None,
        "predictions": join.predictions if join else None,
    }
    return {root: path.removesuffix(f"/{MANIFEST}") for root, path in paths.items() if path}


def check_output_is_apart(config: Config, declared_splits: Sequence[str] = ()) -> None:
    """Refuses an output whose own samples a rerun would take for inputs. It may still lie inside an input."""
    output = config.output
    splits = ("train", "val", "test") if output.split == "given" else dict(output.shares)
    written = ["manifest", *splits, *declared_splits, *output.writer.top_names]
    for root, location in folders_read(config).items():
        base, pattern = split_glob(location)
        if (inside := path_within(output.path, base)) is None:
            continue
        first = (inside or pattern).partition("/")[0]
        if first in written if inside else not first or any(map(glob_matcher(first), written)):
            where = open_folder(output.path).describe(inside)
            raise PipelineError(
                f"{where} holds the {root} to read, and the output would be written there too",
                "choose a folder of its own for the output",
            )


def _roots(listings: dict[str, Listing]) -> dict[str, Root]:
    """Messages call a folder by its name, and by its parent's too where two have the same."""
    paths = {root: tuple(portable(s.folder.location, "any://").split("/")) for root, s in listings.items()}
    names = Counter(parts[-1] for parts in set(paths.values()))
    return {
        root: Root(listings[root].folder, "/".join(parts[-1 if names[parts[-1]] == 1 else -2 :]))
        for root, parts in paths.items()
    }


def _list_labels(config: Config, images: Listing) -> "FoundLabels | None":
    if not (given := config.input.labels) or not given.path:
        return None
    from cropctl.labels import find_labels

    return find_labels(given.path, given.format, images.folder.location, config.output.path)


def _find_file(location: str | None, way_out: str) -> tuple[Folder, Entry] | None:
    if not location:
        return None
    parent, name = split_location(location)
    folder = open_folder(parent)
    if not (entry := folder.stat(name)):
        raise PipelineError(f"{folder.describe(name)} does not exist", f"{way_out}")
    return folder, entry


def _unlisted_sidecars(
    pictures: Listing, location: str, output: str, advance: Advance, captions: str | None
) -> list[Entry]:
    """Finds the sidecars that the listing of one file or of a glob has passed over.

    `captions` is their extension, if they are wanted too.
    """
    if pictures.is_one_file:
        return list(_beside_one_file(pictures, captions))
    if pictures.is_whole_folder or location.endswith("*"):
        return []
    folder, slash, _ = location.rpartition("/")
    endings = (*SIDECAR_ENDINGS, captions) if captions else SIDECAR_ENDINGS
    last_letters = "".join(sorted({ending[-1] for ending in endings}))
    listing = list_location(f"{folder}{slash}*.*[{last_letters}{last_letters.upper()}]", output, advance)
    return [entry for entry in listing if entry.name.lower().endswith(endings)]


def _beside_one_file(images: Listing, captions: str | None) -> Iterator[Entry]:
    image = next(iter(images)).name
    texts = [image + captions, stem_of(image) + captions] if captions else []
    for name in world_file_names(image) + other_sidecar_names(image) + texts:
        stem = stem_of(name)
        try:
            entry = images.folder.stat(name) or images.folder.stat(stem + name[len(stem) :].upper())
        except OSError as error:
            if fault := machine_fault(error):
                raise fault from None
            return  # a store may allow access to the one file alone
        if entry:
            yield entry
