"""Tiles' own labels, merged, must give the labels that they were cut from."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import shapely
from pycocotools.coco import COCO
from pytest import approx

from tests.support.detections import (
    LEFT,
    RIGHT,
    found,
    iou,
    merge,
    merged,
    result,
    shape_of,
    tiled,
    truth,
)
from tests.support.jobs import cli, save
from tests.support.label_sets import encode, paint, pipeline, put

SCENE = (150, 210)


def strewn(rng, kind):
    """Shapes that do not touch, one to a cell, and one that is longer than any tile."""
    shapes = [shapely.LineString([(8, 128), (200, 138)]).buffer(5, cap_style="flat")]
    for x in range(22, 200, 42):
        for y in (20, 58, 96):
            shape = shapely.box(-rng.uniform(8, 13), -rng.uniform(4, 8), 12, 7)
            if kind in ("polygon", "mask"):
                shape = shape.difference(shapely.Point(0, 7).buffer(5, quad_segs=2))
            shape = shapely.affinity.rotate(shape, rng.uniform(0, 180))
            shapes.append(shapely.affinity.translate(shape, x + rng.uniform(-3, 3), y))
    return [shape.envelope for shape in shapes] if kind == "box" else shapes


def write_labels(shapes, kind):
    rings = [shapely.get_coordinates(shape)[:-1].ravel().round(3).tolist() for shape in shapes]
    if kind == "oriented":
        put(Path(), {"labels/a.txt": "".join(f"{' '.join(map(str, ring))} cat 0\n" for ring in rings)})
        return
    objects = [
        {"bbox": [x, y, right - x, bottom - y]} for x, y, right, bottom in shapely.bounds(shapes).tolist()
    ]
    for obj, ring in zip(objects, rings, strict=True) if kind != "box" else ():
        obj["segmentation"] = encode(paint([ring], SCENE)) if kind == "mask" else [ring]
    put(Path(), {"labels/a.json": truth(*objects, size=SCENE)})


def random_chain(rng, kind):
    moves = [
        {"flip": {"axis": rng.choice(["horizontal", "vertical"])}},
        {"rotate": {"degrees": rng.choice([90, 180, 270])}},
        {"pad": {"amount": rng.randint(1, 30), "mode": rng.choice(["constant", "edge"])}},
        {"resize": {"scale": 2 if kind == "mask" else rng.choice([0.7, 1.3, [0.5, 1, 1.5]])}},
    ]
    rng.shuffle(moves)
    grid = {"size": rng.randint(48, 90), "overlap": rng.choice([0, 3, "20%", "50%"])}
    before = rng.randint(0, 3)
    crop = [{"crop": {"size": [147, 207], "offset": [1, 2]}}] * rng.randint(0, 1)
    after = [move for move in moves[before : before + 1] if "resize" not in move]
    return [
        *crop,
        *moves[:before],
        {"tile": grid | {"edge": rng.choice(["shift", "pad", "partial"])}},
        *after,
    ]


@pytest.mark.parametrize("kind", ["box", "oriented", "polygon", "mask"])
@pytest.mark.parametrize("seed", range(8))
def test_objects_come_back_once_through_a_random_chain(tmp_path, kind, seed):
    rng = random.Random(f"{kind}{seed}")
    shapes, steps = strewn(rng, kind), random_chain(rng, kind)
    save("a.png", np.zeros(SCENE, np.uint8))
    write_labels(shapes, kind)
    given = {"images": "a.png", "labels": {"path": "labels", "min_visible": 0}}
    cli("run", pipeline(tmp_path, given, *steps, path="tiles", format="webdataset"))
    objects = merged("tiles")
    if kind == "mask":
        expected = [
            paint([shapely.get_coordinates(s)[:-1].ravel().round(3)], SCENE).tobytes() for s in shapes
        ]
        assert sorted(paint(obj["segmentation"], SCENE).tobytes() for obj in objects) == sorted(expected), (
            steps
        )
    else:
        assert len(objects) == len(shapes), steps
        assert all(max(iou(shape, shape_of(obj)) for obj in objects) > 0.9 for shape in shapes), steps


@pytest.mark.parametrize("overlap", [10, 30])
def test_neighbours_in_a_dense_crowd_stay_apart(overlap):
    boxes = [[x, y, 13, 20] for x in range(1, 165, 7) for y in range(0, 80, 11)]  # each overlaps eight
    tiled("--min-visible", 0, overlap=overlap, labels=truth(*({"bbox": box} for box in boxes)))
    assert sorted(obj["bbox"] for obj in merged("tiles")) == boxes


def test_long_diagonal_neighbours_are_told_apart_by_their_outlines():
    tiled()
    rows = [f"{LEFT} 0.9 60 10 100 50 100 54 60 14", f"{RIGHT} 0.9 0 38 40 78 40 82 0 42"]
    assert len(merged({"Task1_quay.txt": "\n".join(rows)})) == 2


def test_pieces_that_stop_short_of_a_seam_with_no_overlap_are_joined():
    tiled("--edge", "pad", overlap=0)
    rows = {
        f"{LEFT}.txt": "0 .7 .2 .99 .2 .99 .4 .8 .4 .7 .3 .5",
        "a_y00000_x00100.txt": "0 0 .2 .3 .2 0 .4 .8",
    }
    (obj,) = merged(rows)
    assert (len(obj["segmentation"]), obj["bbox"], obj["score"]) == (1, [70, 20, 60, 20], 0.8)


def test_a_whole_view_is_preferred_to_a_piece_and_classes_stay_apart():
    tiled()
    piece, whole = result(LEFT, 1, [84, 8, 16, 24], 0.9), result(RIGHT, 1, [5, 10, 30, 20], 0.6)
    objects = merged({"r.json": [piece, whole, result(LEFT, 2, [85, 10, 15, 20])]})
    assert [(obj["bbox"], obj["score"]) for obj in objects] == [
        ([85, 10, 30, 20], 0.9),
        ([85, 10, 15, 20], 0.5),
    ]


def test_each_keypoint_comes_from_the_tile_that_saw_it():
    tiled()
    left = result(LEFT, 1, [60, 10, 40, 20], keypoints=[65, 15, 0.9, 99, 25, 0.1])
    right = result(RIGHT, 1, [0, 10, 40, 20], keypoints=[0, 15, 0.2, 35, 25, 0.8])
    assert merged({"r.json": [left, right]})[0]["keypoints"] == [65, 15, 0.9, 115, 25, 0.8]


def test_a_mirrored_tile_gives_left_and_right_back(tmp_path):
    person = {"id": 3, "name": "person", "keypoints": ["left_eye", "right_eye"]}
    labels = truth({"bbox": [60, 10, 60, 20], "keypoints": [65, 15, 2, 115, 25, 1]}, categories=[person])
    tiled(labels=labels)
    given = {"images": "scenes", "labels": {"path": "truth.json", "min_visible": 0}}
    steps = {"flip": {"axis": "horizontal"}}, {"tile": {"size": 100, "overlap": 20}}
    cli("run", pipeline(tmp_path, given, *steps, path="tiles"), "--overwrite")
    assert merged("tiles")[0]["keypoints"] == [65, 15, 2, 115, 25, 1]


def test_what_lies_in_padding_is_cut_off():
    tiled("--edge", "pad", overlap=0)
    results = [
        result("a_y00000_x00100", bbox=[70, 10, 25, 20]),
        result("a_y00000_x00100", bbox=[85, 50, 9, 9]),
    ]
    assert merge({"r.json": results})["objects"]["dropped: in padding"] == 1
    assert [obj["bbox"] for obj in found()] == [[170, 10, 10, 20]]


def test_low_scores_are_dropped_before_the_merge():
    tiled()
    results = [result(LEFT, 1, [60, 10, 40, 20], 0.5), result(RIGHT, 1, [0, 10, 40, 20], 0.49)]
    assert merge({"r.json": results}, "--min-score", 0.5)["objects"]["dropped: low score"] == 1
    assert [obj["bbox"] for obj in found()] == [[60, 10, 40, 20]]


@pytest.mark.parametrize("threshold", [0.2, 0.5])
def test_nms_agrees_with_the_textbook(threshold):
    tiled()
    rng, kept = np.random.default_rng(0), []
    results = [
        result(LEFT, int(rng.integers(2)), rng.uniform(10, 45, 4).tolist(), score)
        for score in sorted(rng.random(150), reverse=True)
    ]
    for one in results:
        rivals = (other for other in kept if other["category_id"] == one["category_id"])
        if all(iou(shape_of(one), shape_of(other)) <= threshold for other in rivals):
            kept.append(one)
    objects = merged({"r.json": results[::-1]}, "--merge", "nms", "--iou", threshold)
    assert [obj["score"] for obj in objects] == approx([one["score"] for one in kept])


def share_back_once(shapes, objects):
    """`shapes` are the true objects, each with its image and class."""
    outlines = [((obj["image_id"], obj["name"]), shape_of(obj)) for obj in objects]
    near = (
        [iou(shape, other) for key, other in outlines if key == own and shape.intersects(other)]
        for own, shape in shapes
    )
    return np.mean([sum(value > 0.9 for value in ious) == 1 for ious in near])


@pytest.mark.parametrize(("overlap", "least"), [("20%", 0.99), (0, 0.95)])
def test_coco_comes_back(corpus, overlap, least):
    labels = corpus / "data/coco/annotations/instances_val2017.json"
    grid = "--size", 256, "--overlap", overlap, "--min-visible", 0, "--encode", "jpeg"
    cli("tile", corpus / "data/coco/images/val2017", "--labels", labels, "-o", "tiles", *grid)
    merge("tiles")
    coco = COCO(labels)
    whole = [obj for obj in coco.anns.values() if not obj["iscrowd"] and len(obj["segmentation"]) == 1]
    shapes = [((obj["image_id"], coco.cats[obj["category_id"]]["name"]), shape_of(obj)) for obj in whole]
    assert share_back_once(shapes, [obj for obj in found() if not obj["iscrowd"]]) >= least


@pytest.mark.parametrize(("overlap", "least"), [("20%", 0.99), (0, 0.95)])
def test_dota_comes_back(corpus, overlap, least):
    dota, shapes = corpus / "data/labels/dota", []
    grid = "--size", 256, "--overlap", overlap, "--min-visible", 0, "--encode", "jpeg"
    cli("tile", dota / "images", "--labels", dota, "-o", "tiles", *grid)
    merge("tiles")
    for image in json.loads(Path("found/annotations.json").read_text())["images"]:
        rows = (dota / "labelTxt" / image["file_name"]).with_suffix(".txt").read_text().splitlines()
        for *corners, name, _ in (row.split() for row in rows if ":" not in row):
            shape = shapely.Polygon(np.array(corners, float).reshape(4, 2))
            shapes.append(((image["id"], name), shape & shapely.box(0, 0, image["width"], image["height"])))
    assert len(shapes) == 600 and share_back_once(shapes, found()) >= least
