"""A finished sample, on its way into a shard."""

from pathlib import Path
from typing import NamedTuple

from cropctl.core.types import DType, Record, Shape
from cropctl.images.geo import Geo

Payload = bytes | Path  # a path where it is too large to wait in memory


class EncodedPicture(NamedTuple):
    """An image, mask or pair, as the bytes of a file."""

    payload: Payload
    extension: str  # with its dot
    shape: Shape
    dtype: DType


class EncodedSample(NamedTuple):
    """A sample that is ready for a `ShardWriter`."""

    key: str
    pictures: dict[str, EncodedPicture]  # image, mask and pair; none in a sample that was dropped
    record: Record  # its source, placement, class and objects
    extras: dict[str, bytes]  # other members of a tar that it came from, by extension
    geo: Geo | None = None  # for its label file
    mask_pixels: dict[str, int] | None = None  # by value; None without a mask, or with too many values
    file_key: str = ""  # what stands for the key in file names, if the disk cannot hold that

    @property
    def class_id(self) -> int | None:
        return self.record.get("class")

    @property
    def caption(self) -> bytes | None:
        caption: str | None = self.record.get("caption")
        return None if caption is None else caption.encode(errors="backslashreplace")
