import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.features
from affine import Affine
from PIL import Image

from tests.support.jobs import cli, load, noise, save
from tests.support.maps_and_slides import corners, predict, read_map, write_map

TILE = "tile", "in", "-o", "tiles", "--size"
UNTILE = "untile", "tiles", "-o", "out", "--predictions", "predicted"


def with_gap(height=40, width=56):
    pixels = noise(height, width) | 1
    pixels[: height // 3, : width // 2] = 0
    return pixels, pixels.any(axis=2)


@pytest.mark.parametrize("kind", ["nodata", "mask", "alpha"])
def test_an_internal_mask_marks_the_sources_nodata(kind):
    pixels, valid = with_gap()
    if kind == "alpha":
        write_map("in/a.tif", np.dstack([pixels, valid * np.uint8(255)]), photometric="RGB", alpha="YES")
    else:
        write_map("in/a.tif", pixels, **{"nodata": 0} if kind == "nodata" else {"valid": valid})
    cli(*TILE, 16, "--overlap", 4, "--min-valid", "1%")
    predict("tiles", "predicted", lambda tile: np.float32(tile[..., :3]))
    cli(*UNTILE, "--argmax", "--strict")
    with rasterio.open("out/predictions/a.tif") as file:
        np.testing.assert_array_equal(file.read(1), pixels.argmax(axis=2))
        np.testing.assert_array_equal(file.read_masks(1) > 0, valid)
        assert file.nodata is None


def test_a_large_map_is_tiled_and_has_overviews():
    pixels, valid = with_gap(700, 1100)
    write_map("in/a.tif", pixels, nodata=0)
    cli(*TILE, 512)
    predict("tiles", "predicted", np.float32)
    cli(*UNTILE, "--argmax", "--palette")
    with rasterio.open("out/predictions/a.tif") as file:
        assert (file.profile["tiled"], file.overviews(1)) == (True, [2, 4, 8])
        assert len({file.colormap(1)[n] for n in range(256)}) == 256
    with rasterio.open("out/predictions/a.tif", overview_level=1) as file:
        np.testing.assert_array_equal(file.read(1), pixels.argmax(axis=2)[::4, ::4])
        np.testing.assert_array_equal(file.read_masks(1) > 0, valid[::4, ::4])
    cli("apply", "out/predictions/a.tif", "-o", "again", "--strict")


def test_the_palette_is_the_masks_own():
    pixels = save("in/a.png", noise(20, 20))
    (mask := Image.fromarray(noise(20, 20, 0) % 3)).putpalette(colors := [9, 9, 9, 200, 0, 50, 1, 2, 3])
    save("masks/a.png", mask)
    cli(*TILE, 16, "--masks", "masks")
    predict("tiles", "predicted", np.float32)
    assert "add --argmax" in cli(*UNTILE, "--palette", status=2).stderr
    cli(*UNTILE, "--argmax", "--palette")
    with Image.open("out/predictions/a.png") as result:
        assert result.getpalette()[:9] == colors
        np.testing.assert_array_equal(result, pixels.argmax(axis=2))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("scale", "threshold"), [(np.float32(1 / 255), 0.5), (np.uint8(1), 127.5)])
def test_a_threshold_follows_the_blend(channels, scale, threshold):
    pixels = save("in/a.png", noise(30, 40))
    cli(*TILE, 16, "--overlap", 6)
    predict("tiles", "predicted", lambda tile: tile[..., :channels] * scale)
    cli(*UNTILE, "--threshold", threshold, "--encode", "npy")
    np.testing.assert_array_equal(np.atleast_3d(load("out/predictions/a.npy")), pixels[..., :channels] > 127)


def test_a_gap_is_not_above_a_negative_threshold():
    write_map("in/a.tif", with_gap(48, 32)[0], nodata=0)
    cli(*TILE, 16, "--min-valid", "1%")
    predict("tiles", "predicted", lambda tile: np.float32(tile[..., :1]))
    cli(*UNTILE, "--threshold", -1)
    np.testing.assert_array_equal(read_map("out/predictions/a.tif")[0][..., 0], with_gap(48, 32)[1])


@pytest.mark.parametrize("step", [1, 4])
@pytest.mark.parametrize("channels_first", [False, True])
def test_predictions_may_be_smaller_or_channels_first(step, channels_first):
    classes = (noise(8, 12, 0) % 3).repeat(8, 0).repeat(8, 1)
    save("in/a.png", classes)
    cli(*TILE, 32, "--overlap", 8)
    axes = (2, 0, 1) if channels_first else (0, 1, 2)
    predict("tiles", "predicted", lambda tile: np.eye(3, dtype="f")[tile[::step, ::step, 0]].transpose(axes))
    cli(*UNTILE, "--argmax", "--strict")
    result = load("out/predictions/a.png")
    assert result.shape == classes.shape
    np.testing.assert_array_equal(result[3::8, 3::8], classes[3::8, 3::8])


def test_smaller_class_ids_are_not_blended():
    classes = save("in/a.png", (noise(8, 12, 0) % 3 * 9).repeat(4, 0).repeat(4, 1))
    cli(*TILE, 16)
    predict("tiles", "predicted", lambda tile: tile[::4, ::4, 0])
    cli(*UNTILE)
    np.testing.assert_array_equal(load("out/predictions/a.png"), classes)


def test_a_map_is_traced_into_polygons():
    classes = np.zeros((40, 50, 1), np.uint8)
    classes[5:30, 8:40], classes[12:18, 14:20], classes[33:, 45:] = 1, 0, 2
    write_map("in/a.tif", classes, 0.5)
    cli(*TILE, 16)
    predict("tiles", "predicted", lambda tile: np.eye(3, dtype="f")[tile[..., 0]])
    cli(*UNTILE, "--argmax", "--labels-to", "geojson", "--classes", "roof,pool", "--strict")
    (path,) = Path("out").rglob("*.geojson")
    collection, (result, profile) = json.loads(path.read_text()), read_map("out/predictions/a.tif")
    ids = {"roof": 1, "pool": 2}
    shapes = [(own["geometry"], ids[own["properties"]["class"]]) for own in collection["features"]]
    burnt = rasterio.features.rasterize(shapes, classes.shape[:2], transform=profile["transform"])
    np.testing.assert_array_equal(burnt, classes[..., 0])
    np.testing.assert_array_equal(result, classes)


def test_a_scene_is_split_by_region_and_comes_back_whole():
    pixels = write_map("in/a.tif", noise(128, 128))
    cli(*TILE, 16, "--split", "train=50%,val=50%", "--split-by", "region=32")
    cli("untile", "tiles", "-o", "out", "--strict")
    (path,) = Path("out").rglob("a.tif")
    np.testing.assert_array_equal(read_map(path)[0], pixels)


def real_maps(corpus):
    return [*(corpus / "data/maps").rglob("*.tif"), *(corpus / "data/formats/geotiff").iterdir()]


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_rasterio_agrees_on_real_tiles_and_predictions(corpus):
    for path in [*real_maps(corpus), corpus / "data/maps/bogota.jp2", corpus / "data/maps/bw_sample.jpg"]:
        for folder in ("tiles", "predicted", "out"):
            shutil.rmtree(folder, ignore_errors=True)
        cli("tile", path, "-o", "tiles", "--size", 400, "--edge", "partial", "--encode", "tiff")
        predict("tiles", "predicted", lambda tile: np.float32(tile[..., :1]))
        cli(*UNTILE)
        with rasterio.open(path) as source, rasterio.open(f"out/predictions/{path.stem}.tif") as result:
            first_band = np.zeros(source.shape, np.float32)
            for key, (top, left) in corners("tiles").items():
                with rasterio.open(f"tiles/images/{key}.tif") as tile:
                    window = (top, top + tile.height), (left, left + tile.width)
                    first_band[top : top + 400, left : left + 400] = tile.read(1)
                    assert_same_place(tile, source, Affine.translation(left, top))
                    assert repr(tile.nodata) == repr(source.nodata)
                    assert_same_values(tile.read(), source, window)
            assert_same_place(result, source, Affine.identity())
            np.testing.assert_array_equal(result.read(1), first_band)
            np.testing.assert_array_equal(result.dataset_mask() > 0, source.dataset_mask() > 0)
            assert bool(result.overviews(1)) == (max(source.shape) > 512 and not source.transform.is_identity)


def assert_same_place(result, source, shift):
    assert result.crs == source.crs
    if not source.transform.is_identity:
        np.testing.assert_allclose(result.transform, source.transform @ shift, rtol=1e-12)


def assert_same_values(pixels, source, window):
    expected = source.read(window=window)
    if source.colorinterp[0].name == "palette":  # an image's palette is applied
        colors = np.array([source.colormap(1)[n][:3] for n in range(256)])
        expected = np.moveaxis(colors[expected[0]], 2, 0)
    if source.driver == "JPEG" or source.profile.get("compress") == "jpeg":  # whose decoders differ a little
        assert np.abs(np.float64(pixels) - expected).mean() < 1
    else:
        np.testing.assert_array_equal(pixels, expected)
