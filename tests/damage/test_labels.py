"""Label files, detections and tables with extreme values."""

import json
from pathlib import Path

import pytest

from tests.damage.valid_inputs import IMAGES, TILES
from tests.support.photo_sets import write

TOO_DEEP = "nests deeper than the limit of 64; flatten it"
DIGITS = "9" * 5000
BOX = "0.5 0.5 0.4 0.4"


def nested(depth):
    return '{"a": ' * depth + "1" + "}" * depth


def coco(note="1", category='{"id": 1, "name": "cat"}'):
    annotation = f'{{"image_id": 1, "category_id": 1, "bbox": [4, 4, 9, 9], "note": {note}}}'
    image = '{"id": 1, "file_name": "a.png"}'
    return f'{{"images": [{image}], "categories": [{category}], "annotations": [{annotation}]}}'


@pytest.fixture
def convert(capped):
    def run(labels, to="voc", *, status):
        write(".", IMAGES)
        write("labels", labels)
        return capped("apply", "images", "--labels=labels", f"--labels-to={to}", "-o", "out", status=status)

    return run


@pytest.fixture
def merge(capped, tiles):
    def run(detections, to="coco", *, status):
        write("found", detections)
        return capped("untile", tiles, "--detections=found", f"--labels-to={to}", "-o", "out", status=status)

    return run


@pytest.mark.parametrize("depth", [64, 480, 100_000])
@pytest.mark.parametrize(
    ("name", "template", "status"),
    [
        ("data.yaml", "names: [cat]\nnote: DEEP", 2),
        ("a.json", coco("DEEP"), 2),
        ("a.json", '{"imagePath": "a.png", "shapes": [], "note": DEEP}', 1),
        ("a.geojson", '{"type": "Feature", "geometry": null, "properties": DEEP}', 1),
    ],
    ids=["yolo", "coco", "labelme", "geojson"],
)
def test_deep_labels_are_refused(convert, name, template, status, depth):
    labels = {name: template.replace("DEEP", nested(depth))}
    if name == "data.yaml":
        labels["a.txt"] = f"0 {BOX}"
    assert f"{name} {TOO_DEEP}" in convert(labels, status=status)


@pytest.mark.parametrize("to", ["voc", "coco", "geojson"])
def test_a_field_at_the_limit_of_depth_is_written(convert, to):
    convert({"a.json": coco(nested(61))}, to, status=0)
    written = "".join(path.read_text() for path in Path("out").glob("[aAl]*/a.*"))
    if to == "coco":
        written = Path("out/annotations.json").read_text()
    assert written.count("<a>") + written.count('"a":') == 61


def test_deep_detections_are_refused(merge):
    result = f'[{{"image_id": "{TILES[0]}", "category_id": 1, "bbox": [1, 1, 9, 9], "note": {nested(480)}}}]'
    assert f"results.json {TOO_DEEP}" in merge({"results.json": result}, "voc", status=1)


@pytest.mark.parametrize("line", ['note: "\\UFFFFFFFF"', 'note: "\\U00110000"'])
def test_a_yaml_escape_past_unicode(convert, capped, line):
    output = convert({"a.txt": f"0 {BOX}", "data.yaml": f"names: [cat]\n{line}"}, status=2)
    assert "data.yaml:2: this is not valid YAML: found an escape" in output
    write(".", {"pipeline.yaml": f"input: images\n{line}"})
    assert "pipeline.yaml:2: found an escape" in capped("run", "pipeline.yaml", status=2)


@pytest.mark.parametrize("row", [f"{DIGITS} {BOX}", f"0 {BOX} 0.9 {DIGITS}"], ids=["class", "track id"])
def test_a_yolo_number_of_5000_digits(convert, row):
    assert "a.txt:2: " in convert({"a.txt": f"0 {BOX}\n{row}"}, status=1)


def test_a_json_number_of_5000_digits(convert):
    assert "a.json has a number of thousands of digits" in convert({"a.json": coco(DIGITS)}, status=2)


def test_a_coco_id_of_5000_digits_in_quotes_is_a_name(convert):
    categories = f'{{"id": 1, "name": "cat"}}, {{"id": "{DIGITS}", "name": "dog"}}'
    convert({"a.json": coco(category=categories)}, status=0)


@pytest.mark.parametrize(
    ("class_id", "status"),
    [(2**53 + 1, 2), ("9" * 30, 2), ("9" * 400, 2), (DIGITS, 1)],
    ids=["2^53", "30 digits", "400", "5000"],
)
@pytest.mark.parametrize("classes", [{}, {"classes.txt": "cat"}], ids=["unnamed", "named"])
def test_a_detection_with_a_huge_class_id(merge, class_id, status, classes):
    output = merge({f"{TILES[0]}.txt": f"0 {BOX} 0.9\n{class_id} {BOX} 0.9", **classes}, status=status)
    assert f"{TILES[0]}.txt:2: the class " in output


def test_a_detection_with_an_image_id_of_5000_digits_fits_no_tile(merge):
    results = [{"image_id": name, "category_id": 1, "bbox": [1, 1, 9, 9]} for name in (TILES[0], DIGITS)]
    merge({"results.json": json.dumps(results)}, status=1)
    assert not Path("out/manifest.json").exists()


def test_a_detection_with_a_huge_score(merge):
    results = [{"image_id": tile, "category_id": 1, "bbox": [1, 1, 22, 9], "score": 1e308} for tile in TILES]
    assert "its score is `1e+308`, too large" in merge({"results.json": json.dumps(results)}, status=1)


def test_an_rle_of_a_huge_size(convert):
    rle = json.dumps({"size": [10**20, 10**20], "counts": [0, 10**40]})
    labels = coco().replace('"bbox": [4, 4, 9, 9]', f'"segmentation": {rle}')
    assert "the `size` of its RLE is past the limit" in convert({"a.json": labels}, status=1)


def test_a_number_past_the_largest_float_becomes_null(convert):
    labels = coco(category='{"id": 1, "name": "cat", "weight": 1e999}').replace("{", '{"year": -1e999, ', 1)
    convert({"a.json": labels}, "coco", status=0)
    written = json.loads(Path("out/annotations.json").read_text())
    assert (written["year"], written["categories"][0]["weight"]) == (None, None)


def test_billions_of_keypoints_in_a_short_data_yaml(convert):
    labels = {"a.txt": "", "data.yaml": "nc: 100000\nkpt_shape: [100000, 3]"}
    assert "data.yaml:2: 100,000 classes of 100,000 keypoints are past" in convert(labels, "coco", status=2)


def test_a_dota_line_with_a_long_run_of_spaces(convert):
    assert "a.txt:2: a DOTA row is" in convert({"a.txt": f"gsd:1\na{' ' * 300_000}a"}, status=1)
