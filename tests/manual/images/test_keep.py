import io
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from cropctl.images.reading import ImageFile
from tests.support.jobs import cli, load, noise, report, tree
from tests.support.photo_sets import encoded, members, pixels_of, scenery, write

KEEP = "apply", "in", "-o", "out", "--encode", "keep"
CODECS = {"jpg": "JPEG", "png": "PNG", "webp": "WEBP", "tif": "TIFF", "bmp": "BMP", "gif": "GIF"}
FILES = {f"{extension}.{extension}": encoded(scenery(0), codec) for extension, codec in CODECS.items()}


@pytest.mark.parametrize("format", ["files", "webdataset", "parquet", "tfrecord"])
def test_unchanged_files_are_copied(format):
    files = FILES | {"cmyk.jpg": encoded(scenery(1).convert("CMYK"))}
    write("in", files)
    steps = "resize: {longer: 512, upscale: false}", "crop: {multiple_of: 4}", "convert: {color: rgb}"
    cli(*KEEP, "--format", format, *(word for step in steps for word in ("--step", step)))
    cli("apply", "out", "-o", "again", "--encode", "keep")
    assert tree("again/images") == files


def test_the_common_codecs_are_not_decoded(monkeypatch):
    write("in", {name: FILES[name] for name in ("jpg.jpg", "png.png", "webp.webp")})
    monkeypatch.delattr(ImageFile, "pixels")
    assert report(*KEEP)["samples"] == 3


def test_changed_files_keep_their_codec_where_it_can_be_written():
    lossless = encoded(noise(96, 128), "WEBP", lossless=True)
    write("in", FILES | {"exact.webp": lossless, "misnamed.jpg": FILES["png.png"]})
    cli(*KEEP, "--step", "crop: {size: 64}", "--quality", 60)
    names = "bmp.png exact.webp gif.png jpg.jpg misnamed.png png.png tif.tif webp.webp"
    assert list(tree("out/images")) == names.split()
    assert np.array_equal(load("out/images/exact.webp"), noise(96, 128)[:64, :64])
    expected = Image.open(io.BytesIO(encoded(scenery(0), quality=60)))
    assert Image.open("out/images/jpg.jpg").quantization == expected.quantization


def test_pixels_that_a_files_codec_cannot_hold_are_stored_losslessly():
    write("in", {"a.jpg": FILES["jpg.jpg"]})
    cli(*KEEP, "--step", "convert: {color: rgba}")
    assert load("out/images/a.png").shape == (96, 128, 4)


@pytest.mark.parametrize(
    "step", ["flip: {axis: horizontal}", "rotate: {degrees: 180}", "convert: {scale: 0.5, dtype: uint8}"]
)
def test_a_change_that_keeps_the_shape_is_no_copy(step):
    write("in", {"a.png": FILES["png.png"]})
    cli(*KEEP, "--step", step)
    assert not np.array_equal(load("out/images/a.png"), load("in/a.png"))


@pytest.mark.parametrize("exif", ["apply", "ignore"])
def test_a_turned_photo_is_never_copied(exif):
    tags = Image.Exif()
    tags[274] = 6
    write("in", {"a.jpg": encoded(scenery(0), exif=tags)})
    cli(*KEEP, "--set", f"input.exif={exif}")
    shown = ImageOps.exif_transpose(Image.open("out/images/a.jpg"))
    assert shown.size == Image.open("out/images/a.jpg").size == ((96, 128) if exif == "apply" else (128, 96))


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("share", [0.1, 0.5, 0.97])
def test_a_truncated_file_is_caught(name, share):
    write("in", {name: FILES[name][: int(len(FILES[name]) * share)]})
    assert f"in/{name} is a " in cli(*KEEP, status=1).stderr


def test_truncated_real_files_are_caught(corpus):
    photos = [*sorted((corpus / "data/coco/images/val2017").iterdir())[:10], *(corpus / "data/icc").iterdir()]
    photos += sorted((corpus / "data/formats").rglob("*.webp"))[:10]
    cuts = {
        f"{n}-{cut}{path.suffix}": path.read_bytes()[:-cut]
        for n, path in enumerate(photos)
        for cut in (9, 40)
    }
    write("in", cuts)
    assert len(report(*KEEP, status=1)["failed"]) == len(cuts)


def test_bytes_after_a_jpeg_are_kept():
    write("in", {"a.jpg": FILES["jpg.jpg"] + b"a motion photo's video"})
    cli(*KEEP)
    assert tree("out/images") == tree("in")


def test_masks_stay_exact_and_lose_their_palette_only_in_shards():
    ids = noise(96, 128, 0) // 100
    mask = Image.fromarray(ids)
    mask.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    write(".", {"in/a.jpg": FILES["jpg.jpg"], "masks/a.png": encoded(mask, "PNG")})
    assert report(*KEEP, "--masks", "masks")["mask_pixels"]["all"]["1"] == (ids == 1).sum()
    assert tree("out/masks") == tree("masks")
    cli(*KEEP, "--masks", "masks", "--format", "webdataset", "--overwrite")
    assert Image.open(io.BytesIO(stored := members("out")["a.mask.png"])).mode == "L"
    assert np.array_equal(pixels_of(stored), ids)
    cli(*KEEP, "--masks", "masks", "--set", "input.masks.map={1: 9, other: 0}", "--overwrite")
    assert np.array_equal(load("out/masks/a.png"), (ids == 1) * 9)


def test_a_world_files_place_is_not_lost():
    write("in", {"a.jpg": FILES["jpg.jpg"], "a.jgw": "2\n0\n0\n-2\n101\n199\n"})
    cli(*KEEP)
    with tifffile.TiffFile("out/images/a.tif") as tiff:
        assert tiff.pages[0].tags["ModelTiepointTag"].value[3:5] == (100, 200)


def test_a_huge_file_is_checked_and_copied_in_pieces():
    Path("in").mkdir()
    tifffile.imwrite("in/a.tif", noise(600, 600), tile=(64, 64), compression="zlib")
    cli(*KEEP, "--set", "input.max_pixels=10000")
    assert tree("out/images") == tree("in")


def test_tiles_and_their_image_keep_the_codec():
    write("in", {"a.jpg": FILES["jpg.jpg"]})
    cli("tile", "in", "-o", "tiles", "--size", 64, "--encode", "keep")
    cli("untile", "tiles", "-o", "out", "--encode", "keep")
    assert load("out/images/a.jpg").shape == (96, 128, 3)
