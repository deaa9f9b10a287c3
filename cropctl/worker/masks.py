"""A source's mask as the steps get it: read from its file or painted from its labels, and then mapped."""

from collections.abc import Callable

import numpy as np

from cropctl.core.types import Array, DType, Raster
from cropctl.dataset.sample import RasterMeta
from cropctl.images.bands import ChannelMeta
from cropctl.images.mask_map import MaskLayout, lookup_for
from cropctl.plan import Plan
from cropctl.plan.samples import Picture
from cropctl.sources.job import Job
from cropctl.sources.pictures import NamedErrors


class MaskMapper:
    """Applies the job's map to one mask. Raises an `InputError` if the map cannot fit its layout."""

    def __init__(self, job: Job, name: str, stored: Picture, meta: RasterMeta) -> None:
        assert job.mask_map
        self._map, self._naming = job.mask_map, NamedErrors(name)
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
            return self._lookup.apply(pixels)


class _MappedRaster:
    """A `Raster` that maps each window as it is read."""

    def __init__(self, stored: Raster, ids_of: Callable[[Array], Array], dtype: DType) -> None:
        self._stored, self._ids_of = stored, ids_of
        self.shape, self.dtype = (*stored.shape[:2], 1), dtype

    def read(self, rows: slice, columns: slice) -> Array:
        return self._ids_of(self._stored.read(rows, columns))


def chosen_padding(job: Job, plan: Plan) -> str | None:
    """What the summary says if a mask of this plan is padded, and the pipeline has no `fill` for it."""
    masks, fill = job.config.input.masks, job.mask_rules.fill
    if not fill or (masks and masks.fill):
        return None
    layers = (layer for sample in plan.samples if not sample.dropped for layer in sample.layers)
    if not any(picture.role == "mask" and recipe.view.fills for picture, recipe in layers):
        return None
    values = ",".join(f"{value:.10g}" for value in fill)
    return f"masks are padded with {values} (--mask-fill)"
