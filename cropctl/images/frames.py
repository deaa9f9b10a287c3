"""Reads any frame of an animation, or of another file with several images, as Pillow shows it."""

import io
from typing import BinaryIO

import numpy as np
from PIL import Image

from cropctl.core.types import Array
from cropctl.errors import InputError
from cropctl.images.header import ORIENTATION_TAG, UINT8, Header, ReadOptions, last_if, valid_orientation
from cropctl.images.source import ByteSource, DecodingErrors

_CHANNELS = {"L": 1, "LA": 2, "RGB": 3, "RGBA": 4}


def count_frames(file: BinaryIO, first: Header) -> int:
    """Returns 1 where the further frames cannot be read without loss. `first` describes the first frame."""
    if first.info.dtype != UINT8 or first.format not in ("gif", "png", "webp", "jpeg", "avif"):
        return 1
    source = ByteSource(file)
    with DecodingErrors(first.format.upper(), source):
        return int(getattr(_open(source), "n_frames", 1))


def _open(source: ByteSource) -> Image.Image:
    return Image.open(io.BytesIO(source.whole()))


class FrameReader:
    """Reads one frame, laid over the earlier ones as in a viewer, with the channels of the first."""

    def __init__(self, source: ByteSource, options: ReadOptions, first: Header) -> None:
        if options.as_mask:
            raise InputError("is an animation, whose frames hold colours and not ids", "save it as a TIFF")
        self._image, self._frame = _open(source), options.frame or 0
        channels = first.info.shape[2]
        self._mode = next(mode for mode, count in _CHANNELS.items() if count == channels)
        self.header = first._replace(unread="", is_converted=True, can_shrink=False, least_bytes=0)
        if first.format == "gif" and channels < 3:  # a later frame may bring colours
            self._mode = "RGBA" if channels == 2 else "RGB"
        if first.format == "jpeg":  # each picture of an MPO file has its own size and orientation
            self._image.seek(self._frame)
            orientation = valid_orientation(self._image.getexif().get(ORIENTATION_TAG))
            self.header = self.header.with_info(orientation=orientation)
        channels = _CHANNELS[self._mode]
        self.header = self.header.with_info(
            shape=(self._image.height, self._image.width, channels),
            channels=first.info.channels._replace(alpha=last_if("A" in self._mode, channels)),
        )

    def pixels(self) -> Array:
        self._image.seek(self._frame)
        return np.asarray(self._image.convert(self._mode))
