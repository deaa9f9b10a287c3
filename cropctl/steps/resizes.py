"""Resizing."""

from fractions import Fraction
from typing import Annotated, Any

from cropctl.core import values
from cropctl.core.lengths import metres
from cropctl.core.models import NUMBER, Length, Positive, SizeValue, any_of, list_of, parsed_by
from cropctl.core.types import Size
from cropctl.errors import ParameterError
from cropctl.steps.base import Branch, Step, StepInput, only
from cropctl.steps.crops import trimmed_to_multiple
from cropctl.steps.operations import Resample
from cropctl.steps.parameters import FilterName

NEAR_ENOUGH = 0.02  # resampling 0.499 um to 0.5 um would only blur it

Scales = float | tuple[float, ...]


def _scales(value: Any) -> Scales:
    scales = values.several(value, values.finite)
    if not scales or len(set(scales)) < len(scales):
        raise ParameterError("must be a number, or a list that has each scale once, such as [0.5, 1, 1.5]")
    if min(scales) <= 0:
        raise ParameterError(f"scale {min(scales):g} must be above 0")
    return scales if values.is_list(value) else scales[0]


def scaled(sides: Size, scale: Fraction) -> Size:
    """To the nearest pixel, with halves rounded up."""
    height, width = (max((2 * side * scale + 1) // 2, 1) for side in sides)
    return height, width


def _at_pixel_size(sample: StepInput, wanted: float) -> Size:
    if not sample.pixel_size:
        raise ParameterError(
            "the image records no size of its pixels, or one in an unknown unit, or spans too many degrees "
            "to have one",
            "give it as `input.pixel_size` (--input-pixel-size), or warp a map to a local CRS",
        )
    lengths = (round(n * own / wanted, 6) for n, own in zip(sample.shape, sample.pixel_size, strict=False))
    height, width = (max(int(length + 0.5), 1) for length in lengths)
    return height, width


def _reduction_at_hand(sample: StepInput, wanted: float, may_read_level: bool) -> tuple[float, float] | None:
    """The factors of the image, or of a level, whose pixels are near enough to be used as they are."""
    if not sample.pixel_size:
        return None
    reductions: list[tuple[float, float]] = [(1, 1)]
    if may_read_level:
        reductions += [level.factors for level in sample.levels]
    for factors in reductions:
        ratios = (size * factor / wanted for size, factor in zip(sample.pixel_size, factors, strict=True))
        if all(abs(ratio - 1) <= NEAR_ENOUGH for ratio in ratios):
            return factors
    return None


class Resize(Step):
    """Resizes as Pillow does: half-pixel centres, antialiased when shrinking."""

    tag = "resize"
    example = "{size: 224}"

    size: SizeValue | None = None
    """The new size, whatever the aspect ratio."""
    shorter: Positive | None = None
    """The new length of the shorter side. The other keeps the ratio, to the nearest pixel."""
    longer: Positive | None = None
    """The new length of the longer side."""
    scale: Annotated[Scales, parsed_by(_scales, any_of(NUMBER, list_of(NUMBER)))] | None = None
    """A factor for both sides. A list gives a sample for each, whose key gains a suffix such as `_s0.5`."""
    pixel_size: Length | None = None
    """A pixel's new size, on the ground or the slide. A level within 2% of it is not resampled."""
    filter: FilterName = "bilinear"
    """Masks always take `nearest`."""
    upscale: bool = True
    """With `false`, no side grows: a smaller image stays as it is."""

    def check(self) -> None:
        self.one_of("size", "shorter", "longer", "scale", "pixel_size")
        if self.scale and not self.upscale:
            raise ParameterError("a `scale` says itself whether to enlarge", "leave `upscale` out")

    @property
    def multiplies(self) -> bool:
        return isinstance(self.scale, tuple)

    @property
    def gives_mixed_shapes(self) -> bool:
        return self.multiplies

    @property
    def reads_levels(self) -> bool:
        return bool(self.pixel_size)

    @property
    def wanted_pixel_size(self) -> str | None:
        return self.pixel_size if self.upscale else None

    def lower(self, sample: StepInput) -> list[Branch]:
        sides = sample.shape[:2]
        if self.pixel_size:
            factors = _reduction_at_hand(sample, metres(self.pixel_size), self.filter != "nearest")
            if factors and min(sides) >= max(factors):
                return self._as_stored(sides, factors)
        if isinstance(self.scale, tuple):
            return [
                Branch((self._by(Fraction(str(scale)), sides),), f"_s{scale}".removesuffix(".0"))
                for scale in self.scale
            ]
        if wanted := self.size or (self.pixel_size and _at_pixel_size(sample, metres(self.pixel_size))):
            size = wanted if self.upscale else (min(wanted[0], sides[0]), min(wanted[1], sides[1]))
            return only(Resample(size, self.filter, self.reads_levels))
        if self.shorter:
            return only(self._by(Fraction(self.shorter, min(sides)), sides))
        if self.longer:
            return only(self._by(Fraction(self.longer, max(sides)), sides))
        return only(self._by(Fraction(str(self.scale)), sides))  # as typed, so that halves are exact

    def _as_stored(self, sides: Size, factors: tuple[float, float]) -> list[Branch]:
        """Asks for just the pixels of a level, so that it is copied and not resampled."""
        if factors == (1, 1):
            return only()
        if factors[0] % 1 or factors[1] % 1:  # an overview that is stretched over the whole image
            size = round(sides[0] / factors[0]), round(sides[1] / factors[1])
            return only(Resample(size, self.filter, from_levels=True))
        down, across = map(int, factors)
        reduce = Resample((sides[0] // down, sides[1] // across), self.filter, from_levels=True)
        return only(trimmed_to_multiple(sides, (down, across)), reduce)

    def _by(self, scale: Fraction, sides: Size) -> Resample:
        return Resample(scaled(sides, scale) if self.upscale or scale < 1 else sides, self.filter)
