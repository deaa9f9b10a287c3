"""Masks under default settings: their padding, JPEG, transparency, and maps that do not fit."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.support.jobs import cli, load, manifest, noise, report, save, write_tar

TILE = ("tile", "in", "--masks", "masks", "-o", "out", "--size", 64, "--edge", "pad")


def stripes(values, dtype=np.uint8, height=40):
    row = np.repeat(np.array(values, dtype), 48 // len(values), axis=0)
    return np.stack([row] * height)


def write_set(*masks, suffix=".png", **options):
    for number, mask in enumerate(masks):
        save(f"in/{number}.png", noise(*mask.shape[:2]))
        save(f"masks/{number}{suffix}", mask, **options)


def paddings():
    return {tuple(np.atleast_1d(load(path)[-1, -1]).tolist()) for path in Path("out/masks").iterdir()}


def flags_in(message):
    return shlex.split(re.findall(r"`(--[^`]*)`", message)[-1])


def discs(values, size=160):
    """A disc of each value after the first, off JPEG's grid."""
    y, x = np.mgrid[:size, :size]
    ids = np.zeros((size, size), int)
    for number in range(1, len(values)):
        ids[np.hypot(y - 75, x - (75 * number - 33)) < 29] = number
    return np.array(values, np.uint8)[ids]


@pytest.mark.parametrize(
    ("masks", "options", "fill"),
    [
        ([stripes([0, 7, 13]), stripes([0])], (), (255,)),
        ([stripes([0, 7]), stripes([0, 13])], (), (255,)),  # no one mask shows that there are three classes
        ([stripes([0, 7, 255])], (), (255,)),
        ([stripes([0, 7, 13])], ("--mask-fill", 0), (0,)),
        ([stripes([0, 1])], (), (0,)),
        ([stripes([0, 255])], (), (0,)),
        ([stripes([0, 255])], ("--set", "input.masks.background=255"), (255,)),
        ([stripes([0, 128, 255])], (), (0,)),
        ([stripes([0, 3, 90, 251, 254, 255])], (), (0,)),
        ([stripes(range(n)) for n in (2, 3, 4, 6)], (), (0,)),
        ([stripes([0, 7, 300], np.uint16)], (), (0,)),
        ([stripes([(0, 0, 0), (255, 0, 0), (0, 0, 255)])], (), (0, 0, 0)),
        ([stripes([(9, 9, 0), (255, 0, 0)])], ("--set", "input.masks.background=[9,9,0]"), (9, 9, 0)),
        ([stripes([0, 7, 13])], ("--set", "input.masks.map=7=0,13=1,other=9"), (9,)),
        ([stripes([0, 7, 13])], ("--set", "input.masks.map=0=0,7=1,13=2"), (255,)),
        ([stripes([0, 7, 13])], ("--set", "input.masks.map=0=0,other=1"), (0,)),
        ([stripes([0, 7, 13])], ("--set", "input.masks.map=0=0,other=255"), (0,)),
        ([stripes([0, 7, 13])], ("--set", "input.masks.map=7=0,other=255"), (255,)),
    ],
)
def test_the_fill_of_a_set(masks, options, fill):
    write_set(*masks)
    result = report(*TILE, *options)
    assert paddings() == {fill}
    shown = ",".join(map(str, fill[:1] if len(set(fill)) == 1 else fill))
    said = [f"masks are padded with {shown} (--mask-fill)"]
    assert result["choices"] == ([] if "--mask-fill" in options else said)


def test_a_masks_nodata_is_its_fill():
    save("in/a.png", noise(40, 48))
    Path("masks").mkdir()
    tifffile.imwrite("masks/a.tif", stripes([0, 1, 2]), extratags=[(42113, "s", 0, "99")])
    cli(*TILE)
    assert paddings() == {(99,)}


def test_a_short_palette_holds_the_fill():
    mask = Image.fromarray(stripes([0, 1, 2]))
    mask.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    save("in/a.png", noise(40, 48))
    save("masks/a.png", mask)
    cli(*TILE)
    assert paddings() == {(255,)}
    with Image.open(next(Path("out/masks").iterdir())) as tile:
        assert len(tile.getpalette()) == 3 * 256  # an index past the palette is an error in PNG


def test_the_summary_is_silent_if_nothing_is_padded():
    write_set(stripes([0, 7, 13]))
    assert report("tile", "in", "--masks", "masks", "-o", "out", "--size", 16)["choices"] == []


def test_a_rerun_whose_new_mask_changes_the_choice_redoes_every_shard():
    write_set(stripes([0, 7]))
    cli(*TILE)
    write_set(stripes([0, 7]), stripes([0, 13]))
    cli(*TILE)
    assert paddings() == {(255,)}


def test_masks_that_were_only_repacked_get_a_fill_later():
    write_set(stripes([0, 7, 13]))
    cli("apply", "in", "--masks", "masks", "-o", "packed", "--format", "webdataset")
    cli("tile", "packed", "-o", "out", "--size", 64)
    assert paddings() == {(255,)}


@pytest.mark.parametrize("quality", [60, 75, 95])
@pytest.mark.parametrize(
    "values", [(0, 255), (255, 0), ((0, 0, 0), (255, 255, 255)), ((0, 0, 0), (255, 0, 0))]
)
def test_a_jpeg_mask_of_two_classes_has_two_values(values, quality):
    truth = discs(values)
    write_set(truth, suffix=".jpg", quality=quality)
    assert len(np.unique(load("masks/0.jpg"))) > 10
    cli("apply", "in", "--masks", "masks", "-o", "out", "--encode", "keep")
    mask = load("out/masks/0.png")
    assert np.unique(mask).tolist() == [0, 255] and (mask != truth).mean() < 0.002


def test_thin_lines_in_a_jpeg_mask_are_kept():
    truth = np.eye(96, dtype=np.uint8) * 255
    write_set(truth, suffix=".jpg")
    cli("apply", "in", "--masks", "masks", "-o", "out")
    assert np.array_equal(load("out/masks/0.png"), truth)


@pytest.mark.parametrize(
    ("values", "quality"), [((0, 128, 255), 90), (((0, 0, 0), (0, 0, 255), (0, 255, 0)), 90), ((0, 1), 100)]
)
def test_a_jpeg_mask_of_more_classes_stops_for_a_map(values, quality):
    write_set(discs(values), suffix=".jpg", quality=quality)
    command = ("apply", "in", "--masks", "masks", "-o", "out")
    message = cli(*command, status=2).output
    assert not list(Path("out").rglob("*.png"))
    cli("inspect", "in", "--masks", "masks")
    cli(*command, *flags_in(message))
    assert (load("out/masks/0.png") != discs(range(len(values)))).mean() < 0.01


def test_other_does_not_take_the_noise_of_a_jpeg_mask():
    write_set(discs((0, 255)), suffix=".jpg")
    cli("apply", "in", "--masks", "masks", "-o", "out", "--set", "input.masks.map=0=0,other=1")
    assert np.array_equal(load("out/masks/0.png"), discs((0, 1)))


def test_a_map_that_matches_nothing_stops():
    write_set(stripes([0, 7, 13]))
    message = cli(*TILE, "--set", "input.masks.map=1=1,other=0", status=2).output
    assert "gives every pixel the id 0" in message and not list(Path("out").rglob("*.png"))
    cli(*TILE, *flags_in(message))
    assert list(manifest("out")["mask_pixels"]["all"]) == ["0", "1", "2"]


def test_one_mask_with_a_class_among_many_without_is_enough():
    write_set(*[stripes([0], height=2)] * 40, stripes([0, 7], height=2))
    assert report(*TILE, "--set", "input.masks.map=7=1,other=0")["mask_pixels"]["all"]["1"] == 48


@pytest.mark.parametrize(("options", "ids"), [((), [1, 0, 0]), (("--ignore", "alpha"), [1, 1, 2])])
def test_transparent_pixels_are_background(options, ids):
    write_set(stripes([(255, 0, 0, 255), (255, 0, 0, 0), (0, 0, 255, 0)]))
    cli(
        "apply",
        "in",
        "--masks",
        "masks",
        "-o",
        "out",
        "--set",
        "input.masks.map=#ff0000=1,#0000ff=2",
        *options,
    )
    assert np.array_equal(load("out/masks/0.png"), stripes(ids))


def test_a_first_class_named_background_is_the_value_0():
    write_set(stripes([0, 1, 2]))
    traced = (
        "--set",
        "input.labels.trace=classes",
        "--classes",
        "_background_,road,car",
        "--labels-to",
        "yolo",
    )
    cli("apply", "in", "--masks", "masks", "-o", "out", *traced)
    assert [category["name"] for category in manifest("out")["catalog"]["categories"]] == ["road", "car"]
    rows = sorted(line.split() for line in Path("out/labels/0.txt").read_text().splitlines())
    assert [round(min(map(float, row[1::2])) * 48) for row in rows] == [16, 32]


def test_the_masks_that_an_input_brings_can_be_ignored():
    write_tar("in/a.tar", {"a.png": noise(8, 8), "a.mask.png": noise(8, 8, 0), "b.png": noise(8, 8)})
    assert report("apply", "in", "-o", "out", "--ignore", "masks")["samples"] == 2
    assert not Path("out/masks").exists()
    write_set(stripes([0, 7, 13]))
    cli("tile", "in/0.png", "--masks", "masks", "-o", "tiles", "--size", 16)
    cli("untile", "tiles", "-o", "whole", "--set", "input.ignore=masks")
    assert np.array_equal(load("whole/images/0.png"), load("in/0.png")) and not Path("whole/masks").exists()
