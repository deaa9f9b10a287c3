"""Reads some of a job's masks, for the choices that must be the same for all of them."""

import heapq
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import product
from typing import NamedTuple

from cropctl import kernels
from cropctl.core.caching import cached_attribute
from cropctl.core.seeded import draw
from cropctl.core.table import Table
from cropctl.core.types import Array
from cropctl.errors import InputError
from cropctl.images.header import UINT8, Header, ReadOptions
from cropctl.images.mask_values import Colour, class_colours, is_lossy_jpeg
from cropctl.sources.job import Job
from cropctl.sources.picture_files import PictureFile
from cropctl.sources.source import Source

_ENOUGH_MASKS = 24
_MOST_MASKS = 500  # are read in a set whose masks are nearly all blank
_MOST_PIXELS = 1 << 26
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
        self._job, self._sources = job, sources
        self._keys = heapq.nsmallest(_MOST_MASKS, sources, key=partial(draw, "mask survey", 0))

    def picked(self) -> Iterator[Source]:
        """Yields them one by one, since a source may hold all the tiles of a slide."""
        return filter(_has_mask, (self._sources[key] for key in self._keys))

    @property
    def may_have_jpegs(self) -> bool:
        """Judged by names alone. A mask in a tar or in a Parquet file has no name of its own."""
        refs = (source.files["mask"] for source in self.picked())
        return any(ref.slot or ref.name.lower().endswith((".jpg", ".jpeg")) for ref in refs if not ref.info)

    @cached_attribute
    def masks(self) -> list[SurveyedMask]:
        masks: list[SurveyedMask] = []
        seen: set[Colour] = set()
        pixels_read = 0
        for source in self.picked():
            with suppress(InputError):
                masks.append(_surveyed(self._open(source), self._job.config.input.max_pixels))
                seen.update(masks[-1].colours)
                pixels_read += masks[-1].header.info.shape[0] * masks[-1].header.info.shape[1]
                has_read_enough = len(masks) >= _ENOUGH_MASKS or pixels_read >= _MOST_PIXELS
                if has_read_enough and (len(seen) > 1 or not masks[-1].colours):
                    break
        return masks

    def all_pixels(self) -> Iterator[tuple[Header, Array]]:
        """Yields every mask of the job, a huge one in pieces."""
        for source in filter(_has_mask, self._sources.values()):
            with suppress(InputError):
                file = self._open(source)
                for piece in _pieces(file, self._job.config.input.max_pixels):
                    yield file.header, piece

    def _open(self, source: Source) -> PictureFile:
        ref, page = source.files["mask"], source.pages.get("mask")
        planes = page.planes if page else ()
        channels_first = self._job.config.input.layout == "chw"
        root = self._job.roots[ref.root]
        options = ReadOptions(planes=planes, channels_first=channels_first)
        file = PictureFile(root, ref, options._replace(as_mask=True))
        is_by_colour = self._job.mask_map and self._job.mask_map.is_by_colour
        if is_by_colour and file.header.info.shape[2] == 1 and not file.header.info.palette:
            return PictureFile(root, ref, options)  # a white bit is #ffffff, and not #010101
        return file


def _has_mask(source: Source) -> bool:
    return "mask" in source.files and not source.problem


def _surveyed(file: PictureFile, max_pixels: int) -> SurveyedMask:
    header = file.header
    if header.info.dtype != UINT8 or header.info.shape[2] > 4:
        return SurveyedMask(header, [])
    colours: dict[Colour, None] = {}
    pixels_read = 0
    for piece in _pieces(file, max_pixels):
        if is_lossy_jpeg(header):
            colours |= dict.fromkeys(class_colours(piece))
        elif counted := kernels.count_values(piece[..., : 3 if header.info.shape[2] > 2 else 1], 256):
            colours |= dict.fromkeys(tuple((value * 3)[:3]) for value in counted[0].tolist())
        else:
            return SurveyedMask(header, [])
        pixels_read += piece.shape[0] * piece.shape[1]
        if pixels_read >= _MOST_PIXELS:
            break
    return SurveyedMask(header, list(colours))


def _pieces(file: PictureFile, max_pixels: int) -> Iterator[Array]:
    """Yields a mask whole, or else its windows, whose rows are shuffled so that the first few are typical."""
    if not file.is_read_by_window(max_pixels):
        yield file.pixels()
        return
    height, width, _ = file.header.info.shape
    with closing(file.windows(_CACHE_BYTES)) as raster:
        tops = sorted(range(0, height, _WINDOW), key=lambda top: draw("mask survey", 0, str(top)))
        for top, left in product(tops, range(0, width, _WINDOW)):
            yield raster.read(slice(top, min(top + _WINDOW, height)), slice(left, min(left + _WINDOW, width)))
