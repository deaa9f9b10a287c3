"""A finished sample, on its way into a shard."""

from pathlib import Path
from typing import NamedTuple

from cropctl.core.types import DType, PixelSize, Record, Shape
from cropctl.core.values import number
from cropctl.geometry.provenance import Fill
from cropctl.images.bands import ChannelMeta
from cropctl.images.geo import Geo
from cropctl.images.stacks import Stack

Payload = bytes | Path  # a path where it is too large to wait in memory


class RasterMeta(NamedTuple):
    """What is known of a picture besides its pixels. Receipts keep it as `looks`, for later runs."""

    is_tiff: bool = False  # or it has a georeference, which only a TIFF can hold
    is_mask: bool = False
    palette: bytes | None = None
    geo: Geo | None = None  # of the upright original
    nodata: float | None = None
    fill: Fill | None = None  # what a mask is padded with
    channels: ChannelMeta = ChannelMeta()
    has_validity: bool = False  # whether its file holds a mask of the valid pixels
    pixel_size: PixelSize | None = None  # of the upright original, unless `geo` gives it
    stack: Stack | None = None  # that it was read from, under `input.pages`

    def to_record(self) -> Record:
        record = {
            "is_tiff": self.is_tiff or None,
            "is_mask": self.is_mask or None,
            "palette": self.palette and self.palette.hex(),
            "geo": self.geo and self.geo.to_record(),
            "nodata": None if self.nodata is None else repr(self.nodata),  # JSON has no NaN
            "fill": self.fill and [repr(value) for value in self.fill],
            "has_validity": self.has_validity or None,
            "pixel_size": self.pixel_size and list(self.pixel_size),
            "stack": self.stack and self.stack.to_record(),
            **self.channels.to_record(),
        }
        return {key: value for key, value in record.items() if value is not None}

    @classmethod
    def from_record(cls, record: Record) -> "RasterMeta":
        return cls(
            "is_tiff" in record,
            "is_mask" in record,
            bytes.fromhex(record["palette"]) if "palette" in record else None,
            Geo.from_record(record["geo"]) if "geo" in record else None,
            number(record["nodata"]) if "nodata" in record else None,
            tuple(map(number, record["fill"])) if "fill" in record else None,
            ChannelMeta.from_record(record),
            "has_validity" in record,
            tuple(record["pixel_size"]) if "pixel_size" in record else None,
            Stack.from_record(record["stack"]) if "stack" in record else None,
        )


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
