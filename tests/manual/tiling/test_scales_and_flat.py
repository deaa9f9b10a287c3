import numpy as np
import pytest
import yaml
from PIL import Image

from tests.support.jobs import cli, load, noise, records, save, tree


def test_each_scale_is_tiled_and_all_share_one_class_table(tmp_path):
    pixels = save(tmp_path / "in/a.png", noise(32, 64))
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/a.txt").write_text("1 0.25 0.5 0.25 0.25\n")
    out = tmp_path / "out"
    cli("tile", tmp_path / "in", "-o", out, "--size", 32, "--scales", "0.5,1,1.5", "--edge", "pad",
        "--labels", tmp_path / "labels", "--classes", "cat,dog")  # fmt: skip
    keys = [line["key"] for line in records(out)]
    assert [sum(key.startswith(f"a_s{s}_y") for key in keys) for s in ("0.5", "1", "1.5")] == [1, 2, 6]
    half = np.asarray(Image.fromarray(pixels).resize((32, 16), Image.Resampling.BILINEAR))
    assert np.abs(load(out / "images/a_s0.5_y00000_x00000.png")[:16].astype(int) - half).max() <= 1
    assert np.array_equal(load(out / "images/a_s1_y00000_x00032.png"), pixels[:, 32:])
    assert (out / "labels/a_s0.5_y00000_x00000.txt").read_text() == "1 0.25 0.25 0.25 0.125\n"
    assert yaml.safe_load((out / "data.yaml").read_text())["names"] == {0: "cat", 1: "dog"}


@pytest.mark.parametrize(("scales", "said"), [("1,1.0", "each scale once"), ("1,0", "above 0"), ("1,x", "x")])
def test_wrong_scales_are_refused(tmp_path, scales, said):
    error = cli("tile", tmp_path, "-o", tmp_path / "o", "--size", 8, "--scales", scales, status=2).stderr
    assert "--scales" in error and said in error


def test_a_single_scale_keeps_its_key(tmp_path):
    save(tmp_path / "in/a.png", noise(8, 8))
    (tmp_path / "p.yaml").write_text("{input: in, output: out, steps: [resize: {scale: 0.5}]}")
    cli("run", tmp_path / "p.yaml")
    assert load(tmp_path / "out/images/a.png").shape == (4, 4, 3)


def test_flat_files_name_their_folders_and_can_be_untiled(tmp_path):
    pixels = {
        name: save(tmp_path / f"in/{name}/01.png", noise(8, 16, seed=len(name))) for name in ("farm", "a")
    }
    cli("tile", tmp_path / "in", "-o", tmp_path / "tiles", "--size", 8, "--flat")
    assert sorted(tree(tmp_path / "tiles/images")) == [
        f"{name}__01_y00000_x0000{x}.png" for name in ("a", "farm") for x in (0, 8)
    ]
    cli("untile", tmp_path / "tiles", "--predictions", tmp_path / "tiles/images", "-o", tmp_path / "back")
    for name, original in pixels.items():
        assert np.array_equal(load(tmp_path / f"back/predictions/{name}/01.png"), original)


def test_names_that_flat_would_make_one_are_refused(tmp_path):
    for name in ("a/b.png", "a__b.png"):
        save(tmp_path / "in" / name, noise(8, 8))
    error = cli("tile", tmp_path / "in", "-o", tmp_path / "out", "--size", 8, "--flat", status=2).stderr
    assert "a/b.png" in error and "a__b.png" in error and "flat" in error


def test_set_reaches_the_keys_that_have_no_flag(tmp_path):
    said = cli("tile", "in", "-o", "out", "--size", 8, "--scales", "0.5", "--print-pipeline",
               "--set", "resize.filter=bicubic", "--set", "input.exif=ignore").stdout  # fmt: skip
    pipeline = yaml.safe_load(said)
    assert pipeline["steps"][0] == {"resize": {"scale": [0.5], "filter": "bicubic"}}
    assert pipeline["input"]["exif"] == "ignore"
