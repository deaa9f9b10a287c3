"""What makes a joined prediction a map: a palette, a mask where its source had no data, and polygons."""

from collections.abc import Iterable

import numpy as np

from cropctl import labels
from cropctl.core.types import Array, Size
from cropctl.dataset.sample import RasterMeta
from cropctl.errors import InputError
from cropctl.geometry.window import nearest_indices
from cropctl.sources.job import Job
from cropctl.sources.pictures import open_picture
from cropctl.sources.source import FileRef
from cropctl.worker.gaps import has_data, has_gaps_in_values


def palette_from(of_masks: bytes | None) -> bytes:
    """The masks' own colours, and after those PASCAL VOC's, which spread an id's bits over the channels."""
    ids, colors = np.arange(256), np.zeros((256, 3), np.int64)
    for bit in range(8):
        colors[:, bit % 3] |= (ids >> bit & 1) << 7 - bit // 3
    return (of_masks or b"")[:768] + colors.astype(np.uint8).tobytes()[len(of_masks or b"") :]


def marks_nodata(job: Job, of_tiles: RasterMeta) -> bool:
    """Whether the tiles may have invalid pixels, and the map will be a TIFF file, which can mark them."""
    if job.config.input.ignores("masks"):
        return False
    output = job.config.output
    is_tiff = output.encode == "tiff" or (output.encode == "auto" and of_tiles.is_tiff)
    return (
        (of_tiles.has_validity or has_gaps_in_values(of_tiles)) and is_tiff and output.writer.has_loose_files
    )


def validity_of_tile(job: Job, ref: FileRef, meta: RasterMeta, size: Size) -> Array:
    """Where a stored tile has data, as 0 and 255, at the `size` of its prediction."""
    root = job.roots[ref.root]
    file = open_picture(root, ref, for_pixels=True)
    valid = has_data(file.pixels(), meta)
    if file.header.info.has_validity:
        valid &= open_picture(root, ref, validity=True).pixels() != 0
    rows, columns = (nearest_indices(valid.shape[axis], size[axis]) for axis in (0, 1))
    return np.asarray(valid[rows][:, columns] * np.uint8(255))


def traced_map(
    job: Job, name: str, bands: Iterable[Array], valid: Iterable[Array] | None
) -> "labels.Annotation":
    """Traces each region of a map of classes. 0, the fill of gaps and invalid pixels are no class."""
    from cropctl.labels.tracing import Untraceable, trace_objects

    join = job.config.stored_join
    assert job.catalog and join
    if valid is not None:
        bands = (np.where(own, band, 0) for band, own in zip(bands, valid, strict=True))
    try:
        return labels.Annotation(tuple(trace_objects(bands, {0, *(join.fill or ())}, len(job.catalog.names))))
    except Untraceable as error:
        raise InputError.from_error(error, prefix=f"the map of {name} ") from None
