"""Masks: how they are matched, and that their ids survive."""

import io

import numpy as np
import pytest
import tifffile
import webdataset
from PIL import Image

import cropctl
from tests.support.jobs import cli, load, manifest, noise, records, report, save

PALETTE = [0, 0, 0, 200, 0, 0, 0, 200, 0, 0, 0, 200]
IDS = np.random.default_rng(0).integers(0, 4, (11, 14)).astype(np.uint8)


def with_palette(ids):
    image = Image.fromarray(ids)
    image.putpalette(PALETTE)
    return image


def tile(*options, images="in", masks="masks", status=0):
    return report("tile", images, "--masks", masks, "-o", "out", "--size", 8, *options, status=status)


def only_error(result):
    (failure,) = result["failed"]
    return failure["error"]


@pytest.mark.parametrize("format", ["files", "webdataset", "npy"])
@pytest.mark.parametrize(
    ("name", "mask", "ids"),
    [
        ("1-bit.png", IDS > 1, (IDS > 1).astype(np.uint8)),
        ("8-bit.bmp", IDS, IDS),
        ("palette.png", with_palette(IDS), IDS),
        ("16-bit.png", IDS.astype(np.uint16) * 1000, IDS.astype(np.uint16) * 1000),
        ("int32.tif", IDS.astype(np.int32) + 16777217, IDS.astype(np.int32) + 16777217),
        ("int64.npy", IDS.astype(np.int64) - 2**60, IDS.astype(np.int64) - 2**60),
        ("rgb.png", noise(11, 14, seed=1), noise(11, 14, seed=1)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_masks_of_every_depth_come_back_exactly(name, mask, ids, format, tmp_path):
    save(f"in/{name.partition('.')[0]}.jpg", noise(11, 14))
    save(f"masks/{name}", mask)
    tile("--overlap", 3, "--edge", "pad", "--mask-fill", 255, "--format", format)
    cli("untile", "out", "-o", "back", "--blend", "mean")
    (path,) = tmp_path.glob("back/masks/*")
    np.testing.assert_array_equal(
        tifffile.imread(path) if path.suffix == ".tif" else load(path), ids, strict=True
    )


def test_a_palette_mask_stays_a_palette_png_beside_jpegs():
    save("in/a.png", noise(11, 14))
    save("masks/a.png", with_palette(IDS))
    tile("--encode", "jpeg")
    with Image.open("out/masks/a_y00000_x00000.png") as mask:
        assert mask.getpalette()[:12] == PALETTE
        np.testing.assert_array_equal(mask, IDS[:8, :8])
    assert load("out/images/a_y00000_x00000.jpg").shape == (8, 8, 3)


def test_in_a_tar_a_mask_is_gray_and_its_palette_returns_with_untile():
    save("in/a.png", noise(11, 14))
    save("masks/a.png", with_palette(IDS))
    tile("--format", "webdataset", "--encode", "jpeg")
    first, *_ = webdataset.WebDataset(["out/shard-000000.tar"], shardshuffle=False)
    mask = Image.open(io.BytesIO(first["mask.png"]))
    assert (mask.mode, manifest("out")["palettes"][0][:12]) == ("L", PALETTE)
    np.testing.assert_array_equal(mask, IDS[:8, :8])
    cli("untile", "out", "-o", "back")
    with Image.open("back/masks/a.png") as mask:
        assert mask.getpalette()[:12] == PALETTE


def test_a_mask_is_resized_by_nearest_and_never_converted():
    save("in/a.png", noise(1, 4))
    save("masks/a.png", np.array([[0, 1, 2, 3]], np.uint8))
    steps = [{"resize": {"size": [1, 2], "filter": "lanczos"}}, {"convert": {"color": "gray", "scale": 0.5}}]
    cropctl.run({"input": {"images": "in", "masks": "masks"}, "steps": steps, "output": "out"})
    assert load("out/masks/a.png").tolist() == [[1, 3]]


def test_a_mask_follows_every_move_with_its_own_fill(tmp_path):
    ids = save("in/a.png", IDS + 1)
    save("masks/a.png", ids)
    steps = [
        {"rotate": {"degrees": 90}},
        {"pad": {"amount": [[1, 2], [3, 0]]}},
        {"flip": {"axis": "horizontal"}},
        {"box_crop": {"boxes": [[1.1, 0, 0.1, 0.9]]}},
        {"random_crop": {"size": [10, 16], "count": 2}},
        {"space_to_batch": {"block": 3}},
    ]
    masks = {"path": "masks", "fill": 255}
    assert (
        cropctl.run({"input": {"images": "in", "masks": masks}, "steps": steps, "output": "out"}).samples
        == 18
    )
    for path in tmp_path.glob("out/images/*"):
        np.testing.assert_array_equal(load(f"out/masks/{path.name}"), np.where(load(path), load(path), 255))


@pytest.mark.parametrize(
    ("images", "masks", "pattern", "image", "mask"),
    [
        ("in", "masks", "{stem}", "in/x/a.b.JPG", "masks/x/a.b.tif"),
        ("in", "masks", "{stem}", "in/a.jpg", "masks/a.jpg.png"),
        ("in", "masks", "gt_{stem}_m", "in/x/a.jpg", "masks/x/gt_a_m.png"),
        ("in", "masks", "{stem}", "in/caf\xe9.jpg", "masks/cafe\u0301.png"),
        ("in", "in", "{stem}_mask", "in/a.png", "in/a_mask.png"),
        ("in", "in", "{stem}.png", "in/a.jpg", "in/a.PNG"),
        ("in", "in/masks", "{stem}", "in/a.png", "in/masks/a.png"),
        ("in/*.jpg", "in", "{stem}", "in/a.jpg", "in/a.png"),
        ("in", "in/*.png", "{stem}", "in/a.jpg", "in/a.png"),
        ("in/*.jpg", "in/*.png", "{stem}", "in/a.jpg", "in/a.png"),
        ("in/a.jpg", "in", "{stem}", "in/a.jpg", "in/a.png"),
        ("in/a.png", "in", "{stem}_mask", "in/a.png", "in/a_mask.png"),
        ("photo.png", "truth.png", "{stem}", "photo.png", "truth.png"),
    ],
)
def test_a_mask_is_found(images, masks, pattern, image, mask):
    save(image, noise(8, 8))
    save(mask, IDS[:8, :8])
    result = tile("--mask-name", pattern, images=images, masks=masks)
    assert (result["samples"], result["ignored"]) == (1, {})
    np.testing.assert_array_equal(load(f"out/{records('out')[0]['slots']['mask']['file']}"), IDS[:8, :8])


def test_images_with_one_stem_take_the_masks_with_their_extensions():
    for value, extension in enumerate(["bmp", "png"]):
        save(f"in/a.{extension}", noise(8, 8))
        save(f"masks/a.{extension}", np.full((8, 8), value, np.uint8))
    tile()
    assert [load(f"out/masks/a_{e}_y00000_x00000.png").max() for e in ("bmp", "png")] == [0, 1]


def test_what_is_not_used_among_the_masks_is_counted(tmp_path):
    save("in/a.png", noise(11, 14))
    for name in ("a_ids", "a_colour", "b_ids"):
        save(f"in_masks/{name}.png", IDS)
    (tmp_path / "in_masks/notes.txt").touch()
    assert tile("--mask-name", "{stem}_ids", masks="in_masks")["ignored"] == {
        "files that are not images": 1,
        "masks that do not fit the name pattern": 1,
        "masks without an image": 1,
    }


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ({"b.png": IDS}, "in/a.png has no mask masks/a.*; add it"),
        ({"a.png": IDS[:10]}, "in/a.png is 14x11 but its mask masks/a.png is 14x10; make them the same size"),
        ({"a.png": IDS, "a.tif": IDS}, "in/a.png has two masks, masks/a.png and masks/a.tif; remove one"),
    ],
)
def test_a_wrong_mask_names_both_files(masks, message):
    save("in/a.png", noise(11, 14))
    for name, ids in masks.items():
        save(f"masks/{name}", ids)
    assert message in only_error(tile(status=1))


def test_a_mask_drawn_without_regard_to_exif_is_explained():
    exif = Image.Exif()
    exif[274] = 6
    save("in/a.jpg", noise(11, 14), exif=exif)
    save("masks/a.png", IDS)
    assert "`--set input.exif=ignore`" in cli("apply", "in", "--masks", "masks", "-o", "out", status=2).stderr


def test_a_fill_that_the_mask_cannot_hold_is_an_error():
    save("in/a.png", noise(11, 14))
    save("masks/a.png", IDS)
    assert "300 does not fit in uint8" in only_error(tile("--edge", "pad", "--mask-fill", 300, status=1))


@pytest.mark.parametrize(("masks", "message"), [("in", "tell them apart"), ("gone", "gone does not exist")])
def test_a_wrong_folder_of_masks_stops_the_run(masks, message):
    save("in/a.png", noise(8, 8))
    assert message in cli("tile", "in", "--masks", masks, "-o", "out", "--size", 8, status=2).stderr


@pytest.mark.parametrize("format", ["files", "webdataset"])
def test_real_palette_masks_come_back_exactly(format, corpus):
    voc = corpus / "data/labels/voc_labelme"
    grid = ["--size", 128, "--overlap", 32, "--format", format]
    cli("tile", voc / "JPEGImages", "--masks", voc / "SegmentationClass", "-o", "tiles", *grid)
    assert report("untile", "tiles", "-o", "back")["samples"] == 3
    for photo in (voc / "JPEGImages").iterdir():
        name = f"{photo.stem}.png"
        np.testing.assert_array_equal(load(f"back/images/{name}"), load(photo))
        with Image.open(f"back/masks/{name}") as mask, Image.open(voc / "SegmentationClass" / name) as truth:
            assert mask.getpalette() == truth.getpalette()
            np.testing.assert_array_equal(mask, truth)
