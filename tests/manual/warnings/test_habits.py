"""What users type from habit gets the line that they meant, and that line works."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from cropctl.steps.habits import _STEPS_BY_OTHER_NAME, _USUAL_KEYS
from tests.support.jobs import cli, load, noise, save

APPLY = ["apply", "in", "-o", "out"]


@pytest.fixture(autouse=True)
def _photo(_in_tmp_path):
    save("in/a.png", noise(40, 60))


def reply_to(*words):
    return " ".join(cli(*words, status=2).stderr.split())


@pytest.mark.parametrize("option", [["--size", "20"], ["--size=20"], ["--imgsz", "20"]])
def test_apply_with_a_size(option):
    steps = re.search("for squares, add (.*?);", reply_to(*APPLY, *option))[1]
    cli(*APPLY, *shlex.split(steps))
    assert load("out/images/a.png").shape == (20, 20, 3)


@pytest.mark.parametrize(
    ("typed", "shape"),
    [
        ("resize: 20", (20, 30)),
        ("resize:20", (20, 30)),
        ("resize: 0.5", (20, 30)),
        ("resize: [10, 16]", (10, 16)),
        ("central_crop: 20", (20, 20)),
        ("central_crop: 0.5", (20, 30)),
        ("center_crop: 20", (20, 20)),
        ("CenterCrop: {size: 20}", (20, 20)),
        ("LongestMaxSize: 30", (20, 30)),
        ("rotate: 90", (60, 40)),
    ],
)
def test_a_step_as_other_tools_write_it(typed, shape):
    meant = re.search("write `(.*?)`", reply_to(*APPLY, "--step", typed))[1]
    cli(*APPLY, "--step", meant)
    assert load("out/images/a.png").shape[:2] == shape


@pytest.mark.parametrize("name", [*_STEPS_BY_OTHER_NAME, *_USUAL_KEYS])
def test_every_reply_is_a_valid_step(name):
    value = {"flip": "horizontal", "rotate": 90, "make_pair": 2, "aspect_bucket": 512}.get(name, 16)
    meant = re.search("write `(.*?)`", reply_to(*APPLY, "--step", f"{name}: {value}"))[1]
    assert meant.partition(":")[0] in cli(*APPLY, "--step", meant, "--print-pipeline").stdout


def test_a_step_as_a_command():
    assert "--step 'central_crop: {size: 224}'" in reply_to("center-crop", "in")


def test_map_for_masks():
    save("masks/a.png", np.uint8(noise(40, 60, 0) > 128) * np.uint8(255))
    reply = reply_to(*APPLY, "--masks", "masks", "--map", "0=0,255=1")
    cli(*APPLY, "--masks", "masks", *re.search(r"use (--mask-map \S+)", reply)[1].split())
    assert np.array_equal(load("out/masks/a.png"), load("masks/a.png") // 255)


@pytest.mark.parametrize("typed", ["bad.png", "in/bad.png", "./in/bad.png", "in/../bad.png"])
def test_one_file_is_named_as_it_was_typed(typed):
    Path(typed).write_bytes(Path("in/a.png").read_bytes()[:200])
    for command in ["inspect", typed, "--deep"], ["tile", typed, "-o", "out", "--size", "8"]:
        assert f": {typed} is a truncated PNG" in cli(*command, status=1).output
