"""Features about a source's own pixels: their size, their gaps, empty samples, and the progress of a join."""

import math

import numpy as np

from cropctl.core.progress import Advance
from cropctl.core.types import Array, PixelSize, as_one_image, is_volume
from cropctl.core.values import metres, shown_length
from cropctl.dataset.receipts import THINNED
from cropctl.errors import AmbiguousInput
from cropctl.geometry.placement import Placement
from cropctl.geometry.provenance import Provenance
from cropctl.images.info import PictureInfo
from cropctl.images.mask_values import is_background
from cropctl.job.worker.encoding import is_streamed
from cropctl.job.worker.features.base import Draft, Feature
from cropctl.job.worker.open_source import OpenImage, OpenSource
from cropctl.job.worker.open_tiles import OpenTiles
from cropctl.job.worker.validity import ImageWithGaps, ImageWithPairGaps, has_gaps_in_values, with_gaps
from cropctl.plan.nodata import is_valid
from cropctl.sources.georeferences import is_recorded, recorded_pixel_size

_MOST_ENLARGEMENT = 100  # of a side. Sentinel-2's coarsest bands at 1 m are 60.


class PixelSizes(Feature):
    """Settles the size of the image's pixels: the one that it records, or `input.pixel_size`."""

    def before_planning(self) -> None:
        opened = self.opened
        size = self._of_tiles(opened) if isinstance(opened, OpenTiles) else None
        if isinstance(opened, OpenImage):
            size = self._of_image(opened)
        if self.job.needs_pixel_size:
            opened.pixel_size = size

    def _of_tiles(self, opened: OpenTiles) -> PixelSize | None:
        """Returns the size in the original image."""
        source_size = Provenance.from_record(opened.tiles[0].record).source_size
        recorded = recorded_pixel_size(opened.stored_image, source_size)
        assumed = self._assumed(recorded)
        return (assumed,) * len(source_size) if assumed else recorded

    def _of_image(self, opened: OpenImage) -> PixelSize | None:
        """Returns the size in the image as it is now. A receipt has that of the original."""
        image = opened.pictures["image"]
        earlier = opened.earlier
        source_size = earlier.source_size if earlier else image.info.upright_size
        size = recorded_pixel_size(opened.source.files["image"].info or image.info, source_size)
        if assumed := self._assumed(size):
            axes = sorted(earlier.placement if earlier else Placement.whole(source_size))
            size = tuple(assumed / abs(axis.scale) for axis in axes)
            image.info = self._with_pixel_size(image.info, size)
        elif size:
            self._check_is_likely(size)
        return earlier.placement.pixel_size(size) if size and earlier else size

    def _with_pixel_size(self, image: PictureInfo, size: PixelSize) -> PictureInfo:
        stack = image.stack
        if stack and stack.nifti:
            raise AmbiguousInput(
                f"{self.opened.name} has an affine, which would contradict `input.pixel_size`",
                "leave out --input-pixel-size, or correct the header with NiBabel",
            )
        if stack and is_volume(image.shape):
            stack = stack._replace(spacing=size[0])
        return image._replace(pixel_size=size[-2:], stack=stack)

    def _assumed(self, recorded: PixelSize | None) -> float | None:
        """Returns `input.pixel_size` in metres, if it holds for an image that records this size."""
        length = self.job.config.input.pixel_size
        if length and (self.job.overrides_pixel_size or not is_recorded(recorded)):
            return metres(length)
        return None

    def _check_is_likely(self, recorded: PixelSize) -> None:
        """Refuses a size so far from the one that a step asks for that it is hardly true."""
        for step in self.job.config.steps:
            wanted = step.wanted_pixel_size
            if wanted and min(recorded) > _MOST_ENLARGEMENT * metres(wanted):
                raise AmbiguousInput(
                    f"{self.opened.name} records pixels of {shown_length(min(recorded))}, so pixels of "
                    f"{wanted} would enlarge it {min(recorded) / metres(wanted):,.0f} times",
                    f"check the unit, or give the true size, as in `--input-pixel-size {wanted}`",
                )


class CallGaps(Feature):
    """Carries NoData past a user's function, as a mask of valid pixels: the image's, and any pair's."""

    def before_planning(self) -> None:
        if has_gaps_in_values(self.opened.pictures["image"].info):
            for pictures in self.opened.parts:
                pictures["image"] = ImageWithGaps(pictures["image"])
        if self._reads_pair_with_gaps():
            for pictures in self.opened.parts:
                pictures["image"] = ImageWithPairGaps(pictures["image"])

    def _reads_pair_with_gaps(self) -> bool:
        pair = self.opened.pictures.get("pair")
        if not (pair and with_gaps(pair).info.has_validity):
            return False
        # Asking a function runs its file, which `plan` must not do.
        return self.opened.for_pixels and any(call.takes_pair() for call in self.job.config.calls)


class Thinning(Feature):
    """`keep_empty`: drops a share of the samples that show nothing."""

    def on_sample(self, draft: Draft) -> None:
        is_drawn = self.job.may_thin(draft.record.get("split"), draft.record["key"])
        if is_drawn and self._is_empty(draft):
            draft.dropped = THINNED

    def _is_empty(self, draft: Draft) -> bool:
        """Judges by `tile_class`, or else by objects and the mask, or else by the image."""
        if self.job.background_class is not None:
            return draft.sample.class_id == self.job.background_class
        if draft.objects_shown:
            return False
        has_mask = "mask" in self.opened.pictures
        if self.job.catalog and not has_mask:
            return self.job.carries_objects
        position = 1 if has_mask else 0
        layer = draft.sample.layers[position]
        if is_streamed(layer, draft.codecs[position], self.job.config):
            return False
        pixels = draft.rendered[layer.info.role] = draft.renderer.render(layer.recipe)
        pixels = as_one_image(real_part(pixels, self.opened.provenance_of(draft.sample).placement))
        if has_mask:
            return is_background(pixels, self._empty_values())
        return _is_blank(pixels, layer.recipe.nodata)

    def _empty_values(self) -> list[int | str]:
        values = list(self.opened.pictures["mask"].background(self.job.mask_background))
        fill = self.job.mask_rules.fill
        if self.job.config.input.area and fill and len(set(fill)) == 1 and float(fill[0]).is_integer():
            values.append(int(fill[0]))
        return values


def real_part(pixels: Array, placement: Placement) -> Array:
    """Returns a sample's pixels without their padding."""
    real = [slice(math.floor(axis.start + 1e-6), math.ceil(axis.stop - 1e-6)) for axis in placement]
    return pixels[*real]


def _is_blank(pixels: Array, nodata: float | None) -> bool:
    """True if the pixels that hold data are all of one colour."""
    colours = pixels.reshape(-1, pixels.shape[2])
    gaps = colours != colours  # NaN is never data
    if nodata is not None:
        gaps |= ~is_valid(colours, nodata)
    if gaps.any():
        colours = np.where(gaps, 0, colours)[~gaps.all(axis=1)]
    return bool((colours == colours[:1]).all())


class TileProgress(Feature):
    """Counts a join's progress in tiles, since its one sample may be all of a job.

    Each tile counts once, though it may be read for its image, for its mask, and for several bands.
    """

    def __init__(self, advance: Advance, opened: OpenSource) -> None:
        super().__init__(opened)
        assert isinstance(opened, OpenTiles)
        self._advance = advance
        self._is_unread = bytearray([True]) * len(opened.tiles)
        opened.on_tile_loaded = self._count

    def _count(self, number: int) -> None:
        if self._is_unread[number]:
            self._is_unread[number] = False
            self._advance(1)

    def after_samples(self) -> None:
        self._advance(self._is_unread.count(True))  # those that were not needed
