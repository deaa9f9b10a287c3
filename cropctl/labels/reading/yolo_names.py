"""Checks a YOLO set's list of class names against the ids that its rows use."""

from collections.abc import Collection, Sequence

from cropctl.errors import InputError
from cropctl.labels.reading.class_files import ClassFile, is_likely_class_list
from cropctl.labels.similar_classes import classes_flag


def reconcile_class_list(
    declared: ClassFile, ids: Collection[int], listed: Sequence[str] | None
) -> ClassFile:
    """Returns what the set's file of names means. `listed` is `input.classes`.

    Raises an `InputError` if the list has two readings, or cannot be the list of these ids.
    """
    may_be_anything = is_likely_class_list(declared.short)
    if may_be_anything and listed:
        return ClassFile()
    if declared.names_by_line:
        declared = declared._replace(names=_names_despite_blanks(declared, ids, listed))
    count, needed = len(declared.names), max(ids, default=-1) + 1
    is_empty = bool(declared.short) and not count
    # Past the end of a list that is surely the set's, an id is a fault of its row and fails one image.
    if needed > count and (may_be_anything or is_empty) and not listed:
        names = [*declared.names, *map(str, range(count, needed))]
        raise InputError(
            f"{declared.where} names {count} of the {needed} classes that the labels use",
            f"complete it, or name the others by their ids with {classes_flag(names)}",
        )
    return declared


def _names_despite_blanks(
    declared: ClassFile, ids: Collection[int], listed: Sequence[str] | None
) -> tuple[str, ...]:
    """Tools disagree on whether a blank line holds an id. Often only one reading fits the labels."""
    skipping, counting = declared.names, declared.names_by_line
    if listed and tuple(listed) in (skipping, counting):
        return tuple(listed)
    blanks = {line for line, name in enumerate(counting) if name not in skipping}
    highest = max(ids, default=-1)
    if highest < min(blanks, default=0):
        return skipping
    if highest >= len(skipping) and blanks.isdisjoint(ids):
        return counting
    if highest < len(skipping) and _is_double_spaced(blanks, len(counting)):
        return skipping
    way_out = f"let each hold an id with {classes_flag(counting)}"
    if highest < len(skipping):
        way_out += f", or skip them with {classes_flag(skipping)}"
    raise InputError(f"{declared.where} has blank lines, which tools count differently", f"{way_out}")


def _is_double_spaced(blanks: set[int], lines: int) -> bool:
    """Windows makes such a file of text whose lines end in CR LF already."""
    return len(blanks) > 1 and blanks == set(range(1, lines, 2))
