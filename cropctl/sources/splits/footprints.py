"""Where each scene lies on the ground, and how its pixels map to those of another scene."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from cropctl.core.names import stem_of
from cropctl.core.table import Table
from cropctl.core.types import Array, Size
from cropctl.errors import InputError
from cropctl.images.crs import crs_of
from cropctl.images.geo import Geo
from cropctl.sources.georeferences import may_be_placed, read_georeferenced_info, upright_geo
from cropctl.sources.grids import DUMMY_TRANSFORMS
from cropctl.sources.search import Search
from cropctl.sources.source import Source
from cropctl.sources.splits.declared import DeclaredSplits

# In pixels, off each edge. Neighbours whose edges are rounded outwards share a pixel, and do not overlap.
MARGIN = 0.51
ROUGHNESS = 0.25  # of `rough_degrees`, in degrees

_POINTS_ON_AN_EDGE = 16  # a straight edge bends in another CRS
_LONGITUDE_LATITUDE = "EPSG:4326"
_WEB_MERCATOR = "EPSG:3857"
_UTM = re.compile("EPSG:32(?P<hemisphere>[67])(?P<zone>[0-5][0-9]|60)")  # 7 is the south
_EQUATOR_RADIUS = 6_378_137  # metres
_UTM_RADIUS = 0.9996 * 6_367_449  # of a meridian, as UTM scales it

_LEAST_SURVEYED = 256
_AT_ONCE = 1024


class Footprint(NamedTuple):
    """A scene's pixel grid on the ground. Points are rows of x and y."""

    size: Size
    affine: tuple[float, ...]  # as `Geo.affine`
    crs: str  # as PROJ reads it; empty if the scene has none

    def to_ground(self, pixels: Array) -> Array:
        """Returns the points in the scene's own CRS."""
        matrix = np.reshape(self.affine, (2, 3))
        return np.asarray(pixels @ matrix[:, :2].T + matrix[:, 2])

    def to_degrees(self, pixels: Array) -> Array:
        """Returns the points as longitude and latitude. One that is not on the Earth is not finite."""
        return _transformed(self.to_ground(pixels), self.crs, _LONGITUDE_LATITUDE)

    def to_pixels_of(self, other: "Footprint", pixels: Array) -> Array:
        """Returns the points in another scene's pixels, without those that its CRS cannot hold."""
        ground = _transformed(self.to_ground(pixels), self.crs, other.crs)
        ground = ground[np.isfinite(ground).all(axis=1)]
        if other.crs == _LONGITUDE_LATITUDE and self.crs != other.crs:
            # PROJ gives -180 to 180, while a scene may run on past the antimeridian.
            height, width = other.size
            middle_longitude = other.to_ground(np.array([[width / 2, height / 2]]))[0, 0]
            ground[:, 0] += 360 * np.round((middle_longitude - ground[:, 0]) / 360)
        matrix = np.reshape(other.affine, (2, 3))
        return np.asarray((ground - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T)

    def outline(self, margin: float = 0.0, *, bends: bool) -> Array:
        """Returns the scene's edge in its own pixels, drawn `margin` inside."""
        height, width = self.size
        margin = min(margin, height / 4, width / 4)
        return rectangle(margin, margin, width - margin, height - margin, bends=bends)

    def rough_degrees(self) -> Array | None:
        """Returns the scene's edge as longitude and latitude, on a sphere and without PROJ.

        Returns None for a CRS other than WGS 84's own degrees, its UTM zones and Web Mercator.
        """
        ground = self.to_ground(self.outline(bends=True))
        if self.crs == _LONGITUDE_LATITUDE:
            return ground
        x, y = ground.T
        if self.crs == _WEB_MERCATOR:
            longitudes = np.degrees(x / _EQUATOR_RADIUS)
            latitudes = np.degrees(np.arctan(np.sinh(y / _EQUATOR_RADIUS)))
        elif utm := _UTM.fullmatch(self.crs):
            central_meridian = 6 * int(utm["zone"]) - 183
            false_northing = 10_000_000 if utm["hemisphere"] == "7" else 0
            across = (x - 500_000) / _UTM_RADIUS
            along = (y - false_northing) / _UTM_RADIUS
            longitudes = central_meridian + np.degrees(np.arctan2(np.sinh(across), np.cos(along)))
            latitudes = np.degrees(np.arcsin(np.sin(along) / np.cosh(across)))
        else:
            return None
        return np.stack([longitudes, latitudes], axis=1)


class SharedGround(NamedTuple):
    """What a worker needs to know of the scenes that overlap a source's own."""

    footprint: Footprint
    anchor: Footprint | None = None  # the scene in whose pixels the squares of `region` are drawn
    held_out: tuple[Footprint, ...] = ()  # scenes of another declared split, which no sample may touch


def rectangle(left: float, top: float, right: float, bottom: float, *, bends: bool) -> Array:
    """Returns a rectangle's corners, and with `bends` also points along its edges."""
    corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float)
    if not bends:
        return corners
    next_corners = np.roll(corners, -1, axis=0)
    edges = np.linspace(corners, next_corners, _POINTS_ON_AN_EDGE, endpoint=False, axis=1)
    return edges.reshape(-1, 2)


@lru_cache(256)
def is_on_earth(crs: str) -> bool:
    """True if PROJ can turn the CRS into longitude and latitude. It cannot for a site's local grid."""
    from pyproj.exceptions import ProjError

    try:
        _transformer(crs, _LONGITUDE_LATITUDE)
    except ProjError:
        return False
    return True


def _transformed(points: Array, from_crs: str, to_crs: str) -> Array:
    if from_crs == to_crs:
        return points
    x, y = points.T
    return np.stack(_transformer(from_crs, to_crs).transform(x, y), axis=1)


@lru_cache(256)
def _transformer(from_crs: str, to_crs: str) -> Any:
    from pyproj import Transformer

    return Transformer.from_crs(from_crs, to_crs, always_xy=True)


# --- The footprints of a job's sources ---


class PlacedScene(NamedTuple):
    """An image that has a place on the ground."""

    source: Source  # of stored tiles, the first stands for the scene that they were cut from
    footprint: Footprint
    split: str | None  # that the dataset declares
    is_drawn: bool


def scene_name(source: Source) -> str:
    """Returns a name that all the stored tiles of one scene share."""
    return stem_of(source.origin) if source.record else source.key


def find_placed_scenes(search: Search, sources: Table[Source], splits: DeclaredSplits) -> list[PlacedScene]:
    """Reads the headers that may hold a georeference. Returns the placed scenes, sorted by name."""
    if search.config.input.ignores("georeference"):
        return []
    count = sum(1 for _ in _may_be_placed(sources))
    if count < 2:
        return []
    # A large set of scans or micrographs is not worth a second reading of every header.
    step = count // _LEAST_SURVEYED
    if step > 1:
        surveyed = islice(_may_be_placed(sources), 0, None, step)
        if not any(_with_footprints(search, surveyed)):
            return []

    scenes: dict[str, PlacedScene] = {}
    for source, footprint in _with_footprints(search, _may_be_placed(sources)):
        is_drawn = splits.is_drawn(source)
        split = None if source.record else splits.split_of(source)
        if is_drawn or split:
            scenes.setdefault(scene_name(source), PlacedScene(source, footprint, split, is_drawn))
    return [scenes[name] for name in sorted(scenes)]


def _may_be_placed(sources: Table[Source]) -> Iterator[Source]:
    for source in sources.values():
        if not source.problem and may_be_placed(source, "image"):
            yield source


def _with_footprints(search: Search, sources: Iterator[Source]) -> Iterator[tuple[Source, Footprint]]:
    """Yields those of the sources that are placed, each with its footprint."""
    read = partial(_read_footprint, search)
    extra_threads = search.inputs.images.folder.extra_threads
    with ThreadPoolExecutor(1 + extra_threads) as pool:
        while batch := list(islice(sources, _AT_ONCE)):
            footprints = pool.map(read, batch) if extra_threads else map(read, batch)
            for source, footprint in zip(batch, footprints, strict=True):
                if footprint:
                    yield source, footprint
            search.advance(0)


def _read_footprint(search: Search, source: Source) -> Footprint | None:
    stored = source.files["image"].info
    if source.record and stored:  # a receipt keeps the size and the georeference of the original image
        height, width = source.record["source_size"]
        return _footprint_of((height, width), stored.geo)
    try:
        info = read_georeferenced_info(source, search.inputs.roots["images"], search.config.input)
    except InputError:
        return None  # it fails when its turn comes
    if search.config.input.exif == "ignore":
        info = info._replace(orientation=1)
    return _footprint_of(info.upright_size, upright_geo(info))


def _footprint_of(size: Size, geo: Geo | None) -> Footprint | None:
    if not (geo and geo.affine) or geo.affine in DUMMY_TRANSFORMS:
        return None
    try:
        crs = crs_of(geo)
    except InputError:
        crs = ascii((geo.keys, geo.key_numbers))  # PROJ cannot read it, but equal keys are one CRS
    return Footprint(size, geo.affine, crs)
