"""One (N, H, W, C) array a shard, with the masks, pairs and classes in arrays beside it."""

import io
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from cropctl.errors import OutputError
from cropctl.sample import Record, Sample, bytes_of
from cropctl.shards.base import Settings, ShardWriter, Staged, slot_at


def header(shape: tuple[int, ...], dtype: Any) -> bytes:
    """NumPy leaves room for the first axis to grow, so the length does not depend on the count."""
    file = io.BytesIO()
    npy_format.write_array_header_1_0(file, {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape})
    return file.getvalue()


class Writer(ShardWriter):
    """Its pictures come as .npy files, and are stacked without their headers."""

    def __init__(self, scratch: Path, folder: str, number: int, settings: Settings) -> None:
        super().__init__(scratch, folder, number, settings)
        self._rows: dict[str, tuple[tuple[int, ...], Any]] = {}
        self._count = 0

    def write(self, sample: Sample) -> dict[str, Record]:
        slots = {}
        for role, picture in sample.pictures.items():
            data = bytes_of(picture.payload)
            file = io.BytesIO(data)
            npy_format.read_magic(file)
            shape, _, dtype = npy_format.read_array_header_1_0(file)
            name = f"{self._stem}.npy" if role == "image" else f"{self._stem}.{role}.npy"
            slots[role] = self._append(name, shape, dtype, memoryview(data)[file.tell() :]) | {"raw": True}
        if sample.class_id is not None:
            self._append(f"{self._stem}.cls.npy", (), np.dtype(np.int64), np.int64(sample.class_id).tobytes())
        self._count += 1
        return slots

    def _append(self, name: str, shape: tuple[int, ...], dtype: Any, row: bytes | memoryview) -> Record:
        file = self._file(name)
        if not file.size:
            file.write(header((0, *shape), dtype))
        if self._rows.setdefault(name, (shape, dtype)) != (shape, dtype) or len(row) != prod(shape) * dtype.itemsize:
            raise OutputError(f"{name}: an input changed its shape during the run; run again")
        slot = slot_at(name, file.size, row)
        file.write(row)
        return slot

    def close(self) -> dict[str, Staged]:
        staged = super().close()
        for name, (shape, dtype) in self._rows.items():
            with staged[name].path.open("r+b") as file:
                file.write(header((self._count, *shape), dtype))
        return {name: Staged.of(file.path) for name, file in staged.items()}
