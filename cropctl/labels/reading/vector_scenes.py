"""Deals the features of vector files out to the images that they lie on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import shapely

from cropctl.core.types import Size
from cropctl.errors import InputError
from cropctl.images.geo import Geo
from cropctl.labels.box import Box
from cropctl.labels.crossings import TooManyCrossings
from cropctl.labels.reading.features import Feature, VectorLayer
from cropctl.labels.reading.vector_objects import ground_of, outlines_on

Share = list[tuple[VectorLayer, list[Feature]]]  # the features on one image, by layer

_ALIKE = 0.5  # the IoU from which two features are taken for one object


class FeatureIndex:
    """Finds the features on an image, without looking at them all. It notes which have been found."""

    def __init__(self, layers: Sequence[VectorLayer]) -> None:
        self._layers = layers
        by_crs: dict[str, list[tuple[int, Feature]]] = defaultdict(list)
        for position, layer in enumerate(layers):
            by_crs[layer.crs] += ((position, feature) for feature in layer.features)
        self._groups = [_Group(crs, members) for crs, members in by_crs.items() if members]

    def share_of(self, size: Size, geo: Geo) -> Share | None:
        """Returns None if the image lies beyond all that the features span, where nobody has labelled."""
        found, is_covered = defaultdict(list), False
        for group in self._groups:
            try:
                members = group.on_image(size, geo)
            except InputError as error:
                raise InputError.from_error(
                    error, prefix=f"{self._layers[group.members[0][0]].file.where}: "
                ) from None
            is_covered = is_covered or members is not None
            for position, feature in members or ():
                found[position].append(feature)
        return (
            [(self._layers[position], found[position]) for position in sorted(found)] if is_covered else None
        )

    def never_found(self) -> Iterator[tuple[VectorLayer, Feature]]:
        for group in self._groups:
            for index in np.flatnonzero(~group.found):
                position, feature = group.members[index]
                yield self._layers[position], feature


class _Group:
    """The features that share a CRS, each with the position of its layer."""

    def __init__(self, crs: str, members: list[tuple[int, Feature]]) -> None:
        self._crs, self.members, self.found = crs, members, np.zeros(len(members), bool)
        boxes = np.fromiter((feature.box for _, feature in members), (float, 4), len(members))
        self._tree = shapely.STRtree(shapely.box(*boxes.T))
        self._span = Box(*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0))

    def on_image(self, size: Size, geo: Geo) -> list[tuple[int, Feature]] | None:
        ground = ground_of(geo, self._crs)
        bounds = shapely.box(*np.transpose(ground.bounds(size)))
        if not shapely.intersects(bounds, shapely.box(*self._span)).any():
            return None
        near = np.unique(self._tree.query(bounds)[1]).tolist()
        outlines = outlines_on(size, ground, [self.members[index][1] for index in near])
        try:
            on_image = [index for index, (rings, cut) in zip(near, outlines, strict=True) if rings or not cut]
        except TooManyCrossings:
            on_image = near  # only this image fails, when its labels are parsed
        self.found[on_image] = True
        return [self.members[index] for index in on_image]


def without_repeats(share: Share) -> Share:
    """Leaves out the features that an earlier layer has too, as when the files of two districts overlap."""
    if len(share) < 2:
        return share
    members = [(layer, feature) for layer, features in share for feature in features]
    kinds = [(layer.crs, feature.name, feature.plane) for layer, feature in members]
    owners = np.repeat(np.arange(len(share)), [len(features) for _, features in share])
    outlines = np.array([_outline(feature) for _, feature in members])
    first, second = shapely.STRtree(outlines).query(outlines)
    first, second = (indices[owners[first] < owners[second]] for indices in (first, second))
    common = shapely.area(shapely.intersection(outlines[first], outlines[second]))
    alike = common > _ALIKE * (shapely.area(outlines[first]) + shapely.area(outlines[second]) - common)
    repeats = {b for a, b in zip(first[alike], second[alike], strict=True) if kinds[a] == kinds[b]}
    unique: Share = [(layer, []) for layer, _ in share]
    for index, (_, feature) in enumerate(members):
        if index not in repeats:
            unique[owners[index]][1].append(feature)
    return unique


def _outline(feature: Feature) -> shapely.Geometry:
    """The convex hull, which is valid however the feature's rings cross."""
    points = [value for polygon in feature.polygons for value in polygon[0]]
    return shapely.MultiPoint(np.reshape(points, (-1, 2))).convex_hull
