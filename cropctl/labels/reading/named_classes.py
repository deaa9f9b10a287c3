"""The class table of the formats that name a class at each object: VOC and DOTA."""

from collections.abc import Iterable, Mapping

from cropctl.labels.catalog import Category
from cropctl.labels.reading.label_set import LabelFile, LabelInput


def categories_of(
    source: LabelInput, names: Mapping[str, set[str]], matched: Iterable[LabelFile]
) -> tuple[Category, ...]:
    """`names` is by file. Files without an image count too, so a run on part of a set has the same ids."""
    used = {name: file.where for file in matched for name in names[file.name]}
    table = source.class_table(sorted(set().union(*names.values())), used)
    return tuple(Category(name, i) for i, name in enumerate(table, 1))
