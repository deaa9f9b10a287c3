"""The orientation in an EXIF block. Pillow's parser is slow, and warns of damage to other tags."""

import struct

_ORIENTATION = 274
_INTEGER_TYPES = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}
PREFIX = b"Exif\0\0"


def orientation_in(block: bytes) -> int:
    """1 to 8. A missing, damaged or invalid tag means upright, as it does to viewers."""
    block = block.removeprefix(PREFIX)
    order = "<" if block.startswith(b"II") else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", block, 4)
        (count,) = struct.unpack_from(order + "H", block, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", block, entry)
            if tag == _ORIENTATION and kind in _INTEGER_TYPES:
                return valid_orientation(
                    struct.unpack_from(order + _INTEGER_TYPES[kind], block, entry + 8)[0]
                )
    except struct.error:
        pass
    return 1


def valid_orientation(value: object) -> int:
    return int(value) if isinstance(value, int) and 1 <= value <= 8 else 1
