import json

import pytest

from cropctl.errors import InputError, PipelineError
from cropctl.labels import Catalog
from tests.support.label_sets import SIZE, coco, objects_of, opened

BOX = {"bbox": [10, 20, 30, 40]}
PERSON = {"id": 1, "name": "person", "keypoints": ["left_eye", "right_eye"]}


@pytest.mark.parametrize(
    "annotation",
    [
        BOX | {"segmentation": [[]], "iscrowd": None, "keypoints": [], "area": float("nan")},
        {"bbox": ["10", "20", "30", "40"], "image_id": "1", "category_id": 1.0, "iscrowd": "false"},
        {"segmentation": [[10, 20, 40, 20, 40, 60]]},
        {"segmentation": [10, 20, 40, 20, 40, 60], "bbox": []},
        {"keypoints": [10, 20, 2, 0, 0, 0, 40, 60, 1]},
    ],
)
def test_loose_spellings_give_the_same_box(tmp_path, annotation):
    text = "\ufeff" + json.dumps(coco(annotation), indent="\t").replace("\n", "\r\n")
    (obj,) = objects_of(opened(tmp_path, {"labels": text}, "labels"))
    assert (obj.box, obj.crowd, obj.area) == ((10, 20, 40, 60), False, None)


def test_categories_keep_their_order_ids_and_repeats(tmp_path):
    categories = [
        {"id": 9, "name": "no", "color": [1, 2]},
        {"id": "0", "name": 1},
        {"id": 3.0, "name": " no"},
        PERSON,
    ]
    labels = opened(
        tmp_path, {"a.json": coco(BOX | {"category_id": 3}, categories=categories, info={"a": 1})}
    )
    catalog = labels.catalog
    assert [(c.id, c.name) for c in catalog.categories] == [(9, "no"), (0, "1"), (3, "no"), (1, "person")]
    assert (objects_of(labels)[0].category, catalog.categories[3].flip) == (2, (1, 0))
    assert json.loads(json.dumps(catalog.to_record())) == catalog.to_record()
    assert Catalog.from_record(catalog.to_record()) == catalog


@pytest.mark.parametrize("pattern", ["annotations/instances_{}.json", "{}/_annotations.coco.json"])
def test_a_file_for_each_split_makes_one_set(tmp_path, pattern):
    files = {
        pattern.format(split): coco(
            BOX,
            categories=[{"id": 1, "name": name}],
            image={"license": 1},
            licenses=[{"id": 1, "name": terms}],
        )
        for split, name, terms in [("train", "cat", "CC0"), ("val", "dog", "MIT")]
    }
    labels = opened(tmp_path, files, images=["train/a.jpg", "val/a.jpg"])
    assert [(c.id, c.name) for c in labels.catalog.categories] == [(1, "cat"), (2, "dog")]
    assert labels.catalog.extra["licenses"] == [{"id": 1, "name": "CC0"}, {"id": 2, "name": "MIT"}]
    val, *_ = labels.entry("val/a.jpg").resolve(SIZE)
    assert (val.objects[0].category, val.extra) == (1, {"license": 2})
    assert objects_of(opened(tmp_path, {}, images_in="photos/val"))[0].category == 1


def test_a_file_named_for_one_split_may_label_another(tmp_path):
    document = coco(BOX)
    document["images"] += [{"id": 2, "file_name": "b.jpg"}, {"id": 3, "file_name": "gone.jpg"}]
    labels = opened(tmp_path, {"train.json": document}, images=["val/a.jpg", "train/b.jpg"])
    assert (len(objects_of(labels, "val/a.jpg")), objects_of(labels, "train/b.jpg")) == (1, ())
    assert [name.split("/")[-1] for name in labels.unmatched] == ["train.json: gone.jpg"]


def test_two_files_for_one_image_are_an_error(tmp_path):
    with pytest.raises(PipelineError, match=r"a.jpg has labels twice, .*one.json .*two.json"):
        opened(tmp_path, {"one.json": coco(BOX), "two.json": coco(BOX)})


def test_a_recorded_size_must_be_that_of_the_upright_image(tmp_path):
    entry = opened(tmp_path, {"a.json": coco(BOX, image={"width": 40, "height": 100})}).entry("a.jpg")
    assert entry.resolve((100, 40))[0].objects[0].box == (10, 20, 40, 60)
    with pytest.raises(
        InputError, match=r"a.jpg is 50x100 but its labels in .*a.json are for 40x100; correct"
    ):
        entry.resolve((100, 50))
    with pytest.raises(InputError, match=r"is 100x40 but .* 40x100; .*EXIF"):
        entry.resolve((40, 100))


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        ({}, "annotation 2: it has no `bbox`"),
        ({"bbox": [1, 2, 3]}, r"annotation 2: its `bbox` is `\[1, 2, 3\]`"),
        ({"bbox": [1, 2, 3, float("inf")]}, "annotation 2: an empty value is not a finite number"),
        ({"bbox": [1, 2, 3, 1e308]}, "annotation 2: `1e.308` is too large"),
        (BOX | {"category_id": 5}, "annotation 2: its `category_id` is `5`"),
        (BOX | {"segmentation": [[1, 2, 3]]}, "annotation 2: its polygon has 3 numbers"),
        (BOX | {"segmentation": "mask.png"}, "annotation 2: its `segmentation` is `mask.png`"),
        (BOX | {"segmentation": [[1, 2], [3, 4], [9, 0]]}, "annotation 2: .* a list of points"),
        (BOX | {"segmentation": {"size": [100, 200], "counts": [7]}}, "annotation 2: its RLE covers 7"),
        (BOX | {"segmentation": {"size": [2, 3], "counts": [1, 5]}}, "are for 3x2"),
        (BOX | {"keypoints": [1, 2, 2]}, "annotation 2: it has 1 keypoints, but its category names 2"),
        (BOX | {"iscrowd": "many"}, "annotation 2: `iscrowd` is `many`"),
    ],
)
def test_a_bad_record_fails_its_image_by_id(tmp_path, annotation, message):
    labels = opened(tmp_path, {"a.json": coco(BOX, annotation, categories=[PERSON])})
    with pytest.raises(InputError, match=f"a.json.* {message}"):
        objects_of(labels)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ('{\n"images": [{', ":2: this is not valid JSON"),
        ('{"images": [{"file_name": "é"}]}'.encode("cp1252"), " is not UTF-8"),
        ([BOX], " is not a COCO dataset"),
        (coco() | {"images": {"a": 1}}, ": `images` must be a list"),
        (coco() | {"images": [{"id": 1}]}, ": image 1 has no `file_name`"),
        (coco() | {"images": [{"id": 1, "file_name": n} for n in "ab"]}, ": two `images` have the id 1"),
        (coco(categories=[{"id": 4}]), ": category 4 has no `name`"),
        (coco(categories=[PERSON | {"flip_idx": [0, 0]}]), ": the `flip_idx` of category 1"),
        (coco(BOX | {"image_id": 8}), ": annotation 1 has the `image_id` `8`"),
        (coco({"segments_info": []}), " holds panoptic segments"),
    ],
)
def test_a_bad_document_stops_the_job(tmp_path, document, message):
    with pytest.raises(PipelineError, match=f"a.json{message}"):
        opened(tmp_path, {"a.json": document}, "a.json")
