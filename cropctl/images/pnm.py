"""Reads the Netpbm formats: PBM, PGM and PPM.

Pillow is not used, because it cuts 16-bit colour to 8 bits and scales the class ids of a mask.
"""

import math
import re

import numpy as np

from cropctl.core.types import Array
from cropctl.images.header import UINT8, UINT16, Header, ReadOptions
from cropctl.images.info import PictureInfo
from cropctl.images.reading import READ_AHEAD, ByteSource, Reader

_COMMENT = rb"#[^\r\n]*+"
_NUMBER = rb"(?:\s|" + _COMMENT + rb")++(\d++)"
_END = rb"(?:" + _COMMENT + rb")?\s"
_BITMAP_HEADER = re.compile(rb"P[14]" + _NUMBER + _NUMBER + _END)  # width, height
_HEADER = re.compile(rb"P[2356]" + _NUMBER + _NUMBER + _NUMBER + _END)  # width, height, largest value


class PnmReader(Reader):
    """Reads binary or plain-text samples. An image is scaled to its dtype's range; a mask is not."""

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        self._source = source
        self._as_mask = options.as_mask
        start = source.at(0, min(source.size, READ_AHEAD))
        magic = start[:2]
        self._is_text = magic in (b"P1", b"P2", b"P3")
        self._is_bitmap = magic in (b"P1", b"P4")
        channels = 3 if magic in (b"P3", b"P6") else 1

        pattern = _BITMAP_HEADER if self._is_bitmap else _HEADER
        match = pattern.match(start)
        if not match:  # long comments may come first
            match = pattern.match(source.whole())
        if not match:
            raise ValueError("its header is incomplete")
        width = int(match[1])
        height = int(match[2])
        self._largest = 1 if self._is_bitmap else int(match[3])
        if not 0 < self._largest <= 65535:
            raise ValueError(f"its largest value is {self._largest}")
        shape = (height, width, channels)
        dtype = UINT8 if self._largest < 256 else UINT16

        self._pixels_start = match.end()
        if self._is_text:
            self._length = math.prod(shape)  # at least a digit a sample
        elif self._is_bitmap:
            self._length = height * -(-width // 8)
        else:
            self._length = math.prod(shape) * dtype.itemsize
        end = self._pixels_start + self._length
        has_further_frames = not self._is_text and end + 2 < source.size and source.at(end, 2) == magic
        self.header = Header(
            "pnm", PictureInfo(shape, dtype), least_bytes=end, unread="frames" if has_further_frames else ""
        )

    def pixels(self) -> Array:
        info = self.header.info
        samples = self._text_samples() if self._is_text else self._binary_samples()
        if samples.max() > self._largest:
            raise ValueError(f"it holds {samples.max()}, but declares {self._largest} as its largest value")
        samples = samples.astype(info.dtype, copy=False).reshape(info.shape)
        if self._is_bitmap:
            samples = 1 - samples  # the file has 1 for black
        full = np.iinfo(samples.dtype).max
        if self._as_mask or self._largest == full:
            return samples
        levels = (np.arange(self._largest + 1) / self._largest * full).round().astype(samples.dtype)
        return levels.take(samples)

    def _binary_samples(self) -> Array:
        info = self.header.info
        data = self._source.at(self._pixels_start, self._length)
        if self._is_bitmap:
            height, width, _ = info.shape
            return np.unpackbits(np.frombuffer(data, np.uint8).reshape(height, -1), axis=1, count=width)
        return np.frombuffer(data, info.dtype.newbyteorder(">"))

    def _text_samples(self) -> Array:
        text = re.sub(_COMMENT, b"", self._source.whole()[self._pixels_start :])
        numbers = re.findall(rb"\S" if self._is_bitmap else rb"\S+", text)  # bits need no spaces between them
        if len(numbers) < self._length:
            raise EOFError(f"it holds {len(numbers):,} of {self._length:,} values")
        return np.fromiter(map(int, numbers), np.uint32, self._length)
