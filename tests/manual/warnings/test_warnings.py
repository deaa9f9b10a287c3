"""What is left out or in doubt is named, and --strict makes that an error."""

import json
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest
import rasterio

import cropctl
from tests.support.jobs import (
    SAMPLE_DATA,
    cli,
    load,
    noise,
    photos,
    report,
    save,
    tree,
    warnings_of,
    write_tar,
)

TILE = ["tile", "in", "--size=16", "-o", "out"]
CAPTIONED = [*TILE, "--captions"]


@pytest.fixture
def images(tmp_path):
    return photos(tmp_path / "in", 5)


@pytest.fixture
def captioned(images):
    """Only a sixth image has a caption."""
    save("in/z.png", noise(20, 30, seed=9))
    Path("in/z.txt").write_text("a caption")


def pipeline(steps=(), **keys):
    Path("p.yaml").write_text(json.dumps({"input": "in", "steps": list(steps), "output": "out"} | keys))
    return "p.yaml"


def test_a_warning_has_a_count_three_examples_and_advice(captioned):
    (warning,) = report(*CAPTIONED)["warnings"]
    assert warning.keys() == {"kind", "count", "examples", "advice"}
    assert (warning["count"], warning["examples"]) == (5, ["in/00.png", "in/01.png", "in/02.png"])


def test_it_is_one_line_before_the_summary_and_a_rerun_repeats_it(captioned):
    for work in ("wrote 1 shard", "nothing to do"):
        *_, warning, summary = cli(*CAPTIONED).stderr.splitlines()
        assert re.fullmatch(r"warning: images .* \(5 in all, such as in/00.png, .*\); write .*", warning)
        assert work in summary
    assert cli(*CAPTIONED, "--quiet").stderr == warning + "\n"


def test_strict_writes_no_manifest_and_changing_it_redoes_nothing(captioned):
    assert "--strict" in cli(*CAPTIONED, "--strict", status=1).stderr.splitlines()[-1]
    assert not Path("out/manifest.json").exists()
    assert report(*CAPTIONED)["shards_written"] == 0
    whole, written = tree("out"), Path("out/manifest.json").stat().st_mtime_ns
    cli(*CAPTIONED, "--strict", status=1)
    assert tree("out") == whole
    Path("in/notes.md").touch()  # the inputs change, but the manifest is still true
    cli(*CAPTIONED, "--strict", status=1)
    assert Path("out/manifest.json").stat().st_mtime_ns == written
    save("in/new.png", noise(20, 30))
    cli(*CAPTIONED, "--strict", status=1)
    assert not Path("out/manifest.json").exists()


def test_plan_inspect_and_python_give_them_too(captioned):
    keys = {"images": "in", "captions": True}
    for command in (["plan", pipeline(input=keys)], ["inspect", "in", "--captions"]):
        assert list(warnings_of(*command)) == ["images_without_caption"]
        assert cli(*command, "--strict", status=1).stderr.startswith("warning: images")
    with pytest.raises(cropctl.InputsFailed, match="warning: images") as raised:
        cropctl.run(pipeline(input=keys, on_warning="fail"))
    assert raised.value.report.warnings == cropctl.run(pipeline(input=keys)).warnings != []


def test_ordinary_clutter_is_counted_in_json_only(images):
    for name in ("README.txt", "LICENSE", "notes.md", ".DS_Store", "info.json", "__MACOSX/a.zip"):
        Path("in", name).parent.mkdir(exist_ok=True)
        Path("in", name).touch()
    assert len(cli(*TILE, "--strict").stderr.splitlines()) == 1
    assert report(*TILE)["ignored"] == {"files that are not images": 4, "hidden files": 2}


@pytest.mark.parametrize("name", ["a.ppm", "a.pgm", "a.jp2"])
def test_a_rarer_format_is_read_unless_a_common_file_has_its_stem(images, name):
    pixels = save(f"in/{name}", noise(20, 30, 0 if name == "a.pgm" else 3))
    assert warnings_of("run", pipeline()) == {}
    assert np.array_equal(load("out/images/a.png"), pixels)


def test_a_pgm_beside_a_png_mask_is_a_second_mask_as_any_other_format_is():
    save("in/a.png", noise(8, 8))
    save("masks/a.png", noise(8, 8, 0))
    save("masks/a.pgm", noise(8, 8, 0, seed=1))
    failed = report("run", pipeline(input={"images": "in", "masks": "masks"}), status=1)["failed"]
    assert failed[0]["error"] == "in/a.png has two masks, masks/a.pgm and masks/a.png; remove one"


def test_labels_beside_the_images_are_no_captions(images):
    for key in images:
        Path(f"in/{key}.txt").write_text("0 0.25 0.4 0.2 0.2\n")
    assert warnings_of("run", pipeline(input={"images": "in", "labels": "in"})) == {}


@pytest.mark.parametrize("format", ["webdataset", "files"])
def test_a_tars_class_is_replaced_by_its_folders(format):
    for folder in ("cat", "dog"):
        write_tar(f"in/{folder}/0.tar", {"a.png": noise(16, 16), "a.cls": b"7"})
    cli(*TILE, "--classes=folders", f"--format={format}")
    if format == "webdataset":
        with tarfile.open("out/shard-000000.tar") as tar:
            tar.extractall("out", filter="data")
    assert [path.read_text() for path in sorted(Path("out").rglob("*.cls"))] == ["0", "1"]


def geotiff(path, pixels, west, crs="EPSG:32633", **options):
    Path(path).parent.mkdir(exist_ok=True)
    ground = {"crs": crs, "transform": rasterio.Affine(10, 0, west, 0, -10, 9000)}
    with rasterio.open(path, "w", "GTiff", 30, 20, 1, dtype=pixels.dtype, **ground, **options) as file:
        file.write(pixels, 1)


def test_a_pair_that_was_trimmed_before_the_resize_is_exact():
    save("in/a.png", noise(509, 765))
    cli("run", pipeline([{"crop": {"size": [508, 764]}}, {"resize": {"scale": 0.25}}], output="low"))
    assert report("tile", "low", "--pairs=in", "--size=64", "-o", "out")["left_out"] == {}


def test_a_class_that_a_split_lacks():
    for name in ("train/cat/a", "train/dog/a", "val/cat/a"):
        save(f"in/{name}.png", noise(8, 8, seed=list(name.encode())))
    file = pipeline(input={"images": "in", "classes": "folders"}, output={"path": "out", "split": "folders"})
    assert warnings_of("plan", file) == warnings_of("run", file) == {"class_missing_from_split": ["val/dog"]}


def test_an_objects_class_that_a_split_lacks():
    for name, rows in {
        "train/a": "0 .5 .5 .5 .5\n1 .2 .2 .2 .2",
        "val/a": "0 .5 .5 .5 .5",
        "test/a": "",
    }.items():
        save(f"in/{name}.png", noise(16, 16, seed=len(name)))
        Path(f"labels/{name}.txt").parent.mkdir(parents=True)
        Path(f"labels/{name}.txt").write_text(rows)
    found = warnings_of(*TILE, "--labels=labels", "--classes=cat,dog", "--split=folders")
    assert found == {"class_missing_from_split": ["val/dog"]}


def test_predictions_that_are_strays():
    for split in ("train", "val"):
        save(f"in/{split}/a.png", noise(16, 16, seed=len(split)))
    cli(*TILE, "--split=folders")
    for split in ("train", "val"):
        save(f"logits/{split}/a_y00000_x00000.npy", noise(16, 16, dtype=np.float32))
    untile = ["untile", "out", "--predictions=logits", "--split=val", "-o", "back"]
    assert warnings_of(*untile) == {}
    save("logits/val/a_y00000_x00012.npy", noise(16, 16, dtype=np.float32))
    assert warnings_of(*untile) == {"predictions_without_tile": ["logits/val/a_y00000_x00012.npy"]}


def test_jpegs_that_grow_as_png_give_a_hint_and_no_warning():
    tile = ["tile", SAMPLE_DATA / "images/farm", "--size=384", "--strict"]
    for _ in range(2):
        assert re.search(r"^hint: .* times .*`encode: jpeg`", cli(*tile, "-o", "out").stderr, re.MULTILINE)
    assert report(*tile, "-o", "out", "--encode=auto")["hints"] == []
    assert report(*tile, "-o", "small", "--encode=jpeg")["hints"] == []


@pytest.mark.parametrize("command", [TILE, ["inspect", "in"], ["plan", "p.yaml"], ["preview", "p.yaml"]])
@pytest.mark.posix("Windows cannot hold the name")
def test_control_characters_in_a_name_are_escaped(command):
    Path("in").mkdir()
    for extension in ("png", "dcm"):
        Path(f"in/a\x1b[2J\nerror: forged.{extension}").write_bytes(b"x")
    pipeline()
    result = cli(*command, status=1)
    assert "a\\x1b[2J\\nerror: forged.png" in result.stderr
    assert "\x1b" not in result.output and "\nerror: forged" not in result.output


@pytest.mark.slow
def test_sample_data_is_clean():
    given = [
        "--masks",
        SAMPLE_DATA / "masks",
        "--labels",
        SAMPLE_DATA / "instances.json",
        "--classes=folders",
    ]
    cli("tile", SAMPLE_DATA / "images", *given, "--size=256", "--overlap=64", "--strict", "-o", "out")
    cli("untile", "out", "--strict", "-o", "back")
    cli("inspect", SAMPLE_DATA / "images", "--strict")


@pytest.mark.parametrize("scale", ["x3", "x4"])
def test_set5_is_clean(corpus, scale):
    folder = corpus / "data/set5" / scale
    cli("tile", folder / "LR", "--pairs", folder / "HR", "--size=32", "--strict", "-o", "out")
