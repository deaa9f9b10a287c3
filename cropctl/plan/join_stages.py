"""The stages that make one picture of many tiles or pages. `joins.py` plans them."""

import math
from bisect import bisect_right
from collections import deque
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cropctl import kernels
from cropctl.core.types import Array, Region, Size, as_one_image, is_volume
from cropctl.geometry.provenance import Blend, Spot
from cropctl.geometry.view import View
from cropctl.geometry.window import Window
from cropctl.plan.calls import batch_size_of, hold_calls, in_batches, render_together
from cropctl.plan.render import (
    KEPT_BYTES,
    Loaded,
    Recipe,
    Renderer,
    Stage,
    bands_of,
    length_of,
    size_of_region,
)
from cropctl.storage.streams import TemporaryBytes

if TYPE_CHECKING:
    from cropctl.kernels.blending import PlacedPixels

_SCORE_BYTES_AT_ONCE = 4 << 20  # for one thread
_TILE_BYTES_AT_ONCE = 512 << 10  # likewise
_BLENDED_BYTES_AT_ONCE = 8 << 20  # likewise


class Piece(NamedTuple):
    """A tile's real pixels, and where they go on each axis of the image."""

    recipe: Recipe
    spots: tuple[Spot, ...]

    @property
    def is_read_by_window(self) -> bool:
        """True if a part of it costs no more than its share, so that none need be held."""
        stage = self.recipe.stage
        return isinstance(stage, Loaded) and stage.windowed


class _SpooledPatch:
    """A patch in a temporary file. Slicing it reads those slices."""

    nbytes = 0  # in memory

    def __init__(self, pixels: Array, file: TemporaryBytes) -> None:
        self._file = file
        self._offset = file.append(pixels.tobytes())
        self._shape = pixels.shape
        self._dtype = pixels.dtype

    def __getitem__(self, slices: slice) -> Array:
        first, stop, _ = slices.indices(self._shape[0])
        slice_bytes = math.prod(self._shape[1:]) * self._dtype.itemsize
        data = self._file.read(self._offset + first * slice_bytes, (stop - first) * slice_bytes)
        return np.frombuffer(data, self._dtype).reshape(-1, *self._shape[1:])


class _HeldPiece(NamedTuple):
    pixels: Array | _SpooledPatch
    spots: tuple[Spot, ...]

    def within(self, band: slice) -> tuple[Array, tuple[Spot, ...]]:
        """Returns its pixels in a band of the image's rows or slices, with their place."""
        spot, *across = self.spots
        part = _part_of(spot, band)
        return self.pixels[part.start - spot.start : part.stop - spot.start], (part, *across)


HeldPieces = dict[int, _HeldPiece]  # by their positions in `Blended.pieces`


@dataclass(eq=False)
class Blended(Stage):
    """Tiles laid side by side, with their overlaps settled by `rule` and any gaps filled.

    It works in bands along the first axis. What is said here of rows holds for the slices of a volume.
    """

    pieces: list[Piece]  # row by row
    rule: Blend
    fill: Array
    works_in_bands = True

    def render(self, renderer: Renderer, region: Region) -> Array:
        """Works down the image, holding only the tiles that the current rows lie in."""
        rows, *across = region
        out = np.empty((*size_of_region(region), self.shape[-1]), self.dtype)
        # Here and below, a piece is known by its number: its position in `pieces`.
        in_columns = []
        for number, piece in enumerate(self.pieces):
            if all(map(_meets, piece.spots[1:], across)):
                in_columns.append(number)
        row_spots = {number: self.pieces[number].spots[0] for number in in_columns}
        in_window = [number for number in in_columns if _meets(row_spots[number], rows)]
        waiting = deque(sorted(in_window, key=lambda number: row_spots[number].start))

        band_edges = {rows.start, rows.stop}  # a new band starts wherever a piece does
        for number in in_window:
            band_edges.add(max(row_spots[number].start, rows.start))

        held: HeldPieces = renderer.carried.pop(self, {})
        in_band: list[int] = []
        for top, bottom in pairwise(sorted(band_edges)):
            while waiting and row_spots[waiting[0]].start < bottom:
                in_band.append(waiting.popleft())
            in_band = sorted(number for number in in_band if row_spots[number].stop > top)
            band = (slice(top, bottom), *across)
            if all(self.pieces[number].is_read_by_window for number in in_band):
                placed = list(renderer.map(partial(self._read_part, renderer, band), in_band))
            else:
                self._update_held(renderer, held, in_band, in_columns, top)
                placed = [held[number].within(band[0]) for number in in_band]
            self._blend(renderer, placed, band, out[top - rows.start : bottom - rows.start])

        # The next window is most likely the one below.
        renderer.carried[self] = {n: piece for n, piece in held.items() if piece.spots[0].stop > rows.stop}
        return out

    def _blend(self, renderer: Renderer, placed: "list[PlacedPixels]", band: Region, out: Array) -> None:
        top, *corner = (part.start for part in band)

        def blend_rows(rows: slice) -> None:
            kernels.blend(placed, self.rule, self.fill, out[rows], (top + rows.start, *corner))

        rows_at_once = len(out)
        if is_volume(self.shape):  # threads share its slices
            rows_at_once = _BLENDED_BYTES_AT_ONCE // out[0].nbytes
        list(renderer.map(blend_rows, bands_of(slice(0, len(out)), rows_at_once)))

    def _read_part(self, renderer: Renderer, band: Region, number: int) -> "PlacedPixels":
        recipe, spots = self.pieces[number]
        parts = tuple(map(_part_of, spots, band))
        in_piece = []
        for spot, part in zip(spots, parts, strict=True):
            in_piece.append(slice(part.start - spot.start, part.stop - spot.start))
        return renderer.render(recipe, *in_piece), parts

    def _update_held(
        self, renderer: Renderer, held: HeldPieces, in_band: list[int], in_columns: list[int], top: int
    ) -> None:
        """Makes `held` have the pieces `in_band` from the row `top` on, and drops those that are done.

        The pieces that come next `in_columns` are rendered too, as far as they fill up a call's batch.
        """
        batch_size = batch_size_of(self.pieces[in_band[0]].recipe)
        first_ahead = bisect_right(in_columns, in_band[-1])
        ahead = in_columns[first_ahead : first_ahead + batch_size - 1]
        for number in held.keys() - {*in_band, *ahead}:
            del held[number]

        missing = [number for number in in_band if number not in held or held[number].spots[0].start > top]
        if not missing:
            return
        if sum(piece.pixels.nbytes for piece in held.values()) > 2 * renderer.window_bytes:
            _drop_rows_above(top, held)
        room_in_batch = -len(missing) % batch_size
        missing_ahead = [number for number in ahead if number not in held]
        self._render_pieces(renderer, held, missing + missing_ahead[:room_in_batch], batch_size)

    def _render_pieces(
        self, renderer: Renderer, held: HeldPieces, numbers: list[int], batch_size: int
    ) -> None:
        """Renders pieces into `held`, side by side if the renderer has threads."""
        first = self.pieces[numbers[0]].recipe
        if not first.stage.nearest_call:
            # Small tiles are mostly Python, which threads cannot share, so they go to one thread in bulk.
            batch_size = max(_TILE_BYTES_AT_ONCE // first.nbytes, 1)
        recipes = [self.pieces[number].recipe for number in numbers]
        spool = None
        if is_volume(self.shape) and len(numbers) * first.nbytes > KEPT_BYTES:  # a whole layer of patches
            spool = TemporaryBytes()
        rendered = renderer.map(partial(render_together, renderer), in_batches(recipes, batch_size))
        for batch, arrays in zip(in_batches(numbers, batch_size), rendered, strict=True):
            for number, pixels in zip(batch, arrays, strict=True):
                kept = _SpooledPatch(pixels, spool) if spool else pixels
                held[number] = _HeldPiece(kept, self.pieces[number].spots)


def _meets(spot: Spot, part: slice) -> bool:
    return bool(spot.start < part.stop and part.start < spot.stop)


def _part_of(spot: Spot, part: slice) -> Spot:
    return Spot(max(spot.start, part.start), min(spot.stop, part.stop), spot.tile_start, spot.tile_length)


def _drop_rows_above(top: int, held: HeldPieces) -> None:
    """Saves memory in a wide image, by keeping only the overlap of the pieces that are mostly done."""
    for number, piece in held.items():
        rows = piece.spots[0]
        if piece.pixels.nbytes and top - rows.start > (rows.stop - rows.start) // 2:
            pixels, spots = piece.within(slice(top, rows.stop))
            held[number] = _HeldPiece(pixels.copy(), spots)


@dataclass(eq=False)
class Interleaved(Stage):
    """Space-to-batch phases, woven back into one image.

    `phases[i, j]` holds the cells `[i::block height, j::block width]`, and likewise with a depth. A cell is
    `scale` pixels on each side.
    """

    phases: dict[tuple[int, ...], Recipe]
    block: Size
    scale: int
    fill: Array

    def render(self, renderer: Renderer, region: Region) -> Array:
        in_phase = []
        windows = {}
        for axis, wanted in enumerate(region):
            part, windows[axis] = self._whole_blocks(wanted, self.block[axis])
            in_phase.append(part)
        phase_size = [length_of(part) for part in in_phase]
        stack = np.empty((*self.block, *phase_size, self.shape[-1]), self.dtype)
        if len(self.phases) < math.prod(self.block):
            stack[...] = self.fill

        def render_phase(recipe: Recipe) -> Array:
            return renderer.render(recipe, *in_phase)

        renderer.once(self, partial(hold_calls, renderer, self.phases.values()))  # each window needs them all
        for phase, pixels in zip(self.phases, renderer.map(render_phase, self.phases.values()), strict=True):
            stack[phase] = pixels

        # Each of the image's axes counts through the blocks, the phases in a block, and the pixels in a cell.
        shape = list(self.block)
        groups: list[tuple[int, ...]] = []
        for phase_axis, length in enumerate(phase_size):
            block_axis = len(shape)
            shape += [length // self.scale, self.scale]
            groups.append((block_axis, phase_axis, block_axis + 1))
        stack = stack.reshape(*shape, -1)
        woven = View.merging(stack.shape, [*groups, (len(shape),)])
        return kernels.gather(stack, woven.take(windows))

    def _whole_blocks(self, wanted: slice, block_side: int) -> tuple[slice, Window]:
        """Finds the blocks that hold the `wanted` pixels of one axis.

        Returns the part of each phase that lies in those blocks, and the wanted pixels' window in the blocks.
        """
        block_pixels = block_side * self.scale
        first = wanted.start // block_pixels
        stop = math.ceil(wanted.stop / block_pixels)
        in_phase = slice(first * self.scale, stop * self.scale)
        return in_phase, Window(wanted.start - first * block_pixels, length_of(wanted))


@dataclass(eq=False)
class Decided(Stage):
    """Classes from scores: each pixel's largest channel, or 1 for each value that is above a threshold."""

    input: Recipe
    threshold: float | None
    covered: Recipe | None  # 0 where no tile lies
    fill: Array  # the result there

    def render(self, renderer: Renderer, region: Region) -> Array:
        rows, *across = region
        row_bytes = math.prod(size_of_region(region[1:])) * self.input.shape[-1] * self.input.dtype.itemsize
        # Each slab of a volume costs a read of every patch in it.
        band_bytes = renderer.window_bytes if is_volume(self.shape) else renderer.window_bytes // 2
        bands: list[Array] = []
        for band in bands_of(rows, band_bytes // row_bytes):
            scores = as_one_image(renderer.render(self.input, band, *across))
            parts = math.ceil(scores.nbytes / _SCORE_BYTES_AT_ONCE)
            bands += renderer.map(self._decide, np.array_split(scores, parts))
        classes = np.concatenate(bands).reshape(*size_of_region(region), -1)
        if not self.covered:
            return classes
        return np.where(renderer.render(self.covered, *region), classes, self.fill)

    def _decide(self, scores: Array) -> Array:
        if self.threshold is None:
            return np.asarray(scores.argmax(axis=2, keepdims=True), self.dtype)
        return np.asarray(scores > self.threshold, self.dtype)


@dataclass(eq=False)
class Restacked(Stage):
    """The planes of a stack, side by side along the channels. A writer takes them one at a time."""

    planes: list[Recipe]

    def render(self, renderer: Renderer, region: Region) -> Array:
        return np.concatenate([renderer.render(plane, *region) for plane in self.planes], axis=2)


@dataclass(eq=False)
class Constant(Stage):
    """One value everywhere."""

    value: float

    def render(self, renderer: Renderer, region: Region) -> Array:
        return np.full((*size_of_region(region), self.shape[-1]), self.value, self.dtype)
