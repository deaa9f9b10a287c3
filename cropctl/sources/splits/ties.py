"""Ties together the images that one split must hold: copies, parts of one whole, and overlapping scenes.

Where splits are drawn, tied images become one group. Where they are declared, the training side gives way.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cropctl.core.names import stem_of
from cropctl.core.table import Table
from cropctl.errors import InputError, PipelineError
from cropctl.sources.search import Search
from cropctl.sources.source import Source
from cropctl.sources.splits.copies import find_copies, is_blank
from cropctl.sources.splits.declared import DeclaredSplits, precedence
from cropctl.sources.splits.footprints import PlacedScene, SharedGround, find_placed_scenes, scene_name
from cropctl.sources.splits.shares import JoinedGroups, count_groups, group_of
from cropctl.sources.splits.wholes import wholes_of

if TYPE_CHECKING:
    from cropctl.sources.splits.overlaps import Overlaps

_MOST_LOST = 0.9  # of a split. Past this, the dataset's author has meant the splits to be alike, or has erred


def tie_images(search: Search, sources: Table[Source], splits: DeclaredSplits) -> None:
    """Sets `tied_to`, `ground` and `duplicate_of` in `sources`."""
    config = search.config
    ties_drawn_images = bool(config.output.shares) and config.output.split_by != "source"
    stops_leaks = splits.may_leak and config.input.duplicates != "keep"
    if not (ties_drawn_images or stops_leaks):
        return

    scenes = find_placed_scenes(search, sources, splits)
    overlaps = None
    if len(scenes) > 1:
        from cropctl.sources.splits.overlaps import find_overlaps  # it brings Shapely

        overlaps = find_overlaps(scenes)

    ties = _Ties(search, splits)
    leaks = _Leaks(search, splits)
    if ties_drawn_images:
        if overlaps:
            ties.join_by_ground(scenes, overlaps)
        ties.join_by_name(sources, scenes)
    for copies in find_copies(sources, search.inputs.roots["images"], search.advance):
        if ties_drawn_images:
            ties.join_copies(copies)
        if stops_leaks:
            leaks.add_copies(copies)
    if stops_leaks and overlaps:
        leaks.add_ground(scenes, overlaps)

    if ties or leaks:
        _mark_sources(sources, ties, leaks)
    if stops_leaks and (leaks or config.input.duplicates == "drop"):
        leaks.check_splits_remain(sources)
    if ties:
        ties.check_enough_groups(sources)
        ties.note_choices()


def _mark_sources(sources: Table[Source], ties: "_Ties", leaks: "_Leaks") -> None:
    changed = Table[Source]()  # a table cannot be added to while it is gone through
    for source in sources.values():
        marked = leaks.marked(ties.marked(source))
        if marked is not source:
            changed[source.key] = marked
    for key, source in changed.items():
        sources[key] = source


class _Ties:
    """Joins the groups that `split_by` gives. It is true once it has joined any.

    A joined group is drawn by the first of its names, so an image with no tie is drawn as it would be alone.
    """

    def __init__(self, search: Search, splits: DeclaredSplits) -> None:
        self._search = search
        self._splits = splits
        self._output = search.config.output
        self._groups = JoinedGroups()
        self._examples: dict[str, str] = {}  # two images, for each kind of tie that was made
        self._is_named_as_part = Table[bool]()  # by the image's stem
        self._ground: dict[str, SharedGround] = {}  # by scene
        self._largest_pile: Sequence[PlacedScene] = ()  # of overlapping scenes

    def __bool__(self) -> bool:
        return bool(self._examples)

    def join_by_ground(self, scenes: Sequence[PlacedScene], overlaps: "Overlaps") -> None:
        for positions in overlaps.connected:
            pile = [scenes[position] for position in positions]
            if len(pile) > len(self._largest_pile):
                self._largest_pile = pile
            anchor, *others = pile
            for scene in others:
                self._join(anchor.source, scene.source, "scenes that overlap")
                if self._output.region:
                    self._ground[scene_name(scene.source)] = SharedGround(scene.footprint, anchor.footprint)

    def join_by_name(self, sources: Table[Source], scenes: Sequence[PlacedScene]) -> None:
        """Joins the parts of each whole.

        A name is only a hint, so it gives way to the user's own groups, and to squares on the ground.
        """
        placed_scenes = set()
        if self._output.region:
            placed_scenes = {scene_name(scene.source) for scene in scenes}
        elif self._output.split_by not in (None, "duplicates"):
            return
        first_parts = Table[Source]()  # by the whole
        for source, whole in wholes_of(sources):
            if not self._splits.is_drawn(source) or scene_name(source) in placed_scenes:
                continue
            self._is_named_as_part[stem_of(source.origin)] = True
            name = f"{whole.kind}\0{whole.name}"
            first_part = first_parts.get(name)
            if first_part:
                self._join(first_part, source, f"the files of one {whole.kind}")
            else:
                first_parts[name] = source

    def join_copies(self, copies: Sequence[Source]) -> None:
        drawn = [copy for copy in copies if self._splits.is_drawn(copy)]
        if len(drawn) < 2:
            return
        # Through a black slice or a white tile, every volume or slide would be tied to every other.
        if any(map(self._is_part, drawn)) and is_blank(drawn[0], self._search.inputs.roots["images"]):
            return
        for copy in drawn[1:]:
            self._join(drawn[0], copy, "files with the same bytes")

    def _is_part(self, source: Source) -> bool:
        """True if the source is a part of something: by its receipt, by its name, or by the user's groups."""
        image = stem_of(source.origin)
        if source.record or self._is_named_as_part.get(image):
            return True
        return self._group_of(source) != image

    def _group_of(self, source: Source) -> str | None:
        try:
            return group_of(source, self._output.split_by)
        except InputError:
            return None  # it fails when it is assigned its split

    def _join(self, first: Source, second: Source, kind: str) -> None:
        first_group = self._group_of(first)
        second_group = self._group_of(second)
        if first_group is None or second_group is None:
            return
        was_apart = self._groups.join(first_group, second_group)
        if was_apart and kind not in self._examples:
            self._examples[kind] = f"{first.origin} and {second.origin}"

    def marked(self, source: Source) -> Source:
        """Returns the source with its `tied_to` and `ground`, or the very same source if it has no tie."""
        group = self._group_of(source)
        if group is None or not self._splits.is_drawn(source):
            return source
        joined_group = self._groups.name_of(group)
        ground = self._ground.get(scene_name(source))
        if joined_group == group and not ground:
            return source
        return source._replace(tied_to=joined_group, ground=ground)

    def note_choices(self) -> None:
        for kind in self._examples:
            if self._output.region:
                self._search.findings.choose(f"{kind} share the squares of `region`")
            else:
                self._search.findings.choose(f"{kind} stay in one split (--split-by source draws each alone)")

    def check_enough_groups(self, sources: Table[Source]) -> None:
        """Stops if it is the ties that leave a split with no group."""
        if self._output.region:
            return
        split_count = len(self._output.shares)
        group_count = count_groups(self._splits.drawn(sources), self._output)
        if group_count == split_count:
            return
        untied = (source._replace(tied_to=None) for source in self._splits.drawn(sources))
        if count_groups(untied, self._output) < split_count:
            return

        reasons = ", and ".join(f"{kind}, such as {images}" for kind, images in self._examples.items())
        remedy = "add other images"
        if side := self._useful_region():
            remedy = f"split the scenes into squares with --split-by region={side}"
        raise PipelineError(
            f"the {split_count} splits need as many groups of images, but {self._search.inputs.images.where} "
            f"gives only {group_count}, since one split must hold {reasons}",
            f"{remedy}, or let them lie in different splits with --split-by source",
        )

    def _useful_region(self) -> int | None:
        if not self._largest_pile or self._output.stratify:
            return None
        from cropctl.sources.splits.overlaps import region_for

        return region_for(self._largest_pile, self._search.config.steps)


class _Leaks:
    """What must be left out of the declared splits, since two of them share a file or some ground.

    It is true once there is any. Stored samples are left as an earlier run split them.
    """

    def __init__(self, search: Search, splits: DeclaredSplits) -> None:
        self._search = search
        self._split_of = splits.split_of
        self._keepers = Table[str]()  # by key: the key of the copy that is kept in its place
        self._ground: dict[str, SharedGround] = {}  # by key
        self._lost_shares: dict[str, float] = {}  # by key: how much of a scene is lost

    def __bool__(self) -> bool:
        return bool(self._keepers or self._ground)

    def add_copies(self, copies: Sequence[Source]) -> None:
        split_of = self._split_of
        copies = [copy for copy in copies if split_of(copy) and not (copy.record or copy.duplicate_of)]
        if len(set(map(split_of, copies))) < 2:
            return
        if is_blank(copies[0], self._search.inputs.roots["images"]):
            return
        keeper = min(copies, key=lambda copy: precedence(split_of(copy)))
        kept_split = split_of(keeper)
        for copy in copies:
            if split_of(copy) != kept_split:
                self._keepers[copy.key] = keeper.key
                self._search.findings.leave_out(f"images in {split_of(copy)} with a copy in {kept_split}")

    def add_ground(self, scenes: Sequence[PlacedScene], overlaps: "Overlaps") -> None:
        from cropctl.sources.splits.overlaps import covered_share

        is_cut = any(step.multiplies for step in self._search.config.steps)
        for position, other_positions in overlaps.held_out.items():
            scene = scenes[position]
            key = scene.source.key
            if scene.source.duplicate_of or self._keepers.get(key):
                continue
            others = [scenes[other] for other in sorted(other_positions)]
            held_out = tuple(dict.fromkeys(other.footprint for other in others))
            self._ground[key] = SharedGround(scene.footprint, held_out=held_out)
            self._lost_shares[key] = covered_share(scene.footprint, held_out) if is_cut else 1.0
            for other_split in {other.split for other in others}:
                self._search.findings.choose(
                    f"samples of {scene.split} that overlap the scenes of {other_split} are dropped "
                    "(--duplicates keep keeps them)"
                )

    def marked(self, source: Source) -> Source:
        """Returns the source with its `duplicate_of` or `ground`, or the very same source if it has none."""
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
        """Stops if nearly all of a split would be left out."""
        image_counts = Counter[str]()
        lost = defaultdict[str, float](float)  # in images
        examples: dict[str, str] = {}
        for source in sources.values():
            split = self._split_of(source)
            if not split:
                continue
            image_counts[split] += 1
            if lost_share := self._lost_share(source, split, sources):
                lost[split] += lost_share
                examples.setdefault(split, source.origin)
        for split in sorted(lost):
            if lost[split] > _MOST_LOST * image_counts[split]:
                raise PipelineError(
                    f"nearly all of the split `{split}` of {self._search.inputs.images.where} has the files "
                    f"or the ground of another split, as {examples[split]} has, so scores would be too good",
                    "if that is meant, keep it with --duplicates keep",
                )

    def _lost_share(self, source: Source, split: str, sources: Table[Source]) -> float:
        """Returns how much of a source is lost to other splits."""
        if source.duplicate_of:
            keeper = sources.get(source.duplicate_of)
            if keeper and self._split_of(keeper) != split:
                return 1.0
        return self._lost_shares.get(source.key, 0.0)
