"""Builds small label sets on disk, and reads them as a job does."""

import json
import warnings

import numpy as np
from pycocotools import mask as coco_mask

from cropctl.geometry.placement import Placement
from cropctl.geometry.window import Window
from cropctl.labels import (
    Annotation,
    Box,
    Catalog,
    Category,
    Object,
    Placer,
    find_labels,
    open_labels,
    writer_for,
)

SIZE = (100, 200)
CATALOG = Catalog("coco", (Category("cat", 1), Category("dog", 2)))


def put(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict | list) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def pipeline(root, input, *steps, **output):
    """Writes a pipeline file whose output is `out` unless `path` says otherwise, and gives its path."""
    keys = {"input": input, "steps": steps, "output": {"path": "out", **output}}
    put(root, {"pipeline.yaml": json.dumps(keys, default=str)})
    return root / "pipeline.yaml"


def opened(root, files, name="", images=("a.jpg",), **options):
    put(root, files)
    found = find_labels(str(root / name), options.pop("format", None), options.get("images_in", ""))
    return open_labels(found, images=images, **options)


def objects_of(labels, image="a.jpg", size=SIZE):
    return labels.entry(image).resolve(size)[0].objects


def coco(*annotations, categories=({"id": 1, "name": "cat"},), image=None, **top):
    defaults = {"image_id": 1, "category_id": categories[0]["id"]}
    return {
        "images": [{"id": 1, "file_name": "a.jpg", "height": SIZE[0], "width": SIZE[1], **(image or {})}],
        "annotations": [{"id": i, **defaults, **a} for i, a in enumerate(annotations, 1)],
        "categories": list(categories),
        **top,
    }


def voc(*objects, size=SIZE, more=""):
    """Each object is a name, four edges and perhaps more XML."""
    rows = [
        f"<object><name>{name}</name>{''.join(rest)}<bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin>"
        f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>\n"
        for name, x0, y0, x1, y1, *rest in objects
    ]
    head = f"<size><width>{size[1]}</width><height>{size[0]}</height></size>{more}"
    return f"<annotation>\n{head}\n{''.join(rows)}</annotation>\n"


def polygon(*rings, **fields):
    return Object(0, Box.around(rings), polygons=rings, **fields)


def oriented(*corners):
    return Object(0, Box.around([corners]), corners=corners)


def window(y, x, height, width, size=SIZE):
    return Placement.windowed(size, [Window(y, height), Window(x, width)]), (height, width)


def mirror(size=SIZE):
    return Placement.windowed(size, [Window(0, size[0]), Window.reversed(size[1])]), size


def place(objects, where, min_visible=0.0, catalog=CATALOG):
    return Placer(Annotation(tuple(objects)), catalog, min_visible).place(*where)


def export(root, format, catalog, samples):
    """Writes `samples`, which are by split, in the layout of an output folder."""
    writer = writer_for(format, catalog)
    files = {name: b"".join(chunks) for name, chunks in writer.dataset_files(list(samples), samples.get)}
    for split, listed in samples.items():
        for name, shape, annotation in listed if writer.folder else ():
            path = f"{split or '.'}/{writer.sample_file_name(name.rsplit('.', 1)[0])}"
            files[path] = writer.sample_file(name, shape, annotation)
    put(root, files)


def encode(mask):
    record = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return {"size": record["size"], "counts": record["counts"].decode()}


def paint(segmentation, size):
    """A COCO `segmentation` as pycocotools paints it."""
    if not isinstance(segmentation, dict):
        segmentation = coco_mask.merge(coco_mask.frPyObjects([list(ring) for ring in segmentation], *size))
    elif isinstance(segmentation["counts"], list):
        segmentation = coco_mask.frPyObjects(segmentation, *size)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # pycocotools' own, under NumPy 2
        return coco_mask.decode(segmentation).astype(bool)


def painted(obj, size):
    return paint(obj.rle.to_record() if obj.rle else obj.rings or [obj.box.corners], size)
