import pytest

from cropctl.errors import PipelineError
from cropctl.labels import match_images


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("a.txt", "a.jpg"),
        ("a.JPG", "a.png"),
        ("a", "a.jpg"),
        ("s.v1", "s.v1.png"),
        ("s.v1.txt", "s.v1.png"),
        ("a.jpg.txt", "a.jpg"),
        ("a.jpg.txt", "a.jpg.jpg"),
        ("set/labels/train/a.txt", "images/train/a.jpg"),
        ("train/labels/a.txt", "train/images/a.jpg"),
        ("JPEGImages\\a.jpg", "a.jpg"),
        ("C:\\Users\\me\\a.jpg", "photos/a.jpg"),
        ("./a.jpg", "deep/er/a.jpg"),
        ("cafe\u0301.txt", "caf\u00e9.jpg"),
    ],
)
def test_a_name_finds_its_image(name, image):
    assert match_images([name, "stray.txt"], [image, "s.v2.png"]) == ({image: name}, ["stray.txt"])


def test_folders_and_extensions_tell_equal_base_names_apart():
    pairs = {
        "a.jpg": "set/notes/a.txt",
        "train/a.jpg": "set/notes/train/a.txt",
        "val/a.jpg": "set/notes/val/a.txt",
        "b.jpg": "b.jpg",
        "b.png": "b.png",
    }
    assert match_images(pairs.values(), pairs) == (pairs, [])


def test_the_label_of_a_missing_image_does_not_go_to_another_split():
    matches = match_images(
        ["train/1.txt", "val/2.txt", "val/7.txt"], ["train/1.jpg", "train/7.jpg", "val/2.jpg"]
    )
    assert matches == ({"train/1.jpg": "train/1.txt", "val/2.jpg": "val/2.txt"}, ["val/7.txt"])


def test_the_folder_of_the_images_chooses_the_split():
    names = ["labels/train/1.txt", "labels/val/1.txt", "labels/train/2.txt"]
    matches = match_images(names, ["1.jpg", "2.jpg"], images_in="/data/images/val")
    assert matches.names == {"1.jpg": "labels/val/1.txt"}


@pytest.mark.parametrize(
    ("names", "images", "message"),
    [
        (["a.txt"], ["x/a.jpg", "y/a.jpg"], "a.txt fits both the images x/a.jpg and y/a.jpg"),
        (["a.txt"], ["a.jpg", "a.png"], "fits both the images a.jpg and a.png"),
        (["z/a.txt"], ["x/a.jpg", "y/a.jpg"], "fits both"),
        (["x/a.txt", "y/a.txt"], ["a.jpg"], "both x/a.txt and y/a.txt fit the image a.jpg"),
    ],
)
def test_a_doubt_is_an_error(names, images, message):
    with pytest.raises(PipelineError, match=message):
        match_images(names, images)


def test_many_folders_may_share_one_base_name():
    pairs = {f"clip{i}/0.jpg": f"labels/clip{i}/0.txt" for i in range(5000)}
    assert match_images(pairs.values(), pairs).names == pairs
