"""Names and links in archives and on servers are those that the usual tools give."""

import os
import shutil
import struct
import subprocess
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile

from tests.support.jobs import cli, load, manifest, noise, photos, records, report, save, tree
from tests.support.photo_sets import encoded, write
from tests.support.web_server import Site, serving

PNG = encoded(noise(4, 4), "PNG")


def keys(output="out"):
    return sorted(line["key"] for line in records(output))


def zip_from_dos(stored, unicode_name=None, checksum_of=None):
    """A zip whose one folder has these bytes as its name, with no mark of UTF-8."""
    stand_in = b"X" * len(stored)
    info = zipfile.ZipInfo(f"{stand_in.decode()}/a.png")
    info.create_system = 0
    if unicode_name:
        field = struct.pack("<BI", 1, zlib.crc32((checksum_of or stored) + b"/a.png"))
        field += f"{unicode_name}/a.png".encode()
        info.extra = struct.pack("<HH", 0x7075, len(field)) + field
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr(info, PNG)
    Path("a.zip").write_bytes(Path("a.zip").read_bytes().replace(stand_in + b"/", stored + b"/"))


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (("猫咪".encode("gbk"), "猫咪"), "猫咪"),
        ((b"???", "кот"), "кот"),
        (("Käfer".encode("cp437"),), "Käfer"),
        ((b"renamed", "stale", b"before"), "renamed"),
    ],
)
def test_a_zips_classes_have_their_own_names(arguments, name):
    zip_from_dos(*arguments)
    cli("apply", "a.zip", "-o", "out", "--classes", "folders")
    assert manifest("out")["classes"] == [name]


@pytest.mark.posix("it makes symbolic links")
@pytest.mark.parametrize("archive", ["a.tar", "a.zip"])
def test_links_give_what_the_folder_gives(archive):
    photos(Path("in/all/cat"), 2)
    Path("in/empty").mkdir()
    links = {
        "first.png": "second.png",
        "second.png": "pets/cat/01.png",
        "pets": "all",
        "all/cat/up": "..",
        "all/other.png": "../pets/../second.png",
        "nothing": "empty",
    }
    for link, target in links.items():
        os.symlink(target, f"in/{link}")
    if archive == "a.tar":
        os.link("in/all/cat/00.png", "in/hard.png")
        with tarfile.open(archive, "w") as tar:
            tar.add("in", ".")
    elif shutil.which("zip"):
        subprocess.run(["zip", "-qry", "../a.zip", "."], cwd="in", check=True)
    else:
        pytest.skip("it needs Info-ZIP")
    cli("apply", "in", "-o", "unpacked")
    cli("apply", f"{archive}/**", "-o", "out")
    assert tree("out/images") == tree("unpacked/images") and "pets/cat/00" in keys()


def tar_of_links(links):
    with tarfile.open("a.tar", "w") as tar:
        tar.add(next(iter(Path("in").iterdir())), "0/a.png")
        for name, target in links.items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            tar.addfile(member)


def test_links_that_circle_or_lead_out_are_bad_inputs():
    photos(Path("in"), 1)
    tar_of_links({"b.png": "c.png", "c.png": "b.png", "outside": "../in"})
    result = report("apply", "a.tar/**", "-o", "out", "--on-error", "skip")
    assert sorted(failure["source"] for failure in result["failed"]) == ["b.png", "c.png", "outside"]


def test_links_that_multiply_are_refused():
    photos(Path("in"), 1)
    tar_of_links({f"{n + 1}/{side}": f"../{n}" for n in range(30) for side in "ab"})
    assert "links that multiply" in cli("apply", "a.tar/**", "-o", "out", status=2).stderr


def test_a_shards_links_are_samples():
    (pixels,) = photos(Path("in"), 1).values()
    tar_of_links({"0/c.png": "b.png", "0/b.png": "a.png"})
    cli("apply", "a.tar", "-o", "out")
    assert keys() == ["0/a", "0/b", "0/c"] and np.array_equal(load("out/images/0/c.png"), pixels)


def test_a_tar_gz_of_time_0_is_read():
    images = photos(Path("in"), 2)
    shutil.make_archive("a", "gztar", "in")
    os.utime("a.tar.gz", (0, 0))
    cli("apply", "a.tar.gz", "-o", "out")
    assert np.array_equal(load("out/images/01.png"), images["01"])


@pytest.mark.parametrize("own_index", [False, True])
def test_an_index_pages_links_are_decoded(tmp_path, own_index):
    names = ["golden retriever/é #1", "100%25 cat/a&b"]
    write("site", {f"{name}.png": PNG for name in names})
    if own_index:  # as Caddy and Apache write them
        links = ["./golden%20retriever/", "/100%2525%20cat/", "./", "../", "?C=N;O=D", "#top"]
        write("site", {"index.html": "".join(f'<a href="{link}">x</a>' for link in links)})
        write("site", {"100%25 cat/index.html": '<a href="./a&amp;b.png">x</a><a href="a%26b.png">x</a>'})
    with serving(Site, tmp_path / "site") as url:
        cli("apply", url, "-o", "out")
        cli("apply", f"{url}/golden%20retriever/%C3%A9%20%231.png", "-o", "one")
        cli("apply", f"{url}/100%2525%20cat", "-o", "folder")
    assert (keys(), keys("one"), keys("folder")) == (sorted(names), ["é #1"], ["a&b"])


def test_every_request_says_that_the_requester_pays(s3, monkeypatch):
    import fsspec.config

    url = s3.bucket({"in/a.png": PNG})
    moto, payers = s3._moto, set()

    def noting(environ, start_response):
        payers.add(environ.get("HTTP_X_AMZ_REQUEST_PAYER"))
        return moto(environ, start_response)

    monkeypatch.setattr(s3, "_moto", noting)
    monkeypatch.setattr(fsspec.config, "conf", {"s3": {"requester_pays": True}})
    assert report("tile", f"{url}/in", "--size", 2, "-o", f"{url}/out")["samples"] == 4
    assert payers == {"requester"}


@pytest.mark.parametrize("channels", [3, 5])
def test_a_folder_of_qptiff_is_read(channels):
    pixels = noise(64, 96, channels)
    Path("in").mkdir()
    tags = {"software": "PerkinElmer-QPI", "metadata": None}
    with tifffile.TiffWriter("in/scan.qptiff") as tiff:
        for page in [pixels] if channels == 3 else np.moveaxis(pixels, 2, 0):
            tiff.write(page, tile=(32, 32), **tags)
        tiff.write(noise(8, 12), subfiletype=1, **tags)  # the thumbnail
    cli("apply", "in", "-o", "out", "--encode", "npy", "--strict")
    assert np.array_equal(load("out/images/scan.npy"), pixels)


DICOM = b"II*\0\x08\0\0\0".ljust(128, b"\0") + b"DICM" + bytes(40)


@pytest.mark.parametrize(
    ("name", "content", "format"),
    [
        ("a.dcm", DICOM, "DICOM"),
        ("IM0001", DICOM, "DICOM"),
        ("a.zarr/0.0", b"x", "Zarr"),
        ("zarr.json", b"{}", "Zarr"),
    ],
    ids=range(4),
)
def test_other_formats_are_named_with_a_way_out(name, content, format):
    write("in", {name: content})
    said = f"is {format}, which cropctl does not read; "
    assert said in cli("apply", "in", "-o", "out", status=2).stderr
    if format != "Zarr":
        assert said in cli("apply", f"in/{name}", "-o", "out", status=1).stderr


def test_real_dicom_files_are_named(corpus):
    for path in (corpus / "data/volumes/dicom").iterdir():
        assert "is DICOM, " in cli("inspect", path, status=1).output


@pytest.mark.parametrize("flags", [[], ["--classes", "folders"], ["--captions"]])
def test_datasets_loads_a_folder_that_starts_with_underscores(load_dataset, flags):
    for number, folder in enumerate(["__background__", "cat", "cat/__a/b/__c"]):
        save(f"in/{folder}/{number}.png", noise(4, 4, seed=number))
    write("in", {"cat/1.txt": "a cat"} if "--captions" in flags else {})
    cli("apply", "in", "-o", "out", *flags)
    loaded = {np.asarray(row["image"]).tobytes() for row in load_dataset("out")["train"]}
    assert loaded == {noise(4, 4, seed=number).tobytes() for number in range(3)}
