"""The `convert` step: changes of colour, range and dtype."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, Literal

import numpy as np

from cropctl.core import dtypes, values
from cropctl.core.dtypes import precise_enough, round_to
from cropctl.core.models import NUMBER, Numbers, Wholes, choice_of, list_of, parsed_by
from cropctl.core.types import Array, DType
from cropctl.errors import ParameterError
from cropctl.steps.base import Branch, Step, StepInput, count_open_tilings, only
from cropctl.steps.operations import (
    AssumeNodata,
    LayOnWhite,
    Operation,
    PercentileStretch,
    PickBands,
    PixelFunction,
)
from cropctl.steps.parameters import DTypeName, require_any_parameter

Color = Literal["rgb", "gray", "rgba"]
_CHANNELS_OF_COLOR = {"gray": 1, "rgb": 3, "rgba": 4}


def _parse_percent(value: Any) -> float:
    return values.finite(str(value).removesuffix("%"))


def _parse_stretch(value: Any) -> tuple[float, ...]:
    percents = values.several(value, _parse_percent)
    if len(percents) != 2 or not 0 <= percents[0] < percents[1] <= 100:
        raise ParameterError("must be a lower and a higher percentile, from 0 to 100, such as [2, 98]")
    low, high = percents
    if high <= 1:
        raise ParameterError(f"takes percentages, so write [{100 * low:g}, {100 * high:g}]")
    return percents


def _parse_window(value: Any) -> tuple[float, ...]:
    ends = values.several(value, values.finite)
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ParameterError(
            "must be a lower and a higher value, such as [-160, 240] for a width of 400 at 40"
        )
    return ends


class Convert(Step, PixelFunction):
    """Applies `bands`, `color`, then `stretch`, `window` or `(x * scale - mean) / std`, and last `dtype`.

    Masks are left alone.
    """

    tag = "convert"
    example = "{color: rgb}"
    keeps_values = False
    moves_pixels = False

    bands: Wholes | None = None
    """The channels to keep, from 0 and in any order, such as `[2, 1, 0]`."""
    color: Annotated[Color, choice_of(Color)] | None = None
    """Gray is `0.299 R + 0.587 G + 0.114 B`. For `gray` and `rgb`, transparent pixels are laid on white."""
    background: Numbers | None = None
    """The gray or `[r, g, b]` to lay transparent images on in place of white, in the image's own range."""
    stretch: Annotated[tuple[float, float], parsed_by(_parse_stretch, list_of(NUMBER, 2))] | None = None
    """Percentiles of each band's valid pixels, as `[2, 98]`. They go to the dtype's ends, or to 0 and 1."""
    window: Annotated[tuple[float, float], parsed_by(_parse_window, list_of(NUMBER, 2))] | None = None
    """Values to clip to, as `[-160, 240]` in CT. They go to the ends of `dtype`, or to 0 and 1 in float32."""
    scale: Numbers | None = None
    """One number, or one a channel. A ratio such as `1/255` will do."""
    mean: Numbers | None = None
    """One number, or one a channel."""
    std: Numbers | None = None
    """One number, or one a channel."""
    dtype: DTypeName | None = None
    """By default float32 after arithmetic. Integers are rounded and clipped; a narrower one needs `scale`."""
    nodata: Annotated[float, parsed_by(values.number, NUMBER)] | None = None
    """The result's NoData value, which no valid pixel takes. Also the source's, if that records none."""

    # --- As a step ---

    def check(self) -> None:
        if self.background and not self.color:
            raise ParameterError("`background` needs a `color`", "add `color: rgb`")
        if self.background and len(self.background) not in (1, 3):
            raise ParameterError(f"background {list(self.background)} must be one number or [r, g, b]")
        if self.std and 0 in self.std:
            raise ParameterError("std 0 would divide by zero", "give the channels' standard deviations")
        if self.mean and self.std and self.dtype and np.dtype(self.dtype).kind != "f":
            raise ParameterError(
                f"`mean` and `std` give values around 0, of which {self.dtype} would keep only a few",
                f"leave out `dtype`, or add a second step, `convert: {{scale: 255, dtype: {self.dtype}}}`",
            )
        require_any_parameter(self)
        self.one_of("stretch", "window", required=False)
        if (self.stretch or self.window) and (self.scale or self.mean or self.std):
            key = "stretch" if self.stretch else "window"
            raise ParameterError(
                f"`{key}` takes the place of `scale`, `mean` and `std`", "give those a later `convert`"
            )
        if self.bands is not None and (not self.bands or min(self.bands) < 0):
            raise ParameterError("`bands` must list channels, counted from 0, such as [2, 1, 0]")
        if self.color:
            self._check_numbers_per_channel(_CHANNELS_OF_COLOR[self.color])

    def _check_numbers_per_channel(self, channels: int) -> None:
        for name in ("scale", "mean", "std"):
            numbers = getattr(self, name)
            if numbers and len(numbers) not in (1, channels):
                raise ParameterError(
                    f"`{name}` has {len(numbers)} numbers for {channels} channels", "give one, or set `color`"
                )

    @property
    def _normalises(self) -> bool:
        return bool(self.window or self.scale or self.mean or self.std)

    @property
    def uses_whole_image(self) -> bool:
        return bool(self.stretch)

    def problem_after(self, earlier: Sequence[Step]) -> str | None:
        if self.stretch and count_open_tilings(earlier) > 0:
            return "a `stretch` must be the same for all the tiles of an image; put it before the tiling"
        return None

    def lower(self, sample: StepInput) -> list[Branch]:
        operations: list[Operation] = []
        if self.nodata is not None:
            operations.append(AssumeNodata(self.nodata))
        if self.bands:
            operations.append(PickBands(self.bands))
        if self.color in ("gray", "rgb") and not self.background:
            operations.append(LayOnWhite())
        if self.stretch:
            # The stretch comes last, so it is the one to set the dtype and the NoData value.
            operations.append(self.model_copy(update={"dtype": None, "nodata": None}))
            operations.append(PercentileStretch(self.stretch, self.dtype, self.nodata))
        else:
            operations.append(self)
        return only(*operations)

    # --- As a function of each pixel ---

    def result(self, channels: int, dtype: DType) -> tuple[int, DType]:
        if self.color:
            if channels > 4:
                raise ParameterError(
                    f"`color` cannot tell which of {channels} channels are colours",
                    "choose them, as in `bands: [2, 1, 0]`",
                )
            channels = _CHANNELS_OF_COLOR[self.color]
        self._check_numbers_per_channel(channels)

        if not self.dtype:
            return channels, np.dtype("float32" if self._normalises else dtype)
        new_dtype = np.dtype(self.dtype)
        is_wide_enough = new_dtype == np.float32 or np.can_cast(dtype, new_dtype)
        if not (is_wide_enough or self.scale or self.window):
            raise ParameterError(
                f"dtype {new_dtype} is too narrow for {dtype}",
                "add a `scale` (`scale: 1` just rounds and clips)",
            )
        return channels, new_dtype

    def result_nodata(self) -> float | None:
        return self.nodata

    def alpha_after(self, alpha_channel: int | None) -> int | None:
        if self.mean or self.window:  # once a value is subtracted, 0 no longer means transparent
            return None
        if self.color == "rgba":
            return 3
        if self.color:
            return None
        return alpha_channel

    def keeps_channels(self, channels: int) -> bool:
        if not self.color:
            return True
        return _CHANNELS_OF_COLOR[self.color] in (channels, channels - 1)  # at most the alpha is dropped

    def keeps_units(self) -> bool:
        return not (self._normalises or self.background)

    def keeps_profile(self) -> bool:
        if self.mean or self.std or self.window:
            return False
        return not self.scale or len(self.scale) == 1  # one scale for all channels only changes the depth

    def reads_alpha(self, channels: int) -> bool:
        return channels in (2, 4) and bool(self.background or self.color == "rgba")

    def changes(self, channels: int, dtype: DType) -> bool:
        if self.result(channels, dtype) != (channels, dtype):
            return True
        return bool(self._normalises or self.background)

    @np.errstate(over="ignore", invalid="ignore")  # NaN and infinity are ordinary pixels
    def apply(self, pixels: Array) -> Array:
        _, dtype = self.result(pixels.shape[2], pixels.dtype)
        if self.color:
            pixels = self._recolor(pixels)
        if self.window:
            pixels = _through_window(pixels, self.window, dtype)
        elif self._normalises:
            pixels = self._normalise(pixels)
        return round_to(pixels, dtype)

    def _recolor(self, pixels: Array) -> Array:
        """Changes to gray, RGB or RGBA. Channels that are only moved keep their dtype, and so every bit."""
        opaque = np.array(dtypes.opaque(pixels.dtype), pixels.dtype)
        float_dtype = precise_enough(pixels.dtype)
        colors = pixels
        alpha = opaque
        if pixels.shape[2] in (2, 4):
            colors = pixels[..., :-1]
            if self.background:
                opacity = pixels[..., -1:].astype(float_dtype) / opaque.astype(float_dtype)
                colors = colors * opacity + np.array(self.background, float_dtype) * (1 - opacity)
            else:
                alpha = pixels[..., -1:]

        is_gray = colors.shape[2] == 1
        if self.color == "gray":
            if is_gray:
                return colors.copy()
            red = colors[..., 0:1].astype(float_dtype)
            green = colors[..., 1:2].astype(float_dtype)
            blue = colors[..., 2:3].astype(float_dtype)
            gray: Array = red * 0.299 + green * 0.587 + blue * 0.114
            return gray

        channels = 4 if self.color == "rgba" else 3
        result = np.empty((*pixels.shape[:2], channels), colors.dtype)
        for channel in range(3):  # several times as fast as one assignment over a last axis of three
            result[..., channel] = colors[..., 0 if is_gray else channel]
        if self.color == "rgba":
            result[..., 3:] = alpha
        return result

    def _normalise(self, pixels: Array) -> Array:
        """Returns `(pixels * scale - mean) / std` in float32."""
        # Row by row: NumPy is slow to broadcast over a last axis of three.
        rows = pixels.astype(np.float32, order="C").reshape(len(pixels), -1)
        row_length = rows.shape[1]
        if self.scale:
            rows *= _repeated_along_row(self.scale, row_length)
        if self.mean:
            rows -= _repeated_along_row(self.mean, row_length)
        if self.std:
            rows /= _repeated_along_row(self.std, row_length)
        return rows.reshape(pixels.shape)


def _through_window(pixels: Array, window: tuple[float, float], dtype: DType) -> Array:
    """Returns floats in which the window's ends have become black and white, as `dtype` has those."""
    low, high = window
    black, white = dtypes.black_and_white(dtype)
    floats = pixels.astype(np.result_type(precise_enough(pixels.dtype), precise_enough(dtype)))
    shares = (floats.clip(low, high) - low) / (high - low)
    return np.asarray(black + shares.clip(0, 1) * (white - black))


@lru_cache(maxsize=16)
def _repeated_along_row(numbers: tuple[float, ...], row_length: int) -> Array:
    """Returns one number for each channel, repeated for every pixel of a row. A lone number broadcasts."""
    one_pixel = np.array(numbers, np.float32)
    if len(numbers) == 1:
        return one_pixel
    return np.tile(one_pixel, row_length // len(numbers))


@dataclass(frozen=True)
class OnWhite(PixelFunction):
    """Carries out `LayOnWhite`: takes the last channel for alpha, and returns the others laid on white."""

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
        is_translucent = pixels[..., -1] < self.opaque
        translucent = pixels[is_translucent].astype(precise_enough(pixels.dtype))
        opacity = translucent[:, -1:] / self.opaque
        blended = translucent[:, :-1] * opacity + self.opaque * (1 - opacity)
        colors[is_translucent] = round_to(blended, pixels.dtype)
        return colors
