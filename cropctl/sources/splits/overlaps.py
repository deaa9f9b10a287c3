"""Finds the scenes that cover some of the same ground, in whatever CRS each is. This brings Shapely."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from cropctl.core import extras
from cropctl.core.types import Array
from cropctl.errors import PipelineError
from cropctl.sources.splits.declared import precedence
from cropctl.sources.splits.footprints import MARGIN, ROUGHNESS, Footprint, PlacedScene, is_on_earth
from cropctl.steps.base import Step

# For the advice on `region`
_SQUARES_ACROSS = 6  # the ground
_MOST_TILES_ACROSS = 8  # a square

_PositionsByCrs = Mapping[str, Sequence[int]]


class Overlaps(NamedTuple):
    """Which scenes overlap. A scene is named by its position in the list of them all."""

    connected: list[list[int]]  # the drawn scenes that overlap, directly or through others
    held_out: dict[int, set[int]]  # for a scene, those that overlap it and whose split has precedence


def find_overlaps(scenes: Sequence[PlacedScene]) -> Overlaps:
    """Compares all the scenes. Raises a `PipelineError` if that needs PROJ, and it is not installed."""
    is_drawn = np.array([scene.is_drawn for scene in scenes])
    splits = sorted({scene.split for scene in scenes}, key=precedence)
    split_ranks = np.array([splits.index(scene.split) for scene in scenes])
    earlier = np.arange(len(scenes))  # each points to an earlier scene of its group, or to itself
    held_out = defaultdict[int, set[int]](set)
    for position, others in _overlapping(scenes):
        if is_drawn[position]:
            members = np.append(others[is_drawn[others]], position)
            firsts = _first_of_groups(earlier, members)
            earlier[firsts] = firsts.min()
            earlier[members] = firsts.min()
        with_precedence = others[split_ranks[others] < split_ranks[position]]
        if scenes[position].split and with_precedence.size:
            held_out[position].update(with_precedence.tolist())

    groups = defaultdict(list)
    for position, first in enumerate(_first_of_groups(earlier, earlier).tolist()):
        groups[first].append(position)
    connected = [group for group in groups.values() if len(group) > 1]
    return Overlaps(connected, held_out)


def _first_of_groups(earlier: Array, positions: Array) -> Array:
    """Returns the first scene in the group of each of these scenes."""
    firsts = earlier[positions]
    while not np.array_equal(earlier[firsts], firsts):
        firsts = earlier[firsts]
    return np.asarray(firsts)


def covered_share(footprint: Footprint, others: Sequence[Footprint]) -> float:
    """Returns how much of a scene the others cover."""
    whole = _in_pixels_of(footprint, footprint)
    covered = shapely.union_all([_in_pixels_of(footprint, other) for other in others])
    return float(whole.intersection(covered).area / whole.area)


def region_for(scenes: Sequence[PlacedScene], steps: Sequence[Step]) -> int | None:
    """Returns a side for `region` that gives overlapping scenes many squares, if their samples are small."""
    anchor = scenes[0].footprint
    ground = shapely.union_all([_in_pixels_of(anchor, scene.footprint) for scene in scenes])
    ground_side = math.sqrt(ground.area)
    sample_side = _sample_side(steps, anchor)
    if ground_side < 2 * sample_side:
        return None
    fewest_tiles = 2 if ground_side >= _SQUARES_ACROSS * sample_side else 1
    tiles_across = round(ground_side / _SQUARES_ACROSS / sample_side)
    return sample_side * min(max(tiles_across, fewest_tiles), _MOST_TILES_ACROSS)


def _sample_side(steps: Sequence[Step], scene: Footprint) -> int:
    """Returns the longer side of the first tiles that are cut, or else of the scene."""
    for step in steps:
        if step.tiling and step.tiling.tile_size:
            return max(step.tiling.tile_size)
    return max(scene.size)


def _in_pixels_of(frame: Footprint, scene: Footprint) -> BaseGeometry:
    """Returns the shape of `scene`, in the pixels of `frame`."""
    outline = scene.outline(bends=scene.crs != frame.crs)
    return shapely.MultiPoint(scene.to_pixels_of(frame, outline)).convex_hull


def _overlapping(scenes: Sequence[PlacedScene]) -> Iterator[tuple[int, Array]]:
    """Yields a scene's position with those of the scenes that it overlaps. It may come more than once."""
    by_crs = defaultdict[str, list[int]](list)
    for position, scene in enumerate(scenes):
        by_crs[scene.footprint.crs].append(position)
    for positions in by_crs.values():
        yield from _overlapping_in_one_crs(scenes, positions)

    by_crs.pop("", None)  # scenes without a CRS can only be compared with each other
    if len(by_crs) < 2:
        return
    if not find_spec("pyproj") and _are_far_apart(scenes, by_crs):
        return
    _require_proj(scenes, by_crs)
    yield from _overlapping_across_crs(scenes, by_crs)


def _overlapping_in_one_crs(
    scenes: Sequence[PlacedScene], positions: list[int]
) -> Iterator[tuple[int, Array]]:
    corners = []
    for position in positions:
        footprint = scenes[position].footprint
        corners.append(footprint.to_ground(footprint.outline(MARGIN, bends=False)))
    shapes = np.asarray(shapely.polygons(corners))
    return _intersecting(shapes, np.array(positions), kinds=np.array(positions))


def _overlapping_across_crs(
    scenes: Sequence[PlacedScene], by_crs: _PositionsByCrs
) -> Iterator[tuple[int, Array]]:
    shapes = []
    positions = []
    crs_numbers = []
    for crs_number, crs in enumerate(by_crs):
        if not is_on_earth(crs):
            continue
        for position in by_crs[crs]:
            shapes.append(_in_degrees(scenes[position].footprint))
            positions.append(position)
            crs_numbers.append(crs_number)
    if shapes:
        yield from _intersecting(np.array(shapes), np.array(positions), kinds=np.array(crs_numbers))


def _require_proj(scenes: Sequence[PlacedScene], by_crs: _PositionsByCrs) -> None:
    first, second, *_ = [scenes[positions[0]].source.origin for positions in by_crs.values()]
    try:
        extras.require("geo", f"{first} and {second} differ in their CRS, and finding their shared ground")
    except PipelineError as error:
        raise PipelineError(
            error.cause, f"{error.remedy}, or add --split-by source --duplicates keep if they share none"
        ) from None


def _are_far_apart(scenes: Sequence[PlacedScene], by_crs: _PositionsByCrs) -> bool:
    """True if no two scenes of different systems can overlap. A set of many UTM zones then needs no PROJ."""
    boxes = []
    crs_numbers = []
    for crs_number, positions in enumerate(by_crs.values()):
        for position in positions:
            points = scenes[position].footprint.rough_degrees()
            if points is None:
                return False
            west, south = points.min(axis=0) - ROUGHNESS
            east, north = points.max(axis=0) + ROUGHNESS
            for turn in (0, 360):
                boxes.append(shapely.box(west + turn, south, east + turn, north))
                crs_numbers.append(crs_number)
    return not any(_intersecting(np.array(boxes), np.arange(len(boxes)), kinds=np.array(crs_numbers)))


def _intersecting(shapes: Array, positions: Array, kinds: Array) -> Iterator[tuple[int, Array]]:
    """Yields each shape's position with those of the shapes of other kinds that it meets."""
    tree = shapely.STRtree(shapes)
    # One shape is asked for at a time, as a pile of dates has n² pairs.
    for shape, position, kind in zip(shapes, positions.tolist(), kinds, strict=True):
        hits = tree.query(shape, "intersects")
        others = positions[hits[kinds[hits] != kind]]
        if others.size:
            yield position, others


def _in_degrees(footprint: Footprint) -> BaseGeometry:
    """Returns the scene in longitude and latitude, with copies a turn away if it crosses the antimeridian."""
    points = footprint.to_degrees(footprint.outline(MARGIN, bends=True))
    if not np.isfinite(points).all():  # its edge lies off the Earth, as that of a satellite's full disc does
        return shapely.box(-180, -90, 180, 90)
    points = np.concatenate([points, points[:1]])
    points[:, 0] = np.unwrap(points[:, 0], period=360)
    first_longitude, first_latitude = points[0]
    last_longitude = points[-1, 0]
    if abs(last_longitude - first_longitude) > 180:  # the edge goes round a pole
        pole = np.copysign(90, first_latitude)
        points = np.concatenate([points, [[last_longitude, pole], [first_longitude, pole]]])
    if np.abs(points[:, 0]).max() <= 180:
        return shapely.make_valid(shapely.Polygon(points))
    turns = [shapely.Polygon(np.add(points, (shift, 0))) for shift in (-360, 0, 360)]
    return shapely.union_all(shapely.make_valid(turns))
