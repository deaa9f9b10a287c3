"""One picture, patient or clip is in one split."""

import hashlib
import re
import shutil
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from PIL import ImageFilter

import cropctl
from cropctl.sources.splits import copies
from cropctl.storage.local import LocalFolder
from tests.support.jobs import cli, noise, records, report, save, tree, write_tar
from tests.support.photo_sets import dropped, encoded, receipt_lines, scenery, write

SHARES = "--split", "train=0.6,val=0.4"
APPLY = "apply", "in", "-o", "out"


def picture(seed, kind="PNG"):
    return encoded(noise(6, 6, seed=seed), kind)


def distinct(names):
    write("in", {name: picture(seed) for seed, name in enumerate(names)})


def splits(output="out"):
    return {line["source"]: line["split"] for line in records(output)}


def drawn_alone(name):
    """The draw as the manual gives it."""
    digest = hashlib.sha256(f"split\0{0}\0{name.rpartition('.')[0]}".encode()).digest()
    return "train" if int.from_bytes(digest[:8]) / 2**64 < 0.6 else "val"


def splits_by_pixels(output="out"):
    found = defaultdict(set)
    for name, data in tree(output).items():
        if name.endswith(".png"):
            found[data].add(name.partition("/")[0])
    return found


@pytest.mark.parametrize("packing", ["folder", "zip", "tar", "output"])
def test_files_with_the_same_bytes_go_together(packing):
    files = {f"{copy}{n}.png": picture(n) for n in range(12) for copy in "abc"}
    write("in", files)
    images = {"folder": "in", "zip": "in.zip", "tar": "in.tar", "output": "stored"}[packing]
    with zipfile.ZipFile("in.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    write_tar("in.tar", files)
    cli("apply", "in", "-o", "stored", "--format", "webdataset")
    made = report("apply", images, "-o", "out", *SHARES)
    assert splits() == {name: drawn_alone(f"a{name[1:]}") for name in files}
    assert any("same bytes" in choice for choice in made["choices"])


def test_split_by_source_draws_each_image_alone():
    files = {f"clip_frame{n}.png": picture(n // 2) for n in range(20)}
    write("in", files)
    assert report(*APPLY, *SHARES, "--split-by", "source")["choices"] == []
    assert splits() == {name: drawn_alone(name) for name in files}


def test_a_set_with_no_ties_keeps_its_draws():
    names = [f"TCGA-AB-{n:04}-01Z.png" for n in range(6)] + [f"vol{n}_z0001.png" for n in range(6)]
    names += [f"cat_c{n}.png" for n in range(1, 7)] + [f"photo_frame/photo_frame_{n}.png" for n in range(6)]
    distinct(names)
    assert report(*APPLY, *SHARES)["choices"] == []
    assert splits() == {name: drawn_alone(name) for name in names}


def test_only_likely_copies_are_read_whole(monkeypatch):
    for n in range(8):
        save(f"in/{n}.bmp", noise(100, 100, seed=n))  # uncompressed, so all of one size
    shutil.copy("in/0.bmp", "in/copy.bmp")
    near = noise(100, 100, seed=1)
    near[0, 0] ^= 1
    save("in/near.bmp", near)
    Path("p.yaml").write_text("input: in\noutput: {path: out, split: 'train=0.6,val=0.4'}")
    read, whole = LocalFolder.read, []
    monkeypatch.setattr(LocalFolder, "read", lambda self, name: whole.append(name) or read(self, name))
    cli("plan", "p.yaml")
    assert {name for name in whole if name.endswith(".bmp")} == {"0.bmp", "copy.bmp", "1.bmp", "near.bmp"}
    cli("run", "p.yaml")
    assert splits() == {name: drawn_alone(name.replace("copy", "0")) for name in tree("in")}


@pytest.mark.parametrize(
    "name",
    [
        "p{whole}_png.rf.{part:032x}.png",
        "walk{whole}_mp4-{part}_jpg.rf.{part:032x}.png",
        "class{part}/TCGA-CR-739{whole}-01Z-00-DX{part}.png",
        "TCGA_CS_494{whole}_19960909/{part}.png",
        "ct{whole}_z{part:04}.png",
        "patient{whole}/vol_z{part:04}.png",
        "class{part}/case{whole}_slice_{part}.png",
        "clip{whole}_frame{part}.png",
        "video{whole}/frame_{part:06}.png",
        "scene{whole}_s0.5_y{part:05}_x00000.png",
        "class{part}/photo{whole}_c{part}.png",
        "stack{whole}_p{part:04}.png",
    ],
)
def test_names_tie_the_parts_of_one_whole(name):
    wholes = [[name.format(whole=whole, part=part) for part in range(5)] for whole in range(10)]
    distinct(part for parts in wholes for part in parts)
    cli(*APPLY, *SHARES)
    assert splits() == {part: drawn_alone(parts[0]) for parts in wholes for part in parts}


def test_the_image_folder_of_a_tiled_set_is_split_by_its_sources():
    distinct(f"{n}.png" for n in range(8))
    cli("tile", "in", "-o", "tiles", "--size", 3)
    cli("apply", "tiles/images", "-o", "out", *SHARES)
    assert len({(name.partition("_")[0], split) for name, split in splits().items()}) == 8


def test_a_black_slice_does_not_tie_volumes():
    distinct(f"ct_{n}_z{z:04}.png" for n in range(8) for z in (1, 2))
    for n in range(8):
        save(f"in/ct_{n}_z0000.png", np.zeros((6, 6), np.uint8))
    cli(*APPLY, *SHARES)
    assert splits() == {name: drawn_alone(f"{name[:4]}_z0000.png") for name in tree("in")}


def test_a_copy_ties_two_of_the_users_groups():
    distinct(f"{n}/scan.png" for n in range(12))
    for n in range(6):
        shutil.copy(f"in/{n}/scan.png", f"in/{n + 6}/misfiled.png")
    cli(*APPLY, *SHARES, "--split-by", "folder")
    assert all(len(found) == 1 for found in splits_by_pixels().values())
    assert len({(name.partition("/")[0], split) for name, split in splits().items()}) == 12


def test_one_clip_stops_and_gives_the_way_on():
    distinct(f"clip_frame{n}.png" for n in range(9))
    said = cli(*APPLY, *SHARES, status=2).stderr
    assert "clip_frame0.png and clip_frame1.png" in said and not Path("out").exists()
    assert report(*APPLY, *SHARES, *re.search(r"--split-by \w+$", said.strip())[0].split())["samples"] == 9


@pytest.mark.parametrize("flags", [[], ["--stratify", "--classes", "pattern=(png)"]])
def test_an_empty_split_takes_a_group(flags):
    distinct(["a.png", "b.png", "c.png"])
    command = *APPLY, "--split", "train=0.998,val=0.001,test=0.001", *flags
    made = report(*command)
    assert made["splits"] == {"train": 1, "val": 1, "test": 1}
    assert any("`val` empty" in choice for choice in made["choices"])
    assert report(*command)["up_to_date"]


@pytest.mark.parametrize("flags", [[], ["--split", "given"], ["--split", "folders"], SHARES])
def test_the_training_copy_of_a_held_out_image_is_left_out(flags):
    distinct([f"train/{n}.png" for n in range(6)] + ["test/x.png"])
    shutil.copy("in/test/x.png", "in/train/leak.png")
    made = report(*APPLY, *flags)
    assert made["left_out"] == {"images in train with a copy in test": 1}
    assert splits().keys() == tree("in").keys() - {"train/leak.png"}
    assert report(*APPLY, *flags, "--duplicates", "keep", "--overwrite")["samples"] == 8


def test_a_rerun_follows_a_copy_that_comes_and_goes():
    distinct(["train/a.png", "train/b.png", "val/c.png"])
    cli(*APPLY)
    shutil.copy("in/train/a.png", "in/val/d.png")
    cli(*APPLY)
    assert all(len(found) == 1 for found in splits_by_pixels().values()) and len(splits()) == 3
    Path("in/val/d.png").unlink()
    cli(*APPLY)
    assert splits().keys() == tree("in").keys()


def test_a_split_that_is_all_copies_stops():
    write("in", {f"{split}/{n}.png": picture(n) for split in ("train", "val") for n in range(3)})
    said = cli(*APPLY, status=2).stderr
    assert said.strip().endswith("--duplicates keep") and not Path("out").exists()
    assert report(*APPLY, "--duplicates", "keep")["splits"] == {"train": 3, "val": 3}
    described = report("inspect", "in", "--duplicates")
    assert (described["images"], described["duplicates"]["across_splits"]) == (6, 3)


def test_drop_keeps_the_held_out_copy_though_it_is_smaller():
    photo = scenery(0)
    files = {"train/a.png": photo, "train/b.png": scenery(1), "val/c.png": photo.reduce(2)}
    write("in", {name: encoded(image, "PNG") for name, image in files.items()})
    cli(*APPLY, "--duplicates", "drop")
    assert splits() == {"train/b.png": "train", "val/c.png": "val"}
    assert [line["duplicate_of"] for line in receipt_lines("out") if "dropped" in line] == ["c"]


def test_drop_prefers_the_copy_with_a_caption():
    photo = scenery(0)
    write("in", {"large.jpg": encoded(photo), "small.jpg": encoded(photo.reduce(2)), "small.txt": "a field"})
    cli(*APPLY, "--duplicates", "drop", "--captions")
    assert [(line["key"], line["caption"]) for line in records("out")] == [("small", "a field")]


def test_drop_keeps_the_best_copy_that_passes_the_filter():
    sharp = scenery(0, 128, 128).filter(ImageFilter.UnsharpMask(1, 400, 0))
    files = {"sharp.png": sharp, "twin.png": sharp, "enlarged.png": sharp.resize((768, 768))}
    write("in", {name: encoded(image, "PNG") for name, image in files.items()})
    gray = np.asarray(sharp.convert("L"), float)
    laplacian = gray[2:, 1:-1] + gray[:-2, 1:-1] + gray[1:-1, 2:] + gray[1:-1, :-2] - 4 * gray[1:-1, 1:-1]
    pipeline = {
        "input": {"images": "in", "duplicates": "drop"},
        "steps": [{"filter": {"min_sharpness": float(laplacian.var() / 2)}}],
        "output": "out",
    }
    assert cropctl.run(pipeline).samples == 1
    assert dropped("out") == {"enlarged": "duplicate", "twin": "duplicate"}
    Path("in/notes.txt").write_text("so that the inputs are looked at again")
    assert cropctl.run(pipeline).shards_written == 0


def test_drop_leaves_out_copies_whose_classes_differ():
    names = {"cat/a": 0, "dog/b": 0, "cat/c": 1, "cat/d": 1, "dog/e": 2}
    write("in", {f"{name}.jpg": encoded(scenery(seed)) for name, seed in names.items()})
    made = report(*APPLY, "--classes", "folders", "--duplicates", "drop", "--strict")
    assert made["left_out"] == {"copies whose classes differ": 2}
    assert [line["key"] for line in records("out")] == ["cat/c", "dog/e"]


def test_one_image_cannot_fill_two_splits():
    distinct(["a.png"])
    assert "add images or leave `split` out" in cli(*APPLY, *SHARES, status=2).stderr


def test_a_buckets_etags_spare_most_downloads(s3, monkeypatch):
    files = {f"{n:02}.bmp": picture(n, "BMP") for n in range(12)} | {"copy.bmp": picture(0, "BMP")}
    bucket = s3.bucket(files)
    read, whole = copies.read_bytes, set()
    monkeypatch.setattr(copies, "read_bytes", lambda folder, ref: whole.add(ref.name) or read(folder, ref))
    monkeypatch.delattr(copies, "_middle")
    cli("apply", bucket, "-o", "out", *SHARES)
    assert splits() == {name: drawn_alone(name.replace("copy", "00")) for name in files}
    assert whole == {"00.bmp", "copy.bmp"}


def test_copies_in_parquet_files_of_two_splits():
    import pyarrow as pa
    import pyarrow.parquet as pq

    Path("in").mkdir()
    for split, seeds in {"train": (0, 1, 2), "test": (3, 1)}.items():
        cells = [{"bytes": picture(seed), "path": f"{row}.png"} for row, seed in enumerate(seeds)]
        pq.write_table(pa.table({"image": cells}), f"in/{split}-00000-of-00001.parquet")
    assert report(*APPLY)["splits"] == {"train": 2, "test": 2}
    assert [len(found) for found in splits_by_pixels().values()] == [1] * 4


def test_drop_keeps_the_copy_that_has_labels():
    photo = scenery(0)
    write("in", {"large.jpg": encoded(photo), "small.jpg": encoded(photo.reduce(2))})
    write("labels", {"small.txt": "0 .5 .5 .2 .2", "classes.txt": "cat"})
    cli(*APPLY, "--duplicates", "drop", "--labels", "labels")
    assert [(line["key"], len(line["objects"])) for line in records("out")] == [("small", 1)]
