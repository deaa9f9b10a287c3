"""`masks: {paint: ...}` and `labels: {trace: ...}`, in whole jobs."""

import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from pycocotools.coco import COCO
from rasterio import features

import cropctl
from cropctl.errors import PipelineError
from cropctl.job.worker.features import masks, outlines
from tests.support.jobs import cli, load, noise, records, report, save

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")

MASK = (
    np.random.default_rng(0).choice(np.uint8([0, 1, 1, 1, 2]), (12, 16)).repeat(2, axis=0).repeat(2, axis=1)
)
BOXES = [(1, [4, 4, 4, 4]), (2, [2, 2, 20, 10]), (1, [24, 16, 6, 6])]
TILES = [{"tile": {"size": 8}}]


def run(steps=(), output="out", images="in", **source):
    return cropctl.run({"input": {"images": images, **source}, "steps": list(steps), "output": output})


def boxes(values=None):
    """Writes an image with `BOXES`. Returns its mask, with these values or else those of the classes."""
    save("in/a.png", noise(24, 32))
    document = {
        "images": [{"id": 1, "file_name": "a.png", "height": 24, "width": 32}],
        "categories": [{"id": 1, "name": "car"}, {"id": 2, "name": "road"}],
        "annotations": [
            {"id": n, "image_id": 1, "category_id": c, "bbox": b} for n, (c, b) in enumerate(BOXES)
        ],
    }
    Path("labels.json").write_text(json.dumps(document))
    mask = np.zeros((24, 32), np.uint8)
    for n in (1, 0, 2):
        category, (x, y, width, height) = BOXES[n]
        mask[y : y + height, x : x + width] = values[n] if values else category
    return mask


def given(mask):
    save("in/a.png", noise(*np.shape(mask)[:2]))
    save("masks/a.png", mask)


@pytest.mark.parametrize("format", ["files", "webdataset", "npy", "parquet", "tfrecord"])
@pytest.mark.parametrize("paint", ["classes", "instances"])
def test_painted_tiles_join_to_the_whole_mask(paint, format, monkeypatch):
    monkeypatch.setattr(outlines, "WHOLE_PIXELS", 0)
    expected = boxes([1, 2, 3] if paint == "instances" else None)
    run(TILES, {"path": "out", "format": format}, labels="labels.json", masks={"paint": paint})
    cli("untile", "out", "-o", "back")
    assert np.array_equal(load("back/masks/a.png"), expected)


def test_each_object_knows_its_instance():
    boxes()
    run(TILES, labels={"path": "labels.json", "min_visible": 0}, masks={"paint": "instances"})
    for record in records("out"):
        mask = load(Path("out", record["slots"]["mask"]["file"]))
        assert mask.dtype == np.uint16
        assert {obj["extra"]["mask_value"] for obj in record["objects"]} == set(mask.ravel()) - {0}


def test_painting_follows_the_chosen_classes_the_map_and_the_fill():
    expected = boxes([0, 9, 0])
    expected[4:8, 4:8] = 9
    given_masks = {"paint": "classes", "map": {0: 0, 1: 9}, "fill": 255}
    run([{"pad": {"amount": 1}}], labels={"path": "labels.json", "keep": ["road"]}, masks=given_masks)
    assert np.array_equal(load("out/masks/a.png"), np.pad(expected, 1, constant_values=255))


def test_stored_labels_are_painted_over_a_stored_mask():
    expected = boxes()
    save("masks/a.png", MASK)
    run(labels="labels.json", masks="masks")
    run(images="out", output="again", masks={"paint": "classes"})
    assert np.array_equal(load("again/masks/a.png"), expected)


@pytest.mark.parametrize(
    ("trace", "format", "labels"),
    [
        ("classes", "coco", "annotations.json"),
        ("classes", "yolo", "data.yaml"),
        ("classes", "geojson", ""),
        ("instances", "coco", "annotations.json"),
    ],
)
@pytest.mark.parametrize("steps", [[], [{"tile": {"size": [12, 16]}}]], ids=["whole", "tiled"])
def test_trace_then_paint_gives_the_mask_back(trace, format, labels, steps):
    names = ["a", "b"] if trace == "classes" else None
    given(MASK if names else MASK.astype(np.uint16) * 1000)
    output = {"path": "out", "labels": format}
    made = run(steps, output, masks="masks", labels={"trace": trace, "min_visible": 0}, classes=names)
    run(images="out/images", output="back", labels=f"out/{labels}", masks={"paint": trace}, classes=names)
    paths = list(Path("out/masks").iterdir())
    assert not made.warnings and len(paths) == (4 if steps else 1)
    for path in paths:
        assert np.array_equal(load(f"back/masks/{path.name}"), load(path))


def test_a_turned_mask_of_colours_is_traced_upright_without_its_background():
    exif = Image.Exif()
    exif[274] = 6
    save("in/a.png", noise(32, 24))
    save("masks/a.png", np.uint8([[0, 0, 0], [9, 9, 9], [0, 0, 255]])[MASK], exif=exif)
    given_masks = {"path": "masks", "map": {"#000": 0, "#00f": 1, "other": 255}, "background": [0, 255]}
    run(masks=given_masks, labels={"trace": "classes"}, classes=["sea"])
    coco = COCO("out/annotations.json")
    assert np.array_equal(sum(map(coco.annToMask, coco.anns.values())), np.rot90(MASK == 2, -1))


def test_a_huge_mask_is_traced_by_band_and_only_once(monkeypatch):
    monkeypatch.setattr(masks, "MASK_BAND_PIXELS", 100)
    monkeypatch.setattr(outlines, "HUGE_PIXELS", 100)
    calls, trace = [], outlines.trace_objects
    monkeypatch.setattr(outlines, "trace_objects", lambda *given: calls.append(1) or trace(*given))
    tifffile.imwrite("a.tif", noise(24, 32), tile=(16, 16))
    tifffile.imwrite("mask.tif", MASK, tile=(16, 16))
    source = {"masks": "mask.tif", "labels": {"trace": "classes", "min_visible": 0}, "classes": ["a", "b"]}
    made = run(TILES, {"path": "out", "shard_size": 2}, "a.tif", max_pixels=100, **source)
    assert made.objects["read"] == len(list(features.shapes(MASK, MASK > 0, connectivity=8)))
    assert sum(obj["area"] for record in records("out") for obj in record["objects"]) == (MASK > 0).sum()
    assert (made.shards, len(calls)) == (6, 1)


def test_the_background_of_a_palette_mask_can_be_given_as_its_colour():
    mask = Image.fromarray(boxes([0, 0, 1]))
    mask.putpalette([255, 0, 0, 255, 255, 255])
    given(mask)
    run(masks={"path": "masks", "background": "#ff0000"}, labels={"trace": "instances"})
    assert [obj["box"] for obj in records("out")[0]["objects"]] == [[24, 16, 30, 22]]


def test_traced_objects_become_chips():
    given(boxes([0, 2, 1]))
    made = run([{"box_crop": {"boxes": "labels", "size": 4}}], masks="masks", labels={"trace": "instances"})
    assert made.classes == {"object": 2}


@pytest.mark.parametrize(
    "source",
    [
        {"labels": "labels.json", "masks": {"paint": "instances"}},
        {"labels": {"trace": "instances"}, "masks": {"path": "masks", "map": {2: 1, "other": 0}}},
    ],
    ids=["paint", "trace"],
)
def test_plan_preview_and_reruns(source):
    save("masks/a.png", boxes())
    pipeline = {"input": {"images": "in", **source}, "steps": TILES, "output": "out"}
    Path("p.yaml").write_text(json.dumps(pipeline))
    planned = report("plan", "p.yaml")
    cli("preview", "p.yaml")
    assert planned["samples"] == report("run", "p.yaml")["samples"] == 12
    assert planned["steps"][-1]["mask"]["dtypes"] == [records("out")[0]["slots"]["mask"]["dtype"]]
    assert report("run", "p.yaml")["shards_written"] == 0
    save("masks/a.png", MASK)
    Path("labels.json").write_text(Path("labels.json").read_text().replace("24, 16", "20, 16"))
    assert report("run", "p.yaml")["shards_written"] == 1


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ({"masks": {"paint": "classes"}}, "`paint` needs labels"),
        ({"masks": {"paint": "classes", "path": "masks"}}, "both `path` and `paint`"),
        ({"masks": {"fill": 255}}, "`input.masks` needs masks"),
        ({"labels": {"trace": "instances"}}, "`trace` needs masks"),
        ({"masks": {"paint": "classes"}, "labels": {"trace": "instances"}}, "each need the other's files"),
        ({"masks": "masks", "labels": {"trace": "classes"}}, "list them as `input.classes`"),
        ({"masks": "masks", "labels": {"trace": "instances"}, "classes": ["a", "b"]}, "of one class"),
    ],
)
def test_what_cannot_work_is_refused(source, words):
    given(MASK)
    with pytest.raises(PipelineError, match=words):
        run(**source)


@pytest.mark.parametrize(
    ("mask", "words"),
    [(MASK, "masks/a.png has the value 2, but `input.classes` names only"), (noise(4, 4), "has 3 channels")],
    ids=["value", "colours"],
)
def test_a_mask_that_cannot_be_traced_is_named(mask, words):
    given(mask)
    with pytest.raises(cropctl.InputsFailed, match=words):
        run(masks="masks", labels={"trace": "classes"}, classes=["a"])


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def test_real_objects_are_painted_as_pycocotools_does(corpus):
    folder = corpus / "data/coco"
    labels, output = folder / "annotations/instances_val2017.json", {"path": "out", "encode": "jpeg"}
    run(output=output, images=folder / "images/val2017", labels=labels, masks={"paint": "classes"})
    coco, differing, area = COCO(labels), 0, 0
    values = {id: value for value, id in enumerate(sorted(coco.cats), 1)}
    for id, image in coco.imgs.items():
        expected = np.zeros((image["height"], image["width"]), np.uint8)
        for obj in sorted(coco.imgToAnns[id], key=lambda obj: -obj["area"]):
            expected[coco.annToMask(obj) > 0] = 255 if obj["iscrowd"] else values[obj["category_id"]]
        differing += (load(f"out/masks/{Path(image['file_name']).stem}.png") != expected).sum()
        area += (expected > 0).sum()
    assert differing < 0.01 * area


def test_real_footprints_are_painted_on_their_ground(corpus):
    folder = corpus / "data/maps/solaris"
    source = {"labels": folder / "geotiff_labels.geojson", "masks": {"paint": "classes"}}
    run(images=folder / "sample_geotiff.tif", **source)
    with (
        rasterio.open("out/masks/sample_geotiff.tif") as ours,
        rasterio.open(folder / "sample_geotiff.tif") as image,
    ):
        assert (ours.transform, ours.crs) == (image.transform, image.crs)
        assert iou(ours.read(1) > 0, tifffile.imread(folder / "sample_fp_mask_from_geojson.tif") > 0) > 0.98
