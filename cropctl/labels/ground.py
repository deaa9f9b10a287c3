"""Converts coordinates on the ground to an image's pixels. Only a change of CRS needs pyproj."""

from functools import lru_cache
from typing import Any

import numpy as np

from cropctl.core.extras import require
from cropctl.core.types import Array, Size
from cropctl.errors import InputError, PipelineError
from cropctl.images.crs import crs_of
from cropctl.images.geo import Geo
from cropctl.labels.box import Box
from cropctl.labels.text import show

LONGITUDE_LATITUDE = "EPSG:4326"  # with the longitude first, as in every file that is read here


class Ground:
    """An image that has a transform, seen from the CRS of some labels.

    `crs` is anything that PROJ reads. If it is empty, or the image names no CRS, both are taken to be in
    one CRS.
    """

    def __init__(self, geo: Geo, crs: str) -> None:
        self._matrix = np.reshape(geo.affine, (2, 3))
        self._transformer = None
        image_crs = crs_of(geo) if crs else ""
        if image_crs and image_crs != crs:
            self._transformer = _transformer(crs, image_crs)

    def to_pixels(self, points: Array) -> Array:
        """Converts rows of x and y. A point that the image's CRS has no place for is not finite."""
        if self._transformer:
            points = np.stack(self._transformer.transform(*points.T), axis=1)
        with np.errstate(invalid="ignore"):
            pixels = (points - self._matrix[:, 2]) @ np.linalg.inv(self._matrix[:, :2]).T
        return np.asarray(pixels.round(6) + 0.0)  # adding 0.0 clears a -0.0

    def bounds(self, size: Size) -> list[Box]:
        """Boxes in the labels' CRS that cover the image: one, or one on each side of the antimeridian."""
        height, width = size
        margin = 0.01 * max(size)  # a straight edge bends in another CRS
        corners = np.reshape(Box(-margin, -margin, width + margin, height + margin).corners, (4, 2))
        box = Box.around([(corners @ self._matrix[:, :2].T + self._matrix[:, 2]).ravel().tolist()])
        if self._transformer:
            box = Box(*self._transformer.transform_bounds(*box, direction="INVERSE"))
        return [box] if box.x0 <= box.x1 else [box._replace(x1=180), box._replace(x0=-180)]


@lru_cache(maxsize=64)
def _transformer(source: str, target: str) -> Any:
    name = "longitude and latitude" if source == LONGITUDE_LATITUDE else show(source)
    target_name = target if target.startswith("EPSG:") else "CRS"
    try:
        require("geo", f"moving labels from {name} to the image's {target_name}")
    except PipelineError as error:
        raise InputError(f"{error}, or convert them, as `ogr2ogr -t_srs {target} OUT IN` does") from None
    from pyproj import Transformer
    from pyproj.exceptions import ProjError

    try:
        return Transformer.from_crs(source, target, always_xy=True)
    except ProjError:
        raise InputError(
            f"no way is known from the CRS {name} to the image's {target_name}", "correct the labels' CRS"
        ) from None
