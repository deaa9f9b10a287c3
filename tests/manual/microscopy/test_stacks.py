import json
from pathlib import Path

import numpy as np
import pytest
import tifffile

from tests.support.jobs import cli, load, noise, records, report, save, tree, warnings_of

TILE = "tile", "in", "-o", "tiles", "--size", 16, "--overlap", 4
KINDS = {
    "plain": ((5,), {"metadata": None}),
    "rgb": ((2,), {"metadata": None, "photometric": "rgb"}),
    "shaped": ((2, 5), {"metadata": {"axes": "TZYX"}}),
    "imagej": ((2, 3, 2), {"imagej": True, "metadata": {"axes": "TZCYX", "spacing": 2.5, "unit": "um"}}),
    "one_page": ((5,), {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}}),
    "ome": ((2, 3), {"ome": True, "metadata": {"axes": "CZYX", "Channel": {"Name": ["DAPI", "GFP"]}}}),
}


def write_stack(path, kind, seed=0, top=256):
    leading, options = KINDS[kind]
    shape = (*leading, 20, 30, *[3] * (kind == "rgb"))
    pixels = np.random.default_rng(seed).integers(0, top, shape, np.uint8)
    Path(path).parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, pixels, **{"photometric": "minisblack", **options})
    return pixels


def series_of(path):
    with tifffile.TiffFile(path) as file:
        return file.series[0].axes, file.series[0].asarray()


def assert_same_stack(result, source):
    (axes, pixels), (own_axes, expected) = series_of(result), series_of(source)
    np.testing.assert_array_equal(pixels, expected, strict=True)
    assert axes == own_axes


@pytest.mark.parametrize("pages", ["samples", "channels"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_stack_comes_back_with_its_axes(kind, pages):
    write_stack("in/a.tif", kind)
    cli(*TILE, "--pages", pages, "--strict")
    cli("untile", "tiles", "-o", "out", "--strict")
    assert_same_stack("out/images/a.tif", "in/a.tif")
    assert not warnings_of("inspect", "out", "--deep")
    cli("untile", "tiles", "-o", "again")
    assert tree("out/images") == tree("again/images")


def test_channel_names_and_spacing_come_back():
    write_stack("in/a.tif", "ome")
    write_stack("in/b.tif", "imagej")
    cli(*TILE, "--pages", "samples")
    cli("untile", "tiles", "-o", "out")
    with tifffile.TiffFile("out/images/a.tif") as ome, tifffile.TiffFile("out/images/b.tif") as imagej:
        assert ('Name="GFP"' in ome.ome_metadata, imagej.imagej_metadata["spacing"]) == (True, 2.5)


def test_a_page_is_all_the_channels_at_one_depth():
    pixels = write_stack("in/a.tif", "ome")
    cli("apply", "in", "-o", "out", "--pages", "samples", "--encode", "npy")
    assert [record["key"] for record in records("out")] == ["a_p0000", "a_p0001", "a_p0002"]
    np.testing.assert_array_equal(load("out/images/a_p0001.npy"), np.moveaxis(pixels[:, 1], 0, 2))


def test_pages_as_channels():
    pixels = write_stack("in/a.tif", "plain")
    cli("apply", "in", "-o", "out", "--pages", "channels", "--encode", "npy")
    np.testing.assert_array_equal(load("out/images/a.npy"), np.moveaxis(pixels, 0, 2))


@pytest.mark.parametrize("format", ["files", "webdataset"])
def test_masks_follow_page_by_page(format):
    write_stack("in/a.tif", "imagej")
    write_stack("masks/a.tif", "plain")
    assert "masks/a.tif has 5 pages" in cli(*TILE, "--pages", "samples", "--masks", "masks", status=1).stderr
    tifffile.imwrite("masks/a.tif", noise(6, 20, 30, np.uint16), imagej=True, metadata={"axes": "ZYX"})
    cli(*TILE, "--pages", "samples", "--masks", "masks", "--overwrite", "--format", format)
    cli("untile", "tiles", "-o", "out")
    assert_same_stack("out/images/a.tif", "in/a.tif")
    assert_same_stack("out/masks/a.tif", "masks/a.tif")


def test_the_pages_of_a_file_share_its_split():
    for number in range(8):
        write_stack(f"in/{number}.tif", "plain", number)
    cli("apply", "in", "-o", "out", "--pages", "samples", "--split", "train=50%,val=50%")
    places = {(record["key"][0], record["split"]) for record in records("out")}
    assert (len(places), {split for _, split in places}) == (8, {"train", "val"})


def test_a_page_may_not_take_another_files_key():
    write_stack("in/a.tif", "plain")
    save("in/a_p0001.png", noise(20, 30))
    assert "rename one" in cli(*TILE, "--pages", "samples", status=1).stderr


def test_predictions_for_pages_become_a_stack():
    pixels = write_stack("in/a.tif", "ome")
    cli(*TILE, "--pages", "samples", "--encode", "npy")
    for path in Path("tiles/images").iterdir():
        save(Path("predicted", path.name), np.float32(load(path)))
    cli("untile", "tiles", "-o", "out", "--predictions", "predicted", "--argmax")
    axes, result = series_of("out/predictions/a.tif")
    assert axes == "ZYX"
    np.testing.assert_array_equal(result, pixels.argmax(axis=0))


def test_a_filtered_page_is_a_gap_and_a_lost_one_is_named():
    pixels = np.float32(write_stack("in/a.tif", "plain"))
    pixels[0] = np.nan
    tifffile.imwrite("in/a.tif", pixels, photometric="minisblack")
    cli(*TILE, "--pages", "samples", "--min-valid", "50%")
    cli("untile", "tiles", "-o", "out", "--strict")
    np.testing.assert_array_equal(series_of("out/images/a.tif")[1], np.nan_to_num(pixels))


def test_pages_stay_apart_where_no_tiff_is_written():
    pixels = write_stack("in/a.tif", "plain")
    cli(*TILE, "--pages", "samples")
    cli("untile", "tiles", "-o", "out", "--encode", "png")
    np.testing.assert_array_equal(load("out/images/a_p0004.png"), pixels[4])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("limit", [100, 10**6])
def test_channels_first_arrays(order, limit):
    pixels = save("in/a.npy", np.asarray(noise(3, 40, 50), order=order))
    limited = ["--set", f"input.max_pixels={limit}"] * (order == "C")
    assert not report(*TILE, "--set", "input.layout=chw", *limited)["warnings"]
    cli("untile", "tiles", "-o", "out", "--encode", "npy")
    np.testing.assert_array_equal(load("out/images/a.npy"), np.moveaxis(pixels, 0, 2))


@pytest.mark.parametrize("pages", ["samples", "channels"])
def test_real_stacks_come_back(corpus, pages):
    stacks = corpus / "data/stacks/**/*.tif"
    cli("tile", stacks, "-o", "tiles", "--size", 48, "--overlap", 8, "--pages", pages, "--strict")
    cli("untile", "tiles", "-o", "out", "--strict")
    for path in (corpus / "data/stacks").rglob("*.tif"):
        assert_same_stack("out/images" / path.relative_to(corpus / "data/stacks"), path)


def test_a_real_volume_keeps_its_nuclei(corpus):
    folder = corpus / "data/stacks/stardist"
    masks = "--masks", folder, "--mask-name", "mask{stem}", "--name", "img{stem}"
    cli("tile", folder, "-o", "tiles", "--size", 32, "--pages", "samples", *masks)
    cli("untile", "tiles", "-o", "out")
    (result,) = Path("out/masks").glob("*3d.tif")
    assert_same_stack(result, folder / "mask3d.tif")
    assert len(np.unique(series_of(result)[1])) == 1 + 51


def test_an_error_names_the_page():
    write_stack("in/a.tif", "plain")
    assert "page 3 of in/a.tif" in cli(*TILE, "--pages", "samples", "--encode", "webp", status=1).stderr


def test_detections_are_merged_page_by_page():
    write_stack("in/a.tif", "plain")
    cli(*TILE, "--pages", "samples")
    Path("found").mkdir()
    for page in (1, 3):
        Path(f"found/a_p000{page}_y00000_x00000.txt").write_text("0 0.25 0.25 0.25 0.25 0.9\n")
    cli("untile", "tiles", "--detections", "found", "--classes", "cell", "-o", "out")
    merged = json.loads(Path("out/annotations.json").read_text())
    names = {image["id"]: image["file_name"] for image in merged["images"]}
    assert [names[own["image_id"]] for own in merged["annotations"]] == ["a_p0001.tif", "a_p0003.tif"]
