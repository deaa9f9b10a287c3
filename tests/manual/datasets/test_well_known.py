"""Every row of the manual's table of datasets, and the real sets of the corpus, read with no input option."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.manual.datasets.miniatures import MINIATURES, Download
from tests.support.jobs import ROOT, cli, load, manifest, records, report, tree
from tests.support.photo_sets import samples_of
from tests.support.stops import chosen, offered


def facts_of(line, output):
    """What a sample has, in the form in which a miniature notes it."""
    document = manifest(output)
    facts = {"split": line.get("split")}
    if line.get("class") is not None:
        facts["cls"] = document["classes"][line["class"]]
    if "caption" in line:
        facts["captions"] = line.get("captions", [line["caption"]])
    for role in ("mask", "pair"):
        if role in line["slots"]:
            facts[role] = load(f"{output}/{line['slots'][role]['file']}").tolist()
    if "objects" in line:
        names = [category["name"] for category in document["catalog"]["categories"]]
        facts["objects"] = [
            (names[obj["category"]], np.round(obj["box"], 3).tolist()) for obj in line["objects"]
        ]
    return facts


def check(dl, output):
    found = {}
    for line in records(output):
        (path,) = [path for path in dl.facts if f"/{path}".endswith(f"/{line['source']}")]
        found[path] = facts_of(line, output)
        if "columns" in dl.facts[path]:
            found[path]["columns"] = line["columns"]
    expected = {}
    for path, facts in dl.facts.items():
        expected[path] = {key: v.tolist() if isinstance(v, np.ndarray) else v for key, v in facts.items()}
    assert found == expected


def test_the_manual_lists_the_miniatures():
    page = (
        (ROOT / "docs/reference/downloads.md")
        .read_text()
        .partition("## Well-known datasets")[2]
        .partition("| Config")[0]
    )
    assert re.findall(r"^\| (?!Dataset \|)(.+?) \|", page, re.MULTILINE) == list(MINIATURES)


@pytest.mark.parametrize("name", MINIATURES)
def test_a_download_is_read_as_it_is(name):
    MINIATURES[name](dl := Download())
    command = ["apply", "dl", "-o", "out"]
    if dl.choice:
        command = chosen(dl.choice, *command)
    cli(*command)
    check(dl, "out")

    Path("pipeline.yaml").write_text(cli(*command, "--print-pipeline").stdout)
    cli("run", "pipeline.yaml", "--output", "spelled")
    assert samples_of("spelled") == samples_of("out")
    assert report("run", "pipeline.yaml")["shards_written"] == 0


@pytest.mark.parametrize("kind", ["zip", "tar"])
@pytest.mark.parametrize("name", ["Intel Image Classification", "APTOS 2019", "COCO", "Pascal VOC", "LoveDA"])
def test_an_archive_is_read_as_its_folder(name, kind):
    MINIATURES[name](dl := Download())
    shutil.make_archive("download", kind, "dl")
    command = ["apply", f"download.{kind}", "-o", "out"]
    if dl.choice:
        command = chosen(dl.choice, *command)
    cli(*command)
    check(dl, "out")
    assert report(*command)["up_to_date"]


def test_a_bucket_is_read_as_its_folder(s3):
    MINIATURES["Cityscapes"](dl := Download())
    cli("apply", s3.bucket(tree("dl")), "-o", "out")
    check(dl, "out")


@pytest.mark.parametrize("name", ["Pascal VOC", "Oxford-IIIT Pet", "DIV2K at several scales"])
def test_every_offered_command_runs(name):
    MINIATURES[name](Download())
    _, commands = offered("tile", "dl", "-o", "out", "--size", 16)
    assert len(commands) > 1
    for command in commands:
        assert report(*command)["samples"]
        shutil.rmtree("out")


# By folder: the images, the other flags, and for a set with two readings a word of the command to take
REAL_SETS = {
    "coco": ("images", "--labels annotations/instances_*.json", None),
    "labels/coco_labelme": ("JPEGImages", "--labels annotations.json", None),
    "labels/coco_rle_panoptic": ("input_images", "--labels panoptic_coco_detection_format.json", None),
    "labels/coco_sahi": (".", "--labels combined_coco.json", "combined"),
    "labels/dota": ("images", "--labels labelTxt", None),
    "labels/voc_bccd": ("JPEGImages", "--labels Annotations", None),
    "labels/voc_labelme": ("JPEGImages", "--masks SegmentationClass", "SegmentationClass"),
    "labels/yolo_detect": ("images", "--labels coco8.yaml", None),
    "labels/yolo_obb": ("images", "--labels dota8.yaml", None),
    "labels/yolo_seg": ("images", "--labels coco8-seg.yaml", None),
    "tools/cityscapes": (
        "dataset/leftImg8bit",
        "--masks dataset/gtFine --name={stem}_leftImg8bit --mask-name={stem}_gtFine_instanceIds",
        None,
    ),
    "tools/cvat/export_project": ("images", "--labels annotations.xml", None),
    "tools/cvat/export_task": ("images", "--labels train.xml", None),
    "tools/labelme/instance_segmentation": ("data_annotated", "--labels data_annotated", None),
    "tools/labelme/primitives": (".", "--labels .", None),
    "set5/x4": ("LR", "--pairs HR", None),
}


@pytest.mark.parametrize("name", REAL_SETS)
def test_a_real_set_gives_what_its_spelled_out_pipeline_gives(corpus, name):
    folder = corpus / "data" / name
    images, flags, choice = REAL_SETS[name]
    job = ["--size", 512, "--encode", "jpeg", "--json"]
    command = ["tile", folder, "-o", "out", *job]
    if choice:
        command = chosen(choice, *command)
    paths = [word if word.startswith("--") else folder / word for word in flags.split()]
    spelled = run(["tile", folder / images, *paths, "-o", "spelled", *job])
    assert run(command) == spelled
    assert samples_of("out") == samples_of("spelled") != {}


def run(command):
    result = report(*command)
    return [result[key] for key in ("samples", "splits", "objects", "mask_pixels", "warnings")]
