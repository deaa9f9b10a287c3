"""Reads DOTA's results: a file `Task1_CLASS.txt` for each class, with rows `image score x1 y1 ... x4 y4`.

`Task2_CLASS.txt` has the two corners of an upright box in place of the four.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from cropctl.core.types import Size
from cropctl.detections.reading.base import DetectionInput, score_from, without_doubles
from cropctl.errors import InputError, PipelineError
from cropctl.images.geo import Geo
from cropctl.labels.box import Box
from cropctl.labels.catalog import Category
from cropctl.labels.model import Object
from cropctl.labels.reading.label_set import LabelEntry, LabelFile, LabelSet, ParsedLabels
from cropctl.labels.text import class_name, lines, numbers

_FILE = re.compile(r"Task([12])_(.+)\.txt", re.IGNORECASE)
_ROWS = {"1": "image score x1 y1 x2 y2 x3 y3 x4 y4", "2": "image score xmin ymin xmax ymax"}

Row = tuple[LabelFile, int, int, str]  # the file, the line's number, the class, and what follows the image


def claimed(files: Sequence[LabelFile]) -> list[LabelFile]:
    return [file for file in files if _FILE.fullmatch(posixpath.basename(file.name))]


def read(source: DetectionInput, files: list[LabelFile]) -> LabelSet:
    tasks, words = zip(*(_FILE.findall(posixpath.basename(file.name))[0] for file in files), strict=True)
    if len(set(tasks)) > 1:
        raise PipelineError(
            f"{source.where} holds both Task1 and Task2 files", "give one, as in 'Task1_*.txt'"
        )
    source.classes.places_of(Category(name, i) for i, name in enumerate(source.classes.listed or (), 1))
    first = len(source.classes.categories) + 1
    places = source.classes.places_of(Category(class_name(unquote(w)), i) for i, w in enumerate(words, first))
    form, by_name = _ROWS[tasks[0]], defaultdict[str, list[Row]](list)
    length, may_have_spaces = len(form.split()), any(" " in name for name in source.tiles.by_name)
    for file, place in zip(files, places, strict=True):
        if file.fault:
            raise InputError(file.fault)
        bare = file._replace(data=b"")
        for line_number, line in lines(file.data, file.where):
            name, *rest = line.rsplit(maxsplit=length - 1)
            if len(rest) < length - 1 or (len(name.split()) > 1 and not may_have_spaces):
                raise InputError(
                    f"{file.where}:{line_number}: this row has {len(line.split())} values, but must be "
                    f"`{form}`",
                    "correct or remove it",
                )
            by_name[name].append((bare, line_number, place, line[len(name) :]))
    matches = source.match(by_name)
    entries = {
        tile: LabelEntry(tile, by_name[name][0][0], _TaskRowsParser(by_name[name]), shares_file=True)
        for tile, name in matches.names.items()
    }
    return source.label_set(entries, matches.unmatched, "obb" if tasks[0] == "1" else "detect")


@dataclass(frozen=True)
class _TaskRowsParser:
    rows: list[Row]

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        objects = []
        for own_file, line_number, place, text in self.rows:
            score, *coordinates = text.split()
            try:
                points, extra = numbers(coordinates), {"score": score_from(score)}
            except ValueError as error:
                raise InputError(f"{own_file.where}:{line_number}: {error}", "correct or remove it") from None
            objects.append(
                Object(place, Box.around([points]), corners=points * (len(points) == 8), extra=extra)
            )
        self.rows.clear()  # a tile is read once, and a million rows take much memory
        return without_doubles(objects)
