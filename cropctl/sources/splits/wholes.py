"""Reads from a file's name which photo, patient, volume, clip or tiled image it comes from."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from cropctl.core.names import stem_of
from cropctl.core.table import Table
from cropctl.sources.source import Source

# The kinds of whole, as the summary words them
_PATIENT = "TCGA patient"
_TILED = "tiled image"
_CROPPED = "cropped image or stack"
_PHOTO = "Roboflow photo"
_CLIP = "volume or clip"

_PATIENT_ID = re.compile(r"TCGA[-_]([0-9A-Z]{2})[-_]([0-9A-Z]{4})(?![0-9A-Za-z])")
# Roboflow writes each augmented version of `p3.png` as `p3_png.rf.HASH.jpg`.
_ROBOFLOW = re.compile(r"(.+?)(?:_(?i:jpe?g|png|bmp|tiff?|webp))?\.rf\.[0-9a-zA-Z]{20,32}")
# What cropctl's steps add to a key: a tile's origin, and the number of a crop or of a page.
_TILE = re.compile(r"(.+?)(?:_s[0-9.]+|_[cb][0-9]+|_p[0-9]{4,})*_y-?[0-9]{4,}_x-?[0-9]{4,}(?:_.*)?")
_CROP = re.compile(r"(.+?)(?:_c(?:0|[1-9][0-9]*)|_p[0-9]{4})+")
_FIRST_CROP = re.compile(r"_(?:c0|p0000)(?![0-9])")
# As in `clip_frame17`, `case7_slice_12` and `vol_z0002`, or else `walk_mp4-3`
_FRAME = re.compile(
    r"(?:(.*?)[-_. ])??(?:(?:frame|slice)[-_ ]?[0-9]+|z[0-9]{2,5})|(.+?)_(?:mp4|mov|avi)-[0-9]+", re.I
)
# A quick test, which every name that fits one of the above passes
_MAY_FIT = re.compile(r"TCGA|\.rf\.|_[ycp]-?[0-9]|(?i:z[0-9]{2}|frame|slice|mp4-|mov-|avi-)")

# Suffixes come off in this order, as a tile may be cut from Roboflow's version of a frame.
_SUFFIXES = [(_TILED, _TILE), (_CROPPED, _CROP), (_PHOTO, _ROBOFLOW), (_TILED, _TILE), (_CLIP, _FRAME)]


class Whole(NamedTuple):
    """What several files are parts of."""

    kind: str
    name: str


def wholes_of(sources: Table[Source]) -> Iterator[tuple[Source, Whole]]:
    """Yields each source whose name shows what it is a part of."""
    undecided = Table[tuple[Source, Whole]]()  # by key: those whose whole depends on the other files' names
    first_folders = Table[str]()  # by a file's name
    recurs = Table[bool]()  # by a whole's name: one of its files' names occurs in several folders
    has_first_crop = Table[bool]()  # by a whole's name
    for source in sources.values():
        if not _MAY_FIT.search(source.origin):
            continue
        folder, _, name = stem_of(source.origin).rpartition("/")
        patient = _PATIENT_ID.search(name) or _PATIENT_ID.search(folder)
        if patient:
            yield source, Whole(_PATIENT, f"{patient[1]}-{patient[2]}")
            continue
        whole = _whole_in(name)
        if not whole or _is_named_for_folder(name, folder):
            continue
        if _is_same_in_every_folder(whole):
            yield source, whole
            continue

        undecided[source.key] = source, whole
        if whole.kind == _CROPPED and _FIRST_CROP.search(name):
            has_first_crop[whole.name] = True
        first_folder = first_folders.get(name)
        if first_folder is None:
            first_folders[name] = folder
        elif first_folder != folder:
            recurs[whole.name] = True

    for source, whole in undecided.values():
        if whole.kind == _CROPPED and not has_first_crop.get(whole.name):
            continue  # cropctl counts from 0, so `cat_c1` and `cat_c2` alone are someone else's names
        # `a/frame_1` and `b/frame_1` are of two clips. `open/clip_frame1` and `shut/clip_frame2` are of one.
        if recurs.get(whole.name):
            folder = source.origin.rpartition("/")[0]
            whole = whole._replace(name=f"{folder}/{whole.name}")
        yield source, whole


def _whole_in(name: str) -> Whole | None:
    """Takes one suffix after another off a name. The last says what kind of whole is left."""
    whole = None
    for kind, pattern in _SUFFIXES:
        if match := pattern.fullmatch(name):
            name = "".join(match.groups(default=""))  # only one group takes part in a match
            whole = Whole(kind, name)
    return whole


def _is_named_for_folder(name: str, folder: str) -> bool:
    """True for `picture_frame/picture_frame_12`, whose name is that of a class, and not of a clip."""
    folder_name = folder.rpartition("/")[2].lower()
    return bool(folder_name) and name.rstrip("0123456789_- ").lower() == folder_name


def _is_same_in_every_folder(whole: Whole) -> bool:
    """True if the name means one thing wherever it occurs, as `patient7` does and `vol` does not."""
    if whole.kind == _CLIP:
        return any(letter.isdigit() for letter in whole.name)
    return whole.kind == _PHOTO
