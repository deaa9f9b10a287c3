"""One classification sample for each labelled object, or each row of a CSV file."""

import tarfile

import numpy as np
import pytest

from tests.support.jobs import ROOT, cli, load, noise, records, report, save
from tests.support.label_sets import SIZE, coco, pipeline, put

INPUT = {"images": "images", "labels": "labels.json"}
CLASSES = [{"id": 3, "name": "dog"}, {"id": 9, "name": "cat"}]
PIXELS = noise(*SIZE)
HEADER = "image,y0,x0,y1,x1,class\n"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("images/a.png", PIXELS)
    save("images/b.png", PIXELS)
    objects = {"bbox": [10, 20, 30, 40], "category_id": 9}, {"bbox": [180, 0, 20, 10]}
    put(tmp_path, {"labels.json": coco(*objects, categories=CLASSES)})


def chips(**parameters):
    return {"box_crop": {"boxes": "labels", **parameters}}


def written(output="out"):
    return [(r.get("class"), load(f"{output}/{r['slots']['image']['file']}")) for r in records(output)]


@pytest.mark.parametrize("named", ["12", "12.png", "12_sat", "12_sat.png"])
def test_a_row_may_name_its_image_by_the_shared_stem(tmp_path, named):
    save("set/12_sat.png", PIXELS)
    save("set/12_mask.png", noise(*SIZE, seed=1))
    put(tmp_path, {"boxes.csv": f"{HEADER}{named},0,0,1,1,cat\n"})
    result = report(
        "run", pipeline(tmp_path, {"images": "set", "name": "{stem}_sat"}, chips(boxes="boxes.csv"))
    )
    assert (result["classes"], result["warnings"]) == ({"cat": 1}, [])
    assert np.array_equal(written()[0][1], PIXELS)


def test_each_object_becomes_a_sample_of_its_class(tmp_path):
    result = report("run", pipeline(tmp_path, INPUT, chips()))
    (first, cat), (second, dog) = written()
    assert (first, second) == (1, 0)
    assert np.array_equal(cat, PIXELS[20:60, 10:40]) and np.array_equal(dog, PIXELS[:10, 180:])
    assert result["classes"] == {"dog": 1, "cat": 1}
    assert result["left_out"] == {"unlabelled images": 1}
    assert (result["objects"]["written"], result["objects"]["in no sample"]) == (2, 0)


def test_a_margin_past_the_edge_is_filled(tmp_path):
    cli("run", pipeline(tmp_path, INPUT, chips(margin="50%", fill=7)))
    expected = np.pad(PIXELS[:15, 170:], ((5, 0), (0, 10), (0, 0)), constant_values=7)
    assert np.array_equal(written()[1][1], expected)


def test_chips_follow_earlier_steps(tmp_path):
    steps = {"flip": {"axis": "horizontal"}}, {"crop": {"axis": 1, "offset": 100, "size": 100}}, chips()
    result = report("run", pipeline(tmp_path, INPUT, *steps))
    ((_, cat),) = written()
    assert np.array_equal(cat, PIXELS[20:60, 10:40][:, ::-1])
    assert result["objects"]["in no sample"] == 1


def test_listed_classes_give_the_ids(tmp_path):
    given = INPUT | {"classes": ["cat", "bird", "dog"]}
    cli("run", pipeline(tmp_path, given, chips(size=8), format="npy"))
    assert load("out/shard-000000.npy").shape == (2, 8, 8, 3)
    assert load("out/shard-000000.cls.npy").tolist() == [0, 2]


def test_chips_of_an_output_use_its_labels_and_ids(tmp_path):
    cli("tile", "images", "--labels", "labels.json", "-o", "tiles", "--size", 100, "--format", "webdataset")
    cli("run", pipeline(tmp_path, "tiles", chips()))
    assert np.array_equal(written()[1][1], PIXELS[:10, 180:])
    given = {"images": "tiles", "classes": ["cat", "dog"]}
    assert "class ids already" in cli("run", pipeline(tmp_path, given, chips(), path="b"), status=2).stderr


def test_the_example_gives_a_class_to_every_object():
    result = report("run", ROOT / "configs/chips.yaml", "--output", "out")
    with tarfile.open("out/shard-000000.tar") as tar:
        ids = [int(tar.extractfile(member).read()) for member in tar if member.name.endswith(".cls")]
    assert len(ids) == result["objects"]["read"]
    assert np.bincount(ids).tolist() == list(result["classes"].values())


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "a.png,0,0,0.5,0.25,dog\nb.png,-0,1,1,0,café\ngone.png,0,0,1,1,dog\n",
        "\ufeffClass;image;y0;x0;y1;x1\r\n\r\ndog;a;0;0;0,5;0,25\r\n"
        "cafe\u0301;b;\u22120;1;1;0\r\ndog;gone;0;0;1;1\r\n",
    ],
    ids=["clean", "from a spreadsheet"],
)
def test_boxes_from_a_csv_file(tmp_path, text):
    put(tmp_path, {"boxes.csv": text})
    result = report("run", pipeline(tmp_path, "images", chips(boxes="boxes.csv")))
    (first, dog), (second, mirrored) = written()
    assert np.array_equal(dog, PIXELS[:51, :51]) and np.array_equal(mirrored, PIXELS[:, ::-1])
    assert (first, second, list(result["classes"])) == (1, 0, ["café", "dog"])
    assert result["ignored"] == {"boxes without an image": 1}


def test_labels_follow_boxes_from_a_csv_file(tmp_path):
    put(tmp_path, {"boxes.csv": "image,y0,x0,y1,x1\na.png,0,0.5,1,1\n"})
    result = report("run", pipeline(tmp_path, INPUT, chips(boxes="boxes.csv")))
    assert [obj["box"] for obj in records("out")[0]["objects"]] == [[80, 0, 100, 10]]
    assert result["objects"]["in no sample"] == 1


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("a.png,10,20,60,40,cat", "boxes.csv:2: `x0` is `20`, which looks like pixels"),
        ("z.png,0,0,1,1,cat", "boxes for none of the images"),
        ("a.png,0,0,1,1,cat\nTotal,0,0,1,1,", "no class to a box of `Total`"),
        ("a.png,0,0,1,1,cats", "did you mean `cat`?"),
    ],
)
def test_a_wrong_csv_file_stops_the_job(tmp_path, rows, words):
    put(tmp_path, {"boxes.csv": HEADER + rows})
    given = {"images": "images", "classes": ["cat"]}
    assert words in cli("run", pipeline(tmp_path, given, chips(boxes="boxes.csv")), status=2).stderr
