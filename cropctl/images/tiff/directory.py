"""Lists the tags of a TIFF page without tifffile, which is slow and passes over a tag that is cut off."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from cropctl.images.reading import ByteSource

DESCRIPTION_TAG = 270
_FLUOVIEW_TAG = 34361
_DESCRIPTION_BYTES = 1024  # enough of a description to tell its kind
_STACK_DESCRIPTION = re.compile(
    rb'(?:ImageJ|SCIFIO)=.*\nimages=|\{.*"axes"|\s*<(?:\?xml|(?:\w+:)?OME)', re.DOTALL
)


class _DirectoryFormat(NamedTuple):
    """The formats, for `struct`, of the parts of a directory, which is the list of one page's tags."""

    first_offset: str  # in the file's header
    entry_count: str
    entry: str


_CLASSIC = _DirectoryFormat("4xI", "H", "H2xII")
_BIG = _DirectoryFormat("8xQ", "Q", "H2xQQ")


def directory_entries(
    source: ByteSource, offset: int | None = None, file_start: int = 0
) -> Iterator[tuple[int, int, int]]:
    """Returns each tag's code, count of values and offset, for the page at `offset` or else the first page.

    `file_start` is where the page's file starts, if `source` holds several files.
    """
    file_header = source.at(file_start, 16)
    order = "<" if file_header.startswith(b"II") else ">"
    format = _BIG if b"+" in file_header[2:4] else _CLASSIC
    start = offset or struct.unpack_from(order + format.first_offset, file_header)[0]
    count_bytes = struct.calcsize(order + format.entry_count)
    (count,) = struct.unpack(order + format.entry_count, source.at(start, count_bytes))
    entries = source.at(start + count_bytes, count * struct.calcsize(order + format.entry))
    return struct.iter_unpack(order + format.entry, entries)


def may_declare_axes(source: ByteSource) -> bool:
    """Tells from a few bytes whether a file may be a TIFF stack, so that no other need be parsed twice.

    It is False for a damaged file, which fails when it is read.
    """
    try:
        return source.at(0, 2) in (b"II", b"MM") and _has_stack_tag(source)
    except (EOFError, ValueError, struct.error):
        return False


def _has_stack_tag(source: ByteSource) -> bool:
    for code, length, offset in directory_entries(source):
        if code == _FLUOVIEW_TAG:
            return True
        if code == DESCRIPTION_TAG and length > 8:  # a shorter value lies in the entry itself
            description = source.at(offset, min(length, _DESCRIPTION_BYTES))
            if _STACK_DESCRIPTION.match(description):
                return True
    return False
