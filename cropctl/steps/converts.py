"""Changes of colour, range and dtype."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal

import numpy as np

from cropctl.core import dtypes, values
from cropctl.core.dtypes import precise_enough, round_to
from cropctl.core.models import NUMBER, Numbers, Wholes, choice_of, list_of, parsed_by
from cropctl.core.types import Array, DType
from cropctl.errors import ParameterError
from cropctl.steps.base import Branch, Step, StepInput, only
from cropctl.steps.operations import (
    AssumeNodata,
    LayOnWhite,
    Operation,
    PercentileStretch,
    PickBands,
    PixelFunction,
)
from cropctl.steps.parameters import DTypeName

Color = Literal["rgb", "gray", "rgba"]
CHANNELS = {"gray": 1, "rgb": 3, "rgba": 4}


def _percents(value: Any) -> tuple[float, ...]:
    percents = values.several(value, lambda own: values.finite(str(own).removesuffix("%")))
    if len(percents) != 2 or not 0 <= percents[0] < percents[1] <= 100:
        raise ParameterError("must be a lower and a higher percentile, from 0 to 100, such as [2, 98]")
    if percents[1] <= 1:
        raise ParameterError(f"takes percentages, so write [{100 * percents[0]:g}, {100 * percents[1]:g}]")
    return percents


class Convert(Step, PixelFunction):
    """Applies `bands`, `color`, then `stretch` or `(x * scale - mean) / std` in float32, and last `dtype`.

    Masks are left alone.
    """

    tag = "convert"
    example = "{color: rgb}"
    keeps_values = False

    bands: Wholes | None = None
    """The channels to keep, from 0 and in any order, such as `[2, 1, 0]`."""
    color: Annotated[Color, choice_of(Color)] | None = None
    """Gray is `0.299 R + 0.587 G + 0.114 B`. For `gray` and `rgb`, transparent pixels are laid on white."""
    background: Numbers | None = None
    """The gray or `[r, g, b]` to lay transparent images on in place of white, in the image's own range."""
    stretch: Annotated[tuple[float, float], parsed_by(_percents, list_of(NUMBER, 2))] | None = None
    """Percentiles of each band's valid pixels, as `[2, 98]`. They go to the dtype's ends, or to 0 and 1."""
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
        if not self.settings():
            raise ParameterError(f"needs one of `{'`, `'.join(type(self).model_fields)}`")
        if self.stretch and self.normalises:
            raise ParameterError(
                "`stretch` takes the place of `scale`, `mean` and `std`", "give those a later `convert`"
            )
        if self.bands is not None and min(self.bands, default=-1) < 0:
            raise ParameterError("`bands` must list channels, counted from 0, such as [2, 1, 0]")
        if self.color:
            self._check_lengths(CHANNELS[self.color])

    @property
    def uses_whole_image(self) -> bool:
        return bool(self.stretch)

    def problem_after(self, earlier: Sequence[Step]) -> str | None:
        if self.stretch and sum(bool(step.tiling) - bool(step.join) for step in earlier) > 0:
            return "a `stretch` must be the same for all the tiles of an image; put it before the tiling"
        return None

    @property
    def moves_pixels(self) -> bool:
        return False

    def lower(self, sample: StepInput) -> list[Branch]:
        operations: list[Operation] = [] if self.nodata is None else [AssumeNodata(self.nodata)]
        operations += [PickBands(self.bands)] if self.bands else []
        if self.color in ("gray", "rgb") and not self.background:
            operations.append(LayOnWhite())
        if not self.stretch:
            return only(*operations, self)
        recolor = self.model_copy(update={"dtype": None, "nodata": None})
        return only(*operations, recolor, PercentileStretch(self.stretch, self.dtype, self.nodata))

    def result_nodata(self) -> float | None:
        return self.nodata

    @property
    def normalises(self) -> bool:
        return bool(self.scale or self.mean or self.std)

    def result(self, channels: int, dtype: DType) -> tuple[int, DType]:
        if self.color and channels > 4:
            raise ParameterError(
                f"`color` cannot tell which of {channels} channels are colours",
                "choose them, as in `bands: [2, 1, 0]`",
            )
        channels = CHANNELS[self.color] if self.color else channels
        self._check_lengths(channels)
        new = np.dtype(self.dtype or ("float32" if self.normalises else dtype))
        if self.dtype and not self.scale and not np.can_cast(np.float32 if new == np.float32 else dtype, new):
            raise ParameterError(
                f"dtype {new} is too narrow for {dtype}", "add a `scale` (`scale: 1` just rounds and clips)"
            )
        return channels, new

    def _check_lengths(self, channels: int) -> None:
        for name in ("scale", "mean", "std"):
            if (given := getattr(self, name)) and len(given) not in (1, channels):
                raise ParameterError(
                    f"`{name}` has {len(given)} numbers for {channels} channels", "give one, or set `color`"
                )

    def alpha_after(self, alpha_channel: int | None) -> int | None:
        if self.mean or self.color in ("gray", "rgb"):  # less a mean, 0 no longer means transparent
            return None
        return 3 if self.color else alpha_channel

    def keeps_channels(self, channels: int) -> bool:
        return not self.color or CHANNELS[self.color] in (channels, channels - 1)

    def keeps_units(self) -> bool:
        return not (self.normalises or self.background)

    def keeps_profile(self) -> bool:
        return not (self.mean or self.std) and len(self.scale or ()) <= 1  # one scale changes the depth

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
