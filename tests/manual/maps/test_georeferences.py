"""Georeferences in sidecars, GML, RPCs and control points, and `--ignore georeference`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.rpc import RPC
from rasterio.transform import GCPTransformer, RPCTransformer

from tests.support.image_files import GROUND, by_pillow, by_rasterio, by_tifffile, photo
from tests.support.jobs import cli, load, report, save
from tests.support.label_sets import put

APPLY = "apply", "in", "-o", "out"
WAY_ON = "--ignore", "georeference"
WORLD = "10\n0\n0\n-10\n500005\n3999995\n"
WKT = CRS.from_epsg(32633).to_wkt()


def aux_xml(content):
    return f"<PAMDataset>{content}</PAMDataset>"


def of_bands(content):
    return aux_xml("".join(f'<PAMRasterBand band="{band}">{content}</PAMRasterBand>' for band in (1, 2, 3)))


def assert_stops_and_goes_on(words, status=2):
    error = cli(*APPLY, status=status).stderr
    assert words in error and " ".join(WAY_ON) in error
    assert not Path("out/images").exists()
    assert report(*APPLY, *WAY_ON, "--overwrite")["warnings"] == []
    (path,) = Path("out/images").iterdir()
    assert np.array_equal(load(path), photo())


ESRI_WKT = CRS.from_epsg(32633).to_wkt(version="WKT1_ESRI")
PLACED = aux_xml(f"<SRS>{WKT}</SRS><GeoTransform>500000, 10, 0, 4000000, 0, -10</GeoTransform>")
TAB = """!table
!version 300
Definition Table
  File "a.png"
  Type "RASTER"
  (500000,4000000) (0,0) Label "1",
  (500640,4000000) (64,0) Label "2",
  (500640,3999520) (64,48) Label "3"
  CoordSys Earth Projection 8, 104, "m", 15, 0, 0.9996, 500000, 0
"""


@pytest.mark.parametrize(
    "sidecars",
    [
        {"a.pgw": WORLD, "a.prj": ESRI_WKT},
        {"a.pgw": WORLD, "a.PRJ": ESRI_WKT.encode("utf-8-sig")},
        {"a.png.aux.xml": PLACED, "a.pgw": "1 0 0 -1 5 5"},
        {"a.png.aux.xml": aux_xml(f"<SRS>{WKT}</SRS>"), "a.pgw": WORLD},
        {"a.tab": TAB},
    ],
)
def test_sidecars_place_an_image(sidecars):
    put(Path("in"), {"a.png": by_pillow(photo(), "PNG"), **sidecars})
    shutil.make_archive("in", "zip", "in")
    for given in "in", "in/a.png", "in.zip":
        cli("apply", given, "-o", "out", "--overwrite", "--strict", "--encode", "keep")
        with rasterio.open("out/images/a.tif") as sample:
            assert sample.crs.to_epsg() == 32633 and sample.transform.almost_equals(GROUND)
        assert np.array_equal(load("out/images/a.tif"), photo())


def test_a_sidecar_in_another_encoding_is_named():
    put(Path("in"), {"a.png": by_pillow(photo(), "PNG"), "a.pgw": WORLD, "a.prj": ESRI_WKT.encode("utf-16")})
    assert "a.prj is not UTF-8 text; save it as UTF-8" in cli(*APPLY, status=1).stderr


def test_an_aux_xml_overrules_a_geotiff_and_gives_nodata_and_scale():
    bands = of_bands("<NoDataValue>7</NoDataValue><Scale>0.1</Scale><Offset>2</Offset>")
    moved = bands.replace("<PAMDataset>", "<PAMDataset><GeoTransform>5, 1, 0, 9, 0, -1</GeoTransform>")
    put(Path("in"), {"a.tif": by_rasterio(photo()), "a.tif.aux.xml": moved})
    cli(*APPLY, "--encode", "keep")
    with rasterio.open("in/a.tif") as source, rasterio.open("out/images/a.tif") as sample:
        assert (sample.crs, sample.transform) == (source.crs, source.transform) and sample.transform.c == 5
        assert (sample.nodata, sample.scales, sample.offsets) == (7, (0.1,) * 3, (2,) * 3)


def test_a_msk_becomes_the_internal_mask():
    valid = photo()[..., 0] > 120
    put(Path("in"), {"a.tif": by_rasterio(photo())})
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open("in/a.tif", "r+") as source:
        source.write_mask(valid)
    cli(*APPLY, "--step", "flip: {axis: horizontal}")
    with rasterio.open("out/images/a.tif") as sample:
        assert Path("in/a.tif.msk").exists() and np.array_equal(sample.dataset_mask() > 0, valid[:, ::-1])


def test_a_mask_has_its_own_sidecars():
    put(Path("in"), {"a.tif": by_rasterio(photo())})
    put(Path("masks"), {"a.png": by_pillow(photo()[..., 0] // 128, "PNG"), "a.pgw": WORLD, "a.prj": WKT})
    cli(*APPLY, "--masks", "masks")
    with rasterio.open("out/masks/a.tif") as mask:
        assert (mask.crs.to_epsg(), mask.transform) == (32633, GROUND)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.prj", WKT[:50], "in/a.prj is damaged"),
        ("a.png.aux.xml", PLACED[:-20], "in/a.png.aux.xml is damaged"),
        ("a.RPB", "lineOffset = 1;", "in/a.RPB holds no"),
        ("a.png.msk", by_tifffile(photo(8, 8)), "in/a.png.msk is no TIFF of the size"),
    ],
    ids=range(4),
)
def test_a_bad_sidecar_is_a_bad_input(name, content, words):
    put(Path("in"), {"a.png": by_pillow(photo(), "PNG"), "a.pgw": WORLD, name: content})
    assert_stops_and_goes_on(words, status=1)


def gml_file():
    options = {"driver": "JP2OpenJPEG", "codec": "JP2", "geojp2": "no", "reversible": "yes", "quality": 100}
    return by_rasterio(photo(), **options)


def test_gml_places_a_jpeg_2000():
    put(Path("in"), {"a.jp2": gml_file()})
    cli(*APPLY)
    with rasterio.open("out/images/a.tif") as sample:
        assert (sample.crs.to_epsg(), sample.transform) == (32633, GROUND)


@pytest.mark.parametrize("kind", ["sidecar", "gml"])
def test_without_the_extra_the_job_stops_and_says_how_to_install_it(kind, monkeypatch):
    if kind == "gml":
        put(Path("in"), {"a.jp2": gml_file()})
    else:
        put(Path("in"), {"a.png": by_pillow(photo(), "PNG"), "a.png.aux.xml": PLACED})
    for module in "core.extras", "images.jpeg2000":
        monkeypatch.setattr(f"cropctl.{module}.find_spec", lambda name: None)
    assert_stops_and_goes_on('pip install ".[geo]"')


def polynomial(*first_terms):
    return [*first_terms, *np.linspace(0.002, -0.001, 20 - len(first_terms))]


RPCS = RPC(
    height_off=100,
    height_scale=500,
    lat_off=45,
    lat_scale=0.01,
    long_off=15,
    long_scale=0.01,
    line_off=23,
    line_scale=24,
    samp_off=30,
    samp_scale=32,
    line_num_coeff=polynomial(0.01, 0.1, -1, 0.05),
    line_den_coeff=polynomial(1, 0.01),
    samp_num_coeff=polynomial(-0.02, 1, 0.2, 0.03),
    samp_den_coeff=polynomial(1, -0.02),
)
POINTS = [
    GroundControlPoint(row, column, 15 + (column - 32) / 3000 + row / 9000, 45 - (row - 24) / 2500, 0)
    for row in (0, 48)
    for column in (0, 64)
]


def ground_to_pixels(path, longitudes, latitudes):
    with rasterio.open(path) as file:
        transformer = RPCTransformer(file.rpcs) if file.rpcs else GCPTransformer(file.gcps[0])
    with transformer:
        return np.array(transformer.rowcol(longitudes, latitudes, zs=[130] * len(latitudes), op=float))


def write_unprojected(kind):
    """Each pixel holds the row and the column of its centre."""
    pixels = np.mgrid[:48, :64].astype(np.float32) + 0.5
    place = {"gcps": POINTS, "crs": "EPSG:4326"} if kind == "points" else {"rpcs": RPCS}
    options = {kind: "YES", "profile": "baseline"} if kind in ("rpb", "rpctxt") else {}
    Path("in").mkdir()
    with rasterio.open("in/a.tif", "w", "GTiff", 64, 48, 2, dtype="float32", **place, **options) as file:
        file.write(pixels)


@pytest.mark.parametrize(
    ("kind", "step"),
    [
        ("tag", "flip: {axis: vertical}"),
        ("rpb", "rotate: {degrees: 90}"),
        ("rpctxt", "resize: {scale: 2, filter: bilinear}"),
        ("points", "rotate: {degrees: 270}"),
        ("points", "resize: {scale: 2, filter: bilinear}"),
    ],
)
def test_tiles_keep_rpcs_and_control_points(kind, step):
    write_unprojected(kind)
    cli("tile", "in", "-o", "tiles", "--size", 16, "--step", step, "--strict")
    longitudes, latitudes = np.random.default_rng(0).uniform((14.995, 44.995), (15.005, 45.005), (40, 2)).T
    in_source = ground_to_pixels("in/a.tif", longitudes, latitudes)
    checked = 0
    for path in Path("tiles/images").iterdir():
        in_tile = ground_to_pixels(path, longitudes, latitudes)
        inside = ((in_tile > 0.5) & (in_tile < 15.5)).all(axis=0)
        # The tile's pixels say which place of the source they show.
        shown = tifffile.imread(path).astype(float)
        rows, columns = in_tile[:, inside, None] - 1.5
        at_ground = shown[1, 1] + rows * (shown[2, 1] - shown[1, 1]) + columns * (shown[1, 2] - shown[1, 1])
        assert np.allclose(at_ground, in_source.T[inside], atol=1e-4)
        checked += inside.sum()
    assert checked >= 25


@pytest.mark.parametrize("kind", ["rpb", "points"])
def test_untile_restores_rpcs_and_control_points_from_the_receipts(kind):
    write_unprojected(kind)
    cli("tile", "in", "-o", "tiles", "--size", 20, "--format", "webdataset")
    cli("untile", "tiles", "-o", "out")
    ground = [15.001, 14.997], [45.002, 44.999]
    assert np.allclose(ground_to_pixels("out/images/a.tif", *ground), ground_to_pixels("in/a.tif", *ground))


def test_sidecars_that_repeat_a_geotiff_or_hold_statistics_do_not_stop():
    transform = ", ".join(f"{number:.16e}" for number in GROUND.to_gdal())
    band = '<PAMRasterBand band="1"><NoDataValue>0.0E+00</NoDataValue><Scale>1</Scale></PAMRasterBand>'
    files = {
        "a.tif": by_rasterio(photo(), nodata=0),
        "a.tfw": WORLD,
        "a.prj": WKT,
        "a.tif.aux.xml": aux_xml(f"<SRS>{WKT}</SRS><GeoTransform>{transform}</GeoTransform>{band}"),
        "b.png": by_pillow(photo(), "PNG"),
        "b.png.aux.xml": of_bands('<MDI key="STATISTICS_MEAN">3</MDI>'),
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
    for east in "500000", "600000":
        put(Path("in"), {"a.png.aux.xml": PLACED.replace(">500000,", f">{east},")})
        cli(*APPLY)
        with rasterio.open("out/images/a.tif") as sample:
            assert sample.transform.c == int(east)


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
