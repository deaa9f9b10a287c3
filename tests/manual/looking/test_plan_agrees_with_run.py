"""`plan` gives the verdict, the counts and the warnings of `run`, wherever no pixel decides.

A seed decides a whole case: its inputs, its pipeline, and what the output holds beforehand. After a change to
what a run checks or counts, run more cases:

    CROPCTL_PLANS=1000 CROPCTL_FIRST_SEED=5000 pytest tests/manual/looking/test_plan_agrees_with_run.py
"""

import json
import os
import random
import shutil
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from click.testing import CliRunner

from cropctl.cli import cropctl as commands
from tests.support.jobs import noise, save

CASES = int(os.environ.get("CROPCTL_PLANS", 150))
FIRST_SEED = int(os.environ.get("CROPCTL_FIRST_SEED", 0))

# What the cases must reach, as words of a run's error
ERRORS = (
    "holds the output of another pipeline",
    "are gone",
    "would be written to the same file",
    "must be alike",
    "gets no sample",
    "every sample is dropped",
    "has no sample, since",
    "has no manifest.json",
    "so there is nothing to write",
    "so nothing was changed",
    "under --strict",
)
STATES = ("new", "taken", "out of date", "up to date")
WARNINGS = ("class_missing_from_split", "input_without_sample")

# The errors for which a plan has its `failed` and its `warnings`, and no obstacle
LISTED_ERRORS = ("has no manifest.json", "so there is nothing to write", "under --strict")
SAME_KEYS = ("inputs", "failed", "samples", "shards", "dropped", "ignored", "left_out", "choices", "warnings")


## Inputs


class Images:
    """Tiny images of noise in `in/`, with their masks and labels."""

    def __init__(self, rng):
        self.rng = rng
        self.has_masks = rng.random() < 0.25
        self.label_format = rng.choice([None, None, "yolo", "coco"])
        self.splits = rng.choice([[""], [""], ["train/", "val/"]])
        self.classes = rng.choice([[""], [""], ["cat/", "dog/"]])
        self.fixed_size = (16, 16) if rng.random() < 0.3 else None
        self.sizes = {}  # by name

        for number in range(rng.randint(2, 6)):
            self.add(f"{self.any_folder()}p{number}.png")
        if rng.random() < 0.15:
            folder = self.any_folder()
            self.add(f"{folder}a/b.jpg")
            self.add(f"{folder}a__b.jpg")
        if rng.random() < 0.2:
            self.damage(self.any_name())
        if rng.random() < 0.3:
            write(f"in/{rng.choice(['README.md', '.DS_Store', 'Thumbs.db'])}", "no image")
        if self.has_masks and rng.random() < 0.3:
            save("masks/stray.png", noise(8, 8, 0))

    def any_folder(self):
        return self.rng.choice(self.splits) + self.rng.choice(self.classes)

    def any_name(self):
        return self.rng.choice(sorted(self.sizes))

    def add(self, name):
        rng = self.rng
        height, width = self.fixed_size or (rng.randint(6, 28), rng.randint(6, 28))
        self.sizes[name] = height, width
        save(f"in/{name}", noise(height, width, seed=rng.getrandbits(32)))
        stem = name.rpartition(".")[0]
        if self.has_masks and rng.random() < 0.93:
            mask_width = width + 1 if rng.random() < 0.05 else width
            save(f"masks/{stem}.png", noise(height, mask_width, 0, seed=rng.getrandbits(32)) % 3)
        if self.label_format == "yolo":
            write("labels/classes.txt", "ant\nbee\ncow\n")
            if rng.random() < 0.9:
                write(f"labels/{stem}.txt", self.yolo_rows())
        if self.label_format == "coco":
            self.write_coco()

    def yolo_rows(self):
        rng = self.rng
        if rng.random() < 0.04:
            return "0 0.5 0.5\n"
        rows = ""
        for _ in range(rng.randint(0, 3)):
            x, y, side = rng.choice([0.2, 0.5, 0.8]), rng.choice([0.2, 0.5, 0.8]), rng.choice([0.2, 0.4])
            rows += f"{rng.randrange(3)} {x} {y} {side} {side}\n"
        return rows

    def write_coco(self):
        images = []
        annotations = []
        for number, (name, (height, width)) in enumerate(self.sizes.items()):
            rng = random.Random(f"{name} {height} {width}")  # so that the other images' objects stay
            images.append({"id": number, "file_name": name, "height": height, "width": width})
            for _ in range(rng.randint(0, 3)):
                annotations.append(
                    {
                        "id": len(annotations),
                        "image_id": number,
                        "category_id": rng.randint(1, 2),
                        "bbox": [rng.randrange(width - 4), rng.randrange(height - 4), rng.randint(0, 4), 4],
                        "iscrowd": int(rng.random() < 0.1),
                    }
                )
        categories = [{"id": 1, "name": "ant"}, {"id": 2, "name": "bee"}]
        write(
            "coco.json", json.dumps({"images": images, "annotations": annotations, "categories": categories})
        )

    def damage(self, name):
        write(f"in/{name}", self.rng.choice(["", "no image"]))

    def remove(self, name):
        del self.sizes[name]
        stem = name.rpartition(".")[0]
        for path in (f"in/{name}", f"masks/{stem}.png", f"labels/{stem}.txt"):
            Path(path).unlink(missing_ok=True)
        if self.label_format == "coco":
            self.write_coco()

    def change(self):
        change = self.rng.choice(["add", "replace", "damage", "remove", "remove most"])
        if change == "add":
            self.add(f"{self.any_folder()}new.png")
        elif change == "replace":
            self.add(self.any_name())
        elif change == "damage":
            self.damage(self.any_name())
        elif change == "remove":
            self.remove(self.any_name())
        else:
            while len(self.sizes) > 1:
                self.remove(self.any_name())


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


## Pipelines


def random_steps(rng, has_labels):
    tile = {"tile": {"size": rng.choice([8, 12]), "edge": rng.choice(["shift", "pad", "drop", "partial"])}}
    shape_filter = {"filter": rng.choice([{"min_size": rng.choice([7, 12, 40])}, {"max_aspect": 1.3}])}
    crop = rng.choice(
        [
            {"crop": {"size": rng.choice([6, 12])}},  # too large for some images, which then fail
            {"central_crop": {"size": 10}},
            {"random_crop": {"size": 6, "count": 2}},
            {"resize": {"shorter": 10, "filter": "nearest"}},
        ]
    )
    choices = [[], [tile], [crop], [shape_filter], [crop, tile], [tile, shape_filter], [shape_filter, tile]]
    choices.append([tile, {"filter": {"min_size": 12}}])
    if has_labels:
        choices.append([{"box_crop": {"boxes": "labels"}}])
    return rng.choice(choices)


def random_pipeline(rng, images):
    inputs = {"images": "in"}
    if images.has_masks:
        inputs["masks"] = "masks"
    if images.label_format:
        inputs["labels"] = {"path": "labels" if images.label_format == "yolo" else "coco.json"}
        if rng.random() < 0.3:
            inputs["labels"]["min_visible"] = 0.9
    if len(images.classes) > 1 and rng.random() < 0.7:
        inputs["classes"] = "folders"

    output = {
        "path": "out",
        "format": rng.choice(["files", "files", "webdataset", "npy", "tfrecord"]),
        "shard_size": rng.choice([3, 10, 100]),
        "shuffle": rng.random() < 0.15,
    }
    if output["format"] == "files":
        output["flat"] = rng.random() < 0.5
        if images.label_format and rng.random() < 0.4:
            output["labels"] = "yolo"
    if images.label_format and not images.has_masks and rng.random() < 0.4:  # then labels say what is empty
        output["keep_empty"] = rng.choice([0, 0.5])
    if rng.random() < (0.1 if len(images.splits) > 1 else 0.45):  # shares and declared splits are refused
        output["split"] = {"train": 0.5, "val": 0.5}
        if rng.random() < 0.4:
            output["split_by"] = {"region": 12}
    return {
        "input": inputs,
        "steps": random_steps(rng, bool(images.label_format)),
        "output": output,
        "seed": rng.randrange(100),
        "on_error": rng.choice(["fail", "skip", "skip"]),
        "on_warning": rng.choice(["report", "report", "fail"]),
    }


def set_up_case(seed):
    """Writes the inputs and p.yaml, and brings the output into some state."""
    rng = random.Random(seed)
    images = Images(rng)
    pipeline = random_pipeline(rng, images)
    history = rng.choice(["none", "none", "same", "changed inputs", "changed inputs", "other pipeline"])
    if history != "none":
        earlier = pipeline | {"steps": [{"pad": {"amount": 1}}]} if history == "other pipeline" else pipeline
        write("p.yaml", json.dumps(earlier))
        command("run")
    if history == "changed inputs":
        images.change()
    write("p.yaml", json.dumps(pipeline))


## The comparison


class Result(NamedTuple):
    status: int
    report: dict | None
    error: str  # the last one that was printed


def command(name, *flags):
    arguments = [name, "p.yaml", "--json", "--workers=1", *flags]
    result = CliRunner().invoke(commands, arguments, catch_exceptions=False)
    errors = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
    error = errors[-1].removeprefix("error: ") if errors else ""
    return Result(result.exit_code, json.loads(result.stdout) if result.stdout else None, error)


def needs_overwrite(run):
    return run.status != 0 and "--overwrite" in run.error


def check_case(reached):
    """Compares a plan with the run that follows it, and counts in `reached` what the case has shown."""
    plan = command("plan")
    run = command("run")
    reached.update(words for words in ERRORS if words in run.error)

    if not plan.report:  # the pipeline cannot run, whatever the output holds
        if needs_overwrite(run) or "nothing to write" in run.error:
            shutil.rmtree("out")
            run = command("run")
        assert (plan.status, plan.error) == (run.status, run.error)
        return

    planned = plan.report
    reached[planned["state"]] += 1
    reached.update(warning["kind"] for warning in planned["warnings"])
    assert not planned["upper_bound"]
    assert plan.status == int(planned["will_fail"])
    obstacles = list(planned["obstacles"])
    all_fail = len(planned["failed"]) == planned["inputs"]

    if run.status == 2:  # the plan has gone on as if it were told to overwrite
        assert needs_overwrite(run) and run.error == obstacles[0]
        obstacles = [obstacle for obstacle in obstacles if "add --overwrite" not in obstacle]
        obstacles = [obstacle for obstacle in obstacles if "afresh with --overwrite" not in obstacle]
        if any("so nothing was changed" in obstacle for obstacle in obstacles):
            return
        run = command("run", "--overwrite")

    assert plan.status == run.status, run.error
    if run.status == 0:
        reached["success"] += 1
        assert obstacles == []
    elif not any(words in run.error for words in LISTED_ERRORS):
        assert run.error in obstacles or (all_fail and "so nothing was changed" in run.error)

    if "so nothing was changed" in run.error or (all_fail and planned["shards_to_remove"]):
        assert all(failure in planned["failed"] for failure in run.report["failed"])  # it has counted nothing
    elif run.report:
        check_counts(planned, run.report)


def check_counts(planned, report):
    assert {key: planned[key] for key in SAME_KEYS} == {key: report[key] for key in SAME_KEYS}
    assert {split: count for split, count in planned["splits"].items() if count} == report["splits"]
    assert planned["shards_to_write"] == report["shards_written"]
    assert planned["shards_to_remove"] == report["shards_removed"]


def test_an_input_whose_labels_fail_keeps_its_shape_and_its_places(tmp_path, monkeypatch):
    """A run counts samples before it reads labels."""
    monkeypatch.chdir(tmp_path)
    for name, side, row in [("a", 8, "0 0.5 0.5"), ("b", 9, "0 0.5 0.5 0.2 0.2")]:
        save(f"in/{name}.png", noise(side, side))
        write(f"labels/{name}.txt", row)
    write("labels/classes.txt", "ant")
    write("p.yaml", "{input: {images: in, labels: labels}, output: {path: out, format: npy}, on_error: skip}")
    reached = Counter()
    check_case(reached)
    assert reached["must be alike"]


def test_plan_agrees_with_run(tmp_path, monkeypatch):
    reached = Counter()
    for seed in range(FIRST_SEED, FIRST_SEED + CASES):
        (tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(tmp_path / str(seed))
        set_up_case(seed)
        try:
            check_case(reached)
        except AssertionError as error:
            error.add_note(f"seed {seed}: {Path('p.yaml').read_text()}")
            raise
    assert [case for case in ("success", *ERRORS, *STATES, *WARNINGS) if not reached[case]] == []
