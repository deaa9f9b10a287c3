"""Uses of the public API, which print what they get. Each is given the `cropctl` that is under test."""

import hashlib
import json
import pickle

import numpy as np

from tests.same_bytes import inputs


def describe(value):
    """Returns an array's shape, dtype and hash, and any other value as JSON."""
    if isinstance(value, np.ndarray):
        return f"{value.shape} {value.dtype} {hashlib.sha256(value.tobytes()).hexdigest()[:16]}"
    return json.dumps(value, default=repr)


def print_sample(sample):
    for name in ("image", "mask", "pair", "boxes", "box_ids", "class_id", "caption"):
        print(f"{sample.key} {name}: {describe(getattr(sample, name))}")
    for name, value in (sample.meta or {}).items():
        print(f"{sample.key} meta.{name}: {describe(value)}")


def read_dataset(cropctl, path, split=None):
    """Prints each sample of an output, and then the last one again, by its index in a pickled copy."""
    dataset = cropctl.Dataset(path, split=split)
    print(len(dataset), dataset.splits, dataset.classes, dataset.box_classes)
    for sample in dataset:
        print_sample(sample)
    print_sample(pickle.loads(pickle.dumps(dataset))[len(dataset) - 1])


def run_pipeline(cropctl, pipeline):
    print(json.dumps(cropctl.run(pipeline).as_dict(), indent=1))


def apply_steps(cropctl, steps):
    """Prints the samples that a `Pipeline` makes of an image with a mask and two boxes."""
    pipeline = cropctl.Pipeline(steps, seed=3)
    boxes = [[4, 4, 28, 26], [30, 20, 60, 44]]
    for sample in pipeline(inputs.pixels("a"), mask=inputs.class_ids("a"), boxes=boxes, key="a"):
        print_sample(sample)


def array_functions(cropctl):
    image = inputs.pixels("a")
    tiles, grid = cropctl.tile(image, 32, overlap=8)
    blocks = cropctl.space_to_batch(image[None], [2, 2])
    detections = [[[0, 12, 32, 20, 0.5, 0]]] * len(grid)
    results = {
        "names": sorted(cropctl.__all__),
        "tile": tiles,
        "origins": grid.origins,
        "untile": cropctl.untile(tiles, grid),
        "merge_detections": cropctl.merge_detections(detections, grid),
        "space_to_batch": blocks,
        "batch_to_space": cropctl.batch_to_space(blocks, [2, 2]),
        "box_crop": cropctl.box_crop(image, [[0, 0, 0.5, 1.2]], size=16),
        "central_crop": cropctl.central_crop(image, 0.5),
        "crop": cropctl.crop(image, 8, 2),
        "pad": cropctl.pad(image, [[2, -1], [3, 3], [0, 0]], "reflect"),
        "resize": cropctl.resize(image, [20, 30], filter="lanczos"),
        "uncrop": cropctl.uncrop(image, 70, fill=9),
    }
    for name, result in results.items():
        print(f"{name}: {describe(result)}")
