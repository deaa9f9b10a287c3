import errno
import hashlib
import io
import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cropctl
from cropctl.core import extras
from cropctl.dataset.formats import writer as writer_module
from cropctl.dataset.formats import writer_for
from cropctl.dataset.formats.writer import ShardSettings
from cropctl.dataset.slots import is_plain_file, read_slot
from cropctl.errors import InputError, PipelineError
from cropctl.storage import open_folder
from tests.support.jobs import ON_WINDOWS
from tests.support.shards import FORMATS, SHAPES, decoded, pixels_of, sample, tree, write_shard

pytestmark = pytest.mark.slow

ROLES = tuple(SHAPES)
KEYS = ["a.v1", "a.v2", "d.1/__x__/näme 猫", "50%2E", "long/" + "é" * 200]
KEYS += [] if ON_WINDOWS else ["latin-\udce9"]  # a job gives the writer a safe name for it there
SETTINGS = ShardSettings(roles=ROLES, classes=["cat", "dog"], extras=["txt", "seg.json"])


def samples(format, keys=KEYS):
    return [
        sample(
            key, i, format, ROLES, {"txt": b"t" * i, "seg.json": b"{}"} if i % 3 else {}, **{"class": i % 2}
        )
        for i, key in enumerate(keys)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
def test_threads_read_every_slot_back_in_any_order(format, tmp_path):
    folder, written = open_folder(str(tmp_path)), samples(format, [*KEYS, *map(str, range(110))])
    lines = json.loads(json.dumps(write_shard(folder, format, written, SETTINGS, "train")))

    def check(i):
        slots = lines[i]["slots"]
        for role in ROLES:
            assert np.array_equal(decoded(read_slot(folder, slots[role])), pixels_of(i, role))
            assert is_plain_file(slots[role]) == (format == "files")
        for extension, data in written[i].extras.items():
            assert format == "npy" or read_slot(folder, slots[f"extras/{extension}"]) == data

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, random.Random(0).sample(range(len(lines)), len(lines))))


@pytest.mark.parametrize("format", FORMATS)
def test_a_picture_in_a_bucket_costs_one_request(format, s3):
    folder = open_folder(s3.bucket() + "/out")
    first, *others = write_shard(folder, format, samples(format, KEYS[:3]), SETTINGS)
    read_slot(folder, first["slots"]["image"])
    s3.requests.clear()
    for i, line in enumerate(others, 1):
        assert np.array_equal(decoded(read_slot(folder, line["slots"]["mask"])), pixels_of(i, "mask"))
    assert len(s3.requests) == len(others)


@pytest.mark.parametrize("format", FORMATS)
def test_payloads_in_files_give_the_same_bytes(format, tmp_path, monkeypatch):
    monkeypatch.setattr(writer_module, "CHUNK_BYTES", 200)
    spilled = samples(format)
    for i, one in enumerate(spilled):
        for role, picture in one.pictures.items():
            (path := tmp_path / f"{role}{i}").write_bytes(picture.payload)
            one.pictures[role] = picture._replace(payload=path)
    lines = write_shard(open_folder(str(tmp_path / "a")), format, samples(format), SETTINGS)
    assert write_shard(open_folder(str(tmp_path / "b")), format, spilled, SETTINGS) == lines
    assert tree(tmp_path / "a") == tree(tmp_path / "b")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


@pytest.mark.parametrize("format", FORMATS)
def test_close_tells_the_size_and_hash_of_each_file(format, tmp_path):
    assert writer_for(format)(tmp_path, "", 0, SETTINGS).close() == {}
    writer = writer_for(format)(tmp_path, "val/", 12, SETTINGS)
    for one in samples(format):
        writer.write(one)
    files = writer.close()
    writer.abandon()
    assert files
    for name, (path, size, sha256) in files.items():
        assert name.startswith("val/" if format == "files" else "val/shard-000012.")
        assert (size, sha256) == (len(data := path.read_bytes()), hashlib.sha256(data).hexdigest())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", FORMATS)
def test_a_full_disk_is_an_os_error(format, tmp_path, monkeypatch):
    class Full(io.FileIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    writer = writer_for(format)(tmp_path, "", 0, SETTINGS)
    monkeypatch.setattr(io, "FileIO", Full)
    with pytest.raises(OSError, match="No space"):
        writer.write(samples(format)[0])
        writer.close()
    writer.abandon()


@pytest.mark.parametrize("format", FORMATS[1:])
@pytest.mark.parametrize("damage", ["cut", "emptied", "changed"])
def test_damage_is_noticed(format, damage, tmp_path):
    [one] = samples(format, ["a"])
    [line] = write_shard(open_folder(str(tmp_path)), format, [one], SETTINGS)
    slot = line["slots"]["image"]
    data = (path := tmp_path / slot["file"]).read_bytes()
    at = data.index(one.pictures["image"].payload[-40:])
    path.write_bytes(
        {"cut": data[:at], "emptied": b"", "changed": data[:at] + b"????" + data[at + 4 :]}[damage]
    )
    with pytest.raises(InputError, match="verify --repair"):
        read_slot(open_folder(str(tmp_path)), slot)


@pytest.mark.parametrize("format", ["parquet", "tfrecord"])
def test_a_missing_extra_names_its_install_command(format, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    with pytest.raises(PipelineError, match=rf'pip install "\.\[{format}\]"'):
        cropctl.run({"input": "in", "output": {"path": "out", "format": format}})
