"""Bounds, far above real use, that turn a slip of the keyboard into a quick error."""

from cropctl.errors import ParameterError

MAX_SIDE = 2**22
MAX_PIXELS_IN_STEP = 2**38
MAX_SAMPLES_PER_IMAGE = 1_000_000

MAX_PIPELINE_BYTES = 2**18
MAX_PIPELINE_DEPTH = 32
MAX_PIPELINE_VALUES = 200_000  # with aliases written out


def check_size(height: int, width: int) -> None:
    if max(height, width) > MAX_SIDE or height * width > MAX_PIXELS_IN_STEP:
        raise ParameterError(
            f"a {width}x{height} result is past the limit of {MAX_SIDE:,} pixels a side and "
            f"{MAX_PIXELS_IN_STEP:,} in all; ask for a smaller one"
        )


def check_sample_count(count: int) -> None:
    if count > MAX_SAMPLES_PER_IMAGE:
        raise ParameterError(
            f"{count:,} samples from one image are past the limit of {MAX_SAMPLES_PER_IMAGE:,}; "
            "use larger tiles, less overlap or fewer crops"
        )
