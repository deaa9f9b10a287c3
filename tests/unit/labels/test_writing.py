import json
from dataclasses import replace
from itertools import product
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from pycocotools.coco import COCO

from cropctl.errors import PipelineError
from cropctl.labels import Annotation, Box, Catalog, Category, Keypoint, Object, Placer, Rle, writer_for
from tests.support.label_sets import (
    CATALOG,
    SIZE,
    coco,
    encode,
    export,
    objects_of,
    opened,
    oriented,
    paint,
    painted,
    polygon,
    voc,
    window,
)

SHAPE = (*SIZE, 3)
FORMATS = ("coco", "yolo", "voc", "dota")
NAMES = sorted(["no", "1", "1e3", "a<b & c", "tennis court", 'say "hi": #x', "猫", "null", "🐈"])
RING_MASK = np.zeros(SIZE, bool)
RING_MASK[10:40, 90:130], RING_MASK[20:30, 95:120], RING_MASK[60:70, 150:160] = True, False, True


def converted(root, format, catalog, annotation):
    export(root, format, catalog, {None: [("a.jpg", SHAPE, annotation)]})
    labels = opened(root, {})
    assert labels.catalog.format == format
    return labels.catalog, labels.entry("a.jpg").resolve(SIZE)[0]


def tile_of(labels, where):
    annotation = labels.entry("a.jpg").resolve(SIZE)[0]
    return Placer(annotation, labels.catalog, 0.3).place(*where).annotation


def rows(format, catalog, *objects):
    return writer_for(format, catalog).sample_file("a.png", SHAPE, Annotation(objects)).decode().splitlines()


@pytest.mark.parametrize(("first", "second"), list(product(FORMATS, repeat=2)))
def test_boxes_and_names_go_to_every_format_and_back(tmp_path, first, second):
    catalog = Catalog("coco", tuple(Category(name, i) for i, name in enumerate(NAMES)))
    boxes = [Box(7 * i, 3 * i, 200 - i, 100 - 5 * i) for i in range(len(NAMES))]
    annotation = Annotation(tuple(map(Object, range(len(NAMES)), boxes)))
    for step, format in enumerate((first, second, first)):
        catalog, annotation = converted(tmp_path / str(step), format, catalog, annotation)
        assert [catalog.names[obj.category] for obj in annotation.objects] == NAMES
        assert np.allclose([obj.box for obj in annotation.objects], boxes, atol=1e-3)


@pytest.mark.parametrize(("first", "second"), list(product(("coco", "yolo", "dota"), repeat=2)))
def test_oriented_boxes_go_there_and_back(tmp_path, first, second):
    corners = (50.5, 10, 90, 50, 50, 90.25, 10, 50)
    catalog, annotation = replace(CATALOG, task="obb"), Annotation((oriented(*corners),))
    for step, format in enumerate((first, second, first)):
        assert not writer_for(format, catalog).no_room(annotation)
        catalog, annotation = converted(tmp_path / str(step), format, catalog, annotation)
        assert annotation.objects[0].rings == (pytest.approx(corners, abs=1e-3),)


@pytest.mark.parametrize("names", [("nose", "left_eye", "right_eye"), ()])
def test_keypoints_and_their_flip_go_between_coco_and_yolo(tmp_path, names):
    points = (Keypoint(20, 10, 2), Keypoint(0, 0, 0), Keypoint(30, 15, 1))
    catalog = Catalog("yolo", (Category("face", 0, names, (0, 2, 1)),), "pose", 3)
    annotation = Annotation((Object(0, Box(10, 5, 40, 20), keypoints=points),))
    for step, format in enumerate(("yolo", "coco", "yolo")):
        catalog, annotation = converted(tmp_path / str(step), format, catalog, annotation)
        assert (annotation.objects[0].keypoints, catalog.categories[0].flip) == (points, (0, 2, 1))
        assert not names or catalog.categories[0].keypoints == names


@pytest.mark.parametrize(("first", "second"), list(product(("coco", "voc", "dota"), repeat=2)))
def test_difficulty_goes_there_and_back(tmp_path, first, second):
    catalog, annotation = CATALOG, Annotation((Object(0, Box(1, 1, 9, 9), difficulty=1),))
    for step, format in enumerate((first, second, first)):
        catalog, annotation = converted(tmp_path / str(step), format, catalog, annotation)
    assert annotation.objects[0].difficulty == 1


def test_category_7_is_yolo_class_0_and_a_cut_box_ends_at_the_edge(tmp_path):
    labels = opened(
        tmp_path, {"a.json": coco({"bbox": [85, 10, 20, 20]}, categories=[{"id": 7, "name": "no"}])}
    )
    tile = tile_of(labels, window(0, 0, 100, 100))
    export(tmp_path / "out", "yolo", labels.catalog, {None: [("a.png", (100, 100, 3), tile)]})
    assert (tmp_path / "out/labels/a.txt").read_text() == "0 0.925 0.2 0.15 0.2\n"
    description = yaml.safe_load((tmp_path / "out/data.yaml").read_bytes())
    assert description == {"train": "images", "task": "detect", "nc": 1, "names": {0: "no"}}


@pytest.mark.parametrize("spelling", [str, list])
def test_a_crowd_with_keypoints_and_fields_moves_with_its_tile(tmp_path, spelling):
    runs = encode(RING_MASK)
    if spelling is list:
        edges = np.flatnonzero(np.diff(RING_MASK.T.ravel())) + 1
        runs["counts"] = np.diff(edges, prepend=0, append=RING_MASK.size).tolist()
    crowd = {"segmentation": runs, "iscrowd": 1, "keypoints": [92, 12, 2, 125, 35, 1], "track": {"id": 4}}
    category = {
        "id": 7,
        "name": "herd",
        "supercategory": "animal",
        "keypoints": ["a", "b"],
        "skeleton": [[1, 2]],
    }
    top = {"info": {"year": 2020}, "licenses": [{"id": 3, "name": "CC0"}]}
    labels = opened(tmp_path, {"a.json": coco(crowd, categories=[category], image={"license": 3}, **top)})
    tile = tile_of(labels, window(5, 100, 50, 50))
    export(tmp_path, "coco", labels.catalog, {"val": [("t.png", (50, 50, 3), tile)]})

    written = COCO(tmp_path / "val/annotations.json").dataset
    (record,), expected = written.pop("annotations"), RING_MASK[5:55, 100:150]
    image = {"id": 1, "file_name": "t.png", "width": 50, "height": 50, "license": 3}
    assert written == top | {"categories": [category], "images": [image]}
    assert type(record["segmentation"]["counts"]) is spelling
    assert np.array_equal(paint(record.pop("segmentation"), (50, 50)), expected)
    assert record == {
        "id": 1,
        "image_id": 1,
        "category_id": 7,
        "bbox": [0, 5, 30, 30],
        "area": expected.sum(),
        "iscrowd": 1,
        "keypoints": [0, 0, 0, 25, 30, 1],
        "num_keypoints": 1,
        "track": {"id": 4},
    }


def test_coco_ids_are_unique_and_a_split_may_be_empty(tmp_path):
    pair = Annotation((Object(0, Box(0, 0, 5, 5)), polygon((0, 0, 8, 0, 8, 8))))
    samples = {
        "train": [(f"{i}é.png", SHAPE, pair if i % 3 else Annotation()) for i in range(600)],
        "val": [],
    }
    export(tmp_path, "coco", replace(CATALOG, task="segment"), samples)
    train = COCO(tmp_path / "train/annotations.json")
    assert (len(train.imgs), len(train.anns), min(train.anns)) == (600, 800, 1)
    assert [(a["area"], len(a["segmentation"])) for a in train.imgToAnns[2]] == [(25, 1), (32, 1)]
    assert json.loads((tmp_path / "val/annotations.json").read_text("ascii"))["images"] == []


@pytest.mark.parametrize(
    ("task", "lengths"), [("detect", [5] * 3), ("segment", [9, 7, 9]), ("obb", [9] * 3), ("pose", [11] * 3)]
)
def test_yolo_rows_are_all_of_one_kind(task, lengths):
    box = Object(0, Box(0, 0, 5, 5), keypoints=(Keypoint(1, 1, 2),))
    objects = box, polygon((0, 0, 8, 0, 8, 8)), oriented(5, 0, 9, 5, 5, 9, 0, 5)
    written = rows("yolo", replace(CATALOG, task=task, keypoint_count=2), *objects)
    assert [len(row.split()) for row in written] == lengths


@pytest.mark.parametrize(
    "obj",
    [
        Object(0, Box(90, 10, 160, 70), rle=Rle.from_record(encode(RING_MASK))),
        polygon(Box(0, 0, 30, 30).corners, Box(20, 20, 50, 50).corners, Box(100, 60, 150, 90).corners),
    ],
)
def test_one_yolo_ring_holds_every_part_and_hole(tmp_path, obj):
    catalog = replace(CATALOG, task="segment")
    (row,) = rows("yolo", catalog, obj)
    ring = np.array(row.split()[1:], float).reshape(-1, 2) * SIZE[::-1]
    assert np.array_equal(paint([ring.ravel()], SIZE), painted(obj, SIZE))
    (again,) = converted(tmp_path, "yolo", catalog, Annotation((obj,)))[1].objects
    assert np.array_equal(painted(again, SIZE), painted(obj, SIZE))


@pytest.mark.parametrize(
    ("splits", "roles"),
    [
        (["test", "train", "val"], {"train": "train", "val": "val", "test": "test"}),
        (["extra", "train2017", "valid"], {"train": "train2017", "val": "valid"}),
        (["train", "test"], {"train": "train", "test": "test"}),
        (["1", "no"], {"train": "1", "val": "no"}),
        (["val"], {"val": "val"}),
    ],
)
def test_data_yaml_gives_each_split_one_role_and_has_no_path(tmp_path, splits, roles):
    export(tmp_path, "yolo", CATALOG, {split: [] for split in splits})
    paths = {role: f"{split}/images" for role, split in roles.items()}
    expected = paths | {"task": "detect", "nc": 2, "names": {0: "cat", 1: "dog"}}
    assert yaml.safe_load((tmp_path / "data.yaml").read_bytes()) == expected


def test_voc_has_whole_pixels_from_one_and_marks_what_is_cut():
    obj = Object(1, Box(199.7, 0.4, 200, 9.5), cut=True, extra={"pose": "Left", "seen": {"by": ["a", "<b>"]}})
    root = ElementTree.fromstring("".join(rows("voc", CATALOG, obj)))
    assert [edge.text for edge in root.find("object/bndbox")] == ["200", "1", "200", "10"]
    assert [root.findtext(f"object/{tag}") for tag in ("name", "pose", "truncated")] == ["dog", "Left", "1"]
    assert [by.text for by in root.findall("object/seen/by")] == ["a", "<b>"]
    assert [root.findtext(path) for path in ("filename", "size/width", "size/height")] == [
        "a.png",
        "200",
        "100",
    ]


def test_voc_with_decimals_keeps_them(tmp_path):
    labels = opened(tmp_path, {"a.xml": voc(("a", 3.25, 4, 9, 9.5))})
    root = ElementTree.fromstring("".join(rows("voc", labels.catalog, *objects_of(labels))))
    assert [edge.text for edge in root.find("object/bndbox")] == ["3.25", "4", "9", "9.5"]


def test_a_dota_row_has_ten_fields_whatever_the_name():
    writer = writer_for("dota", Catalog("dota", (Category("tennis court", 1),)))
    annotation = Annotation((Object(0, Box(0, 0, 10, 2.5), difficulty=2),), {"gsd": "0.5"})
    assert writer.sample_file("a.png", SHAPE, annotation) == b"0 0 10 0 10 2.5 0 2.5 tennis-court 2\n"


@pytest.mark.parametrize(("format", "names"), [("dota", ["a b", "a-b"]), ("voc", ["a\x07"])])
def test_names_that_a_format_cannot_spell_stop_the_job(format, names):
    with pytest.raises(PipelineError, match="write another format"):
        writer_for(format, Catalog("coco", tuple(Category(name, name) for name in names)))


@pytest.mark.parametrize(
    ("format", "lost"),
    [
        ("coco", []),
        ("yolo", ["keypoints", "crowd flag", "difficulty", "extra fields", "image fields"]),
        ("voc", ["polygons", "keypoints", "difficulty", "extra fields"]),
        ("dota", ["polygons", "keypoints", "extra fields", "image fields"]),
    ],
)
def test_a_writer_says_what_it_has_no_room_for(format, lost):
    fields = {"keypoints": (Keypoint(1, 1, 2),), "crowd": True, "difficulty": 2, "extra": {"not a tag": 1}}
    objects = polygon((0, 0, 8, 0, 8, 8), **fields), Object(0, Box(0, 0, 5, 5))
    writer = writer_for(format, replace(CATALOG, task="segment", extra={"info": {"year": 1}, "licenses": []}))
    assert writer.no_room(Annotation(objects, {"license": 1})) == dict.fromkeys(lost, 1)
    assert writer.no_room_in_catalog() == ([] if format == "coco" else ["`info`"])
