"""A table of scores becomes a heat map with a pixel for each tile."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile

from tests.support.jobs import cli, noise, records, report, save, warnings_of
from tests.support.maps_and_slides import read_map, write_map, write_slide

UNTILE = ("untile", "tiles", "--predictions", "scores.csv", "-o", "heat")
KEYS = ["farm/a_y00000_x00000", "farm/a_y00000_x00008"]


def write_table(text, name="scores.csv"):
    Path(name).write_bytes(text.format(*KEYS).encode())


def score_in_order(tiles="tiles"):
    """Gives the tiles the scores 0, 1, 2 and so on. Returns their files."""
    lines = records(tiles)
    write_table("key,n\n" + "".join(f"{line['key']},{number}\n" for number, line in enumerate(lines)))
    return [f"{tiles}/{line['slots']['image']['file']}" for line in lines]


def heat(*options, key="farm/a"):
    cli(*UNTILE, *options)
    return tifffile.imread(f"heat/predictions/{key}.tif")


@pytest.fixture
def two_tiles():
    save("in/farm/a.png", noise(8, 16))
    cli("tile", "in", "-o", "tiles", "--size", 8)


@pytest.mark.parametrize(
    ("options", "shape", "pixel"),
    [
        ([], (3, 4), 32),
        (["--overlap", 5], (4, 5), 22),
        (["--overlap", 12, "--edge", "pad"], (8, 11), 8),
        (["--overlap", 4, "--edge", "drop"], (3, 4), 24),
        (["--overlap", 4, "--edge", "partial"], (4, 5), 24),
        (["--overlap", 4, "--pixel-size", "4m"], (2, 2), 48),
        (
            ["--overlap", 4, "--step", "crop: {size: 30, offset: [7, 9]}", "--step", "rotate: {degrees: 90}"],
            (3, 3),
            24,
        ),
    ],
)
def test_each_pixel_lies_in_the_middle_of_its_tile(options, shape, pixel):
    write_map("in/a.tif", noise(42, 54), size=2.0)
    cli("tile", "in", "-o", "tiles", "--size", 16, *options)
    files = score_in_order()
    assert np.array_equal(heat(key="a"), np.arange(len(files)).reshape(shape))
    with rasterio.open("heat/predictions/a.tif") as scores:
        assert scores.crs == "EPSG:32633" and np.allclose(scores.res, pixel, rtol=0.06)
        for row, column in np.ndindex(shape):
            with rasterio.open(files[row * shape[1] + column]) as tile:
                x, y = ~tile.transform @ scores.xy(row, column)
            is_shifted = "--edge" not in options
            assert y == pytest.approx(8) or (is_shifted and row == shape[0] - 1 and y > 8)
            assert x == pytest.approx(8) or (is_shifted and column == shape[1] - 1 and x > 8)


def test_a_slide_has_named_channels_its_pixel_size_and_gaps_for_glass():
    pixels = np.full((256, 384, 3), 242, np.uint8)
    pixels[:128, :256] = 200, 120, 180
    write_slide("a.svs", [pixels], mpp=0.25)
    cli("tile", "a.svs", "-o", "tiles", "--size", 64, "--pixel-size", "0.5um", "--min-tissue", "50%")
    write_table("key,tumör,a & b\na_y00000_x00064,0.25,-1\na_y00000_x00000,0.75,\n")
    expected = np.full((2, 3, 2), np.nan, np.float32)
    expected[0, :2] = [0.75, np.nan], [0.25, -1]
    scores = heat(key="a")
    assert scores.dtype == np.float32 and np.array_equal(scores, expected, equal_nan=True)
    with tifffile.TiffFile("heat/predictions/a.tif") as file:
        assert file.pages[0].get_resolution("micrometer") == pytest.approx((1 / 32, 1 / 32))
    with (
        pytest.warns(rasterio.errors.NotGeoreferencedWarning),
        rasterio.open("heat/predictions/a.tif") as file,
    ):
        assert file.descriptions == ("tumör", "a & b") and np.isnan(file.nodata)

    enlarged = expected.repeat(128, axis=0).repeat(128, axis=1)
    assert np.array_equal(heat("--source-frame", "--overwrite", key="a"), enlarged, equal_nan=True)


def test_tiles_that_were_stored_anew_give_the_same_map():
    write_map("in/a.tif", noise(42, 54))
    cli("tile", "in", "-o", "first", "--size", 16, "--overlap", 4)
    cli("apply", "first", "-o", "tiles", "--format", "webdataset", "--step", "resize: {size: 8}")
    score_in_order("first")
    cli(*UNTILE)
    cli("untile", "first", "--predictions", "scores.csv", "-o", "direct")
    (scores, profile), (direct, direct_profile) = (
        read_map(f"{out}/predictions/a.tif") for out in ("heat", "direct")
    )
    assert np.array_equal(scores, direct) and profile["transform"] == direct_profile["transform"]


@pytest.mark.parametrize(
    "text",
    [
        ",key,p\n0,{0},0.5\n1,{1},0.25\n",  # pandas' index
        "Unnamed: 0,key,p\n0,{0},0.5\n1,{1},0.25\n",
        ",p\n{0},0.5\n{1},0.25\n",  # the keys are the index
        "path,p\n/data/tiles/images/{0}.png,0.5\nC:\\tiles\\images\\farm\\a_y00000_x00008.png,0.25\n",
        "File name,p\na_y00000_x00000.png,0.5\nfarm__a_y00000_x00008.png.npy,0.25\n",
        "\ufeffScores\r\n\r\nKey;p\r\n{0};0,5\r\n;\r\n{1};25%\r\n",
        "key,p\n{0},0.5\n{1},0.25\n{0},0.50\n",
    ],
)
def test_tables_as_they_are_saved(two_tiles, text):
    write_table(text)
    assert report(*UNTILE)["warnings"] == []
    assert heat().tolist() == [[0.5, 0.25]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "key,p\n{0},1\n{1},2\n{0}.png,3\n",
            "scores.csv:4: the tile farm/a_y00000_x00000 has other scores in",
        ),
        ("key,p\n{0},1\n{1},#DIV/0!\n", "scores.csv:3: `p` is `#DIV/0!`"),
        ("key,p\n{0},1\n{1},1e39\n", "scores.csv:3: `p` is `1e39`"),
        ("key,p,q\n{0},1,2\n{1},2", "scores.csv:3: the row has no `q`"),
        ("key;p\n{0};1,234\n{1};2\n", "may mark decimals or thousands"),
        ("key\n{0}\n", "no column of scores"),
        ("{0},1\n{1},2\n", "has no column `key`"),
        ("key,p\nb_y00000_x00000,1\n", "such as farm/a_y00000_x00000"),
        ("", "has no column `key`"),
    ],
)
def test_a_bad_table_stops_before_anything_is_written(two_tiles, text, message):
    write_table(text)
    assert message in cli(*UNTILE, status=2).stderr
    assert not Path("heat").exists()


def test_a_column_of_text_can_be_left_out(two_tiles):
    write_table("key,p,best guess\n{0},1,tumor\n{1},2,stroma\n")
    assert "--ignore 'best guess'" in cli(*UNTILE, status=2).stderr
    assert heat("--ignore", "best guess").tolist() == [[1, 2]]


def test_a_tile_without_a_row_and_a_row_without_a_tile(two_tiles):
    write_table("key,p\n{0},1\nother/a_y00000_x00008,2\n")
    assert f"the tile {KEYS[1]} has no row" in cli(*UNTILE, status=1).stderr
    (example,) = warnings_of(*UNTILE, "--missing", "fill", "--overwrite")["predictions_without_tile"]
    assert "other/a_y00000_x00008" in example
    assert np.array_equal(heat("--missing", "fill"), [[1, np.nan]], equal_nan=True)


def test_a_file_name_that_two_tiles_share():
    for folder in "farm", "town":
        save(f"in/{folder}/a.png", noise(8, 8))
    cli("tile", "in", "-o", "tiles", "--size", 8)
    write_table("key,p\na_y00000_x00000.png,1\n")
    assert "several folders" in cli(*UNTILE, status=2).stderr


def test_a_rerun_redoes_only_the_maps_whose_scores_changed():
    for name in "ab":
        save(f"in/{name}.png", noise(8, 8))
    cli("tile", "in", "-o", "tiles", "--size", 8)
    write_table("key,p\na_y00000_x00000,1\nb_y00000_x00000,2\n")
    cli(*UNTILE, "--shard-size", 1)
    assert report(*UNTILE, "--shard-size", 1)["shards_written"] == 0
    write_table("key,p\na_y00000_x00000,1\nb_y00000_x00000,3\n")
    assert report(*UNTILE, "--shard-size", 1)["shards_written"] == 1
    assert tifffile.imread("heat/predictions/b.tif").item() == 3
    write_table("key,q\na_y00000_x00000,1\nb_y00000_x00000,3\n")
    assert report(*UNTILE, "--shard-size", 1)["shards_written"] == 2


def test_a_table_that_is_older_than_its_tiles(two_tiles):
    write_table("key,p\n{0},1\n{1},2\n")
    os.utime("scores.csv", (1, 1))
    save("in/farm/a.png", noise(8, 16, seed=1))
    cli("tile", "in", "-o", "tiles", "--size", 8)
    assert "is older than the tiles" in cli(*UNTILE, status=2).stderr


def test_one_split_from_several_json_lines_files():
    for number, name in enumerate(["train/a", "val/b", "val/c"]):
        save(f"in/{name}.png", noise(8, 8, seed=number))
    cli("tile", "in", "-o", "tiles", "--size", 8)
    for number, line in enumerate(records("tiles")[1:]):
        Path(f"part{number}.jsonl").write_text(json.dumps({"key": line["key"], "p": number}))
    untile = "untile", "tiles", "--predictions", "part*.jsonl", "-o", "heat"
    assert report(*untile, "--split", "val")["warnings"] == []
    assert [tifffile.imread(path).item() for path in sorted(Path("heat").rglob("*.tif"))] == [0, 1]


def test_what_has_no_one_grid_or_asks_for_pixels_is_refused(two_tiles):
    write_table("key,p\n{0},1\n{1},2\n")
    assert "`argmax` is for predicted pixels" in cli(*UNTILE, "--argmax", status=2).stderr
    cli("tile", "tiles", "-o", "again", "--size", 4)
    assert "not cut by one `tile` step" in cli("untile", "again", *UNTILE[2:], status=2).stderr


def test_thinned_tiles_and_a_scene_with_none_left_are_gaps():
    pixels = noise(8, 16)
    pixels[:, 8:] = 0
    write_map("in/a.tif", pixels)
    write_map("in/b.tif", pixels * 0)
    cli("tile", "in", "-o", "tiles", "--size", 8, "--keep-empty", 0, "--shard-size", 1)
    write_table("key,p\na_y00000_x00000,1\n")
    assert np.array_equal(heat(key="a"), [[1, np.nan]], equal_nan=True)
    scores, profile = read_map("heat/predictions/b.tif")
    assert (
        np.isnan(scores).all() and profile["transform"] == read_map("heat/predictions/a.tif")[1]["transform"]
    )
