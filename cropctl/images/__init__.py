"""Bytes to pixels and back. Names are loaded on first use, so that `names` costs no NumPy."""

from importlib import import_module
from typing import TYPE_CHECKING

from cropctl.images.names import BAND_ROWS, EXTENSIONS, Codec, extension

if TYPE_CHECKING:
    from cropctl.images.blocks import BlockRaster
    from cropctl.images.geo import Geo
    from cropctl.images.header import Header
    from cropctl.images.reading import ImageFile, open_raster
    from cropctl.images.writing import choose_codec, encode, write_large
else:
    _HOMES = {
        "BlockRaster": "blocks",
        "Geo": "geo",
        "Header": "header",
        **dict.fromkeys(("ImageFile", "open_raster"), "reading"),
        **dict.fromkeys(("choose_codec", "encode", "write_large"), "writing"),
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]


__all__ = [
    "BAND_ROWS",
    "EXTENSIONS",
    "BlockRaster",
    "Codec",
    "Geo",
    "Header",
    "ImageFile",
    "choose_codec",
    "encode",
    "extension",
    "open_raster",
    "write_large",
]
