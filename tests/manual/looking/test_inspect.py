import tarfile

import numpy as np
import pytest
import tifffile
import yaml
from PIL import Image

import cropctl
from cropctl.images.reading import ImageFile
from cropctl.preflight import inspection
from tests.support.jobs import cli, noise, photos, report, save


def assert_figures(group, pictures):
    pixels = np.concatenate([np.atleast_3d(p).reshape(-1, group["channels"]) for p in pictures]).astype(float)
    for name, reference in {"mean": np.nanmean, "std": np.nanstd, "min": np.nanmin, "max": np.nanmax}.items():
        np.testing.assert_allclose(group[name], reference(pixels, axis=0), rtol=1e-11)


def test_headers_are_counted_and_unreadable_files_named(tmp_path):
    photos(tmp_path / "a", 3, (20, 30))
    save(tmp_path / "gray.png", noise(50, 10, 0, np.uint16))
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / "turned.jpg", noise(40, 60), exif=exif)
    (tmp_path / "bad.jpg").write_text("<html>")
    (tmp_path / "notes.txt").write_text("")
    found = report("inspect", tmp_path, status=1)
    assert (found["images"], found["pixels"]) == (5, 3 * 600 + 500 + 2400)
    assert found["formats"] == {"png": 4, "jpeg": 1}
    assert (found["dtypes"], found["channels"]) == ({"uint8": 4, "uint16": 1}, {"3": 4, "1": 1})
    assert found["height"] == {"min": 20, "p5": 20, "median": 20, "p95": 60, "max": 60}
    assert found["commonest_sizes"] == {"30x20": 3, "10x50": 1, "40x60": 1}
    assert (found["exif_orientations"], found["ignored"]) == ({"6": 1}, {"files that are not images": 1})
    assert [failure["source"] for failure in found["unreadable"]] == ["bad.jpg"]
    shown = cli("inspect", tmp_path, status=1)
    assert "png (4), jpeg (1)" in shown.stdout and "bad.jpg is not an image" in shown.stderr


def test_a_folder_with_nothing_readable_or_nothing_at_all(tmp_path):
    assert "does not exist" in cli("inspect", tmp_path / "nowhere", status=2).stderr
    (tmp_path / "a.png").touch()
    assert "0 images" in cli("inspect", tmp_path, "--deep", status=1).stdout


def test_only_deep_finds_damage_past_the_header(tmp_path):
    photos(tmp_path, 2, (60, 60))
    (tmp_path / "01.png").write_bytes((tmp_path / "01.png").read_bytes()[:-900])
    assert report("inspect", tmp_path)["images"] == 2
    assert [f["source"] for f in report("inspect", tmp_path, "--deep", status=1)["unreadable"]] == ["01.png"]


@pytest.mark.parametrize("kind", ["glob", "file", "tar", "files", "webdataset", "npy"])
def test_every_kind_of_input(kind, tmp_path):
    pictures = list(photos(tmp_path / "in", 3).values())
    path = tmp_path / "other"
    if kind in ("glob", "file"):
        path, pictures = tmp_path / "in" / ("0[0].*" if kind == "glob" else "00.png"), pictures[:1]
    elif kind == "tar":
        with tarfile.open(path := tmp_path / "a.tar", "w") as tar:
            tar.add(tmp_path / "in", "in")
    else:
        cropctl.run({"input": tmp_path / "in", "output": {"path": path, "format": kind}})
    found = report("inspect", path, "--deep")
    assert found["images"] == len(pictures)
    assert_figures(found["statistics"][0], pictures)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int32, np.float32, np.float64, bool])
def test_figures_are_numpys(dtype, tmp_path):
    pictures = [noise(*size, 5, np.uint8 if dtype is bool else dtype) for size in ((400, 350), (3, 7))]
    if dtype is bool:
        pictures = [picture > 99 for picture in pictures]
    elif np.dtype(dtype).kind == "f":
        pictures = [picture + 1e4 for picture in pictures]  # a plain sum of squares would lose the spread
        pictures[0][5:9, :, 2] = np.nan
    for number, picture in enumerate(pictures):
        save(tmp_path / f"{number}.npy", picture)
    assert_figures(report("inspect", tmp_path, "--deep")["statistics"][0], pictures)


def test_the_largest_floats_do_not_overflow(tmp_path):
    save(tmp_path / "a.npy", np.array([[-1.7e308, 0.0]]))
    (group,) = report("inspect", tmp_path, "--deep")["statistics"]
    assert (group["mean"], group["std"]) == ([-8.5e307], [8.5e307])


def test_a_large_image_is_read_by_window_without_its_nodata(tmp_path, monkeypatch):
    pixels = noise(600, 300, 0, np.uint16) % 1000
    tifffile.imwrite(tmp_path / "a.tif", pixels, tile=(64, 64), extratags=[(42113, "s", 0, "7", True)])
    monkeypatch.setattr(inspection, "WINDOW_BYTES", 100_000)
    monkeypatch.delattr(ImageFile, "pixels")
    (group,) = report("inspect", tmp_path, "--deep", "--max-pixels", 1000)["statistics"]
    assert_figures(group, [pixels[pixels != 7]])


def test_the_printed_step_normalises_a_mix_of_gray_and_colour(tmp_path):
    pictures = [save(tmp_path / f"{n}.png", noise(20, 30, n, seed=n) // (n + 1)) for n in (0, 3, 4)]
    lines = cli("inspect", tmp_path, "--deep").stdout.splitlines()
    steps = yaml.safe_load(next(line for line in lines if "color: rgb" in line))
    results = np.concatenate([cropctl.Pipeline(steps).apply(picture)[0] for picture in pictures])
    np.testing.assert_allclose(results.mean(axis=(0, 1), dtype=float), 0, atol=1e-5)
    np.testing.assert_allclose(results.std(axis=(0, 1), dtype=float), 1, atol=1e-5)
