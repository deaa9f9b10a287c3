"""Aspect-ratio buckets, by the rule of kohya's training scripts."""

from fractions import Fraction
from functools import lru_cache

from cropctl.core.limits import check_size
from cropctl.core.models import BadKey, Positive
from cropctl.core.types import Size
from cropctl.geometry.window import Window
from cropctl.steps.base import Branch, Step, StepInput
from cropctl.steps.operations import Move, Resample
from cropctl.steps.parameters import FilterName
from cropctl.steps.resizes import scaled


class AspectBucket(Step):
    """Scales the image to cover the bucket of the nearest aspect ratio, and crops the centre.

    A shard holds one bucket, so that a batch from it can be stacked.
    """

    tag = "aspect_bucket"
    example = "{area: 1024}"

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
        if self.area > 1 << 15:
            raise BadKey("area", f"`area` is the side of the square, so write {int(self.area**0.5)}")
        if self.area < self.step:
            raise BadKey("step", f"step {self.step} is longer than the square's side {self.area}; lower it")
        if self.max_side and self.max_side < self.area:
            raise BadKey("max_side", f"max_side {self.max_side} is shorter than the square's side; raise it")
        check_size(self.max_side or 1, 1)

    @property
    def makes_buckets(self) -> bool:
        return True

    def lower(self, sample: StepInput) -> list[Branch]:
        height, width = sample.shape[:2]
        buckets = _buckets(self.area, self.step, self.min_side, self.max_side or 2 * self.area)
        bucket = min(buckets, key=lambda own: (abs(own[1] / own[0] - width / height), own != (height, width)))
        cover = scaled((height, width), max(Fraction(bucket[0], height), Fraction(bucket[1], width)))
        rows, columns = (Window((cover[axis] - bucket[axis]) // 2, bucket[axis]) for axis in (0, 1))
        operations = Resample(cover, self.filter), Move((rows, columns))
        return [Branch(operations, bucket=f"{bucket[1]}x{bucket[0]}")]


@lru_cache(16)
def _buckets(side: int, step: int, shortest: int, longest: int) -> list[Size]:
    """The narrowest come first, and so win a tie."""
    buckets = {(side // step * step,) * 2}
    for width in range(shortest, longest + 1, step):
        if (height := min(side * side // width // step * step, longest)) >= shortest:
            buckets |= {(width, height), (height, width)}
    return [(height, width) for width, height in sorted(buckets)]
