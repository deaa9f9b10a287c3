"""Finds the files that list a dataset's splits. They lie outside the pipeline's paths, as a rule."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from cropctl.config.keys import Config
from cropctl.storage import archive_at, open_folder
from cropctl.storage.folder import Entry, Folder
from cropctl.storage.listing import Listing
from cropctl.storage.locations import split_location

if TYPE_CHECKING:
    from cropctl.labels.formats.label_files import FoundLabels

_VOC_IMAGES = "/JPEGImages/"
_VOC_FOLDERS = ("JPEGImages", "Annotations", "SegmentationClass", "SegmentationObject")


class SplitLists(NamedTuple):
    """The files that decide a job's splits."""

    image_sets: list[tuple[Folder, Entry]]  # VOC's
    of_labels: list[Entry]

    def entries(self) -> list[Entry]:
        """Without their folders, so that they are the same wherever the project is put."""
        entries = [*(entry for _, entry in self.image_sets), *self.of_labels]
        return [entry._replace(name=entry.name.rpartition("/")[2]) for entry in entries]


def find_split_lists(
    config: Config, listings: Mapping[str, Listing], labels: "FoundLabels | None"
) -> SplitLists:
    # Such lists are of the images that have labels or masks, so they are not read for images alone.
    is_annotated = labels or "masks" in listings
    if not (config.output.split == "given" or (config.keeps_declared_splits and is_annotated)):
        return SplitLists([], [])
    from cropctl.labels.formats.splits import VOC_TASKS, image_sets_in, split_lists_near

    tasks = VOC_TASKS[::-1] if "masks" in listings else VOC_TASKS
    roots = _dataset_roots(listings, labels, are_required=config.output.split == "given")
    folders = map(open_folder, dict.fromkeys(roots))
    image_sets = [(folder, entry) for folder in folders for entry in image_sets_in(folder, "", tasks)]
    return SplitLists(image_sets, split_lists_near(labels) if labels else [])


def _dataset_roots(
    listings: Mapping[str, Listing], labels: "FoundLabels | None", are_required: bool
) -> Iterator[str]:
    """The folders that may hold ImageSets: each path's own, and the one above it."""
    places = [listing.folder.location for listing in listings.values()]
    if labels and labels.labels:
        places.append(split_location(f"{labels.folder.location.rstrip('/')}/{labels.labels[0].name}")[0])
    for place in places:
        yield place
        archive = archive_at(place)
        if archive and not archive.inner:
            continue  # what lies beside a download is no part of it
        parent, name = split_location(place)
        # A bucket's policy may allow only the prefixes that the job names.
        if are_required or name in _VOC_FOLDERS or not open_folder(place).waits:
            yield parent
    images = listings["images"]
    for name, _, _, _ in images.rows():  # as VOC2007 and VOC2012 lie in VOCdevkit
        if _VOC_IMAGES in name:
            yield f"{images.folder.location}/{name.partition(_VOC_IMAGES)[0]}"
