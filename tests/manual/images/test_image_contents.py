"""What files hold besides plain pixels, through the command: pages, alpha, masks, bands and sidecars."""

import re

import numpy as np
import pytest
import rasterio
import tifffile
import yaml
from affine import Affine
from PIL import Image
from rasterio.enums import ColorInterp

from cropctl.job.worker import encoding
from tests.support.image_files import GROUND, by_pillow, by_rasterio, by_tifffile, claiming, photo
from tests.support.jobs import cli, load, noise, records, report, save
from tests.support.label_sets import pipeline, put

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

VALID = np.add(*np.indices((48, 64))) > 30  # a collar across the top left corner
WORLD = "10\n1\n2\n-10\n500006\n3999995.5\n"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def warnings_of(*arguments):
    return {warning["kind"]: warning["examples"] for warning in report(*arguments)["warnings"]}


def gdal(path, attribute):
    with rasterio.open(path) as file:
        value = getattr(file, attribute)
        return value() if callable(value) else value


def pages(pixels, **options):
    return by_tifffile(np.moveaxis(pixels, 2, 0), photometric="minisblack", **options)


def test_pnm_and_jpeg_2000_are_inputs(tmp_path):
    save("in/e.ppm", photo())
    save("in/f.jp2", photo())
    file = pipeline(tmp_path, "in")
    for arguments in ("inspect", "in"), ("plan", file), ("run", file):
        assert warnings_of(*arguments) == {}
    assert np.array_equal(load("out/images/e.png"), photo()) and np.array_equal(
        load("out/images/f.png"), photo()
    )


def test_a_masks_further_pages_stop(tmp_path):
    put(tmp_path, {"in/a.png": by_pillow(photo(), "PNG"), "masks/a.tif": pages(photo(channels=5))})
    stop = cli("tile", "in", "--masks", "masks", "-o", "out", "--size", 32, status=2)
    assert "masks/a.tif has several pages" in stop.stderr


def test_declared_channels_come_back_from_their_tiles(tmp_path):
    metadata = {"axes": "CYX", "Channel": {"Name": list("ABCD")}}
    put(tmp_path, {"a.ome.tif": pages(photo(channels=4), ome=True, metadata=metadata)})
    assert warnings_of("tile", "a.ome.tif", "-o", "tiles", "--size", 32) == {}
    cli("untile", "tiles", "-o", "out")
    (path,) = tmp_path.glob("out/images/*")
    assert np.array_equal(tifffile.imread(path), np.moveaxis(photo(channels=4), 2, 0))
    tile = min(tmp_path.glob("tiles/images/*"))
    assert gdal(tile, "descriptions") == tuple("ABCD") and ColorInterp.alpha not in gdal(tile, "colorinterp")


def test_logits_may_have_a_page_for_each_class(tmp_path):
    save("a.png", photo(32, 64))
    cli("tile", "a.png", "-o", "tiles", "--size", 32)
    logits = noise(32, 64, 5, np.float32)
    for record, left in zip(records("tiles"), (0, 32), strict=True):
        put(tmp_path, {f"logits/{record['key']}.tif": pages(logits[:, left : left + 32])})
    assert warnings_of("untile", "tiles", "--predictions", "logits", "--argmax", "-o", "out") == {}
    assert np.array_equal(load("out/predictions/a.png"), logits.argmax(axis=2))


@pytest.mark.parametrize(("declared", "read"), [(6, 6), (5, 1)])
def test_pages_are_channels_where_data_yaml_says_so(tmp_path, declared, read):
    put(tmp_path, {"set/images/a.tif": pages(photo(channels=6)), "set/labels/a.txt": "0 .5 .5 .2 .2"})
    put(tmp_path, {"set/data.yaml": f"names: [cell]\nchannels: {declared}\ntrain: images\nval: images"})
    command = "tile", "set/images", "--labels", "set/labels", "-o", "out", "--size", 48
    if cli(*command, status=2 if read == 1 else 0).exit_code:
        cli(*command, "--pages", "first")
    tile = tifffile.imread(min(tmp_path.glob("out/**/*.tif")))  # for YOLO, it has a page for each band
    assert np.array_equal(tile, np.moveaxis(photo(channels=6)[:, :48, :read], 2, 0).squeeze())


def white_stripe():
    pixels = np.zeros((8, 8, 4), np.uint8)
    pixels[:, :3] = 255
    return pixels


@pytest.mark.parametrize("stored_as", [None, "files", "webdataset", "npy"])
@pytest.mark.parametrize("kind", ["unassalpha", "unspecified"])
def test_only_alpha_weights_a_resize_and_is_written_as_alpha(tmp_path, kind, stored_as):
    put(tmp_path, {"in/a.tif": by_tifffile(white_stripe(), photometric="rgb", extrasamples=[kind])})
    if stored_as:
        cli("run", pipeline(tmp_path, "in", path="stored", format=stored_as))
    cli(
        "run",
        pipeline(tmp_path, "stored" if stored_as else "in", {"resize": {"size": 4, "filter": "bilinear"}}),
    )
    image = (
        Image.fromarray(white_stripe())
        if kind == "unassalpha"
        else Image.frombytes("CMYK", (8, 8), white_stripe())
    )
    expected = np.asarray(image.resize((4, 4), Image.Resampling.BILINEAR))
    np.testing.assert_allclose(tifffile.imread("out/images/a.tif"), expected.astype(int), atol=1)
    assert (gdal("out/images/a.tif", "colorinterp")[3] == ColorInterp.alpha) == (kind == "unassalpha")


def test_the_edge_of_a_resized_png_stays_white(tmp_path):
    save("a.png", white_stripe())
    cli("run", pipeline(tmp_path, "a.png", {"resize": {"size": 4, "filter": "bilinear"}}))
    assert load("out/images/a.png")[0, 1].tolist() == [255, 255, 255, 128]


def test_premultiplied_alpha_stays_so_in_a_tiff(tmp_path):
    put(tmp_path, {"a.tif": by_tifffile(white_stripe(), photometric="rgb", extrasamples=["assocalpha"])})
    assert (
        warnings_of("run", pipeline(tmp_path, "a.tif", {"resize": {"size": 4, "filter": "bilinear"}})) == {}
    )
    assert tifffile.imread("out/images/a.tif")[0, 1].tolist() == [128] * 4
    assert load("out/images/a.tif")[0, 1].tolist() == [255, 255, 255, 128]  # Pillow divides by alpha


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("output", [[], ["--format", "webdataset", "--encode", "tiff"]], ids=["files", "tar"])
def test_an_internal_mask_follows_the_tiles_and_comes_back(tmp_path, monkeypatch, output, streamed):
    put(tmp_path, {"a.tif": by_rasterio(photo(), VALID)})
    if streamed:
        monkeypatch.setattr(encoding, "STREAMED_BYTES", 0)
    assert (
        warnings_of("tile", "a.tif", "-o", "tiles", "--size", 40, "--overlap", 8, "--edge", "pad", *output)
        == {}
    )
    if not output:
        padded = np.pad(VALID, ((0, 24), (0, 8)))
        for y, x in (0, 0), (32, 32):
            mask = gdal(f"tiles/images/a_y{y:05}_x{x:05}.tif", "dataset_mask")
            assert np.array_equal(mask == 255, padded[y : y + 40, x : x + 40])
    cli("untile", "tiles", "-o", "out")
    assert np.array_equal(gdal("out/images/a.tif", "dataset_mask") == 255, VALID)
    assert np.array_equal(np.moveaxis(gdal("out/images/a.tif", "read"), 0, 2), photo())


def test_an_internal_mask_is_read_by_window(tmp_path):
    put(tmp_path, {"a.tif": by_rasterio(photo(), VALID, tiled=True, blockxsize=16, blockysize=16)})
    job = {
        "input": {"images": "a.tif", "max_pixels": 1000},
        "steps": [{"tile": {"size": 24}}],
        "output": "out",
    }
    put(tmp_path, {"job.yaml": yaml.safe_dump(job)})
    cli("run", "job.yaml")
    assert np.array_equal(gdal("out/images/a_y00000_x00024.tif", "dataset_mask") == 255, VALID[:24, 24:48])


@pytest.mark.slow
def test_real_internal_masks_come_back(corpus):
    for name in "goes", "cogeo":
        source = corpus / f"data/formats/geotiff/{name}.tif"
        cli("tile", source, "-o", f"{name}/tiles", "--size", 300)
        cli("untile", f"{name}/tiles", "-o", f"{name}/out")
        assert np.array_equal(
            gdal(f"{name}/out/images/{name}.tif", "dataset_mask"), gdal(source, "dataset_mask")
        )


def test_an_internal_mask_follows_random_steps(tmp_path):
    put(tmp_path, {"a.tif": by_rasterio(np.dstack([VALID * np.uint8(255)] * 3), VALID)})
    steps = (
        {"rotate": {"degrees": 90}},
        {"random_crop": {"size": 30, "count": 5}},
        {"convert": {"color": "gray"}},
    )
    cli("run", pipeline(tmp_path, "a.tif", *steps, {"resize": {"scale": 2, "filter": "nearest"}}))
    paths = list(tmp_path.glob("out/images/*"))
    assert len(paths) == 5
    for path in paths:
        assert np.array_equal(gdal(path, "dataset_mask"), gdal(path, "read")[0])


BANDS = {
    "descriptions": ("B2 <blue> & more", "B3 é", "B4", "B8"),
    "scales": (1e-4, 2e-4, 1.0, 0.5),
    "offsets": (-0.1, 0.0, 3.0, 0.0),
    "units": ("W/m²", None, None, "K"),
    "colorinterp": (ColorInterp.blue, ColorInterp.green, ColorInterp.red, ColorInterp.undefined),
}


def save_bands():
    with rasterio.open("a.tif", "w", "GTiff", 64, 48, 4, "EPSG:32633", GROUND, "uint16") as file:
        for name, values in BANDS.items():
            setattr(file, name, [value or "" for value in values] if name == "units" else values)
        file.write(np.moveaxis(photo(channels=4), 2, 0))


@pytest.mark.parametrize("format", ["files", "npy"])
def test_bands_keep_their_meaning_through_tile_and_untile(tmp_path, format):
    save_bands()
    cli("tile", "a.tif", "-o", "tiles", "--size", 32, "--format", format)
    cli("untile", "tiles", "-o", "out")
    for path in "out/images/a.tif", *tmp_path.glob("tiles/images/*.tif"):
        assert {name: gdal(path, name) for name in BANDS} == BANDS


def test_bands_follow_a_crop_and_lose_their_scale_to_arithmetic(tmp_path):
    save_bands()
    crop = {"crop": {"size": 2, "axis": -1}}
    cli("run", pipeline(tmp_path, "a.tif", crop))
    kept = [BANDS["descriptions"].index(name) for name in gdal("out/images/a.tif", "descriptions")]
    assert np.array_equal(tifffile.imread("out/images/a.tif"), photo(channels=4)[..., kept])
    assert gdal("out/images/a.tif", "scales") == tuple(BANDS["scales"][band] for band in kept)
    cli("run", pipeline(tmp_path, "a.tif", {"convert": {"scale": 1e-4}}, path="scaled"))
    assert gdal("scaled/images/a.tif", "scales") == (1.0,) * 4
    assert gdal("scaled/images/a.tif", "descriptions") == BANDS["descriptions"]


@pytest.mark.parametrize("given", ["in", "in/a.{}", "in/*.{}"])
@pytest.mark.parametrize(
    ("image", "world"), [("tif", "tfw"), ("jpg", "JGW"), ("png", "pngw"), ("png", "wld")]
)
def test_a_world_file_places_the_samples(tmp_path, image, world, given):
    save(f"in/a.{image}", photo())
    for content in WORLD, WORLD.replace("500006", "700006"):  # a rerun sees the change
        put(tmp_path, {f"in/a.{world}": content})
        result = report("tile", given.format(image), "-o", "out", "--size", 32)
        assert (result["warnings"], result["ignored"]) == ([], {})
        expected = gdal(f"in/a.{image}", "transform") @ Affine.translation(32, 16)
        assert expected.c > 500_000 and gdal("out/images/a_y00016_x00032.tif", "transform").almost_equals(
            expected
        )


def test_a_small_jpeg_that_claims_a_huge_size_is_refused_from_its_header(tmp_path):
    put(tmp_path, {"in/a.jpg": claiming("JPEG", 16_000)})
    assert "cannot hold 16000x16000 pixels" in cli("plan", pipeline(tmp_path, "in"), status=1).output


@pytest.mark.parametrize("output", [{"encode": "jpeg"}, {"encode": "webp"}, {"format": "parquet"}], ids=str)
@pytest.mark.parametrize(
    ("channels", "dtype"), [(3, "u2"), (4, "u2"), (2, "f4"), (6, "u1"), (6, "i2"), (1, "u2")]
)
def test_every_advice_on_a_codec_works_when_followed(tmp_path, channels, dtype, output):
    save("in/a.npy", noise(20, 24, channels, dtype))
    error = cli("run", pipeline(tmp_path, "in", **output), status=1).stderr
    advice = [yaml.safe_load(text) for text in re.findall(r"`(\w+: [^`]+)`", error)]
    *steps, codec = advice
    assert steps and "encode" in codec
    assert report("run", pipeline(tmp_path, "in", *steps, path="converted", **output))["samples"] == 1
    assert report("run", pipeline(tmp_path, "in", path="lossless", **output | codec))["samples"] == 1


@pytest.mark.parametrize(
    ("target", "error"),
    [
        ("cropctl.kernels.png.unfilter_rows", EOFError("Ran out of input")),
        ("simplejpeg.decode_jpeg", ValueError("Insufficient memory (case 4)")),
        ("simplejpeg.decode_jpeg", RuntimeError("can't start new thread")),
    ],
)
def test_the_machines_fault_is_not_blamed_on_an_image(tmp_path, monkeypatch, target, error):
    def fail(*_):
        raise error

    save("in/a.png", photo())
    save("in/b.jpg", photo())
    monkeypatch.setattr(target, fail)
    output = cli("tile", "in", "-o", "out", "--size", 32, "--on-error", "skip", status=1).output
    assert "this machine" in output and "in/" not in output
