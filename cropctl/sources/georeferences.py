"""Where an image lies on the ground, and how large its pixels are."""

import math
from dataclasses import replace

from cropctl.config.keys import InputConfig
from cropctl.core.findings import Findings
from cropctl.core.table import Table
from cropctl.core.types import PixelSize, Role, Size
from cropctl.errors import AmbiguousInput, InputError
from cropctl.geometry.placement import Placement
from cropctl.geometry.provenance import Provenance
from cropctl.images.geo import Geo, pixel_size_on_ground
from cropctl.images.header import Header
from cropctl.images.info import PictureInfo
from cropctl.images.names import GDAL_RASTER, VRT
from cropctl.sources.grids import finest_grid
from cropctl.sources.job import Job
from cropctl.sources.pages import TIFF_EXTENSIONS
from cropctl.sources.picture_files import NamedErrors, PictureFile
from cropctl.sources.sidecars import OR_IGNORE, require_gdal_for
from cropctl.sources.source import FileRef, Root, Source
from cropctl.sources.stamps import stamp_with
from cropctl.steps.moves import turn

_MAY_BE_PLACED = (*TIFF_EXTENSIONS, ".jp2", *VRT.extensions, *GDAL_RASTER.extensions)

# --- The georeference ---


def world_file_kind(role: str) -> str:
    """Returns the kind under which a source's `attachments` have the world file of one picture."""
    return f"world file of the {role}"


def may_be_placed(source: Source, role: Role) -> bool:
    """False if names alone show that the picture has no georeference, which spares reading its header."""
    file = source.files[role]
    if file.info:
        return file.info.geo is not None
    has_sidecars = bool(file.sidecars) or world_file_kind(role) in source.attachments
    name = source.name if file.slot and role == "image" else file.name
    return has_sidecars or name.lower().endswith(_MAY_BE_PLACED)


def read_georeferenced_info(source: Source, root: Root, config: InputConfig) -> PictureInfo:
    """Reads the header of the source's image, and its sidecars. Raises an `InputError` for a bad one."""
    if source.bands:
        bands = [read_georeferenced_info(band.as_source(source), root, config) for band in source.bands]
        return bands[finest_grid(bands)]
    header = PictureFile(root, source.files["image"]).header
    return georeferenced(header, root, source, config).info


def georeferenced(header: Header, root: Root, source: Source, config: InputConfig) -> Header:
    """Returns the image's header with its world file's transform, or with no georeference if ignored."""
    if config.ignores("georeference"):
        return header.with_info(geo=None)
    header = with_world_file(header, root, source.attachments.get(world_file_kind("image")))
    if header.unread_georeference and not _is_placed(header.info):
        subject = f"the {header.unread_georeference} of {root.show(source.files['image'].name)}"
        require_gdal_for(subject)
        raise AmbiguousInput(
            f"{subject} holds no transform that GDAL reads", f"add a world file, {OR_IGNORE}"
        )
    return header


def with_world_file(header: Header, root: Root, ref: FileRef | None) -> Header:
    """Adds a world file's transform to a header. As in GDAL, a transform in the image itself wins."""
    if not ref or _is_placed(header.info):
        return header
    with NamedErrors(root.show(ref.name)):
        geo = (header.info.geo or Geo()).with_world_file(root.folder.read(ref.name))
        if not geo:
            raise InputError(
                "is not a world file, which holds a transform as six numbers",
                f"fix or remove it, {OR_IGNORE}",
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


# --- The size of a pixel ---


def recorded_pixel_size(info: PictureInfo, size: Size) -> PixelSize | None:
    """Returns the size of a pixel, or of a voxel, as the file's tags or its georeference give it.

    `size` is that of the upright original, on which the latitude of a map's centre depends.
    """
    if len(size) == 3:
        spacing = info.stack.spacing if info.stack else None
        return (abs(spacing), *info.pixel_size) if spacing and info.pixel_size else None
    if info.pixel_size or not info.geo:
        return info.pixel_size
    return pixel_size_on_ground(info.geo, size)


def is_recorded(size: PixelSize | None) -> bool:
    """True for a real pixel size. libvips writes 1 pixel a millimetre where it knows no better."""
    if size is None:
        return False
    return len(size) == 3 or not all(math.isclose(side, 1e-3, rel_tol=1e-4) for side in size)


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
