"""DOTA, whose objects are four corners.

Labels are a text file for each image, with rows `x1 y1 ... x4 y4 class difficulty`. A detector's results are
a file `Task1_CLASS.txt` for each class, with rows `image score x1 y1 ... x4 y4`. `Task2_CLASS.txt` has the
two corners of an upright box in place of the four.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote, unquote

from cropctl.core.names import stem_of
from cropctl.core.types import DatasetFiles, Shape, Size
from cropctl.errors import InputError, PipelineError
from cropctl.images.geo import Geo
from cropctl.labels.box import Box, Ring
from cropctl.labels.catalog import Catalog, numbered_categories
from cropctl.labels.formats.class_files import nearest_class_file
from cropctl.labels.formats.detection_input import DetectionInput, parse_score, without_doubles
from cropctl.labels.formats.label_set import LabelEntry, LabelFile, LabelInput, LabelSet, ParsedLabels
from cropctl.labels.formats.label_writer import (
    LabelWriter,
    Samples,
    decimal,
    four_corners_of,
    traits_except,
)
from cropctl.labels.model import Annotation, Fields, Object, score_of
from cropctl.labels.text import (
    LabelFault,
    class_name,
    first_numeric_row,
    head_of,
    is_number,
    located_fault,
    numbered_lines,
    numbers,
    one_word,
    split_row,
    whole_number,
)

_HEADER = re.compile(r"([A-Za-z](?:[\w ]*\w)?)\s*:\s*(.*)")
_RESULTS_FILE = re.compile(r"Task([12])_(.+)\.txt", re.IGNORECASE)
_RESULT_COLUMNS = {"1": "image score x1 y1 x2 y2 x3 y3 x4 y4", "2": "image score xmin ymin xmax ymax"}
_NOT_IN_FILE_NAMES = re.compile(r'[/\\%:*?"<>|\x00]')

ResultRow = tuple[LabelFile, int, int, str]  # the file, the line's number, the class, what follows the image


def _object(category: int, points: Ring, extra: Fields, difficulty: int = 0) -> Object:
    """Makes the object of a label or a result, from four corners or from the two of an upright box."""
    corners = points if len(points) == 8 else ()
    return Object(category, Box.around([points]), corners=corners, difficulty=difficulty, extra=extra)


def recognises(data: bytes) -> bool:
    if head_of(data).startswith((b"imagesource:", b"gsd:")):
        return True
    fields = first_numeric_row(data)
    if not (9 <= len(fields) < 16 and all(map(is_number, fields[:8]))):
        return False
    if not is_number(fields[8]):
        return True
    if max(map(float, fields[1:8])) <= 2:  # YOLO's fractions
        return False
    if len(fields) == 9:  # the class is last; a faulty YOLO row in pixels has it first
        return float(fields[8]).is_integer() and _skew(fields[:8]) <= _skew(fields[1:])
    # A predicted oriented box may reach far past its tile, and then ends in a confidence
    return len(fields) == 10 and not (is_number(fields[9]) and 0 < float(fields[9]) < 1)


def _skew(fields: list[str]) -> float:
    """Returns how far four points are from being a parallelogram, in pixels."""
    x0, y0, x1, y1, x2, y2, x3, y3 = map(float, fields)
    return abs(x0 + x2 - x1 - x3) + abs(y0 + y2 - y1 - y3)


def read(source: LabelInput) -> LabelSet:
    matched = source.match_files()
    true_names = _true_names(source)
    names_by_file = {}
    for file in source.files:
        with suppress(InputError):  # the file fails its own image, later
            words = {row.name for row in file.parse_rows(_parse_line) if isinstance(row, _LabelRow)}
            names_by_file[file.name] = {true_names.get(word, word) for word in words}
    catalog = Catalog(source.format, source.named_categories(names_by_file, matched), "obb")
    indices = catalog.indices
    indices |= {word: indices[name] for word, name in true_names.items() if name in indices}
    return source.label_set(catalog, matched, _DotaLabelParser(indices), {"indices": indices})


def _true_names(source: LabelInput) -> dict[str, str]:
    """Returns class names by how a row may spell them. DOTA has no room for spaces, but a class list has."""
    names = source.classes
    if not names:
        lists = [[file for file in level if file.name.endswith(".txt")] for level in source.class_files]
        names = nearest_class_file(lists).names
    return {one_word(name): name for name in names} | {name: name for name in names}


class _LabelRow(NamedTuple):
    corners: Ring
    name: str
    difficulty: int


class _HeaderLine(NamedTuple):
    key: str
    value: str


def _parse_line(line: str) -> _LabelRow | _HeaderLine:
    header = _HEADER.fullmatch(line)
    if header:
        return _HeaderLine(header[1], header[2])
    fields = split_row(line)
    has_difficulty = len(fields) > 9
    words = fields[8:-1] if has_difficulty else fields[8:]
    name = class_name(" ".join(words))
    # With too few coordinates the class stands among them, and with too many it starts with one.
    if not name or not is_number(fields[7]) or (len(words) > 1 and is_number(words[0])):
        raise LabelFault("a DOTA row is eight coordinates, a class and a difficulty", "correct or remove it")
    difficulty = whole_number(fields[-1], "the difficulty") if has_difficulty else 0
    return _LabelRow(numbers(fields[:8]), name, difficulty)


@dataclass(frozen=True)
class _DotaLabelParser:
    indices: Mapping[str, int]

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        objects = []
        header = {}
        for row in file.parse_rows(_parse_line):
            if isinstance(row, _HeaderLine):
                header[row.key] = row.value
            else:
                objects.append(_object(self.indices[row.name], row.corners, {}, row.difficulty))
        return ParsedLabels(Annotation(tuple(objects), header))


def claim_results(files: Sequence[LabelFile]) -> list[LabelFile]:
    return [file for file in files if _RESULTS_FILE.fullmatch(posixpath.basename(file.name))]


def read_results(source: DetectionInput, files: list[LabelFile]) -> LabelSet:
    task_numbers = set()
    class_names = []
    for file in files:
        task_number, word = _RESULTS_FILE.findall(posixpath.basename(file.name))[0]
        task_numbers.add(task_number)
        class_names.append(class_name(unquote(word)))
    if len(task_numbers) > 1:
        raise PipelineError(
            f"{source.where} holds both Task1 and Task2 files", "give one, as in 'Task1_*.txt'"
        )
    (task_number,) = task_numbers

    classes = source.classes
    classes.indices_by_name(numbered_categories(classes.listed or ()))  # the user's classes come first
    indices = classes.indices_by_name(numbered_categories(class_names, first_id=len(classes.categories) + 1))
    may_have_spaces = any(" " in name for name in source.tiles.by_name)
    by_name = _group_by_tile_name(files, indices, _RESULT_COLUMNS[task_number], may_have_spaces)
    matches = source.match(by_name)
    entries = {}
    for tile, name in matches.names.items():
        rows = by_name[name]
        first_file = rows[0][0]
        entries[tile] = LabelEntry(tile, first_file, _DotaResultsParser(rows), shares_file=True)
    return source.label_set(entries, matches.unmatched, "obb" if task_number == "1" else "detect")


def _group_by_tile_name(
    files: list[LabelFile], categories: list[int], columns: str, may_have_spaces: bool
) -> dict[str, list[ResultRow]]:
    by_name = defaultdict[str, list[ResultRow]](list)
    number_count = len(columns.split()) - 1
    for file, category in zip(files, categories, strict=True):
        file.check_was_read()
        without_data = file._replace(data=b"")
        for line_number, line in numbered_lines(file.data, file.where):
            name, *values = line.rsplit(maxsplit=number_count)
            if len(values) < number_count or (len(name.split()) > 1 and not may_have_spaces):
                raise InputError(
                    f"{file.where}:{line_number}: this row has {len(line.split())} values, but must be "
                    f"`{columns}`",
                    "correct or remove it",
                )
            by_name[name].append((without_data, line_number, category, line[len(name) :]))
    return by_name


@dataclass(frozen=True)
class _DotaResultsParser:
    rows: list[ResultRow]  # of one tile, from the files of all classes

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        objects = []
        for row_file, line_number, category, text in self.rows:
            score, *coordinates = text.split()
            try:
                objects.append(_object(category, numbers(coordinates), {"score": parse_score(score)}))
            except ValueError as error:
                raise located_fault(f"{row_file.where}:{line_number}", error) from None
        self.rows.clear()  # a tile is read once, and a million rows take much memory
        return without_doubles(objects)


class DotaWriter(LabelWriter):
    """Writes a text file for each sample. Readers split a row at its spaces, so a name's become hyphens."""

    folder = "labelTxt"

    def __init__(self, format: str, catalog: Catalog) -> None:
        super().__init__(format, catalog)
        self._words = tuple(map(one_word, catalog.names))
        names: dict[str, str] = {}
        for word, name in zip(self._words, catalog.names, strict=True):
            if names.setdefault(word, name) != name:
                raise PipelineError(
                    f"DOTA has no spaces in a class name, so `{names[word]}` and `{name}` would both be "
                    f"`{word}`",
                    "rename one, or write another format",
                )

    def sample_file(
        self, image_name: str, shape: Shape, annotation: Annotation, geo: Geo | None = None
    ) -> bytes:
        # No header lines: DOTA's own splitter writes none, and mmrotate cannot parse them
        return "".join(map(self._label_row, annotation.objects)).encode(errors="replace")

    def _label_row(self, obj: Object) -> str:
        difficulty = obj.difficulty or int(obj.is_crowd_or_ignored)  # DOTA's scoring passes over these
        return f"{_corner_fields(obj)} {self._words[obj.category]} {difficulty}\n"

    def dataset_files(self, splits: Sequence[str | None], samples: Samples) -> DatasetFiles:
        if self._words != self.catalog.names:  # the true names, from which a reader restores the spaces
            lines = [" ".join(name.split()) + "\n" for name in self.catalog.names]
            yield "classes.txt", ["".join(lines).encode(errors="replace")]

    def as_written(self, obj: Object, size: Size) -> Object:
        return Object(obj.category, obj.box, corners=four_corners_of(obj))

    def _lost_traits(self, obj: Object) -> Iterable[str]:
        held = {"oriented box", "difficulty", "crowd flag"}
        if four_corners_of(obj):
            held.add("polygons")
        return traits_except(obj, held)


def _corner_fields(obj: Object) -> str:
    return " ".join(decimal(value, 6) for value in four_corners_of(obj) or obj.box.corners)


class DotaResultsWriter(DotaWriter):
    """Adds a file `Task1_CLASS.txt` for each class, since only those have room for the scores."""

    def results_files(self, samples: Samples) -> DatasetFiles:
        by_class: list[list[tuple[str, Object]]] = [[] for _ in self._words]
        for image_name, _, annotation in samples(None):
            for obj in annotation.objects:
                by_class[obj.category].append((image_name, obj))
        by_word = defaultdict[str, list[tuple[str, Object]]](list)  # two classes may have one name
        for word, results in zip(self._words, by_class, strict=True):
            by_word[word] += results
        for word in sorted(by_word):
            spelled = _NOT_IN_FILE_NAMES.sub(lambda letter: quote(letter[0], safe=""), word)
            yield f"Task1_{spelled}.txt", [_result_row(image_name, obj) for image_name, obj in by_word[word]]

    def _lost_traits(self, obj: Object) -> Iterable[str]:
        if obj.extra.keys() == {"score"}:
            obj = obj._replace(extra={})
        return super()._lost_traits(obj)


def _result_row(image_name: str, obj: Object) -> bytes:
    row = f"{stem_of(image_name)} {decimal(score_of(obj), 6)} {_corner_fields(obj)}\n"
    return row.encode(errors="replace")
