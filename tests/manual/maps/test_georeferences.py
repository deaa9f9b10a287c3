"""A georeference that would be lost stops the job, and `--ignore georeference` goes on without any."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from rasterio.crs import CRS

from tests.support.image_files import GROUND, by_pillow, by_rasterio, by_tifffile, photo
from tests.support.jobs import cli, load, report, save
from tests.support.label_sets import put

APPLY = "apply", "in", "-o", "out"
WAY_ON = "--ignore", "georeference"
WORLD = "10\n0\n0\n-10\n500005\n3999995\n"
WKT = CRS.from_epsg(32633).to_wkt()


def aux_xml(content):
    return f"<PAMDataset>{content}</PAMDataset>"


def of_band(content):
    return aux_xml(f'<PAMRasterBand band="1">{content}</PAMRasterBand>')


def assert_stops_and_goes_on(words):
    error = cli(*APPLY, status=2).stderr
    assert words in error and error.split()[-2:] == list(WAY_ON)
    assert not Path("out").exists()
    assert report(*APPLY, *WAY_ON)["warnings"] == []
    (path,) = Path("out/images").iterdir()
    assert np.array_equal(load(path), photo())


@pytest.mark.parametrize(
    ("sidecars", "lost"),
    [
        ({"a.pgw": WORLD, "a.prj": WKT}, "CRS"),
        ({"a.png.aux.xml": aux_xml("<SRS>EPSG:4326</SRS>")}, "CRS"),
        ({"a.png.aux.xml": aux_xml("<GeoTransform>5, 1, 0, 9, 0, -1</GeoTransform>")}, "transform"),
        ({"a.png.aux.xml": of_band("<NoDataValue>7</NoDataValue>")}, "NoData value"),
        ({"a.png.aux.xml": of_band("<Scale>0.1</Scale>")}, "scale"),
        ({"a.png.msk": by_tifffile(photo()[..., 0])}, "mask"),
        ({"a.RPB": "lineOffset = 1;"}, "georeference"),
    ],
)
def test_a_sidecar_that_is_not_read_stops_the_job(sidecars, lost):
    put(Path("in"), {"a.png": by_pillow(photo(), "PNG"), **sidecars})
    assert report("inspect", "in")["images"] == 1
    assert_stops_and_goes_on(f"holds the {lost}")


def test_rpcs_alone_stop_the_job():
    put(Path("in"), {"a.tif": by_tifffile(photo(), extratags=[(50844, "d", 92, [1.0] * 92)])})
    assert_stops_and_goes_on("only by RPCs")


def test_gml_alone_stops_the_job():
    options = {"driver": "JP2OpenJPEG", "codec": "JP2", "geojp2": "no", "reversible": "yes", "quality": 100}
    put(Path("in"), {"a.jp2": by_rasterio(photo(), **options)})
    assert_stops_and_goes_on("only by GML")


def test_sidecars_that_repeat_a_geotiff_or_hold_statistics_do_not_stop():
    transform = ", ".join(f"{number:.16e}" for number in GROUND.to_gdal())
    band = '<PAMRasterBand band="1"><NoDataValue>0.0E+00</NoDataValue><Scale>1</Scale></PAMRasterBand>'
    files = {
        "a.tif": by_rasterio(photo(), nodata=0),
        "a.tfw": WORLD,
        "a.prj": WKT,
        "a.rpb": "lineOffset = 1;",
        "a.tif.aux.xml": aux_xml(f"<SRS>{WKT}</SRS><GeoTransform>{transform}</GeoTransform>{band}"),
        "b.png": by_pillow(photo(), "PNG"),
        "b.png.aux.xml": of_band('<MDI key="STATISTICS_MEAN">3</MDI>'),
        "b.prj": WKT,  # a shapefile's
    }
    put(Path("in"), files)
    assert report(*APPLY, "--strict")["samples"] == 2
    with rasterio.open("in/a.tif") as source, rasterio.open("out/images/a.tif") as sample:
        assert (sample.crs, sample.transform, sample.nodata) == (source.crs, source.transform, source.nodata)


def test_a_rerun_sees_a_new_sidecar():
    for name in "abc":
        save(f"in/{name}.png", photo())
    cli(*APPLY)
    put(Path("in"), {"a.png.aux.xml": aux_xml("<SRS>EPSG:4326</SRS>")})
    assert "holds the CRS" in cli(*APPLY, status=1).output


def test_a_bad_world_file_is_a_bad_input():
    save("in/a.png", photo())
    save("in/b.png", photo())
    put(Path("in"), {"a.pgw": "not numbers"})
    (failure,) = report(*APPLY, "--on-error=skip")["failed"]
    assert "in/a.pgw is not a world file" in failure["error"]
    assert report(*APPLY, "--overwrite", *WAY_ON)["samples"] == 2


@pytest.mark.parametrize("command", ["apply", "untile"])
def test_no_georeference_is_written_if_it_is_ignored(command):
    put(Path("in"), {"a.tif": by_rasterio(photo())})
    if command == "apply":
        cli(*APPLY, *WAY_ON)
    else:
        cli("tile", "in", "-o", "tiles", "--size", 32)
        cli("untile", "tiles", "-o", "out", "--set", "input.ignore=georeference")
    with tifffile.TiffFile("out/images/a.tif") as file:
        assert not file.is_geotiff and np.array_equal(file.asarray(), photo())
