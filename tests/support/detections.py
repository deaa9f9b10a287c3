"""A scene of two tiles, and ways to read what a merge wrote."""

import json
from pathlib import Path

import numpy as np
import shapely

from tests.support.jobs import cli, report, save
from tests.support.label_sets import put

SIZE = (100, 180)
LEFT, RIGHT = "a_y00000_x00000", "a_y00000_x00080"  # tiles of 100, which share x from 80 to 100
CLASSES = ({"id": 3, "name": "cat"}, {"id": 7, "name": "dog"})


def tiled(*options, names=("a",), labels=None, overlap=20):
    for name in names:
        save(f"scenes/{name}.png", np.zeros(SIZE, np.uint8))
    if labels:
        put(Path(), {"truth.json": labels})
        options += "--labels", "truth.json"
    cli("tile", "scenes", "-o", "tiles", "--size", 100, "--overlap", overlap, *options)


def truth(*annotations, size=SIZE, categories=CLASSES):
    return {
        "images": [{"id": 42, "file_name": "a.png", "height": size[0], "width": size[1]}],
        "annotations": [
            {"id": n, "image_id": 42, "category_id": 3, "iscrowd": 0, **own}
            for n, own in enumerate(annotations, 1)
        ],
        "categories": list(categories),
    }


def arguments(detections, *options):
    """`detections` is a path, or the files to put into the folder `d`."""
    if isinstance(detections, dict):
        put(Path("d"), detections)
    path = "d" if isinstance(detections, dict) else detections
    return "untile", "tiles", "--detections", path, "-o", "found", *options


def merge(detections, *options, status=0):
    return report(*arguments(detections, *options), status=status)


def merged(detections, *options):
    """The objects in `annotations.json`, each with the `name` of its class."""
    assert merge(detections, *options)["warnings"] == []
    return found()


def found():
    document = json.loads(Path("found/annotations.json").read_text())
    names = {category["id"]: category["name"] for category in document["categories"]}
    return [obj | {"name": names[obj["category_id"]]} for obj in document["annotations"]]


def refusal(detections, *options, status=2):
    message = cli(*arguments(detections, *options), status=status).stderr
    assert not Path("found/manifest.json").exists()
    return message


def result(image_id, category_id=3, bbox=(10, 10, 20, 20), score=0.5, **more):
    return {"image_id": image_id, "category_id": category_id, "bbox": bbox, "score": score, **more}


def shape_of(obj):
    """A COCO object's polygons, or else its box, for shapely."""
    if rings := obj.get("segmentation"):
        return shapely.union_all([shapely.Polygon(np.reshape(ring, (-1, 2))).buffer(0) for ring in rings])
    x, y, width, height = obj["bbox"]
    return shapely.box(x, y, x + width, y + height)


def iou(a, b):
    return a.intersection(b).area / a.union(b).area
