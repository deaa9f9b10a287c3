"""Decides which images `input.pixel_size` is for: those that record no size, or else all."""

import math
from dataclasses import replace

from cropctl.core.findings import Findings
from cropctl.core.table import Table
from cropctl.core.types import PixelSize, Size
from cropctl.errors import InputError
from cropctl.geometry.provenance import Provenance
from cropctl.images.geo import pixel_size_on_ground
from cropctl.images.info import PictureInfo
from cropctl.sources.job import Job
from cropctl.sources.picture_files import PictureFile
from cropctl.sources.source import Source
from cropctl.sources.stamps import stamp_with


def recorded_pixel_size(info: PictureInfo, size: Size) -> PixelSize | None:
    """`size` is that of the upright original, on which the latitude of a map's centre depends."""
    if info.pixel_size or not info.geo:
        return info.pixel_size
    return pixel_size_on_ground(info.geo, size)


def is_recorded(size: PixelSize | None) -> bool:
    """libvips writes 1 pixel a millimetre where it knows no better."""
    return size is not None and not all(math.isclose(side, 1e-3, rel_tol=1e-4) for side in size)


def with_pixel_size_rule(job: Job, sources: Table[Source], findings: Findings) -> Job:
    """If every image records a size, the user can only mean that those are wrong."""
    if not (length := job.config.input.pixel_size):
        return job
    overrides = not any(_records_none(job, source) for source in sources.values())
    if overrides:
        findings.choose(
            f"pixels are {length} in place of the size that every image records (--input-pixel-size)"
        )
    else:
        findings.choose(f"pixels are {length} only in the images that record no size (--input-pixel-size)")
    return replace(job, overrides_pixel_size=overrides, stamp=stamp_with(job.stamp, overrides))


def _records_none(job: Job, source: Source) -> bool:
    if source.problem:
        return False
    ref = source.files["image"]
    if source.record and ref.info:
        size = Provenance.from_record(source.record).source_size
        return not is_recorded(recorded_pixel_size(ref.info, size))
    try:
        header = PictureFile(job.roots[ref.root], ref).header
    except InputError:
        return False  # it fails by itself, when its turn comes
    if header.info.geo and not job.config.input.ignores("georeference"):
        return not is_recorded(pixel_size_on_ground(header.info.geo, header.info.shape[:2]))
    return not is_recorded(header.info.pixel_size)
