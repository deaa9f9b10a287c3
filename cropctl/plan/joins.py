"""Plans how many samples become one: tiles under `untile` and `batch_to_space`, and the pages of a stack."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np

from cropctl.core.dtypes import fill_values
from cropctl.core.limits import check_size
from cropctl.core.types import Array, DType, Shape
from cropctl.errors import ParameterError
from cropctl.geometry.filters import Filter
from cropctl.geometry.placement import AxisPlacement, Placement
from cropctl.geometry.provenance import Blend, Fill, Frame, Provenance, Spot
from cropctl.geometry.window import Window
from cropctl.plan import recipes
from cropctl.plan.join_stages import Blended, Constant, Decided, Interleaved, Piece, Restacked
from cropctl.plan.layers import Layer
from cropctl.plan.render import Recipe, Stage
from cropctl.plan.samples import SamplePlan
from cropctl.steps.untiles import Untile

_Tile = tuple[Recipe, Provenance]  # one picture of a tile

# A plan must know the dtype before the objects are counted, and a slide has more than 16 bits can number.
INSTANCE_DTYPE = np.dtype(np.int32)


def automatic_blend(holds_ids: bool) -> Blend:
    """Returns what `blend: auto` means. Class ids must not be averaged."""
    return "center" if holds_ids else "hann"


def looks_like_ids(channels: int, dtype: DType) -> bool:
    """True if a prediction of this kind is taken for class ids, and not for scores."""
    return channels == 1 and dtype.kind != "f"


def joined(samples: Sequence[SamplePlan], step: Untile, are_stored: bool) -> list[SamplePlan]:
    """Puts tiles back into their images.

    Within one pipeline, a join undoes only the last tiling. If the tiles `are_stored` by an earlier run,
    `untile` undoes all their tilings.
    """
    if not samples:
        return []
    cuts = samples[0].provenance.cuts
    if step.last_phases_only and not (cuts and cuts[-1].frame.is_interleaved):
        raise ParameterError("the samples were not last cut by `space_to_batch`", "use `untile`")
    if not (cuts or step.source_frame or step.predictions):
        raise ParameterError("there are no tiles to reassemble", "`source_frame` undoes crops and resizes")
    tilings_to_undo = len(cuts)
    if step.last_phases_only or not are_stored:
        tilings_to_undo = min(tilings_to_undo, 1)

    joiner = _Joiner(step)
    if joiner.needs_coverage:
        samples = [_with_coverage(tile) for tile in samples]
    if step.instances and not cuts:
        samples = [joiner.renumbered(sample) for sample in samples]
    for _ in range(tilings_to_undo):
        samples = [joiner.join(tiles) for tiles in by_last_frame(samples)]
    return [joiner.finish(sample) for sample in samples]


def by_last_frame(tiles: Sequence[SamplePlan]) -> list[list[SamplePlan]]:
    """Groups tiles by the image that they were last cut from."""
    groups = defaultdict(list)
    for tile in tiles:
        groups[tile.provenance.cuts[-1].frame.key].append(tile)
    return list(groups.values())


def pieces_of(tiles: Sequence[_Tile], scale: int, filter: Filter) -> list[Piece]:
    """Returns the real pixels of the tiles of one image, row by row, however they were stored."""
    pieces = []
    for recipe, provenance in tiles:
        piece = _piece_of(recipe, provenance, scale, filter)
        if piece:
            pieces.append(piece)
    return sorted(pieces, key=lambda piece: [spot.tile_start for spot in piece.spots])


class _Joiner:
    """Joins tiles by the parameters of one step."""

    def __init__(self, step: Untile) -> None:
        self._step = step
        # A gap must be told from scores of 0, unless both give class 0, as under `argmax` with no `fill`.
        self.needs_coverage = step.threshold is not None or bool(step.argmax and step.fill)

    # --- Undoing one tiling ---

    def join(self, tiles: list[SamplePlan]) -> SamplePlan:
        """Returns the sample that these tiles were last cut from."""
        first = tiles[0]
        frame = first.provenance.cuts[-1].frame
        present = [tile for tile in tiles if not tile.absent]
        layers = []
        for position, layer in enumerate(first.layers):
            pictures = [(tile.layers[position].recipe, tile.provenance) for tile in present]
            layers.append(self._join_layer(layer, frame, pictures))
        return first._replace(
            key=frame.key,
            layers=tuple(layers),
            provenance=first.provenance.before_last_cut(),
            absent=not present,  # an outer tile with nothing in it must not blend its fill into others
        )

    def _join_layer(self, layer: Layer, frame: Frame, tiles: list[_Tile]) -> Layer:
        """Joins one picture of all the tiles. `layer` is that picture of the first tile."""
        size = [side * layer.info.scale for side in frame.size]
        check_size(*size)
        shape = (*size, layer.recipe.shape[-1])
        if self._step.instances and layer.info.role == "image":
            if frame.is_interleaved:
                raise ParameterError("`instances` cannot join interleaved tiles", "cut them with `tile`")
            return self._instances(shape, layer, frame.key, pieces_of(tiles, layer.info.scale, "nearest"))
        stage: Stage
        if frame.is_interleaved:
            stage = self._interleaved(shape, layer, frame, tiles)
        else:
            stage = self._blended(shape, layer, frame, tiles)
        return layer._replace(recipe=Recipe.of(stage, layer.recipe.nodata, layer.recipe.alpha_channel))

    def _blended(self, shape: Shape, layer: Layer, frame: Frame, tiles: list[_Tile]) -> Blended:
        pieces = pieces_of(tiles, layer.info.scale, self._filter_for(layer))
        rule = self._step.blend
        if rule == "auto" or (layer.info.role == "mask" and rule != "vote"):
            rule = automatic_blend(self._holds_ids(layer))
        fill = self._fill_for(layer, frame.fill)
        if self._step.is_plain and layer.changes.is_predicted and self._holds_ids(layer):
            from cropctl.plan.id_evidence import BlendedClasses  # it brings the libraries of geometry

            return BlendedClasses(shape, layer.recipe.dtype, pieces, rule, fill, frame.key)
        return Blended(shape, layer.recipe.dtype, pieces, rule, fill)

    def _interleaved(self, shape: Shape, layer: Layer, frame: Frame, tiles: list[_Tile]) -> Interleaved:
        scale = layer.info.scale
        filter = self._filter_for(layer)
        fill = self._fill_for(layer, frame.fill)
        phases = {}
        block = (1,) * len(frame.size)
        for recipe, provenance in tiles:
            cut_windows = provenance.cuts[-1].windows
            block = tuple(window.step for window in cut_windows)
            restored = recipes.restored(recipe, provenance.in_tile.magnified(scale), filter)
            if not restored:
                continue
            real_pixels, covered = restored
            windows = {}
            for axis, cut in enumerate(cut_windows):
                windows[axis] = _aligned_phase(cut, covered[axis], frame.size[axis], scale)
            phase = tuple(cut.start % cut.step for cut in cut_windows)
            phases[phase] = real_pixels._replace(view=real_pixels.view.take(windows, fill))
        return Interleaved(shape, layer.recipe.dtype, phases, block, scale, fill)

    def renumbered(self, sample: SamplePlan) -> SamplePlan:
        """Treats the instances of a whole image as those of its only tile."""
        image, *companions = sample.layers
        whole = Piece(image.recipe, tuple(Spot(0, side, 0, side) for side in sample.shape[:-1]))
        instances = self._instances(sample.shape, image, sample.key, [] if sample.absent else [whole])
        return sample._replace(layers=(instances, *companions))

    def _instances(self, shape: Shape, layer: Layer, key: str, pieces: list[Piece]) -> Layer:
        from cropctl.plan.instances import Instances  # it brings the libraries of geometry

        if shape[-1] != 1:
            raise ParameterError(
                f"`instances` needs one channel of ids, but the predictions have {shape[-1]}",
                "save each tile's objects as the numbers 1, 2 and so on, with 0 for the background",
            )
        fill = fill_values(self._step.fill or 0, INSTANCE_DTYPE, 1)
        stage = Instances(shape, INSTANCE_DTYPE, pieces, fill, key)
        return Layer(layer.info._replace(is_mask=True), Recipe.of(stage), layer.changes)

    # --- After the last tiling is undone ---

    def finish(self, sample: SamplePlan) -> SamplePlan:
        """Decides classes and applies `source_frame`. Later steps then count in the image's own pixels."""
        layers = list(sample.layers)
        provenance = sample.provenance
        if self._step.decides:
            coverage = layers.pop().recipe if self.needs_coverage else None
            layers[0] = self._decided(layers[0], coverage)
        image = layers[0]
        if image.changes.is_predicted and not provenance.cuts:
            image.recipe.stage.shared = True  # later steps may read it in any order, and twice

        if self._step.source_frame:
            layers = [self._laid_in_source(layer, provenance) for layer in layers]
            provenance = Provenance.of_source(provenance.source_size)
        scale = image.info.scale
        if scale > 1:
            layers = [layer._replace(info=layer.info._replace(scale=1)) for layer in layers]
            provenance = provenance.magnified(scale)
        return SamplePlan(
            sample.key, tuple(layers), provenance, sample.class_id, magnification=sample.magnification * scale
        )

    def _decided(self, scores: Layer, coverage: Recipe | None) -> Layer:
        """Returns the mask of classes that `argmax` or `threshold` makes of the scores."""
        step = self._step
        *size, channels = scores.recipe.shape
        if not step.argmax:
            shape = (*size, channels)
            largest_class = 1
        elif channels > 1:
            shape = (*size, 1)
            largest_class = channels - 1
        else:
            raise ParameterError(
                "`argmax` needs one channel a class, but there is only one",
                "leave it out, or give a `threshold`",
            )
        dtype = np.min_scalar_type(largest_class)
        fill = fill_values(step.fill or 0, dtype, 1)
        stage = Decided(shape, dtype, scores.recipe, step.threshold, coverage, fill)
        info = scores.info._replace(is_mask=True, fill=None)
        return Layer(info, Recipe.of(stage), scores.changes._replace(kept_channels=None))

    def _laid_in_source(self, layer: Layer, provenance: Provenance) -> Layer:
        """Lays the layer where it came from in the upright source, with the fill around it."""
        provenance = provenance.magnified(layer.info.scale)
        size = provenance.source_size
        restored = recipes.restored(layer.recipe, provenance.placement, self._filter_for(layer))
        if restored:
            recipe, covered = restored
            corner = tuple(part.start for part in covered)
        else:  # with no real pixel, the sample is put just outside
            recipe = layer.recipe
            corner = size
        windows = {axis: Window(-corner[axis], side) for axis, side in enumerate(size)}
        view = recipe.view.take(windows, self._fill_for(layer))
        return layer._replace(recipe=recipe._replace(view=view))

    # --- How each kind of picture is treated ---

    def _is_predicted(self, layer: Layer) -> bool:
        return bool(self._step.predictions) or layer.changes.is_predicted

    def _holds_ids(self, layer: Layer) -> bool:
        if layer.info.is_mask:
            return True
        if not self._is_predicted(layer) or self._step.threshold is not None:
            return False
        return looks_like_ids(layer.recipe.shape[-1], layer.recipe.dtype)

    def _filter_for(self, layer: Layer) -> Filter:
        """Returns the filter with which to undo a resize."""
        if self._holds_ids(layer) or self._step.blend == "vote" or self._step.has_score_table:
            return "nearest"
        return "bilinear"

    def _fill_for(self, layer: Layer, tiling_fill: Fill | None = None) -> Array:
        """Returns the layer's value where no tile lies."""
        if layer.info.role == "mask":
            return recipes.fill_for(layer.recipe, layer.info.fill)
        if self._step.decides and not layer.info.is_mask:
            return recipes.fill_for(layer.recipe, (0,))  # all channels equal, so class 0
        if not (self._step.fill or self._is_predicted(layer)):
            with suppress(ParameterError):  # a later `convert` may have left the tiling's fill no meaning
                return recipes.fill_for(layer.recipe, tiling_fill or layer.info.fill)
        return recipes.fill_for(layer.recipe, self._step.fill)


def _with_coverage(tile: SamplePlan) -> SamplePlan:
    """Adds a mask of ones, which is joined as any mask is, and so ends as 0 where no tile lies."""
    image = tile.layers[0]
    stage = Constant((*image.recipe.shape[:-1], 1), np.dtype(np.uint8), 0 if tile.absent else 1)
    info = image.info._replace(role="mask", is_mask=True, fill=(0,))
    coverage = Layer(info, Recipe.of(stage), image.changes)
    return tile._replace(layers=(*tile.layers, coverage))


def _piece_of(recipe: Recipe, provenance: Provenance, scale: int, filter: Filter) -> Piece | None:
    """Returns a tile's real pixels, as they lay in the image that it was cut from. None if all is padding."""
    frame, windows = provenance.cuts[-1]
    spots = []
    for axis, window in enumerate(windows):
        in_tile = provenance.in_tile[axis]
        if spot := _spot_if_untouched(window, frame.size[axis], in_tile, axis, recipe.shape[axis], scale):
            spots.append(spot)
    if len(spots) == len(windows):
        return Piece(recipe, tuple(spots))

    in_frame = Placement.windowed(frame.size, windows).then(provenance.in_tile)
    restored = recipes.restored(recipe, in_frame.magnified(scale), filter)
    if not restored:
        return None
    real_pixels, covered = restored
    spots = []
    for window, part in zip(windows, covered, strict=True):
        spots.append(Spot(part.start, part.stop, window.start * scale, window.length * scale))
    return Piece(real_pixels, tuple(spots))


@lru_cache(4096)  # the tiles of a row or a column share one
def _spot_if_untouched(
    window: Window, side: int, in_tile: AxisPlacement, axis: int, length: int, scale: int
) -> Spot | None:
    """Returns a tile's place on one axis, if it has no padding there and no step has moved it.

    The tile was cut by `window` from an axis of `side` pixels. Its picture now has `length` on that axis.
    """
    unmoved = AxisPlacement(axis, offset=0, scale=1, start=0, stop=window.length)
    if in_tile != unmoved or length != window.length * scale:
        return None
    if window.step != 1 or window.overhangs(side):
        return None
    start = window.start * scale
    return Spot(start, start + length, start, length)


def _aligned_phase(cut: Window, covered: range, side: int, scale: int) -> Window:
    """Returns the window that makes a phase start in the image's first block, and end in its last.

    The phase was `cut` from an axis of `side` pixels, and its real pixels are the `covered` ones.
    """
    padding_blocks = -(cut.start // cut.step)  # before the image
    blocks = math.ceil(side / cut.step)
    return Window(padding_blocks * scale - covered.start, blocks * scale)


def restacked(pages: Mapping[int, Layer], planes_by_page: Array, samples: int) -> Layer:
    """Puts the pages of a stack together again, as one picture with `samples` channels for each plane.

    `planes_by_page` has the places of each page's planes. A page that is not among `pages` is a gap.
    """
    first = next(iter(pages.values()))
    height, width, _ = first.recipe.shape
    dtype = first.recipe.dtype
    fill = recipes.fill_for(first.recipe, first.info.fill)[0].item()
    gap = Recipe.of(Constant((height, width, samples), dtype, fill))
    planes = [gap] * planes_by_page.size
    for page_number, page in pages.items():
        for position, place in enumerate(planes_by_page[page_number].tolist()):
            planes[place] = recipes.moved(page.recipe, {2: Window(position * samples, samples)})
    stage = Restacked((height, width, samples * len(planes)), dtype, planes)
    changes = first.changes._replace(kept_channels=None)
    return Layer(first.info, Recipe.of(stage, first.recipe.nodata), changes)
