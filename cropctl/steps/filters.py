"""The `filter` step, which drops samples that are too small, too long, too blurred or too empty."""

from collections.abc import Callable

import numpy as np

from cropctl.core.dtypes import opaque
from cropctl.core.models import BadKey, Number, Positive, Share
from cropctl.core.types import Array, Size
from cropctl.errors import ParameterError
from cropctl.steps.base import Branch, Step, StepInput
from cropctl.steps.operations import PixelTest
from cropctl.steps.parameters import require_any_parameter

BAND_PIXELS = 1 << 20  # how much of an image `sharpness` reads at a time
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
_PIXEL_TESTS = ("min_tissue", "min_valid", "min_sharpness")  # the cheapest first


class SampleFilter(Step):
    """Drops the samples that fail a test, as they stand at this step. Receipts name each."""

    tag = "filter"
    example = "{min_size: 256, max_aspect: 3}"
    drops = True
    moves_pixels = False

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
        require_any_parameter(self)
        if self.max_aspect is not None and self.max_aspect < 1:
            raise BadKey("max_aspect", "`max_aspect` is the longer side over the shorter, so give 1 or more")

    @property
    def is_only_for_flat_images(self) -> bool:
        return bool(self.min_sharpness or self.min_tissue)

    @property
    def reads_levels(self) -> bool:
        return bool(self.min_tissue)

    def lower(self, sample: StepInput) -> list[Branch]:
        shorter, longer = sorted(sample.size[-2:])  # a volume's slices are judged
        if self.min_size and shorter < self.min_size:
            return [Branch((), dropped="min_size")]
        if self.max_aspect and longer / shorter > self.max_aspect:
            return [Branch((), dropped="max_aspect")]
        if self.min_tissue and sample.source_channels not in (3, 4):
            raise ParameterError(
                f"`min_tissue` goes by colour, so it needs RGB, not {sample.source_channels} channels",
                "give a tissue mask as the mask, with `keep_empty: 0`",
            )

        tests = []
        for key in _PIXEL_TESTS:
            if minimum := getattr(self, key):
                tests.append(PixelTest(key, minimum))
        return [Branch((), tests=tuple(tests))]


@np.errstate(over="ignore", invalid="ignore")  # NaN and infinity are ordinary pixels
def sharpness(read_rows: Callable[[slice], Array], size: Size) -> float:
    """Returns the variance of an image's Laplacian, which is how OpenCV's users measure sharpness.

    The image is read band by band. Its edges are mirrored, and NaN counts for nothing.
    """
    height, width = size
    band_height = max(BAND_PIXELS // width, 16)
    count = 0
    total = 0.0
    total_of_squares = 0.0
    for top in range(0, height, band_height):
        bottom = min(top + band_height, height)
        laplacian = _laplacian_of_band(read_rows, top, bottom, height)
        finite = laplacian[np.isfinite(laplacian)].astype(np.float64)
        count += finite.size
        total += finite.sum()
        total_of_squares += np.square(finite).sum()

    if count == 0:
        return 0.0
    variance = total_of_squares / count - (total / count) ** 2
    return max(float(variance), 0.0)


def _laplacian_of_band(read_rows: Callable[[slice], Array], top: int, bottom: int, height: int) -> Array:
    # The band needs a border of one pixel: from its neighbours, or mirrored at the image's edges.
    gray = _to_gray(read_rows(slice(max(top - 1, 0), min(bottom + 1, height))))
    mirrored_above = 1 if top == 0 else 0
    mirrored_below = 1 if bottom == height else 0
    gray = np.pad(gray, ((mirrored_above, mirrored_below), (1, 1)), "reflect")
    laplacian: Array = gray[:-2, 1:-1] + gray[2:, 1:-1] + gray[1:-1, :-2] + gray[1:-1, 2:]
    laplacian -= 4 * gray[1:-1, 1:-1]
    return laplacian


def _to_gray(pixels: Array) -> Array:
    """Returns gray from 0 to 255. Floats are taken to run from 0 to 1, and integers over their range."""
    channels = pixels.shape[2]
    if channels <= 2:  # gray, perhaps with alpha
        weights = np.ones(1, np.float32)
    elif channels <= 4:  # RGB, perhaps with alpha
        weights = _LUMA_WEIGHTS
    else:
        weights = np.ones(channels, np.float32)

    colors = pixels[..., : len(weights)].astype(np.float32)
    gray: Array = np.einsum("ijk,k->ij", colors, weights / weights.sum())
    if pixels.dtype == np.uint8:
        return gray.round()
    return gray * np.float32(255 / opaque(pixels.dtype))
