"""Reads a stored sample back. A slot is the record, in a receipt, that says where a picture's bytes lie."""

import io

import numpy as np
from isal.isal_zlib import crc32

from cropctl.core.types import Record
from cropctl.dataset.formats import npy
from cropctl.dataset.formats.writer import DAMAGED
from cropctl.errors import InputError
from cropctl.storage.folder import Folder


def is_plain_file(slot: Record) -> bool:
    """Whether the slot's file is an image file as it stands."""
    return "length" not in slot and slot.get("layout") != "chw"


def _offset(folder: Folder, slot: Record) -> int:
    if "row_group" not in slot:
        return int(slot["offset"])
    from cropctl.dataset.formats.parquet_slots import offset_of

    return offset_of(folder, slot)


def read_slot(folder: Folder, slot: Record) -> bytes:
    """Returns the bytes in a slot. For a picture, they make an image file with its channels last."""
    if "row" in slot:
        from cropctl.dataset.formats.foreign_parquet import read_cell

        return read_cell(folder, slot)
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
            raise InputError(f"is not a (C, H, W) array ({error})", "make it again") from None
        data = npy.header(pixels.shape, pixels.dtype) + pixels.tobytes()
    return data
