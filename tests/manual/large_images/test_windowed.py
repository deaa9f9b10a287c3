"""Images too large to hold. A low `max_pixels` makes small ones take the same way."""

from collections import Counter

import numpy as np
import pytest
import tifffile

from cropctl.images.tiff.reader import TiffReader
from tests.support.jobs import cli, load, manifest, noise, records, report, save, tree
from tests.support.label_sets import coco, pipeline, put

PIXELS = noise(700, 600)
MASK = PIXELS[..., 0] % 5
LOW = {"max_pixels": 100_000}
TILE = {"tile": {"size": 256, "overlap": 32}}
LAYOUTS = {
    "tiled": {"tile": (128, 128), "compression": "zlib"},
    "striped": {"rowsperstrip": 50, "bigtiff": True},
    "turned": {"tile": (64, 256), "extratags": [(274, "H", 1, 3)]},
    "npy": None,
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def store(folder, pixels, layout="tiled"):
    folder.mkdir()
    if layout == "npy":
        np.save(folder / "a.npy", pixels)
    else:
        tifffile.imwrite(
            folder / "a.tif", pixels[::-1, ::-1] if layout == "turned" else pixels, **LAYOUTS[layout]
        )


def samples(output):
    return {name: data for name, data in tree(output).items() if not name.startswith("manifest")}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_windows_give_the_same_output_with_masks_and_labels(tmp_path, layout):
    store(tmp_path / "images", PIXELS, layout)
    store(tmp_path / "masks", MASK, layout)
    triangle = {"segmentation": [[100, 100, 500, 150, 300, 650]]}
    put(
        tmp_path, {"labels.json": coco(triangle, {"bbox": [9, 9, 9, 9]}, image={"height": 700, "width": 600})}
    )
    given = {"images": "images", "masks": "masks", "labels": "labels.json"}
    cli("run", pipeline(tmp_path, given, TILE, path="whole"))
    result = report("run", pipeline(tmp_path, given | LOW, TILE, shard_size=2), "--workers", 3)
    assert samples("out") == samples("whole")
    assert result["shards"] > 3 and result["objects"] == manifest("whole")["objects"]
    slots = next(r["slots"] for r in records("out") if r["key"] == "a_y00224_x00344")
    for role, pixels in ("image", PIXELS), ("mask", MASK):
        assert np.array_equal(load(f"out/{slots[role]['file']}"), pixels[224:480, 344:600])


@pytest.mark.parametrize(
    "steps",
    [
        [{"resize": {"scale": 0.3, "filter": "lanczos"}}],
        [{"rotate": {"degrees": 90}}, {"pad": {"amount": 40, "mode": "wrap"}}, TILE],
        [{"resize": {"scale": 1.3}}, {"convert": {"color": "gray"}}, TILE],
        [{"space_to_batch": {"block": 3}}],
        [{"random_crop": {"size": 99, "count": 3}}],
    ],
    ids=lambda steps: next(iter(steps[0])),
)
def test_steps_give_the_same_pixels_by_window(tmp_path, steps):
    store(tmp_path / "images", PIXELS)
    cli("run", pipeline(tmp_path, "images", *steps, path="whole"))
    cli("run", pipeline(tmp_path, {"images": "images"} | LOW, *steps))
    assert samples("out") == samples("whole")


def test_each_block_is_decoded_once(tmp_path, monkeypatch):
    store(tmp_path / "images", PIXELS)
    decoded, read_block = Counter(), TiffReader.read_block

    def counting(reader, source, *corner):
        decoded[corner] += 1
        return read_block(reader, source, *corner)

    monkeypatch.setattr(TiffReader, "read_block", counting)
    cli("run", pipeline(tmp_path, {"images": "images"} | LOW, TILE), "--workers", 3)
    assert list(decoded.values()) == [1] * 30


@pytest.mark.parametrize("blend", ["auto", "hann"])
@pytest.mark.parametrize("layout", ["tiled", "npy"])
def test_untile_writes_a_tiled_bigtiff_band_by_band(tmp_path, layout, blend):
    store(tmp_path / "images", PIXELS, layout)
    store(tmp_path / "masks", MASK, layout)
    cli("run", pipeline(tmp_path, {"images": "images", "masks": "masks"} | LOW, TILE, path="tiles"))
    cli("run", pipeline(tmp_path, {"images": "tiles"} | LOW, {"untile": {"blend": blend}}))
    for folder, pixels in ("images", PIXELS), ("masks", MASK):
        with tifffile.TiffFile(f"out/{folder}/a.tif") as file:
            assert file.is_bigtiff and file.pages.first.is_tiled
            assert np.array_equal(file.asarray(), pixels)


@pytest.mark.parametrize("output", [{"encode": "npy"}, {"format": "npy"}, {"format": "webdataset"}], ids=str)
def test_a_large_sample_is_streamed_into_any_container(tmp_path, output):
    store(tmp_path / "images", PIXELS)
    cli("run", pipeline(tmp_path, {"images": "images"} | LOW, **output))
    cli("run", pipeline(tmp_path, {"images": "out"} | LOW, TILE, path="tiles", encode="npy"))
    assert np.array_equal(load("tiles/images/a_y00224_x00344.npy"), PIXELS[224:480, 344:600])


@pytest.mark.parametrize(
    ("output", "way_out"),
    [({"encode": "jpeg"}, "`encode: tiff`"), ({"format": "npy", "layout": "chw"}, "`layout: hwc`")],
)
def test_a_large_sample_that_cannot_be_streamed_is_refused(tmp_path, output, way_out):
    store(tmp_path / "images", PIXELS)
    (failure,) = report("run", pipeline(tmp_path, {"images": "images"} | LOW, **output), status=1)["failed"]
    assert "600x700" in failure["error"] and way_out in failure["error"]


def test_a_mask_that_cannot_be_read_by_window_is_named(tmp_path):
    store(tmp_path / "images", PIXELS)
    save("masks/a.png", MASK)
    given = {"images": "images", "masks": "masks"} | LOW
    (failure,) = report("run", pipeline(tmp_path, given, TILE), status=1)["failed"]
    assert failure["error"].startswith("masks/a.png is 600x700") and "tiled TIFF" in failure["error"]


def test_a_damaged_block_fails_the_image_by_name(tmp_path):
    store(tmp_path / "images", PIXELS)
    data = bytearray((tmp_path / "images/a.tif").read_bytes())
    data[900_000:900_100] = bytes(100)
    put(tmp_path, {"images/a.tif": bytes(data)})
    (failure,) = report("run", pipeline(tmp_path, {"images": "images"} | LOW, TILE), status=1)["failed"]
    assert failure["error"].startswith("images/a.tif is a corrupt TIFF")
