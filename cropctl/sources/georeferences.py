"""Where an image lies on the ground, and how large its pixels are.

An image whose samples would lose what its files say of its place is refused.
"""

import math
from dataclasses import replace
from xml.etree import ElementTree

from cropctl.config.keys import InputConfig
from cropctl.core.findings import Findings
from cropctl.core.names import extension_of, stem_of
from cropctl.core.table import Table
from cropctl.core.types import PixelSize, Size
from cropctl.errors import AmbiguousInput, InputError
from cropctl.geometry.placement import Placement
from cropctl.geometry.provenance import Provenance
from cropctl.images.bands import Band
from cropctl.images.geo import Geo, parse_nodata, pixel_size_on_ground
from cropctl.images.header import Header
from cropctl.images.info import PictureInfo
from cropctl.sources.job import Job
from cropctl.sources.picture_files import NamedErrors, PictureFile
from cropctl.sources.source import FileRef, Root, Source
from cropctl.sources.stamps import stamp_with
from cropctl.steps.moves import turn

SIDECAR_ENDINGS = ("w", ".wld", ".prj", ".aux.xml", ".msk", ".tab", ".rpb")

_SIDECAR = "sidecar"
_OR_IGNORE = "or go without with --ignore georeference"
_PLACEMENTS_WITHOUT_TRANSFORM = ("GCPList", ".//GeodataXform", "Metadata[@domain='RPC']")  # in an .aux.xml


# --- The names of sidecars ---


def world_file_names(image: str) -> list[str]:
    """Returns the names that an image's world file may have, in GDAL's order: a.tfw, a.tifw and a.wld."""
    stem = stem_of(image)
    extension = image[len(stem) + 1 :].lower()
    return [f"{stem}.{extension[:1]}{extension[-1:]}w", f"{stem}.{extension}w", f"{stem}.wld"]


def other_sidecar_names(image: str) -> list[str]:
    """Returns the names of the other files in which GDAL looks for an image's georeference."""
    stem = stem_of(image)
    return [f"{image}.aux.xml", f"{image}.msk", f"{stem}.prj", f"{stem}.tab", f"{stem}.rpb"]


def world_file_kind(role: str) -> str:
    """Returns the kind under which a source's `attachments` have the world file of one picture."""
    return f"world file of the {role}"


def sidecar_kind(name: str) -> str:
    """Returns the kind under which a source's `attachments` have a file such as a .prj."""
    return f"{_SIDECAR} {extension_of(name)}"


# --- The georeference ---


def read_georeferenced_info(source: Source, root: Root, config: InputConfig) -> PictureInfo:
    """Reads the header of the source's image, and its world file. Raises an `InputError` for a bad one."""
    header = PictureFile(root, source.files["image"]).header
    return georeferenced(header, root, source, config).info


def georeferenced(header: Header, root: Root, source: Source, config: InputConfig) -> Header:
    """Returns the image's header with its world file's transform, or with no georeference if ignored."""
    if config.ignores("georeference"):
        return header.with_info(geo=None)
    return with_world_file(header, root, source.attachments.get(world_file_kind("image")))


def with_world_file(header: Header, root: Root, ref: FileRef | None) -> Header:
    """Adds a world file's transform to a header. As in GDAL, a transform in the image itself wins."""
    if not ref or _is_placed(header.info):
        return header
    with NamedErrors(root.show(ref.name)):
        geo = (header.info.geo or Geo()).with_world_file(root.folder.read(ref.name))
        if not geo:
            raise InputError(
                "is not a world file, which holds a transform as six numbers",
                f"fix or remove it, {_OR_IGNORE}",
            )
    return header.with_info(geo=geo)


def upright_geo(info: PictureInfo) -> Geo | None:
    """Returns the georeference of a file's picture once its orientation has been applied."""
    if not info.geo or info.orientation == 1:
        return info.geo
    upright = turn(info.shape, info.orientation)
    return info.geo.placed(Placement.windowed(info.shape[:2], upright.windows, upright.transposed))


def _is_placed(info: PictureInfo) -> bool:
    return bool(info.geo and info.geo.is_placed)


def _has_crs(info: PictureInfo) -> bool:
    return bool(info.geo and info.geo.has_crs)


# --- What is not read ---


def check_nothing_is_lost(header: Header, root: Root, source: Source) -> None:
    """Raises `AmbiguousInput` if the image or a sidecar holds something that is not read.

    A sidecar that only repeats the image's own tags, as ArcGIS writes them, loses nothing.
    """
    image = root.show(source.files["image"].name)
    if header.unread_georeference and not _is_placed(header.info):
        raise AmbiguousInput(
            f"{image} is georeferenced only by {header.unread_georeference}, which cropctl does not read",
            f"make a GeoTIFF with `gdalwarp IMAGE OUT.tif`, {_OR_IGNORE}",
        )
    for kind, sidecar in source.attachments.items():
        if not kind.startswith(_SIDECAR):
            continue
        if lost := _only_in_sidecar(header.info, root, sidecar.name):
            raise AmbiguousInput(
                f"{root.show(sidecar.name)} holds the {lost} of {image}, but cropctl does not read it",
                f"make a GeoTIFF with `{_gdal_command(sidecar.name)} IMAGE OUT.tif`, {_OR_IGNORE}",
            )


def _gdal_command(sidecar: str) -> str:
    extension = extension_of(sidecar)
    if extension == ".prj":
        return "gdal_translate -a_srs FILE.prj"
    if extension == ".rpb":
        return "gdalwarp"
    return "gdal_translate"


def _only_in_sidecar(info: PictureInfo, root: Root, sidecar: str) -> str | None:
    """Names what the sidecar says and the image does not."""
    extension = extension_of(sidecar)
    if extension == ".xml":
        with NamedErrors(root.show(sidecar)):
            return _only_in_aux_xml(info, root.folder.read(sidecar))
    if extension == ".msk":
        return None if info.has_validity else "mask of valid pixels"
    if extension == ".prj":
        return None if _has_crs(info) else "CRS"
    return None if _is_placed(info) else "georeference"


def _only_in_aux_xml(info: PictureInfo, content: bytes) -> str | None:
    try:
        dataset = ElementTree.fromstring(content)
    except (ElementTree.ParseError, LookupError, ValueError):
        return None  # GDAL does without a damaged one too
    if _says_otherwise(dataset.findtext("GeoTransform"), _gdal_transform(info)):
        return "transform"
    places_image = any(dataset.find(path) is not None for path in _PLACEMENTS_WITHOUT_TRANSFORM)
    if places_image and not _is_placed(info):
        return "georeference"
    if dataset.findtext("SRS") and not _has_crs(info):
        return "CRS"

    bands = info.channels.bands or (Band(),) * info.shape[2]
    for number, band in enumerate(bands, 1):
        path = f"PAMRasterBand[@band='{number}']"
        nodata = parse_nodata(dataset.findtext(f"{path}/NoDataValue", ""), info.dtype)
        is_same_nodata = repr(nodata) == repr(info.nodata)  # NaN is not equal to itself
        if nodata is not None and not (is_same_nodata or info.has_validity):
            return "NoData value"
        has_other_scale = _says_otherwise(dataset.findtext(f"{path}/Scale"), (band.scale,))
        has_other_offset = _says_otherwise(dataset.findtext(f"{path}/Offset"), (band.offset,))
        if has_other_scale or has_other_offset:
            return "scale and offset"
    return None


def _gdal_transform(info: PictureInfo) -> tuple[float, ...]:
    """Returns the image's transform, in the order in which GDAL writes its numbers."""
    if not (info.geo and info.geo.affine):
        return (0, 1, 0, 0, 0, 1)
    a, b, c, d, e, f = info.geo.affine
    return c, a, b, f, d, e


def _says_otherwise(text: str | None, numbers: tuple[float, ...]) -> bool:
    """True if there is a text, and it does not list these numbers."""
    if not text:
        return False
    try:
        for word, number in zip(text.split(","), numbers, strict=True):
            if not math.isclose(float(word), number, rel_tol=1e-9, abs_tol=1e-12):
                return True
    except ValueError:
        return True
    return False


# --- The size of a pixel ---


def recorded_pixel_size(info: PictureInfo, size: Size) -> PixelSize | None:
    """Returns the size of a pixel, as the file's tags or its georeference give it.

    `size` is that of the upright original, on which the latitude of a map's centre depends.
    """
    if info.pixel_size or not info.geo:
        return info.pixel_size
    return pixel_size_on_ground(info.geo, size)


def is_recorded(size: PixelSize | None) -> bool:
    """True for a real pixel size. libvips writes 1 pixel a millimetre where it knows no better."""
    if size is None:
        return False
    return not all(math.isclose(side, 1e-3, rel_tol=1e-4) for side in size)


def with_pixel_size_rule(job: Job, sources: Table[Source], findings: Findings) -> Job:
    """Decides which images `input.pixel_size` is for: those that record no size, or else all.

    If every image records a size, the user can only mean that those sizes are wrong.
    """
    length = job.config.input.pixel_size
    if not length:
        return job
    overrides = not any(_lacks_pixel_size(job, source) for source in sources.values())
    if overrides:
        scope = "in place of the size that every image records"
    else:
        scope = "only in the images that record no size"
    findings.choose(f"pixels are {length} {scope} (--input-pixel-size)")
    return replace(job, overrides_pixel_size=overrides, stamp=stamp_with(job.stamp, overrides))


def _lacks_pixel_size(job: Job, source: Source) -> bool:
    if source.problem:
        return False
    ref = source.files["image"]
    if source.record and ref.info:
        size = Provenance.from_record(source.record).source_size
        return not is_recorded(recorded_pixel_size(ref.info, size))
    try:
        info = PictureFile(job.roots[ref.root], ref).header.info
    except InputError:
        return False  # it fails by itself, when its turn comes
    if info.geo and not job.config.input.ignores("georeference"):
        return not is_recorded(pixel_size_on_ground(info.geo, info.shape[:2]))
    return not is_recorded(info.pixel_size)
