"""The stages that make one picture of many tiles or pages. `joins.py` plans them."""

import math
from bisect import bisect_right
from collections import deque
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cropctl import kernels
from cropctl.core.types import Array
from cropctl.geometry.provenance import Blend, Spot
from cropctl.geometry.view import View
from cropctl.geometry.window import Window
from cropctl.plan.calls import batch_size_of, hold_calls, in_batches, render_together
from cropctl.plan.render import Recipe, Renderer, Stage, bands_of, length_of

_SCORE_BYTES_AT_ONCE = 4 << 20  # for one thread
_TILE_BYTES_AT_ONCE = 512 << 10  # for one thread


class Piece(NamedTuple):
    """A tile's real pixels, and where they go in the image."""

    recipe: Recipe
    y: Spot
    x: Spot


class _RenderedPiece(NamedTuple):
    pixels: Array
    y: Spot
    x: Spot


HeldPieces = dict[int, _RenderedPiece]  # by their positions in `Blended.pieces`


@dataclass(eq=False)
class Blended(Stage):
    """Tiles laid side by side, with their overlaps settled by `rule` and any gaps filled."""

    pieces: list[Piece]  # row by row
    rule: Blend
    fill: Array
    works_in_bands = True

    def render(self, renderer: Renderer, rows: slice, columns: slice) -> Array:
        """Works down the image, holding only the tiles that the current rows lie in."""
        out = np.empty((length_of(rows), length_of(columns), self.shape[2]), self.dtype)
        # Here and below, a piece is known by its number: its position in `pieces`.
        in_columns = [number for number, piece in enumerate(self.pieces) if _meets(piece.x, columns)]
        in_window = [number for number in in_columns if _meets(self.pieces[number].y, rows)]
        waiting = deque(sorted(in_window, key=lambda number: self.pieces[number].y.start))

        band_edges = {rows.start, rows.stop}  # a new band starts wherever a piece does
        for number in in_window:
            band_edges.add(max(self.pieces[number].y.start, rows.start))

        held: HeldPieces = renderer.carried.pop(self, {})
        in_band: list[int] = []
        for top, bottom in pairwise(sorted(band_edges)):
            while waiting and self.pieces[waiting[0]].y.start < bottom:
                in_band.append(waiting.popleft())
            in_band = sorted(number for number in in_band if self.pieces[number].y.stop > top)
            if in_band:
                self._update_held(renderer, held, in_band, in_columns, top)
            band = out[top - rows.start : bottom - rows.start]
            kernels.blend([held[n] for n in in_band], self.rule, self.fill, band, top, columns.start)

        # The next window is most likely the one below.
        renderer.carried[self] = {number: piece for number, piece in held.items() if piece.y.stop > rows.stop}
        return out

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

        missing = [number for number in in_band if number not in held or held[number].y.start > top]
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
        rendered = renderer.map(partial(render_together, renderer), in_batches(recipes, batch_size))
        for batch, arrays in zip(in_batches(numbers, batch_size), rendered, strict=True):
            for number, pixels in zip(batch, arrays, strict=True):
                piece = self.pieces[number]
                held[number] = _RenderedPiece(pixels, piece.y, piece.x)


def _meets(spot: Spot, part: slice) -> bool:
    return bool(spot.start < part.stop and part.start < spot.stop)


def _drop_rows_above(top: int, held: HeldPieces) -> None:
    """Saves memory in a wide image, by keeping only the overlap of the pieces that are mostly done."""
    for number, (pixels, y, x) in held.items():
        rows_done = top - y.start
        if rows_done > len(pixels) // 2:
            held[number] = _RenderedPiece(pixels[rows_done:].copy(), y._replace(start=top), x)


@dataclass(eq=False)
class Interleaved(Stage):
    """Space-to-batch phases, woven back into one image.

    `phases[i, j]` holds the cells `[i::block height, j::block width]`. A cell is `scale` pixels square.
    """

    phases: dict[tuple[int, int], Recipe]
    block: tuple[int, int]
    scale: int
    fill: Array

    def render(self, renderer: Renderer, rows: slice, columns: slice) -> Array:
        block_height, block_width = self.block
        phase_rows, row_window = self._whole_blocks(rows, block_height)
        phase_columns, column_window = self._whole_blocks(columns, block_width)
        height = length_of(phase_rows)
        width = length_of(phase_columns)
        stack = np.empty((block_height, block_width, height, width, self.shape[2]), self.dtype)
        if len(self.phases) < block_height * block_width:
            stack[...] = self.fill

        renderer.once(self, partial(hold_calls, renderer, self.phases.values()))  # each window needs them all
        render_phase = partial(renderer.render, rows=phase_rows, columns=phase_columns)
        for phase, pixels in zip(self.phases, renderer.map(render_phase, self.phases.values()), strict=True):
            stack[phase] = pixels

        scale = self.scale
        stack = stack.reshape(block_height, block_width, height // scale, scale, width // scale, scale, -1)
        # The image's rows count through the blocks, the phases in a block, and the pixels in a cell.
        woven = View.merging(stack.shape, [(2, 0, 3), (4, 1, 5), (6,)])
        return kernels.gather(stack, woven.take({0: row_window, 1: column_window}))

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

    def render(self, renderer: Renderer, rows: slice, columns: slice) -> Array:
        row_bytes = length_of(columns) * self.input.shape[2] * self.input.dtype.itemsize
        bands: list[Array] = []
        for band in bands_of(rows, renderer.window_bytes // 2 // row_bytes):
            scores = renderer.render(self.input, band, columns)
            parts = math.ceil(scores.nbytes / _SCORE_BYTES_AT_ONCE)
            bands += renderer.map(self._decide, np.array_split(scores, parts))
        classes = np.concatenate(bands)
        if not self.covered:
            return classes
        return np.where(renderer.render(self.covered, rows, columns), classes, self.fill)

    def _decide(self, scores: Array) -> Array:
        if self.threshold is None:
            return np.asarray(scores.argmax(axis=2, keepdims=True), self.dtype)
        return np.asarray(scores > self.threshold, self.dtype)


@dataclass(eq=False)
class Restacked(Stage):
    """The planes of a stack, side by side along the channels. A writer takes them one at a time."""

    planes: list[Recipe]

    def render(self, renderer: Renderer, rows: slice, columns: slice) -> Array:
        return np.concatenate([renderer.render(plane, rows, columns) for plane in self.planes], axis=2)


@dataclass(eq=False)
class Constant(Stage):
    """One value everywhere."""

    value: float

    def render(self, renderer: Renderer, rows: slice, columns: slice) -> Array:
        return np.full((length_of(rows), length_of(columns), self.shape[2]), self.value, self.dtype)
