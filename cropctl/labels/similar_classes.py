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
        groups[_bare_spelling(name)].add(name)
    return [sorted(group, key=_plainness) for group in groups.values() if len(group) > 1]


def _bare_spelling(name: str) -> str:
    # Sets of characters have both `A` and `a`, and a sign tells `-1` from `1`, and `CD3-` from `CD3`.
    if len(name) == 1 or is_number(name) or name.endswith("-"):
        return f"\0{name}"
    return _PUNCTUATION.sub("", unicodedata.normalize("NFKC", name)).casefold() or name


def _plainness(name: str) -> tuple[int, bool, str]:
    return len(name), not name.islower(), name


def classes_flag(names: Sequence[str]) -> str:
    """Returns the flag that lists these classes, quoted for a shell."""
    if len(names) > 1 and all(map(_PLAIN_NAME.fullmatch, names)):
        return f"--classes {shlex.quote(','.join(names))}"
    return _set_flag("input.classes", list(names))


def _set_flag(key: str, value: object) -> str:
    return "--set " + shlex.quote(f"{key}={json.dumps(value, ensure_ascii=False)}")


def stop_at_similar_classes(names: Sequence[str], where: str) -> None:
    """Checks the classes of whole images, or of a CSV file's boxes, which no key renames."""
    groups = similar_names(names)
    if groups:
        raise PipelineError(
            _describe(groups[0], where),
            f"spell them alike there, or keep them apart with {classes_flag(names)}",
        )


def stop_at_similar_object_classes(
    names: Sequence[str], where: str, renames: Mapping[str, str], keep: Sequence[str] | None
) -> None:
    """Checks the `names` in the label files. `keep` settles a group by listing all of it, or none of it."""
    merges: dict[str, str] = {}
    doubted = []
    for group in similar_names(renames.get(name, name) for name in names):
        kept = [name for name in group if name in keep] if keep else group[:1]
        if len(kept) in (0, len(group)):
            continue
        doubted.append(group)
        for name in group:
            if name not in kept:
                merges[name] = kept[0]
    if not doubted:
        return
    suggested_map = {}
    for name in names:
        new_name = renames.get(name, name)
        if name in renames or new_name in merges:
            suggested_map[name] = merges.get(new_name, new_name)
    raise PipelineError(
        _describe(doubted[0], where),
        f"keep them apart with {classes_flag(names)}, or merge them with "
        f"{_set_flag('input.labels.map', suggested_map)}",
    )


def _describe(group: Sequence[str], where: str) -> str:
    spellings = " and ".join(f"`{name}`" for name in group)
    return f"{where} has the classes {spellings}, which differ only by case or punctuation"
