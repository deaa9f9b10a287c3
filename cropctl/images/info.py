"""`PictureInfo`: the one description of an image, a mask or a pair, from its header to its receipt."""

from math import prod
from typing import NamedTuple

import numpy as np

from cropctl.core.types import DType, Level, PixelSize, Record, Role, Shape, Size
from cropctl.core.values import number
from cropctl.geometry.filters import Filter
from cropctl.geometry.provenance import Fill
from cropctl.images.bands import ChannelMeta
from cropctl.images.geo import Geo
from cropctl.images.stacks import Stack


class PictureInfo(NamedTuple):
    """All that is known of a picture besides its pixels.

    A reader fills in what the file says, a job adds how it uses the picture, and a plan starts from the
    result. A receipt keeps the fields that a later run needs, as its `looks`.
    """

    # What the file says
    shape: Shape  # as stored, before it is turned upright
    dtype: DType
    orientation: int = 1  # as in EXIF, 1 to 8
    channels: ChannelMeta = ChannelMeta()
    palette: bytes | None = None  # RGB triples, for a palette image that is read as a mask
    nodata: float | None = None
    has_validity: bool = False  # the file holds a mask of its valid pixels
    geo: Geo | None = None  # in a job and in a receipt, that of the upright original
    pixel_size: PixelSize | None = None  # likewise, as a slide or a microscope records it; a map has `geo`
    levels: tuple[Level, ...] = ()  # the file's reduced copies, the finest first
    stack: Stack | None = None  # the stack that it is, or is a page of
    is_tiff: bool = False  # or it has a georeference, which only a TIFF can hold

    # How a job uses it
    role: Role = "image"
    is_mask: bool = False  # it holds ids, which must not be mixed or converted
    fill: Fill | None = None  # what a mask is padded with; of a volume or its slices, the lowest value
    scale: int = 1  # how many of its pixels lie along one pixel of the image
    enlarged_to: Size | None = None  # if it is coarser than its image or tile
    enlarging: Filter = "nearest"
    windowed: bool = False  # it is too large to decode whole
    may_shrink: bool = False  # a JPEG under `decode: fast`
    is_painted: bool = False  # a mask that is made from outlines, which can be painted at any scale
    declares_alpha: bool = False  # it has no alpha unless `channels` says so; an array may leave it unsaid
    can_mark_nodata: bool = True  # whoever gets its samples will be told their NoData value

    @property
    def upright_size(self) -> Size:
        if self.enlarged_to:
            return self.enlarged_to
        size = self.shape[:-1]
        return size[::-1] if self.orientation > 4 else size

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def weighting_alpha(self) -> int | None:
        """The channel by which a resize must weight the colours. Premultiplied ones are weighted already."""
        return None if self.channels.premultiplied else self.channels.alpha

    def to_record(self) -> Record:
        """Returns its entry in a receipt's `looks`, which is empty for a plain photo."""
        record: Record = {}
        if self.is_tiff:
            record["is_tiff"] = True
        if self.is_mask:
            record["is_mask"] = True
        if self.palette is not None:
            record["palette"] = self.palette.hex()
        if self.geo:
            record["geo"] = self.geo.to_record()
        if self.nodata is not None:
            record["nodata"] = repr(self.nodata)  # JSON has no NaN
        if self.fill:
            record["fill"] = [repr(value) for value in self.fill]
        if self.has_validity:
            record["has_validity"] = True
        if self.pixel_size:
            record["pixel_size"] = list(self.pixel_size)
        if self.stack:
            record["stack"] = self.stack.to_record()
        return record | self.channels.to_record()

    @classmethod
    def from_record(cls, role: Role, shape: Shape, dtype: str, record: Record) -> "PictureInfo":
        """Describes a stored picture, from the shape and dtype in its slot and from its entry in `looks`."""
        return cls(
            shape,
            np.dtype(dtype),
            role=role,
            is_tiff="is_tiff" in record,
            is_mask=role == "mask" or "is_mask" in record,
            palette=bytes.fromhex(record["palette"]) if "palette" in record else None,
            geo=Geo.from_record(record["geo"]) if "geo" in record else None,
            nodata=number(record["nodata"]) if "nodata" in record else None,
            fill=tuple(map(number, record["fill"])) if "fill" in record else None,
            has_validity="has_validity" in record,
            pixel_size=tuple(record["pixel_size"]) if "pixel_size" in record else None,
            stack=Stack.from_record(record["stack"]) if "stack" in record else None,
            channels=ChannelMeta.from_record(record),
        )
