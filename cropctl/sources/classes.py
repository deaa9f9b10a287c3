"""Gives each image its class: from its folder, a pattern in its path, or its row of a table."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING

from cropctl.config.key_types import ClassPattern
from cropctl.config.keys import Config
from cropctl.core.names import normalised
from cropctl.core.table import Table
from cropctl.core.vocabulary import is_missing_value
from cropctl.errors import InputError, PipelineError, suggest
from cropctl.sources.class_folders import class_folders
from cropctl.sources.source import Source

if TYPE_CHECKING:
    from cropctl.sources.splits.given import GivenSplits


SplitOf = Callable[[Source], str | None]

_LARGEST_ID = 99_999  # a larger number is a code, such as a product's, and would make a huge list of names


class ClassRule(ABC):
    """One place where an image's class is written."""

    called = "class"  # in messages

    @abstractmethod
    def name_in(self, source: Source) -> str | None: ...

    @abstractmethod
    def fault_without(self, shown: str) -> str:
        """The error for an image that has no class, while others of its split have."""

    @abstractmethod
    def fault_if_none_has(self) -> str: ...

    def survey(self, sources: Iterable[Source], split_of: SplitOf) -> set[tuple[str | None, str | None]]:
        """Returns every pair of a split and a class that occurs. It is called once, before `name_in`."""
        return {(split_of(source), self.name_in(source)) for source in sources}

    def in_id_order(self, names: Collection[str]) -> list[str]:
        """Whole numbers keep their values as ids if they can, and otherwise sort as numbers."""
        if not _are_numbers(names):
            return sorted(names)
        by_number = {int(name): name for name in names}
        if names and len(by_number) == len(names) and 0 <= min(by_number) <= max(by_number) <= _LARGEST_ID:
            return [by_number.get(number, str(number)) for number in range(max(by_number) + 1)]
        return sorted(names, key=lambda name: (int(name), name))


class _ByFolder(ClassRule):
    called = "class folder"

    def __init__(self, config: Config, given: "GivenSplits | None") -> None:
        self._config, self._split_folders = config, given.folders if given else None
        self._classes: dict[str, str] = {}  # by the folder that holds the images
        self._has_splits = False

    def survey(self, sources: Iterable[Source], split_of: SplitOf) -> set[tuple[str | None, str | None]]:
        folders = {(split_of(source), source.origin.rpartition("/")[0]) for source in sources}
        classes = class_folders(
            folders,
            self._split_folders,
            first_is_split=self._config.output.split == "folders",
            ignores_splits=self._config.input.ignores("splits"),
            listed=self._config.input.class_names or (),
        )
        # Sorted by folder and class, so that the result never depends on the order of a set.
        self._classes = dict(sorted((path, name) for (_, path), name in classes.items()))
        self._has_splits = any(split for split, _ in folders)
        return {(split, self._classes.get(path)) for split, path in folders}

    def name_in(self, source: Source) -> str | None:
        return self._classes.get(source.origin.rpartition("/")[0])

    def fault_without(self, shown: str) -> str:
        return f"{shown} is in no class's folder; move it into one"

    def fault_if_none_has(self) -> str:
        layout = "SPLIT/CLASS/" if self._has_splits else "CLASS/"
        return f"`input.classes` needs the images in folders, as {layout}1.jpg; none is"

    def in_id_order(self, names: Collection[str]) -> list[str]:
        return sorted(names)  # as torchvision's ImageFolder has them


class _ByPattern(ClassRule):
    def __init__(self, pattern: str, example: str) -> None:
        self._pattern, self._example = re.compile(pattern), example

    def name_in(self, source: Source) -> str | None:
        return first_group(self._pattern, source.origin)

    def fault_without(self, shown: str) -> str:
        return (
            f"{shown} does not fit the classes' pattern `{self._pattern.pattern}`; rename it, or correct that"
        )

    def fault_if_none_has(self) -> str:
        return (
            f"no image fits the classes' pattern `{self._pattern.pattern}`; it is sought in relative paths, "
            f"such as {self._example}"
        )


class _ByRow(ClassRule):
    def __init__(self, named: Sequence[str], listed: Sequence[str]) -> None:
        self._named, self._known = named, {*named, *listed}

    def name_in(self, source: Source) -> str | None:
        name = source.row.class_name
        if name and is_missing_value(name) and name not in self._known:
            return None
        return name

    def fault_without(self, shown: str) -> str:
        return (
            f"{shown} has no class, while others of its split have; fill in its cell or remove its row, or "
            "if a word such as NA is a class, list the classes as `input.classes` (--classes)"
        )

    def fault_if_none_has(self) -> str:
        return "the table's column of classes is empty; fill it in, or read no classes with --ignore classes"

    def in_id_order(self, names: Collection[str]) -> list[str]:
        if not self._named:
            return super().in_id_order(names)
        return [*self._named, *sorted(set(names) - set(self._named))]


class ImageClasses:
    """The class names in id order, and each image's id. `named` are those that the input lists itself."""

    def __init__(
        self,
        rule: ClassRule,
        sources: Iterable[Source],
        split_of: SplitOf,
        listed: Sequence[str],
        named: Sequence[str],
    ) -> None:
        self._rule, self._split_of, self.name_in = rule, split_of, rule.name_in
        pairs = rule.survey(sources, split_of)
        found = {name for _, name in pairs if name}
        if not (found or named):
            raise PipelineError(rule.fault_if_none_has())
        self._splits_with_classes = {split for split, name in pairs if name}
        self.splits_without = sorted({split for split, _ in pairs if split} - self._splits_with_classes)
        self.names = list(listed) or rule.in_id_order(found)
        self.are_listed = bool(listed or named) or _are_numbers(found)  # so none is a misspelling of another
        self._ids = {name: number for number, name in enumerate(self.names)}
        alike = {normalised(name): number for name, number in self._ids.items()}
        self._ids = {name: alike[normalised(name)] for name in found if normalised(name) in alike} | self._ids
        numbers = {str(number): number for number in range(len(listed))}
        if isinstance(rule, _ByRow) and self._ids.keys().isdisjoint(found) and numbers.keys() >= found:
            self._ids = numbers  # the table has ids, and the list names them
        for name in sorted(found - self._ids.keys()):
            raise PipelineError(
                f"the images have a {rule.called} `{name}`, which `input.classes` does not list",
                f"add it, or {suggest(name, listed)}",
            )

    def id_of(self, source: Source, shown: str) -> int | None:
        if name := self._rule.name_in(source):
            return self._ids[name]
        if self._split_of(source) in self._splits_with_classes:
            raise InputError(self._rule.fault_without(shown))
        return None  # a test set often has no classes at all


def _are_numbers(names: Iterable[str]) -> bool:
    return all(re.fullmatch(r"-?[0-9]{1,18}", name) for name in names)


def first_group(pattern: re.Pattern[str], path: str) -> str | None:
    return match[1] or None if (match := pattern.search(path)) else None


def find_classes(
    config: Config,
    sources: Table[Source],
    given: "GivenSplits | None",
    named: Sequence[str],
    has_objects: bool,
    has_rows: bool,
) -> ImageClasses | None:
    """Returns None if the images have no classes, or keep those of an earlier run."""
    if config.input.ignores("classes"):
        return None
    wanted, table = config.input.classes, config.input.table
    # Where there are labels or a file of boxes, a list names the classes of those instead.
    listed = () if config.input.labels or config.box_source else config.input.class_names or ()
    if has_objects and listed:
        raise PipelineError(
            "`input.classes` cannot renumber the labels of an earlier run",
            "give it to that run, or write `folders` for a class for each image",
        )
    rule: ClassRule
    if isinstance(wanted, ClassPattern):
        rule = _ByPattern(wanted.pattern, next(sources.values()).origin)
    elif named or (table and table.class_) or (has_rows and any(s.row.class_name for s in sources.values())):
        rule = _ByRow(named, listed)
    elif wanted == "folders" or listed:
        rule = _ByFolder(config, given)
    else:
        return None
    used = (source for source in sources.values() if not given or given.splits_of(source))
    return ImageClasses(rule, used, _split_before_shares(config, given), listed, named)


def _split_before_shares(config: Config, given: "GivenSplits | None") -> SplitOf:
    if given:
        return lambda source: next(iter(given.splits_of(source)), None)
    if config.output.split == "folders":
        return lambda source: source.origin.rpartition("/")[0].partition("/")[0] or None
    return attrgetter("split")
