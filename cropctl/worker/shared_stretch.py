"""Gives one `stretch` to all the pages of a stack, and to all the stored tiles of an image."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from cropctl.core.percentiles import percentiles
from cropctl.core.types import Array, Role
from cropctl.geometry.placement import Placement
from cropctl.images.stacks import without_page
from cropctl.plan import Plan
from cropctl.plan.nodata import valid_by_band
from cropctl.plan.render import Memo
from cropctl.plan.samples import AppliedStretch
from cropctl.plan.valid_pixels import ValidPixels
from cropctl.sources.job import Job
from cropctl.sources.pages import pages_of_stack
from cropctl.sources.source import Source
from cropctl.sources.stored_peers import parts_in_receipt
from cropctl.worker.opening import OpenSource

_MOST_WHOLES = 20_000  # whose percentiles are remembered, since their parts lie in many shards
_MOST_RECEIPTS = 8

StretchId = tuple[Role, int, str]  # its picture, how many stretches came before, and its sample's key


class Part(NamedTuple):
    source: Source
    starts: tuple[float, float] | None = None  # of a stored tile: where, in the original, no other has been


class SharedStretches:
    """Measures the percentiles of a whole once for each process."""

    def __init__(self, job: Job, open_source: Callable[[Source], OpenSource]) -> None:
        self._job, self._open = job, open_source
        self._memo_of = lru_cache(_MOST_WHOLES)(lambda _: Memo())
        self._parts_in = lru_cache(_MOST_RECEIPTS)(partial(parts_in_receipt, job.roots["images"].folder))

    def prepare(self, opened: OpenSource) -> None:
        """Puts the whole's percentiles where the source's stages look for theirs."""
        source, page = opened.source, opened.source.page.get("image")
        if source.peers:
            whole = source.peers.whole
        elif page and page.stack.is_one_page:
            whole = source.key if page.stands_for_stack else without_page(source.key)[0]
        else:
            return
        known: dict[StretchId, Array] = {}
        for which, stretch in _stretches_in(opened.plan).items():
            known[which] = self._memo_of(whole).get(
                which, partial(self._measure, source, which, stretch, known)
            )
        _give(opened, known)

    def _measure(
        self, source: Source, which: StretchId, like: AppliedStretch, earlier: Mapping[StretchId, Array]
    ) -> Array:
        parts = self._parts(source)

        def values() -> Iterator[list[Array]]:
            for part in parts:
                opened = self._open(part.source)
                stretch = _stretches_in(opened.plan).get(which)
                if not stretch:
                    continue  # a step has dropped it
                _give(opened, earlier)
                with opened.renderer() as renderer:
                    for pixels, valid in _counted_once(stretch, part).bands(renderer):
                        yield valid_by_band(pixels, valid)

        recipe = like.stage.valid_pixels.recipe
        return percentiles(values, recipe.shape[2], recipe.dtype, like.stage.percents)

    def _parts(self, source: Source) -> list[Part]:
        if not source.peers:
            return [Part(page) for page in pages_of_stack(source, self._job.roots)]
        by_page = defaultdict(list)
        for receipt in source.peers.receipts:
            for tile in self._parts_in(receipt).get(source.peers.whole, ()):
                assert tile.record
                cuts = tile.record.get("cuts")
                by_page[cuts[0]["key"] if cuts else tile.key].append(tile)
        return [part for tiles in by_page.values() for part in _without_overlap(tiles)]


def _stretches_in(plan: Plan) -> dict[StretchId, AppliedStretch]:
    """In the order in which they are applied."""
    found = {}
    for sample in plan.samples:
        for picture, _ in sample.layers:
            for number, stretch in enumerate(picture.stretches):
                found[stretch.role, number, stretch.key] = stretch
    return found


def _give(opened: OpenSource, known: Mapping[StretchId, Array]) -> None:
    for which, stretch in _stretches_in(opened.plan).items():
        if which in known:
            opened.memo.get(stretch.stage, partial(known.__getitem__, which))


def _placement_of(tile: Source) -> Placement:
    assert tile.record
    return Placement.from_record(tile.record["placement"])


def _without_overlap(tiles: Sequence[Source]) -> list[Part]:
    """Starts each tile of a grid where the row above it, and the column to its left, end."""
    spans = [[axis.source_interval for axis in sorted(_placement_of(tile))] for tile in tiles]
    starts: list[dict[tuple[float, float], float]] = [{}, {}]
    for axis in (0, 1):
        reached = 0.0
        for low, high in sorted({span[axis] for span in spans}):
            starts[axis][low, high] = max(low, reached)
            reached = max(reached, high)
    return [Part(tile, (starts[0][y], starts[1][x])) for tile, (y, x) in zip(tiles, spans, strict=True)]


def _counted_once(stretch: AppliedStretch, part: Part) -> ValidPixels:
    """Leaves out a stored tile's padding, and what an earlier tile shows too."""
    valid_pixels = stretch.stage.valid_pixels
    if not part.starts:
        return valid_pixels
    axes = []
    for axis in _placement_of(part.source).magnified(stretch.scale).then(valid_pixels.placement):
        edge = axis.from_source(part.starts[axis.source_axis] * stretch.scale)
        edge = min(max(edge, axis.start), axis.stop)
        axes.append(axis._replace(start=edge) if axis.scale > 0 else axis._replace(stop=edge))
    return valid_pixels._replace(placement=Placement(*axes))
