"""Carries out recipes. Every stage can make any window of itself, so no image need fit in memory."""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from cropctl import kernels
from cropctl.core.dtypes import precise_enough, round_to
from cropctl.core.types import Array, Raster
from cropctl.geometry.filters import Taps, taps_for
from cropctl.geometry.provenance import Spot
from cropctl.geometry.view import View
from cropctl.geometry.window import Window
from cropctl.plan.stages import (
    Argmax,
    Blended,
    Converted,
    Interleaved,
    Loaded,
    Piece,
    Recipe,
    Resampled,
    Role,
    Stage,
)

WINDOW_BYTES = 64 << 20  # the most of a stage that is made at once, where there is a choice
KEPT_BYTES = 256 << 20  # a shared stage past this is made again for each reader

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


class Renderer:
    """Renders the samples of one plan on one set of inputs. Threads may share it."""

    def __init__(self, load: Callable[[Loaded], Array | Raster]) -> None:
        self._load = load
        self._kept: dict[Stage, Array] = {}
        self._latest: dict[Role, tuple[Loaded, Array | Raster]] = {}
        self._locks: dict[Stage, threading.Lock] = {}
        self._straddling: dict[Stage, dict[int, Array]] = {}
        self.map: Mapper = map  # with which to load tiles side by side

    def render(self, recipe: Recipe, rows: slice | None = None, columns: slice | None = None) -> Array:
        """The recipe's pixels, or a window of them. A plain crop is not copied."""
        view = recipe.view
        if rows or columns:
            view = view.take(
                {a: Window(s.start, s.stop - s.start) for a, s in enumerate((rows, columns)) if s}
            )
        stage = recipe.stage
        *spans, down = view.source_window
        span_bytes = stage.nbytes // stage.shape[0] // stage.shape[1] * _length(spans[0]) * _length(spans[1])
        if span_bytes > WINDOW_BYTES and view.shape[down] > 1 and not self._is_whole(stage):
            return self._in_parts(recipe._replace(view=view), down, -(-span_bytes // WINDOW_BYTES))

        if not span_bytes:  # all fill, so the kernel reads nothing
            return kernels.gather(np.broadcast_to(np.zeros((), recipe.dtype), stage.shape), view)
        pixels = self._read(stage, *spans)
        if view.is_crop and recipe.dtype == stage.dtype and view.shape[2] == stage.shape[2]:
            return pixels
        return kernels.gather(pixels, view.from_spans, recipe.dtype)

    def render_new(self, recipe: Recipe) -> Array:
        """The recipe's pixels in a C-contiguous array that nothing else refers to."""
        pixels, stage = self.render(recipe), recipe.stage
        borrowed = isinstance(stage, Loaded) or stage.shared
        if pixels.flags.c_contiguous and (pixels.base is None or not borrowed):
            return pixels
        return kernels.gather(pixels, View.of(pixels.shape))

    def _in_parts(self, recipe: Recipe, axis: int, count: int) -> Array:
        out = np.empty(recipe.shape, recipe.dtype)
        for part in _parts(slice(0, recipe.shape[axis]), -(-recipe.shape[axis] // count)):
            window = (part, None) if axis == 0 else (None, part)
            out.swapaxes(0, axis)[part] = self.render(recipe, *window).swapaxes(0, axis)
        return out

    @staticmethod
    def _is_whole(stage: Stage) -> bool:
        if isinstance(stage, Loaded):
            return not stage.windowed
        return stage.shared and stage.nbytes <= KEPT_BYTES

    def _read(self, stage: Stage, rows: slice, columns: slice) -> Array:
        if not (stage.shared and self._is_whole(stage)):
            return self._make(stage, rows, columns)
        with self._locks.setdefault(stage, threading.Lock()):
            if stage not in self._kept:
                self._kept[stage] = self._make(stage, slice(0, stage.shape[0]), slice(0, stage.shape[1]))
        return self._kept[stage][rows, columns]

    def _make(self, stage: Stage, rows: slice, columns: slice) -> Array:
        match stage:
            case Loaded():
                loaded = self._loaded(stage)
                return loaded[rows, columns] if isinstance(loaded, np.ndarray) else loaded.read(rows, columns)
            case Resampled():
                return self._resample(stage, rows, columns)
            case Converted():
                return stage.conversion.apply(self.render(stage.input, rows, columns))
            case Blended():
                return self._blend(stage, rows, columns)
            case Interleaved():
                return self._interleave(stage, rows, columns)
        assert isinstance(stage, Argmax)
        width = _length(columns) * stage.input.shape[2] * stage.input.dtype.itemsize
        bands = (self.render(stage.input, part, columns) for part in _parts(rows, WINDOW_BYTES // width))
        return np.concatenate([band.argmax(axis=2, keepdims=True).astype(stage.dtype) for band in bands])

    def _loaded(self, stage: Loaded) -> Array | Raster:
        """Holds one picture a role, so that an image is decoded once however many windows are read."""
        latest = self._latest.get(stage.role)
        if not latest or latest[0] is not stage:
            latest = self._latest[stage.role] = stage, self._load(stage)
        return latest[1]

    def _resample(self, stage: Resampled, rows: slice, columns: slice) -> Array:
        source = stage.input
        down, across = (
            taps_for(source.shape[a], stage.shape[a], stage.filter, *stage.scalings[a]) for a in (0, 1)
        )
        if stage.shape[:2] == (_length(rows), _length(columns)) and source.nbytes <= WINDOW_BYTES:
            return _resample(self.render(source), down, across, stage)
        source_columns, across = across.part(columns)
        row_bytes = source.nbytes / stage.shape[0] * _length(source_columns) / source.shape[1]
        bands = []
        for part in _parts(rows, int(WINDOW_BYTES / row_bytes)):
            source_rows, taps = down.part(part)
            bands.append(_resample(self.render(source, source_rows, source_columns), taps, across, stage))
        return bands[0] if len(bands) == 1 else np.concatenate(bands)

    def _blend(self, stage: Blended, rows: slice, columns: slice) -> Array:
        """Works down the image, holding only the tiles that the current rows lie in."""
        out = np.empty((_length(rows), _length(columns), stage.shape[2]), stage.dtype)
        wanted = {n: p for n, p in enumerate(stage.pieces) if _meets(p.y, rows) and _meets(p.x, columns)}
        held = self._straddling.pop(stage, {})
        tops = sorted({rows.start, *(max(piece.y.start, rows.start) for piece in wanted.values())})
        for band in map(slice, tops, [*tops[1:], rows.stop]):
            here: dict[int, Piece] = {n: piece for n, piece in wanted.items() if _meets(piece.y, band)}
            held = {n: held[n] for n in here if n in held}
            new = [n for n in here if n not in held]
            held.update(zip(new, self.map(self.render, [here[n].recipe for n in new]), strict=True))
            pieces = [(held[n], piece.y, piece.x) for n, piece in here.items()]
            part = out[band.start - rows.start : band.stop - rows.start]
            kernels.blend(pieces, stage.rule, stage.fill, part, band.start, columns.start)
            del pieces
        self._straddling[stage] = {n: held[n] for n in held if wanted[n].y.stop > rows.stop}
        return out

    def _interleave(self, stage: Interleaved, rows: slice, columns: slice) -> Array:
        scale, cells, windows = stage.scale, [], {}
        for axis, (part, block) in enumerate(zip((rows, columns), stage.block, strict=True)):
            first, stop = part.start // (block * scale), -(-part.stop // (block * scale))
            cells.append(slice(first * scale, stop * scale))
            windows[axis] = Window(part.start - first * block * scale, _length(part))
        height, width = map(_length, cells)
        stack = np.empty((*stage.block, height, width, stage.shape[2]), stage.dtype)
        if len(stage.phases) < stage.block[0] * stage.block[1]:
            stack[...] = stage.fill
        rendered = self.map(lambda recipe: self.render(recipe, *cells), stage.phases.values())
        for phase, pixels in zip(stage.phases, rendered, strict=True):
            stack[phase] = pixels
        stack = stack.reshape(*stage.block, height // scale, scale, width // scale, scale, -1)
        return kernels.gather(stack, View.merging(stack.shape, [(2, 0, 3), (4, 1, 5), (6,)]).take(windows))


def _resample(pixels: Array, down: Taps, across: Taps, stage: Resampled) -> Array:
    """NoData gets no weight, and the other weights are renormalised."""
    nodata = stage.input.nodata
    if nodata is None or (real := ~np.isnan(pixels) if np.isnan(nodata) else pixels != nodata).all():
        return kernels.resample(pixels, down, across)
    exact, pixels = precise_enough(pixels.dtype), np.where(real, pixels, pixels.dtype.type(0))
    out = kernels.resample(pixels, down, across)
    totals = out if exact == out.dtype else kernels.resample(pixels.astype(exact), down, across)
    weights = kernels.resample(real.astype(exact), down, across)
    # Negative lobes can cancel the rest, and dividing by what is left would amplify noise.
    known = weights > (1e-3 if stage.filter in ("bicubic", "lanczos") else 0)
    # A pixel far from any NoData must come out as it does from a window that has none.
    partial = known & (np.abs(weights - 1) > 32 * np.finfo(exact).eps)
    out[partial] = round_to(totals[partial] / weights[partial], out.dtype)
    out[~known] = nodata
    return out


def _length(part: slice) -> int:
    length: int = part.stop - part.start
    return length


def _meets(spot: Spot, part: slice) -> bool:
    return bool(spot.start < part.stop and part.start < spot.stop)


def _parts(whole: slice, length: int) -> Iterator[slice]:
    length = max(length, 1)
    return (slice(start, min(start + length, whole.stop)) for start in range(whole.start, whole.stop, length))
