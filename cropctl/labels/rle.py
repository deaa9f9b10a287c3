"""COCO's run-length masks.

pycocotools decodes to the size of the whole image and trusts the runs to fit it. Here a mask is checked
first and only its own box is decoded, so a large image with many masks costs little.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cropctl.core.limits import MAX_SIDE
from cropctl.core.types import Array, Size
from cropctl.labels.box import Box


class Patch(NamedTuple):
    """The part of a mask that lies in its box."""

    top: int
    left: int
    pixels: Array  # bool


class Rle(NamedTuple):
    """A mask, as alternating runs of background and object, down one column after another."""

    size: Size
    counts: tuple[int, ...]
    compressed: bool = False  # whether COCO's string spells the counts, or a list

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Rle":
        """Reads COCO's form. Raises `ValueError` if the runs do not fill the mask's size."""
        size = record.get("size")
        counts = record.get("counts")
        if not (isinstance(size, list) and len(size) == 2 and all(map(_is_count, size))):
            raise ValueError("its RLE needs a `size` of [height, width]")
        if max(size) > MAX_SIDE:
            raise ValueError(f"the `size` of its RLE is past the limit of {MAX_SIDE:,} pixels a side")
        runs = _decompress(counts) if isinstance(counts, str) else counts
        if not (isinstance(runs, list) and all(map(_is_count, runs))):
            raise ValueError("its RLE `counts` are neither a list of run lengths nor COCO's string of them")
        height, width = map(int, size)
        if sum(runs) != height * width:
            raise ValueError(f"its RLE covers {sum(runs)} pixels, but its `size` is {width}x{height}")
        return cls((height, width), tuple(map(int, runs)), isinstance(counts, str))

    def to_record(self) -> dict[str, Any]:
        record: Any = {"size": list(self.size), "counts": list(self.counts)}
        if self.compressed and self.size[0] * self.size[1] < 2**32:  # pycocotools counts in 32 bits
            from pycocotools.mask import frPyObjects

            encoded: Any = frPyObjects(record, *self.size)
            record["counts"] = encoded["counts"].decode()
        return dict(record)

    @classmethod
    def from_patch(cls, patch: Patch, size: Size, compressed: bool) -> "Rle":
        """Encodes a mask of this size that is empty outside the patch."""
        height, width = size
        columns, rows = np.nonzero(np.diff(patch.pixels.T, prepend=False, append=False))
        edges, times = np.unique((columns + patch.left) * height + rows + patch.top, return_counts=True)
        edges = edges[(times == 1) & (edges < height * width)]  # a run may go on into the next column
        return cls(size, tuple(np.diff(edges, prepend=0, append=height * width).tolist()), compressed)

    @classmethod
    def union(cls, masks: Sequence["Rle"]) -> "Rle":
        """Returns the pixels that any of these masks has. They are of one size, and none is decoded."""
        size = masks[0].size
        run_ends = [np.cumsum(mask.counts) for mask in masks]
        starts = np.sort(np.concatenate([ends[:-1:2] for ends in run_ends]))
        stops = np.sort(np.concatenate([ends[1::2] for ends in run_ends]))
        apart = starts[1:] > stops[:-1]
        edges = np.column_stack([starts[np.append(True, apart)], stops[np.append(apart, True)]]).ravel()
        counts = np.trim_zeros(np.diff(edges, prepend=0, append=size[0] * size[1]), "b")
        return cls(size, tuple(counts.tolist()), masks[0].compressed)

    @property
    def area(self) -> int:
        return sum(self.counts[1::2])

    @property
    def box(self) -> Box:
        ends = np.cumsum(self.counts)
        first, last = ends[:-1:2], ends[1::2] - 1
        has_pixels = last >= first
        if not has_pixels.any():
            return Box(0.0, 0.0, 0.0, 0.0)
        height = self.size[0]
        left, top = np.divmod(first[has_pixels], height)
        right, bottom = np.divmod(last[has_pixels], height)
        if (left != right).any():  # a run goes on into the next column
            y0, y1 = 0, height
        else:
            y0, y1 = top.min(), bottom.max() + 1
        return Box(float(left[0]), float(y0), float(right[-1] + 1), float(y1))

    def decode(self) -> Patch:
        left, top, right, bottom = map(int, self.box)
        height = bottom - top
        columns, rows = np.divmod(np.cumsum(self.counts), self.size[0])
        ends = ((columns - left) * height + (rows - top).clip(0, height)).clip(0, height * (right - left))
        pixels = np.repeat(np.arange(len(ends)) % 2 == 1, np.diff(ends, prepend=0))
        return Patch(top, left, pixels.reshape(right - left, height).T)


def _is_count(value: object) -> bool:
    return isinstance(value, int | float) and value >= 0 and value % 1 == 0


def _decompress(text: str) -> list[int] | None:
    """Decodes COCO's string of runs, which pycocotools has no call for. Returns None if it is invalid.

    A character holds five bits of a signed number, lowest first, and a sixth that says whether more follow.
    From the fourth on, a number is the difference from the run two places before.
    """
    digits = np.frombuffer(text.encode(errors="replace"), np.uint8).astype(np.int64) - ord("0")
    if not len(digits) or digits.min() < 0 or digits.max() > 63 or digits[-1] >= 32:
        return None
    lasts = np.flatnonzero(digits < 32)
    lengths = np.diff(lasts, prepend=-1)
    firsts = lasts - lengths + 1
    values = digits % 32
    values[lasts] -= 32 * (values[lasts] >= 16)
    runs = np.add.reduceat(values << 5 * (np.arange(len(digits)) - np.repeat(firsts, lengths)), firsts)
    runs[1::2] = runs[1::2].cumsum()
    runs[2::2] = runs[2::2].cumsum()
    return list(runs.tolist())
