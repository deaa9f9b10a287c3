"""Each kind of job of release d69657d still opens, and its own command brings it up to date.

`tests/stored/v1/jobs` has the inputs, that release's outputs of the commands below, and in `loaded.json`
a hash of what its `Dataset` gave for each. None of it may be changed or made again.
"""

import hashlib
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

import cropctl
from tests.support.jobs import ROOT, load, manifest, report, tree

STORED = ROOT / "tests/stored/v1/jobs"
LABELLED = "in/scenes --labels in/truth.json"
COMMANDS = {
    "masks": "tile in/scenes --masks in/masks --size 16 --edge pad",
    "spelled_out": "tile in/scenes --masks in/masks --size 16 --mask-fill 0 --duplicates keep "
    "--split train=0.5,val=0.5 --seed 1 --split-by source --set input.exif=apply --encode auto",
    "pairs": "tile in/scenes --step 'make_pair: {scale: 2}' --size 6 --format npy",
    "blocks": "tile in/scenes --block 2 --format parquet",
    "split_folders": "apply in/photos --encode keep --format webdataset",
    "class_folders": "apply in/photos/train --classes folders --format tfrecord --step 'resize: {longer: 8}'",
    "table": "apply in/scenes --table in/table.csv --format webdataset --shuffle",
    "coco": f"tile {LABELLED} --size 16 --overlap 4",
    "yolo": f"tile {LABELLED} --size 16 --labels-to yolo --crowds keep --min-visible 0.3",
    "painted": f"tile {LABELLED} --size 16 --set input.masks.paint=classes",
    "chips": f"apply {LABELLED} --step 'box_crop: {{boxes: labels}}'",
    "map": "tile in/map --size 16 --overlap 4",
    "stack": "tile in/stack --pages samples --size 16",
    "channels": "tile in/stack --pages channels --size 16",
    "arrays": "tile in/arrays --size 16 --encode npy",
    "predicted": "untile out/map --predictions in/scores --argmax --labels-to geojson",
    "merged": "untile out/coco --detections out/coco",
}
TILED = [name for name, command in COMMANDS.items() if command.startswith("tile")]


@pytest.fixture(autouse=True)
def _copy(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


def hash_of_samples(output):
    digest = hashlib.sha256()
    for sample in cropctl.Dataset(output):
        for pixels in (sample.image, sample.mask, sample.pair):
            if pixels is not None:
                digest.update(f"{sample.key} {pixels.shape} {pixels.dtype}".encode() + pixels.tobytes())
    return digest.hexdigest()


def pictures_in(output):
    pictures = {}
    for name in tree(output):
        if name.endswith((".png", ".npy")):
            pictures[name] = load(Path(output, name))
        elif name.endswith(".tif"):
            pictures[name] = tifffile.imread(Path(output, name))
    return pictures


@pytest.mark.parametrize("name", COMMANDS)
def test_it_verifies_and_loads(name):
    assert report("verify", f"out/{name}")["ok"]
    if name != "merged":  # which has labels only
        assert hash_of_samples(f"out/{name}") == json.loads(Path("loaded.json").read_text())[name]


@pytest.mark.parametrize("name", TILED)
def test_it_untiles_to_the_same_pixels(name):
    report("untile", f"out/{name}", "-o", "again")
    expected, actual = pictures_in(f"untiled/{name}"), pictures_in("again")
    assert expected and actual.keys() == expected.keys()
    for file, pixels in expected.items():
        np.testing.assert_array_equal(actual[file], pixels, strict=True)


@pytest.mark.parametrize("name", COMMANDS)
def test_its_own_command_brings_it_up_to_date(name):
    command = shlex.split(COMMANDS[name])
    report(*command, "-o", f"out/{name}")
    report(*command, "-o", "out/fresh")
    assert manifest(f"out/{name}") == manifest("out/fresh")
    assert tree(f"out/{name}").keys() == tree("out/fresh").keys()
    assert report(*command, "-o", f"out/{name}")["up_to_date"]
