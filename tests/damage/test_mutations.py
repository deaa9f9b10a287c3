"""Runs commands on damaged inputs. Each must succeed or give a clear error, within a cap on time and memory.

A seed decides a whole case: the kind of input, its damage and the command. For a longer search, or to repeat
one case, give the number of cases and the first seed:

    CROPCTL_MUTATIONS=5000 CROPCTL_FIRST_SEED=100000 pytest -s tests/damage/test_mutations.py
"""

import json
import os
import shutil
from collections import Counter, defaultdict
from pathlib import Path
from random import Random

import pytest

from tests.damage import binary_mutations as binary
from tests.damage import text_mutations as text
from tests.damage.valid_inputs import KINDS, STEPS, TILING, valid_input
from tests.support.photo_sets import write

COUNT = int(os.environ.get("CROPCTL_MUTATIONS", len(KINDS)))
FIRST_SEED = int(os.environ.get("CROPCTL_FIRST_SEED", 0))

_OF_TEXT = [text.damage_bytes, text.replace_word, text.replace_number, text.replace_number]
_OF_JSON = [*_OF_TEXT, text.change_json_key, *[text.change_json_value] * 10]
_OF_BYTES = [text.damage_bytes, text.overwrite_bytes]
MUTATIONS_BY_SUFFIX = {
    ".tar": [*_OF_BYTES, *[binary.change_tar_header, binary.add_extended_headers] * 3],
    ".tgz": [*_OF_BYTES, *[binary.change_tar_in_gzip] * 6],
    ".zip": [*_OF_BYTES, *[binary.change_zip_field] * 3, binary.add_zip64_field, binary.damage_zip_directory],
    ".parquet": [
        *_OF_BYTES,
        *[binary.change_parquet_footer, binary.change_parquet_column] * 3,
        binary.change_parquet_page_header,
    ],
    ".json": _OF_JSON,
    ".geojson": _OF_JSON,
    ".jsonl": [*_OF_TEXT, *[text.change_json_line] * 6],
    ".yaml": [*_OF_TEXT, text.change_yaml_value, text.change_row],
    ".xml": [*_OF_TEXT, text.replace_number, text.change_xml_element, text.remove_xml_attribute],
    ".txt": [*_OF_TEXT, text.change_row, text.replace_first_field, text.replace_last_field],
    ".csv": [*_OF_TEXT, text.change_row],
    ".prj": _OF_TEXT,
    ".nii": [*_OF_BYTES, *[binary.change_nifti_header] * 4],
}
LABEL_FORMATS = ["coco", "yolo", "voc", "dota", "geojson"]
OUTPUT_FORMATS = ["files", "webdataset", "npy", "parquet", "tfrecord"]


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def with_one_damaged(files, random):
    name = random.choice(list(files))
    mutation = random.choice(MUTATIONS_BY_SUFFIX.get(Path(name).suffix, _OF_BYTES))
    return files | {name: mutation(as_bytes(files[name]), random)}


def merging_commands(tiles, random):
    merge = ["untile", tiles, "--detections", "detections", "-o", "out"]
    merge += ["--labels-to", random.choice(LABEL_FORMATS), "--merge", random.choice(["seams", "nms"])]
    return [merge + random.choice([[], [], ["--classes", "cat,dog"], ["--min-score", "0.5"]])]


def commands_for(given, folder, tiles, random):
    """Chooses a command for the input, and perhaps one for its output. Writes their pipeline."""
    if "detections" in given.keys:
        return merging_commands(tiles, random)
    keys = {"images": "images", **given.keys}
    steps = [*given.steps, *random.sample(STEPS, random.choice([0, 1]))]
    output = {"path": "out", "format": random.choice(OUTPUT_FORMATS)}
    if "masks/a.nii" in given.files and output["format"] == "parquet":
        output["format"] = "files"
    if "labels" in keys and random.random() < 0.7:
        output = {"path": "out", "labels": random.choice(LABEL_FORMATS)}
    pipeline = {"input": keys, "steps": [*steps, {"tile": {"size": 16}}], "output": output}
    write(folder, {"pipeline.yaml": json.dumps(pipeline)})

    inputs = [keys.pop("images")]
    for key, value in keys.items():
        inputs += ["--set", f"input.{key}={json.dumps(value)}"]
    job = [*inputs, "-o", "out", "--on-error", random.choice(["fail", "skip"])]
    for step in steps:
        job += ["--step", json.dumps(step)]
    if "labels" in output:
        job += ["--labels-to", output["labels"]]
    elif not steps and output["format"] != "npy":
        job += ["--format", output["format"], "--encode", "keep"]
    return random.choice(
        [
            [["run", "pipeline.yaml"], ["verify", "out"]],
            [["run", "pipeline.yaml", "--json"], ["inspect", "out"]],
            [["apply", *job]],
            [["tile", *job, *TILING], ["untile", "out", "-o", "whole"]],
            [["plan", "pipeline.yaml"]],
            [["preview", "pipeline.yaml"]],
            [["inspect", *inputs, *random.choice([[], ["--deep"], ["--json"]])]],
        ]
    )


def run_case(runner, tiles, folder, given, random):
    """Returns the last command that was run and its outcome. A command runs only if those before succeed."""
    files = given.files | given.other_files
    write(folder, files)
    for command in commands_for(given, folder, tiles, random):
        outcome = runner.run(folder, command)
        if outcome.status != 0 or outcome.fault:
            break
    for name, content in files.items():
        assert (folder / name).read_bytes() == as_bytes(content), f"{command} has changed {name}"
    return command, outcome


@pytest.mark.parametrize("kind", KINDS)
def test_the_input_is_valid_before_it_is_damaged(kind, runner, tiles, tmp_path):
    command, outcome = run_case(runner, tiles, tmp_path, valid_input(kind), Random(kind))
    assert (outcome.status, outcome.fault) == (0, None), f"{command}\n{outcome.output}"


def test_damaged_input_is_read_or_clearly_refused(runner, tiles, tmp_path):
    faults = []
    endings = defaultdict(Counter)
    for seed in range(FIRST_SEED, FIRST_SEED + COUNT):
        random = Random(seed)
        kind = KINDS[seed % len(KINDS)]
        given = valid_input(kind)
        given = given._replace(files=with_one_damaged(given.files, random))
        folder = tmp_path / str(seed)
        command, outcome = run_case(runner, tiles, folder, given, random)
        endings[kind][outcome.fault or f"status {outcome.status}"] += 1
        if outcome.fault:
            faults.append(f"seed {seed}, {kind}: {outcome.fault} in {folder}: {command}")
            faults.append(outcome.output[-5000:])
        else:
            shutil.rmtree(folder)
    endings["all"] = sum(endings.values(), Counter())
    for kind, counts in endings.items():
        print(f"{kind}: {counts.total()} cases, {dict(sorted(counts.items()))}")
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)
