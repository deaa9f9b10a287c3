"""Reads a table with a row of scores for each tile, and finds the tile that each row names."""

import math
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cropctl.core.names import normalised, stem_of
from cropctl.core.table import Table
from cropctl.core.types import Record
from cropctl.core.vocabulary import IMAGE_COLUMNS, is_missing_value
from cropctl.errors import PipelineError
from cropctl.labels.table_files import TableFile, columns_named, read_table
from cropctl.labels.text import show
from cropctl.sources.companions import UNUSED_PREDICTIONS
from cropctl.sources.inputs import JobFile
from cropctl.sources.search import Search

_KEY_COLUMNS = ("key", "tile", *IMAGE_COLUMNS)  # the surest first
# What pandas and R call the numbers of the rows. `read_table` names a first column that has no title.
_INDEX_COLUMN = re.compile(r"column 1|Unnamed: \d+(\.\d+)?|index|level_0|__index_level_\d+__")
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_LARGEST_SCORE = float(np.finfo(np.float32).max)
_SHARED = ""  # in place of a key, under a name that several tiles have


class TileNames:
    """Finds a tile by its key, or by any path to its file."""

    def __init__(self) -> None:
        self._by_stem = Table[str]()
        self._by_base_name = Table[str]()

    def add(self, key: str, stems: Sequence[str]) -> None:
        for stem in map(normalised, stems):
            if stem == normalised(key) or self._by_stem.get(stem) is None:
                self._by_stem[stem] = key
        base_name = normalised(key).rpartition("/")[2]
        self._by_base_name[base_name] = key if self._by_base_name.get(base_name) is None else _SHARED

    def find(self, name: str) -> str | None:
        """Returns the tile's key, `_SHARED` if the name fits several, or None."""
        name = normalised(name.strip())
        paths = [name, stem_of(name), stem_of(stem_of(name))]  # as in `KEY.png.npy`
        for path in paths:
            for tail in _tails(path):
                if key := self._by_stem.get(tail):
                    return key
        for path in paths:
            if (key := self._by_base_name.get(path)) is not None:
                return key
        return None


def _tails(path: str) -> Iterator[str]:
    """Yields the path, and then the path with ever fewer of its folders."""
    yield path
    parts = path.replace("\\", "/").split("/")
    for start in range(len(parts)):
        yield "/".join(parts[start:])


class _ScoreRow(NamedTuple):
    place: str  # the file and the line
    scores: tuple[float | None, ...]  # None for an empty cell


class ScoreTable:
    """The scores of each tile, from one table or from several with the same columns."""

    def __init__(self, search: Search, files: Sequence[JobFile], tiles: TileNames) -> None:
        self.columns: list[str] = []  # of the scores
        self._search = search
        self._tiles = tiles
        self._rows = Table[_ScoreRow]()  # by the tile's key
        self.first_stray = ""  # what the first row that fits no tile calls it
        for file in files:
            self._read(file)

    def __bool__(self) -> bool:
        return bool(self._rows)

    def scores_of(self, key: str) -> list[float] | None:
        row = self._rows.get(key)
        if not row:
            return None
        return [math.nan if score is None else score for score in row.scores]

    def _read(self, file: JobFile) -> None:
        data = file.read()
        table = read_table(data, file.where, _KEY_COLUMNS)
        if not columns_named(_KEY_COLUMNS, table.columns):  # the header of the keys may be empty
            table = read_table(data, file.where, [""])
        key_column = _key_column(table, file.where)
        self._take_columns(table, key_column, file.where)
        parser = _ScoreParser()
        shown_file = self._search.inputs.roots["predictions"].show(file.entry.name)
        for number, record in table.records:
            place = f"{file.where}{table.before_number}{number}"
            name = str(record.get(key_column, ""))
            key = self._tiles.find(name)
            if key == _SHARED:
                raise PipelineError(
                    f"{place}: tiles in several folders are named {show(name)}",
                    "give each tile's key with its folders",
                )
            if key:
                self._add(key, _ScoreRow(place, parser.scores_in(record, self.columns, place)))
            else:
                self.first_stray = self.first_stray or show(name)
                self._search.findings.warn(
                    UNUSED_PREDICTIONS, f"{show(name)} in {shown_file}{table.before_number}{number}"
                )
        parser.check_decimal_marks()

    def _take_columns(self, table: TableFile, key_column: str, where: str) -> None:
        columns = []
        for position, column in enumerate(table.columns, 1):
            if column == key_column or _INDEX_COLUMN.fullmatch(column):
                continue
            if column == f"column {position}":
                self._search.findings.ignore("columns without a title")
            elif self._search.omissions.keeps_column(column):
                columns.append(column)
        if not columns:
            raise PipelineError(f"{where} has no column of scores", f"add one beside `{key_column}`")
        if self.columns and set(columns) != set(self.columns):
            raise PipelineError(
                f"{where} has the scores {', '.join(columns)}, but an earlier table has "
                f"{', '.join(self.columns)}",
                "give all the tables the same columns",
            )
        self.columns = self.columns or columns

    def _add(self, key: str, row: _ScoreRow) -> None:
        earlier = self._rows.get(key)
        if not earlier:
            self._rows[key] = row
        elif earlier.scores == row.scores:
            self._search.findings.ignore("repeated rows")
        else:
            raise PipelineError(
                f"{row.place}: the tile {key} has other scores in {earlier.place}",
                "keep one row for each tile",
            )


def _key_column(table: TableFile, where: str) -> str:
    if named := columns_named(_KEY_COLUMNS, table.columns):
        return named[0]
    for column in table.columns:
        if _INDEX_COLUMN.fullmatch(column):  # the keys were the index of a data frame
            return column
    raise PipelineError(
        f"{where} has no column `key`", "start it with a header such as `key,tumor`, and a row for each tile"
    )


class _ScoreParser:
    """Reads the numbers of one file, which a spreadsheet may have saved with decimal commas or as percent."""

    def __init__(self) -> None:
        # The first cell of each kind, for messages
        self._with_point = ""
        self._with_comma = ""
        self._in_doubt = ""  # such as 1,234

    def scores_in(self, record: Record, columns: Sequence[str], place: str) -> tuple[float | None, ...]:
        scores = []
        for column in columns:
            if column not in record:
                raise PipelineError(f"{place}: the row has no `{column}`", "give it a cell for each column")
            cell = record[column]
            try:
                scores.append(self._parse(cell, place))
            except (TypeError, ValueError, OverflowError):
                raise PipelineError(
                    f"{place}: `{column}` is {show(cell)}, which is not a number that float32 holds",
                    f"correct it, or leave the column out with --ignore {shlex.quote(column)}",
                ) from None
        return tuple(scores)

    def _parse(self, cell: Any, place: str) -> float | None:
        if cell is None:
            return None
        score = self._parse_text(cell.strip(), place) if isinstance(cell, str) else float(cell)
        if math.isfinite(score) and abs(score) > _LARGEST_SCORE:
            raise OverflowError
        return None if math.isnan(score) else score

    def _parse_text(self, text: str, place: str) -> float:
        if not text or is_missing_value(text):
            return math.nan
        number = text.removesuffix("%").rstrip().replace("\u2212", "-")
        if "." in number:
            self._with_point = self._with_point or f"{show(text)} in {place}"
        elif _THOUSANDS_OR_DECIMALS.fullmatch(number):
            self._in_doubt = self._in_doubt or f"{show(text)} in {place}"
        elif "," in number:
            self._with_comma = self._with_comma or f"{show(text)} in {place}"
        score = float(number.replace(",", "."))
        return score / 100 if text.endswith("%") else score

    def check_decimal_marks(self) -> None:
        """Raises an error unless the file as a whole shows what its commas mean."""
        remedy = "write decimals with a point, and no separator of thousands"
        if self._with_comma and self._with_point:
            raise PipelineError(f"{self._with_comma} has a comma, but {self._with_point} a point", remedy)
        if self._in_doubt and not self._with_comma:
            raise PipelineError(f"the comma of {self._in_doubt} may mark decimals or thousands", remedy)
