"""Lists the further files that GDAL or OpenSlide reads for an image. It needs neither library."""

import os
from collections.abc import Iterator
from pathlib import Path

from cropctl.core.names import extension_of, stem_of
from cropctl.core.system import slashed
from cropctl.errors import InputError
from cropctl.images.names import GDAL_RASTER

DATASETS_BESIDE = (".ovr", ".OVR", ".msk", ".MSK")  # overviews and a mask, after a raster's whole name
EXTENSIONS_WITH_PARTS = (".vrt", ".mrxs", ".vms", ".vmu", *GDAL_RASTER.extensions)

_AFTER_NAME = (*DATASETS_BESIDE, ".aux.xml", ".hdr", ".HDR")
_AFTER_STEM = (".hdr", ".HDR", ".ige", ".rrd", ".rde", ".aux", ".prj", ".PRJ", ".clr")
_MOST_INDEX_BYTES = 1 << 20


def list_parts(path: str) -> list[str]:
    """Returns the absolute paths of the files that belong to an image. Not all of them need exist.

    A file that is damaged or refused has none. Reading it will say why.
    """
    extension = extension_of(path)
    try:
        if extension == ".vrt":
            parts = list(_of_vrt(path))
        elif extension == ".mrxs":
            parts = [slashed(str(file)) for file in Path(stem_of(path)).glob("*")]
        elif extension in (".vms", ".vmu"):
            parts = list(_of_hamamatsu(path))
        elif extension == ".dcm":  # a slide has a file for each level
            parts = [slashed(str(file)) for file in Path(path).parent.glob("*.dcm")]
        else:
            parts = _beside_raster(path)
    except (InputError, OSError):
        return []
    return sorted(set(parts) - {path})


def _beside_raster(path: str) -> list[str]:
    return [path + ending for ending in _AFTER_NAME] + [stem_of(path) + ending for ending in _AFTER_STEM]


def _of_vrt(path: str) -> Iterator[str]:
    from cropctl.images.vrt import Vrt  # only a job with a VRT waits for the XML parser

    for source in {source.path for source in Vrt(path).sources}:
        yield source
        yield from _beside_raster(source)


def _of_hamamatsu(path: str) -> Iterator[str]:
    """Such a file is lines of `key=value`. Any value that is the name of a file beside it is a part."""
    with open(path, "rb") as file:
        lines = file.read(_MOST_INDEX_BYTES).splitlines()
    for line in lines:
        name = os.fsdecode(line.partition(b"=")[2].strip())
        if name and "\0" not in name and len(name) < 256:
            yield f"{os.path.dirname(path)}/{name}"
