"""Making pairs for super-resolution."""

from cropctl.core.models import BadKey, Positive
from cropctl.steps.base import Branch, Step, StepInput, only
from cropctl.steps.crops import trimmed_to_multiple
from cropctl.steps.operations import ReduceToPair
from cropctl.steps.parameters import FilterName


class MakePair(Step):
    """Trims the image to a multiple of `scale`. That becomes the pair, and its reduction the image.

    The sizes in later steps are in the reduced pixels. Masks and labels follow the reduction.
    """

    tag = "make_pair"
    example = "{scale: 4}"

    scale: Positive
    """How many times as long the pair's sides are."""
    filter: FilterName = "bicubic"
    """As in `resize`. Antialiased `bicubic` is the reduction of the usual benchmarks."""

    def check(self) -> None:
        if self.scale == 1:
            raise BadKey("scale", "scale 1 would pair the image with itself; give 2 or more")

    @property
    def makes_pair(self) -> bool:
        return True

    def cannot_carry(self, *, pairs: bool, labels: bool) -> str | None:
        return "the samples have pairs already; leave out those, or this step" if pairs else None

    def lower(self, sample: StepInput) -> list[Branch]:
        trim = trimmed_to_multiple(sample.shape[:2], (self.scale, self.scale))
        return only(trim, ReduceToPair(self.scale, self.filter))
