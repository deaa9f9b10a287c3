"""rasterio judges where each sample lies."""

import json
from contextlib import contextmanager

import numpy as np
import pytest
import rasterio
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp

from cropctl.geometry.placement import Placement
from cropctl.geometry.window import Window
from cropctl.images.geo import Geo
from cropctl.images.writing import encode
from tests.support.image_files import decode, noise, read

SIZE = (20, 30)
CONTROL_POINTS = [GroundControlPoint(r, c, 5e5 + 9 * c + r, 4e6 - 7 * r) for r in (0, 20) for c in (2, 30)]
GROUNDS = {
    "north up": {"transform": Affine(10, 0, 5e5, 0, -20, 4e6)},
    "sheared": {"transform": Affine(10, 3, 5e5, -2, 20, 4e6)},
    "control points": {"gcps": CONTROL_POINTS},
}
# Each placement, with the map from the sample's (column, row) to the source's.
SAMPLES = {
    "crop": (Placement.windowed(SIZE, [Window(3, 5), Window(7, 6)]), Affine.translation(7, 3)),
    "pad": (Placement.windowed(SIZE, [Window(-4, 30), Window(-1, 40)]), Affine.translation(-1, -4)),
    "flip": (Placement.windowed(SIZE, [Window.reversed(20), Window(0, 30)]), Affine(1, 0, 0, 0, -1, 20)),
    "rotate": (
        Placement.windowed(SIZE, [Window.reversed(30), Window(0, 20)], True),
        Affine(0, -1, 30, 1, 0, 0),
    ),
    "resize": (Placement.resized(SIZE, (8, 60)), Affine.scale(0.5, 2.5)),
    "phase": (Placement.windowed(SIZE, [Window(1, 10, 2), Window(0, 15, 2)]), Affine(2, 0, -0.5, 0, 2, 0.5)),
}


@contextmanager
def opened(data):
    with rasterio.MemoryFile(data) as file, file.open() as dataset:
        yield dataset


def geotiff(ground, anchor="Area", channels=1, **options):
    with rasterio.MemoryFile() as file:
        with file.open(
            "GTiff", 30, 20, channels, dtype="uint8", crs="EPSG:32633", **ground, **options
        ) as out:
            out.update_tags(AREA_OR_POINT=anchor)
            out.write(noise((channels, *SIZE)))
        return file.read()


def located(dataset):
    points, crs = dataset.gcps
    if points:
        return Affine(
            *np.linalg.lstsq([(p.col, p.row, 1) for p in points], [(p.x, p.y) for p in points])[0].T.ravel()
        ), crs
    return dataset.transform, dataset.crs


def assert_lies(data, geo, to_source):
    with opened(data) as source, opened(encode(noise((4, 4, 1)), "tiff", geo=geo)) as sample:
        (whole, crs), (part, sample_crs) = located(source), located(sample)
        np.testing.assert_allclose(part[:6], (whole @ to_source)[:6], rtol=1e-11, atol=1e-6)
        assert sample_crs == crs
        assert sample.tags().get("AREA_OR_POINT") == source.tags().get("AREA_OR_POINT")


@pytest.mark.parametrize("anchor", ["Area", "Point"])
@pytest.mark.parametrize("ground", GROUNDS)
def test_samples_lie_on_their_ground(ground, anchor):
    data = geotiff(GROUNDS[ground], anchor)
    geo = read(data)[0].info.geo
    for placement, to_source in SAMPLES.values():
        assert_lies(data, geo.placed(placement), to_source)
        assert_lies(data, geo.placed(placement).magnified(3), to_source @ Affine.scale(1 / 3))


@pytest.mark.parametrize("ground", GROUNDS)
def test_a_record_round_trips_through_strict_json(ground):
    geo = read(geotiff(GROUNDS[ground]))[0].info.geo.magnified(3)
    restored = Geo.from_record(json.loads(json.dumps(geo.to_record(), allow_nan=False)))
    assert {restored} == {geo}


@pytest.mark.parametrize("alpha", ["yes", "unspecified"])
def test_a_fourth_band_is_alpha_only_if_it_was(alpha):
    header, pixels = read(geotiff(GROUNDS["north up"], channels=4, photometric="rgb", alpha=alpha))
    with opened(encode(pixels, "tiff", geo=header.info.geo, channels=header.info.channels)) as dataset:
        assert (dataset.colorinterp[3] == ColorInterp.alpha) == (alpha == "yes")


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_tiles_of_real_files_keep_place_values_and_nodata(corpus):
    paths = sorted((corpus / "data/formats/geotiff").iterdir())
    assert paths
    for path in paths:
        data = path.read_bytes()
        header, pixels = decode(data, as_mask=True)
        height, width, _ = header.info.shape
        top, left = height // 2, width // 3
        geo = header.info.geo.placed(Placement.windowed((height, width), [Window(top, 50), Window(left, 50)]))
        assert_lies(data, geo, Affine.translation(left, top))
        window = np.s_[top : top + 50, left : left + 50]
        tile = encode(pixels[window], "tiff", geo=geo, nodata=header.info.nodata, palette=header.info.palette)
        with opened(data) as source, opened(tile) as sample:
            np.testing.assert_equal(sample.nodata, source.nodata, err_msg=str(path))
            tolerance = 0 if source.profile.get("compress") != "jpeg" else 30  # GDAL has another libjpeg
            np.testing.assert_allclose(sample.read() * 1.0, source.read()[:, *window], atol=tolerance)
