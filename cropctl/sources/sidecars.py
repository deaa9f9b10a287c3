"""Finds the files beside an image that say where it lies. `georeferences.py` reads and judges them.

The world file of a mask or a pair is only checked against its image's place.
"""

import re
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

from cropctl.core.findings import Findings
from cropctl.core.names import stem_of
from cropctl.core.progress import Advance
from cropctl.core.table import Table
from cropctl.core.types import ROLES
from cropctl.errors import machine_fault
from cropctl.sources.pictures import NamedErrors
from cropctl.sources.source import FileRef, Source
from cropctl.storage.folder import Entry
from cropctl.storage.listing import Listing, list_location

if TYPE_CHECKING:
    from cropctl.sources.providers.base import Search


_ENDINGS = ("w", ".wld", ".prj", ".aux.xml", ".msk", ".tab", ".rpb")
# An .aux.xml with none of these holds only statistics, which GIS programs leave beside whatever they open.
_MATTERS_IN_AUX_XML = re.compile(
    rb'<(?:SRS|GeoTransform|GCPList|NoDataValue|Scale|Offset|GeodataXform)\b|"RPC"'
)


def unlisted_sidecars(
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
    endings = (*_ENDINGS, captions) if captions else _ENDINGS
    last_letters = "".join(sorted({ending[-1] for ending in endings}))
    listing = list_location(f"{folder}{slash}*.*[{last_letters}{last_letters.upper()}]", output, advance)
    return [entry for entry in listing if entry.name.lower().endswith(endings)]


class Sidecars:
    """The sidecars of a job's images. `find_sidecars` makes one."""

    def __init__(self, search: "Search", files: dict[str, Table[Entry]]) -> None:
        self._search, self._root = search, search.inputs.roots["images"]
        self._files, self._by_root = files["images"], files

    def __bool__(self) -> bool:
        return any(self._by_root.values())

    def attached(self, source: Source) -> Source:
        """Returns the source with its world file, and with the other sidecars that may matter."""
        if not self._files or source.tiles or source.record or source.files["image"].slot:
            return source
        name = source.files["image"].name.lower()
        world = next(filter(None, map(self._files.get, _world_names(name))), None)
        for entry in filter(None, map(self._files.get, _other_names(name))):
            if self._matters(entry.name, has_world_file=bool(world)):
                source = source._replace(sidecars=(*source.sidecars, FileRef("images", *entry)))
        if world and self._search.inputs.images.is_whole_folder:
            self._search.findings.ignore("files that are not images", -1)
        return source._replace(world_file=FileRef("images", *world)) if world else source

    def attached_to_companions(self, source: Source) -> Source:
        """Returns the source with the world files of its mask and pair, and counts them."""
        found = {}
        for role in ROLES[1:]:
            if not (files := self._by_root.get(f"{role}s")) or role not in source.files:
                continue
            folder = self._search.companions.folders[role]
            world = next(filter(None, map(files.get, _world_names(source.files[role].name.lower()))), None)
            is_the_images = folder.place == "" and source.world_file and source.world_file[1:5] == world
            if world and not is_the_images:
                found[role] = FileRef(f"{role}s", *world)
                self._search.findings.ignore(f"world files of {role}s")
                counted_in = folder.listing if folder.place is None else self._search.inputs.images
                self._search.findings.ignore("files that are not images", -counted_in.is_whole_folder)
        return source._replace(other_world_files=found) if found else source

    def _matters(self, name: str, has_world_file: bool) -> bool:
        if name.lower().endswith(".xml"):
            with NamedErrors(self._root.show(name)):
                return bool(_MATTERS_IN_AUX_XML.search(self._root.folder.read(name)))
        return has_world_file or not name.lower().endswith(".prj")  # alone, a .prj is a shapefile's


def find_sidecars_uncounted(search: "Search") -> Sidecars:
    """For an early look at headers. The sources get their sidecars later, and those are counted then."""
    return find_sidecars(search._replace(findings=Findings()))


def find_sidecars(search: "Search") -> Sidecars:
    files = {root: Table[Entry]() for root in search.inputs.sidecars}
    if search.config.input.ignores("georeference"):
        return Sidecars(search, files)
    for root, unlisted in search.inputs.sidecars.items():
        for row in chain(search.inputs.listings[root].rows(), unlisted):
            if (name := row[0].lower()).endswith(_ENDINGS):
                files[root][name] = Entry(*row)
    return Sidecars(search, files)


def _world_names(image: str) -> list[str]:
    """The names that an image's world file may have, in GDAL's order: a.tfw, a.tifw and a.wld."""
    stem = stem_of(image)
    extension = image[len(stem) + 1 :].lower()
    return [f"{stem}.{extension[:1]}{extension[-1:]}w", f"{stem}.{extension}w", f"{stem}.wld"]


def _other_names(image: str) -> list[str]:
    stem = stem_of(image)
    return [f"{image}.aux.xml", f"{image}.msk", f"{stem}.prj", f"{stem}.tab", f"{stem}.rpb"]


def _beside_one_file(images: Listing, captions: str | None) -> Iterator[Entry]:
    image = next(iter(images)).name
    texts = [image + captions, stem_of(image) + captions] if captions else []
    for name in _world_names(image) + _other_names(image) + texts:
        stem = stem_of(name)
        try:
            entry = images.folder.stat(name) or images.folder.stat(stem + name[len(stem) :].upper())
        except OSError as error:
            if fault := machine_fault(error):
                raise fault from None
            return  # a store may allow access to the one file alone
        if entry:
            yield entry
