"""Masks and pairs on another grid, or in another CRS, against rasterio's own `reproject`."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
from rasterio.warp import Resampling, reproject, transform

import cropctl
from cropctl.core import extras
from cropctl.images import warping
from cropctl.job.worker import regridding
from cropctl.sources.masks import survey
from tests.support.jobs import cli, noise, report
from tests.support.maps_and_slides import UTM, corners, read_map, write_map

CORNER = 700_000, 6_000_000  # far from the zone's meridian, so that its grid is turned against others


def scene(name="a", corner=CORNER):
    return write_map(f"scenes/{name}.tif", noise(300, 340), 10, corner=corner)


def corner_in(crs, east, north):
    (x,), (y,) = transform(UTM, crs, [CORNER[0] + east], [CORNER[1] + north])
    return x, y


def reprojected(path, onto, gap, resampling=Resampling.nearest):
    with rasterio.open(path) as file, rasterio.open(onto) as grid:
        warped = np.full((file.count, *grid.shape), gap, file.dtypes[0])
        bands = rasterio.band(file, list(file.indexes))
        target = {"dst_transform": grid.transform, "dst_crs": grid.crs, "dst_nodata": gap}
        reproject(bands, warped, resampling=resampling, **target)
    return np.moveaxis(warped, 0, 2)


# Its CRS, the size of its pixels, its side, and its corner's distance from the scene's
GRIDS = {
    "coarser": (UTM, 30, 130, (-95, 65)),
    "finer, and covering a part": (UTM, 3.7, 500, (803, -411)),
    "of the same size, shifted": (UTM, 10, (300, 340), (37, -18)),
    "in degrees": ("EPSG:4326", 0.00025, 200, (-300, 300)),
    "in the next zone": ("EPSG:32634", 17, 240, (-300, 300)),
}


@pytest.mark.parametrize("by_window", [False, True])
@pytest.mark.parametrize("grid", GRIDS)
def test_masks_equal_reproject(grid, by_window, monkeypatch):
    if by_window:
        monkeypatch.setattr(regridding, "WHOLE_BYTES", 0)
    crs, size, side, offset = GRIDS[grid]
    scene()
    classes = noise(*np.broadcast_to(side, 2), 1) % 5
    write_map("masks/a.tif", classes, size, crs, corner=corner_in(crs, *offset))
    cli("tile", "scenes", "--masks", "masks", "-o", "out", "--size", 128, "--overlap", 20)
    expected = reprojected("masks/a.tif", "scenes/a.tif", 255)
    for key, (top, left) in corners("out").items():
        pixels, profile = read_map(f"out/masks/{key}.tif")
        np.testing.assert_array_equal(pixels, expected[top : top + 128, left : left + 128])
        assert profile["transform"] == read_map(f"out/images/{key}.tif")[1]["transform"]
        assert profile["crs"] == UTM


def test_a_far_finer_mask_is_warped_in_small_blocks(monkeypatch):
    monkeypatch.setattr(warping, "_MOST_SOURCE_PIXELS", 20_000)
    scene()
    write_map("masks/a.tif", noise(1000, 1100, 1) % 5, 3.3, corner=corner_in(UTM, -11.2, 7.9))
    cli("apply", "scenes", "--masks", "masks", "-o", "out")
    np.testing.assert_array_equal(
        read_map("out/masks/a.tif")[0], reprojected("masks/a.tif", "scenes/a.tif", 255)
    )


@pytest.mark.parametrize("more", ["", ",0=255", ",other=0"])
def test_one_land_cover_serves_every_scene_and_its_gaps_are_not_mapped(more):
    scene("a")
    scene("b", (CORNER[0] + 2500, CORNER[1] - 900))
    write_map("cover.tif", noise(150, 150, 1) % 4 * 10, 30, corner=CORNER, nodata=0)
    options = "--masks", "cover.tif", "--mask-map", "10=0,20=1,30=2" + more, "--mask-fill", 99
    cli("apply", "scenes", *options, "-o", "out")
    for name in "ab":
        values = reprojected("cover.tif", f"scenes/{name}.tif", 0)
        expected = np.where(values == 0, 99, values // 10 - 1)
        np.testing.assert_array_equal(read_map(f"out/masks/{name}.tif")[0], expected)


def test_a_land_cover_among_the_scenes_hides_none_of_them():
    scene("north/a")
    scene("south/b")
    write_map("scenes/south/cover.tif", noise(150, 150, 1) % 4, 30, corner=CORNER)
    cli("apply", "scenes", "--masks", "scenes/south/cover.tif", "-o", "out")
    assert [sample.key for sample in cropctl.Dataset("out")] == ["north/a", "south/b"]


def test_the_gap_in_a_mosaic_of_masks_is_ignored():
    scene()
    sources = ""
    for name, left in ("west", 0), ("east", 100):
        write_map(f"{name}.tif", np.ones((150, 50, 1), np.uint8), 30)
        sources += (
            f'<SimpleSource><SourceFilename relativeToVRT="1">{name}.tif</SourceFilename>'
            '<SrcRect xOff="0" yOff="0" xSize="50" ySize="150"/>'
            f'<DstRect xOff="{left}" yOff="0" xSize="50" ySize="150"/></SimpleSource>'
        )
    Path("cover.vrt").write_text(
        f'<VRTDataset rasterXSize="150" rasterYSize="150"><SRS>{UTM}</SRS>'
        f"<GeoTransform>{CORNER[0]},30,0,{CORNER[1]},0,-30</GeoTransform>"
        f'<VRTRasterBand dataType="Byte" band="1">{sources}</VRTRasterBand></VRTDataset>'
    )
    cli("apply", "scenes", "--masks", "cover.vrt", "-o", "out")
    expected = np.ones((300, 340, 1))
    expected[:, 150:300] = 255
    np.testing.assert_array_equal(read_map("out/masks/a.tif")[0], expected)


def test_ground_that_a_mask_does_not_cover_is_not_background():
    scene()
    write_map("masks/a.tif", noise(50, 50, 1) % 2, 30, corner=CORNER)
    cli("apply", "scenes", "--masks", "masks", "-o", "out")
    np.testing.assert_array_equal(
        read_map("out/masks/a.tif")[0], reprojected("masks/a.tif", "scenes/a.tif", 255)
    )


@pytest.mark.parametrize(("classes", "zero_becomes"), [(2, 0), (4, 255)])
def test_nodata_of_0_is_ignored_unless_it_is_the_background_of_one_class(classes, zero_becomes):
    scene()
    values = noise(50, 50, 1) % classes
    write_map("masks/a.tif", values, 30, corner=CORNER, nodata=0)
    cli("apply", "scenes", "--masks", "masks", "-o", "out")
    expected = np.full((300, 340, 1), 255)
    expected[:150, :150] = np.where(values == 0, zero_becomes, values).repeat(3, axis=0).repeat(3, axis=1)
    np.testing.assert_array_equal(read_map("out/masks/a.tif")[0], expected)


def test_gaps_that_the_survey_has_not_met_ask_for_a_value(monkeypatch):
    monkeypatch.setattr(survey, "leaves_gaps", lambda *_: False)
    scene()
    write_map("masks/a.tif", noise(50, 50, 1) % 2, 30, corner=CORNER)
    command = "tile", "scenes", "--masks", "masks", "--size", 128, "-o", "out"
    assert "`--mask-fill 255`" in cli(*command, status=2).stderr


def test_a_mask_whose_class_is_255_needs_a_map_only_if_it_has_gaps():
    scene()
    write_map("masks/a.tif", noise(50, 50, 1) % 2 * 255, 30, corner=CORNER)
    assert "--mask-map" in cli("apply", "scenes", "--masks", "masks", "-o", "out", status=2).stderr
    write_map("masks/a.tif", noise(150, 150, 1) % 2 * 255, 30, corner=CORNER)
    cli("apply", "scenes", "--masks", "masks", "-o", "out")
    np.testing.assert_array_equal(
        read_map("out/masks/a.tif")[0], reprojected("masks/a.tif", "scenes/a.tif", 7)
    )


def test_a_mask_is_warped_onto_stored_tiles():
    scene()
    write_map("cover.tif", noise(150, 150, 1) % 4, 30, corner=CORNER)
    cli("tile", "scenes", "-o", "tiles", "--size", 200)
    cli("apply", "tiles", "--masks", "cover.tif", "-o", "out")
    for key in corners("out"):
        expected = reprojected("cover.tif", f"tiles/images/{key}.tif", 255)
        np.testing.assert_array_equal(read_map(f"out/masks/{key}.tif")[0], expected)


@pytest.mark.parametrize("nodata", [None, 0])
def test_pairs_are_interpolated_and_their_gaps_are_marked(nodata):
    scene()
    crs = "EPSG:32634"
    later = noise(200, 200, dtype=np.uint16) | 1
    write_map("later/a.tif", later, 14, crs, corner=corner_in(crs, 500, 100), nodata=nodata)
    cli("apply", "scenes", "--pairs", "later", "-o", "out")
    expected = reprojected("later/a.tif", "scenes/a.tif", 0, Resampling.bilinear)
    with rasterio.open("out/pairs/a.tif") as file:
        np.testing.assert_allclose(np.moveaxis(file.read(), 0, 2), expected, atol=1)
        np.testing.assert_array_equal(file.dataset_mask() > 0, expected.any(axis=2))
    assert 0.3 < expected.any(axis=2).mean() < 0.9


def test_a_pair_that_is_shifted_by_whole_pixels_keeps_its_values():
    scene()
    later = write_map("later/a.tif", noise(320, 360, seed=1), 10, corner=corner_in(UTM, -50, 70))
    cli("apply", "scenes", "--pairs", "later", "-o", "out", "--format", "npy")
    np.testing.assert_array_equal(cropctl.Dataset("out")[0].pair, later[7:307, 5:345])


def test_a_mask_of_other_ground_fails():
    scene()
    write_map("masks/a.tif", noise(50, 50, 1) % 5, 30, corner=corner_in(UTM, 90_000, 0))
    (failure,) = report("apply", "scenes", "--masks", "masks", "-o", "out", status=1)["failed"]
    assert "scenes/a.tif and masks/a.tif do not overlap" in failure["error"]


def test_without_the_extra(monkeypatch):
    scene()
    write_map("masks/a.tif", noise(150, 150, 1) % 5, 30, corner=CORNER)
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    assert 'pip install ".[geo]"' in cli("apply", "scenes", "--masks", "masks", "-o", "out", status=2).stderr
