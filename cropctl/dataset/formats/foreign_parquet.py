"""Parquet files that other tools wrote, such as those of the Hugging Face Hub."""

import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO
from weakref import WeakKeyDictionary

from pydantic_core import to_jsonable_python

from cropctl.core import extras
from cropctl.core.limits import most_unpacked_bytes
from cropctl.core.temporary_bytes import TemporaryBytes
from cropctl.core.types import Record
from cropctl.errors import CropctlError, InputError
from cropctl.storage.folder import Folder

_ROWS_AT_ONCE = 64
_READ_BYTES = 4 << 20

Span = tuple[int, int] | None  # a cell's offset and length, once it is unpacked; None for an empty one


class ForeignParquet:
    """An open file. Its `InputError`s are worded to follow the file's name."""

    def __init__(self, file: BinaryIO, where: str) -> None:
        extras.require("parquet", f"reading {where}")
        import pyarrow.parquet as pq

        self._limit = most_unpacked_bytes(file.seek(0, 2))
        with _naming_damage():
            # With a buffer, a column is read page by page, and not a row group at a time.
            self._file = pq.ParquetFile(
                file, buffer_size=_READ_BYTES, pre_buffer=False, page_checksum_verification=True
            )
        footer, fields = self._file.metadata, self._file.schema_arrow
        self._check_unpacked(sum(footer.row_group(n).total_byte_size for n in range(footer.num_row_groups)))
        self.file_columns = {f.name: path for f in fields if (path := _path_of_bytes(f))}  # such as images
        self.plain_columns = [f.name for f in fields if not _holds_bytes(f.type)]
        read_columns = {*self.plain_columns, *self.file_columns}
        self.unread_columns = [f.name for f in fields if f.name not in read_columns]
        self.class_names = _class_names(fields.metadata or {})

    def records(self) -> Iterator[Record]:
        """Yields each row's plain columns, as JSON would hold them: a date is text."""
        if not self.plain_columns:
            yield from ({} for _ in range(self._file.metadata.num_rows))
            return
        for batch in self._batches(self.plain_columns):
            yield from to_jsonable_python(batch.to_pylist(), inf_nan_mode="null", fallback=str)

    def paths(self, column: str) -> Iterator[str | None]:
        """Yields the name that each file in a column once had, if that is recorded."""
        kind = self._file.schema_arrow.field(column).type
        if "path" not in (kind.field(n).name for n in range(kind.num_fields)):
            return (None for _ in range(self._file.metadata.num_rows))
        cells = (cell for batch in self._batches([f"{column}.path"]) for cell in batch.column(0).to_pylist())
        return (cell and cell["path"] for cell in cells)

    def unpack(self, column: str, into: TemporaryBytes) -> list[Span]:
        spans, start = list[Span](), into.size
        for batch in self._batches([self.file_columns[column]]):
            for cell in batch.column(0).to_pylist():
                data = cell["bytes"] if isinstance(cell, dict) else cell
                spans.append(None if data is None else (into.append(data), len(data)))
            self._check_unpacked(into.size - start)
        return spans

    def _batches(self, columns: Sequence[str]) -> Iterator[Any]:
        with _naming_damage():
            # With no thread of pyarrow's, the workers can still be forked.
            yield from self._file.iter_batches(_ROWS_AT_ONCE, columns=columns, use_threads=False)

    def _check_unpacked(self, size: int) -> None:
        if size > self._limit:
            raise InputError(
                f"unpacks to more than {self._limit:,} bytes, the limit for a file of its size; "
                "if that is right, write it again without compression"
            )


class UnpackedCells:
    """The files in the Parquet of one folder. Parquet cannot give one cell alone, so each is read once."""

    def __init__(self) -> None:
        self.store, self._lock = TemporaryBytes(), threading.Lock()
        self._spans: dict[tuple[str, str], list[Span]] = {}

    def spans(self, folder: Folder, name: str, column: str) -> list[Span]:
        with self._lock:
            if (name, column) not in self._spans:
                with folder.open(name) as file:
                    parquet = ForeignParquet(file, folder.describe(name))
                    # All at once, since each opening reads the description of every column.
                    for file_column in parquet.file_columns:
                        if (name, file_column) not in self._spans:
                            self._spans[name, file_column] = parquet.unpack(file_column, self.store)
        return self._spans[name, column]


_cells: WeakKeyDictionary[Folder, UnpackedCells] = WeakKeyDictionary()  # each job opens its own folder


def cells_of(folder: Folder) -> UnpackedCells:
    return _cells.get(folder) or _cells.setdefault(folder, UnpackedCells())


def read_cell(folder: Folder, slot: Record) -> bytes:
    cells = cells_of(folder)
    with suppress(LookupError):
        if span := cells.spans(folder, slot["file"], slot["column"])[slot["row"]]:
            return cells.store.read(*span)
    raise InputError("changed during the run; run again")


@contextmanager
def _naming_damage() -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, CropctlError | MemoryError) or getattr(error, "errno", None):
            raise
        raise InputError(
            f"is not Parquet, or is damaged ({str(error).strip()[:120]}); fetch it again"
        ) from None


def _is_bytes(kind: Any) -> bool:
    return "binary" in str(kind) and not kind.num_fields


def _holds_bytes(kind: Any) -> bool:
    return _is_bytes(kind) or any(_holds_bytes(kind.field(n).type) for n in range(kind.num_fields))


def _path_of_bytes(field: Any) -> str | None:
    """Where a column has a file's bytes: in itself, or in a struct as `datasets` writes one."""
    inner = (field.type.field(n) for n in range(field.type.num_fields))
    if any(own.name == "bytes" and _is_bytes(own.type) for own in inner):
        return f"{field.name}.bytes"
    return field.name if _is_bytes(field.type) else None


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, Sequence[str]]:
    """The names of each `ClassLabel` column, from what `datasets` notes in the schema."""
    with suppress(LookupError, ValueError, TypeError, AttributeError):
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        labels = {
            name: f for name, f in features.items() if isinstance(f, dict) and f.get("_type") == "ClassLabel"
        }
        return {name: list(map(str, feature["names"])) for name, feature in labels.items()}
    return {}
