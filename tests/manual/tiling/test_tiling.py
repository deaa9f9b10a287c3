"""`tile`, `untile` and `run`, as a user calls them."""

import io
import shutil
from glob import glob

import numpy as np
import pytest
import webdataset
import yaml
from PIL import Image

import cropctl
from cropctl.job.worker.features.pixels import TileProgress
from tests.support.jobs import cli, load, manifest, noise, photos, records, report, save, tree

FORMATS = ["files", "webdataset", "npy"]
BLENDS = ["auto", "mean", "hann", "gaussian", "center", "vote"]


def run_steps(*steps, **output):
    return cropctl.run({"input": "in", "steps": list(steps), "output": {"path": "out", **output}})


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("cut", [["--size", "12x8", "--overlap", 3], ["--block", 3]])
def test_tiles_come_back_exactly_from_a_moved_output(format, cut):
    images = {key: noise(20, 31, seed=len(key)) for key in ("a", "deep/er/b")}
    for key, pixels in images.items():
        save(f"in/{key}.png", pixels)
    cli("tile", "in", "-o", "tiles", "--format", format, "--shard-size", 5, *cut)
    shutil.rmtree("in")
    shutil.move("tiles", "else/where")

    assert report("untile", "else/where", "-o", "back")["samples"] == 2
    for key, pixels in images.items():
        np.testing.assert_array_equal(load(f"back/images/{key}.png"), pixels)


def test_every_format_holds_the_same_tiles_under_the_same_keys(tmp_path):
    image = save("in/a.png", noise(10, 14))
    expected = {f"a_y{y:05}_x{x:05}": image[y : y + 8, x : x + 8] for y in (0, 2) for x in (0, 6)}
    for format in FORMATS:
        cli("tile", "in", "-o", format, "--size", 8, "--format", format)

    files = {path.stem: load(path) for path in (tmp_path / "files/images").iterdir()}
    tar = webdataset.WebDataset(["webdataset/shard-000000.tar"], shardshuffle=False).decode("rgb8")
    stack = dict(zip((line["key"] for line in records("npy")), np.load("npy/shard-000000.npy"), strict=True))
    for tiles in (files, {sample["__key__"]: sample["png"] for sample in tar}, stack):
        np.testing.assert_equal(tiles, expected)


def test_blocks_are_interleaved():
    image = save("in/a.png", noise(5, 6))
    cli("tile", "in", "-o", "out", "--block", 2, "--fill", 9)
    padded = np.pad(image, [(0, 1), (0, 0), (0, 0)], constant_values=9)
    for phase in range(4):
        np.testing.assert_array_equal(
            load(f"out/images/a_b{phase}.png"), padded[phase // 2 :: 2, phase % 2 :: 2]
        )


@pytest.mark.parametrize("blend", BLENDS)
@pytest.mark.parametrize(("shape", "size", "overlap"), [((7, 7), 4, 2), ((300, 420), 128, 32)])
def test_unchanged_tiles_give_the_image_back_under_every_blend(shape, size, overlap, blend):
    image = save("in/a.png", noise(*shape))
    cli("tile", "in", "-o", "tiles", "--size", size, "--overlap", overlap, "--format", "npy")
    cli("untile", "tiles", "-o", "back", "--blend", blend)
    np.testing.assert_array_equal(load("back/images/a.png"), image)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_random_grids_and_dtypes_come_back_exactly(seed):
    random = np.random.default_rng(seed)
    dtype = ["uint8", "uint16", "int16", "int32", "float16", "float32", "float64", "uint32"][seed % 8]
    image = save("in/a.npy", noise(*random.integers(1, 25, 2), random.integers(1, 7), dtype, seed))
    size, edge = random.integers(5, 12), random.choice(["shift", "pad", "partial"])
    format = random.choice(FORMATS[: 2 if edge == "partial" else 3])
    mode = random.choice(["constant", "reflect", "symmetric", "edge", "wrap"])
    grid = ["--size", size, "--overlap", random.integers(size - 2), "--edge", edge, "--pad-mode", mode]
    cli("tile", "in", "-o", "tiles", "--format", format, *grid)
    cli("untile", "tiles", "-o", "back", "--blend", random.choice(BLENDS), "--encode", "npy")
    np.testing.assert_array_equal(load("back/images/a.npy"), image, strict=True)


@pytest.mark.parametrize("channels", [0, 2, 3, 4])
@pytest.mark.parametrize("codec", ["png", "jpeg", "webp", "tiff", "npy"])
def test_what_a_codec_writes_can_be_untiled_and_the_rest_is_refused(codec, channels):
    image = np.full((8, 12, channels) if channels else (8, 12), 255, np.uint8)
    save("in/a.png", image)
    if channels not in {"jpeg": (0, 3), "webp": (3, 4)}.get(codec, (channels,)):
        assert "convert" in cli("tile", "in", "-o", "tiles", "--size", 8, "--encode", codec, status=1).stderr
        return
    cli("tile", "in", "-o", "tiles", "--size", 8, "--encode", codec, "--quality", 100)
    cli("untile", "tiles", "-o", "back")
    np.testing.assert_array_equal(load("back/images/a.png"), image)


def test_what_drop_left_out_takes_the_fill():
    image = save("in/a.png", noise(10, 10))
    assert (
        report("tile", "in", "-o", "tiles", "--size", 4, "--edge", "drop", "--fill", "1,2,3")["samples"] == 4
    )
    cli("untile", "tiles", "-o", "back")
    image[8:] = image[:, 8:] = 1, 2, 3
    np.testing.assert_array_equal(load("back/images/a.png"), image)


def test_a_percentage_of_one_pixel_leaves_a_stride_of_one():
    save("in/a.png", noise(2, 3))
    assert report("tile", "in", "-o", "out", "--size", 1, "--overlap", "25%")["samples"] == 6


def test_padding_mirrors_the_whole_image():
    save("in/a.png", np.arange(5, dtype=np.uint8)[None])
    cli("tile", "in", "-o", "out", "--size", "4x1", "--edge", "pad", "--pad-mode", "reflect")
    assert load("out/images/a_y00000_x00004.png").tolist() == [[4, 3, 2, 1]]


def test_a_central_crop_pads_a_smaller_image():
    image = save("in/a.png", noise(24, 24))
    run_steps({"central_crop": {"size": 50}})
    np.testing.assert_array_equal(load("out/images/a.png"), np.pad(image, [(13, 13), (13, 13), (0, 0)]))


def test_an_image_is_set_upright_unless_exif_is_ignored():
    exif = Image.Exif()
    exif[274] = 6
    image = save("in/a.png", noise(4, 10), exif=exif)
    run_steps()
    cropctl.run({"input": {"images": "in", "exif": "ignore"}, "output": "raw"})
    np.testing.assert_array_equal(load("out/images/a.png"), np.rot90(image, -1))
    np.testing.assert_array_equal(load("raw/images/a.png"), image)


def test_random_crops_depend_on_the_seed_and_the_key_alone(tmp_path):
    images = photos(tmp_path / "in", 3)
    pipeline = {"input": "in", "steps": [{"random_crop": {"size": 8, "count": 3}}], "output": "out"}
    cropctl.run(pipeline, workers=2)
    cropctl.run(pipeline | {"input": "in/01.png", "output": "alone"}, workers=1)
    cropctl.run(pipeline | {"seed": 1, "output": "other"})

    assert [line["key"] for line in records("out")] == [f"{key}_c{n}" for key in images for n in range(3)]
    for line in records("out"):
        y, x = (int(line["placement"][axis]["offset"]) for axis in "yx")
        expected = images[line["key"][:2]][y : y + 8, x : x + 8]
        np.testing.assert_array_equal(load(f"out/images/{line['key']}.png"), expected)
    assert tree("alone/images").items() < tree("out/images").items()
    assert tree("other/images") != tree("out/images")


def test_the_command_the_function_and_a_pipeline_object_agree(tmp_path):
    image = photos(tmp_path / "in", 1)["00"]
    steps = [{"pad": {"amount": 3, "mode": "reflect"}}, {"resize": {"shorter": 17}}, {"tile": {"size": 16}}]
    (tmp_path / "p.yaml").write_text(yaml.safe_dump({"input": "in", "steps": steps, "output": "command"}))
    printed, returned = report("run", "p.yaml"), run_steps(*steps).as_dict()

    assert tree("command") == tree("out")
    assert {key for key in printed if printed[key] != returned[key]} <= {"output", "seconds"}
    written = [load(f"out/images/{line['key']}.png") for line in records("out")]
    np.testing.assert_equal(written, cropctl.Pipeline(steps).apply(image))


def test_options_of_run_start_here_and_paths_in_the_file_start_there(tmp_path):
    photos(tmp_path / "project/in", 1)
    photos(tmp_path / "in", 2)
    (tmp_path / "project/p.yaml").write_text("input: in\nsteps: [tile: {size: 20}]\noutput: out")
    assert report("run", "project/p.yaml")["samples"] == manifest("project/out")["samples"] == 2
    cli("run", "project/p.yaml", "--input", "in", "--output", "out", "--set", "tile.size=10")
    assert manifest("out")["samples"] == 12


@pytest.mark.parametrize(
    "options",
    [
        "--size 12x8 --overlap 25% --edge pad --pad-mode symmetric --format webdataset --shard-size 7",
        "--size 16 --stride 9 --edge pad --fill 1,2,3 --encode jpeg --quality 80 --on-error skip",
        "--block 2 --masks masks --mask-name {stem}_m --mask-fill 255 --classes no,010",
        "--size 16 --split val=0.5,train=0.5 --seed 1 --keep-empty 0.5 --shuffle --classes folders",
    ],
)
def test_a_printed_pipeline_writes_what_the_command_does(options, tmp_path):
    for seed, key in enumerate(("no/a", "no/b", "010/c", "010/d")):
        save(f"in/{key}.png", noise(21, 30, seed=seed))
        save(f"masks/{key}_m.png", noise(21, 30, 0))
    commands = {"tiles": ["tile", "in", *options.split()], "back": ["untile", "tiles", "--blend", "mean"]}
    for output, command in commands.items():
        (tmp_path / "p.yaml").write_text(cli(*command, "-o", "printed", "--print-pipeline").stdout)
        assert not (tmp_path / "printed").exists()
        cli("run", "p.yaml")
        cli(*command, "-o", output)
        assert tree("printed") == tree(output)
        shutil.rmtree("printed")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "give either --size"),
        ("--size 8 --block 2", "give either --size"),
        ("--block 2 --overlap 1", "--overlap needs --size"),
        ("--size 8 --mask-fill 1", "`input.masks` needs masks"),
        ("--size 8 --overlap 0.25", "25%"),
        ("--size 8 --overlap 8", "overlap 8 must be smaller than size 8"),
        ("--size 8 --overlap 2 --stride 2", "stride"),
        ("--size 8 --edge shfit", "did you mean `shift`?"),
        ("--size big", "--size"),
        ("--size 8 --memory lots", "500M or 8G"),
        ("in/01.png --size 8", "put the glob in quotes"),
    ],
)
def test_wrong_options_are_refused_before_anything_is_written(options, message, tmp_path):
    photos(tmp_path / "in", 2)
    assert message in cli("tile", "in", "-o", "out", *options.split(), status=2).stderr
    assert not (tmp_path / "out").exists()


def test_real_photos_in_tars_are_within_2_of_pillow(corpus, tmp_path):
    folder = corpus / "data/coco/images"
    steps = [{"central_crop": {"fraction": 0.875}}, {"resize": {"size": 224}}, {"convert": {"color": "rgb"}}]
    output = {"path": "out", "format": "webdataset", "shard_size": 40}
    cropctl.run({"input": {"images": folder, "ignore": ["splits"]}, "steps": steps, "output": output})

    errors = []
    for sample in webdataset.WebDataset(sorted(glob("out/*.tar")), shardshuffle=False):
        with Image.open(folder / f"{sample['__key__']}.jpg") as photo:
            x, y = (int((n - n * 0.875) / 2) for n in photo.size)
            crop = photo.crop((x, y, photo.width - x, photo.height - y))
        expected = np.asarray(crop.resize((224, 224), Image.BILINEAR).convert("RGB"), int)
        errors.append(np.abs(np.asarray(Image.open(io.BytesIO(sample["png"]))) - expected).max())
    assert len(errors) == len(list(folder.rglob("*.jpg"))) > 0
    assert max(errors) <= 2


@pytest.mark.parametrize("shuffle", [[], ["--shuffle"]])
def test_tiles_come_back_once_their_tables_have_moved_to_disk(monkeypatch, shuffle):
    monkeypatch.setattr("cropctl.core.table.IN_MEMORY", 3)
    images = {name: save(f"in/{name}.png", noise(20, 30, seed=n)) for n, name in enumerate("abcd")}
    cli("tile", "in", "-o", "tiles", "--size=8", "--shard-size=5", *shuffle)
    cli("untile", "tiles", "-o", "back")
    for name, image in images.items():
        np.testing.assert_array_equal(load(f"back/images/{name}.png"), image)


def test_untile_counts_its_progress_in_tiles(monkeypatch):
    save("in/a.png", noise(20, 30))
    save("masks/a.png", noise(20, 30, 0))
    cli("tile", "in", "--masks=masks", "-o", "tiles", "--size=10")
    counted = []
    start = TileProgress.__init__
    monkeypatch.setattr(TileProgress, "__init__", lambda self, _, opened: start(self, counted.append, opened))
    cli("untile", "tiles", "-o", "back", "--workers=1")
    assert list(filter(None, counted)) == [1] * 6
