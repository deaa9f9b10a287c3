"""Leaves out the scans of a progressive JPEG that a much smaller image has no use for."""

import re

_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # not a stuffed byte, a restart or a fill
_TABLES, _SCAN, _END = 0xDB, 0xDA, 0xD9
# A lowest frequency that is off by this moves a pixel by under 3 of 255.
_COARSEST_STEP = 16


def without_refinements(data: bytes) -> bytes:
    """The scans that add the last bits to each block's detail take most of the time to decode.

    Gives `data` itself where those bits matter, or where it is damaged, which is for the decoder to say.
    """
    kept, start, offset, step = [], 0, 2, None
    while (marker := _MARKER.search(data, offset)) and (kind := marker[0][1]) != _END:
        begin = marker.start()
        offset = begin + 2 + int.from_bytes(data[begin + 2 : begin + 4])
        if offset >= len(data) or offset < begin + 8:
            continue
        if kind == _TABLES and step is None and data[begin + 4] == 0:  # the brightness's, in 8 bits
            step = max(data[begin + 6 : begin + 8])
        elif kind == _SCAN:
            first_coefficient, bits_missing = data[offset - 3], data[offset - 1] >> 4
            if first_coefficient and bits_missing:
                following = _MARKER.search(data, offset)
                if not following or step is None or step << bits_missing > _COARSEST_STEP:
                    return data
                kept.append(data[start:begin])
                start = offset = following.start()
    return b"".join([*kept, data[start:]]) if marker else data
