"""Tells from a few bytes whether a TIFF may be a stack, so that other files need not be parsed twice."""

import re
import struct

from cropctl.images.source import ByteSource

_DESCRIPTION, _FLUOVIEW = 270, 34361
_DESCRIPTION_BYTES = 1024
_OF_A_STACK = re.compile(rb'(?:ImageJ|SCIFIO)=.*\nimages=|\{.*"axes"|\s*<(?:\?xml|(?:\w+:)?OME)', re.DOTALL)


def may_declare_axes(source: ByteSource) -> bool:
    """False for a damaged file, which fails when it is read."""
    try:
        return bool(_peek(source))
    except (EOFError, ValueError, struct.error):
        return False


def _peek(source: ByteSource) -> bool:
    start = source.at(0, 16)
    if not start.startswith((b"II", b"MM")):
        return False
    order = "<" if start.startswith(b"II") else ">"
    codes = ("8xQ", "Q", "H2xQQ") if b"+" in start[2:4] else ("4xI", "H", "H2xII")
    header, counter, entry = (struct.Struct(order + code) for code in codes)
    (directory,) = header.unpack_from(start)
    (count,) = counter.unpack(source.at(directory, counter.size))
    for tag, length, offset in entry.iter_unpack(source.at(directory + counter.size, count * entry.size)):
        if tag == _FLUOVIEW:
            return True
        if tag != _DESCRIPTION or length <= 8:  # so short a value lies in the entry itself
            continue
        if _OF_A_STACK.match(source.at(offset, min(length, _DESCRIPTION_BYTES))):
            return True
    return False
