"""Makes maps and slides with rasterio and tifffile, and reads results with the same."""

from pathlib import Path

import numpy as np
import rasterio
import tifffile
from affine import Affine
from PIL import Image

from tests.support.jobs import records

UTM = "EPSG:32633"


def write_map(path, pixels, size=1.0, crs=UTM, valid=None, overviews=(), corner=(1000, 80), **profile):
    """`pixels` are (H, W, C), and `size` is a pixel's, in the unit of the CRS."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    height, width, count = pixels.shape
    across, down = size if isinstance(size, tuple) else (size, size)
    transform = Affine(across, 0, corner[0], 0, -down, corner[1])
    with rasterio.open(
        path, "w", "GTiff", width, height, count, crs, transform, pixels.dtype, **profile
    ) as file:
        file.write(np.moveaxis(pixels, 2, 0))
        if valid is not None:
            file.write_mask(valid)
        if overviews:
            file.build_overviews(list(overviews), rasterio.enums.Resampling.average)
    return pixels


def read_map(path):
    with rasterio.open(path) as file:
        return np.moveaxis(file.read(), 0, 2), file.profile


def write_slide(path, levels, mpp=0.25, **options):
    """An Aperio file. `levels` start with the full size."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    description = f"Aperio Image Library\n|AppMag = 40|MPP = {mpp}"
    with tifffile.TiffWriter(path) as writer:
        for level in levels:
            writer.write(level, tile=(64, 64), description=description, metadata=None, **options)


def pyramid(pixels, *factors):
    return [pixels, *(np.asarray(Image.fromarray(pixels).reduce(factor)) for factor in factors)]


def psnr(first, second):
    return 10 * np.log10(255**2 / np.mean((np.float64(first) - second) ** 2))


def corners(output):
    """The (top, left) of each tile, by its key."""
    return {r["key"]: tuple(int(part[1:]) for part in r["key"].split("_")[-2:]) for r in records(output)}


def predict(tiles, folder, model):
    """Saves what `model` makes of each tile's (H, W, C) pixels."""
    Path(folder).mkdir(exist_ok=True)
    for path in Path(tiles, "images").iterdir():
        pixels = tifffile.imread(path) if path.suffix == ".tif" else np.asarray(Image.open(path))
        np.save(Path(folder, path.stem), model(np.atleast_3d(pixels)))
