"""What the names of a download's folders and files say about their content."""

import re
from collections.abc import Iterable

from cropctl.core.names import shared_start
from cropctl.core.vocabulary import is_split_word, split_name, with_splits_in_full

IMAGE_WORDS = frozenset(
    {"image", "images", "img", "imgs", "photo", "photos", "frames", "rgb", "sat", "ortho", "jpeg", "jpg"}
)
LABEL_WORDS = frozenset({"label", "labels", "annotation", "annotations", "annot", "ann", "anno", "annos"})
SURE_MASK_WORDS = LABEL_WORDS | {
    "mask", "masks", "seg", "segs", "segmentation", "segmentations", "trimap", "trimaps", "panoptic",
    "pixelmaps",
}  # fmt: skip
MASK_WORDS = SURE_MASK_WORDS | {"manual", "fine", "coarse"}  # which may describe an image or a band too
TARGET_WORDS = frozenset({"gt", "groundtruth", "truth", "target", "targets"})  # of a mask, or of a pair
UNLABELLED_WORDS = frozenset({"unlabeled", "unlabelled", "unsup", "pred", "predict", "inference", "extra"})
CHANGE_WORDS = frozenset({"change", "changes", "cm", "out"})  # of masks, but only beside two dates

# The folder of a later date, by that of the earlier one. Both are in lower case, without spaces, _ or -.
LATER_DATES = {
    "a": "b", "before": "after", "pre": "post", "prechange": "postchange", "preevent": "postevent",
    "t0": "t1", "t1": "t2", "time1": "time2", "date1": "date2", "im1": "im2", "img1": "img2",
    "imgs1": "imgs2", "image1": "image2", "images1": "images2",
}  # fmt: skip

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def _spaced(path: str) -> str:
    """Sets apart the words that some datasets run together or shorten: `trainannot`, `imagesTr`."""
    return with_splits_in_full(path).replace("annot", " annot")


def words_in(name: str) -> set[str]:
    """Returns the words of a name or a path, in lower case: `gtFine_v2` gives gt, fine and v."""
    return {word.lower() for word in _WORD.findall(_spaced(name))}


def is_named_as_mask(name: str) -> bool:
    return bool(words_in(name) & (SURE_MASK_WORDS | TARGET_WORDS))


def splits_in(path: str) -> set[str]:
    return {split_name(word) for word in words_in(path) if is_split_word(word)}


def is_held_out(path: str) -> bool:
    """True if the path names a split, and none that is trained on."""
    splits = splits_in(path)
    return bool(splits) and not any(split.startswith("train") for split in splits)


def without_splits(path: str) -> str:
    """Returns what the folders of all the splits share: `train_masks` and `val_masks` give `_masks`."""
    return _WORD.sub(lambda word: "" if is_split_word(word[0]) else word[0], _spaced(path))


def lies_in(path: str, folder: str) -> bool:
    """True if the path is the folder, or lies below it. The download's own folder is the empty path."""
    return not folder or path == folder or path.startswith(f"{folder}/")


def parts_of(path: str) -> list[str]:
    return path.split("/") if path else []


def joined(*paths: str) -> str:
    return "/".join(path for path in paths if path)


def common_folder(folders: Iterable[str]) -> str:
    """Returns the deepest folder that holds all of these."""
    return "/".join(shared_start([parts_of(folder) for folder in folders]))
