"""`MaskSurvey`: reads a few masks from all over a set, to see what they hold."""

import heapq
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from math import prod
from typing import NamedTuple

import numpy as np

from cropctl import kernels
from cropctl.core.caching import cached_attribute
from cropctl.core.seeded import draw
from cropctl.core.table import Table
from cropctl.core.types import Array, as_one_image
from cropctl.errors import InputError
from cropctl.images.header import UINT8, Header, ReadOptions
from cropctl.images.info import PictureInfo
from cropctl.images.mask_values import Colour, class_colours, is_lossy_jpeg
from cropctl.sources.georeferences import (
    may_be_placed,
    read_georeferenced_info,
    with_world_file,
    world_file_kind,
)
from cropctl.sources.grids import leaves_gaps
from cropctl.sources.job import Job
from cropctl.sources.picture_files import PictureFile
from cropctl.sources.source import Source

_ENOUGH_MASKS = 24
_MOST_MASKS = 500  # are read in a set whose masks are nearly all blank
_ENOUGH_PIXELS = 1 << 26
_WINDOW = 1024  # the side of the pieces in which a huge mask is read
_CACHE_BYTES = 64 << 20


class SurveyedMask(NamedTuple):
    """What one mask was seen to hold."""

    header: Header
    colours: list[Colour]  # a value of one channel is a gray; empty unless the mask has 8 bits


class MaskSurvey:
    """Picks masks by a hash of their keys, so that adding an image seldom changes the pick.

    A mask that cannot be read is passed over. It fails by itself, when its turn comes.
    """

    def __init__(self, job: Job, sources: Table[Source]) -> None:
        self._job = job
        self._sources = sources
        self._max_pixels = job.config.input.max_pixels
        self._keys = heapq.nsmallest(_MOST_MASKS, sources, key=partial(draw, "mask survey", 0))

    def picked(self) -> Iterator[Source]:
        """Yields the picked sources one by one, since a source may hold all the tiles of a slide."""
        for key in self._keys:
            source = self._sources[key]
            if _has_mask(source):
                yield source

    def may_have_jpegs(self) -> bool:
        """Judges by names alone. A mask in a tar or in a Parquet file has no name of its own."""
        for source in self.picked():
            ref = source.files["mask"]
            is_stored = bool(ref.info)
            if not is_stored and (ref.slot or ref.name.lower().endswith((".jpg", ".jpeg"))):
                return True
        return False

    @cached_attribute
    def masks(self) -> list[SurveyedMask]:
        """As many of the picked masks as it takes to see what they hold."""
        masks = []
        colours_seen: set[Colour] = set()
        pixels_read = 0
        for source in self.picked():
            try:
                file = self._open(source)
                mask = SurveyedMask(file.header, self._colours_in(file))
            except InputError:
                continue
            masks.append(mask)
            colours_seen.update(mask.colours)
            pixels_read += prod(mask.header.info.shape[:-1])
            has_read_enough = len(masks) >= _ENOUGH_MASKS or pixels_read >= _ENOUGH_PIXELS
            are_all_blank = len(colours_seen) == 1 and bool(mask.colours)
            if has_read_enough and not are_all_blank:
                break
        return masks

    @cached_attribute
    def placed_masks(self) -> list[tuple[Source, PictureInfo]]:
        """The headers of a few masks that have a georeference, and so may be warped."""
        if "masks" not in self._job.roots or self._job.config.input.ignores("georeference"):
            return []
        placed = []
        for source in islice(self.picked(), _ENOUGH_MASKS):
            if not may_be_placed(source, "mask"):
                continue
            with suppress(InputError):
                world_file = source.attachments.get(world_file_kind("mask"))
                mask = with_world_file(self._open(source).header, self._job.roots["masks"], world_file).info
                if not mask.geo:
                    break  # so a set of plain TIFFs pays for one header
                placed.append((source, mask))
        return placed

    def has_gaps_once_warped(self) -> bool:
        """True if a mask lies on another grid than its image, and may have no data for a part of it."""
        for source, mask in self.placed_masks:
            with suppress(InputError):
                image = read_georeferenced_info(source, self._job.roots["images"], self._job.config.input)
                if leaves_gaps(mask, image):
                    return True
        return False

    def has_at_most_two_values(self) -> bool:
        """Works on masks of any dtype, and stops at the third value."""
        values: set[float] = set()
        pixels_read = 0
        for _, piece in self.all_pixels():
            values.update(np.unique(piece)[:3].tolist())
            pixels_read += piece.size
            if len(values) > 2 or pixels_read >= _ENOUGH_PIXELS:
                break
        return len(values) <= 2

    def all_pixels(self) -> Iterator[tuple[Header, Array]]:
        """Yields every mask of the job, a huge one in pieces."""
        for source in filter(_has_mask, self._sources.values()):
            try:
                file = self._open(source)
                for piece in self._pieces(file):
                    yield file.header, piece
            except InputError:
                continue

    def _open(self, source: Source) -> PictureFile:
        config = self._job.config
        ref = source.files["mask"]
        root = self._job.roots[ref.root]
        options = ReadOptions(layout=config.input.layout or "hwc", as_volume=config.wants_volume(channels=1))
        if ref.info:
            options = ReadOptions.for_stored(ref.info)._replace(all_pages=False)
        elif page := source.pages.get("mask"):
            onto = page.stack.nifti.affine if page.stack.nifti else None
            options = options._replace(planes=page.planes, stack=page.stack, onto=onto)
        file = PictureFile(root, ref, options._replace(as_mask=True))
        is_by_colour = self._job.mask_map and self._job.mask_map.is_by_colour
        if is_by_colour and file.header.info.shape[-1] == 1 and not file.header.info.palette:
            return PictureFile(root, ref, options)  # a white bit is #ffffff, and not #010101
        return file

    def _colours_in(self, file: PictureFile) -> list[Colour]:
        """Returns the colours in the order in which they are met, or none if there are too many."""
        channels = file.header.info.shape[-1]
        if file.header.info.dtype != UINT8 or channels > 4:
            return []
        colours: list[Colour] = []
        pixels_read = 0
        for piece in self._pieces(file):
            if is_lossy_jpeg(file.header):
                colours += class_colours(piece)
            else:
                without_alpha = piece[..., :3] if channels > 2 else piece[..., :1]
                counted = kernels.count_values(without_alpha, 256)
                if not counted:
                    return []
                colours += map(_as_rgb, counted[0].tolist())
            pixels_read += piece.shape[0] * piece.shape[1]
            if pixels_read >= _ENOUGH_PIXELS:
                break
        return list(dict.fromkeys(colours))

    def _pieces(self, file: PictureFile) -> Iterator[Array]:
        """Yields a mask whole, or its windows. Their rows are shuffled, so that the first few are typical."""
        if not file.is_read_by_window(self._max_pixels):
            yield as_one_image(file.pixels())
            return
        *depth, height, width, _ = file.header.info.shape
        if depth:
            yield from self._slices(file)
            return
        tops = sorted(range(0, height, _WINDOW), key=lambda top: draw("mask survey", 0, str(top)))
        with closing(file.windows(_CACHE_BYTES)) as raster:
            for top in tops:
                rows = slice(top, min(top + _WINDOW, height))
                for left in range(0, width, _WINDOW):
                    yield raster.read(rows, slice(left, min(left + _WINDOW, width)))

    def _slices(self, file: PictureFile) -> Iterator[Array]:
        """Yields the slices of a huge volume, shuffled too."""
        depth, height, width, _ = file.header.info.shape
        with closing(file.windows(_CACHE_BYTES)) as raster:
            for z in sorted(range(depth), key=lambda z: draw("mask survey", 0, str(z))):
                yield raster.read(slice(z, z + 1), slice(0, height), slice(0, width))[0]


def _has_mask(source: Source) -> bool:
    return "mask" in source.files and not source.problem


def _as_rgb(value: list[int]) -> Colour:
    if len(value) == 1:
        return (value[0],) * 3
    return tuple(value)
