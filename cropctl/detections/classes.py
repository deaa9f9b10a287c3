"""Gives the classes of detections their places in one class table, which starts as the tiles' own."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from cropctl.core.findings import Findings, WarningKind
from cropctl.detections.tiles import TileSet
from cropctl.errors import PipelineError
from cropctl.labels.catalog import Category
from cropctl.labels.reading.class_files import MOST_CLASSES
from cropctl.labels.text import class_name, one_word

NEW_CLASSES = WarningKind(
    "new_classes",
    "detections have classes that the tiles' labels lack, which are added with new ids",
    "if they are other names for the same classes, spell them as the tiles do",
)
_MOST_NAMES_SHOWN = 20


class _Numbering(NamedTuple):
    """One thing that class ids could mean."""

    places: Mapping[int, int]  # in the class table, by id
    meaning: str
    way: str  # how the user chooses it


class ClassTable:
    """`listed` and `offset` are the user's `classes` and `class_offset`.

    `by_position` says that the output knows a class by its place in the table, and not by its id.
    """

    def __init__(
        self, tiles: TileSet, listed: Sequence[str] | None, offset: int | None, by_position: bool
    ) -> None:
        self._tiles, self.listed, self._offset, self._by_position = tiles, listed, offset, by_position
        self.categories = list(tiles.catalog.categories) if tiles.catalog else []
        self.findings = Findings()

    def places_of(self, named: Iterable[Category]) -> list[int]:
        """Finds classes by their names, and adds those that the table lacks."""
        known = {one_word(c.name): i for i, c in reversed(list(enumerate(self.categories)))}
        exact = {(c.name, c.id): i for i, c in enumerate(self.categories)}  # COCO may have a name twice
        places = []
        for category in named:
            place = exact.get((category.name, category.id), known.get(one_word(category.name)))
            if place is None:
                place = known[one_word(category.name)] = self._add(category)
            places.append(place)
        return places

    def _add(self, category: Category) -> int:
        if self._tiles.catalog:
            self.findings.warn(NEW_CLASSES, category.name)
            ids = (id for c in self.categories for id in (c.id, c.source_id) if isinstance(id, int))
            category = replace(category, id=max(ids, default=0) + 1)
        self.categories.append(category)
        return len(self.categories) - 1

    def places_by_id(
        self, used: Mapping[int, str], *, starts: Sequence[int] = (), names: Sequence[str] = ()
    ) -> dict[int, int]:
        """Works out what class ids mean. `used` has each id, with a file and line that uses it.

        `starts` are the numbers from which the format may count its classes, if it counts them.
        `names` are those that came with the detections.
        """
        offset, names = self._offset or 0, self.listed or names
        ids = {id - offset: where for id, where in used.items()}
        if self._offset is not None:
            starts = (0,) if starts else ()
        if names:
            places = self.places_of(Category(class_name(name), i) for i, name in enumerate(names))
            numberings = [_counted(places, start, f"--class-offset {start}") for start in starts or (0,)]
        elif self._tiles.catalog:
            numberings = self._numberings_of_the_tiles(starts, ids)
        else:
            numberings = [self._as_they_come(ids)]
        chosen = self._only_fitting(numberings, ids)
        return {id: chosen.places[id - offset] for id in used}

    def _numberings_of_the_tiles(self, starts: Sequence[int], ids: Mapping[int, str]) -> list[_Numbering]:
        tiles, places = self._tiles, range(len(self.categories))
        by_name = f"--classes {self._names()}"
        counted = [_counted(places, n, f"--class-offset {n} {by_name}") for n in starts or (0,)]
        own = {c.id: i for i, c in enumerate(self.categories) if isinstance(c.id, int)}
        coco = _Numbering(own, "ids of the tiles' COCO categories", "--class-offset 0")
        if tiles.has_file("data.yaml"):
            return [_counted(places, n, f"--class-offset {n}") for n in starts or (0,)]
        if tiles.has_file("annotations.json"):
            return [coco, *counted] if starts else [coco]
        if tiles.has_loose_files and len(places) > 1 and ids:
            raise PipelineError(
                f"{next(iter(ids.values()))} has a class id, but the label files in {tiles.where} have only "
                "names",
                f"give the model's classes in the order of their ids, as in {by_name}",
            )
        return [coco, *counted] if tiles.catalog and tiles.catalog.format == "coco" else counted

    def _as_they_come(self, ids: Mapping[int, str]) -> _Numbering:
        kept = sorted(id for id in ids if 0 <= id < MOST_CLASSES)
        if self._by_position and kept:
            kept = list(range(kept[-1] + 1))
        self.categories = [Category(str(id), id) for id in kept]
        return _Numbering({id: i for i, id in enumerate(kept)}, f"ids from 0 to {MOST_CLASSES - 1:,}", "")

    def _only_fitting(self, numberings: Sequence[_Numbering], ids: Mapping[int, str]) -> _Numbering:
        fitting = [numbering for numbering in numberings if ids.keys() <= numbering.places.keys()]
        if not fitting:
            nearest = min(numberings, key=lambda numbering: len(ids.keys() - numbering.places.keys()))
            id = min(ids.keys() - nearest.places.keys())
            less = f" (less the offset, {id})" if self._offset else ""
            raise PipelineError(
                f"{ids[id]}: the class id {id + (self._offset or 0)}{less} is not one of the "
                f"{nearest.meaning}",
                "if the model counts from another number, give that as --class-offset, "
                "and if it has other classes, name them with --classes",
            )
        first, *others = fitting
        for other in others if self._offset is None else ():
            for id in (id for id in ids if first.places[id] != other.places[id]):
                either, other_way = (
                    f"`{self.categories[n.places[id]].name}`, among {n.meaning} ({n.way})"
                    for n in (first, other)
                )
                raise PipelineError(
                    f"{ids[id]}: the class id {id} could be {either}, or {other_way}", "say which it is"
                )
        return first

    def _names(self) -> str:
        names = [category.name for category in self.categories]
        return ",".join(names if len(names) <= _MOST_NAMES_SHOWN else [*names[:3], "..."])


def _counted(places: Sequence[int], start: int, way: str) -> _Numbering:
    return _Numbering(dict(enumerate(places, start)), f"classes {start} to {start + len(places) - 1}", way)
