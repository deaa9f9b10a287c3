"""Notices a mask or a pair that has the right size, but may not lie on its image."""

from collections.abc import Mapping

import numpy as np

from cropctl.core.types import Array, Role, Size
from cropctl.core.warnings import WarningKind
from cropctl.dataset.sample import RasterMeta
from cropctl.geometry.provenance import Provenance
from cropctl.plan.samples import Picture

OTHER_GROUND = WarningKind(
    "other_ground",
    "a mask or pair is laid on its image, although its georeference puts it elsewhere; "
    "warp it onto the image's grid first, as gdalwarp does",
)
PAIR_GRIDS = WarningKind(
    "pair_grids_differ",
    "a pair is not a whole multiple of its image and is trimmed, so their grids differ if the image was "
    "made by resizing it; crop the pair to a multiple of the scale, and make the image from that",
)


def misalignment(
    picture: Picture, image: Picture, metas: Mapping[Role, RasterMeta], earlier: Provenance | None
) -> WarningKind | None:
    """Compares a mask or a pair with its image. `earlier` tells how a cropctl run made that image."""
    size = image.upright_size
    if picture.upright_size != (size[0] * picture.scale, size[1] * picture.scale):
        exact = earlier and all((axis.offset, axis.scale) == (0, picture.scale) for axis in earlier.placement)
        return None if exact else PAIR_GRIDS
    ours, theirs = (meta.geo if (meta := metas.get(role)) else None for role in ("image", picture.role))
    if not (ours and ours.matrix and theirs and theirs.matrix):
        return None
    if ours.epsg and theirs.epsg and ours.epsg != theirs.epsg:
        return OTHER_GROUND
    if earlier:  # a receipt keeps the georeference of the original image
        ours = ours.placed(earlier.placement)
    pixel = np.hypot(ours.matrix[0], ours.matrix[4])
    apart = np.hypot(*(_corners(ours.matrix, size) - _corners(theirs.matrix, picture.upright_size)))
    # PixelIsPoint alone makes half a pixel each way.
    return OTHER_GROUND if apart.max() > 0.75 * pixel else None


def _corners(matrix: tuple[float, ...], size: Size) -> Array:
    """The x and y on the ground of three corners of a picture."""
    pixels = np.array([[0, size[1], 0], [0, 0, size[0]], [0, 0, 0], [1, 1, 1]])
    return np.asarray(np.reshape(matrix, (4, 4))[:2] @ pixels)
