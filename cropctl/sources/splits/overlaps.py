"""Finds the scenes that cover some of the same ground, in whatever CRS each is."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from cropctl.core import extras
from cropctl.core.types import Array
from cropctl.errors import PipelineError
from cropctl.sources.splits.footprints import MARGIN, ROUGHNESS, Footprint, is_on_earth, rough_degrees
from cropctl.sources.splits.scenes import PlacedScene
from cropctl.sources.splits.sides import precedence
from cropctl.steps.base import Step

_SQUARES_ACROSS, _MOST_TILES_ACROSS = 6, 8  # of the ground and of a square, in the advice for `region`


class Overlaps(NamedTuple):
    """Scenes are named by their positions."""

    connected: list[list[int]]  # the drawn scenes that overlap, directly or through others
    held_out: dict[int, set[int]]  # for a scene, those that overlap it and whose split has precedence


def find_overlaps(scenes: Sequence[PlacedScene]) -> Overlaps:
    is_drawn = np.array([scene.is_drawn for scene in scenes])
    splits = sorted({scene.split for scene in scenes}, key=precedence)
    ranks = np.array([splits.index(scene.split) for scene in scenes])
    lower = np.arange(len(scenes))  # each points to an earlier scene of its group, or to itself
    held_out = defaultdict[int, set[int]](set)
    for position, others in _overlapping(scenes):
        if is_drawn[position]:
            members = np.append(others[is_drawn[others]], position)
            roots = _roots(lower, members)
            lower[roots] = lower[members] = roots.min()
        ahead = others[ranks[others] < ranks[position]]
        if scenes[position].split and ahead.size:
            held_out[position].update(ahead.tolist())

    groups = defaultdict(list)
    for position, root in enumerate(_roots(lower, lower).tolist()):
        groups[root].append(position)
    return Overlaps([group for group in groups.values() if len(group) > 1], held_out)


def covered_share(footprint: Footprint, others: Sequence[Footprint]) -> float:
    """How much of a scene the others cover."""
    whole = _in_pixels(footprint, footprint)
    covered = shapely.union_all([_in_pixels(other, footprint) for other in others])
    return float(whole.intersection(covered).area / whole.area)


def region_for(scenes: Sequence[PlacedScene], steps: Sequence[Step]) -> int | None:
    """A side for `region` that gives overlapping scenes many squares, if their samples are small enough."""
    anchor = scenes[0].footprint
    extent = math.sqrt(shapely.union_all([_in_pixels(scene.footprint, anchor) for scene in scenes]).area)
    sample = next((max(step.tile_size) for step in steps if step.tile_size), max(anchor.size))
    if extent < 2 * sample:
        return None
    tiles_across = round(extent / _SQUARES_ACROSS / sample)
    return sample * min(max(tiles_across, 2 if extent >= 6 * sample else 1), _MOST_TILES_ACROSS)


def _in_pixels(footprint: Footprint, other: Footprint) -> BaseGeometry:
    points = footprint.to_pixels_of(other, footprint.outline(bends=footprint.crs != other.crs))
    return shapely.MultiPoint(points).convex_hull


def _roots(lower: Array, positions: Array) -> Array:
    roots = lower[positions]
    while not np.array_equal(lower[roots], roots):
        roots = lower[roots]
    return np.asarray(roots)


def _overlapping(scenes: Sequence[PlacedScene]) -> Iterator[tuple[int, Array]]:
    """Yields a scene's position with those of the scenes that it overlaps. It may come more than once."""
    by_crs = defaultdict[str, list[int]](list)
    for position, scene in enumerate(scenes):
        by_crs[scene.footprint.crs].append(position)

    for positions in by_crs.values():
        footprints = (scenes[position].footprint for position in positions)
        corners = [footprint.to_ground(footprint.outline(MARGIN, bends=False)) for footprint in footprints]
        yield from _intersecting(
            np.asarray(shapely.polygons(corners)), np.array(positions), np.array(positions)
        )

    on_earth = _comparable([crs for crs in by_crs if crs], scenes, by_crs)
    shapes, positions, kinds = [], [], []
    for kind, crs in enumerate(on_earth):
        for position in by_crs[crs]:
            shapes.append(_in_degrees(scenes[position].footprint))
            positions.append(position)
            kinds.append(kind)
    if shapes:
        yield from _intersecting(np.array(shapes), np.array(positions), np.array(kinds))


def _comparable(systems: list[str], scenes: Sequence[PlacedScene], by_crs: dict[str, list[int]]) -> list[str]:
    """The coordinate systems whose scenes must be compared with each other's."""
    if len(systems) < 2:
        return []
    if not find_spec("pyproj") and _are_far_apart(systems, scenes, by_crs):
        return []
    first, second = (scenes[by_crs[crs][0]].source.origin for crs in systems[:2])
    try:
        extras.require("geo", f"{first} and {second} differ in their CRS, and finding their shared ground")
    except PipelineError as error:
        raise PipelineError(
            f"{error}, or add --split-by source --duplicates keep if they share none"
        ) from None
    return [crs for crs in systems if is_on_earth(crs)]


def _are_far_apart(systems: list[str], scenes: Sequence[PlacedScene], by_crs: dict[str, list[int]]) -> bool:
    """True if no two scenes of different systems can overlap. A set of many UTM zones then needs no PROJ."""
    boxes, kinds = [], []
    for kind, crs in enumerate(systems):
        for position in by_crs[crs]:
            points = rough_degrees(scenes[position].footprint)
            if points is None:
                return False
            (west, south), (east, north) = points.min(axis=0) - ROUGHNESS, points.max(axis=0) + ROUGHNESS
            for turn in (0, 360):
                boxes.append(shapely.box(west + turn, south, east + turn, north))
                kinds.append(kind)
    return not any(_intersecting(np.array(boxes), np.arange(len(boxes)), np.array(kinds)))


def _intersecting(shapes: Array, positions: Array, kinds: Array) -> Iterator[tuple[int, Array]]:
    """Shapes of one kind are not compared. One is asked for at a time, as a pile of dates has n² pairs."""
    tree = shapely.STRtree(shapes)
    for shape, position, kind in zip(shapes, positions.tolist(), kinds, strict=True):
        hits = tree.query(shape, "intersects")
        others = positions[hits[kinds[hits] != kind]]
        if others.size:
            yield position, others


def _in_degrees(footprint: Footprint) -> BaseGeometry:
    """The scene in longitude and latitude, with a copy one turn away if it crosses the antimeridian."""
    points = footprint.to_degrees(footprint.outline(MARGIN, bends=True))
    if not np.isfinite(points).all():  # its edge lies off the Earth, as that of a satellite's full disc does
        return shapely.box(-180, -90, 180, 90)
    points = np.concatenate([points, points[:1]])
    points[:, 0] = np.unwrap(points[:, 0], period=360)
    if abs(points[-1, 0] - points[0, 0]) > 180:  # the edge goes round a pole
        pole = np.copysign(90, points[0, 1])
        points = np.concatenate([points, [[points[-1, 0], pole], [points[0, 0], pole]]])
    if np.abs(points[:, 0]).max() <= 180:
        return shapely.make_valid(shapely.Polygon(points))
    turns = [shapely.Polygon(np.add(points, (shift, 0))) for shift in (-360, 0, 360)]
    return shapely.union_all(shapely.make_valid(turns))
