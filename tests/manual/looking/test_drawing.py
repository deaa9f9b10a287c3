"""`cropctl draw`."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.detections import LEFT, RIGHT, merge, result, tiled
from tests.support.jobs import cli, load, save, tree

RESULTS = {"r.json": [result(LEFT, 0, [20, 40, 30, 30], 0.25), result(RIGHT, 0, [40, 50, 45, 30], 0.75)]}


def drawn(*options, longer=360):
    """The image part of a drawing that is 360 wide, as true where there is ink."""
    cli("draw", "scenes", "--labels", "found", "-o", "drawn", "--longer", longer, *options)
    return load("drawn/a.png")[:-40].max(axis=2) > 100


@pytest.mark.parametrize("format", ["coco", "yolo", "voc", "dota", "geojson"])
def test_merged_objects_are_outlined_where_they_lie(format):
    tiled()
    merge(RESULTS, "--labels-to", format)
    columns = np.flatnonzero(drawn()[120]) / 2
    assert set(np.round(columns / 5) * 5) == {20, 50, 120, 165}


def test_low_scores_are_left_out():
    tiled()
    merge(RESULTS)
    ink = drawn("--min-score", 0.5)
    assert ink[:, 230:].any() and not ink[:, :230].any()


def test_a_region_is_drawn_larger():
    tiled()
    merge(RESULTS)
    columns = np.flatnonzero(drawn("--region", "110,0,60,100", longer=400)[260]) / 4
    assert set(np.round(columns / 5) * 5) == {10, 55}


def test_neither_an_image_nor_a_stranger_is_replaced():
    tiled()
    merge(RESULTS)
    save("mine/a.png", np.ones((5, 5), np.uint8))
    before = tree(".")
    assert (
        "lies among the images" in cli("draw", "scenes", "--labels", "found", "-o", "scenes", status=2).stderr
    )
    assert "--overwrite" in cli("draw", "scenes", "--labels", "found", "-o", "mine", status=2).stderr
    assert tree(".") == before


def test_a_damaged_image_is_named_and_the_others_are_drawn():
    tiled(names="ab")
    merge(RESULTS)
    Path("scenes/b.png").write_bytes(b"damaged")
    assert "b.png" in cli("draw", "scenes", "--labels", "found", "-o", "drawn", status=1).stderr
    assert list(tree("drawn")) == ["a.png"]
