"""Dropping the samples that are too small, too long, too blurred or too empty."""

from cropctl.core.models import BadKey, Number, Positive, Share
from cropctl.errors import ParameterError
from cropctl.steps.base import Branch, Step, StepInput
from cropctl.steps.operations import PixelTest

_OF_PIXELS = ("min_tissue", "min_valid", "min_sharpness")  # the cheapest first


class SampleFilter(Step):
    """Drops the samples that fail a test, as they stand at this step. Receipts name each."""

    tag = "filter"
    example = "{min_size: 256, max_aspect: 3}"

    min_size: Positive | None = None
    """The least length of the shorter side. It is read from the header, so nothing is decoded for it."""
    max_aspect: Number | None = None
    """How many times as long as the shorter side the longer may be. It too is read from the header."""
    min_sharpness: Number | None = None
    """The least variance of the Laplacian of the gray image, in 0 to 255. `inspect --deep` shows a set's."""
    min_valid: Share | None = None
    """The least share of pixels that are not NoData in all their bands, masked, transparent or padding."""
    min_tissue: Share | None = None
    """The least share that is stained tissue, and not glass. It is found on a reduced level of the slide."""

    def check(self) -> None:
        if not self.settings():
            raise ParameterError(f"needs one of `{'`, `'.join(type(self).model_fields)}`")
        if self.max_aspect is not None and self.max_aspect < 1:
            raise BadKey("max_aspect", "`max_aspect` is the longer side over the shorter, so give 1 or more")

    @property
    def drops(self) -> bool:
        return True

    @property
    def reads_levels(self) -> bool:
        return bool(self.min_tissue)

    @property
    def moves_pixels(self) -> bool:
        return False

    def lower(self, sample: StepInput) -> list[Branch]:
        shorter, longer = sorted(sample.shape[:2])
        if self.min_size and shorter < self.min_size:
            return [Branch((), dropped="min_size")]
        if self.max_aspect and longer / shorter > self.max_aspect:
            return [Branch((), dropped="max_aspect")]
        if self.min_tissue and sample.source_channels not in (3, 4):
            raise ParameterError(
                f"`min_tissue` goes by colour, so it needs RGB, not {sample.source_channels} channels",
                "give a tissue mask as the mask, with `keep_empty: 0`",
            )
        tests = (PixelTest(key, least) for key in _OF_PIXELS if (least := getattr(self, key)))
        return [Branch((), tests=tuple(tests))]
