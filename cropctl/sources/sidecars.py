"""The files beside a picture that say where it lies, and which of its pixels are valid."""

from collections.abc import Sequence

from cropctl.core.extras import require
from cropctl.core.names import stem_of
from cropctl.errors import AmbiguousInput, InputError, PipelineError, unreadable
from cropctl.images.geo import Geo
from cropctl.images.header import Header
from cropctl.images.info import PictureInfo
from cropctl.sources.source import FileRef, Root

MASK_FILE = ".msk"
OR_IGNORE = "or go without with --ignore georeference"

_WORLD_FILE = "w"
# In the order in which they are applied. As in GDAL, the first that places an image wins.
SIDECAR_ENDINGS = (".aux.xml", ".tab", _WORLD_FILE, ".wld", ".prj", "_rpc.txt", ".rpb", MASK_FILE)


def require_gdal_for(georeference: str) -> None:
    """Stops if the `geo` extra is missing, and offers to go without the georeference."""
    try:
        require("geo", georeference)
    except PipelineError as error:
        raise AmbiguousInput(error.cause, f"{error.remedy}, {OR_IGNORE}") from None


def world_file_names(image: str) -> list[str]:
    """Returns the names that an image's world file may have, in GDAL's order: a.tfw, a.tifw and a.wld."""
    stem = stem_of(image)
    extension = image[len(stem) + 1 :].lower()
    return [f"{stem}.{extension[:1]}{extension[-1:]}w", f"{stem}.{extension}w", f"{stem}.wld"]


def other_sidecar_names(image: str) -> list[str]:
    """Returns the names of the other files in which GDAL looks for an image's georeference."""
    stem = stem_of(image)
    return [
        f"{image}.aux.xml",
        f"{image}.msk",
        f"{stem}.prj",
        f"{stem}.tab",
        f"{stem}.rpb",
        f"{stem}_rpc.txt",
    ]


def mask_file_among(sidecars: Sequence[FileRef]) -> FileRef | None:
    """Returns GDAL's external mask of valid pixels, which is a TIFF."""
    return next((file for file in sidecars if file.name.lower().endswith(MASK_FILE)), None)


def with_sidecars(header: Header, root: Root, sidecars: Sequence[FileRef]) -> Header:
    """Adds what these files say to a picture's header. An `InputError` names the file at fault."""
    info = header.info
    for ending in SIDECAR_ENDINGS:
        for file in sidecars:
            if file.name.lower().endswith(ending):
                info = _with_sidecar(info, root, file, ending)
    if info == header.info:
        return header
    return header._replace(info=info._replace(is_tiff=True), stands_alone=False)


def _with_sidecar(info: PictureInfo, root: Root, file: FileRef, ending: str) -> PictureInfo:
    geo = info.geo or Geo()
    if ending == MASK_FILE:
        return info._replace(has_validity=True)
    if ending == ".prj" and geo.has_crs:
        return info
    if ending in (".tab", _WORLD_FILE, ".wld") and geo.is_placed:
        return info

    name = root.show(file.name)
    try:
        content = root.folder.read(file.name)
    except OSError as error:
        raise unreadable(name, error) from None
    if ending in (_WORLD_FILE, ".wld"):  # `with_world_file` reports a bad one
        return info._replace(geo=geo.with_world_file(content) or info.geo)
    require_gdal_for(name)
    from cropctl.images.sidecars import with_sidecar

    try:
        return with_sidecar(info, ending, content)
    except InputError as error:
        raise InputError(f"{name} {error.cause}", f"{error.remedy}, {OR_IGNORE}") from None
