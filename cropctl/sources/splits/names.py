"""Reads from a file's name which photo, patient, volume, clip or tiled image it comes from."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from cropctl.core.names import stem_of
from cropctl.core.table import Table
from cropctl.sources.source import Source

_PATIENT = re.compile(r"TCGA[-_]([0-9A-Z]{2})[-_]([0-9A-Z]{4})(?![0-9A-Za-z])")
# Roboflow writes each augmented version of `p3.png` as `p3_png.rf.HASH.jpg`.
_ROBOFLOW = re.compile(r"(.+?)(?:_(?i:jpe?g|png|bmp|tiff?|webp))?\.rf\.[0-9a-zA-Z]{20,32}")
# What cropctl's steps add to a key: a tile's origin, and the number of a crop or of a page.
_TILE = re.compile(r"(.+?)(?:_s[0-9.]+|_[cb][0-9]+|_p[0-9]{4,})*_y-?[0-9]{4,}_x-?[0-9]{4,}(?:_.*)?")
_CROP = re.compile(r"(.+?)(?:_c(?:0|[1-9][0-9]*)|_p[0-9]{4})+")
_FIRST_CROP = re.compile(r"_(?:c0|p0000)(?![0-9])")
_FRAME = re.compile(
    r"(?:(.*?)[-_. ])??(?:(?:frame|slice)[-_ ]?[0-9]+|z[0-9]{2,5})|(.+?)_(?:mp4|mov|avi)-[0-9]+", re.I
)
_MAY_FIT = re.compile(r"TCGA|\.rf\.|_[ycp]-?[0-9]|(?i:z[0-9]{2}|frame|slice|mp4-|mov-|avi-)")
_TILED, _CROPPED, _PHOTO, _CLIP = "tiled image", "cropped image or stack", "Roboflow photo", "volume or clip"


class Whole(NamedTuple):
    """What several files are parts of."""

    kind: str  # as the summary words it
    name: str


def wholes_of(sources: Table[Source]) -> Iterator[tuple[Source, Whole]]:
    """Yields each source whose name shows what it is a part of."""
    folders, reused, cropped = Table[str](), Table[bool](), Table[bool]()
    numbered = Table[tuple[Source, Whole]]()
    for source in sources.values():
        if not _MAY_FIT.search(source.origin):
            continue
        path = stem_of(source.origin)
        folder, _, name = path.rpartition("/")
        patient = _PATIENT.search(name) or _PATIENT.search(folder)
        if patient:
            yield source, Whole("TCGA patient", f"{patient[1]}-{patient[2]}")
            continue
        whole = _whole_in(name)
        if not whole or _is_named_for_folder(name, folder):
            continue
        if whole.kind == _CROPPED and _FIRST_CROP.search(name):
            cropped[whole.name] = True
        if _identifies(whole):
            yield source, whole
            continue
        numbered[source.key] = source, whole
        first_folder = folders.get(name)
        if first_folder is None:
            folders[name] = folder
        elif first_folder != folder:
            reused[whole.name] = True

    # `a/frame_1` and `b/frame_1` are of two clips. `open/clip_frame1` and `shut/clip_frame2` are of one.
    for source, whole in numbered.values():
        if whole.kind == _CROPPED and not cropped.get(whole.name):
            continue  # cropctl counts from 0, so `cat_c1` and `cat_c2` alone are someone else's names
        if reused.get(whole.name):
            whole = whole._replace(name=f"{source.origin.rpartition('/')[0]}/{whole.name}")
        yield source, whole


def _is_named_for_folder(name: str, folder: str) -> bool:
    """In `picture_frame/picture_frame_12`, the name is that of a class, and not of a clip."""
    folder_name = folder.rpartition("/")[2].lower()
    return bool(folder_name) and name.rstrip("0123456789_- ").lower() == folder_name


def _whole_in(name: str) -> Whole | None:
    """Takes off one suffix after another, as a tile may be cut from Roboflow's version of a frame."""
    whole = None
    for kind, pattern in (
        (_TILED, _TILE),
        (_CROPPED, _CROP),
        (_PHOTO, _ROBOFLOW),
        (_TILED, _TILE),
        (_CLIP, _FRAME),
    ):
        match = pattern.fullmatch(name)
        if match:
            name = next(filter(None, match.groups()), "")
            whole = Whole(kind, name)
    return whole


def _identifies(whole: Whole) -> bool:
    """Whether the name means one thing in every folder, as `patient7` does and `vol` does not."""
    if whole.kind == _CLIP:
        return any(letter.isdigit() for letter in whole.name)
    return whole.kind == _PHOTO
