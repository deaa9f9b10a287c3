"""Stops a job whose steps would move the image away from a further picture or a column's coordinates."""

import io
from contextlib import suppress

import numpy as np

from cropctl.config.keys import Config
from cropctl.core.names import extension_of
from cropctl.core.table import Table
from cropctl.errors import InputError
from cropctl.images.names import EXTENSIONS
from cropctl.sources.picture_files import read_bytes
from cropctl.sources.search import Search
from cropctl.sources.source import FileRef, Source

_COORDINATES = frozenset(
    {"objects", "bbox", "bboxes", "boxes", "keypoints", "polygons"}
    | {f"{axis}{gap}{end}" for axis in "xy" for gap in ("", "_") for end in ("min", "max")}
)


def check_all_can_follow(search: Search, sources: Table[Source], members: list[str]) -> None:
    """`members` are the names of all the sources' extras."""
    if not _moves_pixels(search.config):
        return
    pictures = {member for member in members if extension_of(f".{member}") in EXTENSIONS}
    columns = {name for name in search.omissions.columns if name.lower() in _COORDINATES}
    if not (pictures or columns):
        return
    for source in sources.values():
        for member in pictures.intersection(source.extras):
            pictures.remove(member)
            _check_member(search, source, member)
        for name in columns.intersection(source.row.columns):
            if _holds_coordinates(name, source.row.columns[name]):
                columns.remove(name)
                search.omissions.stop_for(
                    name,
                    f"the column `{name}` holds coordinates, which would not follow the steps; "
                    "export the objects as COCO and give that as --labels, without this column",
                )


def _moves_pixels(config: Config) -> bool:
    if config.stored_join:  # tiles go back to where these were true
        return False
    return any(step.moves_pixels for step in config.steps)


def _holds_coordinates(name: str, value: object) -> bool:
    if name.lower() == "objects":  # it may also be their number, or their names
        return isinstance(value, dict) or (
            isinstance(value, list) and any(isinstance(v, dict) for v in value)
        )
    return value not in (None, "", [])


def _check_member(search: Search, source: Source, member: str) -> None:
    ref, root = source.extras[member], search.inputs.roots["images"]
    if member.endswith("npy") and _is_vector(search, ref):
        return
    problem = "is a further picture, which would not be cut with the image"
    if ref.slot and "row" in ref.slot:
        column = ref.slot["column"]
        where = f"the column `{column}` of {root.show(ref.name)}"
        search.omissions.stop_for(column, f"{where} {problem}; rename it `mask` or `pair`")
    else:
        where = root.show_picture(ref, f"{source.key}.{member}")
        search.omissions.stop_for(member, f"{where} {problem}; name it KEY.mask.png or KEY.pair.png")


def _is_vector(search: Search, ref: FileRef) -> bool:
    """Whether an .npy member is an embedding or the like, which has no place in the image."""
    with suppress(OSError, InputError, ValueError, EOFError):
        file = io.BytesIO(read_bytes(search.inputs.roots[ref.root].folder, ref))
        if np.lib.format.read_magic(file) == (1, 0):
            shape, _, _ = np.lib.format.read_array_header_1_0(file)
            return sum(length > 1 for length in shape) < 2
    return False
