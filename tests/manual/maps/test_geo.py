"""GeoTIFF through whole jobs, with rasterio as the judge."""

import numpy as np
import pytest
import rasterio
from affine import Affine

from tests.support.jobs import cli, noise, records, report, save
from tests.support.label_sets import pipeline

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

GROUND = Affine(10, 0, 500_000, 0, -10, 4_000_000)
NODATA = -9999
PIXELS = noise(60, 80, 2, np.float32)
PIXELS[:9, :9] = NODATA


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    profile = {"height": 60, "width": 80, "count": 2, "dtype": "float32", "nodata": NODATA}
    with rasterio.open("a.tif", "w", crs="EPSG:32633", transform=GROUND, **profile) as file:
        file.write(PIXELS.transpose(2, 0, 1))


def assert_on_the_ground(path, source_path):
    """Each pixel has the value that the source has at its place, or NoData off the source."""
    with rasterio.open(path) as sample, rasterio.open(source_path) as source:
        assert (sample.crs, repr(sample.nodata)) == (source.crs, repr(source.nodata))
        rows, columns = np.indices(sample.shape) + 0.5
        x, y = (~source.transform @ sample.transform) @ (columns, rows)
        np.testing.assert_allclose(np.stack([x, y]) % 1, 0.5, atol=1e-4)
        inside = (x > 0) & (x < source.width) & (y > 0) & (y < source.height)
        values = sample.read()
        expected = source.read()[:, y[inside].astype(int), x[inside].astype(int)]
        if source.colorinterp[0].name == "palette":  # as an image, it is read as its colours
            colours = source.colormap(1)
            expected = np.array([colours[index][:3] for index in expected[0]]).T
        slack = (
            32 if source.profile.get("compress") == "jpeg" else 0
        )  # GDAL's libjpeg enlarges chroma otherwise
        np.testing.assert_allclose(values[:, inside] * 1.0, expected, rtol=0, atol=slack)
        np.testing.assert_array_equal(values[:, ~inside], source.nodata or 0)


def assert_transform(path, expected):
    with rasterio.open(path) as file:
        assert file.crs == "EPSG:32633" and file.transform.almost_equals(expected)


@pytest.mark.parametrize(
    "step",
    [
        {"pad": {"amount": 5}},
        {"flip": {"axis": "horizontal"}},
        {"flip": {"axis": "vertical"}},
        {"rotate": {"degrees": 90}},
        {"central_crop": {"fraction": 0.7}},
        {"box_crop": {"boxes": [[1.1, 0.2, 0.1, 0.9]]}},
    ],
    ids=str,
)
def test_tiles_lie_on_the_ground_after_a_step(tmp_path, step):
    cli("run", pipeline(tmp_path, "a.tif", step, {"tile": {"size": 32}}))
    tiles = list(tmp_path.glob("out/images/*.tif"))
    assert len(tiles) >= 4
    for path in tiles:
        assert_on_the_ground(path, "a.tif")


def test_a_resize_keeps_the_bounds_and_does_not_bleed_nodata(tmp_path):
    cli("run", pipeline(tmp_path, "a.tif", {"resize": {"size": [20, 40]}}))
    assert_transform("out/images/a.tif", GROUND @ Affine.scale(2, 3))
    with rasterio.open("out/images/a.tif") as file:
        values = file.read(masked=True)
    assert values.mask[:, 0, 0].all() and 0 <= values.min() < values.max() <= 1


@pytest.mark.parametrize("format", ["files", "webdataset", "npy"])
def test_untile_restores_the_georeference(format):
    cli("tile", "a.tif", "-o", "tiles", "--size", 32, "--overlap", 8, "--format", format)
    cli("untile", "tiles", "-o", "out")
    assert_transform("out/images/a.tif", GROUND)
    assert_on_the_ground("out/images/a.tif", "a.tif")


def test_tiles_of_tiles_lie_on_the_ground(tmp_path):
    cli(
        "run", pipeline(tmp_path, "a.tif", {"rotate": {"degrees": 270}}, {"tile": {"size": 40}}, format="npy")
    )
    assert report("tile", "out", "-o", "small", "--size", 20)["samples"] == 16
    for path in tmp_path.glob("small/images/*"):
        assert_on_the_ground(path, "a.tif")


@pytest.mark.parametrize(
    ("scale", "options", "expected"),
    [
        (1, [], GROUND @ Affine.translation(80, 0) @ Affine.scale(-2, 2)),
        (4, [], GROUND @ Affine.translation(80, 0) @ Affine.scale(-0.5, 0.5)),
        (1, ["--source-frame"], GROUND),
        (2, ["--source-frame"], GROUND @ Affine.scale(0.5)),
    ],
)
def test_predictions_get_the_georeference(tmp_path, scale, options, expected):
    steps = {"resize": {"scale": 0.5}}, {"flip": {"axis": "horizontal"}}, {"tile": {"size": 16, "overlap": 4}}
    cli("run", pipeline(tmp_path, "a.tif", *steps, path="tiles"))
    for record in records("tiles"):
        save(f"logits/{record['key']}.npy", noise(16 * scale, 16 * scale, 5, np.float32))
    cli("untile", "tiles", "--predictions", "logits", "--argmax", "-o", "out", *options)
    assert_transform("out/predictions/a.tif", expected)


def test_a_tiff_mask_lies_on_its_images_ground():
    save("masks/a.tif", noise(60, 80, 0))
    cli("tile", "a.tif", "--masks", "masks", "-o", "out", "--size", 40)
    assert_transform("out/masks/a_y00020_x00040.tif", GROUND @ Affine.translation(40, 20))


@pytest.mark.slow
def test_real_tiles_lie_on_the_ground_and_come_back(corpus, tmp_path):
    folder = corpus / "data/formats/geotiff"
    cli("tile", folder, "-o", "tiles", "--size", 200, "--overlap", 9, "--edge", "pad")
    cli("untile", "tiles", "-o", "whole")
    for output in "tiles", "whole":
        assert {r["source"] for r in records(output)} == {path.name for path in folder.iterdir()}
        for record in records(output):
            assert_on_the_ground(f"{output}/{record['slots']['image']['file']}", folder / record["source"])
