import json
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from cropctl.geometry.placement import Placement
from cropctl.labels import Placer
from tests.support.label_sets import export, objects_of, opened, paint, painted, window

# The labels, the images, the format, the kind of object, and how many objects there are
DATASETS = [
    ("coco/annotations/instances_val2017.json", "coco/images", "coco", "segment", 382),
    ("coco/annotations/person_keypoints_train2017.json", "coco/images", "coco", "pose", 99),
    ("labels/coco_labelme", "labels/coco_labelme/JPEGImages", "coco", "segment", 12),
    (
        "labels/coco_rle_panoptic/panoptic_coco_detection_format.json",
        "labels/coco_rle_panoptic/input_images",
        "coco",
        "segment",
        50,
    ),
    ("labels/coco_sahi/combined_coco.json", "labels/coco_sahi", "coco", "segment", 12),
    ("labels/dota/labelTxt", "labels/dota/images", "dota", "obb", 600),
    ("labels/voc_bccd", "labels/voc_bccd", "voc", "detect", 65),
    ("labels/voc_labelme", "labels/voc_labelme/JPEGImages", "voc", "detect", 9),
    ("labels/yolo_detect/labels", "labels/yolo_detect/images", "yolo", "detect", 30),
    ("labels/yolo_obb/dota8.yaml", "labels/yolo_obb/images", "yolo", "obb", 133),
    ("labels/yolo_seg", "labels/yolo_seg", "yolo", "segment", 30),
]


def load(corpus, path, images):
    root = corpus / "data" / images
    sizes = {}
    for file in sorted([*root.rglob("*.jpg"), *root.rglob("*.png")]):
        with Image.open(file) as image:
            sizes[file.relative_to(root).as_posix()] = image.size[::-1]
    labels = opened(corpus / "data", {}, path, images=sizes)
    return labels, {name: size for name, size in sizes.items() if labels.entry(name)}


def tiles(size, side):
    return [
        (y, x, window(y, x, side, side, size))
        for y in range(0, size[0], side)
        for x in range(0, size[1], side)
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "images", "format", "task", "count"), DATASETS, ids=[d[0] for d in DATASETS]
)
def test_a_dataset_tiles_and_converts(corpus, tmp_path, path, images, format, task, count):
    labels, sizes = load(corpus, path, images)
    assert (labels.catalog.format, labels.catalog.task, labels.unmatched) == (format, task, [])
    counts, samples = Counter(), []
    for name, size in sizes.items():
        annotation, own = labels.entry(name).resolve(size)
        counts += own
        placer = Placer(annotation, labels.catalog, 0.3)
        for *_, where in tiles(size, 400):
            samples.append((f"{len(samples)}.png", (400, 400, 3), placer.place(*where).annotation))
    assert counts["read"] == count

    for target in ("coco", "yolo", "voc", "dota"):
        export(tmp_path / target, target, labels.catalog, {"train": samples})
        again = opened(tmp_path / target, {}, images=[f"train/images/{name}" for name, *_ in samples])
        for name, _, annotation in samples:
            objects = objects_of(again, f"train/images/{name}", (400, 400))
            for before, after in zip(annotation.objects, objects, strict=True):
                assert again.catalog.names[after.category] == labels.catalog.names[before.category]
                slack = 1 if target == "voc" else 0.01
                assert any(np.allclose(after.box, box, atol=slack) for box in (before.box, before.extent))


@pytest.mark.parametrize("split", ["train", "val"])
def test_tile_labels_paint_as_the_cut_source_does(corpus, split):
    path = f"coco/annotations/instances_{split}2017.json"
    labels, sizes = load(corpus, path, f"coco/images/{split}2017")
    document = json.loads((corpus / "data" / path).read_text())
    differing = total = 0
    for image in document["images"]:
        size = sizes[image["file_name"]]
        records = [record for record in document["annotations"] if record["image_id"] == image["id"]]
        pictures = [np.pad(paint(record["segmentation"], size), (0, 256)) for record in records]
        placer = Placer(labels.entry(image["file_name"]).resolve(size)[0], labels.catalog, 0)
        for y, x, where in tiles(size, 256):
            placed = placer.place(*where)
            got = {
                i: painted(obj, (256, 256))
                for i, obj in zip(placed.kept, placed.annotation.objects, strict=True)
            }
            for i, picture in enumerate(pictures):
                expected = picture[y : y + 256, x : x + 256]
                differing += np.count_nonzero(expected != got.get(i, False))
                total += np.count_nonzero(expected)
    assert differing / total < 0.01


def test_coco_to_coco_changes_only_ids_and_repaired_objects(corpus, tmp_path):
    path = "coco/annotations/person_keypoints_val2017.json"
    labels, sizes = load(corpus, path, "coco/images/val2017")
    source = json.loads((corpus / "data" / path).read_text())
    samples, repaired = [], 0
    for name in (image["file_name"] for image in source["images"]):
        annotation, counts = labels.entry(name).resolve(size := sizes[name])
        repaired += counts["repaired"]
        placed = Placer(annotation, labels.catalog, 0.3).place(Placement.whole(size), size)
        samples.append((name, (*size, 3), placed.annotation))
    export(tmp_path, "coco", labels.catalog, {None: samples})
    written = json.loads((tmp_path / "annotations.json").read_text())

    def without_ids(records):
        return [record | {"id": 0, "image_id": 0} for record in records]

    before, after = without_ids(source.pop("annotations")), without_ids(written.pop("annotations"))
    assert len(before) == len(after)
    assert sum(record not in after for record in before) == repaired < 10
    assert without_ids(source.pop("images")) == without_ids(written.pop("images"))
    assert source == written
