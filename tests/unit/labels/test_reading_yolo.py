import pytest

from cropctl.errors import InputError, PipelineError
from tests.support.label_sets import objects_of, opened

ROWS = "2 0.5 0.5 0.2 0.4\n0 0.25 0.25 0.1 0.1\n"
QUAD = "0 0.1 0.1 0.5 0.1 0.5 0.5 0.1 0.5\n"
TRIANGLE = "0 0.1 0.1 0.5 0.1 0.5 0.5\n"


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        "\ufeff" + ROWS.replace("\n", " \r\n\r\n"),
        ROWS.replace("\n", "\r"),
        ROWS.replace(" ", "\t"),
        ROWS.replace(" ", ", "),
        ROWS.replace(" ", ";"),
        "# made in May\n2.0 5e-1 .5 0.2 0.4\n  0  0.25 0.25 0.1 0.1",
    ],
)
def test_every_spelling_gives_the_same_objects(tmp_path, text):
    labels = opened(tmp_path, {"a.txt": text})
    assert labels.catalog.names == ("0", "1", "2")
    assert [obj[:2] for obj in objects_of(labels)] == [(2, (80, 30, 120, 70)), (0, (40, 20, 60, 30))]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("set/data.yaml", "nc: 3\nnames: [no, 010, a b]"),
        ("set/pets.yml", "\ufeffnames:\r\n  2: a b\r\n  '0': no\r\n  1: 010\r\n"),
        ("set/classes.txt", "no\n010\na b"),
        ("set/labels/classes.txt", "\ufeffno \r\n010\r\na b\r\n\r\n"),
        ("set/labels/train/obj.names", "0 no\n1\t010\n2: a b\n"),
    ],
)
def test_names_are_found_beside_or_above_and_stay_text(tmp_path, name, text):
    for path in ("set", "set/labels", "set/labels/train", "set/labels/train/a.txt"):
        labels = opened(tmp_path, {"set/labels/train/a.txt": ROWS, name: text}, path)
        assert (labels.catalog.names, labels.unmatched) == (("no", "010", "a b"), [])


def test_a_yaml_leads_to_its_labels_and_skipped_ids_stay(tmp_path):
    files = {"pets.yaml": "path: sets/pets\nnames: {0: a, 2: c}", "sets/pets/a.txt": ROWS, "sets/b/a.txt": ""}
    labels = opened(tmp_path, files, "pets.yaml")
    assert (labels.catalog.names, len(objects_of(labels))) == (("a", "1", "c"), 2)


def test_listed_classes_name_the_ids_of_a_set_without_names(tmp_path):
    labels = opened(tmp_path, {"a.txt": ROWS}, classes=["z", "y", "x"])
    assert [labels.catalog.names[obj.category] for obj in objects_of(labels)] == ["x", "z"]


def test_two_yaml_files_that_disagree_are_an_error(tmp_path):
    with pytest.raises(PipelineError, match="name different classes"):
        opened(tmp_path, {"a.txt": QUAD, "one.yaml": "names: [a]", "two.yaml": "names: [b]"})


@pytest.mark.parametrize(
    ("other", "stated", "task"),
    [
        ("", "", "obb"),
        (TRIANGLE, "", "segment"),
        ("", "task: segment", "segment"),
        ("0 .5 .5 .1 .1", "", "obb"),
    ],
)
def test_the_set_decides_what_nine_numbers_are(tmp_path, other, stated, task):
    labels = opened(tmp_path, {"a.txt": QUAD, "b.txt": other, "data.yaml": f"names: [a]\n{stated}"})
    (obj,) = objects_of(labels)
    assert (labels.catalog.task, bool(obj.corners)) == (task, task == "obb")
    assert obj.rings == ((20, 10, 100, 10, 100, 50, 20, 50),)


@pytest.mark.parametrize(
    ("description", "points"),
    [
        ("kpt_shape: [2, 3]\nflip_idx: [1, 0]", "0.45 0.5 2.000000 0.3 0.3 0"),
        ("kpt_shape: [2, 2]\nflip_idx: [1, 0]", "0.45 0.5 0 0"),
        ("kpt_shape: [2, 2]\nkpt_names: {0: [left, right]}", "0.45 0.5 -1 -1"),
    ],
)
def test_pose_rows(tmp_path, description, points):
    files = {
        "a.txt": f"0 .5 .5 .2 .2 {points}",
        "data.yaml": f"names: [a]\n{description}",
        "classes.txt": "a",
    }
    labels = opened(tmp_path, files)
    assert (labels.catalog.task, labels.catalog.categories[0].flip) == ("pose", (1, 0))
    assert objects_of(labels)[0].keypoints == ((90, 50, 2), (0, 0, 0))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0 0.5 0.5 0.2", "this row has 4 values"),
        ("0 0.5 0.5 0.2 0.2 0.93", "this row has 6 values"),
        ("0 0,5 0,5 0,2 0,2", "`0,5` is not a number; write decimals with a point"),
        ("0 0.5 nan 0.2 0.2", "`nan` is not a finite number"),
        ("0 50 50 20 20", "50 is not a fraction"),
        ("0 .5 .5 .2 .2 .5 .5 2 .4 .4 2", "2 is not a fraction .*`kpt_shape`"),
        ("cat 0.5 0.5 0.2 0.2", "the class is `cat`"),
        ("-1 0.5 0.5 0.2 0.2", "the class is `-1`"),
        ("1 0.5 0.5 0.2 0.2", "class 1 has no name"),
        (",.5,.5,.1,.1", "the class is an empty value"),
    ],
)
def test_a_bad_row_is_named_with_its_line(tmp_path, row, message):
    labels = opened(tmp_path, {"a.txt": f"{TRIANGLE}\n{row}", "classes.txt": "cat"})
    with pytest.raises(InputError, match=f"a.txt:3: {message}"):
        objects_of(labels)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: images", " has no `names`"),
        ("names:\n\t0: a", ":2: this is not valid YAML"),
        ("names: a, b", ":1: `names` must be a list"),
        ("names:\n  0: a\n  0: b", ":3: the key `0` comes twice"),
        ("names:\n  cat: 0", ":2: a class id is `cat`"),
        ("nc: 2\nnames: [a]", ":1: `nc` is 2 but `names` has 1"),
        ("names: [a]\nkpt_shape: [4, 1]", r":2: `kpt_shape` is \[4, 1\]"),
        ("names: [a]\nkpt_shape: [2, 3]\nflip_idx: [1, 1]", ":3: `flip_idx` must list each"),
        ("names: [a]\ntask: segments", ":2: there is no task `segments`; did you mean `segment`"),
    ],
)
def test_a_bad_yaml_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(PipelineError, match=f"data.yaml{message}"):
        opened(tmp_path, {"a.txt": QUAD, "data.yaml": text}, "data.yaml")
