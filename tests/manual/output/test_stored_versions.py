"""Outputs of earlier releases still open. Nothing in `tests/stored/` may be changed or made again.

Each holds the pictures below, as `cat/a`, with one box, in tiles of 8 that overlap by 2.
"""

import json

import numpy as np
import pytest
from PIL import Image

from tests.support.jobs import ROOT, load, report, tree

IMAGE = np.arange(10 * 14 * 3).reshape(10, 14, 3).astype(np.uint8)
MASK = IMAGE[..., 0] % 3
PAIR = IMAGE.repeat(2, axis=0).repeat(2, axis=1)
PALETTE = [0, 0, 0, 255, 0, 0, 0, 255, 0]
FORMATS = ("files", "webdataset", "npy", "parquet", "tfrecord")
OUTPUTS = [ROOT / "tests/stored" / version / name for version in ("v1", "v2") for name in FORMATS]

pytestmark = pytest.mark.parametrize("output", OUTPUTS, ids=lambda path: f"{path.parent.name}-{path.name}")


def test_verify_and_untile_open_it(output):
    before = tree(output)
    assert report("verify", output)["ok"]
    assert report("untile", output, "--split=train", "-o", "back")["classes"] == {"cat": 1}
    for folder, pixels in {"images": IMAGE, "masks": MASK, "pairs": PAIR}.items():
        assert np.array_equal(load(f"back/{folder}/cat/a.png"), pixels)
    with Image.open("back/masks/cat/a.png") as mask:
        assert mask.getpalette() == PALETTE
    assert tree(output) == before


def test_a_run_inherits_its_split_and_objects(output):
    assert report("tile", output, "--size=8", "-o", "again")["splits"] == {"train": 4}
    coco = json.loads(tree("again")["train/annotations.json"])
    assert [category["name"] for category in coco["categories"]] == ["whisker"]
    assert [obj["bbox"] for obj in coco["annotations"]] == [[1, 3, 4, 4], [1, 1, 4, 4]]
