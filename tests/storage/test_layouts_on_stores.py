"""Globs on both sides, and the dataset's own splits, in a mock bucket on 127.0.0.1."""

from tests.jobs import noise, report, save, tree
from tests.labels.support import put


def test_globs_pair_the_files_and_folders_give_the_splits(s3, tmp_path):
    for folder in ("Train/Rural", "Val/Rural"):
        save(tmp_path / f"team/set/{folder}/images_png/0.png", noise(4, 4))
        save(tmp_path / f"team/set/{folder}/masks_png/0.png", noise(4, 4, 0))
    top = f"{s3.bucket(tree(tmp_path))}/team/set"
    s3.allowed = ("team/set/",)  # the search for ImageSets looks above it too
    paths = f"{top}/{{Train,Val}}/*/images_png", "--masks", f"{top}/*/*/masks_png"
    result = report("tile", *paths, "--size=4", "--split=given", "-o", tmp_path / "out")
    assert (result["splits"], result["warnings"]) == ({"train": 1, "val": 1}, [])


def test_image_sets_are_found_beside_the_images(s3, tmp_path):
    for stem, split in [("a", "train"), ("b", "val")]:
        save(tmp_path / f"voc/JPEGImages/{stem}.png", noise(4, 4))
        put(tmp_path, {f"voc/ImageSets/Main/{split}.txt": stem})
    images = f"{s3.bucket(tree(tmp_path))}/voc/JPEGImages"
    result = report("tile", images, "--size=4", "--split=given", "-o", tmp_path / "out")
    assert result["splits"] == {"train": 1, "val": 1}
