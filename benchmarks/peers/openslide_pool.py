"""Tiles a slide as pathology scripts do: a tissue mask from a thumbnail, then OpenSlide in each process."""

import os
import sys
from functools import cache, partial
from multiprocessing import Pool
from pathlib import Path

import numpy as np
from openslide import OpenSlide
from PIL import Image

opened = cache(OpenSlide)


def tissue_corners(path: str, side: int) -> list[tuple[int, int]]:
    """The (left, top) of each square that is at least half tissue."""
    with OpenSlide(path) as slide:
        level, (width, height) = slide.level_count - 1, slide.dimensions
        small = slide.read_region((0, 0), level, slide.level_dimensions[level]).convert("RGB")
        step = round(side / slide.level_downsamples[level])
    stained = np.asarray(small.convert("HSV").getchannel("S")) > 8
    return [
        (x * side, y * side)
        for y in range(height // side)
        for x in range(width // side)
        if stained[y * step : (y + 1) * step, x * step : (x + 1) * step].mean() >= 0.5
    ]


def save_tile(path: str, output: Path, size: int, quality: int, corner: tuple[int, int]) -> None:
    region = opened(path).read_region(corner, 0, (2 * size, 2 * size)).convert("RGB")
    tile = region.resize((size, size), Image.Resampling.BILINEAR)
    tile.save(output / f"y{corner[1] // 2:05}_x{corner[0] // 2:05}.jpg", quality=quality)


if __name__ == "__main__":
    source, folder, size, quality = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4])
    folder.mkdir()
    with Pool(len(os.sched_getaffinity(0))) as pool:
        pool.map(partial(save_tile, source, folder, size, quality), tissue_corners(source, 2 * size), 32)
