"""The words by which datasets name their splits."""

import re

_WORD = "trainval|train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?"
_WORD_IN_NAME = re.compile(rf"(?<![a-z])({_WORD})(?![a-z])")
_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


def split_name(given: str) -> str:
    """A dataset's name for a split, as the output has it."""
    name = given.strip().lower()
    return _SPELLINGS.get(name, name)


def is_split_word(name: str) -> bool:
    return bool(_WORD_IN_NAME.fullmatch(name.lower())) or name.lower() in ("dev", "eval")


def split_in(name: str) -> tuple[str, str] | None:
    """The split in a file's or folder's name, and what follows: `DET-test-dev` gives test and `-dev`."""
    if is_split_word(name):
        return split_name(name), ""
    match = _WORD_IN_NAME.search(name.lower())
    return (split_name(match[1]), match.string[match.end() :]) if match else None


def around_split_word(name: str) -> str:
    """A name without its split and its digits: `seg_train` and `seg_test2` both give `seg_`."""
    if is_split_word(name):
        return ""
    return re.sub(r"\d", "", _WORD_IN_NAME.sub("", name.lower(), count=1))
