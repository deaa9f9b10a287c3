"""Each format, read by the library that trainers read it with."""

import json
import sys
import tarfile

import numpy as np
import pyarrow.parquet as pq
import pytest
import webdataset
from hypothesis import example, given
from hypothesis import strategies as st

from cropctl.dataset.formats import parquet, tfrecord, writer_for
from cropctl.dataset.formats.webdataset import header, unescape
from cropctl.dataset.formats.writer import EncodedSample, PictureToStore, ShardSettings
from cropctl.dataset.slots import read_slot
from cropctl.errors import OutputError
from cropctl.storage import open_folder
from tests.support.shards import (
    SHAPES,
    decoded,
    encoded,
    pixels_of,
    read_tfrecord,
    sample,
    write_dataset,
    write_shard,
)

ROLES = tuple(SHAPES)
KEYS = ["a.v1", "a.v2", ".hidden", "__x__/__y", "d.1/näme 猫", "50%2E", "long/" + "n" * 200, "a\nb.c/d"]
OBJECTS = [
    {"category": 1, "box": [2, 3, 6, 6], "polygons": [[2, 3, 6, 3, 6, 6.0]], "cut": True},
    {"category": 0, "box": [0.5, 0, 4, 1.5], "keypoints": [[1, 1.5, 2]], "crowd": True, "area": 2.5},
]


@pytest.fixture
def out(tmp_path):
    return open_folder(str(tmp_path / "out"))


@given(st.text(st.characters(min_codepoint=1), max_size=120), st.integers(0, 2**35))
@example("n" * 100, 8**11 - 1)
@example("n" * 101, 0)
@example("n", 8**11)
def test_tar_headers_are_tarfiles(name, size):
    name = name.encode(errors="replace").decode()
    member = tarfile.TarInfo(name)
    member.size = size
    assert header(name, size) == member.tobuf(tarfile.PAX_FORMAT, "utf-8")


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_webdataset_keeps_awkward_keys_apart(out):
    written = [sample(key, i, roles=ROLES, **{"class": i}) for i, key in enumerate(KEYS)]
    write_shard(out, "webdataset", written, ShardSettings(roles=ROLES))
    read = list(
        webdataset.WebDataset(f"file:{out.location}/shard-000000.tar", shardshuffle=False).decode("rgb8")
    )
    assert [unescape(one["__key__"]) for one in read] == KEYS
    for i, one in enumerate(read):
        assert (one["cls"], one["json"]) == (i, written[i].record)
        assert np.array_equal(one["png"], pixels_of(i))
        assert np.array_equal(one["pair.png"], pixels_of(i, "pair"))
        assert np.array_equal(one["mask.png"][..., :1], pixels_of(i, "mask"))


def test_a_member_that_is_passed_through_takes_no_pictures_name(out):
    write_shard(
        out, "webdataset", [sample("a", 0, extras={"png": b"theirs", "json": b"[]"})], ShardSettings()
    )
    with tarfile.open(f"{out.location}/shard-000000.tar") as tar:
        assert tar.getnames() == ["a.png", "a.source.png", "a.json"]
        assert tar.extractfile("a.json").read() == b"[]"


@pytest.mark.parametrize("format", ["files", "webdataset", "parquet"])
def test_datasets_finds_splits_pictures_and_classes(format, out, load_dataset):
    def samples(keys):  # objects begin after the five samples from which a schema would be inferred
        return [
            sample(key, i, roles=ROLES, objects=OBJECTS * (i > 5), **{"class": i % 2})
            for i, key in enumerate(keys)
        ]

    splits = {"train": samples(KEYS[:-1]), "hold-out[1]": samples(["b"])}
    write_dataset(
        out, format, splits, ShardSettings(roles=ROLES, classes=["no", "010"], object_classes=["x", "y"])
    )
    dataset = load_dataset(out.location)
    assert dataset.num_rows == {"train": 7, "hold_out_1_": 1}
    *pictures, label = ["png", "mask.png", "pair.png", "cls"] if format == "webdataset" else [*ROLES, "label"]
    assert dataset["train"].features[label].names == ["no", "010"]
    for i, row in enumerate(dataset["train"]):
        assert row[label] == i % 2
        for role, column in zip(ROLES, pictures, strict=True):
            assert np.array_equal(decoded(row[column]), pixels_of(i, role))
    if format == "webdataset":
        assert row["json"]["objects"] == OBJECTS


def test_datasets_takes_no_folder_for_a_class(out, load_dataset):
    write_dataset(out, "files", {None: [sample("a/1", 0), sample("b/1", 1)]}, ShardSettings())
    dataset = load_dataset(out.location)
    assert (dataset.num_rows, dataset.column_names) == ({"train": 2}, {"train": ["image"]})


def test_datasets_reads_arrays_in_tars(out, load_dataset):
    pixels = pixels_of(0).astype(np.uint16) * 257
    one = EncodedSample("a", {"image": encoded(pixels, ".npy")}, {"key": "a"}, {"txt": b"a cat"})
    write_dataset(out, "webdataset", {None: [one]}, ShardSettings())
    [row] = load_dataset(out.location, split="train")
    assert (row["npy"], row["txt"]) == (pixels.tolist(), "a cat")


def test_parquet_objects_stream_with_their_class_names(out, load_dataset):
    written = [sample("a", 0, objects=[]), sample("b", 1, objects=OBJECTS, extras={"txt": b"hi"})]
    write_dataset(out, "parquet", {None: written}, ShardSettings(object_classes=["x", "x"], extras=["txt"]))
    dataset = load_dataset(out.location, split="train", streaming=True)
    assert dataset.features["objects"]["category"].feature.names == ["x", "x_1"]
    empty, full = dataset
    assert not any(empty["objects"].values())
    assert full["objects"] == {
        "category": [1, 0],
        "bbox": [[2, 3, 4, 3], [0.5, 0, 3.5, 1.5]],
        "area": [6, 2.5],
        "iscrowd": [False, True],
        "segmentation": [[[2, 3, 6, 3, 6, 6]], []],
        "keypoints": [[], [[1, 1.5, 2]]],
    }
    assert (full["key"], full["extras"], json.loads(full["record"])) == (
        "b",
        {"txt": b"hi"},
        written[1].record,
    )


def test_parquet_row_groups_are_bounded_in_bytes(out, monkeypatch):
    monkeypatch.setattr(parquet, "GROUP_BYTES", 4 << 20)
    picture, rng = encoded(pixels_of(0)), np.random.default_rng(0)
    written = [
        EncodedSample("a", {"image": picture._replace(payload=rng.bytes(1_500_000))}, {}, {})
        for _ in range(7)
    ]
    lines = write_shard(out, "parquet", written, ShardSettings())
    footer = pq.read_metadata(f"{out.location}/shard-000000.parquet")
    assert [footer.row_group(i).num_rows for i in range(footer.num_row_groups)] == [3, 3, 1]
    for one, line in zip(written, lines, strict=True):
        assert read_slot(out, line["slots"]["image"]) == one.pictures["image"].payload


@pytest.mark.parametrize(("format", "module"), [("parquet", parquet), ("tfrecord", tfrecord)])
def test_a_sample_too_large_for_its_format(format, module, out, monkeypatch):
    monkeypatch.setattr(module, "MAX_SAMPLE_BYTES", 10)
    with pytest.raises(OutputError, match=r"^a takes .* add a `tile`"):
        write_shard(out, format, [sample("a", 0)], ShardSettings())


@pytest.mark.parametrize(("format", "codec"), [("files", "tiff"), ("parquet", "tiff"), ("webdataset", "npy")])
def test_the_codec_of_a_picture_that_is_too_large_for_png(format, codec):
    picture = PictureToStore((6, 8, 3), np.dtype("u1"), False, False, False, is_too_large_for_png=True)
    assert writer_for(format).choose_codec("auto", picture) == codec


def test_a_plain_sample_goes_into_a_tar_in_few_calls(tmp_path):
    writer = writer_for("webdataset")(tmp_path, "", 0, ShardSettings())
    plain = sample("a", 0)
    writer.write(plain)  # the first opens the tar
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        writer.write(plain)
    finally:
        sys.setprofile(None)
    writer.abandon()
    assert events.count("call") <= 12


def test_numpy_reads_the_stacks(out):
    written = [sample(str(i), i, "npy", ROLES, **{"class": i or None}) for i in range(12)]
    write_shard(out, "npy", written, ShardSettings(roles=ROLES))
    for role, suffix in zip(ROLES, ["", ".mask", ".pair"], strict=True):
        stack = np.load(f"{out.location}/shard-000000{suffix}.npy", mmap_mode="r")
        assert np.array_equal(stack, [pixels_of(i, role) for i in range(12)])
    assert np.load(f"{out.location}/shard-000000.cls.npy").tolist() == [-1, *range(1, 12)]


@pytest.mark.parametrize("format", ["npy", "files", "webdataset"])
def test_planar_arrays_are_read_back_with_channels_last(format, out):
    pixels = pixels_of(0).astype(np.float16)
    picture = encoded(pixels.transpose(2, 0, 1), ".npy")._replace(shape=pixels.shape)
    [line] = write_shard(out, format, [EncodedSample("a", {"image": picture}, {}, {})], ShardSettings())
    assert np.array_equal(decoded(read_slot(out, line["slots"]["image"] | {"layout": "chw"})), pixels)


def test_a_stack_takes_one_shape(out):
    other = EncodedSample("b", {"image": encoded(pixels_of(0).reshape(8, 6, 3), ".npy")}, {}, {})
    with pytest.raises(OutputError, match="changed its shape"):
        write_shard(out, "npy", [sample("a", 0, "npy"), other], ShardSettings())


def test_the_tests_read_what_tensorflow_writes():
    written = bytes.fromhex(
        "440000000000000043592e9a0a420a0d0a016212080a060a000a0278790a110a0166120c120a0a080000003f00"
        "0000c00a150a016912101a0e0a0cac02ffffffffffffffffff010a070a016e12021a00e859eca3"
    )
    assert list(read_tfrecord(written)) == [{"b": [b"", b"xy"], "f": [0.5, -2], "i": [300, -1], "n": []}]


def test_tfrecord_has_the_usual_keys(out):
    one = sample("a/b", 0, roles=ROLES, objects=OBJECTS, extras={"txt": b"hi"}, **{"class": 1})
    settings = ShardSettings(roles=ROLES, classes=["cat", "dög"], object_classes=["x", 'a "y"'])
    write_dataset(out, "tfrecord", {None: [one, sample("c", 1, objects=[])]}, settings)
    full, empty = read_tfrecord(out.read("shard-000000.tfrecord"))
    assert json.loads(*full.pop("cropctl/record")) == one.record
    assert {key.removeprefix("image/"): values for key, values in full.items()} == {
        "encoded": [one.pictures["image"].payload],
        "segmentation/class/encoded": [one.pictures["mask"].payload],
        "pair/encoded": [one.pictures["pair"].payload],
        **{f"{prefix}format": [b"png"] for prefix in ("", "segmentation/class/", "pair/")},
        "height": [6],
        "width": [8],
        "channels": [3],
        "source_id": [b"a/b"],
        "filename": [b"a/b.png"],
        "pair/height": [12],
        "pair/width": [16],
        "pair/channels": [3],
        "extras/txt": [b"hi"],
        "class/label": [1],
        "class/text": ["dög".encode()],
        "object/bbox/xmin": [0.25, 0.0625],
        "object/bbox/xmax": [0.75, 0.5],
        "object/bbox/ymin": [0.5, 0],
        "object/bbox/ymax": [1, 0.25],
        "object/class/label": [2, 1],
        "object/class/text": [b'a "y"', b"x"],
        "object/area": [6, 2.5],
        "object/is_crowd": [0, 1],
        "object/difficult": [0, 0],
        "object/truncated": [1, 0],
        "object/keypoint/x": [0.125],
        "object/keypoint/y": [0.25],
        "object/keypoint/visibility": [2],
        "object/keypoint/num": [0, 1],
    }
    assert empty["image/object/bbox/xmin"] == empty["image/object/class/text"] == []
    assert out.read("label_map.pbtxt") == b'item { id: 1 name: "x" }\nitem { id: 2 name: "a \\"y\\"" }\n'
