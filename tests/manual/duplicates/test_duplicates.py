import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from benchmarks.photo_sets import EDITS
from cropctl.sources import duplicate_groups
from cropctl.sources.fingerprints import THUMBNAIL_BYTES
from cropctl.sources.near_copies import group_thumbnails
from tests.support.jobs import cli, noise, records, report, save
from tests.support.photo_sets import dropped, encoded, receipt_lines, scenery, write


def groups_in(path, *flags):
    return [
        group["images"] for group in report("inspect", path, "--duplicates", *flags)["duplicates"]["groups"]
    ]


def test_copies_of_every_kind_are_one_group():
    photo, tags = scenery(0, 600, 803), Image.Exif()
    tags[274] = 6
    files = {
        "b.png": encoded(photo, "PNG"),
        "half.png": encoded(photo.resize((401, 300)), "PNG"),
        "c_poor.jpg": encoded(photo, quality=40),
        "d_turned.jpg": encoded(photo.transpose(Image.Transpose.ROTATE_90), exif=tags),
        "e_alpha.webp": encoded(photo.convert("RGBA"), "WEBP"),
    }
    write("in", files | {"other.jpg": encoded(scenery(1)), "gray.jpg": encoded(photo.convert("L"))})
    assert groups_in("in") == [["b.png", "c_poor.jpg", "d_turned.jpg", "e_alpha.webp", "half.png"]]


def test_flat_and_nearly_blank_images_stay_apart():
    for n in range(6):
        save(f"in/flat{n}.png", np.full((50 + n, 50, 3), 255 - n, np.uint8))
        page = Image.new("L", (200, 200), 255)
        ImageDraw.Draw(page).text((40, 80), f"page {n}", fill=0, font_size=30)
        save(f"in/page{n}.png", page)
        icon = np.zeros((64, 64, 4), np.uint8)
        icon[..., 3] = np.asarray(scenery(n, 64, 64))[..., 0]
        save(f"in/icon{n}.png", icon)
    write("in", {"same.png": Path("in/flat0.png").read_bytes()})
    assert groups_in("in") == [["flat0.png", "same.png"]]


def test_planted_copies_of_real_photos(corpus):
    photos = sorted((corpus / "data/coco/images").rglob("*.jpg"))[::4]
    for path in photos:
        photo = Image.open(path)
        half = photo.resize((photo.width // 2, photo.height // 2))
        copies = {"a.jpg": path.read_bytes(), "b.jpg": encoded(half), "c.jpg": encoded(photo, quality=40)}
        write(f"in/{path.stem}", copies | {"d.png": encoded(photo, "PNG", compress_level=1)})
    expected = [{f"{path.stem}/{name}" for name in ("a.jpg", "b.jpg", "c.jpg", "d.png")} for path in photos]
    assert sorted(map(set, groups_in("in")), key=min) == sorted(expected, key=min)


@pytest.mark.parametrize("edit", EDITS)
def test_edited_copies_of_real_photos(corpus, edit):
    photos = sorted((corpus / "data/coco/images/train2017").glob("*.jpg"))[::3]
    for path in photos:
        edited = EDITS[edit](Image.open(path).convert("RGB"))
        write(f"in/{path.stem}", {"a.jpg": path.read_bytes(), "b.jpg": encoded(edited, quality=85)})
    groups = groups_in("in")
    assert all(len({Path(image).parent for image in group}) == 1 for group in groups)
    assert len(groups) >= 0.8 * len(photos)


def test_a_thing_that_moves_is_no_watermark():
    for n, left in enumerate([60, 200]):
        frame = scenery(0, 300, 400)
        frame.paste("black", (left, 120, left + 50, 180))
        write("in", {f"{n}.jpg": encoded(frame)})
    assert groups_in("in") == []


def test_groups_that_cross_splits_and_classes():
    names = {"train/cat/a": 0, "val/cat/b": 0, "train/cat/c": 1, "train/dog/d": 1, "val/dog/e": 2}
    write("in", {f"{name}.jpg": encoded(scenery(seed)) for name, seed in names.items()})
    found = report("inspect", "in", "--duplicates")["duplicates"]
    assert (found["surplus"], found["across_splits"], found["across_classes"]) == (2, 1, 1)
    assert "train/cat/a.jpg, val/cat/b.jpg (splits train, val)" in cli("inspect", "in", "--duplicates").stdout


def test_drop_keeps_the_largest_and_names_the_others():
    photo = scenery(0)
    write("in", {"a.png": encoded(photo.reduce(2), "PNG"), "b.jpg": encoded(photo), "c.jpg": encoded(photo)})
    command = "tile", "in", "-o", "out", "--size", 64, "--duplicates", "drop"
    assert report(*command)["dropped"] == {"duplicate": 2} and {r["source"] for r in records("out")} == {
        "b.jpg"
    }
    assert [line.get("duplicate_of") for line in receipt_lines("out") if "dropped" in line] == ["b", "b"]
    assert report("untile", "out", "-o", "whole")["samples"] == 1
    Path("in/b.jpg").unlink()
    cli(*command)
    assert dropped("out") == {"a": "duplicate"} and {r["source"] for r in records("out")} == {"c.jpg"}


@pytest.mark.parametrize("flags", [[], ["--stratify", "--classes", "pattern=(x)"]])
def test_split_by_duplicates_keeps_each_group_on_one_side(flags):
    write("in", {f"x{q}-{n}.jpg": encoded(scenery(n), quality=q) for n in range(20) for q in (60, 75, 90)})
    cli("apply", "in", "-o", "out", "--split", "train=0.5,val=0.5", "--split-by", "duplicates", *flags)
    assert len({(line["key"].partition("-")[2], line["split"]) for line in records("out")}) == 20


def test_fingerprints_are_kept_and_plan_decodes_nothing(monkeypatch):
    write("in", {f"{name}.jpg": encoded(scenery(n // 2)) for n, name in enumerate("abc")})
    Path("p.yaml").write_text(json.dumps({"input": {"images": "in", "duplicates": "drop"}, "output": "out"}))
    hashed, make = [], duplicate_groups.fingerprint_of
    monkeypatch.setattr(
        duplicate_groups, "fingerprint_of", lambda file, limit: hashed.append(file.name) or make(file, limit)
    )
    assert "whether 3 images are duplicates" in cli("plan", "p.yaml").stdout and not hashed
    cli("inspect", "in", "--duplicates")
    planned = report("plan", "p.yaml")
    assert (planned["samples"], planned["upper_bound"], planned["dropped"]) == (2, False, {"duplicate": 1})
    write("in", {"b.jpg": encoded(scenery(7))})
    assert report("run", "p.yaml")["samples"] == 3 and hashed[3:] == ["in/b.jpg"]
    cli("run", "p.yaml", "--rebuild")
    assert len(hashed) == 7


def test_a_cache_that_cannot_be_used_changes_nothing(monkeypatch):
    write(".", {"in/a.jpg": encoded(scenery(0)), "in/b.jpg": encoded(scenery(0)), "file": "x"})
    write("damaged", {"cropctl/fingerprints-1.sqlite": "no database"})
    for cache in "file", "damaged":
        monkeypatch.setenv("XDG_CACHE_HOME", cache)
        assert groups_in("in") == [["a.jpg", "b.jpg"]]


def test_matching_finds_planted_groups_among_many():
    rng = np.random.default_rng(0)
    originals = noise(3000, THUMBNAIL_BYTES, 0).clip(2, 253)
    chosen = np.concatenate([np.arange(3000), rng.integers(0, 3000, 1000), np.zeros(500, int)])
    thumbnails = originals[chosen] + rng.integers(-1, 2, (len(chosen), THUMBNAIL_BYTES))
    assert np.array_equal(group_thumbnails(thumbnails.astype(np.uint8)), chosen)
