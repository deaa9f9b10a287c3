"""The kinds of YOLO row, and what `output.task` makes of each kind of object."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
import yaml

from cropctl.labels import Annotation, Box, Catalog, Object, writer_for
from cropctl.labels.formats.yolo import row_geometry
from tests.support.jobs import cli, manifest, noise, report, save
from tests.support.label_sets import CATALOG, SIZE, coco, encode, paint, pipeline, polygon, put

# A hexagon that fills most of a rectangle of 50 by 10, which is turned by the angle of a 3-4-5 triangle
RECTANGLE = [(40, 20), (80, 50), (74, 58), (34, 28)]
HEXAGON = [40, 20, 76, 47, 77, 54, 74, 58, 38, 31, 37, 24]
POSED = {"id": 1, "name": "cat", "keypoints": ["nose"]}
OBJECT = {"segmentation": [HEXAGON], "keypoints": [50, 30, 2]}


@pytest.fixture
def job(tmp_path):
    def write(objects, *steps, labels="yolo", **output):
        save(tmp_path / "images/a.png", noise(*SIZE))
        put(tmp_path, {"labels.json": coco(*objects, categories=[POSED])})
        return pipeline(
            tmp_path, {"images": "images", "labels": "labels.json"}, *steps, labels=labels, **output
        )

    return write


def numbers_in(file):
    return np.loadtxt(file, ndmin=2)[0, 1:]


def smallest_area(points):
    """Of a rectangle around the points. One of its sides runs along the line between two of them."""
    sides = (points[:, None] - points)[~np.eye(len(points), dtype=bool)]
    sides = sides / np.hypot(*sides.T)[:, None]
    return min(np.ptp(points @ (x, y)) * np.ptp(points @ (-y, x)) for x, y in sides)


@pytest.mark.parametrize(
    ("task", "expected", "lost"),
    [
        ("detect", [57, 39, 40, 38], {"polygons": 1, "keypoints": 1}),
        ("segment", HEXAGON, {"keypoints": 1}),
        ("obb", np.ravel(RECTANGLE), {"polygons": 1, "keypoints": 1}),
        ("pose", [57, 39, 40, 38, 50, 30, 400], {"polygons": 1}),
    ],
)
def test_each_task_writes_its_rows_and_counts_what_they_leave_out(tmp_path, job, task, expected, lost):
    result = report("run", job([OBJECT], task=task))
    row = numbers_in(tmp_path / "out/labels/a.txt")
    np.testing.assert_allclose(row * np.resize([200, 100], len(row)), expected, atol=1e-3)
    described = yaml.safe_load((tmp_path / "out/data.yaml").read_text())
    assert (described["task"], "kpt_shape" in described) == (task, task == "pose")
    assert (result["no_room"], result["warnings"]) == (lost, [])


@pytest.mark.parametrize("as_mask", [False, True])
def test_a_box_is_fitted_to_what_the_cut_leaves(tmp_path, job, as_mask):
    mask = paint([HEXAGON], SIZE)
    outline = {"segmentation": encode(mask) if as_mask else [HEXAGON]}
    cli("run", job([outline], {"crop": {"size": [100, 60], "offset": [0, 0]}}, task="detect"))
    rows, columns = mask[:, :60].nonzero()
    x, y, width, height = numbers_in(tmp_path / "out/labels/a.txt") * (60, 100, 60, 100)
    edges = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(edges, expected, atol=1e-3 if as_mask else 1)


def test_an_oriented_box_is_fitted_to_a_masks_pixels(tmp_path, job):
    mask = paint([HEXAGON], SIZE)
    mask[80:83, 50:52] = True  # a second part
    cli("run", job([{"segmentation": encode(mask)}], task="obb"))
    box = shapely.Polygon(numbers_in(tmp_path / "out/labels/a.txt").reshape(4, 2) * (200, 100))
    corners = np.concatenate([np.argwhere(mask)[:, ::-1] + step for step in np.ndindex(2, 2)])
    hull = shapely.get_coordinates(shapely.MultiPoint(corners).convex_hull)[1:]
    assert box.buffer(1e-3).contains(shapely.MultiPoint(corners))
    assert box.area == pytest.approx(smallest_area(hull), rel=1e-4)


def test_a_fitted_box_is_the_smallest_rectangle_or_else_stays_inside_its_sample():
    rng, sample = np.random.default_rng(0), shapely.box(0, 0, 100, 100)
    for _ in range(100):
        points = rng.uniform(0, 100, (12, 2))  # with few, as in a triangle, several rectangles tie
        hull = shapely.get_coordinates(shapely.MultiPoint(points).convex_hull)[1:]
        roomy = np.reshape(row_geometry(polygon(tuple(hull.ravel() + 100)), "obb", (300, 300)), (4, 2))
        assert shapely.Polygon(roomy).area == pytest.approx(smallest_area(points))
        tight = shapely.Polygon(
            np.reshape(row_geometry(polygon(tuple(hull.ravel())), "obb", (100, 100)), (4, 2))
        )
        visible = shapely.Polygon(roomy - 100) & sample
        assert sample.covers(tight)
        assert (tight & visible).area / (tight | visible).area > 0.7


def test_the_summary_says_if_a_plain_box_is_written_as_an_outline(job):
    objects = [{"segmentation": [HEXAGON]}, {"bbox": [100, 10, 20, 20]}]
    assert "only a box" in cli("plan", job(objects, task="segment")).output
    assert "only a box" not in cli("plan", job(objects, task="detect")).output


@pytest.mark.parametrize(
    ("objects", "steps", "output", "words"),
    [
        ([{"segmentation": [HEXAGON]}], [], {"task": "pose"}, "needs keypoints, but the labels have none"),
        ([{"bbox": [1, 1, 9, 9]}], [], {"task": "segment"}, "only upright boxes; use `detect`"),
        ([{"bbox": [1, 1, 9, 9]}], [], {"task": "obb"}, "only upright boxes; use `detect`"),
        ([OBJECT], [], {"task": "detect", "labels": None}, "written as coco; set `output.labels: yolo`"),
        ([OBJECT], [], {"task": "obb", "labels": "dota"}, "written as dota"),
        ([OBJECT], [], {"task": "detect", "labels": None, "format": "webdataset"}, "in shards"),
        ([OBJECT], [{"box_crop": {"boxes": "labels", "size": 8}}], {"task": "detect"}, "a chip"),
    ],
)
def test_a_task_that_cannot_be_written_is_refused(tmp_path, job, objects, steps, output, words):
    assert words in cli("run", job(objects, *steps, **output), status=2).stderr
    assert not (tmp_path / "out").exists()


def test_a_task_needs_labels(tmp_path):
    save(tmp_path / "images/a.png", noise(*SIZE))
    assert (
        "`output.task` needs labels" in cli("run", pipeline(tmp_path, "images", task="obb"), status=2).stderr
    )


def test_a_later_run_can_choose_another_task(tmp_path, job):
    cli("run", job([OBJECT], task="detect", path="boxes"))
    assert manifest(tmp_path / "boxes")["catalog"]["task"] == "pose"
    cli("run", pipeline(tmp_path, "boxes", labels="yolo", task="segment"))
    np.testing.assert_allclose(numbers_in(tmp_path / "out/labels/a.txt") * ([200, 100] * 6), HEXAGON)


@pytest.mark.parametrize(
    ("task", "geometry"), [("detect", "0.1 0.3 0.1 0.2"), ("obb", "0.05 0.2 0.15 0.2 0.15 0.4 0.05 0.4")]
)
def test_a_detection_ends_in_its_score(task, geometry):
    writer = writer_for("yolo", replace(CATALOG, task=task, scored=True))
    found = Annotation((Object(1, Box(10, 20, 30, 40), extra={"score": 0.875}),))
    assert writer.sample_file("a.png", (100, 200, 3), found).decode() == f"1 {geometry} 0.875\n"
    assert not writer.no_room(found)


def test_only_a_scored_catalog_records_that():
    assert "scored" not in CATALOG.to_record()
    assert Catalog.from_record(replace(CATALOG, scored=True).to_record()).scored
