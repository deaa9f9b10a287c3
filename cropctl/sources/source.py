"""What a job reads, described so that it can be sent to any worker."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from cropctl.core.types import Record, Role, Shape
from cropctl.core.values import number
from cropctl.geometry.provenance import Fill
from cropctl.images.geo import Geo
from cropctl.steps.base import CropBox

if TYPE_CHECKING:
    from cropctl.labels import LabelEntry

THINNED_SPLIT = "train"  # the others stay whole, so that they can be scored
CLASS_MEMBER = "cls"  # the extension under which a tar holds a sample's class id


class FileRef(NamedTuple):
    """A file in one of the job's folders, or a slot in it."""

    root: str  # images, masks, pairs or predictions
    name: str
    size: int
    version: int | str
    slot: Record | None = None
    expected: tuple[Shape, str] | None = None  # the shape and dtype, where they are known without a look


class RasterMeta(NamedTuple):
    """What a picture's samples inherit besides its pixels."""

    is_tiff: bool = False
    is_mask: bool = False
    palette: bytes | None = None
    geo: Geo | None = None  # of the upright original
    nodata: float | None = None
    fill: Fill | None = None  # a mask's own

    def to_record(self) -> Record:
        record = {
            "is_tiff": self.is_tiff or None,
            "is_mask": self.is_mask or None,
            "palette": self.palette and self.palette.hex(),
            "geo": self.geo and self.geo.to_record(),
            "nodata": None if self.nodata is None else repr(self.nodata),  # JSON has no NaN
            "fill": self.fill and [repr(value) for value in self.fill],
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
        )


class Part(NamedTuple):
    """An image with its mask and pair."""

    refs: dict[Role, FileRef]
    record: Record | None = None  # its receipt line, if an earlier run made it
    absent: bool = False  # a tile that was thinned, or has no prediction


class Source(NamedTuple):
    """What one plan is made for: an image, or all the tiles of one."""

    key: str
    name: str  # its relative path, by which masks and labels are found
    origin: str  # the relative path of the image that it was first made from
    parts: tuple[Part, ...]
    metas: Mapping[Role, RasterMeta] = {}
    extras: Mapping[str, FileRef] = {}
    split: str | None = None
    class_id: int | None = None
    labels: "LabelEntry | None" = None
    boxes: tuple[CropBox, ...] = ()
    problem: str | None = None  # why it fails, where the listings alone show that
    stamp: str = ""  # changes with anything that its samples depend on
