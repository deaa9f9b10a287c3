"""Ties together the images that one split must hold: copies, parts of one whole, and overlapping scenes.

Where splits are drawn, tied images become one group. Where they are declared, `leaks` settles them.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from cropctl.core.names import stem_of
from cropctl.core.table import Table
from cropctl.errors import InputError, PipelineError
from cropctl.sources.search import Search
from cropctl.sources.source import Source
from cropctl.sources.splits.copies import find_copies, is_blank
from cropctl.sources.splits.footprints import SharedGround
from cropctl.sources.splits.leaks import Leaks
from cropctl.sources.splits.names import wholes_of
from cropctl.sources.splits.scenes import PlacedScene, read_scenes, scene_name
from cropctl.sources.splits.shares import group_of, usable_groups
from cropctl.sources.splits.sides import Sides

if TYPE_CHECKING:
    from cropctl.sources.splits.overlaps import Overlaps

_COPIES = "files with the same bytes"
_GROUND = "scenes that overlap"


def tie_images(search: Search, sources: Table[Source], sides: Sides) -> None:
    """Sets `tied_to`, `ground` and `duplicate_of` in `sources`."""
    config = search.config
    ties_drawn = bool(config.output.shares) and config.output.split_by != "source"
    stops_leaks = sides.are_declared and config.input.duplicates != "keep"
    if not (ties_drawn or stops_leaks):
        return

    scenes = read_scenes(search, sources, sides)
    overlaps = None
    if len(scenes) > 1:
        from cropctl.sources.splits.overlaps import find_overlaps  # it brings Shapely

        overlaps = find_overlaps(scenes)

    ties, leaks = _Ties(search, sides), Leaks(search, sides)
    if ties_drawn:
        if overlaps:
            ties.join_by_ground(scenes, overlaps)
        ties.join_by_name(sources, scenes)
    for copies in find_copies(sources, search.inputs.roots["images"], search.advance):
        if ties_drawn:
            ties.join_copies(copies)
        if stops_leaks:
            leaks.add_copies(copies)
    if stops_leaks and overlaps:
        leaks.add_ground(scenes, overlaps)

    if ties.kinds or leaks:
        changed = Table[Source]()  # a table cannot be added to while it is gone through
        for source in sources.values():
            marked = leaks.marked(ties.marked(source))
            if marked is not source:
                changed[source.key] = marked
        for key, source in changed.items():
            sources[key] = source
    if stops_leaks and (leaks or config.input.duplicates == "drop"):
        leaks.check_splits_remain(sources)
    if ties.kinds:
        ties.check_enough_groups(sources)
        ties.note_choices()


class _Ties:
    """Joins the groups that `split_by` gives.

    A joined group is drawn by the first of its names, so an image with no tie is drawn as it would be alone.
    """

    def __init__(self, search: Search, sides: Sides) -> None:
        self._search, self._sides, self._output = search, sides, search.config.output
        self._lower = Table[str]()  # by group: a group that it has joined, and whose name sorts before it
        self._has_parts = Table[bool]()  # by group: whether its name shows it to be a part of something
        self._ground: dict[str, SharedGround] = {}  # by scene
        self._widest: Sequence[PlacedScene] = ()  # the largest pile of overlapping scenes
        self.kinds: dict[str, tuple[str, str]] = {}  # the kinds of tie that were made, each with an example

    def join_by_ground(self, scenes: Sequence[PlacedScene], overlaps: "Overlaps") -> None:
        for positions in overlaps.connected:
            anchor, *others = [scenes[position] for position in positions]
            self._widest = max(self._widest, [anchor, *others], key=len)
            for scene in others:
                self._join(anchor.source, scene.source, _GROUND)
                if self._output.region:
                    self._ground[scene_name(scene.source)] = SharedGround(scene.footprint, anchor.footprint)

    def join_by_name(self, sources: Table[Source], scenes: Sequence[PlacedScene]) -> None:
        """A name is only a hint, so it gives way to the user's own groups, and to squares on the ground."""
        if self._output.split_by not in (None, "duplicates") and not self._output.region:
            return
        placed = set()
        if self._output.region:
            placed = {scene_name(scene.source) for scene in scenes}
        first_of = Table[Source]()
        for source, whole in wholes_of(sources):
            if not self._sides.is_drawn(source) or scene_name(source) in placed:
                continue
            self._has_parts[stem_of(source.origin)] = True
            name = f"{whole.kind}\0{whole.name}"
            first = first_of.get(name)
            if first:
                self._join(first, source, f"the files of one {whole.kind}")
            else:
                first_of[name] = source

    def join_copies(self, copies: Sequence[Source]) -> None:
        drawn = [copy for copy in copies if self._sides.is_drawn(copy)]
        if len(drawn) < 2:
            return
        # Through a black slice or a white tile, every volume or slide would be tied to every other.
        if any(map(self._is_part, drawn)) and is_blank(drawn[0], self._search.inputs.roots["images"]):
            return
        for copy in drawn[1:]:
            self._join(drawn[0], copy, _COPIES)

    def _is_part(self, source: Source) -> bool:
        image = stem_of(source.origin)
        return bool(source.record or self._has_parts.get(image)) or self._group_of(source) != image

    def _group_of(self, source: Source) -> str | None:
        try:
            return group_of(source, self._output.split_by)
        except InputError:
            return None  # it fails when it is grouped

    def _join(self, first: Source, second: Source, kind: str) -> None:
        first_group, second_group = self._group_of(first), self._group_of(second)
        if first_group is None or second_group is None:
            return
        low, high = sorted((self._lowest(first_group), self._lowest(second_group)))
        if low != high:
            self._lower[high] = low
            self.kinds.setdefault(kind, (first.origin, second.origin))

    def _lowest(self, group: str) -> str:
        way = [group]
        while (lower := self._lower.get(way[-1])) is not None:
            way.append(lower)
        for passed in way[:-2]:  # so that a long chain is followed only once
            self._lower[passed] = way[-1]
        return way[-1]

    def marked(self, source: Source) -> Source:
        group = self._group_of(source)
        if group is None or not self._sides.is_drawn(source):
            return source
        lowest, ground = self._lowest(group), self._ground.get(scene_name(source))
        if lowest == group and not ground:
            return source
        return source._replace(tied_to=lowest, ground=ground)

    def note_choices(self) -> None:
        for kind in self.kinds:
            if self._output.region:
                self._search.findings.choose(f"{kind} share the squares of `region`")
            else:
                self._search.findings.choose(f"{kind} stay in one split (--split-by source draws each alone)")

    def check_enough_groups(self, sources: Table[Source]) -> None:
        """Stops if it is the ties that leave a split with no group."""
        needed = len(self._output.shares)
        if self._output.region:
            return
        groups = self._some_groups(sources.values(), needed)
        untied = (source._replace(tied_to=None) for source in sources.values())
        if len(groups) == needed or len(self._some_groups(untied, needed)) < needed:
            return
        reasons = ", and ".join(f"{kind}, such as {a} and {b}" for kind, (a, b) in self.kinds.items())
        ways = ["add other images"]
        if self._widest:
            from cropctl.sources.splits.overlaps import region_for

            side = region_for(self._widest, self._search.config.steps)
            if side and not self._output.stratify:
                ways = [f"split the ground into squares with --split-by region={side}"]
        ways.append("let them lie in different splits with --split-by source")
        raise PipelineError(
            f"the {needed} splits need as many groups of images, but {self._search.inputs.images.where} "
            f"gives only {len(groups)}, since one split must hold {reasons}",
            f"{', or '.join(ways)}",
        )

    def _some_groups(self, sources: Iterable[Source], most: int) -> set[str]:
        groups = set()
        for group in usable_groups(filter(self._sides.is_drawn, sources), self._output):
            groups.add(group)
            if len(groups) == most:
                break
        return groups
