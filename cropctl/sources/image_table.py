"""`input.table`: a row for each image, with its class, caption and split.

`read_table` reads the file into records, `Columns` makes a `Row` of a record, and `ImageTable` matches the
rows with the images. Parquet files of images use `Columns` too.
"""

import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from cropctl.config.key_types import SplitGroups
from cropctl.config.keys import Config, TableConfig
from cropctl.core import quick_json
from cropctl.core.names import extension_of
from cropctl.core.table import Table
from cropctl.core.types import Record
from cropctl.errors import InputError, PipelineError, suggest
from cropctl.labels.csv_rows import CsvFile, column_key, repeated_column
from cropctl.labels.text import class_name, decode, show
from cropctl.sources.inputs import JobFile
from cropctl.sources.name_patterns import LabelMatcher
from cropctl.sources.search import Omissions, Search
from cropctl.sources.source import Row, Source, bad_input

_DEFAULT_COLUMNS = {"image": "file_name", "class": "label", "caption": "text", "split": "split"}
_WORKBOOK_SIGNATURES = (b"PK\3\4", b"\xd0\xcf\x11\xe0")  # of .xlsx and any other zip, and of .xls
_MOST_COLUMNS_SHOWN = 12
_WHOLE_FLOAT = re.compile(r"(-?\d+)\.0+")  # pandas writes whole numbers so, in a column that has a gap
# `numpy.savetxt` writes 2 as `2.000e+00`. The sign is required, since `2E10` may be the name of a well.
_SCIENTIFIC = re.compile(r"-?\d(\.\d+)?[eE]\+0\d")


# --- Files. A new format takes one function, and a line in `_READERS` ---


class TableFile(NamedTuple):
    """A table as its file has it."""

    columns: Sequence[str]
    records: Iterable[tuple[int, Record]]  # each with its line, or in Parquet its row from 1
    class_names: Mapping[str, Sequence[str]] = {}  # of the columns that hold ids


def read_table(data: bytes, where: str, wanted: Collection[str]) -> TableFile:
    """Parses a table, or raises a `PipelineError` that names the line.

    `wanted` are the columns by which a CSV file's header is known.
    """
    if data.startswith(_WORKBOOK_SIGNATURES):
        raise PipelineError(f"{where} is a workbook or an archive", "save the sheet as CSV, in UTF-8")
    read = _READERS.get(extension_of(where), _read_csv)
    return read(data, where, wanted)


def _read_csv(data: bytes, where: str, wanted: Collection[str]) -> TableFile:
    """Keeps every cell as text, so that 007 is not 7."""
    file = CsvFile(data, where, wanted)
    header = file.header
    if repeated := repeated_column(header.names):
        raise PipelineError(
            f"{where}:{header.line}: the column `{repeated}` comes twice", "remove or rename one"
        )
    # A column may have no title, as pandas' index has none.
    names = [title or f"column {number}" for number, title in enumerate(header.names, 1)]

    def records() -> Iterator[tuple[int, Record]]:
        for line, cells in file.rows(keep_spaces=True):
            surplus_cells = cells[len(names) :]
            if any(map(str.strip, surplus_cells)):
                raise PipelineError(
                    f"{where}:{line}: the header has {len(names)} columns and this row has {len(cells)}",
                    f"put a cell that holds {header.delimiter!r} in quotes",
                )
            record = {}
            for name, title, cell in zip(names, header.names, cells, strict=False):
                if title or cell:
                    record[name] = cell
            yield line, record

    return TableFile(names, records())


def _read_json_lines(data: bytes, where: str, wanted: Collection[str]) -> TableFile:
    try:
        lines = io.StringIO(decode(data, where), newline="")  # `splitlines` would cut a caption at U+2028
    except InputError as error:
        raise PipelineError.from_error(error) from None
    records = []
    columns: Record = {}  # its keys are the columns, in the order in which they first occur
    for number, line in enumerate(lines, 1):
        if line.strip():
            record = _json_record(line, f"{where}:{number}")
            records.append((number, record))
            columns.update(record)
    return TableFile(list(columns), records)


def _json_record(line: str, where: str) -> Record:
    try:
        record = quick_json.decode(line.encode())
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise PipelineError(
            f"{where}: {show(line.strip())} is not a JSON object",
            'write each image\'s on a line of its own, as {"file_name": "a.jpg", "text": "A cat"}',
        )
    return record


def _read_parquet(data: bytes, where: str, wanted: Collection[str]) -> TableFile:
    from cropctl.dataset.formats.foreign_parquet import ForeignParquet

    try:
        file = ForeignParquet(io.BytesIO(data), where)
        return TableFile(file.plain_columns, list(enumerate(file.records(), 1)), file.class_names)
    except InputError as error:
        raise PipelineError.from_error(error, prefix=f"{where} ") from None


_READERS: dict[str, Callable[[bytes, str, Collection[str]], TableFile]] = {
    ".jsonl": _read_json_lines,
    ".ndjson": _read_json_lines,
    ".json": _read_json_lines,
    ".parquet": _read_parquet,
}


# --- Which column is which ---


class Columns(NamedTuple):
    """The columns that cropctl reads, as the table spells them. `find_columns` makes one.

    A bad cell raises a `ValueError`, to which the caller adds the file and the line.
    """

    by_key: Mapping[str, str]  # by the keys of `input.table`, and `group`
    class_names: Sequence[str] | None  # if the column of classes holds their ids

    def row_of(self, record: Record) -> Row:
        caption = self._value_in(record, "caption")
        consumed = [self.by_key.get(key) for key in ("image", "class", "caption")]
        return Row(
            class_name=self._class_in(record),
            caption=None if caption is None else str(caption),
            split=self._name_in(record, "split"),
            group=self._name_in(record, "group"),
            columns={name: value for name, value in record.items() if name not in consumed},
        )

    def text_in(self, record: Record, key: str) -> str | None:
        """Returns a cell as text, or None if it is empty."""
        value = self._value_in(record, key)
        if value is None:
            return None
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return str(value).strip() or None

    def _value_in(self, record: Record, key: str) -> Any:
        if key not in self.by_key:
            return None
        column = self.by_key[key]
        value = record.get(column)
        if isinstance(value, list | dict):
            raise InputError(
                f"`{column}` holds {show(value)}, but an image has one {key}",
                "keep one value, or name another column",
            )
        is_nan = value != value
        return None if is_nan else value

    def _name_in(self, record: Record, key: str) -> str | None:
        """Returns one spelling for all the cells that mean the same, or a group would be torn apart."""
        text = self.text_in(record, key)
        if not text:
            return None
        if _SCIENTIFIC.fullmatch(text) and float(text).is_integer():
            return str(int(float(text)))
        if whole_number := _WHOLE_FLOAT.fullmatch(text):
            text = whole_number[1]
        return class_name(text)

    def _class_in(self, record: Record) -> str | None:
        text = self._name_in(record, "class")
        if not text or self.class_names is None:
            return text
        class_id = int(text)
        if class_id == -1:  # `datasets` marks a test set so
            return None
        if not 0 <= class_id < len(self.class_names):
            raise InputError(
                f"its class is {class_id}, but the file names {len(self.class_names)}", "correct it"
            )
        return self.class_names[class_id]


def wanted_columns(config: Config) -> dict[str, str | None]:
    """Returns the name that the pipeline gives each column, or None for the default.

    A column is left out if the pipeline takes its values from elsewhere. It then travels as any other.
    """
    table = config.input.table or TableConfig()
    wanted = {"image": table.image, "split": table.split}
    has_classes_from_paths = config.input.classes and not config.input.class_names
    if not (has_classes_from_paths or config.input.ignores("classes")):
        wanted["class"] = table.class_
    if not config.input.captions:
        wanted["caption"] = table.caption
    split_by = config.output.split_by
    if isinstance(split_by, SplitGroups) and split_by.column:
        wanted["group"] = split_by.column
    return wanted


def find_columns(
    wanted: Mapping[str, str | None],
    columns: Sequence[str],
    class_names: Mapping[str, Sequence[str]],
    where: str,
) -> Columns:
    """Finds the `wanted` among a table's columns. One that the pipeline names must be there."""
    by_key = {}
    for key, chosen_name in wanted.items():
        name = chosen_name or _DEFAULT_COLUMNS[key]
        if name in columns:
            by_key[key] = name
            continue
        alike = [column for column in columns if column_key(column) == column_key(name)]
        if len(alike) > 1:
            raise PipelineError(f"{where} has both the columns `{alike[0]}` and `{alike[1]}`", "rename one")
        if alike:
            by_key[key] = alike[0]
        elif chosen_name:
            raise PipelineError(f"{where} has no column `{chosen_name}`", suggest(chosen_name, columns))
    return Columns(by_key, class_names.get(by_key.get("class", "")))


# --- Which row is whose ---


class _NumberedRow(NamedTuple):
    line: int
    row: Row


class ImageTable:
    """A table, read and matched with the sources. A fault of the table itself raises a `PipelineError`."""

    def __init__(self, search: Search, file: JobFile, sources: Table[Source]) -> None:
        self._search = search
        self._file = file
        self._sources = sources
        wanted = wanted_columns(search.config)
        header_names = [name or _DEFAULT_COLUMNS[key] for key, name in wanted.items()]
        table = read_table(file.read(), file.where, header_names)
        table = _without_ignored_columns(table, search.omissions)
        columns = find_columns(wanted, table.columns, table.class_names, file.where)
        self.class_names = columns.class_names  # in id order, if the table names its ids
        self._rows = self._read_rows(table, columns)  # by the image, as the table names it
        self._name_by_origin, self._names_without_image = self._match_names()

    def listed_sources(self) -> Table[Source]:
        """Returns the sources that the table lists, each with its row."""
        listed = Table[Source]()
        for source in self._sources.values():
            name = self._name_by_origin.get(source.origin)
            if name:
                listed[source.key] = source._replace(row=_merged(source.row, self._rows[name].row))
            elif source.is_container:  # it could not be read, and must still fail
                listed[source.key] = source
            else:
                self._search.findings.ignore("images that the table does not list")
        return listed

    def missing_images(self) -> Iterator[Source]:
        """Yields a source that fails for each row whose image is not there."""
        folder = self._search.inputs.roots["images"].label or "the images"
        for name in self._names_without_image:
            where = f"{self._file.entry.name}:{self._rows[name].line}"
            yield bad_input(name, name, f"{where}: {name} is not in {folder}; add it, or remove the row")

    def _read_rows(self, table: TableFile, columns: Columns) -> dict[str, _NumberedRow]:
        where = self._file.where
        if "image" not in columns.by_key:
            shown_columns = ", ".join(table.columns[:_MOST_COLUMNS_SHOWN]) or "none"
            raise PipelineError(
                f"{where} has no column `file_name`, but {shown_columns}",
                "name that of the images, as in `table: {path: FILE, image: id}` (--image-column)",
            )
        rows: dict[str, _NumberedRow] = {}
        for line, record in table.records:
            try:
                image = columns.text_in(record, "image")
                row = columns.row_of(record)
            except ValueError as error:
                raise PipelineError.from_error(error, prefix=f"{where}:{line}: ") from None
            if not image:
                raise PipelineError(
                    f"{where}:{line}: `{columns.by_key['image']}` is empty", "fill it in, or remove the row"
                )
            earlier = rows.get(image)
            if not earlier:
                rows[image] = _NumberedRow(line, row)
            elif earlier.row == row:
                self._search.findings.ignore("repeated rows of the table")
            else:
                raise PipelineError(
                    f"{where}:{line}: {image} has another row, on line {earlier.line}",
                    "keep one for each image",
                )
        if not rows:
            raise PipelineError(f"{where} lists no image", "add a row for each")
        return rows

    def _match_names(self) -> tuple[dict[str, str], list[str]]:
        """Returns the table's name for each image that it lists, and its names that fit no image."""
        images = dict.fromkeys(source.origin for source in self._sources.values())
        if self._rows.keys() <= images.keys():  # far quicker than what follows
            return {name: name for name in self._rows}, []
        match = LabelMatcher(self._search.config)
        matches = match(self._rows, images, self._search.inputs.images.folder.location)
        if not matches.names:
            raise PipelineError(
                f"{self._file.where} lists none of the images: it has {matches.unmatched[0]}, and they are "
                f"named like {next(iter(images))}",
                "check the images' path, and the column that is read (--image-column)",
            )
        return matches.names, matches.unmatched


def _without_ignored_columns(table: TableFile, omissions: Omissions) -> TableFile:
    kept = [name for name in table.columns if omissions.keeps_column(name)]
    ignored = set(table.columns).difference(kept)
    if not ignored:
        return table

    def records() -> Iterator[tuple[int, Record]]:
        for line, record in table.records:
            yield line, {name: value for name, value in record.items() if name not in ignored}

    return table._replace(columns=kept, records=records())


def _merged(earlier: Row, of_table: Row) -> Row:
    """Keeps what an earlier run or a Parquet file has said of an image, where the table is silent."""
    return Row(
        class_name=of_table.class_name or earlier.class_name,
        caption=earlier.caption if of_table.caption is None else of_table.caption,
        split=of_table.split or earlier.split,
        group=of_table.group,
        columns={**earlier.columns, **of_table.columns},
    )
