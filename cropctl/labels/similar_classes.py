"""Stops at class names that were typed by hand, and that may be two spellings of one class."""

import json
import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from cropctl.errors import PipelineError
from cropctl.labels.text import is_number

# Spaces, stops and invisible characters, except between digits: `1.5` is not `15`
_MARK = r"[\s._,;:\-\0\u200b\ufeff\u3002]"
_PUNCTUATION = re.compile(rf"(?<!\d){_MARK}|{_MARK}(?!\d)")
_PLAIN_NAME = re.compile(r"\w[\w .+-]*")


def similar_names(names: Iterable[str]) -> list[list[str]]:
    """Returns the groups of names that differ only by case, width or punctuation, the plainest name first."""
    groups = defaultdict(set)
    for name in names:
        groups[_plain_spelling(name)].add(name)
    return [sorted(group, key=_plainness) for group in groups.values() if len(group) > 1]


def _plain_spelling(name: str) -> str:
    # Sets of characters have both `A` and `a`, and a sign tells `-1` from `1`, and `CD3-` from `CD3`.
    if len(name) == 1 or is_number(name) or name.endswith("-"):
        return f"\0{name}"
    return _PUNCTUATION.sub("", unicodedata.normalize("NFKC", name)).casefold() or name


def _plainness(name: str) -> tuple[int, bool, str]:
    return len(name), not name.islower(), name


def classes_flag(names: Sequence[str]) -> str:
    """The flag that lists these classes, quoted for a shell."""
    if len(names) > 1 and all(map(_PLAIN_NAME.fullmatch, names)):
        return f"--classes {shlex.quote(','.join(names))}"
    return _set_flag("input.classes", list(names))


def _set_flag(key: str, value: object) -> str:
    return "--set " + shlex.quote(f"{key}={json.dumps(value, ensure_ascii=False)}")


def stop_at_similar_classes(names: Sequence[str], where: str) -> None:
    """For the classes of whole images and of a CSV file's boxes, which no key renames."""
    if groups := similar_names(names):
        raise PipelineError(
            f"{_describe(groups[0], where)}",
            f"spell them alike there, or keep them apart with {classes_flag(names)}",
        )


def stop_at_similar_object_classes(
    names: Sequence[str], where: str, renames: Mapping[str, str], keep: Sequence[str] | None
) -> None:
    """`names` are those in the label files. `keep` settles a group by listing all of it, or none of it."""
    merges: dict[str, str] = {}
    doubted = []
    for group in similar_names(renames.get(name, name) for name in names):
        kept = [name for name in group if not keep or name in keep]
        if keep and len(kept) in (0, len(group)):
            continue
        doubted.append(group)
        for name in group:
            if name != kept[0] and not (keep and name in keep):
                merges[name] = kept[0]
    if not doubted:
        return
    merged = {}
    for name in names:
        new_name = renames.get(name, name)
        if name in renames or new_name in merges:
            merged[name] = merges.get(new_name, new_name)
    raise PipelineError(
        f"{_describe(doubted[0], where)}",
        f"keep them apart with {classes_flag(names)}, or merge them with "
        f"{_set_flag('input.labels.map', merged)}",
    )


def _describe(group: Sequence[str], where: str) -> str:
    spellings = " and ".join(f"`{name}`" for name in group)
    return f"{where} has the classes {spellings}, which differ only by case or punctuation"
