"""Putting tiles back together. These steps join samples, so the plan carries them out itself."""

from typing import Annotated, Literal

from cropctl.core.models import FillValue, PathText, choice_of
from cropctl.geometry.provenance import Blend
from cropctl.steps.base import Step

Missing = Literal["fail", "fill"]


class Untile(Step):
    """Restores the image as it stood before an earlier tiling step, or before the run that made the input."""

    tag = "untile"
    example = "{blend: hann}"

    blend: Annotated[Blend, choice_of(Blend)] = "auto"
    """How overlaps are settled. `auto` is `center` for one-channel integers, otherwise `hann`."""
    predictions: PathText | None = None
    """A folder with a file for each tile, named as the tile is, to reassemble in place of the tiles."""
    argmax: bool = False
    """After blending, keeps the number of each pixel's largest channel."""
    source_frame: bool = False
    """Goes further back, through resizes, flips, rotations, pads and crops, to the upright source's frame."""
    missing: Annotated[Missing, choice_of(Missing)] = "fail"
    """Whether a tile that was thinned, or has no prediction, is an error."""
    split: str | None = None
    """Reassembles this split only."""
    fill: FillValue | None = None
    """The value where no tile lies. By default the tiling's fill, and 0 for predictions."""


class BatchToSpace(Untile):
    """Undoes the last `space_to_batch`, and nothing before it. It takes the parameters of `untile`."""

    tag = "batch_to_space"
    example = "{}"
