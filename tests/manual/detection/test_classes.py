"""`input.labels.map`, `keep` and `crowds`, through whole jobs."""

import json
from collections import Counter

import pytest
import shapely
import yaml
from pycocotools.coco import COCO

import cropctl
from cropctl.errors import PipelineError
from tests.support.jobs import cli, load, manifest, noise, records, report, save, tree
from tests.support.label_sets import SIZE, coco, pipeline, put, voc

NAMES = ("person", "truck", "dog", "car")
CATEGORIES = [{"id": id, "name": name} for id, name in zip((1, 8, 18, 30), NAMES, strict=True)]
LEFTS = dict(zip(NAMES, (10, 50, 90, 130), strict=True))  # each class has one object, 20 pixels square
CHOICE = {"map": {"car": "vehicle", "truck": "vehicle"}, "keep": ["vehicle", "person"]}


def annotations(categories=CATEGORIES, **fields):
    return [{"category_id": c["id"], "bbox": [LEFTS[c["name"]], 40, 20, 20], **fields} for c in categories]


def shape(name, x):
    return {"label": name, "shape_type": "rectangle", "points": [[x, 40], [x + 20, 60]]}


def feature(name, x):
    geometry = shapely.box(x, 40, x + 20, 60).__geo_interface__
    return {"type": "Feature", "properties": {"classification": {"name": name}}, "geometry": geometry}


CVAT = (
    '<annotations><version>1.1</version><image name="a.png" width="200" height="100">{}</image></annotations>'
)
CVAT_BOX = '<box label="{}" xtl="{}" ytl="40" xbr="{}" ybr="60"/>'
FILES = {
    "coco": {"labels/a.json": coco(*annotations(), categories=CATEGORIES)},
    "voc": {"labels/a.xml": voc(*((name, x + 1, 41, x + 20, 60) for name, x in LEFTS.items()))},
    "dota": {
        "labels/a.txt": "".join(f"{x} 40 {x + 20} 40 {x + 20} 60 {x} 60 {n} 0\n" for n, x in LEFTS.items())
    },
    "labelme": {"labels/a.json": {"imagePath": "a.png", "shapes": [shape(*item) for item in LEFTS.items()]}},
    "geojson": {
        "labels/a.geojson": {
            "type": "FeatureCollection",
            "features": [feature(*item) for item in LEFTS.items()],
        }
    },
    "cvat": {"labels/all.xml": CVAT.format("".join(CVAT_BOX.format(n, x, x + 20) for n, x in LEFTS.items()))},
    "yolo": {
        "labels/a.txt": "".join(f"{i} {(x + 10) / 200} 0.5 0.1 0.2\n" for i, x in enumerate(LEFTS.values())),
        "labels/classes.txt": "\n".join(NAMES),
    },
}


@pytest.fixture
def job(tmp_path):
    """Writes a set of one image, and a pipeline with these keys under `input.labels`."""

    def write(keys, *steps, files=FILES["coco"], **output):
        save(tmp_path / "images/a.png", noise(*SIZE))
        put(tmp_path, files)
        return pipeline(
            tmp_path, {"images": "images", "labels": {"path": "labels", **keys}}, *steps, **output
        )

    return write


def as_coco(*annotations, categories):
    document = coco(*annotations, categories=categories, image={"file_name": "a.png"})
    return {"labels/a.json": document}


def found_in(output):
    """Each object's left edge, with its class and that class's id, as pycocotools reads them."""
    dataset = COCO(output / "annotations.json")
    return {
        a["bbox"][0]: (dataset.cats[a["category_id"]]["name"], a["category_id"])
        for a in dataset.anns.values()
    }


@pytest.mark.parametrize("format", FILES)
def test_classes_are_merged_dropped_and_numbered_alike_from_every_format(tmp_path, job, format):
    result = report("run", job(CHOICE, files=FILES[format], labels="coco"))
    assert found_in(tmp_path / "out") == {10: ("person", 2), 50: ("vehicle", 1), 130: ("vehicle", 1)}
    counts = [
        result["objects"][what] for what in ("read", "written", "dropped: class not kept", "in no sample")
    ]
    assert (counts, result["warnings"]) == ([4, 3, 1, 0], [])


def test_yolo_ids_follow_keep(tmp_path, job):
    cli("run", job(CHOICE, labels="yolo"))
    assert yaml.safe_load((tmp_path / "out/data.yaml").read_text())["names"] == {0: "vehicle", 1: "person"}
    assert [row[:7] for row in (tmp_path / "out/labels/a.txt").read_text().splitlines()] == [
        "1 0.1 0",
        "0 0.3 0",
        "0 0.7 0",
    ]
    assert [c.get("source_id") for c in manifest(tmp_path / "out")["catalog"]["categories"]] == [8, 1]


@pytest.mark.parametrize(
    ("renames", "expected"),
    [
        ({"truck": "car"}, [("person", 1), ("car", 30), ("dog", 18), ("car", 30)]),
        ({"truck": "van", "car": "van"}, [("person", 1), ("van", 8), ("dog", 18), ("van", 8)]),
        ({"truck": "car", "car": "truck"}, [("person", 1), ("car", 8), ("dog", 18), ("truck", 30)]),
    ],
)
def test_without_keep_cocos_ids_stay(tmp_path, job, renames, expected):
    cli("run", job({"map": renames}))
    assert list(found_in(tmp_path / "out").values()) == expected


def test_a_merged_class_keeps_the_fields_that_its_old_ones_share(tmp_path, job):
    categories = [c | {"supercategory": "thing", "color": c["id"]} for c in CATEGORIES]
    cli("run", job(CHOICE, files=as_coco(*annotations(), categories=categories)))
    assert json.loads((tmp_path / "out/annotations.json").read_text())["categories"] == [
        {"id": 1, "name": "vehicle", "supercategory": "thing"},
        {"id": 2, "name": "person", "supercategory": "thing", "color": 1},
    ]


def test_splits_whose_files_number_the_classes_differently_get_the_same_ids(tmp_path):
    backwards = [{"id": id, "name": name} for id, name in enumerate(NAMES[:0:-1], 1)]  # and has no person
    for split, categories in {"train": CATEGORIES, "val": backwards}.items():
        save(tmp_path / f"images/{split}/a.png", noise(*SIZE, seed=len(split)))
        put(tmp_path, {f"labels/{split}.json": coco(*annotations(categories), categories=categories)})
    cli(
        "run",
        pipeline(tmp_path, {"images": "images", "labels": {"path": "labels", **CHOICE}}, split="folders"),
    )
    train, val = (COCO(tmp_path / f"out/{split}/annotations.json") for split in ("train", "val"))
    assert train.cats == val.cats
    assert found_in(tmp_path / "out/val") == {50: ("vehicle", 1), 130: ("vehicle", 1)}


@pytest.mark.parametrize("format", ["files", "webdataset"])
def test_inherited_labels_are_mapped_as_their_source_would_be(tmp_path, job, format):
    cli("run", job({}, path="stored", format=format))
    cli("run", job(CHOICE, path="direct"))
    cli("run", pipeline(tmp_path, {"images": "stored", "labels": CHOICE}))
    assert tree(tmp_path / "out")["annotations.json"] == tree(tmp_path / "direct")["annotations.json"]
    given = {"images": "stored", "labels": CHOICE, "classes": ["person", "vehicle"]}
    assert "reorder them with" in cli("run", pipeline(tmp_path, given, path="other"), status=2).stderr


def test_keys_without_labels_to_apply_them_to_are_refused(tmp_path):
    save(tmp_path / "images/a.png", noise(*SIZE))
    error = cli("run", pipeline(tmp_path, {"images": "images", "labels": CHOICE}), status=2).stderr
    assert "give their path as `input.labels.path`" in error


def test_chips_get_the_new_classes(tmp_path, job):
    result = report("run", job(CHOICE, {"box_crop": {"boxes": "labels", "size": 8}}))
    assert result["classes"] == {"vehicle": 2, "person": 1}
    assert [record["class"] for record in records(tmp_path / "out")] == [1, 0, 0]


def test_a_tile_with_only_dropped_objects_is_empty(tmp_path, job):
    file = job({"keep": "dog"}, {"tile": {"size": [100, 40]}}, keep_empty=0)
    assert report("plan", file)["samples"] == report("run", file)["samples"] == 1


def test_a_rerun_sees_that_the_stored_classes_have_swapped_names(tmp_path, job):
    swap = {"keep": ["dog", "car"]}
    for renames, lefts in [({"dog": "dog"}, (90, 130)), ({"dog": "car", "car": "dog"}, (130, 90))]:
        cli("run", job({"map": renames}, path="stored"), "--overwrite")
        cli("run", pipeline(tmp_path, {"images": "stored", "labels": swap}))
        assert found_in(tmp_path / "out") == {lefts[0]: ("dog", 1), lefts[1]: ("car", 2)}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (
            {"map": {"truk": "car"}},
            "map` names the class `truk`, which the labels lack; did you mean `truck`?",
        ),
        ({"map": {"car": "vehicle"}, "keep": ["vehicel"]}, "did you mean `vehicle`?"),
        ({"map": {"car": "vehicle"}, "keep": ["car"]}, "which `map` has made `vehicle`"),
        ({"keep": [0, 1]}, "give names, not ids"),
        ({"keep": ["car", "car"]}, "lists `car` twice"),
        ({"keep": []}, "must list the names"),
        ({"map": {"vehicle": ["car", "truck"]}}, "as in `car: vehicle`"),
        ({"map": {"car": None}}, "To drop a class, leave it out of `keep`"),
        ({"map": ["car"]}, "such as {car: vehicle"),
        ({"crowds": "dorp"}, "did you mean `drop`?"),
    ],
)
def test_a_slip_is_refused_with_its_way_out(tmp_path, job, keys, words):
    assert words in cli("run", job(keys), status=2).stderr
    assert not (tmp_path / "out").exists()


def test_names_that_yaml_takes_for_other_things_stay_text(tmp_path, job):
    odd = [{"id": id, "name": name} for id, name in enumerate(["no", "010", "1", "1.10"], 1)]
    file = job(
        {}, files=as_coco(*({"category_id": n, "bbox": [n, 0, 9, 9]} for n in range(1, 5)), categories=odd)
    )
    file.write_text(
        "input: {images: images, labels: {path: labels, map: {no: off, 010: 08}, keep: [1.10, 08, off, 1]}}\n"
        "output: out\n"
    )
    cli("run", file)
    assert found_in(tmp_path / "out") == {1: ("off", 3), 2: ("08", 2), 3: ("1", 4), 4: ("1.10", 1)}
    assert not report("run", file)["shards_written"]
    with pytest.raises(PipelineError, match="False is not the name of a class"):
        cropctl.run(yaml.safe_load(file.read_text()))


def test_the_keys_can_be_set_on_the_command_line(tmp_path, job):
    keys = "--set", "input.labels.map=car=vehicle,truck=vehicle", "--set", "input.labels.keep=vehicle, person"
    cli("run", job({}), *keys)
    assert manifest(tmp_path / "out")["pipeline"]["input"]["labels"].items() >= CHOICE.items()


@pytest.mark.parametrize("name", ["1", "St. Bernard"])
def test_one_entry_can_be_added_to_a_map(tmp_path, job, name):
    files = {"labels/a.xml": voc((name, 1, 1, 9, 9), ("car", 11, 1, 19, 9))}
    entry = f"--set=input.labels.map.{name}=dog"
    cli("run", job({"map": {"car": "van"}}, files=files, labels="coco"), entry)
    assert {left: name for left, (name, _) in found_in(tmp_path / "out").items()} == {0: "dog", 10: "van"}
    assert "would replace the map `car=van`" in cli("run", job({"map": "car=van"}), entry, status=2).stderr


def test_a_file_is_not_taken_for_the_name_of_a_class(job):
    said = cli("plan", job({}), "--set=input.classes=[classes.txt]", status=2).stderr
    assert "`classes.txt` looks like a file" in said


@pytest.mark.parametrize(
    ("present", "absent", "partly", "expected"),
    [
        ([1], [8, 18, 30], [1], ([1], [2])),
        ([8], [1, 30], [], ([2], [])),
        ([8], [], [], ([], [1])),  # nobody looked for cars, so some vehicles may lack labels
        ([1], [8], [], ([], [])),  # nor are vehicles known to be absent
    ],
)
def test_lvis_lists_of_classes_follow_the_new_ids(tmp_path, job, present, absent, partly, expected):
    lists = {"file_name": "a.png", "neg_category_ids": absent, "not_exhaustive_category_ids": partly}
    objects = annotations([category for category in CATEGORIES if category["id"] in present])
    cli("run", job(CHOICE, files={"labels/a.json": coco(*objects, categories=CATEGORIES, image=lists)}))
    [image] = COCO(tmp_path / "out/annotations.json").imgs.values()
    assert (image["neg_category_ids"], image["not_exhaustive_category_ids"]) == expected


POSED = [
    {"id": 1, "name": "person", "keypoints": ["left_eye", "right_eye", "nose"], "skeleton": [[1, 2]]},
    {"id": 2, "name": "dog", "keypoints": ["left_ear", "right_ear"]},
    {"id": 3, "name": "car"},
]
POSES = [
    {"category_id": 1, "bbox": [10, 40, 20, 20], "keypoints": [12, 42, 2, 18, 44, 2, 15, 50, 2]},
    {"category_id": 2, "bbox": [90, 40, 20, 20], "keypoints": [92, 42, 2, 98, 44, 2]},
    {"category_id": 3, "bbox": [130, 40, 20, 20]},
]


def test_classes_with_different_keypoints_merge_only_if_those_are_not_written(tmp_path, job):
    keys, files = {"map": {"dog": "person"}}, as_coco(*POSES, categories=POSED)
    assert "`person` and `dog`, which have different" in cli("run", job(keys, files=files), status=2).stderr
    result = report(
        "run", job(keys, {"flip": {"axis": "horizontal"}}, files=files, labels="yolo", task="detect")
    )
    assert result["objects"]["ignored: keypoints of merged classes"] == 2
    assert Counter(row[0] for row in (tmp_path / "out/labels/a.txt").read_text().splitlines()) == {
        "0": 2,
        "1": 1,
    }


def test_a_class_without_keypoints_takes_those_of_the_class_that_it_joins(tmp_path, job):
    keys = {"map": {"person": "car"}, "keep": ["car"]}
    cli("run", job(keys, {"flip": {"axis": "horizontal"}}, files=as_coco(*POSES, categories=POSED)))
    dataset = COCO(tmp_path / "out/annotations.json")
    assert dataset.cats[1] == POSED[0] | {"name": "car"}
    assert dataset.anns[1]["keypoints"] == [182, 44, 2, 188, 42, 2, 185, 50, 2]


def test_unnamed_keypoints_of_another_number_fail_their_image(job):
    poses = [*POSES[:2], POSES[2] | {"keypoints": [135, 45, 2]}]
    error = cli("run", job({"map": {"car": "dog"}}, files=as_coco(*poses, categories=POSED)), status=1).stderr
    assert "has an object with 1 keypoints, but after `map` and `keep` a `dog` has 2" in error


@pytest.mark.parametrize(("keep", "task", "shape"), [("dog", "pose", [2, 3]), ("car", "detect", None)])
def test_rows_have_only_the_keypoints_of_the_classes_that_stay(tmp_path, job, keep, task, shape):
    cli("run", job({"keep": keep}, files=as_coco(*POSES, categories=POSED), labels="yolo"))
    described = yaml.safe_load((tmp_path / "out/data.yaml").read_text())
    assert (described["task"], described.get("kpt_shape")) == (task, shape)


def test_the_outlines_of_a_pose_set_can_be_written_once_its_keypoints_are_dropped(tmp_path, job):
    files = as_coco(POSES[0], POSES[2] | {"segmentation": [[130, 40, 150, 40, 150, 60]]}, categories=POSED)
    cli("run", job({"keep": "car"}, files=files, labels="yolo", task="segment"))
    assert (tmp_path / "out/labels/a.txt").read_text() == "0 0.65 0.4 0.75 0.4 0.75 0.6\n"


def test_masks_are_painted_and_traced_with_the_new_classes(tmp_path, job):
    cli("run", job(CHOICE, path="painted"), "--set", "input.masks.paint=classes")
    assert load(tmp_path / "painted/masks/a.png")[50, 20:141:40].tolist() == [2, 1, 0, 1]
    given = {"images": "images", "masks": "painted/masks", "classes": ["vehicle", "person"]}
    cli("run", pipeline(tmp_path, given | {"labels": {"trace": "classes", "keep": ["person"]}}))
    assert found_in(tmp_path / "out") == {10: ("person", 1)}
