"""What label files leave unsaid is not guessed, and what they say in another way is read."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import shapely
import tifffile
import yaml
from PIL import Image
from pycocotools.coco import COCO

from tests.support.jobs import cli, load, noise, records, report, save
from tests.support.label_sets import SIZE, coco, pipeline, put, voc
from tests.support.vector_labels import COURT, HOUSE, collection, feature, on_ground, scene

ROW = "0 .5 .5 .2 .2\n"
BOX = {"bbox": [10, 10, 20, 20]}
CAT = "cat", 11, 11, 30, 30
TILE = "tile", "images", "--labels", "labels", "-o", "out", "--size", "200x100"


def dataset(files, images=("a",)):
    for seed, name in enumerate(images):
        save(f"images/{name}.png", noise(*SIZE, seed=seed))
    put(Path("labels"), files)


def stop(*command):
    """The message of a job that stops before it writes anything."""
    message = cli(*command, status=2).stderr
    assert not Path("out").exists()
    return message


def flags_in(message):
    found = re.findall(r"--(?:set|classes|ignore|labels-format) (?:'[^']*'|[^\s;]*[^\s,;])", message)
    return [shlex.split(flag) for flag in found]


def written():
    """The number of objects in each image's sample."""
    return {record["source"]: len(record["objects"]) for record in records("out")}


def yolo_names():
    return list(yaml.safe_load(Path("out/data.yaml").read_text())["names"].values())


def classes_in_coco():
    truth = COCO("out/annotations.json")
    return [truth.cats[annotation["category_id"]]["name"] for annotation in truth.anns.values()]


def labelme(*shapes):
    keys = "label", "shape_type", "points", "group_id"
    return {"imagePath": "a.png", "shapes": [dict(zip(keys, shape, strict=False)) for shape in shapes]}


def cvat(shapes):
    return f'<annotations><version>1.1</version><image name="a.png">{shapes}</image></annotations>'


CVAT_BOX = '<box label="cat" xtl="10" ytl="10" xbr="30" ybr="30"/>'
LABELME_BOX = "cat", "rectangle", [[10, 10], [30, 30]]


@pytest.mark.parametrize(
    "files",
    [
        {"all.json": coco(BOX)},
        {"all.json": coco(BOX), "info.json": {"images": [{"id": 1, "file_name": "b.png"}], "categories": []}},
        {"a.xml": voc(CAT)},
        {"a.json": labelme(LABELME_BOX)},
        {"all.xml": cvat(CVAT_BOX)},
        {"a.txt": "10 10 30 10 30 30 10 30 cat 0"},
        {"a.geojson": [feature(HOUSE)]},
    ],
)
def test_an_unlabelled_image_is_left_out_unless_it_is_called_background(files):
    dataset(files, images="ab")
    assert report(*TILE, "--strict")["left_out"] == {"unlabelled images": 1}
    assert written() == {"a.png": 1}
    result = report(*TILE, "--overwrite", "--set", "input.labels.unlabelled=background")
    assert (written(), result["left_out"]) == ({"a.png": 1, "b.png": 0}, {})


def test_an_image_with_empty_labels_is_background_and_joins_on_a_rerun():
    dataset({"a.xml": voc(CAT)}, images="ab")
    cli(*TILE)
    put(Path("labels"), {"b.xml": voc()})
    assert (report(*TILE)["left_out"], written()) == ({}, {"a.png": 1, "b.png": 0})


def test_in_yolo_a_missing_file_means_background():
    dataset({"a.txt": ROW}, images=["a", "b", "backgrounds/c"])
    cli(*TILE)
    assert written() == {"a.png": 1, "b.png": 0, "backgrounds/c.png": 0}
    cli(*TILE, "--overwrite", "--set", "input.labels.unlabelled=drop")
    assert written() == {"a.png": 1}


@pytest.mark.parametrize("files", [{"train/a.txt": ROW}, {"train/a.xml": voc(CAT)}])
def test_a_test_split_without_labels_is_written_but_never_trained_on(files):
    dataset(files, images=["train/a", "test/b"])
    result = report(*TILE)
    assert result["splits"] == {"train": 1, "test": 1}
    assert "the split test has no labels, and is written without any" in result["choices"]
    cli(*TILE, "--overwrite", "--ignore", "splits")
    assert written() == {"train/a.png": 1}


def test_a_split_without_labels_gets_no_label_files_and_no_background():
    dataset({"train/a.txt": ROW}, images=["train/a", "train/b", "test/c"])
    cli(*TILE, "--set", "input.masks.paint=classes")
    cli("tile", "out", "-o", "again", "--size", 100)
    for output, count in ("out", 2), ("again", 4):
        assert len(list(Path(output, "train/labels").iterdir())) == count
        assert not list(Path(output).glob("test/labels/*"))
        cli("verify", output)
    assert [np.unique(load(mask)).tolist() for mask in Path("out/test/masks").iterdir()] == [[255]]
    put(Path("labels"), {"test/c.txt": ""})
    cli(*TILE, "--set", "input.masks.paint=classes")
    assert [np.unique(load(mask)).tolist() for mask in Path("out/test/masks").iterdir()] == [[0]]


def test_inspect_describes_unlabelled_images_too():
    dataset({"a.xml": voc(CAT)}, images="ab")
    assert report("inspect", "images", "--labels", "labels")["images"] == 2


def test_class_folders_are_no_slips():
    dataset({}, images=["cat/a", "Cat_/b"])
    assert report("apply", "images", "-o", "out", "--classes", "folders")["classes"] == {"Cat_": 1, "cat": 1}


@pytest.mark.parametrize(
    ("box", "cause"), [([0.1, 0.2, 0.5, 0.5], "fractions"), ([250, 10, 20, 20], "outside")]
)
def test_detections_in_other_units_stop_a_merge(box, cause):
    dataset({"all.json": coco(BOX)})
    cli(*TILE[:5], "tiles", "--size", 100)
    results = [{"image_id": 1, "category_id": 1, "bbox": box, "score": n / 10} for n in (1, 2, 3)]
    put(Path(), {"results.json": results})
    command = "untile", "tiles", "--detections", "results.json", "-o", "out"
    message = stop(*command)
    assert cause in message
    assert report(*command, *flags_in(message)[0])["objects"]["read"] == 3


def test_a_train_split_without_labels_is_left_out():
    dataset({"instances_val.json": coco(BOX)}, images=["val/a", "train/b"])
    result = report(*TILE)
    assert (written(), result["left_out"]) == ({"val/a.png": 1}, {"unlabelled images": 1})


def test_an_unlabelled_image_outside_the_split_folders_is_no_split_of_its_own():
    dataset({"all.json": coco(BOX)}, images=["train/a", "b"])
    result = report(*TILE, "--split", "folders")
    assert (result["left_out"], result["choices"]) == ({"unlabelled images": 1}, [])


def test_a_set_with_no_objects_at_all_is_written_without_any():
    dataset({"image_info.json": coco()})
    assert report(*TILE, "--strict")["choices"] == ["no image has labels, so all are written without any"]
    assert written() == {"a.png": 0}


def test_an_unlabelled_copy_does_not_displace_the_labelled_one():
    dataset({"b.xml": voc(CAT)}, images="a")
    save("images/b.png", load("images/a.png"))
    cli(*TILE, "--duplicates", "drop")
    assert written() == {"b.png": 1}


def test_names_that_have_come_apart_stop_the_job_but_strays_do_not():
    dataset({f"{name}.txt": ROW for name in ["a", "b_1", "c_1", "d_1"]}, images="abcd")
    message = stop(*TILE)
    assert "b_1.txt" in message and "b.png" in message
    for flags, count in zip(flags_in(message), (4, 1), strict=True):
        assert report(*TILE, "--overwrite", *flags)["samples"] == count
    put(Path("labels"), {f"{name}.txt": ROW for name in "bcd"})
    assert report(*TILE, "--overwrite", "--strict")["ignored"] == {"labels without an image": 3}


def test_a_folder_of_two_formats_stops_for_a_choice():
    dataset({"all.json": coco(BOX), "a.json": labelme(LABELME_BOX, LABELME_BOX)})
    counts = {}
    for flags in flags_in(stop(*TILE)):
        counts[flags[1]] = report(*TILE, "--overwrite", *flags)["objects"]["read"]
    assert counts == {"coco": 1, "labelme": 2}


def test_blank_class_names_stop_where_both_readings_fit():
    dataset({"a.txt": "2 .5 .5 .2 .2", "classes.txt": "cat\n\ndog\nred fox\n\n"})
    meant = []
    for flags in flags_in(stop(*TILE)):
        cli(*TILE, "--overwrite", *flags)
        meant.append(yolo_names()[int(next(Path("out/labels").iterdir()).read_text()[0])])
    assert meant == ["dog", "red fox"]


@pytest.mark.parametrize(
    ("id", "text", "expected"),
    [
        (0, "cat\n\ndog", ["cat", "dog"]),
        (2, "cat\n\ndog", ["cat", "1", "dog"]),
        (2, "cat\r\r\ndog\r\r\nfox\r\r\n", ["cat", "dog", "fox"]),
    ],
)
def test_blank_class_names_are_read_in_the_one_way_that_fits(id, text, expected):
    dataset({"a.txt": f"{id} .5 .5 .2 .2", "classes.txt": text})
    cli(*TILE, "--strict")
    assert yolo_names() == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"labels.txt": "cat"}, ["cat", "1"]),
        ({"classes.txt": "\n"}, ["0", "1"]),
        ({"data.yaml": "names: []"}, ["0", "1"]),
    ],
)
def test_a_short_class_list_stops(files, expected):
    dataset({"a.txt": "1 .5 .5 .2 .2"} | files)
    [flags] = flags_in(stop(*TILE))
    cli(*TILE, *flags)
    assert yolo_names() == expected


@pytest.mark.parametrize("twin", ["Car", "car.", "c_ar"])
def test_two_spellings_of_a_typed_class_stop(twin):
    dataset({"a.xml": voc(*((name, 1, 1, 9, 9) for name in ("car", twin, "dog")))})
    apart, merge = flags_in(stop(*TILE))
    cli(*TILE, "--labels-to", "coco", *apart)
    assert classes_in_coco() == ["car", twin, "dog"]
    cli(*TILE, "--labels-to", "coco", "--overwrite", *merge)
    assert classes_in_coco() == ["car", "car", "dog"]


def test_keep_does_not_drop_another_spelling_of_a_class():
    dataset({"a.xml": voc(*((name, 1, 1, 9, 9) for name in ("car", "Car", "dog", "fox")))})
    command = *TILE, "--labels-to", "coco", "--map", "dog=hound"
    apart, merge = flags_in(stop(*command, "--keep", "Car,hound"))
    for options, expected in (
        (["--keep", "Car,hound", *apart], ["Car", "hound"]),
        (["--keep", "Car,hound", *merge], ["Car", "Car", "hound"]),
        (["--keep", "Car,car"], ["car", "Car"]),
        (["--keep", "fox"], ["fox"]),
    ):
        cli(*command, "--overwrite", *options)
        assert classes_in_coco() == expected


@pytest.mark.parametrize(
    "files",
    [
        {"all.json": coco(BOX, categories=[{"id": 1, "name": "car"}, {"id": 2, "name": "Car"}])},
        {"a.xml": voc(*((name, 1, 1, 9, 9) for name in ("a", "A", "-1", "1", "CD3-", "CD3", "1.5", "15")))},
    ],
)
def test_declared_classes_letters_and_signs_are_no_slips(files):
    dataset(files)
    assert report(*TILE, "--strict")["samples"] == 1


def test_two_spellings_in_a_table_or_a_file_of_boxes_stop():
    boxes = "image,y0,x0,y1,x1,class\na.png,0,0,.5,.5,cat\nb.png,0,0,.5,.5,Cat\n"
    dataset({"boxes.csv": boxes, "table.csv": "file_name,label\na.png,cat\nb.png,Cat\n"}, images="ab")
    table = "apply", "images", "-o", "rows", "--table", "labels/table.csv", "--class-column", "label"
    chips = "run", pipeline(Path(), "images", {"box_crop": {"boxes": "labels/boxes.csv"}})
    for command in table, chips:
        assert "--classes Cat,cat" in stop(*command)
        assert report(*command, "--set", "input.classes=[Cat, cat]")["classes"] == {"Cat": 1, "cat": 1}


def test_a_shape_of_an_unknown_kind_stops():
    dataset({"all.xml": cvat(f'{CVAT_BOX}<cuboid label="cat"/>')})
    message = stop(*TILE)
    assert "all.xml:1 has a <cuboid>" in message
    result = report(*TILE, *flags_in(message)[0])
    assert (written(), result["left_out"]) == ({"a.png": 1}, {"shapes that cannot be read": 1})


@pytest.mark.parametrize(
    "files_with",
    [
        lambda lines: {"a.json": labelme(LABELME_BOX, *[("wire", "line", [[1, 1], [5, 5]])] * lines)},
        lambda lines: {"all.xml": cvat(CVAT_BOX + '<polyline label="wire" points="1,1;5,5"/>' * lines)},
        lambda lines: {"a.geojson": [feature(HOUSE), *[feature(HOUSE.boundary)] * lines]},
    ],
)
def test_points_and_lines_stop_if_they_are_most_of_the_set(files_with):
    dataset(files_with(2))
    [flags] = flags_in(stop(*TILE))
    assert report(*TILE, *flags)["left_out"] == {"points and lines": 2}
    dataset(files_with(1))
    assert report(*TILE, "--overwrite", "--strict")["left_out"] == {"points and lines": 1}


@pytest.mark.parametrize(
    ("boxes", "cause", "count"),
    [
        ([(0.2, 0.3, 0.7, 0.8)] * 2, "look like fractions", "dropped: fractions of the image"),
        ([(150, 70, 330, 160), (400, 200, 450, 250)], "mostly outside", "mostly outside the image"),
    ],
)
def test_boxes_in_other_units_stop_if_most_images_have_them(boxes, cause, count):
    wrong = voc(*(("cat", *box) for box in boxes))
    dataset({"a.xml": wrong, "b.xml": wrong, "c.xml": voc(CAT)}, images="abc")
    message = stop(*TILE)
    assert cause in message
    assert report(*TILE, *flags_in(message)[0])["objects"][count] == 4
    put(Path("labels"), {"b.xml": voc(CAT)})
    assert report(*TILE, "--overwrite")["objects"][count] == 2


def test_boxes_on_a_photo_that_exif_turns_are_not_outside_it():
    exif = Image.Exif()
    exif[0x0112] = 6
    save("images/a.jpg", noise(200, 50), exif=exif)
    put(Path("labels"), {"a.xml": voc(*[("cat", 150, 10, 190, 40)] * 3, size=(0, 0))})
    assert report(*TILE, "--strict")["objects"]["written"] == 3


@pytest.mark.parametrize(
    "outline",
    [
        "<polygon><x1>10</x1><y1>10</y1><x2>30</x2><y2>10</y2><x3>10</x3><y3>30</y3></polygon>",
        "<polygon><username>ann</username><pt><x>10</x><y>10</y></pt><pt><y>10</y><x>30</x></pt>"
        "<pt><x>10</x><y>30</y></pt></polygon>",
        "<polygon><point>10,10</point><point>30,10</point><point>10,30</point></polygon>",
        "<segmentation>[[10, 10, 30, 10, 10, 30]]</segmentation><polygon/>",
    ],
)
def test_an_outline_in_voc_is_read(outline):
    dataset({"a.xml": voc((*CAT, outline))})
    cli(*TILE, "--labels-to", "coco", "--strict")
    [annotation] = COCO("out/annotations.json").anns.values()
    assert (annotation["bbox"], annotation["segmentation"]) == (BOX["bbox"], [[10, 10, 30, 10, 10, 30]])


def test_an_outline_in_voc_that_cannot_be_read_stops():
    dataset({"a.xml": voc((*CAT, "<polygon><x1>1</x1></polygon>"))})
    cli(*TILE, *flags_in(stop(*TILE))[0])
    assert written() == {"a.png": 1}


def test_a_huge_coordinate_in_an_outline_in_voc_names_its_file():
    dataset({"a.xml": voc((*CAT, "<polygon>10 10 1e13 10 10 30</polygon>"))})
    error = cli(*TILE, status=1).stderr
    assert "a.xml:" in error
    assert "`1e13` is too large for a coordinate" in error


def test_labelmes_points_are_the_keypoints_of_their_groups_box():
    shapes = [
        ("right_eye", "point", [[25, 15]], 0),
        (*LABELME_BOX, 0),
        ("left_eye", "point", [[15, 16]], 0),
        ("cat", "rectangle", [[100, 10], [150, 50]], 1),
        ("nose", "point", [[120, 30]], 1),
        ("speck", "point", [[5, 5]], None),
    ]
    dataset({"a.json": labelme(*shapes)})
    assert report(*TILE, "--strict")["left_out"] == {"points and lines": 1}
    truth = COCO("out/annotations.json")
    assert [c["keypoints"] for c in truth.cats.values()] == [["left_eye", "nose", "right_eye"]]
    assert [a["keypoints"] for a in truth.anns.values()] == [
        [15, 16, 2, 0, 0, 0, 25, 15, 2],
        [0, 0, 0, 120, 30, 2, 0, 0, 0],
    ]
    cli(*TILE, "--overwrite", "--labels-to", "yolo")
    assert yaml.safe_load(Path("out/data.yaml").read_text())["flip_idx"] == [2, 1, 0]


def test_the_one_property_that_names_classes_is_used():
    dataset({"a.geojson": [feature(HOUSE, Label="house", height=3), feature(COURT, Label="court", height=4)]})
    result = report(*TILE, "--labels-to", "coco", "--strict")
    assert result["choices"] == ["the features' classes are in the property `Label`"]
    assert classes_in_coco() == ["house", "court"]
    cli(*TILE, "--labels-to", "coco", "--overwrite", "--classes", "object")
    assert classes_in_coco() == ["object", "object"]


def test_two_properties_that_could_name_classes_stop():
    dataset({"a.geojson": [feature(HOUSE, label="a", category=7), feature(COURT, label="b", category=8)]})
    for flags, expected in zip(flags_in(stop(*TILE)), (["7", "8"], ["a", "b"]), strict=True):
        cli(*TILE, "--labels-to", "coco", "--overwrite", *flags)
        assert classes_in_coco() == expected


def test_a_feature_that_two_files_have_is_written_once():
    scene("images/a.tif")
    upper, lower = (shapely.Polygon([(100, 10), corner, (150, 60)]) for corner in [(150, 10), (100, 60)])
    files = {
        f"{name}.geojson": collection(feature(on_ground(HOUSE)), feature(on_ground(half)))
        for name, half in {"north": upper, "south": lower}.items()
    }
    put(Path("labels"), files)
    assert report(*TILE, "--strict")["left_out"] == {"repeated features": 1}
    assert written() == {"a.tif": 3}


def qupath(left, **plane):
    drawn = feature(shapely.box(left, 10, left + 5, 20), objectType="annotation")
    if plane:
        drawn["geometry"]["plane"] = {"c": -1, **plane}
    return drawn


def stack(axes, shape):
    """Each plane's pixels say where it lies: 10 t + z."""
    indices = dict(zip(axes, np.indices(shape), strict=True))
    values = (10 * indices.get("T", 0) + indices["Z"]).astype(np.uint8)
    Path("images").mkdir()
    pixels = np.broadcast_to(values[..., None, None], (*shape, *SIZE))
    tifffile.imwrite("images/a.ome.tif", pixels, photometric="minisblack", metadata={"axes": f"{axes}YX"})


@pytest.mark.parametrize(("axes", "shape"), [("TZ", (2, 3)), ("ZT", (3, 2)), ("TCZ", (2, 2, 3))])
def test_qupaths_objects_lie_on_their_own_planes(axes, shape):
    stack(axes, shape)
    put(Path("labels"), {"a.geojson": [qupath(50), qupath(60, z=2, t=0), qupath(70, z=1, t=1)]})
    cli(*TILE, "--labels-to", "coco", "--encode", "npy")
    truth = COCO("out/annotations.json")
    on_planes = {
        a["bbox"][0]: load(Path("out/images", truth.imgs[a["image_id"]]["file_name"])).max()
        for a in truth.anns.values()
    }
    assert (len(truth.imgs), len(truth.anns), on_planes) == (6, 3, {50: 0, 60: 2, 70: 11})
    cli(*TILE, "--pages", "first", "--overwrite")
    assert [obj["box"][0] for record in records("out") for obj in record["objects"]] == [50]
    assert report(*TILE, "--pages", "channels", "--overwrite")["objects"]["written"] == 3


def test_a_plain_feature_is_on_every_plane_and_one_past_the_stack_fails_it():
    stack("Z", (3,))
    put(Path("labels"), {"a.geojson": [feature(HOUSE)]})
    assert report(*TILE, "--pages", "samples")["objects"]["written"] == 3
    put(Path("labels"), {"a.geojson": [qupath(50, z=3)]})
    assert "z 3, t 0" in cli(*TILE, "--pages", "samples", "--overwrite", status=1).stderr


def test_the_labels_of_an_earlier_run_can_be_ignored():
    dataset({"all.json": coco(BOX)})
    cli(*TILE)
    cli("tile", "out", "-o", "bare", "--size", 100, "--ignore", "labels")
    assert not Path("bare/annotations.json").exists()
    assert "box" not in json.dumps(records("bare"))
    assert "keep one" in cli(*TILE, "--overwrite", "--ignore", "labels", status=2).stderr
