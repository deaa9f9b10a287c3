"""The class of each whole image: from its folder, from a pattern in its path, or from its row of a table."""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from cropctl import labels
from cropctl.config.key_types import ClassPattern
from cropctl.config.keys import Config
from cropctl.core.names import normalised
from cropctl.core.table import Table
from cropctl.core.vocabulary import is_missing_value, split_in
from cropctl.errors import InputError, PipelineError, suggest
from cropctl.sources.name_patterns import first_group
from cropctl.sources.source import Source
from cropctl.sources.split_folders import SplitFolders
from cropctl.sources.splits.declared import DeclaredSplits

_LARGEST_ID = 99_999  # a larger number is a code, such as a product's, and would make a huge list of names
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")

_SplitAndClass = tuple[str | None, str | None]


def find_classes(
    config: Config,
    sources: Table[Source],
    splits: DeclaredSplits,
    named_by_input: Sequence[str],
    has_stored_objects: bool,
    has_label_set: bool,
    has_rows: bool,
) -> "ImageClasses | None":
    """Returns None if the images have no classes, or keep those of an earlier run.

    `named_by_input` are the names of the classes in id order, if a table or a Parquet file has such a list.
    """
    if config.input.ignores("classes"):
        return None
    listed = config.input.class_names or ()
    if config.input.labels or has_label_set or config.box_source:
        listed = ()  # the list names the classes of the objects or the boxes instead
    if has_stored_objects and listed:
        raise PipelineError(
            "`input.classes` cannot renumber the labels of an earlier run",
            "give it to that run, or write `folders` for a class for each image",
        )

    has_class_column = named_by_input or (config.input.table and config.input.table.class_)
    rule: _ClassRule
    if isinstance(config.input.classes, ClassPattern):
        rule = _ByPattern(config.input.classes.pattern, example=next(sources.values()).origin)
    elif has_class_column or (has_rows and any(source.row.class_name for source in sources.values())):
        rule = _ByRow(named_by_input, listed)
    elif config.input.classes == "folders" or listed:
        rule = _ByFolder(config, splits.folders)
    else:
        return None
    return ImageClasses(rule, sources, splits, listed, named_by_input)


class ImageClasses:
    """The class names in id order, and each image's id. `listed` are the names in `input.classes`."""

    def __init__(
        self,
        rule: "_ClassRule",
        sources: Table[Source],
        splits: DeclaredSplits,
        listed: Sequence[str],
        named_by_input: Sequence[str],
    ) -> None:
        self._rule = rule
        self._splits = splits
        pairs = rule.survey(splits.included(sources), splits)
        found = {name for _, name in pairs if name}
        if not (found or named_by_input):
            raise rule.error_if_none_has()
        self._splits_with_classes = {split for split, name in pairs if name}
        all_splits = {split for split, _ in pairs if split}
        self.splits_without_classes = sorted(all_splits - self._splits_with_classes)

        self.names = list(listed) or rule.in_id_order(found)
        self._may_be_misspelt = not (listed or named_by_input or _are_numbers(found))
        self._ids = _ids_by_name(self.names, found)
        if isinstance(rule, _ByRow) and found.isdisjoint(self._ids):
            ids_as_names = {str(class_id): class_id for class_id in range(len(listed))}
            if found.issubset(ids_as_names):  # the table has ids, and the list names them
                self._ids = ids_as_names
        check_all_are_listed(found.difference(self._ids), listed, f"the images have a {rule.noun}")

    def name_of(self, source: Source) -> str | None:
        """Returns the source's class, as its path or its row spells it."""
        return self._rule.name_in(source)

    def id_of(self, source: Source, shown: str) -> int | None:
        """Raises an `InputError` if the source has no class, while others of its split have."""
        if name := self._rule.name_in(source):
            return self._ids[name]
        if self._splits.split_of(source) in self._splits_with_classes:
            raise self._rule.error_without_class(shown)
        return None  # a test set often has no classes at all

    def check_spellings(self, where: str) -> None:
        """Stops at two names that may be one class. Ask it of a table, whose cells are typed one by one."""
        if self._may_be_misspelt:
            from cropctl.labels.similar_classes import stop_at_similar_classes

            stop_at_similar_classes(self.names, where)


def _ids_by_name(names: Sequence[str], found: Iterable[str]) -> dict[str, int]:
    """Numbers the names. A found name that only stores its accents in another way gets the same id."""
    ids = {name: class_id for class_id, name in enumerate(names)}
    ids_by_normal_form = {normalised(name): class_id for name, class_id in ids.items()}
    for name in found:
        if name not in ids and normalised(name) in ids_by_normal_form:
            ids[name] = ids_by_normal_form[normalised(name)]
    return ids


def _are_numbers(names: Iterable[str]) -> bool:
    return all(map(_WHOLE_NUMBER.fullmatch, names))


# --- Class lists, for images and objects alike ---


def check_all_are_listed(names: Iterable[str], listed: Sequence[str], subject: str) -> None:
    """Stops at a class that `input.classes` lacks. `subject` starts the error: `a.csv has the class`."""
    unlisted = set(names).difference(listed)
    if unlisted:
        name = min(unlisted)
        raise PipelineError(
            f"{subject} `{name}`, which `input.classes` does not list", f"add it, or {suggest(name, listed)}"
        )


def catalog_of_mask_values(format: str, names: Sequence[str]) -> "labels.Catalog":
    """Returns the classes of objects that are traced from masks. `names` are those of 1, 2 and so on."""
    categories = tuple(labels.Category(name, value) for value, name in enumerate(names, 1))
    return labels.Catalog(format, categories, "segment")


# --- The places where a class is written ---


class _ClassRule(ABC):
    """One place where an image's class is written."""

    noun = "class"  # in messages

    def survey(self, sources: Iterable[Source], splits: DeclaredSplits) -> set[_SplitAndClass]:
        """Returns every pair of a split and a class that occurs. It is called once, before `name_in`."""
        return {(splits.split_of(source), self.name_in(source)) for source in sources}

    @abstractmethod
    def name_in(self, source: Source) -> str | None:
        """Returns the source's class, if it has one."""

    def in_id_order(self, names: Collection[str]) -> list[str]:
        """Orders the names. Whole numbers keep their values as ids if they can, or else sort as numbers."""
        if not (names and _are_numbers(names)):
            return sorted(names)
        by_number = {int(name): name for name in names}
        are_distinct = len(by_number) == len(names)
        if are_distinct and min(by_number) >= 0 and max(by_number) <= _LARGEST_ID:
            return [by_number.get(number, str(number)) for number in range(max(by_number) + 1)]
        return sorted(names, key=lambda name: (int(name), name))

    @abstractmethod
    def error_without_class(self, shown: str) -> InputError:
        """Returns the error for an image that has no class, while others of its split have."""

    @abstractmethod
    def error_if_none_has(self) -> PipelineError:
        """Returns the error for a set in which no image has a class."""


class _ByPattern(_ClassRule):
    """The class is the first group of a regular expression, in the image's relative path."""

    def __init__(self, pattern: str, example: str) -> None:
        self._pattern = re.compile(pattern)
        self._example = example

    def name_in(self, source: Source) -> str | None:
        return first_group(self._pattern, source.origin)

    def error_without_class(self, shown: str) -> InputError:
        return InputError(
            f"{shown} does not fit the classes' pattern `{self._pattern.pattern}`",
            "rename it, or correct that",
        )

    def error_if_none_has(self) -> PipelineError:
        return PipelineError(
            f"no image fits the classes' pattern `{self._pattern.pattern}`",
            f"it is sought in relative paths, such as {self._example}",
        )


class _ByRow(_ClassRule):
    """The class is a cell in the image's row of a table or a Parquet file."""

    def __init__(self, named_by_input: Sequence[str], listed: Sequence[str]) -> None:
        self._named_by_input = named_by_input
        self._known = {*named_by_input, *listed}

    def name_in(self, source: Source) -> str | None:
        name = source.row.class_name
        if name and is_missing_value(name) and name not in self._known:
            return None
        return name

    def in_id_order(self, names: Collection[str]) -> list[str]:
        if not self._named_by_input:
            return super().in_id_order(names)
        further_names = set(names).difference(self._named_by_input)
        return [*self._named_by_input, *sorted(further_names)]

    def error_without_class(self, shown: str) -> InputError:
        return InputError(
            f"{shown} has no class, while others of its split have",
            "fill in its cell or remove its row, or if a word such as NA is a class, list the classes as "
            "`input.classes` (--classes)",
        )

    def error_if_none_has(self) -> PipelineError:
        return PipelineError(
            "the table's column of classes is empty", "fill it in, or read no classes with --ignore classes"
        )


class _ImageFolder(NamedTuple):
    """A folder that holds images of one split, with its path cut in two at that split's folder."""

    path: str
    split: str | None
    above: list[str]
    below: list[str]  # all of the path, if it has no folder for the split


class _ByFolder(_ClassRule):
    """The class is one of the folders in the image's path, as in `pets/train/CLASS/1.jpg`."""

    noun = "class folder"

    def __init__(self, config: Config, split_folders: SplitFolders | None) -> None:
        self._first_is_split = config.output.split == "folders"
        self._ignores_splits = config.input.ignores("splits")
        self._listed = config.input.class_names or ()
        self._split_folders = split_folders
        self._classes: dict[str, str] = {}  # by the folder that holds the images
        self._has_splits = False

    def survey(self, sources: Iterable[Source], splits: DeclaredSplits) -> set[_SplitAndClass]:
        places = set()
        for source in sources:
            places.add((source.origin.rpartition("/")[0], splits.split_of(source), source.split))
        # The folder of an earlier run's split is no class, even where that split is not kept.
        paths_and_splits = {(path, split or earlier_split) for path, split, earlier_split in places}
        self._has_splits = any(split for _, split in paths_and_splits)
        if not self._split_folders:
            guessed = SplitFolders.among(f"{path}/" for path, _ in paths_and_splits)
            if guessed.are_several:
                self._split_folders = guessed

        folders = [self._cut_at_split(path, split) for path, split in paths_and_splits]
        _drop_repeated_splits(folders)
        _drop_shared_folders(folders, self._listed)
        # Sorted by folder and class, so that the result never depends on the order of a set.
        self._classes = dict(sorted(self._classes_of(folders)))
        return {(split, self._classes.get(path)) for path, split, _ in places}

    def _cut_at_split(self, path: str, split: str | None) -> _ImageFolder:
        parts = path.split("/") if path else []
        if self._first_is_split:
            return _ImageFolder(path, split, [], parts[1:])
        if self._split_folders:
            split = self._split_folders.split_of(f"{path}/") or split
            above, below = self._split_folders.around("/".join([*parts, "image"]), split or "")
            return _ImageFolder(path, split, above, below[:-1])
        if parts and parts[0] == split:
            return _ImageFolder(path, split, [], parts[1:])
        return _ImageFolder(path, split, [], parts)

    def _classes_of(self, folders: Sequence[_ImageFolder]) -> list[tuple[str, str]]:
        """Returns the path and the class of each folder that has a class."""
        if any(folder.below for folder in folders):
            return [(folder.path, folder.below[0]) for folder in folders if folder.below]
        if any(folder.above for folder in folders):
            return [(folder.path, folder.above[-1]) for folder in folders if folder.above]
        if self._ignores_splits and not self._first_is_split:
            # Folders such as `train` and `test_tube` are then the classes.
            return [(folder.path, folder.path.rpartition("/")[2]) for folder in folders if folder.path]
        return []

    def name_in(self, source: Source) -> str | None:
        return self._classes.get(source.origin.rpartition("/")[0])

    def in_id_order(self, names: Collection[str]) -> list[str]:
        return sorted(names)  # as torchvision's ImageFolder has them

    def error_without_class(self, shown: str) -> InputError:
        return InputError(f"{shown} is in no class's folder", "move it into one")

    def error_if_none_has(self) -> PipelineError:
        layout = "SPLIT/CLASS/" if self._has_splits else "CLASS/"
        return PipelineError(f"`input.classes` needs the images in folders, as {layout}1.jpg; none is")


def _drop_repeated_splits(folders: Iterable[_ImageFolder]) -> None:
    """Shortens `below` where an unpacked archive repeats its name, as in `seg_train/seg_train/CLASS`."""
    paths_by_split = defaultdict(list)
    for folder in folders:
        if folder.split and folder.below:
            paths_by_split[folder.split].append(folder.below)
    for split, paths in paths_by_split.items():
        first_folders = {parts[0] for parts in paths}
        if len(first_folders) > 1:
            continue
        repeated = split_in(first_folders.pop())
        if repeated and split.startswith(repeated[0]):
            for parts in paths:
                del parts[0]


def _drop_shared_folders(folders: Sequence[_ImageFolder], listed: Collection[str]) -> None:
    """Shortens `below` by any folder that holds all the images in further folders, and so is no class."""
    while True:
        paths = [folder.below for folder in folders if folder.below]
        first_folders = {parts[0] for parts in paths}
        if len(first_folders) != 1 or not first_folders.isdisjoint(listed):
            return
        second_folders = {parts[1] for parts in paths if len(parts) > 1}
        holds_images_itself = any(len(parts) == 1 for parts in paths)
        if holds_images_itself and len(second_folders) < 2:
            return
        for parts in paths:
            del parts[0]
