"""Gives each source its split and its class."""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from cropctl.config.key_types import check_split_name
from cropctl.config.keys import Config
from cropctl.core.findings import Findings
from cropctl.core.table import Table
from cropctl.errors import InputError, ParameterError, PipelineError
from cropctl.sources.classes import ImageClasses
from cropctl.sources.inputs import Inputs
from cropctl.sources.job import THINNED_SPLIT
from cropctl.sources.picture_files import NamedErrors
from cropctl.sources.source import Source
from cropctl.sources.splits.folders import has_split_folder
from cropctl.sources.splits.shares import fill_empty_splits, group_of, split_of

if TYPE_CHECKING:
    from cropctl.sources.splits.given import GivenSplits

_NO_CLASS = -1


def may_declare_splits(config: Config, inputs: Inputs, are_loose_files: bool) -> bool:
    """False if there is no need to look for the dataset's splits, which takes passes over all the sources."""
    if config.output.split == "given":
        return True
    if not config.keeps_declared_splits:
        return False
    if inputs.images.is_cropctl_output:  # without shares or a table, each sample just keeps its split
        return bool(config.output.shares or inputs.table)
    if inputs.labels or inputs.table or inputs.split_lists.image_sets or not are_loose_files:
        return True
    return has_split_folder(inputs.images)


class Grouper:
    """Surveys the sources as it is made, and then gets each one `grouped`."""

    def __init__(
        self,
        config: Config,
        sources: Table[Source],
        given: "GivenSplits | None",
        classes: ImageClasses | None,
    ) -> None:
        self._config, self._output, self._given, self._classes = config, config.output, given, classes
        self._dealt = self._stratified(sources) if config.output.stratify else {}
        self.has_rules = bool(config.output.split or given or classes or config.input.ignore)
        self.splits_seen: set[str | None] = set()

    def fill_empty_splits(self, sources: Table[Source], findings: Findings) -> None:
        """Gives a group to each split that the shares have left empty by chance."""
        if self._output.region or not self._output.shares:
            return
        drawn = (source for source in sources.values() if not self._given or self._given.is_divided(source))
        moved = fill_empty_splits(drawn, self._output, self._config.seed, self._dealt)
        for group, split in moved.items():
            findings.choose(f"the draw left `{split}` empty, so it takes {group or '.'}")
        self._dealt.update(moved)

    def _stratified(self, sources: Table[Source]) -> dict[str, str]:
        from cropctl.sources.splits.stratified import stratified

        groups = defaultdict[str, Counter[int]](Counter)
        for source in sources.values():
            if self._given and not self._given.is_divided(source):
                continue
            with suppress(InputError):  # it fails when it is grouped
                class_id = self._class_of(source, "")
                counts = groups[group_of(source, self._output.split_by)]
                counts[_NO_CLASS if class_id is None else class_id] += not source.duplicate_of
        if groups and all(counts.keys() == {_NO_CLASS} for counts in groups.values()):
            raise PipelineError(
                "`stratify` needs a class for each image",
                "give them with `input.classes` (--classes), or as `input.table.class` (--class-column)",
            )
        makeups = {name: tuple(sorted((+counts).items())) for name, counts in groups.items()}
        return stratified(makeups, self._output.shares, self._config.seed)

    def grouped(self, source: Source, name_of: Callable[[Source], str]) -> Source:
        """Returns the source with its split and class. Raises an `InputError` if it cannot have them."""
        shown = name_of(source)
        split = self._split_of(source, shown)
        if self._given and not self._given.splits_of(source):
            return source
        return source._replace(split=split, class_id=self._class_of(source, shown))

    def _class_of(self, source: Source, shown: str) -> int | None:
        if self._classes:
            return self._classes.id_of(source, shown)
        return None if self._config.input.ignores("classes") else source.class_id

    def _split_of(self, source: Source, shown: str) -> str | None:
        output = self._output
        if self._given:
            declared = self._given.split_of(source, shown)
            if declared not in self._given.divided:
                return declared
        if output.region:  # each sample has its own
            return None
        if output.shares:
            with NamedErrors(shown):
                group = group_of(source, output.split_by)
            return self._dealt.get(group) or split_of(group, output.shares, self._config.seed)
        if not output.split:
            return None if self._config.input.ignores("splits") else source.split
        folder, slash, _ = source.origin.partition("/")
        if not slash:
            raise InputError(f"{shown} is in no split's folder", "move it into one, such as train/")
        try:
            return check_split_name(folder)
        except ParameterError as error:
            raise InputError.from_error(error, prefix=f"{shown}: ") from None

    def check_class_spellings(self, where: str) -> None:
        """Only for a table, whose cells are typed one by one. A class's folder is named once."""
        if self._classes and not self._classes.are_listed and self._config.input.table:
            from cropctl.labels.similar_classes import stop_at_similar_classes

            stop_at_similar_classes(self._classes.names, where)

    def check_splits(self) -> None:
        """Checks the splits that came out, once every source is grouped."""
        output = self._output
        if output.split == "folders" and "images" in self.splits_seen:
            raise PipelineError(
                "`split: folders` takes the first folders for splits, and one is `images`",
                "give that folder as the images, or set `split: given`",
            )
        splits = sorted(dict(output.shares) or filter(None, self.splits_seen))
        if output.keep_empty < 1 and splits and THINNED_SPLIT not in splits:
            raise PipelineError(
                f"`keep_empty` thins the split `{THINNED_SPLIT}` only, but the splits are "
                f"{', '.join(splits)}",
                f"name one `{THINNED_SPLIT}`, or leave `keep_empty` out",
            )
