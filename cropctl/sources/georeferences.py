"""Gives an image its georeference, and refuses one whose samples would lose what its files say of it."""

import math
from xml.etree import ElementTree

from cropctl.config.keys import InputConfig
from cropctl.errors import AmbiguousInput
from cropctl.images.bands import Band
from cropctl.images.geo import parse_nodata
from cropctl.images.header import Header
from cropctl.sources.pictures import NamedErrors, with_world_file
from cropctl.sources.source import Root, Source

_WAY_ON = "or go without with --ignore georeference"


def georeferenced(header: Header, root: Root, source: Source, config: InputConfig) -> Header:
    """Returns the image's header with its world file's transform, or with no georeference if ignored."""
    if config.ignores("georeference"):
        return header.with_info(geo=None)
    return with_world_file(header, root, source.world_file)


def check_nothing_is_lost(header: Header, root: Root, source: Source) -> None:
    """Raises `AmbiguousInput` if the image or a sidecar holds something that is not read.

    A sidecar that only repeats the image's own tags, as ArcGIS writes them, loses nothing.
    """
    if not (header.unread_georeference or source.sidecars):
        return
    image = root.show(source.files["image"].name)
    if header.unread_georeference and not _is_placed(header):
        raise AmbiguousInput(
            f"{image} is georeferenced only by {header.unread_georeference}, which cropctl does not read",
            f"make a GeoTIFF with `gdalwarp IMAGE OUT.tif`, {_WAY_ON}",
        )
    for sidecar in source.sidecars:
        if lost := _only_in_sidecar(header, root, sidecar.name):
            raise AmbiguousInput(
                f"{root.show(sidecar.name)} holds the {lost} of {image}, but cropctl does not read it",
                f"make a GeoTIFF with `{_gdal_command(sidecar.name)} IMAGE OUT.tif`, {_WAY_ON}",
            )


def _gdal_command(sidecar: str) -> str:
    if sidecar.lower().endswith(".prj"):
        return "gdal_translate -a_srs FILE.prj"
    if sidecar.lower().endswith(".rpb"):
        return "gdalwarp"
    return "gdal_translate"


def _only_in_sidecar(header: Header, root: Root, name: str) -> str | None:
    """Names what the sidecar says and the image does not."""
    extension = name.lower().rpartition(".")[2]
    if extension == "xml":
        with NamedErrors(root.show(name)):
            return _only_in_aux_xml(header, root.folder.read(name))
    if extension == "msk":
        return None if header.info.has_validity else "mask of valid pixels"
    if extension == "prj":
        return None if _has_crs(header) else "CRS"
    return None if _is_placed(header) else "georeference"


def _only_in_aux_xml(header: Header, content: bytes) -> str | None:
    try:
        dataset = ElementTree.fromstring(content)
    except (ElementTree.ParseError, LookupError, ValueError):
        return None  # GDAL does without a damaged one too
    transform = dataset.findtext("GeoTransform")
    if transform and not _are_close(transform, _gdal_transform(header)):
        return "transform"
    other_placements = ("GCPList", ".//GeodataXform", "Metadata[@domain='RPC']")
    if not _is_placed(header) and any(dataset.find(path) is not None for path in other_placements):
        return "georeference"
    if dataset.findtext("SRS") and not _has_crs(header):
        return "CRS"
    bands = header.info.channels.bands or (Band(),) * header.info.shape[2]
    for number, band in enumerate(bands, 1):
        path = f"PAMRasterBand[@band='{number}']"
        nodata = parse_nodata(dataset.findtext(f"{path}/NoDataValue", ""), header.info.dtype)
        if nodata is not None and repr(nodata) != repr(header.info.nodata) and not header.info.has_validity:
            return "NoData value"
        for tag, value in ("Scale", band.scale), ("Offset", band.offset):
            text = dataset.findtext(f"{path}/{tag}")
            if text and not _are_close(text, (value,)):
                return "scale and offset"
    return None


def _gdal_transform(header: Header) -> tuple[float, ...]:
    if not (header.info.geo and header.info.geo.affine):
        return (0, 1, 0, 0, 0, 1)
    a, b, c, d, e, f = header.info.geo.affine
    return c, a, b, f, d, e


def _are_close(text: str, numbers: tuple[float, ...]) -> bool:
    try:
        pairs = zip(map(float, text.split(",")), numbers, strict=True)
        return all(math.isclose(*pair, rel_tol=1e-9, abs_tol=1e-12) for pair in pairs)
    except ValueError:
        return False


def _is_placed(header: Header) -> bool:
    return bool(header.info.geo and header.info.geo.is_placed)


def _has_crs(header: Header) -> bool:
    return bool(header.info.geo and header.info.geo.has_crs)
