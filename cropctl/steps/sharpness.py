"""How sharp an image is: the variance of its Laplacian, as OpenCV's users measure it."""

from collections.abc import Callable

import numpy as np

from cropctl.core.dtypes import opaque
from cropctl.core.types import Array, Size

BAND_PIXELS = 1 << 20
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@np.errstate(over="ignore", invalid="ignore")  # NaN and infinity are ordinary pixels
def sharpness(read_rows: Callable[[slice], Array], size: Size) -> float:
    """Reads the image band by band. Its edges are mirrored, and NaN counts for nothing."""
    height, width = size
    count, total, squares, rows = 0, 0.0, 0.0, max(BAND_PIXELS // width, 16)
    for top in range(0, height, rows):
        stop = min(top + rows, height)
        gray = _gray(read_rows(slice(max(top - 1, 0), min(stop + 1, height))))
        gray = np.pad(gray, ((int(top == 0), int(stop == height)), (1, 1)), "reflect")
        edges = gray[:-2, 1:-1] + gray[2:, 1:-1] + gray[1:-1, :-2] + gray[1:-1, 2:] - 4 * gray[1:-1, 1:-1]
        known = edges[np.isfinite(edges)].astype(np.float64)
        count, total, squares = count + known.size, total + known.sum(), squares + np.square(known).sum()
    return max(float(squares / count - (total / count) ** 2), 0.0) if count else 0.0


def _gray(pixels: Array) -> Array:
    """From 0 to 255. Floats are taken to run from 0 to 1, and integers over their whole range."""
    channels = pixels.shape[2]
    weights = _LUMA if channels in (3, 4) else np.ones(channels if channels > 4 else 1, np.float32)
    gray: Array = np.einsum(
        "ijk,k->ij", pixels[..., : len(weights)].astype(np.float32), weights / weights.sum()
    )
    return gray.round() if pixels.dtype == np.uint8 else gray * np.float32(255 / opaque(pixels.dtype))
