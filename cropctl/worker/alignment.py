"""Checks that a mask or a pair which has the right size also lies on its image."""

from collections.abc import Mapping

import numpy as np

from cropctl.core.types import Array, Role, Size
from cropctl.dataset.sample import RasterMeta
from cropctl.geometry.provenance import Provenance
from cropctl.plan.samples import Picture

TRIMMED_PAIRS = "edges of pairs that are no whole multiple of their image"


def is_trimmed(pair: Picture, image: Picture, earlier: Provenance | None) -> bool:
    """Whether the pair loses rows or columns. `earlier` tells how a cropctl run made the image."""
    height, width = image.upright_size
    if pair.upright_size == (height * pair.scale, width * pair.scale):
        return False
    # That run trimmed the same ones before it reduced the image.
    return not (earlier and all((axis.offset, axis.scale) == (0, pair.scale) for axis in earlier.placement))


def may_be_turned_apart(picture: Picture, image: Picture) -> bool:
    """Whether only the image has an EXIF orientation, and sizes do not show that the picture is upright."""
    height, width = image.upright_size
    keeps_size = image.orientation <= 4 or height == width
    return image.orientation != 1 and picture.orientation == 1 and keeps_size


def lies_on_other_ground(
    picture: Picture, image: Picture, metas: Mapping[Role, RasterMeta], earlier: Provenance | None
) -> bool:
    ours, theirs = (meta.geo if (meta := metas.get(role)) else None for role in ("image", picture.role))
    if not (ours and ours.matrix and theirs and theirs.matrix):
        return False
    if ours.epsg and theirs.epsg and ours.epsg != theirs.epsg:
        return True
    if earlier:  # a receipt keeps the georeference of the original image
        ours = ours.placed(earlier.placement)
    height, width = image.upright_size
    pixel = np.hypot(ours.matrix[0], ours.matrix[4])
    our_corners = _corners(ours.matrix, (height, width))
    their_corners = _corners(theirs.matrix, (height * picture.scale, width * picture.scale))
    # PixelIsPoint alone makes half a pixel each way. A trimmed pair may be off by up to one more.
    allowed = 1.75 if is_trimmed(picture, image, earlier) else 0.75
    return bool(np.hypot(*(our_corners - their_corners)).max() > allowed * pixel)


def _corners(matrix: tuple[float, ...], size: Size) -> Array:
    """The x and y on the ground of three corners of a picture."""
    pixels = np.array([[0, size[1], 0], [0, 0, size[0]], [0, 0, 0], [1, 1, 1]])
    return np.asarray(np.reshape(matrix, (4, 4))[:2] @ pixels)
