"""Turns the features of one image into objects in its pixels."""

import marshal
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from math import isfinite

import numpy as np

from cropctl.core.types import Size
from cropctl.errors import InputError
from cropctl.images.geo import Geo
from cropctl.labels.box import Box, Ring
from cropctl.labels.crossings import check_crossings
from cropctl.labels.ground import LONGITUDE_LATITUDE, Ground
from cropctl.labels.model import Annotation, Object
from cropctl.labels.polygons import clip, region_of, rings_of
from cropctl.labels.reading.features import DEGREES_OR_PIXELS, PIXELS, UNKNOWN, Feature, Polygon
from cropctl.labels.reading.label_set import LabelEntry, LabelFile, ParsedLabels
from cropctl.labels.reading.planes import Page

NO_TRANSFORM = "has no georeference, or only control points"

Outline = tuple[tuple[Ring, ...], bool]  # a feature's rings on an image, and whether the image cuts it


def pack(layers: Iterable[tuple[str, Sequence[Feature]]]) -> bytes:
    """Packs each CRS and its features into bytes for `VectorParser`, as COCO's records are packed."""
    return marshal.dumps([(crs, [(0, *f[1:]) for f in features]) for crs, features in layers if features], 2)


@dataclass(frozen=True)
class VectorParser:
    """Reads the bytes from `pack`."""

    indices: Mapping[str, int]
    page: Page | None = None  # if the image is a page of a stack

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        objects = []
        ignored: list[str] = []
        for crs, rows in marshal.loads(file.data):
            try:
                features = self._on_this_page([Feature(*row) for row in rows], ignored)
                ground = _ground(crs, features, size, geo)
            except InputError as error:
                raise InputError.from_error(error, prefix=f"{file.where}: ") from None
            outlines = outlines_on(size, ground, features) if ground else map(_as_drawn, features)
            for feature, (rings, cut) in zip(features, outlines, strict=True):
                ignored += ["nuclei"] * feature.has_nucleus
                if rings:
                    objects.append(self._object(feature, rings, cut))
                else:
                    ignored.append("features with no area on their image")
        return ParsedLabels(Annotation(tuple(objects)), None, ignored)

    def _on_this_page(self, features: list[Feature], ignored: list[str]) -> list[Feature]:
        planes = {feature.plane for feature in features if feature.plane}
        if not planes or (self.page is None and len(planes) == 1):  # the image may be that plane, exported
            return features
        page = self.page or Page()
        numbers = {plane: page.number_of(plane) for plane in planes}
        beyond = [plane for plane in sorted(planes) if numbers[plane] is None]
        if beyond and page.stack:
            raise InputError(
                f"it has objects at z {beyond[0][0]}, t {beyond[0][1]}, which is no plane of their image",
                "use the stack that they were drawn on",
            )
        kept = [f for f in features if f.plane is None or numbers[f.plane] == page.number]
        if not page.stack:
            ignored += ["objects on other planes"] * (len(features) - len(kept))
        return kept

    def _object(self, feature: Feature, rings: tuple[Ring, ...], cut: bool) -> Object:
        extra = feature.fields
        # This is where cropctl writes what COCO, VOC and DOTA say of an object
        crowd, difficulty = (
            extra.pop(key) if type(extra.get(key)) is int and extra[key] > 0 else 0
            for key in ("iscrowd", "difficulty")
        )
        category, box = self.indices[feature.name], Box.around(rings)
        return Object(category, box, rings, crowd=bool(crowd), difficulty=difficulty, cut=cut, extra=extra)


def on_page(entry: LabelEntry, page: Page) -> LabelEntry:
    """Returns a stack's labels as those of one of its pages."""
    assert isinstance(entry.parser, VectorParser)
    return replace(entry, parser=replace(entry.parser, page=page))


def ground_of(geo: Geo, crs: str) -> Ground:
    return Ground(geo, LONGITUDE_LATITUDE if crs == DEGREES_OR_PIXELS else crs)


def _ground(crs: str, features: Sequence[Feature], size: Size, geo: Geo | None) -> Ground | None:
    """Decides what the features' coordinates mean on this image. None stands for its pixels."""
    if crs == PIXELS:
        return None
    if not (geo and geo.affine):
        if crs in (UNKNOWN, DEGREES_OR_PIXELS):
            return None
        raise InputError(
            f"its features lie on the ground, but their image {NO_TRANSFORM}",
            "give the image as a GeoTIFF or with a world file, or the features in pixels and with no `crs`",
        )
    ground = ground_of(geo, crs)
    is_on_ground = crs != UNKNOWN or any(rings for rings, _ in outlines_on(size, ground, features))
    return ground if is_on_ground else None


def outlines_on(size: Size, ground: Ground, features: Sequence[Feature]) -> Iterator[Outline]:
    """Moves features to an image's pixels. A map goes on past a scene, so to cut one there is no repair."""
    rings = (ring for feature in features for polygon in feature.polygons for ring in polygon)
    points = ground.to_pixels(np.fromiter(chain.from_iterable(rings), float).reshape(-1, 2))
    values, image = iter(points.ravel().tolist()), Box(0, 0, size[1], size[0])
    for feature in features:
        polygons = [tuple(tuple(islice(values, len(ring))) for ring in p) for p in feature.polygons]
        outer = [polygon[0] for polygon in polygons]
        if not isfinite(sum(map(sum, outer))):
            yield (), True
        elif image.holds(Box.around(outer)):
            yield _simple_rings(polygons), False
        else:
            left = _simple_rings(polygons, image)
            yield left if left and not Box.around(left).empty else (), True


def _as_drawn(feature: Feature) -> Outline:
    return _simple_rings(feature.polygons), False


def _simple_rings(polygons: Sequence[Polygon], window: Box | None = None) -> tuple[Ring, ...]:
    """Rings without holes that cover the polygons, or their part in the window."""
    rings: list[Ring] = []
    for outline, *holes in polygons:
        if not (holes or window):
            rings.append(outline)
            continue
        check_crossings([outline, *holes])
        region = region_of([outline]).difference(region_of(holes)) if holes else region_of([outline])
        rings += rings_of(clip(region, window) if window else region)
    return tuple(rings)
