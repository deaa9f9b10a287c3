"""Bounds, far above real use, that turn a slip of the keyboard or a damaged file into a quick error.

A bound that grows with its input has two numbers: what is always allowed, and how much more for each item.
"""

from math import prod

from cropctl.core.types import shown_size
from cropctl.errors import ParameterError

## Images and samples

MAX_SIDE = 2**22
MAX_PIXELS_IN_STEP = 2**38
MAX_SAMPLES_PER_IMAGE = 1_000_000


def check_size(*size: int) -> None:
    if max(size) > MAX_SIDE or prod(size) > MAX_PIXELS_IN_STEP:
        raise ParameterError(
            f"a {shown_size(size)} result is past the limit of {MAX_SIDE:,} pixels a side and "
            f"{MAX_PIXELS_IN_STEP:,} in all",
            "ask for a smaller one",
        )


def check_sample_count(count: int) -> None:
    if count > MAX_SAMPLES_PER_IMAGE:
        raise ParameterError(
            f"{count:,} samples from one image are past the limit of {MAX_SAMPLES_PER_IMAGE:,}",
            "use larger tiles, less overlap or fewer crops",
        )


## Pipelines, labels and captions

MAX_PIPELINE_BYTES = 2**18
MAX_PIPELINE_DEPTH = 32
MAX_PIPELINE_VALUES = 200_000  # with aliases written out

MAX_NESTING = 64  # of a label file or a table, as JSON, YAML, XML or Parquet
TOO_DEEP = f"nests deeper than the limit of {MAX_NESTING}; flatten it"
MAX_CLASS_KEYPOINTS = 1_000_000  # the classes of a data.yaml, times the keypoints of each
MAX_CAPTION_BYTES = 1 << 20

# An outline that was traced from a mask touches itself often, but only in proportion to its points.
ALWAYS_REPAIRED_CROSSINGS = 20_000
MAX_CROSSINGS_PER_POINT = 4


def most_crossings(points: int) -> int:
    """Returns how often the outlines of an object with this many points may cross or touch."""
    return ALWAYS_REPAIRED_CROSSINGS + MAX_CROSSINGS_PER_POINT * points


## Detections

# Pairs of overlapping detections that the merge of one image compares. Outlines cost far more than boxes.
ALWAYS_COMPARED_BOXES = 10_000_000
MAX_BOX_PAIRS_PER_DETECTION = 250
ALWAYS_COMPARED_OUTLINES = 1_000_000
MAX_OUTLINE_PAIRS_PER_DETECTION = 100


def most_box_pairs(detections: int) -> int:
    """Returns how many pairs the merge of this many detections may compare by their boxes."""
    return ALWAYS_COMPARED_BOXES + MAX_BOX_PAIRS_PER_DETECTION * detections


def most_outline_pairs(detections: int) -> int:
    """Returns how many pairs the merge of this many detections may compare by their outlines."""
    return ALWAYS_COMPARED_OUTLINES + MAX_OUTLINE_PAIRS_PER_DETECTION * detections


## Archives and Parquet files

MAX_TAR_HEADER_BYTES = 1 << 20  # of one member, with its long name and attributes
MAX_PATH_LENGTH = 4096  # in an archive that has links

ALWAYS_UNPACKED_BYTES = 256 << 20
MAX_UNPACKING_RATIO = 100
ALWAYS_LINKED_PARTS = 1_000_000
MAX_LINKED_PARTS_PER_MEMBER = 100
ALWAYS_READ_PARQUET_ROWS = 1_000_000
MAX_PARQUET_ROWS_PER_BYTE = 10


def most_unpacked_bytes(packed: int) -> int:
    """Returns the size that an archive may unpack to. Images hardly shrink, so far more means a bomb."""
    return ALWAYS_UNPACKED_BYTES + MAX_UNPACKING_RATIO * packed


def most_linked_names(members: int) -> int:
    """Returns how many parts the paths through an archive's links may have. Links to folders multiply."""
    return ALWAYS_LINKED_PARTS + MAX_LINKED_PARTS_PER_MEMBER * members


def most_parquet_rows(file_size: int) -> int:
    """Returns how many rows a Parquet file may have. Equal rows take no room in it, but each takes memory."""
    return ALWAYS_READ_PARQUET_ROWS + MAX_PARQUET_ROWS_PER_BYTE * file_size
