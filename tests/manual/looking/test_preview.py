import json

import numpy as np
import pytest
import tifffile
from PIL import Image

from cropctl.images.reading import ImageFile
from cropctl.preflight import preview as previews
from cropctl.preflight.preview import thumbnails
from cropctl.preflight.preview.canvas import color_of
from tests.support.jobs import ROOT, SAMPLE_DATA, cli, load, noise, photos, records, save, tree
from tests.support.label_sets import coco, put

RED, GREEN, BLUE, WHITE = (200, 0, 0), (0, 200, 0), (0, 0, 200), (255, 255, 255)


@pytest.fixture
def draw(tmp_path, monkeypatch):
    """Previews a pipeline, and returns the scenes on the sheet."""
    monkeypatch.chdir(tmp_path)
    scenes, sheet_of = [], previews.sheet_of

    def noting(config, given):
        scenes[:] = given
        return sheet_of(config, given)

    def preview(steps, *options, input="in", output=None, status=0):
        pipeline = {"input": input, "steps": steps, "output": {"path": "out", **(output or {})}}
        (tmp_path / "p.yaml").write_text(json.dumps(pipeline))
        result = cli("preview", "p.yaml", *options, status=status)
        return result.stderr if status else scenes

    monkeypatch.setattr(previews, "sheet_of", noting)
    return preview


def at(panel, y, x):
    """The colour at shares of the panel's height and width."""
    return panel.picture.getpixel((int(x * panel.picture.width), int(y * panel.picture.height)))


def quarters(side=20):
    return np.array([[RED, GREEN], [BLUE, WHITE]], np.uint8).repeat(side, 0).repeat(side, 1)


def corners(panel):
    return [at(panel, y, x) for y in (0.25, 0.75) for x in (0.25, 0.75)]


def test_tiles_stand_as_they_are_cut_and_only_the_sheet_is_written(draw, tmp_path):
    save("in/a.png", quarters())
    ((before, after, _),) = draw([{"rotate": {"degrees": 90}}, {"tile": {"size": 20}}], "-o", "sheet.png")
    assert corners(before) == [RED, GREEN, BLUE, WHITE]
    assert corners(after) == [GREEN, WHITE, RED, BLUE]
    assert (before.title, after.title, after.details) == ("a.png", "4 samples", "20x20")
    assert sorted(tree(tmp_path)) == ["in/a.png", "p.yaml", "sheet.png"]
    assert (load("sheet.png") == GREEN).all(axis=2).sum() > 80_000


def test_what_is_cropped_away_is_shaded_in_the_upright_source(draw):
    exif = Image.Exif()
    exif[0x0112] = 3
    save("in/a.png", quarters(), exif=exif)
    ((before, after, _),) = draw([{"crop": {"size": 20, "offset": [0, 20]}}])
    assert at(before, 0.25, 0.75) == at(after, 0.5, 0.5) == BLUE
    assert max(at(before, 0.25, 0.25)) < 100


def test_masks_and_labels_lie_on_their_pixels(draw, tmp_path):
    save("in/a.png", np.zeros((40, 40, 3), np.uint8))
    mask = Image.fromarray(np.pad(np.ones((20, 20), np.uint8), (0, 20)))
    mask.putpalette([0, 0, 0, *GREEN])
    save("masks/a.png", mask)
    labels = {
        "images": [{"id": 1, "file_name": "a.png", "width": 40, "height": 40}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [4, 24, 12, 12]}],
    }
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    given = {"images": "in", "masks": "masks", "labels": "labels.json"}
    ((_, after, legend),) = draw([{"flip": {"axis": "horizontal"}}], input=given)
    assert (at(after, 0.25, 0.75), at(after, 0.25, 0.25)) == ((0, 100, 0), (0, 0, 0))
    outline = np.argwhere(np.asarray(after.picture)[..., 0] > 150) / after.picture.height * 40
    np.testing.assert_allclose([outline.min(0), outline.max(0)], [[24, 24], [36, 36]], atol=0.3)
    assert sorted(legend.values()) == [("1", GREEN), ("cat", color_of(0))]


def test_the_background_of_a_mask_is_left_clear_and_0_can_be_a_class(draw):
    save("in/a.png", np.zeros((40, 40, 3), np.uint8))
    save("masks/a.png", np.pad(np.zeros((20, 20), np.uint8), (0, 20), constant_values=255))
    ((_, after, legend),) = draw([], input={"images": "in", "masks": {"path": "masks", "background": 255}})
    [(name, colour)] = legend.values()
    assert (name, at(after, 0.75, 0.75)) == ("0", (0, 0, 0))
    assert max(colour) == 255 and at(after, 0.25, 0.25) == pytest.approx(np.array(colour) / 2, abs=1)


@pytest.mark.parametrize(
    ("output", "is_box"),
    [
        ({}, False),
        ({"labels": "yolo"}, False),
        ({"labels": "yolo", "task": "obb"}, True),
        ({"labels": "yolo", "task": "detect"}, True),
        ({"labels": "voc"}, True),
        ({"labels": "dota"}, True),
    ],
)
def test_objects_have_the_shape_that_will_be_written(draw, tmp_path, output, is_box):
    save("in/a.png", np.zeros((40, 40, 3), np.uint8))
    notched = {"bbox": [10, 10, 20, 20], "segmentation": [[10, 10, 20, 20, 30, 10, 30, 30, 10, 30]]}
    put(tmp_path, {"labels.json": coco(notched, image={"file_name": "a.png", "width": 40, "height": 40})})
    ((_, after, _),) = draw([], input={"images": "in", "labels": "labels.json"}, output=output)
    assert (any(at(after, 0.25, 0.5)), any(at(after, 0.375, 0.375))) == (is_box, not is_box)


def test_thinned_tiles_are_those_that_a_run_drops(draw):
    pixels = np.full((16, 64, 3), 255, np.uint8)
    pixels[0, 0] = 0
    save("in/a.png", pixels)
    ((_, after, _),) = draw([{"tile": {"size": [16, 8]}}], output={"keep_empty": 0.5})
    cli("run", "p.yaml")
    kept = [int(line["key"][-5:]) // 8 for line in records("out")]
    assert 1 < len(kept) < 8
    assert [n for n in range(8) if at(after, 0.2, (n + 0.5) / 8) == WHITE] == kept


@pytest.mark.parametrize("dtype", [np.uint16, np.int16, np.float16, np.float32, np.float64])
def test_narrow_ranges_are_stretched_alike_on_both_sides(draw, dtype):
    save("in/a.npy", np.dstack([noise(40, 40, 2), quarters()[..., ::-1] // 50]).astype(dtype) + 1000)
    ((before, after, _),) = draw([{"tile": {"size": 20}}], "--bands", "4,3,2")
    assert corners(before) == corners(after) == [(204, 0, 0), (0, 204, 0), (0, 0, 204), WHITE]


@pytest.mark.parametrize(
    "pixels",
    [
        np.full((9, 9), np.nan),
        np.zeros((1, 1), np.uint16),
        np.eye(9) > 0,
        noise(1, 3000, 2),
        noise(900, 1, 4),
    ],
    ids=["nan", "one pixel", "bool", "wide", "tall"],
)
def test_odd_images_are_drawn(draw, pixels):
    save("in/\u732b \xe9.npy", pixels)
    ((_, after, _),) = draw([{"tile": {"size": 8, "edge": "partial"}}])
    assert after.title.startswith(f"{-(-pixels.shape[0] // 8) * -(-pixels.shape[1] // 8)} sample")


def test_a_large_image_is_read_by_window_and_some_of_its_tiles_shown(draw, monkeypatch):
    tifffile.imwrite("a.tif", quarters(320), tile=(64, 64))
    at_once = draw([{"tile": {"size": 20}}], input="a.tif")[0].before.picture
    monkeypatch.delattr(ImageFile, "pixels")
    monkeypatch.setattr(thumbnails, "BAND_BYTES", 170_000)
    ((before, after, _),) = draw([{"tile": {"size": 20}}], input={"images": "a.tif", "max_pixels": 1000})
    assert after.title == "1,024 samples" and "24 shown" in after.details
    assert [at(after, y, x) for y in (0.1, 0.9) for x in (0.1, 0.9)] == [RED, GREEN, BLUE, WHITE]
    assert np.array_equal(before.picture, at_once)


def test_predictions_are_shown_beside_what_they_make(draw):
    save("in/a.png", quarters())
    cli("tile", "in", "-o", "tiles", "--size", 20)
    for number, (y, x) in enumerate([(0, 0), (0, 20), (20, 0)], 1):
        save(f"logits/a_y{y:05}_x{x:05}.npy", np.eye(4, dtype=np.float32)[np.full((20, 20), number)])
    step = {"untile": {"predictions": "logits", "argmax": True, "missing": "fill"}}
    ((before, after, _),) = draw([step], input="tiles")
    assert before.title == "4 predictions of a.png" and "1 missing" in before.details
    assert corners(after) == [color_of(0), color_of(1), color_of(2), (0, 0, 0)]


def test_chips_and_pairs(draw):
    objects = json.loads((SAMPLE_DATA / "instances.json").read_text())
    image = next(i["id"] for i in objects["images"] if i["file_name"] == "farm/01.jpg")
    given = {"images": str(SAMPLE_DATA / "images"), "labels": str(SAMPLE_DATA / "instances.json")}
    ((_, after, _),) = draw([{"box_crop": {"boxes": "labels"}}], "--only", "farm/01", input=given)
    assert after.title == f"{sum(o['image_id'] == image for o in objects['annotations'])} samples"
    save("in/a.png", np.full((8, 8, 3), RED, np.uint8))
    save("pairs/a.png", np.full((16, 16, 3), BLUE, np.uint8))
    ((_, after, _),) = draw([], input={"images": "in", "pairs": "pairs"})
    assert corners(after) == [RED, BLUE, RED, BLUE]


def test_sources_are_spread_out_and_bad_ones_passed_over(draw, tmp_path):
    photos(tmp_path / "in", 6)
    (tmp_path / "in/00.png").write_text("?")
    assert [scene.before.title for scene in draw([])] == ["01.png", "02.png", "04.png"]
    assert "00.png is not an image" in draw([], "--only", "00*", status=1)
    assert "matches no input" in draw([], "--only", "7*", status=2)
    assert "--bands from 0 to 2" in draw([], "--bands", "3", "--only", "01", status=1)


@pytest.mark.posix("it makes symbolic links")
def test_no_input_and_no_other_file_is_replaced(draw, tmp_path):
    photos(tmp_path / "in", 1)
    save("linked.png", noise(5, 5))
    save("mine.png", noise(5, 5))
    (tmp_path / "in/link.png").symlink_to(tmp_path / "linked.png")
    draw([], "--count", 1)
    before = tree(tmp_path)
    for target in ("in/00.png", "in/new.png"):
        assert "lies among the images" in draw([], "-o", target, "--overwrite", status=2)
    assert "the same file as in/link.png" in draw([], "-o", "linked.png", "--overwrite", status=2)
    assert "--overwrite" in draw([], "-o", "mine.png", status=2)
    assert "PNG" in draw([], "-o", "p.yaml", "--overwrite", status=2)
    assert "cannot be written" in draw([], "-o", "mine.png/a.png", status=1)
    assert tree(tmp_path) == before
    draw([], "--count", 2, "--compact")
    assert tree(tmp_path)["preview.png"] != before["preview.png"]


def test_the_manuals_picture_is_a_small_preview():
    with Image.open(path := ROOT / "docs/preview.png") as picture:
        assert picture.info["Software"] == "cropctl preview"
    assert path.stat().st_size < 300_000
