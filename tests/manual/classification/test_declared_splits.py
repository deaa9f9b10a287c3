"""The splits that a dataset declares are kept, and shares divide only its training images."""

from pathlib import Path

import pytest
import yaml

from tests.support.jobs import cli, load, noise, records, report, save, tree, write_tar
from tests.support.label_sets import SIZE, coco, pipeline, put, voc

SHARES = ("--split", "train=0.5,val=0.5")
BOX = {"bbox": [10, 10, 20, 20]}


def images(names, size=(4, 4)):
    """Saves a different picture under each name, and returns their bytes by name."""
    return {name: save(f"{name}.png", noise(*size, seed=n)).tobytes() for n, name in enumerate(names.split())}


def many(folder, count):
    return " ".join(f"{folder}/{folder.replace('/', '')}{n}" for n in range(count))


def splits_on_disk(pictures, output="out"):
    """Finds each picture in the output by its pixels. Returns the names, by the first folder."""
    names = {pixels: name for name, pixels in pictures.items()}
    found = {}
    for path in sorted(Path(output).rglob("*.png")):
        found.setdefault(path.relative_to(output).parts[0], []).append(names[load(path).tobytes()])
    return {split: sorted(names) for split, names in found.items()}


def apply(*flags, status=0):
    return report("apply", "d", "-o", "out", *flags, status=status)


@pytest.mark.parametrize(
    ("train", "held_out", "split"),
    [
        ("d/train/a", "d/val/b", "val"),
        ("d/images/training/a", "d/images/validation/b", "val"),  # ADE20K
        ("d/training/image_2/a", "d/testing/image_2/b", "test"),  # KITTI
        ("d/seg_train/seg_train/sea/a", "d/seg_test/seg_test/sea/b", "test"),
        ("d/DET-train/a", "d/DET-test-dev/b", "test"),
    ],
)
def test_split_folders_are_kept(train, held_out, split):
    pictures = images(f"{train} {held_out}")
    result = apply()
    assert splits_on_disk(pictures) == {"train": [train], split: [held_out]}
    assert "splits are kept" in result["choices"][0] and not result["warnings"]


@pytest.mark.parametrize(
    "names",
    [
        "d/bus/a d/car/b d/train/c",
        "d/train/a d/train/b d/truck/c",
        "d/bullet_train/a d/test_tube/b d/car/c",
        "d/bus/a d/car/b d/ship/c d/train/d d/test/e",
        "d/train_images/a d/train_extra/b",
        "d/train/a d/train/b",
    ],
)
def test_a_class_named_train_is_no_split(names):
    pictures = images(names)
    apply()
    assert splits_on_disk(pictures) == {"images": sorted(pictures)}


def test_a_folder_beside_the_splits_is_left_out_and_counted():
    pictures = images("d/train/a d/test/b " + many("d/unlabeled", 5))
    assert apply()["left_out"] == {"images in none of the dataset's splits": 5}
    assert splits_on_disk(pictures) == {"train": ["d/train/a"], "test": ["d/test/b"]}


def test_ignoring_the_splits_merges_them_for_later_runs_too():
    pictures = images("d/train/a d/val/b")
    apply("--ignore", "splits")
    cli("apply", "out", "-o", "again")
    assert splits_on_disk(pictures) == splits_on_disk(pictures, "again") == {"images": sorted(pictures)}


def test_the_splits_of_an_earlier_run_can_be_ignored():
    pictures = images("d/train/a d/val/b")
    apply()
    cli("apply", "out", "-o", "merged", "--ignore", "splits")
    assert splits_on_disk(pictures, "merged") == {"images": sorted(pictures)}
    assert "--ignore splits" in cli("apply", "out", "-o", "again", *SHARES, status=2).stderr


def test_splits_cannot_be_both_given_and_ignored():
    assert (
        "keep one" in cli("apply", "d", "-o", "o", "--split", "given", "--ignore", "splits", status=2).stderr
    )


def test_a_tables_splits_are_kept():
    pictures = images("d/a d/b d/c")
    put(Path(), {"t.csv": "file_name,split\na.png,Training\nb.png,valid\nc.png,\n"})
    assert apply("--table", "t.csv")["left_out"] == {"images in none of the dataset's splits": 1}
    assert splits_on_disk(pictures) == {"train": ["d/a"], "val": ["d/b"]}


def test_split_folders_in_a_tar_are_kept():
    write_tar("d/0.tar", {"train/a.png": noise(4, 4), "test/b.png": noise(4, 4, seed=1)})
    assert apply()["splits"] == {"test": 1, "train": 1}


def test_a_split_without_a_label_file_comes_from_its_folder():
    pictures = images("d/train2017/a d/val2017/b d/test2017/c", SIZE)
    val = coco(BOX, image={"file_name": "b.png"})
    put(Path(), {"l/instances_train2017.json": coco(BOX), "l/instances_val2017.json": val})
    apply("--labels", "l")
    expected = {"train": ["d/train2017/a"], "val": ["d/val2017/b"], "test": ["d/test2017/c"]}
    assert splits_on_disk(pictures) == expected


def voc_set(**lists):
    put(Path(), {f"d/Annotations/{name}.xml": voc(("cat", 10, 10, 20, 20)) for name in "abc"})
    put(Path(), {f"d/ImageSets/Main/{name}.txt": text.replace(" ", "\n") for name, text in lists.items()})
    return images("d/JPEGImages/a d/JPEGImages/b d/JPEGImages/c", SIZE)


def test_an_image_listed_for_training_and_validation_is_only_validated_on():
    pictures = voc_set(train="a b", val="b c")
    assert apply("--labels", "d/Annotations")["left_out"] == {"training images that are also in val": 1}
    assert splits_on_disk(pictures) == {"train": ["d/JPEGImages/a"], "val": sorted(pictures)[1:]}


def test_a_listed_image_that_is_not_there_is_a_bad_input():
    voc_set(train="a b", val="c gone")
    (failure,) = apply("--labels", "d/Annotations", status=1)["failed"]
    assert "val.txt lists gone" in failure["error"]
    assert apply("--labels", "d/Annotations", "--on-error", "skip")["splits"] == {"train": 2, "val": 1}


def test_lists_of_other_images_stop_no_run():
    pictures = voc_set(train="x", val="y")
    apply("--labels", "d/Annotations")
    assert splits_on_disk(pictures) == {"images": sorted(pictures)}


def test_a_rerun_sees_an_edited_list():
    pictures = voc_set(train="a b", val="c")
    apply("--labels", "d/Annotations")
    put(Path(), {"d/ImageSets/Main/train.txt": "a", "d/ImageSets/Main/val.txt": "b\nc"})
    apply("--labels", "d/Annotations")
    assert splits_on_disk(pictures)["train"] == ["d/JPEGImages/a"]


@pytest.mark.parametrize("flags", [(), ("--stratify", "--classes", "pattern=(t)")])
def test_shares_divide_train_and_test_stays(flags):
    pictures = images(f"{many('d/train', 12)} {many('d/test', 8)}")
    assert "test is kept whole" in apply(*SHARES, *flags)["choices"][0]
    found = splits_on_disk(pictures)
    assert found["test"] == sorted(many("d/test", 8).split())
    assert sorted(found["train"] + found["val"]) == sorted(many("d/train", 12).split())
    if flags:
        assert len(found["val"]) == 6


def test_regions_divide_only_the_training_scenes():
    images("d/train/a d/test/b", (32, 32))
    cli("tile", "d", "-o", "out", "--size", 8, *SHARES, "--split-by", "region=8")
    found = {(line["source"], line["split"]) for line in records("out")}
    assert found == {("train/a.png", "train"), ("train/a.png", "val"), ("test/b.png", "test")}


def test_shares_divide_a_single_split():
    images(many("d/test", 12))
    assert apply(*SHARES)["splits"].keys() == {"train", "val"}


@pytest.mark.parametrize(("first", "second"), [("train", "valid"), ("dev", "test")])
def test_shares_that_would_mix_declared_splits_stop(first, second):
    images(f"{many(f'd/{first}', 6)} {many(f'd/{second}', 6)}")
    error = cli("apply", "d", "-o", "out", *SHARES, status=2).stderr
    assert "--split given" in error and error.endswith("--ignore splits\n") and not Path("out").exists()
    assert list(report("apply", "d", "-o", "kept", "--split", "given")["splits"].values()) == [6, 6]
    assert sum(apply(*SHARES, "--ignore", "splits")["splits"].values()) == 12


def test_the_output_is_not_written_into_the_splits_that_are_read():
    images("d/train/a d/val/b")
    before = tree("d")
    assert "folder of its own" in cli("apply", "d/{train,val}", "-o", "d", status=2).stderr
    assert {name: data for name, data in tree("d").items() if not name.startswith("manifest")} == before


def test_plan_shows_the_splits():
    images("d/train/a d/val/b")
    assert report("plan", pipeline(Path(), "d"))["splits"].keys() == {"train", "val"}


def hub_file(name, seed):
    """Writes two rows as `datasets` does, with the names 0.png and 1.png. Returns their pixels."""
    import datasets

    pictures = [save(f"rows/{n}.png", noise(4, 4, seed=seed + n)) for n in range(2)]
    cells = [{"bytes": Path(f"rows/{n}.png").read_bytes(), "path": f"{n}.png"} for n in range(2)]
    Path(f"d/data/{name}").parent.mkdir(parents=True, exist_ok=True)
    features = datasets.Features({"image": datasets.Image()})
    datasets.Dataset.from_dict({"image": cells}, features).to_parquet(f"d/data/{name}.parquet")
    return sorted(picture.tobytes() for picture in pictures)


@pytest.mark.parametrize("flags", [(), ("--split", "given")])
def test_parquet_rows_are_in_their_files_splits_whatever_their_names(flags):
    from datasets.data_files import get_data_patterns

    expected = {}
    for n, split in enumerate(("train", "test", "test_hard")):
        expected[split] = hub_file(f"{split}-00000-of-00001-2a1df75c6bce91ab", seed=2 * n)
    assert get_data_patterns(str(Path("d").resolve())).keys() == expected.keys()
    apply(*flags)
    found = {
        split: sorted(load(p).tobytes() for p in Path("out", split).rglob("*.png")) for split in expected
    }
    assert found == expected


@pytest.mark.parametrize(
    ("folders", "roles"),
    [
        (["all"], {"train": "images"}),
        (["train", "test"], {"train": "train/images", "test": "test/images"}),
        (["val", "test"], {"val": "val/images", "test": "test/images"}),
        (["train", "valid"], {"train": "train/images", "val": "val/images"}),
    ],
)
def test_yolo_never_validates_on_the_training_images(folders, roles):
    images(" ".join(f"d/{folder}/{folder}" for folder in folders), SIZE)
    put(Path(), {f"l/{folder}.xml": voc(("cat", 10, 10, 20, 20)) for folder in folders})
    choices = " ".join(apply("--labels", "l", "--labels-to", "yolo")["choices"])
    described = yaml.safe_load(Path("out/data.yaml").read_text())
    assert {role: described[role] for role in ("train", "val", "test") if role in described} == roles
    assert ("--split train=0.8,val=0.2" in choices) == ("val" not in roles)


def test_parquet_shards_of_one_name_are_in_their_folders_splits():
    hub_file("train/data-00000-of-00001", seed=0)
    hub_file("test/data-00000-of-00001", seed=2)
    assert apply()["splits"] == {"test": 2, "train": 2}


def test_tars_are_in_the_splits_of_their_names():
    shards = {"pets-train-0000": "a", "pets-train-0001": "b", "pets-validation-0000": "c"}
    pictures = {name: noise(4, 4, seed=ord(name)) for name in "abc"}
    for shard, name in shards.items():
        write_tar(f"d/{shard}.tar", {f"{name}.png": pictures[name]})
    apply()
    found = splits_on_disk({name: pixels.tobytes() for name, pixels in pictures.items()})
    assert found == {"train": ["a", "b"], "val": ["c"]}


def test_inspect_says_what_a_run_would_leave_out():
    images("d/train/a d/val/b d/extra/c")
    assert "left out: images in none of the dataset's splits 1" in cli("inspect", "d").output


@pytest.mark.parametrize(
    ("names", "keys"),
    [
        ("train/cat/1 train/dog/2 val/cat/3 val/dog/4", "cat/1 cat/3 dog/2 dog/4"),
        ("train/cat/1 train/dog/1 val/cat/1 val/dog/4", "cat/1_train cat/1_val dog/1_train dog/4_val"),
        ("train/1 train/2 test_tube/3 test_tube/4", "test_tube/3 test_tube/4 train/1 train/2"),
    ],
)
def test_pooled_images_leave_the_folders_of_their_old_splits(names, keys):
    for seed, name in enumerate(names.split()):
        save(f"pool/{name}.png", noise(8, 8, seed=seed))
    cli("apply", "pool", "-o", "new", "--ignore", "splits", "--split", "train=0.5,val=0.5")
    assert sorted(record["key"] for record in records("new")) == keys.split()
    assert all(Path("new", line["split"], "images", f"{line['key']}.png").exists() for line in records("new"))
