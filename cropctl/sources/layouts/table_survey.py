"""Tells from a file's start whether it is a table of a download's images, and which column names them."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from cropctl.core.names import extension_of
from cropctl.core.types import Record
from cropctl.core.vocabulary import IMAGE_COLUMNS
from cropctl.errors import PipelineError

TABLE_EXTENSIONS = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".parquet")
ROW_OF_NUMBERS = re.compile(r"[-\d.]+([\s,]+[-\d.]+){3,}[\s,]*")  # enough of them for a box

_READ_WHOLE = (".json", ".parquet")
_HEAD_BYTES = 64 << 10
_HEAD_LINES = 1000
_ROWS_TO_JUDGE_BY = 100


class TableSurvey(NamedTuple):
    """The first rows of a table of the images."""

    path: str
    columns: Sequence[str]
    image: str  # the column that names them
    rows: Sequence[Record]
    images_named: set[str]  # in the part that was read
    image_count: float  # in the whole file, by estimate
    names_folders: bool = False  # of images, and not the images themselves


def survey_table(
    path: str, size: int, head_of: Callable[[str, int], bytes], has_image: Callable[[str], bool]
) -> TableSurvey | None:
    """Returns None if no column names an image. `head_of` reads so many bytes of a file."""
    is_whole = size <= _HEAD_BYTES or extension_of(path) in _READ_WHOLE
    data = head_of(path, size if is_whole else _HEAD_BYTES)
    if not is_whole:
        *whole_lines, _ = data.split(b"\n", _HEAD_LINES)
        data = b"".join(line + b"\n" for line in whole_lines)
    has_column_of_images = False
    for columns, rows in _parsed(data, path):
        if survey := _surveyed(path, columns, rows, has_image):
            return survey._replace(image_count=survey.image_count * size / len(data))
        has_column_of_images |= bool(_named_for_images(columns))
    if has_column_of_images and not is_whole:  # only a part of the images may have been downloaded
        for columns, rows in _parsed(head_of(path, size), path):
            if survey := _surveyed(path, _named_for_images(columns), rows, has_image, len(rows)):
                return survey._replace(columns=columns)
    return None


def _parsed(data: bytes, path: str) -> Iterator[tuple[Sequence[str], list[Record]]]:
    """Yields the columns and the rows under each header that the file may have, the likeliest first."""
    from cropctl.labels.table_files import FIRST_COLUMN, read_table

    headers: list[Sequence[str]] = [()]
    if extension_of(path) in (".csv", ".tsv", ".txt"):
        headers = [(FIRST_COLUMN,), (), IMAGE_COLUMNS]
        # A table in another encoding must still be found, so that its reader can say what is wrong.
        data = data.replace(b"\0", b"").decode(errors="ignore").encode()
    for wanted in headers:
        rows = []
        with suppress(PipelineError):  # likewise, the rows before a fault count
            table = read_table(data, path, wanted)
            with suppress(PipelineError):
                for _, record in table.records:
                    rows.append(record)
            yield table.columns, rows


def _surveyed(
    path: str,
    columns: Sequence[str],
    rows: Sequence[Record],
    has_image: Callable[[str], bool],
    rows_to_judge_by: int = _ROWS_TO_JUDGE_BY,
) -> TableSurvey | None:
    from cropctl.labels.table_files import FIRST_COLUMN

    def images_in(column: str, some_rows: Sequence[Record]) -> set[str]:
        cells = {_image_in(row.get(column)) for row in some_rows}
        return {cell for cell in cells if cell and has_image(cell)}

    is_list = list(columns) in ([FIRST_COLUMN], [FIRST_COLUMN, "column 2"])
    if is_list:
        # A first line that names no image is a header, or the start of some note.
        candidates = [FIRST_COLUMN] if images_in(FIRST_COLUMN, rows[:1]) else []
    else:
        candidates = [*_named_for_images(columns), *columns]
    best = None
    most = 0
    for column in dict.fromkeys(candidates):
        images = images_in(column, rows[:rows_to_judge_by])
        # Any column of counts would fit images that are only numbered.
        is_by_chance = all(map(str.isdecimal, images)) and not (is_list or _named_for_images([column]))
        if len(images) > most and not is_by_chance:
            best = column
            most = len(images)
    if not best:
        return None
    if any(ROW_OF_NUMBERS.fullmatch(str(row.get(best))) for row in rows[:rows_to_judge_by]):
        return None  # each image's name is followed by lines of boxes
    images = images_in(best, rows)
    return TableSurvey(path, columns, best, rows[:_ROWS_TO_JUDGE_BY], images, len(images))


def _image_in(cell: object) -> str:
    if not isinstance(cell, str | int):
        return ""
    text = str(cell).strip()
    name, _, _ = text.rpartition("_")
    is_with_class = extension_of(name) in (".jpg", ".png")  # as Kaggle's `a.jpg_3`
    return name if is_with_class and "." not in text[len(name) :] else text


def _named_for_images(columns: Sequence[str]) -> list[str]:
    from cropctl.labels.table_files import columns_named

    named = columns_named(IMAGE_COLUMNS, columns)
    for column in columns:
        name = column.lower()
        is_of_class = "class" in name or "label" in name or "categor" in name
        if name.startswith(("image", "img", "photo")) or (name.endswith("id") and not is_of_class):
            named.append(column)
    return named
