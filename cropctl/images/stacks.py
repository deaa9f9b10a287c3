"""How the planes of a multi-page TIFF are arranged: along depth, time and channels."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cropctl.core.types import Array

_PAGE_SUFFIX = re.compile(r"(.*)_p(\d{4,})(.*)", re.DOTALL)


class Stack(NamedTuple):
    """A *plane* is one TIFF page. A *page*, to `input.pages`, is all the channels at one depth and time."""

    axes: str  # those before Y and X, in tifffile's letters
    shape: tuple[int, ...]  # their lengths
    samples: int = 1  # in each plane: 3 for RGB
    kind: str = ""  # ome or imagej, if the file is one
    spacing: float | None = None  # in metres, along Z
    channel_names: tuple[str, ...] = ()
    is_one_page: bool = False  # whether the picture holds just one page of it, and not all the planes
    interval: float | None = None  # in seconds, along T
    page_axes: str = ""  # the order in which pages are counted, if a mask's axes differ from its image's
    series: int | None = None  # its number, if its file holds several separate images

    @property
    def planes(self) -> int:
        return math.prod(self.shape)

    @property
    def page_lengths(self) -> dict[str, int]:
        """The length of each axis along which pages are counted."""
        return {axis: length for axis, length in zip(self.axes, self.shape, strict=True) if axis != "C"}

    @property
    def pages(self) -> int:
        return math.prod(length for axis, length in zip(self.axes, self.shape, strict=True) if axis != "C")

    @property
    def is_declared(self) -> bool:
        """Whether the file says what its axes are. tifffile calls the others I or Q."""
        return not set(self.axes) & set("IQ")

    def can_follow(self, image: "Stack") -> bool:
        """False if both have the same axes, and their lengths differ."""
        has_same_axes = self.is_declared and self.page_lengths.keys() == image.page_lengths.keys()
        return not has_same_axes or self.page_lengths == image.page_lengths

    def following(self, image: "Stack") -> "Stack":
        """Returns this stack of a mask or a pair, with its pages counted as those of its image are."""
        ours, theirs = "".join(self.page_lengths), "".join(image.page_lengths)
        if self.is_declared and ours != theirs and sorted(ours) == sorted(theirs):
            return self._replace(page_axes=theirs)
        return self

    def planes_by_page(self) -> Array:
        """The numbers of the planes, as (pages, channels)."""
        numbers = np.arange(self.planes).reshape(self.shape)
        if self.page_axes:
            order = [self.axes.index(axis) for axis in self.page_axes + "C" if axis in self.axes]
            numbers = numbers.transpose(order)
        elif "C" in self.axes:
            numbers = np.moveaxis(numbers, self.axes.index("C"), -1)
        return numbers.reshape(self.pages, -1)

    def with_channels(self, channels: int) -> "Stack":
        """The stack whose pages each have so many channels, as a model's predictions may."""
        if channels == self.planes_by_page().shape[1] * self.samples:
            return self
        lengths = [(axis, length) for axis, length in zip(self.axes, self.shape, strict=True) if axis != "C"]
        axes, shape = zip(*lengths, *[("C", channels)] * (channels > 1), strict=True)
        return self._replace(axes="".join(axes), shape=shape, samples=1, channel_names=())

    def to_record(self) -> dict[str, Any]:
        return {
            key: list(value) if isinstance(value, tuple) else value for key, value in self._asdict().items()
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Stack":
        values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in record.items()}
        return cls(**values)


def page_key(key: str, page: int) -> str:
    return f"{key}_p{page:04}"


def series_key(key: str, series: int) -> str:
    return f"{key}_s{series:04}"


def without_page(key: str) -> tuple[str, int]:
    """Takes the suffix out of a page's key, and returns it as a number. Steps may have added others."""
    match = _PAGE_SUFFIX.fullmatch(key)
    return (match[1] + match[3], int(match[2])) if match else (key, 0)
