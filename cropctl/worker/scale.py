"""The size of a source's pixels: the one that it records, or the one that the pipeline gives."""

from cropctl.core.lengths import metres, shown_length
from cropctl.core.types import PixelSize
from cropctl.errors import AmbiguousInput
from cropctl.sources.job import Job
from cropctl.sources.pixel_sizes import is_recorded

_MOST_ENLARGEMENT = 100  # of a side. Sentinel-2's coarsest bands at 1 m are 60.


def pixel_size_to_assume(job: Job, recorded: PixelSize | None) -> float | None:
    """Returns `input.pixel_size` in metres, if it holds for an image that records this size."""
    length = job.config.input.pixel_size
    if length and (job.overrides_pixel_size or not is_recorded(recorded)):
        return metres(length)
    return None


def check_recorded_size(job: Job, name: str, recorded: PixelSize) -> None:
    """Refuses a size so far from the one that a step asks for that it is hardly true."""
    for step in job.config.steps:
        wanted = step.wanted_pixel_size
        if wanted and min(recorded) > _MOST_ENLARGEMENT * metres(wanted):
            raise AmbiguousInput(
                f"{name} records pixels of {shown_length(min(recorded))}, so pixels of {wanted} would "
                f"enlarge it {min(recorded) / metres(wanted):,.0f} times",
                f"check the unit, or give the true size, as in `--input-pixel-size {wanted}`",
            )
