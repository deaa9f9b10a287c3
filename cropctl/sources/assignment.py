"""`Assigner`: gives each source the split and the class that its samples get."""

from collections import Counter, defaultdict
from collections.abc import Callable

from cropctl.core.table import Table
from cropctl.errors import InputError, PipelineError
from cropctl.sources.classes import ImageClasses
from cropctl.sources.job import THINNED_SPLIT
from cropctl.sources.picture_files import NamedErrors
from cropctl.sources.search import Search
from cropctl.sources.source import Source
from cropctl.sources.splits.declared import DeclaredSplits
from cropctl.sources.splits.shares import draw_split, fill_empty_splits, group_of, stratified

_NO_CLASS = -1


class Assigner:
    """Surveys the sources as it is made, where one group's split depends on the others.

    `name_of` says what errors call a source.
    """

    def __init__(
        self,
        search: Search,
        sources: Table[Source],
        splits: DeclaredSplits,
        classes: ImageClasses | None,
        name_of: Callable[[Source], str],
    ) -> None:
        config = search.config
        self._config = config
        self._output = config.output
        self._splits = splits
        self._classes = classes
        self._name_of = name_of
        # If this is false, each source has its split and its class already.
        self.has_rules = bool(config.output.split or splits.are_found or classes or config.input.ignore)
        self.splits_seen: set[str | None] = set()  # add the split of each source that is written

        self._dealt: dict[str, str] = {}  # by group: the splits that are not those of the plain draw
        if config.output.stratify:
            self._dealt = self._stratified(sources)
        if config.output.shares and not config.output.region:
            moved = fill_empty_splits(splits.drawn(sources), config.output, config.seed, self._dealt)
            for group, split in moved.items():
                search.findings.choose(f"the draw left `{split}` empty, so it takes {group or '.'}")
            self._dealt.update(moved)

    def _stratified(self, sources: Table[Source]) -> dict[str, str]:
        counts_by_group = defaultdict[str, Counter[int]](Counter)
        for source in self._splits.drawn(sources):
            try:
                class_id = self._class_of(source, shown="")
                group = group_of(source, self._output.split_by)
            except InputError:
                continue  # it fails when it is assigned
            if class_id is None:
                class_id = _NO_CLASS
            # A group of dropped copies still needs a split.
            counts_by_group[group][class_id] += 0 if source.duplicate_of else 1

        if counts_by_group and all(counts.keys() == {_NO_CLASS} for counts in counts_by_group.values()):
            raise PipelineError(
                "`stratify` needs a class for each image",
                "give them with `input.classes` (--classes), or as `input.table.class` (--class-column)",
            )
        makeups = {}
        for group, counts in counts_by_group.items():
            makeups[group] = tuple((class_id, count) for class_id, count in sorted(counts.items()) if count)
        return stratified(makeups, self._output.shares, self._config.seed)

    def assign(self, source: Source) -> Source:
        """Returns the source with its split and class. Raises an `InputError` if it cannot have them."""
        shown = self._name_of(source)
        split = self._splits.checked_split_of(source, shown)
        if split is None and self._splits.are_found:
            return source  # it is in none of the dataset's splits, and will be left out
        if self._splits.is_drawn(source):
            split = self._drawn_split(source, shown)
        return source._replace(split=split, class_id=self._class_of(source, shown))

    def _drawn_split(self, source: Source, shown: str) -> str | None:
        output = self._output
        if output.region:
            return None  # each sample has its own
        with NamedErrors(shown):
            group = group_of(source, output.split_by)
        return self._dealt.get(group) or draw_split(group, output.shares, self._config.seed)

    def _class_of(self, source: Source, shown: str) -> int | None:
        if self._classes:
            return self._classes.id_of(source, shown)
        if self._config.input.ignores("classes"):
            return None
        return source.class_id

    def check_splits(self) -> None:
        """Checks the splits that came out, once every source has been assigned."""
        output = self._output
        if output.split == "folders" and "images" in self.splits_seen:
            raise PipelineError(
                "`split: folders` takes the first folders for splits, and one is `images`",
                "give that folder as the images, or set `split: given`",
            )
        if output.shares:
            splits = sorted(split for split, _ in output.shares)
        else:
            splits = sorted(split for split in self.splits_seen if split)
        if output.keep_empty < 1 and splits and THINNED_SPLIT not in splits:
            raise PipelineError(
                f"`keep_empty` applies only to the split `{THINNED_SPLIT}`, but the splits are "
                f"{', '.join(splits)}",
                f"name one `{THINNED_SPLIT}`, or leave `keep_empty` out",
            )
