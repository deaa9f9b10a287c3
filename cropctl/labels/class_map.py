"""Renames, merges and drops classes, once in the class table and then in each image's objects."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from cropctl.core.caching import cached_attribute
from cropctl.errors import InputError, PipelineError, suggest
from cropctl.labels.catalog import Catalog, Category
from cropctl.labels.formats import LABEL_FORMATS
from cropctl.labels.lvis import Members, has_class_lists, with_new_ids
from cropctl.labels.model import Annotation, Object
from cropctl.labels.wanted import Wanted


@dataclass(frozen=True)
class ClassMap:
    """Turns objects of the classes that were read into objects of the classes that are wanted."""

    catalog: Catalog  # the new class table
    places: tuple[int | None, ...]  # each old class's index in it, or None if it is dropped
    old_ids: tuple[int | str, ...]  # what COCO calls each old class
    wanted: Wanted
    mixed: frozenset[int] = frozenset()  # the new classes whose old ones had different keypoints

    def apply(self, annotation: Annotation, name: str) -> tuple[Annotation, Counter[str]]:
        """Returns the objects that stay of the image `name`, and counts what is left out."""
        objects, counts = [], Counter[str]()
        for obj in annotation.objects:
            if (place := self.places[obj.category]) is None:
                counts["dropped: class not kept"] += 1
            elif not self.wanted.crowds and obj.is_crowd_or_ignored:
                counts["dropped: crowd"] += 1
            elif obj.keypoints and place in self.mixed:
                counts["ignored: keypoints of merged classes"] += 1
                objects.append(obj._replace(category=place, keypoints=()))
            else:
                objects.append(self._checked(obj._replace(category=place), name))
        extra = with_new_ids(annotation, self._members) if has_class_lists(annotation) else annotation.extra
        return annotation._replace(objects=tuple(objects), extra=extra), counts

    @cached_attribute
    def _members(self) -> Members:
        members: Members = {category.id: {} for category in self.catalog.categories}
        for old, place in enumerate(self.places):
            if place is not None:
                members[self.catalog.categories[place].id][old] = str(self.old_ids[old])
        return members

    def _checked(self, obj: Object, name: str) -> Object:
        """Only its objects show how many keypoints a class has, if it does not name them."""
        category = self.catalog.categories[obj.category]
        count, named, most = len(obj.keypoints), len(category.keypoints), self.catalog.keypoint_count
        if count and (count != named if named else count > most > 0):
            raise InputError(
                f"{name} has an object with {count} keypoints, but after `map` and `keep` a "
                f"`{category.name}` has {named or most}",
                "name its class's keypoints, and do not merge it",
            )
        return obj


def map_classes(
    catalog: Catalog,
    renames: Mapping[str, str],
    keep: Sequence[str] | None = None,
    *,
    drops_crowds: bool = False,
    needs_keypoints: bool = True,
) -> ClassMap:
    """Works out the new class table. `keep` has new names, in id order.

    Classes with different keypoints can be merged only if nothing `needs_keypoints`.
    """
    _check_names(catalog.names, renames, keep or ())
    groups = _groups(catalog.names, renames, keep)
    categories, mixed = [], set()
    for place, (name, group) in enumerate(groups):
        members = [catalog.categories[old] for old in group]
        posed = {(c.keypoints, c.flip): c for c in members if c.keypoints}
        if len(posed) > 1:
            if needs_keypoints:
                first, second, *_ = posed.values()
                raise PipelineError(
                    f"`input.labels.map` makes one class of `{first.name}` and `{second.name}`, which have "
                    "different keypoints",
                    "leave them apart, or write YOLO without keypoints (--task detect)",
                )
            mixed.add(place)
        category = _merged(name, members, next(iter(posed.values())) if len(posed) == 1 else None)
        categories.append(_numbered(category, place + 1) if keep else category)
    places = {old: place for place, (_, group) in enumerate(groups) for old in group}
    return ClassMap(
        _with_categories(catalog, tuple(categories)),
        tuple(map(places.get, range(len(catalog.categories)))),
        tuple(category.id for category in catalog.categories),
        Wanted(frozenset(places) if keep else None, not drops_crowds),
        frozenset(mixed),
    )


def _check_names(names: Sequence[str], renames: Mapping[str, str], keep: Sequence[str]) -> None:
    new_names = dict.fromkeys(renames.get(name, name) for name in names)
    for name in renames:
        if name not in names:
            raise _no_such_class("map", name, names)
    for name in keep:
        if name in renames and name not in new_names:
            raise PipelineError(
                f"`input.labels.keep` lists `{name}`, which `map` has made `{renames[name]}` by then",
                "list the new name",
            )
        if name not in new_names:
            raise _no_such_class("keep", name, list(new_names))


def _no_such_class(key: str, name: str, names: Sequence[str]) -> PipelineError:
    way_out = suggest(name, names) if names else "they have no class at all, so leave it out"
    if name.isdecimal() and not any(map(str.isdecimal, names)):
        way_out = f"give names, not ids: {way_out}"
    return PipelineError(
        f"`input.labels.{key}` names the class `{name}`, which the labels lack", f"{way_out}"
    )


def _groups(
    names: Sequence[str], renames: Mapping[str, str], keep: Sequence[str] | None
) -> list[tuple[str, list[int]]]:
    """Each new class's name and its old classes, in id order.

    A class takes the place and the id of its first old one, which is its namesake if it has one.
    """
    spoken_of = {*renames.values(), *(keep or ())}
    groups = defaultdict[tuple[str, int], list[int]](list)
    for old, name in enumerate(names):
        new = renames.get(name, name)
        group = groups[new, -1 if new in spoken_of else old]  # other twins stay apart, as they were
        group.insert(0 if name == new else len(group), old)
    if keep:
        return [(name, groups[name, -1]) for name in keep]
    return sorted(((name, group) for (name, _), group in groups.items()), key=lambda named: named[1])


def _merged(name: str, members: Sequence[Category], posed: Category | None) -> Category:
    """One class in place of several, with the fields that they agree on and the keypoints of `posed`."""
    first, *others = members
    extra = {
        key: value for key, value in first.extra.items() if all(c.extra.get(key) == value for c in others)
    }
    if posed:
        skeleton = {"skeleton": posed.extra["skeleton"]} if "skeleton" in posed.extra else {}
        return replace(first, name=name, keypoints=posed.keypoints, flip=posed.flip, extra=extra | skeleton)
    flip = first.flip if all(c.flip == first.flip for c in others) else ()
    return replace(first, name=name, keypoints=(), flip=flip, extra=extra)


def _numbered(category: Category, id: int) -> Category:
    original = category.id if category.source_id is None else category.source_id
    return replace(category, id=id, source_id=None if original == id else original)


def _with_categories(catalog: Catalog, categories: tuple[Category, ...]) -> Catalog:
    """The catalog with other classes, and with only as many keypoints as those have."""
    new = replace(catalog, categories=categories)
    before, after = (max((len(c.keypoints) for c in own.categories), default=0) for own in (catalog, new))
    are_named = before == catalog.keypoint_count and not LABEL_FORMATS[catalog.format].has_data_yaml
    return replace(new, keypoint_count=after) if are_named else new
