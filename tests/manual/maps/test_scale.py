from pathlib import Path

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from tests.support.jobs import ON_WINDOWS, cli, load, noise, report, save
from tests.support.maps_and_slides import corners, psnr, pyramid, read_map, write_map, write_slide

APPLY = "apply", "in", "-o", "out"


def size_in_um(path):
    with tifffile.TiffFile(path) as file:
        return pytest.approx([1e4 / n for n in file.pages.first.get_resolution("centimeter")])


def test_mixed_maps_come_to_one_scale():
    write_map("in/metres.tif", noise(40, 60), 0.5)
    write_map("in/feet.tif", noise(100, 100), 1.0, "EPSG:2263")
    write_map("in/oblong.tif", noise(10, 10), (2.0, 4.0))
    cli(*APPLY, "--pixel-size", "100cm", "--strict")
    found = {path.stem: read_map(path) for path in Path("out/images").iterdir()}
    assert {name: pixels.shape[:2] for name, (pixels, _) in found.items()} == {
        "metres": (20, 30),
        "feet": (30, 30),
        "oblong": (40, 20),
    }
    assert tuple(found["metres"][1]["transform"])[:6] == (1, 0, 1000, 0, -1, 80)


@pytest.mark.parametrize("kind", ["degrees", "png", "print"])
def test_an_unknown_scale_names_the_way_out(kind):
    if kind == "degrees":
        write_map("in/a.tif", noise(8, 8), 5.0, "EPSG:4326")
    else:
        save("in/a.png" if kind == "png" else "in/a.tif", noise(8, 8), dpi=(300, 300))
    assert "`input.pixel_size`" in cli(*APPLY, "--pixel-size", "1m", status=1).stderr
    cli(*APPLY, "--pixel-size", "1m", "--input-pixel-size", "50cm", "--overwrite")
    assert load(next(Path("out/images").iterdir())).shape == (4, 4, 3)


@pytest.mark.parametrize("length", ["0.5um", "0.5 µm", "0.5μm", "500nm", ".0005mm", "5e-7m"])
def test_lengths_as_they_are_typed(length):
    write_slide("in/a.svs", [noise(64, 64)])
    cli(*APPLY, "--pixel-size", length)
    assert (load("out/images/a.tif").shape, size_in_um("out/images/a.tif")) == ((32, 32, 3), [0.5, 0.5])


@pytest.mark.parametrize("length", ["0.5", "0m", "-1m", "20x", "0,5m"])
def test_a_length_needs_its_unit(length):
    assert "such as 0.5m" in cli(*APPLY, "--pixel-size", length, status=2).stderr


@pytest.mark.parametrize(
    "options",
    [
        {"ome": True, "metadata": {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}},
        {"imagej": True, "resolution": (4, 2), "metadata": {"unit": "micron"}},
        {"resolution": (4e4, 2e4), "resolutionunit": "CENTIMETER"},
    ],
)
def test_a_microscopes_scale_is_read_and_follows_the_steps(options):
    tifffile.imwrite("a.tif", noise(16, 32, 0), **options)
    cli("apply", "a.tif", "-o", "out", "--step", "rotate: {degrees: 90}", "--step", "resize: {scale: 0.5}")
    assert size_in_um("out/images/a.tif") == [1, 0.5]
    cli("apply", "out", "-o", "again", "--pixel-size", "1um")
    assert (load("again/images/a.tif").shape, size_in_um("again/images/a.tif")) == ((8, 8), [1, 1])


@pytest.mark.parametrize(
    ("wanted", "level"), [("0.25um", 0), ("0.9um", 0), ("1um", 1), ("3um", 1), ("8um", 2)]
)
@pytest.mark.parametrize("kind", ["svs", "ome"])
def test_the_coarsest_level_that_is_fine_enough_is_read(kind, wanted, level):
    levels = [np.full((512 // n, 768 // n, 3), value, np.uint8) for value, n in enumerate((1, 4, 16))]
    if kind == "svs":
        write_slide("a.tif", levels)
    else:
        with tifffile.TiffWriter("a.tif", ome=True) as writer:
            metadata = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25, "axes": "CYX"}
            for number, own in enumerate(levels):
                options = {"subfiletype": 1} if number else {"subifds": 2, "metadata": metadata}
                writer.write(np.moveaxis(own, 2, 0), tile=(64, 64), photometric="minisblack", **options)
    cli("apply", "a.tif", "-o", "out", "--pixel-size", wanted, "--strict")
    assert np.unique(tifffile.imread("out/images/a.tif")).tolist() == [level]


def test_an_overview_is_read_as_gdal_has_it():
    write_map("in/a.tif", noise(200, 300), overviews=[2, 4], tiled=True)
    cli(*APPLY, "--pixel-size", "4m")
    np.testing.assert_array_equal(load("out/images/a.tif"), tifffile.imread("in/a.tif", key=2))


def test_a_level_serves_a_cropped_and_flipped_image_and_its_mask():
    y, x = np.mgrid[:403, :611]
    pixels = np.uint8(np.dstack([128 + 100 * np.sin(y / 15), 128 + 100 * np.cos(x / 19), (x + y) / 4]))
    write_slide("in/a.svs", pyramid(pixels, 4))
    mask = save("masks/a.png", np.uint8(x > 300))
    steps = "--step", "crop: {offset: [33, 50], size: [320, 480]}", "--step", "flip: {axis: horizontal}"
    cli(*APPLY, *steps, "--pixel-size", "2um", "--masks", "masks")
    expected = Image.fromarray(pixels[33:353, 50:530][:, ::-1]).resize((60, 40), Image.Resampling.BILINEAR)
    assert psnr(load("out/images/a.tif"), np.asarray(expected)) > 42
    np.testing.assert_array_equal(load(next(Path("out/masks").iterdir())), mask[37:353:8, 525:49:-8])


def test_inspect_shows_what_a_map_and_a_stack_hold():
    write_map("in/a.tif", noise(64, 64), 0.3, nodata=0, overviews=[2, 4])
    tifffile.imwrite("in/b.tif", np.zeros((5, 2, 8, 8), np.uint8), imagej=True, metadata={"axes": "ZCYX"})
    found = report("inspect", "in")
    assert [found[key] for key in ("pixel_sizes", "crs", "nodata", "levels", "pages")] == [
        {fact: 1} for fact in ("0.3m", "EPSG:32633", "0", "1/2 1/4", "Z=5 C=2")
    ]
    assert "EPSG:32633" in cli("inspect", "in").stdout


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("a.tif", {"extratags": [(65420, "I", 1, 1, False)]}, "slide"),
        ("a.tif", {"software": "Philips DP v1.0", "description": "<DataObject></DataObject>"}, "slide"),
        ("a.tif", {"description": "<scn></scn>", "tile": (16, 16)}, "no slide that OpenSlide knows"),
        ("a.mrxs", {}, "no slide that OpenSlide knows"),
        ("a.vsi", {}, "Olympus VSI"),
    ],
)
def test_a_slide_that_openslide_cannot_read_is_not_taken_for_a_plain_tiff(name, options, words):
    tifffile.imwrite(name, noise(16, 16), metadata=None, **options)
    assert words in cli("apply", name, "-o", "out", status=1).stderr


@pytest.mark.parametrize("name", ["cmu-1-small-region.svs", "tcga-cr-7395-01a-01-ts1.svs"])
def test_tiles_are_openslides(corpus, name):
    cli(
        "tile",
        corpus / "data/slides" / name,
        "-o",
        "out",
        "--size",
        512,
        "--edge",
        "partial",
        "--encode",
        "npy",
    )
    with openslide.OpenSlide(corpus / "data/slides" / name) as slide:
        for key, (top, left) in list(corners("out").items())[::3]:
            tile = np.load(f"out/images/{key}.npy")
            region = slide.read_region((left, top), 0, tile.shape[1::-1]).convert("RGB")
            np.testing.assert_allclose(tile, region, atol=int(ON_WINDOWS))  # there the builds round apart


def test_a_reduced_slide_is_like_openslides(corpus):
    path = corpus / "data/slides/cmu-1-small-region.svs"
    cli("apply", path, "-o", "out", "--pixel-size", "2um", "--encode", "npy")
    with openslide.OpenSlide(path) as slide:
        whole = slide.read_region((0, 0), 0, slide.dimensions).convert("RGB")
    size = round(whole.width * 0.499 / 2), round(whole.height * 0.499 / 2)
    assert psnr(load(f"out/images/{path.stem}.npy"), whole.resize(size, Image.Resampling.BILINEAR)) >= 35


def test_a_real_level_lies_on_the_full_size(corpus):
    path = corpus / "data/slides/tcga-cr-7395-01a-01-ts1.svs"
    cli("apply", path, "-o", "out", "--input-pixel-size", "1um", "--pixel-size", "4um", "--encode", "npy")
    result = load(f"out/images/{path.stem}.npy")
    with openslide.OpenSlide(path) as slide:
        whole = slide.read_region((0, 0), 0, slide.dimensions).convert("RGB")
    assert psnr(result, whole.resize(result.shape[1::-1], Image.Resampling.BILINEAR)) >= 35
