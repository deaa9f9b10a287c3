"""Keeps declared splits apart: where two share a file or some ground, the training side gives way."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cropctl.core.table import Table
from cropctl.errors import PipelineError
from cropctl.sources.search import Search
from cropctl.sources.source import Source
from cropctl.sources.splits.copies import is_blank
from cropctl.sources.splits.footprints import SharedGround
from cropctl.sources.splits.scenes import PlacedScene
from cropctl.sources.splits.sides import Sides, precedence

if TYPE_CHECKING:
    from cropctl.sources.splits.overlaps import Overlaps

_MOST_LOST = 0.9  # of a split. Past this, the dataset's author has meant the splits to be alike, or has erred


class Leaks:
    """What must be left out of the declared splits. Stored samples are left as an earlier run split them."""

    def __init__(self, search: Search, sides: Sides) -> None:
        self._search, self._sides = search, sides
        self._keepers = Table[str]()  # by key: the key of the copy that is kept in its place
        self._ground: dict[str, SharedGround] = {}  # by key
        self._lost: dict[str, float] = {}  # by key: the share of a scene that is lost

    def __bool__(self) -> bool:
        return bool(self._keepers or self._ground)

    def add_copies(self, copies: Sequence[Source]) -> None:
        split_of = self._sides.declared_split
        copies = [copy for copy in copies if split_of(copy) and not (copy.record or copy.duplicate_of)]
        if len(set(map(split_of, copies))) < 2:
            return
        if is_blank(copies[0], self._search.inputs.roots["images"]):
            return
        keeper = min(copies, key=lambda copy: precedence(split_of(copy)))
        for copy in copies:
            if split_of(copy) != split_of(keeper):
                self._keepers[copy.key] = keeper.key
                self._search.findings.leave_out(
                    f"images in {split_of(copy)} with a copy in {split_of(keeper)}"
                )

    def add_ground(self, scenes: Sequence[PlacedScene], overlaps: "Overlaps") -> None:
        from cropctl.sources.splits.overlaps import covered_share

        is_cut = any(step.multiplies for step in self._search.config.steps)
        for position, others in overlaps.held_out.items():
            source, footprint, split, _ = scenes[position]
            if source.duplicate_of or self._keepers.get(source.key):
                continue
            held_out = tuple(dict.fromkeys(scenes[other].footprint for other in sorted(others)))
            self._ground[source.key] = SharedGround(footprint, held_out=held_out)
            self._lost[source.key] = covered_share(footprint, held_out) if is_cut else 1.0
            for other_split in sorted({str(scenes[other].split) for other in others}):
                self._search.findings.choose(
                    f"samples of {split} that lie on the ground of {other_split} are dropped "
                    "(--duplicates keep keeps them)"
                )

    def marked(self, source: Source) -> Source:
        keeper = self._keepers.get(source.key)
        if keeper:
            return source._replace(duplicate_of=keeper)
        ground = self._ground.get(source.key)
        if not ground:
            return source
        if source.ground:
            ground = ground._replace(anchor=source.ground.anchor)
        return source._replace(ground=ground)

    def check_splits_remain(self, sources: Table[Source]) -> None:
        images = Counter[str]()
        lost: dict[str, float] = {}
        examples: dict[str, str] = {}
        for source in sources.values():
            split = self._sides.declared_split(source)
            if not split:
                continue
            images[split] += 1
            share = self._lost.get(source.key, 0.0)
            keeper = sources.get(source.duplicate_of) if source.duplicate_of else None
            if keeper and self._sides.declared_split(keeper) != split:
                share = 1.0
            if share:
                lost[split] = lost.get(split, 0.0) + share
                examples.setdefault(split, source.origin)
        for split in sorted(lost):
            if lost[split] > _MOST_LOST * images[split]:
                raise PipelineError(
                    f"nearly all of the split `{split}` of {self._search.inputs.images.where} has the files "
                    f"or the ground of another split, as {examples[split]} has, so scores would be too good",
                    "if that is meant, keep it with --duplicates keep",
                )
