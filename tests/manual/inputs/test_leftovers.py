"""What lies among the inputs is read, or stops the job, or fails. It is never lost in passing."""

import io
import json
import shlex
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.jobs import cli, load, noise, photos, records, report, save, tree, write_tar
from tests.support.photo_sets import encoded, write

APPLY = ["apply", "in", "-o", "out"]
GLOB = ["apply", "in/*", "-o", "out"]  # in which no layout is recognised
CROP = [*APPLY, "--step", "crop: {size: 10}"]
PNG = encoded(noise(20, 30, seed=9), "PNG")


@pytest.fixture
def images():
    return photos(Path("in"), 3)


def stop(*command):
    """The message, and the flags that it ends with. Nothing may have been written."""
    message = cli(*command, status=2).stderr
    assert not Path("out").exists()
    return message, shlex.split(message.rpartition("add ")[2])


def errors(*command):
    return [failure["error"] for failure in report(*command, status=1)["failed"]]


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def write_parquet(path, *rows):
    Path(path).parent.mkdir(exist_ok=True)
    pq.write_table(pa.Table.from_pylist(list(rows)), path)


@pytest.mark.parametrize(
    ("name", "reading"),
    [("{}.txt", "--captions"), ("{}.png.txt", "--captions"), ("{}.caption", "--caption-extension .caption")],
)
def test_captions_are_read_or_ignored(images, name, reading):
    write("in", {name.format(key): f"photo {key}" for key in images})
    message, flags = stop(*GLOB)
    assert f"with {reading}," in message and flags == ["--ignore", "captions"]
    for command in (GLOB, APPLY):
        assert report(*command, *flags, "--overwrite")["left_out"] == {"text files beside images": 3}
    for command in ([*GLOB, *reading.split()], APPLY):
        cli(*command, "--overwrite")
        assert Path("out/images/01.txt").read_text() == "photo 01"


def test_plan_stops_too_and_inspect_describes(images):
    write("in", {"00.txt": "a photo", "p.yaml": json.dumps({"input": "*", "steps": [], "output": "../out"})})
    assert stop("plan", "in/p.yaml")[1] == ["--ignore", "captions"]
    assert report("inspect", "in/*")["choices"] == ["a run would stop without --ignore captions"]


def test_a_stray_note_is_counted():
    photos(Path("in"), 25, (2, 2))
    write("in", {"07.txt": "this one is blurred", "metadata.csv": "camera,lens\nx,y\n"})
    assert report(*APPLY)["left_out"] == {"text files beside images": 1}


def test_yolo_files_are_not_taken_for_captions(images):
    write("in", {f"{key}.txt": "0 0.5 0.5 0.2 0.2\n" for key in images})
    message, flags = stop(*GLOB)
    assert "--labels in," in message and report(*GLOB, *flags)["samples"] == 3
    result = report(*APPLY, "--overwrite")
    assert (result["objects"]["read"], result["left_out"]) == (3, {})


def test_a_metadata_file_is_read_or_ignored(images):
    rows = [json.dumps({"file_name": f"{key}.png", "text": key, "year": 1999}) for key in images]
    write("in", {"metadata.jsonl": "\n".join(rows)})
    message, flags = stop(*GLOB)
    assert "--table in/metadata.jsonl," in message and report(*GLOB, *flags)["samples"] == 3
    table = [*APPLY, "--table", "in/metadata.jsonl", "--overwrite"]
    for word, details in {"year": {"caption"}, "captions": {"columns"}}.items():
        cli(*table, "--ignore", word)
        assert all(line.keys() & {"caption", "columns"} == details for line in records("out"))
    assert "contradicts" in cli(*table, "--ignore", "table", status=2).stderr


@pytest.mark.parametrize("name", ["more.zip", "more.tar", "more.parquet", "more.tar.gz", "more.NPZ"])
def test_an_archive_that_may_hold_images_stops(images, name):
    write("in", {name: zipped({"new.png": PNG})})
    if name == "more.tar":
        write_tar("in/more.tar", {"new.png": PNG})
    if name == "more.parquet":
        write_parquet("in/more.parquet", {"image": PNG})
    message, flags = stop(*APPLY)
    assert f"in/{name} lies among" in message and report(*APPLY, *flags)["samples"] == 3


def test_a_download_that_was_unpacked_in_place_runs():
    photos(Path("in/val2017"), 3)
    write("in", {"archive.zip": zipped(tree("in")), "notes.zip": zipped({"a.json": "{}"}), "a.csv.gz": "x"})
    shutil.make_archive("val2017", "gztar", "in", "val2017")
    Path("val2017.tar.gz").rename("in/val2017.tar.gz")
    write_parquet("in/sizes.parquet", {"width": 30})
    result = report(*APPLY)
    assert (result["samples"], result["left_out"]) == (3, {"archives that hold no further images": 4})
    assert result["ignored"]["tars beside image files"] == 1


def test_a_teaser_does_not_stand_in_for_the_shards():
    write_tar("in/0.tar", {"a.png": PNG, "b.png": PNG})
    save("in/teaser.jpg", noise(8, 8))
    stop(*APPLY)
    assert report(*APPLY, "--ignore", ".jpg")["samples"] == 2


def test_all_stops_come_in_one_message(images):
    write("in", {"00.txt": "a photo", "more.7z": "x"})
    save("in/01.pgm", depth := noise(20, 30, 0))
    _, flags = stop(*GLOB)
    assert flags == ["--ignore", ".7z", "--ignore", ".pgm", "--ignore", "captions"]
    cli(*GLOB, *flags)
    assert np.array_equal(load("out/images/01.png"), images["01"])
    cli("apply", "in", "-o", "other", "--ignore", ".7z,.png")
    assert np.array_equal(load("other/images/01.png"), depth)


@pytest.mark.parametrize(("word", "nearest"), [("caption", "captions"), ("zip", ".zip"), ("yaer", "year")])
def test_a_word_that_names_nothing_is_an_error(images, word, nearest):
    write("in", {"more.zip": "x", "t.csv": "file_name,year\n00.png,1999\n"})
    assert f"did you mean `{nearest}`?" in stop(*APPLY, "--table", "in/t.csv", "--ignore", word)[0]


@pytest.mark.parametrize(
    ("name", "format"),
    [("a.dcm", "DICOM"), ("b/a.nrrd", "NRRD"), ("a.EXR", "EXR"), ("a.zarr/0/0", "Zarr")],
)
def test_an_image_that_is_not_read_is_a_bad_input(images, name, format):
    write("in", {name: "x", "00.cr2": "the raw twin of a photo"})
    (error,) = errors(*APPLY)
    assert f"{format}, which cropctl does not read" in error and not Path("out/manifest.json").exists()
    assert report(*APPLY, "--on-error", "skip")["left_out"] == {"files in image formats that are not read": 1}
    assert report(*APPLY, *error.rpartition("add ")[2].split(), "--overwrite")["samples"] == 3


@pytest.mark.posix("it makes symbolic links")
@pytest.mark.parametrize("folder", ["in", "masks"])
def test_a_link_that_leads_nowhere_is_a_bad_input(images, folder):
    shutil.copytree("in", "masks")
    Path(folder, "more").symlink_to("unmounted")
    (error,) = errors("apply", "in", "--pairs", "masks", "-o", "out")
    assert error.startswith(f"{folder}/more is a link that leads nowhere")


def test_a_tars_sample_without_an_image_is_a_bad_input():
    members = {
        "a.png": PNG,
        "a.txt": b"a",
        "b.txt": b"b",
        "c.dcm": b"x",
        "README.txt": b"x",
        "stats.csv": b"x",
    }
    write_tar("in/0.tar", members)
    lost, unread = errors(*APPLY)
    assert lost.startswith("b in in/0.tar has no image") and unread.startswith("c in in/0.tar is DICOM")
    assert report(*APPLY, "--on-error", "skip")["samples"] == 1


@pytest.mark.parametrize("through_output", [False, True])
def test_a_further_picture_stops_steps_that_move_pixels(through_output):
    left = noise(20, 30)
    np.save(embedding := io.BytesIO(), np.ones(8))
    write_tar("in/0.tar", {"a.left.png": left, "a.right.png": PNG, "a.npy": embedding.getvalue()})
    cli("apply", "in", "-o", "whole", "--step", "convert: {color: rgb}")
    assert Path("whole/extras/a.right.png").read_bytes() == PNG
    command = ["apply", "whole" if through_output else "in", *CROP[2:]]
    _, flags = stop(*command)
    assert flags == ["--ignore", "right.png"]
    cli(*command, *flags)
    assert np.array_equal(load("out/images/a.png"), left[:10, :10]) and list(tree("out/extras")) == ["a.npy"]


def test_columns_that_cannot_follow_are_named():
    row = {"image": PNG, "depth map": PNG, "frames": [PNG], "objects": {"poly": [[1, 2, 3, 4]]}, "year": 1999}
    write_parquet("in/a.parquet", row)
    assert stop(*APPLY)[1] == ["--ignore", "frames"]
    _, flags = stop(*CROP)
    assert flags[1::2] == ["depth map", "frames", "objects"]
    cli(*CROP, *flags)
    assert records("out")[0]["columns"] == {"year": 1999} and not Path("out/extras").exists()


def test_a_tables_coordinates_stop_too(images):
    write(".", {"t.csv": 'file_name,bbox,objects\n00.png,"[1, 2, 3, 4]",2\n'})
    _, flags = stop(*CROP, "--table", "t.csv")
    cli(*CROP, "--table", "t.csv", *flags)
    assert records("out")[0]["columns"] == {"objects": "2"}


def test_arrays_keep_a_tars_other_members():
    write_tar("in/0.tar", {"a.png": PNG, "a.txt": b"a photo", "a.json": b"{}", "a.cls": b"3"})
    cli(*APPLY, "--format", "npy")
    with tarfile.open("out/shard-000000.extras.tar") as tar:
        assert {m.name: tar.extractfile(m).read() for m in tar} == {"a.json": b"{}"}
    cli("verify", "out")
    cli("apply", "out", "-o", "again")
    assert Path("again/images/a.txt").read_text() == "a photo" and records("again")[0]["class"] == 3


def test_kept_files_of_several_codecs_are_one_column(load_dataset):
    files = {"a.jpg": encoded(noise(20, 30)), "b.png": PNG, "c.bmp": encoded(noise(20, 30), "BMP")}
    write("in", files)
    cli(*APPLY, "--encode", "keep", "--format", "webdataset", "--strict")
    with tarfile.open("out/shard-000000.tar") as tar:
        assert [tar.extractfile(f"{key}.jpg").read() for key in "abc"] == list(files.values())
    loaded = {row["__key__"]: np.asarray(row["jpg"]) for row in load_dataset("out")["train"]}
    assert all(np.array_equal(loaded[name[0]], load(f"in/{name}")) for name in files)
    cli("apply", "out", "-o", "back", "--encode", "keep")
    assert tree("back/images") == files


def test_the_pasted_flags_go_on_in_an_output_that_exists(images):
    cli(*GLOB)
    write("in", {"00.txt": "a photo", "more.7z": "x"})
    flags = cli(*GLOB, status=2).stderr.rpartition("add ")[2].split()
    assert report(*GLOB, *flags)["shards_written"] == 0
    assert report(*GLOB, *flags)["left_out"] == {"text files beside images": 1}
    cli("verify", "out")
