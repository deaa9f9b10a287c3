"""`format: parquet`: one row a sample, which Hugging Face `datasets` loads with no code.

pyarrow is an extra, and slow to import, so each function that needs it imports it.
"""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from isal.isal_zlib import crc32

from cropctl import labels
from cropctl.core import extras, quick_json
from cropctl.core.types import DatasetFiles, Record
from cropctl.dataset.columns import dataset_card, distinct_names, printable
from cropctl.dataset.formats.writer import (
    EncodedSample,
    PictureToStore,
    ShardSettings,
    ShardWriter,
    Staged,
    WholeOutput,
    chunks_of,
    damaged_slot_error,
)
from cropctl.images.names import Codec
from cropctl.storage.folder import Folder

# A row group is what a writer holds and what a streaming reader fetches. 100 is `datasets`' size for images.
GROUP_ROWS = 100
GROUP_BYTES = 16 << 20
MAX_SAMPLE_BYTES = 2_000_000_000  # a page holds less than 2 GiB

_FOOTER_KEY = "cropctl.value_bytes"  # JSON: for each row group, the bytes of values by column
_LENGTH_BYTES = 4  # before each value


class ParquetWriter(ShardWriter):
    """Writes one Parquet file a shard."""

    lists_classes = True
    needs_extra = "parquet"
    cannot_hold_npy = "a Parquet image column"

    def __init__(self, scratch: Path, folder: str, number: int, settings: ShardSettings) -> None:
        super().__init__(scratch, folder, number, settings)
        self._name = f"{self._stem}.parquet"
        self._schema = _schema(settings)
        self._writer: Any = None
        self._rows: list[Record] = []
        self._value_bytes: Counter[str] = Counter()  # of the rows that wait, by column
        self._groups: list[Counter[str]] = []  # the same, for each row group that is written

    @classmethod
    def _png_or_substitute(cls, requested: Codec | Literal["auto"], picture: PictureToStore) -> Codec:
        return "tiff" if picture.is_too_large_for_png else "png"

    def write(self, sample: EncodedSample) -> dict[str, Record]:
        self._check_size(sample, MAX_SAMPLE_BYTES, "Parquet")
        key = printable(sample.key)
        row: Record = {
            "key": key,
            "label": sample.record.get("class"),
            "extras": sample.extras,
            "record": quick_json.encode(sample.record).decode(),
        }
        for name, cell in self._settings.columns.cells(sample.record).items():
            row[name] = printable(cell) if isinstance(cell, str) else cell
        if self._settings.object_classes is not None:
            row["objects"] = _objects_cell(sample.record)

        slots = {}
        for role, picture in sample.pictures.items():
            data = b"".join(chunks_of(picture.payload))
            row[role] = {"bytes": data, "path": key + picture.extension}
            slots[role] = self._next_slot(f"{role}.bytes", data)
        for extension, data in sample.extras.items():
            if extension in self._settings.extras:
                slots[f"extras/{extension}"] = self._next_slot(f"extras.{extension}", data)

        self._rows.append(row)
        if len(self._rows) >= GROUP_ROWS or self._value_bytes.total() >= GROUP_BYTES:
            self._write_group()
        return slots

    def close(self) -> dict[str, Staged]:
        if self._rows:
            self._write_group()
        if not self._writer:
            return {}
        self._writer.add_key_value_metadata({_FOOTER_KEY: quick_json.encode(self._groups)})
        self._writer.close()
        return super().close()

    def abandon(self) -> None:
        import pyarrow as pa

        if self._writer:
            with suppress(OSError, pa.ArrowException):  # the disk may be full
                self._writer.close()
            self._writer.is_open = False  # or it tries again when it is collected
        super().abandon()

    @classmethod
    def dataset_files(cls, output: WholeOutput) -> DatasetFiles:
        yield dataset_card(output.splits, ["shard-*.parquet"])

    def _next_slot(self, column: str, data: bytes) -> Record:
        """Counts a value that is added to a column, and returns its slot."""
        start = self._value_bytes[column] + _LENGTH_BYTES
        self._value_bytes[column] = start + len(data)
        return {
            "file": self._name,
            "row_group": len(self._groups),
            "column": column,
            "start": start,
            "length": len(data),
            "crc32": crc32(data),
        }

    def _write_group(self) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        if not self._writer:
            self._writer = pq.ParquetWriter(
                self._file(self._name),
                self._schema,
                # The next three keep pictures where `offset_in_parquet` looks for them.
                compression={"key": "snappy", "record": "snappy"},
                use_dictionary=False,
                data_page_size=1 << 31,
                write_statistics=["key", "label"],
            )
        self._writer.write_table(pa.Table.from_pylist(self._rows, self._schema))
        self._groups.append(self._value_bytes)
        self._rows = []
        self._value_bytes = Counter()


def _objects_cell(record: Record) -> Record:
    """Returns a sample's `objects`: a list for each field, with COCO's boxes, as on the Hugging Face Hub."""
    objects = [labels.Object.from_record(obj) for obj in record.get("objects", ())]
    return {
        "category": [obj.category for obj in objects],
        "bbox": [(*obj.box[:2], round(obj.box.width, 9), round(obj.box.height, 9)) for obj in objects],
        "area": [obj.area or obj.measure_area() for obj in objects],
        "iscrowd": [obj.crowd for obj in objects],
        "segmentation": [obj.rings for obj in objects],
        "keypoints": [list(map(list, obj.keypoints)) for obj in objects],
    }


## The columns
# Each is described as a feature of `datasets`, from which its type in Arrow follows. A list is spelled
# `[item]`, which old and new releases of `datasets` both read, and a struct is a plain dict.


def _schema(settings: ShardSettings) -> Any:
    """Returns the Arrow schema of every shard of a job."""
    import pyarrow as pa

    features = _features(settings)
    fields = [(name, _arrow_type(feature)) for name, feature in features.items()]
    return pa.schema(fields, {"huggingface": quick_json.encode({"info": {"features": features}})})


def _features(settings: ShardSettings) -> Record:
    features: Record = {"key": _value("string")}
    for role in settings.roles:
        features[role] = {"_type": "Image"}
    if settings.classes:
        features["label"] = _class_label(settings.classes)
    for name, dtype in settings.columns.dtypes().items():
        features[name] = _value(dtype)
    if settings.columns.has_caption_lists:
        features["captions"] = [_value("string")]
    if settings.object_classes is not None:
        number = _value("float64")
        features["objects"] = {
            "category": [_class_label(settings.object_classes)],
            "bbox": [[number]],
            "area": [number],
            "iscrowd": [_value("bool")],
            "segmentation": [[[number]]],
            "keypoints": [[[number]]],
        }
    if settings.extras:
        features["extras"] = {extension: _value("binary") for extension in sorted(settings.extras)}
    features["record"] = _value("string")
    return features


def _value(dtype: str) -> Record:
    return {"dtype": dtype, "_type": "Value"}


def _class_label(names: Sequence[str]) -> Record:
    return {"names": distinct_names(names), "_type": "ClassLabel"}


def _arrow_type(feature: Any) -> Any:
    import pyarrow as pa

    if isinstance(feature, list):
        return pa.list_(_arrow_type(feature[0]))
    kind = feature.get("_type")
    if kind == "Value":
        return pa.type_for_alias(feature["dtype"])
    if kind == "ClassLabel":
        return pa.int64()
    if kind == "Image":
        return pa.struct({"bytes": pa.binary(), "path": pa.string()})
    return pa.struct({name: _arrow_type(field) for name, field in feature.items()})


## Finding one picture, so that reading it does not cost its whole row group
# A picture column is stored plainly, in one page a row group. A page ends with its values, each a length and
# the bytes. A slot counts from the first value, and the footer says how many bytes the values take.


def offset_in_parquet(folder: Folder, slot: Record) -> int:
    """Returns where a slot's bytes start in its file."""
    try:
        first_value = _first_value_offsets(folder, slot["file"])[slot["row_group"]][slot["column"]]
        return int(first_value + slot["start"])
    except LookupError:
        raise damaged_slot_error() from None


@lru_cache(1024)  # by the folder's identity, and each job opens its own
def _first_value_offsets(folder: Folder, name: str) -> list[dict[str, int]]:
    """Returns, for each row group of a file, where the values of each picture column start."""
    extras.require("parquet", f"reading {folder.describe(name)}")
    import pyarrow as pa
    import pyarrow.parquet as pq

    tail = _read_tail(folder, name)  # not by pyarrow, or a fault of the store would be taken for damage
    try:
        footer = pq.read_metadata(pa.BufferReader(tail))
        offsets = []
        for number, value_bytes in enumerate(json.loads(footer.metadata[_FOOTER_KEY.encode()])):
            ends = _column_ends(footer.row_group(number), footer.num_columns)
            offsets.append({column: ends[column] - size for column, size in value_bytes.items()})
    except (pa.ArrowException, OSError, ValueError, TypeError):
        raise damaged_slot_error() from None
    return offsets


def _read_tail(folder: Folder, name: str) -> bytes:
    """Reads the footer, with the 4 bytes before it and the 8 after it, which start with its length."""
    with folder.open(name) as file:
        file_size = file.seek(0, 2)
        file.seek(max(file_size - 8, 0))
        tail_bytes = int.from_bytes(file.read(4), "little") + 12
        file.seek(max(file_size - tail_bytes, 0))
        return file.read(tail_bytes)


def _column_ends(row_group: Any, column_count: int) -> dict[str, int]:
    ends = {}
    for number in range(column_count):
        column = row_group.column(number)
        ends[column.path_in_schema] = column.data_page_offset + column.total_compressed_size
    return ends
