"""Finds the orientation of an image, which most formats keep in EXIF or XMP."""

import re
import struct

EXIF_PREFIX = b"Exif\0\0"
ORIENTATION_TAG = 274
_EXIF_INTEGER_CODES = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}  # struct's code for each type of a tag
_XMP_ORIENTATION = re.compile(rb"tiff:Orientation(?:=[\"']|>)([1-8])")


def exif_orientation(block: bytes, default: int = 1) -> int:
    """Finds the orientation, 1 to 8, in an EXIF block. A missing or damaged tag gives the `default`.

    Pillow's parser is not used, because it is slow and warns of damage to other tags.
    """
    block = block.removeprefix(EXIF_PREFIX)
    order = "<" if block.startswith(b"II") else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", block, 4)
        (count,) = struct.unpack_from(order + "H", block, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", block, entry)
            if tag == ORIENTATION_TAG and kind in _EXIF_INTEGER_CODES:
                (value,) = struct.unpack_from(order + _EXIF_INTEGER_CODES[kind], block, entry + 8)
                return valid_orientation(value)
    except struct.error:
        pass
    return default


def xmp_orientation(packet: bytes) -> int:
    """Finds the orientation in an XMP packet. As in Pillow, it counts only where EXIF gives none."""
    match = _XMP_ORIENTATION.search(packet)
    return int(match[1]) if match else 1


def valid_orientation(value: object) -> int:
    """Returns a tag's value if it is an orientation, and otherwise 1."""
    if isinstance(value, int) and 1 <= value <= 8:
        return int(value)
    return 1
