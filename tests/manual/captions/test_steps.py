import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import cropctl
from cropctl.images.reading import ImageFile
from cropctl.steps import filters
from tests.support.jobs import cli, load, manifest, noise, records, report, save, tree
from tests.support.photo_sets import dropped, scenery, write


def apply(*steps, flags=(), status=0):
    return report(
        "apply", "in", "-o", "out", *(word for s in steps for word in ("--step", s)), *flags, status=status
    )


def pipeline(*steps, **output):
    Path("p.yaml").write_text(
        json.dumps({"input": "in", "steps": steps, "output": {"path": "out", **output}})
    )
    return "p.yaml"


def test_apply_prints_the_pipeline_that_it_runs():
    save("in/a.png", noise(40, 60))
    words = "apply", "in", "-o", "out", "--step", "- resize: {longer: 30}", "--step", "flip: {axis: vertical}"
    Path("p.yaml").write_text(cli(*words, "--print-pipeline").stdout)
    cli(*words)
    assert report("run", "p.yaml")["up_to_date"] and load("out/images/a.png").shape == (20, 30, 3)


def test_steps_come_before_the_tiling():
    save("in/a.png", noise(40, 60))
    assert report("tile", "in", "-o", "out", "--size", 10, "--step", "resize: {scale: 0.5}")["samples"] == 6


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["resize", "in"], "cropctl apply IMAGES -o OUT --step 'resize: {shorter: 256}'"),
        (["central-crop"], "--step 'central_crop: "),
        (
            ["--step", "resize: {longr: 5}"],
            "--step 'resize: {longr: 5}': steps[0].resize: unknown key `longr`",
        ),
        (["--step", "resize: {longer:5}"], "write `longer: 5`"),
        (["--step", "filter"], "needs one of `min_size`"),
        (["--step", "filter: {max_aspect: 0.5}"], "give 1 or more"),
        (["--step", "aspect_bucket: {area: 1048576}"], "write 1024"),
        (["--step", "crop: {multiple_of: 4, offset: 1}"], "leave out `offset`"),
        (["--step", "resize: {scale: 2, upscale: false}"], "leave `upscale` out"),
        (["--step", "make_pair: {scale: 2}", "--pairs", "in"], "have pairs already"),
        (["--step", "tile: {size: 4}", "--step", "filter: {min_size: 2}", "--step", "untile"], "second run"),
        (["--stratify"], "add `split: "),
        (["--split", "train=1", "--split-by", "folders"], "did you mean `folder`?"),
    ],
)
def test_mistakes(words, message):
    start = ["apply", "in", "-o", "out"] if words[0].startswith("-") else []
    assert message in cli(*start, *words, status=2).stderr


@pytest.mark.parametrize(
    ("step", "size"),
    [
        ({"resize": {"longer": 100, "upscale": False}}, (43, 61)),
        ({"resize": {"shorter": 20, "upscale": False}}, (20, 28)),
        ({"resize": {"size": 50, "upscale": False}}, (43, 50)),
        ({"crop": {"multiple_of": 8}}, (40, 56)),
    ],
)
def test_sizes(step, size):
    (result,) = cropctl.Pipeline([step]).apply(image := noise(43, 61))
    assert result.shape[:2] == size
    assert "resize" in step or np.array_equal(result, image[:40, :56])


def laplacian_variance(image):
    gray = np.pad(np.asarray(Image.fromarray(image).convert("L"), float), 1, "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(gray, (3, 3))
    return (windows * [[0, 1, 0], [1, -4, 1], [0, 1, 0]]).sum(axis=(2, 3)).var()


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257), np.float32(1 / 255)])
def test_sharpness_is_the_variance_of_the_laplacian(scale, monkeypatch):
    monkeypatch.setattr(filters, "BAND_PIXELS", 1)
    image = noise(49, 30)
    for factor, count in (0.999, 1), (1.001, 0):
        step = {"filter": {"min_sharpness": laplacian_variance(image) * factor}}
        assert len(cropctl.Pipeline([step]).apply(image * scale)) == count


def test_what_headers_drop_is_never_decoded(monkeypatch):
    save("in/small.png", noise(20, 30))
    save("in/long.png", noise(40, 121))
    save("in/good.png", noise(40, 120))
    steps = {"filter": {"min_size": 40, "max_aspect": 3}}, {"crop": {"size": 40}}
    planned, decoded, decode = report("plan", pipeline(*steps)), [], ImageFile.pixels
    monkeypatch.setattr(ImageFile, "pixels", lambda *given: decoded.append(1) or decode(*given))
    made = report("run", "p.yaml")
    assert dropped("out") == {"small": "min_size", "long": "max_aspect"} and decoded == [1]
    assert made["dropped"] == planned["dropped"] == {"max_aspect": 1, "min_size": 1}
    assert (planned["samples"], planned["upper_bound"], made["samples"]) == (1, False, 1)
    cli("preview", "p.yaml")


def test_a_blurred_image_is_dropped_once_however_many_tiles_it_would_give():
    save("in/blurred.png", scenery(0))
    sharp = save("in/sharp.png", noise(96, 128))
    steps = {"filter": {"min_sharpness": 100}}, {"tile": {"size": 32}}
    assert (
        "the pixels decide which samples `filter` drops" in cli("plan", pipeline(*steps, shard_size=5)).stdout
    )
    assert report("run", "p.yaml")["dropped"] == {"min_sharpness": 1} and dropped("out") == {
        "blurred": "min_sharpness"
    }
    assert report("run", "p.yaml")["up_to_date"]
    cli("untile", "out", "-o", "whole")
    assert list(tree("whole/images")) == ["sharp.png"] and np.array_equal(
        load("whole/images/sharp.png"), sharp
    )
    cli("preview", "p.yaml")


def test_untile_fills_the_tiles_that_a_filter_dropped():
    image = noise(64, 64)
    image[:32, :32] = 9
    save("in/a.png", image)
    save("in/flat.png", image[:32, :32])
    apply(
        "tile: {size: 32}",
        "filter: {min_sharpness: 1}",
        "convert: {dtype: uint16}",
        flags=["--encode", "npy"],
    )
    cli("untile", "out", "-o", "whole", "--encode", "npy", "--strict")
    image[:32, :32] = 0
    assert np.array_equal(load("whole/images/a.npy"), image) and not load("whole/images/flat.npy").any()


def test_inspect_shows_the_spread_of_sharpness():
    images = [save("in/a.png", np.asarray(scenery(0))), save("in/b.png", noise(30, 30))]
    spread = report("inspect", "in", "--deep")["sharpness"]
    assert [spread["min"], spread["max"]] == pytest.approx(list(map(laplacian_variance, images)), rel=0.01)


def nearest_bucket(width, height, side):
    buckets = {(side, side)}
    for w in range(256, 2 * side + 1, 64):
        if (h := min(side * side // w // 64 * 64, 2 * side)) >= 256:
            buckets |= {(w, h), (h, w)}
    return min(sorted(buckets), key=lambda bucket: abs(bucket[0] / bucket[1] - width / height))


@settings(max_examples=25)
@given(st.integers(8, 120), st.integers(8, 120), st.sampled_from([320, 512]))
def test_buckets_cover_and_crop_the_centre(width, height, side):
    image, (w, h) = noise(height, width), nearest_bucket(width, height, side)
    cover = [math.floor(n * max(w / width, h / height) + 0.5 + 1e-9) for n in (width, height)]
    left, top = (cover[0] - w) // 2, (cover[1] - h) // 2
    expected = (
        Image.fromarray(image).resize(cover, Image.Resampling.BILINEAR).crop((left, top, left + w, top + h))
    )
    (result,) = cropctl.Pipeline([{"aspect_bucket": {"area": side}}]).apply(image)
    assert result.shape == (h, w, 3) and abs(result.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_shard_holds_one_bucket(shuffle):
    for n in range(12):
        save(f"in/{n:02}.png", noise(*[(30, 30), (20, 40), (40, 20), (5, 5)][n % 4], seed=n))
    steps = {"filter": {"min_size": 10}}, {"aspect_bucket": {"area": 32, "step": 8, "min_side": 16}}
    planned = report("plan", pipeline(*steps, format="npy", shard_size=2, shuffle=shuffle))
    made = report("run", "p.yaml")
    assert made["buckets"] == planned["buckets"] == {"24x40": 3, "32x32": 3, "40x24": 3}
    assert made["shards"] == made["shards_written"] == planned["shards"] == 6
    for number, shard in enumerate(manifest("out")["shards"][:6]):
        _, height, width, _ = np.load(f"out/shard-{number:06}.npy").shape
        assert shard["bucket"] == f"{width}x{height}"
    whole = tree("out")
    for name in "shard-000001.npy", "shard-000004.npy":
        Path("out", name).unlink()
    assert report("run", "p.yaml")["shards_written"] == 2 and tree("out") == whole


@pytest.mark.parametrize("remainder", range(4))
def test_make_pair_is_pillows_bicubic_of_the_trimmed_image(remainder):
    image, mask = noise(40 + remainder, 51 - remainder), noise(40 + remainder, 51 - remainder, 0) // 64
    save("in/a.png", image)
    save("masks/a.png", mask)
    apply("make_pair: {scale: 4}", flags=["--masks", "masks", "--strict"])
    planes = (Image.fromarray(image[:40, :48, c].astype(np.float32)) for c in range(3))
    expected = np.dstack([plane.resize((12, 10), Image.Resampling.BICUBIC) for plane in planes]).clip(0, 255)
    assert np.array_equal(load("out/pairs/a.png"), image[:40, :48])
    assert abs(load("out/images/a.png") - expected).max() <= 1
    assert np.array_equal(load("out/masks/a.png"), mask[2:40:4, 2:48:4])


def test_later_steps_cut_a_made_pair_with_its_image():
    image = np.asarray(save("in/a.png", scenery(0)))
    write("labels", {"a.txt": "0 0.25 0.25 0.25 0.25\n"})
    apply("make_pair: {scale: 4}", "tile: {size: 8}", flags=["--labels", "labels", "--labels-to", "coco"])
    assert np.array_equal(load("out/pairs/a_y00008_x00016.png"), image[32:64, 64:96])
    assert records("out")[0]["objects"][0]["box"] == [4, 3, 8, 8]
    cli("untile", "out", "-o", "whole")
    assert np.array_equal(load("whole/pairs/a.png"), image)
    cli("preview", pipeline({"filter": {"min_size": 9}}, {"make_pair": {"scale": 4}}))


def test_an_image_too_small_to_pair_names_the_filter():
    save("in/a.png", noise(3, 30))
    assert "filter: {min_size: 4}" in apply("make_pair: {scale: 4}", status=1)["failed"][0]["error"]
