"""Every kind of image file, through the command."""

import subprocess
import sys

import numpy as np
import pytest
import tifffile
from imagecodecs import png_decode, png_encode

from tests.support.image_files import assert_as_expected, expectations
from tests.support.jobs import cli, load, noise, records, report, save
from tests.support.label_sets import pipeline, put


def stored(output):
    return {r["source"]: output / r["slots"]["image"]["file"] for r in records(output)}


def independently_read(path):
    return np.atleast_3d(png_decode(path.read_bytes()) if path.suffix == ".png" else tifffile.imread(path))


@pytest.mark.slow
def test_every_real_file_comes_out_as_expected(corpus, tmp_path):
    as_stored = "--set=input.pages=first", "--set=input.color=stored"
    result = report("run", pipeline(tmp_path, corpus / "data/formats"), *as_stored)
    assert result["ignored"] == {"files that are not images": 1}
    files = stored(tmp_path / "out")
    assert any(name.startswith("heic/") for name in files)
    for name, expected in expectations(corpus).items():
        assert_as_expected(independently_read(files[name]), expected, name)


@pytest.mark.parametrize("format", ["files", "webdataset", "npy", "tfrecord"])
@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bits_survive_every_container(tmp_path, channels, format):
    pixels = noise(9, 12, channels, np.uint16)
    pixels[0, 0] = 1000
    put(tmp_path, {"in/a.png": png_encode(pixels)})
    cli("tile", tmp_path / "in", "-o", tmp_path / "tiles", "--size", 8, "--format", format)
    cli("untile", tmp_path / "tiles", "-o", tmp_path / "out")
    assert np.array_equal(independently_read(tmp_path / "out/images/a.png"), pixels)


def test_heic_is_read(tmp_path):
    pillow_heif = pytest.importorskip("pillow_heif")
    pillow_heif.from_bytes("RGB", (64, 48), bytes([200, 100, 50]) * 64 * 48).save(tmp_path / "a.HEIC")
    cli("run", pipeline(tmp_path, "a.HEIC"))
    np.testing.assert_allclose(load(tmp_path / "out/images/a.png")[-1, -1], [200, 100, 50], atol=3)


def test_heic_without_its_extra_names_it(tmp_path):
    put(tmp_path, {"in/a.heic": b"\0\0\0\x18ftypheic" + bytes(99)})
    save(tmp_path / "in/b.png", noise(4, 4))
    program = "import sys; sys.modules['pillow_heif'] = None; from cropctl.cli import main; main()"
    command = [sys.executable, "-c", program, "run", pipeline(tmp_path, "in")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and "in/a.heic" in result.stderr and "[heic]" in result.stderr
    assert (tmp_path / "out/images/b.png").exists()


@pytest.mark.parametrize(
    ("pixels", "output"),
    [
        (noise(4, 4, 4), {"encode": "jpeg"}),
        (noise(4, 4, 1), {"encode": "webp"}),
        (noise(4, 4, 3, np.float32), {"encode": "png"}),
        (noise(4, 4, 3, np.uint16), {"format": "parquet"}),
    ],
)
def test_a_codec_that_cannot_hold_the_pixels_names_convert(tmp_path, pixels, output):
    save(tmp_path / "in/a.npy", pixels)
    (failure,) = report("run", pipeline(tmp_path, "in", **output), status=1)["failed"]
    assert failure["error"].startswith("in/a.npy has") and "convert" in failure["error"]
