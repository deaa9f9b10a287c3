"""The pipelines in configs/datasets and docs/datasets.md, on generated miniatures of each dataset."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.support.jobs import ROOT, load, noise, records, report, save
from tests.support.label_sets import SIZE, coco, put, voc

PAGE = (ROOT / "docs/datasets.md").read_text()
EXAMPLES = dict(re.findall(r"```yaml\n# (\w+)\.yaml\n(.*?)```", PAGE, re.DOTALL))

LABEL_IDS = np.arange(34, dtype=np.uint8)[None].repeat(4, 0)
# Every mix of full red, green and blue, as a column each
COLOURS = np.array([[[r, g, b] for r in (0, 255) for g in (0, 255) for b in (0, 255)]] * 4, np.uint8)


def photo(path, *size):
    """No two are alike, since a copy in another split would be left out."""
    save(path, noise(*size, seed=list(path.as_posix().encode())))


def cityscapes(root):
    for split, city in [("train", "ulm"), ("val", "lindau"), ("test", "bonn")]:
        stem = f"{split}/{city}/{city}_000000_000019"
        photo(root / f"cityscapes/leftImg8bit/{stem}_leftImg8bit.png", 4, 34)
        save(root / f"cityscapes/gtFine/{stem}_gtFine_labelIds.png", LABEL_IDS)
        save(root / f"cityscapes/gtFine/{stem}_gtFine_color.png", noise(4, 34))
        put(root, {f"cityscapes/gtFine/{stem}_gtFine_polygons.json": {}})
    return {"train": 1, "val": 1, "test": 1}


def potsdam(root):
    for stem in ("top_potsdam_2_10", "top_potsdam_2_11"):
        save(root / f"potsdam/2_Ortho_RGB/{stem}_RGB.tif", noise(4, 8))
        save(root / f"potsdam/5_Labels_all/{stem}_label.tif", COLOURS)
        worlds = f"potsdam/2_Ortho_RGB/{stem}_RGB.tfw", f"potsdam/5_Labels_all/{stem}_label.tfw"
        put(root, dict.fromkeys(worlds, "0.05\n0\n0\n-0.05\n366976.5\n5808562.6\n"))
    return {}


def deepglobe(root):
    for stem in range(119, 131):
        photo(root / f"deepglobe/train/{stem}_sat.jpg", 4, 7)
        save(root / f"deepglobe/train/{stem}_mask.png", np.delete(COLOURS, 4, axis=1))  # it has no red
    return {}


def loveda(root):
    for number, folder in enumerate(["Train/Rural", "Train/Urban", "Val/Rural", "Test/Rural"]):
        photo(root / f"LoveDA/{folder}/images_png/{number}.png", 4, 34)
        if "Test" not in folder:
            save(root / f"LoveDA/{folder}/masks_png/{number}.png", LABEL_IDS)
    return {"train": 2, "val": 1}


def pascal_voc(root):
    for split, stem in [("train", "2007_000032"), ("val", "2007_000033")]:
        photo(root / f"VOC2012/JPEGImages/{stem}.jpg", 4, 34)
        save(root / f"VOC2012/SegmentationClass/{stem}.png", LABEL_IDS)
        put(
            root,
            {f"VOC2012/ImageSets/Segmentation/{split}.txt": stem, f"VOC2012/Annotations/{stem}.xml": voc()},
        )
    return {"train": 1, "val": 1}


def visdrone(root):
    """Each image has an ignored region, and then one object of each class, 15 pixels apart."""
    rows = "".join(f"{15 * kind},20,10,40,{int(kind > 0)},{kind},0,0\n" for kind in range(11))
    for split, stem in [("train", "0000002_00005_d_0000014"), ("val", "0000001_02999_d_0000005")]:
        photo(root / f"VisDrone2019-DET-{split}/images/{stem}.jpg", *SIZE)
        put(root, {f"VisDrone2019-DET-{split}/annotations/{stem}.txt": rows})
    return {"train": 1, "val": 1}


def coco_2017(root):
    for number, split in enumerate(["train", "val", "test"]):
        photo(root / f"coco/{split}2017/{number:012}.jpg", *SIZE)
        labels = coco({"bbox": [1, 1, 9, 9]}, image={"file_name": f"{number:012}.jpg"})
        put(root, {f"coco/annotations/instances_{split}2017.json": json.dumps(labels)} if number < 2 else {})
    return {"train": 1, "val": 1}


def roboflow(root):
    for split in ("train", "valid"):
        photo(root / f"set/{split}/images/{split[0]}.jpg", *SIZE)
        put(root, {f"set/{split}/labels/{split[0]}.txt": "0 .5 .5 .2 .2"})
    put(
        root,
        {"set/data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [a]"},
    )
    return {"train": 1, "val": 1}


# Each returns the number of images in each of its splits.
MINIATURES = {
    "cityscapes": cityscapes,
    "potsdam": potsdam,
    "deepglobe": deepglobe,
    "loveda": loveda,
    "voc": pascal_voc,
    "visdrone": visdrone,
    "coco": coco_2017,
    "yolo": roboflow,
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_of_the_manual_reads_its_dataset_cleanly(name):
    splits = MINIATURES[name](Path())
    Path("pipeline.yaml").write_text(EXAMPLES[name])
    result = report("run", "pipeline.yaml")
    assert (result["splits"], result["warnings"]) == (splits, [])
    assert all("mask" in line["slots"] or line["objects"] for line in records("out"))


def run_config(name, *settings):
    shutil.copytree(ROOT / "configs", "configs")
    result = report("run", f"configs/datasets/{name}.yaml", *(f"--set={setting}" for setting in settings))
    assert result["warnings"] == []
    return result


def test_cityscapes_gets_its_training_ids():
    cityscapes(Path("data"))
    assert run_config("cityscapes", "resize.shorter=4")["splits"] == {"train": 1, "val": 1}
    expected = np.full(34, 255)
    expected[[7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33]] = range(19)
    assert (load("out/cityscapes/val/masks/lindau/lindau_000000_000019_leftImg8bit.png") == expected).all()


def test_deepglobes_colours_become_ids():
    deepglobe(Path("data"))
    assert run_config("deepglobe", "tile.size=7x4")["samples"] == 12
    for line in records("out/deepglobe"):
        assert (load(f"out/deepglobe/{line['slots']['mask']['file']}") == [255, 4, 3, 0, 2, 1, 5]).all()


def test_visdrone_gets_two_classes():
    visdrone(Path("data/visdrone"))
    assert run_config("visdrone", "tile.size=200x100")["splits"] == {"train": 1, "val": 1}
    assert yaml.safe_load(Path("out/visdrone/data.yaml").read_text())["names"] == {0: "person", 1: "vehicle"}
    rows = np.loadtxt("out/visdrone/val/labels/0000001_02999_d_0000005_y00000_x00000.txt")
    kinds = {1: 0, 2: 0, 4: 1, 5: 1, 6: 1, 9: 1}  # pedestrian, people; car, van, truck, bus
    np.testing.assert_allclose(
        rows, [[new, (15 * old + 5) / 200, 0.4, 0.05, 0.4] for old, new in kinds.items()]
    )
