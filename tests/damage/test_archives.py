"""Tar and zip files that are damaged, or that claim extreme sizes."""

import bz2
import gzip
import io
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from cropctl.storage.archives.tars import tar_members
from tests.damage.binary_mutations import BLOCK, pax_record, tar_entry, tar_header
from tests.damage.valid_inputs import PNG, tar_of
from tests.support.jobs import cli, load, noise
from tests.support.photo_sets import pack, write

IMAGE = tar_entry("a.png", tarfile.REGTYPE, PNG)
END = bytes(2 * BLOCK)
PAST_THE_LIMIT = "are past the limit of 1,048,576 bytes"
SPARSE = pax_record("GNU.sparse.major", b"1") + pax_record("GNU.sparse.minor", b"0")


def pax(content):
    return tar_entry("pax", tarfile.XHDTYPE, content)


BAD_HEADERS = {
    "a negative size": (tar_header("b", b"Z", -512), "has a negative size"),
    "a negative long name": (tar_header("b", b"L", -512), "has a negative size"),
    "a negative pax size": (pax(pax_record("size", b"-1536")), "has an invalid size"),
    "a pax size of 5,000 digits": (pax(pax_record("size", b"9" * 5000)), "has an invalid size"),
    "a huge size": (tar_header("b.png", tarfile.REGTYPE, 2**80), "reaches past the end"),
    "a huge pax size": (pax(pax_record("size", b"%d" % 2**80)), "reaches past the end"),
    "many long names": (tar_entry("name", b"L", b"b.png") * 2000, PAST_THE_LIMIT),
    "many global headers": (tar_header("global", b"g", 0) * 3000, PAST_THE_LIMIT),
    "a pax header of digits": (pax(b"1" * 1_000_000), "is invalid"),
    "overlapping pax records": (pax(b"2 " * 500_000 + b"="), "is invalid"),
    "a sparse map": (pax(SPARSE), "has a sparse member 'a.png'"),
}


@pytest.mark.parametrize("case", BAD_HEADERS)
@pytest.mark.parametrize(
    ("name", "given", "status"), [("d.tar", "d.tar/**", 2), ("d.tgz", "d.tgz", 2), ("in/d.tar", "in", 1)]
)
def test_a_bad_tar_header_is_refused(capped, case, name, given, status):
    header, cause = BAD_HEADERS[case]
    data = tar_entry("first.png", tarfile.REGTYPE, PNG) + header + IMAGE + END
    write(".", {name: gzip.compress(data) if name == "d.tgz" else data})
    output = capped("apply", given, "-o", "out", status=status)
    assert name in output and cause in output


@pytest.mark.parametrize("kind", [b"L", b"K", b"x", b"g"])
def test_an_extended_header_of_a_gibibyte_is_not_read(capped, kind):
    mebibyte = gzip.compress(b"a" * 2**20)
    data = gzip.compress(tar_header("name", kind, 2**30)) + mebibyte * 1024 + gzip.compress(IMAGE + END)
    write(".", {"d.tgz": data})
    assert PAST_THE_LIMIT in capped("apply", "d.tgz", "-o", "out", status=2)


def test_large_attributes_and_a_global_comment_are_passed_over(capped):
    comment = tar_entry("pax_global_header", tarfile.XGLTYPE, pax_record("comment", b"d69657d"))
    attributes = pax(pax_record("SCHILY.xattr.user.icon", b"\xff\0\n=" + b"1" * 900_000))
    write(".", {"d.tgz": gzip.compress(comment + attributes + IMAGE + END)})
    capped("apply", "d.tgz", "-o", "out", "--encode", "keep", status=0)
    assert Path("out/images/a.png").read_bytes() == PNG


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_are_listed_as_tarfile_lists_them(format):
    long = f"{'folder/' * 20}猫.png"
    files = {"a.png": PNG, "empty": b"", long: bytes(BLOCK), "not \udcff UTF-8": b"1"}
    target = "a.png" if format == tarfile.USTAR_FORMAT else long
    data = tar_of(files, format, [(f"{long}.link", target)])
    data = tar_header("f" * 200 + "/", tarfile.DIRTYPE, 700) + tar_entry("odd", b"Z", b"unknown") + data
    data = (
        pax(pax_record("size", b"3")) + tar_header("sized", tarfile.REGTYPE, 0) + b"abc".ljust(BLOCK) + data
    )

    def described(members):
        return [(m.name, m.type, m.linkname, m.size, m.offset_data) for m in members]

    with tarfile.open(fileobj=io.BytesIO(data), encoding="utf-8") as tar:
        assert described(tar_members(io.BytesIO(data))) == described(tar)


def zip_of(packed, method, size, offset=0):
    """A zip of one member, `a.png`, whose bytes are taken to be packed already."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a.png", packed)
        (info,) = archive.infolist()  # the directory is written from it, on closing
        info.compress_type = method
        info.file_size = size
        info.header_offset = offset
    return file.getvalue()


def bzip2_bomb():
    """Two gibibytes of zeros, as bzip2 writes them: one block, again and again."""
    packed = bz2.compress(bytes(2**25))
    bits = "".join(f"{byte:08b}" for byte in packed)
    block = bits[32 : bits.rindex(f"{0x177245385090:048b}")]
    stream = bits[:32] + block * 64
    return int(stream, 2).to_bytes(len(stream) // 8, "big")


@pytest.mark.parametrize("size", [1000, 5 << 20])
def test_a_zip_member_is_unpacked_only_to_its_stated_size(capped, size):
    write(".", {"d.zip": zip_of(bzip2_bomb(), zipfile.ZIP_BZIP2, size)})
    assert "a.png" in capped("apply", "d.zip", "-o", "out", status=1)


def test_an_lzma_dictionary_is_no_larger_than_its_member(capped):
    pack("d.zip", {"a.png": PNG}, zipfile.ZIP_LZMA)
    data = bytearray(Path("d.zip").read_bytes())
    struct.pack_into("<I", data, data.index(b"a.png") + len("a.png") + 5, 2**32 - 1)
    write(".", {"d.zip": bytes(data)})
    capped("apply", "d.zip", "-o", "out", "--encode", "keep", status=0)
    assert Path("out/images/a.png").read_bytes() == PNG


@pytest.mark.parametrize("size", [1000, 5 << 20])
def test_a_zip_member_that_lies_outside_the_file_is_refused(capped, size):
    write(".", {"d.zip": zip_of(PNG, zipfile.ZIP_STORED, size, offset=2**64 - 1)})
    assert "reaches outside the file" in capped("apply", "d.zip", "-o", "out", status=1)


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_large_member_is_read_from_bzip2_and_lzma(method):
    image = np.repeat(noise(1200, 15), 100, axis=1)
    np.save(file := io.BytesIO(), image)
    pack("d.zip", {"a.npy": file.getvalue(), "b.png": PNG}, method)
    cli("apply", "d.zip", "-o", "out", "--encode", "npy")
    assert np.array_equal(load("out/images/a.npy"), image)
