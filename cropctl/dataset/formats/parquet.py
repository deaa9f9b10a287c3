"""Parquet files with one row a sample, which Hugging Face `datasets` loads with no code."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from isal.isal_zlib import crc32

from cropctl import labels
from cropctl.core import quick_json
from cropctl.core.types import Record
from cropctl.dataset.formats import card
from cropctl.dataset.formats.parquet_slots import FOOTER_KEY, LENGTH_BYTES
from cropctl.dataset.formats.writer import (
    DatasetFiles,
    ShardSettings,
    ShardWriter,
    Staged,
    WholeOutput,
    chunks_of,
    printable,
)
from cropctl.dataset.sample import EncodedSample

# A row group is what a writer holds and what a streaming reader fetches. 100 is `datasets`' size for images.
GROUP_ROWS = 100
GROUP_BYTES = 16 << 20
MAX_SAMPLE_BYTES = 2_000_000_000  # a page holds less than 2 GiB


class ParquetWriter(ShardWriter):
    lists_classes = True
    needs_extra = "parquet"
    cannot_hold_npy = "a Parquet image column"
    large_codec = "tiff"

    def __init__(self, scratch: Path, folder: str, number: int, settings: ShardSettings) -> None:
        from cropctl.dataset.formats.parquet_schema import schema_for

        super().__init__(scratch, folder, number, settings)
        self._name = f"{self._stem}.parquet"
        self._schema = schema_for(settings)
        self._writer: Any = None
        self._rows: list[Record] = []
        self._value_bytes: Counter[str] = Counter()  # of the rows that wait, by column
        self._groups: list[Counter[str]] = []  # the same, for each row group that is written

    def write(self, sample: EncodedSample) -> dict[str, Record]:
        self._check_size(sample, MAX_SAMPLE_BYTES, "Parquet")
        key, slots = printable(sample.key), {}
        row: Record = {
            "key": key,
            "label": sample.class_id,
            "extras": sample.extras,
            "record": quick_json.encode(sample.record).decode(),
        }
        cells = self._settings.columns.cells(sample.record)
        row |= {name: printable(cell) if isinstance(cell, str) else cell for name, cell in cells.items()}
        for role, picture in sample.pictures.items():
            data = b"".join(chunks_of(picture.payload))
            row[role] = {"bytes": data, "path": key + picture.extension}
            slots[role] = self._slot(f"{role}.bytes", data)
        for extension, data in sample.extras.items():
            if extension in self._settings.extras:
                slots[f"extras/{extension}"] = self._slot(f"extras.{extension}", data)
        if self._settings.object_classes is not None:
            row["objects"] = _objects_of(sample.record)
        self._rows.append(row)
        if len(self._rows) >= GROUP_ROWS or self._value_bytes.total() >= GROUP_BYTES:
            self._write_group()
        return slots

    def close(self) -> dict[str, Staged]:
        if self._rows:
            self._write_group()
        if not self._writer:
            return {}
        self._writer.add_key_value_metadata({FOOTER_KEY: quick_json.encode(self._groups)})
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
        yield card.describe(output.splits, ["shard-*.parquet"])

    def _slot(self, column: str, data: bytes) -> Record:
        start = self._value_bytes[column] + LENGTH_BYTES
        self._value_bytes[column] = start + len(data)
        place = {"file": self._name, "row_group": len(self._groups), "column": column, "start": start}
        return place | {"length": len(data), "crc32": crc32(data)}

    def _write_group(self) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        if not self._writer:
            self._writer = pq.ParquetWriter(
                self._file(self._name),
                self._schema,
                # The next three keep pictures where `parquet_slots` looks for them.
                compression={"key": "snappy", "record": "snappy"},
                use_dictionary=False,
                data_page_size=1 << 31,
                write_statistics=["key", "label"],
            )
        self._writer.write_table(pa.Table.from_pylist(self._rows, self._schema))
        self._groups.append(self._value_bytes)
        self._rows, self._value_bytes = [], Counter()


def _objects_of(record: Record) -> Record:
    """The `objects` column: a list for each field, with COCO's boxes, as on the Hugging Face Hub."""
    objects = [labels.Object.from_record(obj) for obj in record.get("objects", ())]
    return {
        "category": [obj.category for obj in objects],
        "bbox": [(*obj.box[:2], round(obj.box.width, 9), round(obj.box.height, 9)) for obj in objects],
        "area": [obj.area or obj.measure_area() for obj in objects],
        "iscrowd": [obj.crowd for obj in objects],
        "segmentation": [obj.rings for obj in objects],
        "keypoints": [list(map(list, obj.keypoints)) for obj in objects],
    }
