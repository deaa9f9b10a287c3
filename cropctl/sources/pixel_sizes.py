"""Decides which images `input.pixel_size` is for: those that record no size, or else all."""

import math
from dataclasses import replace

from cropctl.core.findings import Findings
from cropctl.core.table import Table
from cropctl.core.types import PixelSize, Size
from cropctl.dataset.sample import RasterMeta
from cropctl.errors import InputError
from cropctl.geometry.provenance import Provenance
from cropctl.images.ground_scale import pixel_size_on_ground
from cropctl.sources.job import Job
from cropctl.sources.pictures import open_picture
from cropctl.sources.source import Source
from cropctl.sources.stamps import stamp_with


def recorded_pixel_size(meta: RasterMeta, size: Size) -> PixelSize | None:
    """`size` is that of the upright original, on which the latitude of a map's centre depends."""
    if meta.pixel_size or not meta.geo:
        return meta.pixel_size
    return pixel_size_on_ground(meta.geo, size)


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
    part = source.parts[0]
    if part.record:
        meta = source.metas.get("image")
        size = Provenance.from_record(part.record).source_size
        return not (meta and is_recorded(recorded_pixel_size(meta, size)))
    ref = part.files["image"]
    try:
        header = open_picture(job.roots[ref.root], ref).header
    except InputError:
        return False  # it fails by itself, when its turn comes
    if header.info.geo and not job.config.input.ignores("georeference"):
        return not is_recorded(pixel_size_on_ground(header.info.geo, header.info.shape[:2]))
    return not is_recorded(header.info.pixel_size)
