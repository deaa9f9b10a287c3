"""Deflate for the writers of PNG and TIFF: by libdeflate, or by a kernel that does not search for repeats."""

from typing import cast

import imagecodecs
import numpy as np
from isal import isal_zlib

from cropctl.core.types import Array

ZLIB_HEADER = b"\x78\x01"

_LEAST_TRIED_BYTES = 256 << 10  # in less, a trial costs more than it can save
_TRIAL_PLACES = 4
_TRIAL_SHARE = 64  # one row in this many
_BLANK_SHARE = 256  # rows are nearly blank if under one byte in this many is not 0
_ALLOWANCE = 1.1  # how much larger a trial may come out without a search, which is many times as fast


def deflate_with_search(data: Array) -> bytes:
    # ISA-L is faster than libdeflate, but its bytes can differ from one call to the next.
    return bytes(imagecodecs.deflate_encode(cast(bytes, data.reshape(-1)), level=1))


def deflate_rows(rows: Array) -> bytes:
    """Compresses rows of bytes. It searches for repeats only if a few of them show that this pays."""
    if rows.nbytes < _LEAST_TRIED_BYTES:
        return deflate_with_search(rows)
    from cropctl.kernels.huffman import deflate_block  # it imports Numba

    if _search_pays(rows):
        return deflate_with_search(rows)
    return b"".join([ZLIB_HEADER, deflate_block(rows, True), isal_zlib.adler32(rows.data).to_bytes(4)])


def _search_pays(rows: Array) -> bool:
    from cropctl.kernels.huffman import deflate_block

    if np.count_nonzero(rows) * _BLANK_SHARE < rows.size:  # as NoData is; little is left of it either way
        return False
    run_length = max(len(rows) // (_TRIAL_SHARE * _TRIAL_PLACES), 2)  # repeats may lie in the row above
    parts = np.array_split(rows, _TRIAL_PLACES)
    trial = np.concatenate([part[len(part) // 2 :][:run_length] for part in parts])
    return len(deflate_block(trial, True)) > _ALLOWANCE * len(deflate_with_search(trial))
