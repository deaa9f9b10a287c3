"""A source's mask as the steps get it: read from its file or painted from its labels, and then mapped."""

from collections.abc import Callable
from functools import partial

import numpy as np

from cropctl import labels
from cropctl.core.types import Array, DType, Raster, Size
from cropctl.core.warnings import WarningKind
from cropctl.dataset.sample import RasterMeta
from cropctl.images.bands import ChannelMeta
from cropctl.images.header import UINT8, UINT16
from cropctl.images.mask_map import MaskLayout, dtype_for_ids, lookup_for
from cropctl.images.mask_values import TRANSPARENT
from cropctl.plan.samples import Picture
from cropctl.sources.job import Job
from cropctl.sources.pictures import NamedErrors

WHOLE_PIXELS = 1 << 22  # a mask past this is painted by window

TRANSPARENT_CLASS = WarningKind(
    "transparent_class",
    "a mask's transparent pixels get the class of the colour that is hidden under them; "
    "give them an id of their own in `input.masks.map`, as `transparent: 0`",
)


class MaskMapper:
    """Applies the job's map to one mask. Raises an `InputError` if the map cannot fit its layout."""

    def __init__(
        self, job: Job, name: str, stored: Picture, meta: RasterMeta, warn: Callable[[WarningKind, str], None]
    ) -> None:
        assert job.mask_map
        self._map, self._background = job.mask_map, job.mask_background
        self._naming, self._warn = NamedErrors(name), partial(warn, TRANSPARENT_CLASS, name)
        with self._naming:
            self._lookup = lookup_for(self._map, MaskLayout(stored.shape[2], stored.dtype, meta.palette))
        nodata = self._map.nodata_after(stored.nodata)
        self.picture = stored._replace(
            shape=(*stored.shape[:2], 1), dtype=self._map.dtype, nodata=nodata, alpha_channel=None
        )
        # The palette was that of the old values. Without one, every loader reads the ids as they are.
        self.meta = meta._replace(palette=None, nodata=nodata, fill=stored.fill, channels=ChannelMeta())

    def mapped(self, loaded: Array | Raster) -> Array | Raster:
        if isinstance(loaded, np.ndarray):
            return self._ids_of(loaded)
        return _MappedRaster(loaded, self._ids_of, self._map.dtype)

    def _ids_of(self, pixels: Array) -> Array:
        with self._naming:
            ids = self._lookup.apply(pixels)
        if self._lookup.has_alpha and TRANSPARENT not in self._map.ids:
            hidden = ids[pixels[..., -1] == 0]
            if not np.isin(hidden, self._background).all():
                self._warn()
        return ids


class _MappedRaster:
    """A `Raster` that maps each window as it is read."""

    def __init__(self, stored: Raster, ids_of: Callable[[Array], Array], dtype: DType) -> None:
        self._stored, self._ids_of = stored, ids_of
        self.shape, self.dtype = (*stored.shape[:2], 1), dtype

    def read(self, rows: slice, columns: slice) -> Array:
        return self._ids_of(self._stored.read(rows, columns))


class MaskPainter:
    """Paints the mask of one image of this upright size."""

    def __init__(self, job: Job, annotation: "labels.Annotation", size: Size) -> None:
        from cropctl.labels.painting import instance_values

        masks, self._objects = job.config.input.masks, annotation.objects
        assert masks and job.catalog
        if masks.paint == "classes":
            self._values, highest = [obj.category + 1 for obj in self._objects], len(job.catalog.names)
        else:
            self._values = instance_values(self._objects)
            # All of a set's masks should have one dtype, but some formats take 16 bits only on request.
            usual = UINT8 if job.config.output.writer.cannot_hold_npy else UINT16
            highest = max([int(np.iinfo(usual).max), *self._values])
        dtype, is_large = dtype_for_ids([highest, *masks.fill]), size[0] * size[1] > WHOLE_PIXELS
        self.picture = Picture("mask", (*size, 1), dtype, is_mask=True, fill=masks.fill, windowed=is_large)

    def load(self) -> Array | Raster:
        from cropctl.labels.painting import PaintedMask

        height, width, _ = self.picture.shape
        mask = PaintedMask(self._objects, self._values, (height, width), self.picture.dtype)
        return mask if self.picture.windowed else mask.read(slice(0, height), slice(0, width))
