"""Masks under unknown words, folders that may be classes or splits, and stops whose commands work."""

import hashlib
import shlex

import numpy as np
import pytest

from tests.manual.datasets.miniatures import HEIGHT, WIDTH, Download
from tests.manual.datasets.test_well_known import check
from tests.support.jobs import cli, load, noise, records, report, save
from tests.support.stops import chosen, offered

APPLY = ["apply", "dl", "-o", "out"]
NUMBERS = range(1, 4)


@pytest.fixture
def dl():
    return Download()


def grey(path, dtype=np.uint8):
    pixels = noise(HEIGHT, WIDTH, channels=0, dtype=dtype, seed=sum(path.encode()))
    save(f"dl/{path}", pixels)
    return pixels


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("image/{}.jpg", "alpha/{}.png"),
        ("rgb/clip/{}.jpg", "pha/clip/{}.png"),
        ("a{}.bmp", "a{}_outline.bmp"),
        ("scan_{}.png", "lungs_{}.png"),
        ("{}_colors.png", "{}_roads.png"),
        ("{}.bmp", "{}.png"),
    ],
)
def test_masks_under_an_unknown_word(dl, image, mask):
    for n in NUMBERS:
        dl.photo(image.format(n))
        dl.mask(mask.format(n), image.format(n))
    cli(*APPLY)
    check(dl, "out")
    assert report(*APPLY, "--ignore", "masks", "--overwrite")["samples"] == 3


@pytest.mark.parametrize("observer", ["1stHO", "2ndHO"])
def test_each_of_two_masks_can_be_chosen(dl, observer):
    for n in NUMBERS:
        dl.photo(image := f"Image_0{n}L.jpg")
        for word in ("1stHO", "2ndHO"):
            dl.mask(f"Image_0{n}L_{word}.png", image if word == observer else None)
    cli(*chosen(observer, *APPLY))
    check(dl, "out")


def test_masks_beside_a_folder_of_any_name_may_be_a_class(dl):
    for n in NUMBERS:
        dl.photo(f"fundus/{n}.png")
        dl.mask(f"vessels/{n}.png", f"fundus/{n}.png")
    as_masks, as_images = offered(*APPLY)[1]
    assert report(*as_images)["classes"] == {"fundus": 3, "vessels": 3}
    cli(*as_masks, "--overwrite")
    check(dl, "out")


@pytest.mark.parametrize(
    ("image", "depth", "dtype"),
    [
        ("{}.jpg", "{}.png", np.uint8),
        ("{}_colors.png", "{}_depth.png", np.uint16),
        ("rgb/{}.png", "depth/{}.png", np.uint16),
    ],
)
def test_depth_maps_are_pairs_or_images(dl, image, depth, dtype):
    for n in NUMBERS:
        dl.photo(image.format(n))
        dl.facts[image.format(n)]["pair"] = grey(depth.format(n), dtype)
    as_pairs, as_images = offered(*APPLY)[1]
    assert report(*as_images)["samples"] == 6
    cli(*as_pairs, "--overwrite")
    check(dl, "out")


@pytest.mark.parametrize(
    "kinds", ["photo photo", "drawing drawing", "photo grey", "photo photo drawing", "grey sparse"]
)
def test_classes_that_are_numbered_alike_stay_classes(dl, kinds):
    def sparse(path):
        save(f"dl/{path}", grey(path) * (np.arange(WIDTH) < 10).astype(np.uint8))

    writers = {"photo": dl.picture, "drawing": dl.mask, "grey": grey, "sparse": sparse}
    classes = dict(zip(["cat", "dog", "owl"], kinds.split(), strict=False))
    for name, kind in classes.items():
        for n in NUMBERS:
            writers[kind](f"{name}/{n}.png")
    assert report(*APPLY)["classes"] == dict.fromkeys(classes, 3)


def test_one_album_with_stencils_makes_no_set_of_masks(dl):
    for n in range(2):
        dl.picture(f"Art/{n}.jpg")
        dl.mask(f"Art/{n}-stencil.png")
    for n in range(6):
        dl.picture(f"Beach/IMG_{n}.jpg")
    assert report(*APPLY)["classes"] == {"Art": 4, "Beach": 6}


def test_edited_photos_just_run(dl):
    for n in range(8):
        dl.picture(f"IMG_{n}.jpg")
        dl.picture(f"IMG_{n}-edited.jpg")
        grey(f"IMG_{n}-bw.png")
    dl.mask("IMG_0-stencil.png")
    dl.mask("IMG_1-stencil.png")
    result = report(*APPLY)
    assert (result["samples"], result["choices"]) == (26, [])


@pytest.mark.parametrize(
    ("image", "mask", "bands"),
    [
        ("images/{}_{}.tif", "masks/{}.tif", ["Cy5", "DAPI", "GFP"]),
        ("{}_{}.tif", "{}_mask.tif", ["w1", "w2", "w3"]),
    ],
)
def test_channels_that_share_a_mask_stop(dl, image, mask, bands):
    channels = {}
    for well in ("A01", "A02", "B01"):
        channels[well] = [grey(image.format(well, band)) for band in bands]
        dl.mask(mask.format(well))
    joined, first_only = offered(*APPLY, "--ignore", "bands")[1]
    assert first_only[-4:] == ["--ignore", f"*_{bands[1]}.tif", "--ignore", f"*_{bands[2]}.tif"]
    assert f"named {{stem}}_{bands[0]}" in cli(*first_only).stderr
    cli(*joined, "--overwrite")
    images = {line["key"]: load(f"out/{line['slots']['image']['file']}").tolist() for line in records("out")}
    assert images == {well: np.dstack(pixels).tolist() for well, pixels in channels.items()}


def test_a_letter_after_a_split(dl):
    for split in ("train", "test"):
        for domain in "AB":
            dl.photo(f"{split}{domain}/{split[:2]}{domain}.jpg", split=f"{split}_{domain.lower()}")
    cli(*APPLY)
    check(dl, "out")


def test_classes_with_masks(dl):
    for name in ("COVID", "Viral Pneumonia"):
        for n in NUMBERS:
            dl.photo(image := f"{name}/images/{name}-{n}.png", cls=name)
            dl.mask(f"{name}/masks/{name}-{n}.png", image)
    cli(*APPLY)
    check(dl, "out")


def test_sequences_are_no_classes(dl):
    for sequence in ("MOT17-02", "MOT17-04"):
        dl.photo(f"{sequence}/img1/000001.jpg")
        dl.put({f"{sequence}/calibration/camera.ini": "[camera]\n"})
    cli(*APPLY)
    check(dl, "out")


@pytest.mark.parametrize("albums", [["Beach"], ["Beach", "Birthday"]])
def test_albums_that_are_named_like_splits_stop(dl, albums):
    for album in (*albums, "Train", "test"):
        dl.photo(f"{album}/1.jpg")
    everything, splits_only = offered(*APPLY)[1]
    cli(*everything)
    check(dl, "out")
    assert report(*splits_only, "--overwrite")["splits"] == {"test": 1, "train": 1}


def test_pairs_as_classes_below_other_folders(dl):
    for part in ("our485", "eval15"):
        for name in ("low", "high"):
            dl.photo(f"{part}/{name}/1.png", cls=name)
    cli(*chosen("--classes", *APPLY))
    check(dl, "out")


def test_a_folder_without_masks_among_the_images_stops(dl):
    dl.picture("train/good/0.png")
    dl.picture("test/good/0.png")
    for defect in ("broken", "dirt"):
        dl.photo(f"test/{defect}/0.png")
        dl.mask(f"ground_truth/{defect}/0_mask.png", f"test/{defect}/0.png")
    without_masks, only_masked = offered(*APPLY)[1]
    assert report(*without_masks)["samples"] == 4
    cli(*only_masked, "--overwrite")
    check(dl, "out")


def test_hashes_do_not_pair_up_by_chance(dl):
    for n in NUMBERS:
        case, *nuclei = (hashlib.sha256(bytes([n, k])).hexdigest() for k in range(4))
        dl.photo(f"{case}/images/{case}.png")
        for nucleus in nuclei:
            dl.mask(f"{case}/masks/{nucleus}.png")
    message, (command,) = offered(*APPLY)
    assert "fit no image" in message
    cli(*command)
    check(dl, "out")


def test_a_folder_of_unread_files_takes_one_word(dl):
    for n in NUMBERS:
        dl.photo(f"images/IMG_{n}.jpg")
        dl.put({f"train_points/GT_IMG_{n}.mat": "x"})
    _, (command,) = offered(*APPLY)
    assert command.count("--ignore") == 1
    assert report(*command)["samples"] == 3


def test_classes_in_names_are_mentioned(dl):
    for n in NUMBERS:
        dl.photo(f"test1/{n}.jpg", split="test")
        for name in ("cat", "dog"):
            dl.photo(f"train/{name}.{n}.jpg", split="train", cls=name)
    (line,) = [line for line in report(*APPLY)["choices"] if "--classes" in line]
    cli(*APPLY, "--overwrite", *shlex.split(line[line.index("--classes") :]))
    check(dl, "out")
