"""Lays transparent pixels on white, before a change of colour drops their alpha."""

from dataclasses import dataclass

import numpy as np

from cropctl.core.dtypes import precise_enough, round_to
from cropctl.core.types import Array, DType
from cropctl.steps.operations import PixelFunction


@dataclass(frozen=True)
class OnWhite(PixelFunction):
    """Takes the last channel for alpha, and returns the others."""

    opaque: float  # in the image's range, as earlier steps have left it; white has this value too
    nodata: float | None

    def result(self, channels: int, dtype: DType) -> tuple[int, DType]:
        return channels - 1, dtype

    def result_nodata(self) -> float | None:
        return self.nodata

    def keeps_channels(self, channels: int) -> bool:
        return True

    def keeps_units(self) -> bool:
        return True

    def keeps_profile(self) -> bool:
        return True

    @np.errstate(over="ignore", invalid="ignore")  # NaN and infinity are ordinary pixels
    def apply(self, pixels: Array) -> Array:
        colors = pixels[..., :-1].copy()
        shows_through = pixels[..., -1] < self.opaque
        clear = pixels[shows_through].astype(precise_enough(pixels.dtype))
        cover = clear[:, -1:] / self.opaque
        colors[shows_through] = round_to(clear[:, :-1] * cover + self.opaque * (1 - cover), pixels.dtype)
        return colors
