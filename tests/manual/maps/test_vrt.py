"""VRT files, and the other rasters that GDAL reads."""

import os
import shutil
import sys
from pathlib import Path
from subprocess import check_output

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile

from tests.support.image_files import GROUND, by_pillow, by_rasterio, by_tifffile, photo
from tests.support.jobs import cli, load, noise, records, report, tree
from tests.support.label_sets import put
from tests.support.maps_and_slides import corners, pyramid, read_map, write_map, write_slide
from tests.support.web_server import Site, serving

APPLY = "apply", "in", "-o", "out"
PIXELS = noise(40, 1100, 2, np.uint16) | 1


def vrt(bands, width=1100, height=40, more=""):
    place = "<SRS>EPSG:32633</SRS><GeoTransform>1000, 1, 0, 80, 0, -1</GeoTransform>"
    return f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}">{more}{place}{bands}</VRTDataset>'


def band(content, number=1, dtype="UInt16", more=""):
    return f'<VRTRasterBand dataType="{dtype}" band="{number}" {more}>{content}</VRTRasterBand>'


def source(name, number=1, left=0, width=500, more=""):
    return (
        f'<ComplexSource><SourceFilename relativeToVRT="1">{name}</SourceFilename>{more}'
        f'<SourceBand>{number}</SourceBand><SourceProperties RasterXSize="500" RasterYSize="40"/>'
        '<SrcRect xOff="0" yOff="0" xSize="500" ySize="40"/>'
        f'<DstRect xOff="{left}" yOff="0" xSize="{width}" ySize="40"/></ComplexSource>'
    )


def write_mosaic(path="in/a.vrt", parts="parts", pixels=PIXELS):
    """Two files, with 100 columns of NoData between them."""
    folder = Path(path).parent
    folder.mkdir(parents=True, exist_ok=True)
    write_map(folder / parts / "west.tif", pixels[:, :500])
    write_map(folder / parts / "east.tif", pixels[:, 600:])
    bands = ""
    for number in range(1, pixels.shape[2] + 1):
        sources = source(f"{parts}/west.tif", number) + source(f"{parts}/east.tif", number, left=600)
        bands += band(f"<NoDataValue>0</NoDataValue><Description>B{number}</Description>{sources}", number)
    Path(path).write_text(vrt(bands))


def assert_same_map(path, original):
    with rasterio.open(path) as found, rasterio.open(original) as expected:
        assert np.array_equal(found.read(), expected.read()) and found.dtypes == expected.dtypes
        assert np.array_equal(found.dataset_mask(), expected.dataset_mask())
        assert found.transform.almost_equals(expected.transform)
        assert (found.crs.to_epsg(), found.nodata) == (expected.crs.to_epsg(), expected.nodata)


@pytest.mark.parametrize("max_pixels", [10_000, 100_000], ids=["by window", "whole"])
def test_a_mosaic_gives_rasterios_tiles_and_its_parts_give_none(max_pixels):
    write_mosaic()
    cli(
        "tile", "in", "-o", "tiles", "--size", "40x220", "--strict", "--set", f"input.max_pixels={max_pixels}"
    )
    assert {record["source"] for record in records("tiles")} == {"a.vrt"}
    with rasterio.open("in/a.vrt") as mosaic:
        for key, (top, left) in corners("tiles").items():
            with rasterio.open(f"tiles/images/{key}.tif") as tile:
                window = rasterio.windows.Window(left, top, tile.width, tile.height)
                assert np.array_equal(tile.read(), mosaic.read(window=window, boundless=True))
                assert (tile.transform, tile.descriptions) == (mosaic.window_transform(window), ("B1", "B2"))


def test_a_vrt_is_never_copied_and_may_be_ignored():
    write_mosaic()
    cli(*APPLY, "--encode", "keep")
    assert os.listdir("out/images") == ["a.tif"]
    assert_same_map("out/images/a.tif", "in/a.vrt")
    assert report(*APPLY, "--overwrite", "--ignore", ".vrt")["samples"] == 2


def test_a_vrt_as_mask_and_as_pair():
    write_map("in/a.tif", noise(40, 1100))
    write_mosaic("masks/a.vrt", pixels=PIXELS[..., :1] % 5)
    write_mosaic("pairs/a.vrt")
    cli(*APPLY, "--masks", "masks", "--pairs", "pairs", "--strict")
    assert np.array_equal(read_map("out/masks/a.tif")[0], read_map("masks/a.vrt")[0])
    assert_same_map("out/pairs/a.tif", "pairs/a.vrt")


@pytest.mark.parametrize(
    "options",
    [
        {"valid": noise(48, 64, 0) > 99},
        {"nodata": 120},
        {"crs": "+proj=aea +lat_1=20 +lat_2=40 +datum=WGS84"},
    ],
)
def test_a_vrt_that_gdal_writes(options):
    put(Path("in"), {"part.tif": by_rasterio(photo(), **options)})
    rasterio.shutil.copy("in/part.tif", "in/a.vrt", driver="VRT")
    cli(*APPLY)
    assert_same_map("out/images/a.tif", "in/a.vrt")
    assert read_map("out/images/a.tif")[1]["crs"] == read_map("in/a.vrt")[1]["crs"]


def test_a_vrt_that_resamples_and_scales_bands_of_two_types():
    write_map("in/part.tif", PIXELS[:, :500])
    enlarged = source("part.tif", width=1000).replace("<ComplexSource", '<ComplexSource resampling="cubic"')
    scaled = source("part.tif", 2, more="<ScaleRatio>0.5</ScaleRatio>")
    Path("in/a.vrt").write_text(vrt(band(enlarged) + band(scaled, 2, "Float32")))
    cli(*APPLY)
    with rasterio.open("in/a.vrt") as expected:
        assert np.array_equal(
            read_map("out/images/a.tif")[0], np.dstack([expected.read(1), expected.read(2)])
        )


def test_infrared_that_is_tagged_as_alpha_stays_a_band():
    put(Path("in"), {"part.tif": by_rasterio(photo(channels=4))})
    rasterio.shutil.copy("in/part.tif", "in/a.vrt", driver="VRT")
    cli(*APPLY)
    with rasterio.open("in/a.vrt") as given, rasterio.open("out/images/a.tif") as found:
        assert (given.colorinterp[3].name, found.colorinterp[3].name) == ("alpha", "undefined")


@pytest.mark.parametrize(("given", "parts"), [("in", "parts"), ("in", "../other"), ("in/a.vrt", "parts")])
def test_a_rerun_sees_a_part_that_is_replaced_under_its_size_and_time(given, parts):
    write_mosaic(parts=parts)
    command = "apply", given, "-o", "out"
    cli(*command)
    assert report(*command)["up_to_date"]
    part = Path("in", parts, "east.tif")
    before = part.stat()
    write_map(part, PIXELS[:, :500])
    os.utime(part, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not report(*command)["up_to_date"]
    assert_same_map("out/images/a.tif", "in/a.vrt")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (Path.unlink, "parts/east.tif, which does not exist"),
        (lambda path: path.write_bytes(b"junk"), "parts/east.tif, which is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:40_000]), "is a corrupt VRT"),
        (lambda path: write_map(path, PIXELS[:, :400]), "whose size has changed"),
        (lambda path: write_map(path, PIXELS[:, :500, :1]), "in/a.vrt"),
    ],
)
def test_a_bad_part_is_an_error_and_never_zeros(damage, words):
    write_mosaic()
    damage(Path("in/parts/east.tif"))
    assert words in cli(*APPLY, status=1).stderr
    assert not Path("out/images").exists()


def test_vrts_of_one_text_over_other_pixels_are_no_copies():
    for split, seed in ("train", 1), ("val", 2):
        write_mosaic(f"in/{split}/a.vrt", pixels=noise(40, 1100, 2, np.uint16, seed))
    assert report(*APPLY, "--ignore", "georeference")["samples"] == 2
    assert report(*APPLY, "--ignore", "georeference", "--overwrite", "--duplicates", "drop")["samples"] == 2


@pytest.mark.parametrize("mosaic_of", ["images", "masks"])
def test_a_mosaic_does_not_hide_images_from_their_own_masks(mosaic_of):
    write_mosaic("in/images/all.vrt", ".")
    write_mosaic("in/masks/all.vrt", ".", PIXELS[..., :1] % 3)
    Path("in", "masks" if mosaic_of == "images" else "images", "all.vrt").unlink()
    assert cli(*APPLY, status=2).stderr.endswith("add --ignore .vrt\n")
    cli(*APPLY, "--ignore", ".vrt", "--strict")
    assert sorted(os.listdir("out/masks")) == ["east.tif", "west.tif"]


def test_in_an_archive_the_parts_are_read_and_the_vrt_is_counted():
    write_mosaic()
    shutil.make_archive("maps", "zip", "in")
    result = report("apply", "maps.zip", "-o", "out")
    assert result["samples"] == 2 and "VRT files, which are read only from a disk" in result["ignored"]
    assert "read only from a disk" in cli("apply", "maps.zip/a.vrt", "-o", "other", status=2).stderr


# Nothing is fetched, and nothing runs


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A URL on this machine, and the requests that it has had."""
    requests = []

    class Watched(Site):
        def parse_request(self):
            requests.append(self.raw_requestline)
            return super().parse_request()

    with serving(Watched, tmp_path_factory.mktemp("site")) as url:
        yield url, requests


SERVICE = "<GDAL_WMTS><GetCapabilitiesUrl>URL/wmts</GetCapabilitiesUrl></GDAL_WMTS>"
REMOTE = vrt(band(source("/vsicurl/URL/a.tif")))
PYTHON = (
    "<PixelFunctionType>f</PixelFunctionType><PixelFunctionLanguage>Python</PixelFunctionLanguage>"
    "<PixelFunctionCode>def f(*args, **more): open('ran', 'w')</PixelFunctionCode>"
)
OVERVIEWS = '<Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">/vsicurl/URL/o.tif</MDI></Metadata>'
REDUCED = vrt(band(source("part.tif", width=100, more="<UseMaskBand>true</UseMaskBand>")))
REFUSED = {
    "vsi": {"a.vrt": REMOTE},
    "url": {"a.vrt": vrt(band(source("URL/a.tif")))},
    "connection string": {"a.vrt": vrt(band(source("WMS:URL/wms")))},
    "nested": {"a.vrt": vrt(band(source("b.vrt"))), "b.vrt": REMOTE},
    "nested under another name": {"a.vrt": vrt(band(source("b.tif"))), "b.tif": REMOTE},
    "inline": {"a.vrt": vrt(band(f"<SimpleSource>{REMOTE}</SimpleSource>"))},
    "service file": {"a.vrt": vrt(band(source("b.xml"))), "b.xml": SERVICE},
    "attribute": {"a.vrt": REDUCED.replace("<ComplexSource", '<ComplexSource SourceFilename="URL/a.tif"')},
    "python": {"a.vrt": vrt(band(PYTHON, more='subClass="VRTDerivedRasterBand"'))},
    "raw": {
        "a.vrt": vrt(band("<SourceFilename>part.tif</SourceFilename>", more='subClass="VRTRawRasterBand"'))
    },
    "warped": {"a.vrt": REDUCED.replace("<VRTDataset", '<VRTDataset subClass="VRTWarpedDataset"')},
    "overviews beside a part": {"a.vrt": REDUCED, "part.tif.ovr": SERVICE},
    "mask beside a part": {"a.vrt": REDUCED, "part.tif.msk": SERVICE},
    "overviews named by a part": {
        "a.vrt": REDUCED,
        "part.tif.aux.xml": f"<PAMDataset>{OVERVIEWS}</PAMDataset>",
    },
    "service under a raster's name": {"a.img": SERVICE},
}
HARMLESS = {
    "overviews in the vrt": {"a.vrt": REDUCED.replace("<SRS>", f"{OVERVIEWS}<SRS>")},
    "crs": {"a.vrt": REDUCED.replace("EPSG:32633", "URL/crs")},
    "sidecar": {"part.tif.aux.xml": f"<PAMDataset><SRS>URL/crs</SRS>{OVERVIEWS}</PAMDataset>"},
}


@pytest.mark.parametrize("case", [*REFUSED, *HARMLESS])
def test_nothing_is_fetched_and_no_code_runs(case, server, monkeypatch):
    url, requests = server
    monkeypatch.setenv("GDAL_VRT_ENABLE_PYTHON", "YES")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    files = (REFUSED | HARMLESS)[case]
    write_map("in/part.tif", PIXELS[:, :500])
    put(Path("in"), {name: text.replace("URL", url) for name, text in files.items()})
    given = "in/" + next(iter(files)).removesuffix(".aux.xml")
    cli("apply", given, "-o", "out", status=1 if case in REFUSED else 0)
    assert not requests and not Path("ran").exists()


# Other formats


@pytest.mark.parametrize(
    ("name", "driver", "options"),
    [
        ("a.img", "HFA", {"compressed": True}),
        ("a.img", "ENVI", {}),
        ("a.bil", "EHdr", {}),
        ("a.ntf", "NITF", {"icords": "N"}),
    ],
)
def test_other_rasters_are_read_as_rasterio_reads_them(name, driver, options):
    put(Path(), {"a.tif": by_rasterio(PIXELS, nodata=1)})
    Path("in").mkdir()
    rasterio.shutil.copy("a.tif", f"in/{name}", driver=driver, **options)
    cli(*APPLY, "--strict", "--encode", "keep")
    assert_same_map("out/images/a.tif", f"in/{name}")
    os.truncate(f"in/{name}", os.path.getsize(f"in/{name}") * 3 // 4)
    assert f"in/{name} is a " in cli(*APPLY, "--overwrite", status=1).stderr


def test_a_palette_is_colours_in_an_image_and_indices_in_a_mask():
    classes = noise(20, 30, 0) % 3
    colors = {0: (0, 0, 0), 1: (255, 0, 0), 2: (0, 255, 255)}
    for folder in "in", "masks":
        Path(folder).mkdir()
        with rasterio.open(f"{folder}/a.img", "w", "HFA", 30, 20, 1, "EPSG:32633", GROUND, "uint8") as file:
            file.write(classes, 1)
            file.write_colormap(1, colors)
    cli(*APPLY, "--masks", "masks")
    assert np.array_equal(load("out/images/a.tif"), np.array(list(colors.values()))[classes])
    assert np.array_equal(load("out/masks/a.tif"), classes)


def test_a_tiff_that_only_gdal_decodes():
    """NeXT's compression has 2 bits a pixel. A row that starts with 0 is stored as it is."""
    values = noise(8, 16, 0) % 4
    packed = np.packbits(np.unpackbits(values[..., None], axis=2)[..., 6:].reshape(8, -1), axis=1)
    put(Path("in"), {"a.tif": by_tifffile(np.pad(packed, ((0, 0), (1, 0))), metadata=None)})
    with tifffile.TiffFile("in/a.tif", mode="r+") as file:
        for tag, value in ("Compression", 32766), ("BitsPerSample", 2), ("ImageWidth", 16):
            file.pages[0].tags[tag].overwrite(value)
    cli(*APPLY)
    assert np.array_equal(read_map("out/images/a.tif")[0][..., 0], values * 85)


def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    write_mosaic()
    monkeypatch.setattr("cropctl.core.extras.find_spec", lambda module: None)
    assert 'pip install ".[geo]"' in cli(*APPLY, status=2).stderr


def test_tiff_geotiff_and_aperio_import_neither_library():
    write_map("in/map.tif", photo())
    write_slide("in/slide.svs", pyramid(photo(128, 128), 2))
    put(
        Path("in"),
        {"b.png": by_pillow(photo(), "PNG"), "b.pgw": "1 0 0 -1 5 5", "c.tif": by_tifffile(photo())},
    )
    script = (
        "import sys, cropctl; cropctl.run({'input': 'in', 'output': 'out'});"
        "print({'rasterio', 'openslide'} & set(sys.modules))"
    )
    assert check_output([sys.executable, "-c", script], text=True).strip() == "set()"
    assert len(tree("out/images")) == 4
