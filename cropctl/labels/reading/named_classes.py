"""Builds the class table of a format that names the class at each object, as VOC and DOTA do."""

from collections.abc import Iterable, Mapping

from cropctl.labels.catalog import Category
from cropctl.labels.reading.label_set import LabelFile, LabelInput


def categories_of(
    source: LabelInput, names: Mapping[str, set[str]], matched: Iterable[LabelFile]
) -> tuple[Category, ...]:
    """Makes the class table from `names`, which has the class names that each file uses.

    Files without an image count too, so that a run on part of a set gives the same ids.
    """
    used = {name: file.where for file in matched for name in names[file.name]}
    table = source.class_table(sorted(set().union(*names.values())), used)
    return tuple(Category(name, i) for i, name in enumerate(table, 1))
