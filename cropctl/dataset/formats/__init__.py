"""The output formats. Each module has a `Writer`, and `read_slot` reads back what any of them wrote."""

import io
from importlib import import_module
from typing import Literal

import numpy as np
from isal.isal_zlib import crc32

from cropctl.core import extras
from cropctl.core.types import Record
from cropctl.dataset.formats import npy
from cropctl.dataset.formats.writer import DAMAGED, ShardWriter
from cropctl.errors import InputError
from cropctl.storage.folder import Folder

Format = Literal["files", "webdataset", "npy", "parquet", "tfrecord"]
_WRITERS = {
    "files": "FilesWriter",
    "webdataset": "WebDatasetWriter",
    "npy": "NpyWriter",
    "parquet": "ParquetWriter",
    "tfrecord": "TfRecordWriter",
}


def writer_for(format: Format) -> type[ShardWriter]:
    if format in ("parquet", "tfrecord"):
        extras.require(format, f"`format: {format}`")
    writer: type[ShardWriter] = getattr(import_module(f"{__name__}.{format}"), _WRITERS[format])
    return writer


def is_plain_file(slot: Record) -> bool:
    """Whether the slot's file is an image file as it stands."""
    return "length" not in slot and slot.get("layout") != "chw"


def _offset(folder: Folder, slot: Record) -> int:
    if "row_group" not in slot:
        return int(slot["offset"])
    from cropctl.dataset.formats.parquet_slots import offset_of

    return offset_of(folder, slot)


def read_slot(folder: Folder, slot: Record) -> bytes:
    """The bytes in a slot. Those of a picture are an image file, with channels last."""
    if "length" not in slot:
        data = folder.read(slot["file"])
    else:
        data = folder.read_range(slot["file"], _offset(folder, slot), slot["length"])
        if len(data) != slot["length"] or slot.get("crc32") not in (None, crc32(data)):
            raise InputError(DAMAGED)
    planar = slot.get("layout") == "chw"
    if slot.get("raw"):
        height, width, channels = slot["shape"]
        data = (
            npy.header((channels, height, width) if planar else (height, width, channels), slot["dtype"])
            + data
        )
    if planar:
        try:
            pixels = np.load(io.BytesIO(data)).transpose(1, 2, 0)
        except (ValueError, EOFError) as error:
            raise InputError(f"is not a (C, H, W) array ({error}); make it again") from None
        data = npy.header(pixels.shape, pixels.dtype) + pixels.tobytes()
    return data
