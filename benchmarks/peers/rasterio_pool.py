"""Tiles a scene's band files as remote-sensing scripts do: each process reads windows with rasterio."""

import os
import sys
from functools import cache, partial
from multiprocessing import Pool
from pathlib import Path

import numpy as np
import rasterio
from rasterio.windows import Window

opened = cache(rasterio.open)


def save_tile(paths: list[str], output: Path, size: int, corner: tuple[int, int]) -> None:
    top, left = corner
    grid = opened(paths[0])
    bands = []
    for path in paths:
        file = opened(path)
        share = file.width / grid.width
        window = Window(left * share, top * share, size * share, size * share)
        bands.append(file.read(1, window=window, out_shape=(size, size)))
    profile = {
        "crs": grid.crs,
        "transform": grid.window_transform(Window(left, top, size, size)),
        "dtype": grid.dtypes[0],
        "nodata": grid.nodata,
        "compress": "deflate",
        "predictor": 2,
        "zlevel": 1,
    }
    name = f"y{top:05}_x{left:05}.tif"
    with rasterio.open(output / name, "w", "GTiff", size, size, len(paths), **profile) as tile:
        tile.write(np.stack(bands))


if __name__ == "__main__":
    folder, size, paths = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
    folder.mkdir()
    with rasterio.open(paths[0]) as scene:
        starts = [*range(0, scene.width - size, size), scene.width - size]
    corners = [(top, left) for top in starts for left in starts]
    with Pool(len(os.sched_getaffinity(0))) as pool:
        # Runs of two rows, so that a process decodes each block of 1024 once.
        pool.map(partial(save_tile, paths, folder, size), corners, 2 * len(starts))
