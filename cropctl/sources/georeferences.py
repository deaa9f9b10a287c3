"""Gives an image its georeference, and refuses one whose samples would lose what its files say of it."""

import math
from xml.etree import ElementTree

from cropctl.config.keys import InputConfig
from cropctl.core.names import extension_of, stem_of
from cropctl.errors import AmbiguousInput, InputError
from cropctl.geometry.placement import Placement
from cropctl.images.bands import Band
from cropctl.images.geo import Geo, parse_nodata
from cropctl.images.header import Header
from cropctl.images.info import PictureInfo
from cropctl.sources.picture_files import NamedErrors
from cropctl.sources.source import FileRef, Root, Source
from cropctl.steps.moves import turn

SIDECAR_ENDINGS = ("w", ".wld", ".prj", ".aux.xml", ".msk", ".tab", ".rpb")

_SIDECAR = "sidecar"
_WAY_ON = "or go without with --ignore georeference"


def world_file_names(image: str) -> list[str]:
    """Returns the names that an image's world file may have, in GDAL's order: a.tfw, a.tifw and a.wld."""
    stem = stem_of(image)
    extension = image[len(stem) + 1 :].lower()
    return [f"{stem}.{extension[:1]}{extension[-1:]}w", f"{stem}.{extension}w", f"{stem}.wld"]


def other_sidecar_names(image: str) -> list[str]:
    stem = stem_of(image)
    return [f"{image}.aux.xml", f"{image}.msk", f"{stem}.prj", f"{stem}.tab", f"{stem}.rpb"]


def world_file_kind(role: str) -> str:
    """Returns the kind under which a source's `attachments` have the world file of one picture."""
    return f"world file of the {role}"


def sidecar_kind(name: str) -> str:
    """Returns the kind under which a source's `attachments` have a file such as a .prj."""
    return f"{_SIDECAR} {extension_of(name)}"


def georeferenced(header: Header, root: Root, source: Source, config: InputConfig) -> Header:
    """Returns the image's header with its world file's transform, or with no georeference if ignored."""
    if config.ignores("georeference"):
        return header.with_info(geo=None)
    return with_world_file(header, root, source.attachments.get(world_file_kind("image")))


def with_world_file(header: Header, root: Root, ref: FileRef | None) -> Header:
    """Adds a world file's transform to a header. As in GDAL, one that is in the image itself wins."""
    if not ref or _is_placed(header):
        return header
    with NamedErrors(root.show(ref.name)):
        geo = (header.info.geo or Geo()).with_world_file(root.folder.read(ref.name))
        if not geo:
            raise InputError(
                "is not a world file, which holds a transform as six numbers", f"fix or remove it, {_WAY_ON}"
            )
    return header.with_info(geo=geo)


def upright_geo(info: PictureInfo) -> Geo | None:
    """Returns the georeference of a file's picture once its orientation has been applied."""
    if not info.geo or info.orientation == 1:
        return info.geo
    upright = turn(info.shape, info.orientation)
    return info.geo.placed(Placement.windowed(info.shape[:2], upright.windows, upright.transposed))


def check_nothing_is_lost(header: Header, root: Root, source: Source) -> None:
    """Raises `AmbiguousInput` if the image or a sidecar holds something that is not read.

    A sidecar that only repeats the image's own tags, as ArcGIS writes them, loses nothing.
    """
    image = root.show(source.files["image"].name)
    if header.unread_georeference and not _is_placed(header):
        raise AmbiguousInput(
            f"{image} is georeferenced only by {header.unread_georeference}, which cropctl does not read",
            f"make a GeoTIFF with `gdalwarp IMAGE OUT.tif`, {_WAY_ON}",
        )
    for kind, sidecar in source.attachments.items():
        if not kind.startswith(_SIDECAR):
            continue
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
