"""The words that mean the same in every dataset: the names of splits, and how tables spell their cells."""

import re

_SPLIT_WORDS = "trainval|train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?"
_SPLIT_WORD_IN_NAME = re.compile(rf"(?<![a-z])({_SPLIT_WORDS})(?![a-z])")
_LETTER_AFTER_SPLIT_WORD = re.compile(rf"((?i:{_SPLIT_WORDS}))(?<=[a-z])([A-Z])(?![A-Za-z])")
_SPLIT_WORDS_ONLY_ALONE = ("dev", "eval", "evaluation")
_USUAL_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_DECATHLON_FOLDER = re.compile(r"(?<=images|labels)T[rs]\b")
_DECATHLON_SPLITS = {"Tr": "_train", "Ts": "_test"}

# What tables call these columns, the surest name first
IMAGE_COLUMNS = (
    "file_name", "image", "image_path", "image_name", "image_id", "image_file", "img", "img_path", "img_name",
    "img_id", "file_path", "file", "path", "key", "id", "name",
)  # fmt: skip
CLASS_COLUMNS = (
    "label", "labels", "class", "class_name", "label_name", "category", "category_name", "class_id",
    "label_id", "category_id", "target", "breed", "species", "diagnosis", "dx",
)  # fmt: skip
CAPTION_COLUMNS = ("text", "caption", "captions")

# What R, pandas, spreadsheets and databases write in a table's empty cells
_MISSING_VALUES = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null"})
_WHOLE_FLOAT = re.compile(r"(-?\d+)\.0+")  # pandas writes whole numbers so, in a column that has a gap
# `numpy.savetxt` writes 2 as `2.000e+00`. The sign is required, since `2E10` may be the name of a well.
_SCIENTIFIC = re.compile(r"-?\d(\.\d+)?[eE]\+0\d")


def split_name(word: str) -> str:
    """Returns the output's name for a dataset's split: `Validation` gives `val`."""
    name = word.strip().lower()
    return _USUAL_SPELLINGS.get(name, name)


def with_splits_in_full(path: str) -> str:
    """Spells out the folders of the Medical Segmentation Decathlon: `imagesTs` gives `images_test`."""
    return _DECATHLON_FOLDER.sub(lambda match: _DECATHLON_SPLITS[match[0]], path)


def is_split_word(name: str) -> bool:
    """True if the whole name is a word for a split."""
    name = name.lower()
    return bool(_SPLIT_WORD_IN_NAME.fullmatch(name)) or name in _SPLIT_WORDS_ONLY_ALONE


def split_in(name: str) -> tuple[str, str] | None:
    """Returns the split in a file's or folder's name, and what follows: `DET-test-dev` gives test, `-dev`."""
    if is_split_word(name):
        return split_name(name), ""
    name = _in_lower_case(name)
    match = _SPLIT_WORD_IN_NAME.search(name)
    if not match:
        return None
    return split_name(match[1]), name[match.end() :]


def around_split_word(name: str) -> str:
    """Returns a name without its split and its digits: `seg_train` and `seg_test2` both give `seg_`."""
    if is_split_word(name):
        return ""
    without_split = _SPLIT_WORD_IN_NAME.sub("", _in_lower_case(name), count=1)
    return re.sub(r"\d", "", without_split)


def _in_lower_case(name: str) -> str:
    """Keeps a split's word apart from a capital letter after it: `trainA` gives `train_a`."""
    if name.islower():
        return name
    return _LETTER_AFTER_SPLIT_WORD.sub(r"\1_\2", with_splits_in_full(name)).lower()


def one_spelling(cell: str) -> str:
    """Returns one spelling for the cells that mean the same whole number, or a class would be torn apart."""
    if _SCIENTIFIC.fullmatch(cell) and float(cell).is_integer():
        return str(int(float(cell)))
    whole_number = _WHOLE_FLOAT.fullmatch(cell)
    return whole_number[1] if whole_number else cell


def is_missing_value(cell: str) -> bool:
    """True if a table's cell says that it is empty, as `NA` and `null` do."""
    return cell.lower() in _MISSING_VALUES
