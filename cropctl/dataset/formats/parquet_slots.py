"""Finds one picture in a Parquet shard, so that reading it does not cost its whole row group.

A picture column is stored plainly, in one page a row group. A page ends with its values, each a 4-byte length
and the bytes. A slot counts from the first value, and the footer says how many bytes the values take.
"""

import json
from functools import lru_cache

from cropctl.core import extras
from cropctl.core.types import Record
from cropctl.dataset.formats.writer import DAMAGED
from cropctl.errors import InputError
from cropctl.storage.folder import Folder

FOOTER_KEY = "cropctl.value_bytes"  # JSON: for each row group, the bytes of values by column
LENGTH_BYTES = 4


def offset_of(folder: Folder, slot: Record) -> int:
    try:
        return int(_first_values(folder, slot["file"])[slot["row_group"]][slot["column"]] + slot["start"])
    except LookupError:
        raise InputError(DAMAGED) from None


@lru_cache(1024)  # by the folder's identity, and each job opens its own
def _first_values(folder: Folder, name: str) -> list[dict[str, int]]:
    extras.require("parquet", f"reading {folder.describe(name)}")
    import pyarrow as pa
    import pyarrow.parquet as pq

    # Read here, so that a fault of the store is not taken for damage.
    with folder.open(name) as file:
        size = file.seek(0, 2)
        file.seek(max(size - 8, 0))
        length = int.from_bytes(file.read(4), "little")
        file.seek(max(size - 8 - length - 4, 0))
        tail = file.read(length + 12)
    try:
        footer = pq.read_metadata(pa.BufferReader(tail))
        starts = []
        for number, value_bytes in enumerate(json.loads(footer.metadata[FOOTER_KEY.encode()])):
            chunks = map(footer.row_group(number).column, range(footer.num_columns))
            ends = {c.path_in_schema: c.data_page_offset + c.total_compressed_size for c in chunks}
            starts.append({column: ends[column] - taken for column, taken in value_bytes.items()})
    except (pa.ArrowException, OSError, ValueError, TypeError):
        raise InputError(DAMAGED) from None
    return starts
