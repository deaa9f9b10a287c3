"""Gives each image its class: from its folder, a pattern in its path, or its row of a table."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from cropctl.config.keys import Config
from cropctl.config.tables import ClassPattern
from cropctl.core.names import normalised
from cropctl.core.table import Table
from cropctl.errors import InputError, PipelineError, suggest
from cropctl.sources.source import Source

if TYPE_CHECKING:
    from cropctl.sources.splits.given import GivenSplits


class ClassRule(ABC):
    """One place where an image's class is written."""

    called = "class"  # in messages

    @abstractmethod
    def name_in(self, source: Source) -> str | None: ...

    @abstractmethod
    def fault_without(self, shown: str) -> str | None:
        """The error for an image that has no class, or None if it may go without."""

    @abstractmethod
    def fault_if_none_has(self) -> str: ...

    def in_id_order(self, names: Collection[str]) -> list[str]:
        """Whole numbers sort as numbers, so that the labels 0 to 10 keep their ids."""
        are_numbers = all(re.fullmatch(r"-?[0-9]{1,18}", name) for name in names)
        return sorted(names, key=lambda name: (int(name) if are_numbers else 0, name))


class _ByFolder(ClassRule):
    called = "class folder"

    def __init__(self, config: Config, sources: Table[Source], given: "GivenSplits | None") -> None:
        inherits_split_folders = all(s.origin.split("/")[:-1][:1] == [s.split] for s in sources.values())
        self._depth = int(config.output.split == "folders" or inherits_split_folders)  # of the class's folder
        self._given = given

    def name_in(self, source: Source) -> str | None:
        if self._given:
            return self._given.class_folder(source)
        return next(iter(source.origin.split("/")[self._depth : -1]), None)

    def fault_without(self, shown: str) -> str:
        return f"{shown} is in no class's folder; move it into one"

    def fault_if_none_has(self) -> str:
        layout = "SPLIT/CLASS/" if self._depth else "CLASS/"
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
    def __init__(self, named: Sequence[str]) -> None:
        self._named = named

    def name_in(self, source: Source) -> str | None:
        return source.row.class_name

    def fault_without(self, shown: str) -> None:
        return None  # a test set has none

    def fault_if_none_has(self) -> str:
        return "the table's column of classes is empty; fill it in, or name another"

    def in_id_order(self, names: Collection[str]) -> list[str]:
        return [*self._named, *super().in_id_order(set(names) - set(self._named))]


class ImageClasses:
    """The class names in id order, and each image's id. `named` are those that the input lists itself."""

    def __init__(
        self, rule: ClassRule, found: Collection[str], listed: Sequence[str], named: Sequence[str]
    ) -> None:
        self._rule, self.name_in, self.are_listed = rule, rule.name_in, bool(listed or named)
        if not (found or named):
            raise PipelineError(rule.fault_if_none_has())
        self.names = list(listed) or rule.in_id_order(found)
        self._ids = {name: number for number, name in enumerate(self.names)}
        alike = {normalised(name): number for name, number in self._ids.items()}
        self._ids = {name: alike[normalised(name)] for name in found if normalised(name) in alike} | self._ids
        numbers = {str(number): number for number in range(len(listed))}
        if isinstance(rule, _ByRow) and self._ids.keys().isdisjoint(found) and numbers.keys() >= set(found):
            self._ids = numbers  # the table has ids, and the list names them
        for name in sorted(set(found) - self._ids.keys()):
            raise PipelineError(
                f"the images have a {rule.called} `{name}`, which `input.classes` does not list; "
                f"add it, or {suggest(name, listed)}"
            )

    def id_of(self, source: Source, shown: str) -> int | None:
        if name := self._rule.name_in(source):
            return self._ids[name]
        if fault := self._rule.fault_without(shown):
            raise InputError(fault)
        return None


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
    wanted, table = config.input.classes, config.input.table
    # Where there are labels or a file of boxes, a list names the classes of those instead.
    listed = () if config.input.labels or config.box_source else config.input.class_names or ()
    if has_objects and listed:
        raise PipelineError(
            "`input.classes` cannot renumber the labels of an earlier run; give it to that run, or write "
            "`folders` for a class for each image"
        )
    rule: ClassRule
    if isinstance(wanted, ClassPattern):
        rule = _ByPattern(wanted.pattern, next(sources.values()).origin)
    elif named or (table and table.class_) or (has_rows and any(s.row.class_name for s in sources.values())):
        rule = _ByRow(named)
    elif wanted == "folders" or listed:
        rule = _ByFolder(config, sources, given)
    else:
        return None
    used = (source for source in sources.values() if not given or given.splits_of(source))
    return ImageClasses(rule, set(filter(None, map(rule.name_in, used))), listed, named)
