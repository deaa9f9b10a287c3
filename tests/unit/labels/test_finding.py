import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import cropctl
from cropctl.errors import InputError, PipelineError
from cropctl.labels.formats.label_files import find_labels
from cropctl.storage.local import LocalFolder
from tests.support.label_sets import SIZE, coco, objects_of, opened, put, voc

ROW = "0 0.5 0.5 0.2 0.2\n"
DOTA_ROW = "80 40 120 40 120 60 80 60 cat 0\n"
SETS = {
    "coco": {"set/all.json": coco({"bbox": [80, 40, 40, 20]})},
    "yolo": {"set/labels/a.txt": ROW, "set/any name.yaml": "names: [cat]"},
    "voc": {"set/Annotations/a.xml": voc(("cat", 81, 41, 120, 60))},
    "dota": {"set/labelTxt/a.txt": DOTA_ROW},
}
CLUTTER = {
    "set/README.txt": "1 2 3",
    "set/notes.json": {"images": "none"},
    "set/train.txt": "images/a.jpg\n",
    "set/pipeline.yaml": "input: *.png",
    "set/ImageSets/Main/cat.txt": "000005 -1\n",
    "set/labels/._a.txt": b"\0\5\26\7\xff",
    "set/tiles/labels/a.txt": ROW,
    "set/tiles/manifest/pipeline.json": "{}",
}


@pytest.mark.parametrize("format", SETS)
def test_a_format_is_recognised_from_a_file_its_folder_or_the_whole_set(tmp_path, format):
    file = next(iter(SETS[format]))
    for name in (file, str(Path(file).parent), "set", "."):
        labels = opened(tmp_path, SETS[format] | CLUTTER, name)
        assert (labels.catalog.format, labels.catalog.names, labels.unmatched) == (format, ("cat",), [])
        assert [obj.box for obj in objects_of(labels)] == [(80, 40, 120, 60)]


@pytest.mark.parametrize("format", SETS)
def test_format_settles_a_folder_that_holds_several(tmp_path, format):
    everything = {name: content for files in SETS.values() for name, content in files.items()}
    with pytest.raises(PipelineError, match=r"holds labels as .* choose one with the labels' `format`"):
        opened(tmp_path, everything, "set")
    labels = opened(tmp_path, everything, "set", format=format)
    assert (labels.catalog.format, len(objects_of(labels))) == (format, 1)


@pytest.mark.parametrize("format", SETS)
def test_finding_lists_all_that_is_read_and_reads_nothing(tmp_path, format, monkeypatch):
    read, real = [], LocalFolder.read
    monkeypatch.setattr(LocalFolder, "read", lambda folder, name: read.append(name) or real(folder, name))
    put(tmp_path, SETS[format] | CLUTTER)
    found = find_labels(str(tmp_path / "set"), None)
    assert not read
    opened(tmp_path, {}, "set")
    assert sorted(read) == sorted(
        entry.name for level in (found.labels, *found.class_files) for entry in level
    )


@pytest.mark.parametrize(
    ("files", "name", "format", "message"),
    [
        ({}, "gone", None, "gone does not exist or is empty"),
        ({"set/a.jpg": ""}, "set", None, "holds no labels that cropctl knows"),
        (SETS["voc"], "set", "coco", "holds no coco labels"),
        (SETS["yolo"], "set/any name.yaml", "voc", "describes a YOLO dataset"),
        ({"set/b.txt": ROW}, "set", None, "named like .*set/b.txt, and the images are named like a.jpg"),
        ({"set/data.yaml": "names: [a]"}, "set/data.yaml", None, "has no .txt label file"),
        ({"set/a.txt": ROW.encode("utf-16")}, "set", None, "a.txt:1: this is not UTF-8"),
    ],
)
def test_a_fault_of_the_whole_set_stops_the_job(tmp_path, files, name, format, message):
    with pytest.raises(PipelineError, match=message):
        opened(tmp_path, files, name, format=format)


@pytest.mark.parametrize(
    ("suffix", "good"), [("txt", ROW), ("txt", DOTA_ROW), ("xml", voc(("cat", 1, 1, 9, 9)))]
)
@pytest.mark.posix("it makes symbolic links")
def test_a_bad_file_fails_only_its_own_image(tmp_path, suffix, good):
    (tmp_path / f"c.{suffix}").symlink_to("nowhere")
    files = {f"a.{suffix}": good, f"b.{suffix}": b"\xff\xd8 junk", f"stray.{suffix}": good}
    labels = opened(tmp_path, files, images=["a.jpg", "b.jpg", "c.jpg", "d.jpg"])
    assert len(objects_of(labels)) == 1
    with pytest.raises(InputError, match=f"b.{suffix}:1: "):
        objects_of(labels, "b.jpg")
    with pytest.raises(InputError, match=f"c.{suffix} cannot be read: No such file"):
        objects_of(labels, "c.jpg")
    assert labels.entry("d.jpg") is None
    assert [Path(name).name for name in labels.unmatched] == [f"stray.{suffix}"]


@pytest.mark.parametrize("format", SETS)
def test_an_entry_pickles_and_the_bytes_that_are_stamped_follow_its_labels(tmp_path, format):
    entry = opened(tmp_path / "first", SETS[format]).entry("a.jpg")
    assert pickle.loads(pickle.dumps(entry)).resolve(SIZE)[:2] == entry.resolve(SIZE)[:2]
    assert opened(tmp_path / "second", SETS[format]).entry("a.jpg").file.data == entry.file.data
    file = tmp_path / "second" / next(iter(SETS[format]))
    file.write_text(file.read_text().replace("8", "7").replace("0.5", "0.4"))
    assert opened(tmp_path / "second", {}).entry("a.jpg").file.data != entry.file.data


@pytest.mark.parametrize("format", SETS)
def test_listed_classes_fix_the_order_and_must_cover_the_objects(tmp_path, format):
    labels = opened(tmp_path, SETS[format], classes=["zebra", "cat"])
    assert (labels.catalog.names, objects_of(labels)[0].category) == (("zebra", "cat"), 1)
    assert len({category.id for category in labels.catalog.categories}) == 2
    with pytest.raises(PipelineError, match=r"the class `cat`, which `input.classes` does not list.*`cats`"):
        opened(tmp_path, SETS[format], classes=["cats"])


def test_plain_boxes_load_no_heavy_library(tmp_path):
    put(tmp_path, SETS["coco"])
    script = f"""
import sys
from cropctl.geometry.placement import Placement
from cropctl.labels import Placer, find_labels, open_labels, writer_for
labels = open_labels(find_labels({str(tmp_path / "set")!r}, None), images=["a.jpg"])
placer = Placer(labels.entry("a.jpg").resolve((100, 200))[0], labels.catalog, 0.3)
placed = placer.place(Placement.whole((100, 100)), (100, 100))
print(writer_for("yolo", labels.catalog).sample_file("a.png", (100, 100, 3), placed.annotation).decode())
print(*sys.modules.keys() & {{"shapely", "pycocotools", "numba"}})
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(cropctl.__file__).parents[1])
    assert output.strip() == b"0 0.9 0.5 0.2 0.2"
