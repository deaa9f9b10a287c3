"""The kinds of computation. Each stage can render any window of itself, so no image need fit in memory."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cropctl import kernels
from cropctl.core.dtypes import precise_enough, round_to
from cropctl.core.types import Array
from cropctl.geometry.filters import Filter, Taps, taps_for
from cropctl.geometry.provenance import Blend, Spot
from cropctl.geometry.view import View
from cropctl.geometry.window import Window
from cropctl.plan.render import Recipe, Renderer, Stage, bands_of, length_of
from cropctl.steps.operations import PixelFunction


class AxisScaling(NamedTuple):
    """Output coordinate u lies at `offset + scale * u` of the input."""

    offset: float
    scale: float


@dataclass(eq=False)
class Resampled(Stage):
    """The input, resized with a filter."""

    input: Recipe
    filter: Filter
    scalings: tuple[AxisScaling, AxisScaling]

    def shrink_on_load(self) -> int:
        return self.input.stage.shrink_on_load()

    def render(self, renderer: Renderer, rows: slice, columns: slice) -> Array:
        source = self.input
        down, across = (
            taps_for(source.shape[a], self.shape[a], self.filter, *self.scalings[a]) for a in (0, 1)
        )
        if self.shape[:2] == (length_of(rows), length_of(columns)) and source.nbytes <= renderer.window_bytes:
            return self._resample(renderer.render(source), down, across)
        source_columns, across = across.part(columns)
        row_bytes = source.nbytes / self.shape[0] * length_of(source_columns) / source.shape[1]
        bands = []
        for part in bands_of(rows, int(renderer.window_bytes / row_bytes)):
            source_rows, taps = down.part(part)
            bands.append(self._resample(renderer.render(source, source_rows, source_columns), taps, across))
        return bands[0] if len(bands) == 1 else np.concatenate(bands)

    def _resample(self, pixels: Array, down: Taps, across: Taps) -> Array:
        """Resamples one window. NoData gets no weight, and the other weights are renormalised."""
        nodata = self.input.nodata
        if nodata is None or (real := ~np.isnan(pixels) if np.isnan(nodata) else pixels != nodata).all():
            return kernels.resample(pixels, down, across)
        exact, pixels = precise_enough(pixels.dtype), np.where(real, pixels, pixels.dtype.type(0))
        out = kernels.resample(pixels, down, across)
        totals = out if exact == out.dtype else kernels.resample(pixels.astype(exact), down, across)
        weights = kernels.resample(real.astype(exact), down, across)
        # Negative lobes can cancel the rest, and dividing by what is left would amplify noise.
        known = weights > (1e-3 if self.filter in ("bicubic", "lanczos") else 0)
        # A pixel far from any NoData must come out as it does from a window that has none.
        partial = known & (np.abs(weights - 1) > 32 * np.finfo(exact).eps)
        out[partial] = round_to(totals[partial] / weights[partial], out.dtype)
        out[~known] = nodata
        return out


@dataclass(eq=False)
class Computed(Stage):
    """The input, with a function applied to each pixel."""

    input: Recipe
    function: PixelFunction

    def render(self, renderer: Renderer, rows: slice, columns: slice) -> Array:
        return self.function.apply(renderer.render(self.input, rows, columns))


class Piece(NamedTuple):
    """A tile's real pixels, and where they go in the image."""

    recipe: Recipe
    y: Spot
    x: Spot


@dataclass(eq=False)
class Blended(Stage):
    """Patches laid side by side, with their overlaps settled by `rule` and any gaps filled."""

    pieces: list[Piece]
    rule: Blend
    fill: Array

    def render(self, renderer: Renderer, rows: slice, columns: slice) -> Array:
        """Works down the image, holding only the tiles that the current rows lie in."""
        out = np.empty((length_of(rows), length_of(columns), self.shape[2]), self.dtype)
        wanted = {n: p for n, p in enumerate(self.pieces) if _meets(p.y, rows) and _meets(p.x, columns)}
        held = renderer.carried.pop(self, {})
        tops = sorted({rows.start, *(max(piece.y.start, rows.start) for piece in wanted.values())})
        for band in map(slice, tops, [*tops[1:], rows.stop]):
            here: dict[int, Piece] = {n: piece for n, piece in wanted.items() if _meets(piece.y, band)}
            held = {n: held[n] for n in here if n in held}
            new = [n for n in here if n not in held]
            held.update(zip(new, renderer.map(renderer.render, [here[n].recipe for n in new]), strict=True))
            pieces = [(held[n], piece.y, piece.x) for n, piece in here.items()]
            part = out[band.start - rows.start : band.stop - rows.start]
            kernels.blend(pieces, self.rule, self.fill, part, band.start, columns.start)
            del pieces
        renderer.carried[self] = {n: held[n] for n in held if wanted[n].y.stop > rows.stop}
        return out


def _meets(spot: Spot, part: slice) -> bool:
    return bool(spot.start < part.stop and part.start < spot.stop)


@dataclass(eq=False)
class Interleaved(Stage):
    """Space-to-batch phases, woven back into one image.

    `phases[i, j]` holds the pixels `[i::block height, j::block width]`, each `scale` pixels square.
    """

    phases: dict[tuple[int, int], Recipe]
    block: tuple[int, int]
    scale: int
    fill: Array

    def render(self, renderer: Renderer, rows: slice, columns: slice) -> Array:
        scale, cells, windows = self.scale, [], {}
        for axis, (part, block) in enumerate(zip((rows, columns), self.block, strict=True)):
            first, stop = part.start // (block * scale), -(-part.stop // (block * scale))
            cells.append(slice(first * scale, stop * scale))
            windows[axis] = Window(part.start - first * block * scale, length_of(part))
        height, width = map(length_of, cells)
        stack = np.empty((*self.block, height, width, self.shape[2]), self.dtype)
        if len(self.phases) < self.block[0] * self.block[1]:
            stack[...] = self.fill
        rendered = renderer.map(lambda recipe: renderer.render(recipe, *cells), self.phases.values())
        for phase, pixels in zip(self.phases, rendered, strict=True):
            stack[phase] = pixels
        stack = stack.reshape(*self.block, height // scale, scale, width // scale, scale, -1)
        return kernels.gather(stack, View.merging(stack.shape, [(2, 0, 3), (4, 1, 5), (6,)]).take(windows))


@dataclass(eq=False)
class Argmax(Stage):
    """The number of each pixel's largest channel."""

    input: Recipe

    def render(self, renderer: Renderer, rows: slice, columns: slice) -> Array:
        row_bytes = length_of(columns) * self.input.shape[2] * self.input.dtype.itemsize
        parts = bands_of(rows, renderer.window_bytes // row_bytes)
        bands = (renderer.render(self.input, part, columns) for part in parts)
        return np.concatenate([band.argmax(axis=2, keepdims=True).astype(self.dtype) for band in bands])
