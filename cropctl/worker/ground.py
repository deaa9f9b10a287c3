"""Where a sample lies on the ground that its scene shares with others."""

from cropctl.geometry.provenance import Provenance
from cropctl.sources.splits.footprints import MARGIN, SharedGround, rectangle

Interval = tuple[float, float]


def intervals_in_source(provenance: Provenance) -> tuple[Interval, Interval]:
    """The rows and the columns of its scene that a sample shows."""
    intervals = []
    for axis, length in zip(sorted(provenance.placement), provenance.source_size, strict=True):
        low, high = axis.source_interval
        intervals.append((max(low, 0), min(high, length)))
    return intervals[0], intervals[1]


def intervals_in_anchor(provenance: Provenance, ground: SharedGround) -> tuple[Interval, Interval]:
    """As `intervals_in_source`, but on the anchor's grid, which goes on past the anchor's edges."""
    assert ground.anchor
    (top, bottom), (left, right) = intervals_in_source(provenance)
    outline = rectangle(left, top, right, bottom, bends=ground.footprint.crs != ground.anchor.crs)
    points = ground.footprint.to_pixels_of(ground.anchor, outline)
    if not points.size:  # it shows only space, beside a satellite's view of the Earth
        return (top, bottom), (left, right)
    (left, top), (right, bottom) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
    return (top, bottom), (left, right)


def touches_held_out(provenance: Provenance, ground: SharedGround) -> bool:
    import shapely

    (top, bottom), (left, right) = intervals_in_source(provenance)
    inner = left + MARGIN, top + MARGIN, right - MARGIN, bottom - MARGIN
    for other in ground.held_out:
        outline = rectangle(*inner, bends=ground.footprint.crs != other.crs)
        sample = shapely.MultiPoint(ground.footprint.to_pixels_of(other, outline)).convex_hull
        if sample.intersects(shapely.Polygon(other.outline(MARGIN, bends=False))):
            return True
    return False
