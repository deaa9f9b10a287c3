"""The own formats of LabelMe, CVAT and VisDrone."""

import base64
import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
import shapely
import shapely.affinity
from PIL import Image

from cropctl.errors import InputError, PipelineError
from cropctl.labels import Box, find_labels, open_labels
from tests.support.jobs import cli, noise, save
from tests.support.label_sets import SIZE, coco, objects_of, opened, paint, painted, put, voc

TRIANGLE = [[10, 10], [50, 10], [10, 40]]
BLOB = np.random.default_rng(0).random((6, 9)) > 0.4
BOX = '<box label="cat" xtl="10" ytl="45" xbr="90" ybr="55" {}/>'
ROW = "684,8,273,116,0,0,0,0\n10,20,30,40,1,4,0,2\n"


def labelme(*shapes, **top):
    """Each shape is a label, a type, points and perhaps more fields."""
    rows = [
        {"label": label, "points": points, "group_id": None, "shape_type": kind, "flags": {}, **dict(*more)}
        for label, kind, points, *more in shapes
    ]
    size = {"imageHeight": SIZE[0], "imageWidth": SIZE[1]}
    return {"version": "5.7.0", "shapes": rows, "imagePath": "stale.jpg", "imageData": None, **size, **top}


def png(mask):
    Image.fromarray(mask.astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def cvat(*shapes, labels="<label><name>dog</name></label><label><name>cat</name></label>", more=""):
    image = f'<image name="a.jpg" width="{SIZE[1]}" height="{SIZE[0]}">\n' + "\n".join(shapes) + "</image>"
    meta = f"<meta><job><labels>{labels}</labels></job></meta>"
    return f"<annotations><version>1.1</version>{meta}\n{image if shapes else ''}{more}</annotations>"


def blob_at(top, left):
    mask = np.zeros((SIZE[0] + 20, SIZE[1] + 20), bool)
    mask[top + 10 : top + 16, left + 10 : left + 19] = BLOB
    return mask[10:-10, 10:-10]


def region_of(obj):
    return shapely.union_all([shapely.Polygon(np.reshape(ring, (-1, 2))) for ring in obj.rings])


def test_every_shape_of_labelme(tmp_path):
    document = labelme(
        ("cat", "rectangle", [[30, 40], [10, 20]], {"description": "asleep"}),
        ("cat", None, TRIANGLE),
        ("cat", "circle", [[100, 50], [103, 54]]),
        ("dog", "oriented_rectangle", [[2, 0], [4, 2], [2, 4], [0, 2]]),
        ("dog", "mask", [[20.7, 30.2], [28.7, 35.2]], {"mask": png(BLOB)}),
        ("dog", "mask", [[-2, 97], [6, 102]], {"mask": png(BLOB)}),
        ("__ignore__", "polygon", TRIANGLE),
        *(("wire", kind, TRIANGLE) for kind in ("point", "points", "line", "linestrip")),
        flags={"night": True},
    )
    labels = opened(tmp_path, {"a.json": document})
    annotation = labels.entry("a.jpg").resolve(SIZE).annotation
    box, polygon, circle, turned, mask, overhanging = annotation.objects
    assert (labels.catalog.names, labels.catalog.task) == (("cat", "dog"), "segment")
    assert (box.box, box.rings, box.extra) == (Box(10, 20, 30, 40), (), {"description": "asleep"})
    assert (polygon.polygons, turned.corners) == (((10, 10, 50, 10, 10, 40),), (2, 0, 4, 2, 2, 4, 0, 2))
    assert circle.box == Box(95, 45, 105, 55) and circle.measure_area() == pytest.approx(25 * np.pi, rel=0.02)
    assert np.array_equal(painted(mask, SIZE), blob_at(30, 20))
    assert np.array_equal(painted(overhanging, SIZE), blob_at(97, -2))
    assert annotation.extra == {"flags": {"night": True}}
    assert (len(annotation.ignored_regions), labels.shapes.without_area) == (1, 4)


def test_labelmes_shapes_of_one_label_and_group_are_one_object(tmp_path):
    group = {"group_id": 0}
    document = labelme(
        ("cat", "polygon", TRIANGLE, group),
        ("dog", "rectangle", [[0, 0], [5, 5]], group),
        ("cat", "rectangle", [[10, 10], [20, 60]], group),
        ("cat", "mask", [[100, 50], [108, 55]], group | {"mask": png(BLOB)}),
    )
    cat, dog = objects_of(opened(tmp_path, {"a.json": document}))
    drawn = shapely.Polygon(TRIANGLE) | shapely.box(10, 10, 20, 60)
    assert cat.measure_area() == pytest.approx(drawn.area + BLOB.sum())
    assert (cat.box, dog.box, dog.rings) == (Box(10, 10, 109, 60), Box(0, 0, 5, 5), ())


def test_every_shape_of_cvat(tmp_path):
    runs = np.diff(np.flatnonzero(np.diff(BLOB.ravel(), prepend=False)), prepend=0, append=BLOB.size)
    document = cvat(
        BOX.format('occluded="1"').replace("/>", '><attribute name="tame">true</attribute></box>'),
        BOX.format('rotation="30"'),
        '<polygon label="dog" points="10,10;50,10;10,40"/>',
        '<ellipse label="bird" cx="100" cy="50" rx="40" ry="10" rotation="30"/>',
        f'<mask label="dog" rle="{", ".join(map(str, runs))}" left="20" top="30" width="9" height="6"/>',
        '<polyline label="dog" points="1,2;3,4"/><cuboid label="dog"/><tag label="night"/>',
    )
    labels = opened(tmp_path, {"all.xml": document})
    annotation = labels.entry("a.jpg").resolve(SIZE).annotation
    box, turned, polygon, ellipse, mask = annotation.objects
    assert (labels.catalog.names, labels.catalog.task) == (("dog", "cat", "bird"), "segment")
    assert (box.box, box.extra) == (Box(10, 45, 90, 55), {"attributes": {"tame": True, "occluded": True}})
    assert (region_of(turned) ^ shapely.affinity.rotate(shapely.box(10, 45, 90, 55), 30)).area < 1e-3
    oval = shapely.affinity.rotate(shapely.affinity.scale(shapely.Point(100, 50).buffer(1, 64), 40, 10), 30)
    assert (region_of(ellipse) ^ oval).area < 0.005 * oval.area
    assert polygon.polygons == ((10, 10, 50, 10, 10, 40),)
    assert np.array_equal(painted(mask, SIZE), blob_at(30, 20))
    assert annotation.extra == {"tags": [{"label": "night"}]}
    assert (labels.shapes.without_area, labels.shapes.unread) == (1, 1)


def test_cvats_skeletons_and_groups(tmp_path):
    names = "left_eye", "right_eye", "nose"
    declared = "".join(f"<label><name>{name}</name><parent>cat</parent></label>" for name in names)
    skeleton = (
        '<skeleton label="cat" group_id="1"><points label="nose" outside="0" occluded="1" points="30,50"/>'
        '<points label="left_eye" points="20,47"/>'
        '<points label="right_eye" outside="1" points="0,0"/></skeleton>'
    )
    shapes = skeleton, BOX.format('group_id="1"'), BOX.format('group_id="2"'), BOX.format('group_id="2"')
    labels = opened(tmp_path, {"all.xml": cvat(*shapes, labels=f"<label><name>cat</name></label>{declared}")})
    (category,), (cat, *boxes) = labels.catalog.categories, objects_of(labels)
    assert (labels.catalog.task, category.keypoints, category.flip) == ("pose", names, (1, 0, 2))
    assert (cat.box, cat.keypoints) == (Box(10, 45, 90, 55), ((20, 47, 2), (0, 0, 0), (30, 50, 1)))
    assert len(boxes) == 2


def test_cvats_subsets_tell_images_of_one_name_apart(tmp_path):
    subsets = {"Train": BOX.format(""), "Validation": "", "default": ""}
    more = "".join(
        f'<image name="a.jpg" subset="{name}">{shapes}</image>' for name, shapes in subsets.items()
    )
    images = [f"{name}/a.jpg" for name in subsets]
    labels = opened(tmp_path, {"annotations.xml": cvat(more=more)}, images=images)
    assert [len(objects_of(labels, image)) for image in images] == [1, 0, 0]
    assert labels.subsets == {"Train/a.jpg": "Train", "Validation/a.jpg": "Validation"}


def test_a_spreadsheets_error_is_no_comment(tmp_path):
    labels = opened(tmp_path, {"a.txt": ROW + "#DIV/0!,1,5,5,1,4,0,0\n# a note\n"})
    with pytest.raises(InputError, match=r"a.txt:\d: .*#DIV/0!"):
        objects_of(labels)


def test_visdrone(tmp_path):
    labels = opened(tmp_path, {"a.txt": ROW + "1,1,5,5,0,11,0,0,\n", "b.txt": ""}, images=["a.jpg", "b.jpg"])
    annotation, counts = labels.entry("a.jpg").resolve(SIZE)
    (car,) = annotation.objects
    assert (len(labels.catalog.names), labels.catalog.names[car.category], car.category) == (10, "car", 3)
    assert (car.box, car.extra) == (Box(10, 20, 40, 60), {"truncation": 0, "occlusion": 2})
    assert (len(annotation.ignored_regions), counts["read"], objects_of(labels, "b.jpg")) == (2, 1, ())


@pytest.mark.parametrize(
    "text",
    [
        "10.0,20.0,30.0,40.0,1.0,4.0,0.0,2.0",
        '"10","20","30","40","1","4","0","2"',
        " ".join(f"{value:.18e}" for value in (10, 20, 30, 40, 1, 4, 0, 2)),
        "\ufeff;;;;;;;\r\n10;20;30;40;1;4;0;2\r\n;;;;;;;\r\n",
    ],
    ids=["pandas", "quoted", "numpy", "excel"],
)
def test_visdrone_as_other_programs_save_it(tmp_path, text):
    labels = opened(tmp_path, {"a.txt": text})
    (car,) = objects_of(labels)
    assert (labels.catalog.names[car.category], car.box) == ("car", Box(10, 20, 40, 60))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", labelme(("cat", "star", TRIANGLE)), "shape 1: its `shape_type` is `star`"),
        ("a.json", labelme(("cat", "circle", TRIANGLE)), "3 points, which make no circle"),
        ("a.json", labelme(("cat", "polygon", [1, 2, 3, 4])), "in place of a list of points"),
        ("a.json", labelme(("cat", "mask", TRIANGLE[:2], {"mask": None})), "not a PNG"),
        ("a.json", labelme(("cat", "mask", TRIANGLE[:2], {"mask": png(BLOB)[:60]})), "shape 1: its `mask`"),
        ("a.json", labelme(("cat", "mask", TRIANGLE[:2], {"mask": png(np.ones((900, 1)))})), "mask is 1x900"),
        ("a.json", labelme(imageWidth=50), "are for 50x100"),
        ("a.xml", cvat('<box label="cat" xtl="1"/>'), "a.xml:3: it has no `ytl`"),
        ("a.xml", cvat('<polygon label="cat" points="1,5,2,5;3,4"/>'), "not x,y;x,y"),
        ("a.xml", cvat('<mask rle="1, 2" left="0" top="0" width="2" height="2"/>'), "covers 3 pixels"),
        ("a.xml", cvat('<mask rle="1" left="0" top="0" width="99999999" height="99"/>'), "only 200x100"),
        ("a.txt", ROW + "1,2,3\n", "a.txt:3: a VisDrone row is"),
        ("a.txt", ROW + "1,2,3,4,1,12,0,0\n", "the class is 12"),
        ("a.txt", "10,20,30,40,0.87,4,-1,-1\n", "a detector's result"),
    ],
)
def test_a_fault_is_named(tmp_path, name, content, message):
    labels = opened(tmp_path, {name: content})
    with pytest.raises(InputError, match=message):
        objects_of(labels)


def test_cvat_for_video_is_refused(tmp_path):
    with pytest.raises(PipelineError, match="export it as CVAT for images"):
        opened(tmp_path, {"all.xml": cvat(more='<track id="0" label="cat"/>')})


@pytest.mark.parametrize(
    ("old", "new", "formats"),
    [
        (
            {"all.json": coco({"bbox": [1, 1, 5, 5]})},
            {"a.json": labelme(), "b.json": labelme()},
            "coco labelme",
        ),
        ({"a.xml": voc(("cat", 1, 1, 5, 5))}, {"all.xml": cvat(BOX.format(""))}, "voc cvat"),
        ({"labels/a.txt": "0 .5 .5 .1 .1"}, {"annotations/a.txt": ROW}, "yolo visdrone"),
        ({"a.txt": "0 .5 .5 .1 .1"}, {"a.geojson": []}, "yolo geojson"),
    ],
)
def test_a_folder_of_two_formats_needs_a_choice(tmp_path, old, new, formats):
    for format in formats.split():
        with pytest.raises(PipelineError, match=f"--labels-format {format}"):
            opened(tmp_path, old | new)
        assert opened(tmp_path, {}, format=format).catalog.format == format


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", labelme(("car", "rectangle", [[10, 20], [40, 60]]))),
        ("a.txt", ROW),
        ("a.xml", cvat(BOX.format(""))),
    ],
)
def test_a_format_that_is_only_read_is_written_as_coco(tmp_path, name, content):
    save(tmp_path / "set/a.jpg", noise(*SIZE))
    put(tmp_path / "set", {name: content})
    command = "tile", tmp_path / "set", "--labels", tmp_path / "set", "-o", tmp_path / "out", "--size", 100
    cli(*command, "--strict")
    assert len(json.loads((tmp_path / "out/annotations.json").read_text())["annotations"]) == 1
    assert "labelme" in cli(*command, "--labels-to", "labelme", status=2).output


@pytest.mark.slow
@pytest.mark.skipif("CROPCTL_CORPUS" not in os.environ, reason="CROPCTL_CORPUS is not set")
def test_labelmes_example_agrees_with_its_own_export():
    data, image, size = Path(os.environ["CROPCTL_CORPUS"], "data"), "2011_000003.jpg", (338, 500)
    labels = open_labels(find_labels(str(data / "tools/labelme/instance_segmentation"), None), images=[image])
    export = json.loads((data / "labels/coco_labelme/annotations.json").read_text())
    names = {category["id"]: category["name"] for category in export["categories"]}
    theirs = [annotation for annotation in export["annotations"] if annotation["image_id"] == 0]
    for obj, annotation in zip(objects_of(labels, image, size), theirs, strict=True):
        assert labels.catalog.names[obj.category] == names[annotation["category_id"]]
        assert np.array_equal(painted(obj, size), paint(annotation["segmentation"], size))
