"""Parquet files that other tools wrote, such as those of the Hugging Face Hub."""

import json
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import repeat
from typing import Any, BinaryIO
from weakref import WeakKeyDictionary

from pydantic_core import to_jsonable_python

from cropctl.core import extras
from cropctl.core.limits import MAX_NESTING, TOO_DEEP, most_parquet_rows, most_unpacked_bytes
from cropctl.core.types import Record
from cropctl.errors import CropctlError, InputError
from cropctl.storage.folder import Folder
from cropctl.storage.streams import TemporaryBytes

_ROWS_AT_ONCE = 64
_READ_BYTES = 4 << 20
_FAILED_REQUEST = re.compile(r"alloc of size (\d+) failed")

Span = tuple[int, int] | None  # a cell's offset and length, once it is unpacked; None for an empty one


class ForeignParquet:
    """An open file. Its `InputError`s are worded to follow the file's name."""

    def __init__(self, file: BinaryIO, where: str) -> None:
        extras.require("parquet", f"reading {where}")
        import pyarrow.parquet as pq

        file_size = file.seek(0, 2)
        self._limit = most_unpacked_bytes(file_size)
        with _naming_damage(self._limit):
            # With a buffer, a column is read page by page, and not a row group at a time.
            self._file = pq.ParquetFile(
                file, buffer_size=_READ_BYTES, pre_buffer=False, page_checksum_verification=True
            )
            footer = self._file.metadata
            fields = self._file.schema_arrow
            groups = [footer.row_group(n) for n in range(footer.num_row_groups)]
            _check_fields(fields)
        self._row_count = sum(group.num_rows for group in groups)
        if self._row_count > most_parquet_rows(file_size):
            raise InputError(
                f"has {self._row_count:,} rows, past the limit of {most_parquet_rows(file_size):,} for a "
                "file of its size",
                "if that is right, write it again without compression",
            )
        self._check_unpacked(sum(group.total_byte_size for group in groups))

        self.file_columns: dict[str, str] = {}  # such as images, each with the path of its bytes
        self.plain_columns: list[str] = []
        self.unread_columns: list[str] = []
        for field in fields:
            if path := _path_of_bytes(field):
                self.file_columns[field.name] = path
            elif _holds_bytes(field.type):
                self.unread_columns.append(field.name)
            else:
                self.plain_columns.append(field.name)
        self.class_names = _class_names(fields.metadata or {})

    def keep_columns(self, is_kept: Callable[[str], bool]) -> None:
        """Forgets the other columns, so that they are not read."""
        self.file_columns = {name: path for name, path in self.file_columns.items() if is_kept(name)}
        self.plain_columns = [name for name in self.plain_columns if is_kept(name)]
        self.unread_columns = [name for name in self.unread_columns if is_kept(name)]
        self.class_names = {name: names for name, names in self.class_names.items() if is_kept(name)}

    def records(self) -> Iterator[Record]:
        """Yields each row's plain columns, as JSON would hold them: a date is text."""
        if not self.plain_columns:
            for _ in range(self._row_count):
                yield {}
            return
        for rows in self._batches(self.plain_columns, self.plain_columns):
            yield from to_jsonable_python(rows, inf_nan_mode="null", fallback=str)

    def paths(self, column: str) -> Iterator[str | None]:
        """Yields the name that each file in a column once had, if that is recorded."""
        inner_fields = _inner_fields(self._file.schema_arrow.field(column).type)
        if not any(field.name == "path" and _is_text(field.type) for field in inner_fields):
            return repeat(None, self._row_count)
        return (cell["path"] if cell else None for cell in self._cells(column, f"{column}.path"))

    def unpack(self, column: str, into: TemporaryBytes) -> list[Span]:
        """Appends the files in a column to `into`, and returns where each lies there."""
        spans: list[Span] = []
        for cell in self._cells(column, self.file_columns[column]):
            data = cell["bytes"] if isinstance(cell, dict) else cell
            if data is None:
                spans.append(None)
            else:
                offset = into.append(data)
                spans.append((offset, len(data)))
        return spans

    def _cells(self, column: str, path: str) -> Iterator[Any]:
        for rows in self._batches([column], [path]):
            for row in rows:
                yield row[column]

    def _batches(self, columns: Sequence[str], paths: Sequence[str]) -> Iterator[list[Record]]:
        """Yields the rows of these columns as Python's values. `paths` are the parts of them to read.

        Every column gives the number of rows that the footer states, or else an error.
        """
        rows_read = 0
        bytes_read = 0
        with _naming_damage(self._limit):
            # With no thread of pyarrow's, the workers can still be forked.
            for batch in self._file.iter_batches(_ROWS_AT_ONCE, columns=paths, use_threads=False):
                rows_read += batch.num_rows
                bytes_read += sum(_unpacked_size(column) for column in batch.columns)
                self._check_unpacked(bytes_read)  # the footer counts a repeated value only once
                if rows_read > self._row_count:
                    break
                yield _rows_of(batch.select(columns))  # the path `a.b` may fit two columns
        if rows_read != self._row_count:
            raise _damage_error(f"a column does not have the {self._row_count:,} rows that the footer states")

    def _check_unpacked(self, size: int) -> None:
        if size > self._limit:
            raise InputError(
                f"unpacks to more than {self._limit:,} bytes, the limit for a file of its size",
                "if that is right, write it again without compression",
            )


class UnpackedCells:
    """The files in the Parquet of one folder. Parquet cannot give one cell alone, so each is read once."""

    def __init__(self) -> None:
        self.store = TemporaryBytes()
        self._lock = threading.Lock()
        self._spans: dict[tuple[str, str], list[Span]] = {}  # by file and column

    def spans(self, folder: Folder, name: str, column: str) -> list[Span]:
        """Returns where each cell of a column lies in `store`."""
        with self._lock:
            if (name, column) not in self._spans:
                self._unpack(folder, name)
        return self._spans[name, column]

    def _unpack(self, folder: Folder, name: str) -> None:
        """Unpacks all of a file's columns at once, since each opening reads the description of them all."""
        with folder.open(name) as file:
            parquet = ForeignParquet(file, folder.describe(name))
            for column in parquet.file_columns:
                if (name, column) not in self._spans:
                    self._spans[name, column] = parquet.unpack(column, self.store)


_cells: WeakKeyDictionary[Folder, UnpackedCells] = WeakKeyDictionary()  # each job opens its own folder


def cells_of(folder: Folder) -> UnpackedCells:
    if cells := _cells.get(folder):
        return cells
    return _cells.setdefault(folder, UnpackedCells())  # another thread may have been first


def read_cell(folder: Folder, slot: Record) -> bytes:
    """Returns the file in the cell that a slot names."""
    cells = cells_of(folder)
    with suppress(LookupError):
        span = cells.spans(folder, slot["file"], slot["column"])[slot["row"]]
        if span:
            return cells.store.read(*span)
    raise InputError("changed during the run", "run again")


@contextmanager
def _naming_damage(most_bytes: int) -> Iterator[None]:
    """A context for calls to pyarrow, which raises a plain `ValueError` for a name that is not UTF-8."""
    import pyarrow as pa

    try:
        yield
    except MemoryError as error:
        # pyarrow reserves whatever a page's header asks for, before it finds that the page has far less.
        request = _FAILED_REQUEST.search(str(error))
        if request and int(request[1]) > most_bytes:
            raise _damage_error(f"a part of it claims {int(request[1]):,} bytes") from None
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        if isinstance(error, CropctlError) or getattr(error, "errno", None):
            raise
        raise _damage_error(str(error).strip()[:120]) from None


def _damage_error(cause: str) -> InputError:
    return InputError(f"is not Parquet, or is damaged ({cause})", "fetch it again")


def _unpacked_size(column: Any) -> int:
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):  # each batch comes with the whole dictionary
        column = column.dictionary_decode()
    return int(column.nbytes)


def _rows_of(batch: Any) -> list[Record]:
    names = batch.schema.names
    columns = []
    for name, column in zip(names, batch.columns, strict=True):
        try:
            columns.append(column.to_pylist())
        except (ValueError, OverflowError) as error:  # such as a date after the year 9999
            raise InputError(
                f"has a value in the column {name!r} that cannot be read ({str(error)[:120]})",
                "correct it, or remove the column",
            ) from None
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _check_fields(fields: Iterable[Any], depth: int = 1) -> None:
    """Refuses fields that share a name or nest too deep. pyarrow decodes a name only when it is asked for."""
    if depth > MAX_NESTING:
        raise InputError(TOO_DEEP)
    names = set()
    for field in fields:
        if field.name in names:
            raise InputError(f"has two columns named {field.name!r}", "remove or rename one")
        names.add(field.name)
        if field.type.num_fields:
            _check_fields(_inner_fields(field.type), depth + 1)


def _inner_fields(arrow_type: Any) -> list[Any]:
    return [arrow_type.field(n) for n in range(arrow_type.num_fields)]


def _is_text(arrow_type: Any) -> bool:
    return not arrow_type.num_fields and "string" in str(arrow_type)


def _is_bytes(arrow_type: Any) -> bool:
    return not arrow_type.num_fields and "binary" in str(arrow_type)


def _holds_bytes(arrow_type: Any) -> bool:
    return _is_bytes(arrow_type) or any(_holds_bytes(field.type) for field in _inner_fields(arrow_type))


def _path_of_bytes(field: Any) -> str | None:
    """Returns where a column has a file's bytes: in itself, or in a struct as `datasets` writes one."""
    if any(inner.name == "bytes" and _is_bytes(inner.type) for inner in _inner_fields(field.type)):
        return f"{field.name}.bytes"
    return field.name if _is_bytes(field.type) else None


def _inner_class_names(feature: Any) -> list[str]:
    """Returns the names of the first `ClassLabel` in a feature, however it spells its lists."""
    if isinstance(feature, dict):
        if feature.get("_type") == "ClassLabel":
            return [str(name) for name in feature["names"]]
        # The objects' class may not be their only `ClassLabel`.
        feature = [feature[name] for name in sorted(feature, key=lambda name: not name.startswith("categor"))]
    if isinstance(feature, list):
        for inner in feature:
            if names := _inner_class_names(inner):
                return names
    return []


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, Sequence[str]]:
    """Returns the names of each `ClassLabel` column, from what `datasets` notes in the schema."""
    names_by_column: dict[str, Sequence[str]] = {}
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        for column, feature in features.items():
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
                names_by_column[column] = [str(name) for name in feature["names"]]
            elif column == "objects" and (names := _inner_class_names(feature)):
                names_by_column[column] = names
    except (LookupError, ValueError, TypeError, AttributeError, RecursionError):
        return {}
    return names_by_column
