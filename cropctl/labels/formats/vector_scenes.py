"""Lays features on images: converts the ground to an image's pixels, and finds the features on each image."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from math import isfinite
from typing import Any

import numpy as np
import shapely

from cropctl.core.extras import require
from cropctl.core.types import Array, Size
from cropctl.errors import InputError, PipelineError
from cropctl.images.crs import crs_of
from cropctl.images.geo import Geo
from cropctl.labels.arrays import Rings, lie_within
from cropctl.labels.box import Box, Ring
from cropctl.labels.buffers import Line, Radius, widened
from cropctl.labels.formats.vector_features import (
    DEGREES_OR_PIXELS,
    LONGITUDE_LATITUDE,
    Polygon,
    VectorFeature,
    VectorLayer,
    boxes_of,
)
from cropctl.labels.polygons import clip, diagonals, region_of, rings_of, rings_with_holes
from cropctl.labels.repair import TooManyCrossings, check_crossings
from cropctl.labels.text import show

Outline = tuple[tuple[Ring, ...], bool]  # a feature's rings on an image, and whether the image cuts it
FeaturesByLayer = list[tuple[VectorLayer, list[VectorFeature]]]  # those on one image

_SAME_OBJECT_IOU = 0.5  # from which two features are taken for one object
_UNKNOWN_RADIUS = (1.0, 1.0)  # an image that records no pixel size gets its lines, and then says so


class Ground:
    """An image that has a transform, seen from the CRS of some labels. Only a change of CRS needs pyproj.

    `crs` is anything that PROJ reads. If it is empty, or the image names no CRS, both are taken to be in
    one CRS. Lines and points are widened by `radius`.
    """

    def __init__(self, geo: Geo, crs: str, radius: Radius | None = None) -> None:
        self._radius = radius
        if crs == DEGREES_OR_PIXELS:
            crs = LONGITUDE_LATITUDE
        self._matrix = np.reshape(geo.affine, (2, 3))
        self._transformer = None
        image_crs = crs_of(geo) if crs else ""
        if image_crs and image_crs != crs:
            self._transformer = _transformer(crs, image_crs)

    def bounds(self, size: Size) -> list[Box]:
        """Returns boxes in the labels' CRS that cover the image: one, or two across the antimeridian."""
        height, width = size
        margin = 0.01 * max(size)  # a straight edge bends in another CRS
        if self._radius:
            margin += max(self._radius)
        corners = np.reshape(Box(-margin, -margin, width + margin, height + margin).corners, (4, 2))
        box = Box.around([(corners @ self._matrix[:, :2].T + self._matrix[:, 2]).ravel().tolist()])
        if self._transformer:
            box = Box(*self._transformer.transform_bounds(*box, direction="INVERSE"))
        if box.x0 <= box.x1:
            return [box]
        return [box._replace(x1=180), box._replace(x0=-180)]

    def outlines(self, features: Sequence[VectorFeature], size: Size) -> Iterator[Outline]:
        """Moves features to the image's pixels. A map goes on past a scene, so to cut one is no repair."""
        rings, is_inside = self._in_pixels(features, size)
        moved = iter(rings.to_tuples())
        image = Box(0, 0, size[1], size[0])
        for feature, lies_inside in zip(features, is_inside.tolist(), strict=True):
            polygons = [tuple(islice(moved, len(polygon))) for polygon in feature.polygons]
            if feature.lines:
                lines = list(islice(moved, len(feature.lines)))
                if isfinite(sum(map(sum, lines))):
                    polygons = with_lines_widened(polygons, lines, self._radius)
            yield (rings_without_holes(polygons), False) if lies_inside else _outline_in(image, polygons)

    def reach_image(self, features: Sequence[VectorFeature], size: Size) -> Array:
        """Tells for each feature whether any of it lies on the image."""
        _, reach = self._in_pixels(features, size)
        doubtful = np.flatnonzero(~reach).tolist()
        outlines = self.outlines([features[index] for index in doubtful], size)
        reach[doubtful] = [bool(rings) or not cut for rings, cut in outlines]
        return reach

    def _in_pixels(self, features: Sequence[VectorFeature], size: Size) -> tuple[Rings, Array]:
        """Returns all the features' rings and lines, and which features are sure to lie inside the image."""
        outlines = [feature.rings_and_lines for feature in features]
        on_ground = Rings.of(list(chain.from_iterable(outlines)))
        rings = on_ground._replace(points=self._to_pixels(on_ground.points))
        is_inside = lie_within(rings.bounds(list(map(len, outlines))), np.array([0, 0, size[1], size[0]]))
        has_lines = np.array([bool(feature.lines) for feature in features], bool)  # which are yet to grow
        return rings, is_inside & ~has_lines

    def _to_pixels(self, points: Array) -> Array:
        """Converts rows of x and y. A point that the image's CRS has no place for is not finite."""
        if self._transformer:
            points = np.stack(self._transformer.transform(*points.T), axis=1)
        with np.errstate(invalid="ignore"):
            pixels = (points - self._matrix[:, 2]) @ np.linalg.inv(self._matrix[:, :2]).T
        return np.asarray(pixels.round(6) + 0.0)  # adding 0.0 clears a -0.0


@lru_cache(maxsize=64)
def _transformer(source: str, target: str) -> Any:
    source_name = "longitude and latitude" if source == LONGITUDE_LATITUDE else show(source)
    target_name = target if target.startswith("EPSG:") else "CRS"
    try:
        require("geo", f"moving labels from {source_name} to the image's {target_name}")
    except PipelineError as error:
        remedy = f"{error.remedy}, or convert them, as `ogr2ogr -t_srs {target} OUT IN` does"
        raise InputError(error.cause, remedy) from None
    from pyproj import Transformer
    from pyproj.exceptions import ProjError

    try:
        return Transformer.from_crs(source, target, always_xy=True)
    except ProjError:
        raise InputError(
            f"no way is known from the CRS {source_name} to the image's {target_name}",
            "correct the labels' CRS",
        ) from None


def with_lines_widened(
    polygons: Sequence[Polygon], lines: Sequence[Line], radius: Radius | None
) -> list[Polygon]:
    """Returns the polygons of a feature that is in pixels, with those that its lines and points become."""
    if not (lines and radius):
        return list(polygons)
    check_crossings(lines)
    return [*polygons, *map(tuple, rings_with_holes(widened(lines, radius)))]


def _outline_in(image: Box, polygons: Sequence[Polygon]) -> Outline:
    outer_rings = [polygon[0] for polygon in polygons]
    if not (outer_rings and isfinite(sum(map(sum, outer_rings)))):
        return (), True
    if image.holds(Box.around(outer_rings)):
        return rings_without_holes(polygons), False
    inside = rings_without_holes(polygons, window=image)
    if inside and Box.around(inside).empty:
        return (), True
    return inside, True


def rings_without_holes(polygons: Sequence[Polygon], window: Box | None = None) -> tuple[Ring, ...]:
    """Returns rings that cover the polygons, or their part in the window."""
    rings: list[Ring] = []
    for polygon in polygons:
        if len(polygon) == 1 and not window:
            rings.append(polygon[0])
            continue
        check_crossings(polygon)
        outline, *holes = polygon
        region = region_of([outline])
        if holes:
            region = region.difference(region_of(holes))
        if window:
            region = clip(region, window)
        rings += rings_of(region)
    return tuple(rings)


class FeatureIndex:
    """Finds the features on an image, without looking at them all. It notes which have been found."""

    def __init__(self, layers: Sequence[VectorLayer]) -> None:
        self._layers = layers
        by_crs: dict[str, list[tuple[int, VectorFeature]]] = defaultdict(list)
        for position, layer in enumerate(layers):
            by_crs[layer.crs] += ((position, feature) for feature in layer.features)
        self._groups = [_FeaturesInCrs(crs, members) for crs, members in by_crs.items() if members]

    def on_image(self, size: Size, geo: Geo, radius: Radius | None) -> FeaturesByLayer | None:
        """Returns None if the image lies beyond all that the features span, where nobody has labelled."""
        by_position = defaultdict(list)
        is_covered = False
        for group in self._groups:
            try:
                members = group.on_image(size, geo, radius)
            except InputError as error:
                first_position, _ = group.members[0]
                where = self._layers[first_position].file.where
                raise InputError.from_error(error, prefix=f"{where}: ") from None
            if members is None:
                continue
            is_covered = True
            for position, feature in members:
                by_position[position].append(feature)
        if not is_covered:
            return None
        return [(self._layers[position], by_position[position]) for position in sorted(by_position)]

    def never_found(self) -> Iterator[tuple[VectorLayer, VectorFeature]]:
        for group in self._groups:
            for index in np.flatnonzero(~group.was_found):
                position, feature = group.members[index]
                yield self._layers[position], feature


class _FeaturesInCrs:
    """The features that share a CRS, each with the position of its layer."""

    def __init__(self, crs: str, members: list[tuple[int, VectorFeature]]) -> None:
        self._crs = crs
        self.members = members
        self.was_found = np.zeros(len(members), bool)
        boxes = boxes_of([feature for _, feature in members])
        self._tree = shapely.STRtree(diagonals(boxes))
        self._span = Box(*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0))

    def on_image(self, size: Size, geo: Geo, radius: Radius | None) -> list[tuple[int, VectorFeature]] | None:
        ground = Ground(geo, self._crs, radius or _UNKNOWN_RADIUS)
        bounds = shapely.box(*np.transpose(ground.bounds(size)))
        if not shapely.intersects(bounds, shapely.box(*self._span)).any():
            return None
        near = np.unique(self._tree.query(bounds)[1])
        try:
            on_image = near[ground.reach_image([self.members[index][1] for index in near.tolist()], size)]
        except TooManyCrossings:
            on_image = near  # only this image fails, when its labels are parsed
        self.was_found[on_image] = True
        return [self.members[index] for index in on_image.tolist()]


def without_repeats(by_layer: FeaturesByLayer) -> FeaturesByLayer:
    """Leaves out the features that an earlier layer has too, as when the files of two districts overlap."""
    if len(by_layer) < 2:
        return by_layer
    members = [(layer, feature) for layer, features in by_layer for feature in features]
    kinds = [(layer.crs, feature.name, feature.plane) for layer, feature in members]
    owners = np.repeat(np.arange(len(by_layer)), [len(features) for _, features in by_layer])
    hulls = np.array([_hull(feature) for _, feature in members])
    first, second = shapely.STRtree(hulls).query(hulls)
    is_later = owners[first] < owners[second]
    first, second = first[is_later], second[is_later]
    common = shapely.area(shapely.intersection(hulls[first], hulls[second]))
    alike = common > _SAME_OBJECT_IOU * (shapely.area(hulls[first]) + shapely.area(hulls[second]) - common)
    repeats = set()
    for earlier, later in zip(first[alike], second[alike], strict=True):
        if kinds[earlier] == kinds[later]:
            repeats.add(later)
    first_owners: dict[object, int] = {}
    for index, (_, feature) in enumerate(members):
        if feature.lines:  # those have no area to compare, so only exact copies count
            first_owner = first_owners.setdefault((kinds[index], feature.lines), owners[index])
            if first_owner != owners[index]:
                repeats.add(index)
    unique: FeaturesByLayer = [(layer, []) for layer, _ in by_layer]
    for index, (_, feature) in enumerate(members):
        if index not in repeats:
            unique[owners[index]][1].append(feature)
    return unique


def _hull(feature: VectorFeature) -> shapely.Geometry:
    """Returns the convex hull, which is valid however the feature's rings cross."""
    points = [value for polygon in feature.polygons for value in polygon[0]]
    return shapely.MultiPoint(np.reshape(points, (-1, 2))).convex_hull
