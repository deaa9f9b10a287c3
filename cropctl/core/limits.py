"""Bounds, far above real use, that turn a slip of the keyboard into a quick error."""

from cropctl.errors import ParameterError

MAX_SIDE = 2**22
MAX_PIXELS_IN_STEP = 2**38
MAX_SAMPLES_PER_IMAGE = 1_000_000

# An outline that was traced from a mask touches itself often, but only in proportion to its points.
ALWAYS_REPAIRED_CROSSINGS, MAX_CROSSINGS_PER_POINT = 20_000, 4
# Pairs of overlapping detections that the merge of one image compares. Outlines cost far more than boxes.
ALWAYS_COMPARED_BOXES, MAX_BOX_PAIRS_PER_DETECTION = 10_000_000, 250
ALWAYS_COMPARED_OUTLINES, MAX_OUTLINE_PAIRS_PER_DETECTION = 1_000_000, 100

MAX_PIPELINE_BYTES = 2**18
MAX_PIPELINE_DEPTH = 32
MAX_PIPELINE_VALUES = 200_000  # with aliases written out

MAX_NESTING = 64  # of a label file or a table, as JSON, YAML, XML or Parquet
TOO_DEEP = f"nests deeper than the limit of {MAX_NESTING}; flatten it"
MAX_CLASS_KEYPOINTS = 1_000_000  # the classes of a data.yaml, times the keypoints of each

MAX_UNPACKING_RATIO, ALWAYS_UNPACKED_BYTES = 100, 256 << 20
MAX_TAR_HEADER_BYTES = 1 << 20  # of one member, with its long name and attributes
MAX_PATH_LENGTH = 4096  # in an archive that has links
ALWAYS_LINKED_PARTS, MAX_LINKED_PARTS_PER_MEMBER = 1_000_000, 100
MAX_PARQUET_ROWS_PER_BYTE, ALWAYS_READ_PARQUET_ROWS = 10, 1_000_000
MAX_CAPTION_BYTES = 1 << 20


def most_unpacked_bytes(packed: int) -> int:
    """What an archive may unpack to. Images hardly shrink in one, so far more is a sign of a bomb."""
    return ALWAYS_UNPACKED_BYTES + MAX_UNPACKING_RATIO * packed


def most_linked_names(members: int) -> int:
    """How many parts the paths through an archive's links may have in all. Links to folders multiply."""
    return ALWAYS_LINKED_PARTS + MAX_LINKED_PARTS_PER_MEMBER * members


def most_crossings(points: int) -> int:
    """How often the outlines of an object with this many points may cross or touch."""
    return ALWAYS_REPAIRED_CROSSINGS + MAX_CROSSINGS_PER_POINT * points


def most_box_pairs(detections: int) -> int:
    """How many pairs the merge of this many detections may compare by their boxes."""
    return ALWAYS_COMPARED_BOXES + MAX_BOX_PAIRS_PER_DETECTION * detections


def most_outline_pairs(detections: int) -> int:
    """How many pairs the merge of this many detections may compare by their outlines."""
    return ALWAYS_COMPARED_OUTLINES + MAX_OUTLINE_PAIRS_PER_DETECTION * detections


def most_parquet_rows(file_size: int) -> int:
    """How many rows a Parquet file may have. Equal rows take no room in the file, but each takes memory."""
    return ALWAYS_READ_PARQUET_ROWS + MAX_PARQUET_ROWS_PER_BYTE * file_size


def check_size(height: int, width: int) -> None:
    if max(height, width) > MAX_SIDE or height * width > MAX_PIXELS_IN_STEP:
        raise ParameterError(
            f"a {width}x{height} result is past the limit of {MAX_SIDE:,} pixels a side and "
            f"{MAX_PIXELS_IN_STEP:,} in all",
            "ask for a smaller one",
        )


def check_sample_count(count: int) -> None:
    if count > MAX_SAMPLES_PER_IMAGE:
        raise ParameterError(
            f"{count:,} samples from one image are past the limit of {MAX_SAMPLES_PER_IMAGE:,}",
            "use larger tiles, less overlap or fewer crops",
        )
