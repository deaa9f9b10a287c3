"""Finds the tiles that an Aperio scanner has left without bytes. OpenSlide treats them in the same way."""

import numpy as np
from tifffile import TiffPage

from cropctl.core.types import Array


def missing_tiles(page: TiffPage) -> Array | None:
    """Returns True for each tile of no bytes, by row and column. It is None if the page has none."""
    if not (page.is_svs and page.is_tiled and 0 in page.databytecounts):
        return None
    rows = -(-page.imagelength // page.tilelength)
    columns = -(-page.imagewidth // page.tilewidth)
    if len(page.databytecounts) != rows * columns:  # it is damaged, which reading it will say
        return None
    return np.asarray(np.reshape(page.databytecounts, (rows, columns)) == 0)


def lacks_data_of(image: TiffPage, level: TiffPage) -> bool:
    """True if a reduced level has a tile of no bytes where the full size has pixels."""
    in_level = missing_tiles(level)
    if in_level is None:
        return False
    in_image = missing_tiles(image)
    if in_image is None:
        return True
    # How many tiles of the full size one of the level's spans
    down = level.tilelength * image.imagelength / level.imagelength / image.tilelength
    across = level.tilewidth * image.imagewidth / level.imagewidth / image.tilewidth
    for row, column in np.argwhere(in_level):
        rows = slice(round(row * down), round((row + 1) * down))
        columns = slice(round(column * across), round((column + 1) * across))
        if not in_image[rows, columns].all():
            return True
    return False
