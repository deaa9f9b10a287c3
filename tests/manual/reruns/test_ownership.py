"""cropctl deletes and replaces only what it has made, and can make again."""

import os
import shutil
import zipfile
from pathlib import Path

import pytest

from tests.support.jobs import ROOT, cli, noise, photos, report, save, tree, write_tar

KEEP = ["--encode=keep", "--shard-size=2"]
TILE = ["tile", "in", "-o", "out", "--size=16", "--shard-size=4"]
LABELLED = [*TILE, "--labels=labels"]

pytestmark = pytest.mark.posix("it makes links")


def refused(*arguments, status=2):
    """Runs a command that must change nothing at all. Returns what it says."""
    before = tree(".")
    said = cli(*arguments, status=status).stderr
    assert tree(".") == before
    return said


def link_all(folder, into, link):
    Path(into).mkdir(exist_ok=True)
    for path in Path(folder).rglob("*.png"):
        Path(into, path.name).unlink(missing_ok=True)
        link(path.absolute(), Path(into, path.name))


def cut_short(path):
    Path(path).write_bytes(Path(path).read_bytes()[:-300])


@pytest.fixture
def images():
    return photos(Path("in"), 6, (16, 32))


@pytest.fixture
def labels(images):
    Path("labels").mkdir()
    Path("labels/classes.txt").write_text("cat\n")
    for key in images:
        Path(f"labels/{key}.txt").write_text("0 0.25 0.5 0.2 0.2\n")


# Files of the user's


@pytest.mark.parametrize("flags", [[], ["--overwrite"], ["--rebuild"]])
def test_a_copy_with_equal_bytes_never_becomes_cropctls(images, flags):
    shutil.copytree("in", "mine/images")
    assert "is in the way" in refused("apply", "in", "-o", "mine", *KEEP, *flags, status=1)
    Path("in/01.png").unlink()
    refused("apply", "in", "-o", "mine", *KEEP, *flags, status=1)


def test_a_zip_is_not_written_over_its_unpacked_folder():
    photos(Path("data/images"), 2)
    with zipfile.ZipFile("data.zip", "w") as archive:
        for path in Path("data/images").iterdir():
            archive.write(path, f"images/{path.name}")
    said = refused("apply", "data.zip/images", "-o", "data", *KEEP, "--overwrite", status=1)
    assert "data/images/00.png is in the way" in said


def test_a_file_under_a_name_that_a_killed_run_only_claimed_stays(images):
    cli(*TILE)
    Path("out/manifest.json").unlink()
    os.rename("out/manifest/000000.jsonl", "out/manifest/000000.jsonl.pending")
    Path("out/images/00_y00000_x00000.png").write_text("mine")
    assert "is in the way" in cli(*TILE, "--overwrite", status=1).stderr
    assert Path("out/images/00_y00000_x00000.png").read_text() == "mine"


def test_a_file_whose_name_only_starts_like_a_receipt_stays(images):
    cli(*TILE)
    Path("out/manifest/dataset.json.old.pending").write_text("mine")
    cli(*TILE, "--rebuild")
    assert Path("out/manifest/dataset.json.old.pending").read_text() == "mine"


# Inputs


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("flags", [[], ["--overwrite"], ["--rebuild"]])
def test_links_to_files_where_the_output_would_go_are_refused(link, flags):
    photos(Path("data/images"), 3)
    link_all("data/images", "subset", link)
    said = refused("apply", "subset", "-o", "data", *KEEP, *flags)
    assert "is an input (the same file as subset/0" in said and "a folder of its own" in said


@pytest.mark.parametrize("target", ["in", "in/tiles"])
def test_an_output_folder_that_is_a_link_into_the_input_is_refused(images, target):
    Path(target).mkdir(exist_ok=True)
    Path("out").mkdir()
    Path("out/images").symlink_to(f"../{target}")
    assert "out/images leads into in" in refused(*TILE)


def test_an_output_folder_may_be_a_link_to_another_disk(images):
    Path("disk").mkdir()
    Path("out").mkdir()
    Path("out/images").symlink_to("../disk")
    cli(*TILE)
    cli(*TILE, "--rebuild")
    assert len(tree("disk")) == 12


def test_labels_are_not_written_among_those_that_are_read(labels):
    shutil.move("labels", "out/labels")
    assert "would be written to out/labels too" in refused(*TILE, "--labels=out/labels")
    cli(*TILE, "--labels=out/labels", "--labels-to=coco")


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("flags", [["--rebuild"], ["--rebuild", "--overwrite"]])
def test_no_input_is_deleted_whatever_a_receipt_says(images, link, flags):
    cli("apply", "in", "-o", "data", *KEEP)
    link_all("data/images", "in", link)
    assert "is an input (the same file as in/00.png)" in refused("apply", "in", "-o", "data", *KEEP, *flags)


def test_no_input_is_deleted_from_an_output_of_the_first_release():
    shutil.copytree(ROOT / "tests/stored/v1/files", "data")
    link_all("data/train/masks", "subset", os.symlink)
    assert "is an input" in refused("apply", "subset", "-o", "data", "--format=webdataset", "--overwrite")


def test_a_shard_that_is_read_as_an_archive_is_not_deleted(images):
    cli(*TILE, "--format=webdataset")
    Path("first.tar").symlink_to("out/shard-000000.tar")
    assert "is an input" in refused("apply", "first.tar/**", "-o", "out", "--overwrite")


def test_merged_detections_are_not_written_among_the_detectors(images):
    cli(*TILE)
    Path("pred/labels").mkdir(parents=True)
    Path("pred/labels/00_y00000_x00000.txt").write_text("0 0.5 0.5 0.2 0.2 0.9\n")
    merge = ["untile", "out", "--detections=pred/labels", "--labels-to=yolo", "--classes=cat"]
    assert "would be written to pred/labels too" in refused(*merge, "-o", "pred")
    assert report(*merge, "-o", "merged")["objects"]["written"] == 1


def test_a_preview_does_not_replace_an_input_that_is_a_hard_link_to_it(images):
    os.link("in/00.png", "sheet.png")
    Path("p.yaml").write_text("{input: in, output: out}")
    assert "is an input" in refused("preview", "p.yaml", "-o", "sheet.png", "--overwrite")


# Edits


@pytest.mark.parametrize("name", ["labels/00_y00000_x00000.txt", "data.yaml", "images/00_y00000_x00000.png"])
def test_an_edited_file_stops_the_run_that_would_replace_it(labels, name):
    cli(*LABELLED)
    edited = Path("out", name)
    edited.write_bytes(edited.read_bytes()[::-1])
    assert report(*LABELLED)["up_to_date"]
    save("in/01.png", noise(16, 32, seed=9))
    for flags in ([], ["--rebuild"], ["--on-error=skip"]):
        said = refused(*LABELLED, *flags)
        assert f"out/{name} has been changed" in said and "--overwrite" in said
    cli(*LABELLED, "--overwrite")
    cli("verify", "out")


def test_an_edited_file_in_a_shard_that_stays_is_left_alone(labels):
    cli(*LABELLED)
    Path("out/labels/00_y00000_x00000.txt").write_text("corrected")
    save("in/05.png", noise(16, 32, seed=9))
    assert report(*LABELLED)["shards_written"] == 1
    assert Path("out/labels/00_y00000_x00000.txt").read_text() == "corrected"


def test_an_edited_caption_is_named_by_plan_too(images):
    for key in images:
        Path(f"in/{key}.txt").write_text("a cat")
    Path("p.yaml").write_text("{input: {images: in, captions: true}, output: out}")
    cli("run", "p.yaml")
    Path("out/images/00.txt").write_text("a dog")
    save("in/01.png", noise(16, 32, seed=9))
    assert "00.txt has been changed" in report("plan", "p.yaml")["obstacles"][0]
    assert "00.txt has been changed" in refused("run", "p.yaml")


def test_a_link_in_place_of_a_sample_is_the_users(images):
    cli("apply", "in", "-o", "out", *KEEP)
    shutil.move("out/images/00.png", "kept.png")
    Path("out/images/00.png").symlink_to("../../kept.png")
    assert "has been changed" in refused("apply", "in", "-o", "out", *KEEP, "--rebuild")


def test_repair_gives_up_an_edit_but_not_a_later_one(labels):
    cli(*LABELLED)
    whole, label = tree("out"), Path("out/labels/00_y00000_x00000.txt")
    label.write_text("first")
    cli("verify", "out", "--repair", status=1)
    cli(*LABELLED)
    assert tree("out") == whole
    label.write_text("first")
    cli("verify", "out", "--repair", status=1)
    label.write_text("second")
    cli(*LABELLED, status=1)
    assert label.read_text() == "second"


# Inputs that are damaged or gone


@pytest.mark.parametrize("flags", [[], ["--on-error=skip"], ["--rebuild"], ["--overwrite"]])
def test_the_samples_of_an_input_that_is_cut_short_stay(images, flags):
    cli(*TILE)
    cut_short("in/03.png")
    said = refused(*TILE, *flags, status=1)
    assert "in/03.png" in said and "nothing was changed" in said and "--overwrite --on-error skip" in said


def test_they_go_once_it_is_mended_or_removed_or_the_user_says_so(images):
    cli(*TILE)
    cut_short("in/03.png")
    save("in/03.png", images["03"])
    assert report(*TILE)["samples"] == 12
    cut_short("in/03.png")
    assert report(*TILE, "--overwrite", "--on-error=skip")["samples"] == 10
    cut_short("in/05.png")
    refused(*TILE, "--on-error=skip", status=1)
    Path("in/05.png").unlink()
    assert report(*TILE, "--on-error=skip")["samples"] == 8


def test_damage_that_keeps_size_and_time_is_seen_before_anything_goes(images):
    cli(*TILE)
    path, status = Path("in/03.png"), os.stat("in/03.png")
    path.write_bytes(path.read_bytes()[:200].ljust(status.st_size, b"\0"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "in/03.png" in refused(*TILE, status=1)


def test_so_do_those_of_an_input_whose_label_or_mask_is_damaged(images, labels):
    for key in images:
        save(f"masks/{key}.png", noise(16, 32, 0))
    cli(*LABELLED, "--masks=masks")
    for name in ("labels/03.txt", "masks/03.png"):
        good = Path(name).read_bytes()
        Path(name).write_bytes(good[: len(good) // 2])
        assert name in refused(*LABELLED, "--masks=masks", status=1)
        Path(name).write_bytes(good)


def test_so_do_those_of_a_damaged_input_whose_key_has_changed(images):
    cli(*TILE)
    cut_short("in/03.png")
    save("in/03.jpg", noise(16, 32))
    assert "in/03.png" in refused(*TILE, status=1)


def test_so_do_those_of_a_tar_that_is_cut_short():
    for number in range(3):
        write_tar(f"in/{number}.tar", {f"{number}{n}.png": noise(16, 32, seed=n) for n in range(2)})
    cli(*TILE)
    Path("in/1.tar").write_bytes(Path("in/1.tar").read_bytes()[:3000])
    assert "in/1.tar" in refused(*TILE, "--on-error=skip", status=1)


@pytest.mark.parametrize("format", ["files", "webdataset"])
def test_so_do_those_of_a_damaged_earlier_output(images, format):
    cli(*TILE, f"--format={format}")
    cli("untile", "out", "-o", "back")
    damaged = max(Path("out").glob("shard-*" if format == "webdataset" else "images/*"))
    damaged.write_bytes(damaged.read_bytes()[:600])
    assert damaged.name in refused("untile", "out", "-o", "back", status=1)


@pytest.mark.parametrize("has_manifest", [True, False])
def test_a_folder_that_is_gone_stops_the_run(images, has_manifest):
    photos(Path("in/mounted/deep"), 2, (16, 32))
    Path("p.yaml").write_text("{input: in, output: out}")
    cli("run", "p.yaml")
    shutil.rmtree("in/mounted/deep")
    if not has_manifest:
        Path("out/manifest.json").unlink()
    assert "in/mounted" in report("plan", "p.yaml")["obstacles"][0]
    for flags in ([], ["--rebuild"], ["--on-error=skip"]):
        said = refused("run", "p.yaml", *flags)
        assert "2 of the 8 inputs of out are gone, all of those in in/mounted;" in said
        assert "--overwrite" in said
    result = report("run", "p.yaml", "--overwrite")
    assert (result["inputs_gone"], result["samples"], result["warnings"]) == (2, 6, [])


def test_most_inputs_gone_stop_the_run_even_if_others_have_come(images):
    cli(*TILE)
    for key in list(images)[:4]:
        os.rename(f"in/{key}.png", f"in/new{key}.png")
    assert "4 of the 6 inputs of out are gone, such as in/00.png" in refused(*TILE)


def test_a_few_removed_files_are_followed_and_counted(images):
    cli(*TILE)
    Path("in/00.png").unlink()
    Path("in/05.png").unlink()
    assert "2 inputs gone; removed 2 outdated shards" in cli(*TILE, "--strict").stderr
    assert len(tree("out/images")) == 8
    assert report(*TILE)["inputs_gone"] == 0


def test_a_key_that_changes_and_a_bad_file_that_is_removed_are_not_gone(images):
    save("in/bad/a.png", noise(16, 32))
    cut_short("in/bad/a.png")
    cli(*TILE, "--on-error=skip")
    shutil.rmtree("in/bad")
    save("in/00.jpg", noise(16, 32))
    assert report(*TILE)["inputs_gone"] == 0
