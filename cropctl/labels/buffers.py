"""`input.labels.buffer`: widens lines and points into polygons."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from cropctl.core.types import PixelSize
from cropctl.core.values import metres
from cropctl.labels.box import Ring

if TYPE_CHECKING:
    from cropctl.labels.polygons import Region

Line = Ring  # x, y, x, y and so on, but it is not closed. A point is a line with one vertex
Radius = tuple[float, float]  # in pixels, along x and y. These differ where pixels are oblong on the ground

_SEGMENTS_IN_QUARTER_CIRCLE = 16


def radius_in_pixels(buffer: float | str, pixel_size: PixelSize | None) -> Radius | None:
    """Converts `buffer`, which is pixels or a length. Returns None for a length with no pixel size."""
    if not isinstance(buffer, str):
        return buffer, buffer
    if not pixel_size:
        return None
    height, width = pixel_size
    return metres(buffer) / width, metres(buffer) / height


def widened(lines: Sequence[Line], radius: Radius) -> "Region":
    """Returns all that lies within the radius of these lines, so ends and corners are round."""
    import shapely

    parts: list[Region] = []
    for line in lines:
        points = np.reshape(line, (-1, 2)) / radius  # on this scale the radius is 1 in every direction
        parts.append(shapely.LineString(points) if len(points) > 1 else shapely.Point(points[0]))
    region = shapely.buffer(shapely.GeometryCollection(parts), 1, quad_segs=_SEGMENTS_IN_QUARTER_CIRCLE)
    return shapely.transform(region, lambda points: (points * radius).round(6))
