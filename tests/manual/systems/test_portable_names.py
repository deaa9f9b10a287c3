"""Names that some disks cannot hold, and names whose accents are stored apart, as macOS has them."""

import json
import unicodedata
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cropctl
from cropctl.core.findings import Findings
from cropctl.dataset.file_names import safe_keys
from cropctl.storage import LocalFolder
from tests.support.jobs import cli, load, noise, records, report, save, tree, warnings_of, write_tar

ODD_KEYS = ["A", "a", "a:b", "a?b", "CON", "aux/x", "Cat/1", "cat/2", "dot /3"]


def composed(text):
    return unicodedata.normalize("NFC", text)


def decomposed(text):
    return unicodedata.normalize("NFD", text)


def check_any_disk_holds(names):
    paths = {path for name in names for path in (Path(name), *Path(name).parents[:-1])}
    assert len({composed(path.as_posix()).upper() for path in paths}) == len({p.as_posix() for p in paths})
    for part in (part for name in names for part in name.split("/")):
        assert not (PureWindowsPath(part).is_reserved() or set(part) & set('\\:*?"<>|') or part[-1] in ". ")


@pytest.fixture
def strict_disk(monkeypatch):
    monkeypatch.setattr(LocalFolder, "needs_safe_names", lambda _: True)


@pytest.fixture
def odd_images():
    """In a tar, which holds them on any system."""
    images = {key: noise(20, 30, seed=n) for n, key in enumerate(ODD_KEYS)}
    write_tar("odd.tar", {f"{key}.png": pixels for key, pixels in images.items()})
    return images


def by_key(output):
    return {line["key"]: load(Path(output, line["slots"]["image"]["file"])) for line in records(output)}


@pytest.mark.filterwarnings("ignore:.*is_reserved:DeprecationWarning")
@pytest.mark.parametrize("flat", [[], ["--flat"]])
def test_a_strict_disk_gets_safe_names_and_keeps_the_keys(odd_images, strict_disk, flat):
    assert not warnings_of("tile", "odd.tar", "-o", "tiles", "--size=16", *flat)
    assert {line["key"].partition("_y")[0] for line in records("tiles")} == set(ODD_KEYS)
    cli("untile", "tiles", "-o", "back")
    cli("untile", "tiles", "-o", "predicted", "--predictions", "tiles/images", "--blend=mean")
    for output in "tiles", "back", "predicted":
        check_any_disk_holds(tree(output))
        cli("verify", output)
    for output in "back", "predicted":
        assert by_key(output).keys() == odd_images.keys()
        assert all(np.array_equal(pixels, odd_images[key]) for key, pixels in by_key(output).items())
    assert Path("back/images/a.png").exists()


def test_merged_labels_and_drawings_get_safe_names(odd_images, strict_disk):
    cli("tile", "odd.tar", "-o", "tiles", "--size=32")
    for line in records("tiles"):
        path = Path(line["slots"]["image"]["file"].replace("images/", "found/")).with_suffix(".txt")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("0 0.3 0.3 0.2 0.2 0.9\n")
    cli("untile", "tiles", "-o", "merged", "--detections=found", "--classes=car", "--labels-to=yolo")
    assert len(tree("merged/labels")) == len(ODD_KEYS)
    assert all(len(text.splitlines()) == 1 for text in tree("merged/labels").values())
    check_any_disk_holds(tree("merged"))


def test_a_name_that_begins_to_clash_is_rewritten_as_a_clean_run_has_it(strict_disk):
    write_tar("in/1.tar", {"A.png": noise(8, 8)})
    cli("tile", "in", "-o", "out", "--size=8", "--shard-size=1")
    write_tar("in/2.tar", {"a.png": noise(8, 8, seed=1)})
    for output in "out", "clean":
        cli("tile", "in", "-o", output, "--size=8", "--shard-size=1")
    assert tree("out/images") == tree("clean/images")
    assert len(tree("out/images")) == 2


@pytest.mark.posix("Windows cannot hold the names")
def test_a_disk_that_holds_the_names_keeps_them_with_a_warning(odd_images):
    if LocalFolder(".").needs_safe_names():
        pytest.skip("this disk ignores case")
    (warning,) = report("tile", "odd.tar", "-o", "tiles", "--size=32")["warnings"]
    assert (warning["kind"], warning["count"]) == (
        "unportable_names",
        len(ODD_KEYS) - 2,
    )  # but `a` and `cat/2`
    assert set(tree("tiles/images")) == {f"{key}_y00000_x00000.png" for key in ODD_KEYS}
    assert not warnings_of("tile", "odd.tar", "-o", "tars", "--size=32", "--format=webdataset")


def test_classes_whose_files_would_be_one_are_refused(strict_disk):
    save("images/a.png", noise(16, 16))
    cli("tile", "images", "-o", "tiles", "--size=16")
    Path("found").mkdir()
    Path("found/a_y00000_x00000.txt").write_text("0 0.3 0.3 0.2 0.2 0.9\n")
    merging = "untile", "tiles", "-o", "out", "--detections=found", "--classes=Car,car", "--labels-to=dota"
    assert "would be one file" in cli(*merging, status=1).stderr


class StrictFolder(LocalFolder):
    def needs_safe_names(self):
        return True


PARTS = st.lists(
    st.sampled_from(["a", "A", "é", "e\u0301", "É", ":", "?", ".", " ", "nul", "\udce9"]),
    min_size=1,
    max_size=2,
)
KEYS = st.sets(
    st.lists(PARTS.map("".join).filter(lambda part: part.strip(".")), min_size=1, max_size=3).map("/".join),
    max_size=12,
)


@pytest.mark.filterwarnings("ignore:.*is_reserved:DeprecationWarning")
@given(KEYS)
def test_any_keys_get_distinct_names_that_any_disk_holds(keys):
    safe = safe_keys(keys.__iter__, StrictFolder("."), False, Findings())
    names = {f"{safe.get(key, key)}.png" for key in keys}
    assert len(names) == len(keys)
    check_any_disk_holds(names)
    assert all(name.encode() for name in names)


@pytest.fixture(params=[(decomposed, composed), (composed, decomposed)], ids=["on disk", "typed"])
def accents(request):
    """Images whose names are stored one way, and a function that spells a text the other way."""
    stored, typed = request.param
    for n, name in enumerate(["été/café", "hiver/noël"]):
        save(stored(f"images/{name}.png"), noise(16, 16, seed=n))
    return typed


def run(given, **output):
    report = cropctl.run({"input": {"images": "images", **given}, "output": {"path": "out", **output}})
    assert not report.warnings
    return records("out")


def test_a_glob_finds_either_spelling(accents):
    assert len(run({"images": accents("images/*é/caf?.png")})) == 1


def test_masks_and_labels_find_either_spelling(accents):
    names = [accents("été/café"), accents("hiver/noël")]
    for name in names:
        save(f"masks/{name}.png", noise(16, 16, 0) // 128)
    images = [
        {"id": n, "file_name": f"{name}.png", "width": 16, "height": 16} for n, name in enumerate(names)
    ]
    objects = [{"id": n, "image_id": n, "category_id": 1, "bbox": [2, 2, 8, 8]} for n in range(2)]
    coco = {"images": images, "annotations": objects, "categories": [{"id": 1, "name": "x"}]}
    Path("labels.json").write_text(json.dumps(coco))
    lines = run({"masks": "masks", "labels": "labels.json"})
    assert [(len(line["objects"]), "mask" in line["slots"]) for line in lines] == [(1, True)] * 2


def test_a_table_finds_either_spelling(accents):
    Path("t.csv").write_bytes(accents("file_name,label\nété/café.png,x\nhiver/noël.png,y\n").encode())
    assert sorted(line["class"] for line in run({"table": "t.csv"})) == [0, 1]


def test_listed_classes_find_either_spelling(accents):
    lines = run({"classes": [accents("été"), "hiver"]})
    assert {composed(line["key"]): line["class"] for line in lines} == {"été/café": 0, "hiver/noël": 1}


def test_tiles_untile_from_a_disk_that_gives_their_names_back_decomposed():
    image = save("images/café.png", noise(20, 30))
    cli("tile", "images", "-o", "tiles", "--size=16")
    for path in list(Path("tiles/images").iterdir()):
        path.rename(path.with_name(decomposed(path.name)))
    cli("untile", "tiles", "-o", "back")
    assert np.array_equal(load("back/images/café.png"), image)
