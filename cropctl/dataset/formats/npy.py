"""`format: npy`: one (N, H, W, C) array a shard, with arrays of the masks, pairs and classes.

Captions and columns are in JSON Lines, and the other members of a tar's samples in a tar.
"""

import io
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from math import prod
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from cropctl.core import quick_json
from cropctl.core.types import DType, Record
from cropctl.dataset.formats.webdataset import add_member, end_tar, escape
from cropctl.dataset.formats.writer import (
    SHARD_BUFFER_BYTES,
    EncodedSample,
    Payload,
    PictureToStore,
    ShardSettings,
    ShardWriter,
    Staged,
    chunks_of,
    copy_to_slot,
)
from cropctl.errors import OutputError
from cropctl.images.names import Codec

NO_CLASS = -1


def header(shape: tuple[int, ...], dtype: Any) -> bytes:
    """Returns an .npy header. NumPy pads it, so its length does not depend on the number of samples."""
    file = io.BytesIO()
    fields = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(file, fields)
    return file.getvalue()


@lru_cache(64)  # NumPy compiles each header as Python
def _parse_header(data: bytes) -> tuple[tuple[int, ...], DType]:
    file = io.BytesIO(data)
    npy_format.read_magic(file)
    shape, _, dtype = npy_format.read_array_header_1_0(file)
    return shape, dtype


class _Stack(NamedTuple):
    """An array that is being written."""

    path: Path
    file: "io.BufferedWriter[Any]"  # hashed at the end, when its header has the count
    shape: tuple[int, ...]  # of one sample
    dtype: DType


class NpyWriter(ShardWriter):
    """Pictures arrive as .npy files in C order, and are stacked without their headers."""

    stacks_arrays = True

    def __init__(self, scratch: Path, folder: str, number: int, settings: ShardSettings) -> None:
        super().__init__(scratch, folder, number, settings)
        self._tar_name = f"{self._stem}.extras.tar"
        self._stacks: dict[str, _Stack] = {}
        self._class_ids: list[int] = []  # one for each sample

    @classmethod
    def choose_codec(cls, requested: Codec | Literal["auto"], picture: PictureToStore) -> Codec:
        return "npy"

    def write(self, sample: EncodedSample) -> dict[str, Record]:
        slots = {}
        for role, picture in sample.pictures.items():
            name = f"{self._stem}.npy" if role == "image" else f"{self._stem}.{role}.npy"
            slots[role] = self._append(name, picture.payload)

        class_id = sample.record.get("class")
        self._class_ids.append(NO_CLASS if class_id is None else class_id)
        for extension, data in sample.extras.items():
            if extension == "cls" and class_id is not None:  # the array of classes has it
                continue
            tar = self._file(self._tar_name)
            member_name = f"{escape(sample.key)}.{extension}"
            slots[f"extras/{extension}"] = add_member(tar, self._tar_name, member_name, data)

        if cells := self._settings.columns.cells(sample.record):
            line = quick_json.encode({"key": sample.key} | cells) + b"\n"
            self._file(f"{self._stem}.jsonl").write(line)
        return slots

    def _append(self, name: str, payload: Payload) -> Record:
        """Appends a picture to a stack, and returns its slot."""
        chunks = chunks_of(payload)
        first_chunk = next(chunks)
        header_bytes = 10 + int.from_bytes(first_chunk[8:10], "little")  # its length follows 8 bytes
        shape, dtype = _parse_header(first_chunk[:header_bytes])
        if name not in self._stacks:
            self._start_stack(name, shape, dtype)
        stack = self._stacks[name]

        pixel_chunks: Iterable[bytes | memoryview] = chain([memoryview(first_chunk)[header_bytes:]], chunks)
        slot = copy_to_slot(pixel_chunks, stack.file.write, name, stack.file.tell())
        if (shape, dtype) != (stack.shape, stack.dtype) or slot["length"] != prod(shape) * dtype.itemsize:
            raise OutputError(f"{name}: an input changed its shape during the run", "run again")
        return slot | {"raw": True}

    def _start_stack(self, name: str, shape: tuple[int, ...], dtype: DType) -> None:
        path = self._scratch_path()
        file = io.BufferedWriter(io.FileIO(path, "x"), SHARD_BUFFER_BYTES)
        self._stacks[name] = _Stack(path, file, shape, dtype)
        file.write(header((0, *shape), dtype))

    def close(self) -> dict[str, Staged]:
        count = len(self._class_ids)
        for stack in self._stacks.values():
            stack.file.seek(0)
            stack.file.write(header((count, *stack.shape), stack.dtype))
            stack.file.close()
        if self._tar_name in self._open:
            end_tar(self._open[self._tar_name])
        if count and (self._settings.classes or max(self._class_ids) != NO_CLASS):
            ids = np.array(self._class_ids, "<i8")
            self._file(f"{self._stem}.cls.npy").write(header(ids.shape, ids.dtype) + ids.tobytes())
        stacks = {name: Staged.of(stack.path) for name, stack in self._stacks.items()}
        return stacks | super().close()

    def abandon(self) -> None:
        for stack in self._stacks.values():
            stack.file.raw.close()
        super().abandon()
