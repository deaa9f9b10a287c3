"""One (N, H, W, C) array a shard, with arrays of the masks, pairs and classes.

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
from cropctl.dataset.formats import webdataset
from cropctl.dataset.formats.writer import (
    SHARD_BUFFER_BYTES,
    PictureToStore,
    ShardSettings,
    ShardWriter,
    Staged,
    chunks_of,
    copy_to_slot,
)
from cropctl.dataset.sample import EncodedSample
from cropctl.errors import OutputError
from cropctl.images.names import Codec

NO_CLASS = -1

Row = tuple[tuple[int, ...], DType]  # the shape and dtype of one sample in an array


def header(shape: tuple[int, ...], dtype: Any) -> bytes:
    """An .npy header. NumPy pads it, so its length does not depend on the number of samples."""
    file = io.BytesIO()
    fields = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(file, fields)
    return file.getvalue()


@lru_cache(64)
def _parse(head: bytes) -> Row:
    """Reads a header. It is cached, because NumPy compiles each header as Python."""
    file = io.BytesIO(head)
    npy_format.read_magic(file)
    shape, _, dtype = npy_format.read_array_header_1_0(file)
    return shape, dtype


class _Stack(NamedTuple):
    path: Path
    file: "io.BufferedWriter[Any]"  # hashed at the end, when its header has the count
    row: Row


class NpyWriter(ShardWriter):
    """Pictures arrive as .npy files in C order, and are stacked without their headers."""

    stacks_arrays = True

    def __init__(self, scratch: Path, folder: str, number: int, settings: ShardSettings) -> None:
        super().__init__(scratch, folder, number, settings)
        self._stacks: dict[str, _Stack] = {}
        self._classes: list[int] = []

    @classmethod
    def choose_codec(cls, requested: Codec | Literal["auto"], picture: PictureToStore) -> Codec:
        return "npy"

    def write(self, sample: EncodedSample) -> dict[str, Record]:
        slots = {}
        for role, picture in sample.pictures.items():
            chunks = chunks_of(picture.payload)
            first = next(chunks)
            start = 10 + int.from_bytes(first[8:10], "little")  # the header's length follows 8 bytes
            name = f"{self._stem}.npy" if role == "image" else f"{self._stem}.{role}.npy"
            slots[role] = self._add(name, _parse(first[:start]), chain([memoryview(first)[start:]], chunks))
        for member, data in sample.extras.items():
            if member != "cls" or sample.class_id is None:  # or the array of classes has it
                tar = f"{self._stem}.extras.tar"
                name = f"{webdataset.escape(sample.key)}.{member}"
                slots[f"extras/{member}"] = webdataset.add_member(self._file(tar), tar, name, data)
        self._classes.append(NO_CLASS if sample.class_id is None else sample.class_id)
        if cells := self._settings.columns.cells(sample.record):
            self._file(f"{self._stem}.jsonl").write(quick_json.encode({"key": sample.key} | cells) + b"\n")
        return slots

    def _add(self, name: str, row: Row, chunks: Iterable[bytes | memoryview]) -> Record:
        shape, dtype = row
        if name not in self._stacks:
            path = self._scratch_path()
            file = io.BufferedWriter(io.FileIO(path, "x"), SHARD_BUFFER_BYTES)
            self._stacks[name] = _Stack(path, file, row)
            self._stacks[name].file.write(header((0, *shape), dtype))
        stack = self._stacks[name]
        slot = copy_to_slot(chunks, stack.file.write, name, stack.file.tell())
        if row != stack.row or slot["length"] != prod(shape) * dtype.itemsize:
            raise OutputError(f"{name}: an input changed its shape during the run", "run again")
        return slot | {"raw": True}

    def close(self) -> dict[str, Staged]:
        for _, file, (shape, dtype) in self._stacks.values():
            file.seek(0)
            file.write(header((len(self._classes), *shape), dtype))
            file.close()
        if tar := self._open.get(f"{self._stem}.extras.tar"):
            webdataset.end_tar(tar)
        if self._classes and (self._settings.classes or max(self._classes) != NO_CLASS):
            ids = np.array(self._classes, "<i8")
            self._file(f"{self._stem}.cls.npy").write(header(ids.shape, ids.dtype) + ids.tobytes())
        return {name: Staged.of(stack.path) for name, stack in self._stacks.items()} | super().close()

    def abandon(self) -> None:
        for stack in self._stacks.values():
            stack.file.raw.close()
        super().abandon()
