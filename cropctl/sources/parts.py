"""The *parts* of a picture that spans several files: a VRT's sources, or a slide's data files.

They are found as the inputs are listed, so that none is taken for a picture of its own, and so that even a
rerun with nothing to do looks at them all.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from posixpath import basename

from cropctl.config.keys import InputConfig
from cropctl.core.names import extension_of, stem_of
from cropctl.errors import PipelineError
from cropctl.images.names import EXTENSIONS
from cropctl.images.parts import EXTENSIONS_WITH_PARTS, list_parts
from cropctl.sources.band_names import pattern_of_companions, pattern_of_images
from cropctl.sources.sidecars import SIDECAR_ENDINGS
from cropctl.sources.source import FileRef
from cropctl.storage.listing import Listing
from cropctl.storage.local import LocalFolder
from cropctl.storage.locations import absolute_path, path_within, relative_path

PartsByPicture = dict[str, tuple[FileRef, ...]]

_MAY_HAVE_PARTS = re.compile(f"(?:{'|'.join(map(re.escape, EXTENSIONS_WITH_PARTS))})\0")
_ANNOTATION_EXTENSIONS = EXTENSIONS | {".txt", ".json", ".geojson", ".xml", ".shp", ".gpkg"}
_LAST_WORD = re.compile(r"[_-][^_-]*\Z")


def find_parts(listings: Mapping[str, Listing], config: InputConfig) -> dict[str, PartsByPicture]:
    """Returns the parts of each root's pictures, and has the listings pass over them."""
    images = listings["images"]
    parts = {"images": set_aside_parts_of_images(images, config)}
    for root, companions in ("masks", config.masks), ("pairs", config.pairs), ("predictions", None):
        if root not in listings:
            continue
        listing = listings[root]
        names = _pictures_with_parts(listing)
        # A mosaic that someone has made of the masks, to look at them, must not hide them.
        mosaics = [name for name in names if _is_vrt(name) and not listing.is_one_file]
        if mosaics and companions:
            stems = _image_stems(images, config)
            pattern = pattern_of_companions(companions.name, config)
            mosaics = [name for name in mosaics if basename(pattern.stem_in(name) or "") not in stems]
        listing.set_aside = dict.fromkeys(mosaics, "VRT files that belong to no image")
        parts[root] = _set_aside_parts(listing, root, [name for name in names if name not in mosaics])
    return parts


def set_aside_parts_of_images(images: Listing, config: InputConfig) -> PartsByPicture:
    """Returns the parts of the images that the pipeline asks for, and has the listing pass over them."""
    images.ignore(config.ignore)
    images.set_aside = {}
    names = filter(pattern_of_images(config).fits, _pictures_with_parts(images))
    return _set_aside_parts(images, "images", list(names))


def check_no_part_is_annotated(images: Listing, parts: PartsByPicture) -> None:
    """Stops if masks or labels are named for a VRT's sources and not for it, since they would be lost."""
    vrts_by_part_stem = {}
    for name in filter(_is_vrt, parts):
        for part in parts[name]:
            vrts_by_part_stem[basename(stem_of(part.name))] = name
    if not vrts_by_part_stem:
        return
    stems_named = set()
    annotations = []
    for name, _, _, _ in images.rows():
        is_sidecar = name.lower().endswith(SIDECAR_ENDINGS)
        if is_sidecar or _is_vrt(name) or images.why_ignored(name, _ANNOTATION_EXTENSIONS):
            continue
        stem = basename(stem_of(name))
        for image_stem in stem, _LAST_WORD.sub("", stem):  # as in a_mask.png
            stems_named.add(image_stem)
            if image_stem in vrts_by_part_stem:
                annotations.append((vrts_by_part_stem[image_stem], name))
    for vrt, annotation in sorted(annotations):
        if basename(stem_of(vrt)) not in stems_named:
            path = images.folder.describe(vrt)
            raise PipelineError(
                f"{images.folder.describe(annotation)} is named for one of the files that {path} joins",
                f"to read the VRT, give {shlex.quote(path)} as the images; to read its files singly, "
                "add --ignore .vrt",
            )


def _is_vrt(name: str) -> bool:
    return extension_of(name) == ".vrt"


def _image_stems(images: Listing, config: InputConfig) -> set[str]:
    pattern = pattern_of_images(config)
    stems: set[str] = set()
    for name, _, _, _ in images.rows():
        if not images.why_ignored(name):
            stems.update((basename(stem_of(name)), basename(pattern.stem_in(name) or name)))
    return stems


def _pictures_with_parts(listing: Listing) -> list[str]:
    """Searches the names of a whole folder at once, so that a set of photos pays nothing for each."""
    if listing.is_cropctl_output:  # its receipts say which files count
        return []
    if listing.is_one_file:  # only then is DICOM taken for a slide
        name = next(iter(listing)).name
        return [name] if extension_of(name) in (*EXTENSIONS_WITH_PARTS, ".dcm") else []
    names = []
    for folder, text in listing.names_by_folder():
        if _MAY_HAVE_PARTS.search(text.lower()):
            for base in text.split("\0"):
                if extension_of(base) in EXTENSIONS_WITH_PARTS:
                    names.append(f"{folder}/{base}" if folder else base)
    return [name for name in names if not listing.why_ignored(name)]


def _set_aside_parts(listing: Listing, root: str, pictures: list[str]) -> PartsByPicture:
    folder = listing.folder
    if not isinstance(folder, LocalFolder):  # the pictures cannot be read, but a VRT's sources can
        for name in filter(_is_vrt, pictures):
            listing.set_aside[name] = "VRT files, which are read only from a disk"
        return {}
    parts = {}
    for name in pictures:
        parts[name] = tuple(_existing_parts(folder, root, name))
        why = "files that are read as parts of another"
        if _is_vrt(name):
            why = "files that are read through a VRT (--ignore .vrt reads them singly)"
        for part in parts[name]:
            listing.set_aside[part.name] = why
    return parts


def _existing_parts(folder: LocalFolder, root: str, picture: str) -> Iterator[FileRef]:
    for path in list_parts(absolute_path(picture, folder.location)):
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
