"""The kinds of computation. Each stage can render any window of itself, so no image need fit in memory."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cropctl import kernels
from cropctl.core.dtypes import opaque, precise_enough, round_to
from cropctl.core.types import Array
from cropctl.geometry.filters import Filter, Taps, taps_for
from cropctl.geometry.provenance import Blend, Spot
from cropctl.geometry.view import View
from cropctl.geometry.window import Window
from cropctl.plan.calling import Called, batch_size_of, hold_calls, in_batches, render_together
from cropctl.plan.nodata import is_valid, mark_nodata, valid_values
from cropctl.plan.render import Recipe, Renderer, Stage, bands_of, length_of
from cropctl.steps.operations import PixelFunction

_DECIDED_BYTES = 4 << 20  # of scores, for one thread at a time
_BYTES_AT_ONCE = 512 << 10  # of tiles, likewise
MOST_ROWS_FOR_ONE = 256  # up to so many input rows for one row of a resize are always read together


class AxisScaling(NamedTuple):
    """Output coordinate u lies at `offset + scale * u` of the input."""

    offset: float
    scale: float


@dataclass(eq=False)
class Derived(Stage):
    """A stage that is made from one other."""

    input: Recipe

    @property
    def nearest_call(self) -> Called | None:
        return self.input.stage.nearest_call


@dataclass(eq=False)
class Resampled(Derived):
    """The input, resized with a filter."""

    filter: Filter
    scalings: tuple[AxisScaling, AxisScaling]
    validity: Recipe | None = None  # the input's internal mask

    def shrink_on_load(self) -> int:
        return self.input.stage.shrink_on_load()

    def render(self, renderer: Renderer, rows: slice, columns: slice) -> Array:
        source = self.input
        down, across = (
            taps_for(source.shape[a], self.shape[a], self.filter, *self.scalings[a]) for a in (0, 1)
        )
        if self.shape[:2] == (length_of(rows), length_of(columns)) and source.nbytes <= renderer.window_bytes:
            return self._resample(*self._read(renderer), down, across)
        source_columns, across = across.part(columns)
        row_bytes = source.nbytes / source.shape[0] * length_of(source_columns) / source.shape[1]
        rows_at_once = renderer.window_bytes / row_bytes  # of the input
        too_many = down.counts.max() > max(rows_at_once, MOST_ROWS_FOR_ONE)
        bands = []
        for part in bands_of(rows, 1 if too_many else int(rows_at_once * self.shape[0] / source.shape[0])):
            source_rows, taps = down.part(part)
            if too_many:
                pieces = bands_of(source_rows, int(rows_at_once / 8))  # room for their copies as floats
                pixels = (self._read(renderer, piece, source_columns) for piece in pieces)
                bands.append(self._add_up_row(pixels, taps, across))
            else:
                bands.append(self._resample(*self._read(renderer, source_rows, source_columns), taps, across))
        return bands[0] if len(bands) == 1 else np.concatenate(bands)

    def _read(
        self, renderer: Renderer, rows: slice | None = None, columns: slice | None = None
    ) -> tuple[Array, Array | None]:
        """Returns a window of the input, and its `_cover`."""
        pixels = renderer.render(self.input, rows, columns)
        mask = renderer.render(self.validity, rows, columns) if self.validity else None
        return pixels, self._cover(pixels, mask)

    def _resample(self, pixels: Array, cover: Array | None, down: Taps, across: Taps) -> Array:
        nodata = self.input.nodata
        if cover is None:
            out = kernels.resample(pixels, down, across)
            return out if nodata is None else mark_nodata(out, None, nodata)
        pixels = np.where(cover != 0, pixels, pixels.dtype.type(0))
        totals, weights = (kernels.resample(x, down, across) for x in (pixels * cover, cover))
        # A pixel far from any gap must come out as it does from a window that has none.
        whole = np.abs(weights - 1) <= 32 * np.finfo(cover.dtype).eps
        return self._averaged(totals, weights, kernels.resample(pixels, down, across), whole)

    def _add_up_row(self, pieces: Iterable[tuple[Array, Array | None]], down: Taps, across: Taps) -> Array:
        """Makes one row of the result from more rows of the input than may be held at once."""
        totals = np.zeros((1, len(across.starts), self.shape[2]))
        weights, top = np.zeros_like(totals), 0
        for pixels, cover in pieces:
            own = down.weights[:, top : (top := top + len(pixels))].copy()
            taps = Taps(down.starts, np.array([len(pixels)]), own, len(pixels), own.astype(np.float32))
            if cover is None:
                totals += kernels.resample(pixels.astype(precise_enough(pixels.dtype)), taps, across)
                weights += own.sum()
            else:
                totals += kernels.resample(np.where(cover != 0, pixels, 0) * cover, taps, across)
                weights += kernels.resample(cover, taps, across)
        return self._averaged(totals, weights, np.zeros(totals.shape, self.dtype), np.False_)

    def _cover(self, pixels: Array, mask: Array | None) -> Array | None:
        """Each value's weight: 0 if it is NoData, NaN or masked, and else its alpha. None if all are 1."""
        nodata, alpha = self.input.nodata, self.input.alpha_channel
        valid = None if nodata is None else is_valid(pixels, nodata)
        if pixels.dtype.kind == "f" and np.isnan(pixels.min()):  # `min` makes no array, and keeps a NaN
            valid = _both(valid, ~np.isnan(pixels))
        if mask is not None:
            valid = _both(valid, mask != 0)
        shows_through = alpha is not None and (pixels[..., alpha] != opaque(pixels.dtype)).any()
        if not shows_through and (valid is None or valid.all()):
            return None
        cover = np.ones(pixels.shape, precise_enough(pixels.dtype))
        if shows_through:
            cover *= pixels[..., alpha, None] / cover.dtype.type(opaque(pixels.dtype))
            cover[..., alpha] = 1
        return cover if valid is None else np.where(valid, cover, 0)

    def _averaged(self, totals: Array, weights: Array, out: Array, is_done: Any) -> Array:
        """Divides the totals by their weights into `out`. With no weight, a value is NoData, NaN or 0."""
        # Negative lobes can cancel the rest, and dividing by what is left would amplify noise.
        known = weights > (1e-3 if self.filter in ("bicubic", "lanczos") else 0)
        mixed = known & ~is_done
        out[mixed] = round_to(totals[mixed] / weights[mixed], out.dtype)
        out[~known] = 0
        if out.dtype.kind == "f" and self.input.alpha_channel is None:
            out[~known] = np.nan
        return out if self.input.nodata is None else mark_nodata(out, known, self.input.nodata)


def _both(valid: Array | None, also_valid: Array) -> Array:
    return also_valid if valid is None else valid & also_valid


@dataclass(eq=False)
class Computed(Derived):
    """The input, with a function applied to each pixel."""

    function: PixelFunction
    nodata: float | None  # of the result

    def render(self, renderer: Renderer, rows: slice, columns: slice) -> Array:
        pixels = renderer.render(self.input, rows, columns)
        result = self.function.apply(pixels)
        if self.nodata is None:
            return result
        if self.function.result_nodata() is None and self.input.nodata is not None:
            valid = is_valid(pixels, self.input.nodata)
        else:  # NaN too, or it would become a valid integer
            valid = valid_values(pixels, self.input.nodata)
        if result.shape != pixels.shape:  # the bands were mixed, so a pixel is valid if any of them was
            valid = np.asarray(valid.any(axis=2, keepdims=True))
        return mark_nodata(
            result.copy() if np.may_share_memory(result, pixels) else result, valid, self.nodata
        )


@dataclass(eq=False)
class Constant(Stage):
    """One value everywhere."""

    value: float

    def render(self, renderer: Renderer, rows: slice, columns: slice) -> Array:
        return np.full((length_of(rows), length_of(columns), self.shape[2]), self.value, self.dtype)


class Piece(NamedTuple):
    """A tile's real pixels, and where they go in the image."""

    recipe: Recipe
    y: Spot
    x: Spot


Held = tuple[Array, Spot, Spot]  # a piece, rendered


@dataclass(eq=False)
class Blended(Stage):
    """Patches laid side by side, with their overlaps settled by `rule` and any gaps filled."""

    pieces: list[Piece]
    rule: Blend
    fill: Array
    works_in_bands = True

    def render(self, renderer: Renderer, rows: slice, columns: slice) -> Array:
        """Works down the image, holding only the tiles that the current rows lie in."""
        out = np.empty((length_of(rows), length_of(columns), self.shape[2]), self.dtype)
        column = [n for n, piece in enumerate(self.pieces) if _meets(piece.x, columns)]
        wanted = sorted((p.y.start, n) for n in column if _meets((p := self.pieces[n]).y, rows))
        held: dict[int, Held] = renderer.carried.pop(self, {})
        tops = sorted({rows.start, *(max(top, rows.start) for top, _ in wanted)})
        here, reached = list[int](), 0
        for band in map(slice, tops, [*tops[1:], rows.stop]):
            begun = wanted[reached : (reached := bisect_left(wanted, (band.stop,)))]
            here = sorted(n for n in (*here, *(n for _, n in begun)) if self.pieces[n].y.stop > band.start)
            if here:
                after = bisect_right(column, here[-1])
                size = batch_size_of(self.pieces[here[0]].recipe)
                self._hold(renderer, held, here, column[after : after + size - 1], band.start)
            part = out[band.start - rows.start : band.stop - rows.start]
            kernels.blend([held[n] for n in here], self.rule, self.fill, part, band.start, columns.start)
        renderer.carried[self] = {n: own for n, own in held.items() if own[1].stop > rows.stop}
        return out

    def _hold(
        self, renderer: Renderer, held: dict[int, Held], here: list[int], ahead: list[int], top: int
    ) -> None:
        """Makes `held` have the pieces `here` from the row `top` on, and those `ahead` that fill a batch."""
        size = batch_size_of(self.pieces[here[0]].recipe)
        for n in held.keys() - {*here, *ahead}:
            del held[n]
        new = [n for n in here if n not in held or held[n][1].start > top]
        if not new:
            return
        is_wide = sum(pixels.nbytes for pixels, _, _ in held.values()) > 2 * renderer.window_bytes
        for n, (pixels, y, x) in held.items() if is_wide else ():
            if top - y.start > len(pixels) // 2:  # only its overlap is still needed
                held[n] = pixels[top - y.start :].copy(), y._replace(start=top), x
        new += [n for n in ahead if n not in held][: -len(new) % size]
        # Small tiles are mostly Python, which threads cannot share, so they go to one in bulk.
        first = self.pieces[new[0]].recipe
        batches = in_batches(
            new, size if first.stage.nearest_call else max(_BYTES_AT_ONCE // first.nbytes, 1)
        )
        recipes = ([self.pieces[n].recipe for n in batch] for batch in batches)
        for batch, made in zip(
            batches, renderer.map(partial(render_together, renderer), recipes), strict=True
        ):
            held.update((n, (own, *self.pieces[n][1:])) for n, own in zip(batch, made, strict=True))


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
        renderer.once(self, partial(hold_calls, renderer, self.phases.values()))  # each window needs them all
        rendered = renderer.map(lambda recipe: renderer.render(recipe, *cells), self.phases.values())
        for phase, pixels in zip(self.phases, rendered, strict=True):
            stack[phase] = pixels
        stack = stack.reshape(*self.block, height // scale, scale, width // scale, scale, -1)
        return kernels.gather(stack, View.merging(stack.shape, [(2, 0, 3), (4, 1, 5), (6,)]).take(windows))


@dataclass(eq=False)
class Decided(Stage):
    """The number of each pixel's largest channel, or whether each value is above a threshold.

    It is `fill` where `covered` is 0.
    """

    input: Recipe
    threshold: float | None
    covered: Recipe | None
    fill: Array

    def render(self, renderer: Renderer, rows: slice, columns: slice) -> Array:
        row_bytes = length_of(columns) * self.input.shape[2] * self.input.dtype.itemsize
        bands: list[Array] = []
        for part in bands_of(rows, renderer.window_bytes // 2 // row_bytes):
            scores = renderer.render(self.input, part, columns)
            bands += renderer.map(self._decided, np.array_split(scores, -(-scores.nbytes // _DECIDED_BYTES)))
        ids = np.concatenate(bands)
        return np.where(renderer.render(self.covered, rows, columns), ids, self.fill) if self.covered else ids

    def _decided(self, scores: Array) -> Array:
        ids = scores.argmax(axis=2, keepdims=True) if self.threshold is None else scores > self.threshold
        return np.asarray(ids, self.dtype)
