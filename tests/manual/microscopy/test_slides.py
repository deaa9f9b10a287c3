"""An Aperio tile of no bytes comes from a finer level, or else is no data, as in OpenSlide."""

import numpy as np
import openslide
import pytest
import rasterio
import tifffile

from tests.support.jobs import cli, load, report
from tests.support.maps_and_slides import pyramid, write_slide

PIXELS = np.full((256, 256, 3), (200, 90, 160), np.uint8)
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def slide_without(tiles_by_level, keeps_offsets):
    write_slide("in/a.svs", pyramid(PIXELS, 2), compression="zlib")
    with tifffile.TiffFile("in/a.svs", mode="r+") as file:
        for level, tiles in tiles_by_level.items():
            for name in ["TileByteCounts"] if keeps_offsets else ["TileByteCounts", "TileOffsets"]:
                tag = file.pages[level].tags[name]
                tag.overwrite([0 if number in tiles else value for number, value in enumerate(tag.value)])


def by_openslide(level):
    with openslide.OpenSlide("in/a.svs") as slide:
        return np.asarray(slide.read_region((0, 0), level, slide.level_dimensions[level]))


@pytest.mark.parametrize("keeps_offsets", [True, False])
def test_a_reduced_tile_comes_from_a_finer_level(keeps_offsets):
    slide_without({1: [1]}, keeps_offsets)
    cli("apply", "in", "-o", "out", "--pixel-size=0.5um", "--encode=png")
    np.testing.assert_array_equal(load("out/images/a.png"), PIXELS[::2, ::2])
    np.testing.assert_array_equal(load("out/images/a.png")[2:-2, 2:-2], by_openslide(1)[2:-2, 2:-2, :3])


@pytest.mark.parametrize("keeps_offsets", [True, False])
def test_a_full_size_tile_is_no_data(keeps_offsets):
    slide_without({0: [6]}, keeps_offsets)
    cli("apply", "in", "-o", "whole", "--encode=tiff")
    with rasterio.open("whole/images/a.tif") as file:
        np.testing.assert_array_equal(file.read_masks(1), by_openslide(0)[..., 3])
    for test in ("--min-valid", "--min-tissue"):
        assert (
            report("tile", "in", "-o", test[2:], "--size=64", "--encode=jpeg", test, "50%")["samples"] == 15
        )
