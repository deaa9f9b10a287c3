"""Changes of colour, range and dtype."""

from functools import lru_cache
from typing import Annotated, Literal

import numpy as np

from cropctl.core import dtypes
from cropctl.core.dtypes import precise_enough, round_to
from cropctl.core.models import Numbers, choice_of
from cropctl.core.types import Array, DType
from cropctl.errors import ParameterError
from cropctl.steps.base import Branch, Step, StepInput, only
from cropctl.steps.operations import PixelFunction
from cropctl.steps.parameters import DTypeName

Color = Literal["rgb", "gray", "rgba"]
CHANNELS = {"gray": 1, "rgb": 3, "rgba": 4}


class Convert(Step, PixelFunction):
    """Applies `color`, then `(x * scale - mean) / std` in float32, then `dtype`. Masks are left alone."""

    tag = "convert"
    example = "{color: rgb}"
    keeps_values = False

    color: Annotated[Color, choice_of(Color)] | None = None
    """Gray is `0.299 R + 0.587 G + 0.114 B`. Alpha is dropped, unless there is a `background`."""
    background: Numbers | None = None
    """The gray or `[r, g, b]` to lay transparent images on, in the image's own range."""
    scale: Numbers | None = None
    """One number, or one a channel. A ratio such as `1/255` will do."""
    mean: Numbers | None = None
    """One number, or one a channel."""
    std: Numbers | None = None
    """One number, or one a channel."""
    dtype: DTypeName | None = None
    """By default float32 after arithmetic. Integers are rounded and clipped; a narrower one needs `scale`."""

    def check(self) -> None:
        if self.background and not self.color:
            raise ParameterError("`background` needs a `color`; add `color: rgb`")
        if self.background and len(self.background) not in (1, 3):
            raise ParameterError(f"background {list(self.background)} must be one number or [r, g, b]")
        if self.std and 0 in self.std:
            raise ParameterError("std 0 would divide by zero; give the channels' standard deviations")
        if not self.settings():
            raise ParameterError("needs one of `color`, `scale`, `mean`, `std`, `dtype`")
        if self.color:
            self._check_lengths(CHANNELS[self.color])

    def lower(self, sample: StepInput) -> list[Branch]:
        return only(self)

    @property
    def normalises(self) -> bool:
        return bool(self.scale or self.mean or self.std)

    def result(self, channels: int, dtype: DType) -> tuple[int, DType]:
        if self.color and channels > 4:
            raise ParameterError(
                f"`color` cannot tell which of {channels} channels are colours; "
                "choose them first, as in `crop: {size: 3, axis: -1}`"
            )
        channels = CHANNELS[self.color] if self.color else channels
        self._check_lengths(channels)
        new = np.dtype(self.dtype or ("float32" if self.normalises else dtype))
        if self.dtype and not self.scale and not np.can_cast(np.float32 if new == np.float32 else dtype, new):
            raise ParameterError(
                f"dtype {new} is too narrow for {dtype}; add a `scale` (`scale: 1` just rounds and clips)"
            )
        return channels, new

    def _check_lengths(self, channels: int) -> None:
        for name in ("scale", "mean", "std"):
            if (given := getattr(self, name)) and len(given) not in (1, channels):
                raise ParameterError(
                    f"`{name}` has {len(given)} numbers for {channels} channels; give one, or set `color`"
                )

    def alpha_after(self, alpha_channel: int | None) -> int | None:
        if self.mean or self.color in ("gray", "rgb"):  # less a mean, 0 no longer means transparent
            return None
        return 3 if self.color else alpha_channel

    def keeps_channels(self, channels: int) -> bool:
        return not self.color or CHANNELS[self.color] in (channels, channels - 1)

    def keeps_units(self) -> bool:
        return not (self.normalises or self.background)

    def reads_alpha(self, channels: int) -> bool:
        return channels in (2, 4) and bool(self.background or self.color == "rgba")

    def changes(self, channels: int, dtype: DType) -> bool:
        return self.result(channels, dtype) != (channels, dtype) or bool(self.normalises or self.background)

    @np.errstate(over="ignore", invalid="ignore")  # NaN and infinity are ordinary pixels
    def apply(self, pixels: Array) -> Array:
        channels, dtype = self.result(pixels.shape[2], pixels.dtype)
        if self.color:
            pixels = self._recolor(pixels)
        if self.normalises:
            # Row by row: NumPy is slow to broadcast over a last axis of three.
            rows = pixels.astype(np.float32, order="C").reshape(len(pixels), -1)
            terms = {np.multiply: self.scale, np.subtract: self.mean, np.divide: self.std}
            for operation, given in terms.items():
                if given:
                    operation(rows, _along_row(given, rows.shape[1]), out=rows)
            pixels = rows.reshape(*pixels.shape[:2], channels)
        return round_to(pixels, dtype)

    def _recolor(self, pixels: Array) -> Array:
        """Changes to gray, RGB or RGBA. Channels that are only moved keep their dtype, and so every bit."""
        has_alpha = pixels.shape[2] in (2, 4)
        colors = pixels[..., :-1] if has_alpha else pixels
        opaque = np.array(dtypes.opaque(pixels.dtype), pixels.dtype)
        alpha = pixels[..., -1:] if has_alpha else opaque
        exact = precise_enough(pixels.dtype)
        if has_alpha and self.background:
            cover = alpha.astype(exact) / opaque.astype(exact)
            colors, alpha = colors * cover + np.array(self.background, exact) * (1 - cover), opaque
        if self.color == "gray":
            if colors.shape[2] == 1:
                return colors.copy()
            red, green, blue = (colors[..., i : i + 1].astype(exact) for i in range(3))
            gray: Array = red * 0.299 + green * 0.587 + blue * 0.114
            return gray
        result = np.empty((*pixels.shape[:2], 4 if self.color == "rgba" else 3), colors.dtype)
        for channel in range(3):  # several times as fast as one assignment over a last axis of three
            result[..., channel] = colors[..., channel % colors.shape[2]]
        if self.color == "rgba":
            result[..., 3:] = alpha
        return result


@lru_cache(maxsize=16)
def _along_row(numbers: tuple[float, ...], length: int) -> Array:
    one_pixel = np.array(numbers, np.float32)
    return one_pixel if len(numbers) == 1 else np.tile(one_pixel, length // len(numbers))
