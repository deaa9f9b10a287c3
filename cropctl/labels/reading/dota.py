"""Reads DOTA: one text file for each image. A row has four corners, a class and a difficulty."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from cropctl.core.types import Size
from cropctl.errors import InputError
from cropctl.images.geo import Geo
from cropctl.labels.box import Box, Ring
from cropctl.labels.catalog import Catalog
from cropctl.labels.model import Annotation, Object
from cropctl.labels.reading.class_files import nearest_class_file
from cropctl.labels.reading.label_set import LabelFile, LabelInput, LabelSet, ParsedLabels
from cropctl.labels.reading.named_classes import categories_of
from cropctl.labels.text import (
    class_name,
    first_numeric_row,
    head_of,
    is_number,
    lines,
    numbers,
    one_word,
    split_row,
    whole_number,
)

_HEADER = re.compile(r"([A-Za-z](?:[\w ]*\w)?)\s*:\s*(.*)")


class _DotaRow(NamedTuple):
    corners: Ring
    name: str
    difficulty: int


def recognises(data: bytes) -> bool:
    if head_of(data).startswith((b"imagesource:", b"gsd:")):
        return True
    fields = first_numeric_row(data)
    if not (9 <= len(fields) < 16 and all(map(is_number, fields[:8]))):
        return False
    if max(map(float, fields[1:8])) <= 2:  # YOLO's fractions
        return not is_number(fields[8])
    if not is_number(fields[8]):
        return True
    if len(fields) == 9:  # the class is last; a faulty YOLO row in pixels has it first
        return float(fields[8]).is_integer() and _skew(fields[:8]) <= _skew(fields[1:])
    # A predicted oriented box may reach far past its tile, and then ends in a confidence
    return len(fields) == 10 and not (is_number(fields[9]) and 0 < float(fields[9]) < 1)


def _skew(fields: list[str]) -> float:
    """How far four points are from being a parallelogram, in pixels."""
    x0, y0, x1, y1, x2, y2, x3, y3 = map(float, fields)
    return abs(x0 + x2 - x1 - x3) + abs(y0 + y2 - y1 - y3)


def read(source: LabelInput) -> LabelSet:
    matched = source.match_files()
    # DOTA has no room for a space in a name, so a list of the classes may know the true spelling
    lists = [[file for file in level if file.name.endswith(".txt")] for level in source.class_files]
    known = source.classes or nearest_class_file(lists).names
    spelling = {one_word(name): name for name in known} | {name: name for name in known}
    written: dict[str, set[str]] = {file.name: set() for file in source.files}
    for file in source.files:
        with suppress(InputError):  # it fails its own image, later
            written[file.name] = {row.name for row in _rows(file) if isinstance(row, _DotaRow)}
    names = {file: {spelling.get(word, word) for word in words} for file, words in written.items()}
    catalog = Catalog(source.format, categories_of(source, names, matched.values()), "obb")
    indices = {name: i for i, name in enumerate(catalog.names)}
    indices |= {word: indices[name] for word, name in spelling.items() if name in indices}
    return source.label_set(catalog, matched, _DotaParser(indices), indices=indices)


@dataclass(frozen=True)
class _DotaParser:
    indices: Mapping[str, int]

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        rows = list(_rows(file))
        objects = tuple(
            Object(self.indices[r.name], Box.around([r.corners]), corners=r.corners, difficulty=r.difficulty)
            for r in rows
            if isinstance(r, _DotaRow)
        )
        return ParsedLabels(
            Annotation(objects, {row[1]: row[2] for row in rows if not isinstance(row, _DotaRow)})
        )


def _rows(file: LabelFile) -> Iterator[_DotaRow | re.Match[str]]:
    """Yields each object's row, and the match of each header line."""
    for line_number, line in lines(file.data, file.where):
        try:
            yield _HEADER.fullmatch(line) or _row(split_row(line))
        except ValueError as error:
            raise InputError.from_error(error, prefix=f"{file.where}:{line_number}: ") from None


def _row(fields: list[str]) -> _DotaRow:
    words = fields[8:-1] or fields[8:]
    name = class_name(" ".join(words))
    shifted = len(fields) >= 9 and not is_number(fields[7])
    if not name or shifted or (len(words) > 1 and is_number(words[0])):
        raise ValueError("a DOTA row is eight coordinates, a class and a difficulty; correct or remove it")
    difficulty = whole_number(fields[-1], "the difficulty") if len(fields) > 9 else 0
    return _DotaRow(numbers(fields[:8]), name, difficulty)
