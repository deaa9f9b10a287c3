"""Pairs: a second image on the same grid."""

import numpy as np
import pytest
import webdataset

import cropctl
from tests.support.jobs import cli, load, noise, records, report, save, tree


def tile(*options, status=0):
    return report("tile", "lr", "--pairs", "hr", "-o", "out", *options, status=status)


def origin(key):
    return [int(part[1:]) for part in key.split("_")[-2:]]


def test_each_pair_origin_is_the_scale_times_the_images():
    save("lr/a.png", noise(100, 90))
    high = save("hr/a.png", noise(400, 360))
    assert tile("--size", 48, "--overlap", "20%")["samples"] == 9
    for line in records("out"):
        y, x = (4 * n for n in origin(line["key"]))
        np.testing.assert_array_equal(load(f"out/pairs/{line['key']}.png"), high[y : y + 192, x : x + 192])


@pytest.mark.parametrize(
    ("size", "pair_size", "scale"),
    [((240, 240), (721, 721), 3), ((2, 50), (11, 203), 4), ((9, 9), (9, 9), 1)],
)
@pytest.mark.parametrize("format", ["files", "npy"])
def test_a_pair_comes_back_without_its_remainder(size, pair_size, scale, format):
    save("lr/a.png", noise(*size))
    high = save("hr/a.png", noise(*pair_size, 0))
    tile("--size", 100, "--overlap", 10, "--format", format)
    cli("untile", "out", "-o", "back")
    np.testing.assert_array_equal(load("back/pairs/a.png"), high[: size[0] * scale, : size[1] * scale])


def test_a_pair_is_moved_and_converted_as_its_image_is():
    low = save("lr/a.png", noise(6, 9))
    save("hr/a.png", low.repeat(2, 0).repeat(2, 1))
    steps = [
        {"rotate": {"degrees": 270}},
        {"pad": {"amount": 2, "mode": "symmetric"}},
        {"random_crop": {"size": 7, "count": 3}},
        {"convert": {"scale": 0.5}},
    ]
    output = {"path": "out", "format": "npy"}
    cropctl.run({"input": {"images": "lr", "pairs": "hr"}, "steps": steps, "output": output})
    expected = np.load("out/shard-000000.npy").repeat(2, 1).repeat(2, 2)
    np.testing.assert_array_equal(np.load("out/shard-000000.pair.npy"), expected, strict=True)


@pytest.mark.parametrize(
    ("image", "pair", "pattern"),
    [("a", "a_x2", "{stem}_x2"), ("0001x2", "0001", "{stem}"), ("x2", "x2", "{stem}")],
)
def test_either_name_may_carry_the_scale(image, pair, pattern):
    save(f"lr/{image}.png", noise(4, 4))
    high = save(f"hr/{pair}.bmp", noise(8, 8))
    tile("--size", 4, "--pair-name", pattern)
    np.testing.assert_array_equal(load(f"out/pairs/{image}_y00000_x00000.png"), high)


@pytest.mark.parametrize("half", ["lr", "hr"])
def test_neither_half_of_an_unreadable_pair_is_written(half, tmp_path):
    for key in "ab":
        save(f"lr/{key}.png", noise(16, 16))
        save(f"hr/{key}.png", noise(32, 32))
    (tmp_path / half / "a.png").write_bytes((tmp_path / half / "a.png").read_bytes()[:300])
    (failure,) = tile("--size", 8, "--shard-size", 3, status=1)["failed"]
    assert failure["error"].startswith(f"{half}/a.png ")
    assert [name[0] for name in (*tree("out/images"), *tree("out/pairs"))] == ["b"] * 8


@pytest.mark.parametrize(
    ("pair_size", "way_out"),
    [
        ((4, 6), "give the smaller one as the image"),
        ((16, 36), "whole multiple"),
        ((12, 18), "whole multiple"),
    ],
)
def test_a_pair_at_no_whole_scale_names_both_files(pair_size, way_out):
    save("lr/a.png", noise(8, 12))
    save("hr/a.png", noise(*pair_size))
    (failure,) = tile("--size", 8, status=1)["failed"]
    assert f"lr/a.png is 12x8 but its pair hr/a.png is {pair_size[1]}x{pair_size[0]}" in failure["error"]
    assert way_out in failure["error"]


def test_steps_that_would_misplace_a_pair_are_refused():
    save("lr/a.png", noise(8, 12))
    save("hr/a.png", noise(16, 24))
    assert "use `symmetric`" in str(tile("--size", 8, "--edge", "pad", "--pad-mode", "reflect", status=1))
    assert "use `tile`" in cli("tile", "lr", "--pairs", "hr", "-o", "blocks", "--block", 2, status=2).stderr
    tile("--size", 8)
    assert "use `tile`" in cli("tile", "out", "-o", "blocks", "--block", 2, status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("format", ["files", "webdataset"])
@pytest.mark.parametrize("scale", [3, 4])
def test_real_pairs_cover_the_same_ground_and_come_back_exactly(scale, format, corpus):
    folder = corpus / f"data/set5/x{scale}"
    low, high = ({path.stem: load(path) for path in (folder / half).iterdir()} for half in ("LR", "HR"))
    grid = ["--size", 48, "--overlap", 8, "--format", format]
    count = report("tile", folder / "LR", "--pairs", folder / "HR", "-o", "out", *grid)["samples"]

    if format == "files":
        tiles = {
            name[:-4]: (load(f"out/images/{name}"), load(f"out/pairs/{name}")) for name in tree("out/images")
        }
    else:
        tar = webdataset.WebDataset(["out/shard-000000.tar"], shardshuffle=False).decode("pil")
        tiles = {sample["__key__"]: (sample["png"], sample["pair.png"]) for sample in tar}
    assert len(tiles) == count
    for key, (image, pair) in tiles.items():
        y, x = origin(key)
        np.testing.assert_array_equal(image, low[key[:7]][y : y + 48, x : x + 48])
        np.testing.assert_array_equal(
            pair, high[key[:7]][y * scale :, x * scale :][: 48 * scale, : 48 * scale]
        )

    assert report("untile", "out", "-o", "back")["samples"] == 5
    for key, image in low.items():
        height, width = (n * scale for n in image.shape[:2])
        np.testing.assert_array_equal(load(f"back/images/{key}.png"), image)
        np.testing.assert_array_equal(load(f"back/pairs/{key}.png"), high[key][:height, :width])
