"""Labels meet their image on the ground that GDAL puts both on, whatever names the CRS."""

import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.warp
import shapely
import tifffile
from affine import Affine
from shapely.geometry import mapping, shape

from tests.support.jobs import cli, noise, records, save
from tests.support.label_sets import SIZE, put
from tests.support.vector_labels import HOUSE, NORTH_UP, collection, feature, on_ground, scene

pyogrio = pytest.importorskip("pyogrio")
pytest.importorskip("pyproj")

TILE = "tile", "images", "--labels", "map.geojson", "-o", "out", "--size", "200x100", "--strict"
DEGREES = "EPSG:4326"
ORIGIN = "+lat_0=40 +lon_0=-95 +x_0=1000 +y_0=2000"


def moved(region, source, target):
    return shape(rasterio.warp.transform_geom(source, target, mapping(region)))


def boxes():
    return [obj["box"] for record in records("out") for obj in record["objects"]]


def check_both_ways(is_utm=False):
    """Labels in degrees land on their pixels, and GDAL finds the written ones where they were."""
    with rasterio.open("images/a.tif") as image:
        house = moved(on_ground(HOUSE, image.transform), image.crs, DEGREES)
    put(Path(), {"map.geojson": collection(feature(house), crs=None)})
    cli(*TILE)
    np.testing.assert_allclose(boxes(), [HOUSE.bounds], atol=0.05)
    [path] = Path("out/labels").iterdir()
    meta, _, [written], _ = pyogrio.raw.read(path)
    if is_utm:  # pyogrio gives any UTM zone its EPSG code, whatever its unit
        meta["crs"] = json.loads(path.read_text())["crs"]["properties"]["name"]
    assert moved(shapely.from_wkb(written), meta["crs"], DEGREES).hausdorff_distance(house) < 1e-6


@pytest.mark.parametrize(
    "crs",
    [
        f"+proj=aea +lat_1=29.5 +lat_2=45.5 {ORIGIN} +datum=WGS84",
        f"+proj=aea +lat_1=29.5 +lat_2=45.5 {ORIGIN} +ellps=GRS80 +units=us-ft",
        f"+proj=lcc +lat_1=33 +lat_2=45 {ORIGIN} +datum=NAD83",
        f"+proj=lcc +lat_1=40 +k_0=0.999 {ORIGIN} +datum=WGS84",
        f"+proj=tmerc +k=0.9996 {ORIGIN} +ellps=bessel +towgs84=598,73,418,0.2,0.04,-2.4,6.7",
        f"+proj=tmerc {ORIGIN} +ellps=clrk80ign +pm=paris +to_meter=0.3",
        "+proj=utm +zone=15 +ellps=intl",
        "+proj=sinu +R=6371007.181",
        "+proj=stere +lat_0=-90 +lat_ts=-70 +lon_0=10 +datum=WGS84",
        "+proj=stere +lat_0=90 +k=0.99 +lon_0=10 +datum=WGS84",
        "+proj=merc +lat_ts=20 +lon_0=10 +datum=WGS84",
        "+proj=merc +k=0.9 +lon_0=10 +datum=WGS84",
        "+proj=cea +lat_ts=25 +lon_0=10 +datum=WGS84",
        "+proj=eqc +lat_ts=25 +lon_0=10 +datum=WGS84",
        "+proj=omerc +lat_0=4 +lonc=102 +alpha=323 +gamma=320 +k=0.99 +datum=WGS84",
        "+proj=omerc +no_uoff +lat_0=4 +lonc=102 +alpha=323 +gamma=320 +k=0.99 +datum=WGS84",
        f"+proj=eqdc +lat_1=33 +lat_2=45 {ORIGIN} +datum=WGS84",
        *(
            f"+proj={method} {ORIGIN} +datum=WGS84"
            for method in ["laea", "aeqd", "stere", "sterea", "cass", "gnom", "ortho", "poly"]
        ),
        *(f"+proj={method} +lon_0=10 +datum=WGS84" for method in ["moll", "robin", "mill +R_A"]),
    ],
)
def test_a_crs_with_no_epsg_code(crs):
    scene("images/a.tif", Affine(2, 0, 150_000, 0, -2, 250_000), crs)
    check_both_ways()


def geotiff(*keys):
    directory = [1, 1, 0, len(keys), *(number for key, value in keys for number in (key, 0, 1, value))]
    tags = [(33550, "d", 3, (2, 2, 0)), (33922, "d", 6, (0, 0, 0, 1_600_000, 600_000, 0))]
    Path("images").mkdir()
    tifffile.imwrite("images/a.tif", noise(*SIZE), extratags=[*tags, (34735, "H", len(directory), directory)])


@pytest.mark.parametrize(("epsg", "unit"), [(32616, 9002), (26943, 9003), (2227, 9001), (2227, 9003)])
def test_a_key_may_override_the_unit_of_the_code(epsg, unit):
    geotiff((1024, 1), (1025, 1), (3072, epsg), (3076, unit))
    check_both_ways(is_utm=epsg == 32616)


def test_an_unknown_projection_is_not_guessed_at():
    geotiff((1024, 1), (2048, 4326), (3072, 32767), (3075, 2))
    put(Path(), {"map.geojson": collection(feature(on_ground(HOUSE)))})
    assert "gdalwarp" in cli(*TILE, status=2).stderr
    Path("map.geojson").write_text(json.dumps([feature(HOUSE, objectType="annotation")]))
    cli(*TILE)
    assert "Undefined" in pyogrio.read_info(next(Path("out/labels").iterdir()))["crs"]


@pytest.mark.parametrize(
    "name",
    [
        "urn:ogc:def:crs,crs:EPSG::32616,crs:EPSG::5773",
        "EPSG:32616+5773",
        "http://www.opengis.net/def/crs-compound?1=http://www.opengis.net/def/crs/EPSG/0/32616"
        "&2=http://www.opengis.net/def/crs/EPSG/0/5773",
    ],
)
def test_a_compound_crs_is_read_by_its_horizontal_part(name):
    scene("images/a.tif")
    put(Path(), {"map.geojson": collection(feature(on_ground(HOUSE)), crs=name)})
    cli(*TILE)
    assert boxes() == [list(HOUSE.bounds)]


@pytest.mark.parametrize("crs", [DEGREES, "EPSG:32616"])
def test_a_null_crs_is_degrees_if_the_numbers_can_be(crs):
    scene("images/a.tif")
    house = moved(on_ground(HOUSE), "EPSG:32616", crs)
    put(Path(), {"map.geojson": collection(feature(house)) | {"crs": None}})
    cli(*TILE)
    np.testing.assert_allclose(boxes(), [HOUSE.bounds], atol=0.01)


def test_labels_with_no_known_crs_are_not_written_as_degrees():
    save("images/a.png", noise(*SIZE))
    world = "0.5 0 0 -0.5 733600.25 3725099.75"
    put(Path(), {"images/a.pgw": world, "map.geojson": collection(feature(on_ground(HOUSE, NORTH_UP)))})
    cli(*TILE)
    [written] = Path("out/labels").iterdir()
    crs = rasterio.CRS.from_user_input(pyogrio.read_info(written)["crs"])
    assert not crs.is_geographic and not crs.is_projected
    assert shape(json.loads(written.read_text())["features"][0]["geometry"]).equals(on_ground(HOUSE))
