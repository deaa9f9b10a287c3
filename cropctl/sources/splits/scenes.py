"""Reads where on the ground the images lie, so that no ground gets into two splits."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

from cropctl.core.names import stem_of
from cropctl.core.table import Table
from cropctl.errors import InputError
from cropctl.sources.georeferences import georeferenced, upright_geo, world_file_kind
from cropctl.sources.picture_files import PictureFile
from cropctl.sources.search import Search
from cropctl.sources.source import Source
from cropctl.sources.splits.footprints import Footprint, footprint_of
from cropctl.sources.splits.sides import Sides

_MAY_BE_PLACED = (".tif", ".tiff", ".btf", ".tf8", ".jp2")
_LEAST_SURVEYED = 256
_AT_ONCE = 1024


class PlacedScene(NamedTuple):
    source: Source  # of stored tiles, the first stands for the scene that they were cut from
    footprint: Footprint
    split: str | None  # that the dataset declares
    is_drawn: bool


def scene_name(source: Source) -> str:
    return stem_of(source.origin) if source.record else source.key


def read_scenes(search: Search, sources: Table[Source], sides: Sides) -> list[PlacedScene]:
    """Reads the headers that may hold a georeference. Returns the placed scenes, sorted by name."""
    if search.config.input.ignores("georeference"):
        return []

    def candidates() -> Iterator[Source]:
        for source in sources.values():
            if source.problem:
                continue
            if stored := source.files["image"].info:
                if stored.geo:
                    yield source
            elif world_file_kind("image") in source.attachments or source.name.lower().endswith(
                _MAY_BE_PLACED
            ):
                yield source

    count = sum(1 for _ in candidates())
    if count < 2:
        return []
    # A large set of scans or micrographs is not worth a second reading of every header.
    step = count // _LEAST_SURVEYED
    if step > 1 and not any(_placed(search, islice(candidates(), 0, None, step))):
        return []

    scenes: dict[str, PlacedScene] = {}
    for source, footprint in _placed(search, candidates()):
        is_drawn = sides.is_drawn(source)
        split = None if source.record else sides.declared_split(source)
        if is_drawn or split:
            scenes.setdefault(scene_name(source), PlacedScene(source, footprint, split, is_drawn))
    return [scenes[name] for name in sorted(scenes)]


def _placed(search: Search, sources: Iterator[Source]) -> Iterator[tuple[Source, Footprint]]:
    root = search.inputs.roots["images"]

    def read(source: Source) -> Footprint | None:
        ref = source.files["image"]
        if source.record and ref.info:  # a receipt keeps the size and the georeference of the original image
            return footprint_of(source.record["source_size"], ref.info.geo)
        try:
            info = georeferenced(PictureFile(root, ref).header, root, source, search.config.input).info
        except InputError:
            return None  # it fails when its turn comes
        if search.config.input.exif == "ignore":
            info = info._replace(orientation=1)
        return footprint_of(info.upright_size, upright_geo(info))

    with ThreadPoolExecutor(1 + root.folder.waits) as pool:
        read_all = pool.map if root.folder.waits else map
        while batch := list(islice(sources, _AT_ONCE)):
            for source, footprint in zip(batch, read_all(read, batch), strict=True):
                if footprint:
                    yield source, footprint
            search.advance(0)
