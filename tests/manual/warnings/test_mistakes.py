"""Likely mistakes. Each message says where, what and the way out, and nothing is written."""

import shlex
from pathlib import Path

import pytest

from tests.support.jobs import cli, noise, save
from tests.support.label_sets import SIZE, coco, put

START = "input: in\noutput: out\n"
STEP = START + "steps:\n  - "
OUTPUT = "input: in\noutput:\n  path: out\n  "
INPUT = "output: out\ninput:\n  images: in\n  "
TILE = "tile in -o out --size 64 "

# What was typed, the line, what is wrong, and the way out
FILES = [
    (STEP + "tiles: {size: 64}", 4, "unknown step `tiles`", "did you mean `tile`?"),
    (STEP + "tile: {sise: 64}", 4, "unknown key `sise`", "did you mean `size`?"),
    (STEP + "tile: 64", 4, "needs keys with values", "write `tile: {size: 64}`"),
    (STEP + "tile {size: 64}", 4, "`tile` needs a colon", "`tile: {...}`"),
    (STEP + "tile:{size: 64}", 4, "`tile` needs a colon and a space", "`tile: {...}`"),
    (STEP + "tile: {size:64}", 4, "`size:64`", "write `size: 64`"),
    (STEP + "tile:\n    size: 64", 5, "stands beside the step", "indent it under `tile`"),
    (STEP + "tile: {size: 64", 4, "expected ',' or '}'", "check brackets"),
    (STEP + "tile: {size: 64, overlap: 0.25}", 4, "not whole pixels", "write 25%"),
    (STEP + "tile: {size: 64, overlap: 64}", 4, "overlap 64", "must be smaller than size 64"),
    (STEP + "tile:\xa0{size: 64}", 4, "no-break space", "type a plain one"),
    (STEP + "resize: {size: (64, 32)}", 4, "the comma before `32)`", "lists in [ ]"),
    (STEP + "resize: {size: 16:9}", 4, "`16:9` is not a size", "WIDTHxHEIGHT"),
    (STEP + "resize: {size: ${SIZE}}", 4, "variables are not expanded", "--set"),
    (STEP + "central_crop: {fraction: 0,9}", 4, "the comma before `9`", "decimals with a point"),
    (STEP + "pad: {amount: 2, fill: #ff0000}\n", 4, "`#` starts a comment", "[255, 0, 0]"),
    (STEP + "rotate: {degrees: 45}", 4, "45", "a multiple of 90"),
    (STEP + "convert: {color: grey}", 4, "`grey` is unknown", "`gray`"),
    (STEP + "box_crop: {boxes: [[10, 10, 80, 80]]}", 4, "looks like pixels", "give fractions"),
    (START + "steps:\n  tile: {size: 64}", 3, "must be a list", "`- `"),
    (START + "steps:\n\t- flip", 4, "cannot start any token", "not tabs"),
    (START + "output: other", 3, "also on line 2", "keep one"),
    (START + "format: npy", 3, "`format` belongs under `output`", "move it"),
    (START + "tile: {size: 64}", 3, "`tile` belongs under `steps`", "move it"),
    ("input:\nimages: in\noutput: out", 2, "`images` belongs under `input`", "move it"),
    ("input: in", 1, "output: is missing", "add it"),
    ("input: ~\noutput: out", 1, "`input` is empty", '"~" in quotes'),
    ("input: *.png\noutput: out", 1, "alias", '"*.png"'),
    ('input: "C:\\Users"\noutput: out', 1, "escape", "single quotes"),
    (INPUT + "split: folders", 4, "`split` belongs under `output`", "move it"),
    (INPUT + "masks:\n    name: {stem}_mask", 5, "name pattern", '"{stem}_mask"'),
    (INPUT + "masks:\xa0m\n  exif: apply", 4, "no-break space", "type a plain one"),
    (OUTPUT + "encode: jpg", 4, "`jpg` is unknown", "`jpeg`"),
    (OUTPUT + "format: png", 4, "`png` is a codec", "`encode`"),
    (OUTPUT + "format: tar", 4, "`tar`", "`webdataset`"),
    (OUTPUT + "split: {train: 0.8, val: 0.1}", 4, "add up to 0.9", "add up to 1"),
    (OUTPUT + "split: {train: 80, val: 20}", 4, "80", "from 0 to 1"),
]

COMMANDS = [
    ("tile inn -o out --size 64", "inn", "does not exist", "check the path"),
    ("tile in -o in --size 64", "in", "holds the images", "a folder of its own"),
    ("tile in -o out --size 64,32", "--size", "not a size", "WIDTHxHEIGHT"),
    (TILE + "--overlap 0.25", "--overlap", "not whole pixels", "25%"),
    (TILE + "--split 0.8", "--split", "shares", "train=0.8,val=0.2"),
    (TILE + "--format yolo", "--format", "a label format", "--labels-to"),
    (TILE + "--format npy --encode jpeg", "--encode", "raw arrays", "leave `encode` out"),
    (TILE + "--masks in --mask-name _mask", "--mask-name", "`{stem}`", '"{stem}_mask"'),
    (TILE + "--labels-to yolo", "`output.labels`", "needs labels", "--labels"),
    (TILE + "--labels in", "in", "holds no labels", "coco (.json)"),
    (TILE + "--labels l.json --labels-format yolo", "l.json", "not a .txt file", "--labels-to"),
    (TILE + "--labels l.json --min-visible 30", "--min-visible", "30", "from 0 to 1"),
    (TILE + "--labels l.json --pad-mode reflect", "steps[0].tile", "copies of objects", "`constant`"),
    ("tile in -o out --block 2 --labels l.json", "steps[0].space_to_batch", "cannot follow", "use `tile`"),
    ("untile in -o out", "in", "not a cropctl output", "manifest.json"),
    ("run missing.yaml", "missing.yaml", "No such file", "the path of a pipeline file"),
    ("run p.yaml --set tile.size", "--set tile.size", "KEY=VALUE", "such as"),
    ("run p.yaml --set tile.siz=8", "--set tile.siz=8", "unknown key", "`size`"),
    ("run p.yaml --set resize.size=8", "--set resize.size=8", "no step `resize`", "tile"),
    ("run p.yaml --set encode=png", "--set encode=png", "belongs under `output`", "move it"),
]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("in/a.png", noise(*SIZE))
    put(tmp_path, {"l.json": coco(), "p.yaml": STEP + "tile: {size: 64}"})


def assert_refused(command, where, what, way_out):
    (message,) = cli(*shlex.split(command), status=2).stderr.splitlines()
    assert message.startswith(f"error: {where}") and what in message and way_out in message
    assert not Path("out").exists()


@pytest.mark.parametrize(("text", "line", "what", "way_out"), FILES, ids=[case[2] for case in FILES])
def test_a_mistake_in_a_pipeline_file(tmp_path, text, line, what, way_out):
    put(tmp_path, {"p.yaml": text})
    assert_refused("run p.yaml", f"p.yaml:{line}: ", what, way_out)


@pytest.mark.parametrize(
    ("command", "where", "what", "way_out"), COMMANDS, ids=[case[0] for case in COMMANDS]
)
def test_a_mistake_in_a_command(command, where, what, way_out):
    assert_refused(command, where, what, way_out)
