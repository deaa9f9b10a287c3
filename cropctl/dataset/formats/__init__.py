"""The table of output formats. A new format takes one `ShardWriter` and one line here.

The command line takes its choices from this table, so it must import nothing heavy.
"""

from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from cropctl.dataset.formats.writer import ShardWriter

FORMATS = {
    "files": "cropctl.dataset.formats.files:FilesWriter",
    "webdataset": "cropctl.dataset.formats.webdataset:WebDatasetWriter",
    "npy": "cropctl.dataset.formats.npy:NpyWriter",
    "parquet": "cropctl.dataset.formats.parquet:ParquetWriter",
    "tfrecord": "cropctl.dataset.formats.tfrecord:TfRecordWriter",
}


@cache
def writer_for(format: str) -> type["ShardWriter"]:
    """Imports and returns a format's writer."""
    return cast(type["ShardWriter"], resolve_name(FORMATS[format]))
