import json
import random
import re
import subprocess
import sys

import numpy as np
import pytest

from cropctl.config.raw import RawConfig
from cropctl.core.progress import Progress
from cropctl.preflight.dry_run import dry_run
from tests.support.jobs import ROOT, SAMPLE_DATA, cli, load, noise, photos, records, report, save, tree

CONFIGS = sorted(path.name for path in (ROOT / "configs").glob("*.yaml"))


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pipeline(steps, input="in", output=None, **top):
    with open("p.yaml", "w") as file:
        json.dump({"input": input, "steps": steps, "output": {"path": "out", **(output or {})}, **top}, file)
    return "p.yaml"


def plan_and_run(*arguments, status=0):
    plan, run = report("plan", *arguments, status=status), report("run", *arguments, status=status)
    assert (plan["inputs"], plan["failed"], plan["ignored"]) == (run["inputs"], run["failed"], run["ignored"])
    assert plan["shards_to_write"] == run["shards_written"]
    assert plan["shards_to_remove"] == run["shards_removed"]
    if plan["upper_bound"]:
        assert plan["samples_at_least"] <= run["samples"] <= plan["samples"]
        assert plan["samples"] == run["samples"] + sum(run["dropped"].values())
    else:
        assert (plan["samples"], plan["shards"]) == (run["samples"], run["shards"])
    for split in run["splits"].keys() - plan["uncertain_splits"]:
        assert plan["splits"][split] == run["splits"][split]
    return plan, run


@pytest.mark.slow
@pytest.mark.parametrize("name", CONFIGS)
def test_counts_are_those_of_a_run_for_every_config(name):
    arguments = [ROOT / "configs" / name, "--output", "out"]
    if name == "batch_to_space.yaml":
        cli("run", ROOT / "configs/space_to_batch.yaml", "--output", "in", "--input", SAMPLE_DATA / "low_res")
        arguments += ["--input", "in"]
    _, run = plan_and_run(*arguments)
    again = report("plan", *arguments)
    assert (again["state"], again["upper_bound"]) == ("up to date", False)
    assert (again["samples"], again["splits"]) == (run["samples"], run["splits"])


def random_step(rng):
    return rng.choice(
        [
            {"central_crop": {"fraction": rng.choice([0.6, 0.9])}},
            {"crop": {"size": rng.randint(8, 22)}},  # too large for some images, which then fail
            {"pad": {"multiple_of": rng.randint(2, 9)}},
            {"resize": {"shorter": rng.randint(12, 24), "filter": "nearest"}},
            {"rotate": {"degrees": 90}},
            {"random_crop": {"size": 14, "count": rng.randint(1, 2)}},
            {"box_crop": {"boxes": [[0, 0, 0.7, 0.9], [0.2, 0.5, 1.1, 1]]}},
            {"tile": {"size": 16, "overlap": 2, "edge": rng.choice(["shift", "pad", "drop", "partial"])}},
            {"space_to_batch": {"block": [1, 2]}},
        ]
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_counts_and_shapes_are_those_of_a_run_for_random_pipelines(seed, tmp_path):
    rng = random.Random(seed)
    for number in range(6):
        pixels = noise(rng.randint(15, 36), rng.randint(15, 36), seed=number)
        pixels[: rng.choice([0, 18])] = 0
        save(f"in/{'train' if number % 3 else 'val'}/{number}.png", pixels)
    (tmp_path / "in/train/bad.png").write_text("not an image")
    output = {
        "format": "webdataset",
        "shard_size": rng.choice([1, 5, 40] if seed < 4 else [7, 40]),
        "shuffle": rng.random() < 0.3,
        "split": rng.choice([None, "folders"]),
        "keep_empty": rng.choice([1, 1, 0.5]),
    }
    file = pipeline([random_step(rng) for _ in range(rng.randint(0, 3))], output=output, on_error="skip")
    if dry_run(RawConfig.from_file(file).located(), Progress())["will_fail"]:
        assert re.search("has no sample|7 of 7 inputs failed", cli("run", file, status=1).stderr)
        return
    plan, run = plan_and_run(file)
    if run["samples"] and not plan["upper_bound"]:
        shapes = np.array([line["slots"]["image"]["shape"] for line in records("out")])
        image = plan["steps"][-1]["image"]
        assert [image["height"], image["width"]] == [[min(side), max(side)] for side in shapes.T[:2]]
    save("in/train/1.png", noise(30, 41))
    plan, run = report("plan", file), report("run", file)
    assert (plan["shards_to_write"], plan["shards_to_remove"]) == (
        run["shards_written"],
        run["shards_removed"],
    )
    assert plan["samples_at_least"] <= run["samples"] <= plan["samples"]


def test_shapes_after_each_step(tmp_path):
    photos(tmp_path / "in", 2, (20, 30))
    steps = [{"tile": {"size": 16, "edge": "partial"}}, {"convert": {"color": "gray", "scale": 2}}]
    lines = cli("plan", pipeline([*steps, {"resize": {"size": "9x5"}}])).stdout.splitlines()
    assert [" ".join(line.split()) for line in lines[1:5]] == [
        "input 2 (20, 30, 3) uint8",
        "tile 8 (4..16, 14..16, 3) uint8",
        "convert 8 (4..16, 14..16, 1) float32",
        "resize 8 (5, 9, 1) float32",
    ]


@pytest.mark.parametrize(
    "steps",
    [
        [{"tile": {"size": 16, "overlap": 3, "edge": "pad"}}],
        [{"rotate": {"degrees": 90}}, {"tile": {"size": [7, 9], "edge": "drop"}}],
        [{"central_crop": {"size": [26, 10]}}],
        [{"pad": {"amount": 5}}, {"random_crop": {"size": 12, "count": 5}}],
        [{"space_to_batch": {"block": 7}}],
    ],
)
def test_shares_are_those_of_the_pixels_that_a_run_writes(steps, tmp_path):
    save("in/a.npy", np.arange(1, 601, dtype=np.uint16).reshape(20, 30))
    plan, _ = plan_and_run(pipeline(steps, output={"format": "npy"}))
    written = load("out/shard-000000.npy")
    assert plan["padding"] == pytest.approx((written == 0).mean(), abs=1e-6)
    assert plan["cropped_away"] == pytest.approx(1 - len(set(written.flat) - {0}) / 600, abs=1e-6)


def test_thinning_by_pixels_is_said_to_be_an_upper_bound():
    save("in/a.png", np.vstack([noise(8, 32), np.zeros((8, 32, 3), np.uint8)]))
    file = pipeline([{"tile": {"size": 8}}], output={"keep_empty": 0})
    shown = cli("plan", file).stdout
    assert "at most 8" in shown and "upper bound" in shown
    assert plan_and_run(file)[1]["samples"] == 4


def test_thinning_by_labels_is_exact():
    given = {"images": str(SAMPLE_DATA / "images"), "labels": str(SAMPLE_DATA / "instances.json")}
    output = {"keep_empty": 0.2, "format": "webdataset", "encode": "jpeg"}
    plan, run = plan_and_run(pipeline([{"tile": {"size": 200}}], given, output))
    assert not plan["upper_bound"] and run["dropped"]


def test_inputs_that_will_fail_are_named():
    for name, mask_size in {"a": (20, 30), "b": (20, 29), "c": None}.items():
        save(f"in/{name}.png", noise(20, 30))
        if mask_size:
            save(f"masks/{name}.png", noise(*mask_size, 0))
    file = pipeline([], {"images": "in", "masks": "masks"})
    errors = cli("plan", file, status=1).stderr
    assert "its mask masks/b.png is 29x20" in errors and "in/c.png has no mask" in errors
    assert "will be skipped" in cli("plan", file, "--set", "on_error=skip").stderr
    plan_and_run(file, status=1)


def test_a_prediction_of_the_wrong_shape_is_foreseen(tmp_path):
    photos(tmp_path / "in", 3, (8, 16))
    cli("tile", "in", "-o", "tiles", "--size", 8)
    for tile in sorted((tmp_path / "tiles/images").iterdir()):
        save(f"predictions/{tile.stem}.npy", noise(8, 8, 2))
    save(f"predictions/{tile.stem}.npy", noise(8, 7, 2))
    plan, _ = plan_and_run(pipeline([{"untile": {"predictions": "predictions"}}], "tiles"), status=1)
    assert [failure["source"] for failure in plan["failed"]] == ["02.png"]


def test_reruns_and_other_pipelines_are_told_apart_and_nothing_is_written(tmp_path):
    photos(tmp_path / "in", 4)
    file = pipeline([], output={"shard_size": 2})
    assert "a run would write 2 shards" in cli("plan", file).stdout
    assert not (tmp_path / "out").exists()
    cli("run", file)
    save("in/00.png", noise(5, 5))
    before = tree(tmp_path)
    assert "keep 1, remove 1 outdated and write 1 shard" in cli("plan", file).stdout
    assert "another pipeline" in cli("plan", file, "--set", "output.encode=jpeg").stderr
    assert tree(tmp_path) == before


def test_what_would_stop_a_run_stops_the_plan():
    save("in/a.png", noise(4, 4))
    save("in/b.png", noise(4, 5))
    assert "must be alike" in cli("plan", pipeline([], output={"format": "npy"}), status=2).stderr


def test_no_pixel_is_decoded_and_numba_is_not_imported():
    given = {"images": SAMPLE_DATA / "low_res", "pairs": SAMPLE_DATA / "images"}
    steps = [{"resize": {"scale": 2}}, {"tile": {"size": 64}}, "untile", {"convert": {"scale": 2}}]
    file = pipeline(steps, {key: str(path) for key, path in given.items()}, {"keep_empty": 0.5})
    program = (
        "import sys; from cropctl.cli import cropctl; from cropctl.images.reading import ImageFile\n"
        "del ImageFile.pixels\n"
        # Only the few pictures that tell masks from photos are decoded.
        "from cropctl.sources.layouts import by_appearance; by_appearance.look_at = lambda *_: None\n"
        f"for config in {[file, str(ROOT / 'configs/chips.yaml'), str(ROOT / 'configs/patches.yaml')]}:\n"
        "    assert not cropctl(['plan', config, '--output', 'out'], standalone_mode=False)\n"
        "assert 'numba' not in sys.modules"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("a run would write") == 3


def test_a_job_without_labels_loads_no_label_readers_and_no_pyarrow(tmp_path):
    photos(tmp_path / "in", 2)
    file = pipeline([], output={"format": "webdataset"})
    program = (
        "import sys; from cropctl.cli import cropctl\n"
        f"for command in {[['plan', file], ['inspect', 'in'], ['preview', file]]}:\n"
        "    assert not cropctl([*command, '--quiet'], standalone_mode=False)\n"
        "print(*sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert re.findall(r"shapely|pycocotools|pyarrow|cropctl\S*(?:coco|yolo|\.objects)", result.stdout) == []
