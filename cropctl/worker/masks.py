"""A source's mask as the steps get it: read from its file or painted from its labels, and then mapped."""

from collections.abc import Callable
from functools import partial

import numpy as np

from cropctl.core.types import Array, DType, Raster
from cropctl.core.warnings import WarningKind
from cropctl.dataset.sample import RasterMeta
from cropctl.images.bands import ChannelMeta
from cropctl.images.mask_map import MaskLayout, lookup_for
from cropctl.images.mask_values import TRANSPARENT
from cropctl.plan.samples import Picture
from cropctl.sources.job import Job
from cropctl.sources.pictures import NamedErrors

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
