"""How the planes of a multi-page TIFF or of a volume are arranged: along depth, time and channels."""

import math
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from cropctl.core.types import Array
from cropctl.geometry.placement import Placement
from cropctl.images.names import VOLUME_LAYOUTS

_PAGE_KEY = re.compile(r"(.*)_p(\d{4,})(.*)", re.DOTALL)


Affine = tuple[float, ...]  # three rows of four numbers, which take a voxel's centre to millimetres


class NiftiMeta(NamedTuple):
    """What is kept of a NIfTI file, to place its voxels and to write it again."""

    header: bytes
    affine: Affine
    extension: str

    @property
    def matrix(self) -> Array:
        return np.reshape([*self.affine, 0, 0, 0, 1], (4, 4))


def voxel_transform(placement: Placement) -> Array:
    """Returns the matrix that takes a sample's (x, y, z, 1) to its source's. Each is a voxel's centre."""
    matrix = np.eye(4)
    last = len(placement) - 1
    matrix[: last + 1, : last + 1] = 0
    for sample_axis, axis in enumerate(placement):
        matrix[last - axis.source_axis, last - sample_axis] = axis.scale
        matrix[last - axis.source_axis, 3] = axis.to_source(0.5) - 0.5
    return matrix


class Stack(NamedTuple):
    """The axes of a multi-page TIFF, a NIfTI file or an .npy volume.

    A *plane* is one TIFF page, or one slice of one channel. A *page*, to `input.pages`, is all the channels
    at one depth and time.
    """

    axes: str  # those before Y and X, in tifffile's letters
    shape: tuple[int, ...]  # their lengths
    samples: int = 1  # in each plane: 3 for RGB
    kind: str = ""  # ome, imagej or nifti, if the file is one; of an .npy file, its layout
    spacing: float | None = None  # in metres, along Z
    channel_names: tuple[str, ...] = ()
    is_one_page: bool = False  # whether the picture holds just one page of the stack, and not all the planes
    interval: float | None = None  # in seconds, along T
    page_axes: str = ""  # the order in which pages are counted, if a mask's axes differ from its image's
    series: int | None = None  # the stack's number, if its file holds several separate images
    nifti: NiftiMeta | None = None
    is_plain_array: bool = False  # the picture is stored with its channels last, and not in this .npy layout

    @property
    def planes(self) -> int:
        return math.prod(self.shape)

    @property
    def pages(self) -> int:
        return math.prod(length for _, length in self._axes_of_pages())

    @property
    def page_channels(self) -> int:
        """How many channels one page has, in all its planes."""
        return self.planes // self.pages * self.samples

    @property
    def page_lengths(self) -> dict[str, int]:
        """The length of each axis along which pages are counted."""
        return dict(self._axes_of_pages())

    def _axes_of_pages(self) -> list[tuple[str, int]]:
        """Returns each axis but that of the channels, with its length. An undeclared axis may occur twice."""
        return [(axis, length) for axis, length in zip(self.axes, self.shape, strict=True) if axis != "C"]

    @property
    def is_declared(self) -> bool:
        """True if the file says what its axes are. tifffile calls the others I or Q."""
        return "I" not in self.axes and "Q" not in self.axes

    def can_follow(self, image: "Stack") -> bool:
        """False if this stack of a mask or a pair has the axes of its image, but not their lengths."""
        has_same_axes = self.is_declared and self.page_lengths.keys() == image.page_lengths.keys()
        return not has_same_axes or self.page_lengths == image.page_lengths

    def following(self, image: "Stack") -> "Stack":
        """Returns this stack of a mask or a pair, with its pages counted as those of its image are."""
        axes = "".join(self.page_lengths)
        image_axes = "".join(image.page_lengths)
        if self.is_declared and axes != image_axes and sorted(axes) == sorted(image_axes):
            return self._replace(page_axes=image_axes)
        return self

    def planes_by_page(self) -> Array:
        """Returns the numbers of the planes, as (pages, channels)."""
        numbers = np.arange(self.planes).reshape(self.shape)
        if self.page_axes:
            order = [self.axes.index(axis) for axis in self.page_axes + "C" if axis in self.axes]
            numbers = numbers.transpose(order)
        elif "C" in self.axes:
            numbers = np.moveaxis(numbers, self.axes.index("C"), -1)
        return numbers.reshape(self.pages, -1)

    def with_channels(self, channels: int) -> "Stack":
        """Returns the stack whose pages each have so many channels, as a model's predictions may."""
        if channels == self.page_channels:
            return self
        if self.kind in ("dhw", "dhwc"):
            return self._replace(samples=channels, kind="dhwc")
        lengths = self._axes_of_pages()
        if channels > 1:
            position = 0 if self.kind in ("nifti", "cdhw") else len(lengths)
            lengths.insert(position, ("C", channels))
        axes, shape = zip(*lengths, strict=True)
        return self._replace(axes="".join(axes), shape=shape, samples=1, channel_names=())

    # --- As a volume ---

    @property
    def codec(self) -> Literal["nifti", "npy", "tiff"]:
        if self.kind in VOLUME_LAYOUTS:
            return "npy"
        return "nifti" if self.nifti else "tiff"

    @property
    def is_raw_volume(self) -> bool:
        """True for a NIfTI or .npy file, whose voxels lie one after another and not in a TIFF's pages."""
        return self.codec != "tiff"

    @property
    def is_one_slice(self) -> bool:
        """True if the picture is one slice of a NIfTI or .npy volume."""
        return self.is_one_page and self.is_raw_volume

    @property
    def depth_axis(self) -> int | None:
        """Which of the axes is the depth: Z, or else the only one that is not the channels."""
        if "Z" in self.axes:
            return self.axes.index("Z")
        others = [position for position, axis in enumerate(self.axes) if axis != "C"]
        return others[0] if len(others) == 1 else None

    def planes_by_slice(self) -> Array:
        """Returns the numbers of the planes, as (depth, channels). Any other axis counts as channels."""
        numbers = np.arange(self.planes).reshape(self.shape)
        if self.depth_axis is None:
            return numbers.reshape(1, -1)
        return np.moveaxis(numbers, self.depth_axis, 0).reshape(self.shape[self.depth_axis], -1)

    def holding(self, depth: int, channels: int) -> "Stack":
        """Returns the stack for a volume of this depth and so many channels, with what axes it can keep."""
        axis = self.depth_axis
        if axis is not None and channels == self.planes // self.shape[axis] * self.samples:
            return self._replace(shape=(*self.shape[:axis], depth, *self.shape[axis + 1 :]))
        letter = "Z" if axis is None else self.axes[axis]
        one_channel = self._replace(axes=letter, shape=(depth,), samples=1, channel_names=())
        return one_channel.with_channels(channels)

    # --- In a receipt ---

    def to_record(self) -> dict[str, Any]:
        record = self._asdict()
        del record["nifti"], record["is_plain_array"]
        if self.nifti:
            header, affine, extension = self.nifti
            record["nifti"] = {"header": header.hex(), "affine": list(affine), "extension": extension}
        if self.is_plain_array:
            record["is_plain_array"] = True
        record["shape"] = list(self.shape)
        record["channel_names"] = list(self.channel_names)
        return record

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Stack":
        stack = cls(**record)
        if nifti := record.get("nifti"):
            meta = NiftiMeta(bytes.fromhex(nifti["header"]), tuple(nifti["affine"]), nifti["extension"])
            stack = stack._replace(nifti=meta)
        return stack._replace(shape=tuple(stack.shape), channel_names=tuple(stack.channel_names))


def page_key(key: str, page: int) -> str:
    return f"{key}_p{page:04}"


def series_key(key: str, series: int) -> str:
    return f"{key}_s{series:04}"


def without_page(key: str) -> tuple[str, int]:
    """Returns a page's key without the page's suffix, and the page. Steps may have added later suffixes."""
    match = _PAGE_KEY.fullmatch(key)
    if not match:
        return key, 0
    before, page, after = match.groups()
    return before + after, int(page)
