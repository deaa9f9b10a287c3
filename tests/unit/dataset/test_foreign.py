import gzip
import io
import tarfile

import pytest
import webdataset

from cropctl.dataset.formats.webdataset import list_tar
from cropctl.dataset.formats.writer import ShardSettings
from cropctl.dataset.slots import read_slot
from cropctl.errors import InputError
from cropctl.storage import open_folder
from tests.support.shards import sample, write_shard


def tar_of(*names):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = len(name)
            tar.addfile(member, io.BytesIO(name.encode()))
    return file.getvalue()


def contents(folder, name="a.tar"):
    return {
        key: {extension: read_slot(folder, slot) for extension, slot in members.items()}
        for key, members in list_tar(folder, name).items()
    }


def test_what_webdataset_wrote_is_read_from_a_bucket(s3):
    written = {
        key: {"jpg": key.encode() * 999, "seg.png": b"m", "txt": b""} for key in ("a", "d.1/" + "猫" * 50)
    }
    file = io.BytesIO()
    with webdataset.TarWriter(file, encoder=False) as tar:
        for key, members in written.items():
            tar.write({"__key__": key, **members})
    assert contents(open_folder(s3.bucket({"a.tar": file.getvalue()}))) == written


def test_a_tar_of_a_folder(tmp_path):
    skipped = ["./._a.JPG", "./README", "__meta__/x.json", "__MACOSX/a.jpg"]
    (tmp_path / "a.tar").write_bytes(tar_of("./a.JPG", "/b%20c.jpg", *skipped, "./a.txt"))
    assert contents(open_folder(str(tmp_path))) == {
        "a": {"jpg": b"./a.JPG", "txt": b"./a.txt"},
        "b%20c": {"jpg": b"/b%20c.jpg"},
    }


def test_cropctls_own_escapes_are_undone(tmp_path):
    folder, keys = open_folder(str(tmp_path)), ["a.v1", "__b/50%"]
    write_shard(folder, "webdataset", [sample(key, 0) for key in keys], ShardSettings())
    assert list(contents(folder, "shard-000000.tar")) == keys


def test_a_link_to_an_empty_folder_is_not_broken(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for name, kind in [("a.jpg", tarfile.REGTYPE), ("v1", tarfile.DIRTYPE), ("last.d", tarfile.SYMTYPE)]:
            member = tarfile.TarInfo(name)
            member.type = kind
            member.linkname = "v1"
            tar.addfile(member)
    assert contents(open_folder(str(tmp_path))) == {"a": {"jpg": b""}}


WHOLE = tar_of("a.jpg", "b.jpg")
BAD = {
    "empty": (b"", "not a tar"),
    "text": (b"text" * 999, "not a tar"),
    "cut in data": (WHOLE[:514], "cut short"),
    "cut between members": (WHOLE[:1024], "cut short"),
    "cut in a header": (WHOLE[:1100], "cut short"),
    "damaged header": (WHOLE[:1024] + b"?" + WHOLE[1025:], "at byte 1,024"),
    "gzip": (gzip.compress(WHOLE), "decompress it"),
    "twice": (tar_of("a.jpg", "a.JPG"), "two members"),
    "upward": (tar_of("../a.jpg"), "leads out"),
    "upward when unescaped": (tar_of("a/%2E%2E.jpg"), "leads out"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_tar_gives_no_sample(tmp_path, case):
    data, message = BAD[case]
    (tmp_path / "a.tar").write_bytes(data)
    with pytest.raises(InputError, match=message):
        list_tar(open_folder(str(tmp_path)), "a.tar")
