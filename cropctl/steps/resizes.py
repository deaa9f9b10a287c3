"""The steps that resample: resizes, aspect-ratio buckets, and pairs for super-resolution."""

from fractions import Fraction
from functools import lru_cache
from typing import Annotated, Any

from cropctl.core import values
from cropctl.core.limits import check_size
from cropctl.core.models import NUMBER, BadKey, Length, Positive, SizeValue, any_of, list_of, parsed_by
from cropctl.core.types import Size
from cropctl.core.values import metres
from cropctl.errors import ParameterError
from cropctl.geometry.window import Window
from cropctl.steps.base import Branch, Step, StepInput, only
from cropctl.steps.crops import trim_to_multiple
from cropctl.steps.operations import Move, ReduceToPair, Resample
from cropctl.steps.parameters import FilterName

_PIXEL_SIZE_TOLERANCE = 0.02  # resampling 0.499 um to 0.5 um would only blur the image
_LONGEST_BUCKET_SIDE = 1 << 15  # a larger `area` must be a number of pixels, and not a side

Scales = float | tuple[float, ...]


def _parse_scales(value: Any) -> Scales:
    scales = values.several(value, values.finite)
    if not scales or len(set(scales)) < len(scales):
        raise ParameterError("must be a number, or a list that has each scale once, such as [0.5, 1, 1.5]")
    if min(scales) <= 0:
        raise ParameterError(f"scale {min(scales):g} must be above 0")
    return scales if values.is_list(value) else scales[0]


def _scaled_size(size: Size, numerator: int, denominator: int) -> Size:
    """Multiplies each side by a ratio, to the nearest pixel. It works in integers, so halves round up."""
    sides = []
    for side in size:
        sides.append(max((2 * side * numerator + denominator) // (2 * denominator), 1))
    return tuple(sides)


class Resize(Step):
    """Resizes as Pillow does: half-pixel centres, antialiased when shrinking."""

    tag = "resize"
    example = "{shorter: 256}"
    keys_per_axis = ("size",)

    size: SizeValue | None = None
    """The new size, whatever the aspect ratio."""
    shorter: Positive | None = None
    """The new length of the shorter side. The other keeps the ratio, to the nearest pixel."""
    longer: Positive | None = None
    """The new length of the longer side."""
    scale: Annotated[Scales, parsed_by(_parse_scales, any_of(NUMBER, list_of(NUMBER)))] | None = None
    """A factor for every side. A list gives a sample for each, whose key gains a suffix such as `_s0.5`."""
    pixel_size: Length | None = None
    """A pixel's new size: on the ground, on the slide, or on each axis of a volume. A level within 2% of it
    is not resampled."""
    filter: FilterName = "bilinear"
    """Masks always take `nearest`."""
    upscale: bool = True
    """With `false`, no side grows: a smaller image stays as it is."""

    def check(self) -> None:
        self.one_of("size", "shorter", "longer", "scale", "pixel_size")
        if self.scale and not self.upscale:
            raise ParameterError("a `scale` says itself whether to enlarge", "leave `upscale` out")

    @property
    def is_only_for_flat_images(self) -> bool:
        return bool(self.shorter or self.longer)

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
        if self.pixel_size:
            return self._lower_to_pixel_size(sample, metres(self.pixel_size))

        old_size = sample.shape[:-1]
        if isinstance(self.scale, tuple):
            branches = []
            for scale in self.scale:
                resample = Resample(_size_at_scale(old_size, scale), self.filter)
                branches.append(Branch((resample,), f"_s{scale}".removesuffix(".0")))
            return branches

        if self.size:
            new_size = self.size
        elif self.shorter:
            new_size = _scaled_size(old_size, self.shorter, min(old_size))
        elif self.longer:
            new_size = _scaled_size(old_size, self.longer, max(old_size))
        else:
            assert self.scale is not None
            new_size = _size_at_scale(old_size, self.scale)
        if not self.upscale:
            new_size = _no_larger_than(new_size, old_size)
        return only(Resample(new_size, self.filter))

    def _lower_to_pixel_size(self, sample: StepInput, wanted_metres: float) -> list[Branch]:
        old_size = sample.size
        factors = _stored_reduction(sample, wanted_metres, may_read_level=self.filter != "nearest")
        if factors and min(old_size) >= max(factors):
            return self._lower_to_level(old_size, factors)

        new_size = _size_at_pixel_size(sample, wanted_metres)
        if not self.upscale:
            new_size = _no_larger_than(new_size, old_size)
        return only(Resample(new_size, self.filter, from_levels=True))

    def _lower_to_level(self, size: Size, factors: tuple[float, ...]) -> list[Branch]:
        """Asks for exactly the pixels of a level, so that the level is copied and not resampled."""
        if max(factors) == 1:
            return only()
        height, width = size
        if factors[0] % 1 or factors[1] % 1:  # an overview that is stretched over the whole image
            level_size = round(height / factors[0]), round(width / factors[1])
            return only(Resample(level_size, self.filter, from_levels=True))

        row_factor, column_factor = map(int, factors)
        level_size = height // row_factor, width // column_factor
        trim = trim_to_multiple(size, (row_factor, column_factor))
        return only(trim, Resample(level_size, self.filter, from_levels=True))


def _no_larger_than(size: Size, limit: Size) -> Size:
    return tuple(map(min, size, limit))


def _size_at_scale(size: Size, scale: float) -> Size:
    ratio = Fraction(str(scale))  # the decimal as it was typed, so that halves are exact
    return _scaled_size(size, ratio.numerator, ratio.denominator)


def _size_at_pixel_size(sample: StepInput, wanted_metres: float) -> Size:
    """Returns the size at which the sample's pixels measure `wanted_metres`."""
    if not sample.pixel_size:
        raise ParameterError(
            "the image records no size of its pixels, or one in an unknown unit, or spans too many degrees "
            "to have one",
            "give it as `input.pixel_size` (--input-pixel-size), or warp a map to a local CRS",
        )
    sides = []
    for side, pixel_length in zip(sample.size, sample.pixel_size, strict=True):
        exact_side = round(side * pixel_length / wanted_metres, 6)
        sides.append(max(int(exact_side + 0.5), 1))
    return tuple(sides)


def _stored_reduction(
    sample: StepInput, wanted_metres: float, may_read_level: bool
) -> tuple[float, ...] | None:
    """Returns the factors of a level whose pixels are near enough to the wanted size to be used as they are.

    The image itself counts as a level, with factors of 1.
    """
    if not sample.pixel_size:
        return None
    candidates: list[tuple[float, ...]] = [(1,) * len(sample.size)]
    if may_read_level:
        candidates += [level.factors for level in sample.levels]
    for factors in candidates:
        lengths = [length * factor for length, factor in zip(sample.pixel_size, factors, strict=True)]
        if all(abs(length / wanted_metres - 1) <= _PIXEL_SIZE_TOLERANCE for length in lengths):
            return factors
    return None


class AspectBucket(Step):
    """Scales the image to cover the bucket of the nearest aspect ratio, and crops the centre.

    A shard holds one bucket, so that a batch from it can be stacked.
    """

    tag = "aspect_bucket"
    example = "{area: 1024}"
    makes_buckets = True

    area: Positive
    """The side of the square bucket. No bucket has more pixels than that one."""
    step: Positive = 64
    """The buckets' sides go up by this."""
    min_side: Positive = 256
    """The shortest side of a bucket other than the square."""
    max_side: Positive | None = None
    """The longest side of a bucket. By default twice `area`."""
    filter: FilterName = "bilinear"
    """As in `resize`."""

    def check(self) -> None:
        if self.area > _LONGEST_BUCKET_SIDE:
            raise BadKey("area", f"`area` is the side of the square, so write {int(self.area**0.5)}")
        if self.area < self.step:
            raise BadKey("step", f"step {self.step} is longer than the square's side {self.area}", "lower it")
        if self.max_side and self.max_side < self.area:
            raise BadKey(
                "max_side", f"max_side {self.max_side} is shorter than the square's side", "raise it"
            )
        if self.max_side:
            check_size(self.max_side, 1)

    @property
    def is_only_for_flat_images(self) -> bool:
        return True

    def lower(self, sample: StepInput) -> list[Branch]:
        height, width, _ = sample.shape
        bucket_height, bucket_width = self._nearest_bucket(height, width)
        scale = max(Fraction(bucket_height, height), Fraction(bucket_width, width))
        covering_size = _scaled_size((height, width), scale.numerator, scale.denominator)
        rows = Window.centred(covering_size[0], bucket_height)
        columns = Window.centred(covering_size[1], bucket_width)
        operations = (Resample(covering_size, self.filter), Move((rows, columns)))
        return [Branch(operations, bucket=f"{bucket_width}x{bucket_height}")]

    def _nearest_bucket(self, height: int, width: int) -> Size:
        """Returns the bucket of the nearest aspect ratio. In a tie the narrowest wins."""
        buckets = _bucket_sizes(self.area, self.step, self.min_side, self.max_side or 2 * self.area)
        if (height, width) in buckets:  # even if a narrower bucket has the same ratio
            return height, width
        return min(buckets, key=lambda bucket: abs(bucket[1] / bucket[0] - width / height))


@lru_cache(maxsize=16)
def _bucket_sizes(square_side: int, step: int, min_side: int, max_side: int) -> list[Size]:
    """Returns each bucket's (height, width), narrowest first, by the rule of kohya's training scripts."""
    rounded_side = square_side // step * step
    buckets = {(rounded_side, rounded_side)}
    for width in range(min_side, max_side + 1, step):
        tallest = square_side * square_side // width
        height = min(tallest // step * step, max_side)
        if height >= min_side:
            buckets.add((height, width))
            buckets.add((width, height))
    return sorted(buckets, key=lambda bucket: (bucket[1], bucket[0]))


class MakePair(Step):
    """Trims the image to a multiple of `scale`. That becomes the pair, and its reduction the image.

    The sizes in later steps are in the reduced pixels. Masks and labels follow the reduction.
    """

    tag = "make_pair"
    example = "{scale: 4}"
    makes_pair = True

    scale: Positive
    """How many times as long the pair's sides are."""
    filter: FilterName = "bicubic"
    """As in `resize`. Antialiased `bicubic` is the reduction of the usual benchmarks."""

    def check(self) -> None:
        if self.scale == 1:
            raise BadKey("scale", "scale 1 would pair the image with itself", "give 2 or more")

    @property
    def is_only_for_flat_images(self) -> bool:
        return True

    def cannot_carry(self, *, pairs: bool, labels: bool) -> str | None:
        if pairs:
            return "the samples have pairs already; leave out those, or this step"
        return None

    def lower(self, sample: StepInput) -> list[Branch]:
        trim = trim_to_multiple(sample.shape[:2], (self.scale, self.scale))
        return only(trim, ReduceToPair(self.scale, self.filter))
