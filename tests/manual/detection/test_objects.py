"""Which objects a sample gets, and how they are painted and written, with no option to help."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
import shapely
from rasterio import features
from rasterio.transform import Affine

import cropctl
from tests.support.jobs import cli, load, noise, records, report, save
from tests.support.label_sets import SIZE, coco, pipeline, put, voc

BOX = {"bbox": [10, 10, 20, 20]}
CROWD = {"bbox": [100, 20, 60, 40], "iscrowd": 1}


def run(files, *steps, labels=None, input=None, **output):
    save("images/a.jpg", noise(*SIZE))
    put(Path(), {f"labels/{name}": content for name, content in files.items()})
    keys = {"images": "images", "labels": {"path": "labels", **(labels or {})}, **(input or {})}
    output["labels"] = output.pop("to", None)
    result = report("run", pipeline(Path(), keys, *steps, **output))
    assert not result["warnings"]
    return result


def objects_by_corner():
    """Each tile's objects, by the x and y of its corner in the source."""
    return {
        (r["placement"]["x"]["offset"], r["placement"]["y"]["offset"]): r["objects"] for r in records("out")
    }


def annotations():
    return json.loads(Path("out/annotations.json").read_text())["annotations"]


@pytest.mark.parametrize("labels", [{}, {"min_visible": 0.6}])
def test_every_tile_gets_its_piece_of_a_region_larger_than_a_tile(labels):
    tumour = shapely.Point(100, 50).buffer(45)
    ring = shapely.get_coordinates(tumour)[:-1].ravel().tolist()
    run({"c.json": coco({"segmentation": [ring]})}, {"tile": {"size": 20}}, labels=labels, shard_size=7)
    tiles = objects_by_corner()
    assert len(tiles) == 50
    for (x, y), objects in tiles.items():
        expected = (tumour & shapely.box(x, y, x + 20, y + 20)).area
        assert sum(obj["area"] for obj in objects) == pytest.approx(expected, abs=1e-3)


def test_an_object_on_the_corner_of_four_tiles_keeps_its_largest_piece():
    result = run({"c.json": coco({"bbox": [40, 40, 21, 21]})}, {"tile": {"size": 50}}, shard_size=3)
    labelled = {corner: objects for corner, objects in objects_by_corner().items() if objects}
    assert labelled == {(50, 50): [{"category": 0, "box": [0, 0, 11, 11], "cut": True}]}
    assert result["objects"]["in no sample"] == 0


def test_arrays_keep_the_largest_piece_too():
    tiles = cropctl.Pipeline([{"tile": {"size": 50}}])(noise(*SIZE), boxes=[[40, 40, 61, 61]])
    assert [box for tile in tiles for box in tile.boxes.tolist()] == [[0, 0, 11, 11]]


@pytest.mark.parametrize(
    ("box", "step", "labels"),
    [
        ([32, 40, 20, 20], {"central_crop": {"fraction": 0.5}}, {}),
        ([40, 40, 21, 21], {"tile": {"size": 50}}, {"min_visible": 0.3}),
        ([40, 40, 90, 20], {"tile": {"size": 50}}, {"min_visible": 1}),
    ],
)
def test_a_sliver_that_a_crop_leaves_is_left_out_and_so_is_any_piece_on_request(box, step, labels):
    result = run({"c.json": coco({"bbox": box})}, step, labels=labels)
    assert result["objects"]["written"] == 0
    assert result["left_out"] == {"objects that no sample shows enough of": 1}


SETS_WITH_A_CROWD = {
    "coco": {"c.json": coco(BOX, CROWD)},
    "ignore": {"c.json": coco(BOX, {"bbox": CROWD["bbox"], "ignore": 1})},
    "voc": {"a.xml": voc(("cat", 11, 11, 30, 30), ("cat", 101, 21, 160, 60, "<difficult>1</difficult>"))},
    "labelme": {
        "a.json": {
            "imagePath": "a.jpg",
            "shapes": [
                {"label": "cat", "shape_type": "rectangle", "points": [[10, 10], [30, 30]]},
                {"label": "__ignore__", "shape_type": "rectangle", "points": [[100, 20], [160, 60]]},
            ],
        }
    },
    "visdrone": {"a.txt": "10,10,20,20,1,1,0,0\n100,20,60,40,0,0,0,0\n"},
}


@pytest.fixture(params=SETS_WITH_A_CROWD)
def crowded(request):
    return SETS_WITH_A_CROWD[request.param]


def test_yolo_has_no_row_for_a_crowd(crowded):
    result = run(crowded, to="yolo")
    assert Path("out/labels/a.txt").read_text() == "0 0.1 0.2 0.1 0.2\n"
    assert list(result["left_out"].values()) == [1]
    assert report("plan", "pipeline.yaml")["left_out"] == result["left_out"]


def test_a_crowd_gives_no_chip(crowded):
    run(crowded, {"box_crop": {"boxes": "labels", "size": 8}})
    assert len(records("out")) == 1


def test_a_dataset_gives_no_box_for_a_crowd(crowded):
    run(crowded, format="webdataset")
    (sample,) = cropctl.Dataset("out")
    assert sample.boxes.tolist() == [[10, 10, 30, 30]]
    assert sample.meta["objects"][-1]["box"] == [100, 20, 160, 60]


def test_coco_marks_a_crowd(crowded):
    run(crowded, to="coco")
    marks = {(tuple(a["bbox"]), a["iscrowd"] or a.get("ignore", 0)) for a in annotations()}
    assert marks == {((10, 10, 20, 20), 0), ((100, 20, 60, 40), 1)}


def test_voc_marks_a_crowd(crowded):
    run(crowded, to="voc")
    objects = ElementTree.parse("out/Annotations/a.xml").findall("object")
    assert {(o.findtext("bndbox/xmin"), o.findtext("difficult")) for o in objects} == {
        ("11", "0"),
        ("101", "1"),
    }


def test_dota_marks_a_crowd(crowded):
    run(crowded, to="dota")
    rows = map(str.split, Path("out/labelTxt/a.txt").read_text().splitlines())
    assert {(row[0], row[-1]) for row in rows} == {("10", "0"), ("100", "1")}


@pytest.mark.parametrize(
    ("masks", "value", "ignore"),
    [
        ({"paint": "classes"}, 1, 255),
        ({"paint": "classes", "fill": 99}, 1, 99),
        ({"paint": "classes", "map": {"0": 0, "1": 7}}, 7, 255),
        ({"paint": "instances"}, 1, 65535),
    ],
)
def test_a_crowd_is_painted_with_the_ignore_value(crowded, masks, value, ignore):
    run(crowded, input={"masks": masks}, to="yolo")
    expected = np.zeros(SIZE, int)
    expected[10:30, 10:30], expected[20:60, 100:160] = value, ignore
    np.testing.assert_array_equal(load("out/masks/a.png"), expected)


def test_a_detection_in_an_ignored_region_costs_no_precision():
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    run({"a.txt": "10,10,20,20,1,4,0,0\n100,20,60,40,0,0,0,0\n"})
    truth = COCO("out/annotations.json")
    found = [([110, 30, 10, 10], 0.9), (BOX["bbox"], 0.5)]
    results = truth.loadRes([{"image_id": 1, "category_id": 4, "bbox": b, "score": s} for b, s in found])
    scoring = COCOeval(truth, results, "bbox")
    scoring.evaluate()
    scoring.accumulate()
    scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1)


def test_a_tile_keeps_any_piece_of_a_crowd():
    run({"c.json": coco({"bbox": [20, 20, 32, 20], "iscrowd": 1})}, {"tile": {"size": 50}})
    assert [(a["bbox"], a["iscrowd"]) for a in annotations()] == [([20, 20, 30, 20], 1), ([0, 20, 2, 20], 1)]


@pytest.mark.parametrize("name", ["coco", "voc"])
@pytest.mark.parametrize(("crowds", "rows", "value"), [("keep", 2, 1), ("drop", 1, 0)])
def test_crowds_can_be_made_objects_or_background(name, crowds, rows, value):
    run(SETS_WITH_A_CROWD[name], labels={"crowds": crowds}, input={"masks": {"paint": "classes"}}, to="yolo")
    assert len(Path("out/labels/a.txt").read_text().splitlines()) == rows
    assert load("out/masks/a.png")[40, 130] == value


def test_dotas_difficult_objects_are_trained_on():
    run({"a.txt": "10 10 30 10 30 30 10 30 ship 1\n"}, to="yolo")
    assert len(Path("out/labels/a.txt").read_text().splitlines()) == 1


def test_objects_without_area_are_counted():
    result = run({"c.json": coco(BOX, BOX, BOX, {"bbox": [300, 5, 9, 9]}, {"bbox": [30, 5, 0, 9]})})
    assert result["left_out"] == {"objects with no area in their image": 2}


def test_mirrored_keypoints_that_are_only_numbered_stop_the_job():
    save("images/a.jpg", noise(*SIZE))
    put(Path(), {"c.json": coco(BOX | {"keypoints": [12, 12, 2, 20, 20, 2]})})
    keys, flip = {"images": "images", "labels": "c.json"}, {"flip": {"axis": "horizontal"}}
    assert cli("run", pipeline(Path(), keys, flip), status=2).stderr.endswith("--ignore shapes\n")
    assert not Path("out").exists()
    assert report("run", "pipeline.yaml", "--ignore", "shapes")["left_out"] == {
        "keypoints that a mirror cannot swap": 2
    }
    assert [(a["bbox"], a["num_keypoints"]) for a in annotations()] == [([170, 10, 20, 20], 0)]

    cli("run", pipeline(Path(), keys, flip, {"flip": {"axis": "vertical"}}), "--overwrite")  # a half turn
    assert annotations()[0]["keypoints"] == [188, 88, 2, 180, 80, 2]


def test_mirrored_keypoints_with_a_flip_idx_are_swapped():
    cat = {"id": 1, "name": "cat", "keypoints": ["p1", "p2"], "flip_idx": [1, 0]}
    labels = coco(BOX | {"keypoints": [12, 12, 2, 20, 20, 2]}, categories=[cat])
    run({"c.json": labels}, {"flip": {"axis": "horizontal"}})
    assert annotations()[0]["keypoints"] == [180, 20, 2, 188, 12, 2]


@pytest.mark.parametrize(("scale", "kept"), [(1, True), (2, False)])
def test_coordinates_in_an_extra_field_are_left_out_once_the_pixels_move(scale, kept):
    fields = {"rbox": [20, 20, 20, 20, 0], "keypoint_scores": [0.5]}
    result = run({"c.json": coco(BOX | fields)}, {"resize": {"scale": scale}})
    (written,) = annotations()
    assert ("rbox" in written, written["keypoint_scores"]) == (kept, [0.5])
    assert ("`rbox`" in str(result["left_out"])) != kept


GROUND = Affine(10, 0, 500_000, 0, -10, 4_000_000)


def scene(gap=None):
    """A GeoTIFF of 10 m pixels. With a `gap`, the pixels where x + y >= 60 hold no data."""
    has_data = np.add(*np.indices((60, 60))) < (60 if gap else 999)
    pixels = noise(60, 60, 4).clip(1).transpose(2, 0, 1)
    pixels[3] = has_data * 255
    options = {"nodata": {"nodata": 0}, "alpha": {"alpha": "yes", "photometric": "rgb"}}.get(gap, {})
    pixels = pixels if gap == "alpha" else pixels[:3]
    if gap == "nodata":
        pixels = pixels * has_data
    if gap == "nan":
        pixels = np.where(has_data, pixels, np.nan).astype(np.float32)
    Path("images").mkdir()
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        rasterio.open(
            "images/a.tif", "w", "GTiff", 60, 60, len(pixels), "EPSG:32633", GROUND, pixels.dtype, **options
        ) as file,
    ):
        file.write(pixels)
        if gap == "mask":
            file.write_mask(has_data)
    return has_data


def label_scene(*shapes):
    rings = [shapely.get_coordinates(shape)[:-1].ravel().tolist() for shape in shapes]
    image = {"file_name": "a.tif", "height": 60, "width": 60}
    put(Path(), {"c.json": coco(*({"segmentation": [ring]} for ring in rings), image=image)})


def read_band(path):
    with rasterio.open(path) as file:
        return file.read(1), file.transform


PAINTED = {"images": "images", "labels": "c.json", "masks": {"paint": "classes"}}
ON_DATA, ACROSS = shapely.box(2, 2, 10, 10), shapely.box(25, 25, 35, 35)
ON_NODATA = shapely.box(50, 50, 58, 58)
BESIDE_THE_EDGE = shapely.Polygon([(55, 10), (55, 25), (40, 25)])  # its box has data, and it has none


@pytest.mark.parametrize("gap", ["nodata", "alpha", "mask", "nan"])
def test_objects_on_nodata_are_left_out_and_nodata_is_painted_as_ignored(gap):
    has_data = scene(gap)
    label_scene(ON_DATA, ACROSS, ON_NODATA, BESIDE_THE_EDGE)
    result = report("run", pipeline(Path(), PAINTED))
    assert [a["bbox"] for a in annotations()] == [[2, 2, 8, 8], [25, 25, 10, 10]]
    assert result["left_out"] == {"objects on NoData": 2}
    expected = np.where(has_data, features.rasterize([ON_DATA, ACROSS], (60, 60)), 255)
    np.testing.assert_array_equal(read_band("out/masks/a.tif")[0], expected)


def test_a_tile_with_only_nodata_under_its_objects_is_empty():
    scene("nodata")
    label_scene(ON_DATA, ON_NODATA)
    cli("run", pipeline(Path(), PAINTED, {"tile": {"size": 30}}, keep_empty=0))
    assert list(objects_by_corner()) == [(0, 0)]


def test_a_preview_draws_no_object_on_nodata():
    scene("nodata")
    keys = {"images": "images", "labels": "c.json"}
    for name, shapes in {"one": [ON_DATA], "two": [ON_DATA, ON_NODATA], "other": [ACROSS]}.items():
        label_scene(*shapes)
        cli("preview", pipeline(Path(), keys), "-o", f"{name}.png")
    assert np.array_equal(load("one.png"), load("two.png"))
    assert not np.array_equal(load("one.png"), load("other.png"))


def test_an_object_on_nodata_gives_no_chip():
    scene("nodata")
    label_scene(ON_DATA, ON_NODATA)
    keys = {"images": "images", "labels": "c.json"}
    result = report("run", pipeline(Path(), keys, {"box_crop": {"boxes": "labels", "size": 8}}))
    assert (len(records("out")), result["dropped"]) == (1, {"nodata": 1})


@pytest.mark.parametrize(
    "steps",
    [
        [{"resize": {"pixel_size": "2.5m"}}, {"tile": {"size": 80}}],
        [{"tile": {"size": 20}}, {"resize": {"scale": 4}}],
        [{"rotate": {"degrees": 90}}, {"resize": {"scale": 2.5}}, {"flip": {"axis": "vertical"}}],
        [{"flip": {"axis": "horizontal"}}, {"resize": {"scale": 0.4}}, {"resize": {"scale": 3}}],
    ],
)
def test_a_resized_mask_is_painted_on_its_own_pixels_as_by_rasterio(steps):
    scene()
    corners = np.random.default_rng(0).uniform(0, 1, (60, 3, 2))
    origins = np.random.default_rng(1).uniform(0, 56, (60, 1, 2))
    houses = [shapely.Polygon(points) for points in origins + 4 * corners]
    label_scene(*houses)
    cli("run", pipeline(Path(), PAINTED, *steps))
    masks = list(Path("out/masks").glob("*.tif"))
    assert masks
    for path in masks:
        mask, transform = read_band(path)
        expected = features.rasterize(houses, mask.shape, transform=~GROUND * transform)
        np.testing.assert_array_equal(mask, expected)


def test_padding_before_a_resize_keeps_the_masks_fill():
    scene()
    label_scene(shapely.box(50.25, 0, 60, 60))
    keys = PAINTED | {"masks": {"paint": "classes", "fill": 9}}
    cli("run", pipeline(Path(), keys, {"tile": {"size": 64, "edge": "pad"}}, {"resize": {"scale": 4}}))
    expected = np.full((256, 256), 9)
    expected[:240, :240] = np.arange(240) >= 201
    np.testing.assert_array_equal(read_band(next(Path("out/masks").iterdir()))[0], expected)


def test_a_merge_stops_for_mirrored_keypoints_that_are_only_numbered():
    run({"c.json": coco(BOX)}, {"flip": {"axis": "horizontal"}}, {"tile": {"size": 100}})
    found = {"image_id": 1, "category_id": 1, "score": 0.9, **BOX, "keypoints": [12, 12, 1, 20, 20, 1]}
    put(Path(), {"results.json": [found]})
    merge = "untile", "out", "--detections", "results.json", "-o", "merged"
    assert cli(*merge, status=2).stderr.endswith("--ignore shapes\n")
    assert not Path("merged").exists()
    cli(*merge, "--ignore", "shapes")
    (merged,) = json.loads(Path("merged/annotations.json").read_text())["annotations"]
    assert (merged["bbox"], merged["num_keypoints"]) == ([170, 10, 20, 20], 0)
