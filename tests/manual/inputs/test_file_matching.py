"""Masks, pairs, captions and labels find their images by one rule, and what is read is not ignored."""

from pathlib import Path

import numpy as np
import pytest
import rasterio

from tests.support.jobs import load, noise, records, report, save

APPLY = "apply", "in", "-o", "out"


@pytest.mark.parametrize("role", ["mask", "pair"])
@pytest.mark.parametrize(("image", "other"), [("a b", "a%20b"), ("a%20b", "a b"), ("a b", "a  b")])
def test_a_companion_may_be_spelled_as_a_label_may(role, image, other):
    save(f"in/{image}.png", noise(8, 8))
    pixels = save(f"others/{other}.png", noise(8, 8, 0, seed=1))
    assert not report(*APPLY, f"--{role}s=others")["warnings"]
    assert np.array_equal(load(f"out/{role}s/{image}.png"), pixels)


def test_a_caption_may_be_spelled_as_a_label_may():
    save("in/forêt.png", noise(8, 8))
    Path("in/for%C3%AAt.txt").write_text("trees")
    assert report(*APPLY, "--captions")["ignored"] == {}
    assert records("out")[0]["caption"] == "trees"


@pytest.mark.parametrize(("mask", "failing"), [("a%20b", ["a b.png"]), ("a  b", ["a b.png", "a%20b.png"])])
def test_no_mask_is_taken_that_two_images_would_fit(mask, failing):
    save("in/a b.png", noise(8, 8))
    save("in/a%20b.png", noise(8, 8, seed=1))
    save(f"masks/{mask}.png", noise(8, 8, 0))
    save("in/c.png", noise(8, 8, seed=2))
    save("masks/c.png", noise(8, 8, 0))
    assert [f["source"] for f in report(*APPLY, "--masks=masks", status=1)["failed"]] == failing


def test_only_the_files_that_nothing_reads_are_ignored():
    save("in/a.png", noise(8, 8))
    Path("in/a.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    Path("in/a.pgw").write_text("1\n0\n0\n-1\n100\n200\n")
    Path("in/README.md").write_text("notes")
    result = report(*APPLY, "--labels=in", "--classes=cat")
    assert (result["objects"]["written"], result["ignored"]) == (1, {"files that are not images": 1})


@pytest.mark.parametrize("images", ["in/*.png", "in/*.pn*", "in/a*", "in/*"])
def test_any_glob_finds_the_world_file_beside_its_images(images):
    save("in/a.png", noise(8, 8))
    Path("in/a.pgw").write_text("2\n0\n0\n-2\n101\n199\n")
    report("apply", images, "-o", "out")
    with rasterio.open("out/images/a.tif") as file:
        assert file.transform == rasterio.Affine(2, 0, 100, 0, -2, 200)


def test_plan_fails_on_a_caption_as_a_run_does():
    save("in/a.png", noise(8, 8))
    Path("in/a.txt").write_bytes(b"caf\xe9")
    Path("p.yaml").write_text("{input: {images: in, captions: true}, output: out}")
    failed = report("plan", "p.yaml", status=1)["failed"]
    assert failed == report("run", "p.yaml", status=1)["failed"]
    assert "is not UTF-8" in failed[0]["error"]


def test_a_later_run_records_the_fill_that_it_padded_masks_with():
    save("in/a.png", noise(8, 8))
    save("masks/a.png", noise(8, 8, 0) % 3)
    report(*APPLY, "--masks=masks")
    report("tile", "out", "-o", "tiles", "--size=16", "--edge=pad", "--set=input.masks.fill=7")
    report("apply", "tiles", "-o", "padded", "--step", "pad: {size: 20}")
    assert load(next(Path("padded/masks").iterdir()))[0, 0] == 7


def test_of_two_world_files_the_one_in_lower_case_counts():
    save("in/a.png", noise(8, 8))
    Path("in/a.PGW").write_text("2\n0\n0\n-2\n501\n199\n")
    Path("in/a.pgw").write_text("2\n0\n0\n-2\n101\n199\n")
    report(*APPLY)
    with rasterio.open("out/images/a.tif") as file:
        assert file.transform.c == 100


@pytest.mark.posix("needs links")
def test_a_label_file_that_is_a_broken_link_fails():
    save("in/a.png", noise(8, 8))
    Path("in/a.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    Path("in/c.txt").symlink_to("gone")
    assert [f["source"] for f in report(*APPLY, "--labels=in", "--classes=cat", status=1)["failed"]] == [
        "c.txt"
    ]


def test_an_ignored_extension_gives_no_image_a_place():
    save("in/a.png", noise(8, 8))
    Path("in/a.pgw").write_text("1\n0\n0\n-1\n10\n10\n")
    report("apply", "in", "-o", "placed")
    report("apply", "in", "-o", "plain", "--ignore=.pgw")
    assert [path.name for path in Path("placed/images").iterdir()] == ["a.tif"]
    assert [path.name for path in Path("plain/images").iterdir()] == ["a.png"]
