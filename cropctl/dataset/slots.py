"""Reads a stored sample back. A slot is the record, in a receipt, that says where a picture's bytes lie."""

import io

import numpy as np
from isal.isal_zlib import crc32

from cropctl.core.types import Record
from cropctl.dataset.formats import npy
from cropctl.dataset.formats.parquet import offset_in_parquet
from cropctl.dataset.formats.writer import damaged_slot_error
from cropctl.errors import InputError
from cropctl.storage.folder import Folder


def is_plain_file(slot: Record) -> bool:
    """True if the slot's file is an image file as it stands."""
    return "length" not in slot and slot.get("layout") != "chw"


def read_slot(folder: Folder, slot: Record) -> bytes:
    """Returns the bytes in a slot. For a picture, they make an image file with its channels last."""
    if "row" in slot:
        from cropctl.storage.parquet import read_cell

        return read_cell(folder, slot)
    data = _read_range(folder, slot) if "length" in slot else folder.read(slot["file"])
    has_channels_first = slot.get("layout") == "chw"
    if slot.get("raw"):  # one sample of a stack, which has no header of its own
        *size, channels = slot["shape"]
        shape = (channels, *size) if has_channels_first else (*size, channels)
        data = npy.header(shape, slot["dtype"]) + data
    if has_channels_first:
        return _with_channels_last(data)
    return data


def _read_range(folder: Folder, slot: Record) -> bytes:
    offset = offset_in_parquet(folder, slot) if "row_group" in slot else int(slot["offset"])
    data = folder.read_range(slot["file"], offset, slot["length"])
    if len(data) != slot["length"] or slot.get("crc32") not in (None, crc32(data)):
        raise damaged_slot_error()
    return data


def _with_channels_last(npy_file: bytes) -> bytes:
    try:
        pixels = np.moveaxis(np.load(io.BytesIO(npy_file)), 0, -1)
    except (ValueError, EOFError) as error:
        raise InputError(f"is not an array with its channels first ({error})", "make it again") from None
    return npy.header(pixels.shape, pixels.dtype) + bytes(pixels.tobytes())
