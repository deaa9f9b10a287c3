import json
from pathlib import Path

import numpy as np
import openslide
import pytest
import tifffile

from tests.support.jobs import cli, load, noise, records, report, save
from tests.support.maps_and_slides import corners, pyramid, read_map, write_map, write_slide

TILE = "tile", "in", "-o", "tiles", "--size"
PINK, GLASS = (200, 120, 180), (242, 241, 243)


def half_stained(side=512):
    """Tissue fills the left half, and a sixteenth of the width more."""
    pixels = np.full((side, side, 3), GLASS, np.uint8)
    pixels[:, : side * 9 // 16] = PINK
    return pixels


@pytest.mark.parametrize("kind", ["nodata", "nan", "mask", "alpha"])
def test_min_valid_drops_tiles_and_untile_fills_them(kind):
    pixels = noise(16, 64) | 1
    pixels[:, 24:], pixels[0, 0, 0] = 0, 0  # a pixel is valid if any band is
    valid = pixels.any(axis=2)
    given, options = {
        "nodata": (pixels, {"nodata": 0}),
        "nan": (np.where(valid[..., None], pixels, np.nan).astype(np.float32), {}),
        "mask": (pixels, {"valid": valid}),
        "alpha": (np.dstack([pixels, valid * np.uint8(255)]), {"photometric": "RGB", "alpha": "YES"}),
    }[kind]
    write_map("in/a.tif", given, **options)
    assert report(*TILE, 16, "--min-valid", "50%")["dropped"] == {"min_valid": 2}
    assert list(corners("tiles").values()) == [(0, 0), (0, 16)]
    cli("untile", "tiles", "-o", "out", "--strict")
    np.testing.assert_array_equal(read_map("out/images/a.tif")[0][:, :32], given[:, :32])
    cli(*TILE, 16, "--min-valid", "51%", "--overwrite")
    assert len(records("tiles")) == 1


def test_padding_is_not_valid():
    save("in/a.png", noise(16, 20))
    assert report(*TILE, 16, "--edge", "pad", "--min-valid", 0.3)["dropped"] == {"min_valid": 1}


@pytest.mark.parametrize("factors", [(), (4,)])
@pytest.mark.parametrize(("least", "columns"), [("20%", 3), ("30%", 2)])
def test_min_tissue_keeps_the_stained_tiles(factors, least, columns):
    write_slide("in/a.svs", pyramid(half_stained(), *factors))
    cli(*TILE, 64, "--pixel-size", "0.5um", "--min-tissue", least)
    assert set(corners("tiles").values()) == {(64 * y, 64 * x) for y in range(4) for x in range(columns)}


@pytest.mark.parametrize("cut", [[128], [64, "--pixel-size", "0.5um"]])
def test_glass_is_not_decoded_at_full_size(cut):
    write_slide("in/a.svs", pyramid(half_stained(), 4), compression="zlib")
    with tifffile.TiffFile("in/a.svs") as file:
        under_glass = file.pages.first.dataoffsets[7::8]
    with open("in/a.svs", "r+b") as file:
        for offset in under_glass:
            file.seek(offset)
            file.write(b"damage")
    assert report(*TILE, *cut, "--min-tissue", "50%")["dropped"] == {"min_tissue": 8}
    cli(*TILE, 128, "--overwrite", status=1)


def test_min_tissue_needs_colour():
    save("in/a.png", noise(16, 16, 0))
    assert "give a tissue mask" in cli(*TILE, 8, "--min-tissue", "50%", status=1).stderr


def test_min_tissue_agrees_with_a_saturation_threshold(corpus):
    path = corpus / "data/slides/cmu-1-small-region.svs"
    cli("tile", path, "-o", "tiles", "--size", 128, "--edge", "drop", "--min-tissue", "50%")
    with openslide.OpenSlide(path) as slide:
        whole = slide.read_region((0, 0), 0, slide.dimensions).convert("RGB")
    stained, kept = np.asarray(whole.convert("HSV"))[..., 1] > 20, set(corners("tiles").values())
    grid = [(y, x) for y in range(0, whole.height - 127, 128) for x in range(0, whole.width - 127, 128)]
    agreed = [((y, x) in kept) == (stained[y : y + 128, x : x + 128].mean() >= 0.5) for y, x in grid]
    assert np.mean(agreed) >= 0.9


def test_preview_shows_what_is_dropped():
    write_slide("in/a.svs", pyramid(half_stained(), 4))
    pictures = []
    for least in ("1%", "50%"):
        steps = [{"tile": {"size": 256}}, {"filter": {"min_tissue": least}}]
        pipeline = {"input": {"images": "in"}, "steps": steps, "output": {"path": "out"}}
        Path("p.yaml").write_text(json.dumps(pipeline))
        cli("preview", "p.yaml", "-o", f"{least}.png")
        pictures.append(load(f"{least}.png"))
    whole, struck = (np.count_nonzero((picture[..., :3] == GLASS).all(axis=2)) for picture in pictures)
    assert struck < whole * 0.75


@pytest.mark.parametrize("size", [(7, 10), (8, 11)])
def test_a_coarse_mask_is_enlarged_on_request(size):
    save("in/a.png", noise(30, 42))
    mask = save("masks/a.png", noise(*size, 0) % 4)
    assert "--coarse-masks" in cli(*TILE, 16, "--masks", "masks", status=1).stderr
    cli(*TILE, 16, "--masks", "masks", "--coarse-masks", "--overwrite", "--strict")
    cli("untile", "tiles", "-o", "out")
    expected = np.pad(mask.repeat(4, 0).repeat(4, 1), (0, 4), "edge")[:30, :42]
    np.testing.assert_array_equal(load("out/masks/a.png"), expected)


def test_a_coarse_mask_must_have_the_images_proportions():
    save("in/a.png", noise(32, 32))
    save("masks/a.png", noise(8, 16, 0))
    assert "same size" in cli(*TILE, 16, "--masks", "masks", "--coarse-masks", status=1).stderr
