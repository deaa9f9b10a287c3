"""Gives one `stretch` to all the pages of a stack, and to all the stored tiles of an image."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from cropctl.core.percentiles import percentiles
from cropctl.core.types import Array, Role
from cropctl.geometry.placement import Placement
from cropctl.images.stacks import without_page
from cropctl.job.worker.features.base import Feature
from cropctl.job.worker.open_source import OpenSource
from cropctl.plan.layers import AppliedStretch
from cropctl.plan.nodata import ValidPixels, valid_by_band
from cropctl.plan.planner import Plan
from cropctl.plan.render import Memo
from cropctl.sources.job import Job
from cropctl.sources.pages import pages_of_stack
from cropctl.sources.providers.stored import parts_in_receipt
from cropctl.sources.source import Peers, Source, StoredImage

_MOST_WHOLES = 20_000  # whose percentiles are remembered, since their parts lie in many shards
_MOST_RECEIPTS = 8

StretchId = tuple[Role, int, str]  # its picture, how many stretches came before, and its sample's key
Span = tuple[float, float]


class SharedStretch(Feature):
    """Puts the percentiles of the whole where the stages of one of its parts look for theirs."""

    def __init__(self, wholes: "Wholes", opened: OpenSource) -> None:
        super().__init__(opened)
        self._wholes = wholes

    def before_rendering(self) -> None:
        whole = _whole_of(self.opened.source)
        if whole is not None:
            _give_percentiles(self.opened, self._wholes.percentiles_for(whole, self.opened))


def _whole_of(source: Source) -> str | None:
    """Returns the key of the image or stack that the source is a part of, if it is."""
    if peers := _peers_of(source):
        return peers.whole
    page = source.pages.get("image")
    if not (page and page.stack.is_one_page):
        return None
    return source.key if page.stands_for_stack else without_page(source.key)[0]


def _peers_of(source: Source) -> Peers | None:
    return source.content.peers if isinstance(source.content, StoredImage) else None


class _Part(NamedTuple):
    source: Source
    starts: tuple[float, ...] | None = None  # of a stored tile: where, in the original, no other has been


class Wholes:
    """Measures the percentiles of each whole, once for each process."""

    def __init__(self, job: Job, open_source: Callable[[Source], OpenSource]) -> None:
        self._job = job
        self._open = open_source
        self._memo_of = lru_cache(_MOST_WHOLES)(lambda whole: Memo())
        self._parts_in = lru_cache(_MOST_RECEIPTS)(partial(parts_in_receipt, job.roots["images"].folder))

    def percentiles_for(self, whole: str, opened: OpenSource) -> dict[StretchId, Array]:
        known: dict[StretchId, Array] = {}
        for stretch_id, stretch in _stretches_in(opened.plan).items():
            measure = partial(self._measure, opened.source, stretch_id, stretch, known)
            known[stretch_id] = self._memo_of(whole).get(stretch_id, measure)
        return known

    def _measure(
        self,
        source: Source,
        stretch_id: StretchId,
        example: AppliedStretch,
        earlier: Mapping[StretchId, Array],
    ) -> Array:
        parts = self._parts(source)

        def values() -> Iterator[list[Array]]:
            for part in parts:
                opened = self._open(part.source)
                stretch = _stretches_in(opened.plan).get(stretch_id)
                if not stretch:
                    continue  # a step has dropped it
                opened.features = []  # or it would ask for the very percentiles that are being measured
                _give_percentiles(opened, earlier)
                with opened.renderer() as renderer:
                    for pixels, valid in _counted_once(stretch, part).bands(renderer):
                        yield valid_by_band(pixels, valid)

        recipe = example.stage.valid_pixels.recipe
        return percentiles(values, recipe.shape[-1], recipe.dtype, example.stage.percents)

    def _parts(self, source: Source) -> list[_Part]:
        peers = _peers_of(source)
        if not peers:
            return [_Part(page) for page in pages_of_stack(source, self._job.roots, self._job.config.input)]
        by_page = defaultdict(list)
        for receipt in peers.receipts:
            for tile in self._parts_in(receipt).get(peers.whole, ()):
                assert tile.record
                cuts = tile.record.get("cuts")
                by_page[cuts[0]["key"] if cuts else tile.key].append(tile)
        return [part for tiles in by_page.values() for part in _without_overlap(tiles)]


def _stretches_in(plan: Plan) -> dict[StretchId, AppliedStretch]:
    """Returns them in the order in which they are applied."""
    stretches = {}
    for sample in plan.samples:
        for layer in sample.layers:
            for number, stretch in enumerate(layer.changes.stretches):
                stretches[stretch.role, number, stretch.key] = stretch
    return stretches


def _give_percentiles(opened: OpenSource, known: Mapping[StretchId, Array]) -> None:
    opened.memo = opened.memo or Memo()
    for stretch_id, stretch in _stretches_in(opened.plan).items():
        if stretch_id in known:
            opened.memo.get(stretch.stage, partial(known.__getitem__, stretch_id))


def _placement_of(tile: Source) -> Placement:
    assert tile.record
    return Placement.from_record(tile.record["placement"])


def _without_overlap(tiles: Sequence[Source]) -> list[_Part]:
    """Starts each tile of a grid where the tiles before it end, on each axis."""
    spans = [[axis.source_interval for axis in sorted(_placement_of(tile))] for tile in tiles]
    starts_by_axis = [_first_unseen(set(on_axis)) for on_axis in zip(*spans, strict=True)]
    parts = []
    for tile, tile_spans in zip(tiles, spans, strict=True):
        starts = [starts[span] for starts, span in zip(starts_by_axis, tile_spans, strict=True)]
        parts.append(_Part(tile, tuple(starts)))
    return parts


def _first_unseen(spans: set[Span]) -> dict[Span, float]:
    """Returns, for each span on one axis, where the spans before it end."""
    starts = {}
    reached = 0.0
    for low, high in sorted(spans):
        starts[low, high] = max(low, reached)
        reached = max(reached, high)
    return starts


def _counted_once(stretch: AppliedStretch, part: _Part) -> ValidPixels:
    """Leaves out a stored tile's padding, and what an earlier tile shows too."""
    valid_pixels = stretch.stage.valid_pixels
    if not part.starts:
        return valid_pixels
    axes = []
    for axis in _placement_of(part.source).magnified(stretch.scale).then(valid_pixels.placement):
        edge = axis.from_source(part.starts[axis.source_axis] * stretch.scale)
        edge = min(max(edge, axis.start), axis.stop)
        axes.append(axis._replace(start=edge) if axis.scale > 0 else axis._replace(stop=edge))
    return valid_pixels._replace(placement=Placement(axes))
