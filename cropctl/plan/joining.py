"""Plans `untile` and `batch_to_space`: many samples become one."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np

from cropctl.core.dtypes import fill_values
from cropctl.core.limits import check_size
from cropctl.core.types import Array, DType
from cropctl.errors import ParameterError
from cropctl.geometry.filters import Filter
from cropctl.geometry.placement import AxisPlacement, Placement
from cropctl.geometry.provenance import Blend, Fill, Frame, Provenance, Spot
from cropctl.geometry.window import Window
from cropctl.plan import recipes
from cropctl.plan.render import Recipe
from cropctl.plan.samples import Layer, SamplePlan
from cropctl.plan.stages import Blended, Constant, Decided, Interleaved, Piece
from cropctl.steps.untiles import Untile


def automatic_blend(holds_ids: bool) -> Blend:
    """What `blend: auto` means. Class ids must not be averaged."""
    return "center" if holds_ids else "hann"


def looks_like_ids(channels: int, dtype: DType) -> bool:
    return channels == 1 and dtype.kind != "f"


def joined(samples: Sequence[SamplePlan], step: Untile, stored: bool) -> list[SamplePlan]:
    """Puts tiles back into their images.

    Within one pipeline, a join undoes only the last tiling. On the `stored` tiles of an earlier run, `untile`
    undoes all of them.
    """
    cuts = samples[0].provenance.cuts if samples else ()
    if step.last_phases_only and samples and not (cuts and cuts[-1].frame.is_interleaved):
        raise ParameterError("the samples were not last cut by `space_to_batch`", "use `untile`")
    if samples and not (cuts or step.source_frame or step.predictions):
        raise ParameterError("there are no tiles to reassemble", "`source_frame` undoes crops and resizes")
    joiner = _Joiner(step)
    if _needs_coverage(step):
        samples = list(map(_with_coverage, samples))
    for _ in cuts if stored and not step.last_phases_only else cuts[-1:]:
        frames: dict[str, list[SamplePlan]] = defaultdict(list)
        for sample in samples:
            frames[sample.provenance.cuts[-1].frame.key].append(sample)
        samples = [joiner.join(tiles) for tiles in frames.values()]
    return [joiner.finish(sample) for sample in samples]


class _Joiner:
    def __init__(self, step: Untile) -> None:
        self._step = step

    def join(self, tiles: list[SamplePlan]) -> SamplePlan:
        """Returns the image that these tiles were last cut from."""
        first = tiles[0]
        frame = first.provenance.cuts[-1].frame
        build = self._interleaved if frame.is_interleaved else self._blended
        layers = []
        for position, layer in enumerate(first.layers):
            check_size(*(n * layer.picture.scale for n in frame.size))
            present = [(tile.layers[position].recipe, tile.provenance) for tile in tiles if not tile.absent]
            recipe = Recipe.of(build(layer, frame, present), layer.recipe.nodata, layer.recipe.alpha_channel)
            layers.append(layer._replace(recipe=recipe))
        # An outer tile with nothing in it must not blend its fill into its neighbours.
        absent = all(tile.absent for tile in tiles)
        return first._replace(
            key=frame.key, layers=tuple(layers), provenance=first.provenance.before_last_cut(), absent=absent
        )

    def finish(self, sample: SamplePlan) -> SamplePlan:
        """Decides classes and applies `source_frame`. Later steps then count in the image's own pixels."""
        image, *others = sample.layers
        if self._step.decides:
            image = _decided(image, others.pop().recipe if _needs_coverage(self._step) else None, self._step)
        layers, provenance = [image, *others], sample.provenance
        if image.changes.is_predicted and not provenance.cuts:
            image.recipe.stage.shared = True  # later steps may read it in any order, and twice
        if self._step.source_frame:
            layers = [self._in_source(layer, provenance) for layer in layers]
            provenance = Provenance.of_source(provenance.source_size)
        if (scale := image.picture.scale) > 1:
            layers = [layer._replace(picture=layer.picture._replace(scale=1)) for layer in layers]
            provenance = provenance.magnified(scale)
        magnification = sample.magnification * scale
        return SamplePlan(sample.key, tuple(layers), provenance, sample.class_id, False, magnification)

    def _is_predicted(self, layer: Layer) -> bool:
        return bool(self._step.predictions) or layer.changes.is_predicted

    def _holds_ids(self, layer: Layer) -> bool:
        predicted = self._is_predicted(layer) and looks_like_ids(layer.recipe.shape[2], layer.recipe.dtype)
        return layer.picture.is_mask or bool(predicted and self._step.threshold is None)

    def _filter(self, layer: Layer) -> Filter:
        return "nearest" if self._holds_ids(layer) or self._step.blend == "vote" else "bilinear"

    def _fill(self, layer: Layer, tiling_fill: Fill | None = None) -> Array:
        if layer.picture.role == "mask":
            return recipes.fill_for(layer.recipe, layer.picture.fill)
        if self._step.decides and not layer.picture.is_mask:
            return recipes.fill_for(layer.recipe, (0,))  # all channels equal, so class 0
        if not (self._step.fill or self._is_predicted(layer)):
            with suppress(ParameterError):  # a later `convert` may have left it no meaning
                return recipes.fill_for(layer.recipe, tiling_fill)
        return recipes.fill_for(layer.recipe, self._step.fill)

    def _blended(self, layer: Layer, frame: Frame, tiles: list[tuple[Recipe, Provenance]]) -> Blended:
        filter = self._filter(layer)
        pieces = [piece for tile in tiles if (piece := _piece(*tile, layer.picture.scale, filter))]
        pieces.sort(key=lambda piece: (piece.y.tile_start, piece.x.tile_start))  # however they were stored
        rule = self._step.blend
        if rule == "auto" or (layer.picture.role == "mask" and rule != "vote"):
            rule = automatic_blend(self._holds_ids(layer))
        height, width = (n * layer.picture.scale for n in frame.size)
        shape = (height, width, layer.recipe.shape[2])
        return Blended(shape, layer.recipe.dtype, pieces, rule, self._fill(layer, frame.fill))

    def _interleaved(self, layer: Layer, frame: Frame, tiles: list[tuple[Recipe, Provenance]]) -> Interleaved:
        scale, fill, phases, block = layer.picture.scale, self._fill(layer, frame.fill), {}, (1, 1)
        for recipe, provenance in tiles:
            rows, columns = windows = provenance.cuts[-1].windows
            block = rows.step, columns.step
            if real := recipes.restored(recipe, provenance.in_tile.magnified(scale), self._filter(layer)):
                recipe, covered = real
                # Drops the padding before the image, so that every phase starts in its first block.
                aligned = {
                    a: Window(-(start // step) * scale - covered[a].start, -(-frame.size[a] // step) * scale)
                    for a, (start, _, step, _) in enumerate(windows)
                }
                phase = rows.start % rows.step, columns.start % columns.step
                phases[phase] = recipe._replace(view=recipe.view.take(aligned, fill))
        shape = (frame.size[0] * scale, frame.size[1] * scale, layer.recipe.shape[2])
        return Interleaved(shape, layer.recipe.dtype, phases, block, scale, fill)

    def _in_source(self, layer: Layer, provenance: Provenance) -> Layer:
        """Lays the layer where it came from in the upright source, with the fill around it."""
        provenance = provenance.magnified(layer.picture.scale)
        height, width = provenance.source_size
        real = recipes.restored(layer.recipe, provenance.placement, self._filter(layer))
        # With no real pixel, the sample is put just outside.
        recipe, (rows, columns) = real or (layer.recipe, [range(height, height), range(width, width)])
        around = {0: Window(-rows.start, height), 1: Window(-columns.start, width)}
        return layer._replace(recipe=recipe._replace(view=recipe.view.take(around, self._fill(layer))))


def _piece(recipe: Recipe, provenance: Provenance, scale: int, filter: Filter) -> Piece | None:
    """A tile's real pixels, as they lay in the image that it was cut from. None if it is all padding."""
    (frame, windows), (height, width, _) = provenance.cuts[-1], recipe.shape
    down = _spot_if_untouched(windows[0], frame.size[0], provenance.in_tile.y, 0, height, scale)
    across = _spot_if_untouched(windows[1], frame.size[1], provenance.in_tile.x, 1, width, scale)
    if down and across:
        return Piece(recipe, down, across)
    placement = Placement.windowed(frame.size, windows).then(provenance.in_tile).magnified(scale)
    if not (real := recipes.restored(recipe, placement, filter)):
        return None
    y, x = (
        Spot(pixels.start, pixels.stop, window.start * scale, window.length * scale)
        for pixels, window in zip(real[1], windows, strict=True)
    )
    return Piece(real[0], y, x)


@lru_cache(4096)  # the tiles of a row or a column share one
def _spot_if_untouched(
    window: Window, side: int, in_tile: AxisPlacement, axis: int, length: int, scale: int
) -> Spot | None:
    """A tile's place on one axis, if it has no padding there and no step has moved it."""
    is_whole = in_tile == (axis, 0, 1, 0, window.length) and length == window.length * scale
    if not is_whole or window.step != 1 or window.overhangs(side):
        return None
    start = window.start * scale
    return Spot(start, start + length, start, length)


def _with_coverage(tile: SamplePlan) -> SamplePlan:
    """Adds a mask of ones, which is joined as any mask is, and so ends as 0 where no tile lies."""
    image = tile.layers[0]
    ones = Constant((*image.recipe.shape[:2], 1), np.dtype(np.uint8), int(not tile.absent))
    coverage = Layer(
        image.picture._replace(role="mask", is_mask=True, fill=(0,)), Recipe.of(ones), image.changes
    )
    return tile._replace(layers=(*tile.layers, coverage))


def _needs_coverage(step: Untile) -> bool:
    """Whether a gap must be told from scores of 0, which are class 0 only under `argmax`."""
    return step.threshold is not None or bool(step.argmax and step.fill)


def _decided(layer: Layer, covered: Recipe | None, step: Untile) -> Layer:
    height, width, channels = layer.recipe.shape
    if step.argmax and channels == 1:
        raise ParameterError(
            "`argmax` needs one channel a class, but there is only one", "leave it out, or give a `threshold`"
        )
    dtype = np.min_scalar_type(channels - 1 if step.argmax else 1)
    shape, fill = (height, width, 1 if step.argmax else channels), fill_values(step.fill or 0, dtype, 1)
    stage = Decided(shape, dtype, layer.recipe, step.threshold, covered, fill)
    return Layer(
        layer.picture._replace(is_mask=True), Recipe.of(stage), layer.changes._replace(kept_channels=None)
    )
