"""Putting tiles back together."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from cropctl.core.models import FillValue, PathText, choice_of
from cropctl.geometry.provenance import Blend
from cropctl.steps.base import Step, first_stored_join

Missing = Literal["fail", "fill"]


class Untile(Step):
    """Restores the image as it stood before an earlier tiling step, or before the run that made the input."""

    tag = "untile"
    example = "{blend: hann}"
    path_keys = ("predictions",)
    last_phases_only: ClassVar[bool] = False  # whether it undoes just the last space-to-batch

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

    @property
    def join(self) -> "Untile":
        return self

    def problem_after(self, earlier: Sequence[Step]) -> str | None:
        joins_stored_tiles = first_stored_join([*earlier, self]) == len(earlier)
        if self.predictions and earlier:
            return "`predictions` stand in for the tiles of an earlier run, so this must be the first step"
        if self.split and not joins_stored_tiles:
            return "`split` chooses among the tiles of an earlier run, but these are cut by this one"
        if joins_stored_tiles and any(step.multiplies for step in earlier):
            return "must come before any step that makes several samples of one"
        return None


class BatchToSpace(Untile):
    """Undoes the last `space_to_batch`, and nothing before it. It takes the parameters of `untile`."""

    tag = "batch_to_space"
    example = "{}"
    last_phases_only = True
