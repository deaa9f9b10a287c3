"""One image from several files, by `{band}`."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from rasterio.warp import reproject

import cropctl
from cropctl.job.worker import joined_bands
from cropctl.sources import picture_files
from tests.support.jobs import cli, load, noise, records, report, save
from tests.support.maps_and_slides import corners, read_map, write_map
from tests.support.stops import chosen, offered

BANDS = "--name", "{stem}_{band}"


def band(size, seed, dtype=np.uint16):
    return noise(size, size, 1, dtype, seed) | 1


def sentinel(stem="scenes/a", seed=0, **profile):
    """Writes three bands of 10 m and one of 20 m. Returns them all at 10 m, by name."""
    bands = {}
    for number, name in enumerate(("B02", "B03", "B04")):
        bands[name] = write_map(f"{stem}_{name}.tif", band(96, seed + number), 10, **profile)
    coarse = write_map(f"{stem}_B11.tif", band(48, seed + 9), 20, **profile)
    return bands | {"B11": coarse.repeat(2, axis=0).repeat(2, axis=1)}


def descriptions(path):
    with rasterio.open(path) as file:
        return file.descriptions


@pytest.mark.parametrize("by_window", [False, True])
def test_tiles_have_the_bands_on_the_finest_grid(by_window, monkeypatch):
    if by_window:
        monkeypatch.setattr(joined_bands, "WHOLE_BYTES", 0)
    bands = sentinel(nodata=0, tiled=True, blockxsize=32, blockysize=32)
    order = ["B11", "B04", "B02"]
    cli("tile", "scenes", *BANDS, "--bands", ",".join(order), "-o", "tiles", "--size", 41, "--overlap", 6)
    expected = np.concatenate([bands[name] for name in order], axis=2)
    assert len(corners("tiles")) == 9
    for key, (top, left) in corners("tiles").items():
        pixels, profile = read_map(f"tiles/images/{key}.tif")
        np.testing.assert_array_equal(pixels, expected[top : top + 41, left : left + 41])
        assert profile["transform"][:6] == (10, 0, 1000 + 10 * left, 0, -10, 80 - 10 * top)
        assert (profile["nodata"], descriptions(f"tiles/images/{key}.tif")) == (0, tuple(order))
    cli("untile", "tiles", "-o", "whole")
    np.testing.assert_array_equal(read_map("whole/images/a.tif")[0], expected)


def test_bands_come_in_natural_order_and_a_fourth_is_no_alpha():
    names = ["B2", "B8", "B8A", "B10"]
    planes = [save(f"in/a_{name}.png", noise(20, 20, 0, seed=seed)) for seed, name in enumerate(names)]
    cli("apply", "in", *BANDS, "-o", "out", "--encode", "keep")
    np.testing.assert_array_equal(tifffile.imread("out/images/a.tif"), np.stack(planes, axis=2))
    with pytest.warns(rasterio.errors.NotGeoreferencedWarning):
        assert descriptions("out/images/a.tif") == tuple(names)


GUID = "07447158-AC76-4844-8431-E6A954BD117"
LEVEL_2A = "S2.SAFE/GRANULE/L2A/IMG_DATA/R{1}m/T33UUP_2020_{0}_{1}m.tif"
LAYOUTS = {
    "Sentinel-2": ([f"T33UUP_2020_{name}.tif" for name in ("B02", "B8A", "B11")], [], "T33UUP_2020"),
    "with a preview": (["a_B02.tif", "a_B03.tif"], ["a_TCI.tif"], "a"),
    "level 2A": (
        [LEVEL_2A.format(*each) for each in (("B02", 10), ("B03", 10), ("B11", 20))],
        [LEVEL_2A.format(*each) for each in (("B02", 20), ("B03", 20), ("SCL", 20), ("B11", 60))]
        + [f"S2.SAFE/GRANULE/L2A/QI_DATA/MSK_DETFOO_{name}.tif" for name in ("B02", "B03", "B11")],
        "S2.SAFE/GRANULE/L2A/IMG_DATA/T33UUP_2020",
    ),
    "a folder a scene": (["a/B02.tif", "a/B03.tif"], [], "a"),
    "Landsat": (["LC08_SR_B1.TIF", "LC08_SR_B2.TIF"], ["LC08_QA_PIXEL.TIF"], "LC08_SR"),
    "Harmony": ([f"r01c01f01p01-ch{n}sk1fk1fl1.tiff" for n in (1, 2, 3)], [], "r01c01f01p01"),
    "ImageXpress": (
        [f"Week1_B02_s1_w{n}{GUID}{n}.tif" for n in (1, 2, 4)],
        [f"Week1_B02_s1_w{n}_thumb{GUID}{n}.tif" for n in (1, 2, 4)],
        "Week1_B02_s1",
    ),
    "MetaMorph": (["cells_w1.tif", "cells_w2.tif"], [], "cells"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_marks_of_bands_stop_with_a_command_that_joins_them(layout):
    names, others, key = LAYOUTS[layout]
    planes = [save(f"in/{name}", band(16, seed)[..., 0]) for seed, name in enumerate(names + others)]
    cli(*chosen("--name", "apply", "in", "-o", "out", "--format", "webdataset"))
    (sample,) = cropctl.Dataset("out")
    assert sample.key == key
    np.testing.assert_array_equal(sample.image, np.stack(planes[: len(names)], axis=2))


def test_a_band_in_the_middle_of_a_name_and_in_a_glob():
    for name in ("a_ch00_z1", "a_ch01_z1", "a_ch00_z2", "a_ch01_z2"):
        save(f"in/{name}.png", noise(8, 8, 0))
    cli(*chosen("--name", "apply", "in/*.png", "-o", "out"))
    assert [record["key"] for record in records("out")] == ["a_z1", "a_z2"]


def test_marks_that_are_no_bands():
    for row in "ABCDEFGH":
        for column in (1, 2):
            save(f"plate/plate_{row}0{column}.png", noise(8, 8))
    assert report("apply", "plate", "-o", "wells")["samples"] == 16
    for name in ("book_ch1", "book_ch2"):
        save(f"book/{name}.png", noise(8, 8))
    cli(*chosen("--ignore bands", "apply", "book", "-o", "out"))
    assert len(records("out")) == 2


def test_dates_in_folders_of_their_own():
    dates = [save(f"in/{year}/a.png", noise(12, 12, seed=year)) for year in (2020, 2021)]
    cli("apply", "in", "--name", "{band}/{stem}", "-o", "out")
    np.testing.assert_array_equal(tifffile.imread("out/images/a.tif"), np.concatenate(dates, axis=2))
    assert "class" not in records("out")[0]


@pytest.mark.parametrize("mask", ["data/masks/a_{}.png", "data/images/a_{}_mask.png"])
def test_masks_are_recognised_by_the_stem(mask):
    masks = {}
    for number in (1, 2):
        sentinel(f"data/images/a_{number}", seed=number)
        masks[f"a_{number}"] = save(mask.format(number), noise(96, 96, 0, seed=number) % 3)
    cli(*chosen("--name", "apply", "data", "-o", "out"))
    for sample in cropctl.Dataset("out"):
        assert sample.image.shape == (96, 96, 4)
        np.testing.assert_array_equal(sample.mask, masks.pop(sample.key))
    assert not masks


@pytest.mark.parametrize("options", [(), ("--name", "{stem}/{band}")])
def test_a_mask_in_each_scenes_folder_is_no_band(options):
    for scene in "ab":
        for seed, name in enumerate(("B02", "B03")):
            write_map(f"in/{scene}/{name}.tif", band(16, seed))
        mask = write_map(f"in/{scene}/mask.tif", noise(16, 16, 1) % 3)
    command = "apply", "in", "-o", "out", *options
    cli(*(command if options else chosen("--name", *command)))
    assert [sample.image.shape for sample in cropctl.Dataset("out")] == [(16, 16, 2)] * 2
    np.testing.assert_array_equal(cropctl.Dataset("out")[1].mask, mask[..., 0])
    cli("apply", "in", "-o", "bare", "--name", "{stem}/{band}", "--ignore", "masks")
    assert cropctl.Dataset("bare")[0].image.shape == (16, 16, 2)
    assert (
        "--mask-name '{stem}/mask'"
        in cli("apply", "in/*/*", "-o", "new", "--name", "{stem}/{band}", status=2).stderr
    )


def test_a_pair_is_joined_from_the_same_bands():
    sentinel("before/a")
    later = sentinel("after/a", seed=20)
    command = "apply", "before", "--pairs", "after", *BANDS, "-o", "out", "--strict"
    cli(*command)
    np.testing.assert_array_equal(
        read_map("out/pairs/a.tif")[0], np.concatenate(list(later.values()), axis=2)
    )
    changed = write_map("after/a_B04.tif", band(96, 77), 10)
    cli(*command)
    np.testing.assert_array_equal(read_map("out/pairs/a.tif")[0][..., 2:3], changed)
    os.remove("after/a_B03.tif")
    assert "the pair of before/a lacks the band B03" in cli(*command[:-2], "new", status=1).stderr


def test_two_dates_of_bands_are_recognised_with_their_masks():
    sentinel("in/before/a")
    later = sentinel("in/after/a", seed=20)
    save("in/label/a.png", noise(96, 96, 0) % 2)
    cli(*chosen("--name", "apply", "in", "-o", "out"))
    (sample,) = cropctl.Dataset("out")
    np.testing.assert_array_equal(sample.pair, np.concatenate(list(later.values()), axis=2))
    assert sample.mask.shape == (96, 96)


def test_stacks_are_not_offered_as_samples():
    for name in ("w1", "w2"):
        tifffile.imwrite(
            f"a_{name}.tif", np.zeros((4, 8, 8), np.uint16), imagej=True, metadata={"axes": "ZYX"}
        )
    message = cli("apply", "a_*.tif", *BANDS, "-o", "out", status=2).stderr
    assert "--pages channels" in message and "--pages samples" not in message


def test_vector_labels_lie_on_the_finest_grid():
    sentinel()
    ring = [(1100, -20), (1300, -20), (1300, -420), (1100, -420), (1100, -20)]
    feature = {"type": "Feature", "properties": {}, "geometry": {"type": "Polygon", "coordinates": [ring]}}
    crs = {"type": "name", "properties": {"name": "EPSG:32633"}}
    Path("a.geojson").write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": [feature]}))
    cli(
        "apply",
        "scenes",
        *BANDS,
        "--bands",
        "B11,B02",
        "--labels",
        "a.geojson",
        "--paint",
        "classes",
        "-o",
        "out",
    )
    expected = np.zeros((96, 96), np.uint8)
    expected[10:50, 10:30] = 1
    np.testing.assert_array_equal(cropctl.Dataset("out")[0].mask, expected)


def test_a_date_on_another_grid_is_warped_as_rasterio_does():
    first = write_map("in/a_2020.tif", band(60, 0), 10, nodata=0)
    write_map("in/a_2021.tif", band(40, 1), 13, corner=(1055, 61), nodata=0)
    cli("apply", "in", *BANDS, "-o", "out")
    second = np.zeros((60, 60), np.uint16)
    with rasterio.open("in/a_2020.tif") as grid, rasterio.open("in/a_2021.tif") as file:
        reproject(rasterio.band(file, 1), second, dst_transform=grid.transform, dst_crs=grid.crs)
    np.testing.assert_array_equal(read_map("out/images/a.tif")[0], np.dstack([first, second]))


def test_each_band_has_its_own_world_file():
    for name, size in (("fine", 1), ("wide", 2)):
        save(f"in/a_{name}.png", noise(20, 20, 0, seed=size))
        Path(f"in/a_{name}.pgw").write_text(f"{size}\n0\n0\n-{size}\n{500 + size / 2}\n{900 - size / 2}\n")
    cli("apply", "in", *BANDS, "-o", "out")
    wide = load("in/a_wide.png")[:10, :10].repeat(2, axis=0).repeat(2, axis=1)
    np.testing.assert_array_equal(read_map("out/images/a.tif")[0], np.dstack([load("in/a_fine.png"), wide]))


def test_one_bands_nodata_is_not_taken_for_anothers():
    optical = write_map("in/a_red.tif", np.uint16([[0, 5], [6, 7]])[..., None], nodata=0)
    write_map("in/a_sea.tif", np.int16([[0, -9999], [0, 2]])[..., None], nodata=-9999)
    cli("apply", "in", *BANDS, "-o", "out")
    pixels, profile = read_map("out/images/a.tif")
    np.testing.assert_array_equal(pixels[..., 0], np.where(optical == 0, np.nan, optical)[..., 0])
    np.testing.assert_array_equal(pixels[..., 1], [[0, np.nan], [0, 2]])
    assert np.isnan(profile["nodata"])


def test_a_pixel_is_valid_where_no_band_masks_it():
    valid = [noise(size, size, 0, seed=size) > 60 for size in (16, 8)]
    write_map("in/a_1.tif", band(16, 0), 1, valid=valid[0])
    write_map("in/a_2.tif", band(8, 1), 2, valid=valid[1])
    cli("apply", "in", *BANDS, "-o", "out")
    with rasterio.open("out/images/a.tif") as file:
        np.testing.assert_array_equal(file.dataset_mask() > 0, valid[0] & valid[1].repeat(2, 0).repeat(2, 1))


def test_large_jpeg_2000_bands_are_read_by_window(monkeypatch):
    monkeypatch.setattr(picture_files, "_LARGE_SCENE_BYTES", 0)
    monkeypatch.setattr(joined_bands, "WHOLE_BYTES", 0)
    monkeypatch.delattr("cropctl.images.jpeg2000.Jpeg2000Reader.pixels")
    bands = sentinel("tiffs/a")
    Path("scenes").mkdir()
    for name in bands:
        options = {"driver": "JP2OpenJPEG", "reversible": "YES", "quality": 100}
        rasterio.shutil.copy(f"tiffs/a_{name}.tif", f"scenes/a_{name}.jp2", **options)
    cli("apply", "scenes", *BANDS, "-o", "out")
    pixels, profile = read_map("out/images/a.tif")
    np.testing.assert_array_equal(pixels, np.concatenate(list(bands.values()), axis=2))
    assert profile["transform"] == read_map("tiffs/a_B02.tif")[1]["transform"]


def test_a_rerun_sees_any_band_change():
    sentinel()
    command = "apply", "scenes", *BANDS, "-o", "out"
    cli(*command)
    changed = write_map("scenes/a_B03.tif", band(96, 77), 10)
    cli(*command)
    np.testing.assert_array_equal(read_map("out/images/a.tif")[0][..., 1:2], changed)


def test_images_that_share_only_their_first_band_are_no_copies():
    for seed, split in enumerate(("train", "val")):
        save(f"in/{split}/a_dem.png", noise(16, 16, 0))
        save(f"in/{split}/a_red.png", noise(16, 16, 0, seed=seed + 1))
    cli("apply", "in", *BANDS, "-o", "out")
    assert sorted(record["split"] for record in records("out")) == ["train", "val"]


def test_bad_bands_fail_their_image_alone():
    for stem in "abcd":
        sentinel(f"scenes/{stem}")
    os.remove("scenes/a_B03.tif")
    save("scenes/b_B04.png", noise(96, 96, 0))
    save("scenes/c_B11.tif", noise(50, 37, 0))
    result = report("apply", "scenes", *BANDS, "-o", "out", "--on-error", "skip")
    errors = [failure["error"] for failure in result["failed"]]
    assert result["samples"] == 1
    assert "scenes/a has the bands B02,B04,B11, and lacks B03" in errors[0]
    assert "two files for the band B04, b_B04.png and b_B04.tif" in errors[1]
    assert "scenes/c_B11.tif is 37x50, which does not fit the 96x96 of scenes/c_B02.tif" in errors[2]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ((*BANDS, "--bands", "B02,B4"), "has `B4`, but no file in scenes is that band; did you mean `B04`"),
        ((*BANDS, "--bands", "B02,B02"), "lists `B02` twice"),
        (("--bands", "B02"), '`bands` chooses among files; add `name: "{stem}_{band}"`'),
        (("--name", "{band}"), 'write "{stem}/{band}"'),
        ((*BANDS, "--duplicates", "drop"), "join them first"),
        ((*BANDS, "--masks", "scenes", "--mask-name", "{stem}_{band}"), "input.masks.name has `{band}`"),
        ((*BANDS, "--pages", "samples"), "the pages of stacks are not joined"),
    ],
)
def test_refusals(options, words):
    sentinel()
    assert words in cli("apply", "scenes", "-o", "out", *options, status=2).stderr


def test_the_commands_that_only_look():
    bands = sentinel()
    assert "two bands of one image" in offered("plan", "scenes")[0]
    cli(*chosen("input.name", "plan", "scenes"))
    cli("preview", "scenes", "--set", "input.name='{stem}_{band}'", "-o", "sheet.png")
    assert "a run would stop without --name '{stem}_{band}'" in cli("inspect", "scenes").output
    stats = report("inspect", "scenes", *BANDS, "--deep")
    means = [pixels.mean() for pixels in bands.values()]
    np.testing.assert_allclose(stats["statistics"][0]["mean"], means, rtol=1e-6)
