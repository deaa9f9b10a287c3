"""Gives the classes of detections their places in one class table, which starts as the tiles' own."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from cropctl.core.findings import Findings, WarningKind
from cropctl.errors import PipelineError
from cropctl.labels.catalog import MOST_CLASSES, Category, numbered_categories
from cropctl.labels.formats.tile_set import TileSet
from cropctl.labels.text import class_name, one_word

NEW_CLASSES = WarningKind(
    "new_classes",
    "detections have classes that the tiles' labels lack, which are added with new ids",
    "if they are other names for the same classes, spell them as the tiles do",
)
_MOST_NAMES_SHOWN = 20


class _Numbering(NamedTuple):
    """One thing that class ids could mean."""

    indices: Mapping[int, int]  # in the class table, by id
    description: str
    flags: str  # with which the user chooses this numbering


class DetectionClasses:
    """The class table of a merge. It grows as a reader looks classes up, by name or by id."""

    def __init__(
        self,
        tiles: TileSet,
        findings: Findings,
        *,
        listed: Sequence[str] | None,
        offset: int | None,
        by_position: bool,
    ) -> None:
        self.categories = list(tiles.catalog.categories) if tiles.catalog else []
        self.listed = listed  # the user's `classes`
        self._offset = offset  # the user's `class_offset`
        self._by_position = by_position  # whether the output knows a class by its index, and not by its id
        self._tiles = tiles
        self._findings = findings

    def indices_by_name(self, categories: Iterable[Category]) -> list[int]:
        """Finds classes by their names, and adds those that the table lacks."""
        by_word: dict[str, int] = {}
        by_name_and_id = {}  # COCO may have a name twice
        for index, category in enumerate(self.categories):
            by_word.setdefault(one_word(category.name), index)
            by_name_and_id[category.name, category.id] = index
        indices = []
        for category in categories:
            word = one_word(category.name)
            if word not in by_word:
                by_word[word] = self._add(category)
            indices.append(by_name_and_id.get((category.name, category.id), by_word[word]))
        return indices

    def _add(self, category: Category) -> int:
        if self._tiles.catalog:
            self._findings.warn(NEW_CLASSES, category.name)
            taken_ids = []
            for other in self.categories:
                taken_ids += [taken for taken in (other.id, other.source_id) if isinstance(taken, int)]
            category = replace(category, id=max(taken_ids, default=0) + 1)
        self.categories.append(category)
        return len(self.categories) - 1

    def indices_by_id(
        self, used: Mapping[int, str], *, starts: Sequence[int] = (), names: Sequence[str] = ()
    ) -> dict[int, int]:
        """Works out what class ids mean. `used` has each id, with a file and line that uses it.

        `starts` are the numbers from which the format may count its classes, if it counts them.
        `names` are those that came with the detections.
        """
        offset = self._offset or 0
        ids = {class_id - offset: where for class_id, where in used.items()}
        if self._offset is not None and starts:
            starts = (0,)
        names = self.listed or names
        if names:
            indices = self.indices_by_name(numbered_categories(map(class_name, names), first_id=0))
            numberings = _counted_from(starts, indices)
        elif self._tiles.catalog:
            numberings = self._numberings_of_tiles(starts, ids)
        else:
            numberings = [self._name_by_ids(ids)]
        chosen = self._only_fitting(numberings, ids)
        return {class_id: chosen.indices[class_id - offset] for class_id in used}

    def _numberings_of_tiles(self, starts: Sequence[int], ids: Mapping[int, str]) -> list[_Numbering]:
        """Returns the numberings that a model may have learned from the tiles' own labels."""
        tiles = self._tiles
        indices = range(len(self.categories))
        if tiles.has_file("data.yaml"):
            return _counted_from(starts, indices)

        classes_flag = f"--classes {shlex.quote(self._names_shown())}"
        counted = _counted_from(starts, indices, more_flags=f" {classes_flag}")
        by_coco_id = {}
        for index, category in enumerate(self.categories):
            if isinstance(category.id, int):
                by_coco_id[category.id] = index
        coco = _Numbering(by_coco_id, "ids of the tiles' COCO categories", "--class-offset 0")
        if tiles.has_file("annotations.json"):
            return [coco, *counted] if starts else [coco]
        if tiles.has_loose_files and len(indices) > 1 and ids:
            example = next(iter(ids.values()))
            raise PipelineError(
                f"{example} has a class id, but the label files in {tiles.where} have only names",
                f"give the model's classes in the order of their ids, as in {classes_flag}",
            )
        if tiles.catalog and tiles.catalog.format == "coco":
            return [coco, *counted]
        return counted

    def _name_by_ids(self, ids: Mapping[int, str]) -> _Numbering:
        """Makes a class table in which each class is named by its id, since nothing else names them."""
        kept = sorted(class_id for class_id in ids if 0 <= class_id < MOST_CLASSES)
        if self._by_position and kept:
            kept = list(range(kept[-1] + 1))
        self.categories = [Category(str(class_id), class_id) for class_id in kept]
        indices = {class_id: index for index, class_id in enumerate(kept)}
        return _Numbering(indices, f"ids from 0 to {MOST_CLASSES - 1:,}", flags="")

    def _only_fitting(self, numberings: Sequence[_Numbering], ids: Mapping[int, str]) -> _Numbering:
        fitting = [numbering for numbering in numberings if ids.keys() <= numbering.indices.keys()]
        if not fitting:
            raise self._unknown_id(numberings, ids)
        first, *others = fitting
        if self._offset is not None:  # with it, the user has chosen the first
            return first
        for other in others:
            for class_id, where in ids.items():
                if first.indices[class_id] != other.indices[class_id]:
                    raise PipelineError(
                        f"{where}: the class id {class_id} could be {self._describe(class_id, first)}, "
                        f"or {self._describe(class_id, other)}",
                        "say which it is",
                    )
        return first

    def _unknown_id(self, numberings: Sequence[_Numbering], ids: Mapping[int, str]) -> PipelineError:
        nearest = min(numberings, key=lambda numbering: len(ids.keys() - numbering.indices.keys()))
        class_id = min(ids.keys() - nearest.indices.keys())
        shown = str(class_id)
        if self._offset:
            shown = f"{class_id + self._offset} (less the offset, {class_id})"
        return PipelineError(
            f"{ids[class_id]}: the class id {shown} is not one of the {nearest.description}",
            "if the model counts from another number, give that as --class-offset, "
            "and if it has other classes, name them with --classes",
        )

    def _describe(self, class_id: int, numbering: _Numbering) -> str:
        name = self.categories[numbering.indices[class_id]].name
        return f"`{name}`, among {numbering.description} ({numbering.flags})"

    def _names_shown(self) -> str:
        names = [category.name for category in self.categories]
        if len(names) > _MOST_NAMES_SHOWN:
            names = [*names[:3], "..."]
        return ",".join(names)


def _counted_from(starts: Sequence[int], indices: Sequence[int], more_flags: str = "") -> list[_Numbering]:
    """Returns a numbering that counts these classes from each of the `starts`, or else from 0."""
    numberings = []
    for start in starts or (0,):
        description = f"classes {start} to {start + len(indices) - 1}"
        flags = f"--class-offset {start}{more_flags}"
        numberings.append(_Numbering(dict(enumerate(indices, start)), description, flags))
    return numberings
