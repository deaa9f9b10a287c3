"""Reads the Netpbm formats: PBM, PGM and PPM.

Pillow is not used, because it cuts 16-bit colour to 8 bits and scales the class ids of a mask.
"""

import math
import re

import numpy as np

from cropctl.core.types import Array
from cropctl.images.header import UINT8, UINT16, Header, ReadOptions, frames_if
from cropctl.images.info import PictureInfo
from cropctl.images.source import READ_AHEAD, ByteSource

_COMMENT = rb"#[^\r\n]*+"
_NUMBER = rb"(?:\s|" + _COMMENT + rb")++(\d++)"
_END = rb"(?:" + _COMMENT + rb")?\s"
_BITMAP_HEADER = re.compile(rb"P[14]" + 2 * _NUMBER + _END)
_HEADER = re.compile(rb"P[2356]" + 3 * _NUMBER + _END)


class PnmReader:
    """Reads binary or plain-text samples. An image is scaled to its dtype's range; a mask is not."""

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        self._source, self._as_mask = source, options.as_mask
        start = source.at(0, min(source.size, READ_AHEAD))
        kind = int(start[1:2])
        self._is_text, self._is_bitmap = kind <= 3, kind in (1, 4)
        pattern = _BITMAP_HEADER if self._is_bitmap else _HEADER
        if not (match := pattern.match(start) or pattern.match(source.whole())):
            raise ValueError("its header is incomplete")
        width, height, self._largest, *_ = *map(int, match.groups()), 1
        if not 0 < self._largest <= 65535:
            raise ValueError(f"its largest value is {self._largest}")
        shape, dtype = (height, width, 3 if kind in (3, 6) else 1), UINT8 if self._largest < 256 else UINT16
        self._start = match.end()
        if self._is_text:
            self._length = math.prod(shape)  # at least a digit a sample
        else:
            self._length = height * -(-width // 8) if self._is_bitmap else math.prod(shape) * dtype.itemsize
        end = self._start + self._length
        has_more = not self._is_text and end + 2 < source.size and source.at(end, 2) == start[:2]
        self.header = Header("pnm", PictureInfo(shape, dtype), least_bytes=end, unread=frames_if(has_more))

    def pixels(self) -> Array:
        samples = self._from_text() if self._is_text else self._from_binary()
        if samples.max() > self._largest:
            raise ValueError(f"it holds {samples.max()}, but declares {self._largest} as its largest value")
        samples = samples.astype(self.header.info.dtype, copy=False).reshape(self.header.info.shape)
        if self._is_bitmap:
            samples = 1 - samples  # the file has 1 for black
        full = np.iinfo(samples.dtype).max
        if self._as_mask or self._largest == full:
            return samples
        levels = (np.arange(self._largest + 1) / self._largest * full).round().astype(samples.dtype)
        return levels.take(samples)

    def _from_binary(self) -> Array:
        data = self._source.at(self._start, self._length)
        if self._is_bitmap:
            height, width, _ = self.header.info.shape
            return np.unpackbits(np.frombuffer(data, np.uint8).reshape(height, -1), axis=1, count=width)
        return np.frombuffer(data, self.header.info.dtype.newbyteorder(">"))

    def _from_text(self) -> Array:
        text = re.sub(_COMMENT, b"", self._source.whole()[self._start :])
        numbers = re.findall(rb"\S" if self._is_bitmap else rb"\S+", text)  # bits need no spaces between them
        if len(numbers) < self._length:
            raise EOFError(f"it holds {len(numbers):,} of {self._length:,} values")
        return np.fromiter(map(int, numbers), np.uint32, self._length)
