"""The *parts* of a picture that spans several files: a VRT's sources, or a slide's data files.

They are found as the inputs are listed, so that none is taken for a picture of its own, and so that even a
rerun with nothing to do looks at them all.
"""

import os
from collections.abc import Iterator

from cropctl.core.names import extension_of
from cropctl.images.parts import EXTENSIONS_WITH_PARTS, parts_of
from cropctl.sources.name_patterns import STEM, NamePattern
from cropctl.sources.source import FileRef
from cropctl.storage.listing import Listing
from cropctl.storage.local import LocalFolder
from cropctl.storage.locations import absolute_path, path_within, relative_path

PartsByPicture = dict[str, tuple[FileRef, ...]]


def set_parts_aside(listing: Listing, root: str, pattern: str = STEM) -> PartsByPicture:
    """Finds the parts of each picture that fits the name pattern, and has the listing pass over them."""
    listing.set_aside = {}
    names = [name for name in _names_with_parts(listing) if not listing.why_ignored(name)]
    folder = listing.folder
    if not isinstance(folder, LocalFolder):  # the pictures cannot be read, but a VRT's sources can
        for name in names:
            if extension_of(name) == ".vrt":
                listing.set_aside[name] = "VRT files, which are read only from a disk"
        return {}

    parts = {}
    for name in filter(NamePattern(pattern).fits, names):
        parts[name] = tuple(_existing_parts(folder, root, name))
        why = "files that are read as parts of another"
        if extension_of(name) == ".vrt":
            why = "files that are read through a VRT (--ignore .vrt reads them singly)"
        for part in parts[name]:
            listing.set_aside[part.name] = why
    return parts


def _names_with_parts(listing: Listing) -> Iterator[str]:
    """Searches the names of a whole folder at once, so that a set of photos pays nothing for each."""
    endings = (*EXTENSIONS_WITH_PARTS, ".dcm") if listing.is_one_file else EXTENSIONS_WITH_PARTS
    for folder, text in listing.names_by_folder():
        lower_case = text.lower()
        if any(f"{ending}\0" in lower_case for ending in endings):
            for name in text.split("\0"):
                if name.lower().endswith(endings):
                    yield f"{folder}/{name}" if folder else name


def _existing_parts(folder: LocalFolder, root: str, picture: str) -> Iterator[FileRef]:
    for path in parts_of(absolute_path(picture, folder.location)):
        if not os.path.isfile(path):
            continue
        parent, base = os.path.split(path)
        entry = LocalFolder(parent).stat(base)
        if not entry:
            continue
        name = relative_path(path, folder.location)
        if _is_outside(name):
            name = path_within(folder.location, path) or name  # a link may lead back in
        if _is_outside(name):
            # Its folder will not open it to compare its bytes, so any sign of a change counts as one.
            yield FileRef(root, name, entry.size, f"{entry.version} {entry.inode_stamp}")
        else:
            yield FileRef(root, name, entry.size, entry.version, entry.inode_stamp)


def _is_outside(name: str) -> bool:
    return name.startswith("../") or os.path.isabs(name)
