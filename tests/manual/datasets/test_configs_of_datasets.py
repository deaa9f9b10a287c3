"""The pipelines in configs/datasets, on generated miniatures of each dataset."""

import shutil
from pathlib import Path

import numpy as np
import yaml

from tests.support.jobs import ROOT, load, noise, records, report, save
from tests.support.label_sets import SIZE, put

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


def deepglobe(root):
    for stem in range(119, 131):
        photo(root / f"deepglobe/train/{stem}_sat.jpg", 4, 7)
        save(root / f"deepglobe/train/{stem}_mask.png", np.delete(COLOURS, 4, axis=1))  # it has no red


def visdrone(root):
    """Each image has an ignored region, and then one object of each class, 15 pixels apart."""
    rows = "".join(f"{15 * kind},20,10,40,{int(kind > 0)},{kind},0,0\n" for kind in range(11))
    for split, stem in [("train", "0000002_00005_d_0000014"), ("val", "0000001_02999_d_0000005")]:
        photo(root / f"VisDrone2019-DET-{split}/images/{stem}.jpg", *SIZE)
        put(root, {f"VisDrone2019-DET-{split}/annotations/{stem}.txt": rows})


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
