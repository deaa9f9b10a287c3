"""Makes any pixels visible: stretches images, and gives ids colours."""

import colorsys
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from cropctl.core.types import Array
from cropctl.plan.nodata import is_valid

Color = tuple[int, int, int]

BACKGROUND: Color = (22, 27, 34)
TEXT: Color = (236, 240, 245)
FAINT: Color = (145, 155, 168)
ACCENT: Color = (255, 214, 64)

_DISTINCT: tuple[Color, ...] = (
    (255, 72, 132), (64, 232, 255), (255, 150, 40), (178, 120, 255), (150, 255, 90),
    (255, 255, 255), (60, 130, 255), (255, 80, 60), (40, 220, 170), (255, 170, 220),
)  # fmt: skip
_CLIPPED_PERCENT = 1  # at each end, so that a few hot pixels do not darken the rest


def color_of(number: int) -> Color:
    if 0 <= number < len(_DISTINCT):
        return _DISTINCT[number]
    red, green, blue = colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.75, 1)  # golden steps stay far apart
    return int(red * 255), int(green * 255), int(blue * 255)


def color_of_id(value: int, palette: bytes | None, background: Container[int | str]) -> Color:
    if palette and value >= 0 and any(entry := palette[3 * value : 3 * value + 3]):
        return entry[0], entry[1], entry[2]
    return (0, 0, 0) if value in background else color_of(value - 1)


def ids_in_color(mask: Array, palette: bytes | None, background: Container[int | str]) -> Array:
    """Returns the mask as RGB. One that is in colour already stays as it is."""
    if mask.shape[2] >= 3 and mask.dtype == np.uint8:
        return mask[..., :3]
    values, places = np.unique(ids_of(mask), return_inverse=True)
    colors: Array = np.array([color_of_id(int(value), palette, background) for value in values], np.uint8)
    return colors[places.reshape(mask.shape[:2])]


def ids_of(mask: Array) -> Array:
    if mask.dtype.kind != "f":
        return mask[..., 0]
    ids: Array = np.ceil(np.nan_to_num(mask[..., 0], posinf=0, neginf=0))
    return ids


class Stretch(NamedTuple):
    """Which bands to show, and the values that become black and white in each."""

    bands: tuple[int, ...]
    low: Array
    high: Array

    @classmethod
    def fitting(cls, pictures: Sequence[Array], nodata: float | None, wanted: Sequence[int]) -> "Stretch":
        """Chooses a stretch for these pictures. 8-bit gray and colour are shown as they are."""
        channels, dtype = pictures[0].shape[2], pictures[0].dtype
        bands = tuple(wanted) if wanted and max(wanted) < channels else (0, 1, 2) if channels > 2 else (0,)
        if dtype == np.uint8 and channels <= 4:
            return cls(bands, np.zeros(1), np.full(1, 255.0))
        ends = []
        for band in bands:
            values = np.concatenate([picture[..., band].ravel() for picture in pictures])
            values = values[_holds_data(values, nodata)].astype(np.float64)
            ends.append(_ends(values) if values.size else (0.0, 1.0))
        low, high = np.array(ends).T
        return cls(bands, low, high)

    @np.errstate(over="ignore", invalid="ignore")
    def apply(self, pixels: Array, nodata: float | None, has_alpha: bool) -> Array:
        """Returns RGB, with a checkerboard where there is no data."""
        shown = pixels[..., self.bands]
        levels = np.nan_to_num((shown.astype(float) - self.low) / (self.high - self.low)).clip(0, 1) * 255
        cover = np.array(_holds_data(shown, nodata).any(axis=2, keepdims=True), np.float32)
        if has_alpha:
            cover *= pixels[..., -1:] / np.float32(255)
        rows, columns = np.arange(pixels.shape[0])[:, None], np.arange(pixels.shape[1])
        board = np.where((rows // 8 + columns // 8) % 2, 62, 46)[..., None]
        blended = np.rint(levels * cover + board * (1 - cover)).astype(np.uint8)
        return np.ascontiguousarray(np.broadcast_to(blended, (*pixels.shape[:2], 3)))


def _holds_data(values: Array, nodata: float | None) -> Array:
    finite: Array = np.isfinite(values)
    return finite if nodata is None else finite & is_valid(values, nodata)


def _ends(values: Array) -> tuple[float, float]:
    low, high = np.percentile(values, [_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT], method="nearest")
    if low == high:  # a few specks on a plain ground
        low, high = values.min(), values.max()
    if low == high:
        margin = max(abs(low), 1)
        return low - margin, high + margin
    return low, high
