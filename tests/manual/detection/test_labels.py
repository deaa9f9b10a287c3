"""Labels through whole jobs."""

import json
import random
import tarfile
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO

from cropctl.labels.formats import label_set
from tests.support.jobs import SAMPLE_DATA, cli, load, noise, records, report, save, tree
from tests.support.label_sets import SIZE, coco, encode, paint, pipeline, put, voc

INPUT = {"images": "images", "labels": "labels.json"}
FORMATS = ("coco", "yolo", "voc", "dota")
PERSON = {"id": 1, "name": "person", "keypoints": ["left_eye", "right_eye"]}
TWO = [{"id": 1, "name": "no"}, {"id": 2, "name": "tennis court"}]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("images/a.jpg", noise(*SIZE))


def tile(root, document, *options, status=0):
    put(root, {"labels.json": document})
    command = "tile images --labels labels.json -o out --size 100"
    return report(*command.split(), *options, status=status)


def objects_by_file(path):
    """As pycocotools loads them."""
    dataset = COCO(path)
    assert len(dataset.anns) == len(dataset.dataset["annotations"])
    return {image["file_name"]: dataset.imgToAnns[id] for id, image in dataset.imgs.items()}


def rows(path):
    return [list(map(float, line.split())) for line in path.read_text().splitlines()]


def test_a_box_across_a_seam_is_cut(tmp_path):
    counts = tile(tmp_path, coco({"bbox": [85, 10, 20, 30]}), "--labels-to", "yolo")["objects"]
    assert rows(tmp_path / "out/labels/a_y00000_x00000.txt") == [[0, 0.925, 0.25, 0.15, 0.3]]
    assert rows(tmp_path / "out/labels/a_y00000_x00100.txt") == []
    assert counts == {"read": 1, "written": 1, "cut": 1, "repaired": 0, "dropped": 0, "in no sample": 0}


def test_a_crowd_keeps_its_mask_keypoints_and_fields(tmp_path):
    mask = np.zeros(SIZE, bool)
    mask[20:40, 120:150] = True
    crowd = {"segmentation": encode(mask), "iscrowd": 1, "keypoints": [125, 25, 2, 140, 30, 1], "track": 4}
    tile(tmp_path, coco(crowd, categories=[PERSON], info={"year": 2020}))
    (got,) = objects_by_file("out/annotations.json")["a_y00000_x00100.png"]
    assert np.array_equal(paint(got["segmentation"], (100, 100)), mask[:, 100:])
    assert (got["iscrowd"], got["track"], got["bbox"]) == (1, 4, [20, 20, 30, 20])
    assert got["keypoints"] == [25, 25, 2, 40, 30, 1]
    assert COCO("out/annotations.json").dataset["info"] == {"year": 2020}


def test_a_flip_swaps_left_and_right(tmp_path):
    face = {"bbox": [10, 10, 40, 40], "keypoints": [20, 25, 2, 40, 30, 1]}
    put(tmp_path, {"labels.json": coco(face, categories=[PERSON])})
    cli("run", pipeline(tmp_path, INPUT, {"flip": {"axis": "horizontal"}}))
    assert objects_by_file("out/annotations.json")["a.png"][0]["keypoints"] == [160, 30, 1, 180, 25, 2]


@pytest.mark.parametrize("shard_size", [1, 1000])
def test_the_report_accounts_for_every_object(tmp_path, shard_size):
    bow_tie = {"segmentation": [[10, 10, 50, 50, 50, 10, 10, 50]], "iscrowd": 1}
    flat, halved, whole = ({"bbox": box} for box in ([5, 5, 0, 9], [90, 0, 20, 9], [150, 0, 9, 9]))
    options = "--min-visible", 0.6, "--labels-to", "voc", "--shard-size", shard_size
    result = tile(tmp_path, coco(bow_tie, flat, halved, whole), *options)
    assert result["objects"] == {
        "read": 4,
        "written": 2,
        "cut": 0,
        "repaired": 1,
        "dropped": 1,
        "dropped: zero area": 1,
        "in no sample": 1,
    }
    assert result["no_room"] == {"polygons": 1}


def test_many_labels_are_parsed_once_for_all_shards_and_again_when_changed(tmp_path, monkeypatch):
    parsed, repair = [], label_set.repair
    monkeypatch.setattr(label_set, "repair", lambda *given: parsed.append(1) or repair(*given))
    for runs, x in enumerate((10, 110), 1):
        tile(tmp_path, coco({"bbox": [x, 1, 5, 5], "note": "x" * 300_000}), "--shard-size", 1)
        assert len(objects_by_file("out/annotations.json")[f"a_y00000_x{x - 10:05}.png"]) == 1
        assert len(parsed) == runs


def test_a_recorded_size_that_differs_fails_with_both(tmp_path):
    (failure,) = tile(tmp_path, coco({"bbox": [1, 1, 5, 5]}, image={"width": 300}), status=1)["failed"]
    assert "is 200x100" in failure["error"] and "for 300x100" in failure["error"]


def test_a_lone_category_becomes_class_0(tmp_path):
    tile(tmp_path, coco({"bbox": [1, 1, 5, 5]}, categories=[{"id": 7, "name": "no"}]), "--labels-to", "yolo")
    assert rows(tmp_path / "out/labels/a_y00000_x00000.txt")[0][0] == 0
    assert yaml.safe_load((tmp_path / "out/data.yaml").read_text())["names"] == {0: "no"}


def test_labels_belong_to_the_upright_image(tmp_path):
    exif = Image.Exif()
    exif[0x112] = 6
    save("images/a.jpg", noise(40, 100), exif=exif)
    put(tmp_path, {"labels.json": coco({"bbox": [5, 60, 30, 35]}, image={"width": 40, "height": 100})})
    cli("run", pipeline(tmp_path, INPUT))
    assert load("out/images/a.png").shape == (100, 40, 3)
    assert objects_by_file("out/annotations.json")["a.png"][0]["bbox"] == [5, 60, 30, 35]


def test_a_bad_line_fails_only_its_image(tmp_path):
    for name in "bc":
        save(f"images/{name}.png", noise(*SIZE))
    put(tmp_path, {"labels/a.txt": "0 .5 .5 .1 .1\n", "labels/b.txt": "0 .5 .5 .1 .1\n\n0 .5 x .1 .1\n"})
    result = report("tile", "images", "--labels", "labels", "-o", "out", "--size", 200, status=1)
    assert result["failed"][0]["error"].startswith("labels/b.txt:3: `x`")
    assert (result["samples"], result["objects"]["images without labels"]) == (2, 1)


@pytest.mark.slow
@pytest.mark.parametrize("first", FORMATS)
@pytest.mark.parametrize("second", FORMATS)
def test_each_format_goes_to_each_other_and_back(tmp_path, first, second):
    boxes = [[10, 20, 30, 40], [0, 0, 200, 100]]
    objects = ({"bbox": box, "category_id": id} for id, box in enumerate(boxes, 1))
    put(tmp_path, {"labels.json": coco(*objects, categories=TWO)})
    given = INPUT
    for number, format in enumerate((first, second, first, "coco")):
        cli("run", pipeline(tmp_path, given, path=f"out{number}", labels=format))
        given = {"images": f"out{number}/images", "labels": f"out{number}"}
    dataset = COCO("out3/annotations.json")
    assert [dataset.cats[a["category_id"]]["name"] for a in dataset.anns.values()] == ["no", "tennis court"]
    np.testing.assert_allclose([a["bbox"] for a in dataset.anns.values()], boxes, atol=0.001)


def test_names_that_look_alike_are_one_class(tmp_path):
    names = "café noir", unicodedata.normalize("NFD", "café noir"), "café\xa0noir"
    put(tmp_path, {"labels/a.xml": voc(*((name, 1, 1, 9, 9) for name in names))})
    given = {"images": "images", "labels": "labels", "classes": ["cat", names[1]]}
    cli("run", pipeline(tmp_path, given, labels="yolo"))
    assert [row[0] for row in rows(tmp_path / "out/labels/a.txt")] == [1, 1, 1]


def test_a_pattern_chooses_among_files_and_captions_are_passed_over(tmp_path):
    captions = coco() | {"annotations": [{"id": 1, "image_id": 1, "caption": "a cat"}]}
    put(tmp_path, {"set/instances_a.json": coco({"bbox": [1, 1, 5, 5]}), "set/captions_a.json": captions})
    command = "tile", "images", "--size", 100, "--overwrite", "-o", "out", "--labels"
    assert report(*command, "set")["ignored"] == {"label files without objects": 1}
    put(tmp_path, {"set/keypoints_a.json": coco()})
    assert "'instances_*.json'" in cli(*command, "set", status=2).stderr
    for pattern in "set/instances_*.json", "s?t/inst*":
        assert report(*command, pattern)["objects"]["read"] == 1
    assert "set/none_*.json does not exist" in cli(*command, "set/none_*.json", status=2).stderr
    assert "holds captions" in cli(*command, "set/cap*", status=2).stderr


@pytest.mark.parametrize(
    "folder",
    [
        "train",
        "train/images",
    ],
)
def test_yolo_labels_lie_where_ultralytics_looks(tmp_path, folder):
    save(f"set/{folder}/a.png", noise(*SIZE))
    put(tmp_path, {"set/train/labels/a.txt": "0 .25 .5 .1 .1\n", "set/data.yaml": "names: [cat]"})
    cli("tile", "set", "--labels", "set/data.yaml", "-o", "out", "--size", 200, "--split", "folders")
    (image,) = (tmp_path / "out" / yaml.safe_load(tree("out")["data.yaml"])["train"]).rglob("*.png")
    label = tmp_path / "/labels/".join(image.as_posix().rsplit("/images/", 1))
    assert len(rows(label.with_suffix(".txt"))) == 1


@pytest.mark.parametrize("format", ["files", "webdataset", "npy", "parquet", "tfrecord"])
def test_a_run_on_an_output_inherits_its_labels(tmp_path, format):
    tile(tmp_path, coco({"segmentation": [[110, 10, 140, 10, 140, 40]], "track": 4}), "--format", format)
    (tmp_path / "labels.json").unlink()
    cli("run", pipeline(tmp_path, "out", {"resize": {"scale": 2}}, path="again"))
    (got,) = objects_by_file("again/annotations.json")["a_y00000_x00100.png"]
    assert (got["segmentation"], got["track"]) == ([[20, 20, 80, 20, 80, 80]], 4)


def test_in_a_tar_the_objects_are_in_the_samples_json(tmp_path):
    tile(tmp_path, coco({"bbox": [110, 10, 20, 30]}), "--format", "webdataset")
    with tarfile.open("out/shard-000000.tar") as tar:
        objects = json.load(tar.extractfile("a_y00000_x00100.json"))["objects"]
    assert objects == [{"category": 0, "box": [10, 10, 30, 40]}]


def test_untile_says_that_it_leaves_the_objects_behind(tmp_path):
    tile(tmp_path, coco({"bbox": [110, 10, 20, 30]}))
    assert report("untile", "out", "-o", "whole")["ignored"] == {"objects in the tiles": 1}


def test_labels_of_whole_images_are_refused_for_stored_tiles(tmp_path):
    cli("tile", "images", "-o", "tiles", "--size", 100)
    put(tmp_path, {"labels/a.txt": "0 .75 .5 .1 .1\n"})
    result = cli("run", pipeline(tmp_path, {"images": "tiles", "labels": "labels"}, "untile"), status=2)
    assert "`input.labels`" in result.stderr and "second run" in result.stderr


def test_labels_pass_through_tiling_and_untiling_in_one_run(tmp_path):
    put(tmp_path, {"labels.json": coco({"bbox": [85, 10, 20, 30]})})
    cli("run", pipeline(tmp_path, INPUT, {"tile": {"size": 50}}, "untile"))
    assert [a["bbox"] for a in objects_by_file("out/annotations.json")["a.png"]] == [[85, 10, 20, 30]]


@pytest.mark.slow
def test_keep_empty_thins_only_training_tiles_without_objects():
    command = "tile", SAMPLE_DATA / "images", "--labels", SAMPLE_DATA / "instances.json", "--size", 200
    command += "--encode", "jpeg", "--split", "train=0.5,val=0.5"
    cli(*command, "-o", "all")
    result = report(*command, "-o", "thin", "--keep-empty", 0)
    wanted = {r["key"] for r in records("all") if r["objects"] or r["split"] == "val"}
    assert {r["key"] for r in records("thin")} == wanted
    assert result["dropped"] == {"empty": len(records("all")) - len(wanted)}
    for split, count in result["splits"].items():
        listed = objects_by_file(f"thin/{split}/annotations.json")
        assert listed.keys() == tree(f"thin/{split}/images").keys() and len(listed) == count


def random_step(rng):
    return rng.choice(
        [
            {"flip": {"axis": rng.choice(["horizontal", "vertical"])}},
            {"rotate": {"degrees": rng.choice([90, 180, 270])}},
            {"pad": {"amount": [[rng.randrange(9), 3], [rng.randrange(9), 0]]}},
            {"central_crop": {"fraction": rng.uniform(0.7, 1)}},
            {"resize": {"scale": rng.uniform(0.8, 1.6)}},
            {"box_crop": {"boxes": [[0.9, -0.1, 0.1, 0.8]]}},
            {"tile": {"size": rng.randrange(90, 140), "overlap": 7, "edge": rng.choice(["shift", "pad"])}},
        ]
    )


@pytest.mark.parametrize("seed", range(20))
def test_labels_land_where_a_painted_mask_does(tmp_path, seed):
    rng = random.Random(seed)
    ring = [[20, 15, 330, 40, 200, 150, 380, 280, 40, 250]]
    picture = paint(ring, (300, 400))
    save("images/a.jpg", np.zeros((300, 400), np.uint8))
    save("masks/a.png", picture.astype(np.uint8))
    outline = {"segmentation": ring if seed % 2 else encode(picture)}
    put(tmp_path, {"labels.json": coco(outline, image={"height": 300, "width": 400})})
    given = {"images": "images", "masks": "masks", "labels": {"path": "labels.json", "min_visible": 0}}
    cli("run", pipeline(tmp_path, given, *(random_step(rng) for _ in range(3))))
    differing = total = 0
    for name, objects in objects_by_file("out/annotations.json").items():
        mask = load(f"out/masks/{name}")
        differing += np.count_nonzero(mask != sum(paint(a["segmentation"], mask.shape) for a in objects))
        total += np.count_nonzero(mask)
    assert differing / total < 0.01


# The folder, its images, the ways to name its labels, and how many objects there are
DATASETS = [
    ("coco", "images/train2017", ["annotations/instances_*.json"], 470),
    ("coco", "images/val2017", ["annotations/person_keypoints_val2017.json"], 127),
    ("labels/coco_labelme", "JPEGImages", ["annotations.json", "."], 12),
    ("labels/coco_rle_panoptic", "input_images", ["panoptic_coco_detection_format.json", "."], 50),
    ("labels/coco_sahi", ".", ["combined_coco.json", "terrain*.json"], 12),
    ("labels/dota", "images", ["labelTxt", "."], 600),
    ("labels/voc_bccd", "JPEGImages", ["Annotations", "."], 65),
    ("labels/voc_labelme", "JPEGImages", ["Annotations", "."], 9),
    ("labels/yolo_detect", "images", ["labels", "coco8.yaml", "."], 30),
    ("labels/yolo_obb", "images", ["labels", "dota8.yaml", "."], 133),
    ("labels/yolo_seg", ".", ["labels", "coco8-seg.yaml", "."], 30),
]


@pytest.mark.slow
@pytest.mark.parametrize(("folder", "images", "paths", "count"), DATASETS, ids=[d[0] for d in DATASETS])
def test_a_real_dataset_tiles_and_converts(corpus, tmp_path, folder, images, paths, count):
    root, results = corpus / "data" / folder, []
    for format, path in zip(FORMATS, paths * 4, strict=False):
        options = "--labels", root / path, "--labels-to", format, "--size", 512, "--encode", "jpeg"
        objects = report("tile", root / images, "-o", format, *options, "--crowds", "keep")["objects"]
        assert objects["read"] == count
        results.append(objects)
        assert results[-1] == results[0]
        if folder == "coco" and format == "yolo":
            break
    by_split = map(objects_by_file, Path("coco").rglob("annotations.json"))
    assert sum(len(found) for by_file in by_split for found in by_file.values()) == objects["written"]
    assert sum(len(rows(path)) for path in (tmp_path / "yolo").rglob("*.txt")) == objects["written"]


@pytest.mark.slow
def test_real_tile_labels_paint_as_the_cut_source_does(corpus, tmp_path):
    sources = {}
    for path in sorted((corpus / "data/coco/annotations").glob("instances_*.json")):
        document = json.loads(path.read_text())
        for annotation in document["annotations"]:
            annotation["original"] = annotation["id"]
        put(tmp_path, {f"labels/{path.name}": document})
        sources |= objects_by_file(f"labels/{path.name}")
    options = "--size", 256, "--edge", "partial", "--min-visible", 0, "--encode", "jpeg", "--ignore=splits"
    cli("tile", corpus / "data/coco/images", "--labels", "labels", "-o", "out", *options)
    tiles = objects_by_file("out/annotations.json")
    differing = total = 0
    for image in (corpus / "data/coco/images").rglob("*.jpg"):
        with Image.open(image) as opened:
            width, height = opened.size
        for source in sources[image.name]:
            picture, assembled = (
                paint(source["segmentation"], (height, width)),
                np.zeros((height, width), bool),
            )
            for y in range(0, height, 256):
                for x in range(0, width, 256):
                    part = assembled[y : y + 256, x : x + 256]
                    for got in tiles[f"{image.parent.name}/{image.stem}_y{y:05}_x{x:05}.jpg"]:
                        if got["original"] == source["id"]:
                            part[:] = paint(got["segmentation"], part.shape)
            differing += np.count_nonzero(picture != assembled)
            total += np.count_nonzero(picture)
    print(f"{differing / total:.3%} of the objects' area differs")
    assert differing / total < 0.01


def test_folders_and_class_lists_that_would_be_misread_are_refused(tmp_path):
    save("set/images/train/a.png", noise(*SIZE))
    put(tmp_path, {"set/labels/train/a.txt": "0 .25 .5 .1 .1\n", "set/data.yaml": "names: [cat]"})
    options = ["--labels", "set/data.yaml", "-o", "out", "--size", 200, "--split", "folders"]
    assert "one is `images`" in cli("tile", "set", *options, status=2).stderr
    cli("tile", "set/images", *options)
    assert "cannot renumber" in cli("tile", "out", "-o", "b", "--size=9", "--classes=a,cat", status=2).stderr
