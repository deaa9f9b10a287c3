"""A finished source is freed at once. Garbage collections are rare in a run, and its pixels are large."""

import gc

import pytest

from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.pictures import Picture
from tests.support.jobs import SAMPLE_DATA, cli

TILE = "tile", SAMPLE_DATA / "images/farm", "--size=256", "-o", "tiles"
MASKS = "--masks", SAMPLE_DATA / "masks/farm"
LABELS = "--labels", SAMPLE_DATA / "instances.json"
STRETCH = "--step", "convert: {stretch: [2, 98]}"


@pytest.mark.parametrize(
    "commands",
    [
        [(*TILE, *MASKS, *LABELS, "--keep-empty=0.5"), ("untile", "tiles", "--missing=fill", "-o", "back")],
        [(*TILE, *LABELS, "--set=input.masks.paint=classes"), ("apply", "tiles", *STRETCH, "-o", "again")],
    ],
)
def test_no_source_waits_for_the_garbage_collector(commands, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        for command in commands:
            cli(*command)
        gc.collect()
        assert [kind for kind in map(type, gc.garbage) if issubclass(kind, OpenSource | Picture)] == []
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
