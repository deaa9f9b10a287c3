"""The features of a job with masks: `input.masks.map`, the choice of padding, and the counts of values."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from cropctl.core.types import Array, Raster, as_one_image
from cropctl.geometry.placement import Placement
from cropctl.images.bands import ChannelMeta
from cropctl.images.info import PictureInfo
from cropctl.images.mask_values import MaskLayout, MaskMap, ValueCounts, lookup_for
from cropctl.job.worker.features.base import Draft, Feature, shown_fill
from cropctl.job.worker.features.warping import ignore_value
from cropctl.job.worker.open_source import OpenImage
from cropctl.job.worker.pictures import Loader, Picture, Pixels, WrappedPicture
from cropctl.plan.layers import Layer
from cropctl.plan.render import Renderer, bands_of
from cropctl.sources.picture_files import NamedErrors

MASK_BAND_PIXELS = 1 << 22


class MaskMapping(Feature):
    """Gives the steps the mask with its values mapped to ids."""

    def before_planning(self) -> None:
        assert self.job.mask_map
        mask = self.opened.pictures["mask"]
        mask_map = self.job.mask_map
        if mask.info.nodata is not None and self._is_warped_with_gaps():
            fill = ignore_value(self.opened, mask.info._replace(shape=(1, 1, 1), dtype=mask_map.dtype))
            mask_map = mask_map.with_default_for(mask.info.nodata, int(fill[0]))
        mapper = MaskMapper(mask_map, self.opened.name_of("mask"), mask.info)
        self.opened.pictures["mask"] = MappedMask(mask, mapper)

    def _is_warped_with_gaps(self) -> bool:
        """True if the mask's NoData is to become the ignore value, and not the id of `other`."""
        is_warped = isinstance(self.opened, OpenImage) and "mask" in self.opened.warps
        return is_warped and not self.job.mask_rules.nodata_is_background


class MaskMapper:
    """Applies the job's map to the values of one mask. Raises an `InputError` if the map cannot fit it."""

    def __init__(self, mask_map: MaskMap, name: str, mask: PictureInfo) -> None:
        self._named_errors = NamedErrors(name)
        with self._named_errors:
            self._lookup = lookup_for(mask_map, MaskLayout(mask.shape[-1], mask.dtype, mask.palette))
        self.info = mask._replace(
            shape=(*mask.shape[:-1], 1),
            dtype=mask_map.dtype,
            channels=ChannelMeta(),
            palette=None,  # it coloured the old values; without one, every loader reads the ids as they are
            nodata=mask_map.nodata_after(mask.nodata),
        )

    def ids_of(self, pixels: Array) -> Array:
        with self._named_errors:
            return self._lookup.apply(as_one_image(pixels)).reshape(*pixels.shape[:-1], 1)


class MappedMask(WrappedPicture):
    """A mask, with the job's map applied as it is loaded."""

    def __init__(self, mask: Picture, mapper: MaskMapper) -> None:
        super().__init__(mask)
        self.info = mapper.info
        self._mapper = mapper

    def load(self, loader: Loader, shrink: int = 1) -> Pixels:
        pixels = self.inner.load(loader)
        if isinstance(pixels, np.ndarray):
            return self._mapper.ids_of(pixels)
        return _MappedRaster(pixels, self._mapper)

    def bytes_needed(self, loader: Loader) -> int:
        return self.inner.bytes_needed(loader) + super().bytes_needed(loader)


class _MappedRaster:
    """A `Raster` that maps each window as it is read."""

    def __init__(self, mask: Raster, mapper: MaskMapper) -> None:
        self.shape = mapper.info.shape
        self.dtype = mapper.info.dtype
        self._mask = mask
        self._mapper = mapper

    def read(self, *region: slice) -> Array:
        return self._mapper.ids_of(self._mask.read(*region))


class MaskPadding(Feature):
    """Tells the user what masks are padded with, where the pipeline has no `fill` for them."""

    def after_planning(self) -> None:
        for sample in self.opened.plan.samples:
            if sample.dropped:
                continue
            for layer in sample.layers:
                if layer.info.role == "mask" and layer.recipe.view.fills:
                    values = shown_fill(self.job.mask_rules.fill or ())
                    self.opened.choose(f"masks are padded with {values} (--mask-fill)")
                    return


class MaskCounts(Feature):
    """Counts the pixels of each value in a sample's mask, from which a trainer can weight its loss."""

    def on_sample(self, draft: Draft) -> None:
        draft.mask_counts = ValueCounts()
        placement = self.opened.provenance_of(draft.sample).placement
        draft.watchers["mask"] = partial(_count_real_pixels, draft.mask_counts, placement)


def _count_real_pixels(counts: ValueCounts, placement: Placement, band: Array, top: int) -> None:
    """Counts the rows or slices of a sample's mask from `top` on, without its padding."""
    rows, *across = placement
    first_row = max(_first_pixel_from(rows.start) - top, 0)
    stop_row = max(_first_pixel_from(rows.stop) - top, 0)
    real = [slice(_first_pixel_from(axis.start), _first_pixel_from(axis.stop)) for axis in across]
    counts.add(as_one_image(band[first_row:stop_row, *real]))


def _first_pixel_from(edge: float) -> int:
    """After a resize, padding may end inside a pixel. Its centre then decides, as it did for its value."""
    return math.ceil(edge - 0.5 - 1e-6)


def mask_bands(mask: Picture) -> Iterator[Array]:
    """Yields a whole mask, upright and before the steps, in bands of whole rows."""
    recipe = Layer.load(mask.info, 0, mask.info.upright_size).recipe
    length, *across, _ = recipe.shape
    with Loader() as loader:
        renderer = Renderer(lambda _: mask.load(loader))
        for rows in bands_of(slice(0, length), MASK_BAND_PIXELS // math.prod(across)):
            yield as_one_image(renderer.render(recipe, rows))
