"""Renames, merges and drops classes, once in the class table and then in each image's objects."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from cropctl.core.caching import cached_attribute
from cropctl.errors import InputError, PipelineError, suggest
from cropctl.labels.catalog import Catalog, Category
from cropctl.labels.formats import LABEL_FORMATS
from cropctl.labels.model import Annotation, Fields, Object, Wanted

# LVIS labels only some classes in each image. A class is known to be absent, or has objects, or was not
# looked for. Trainers and `LVISEval` take a detection for wrong only if its class is absent, or is labelled
# in full. So these two lists of an image must stay true when classes are merged, dropped or renumbered.
_ABSENT = "neg_category_ids"
_PARTLY_LABELLED = "not_exhaustive_category_ids"


@dataclass(frozen=True)
class ClassMap:
    """Turns objects of the classes that were read into objects of the classes that are wanted."""

    catalog: Catalog  # the new class table
    places: tuple[int | None, ...]  # each old class's index in the new table, or None if it is dropped
    old_ids: tuple[int | str, ...]  # what COCO calls each old class
    wanted: Wanted
    mixed: frozenset[int] = frozenset()  # the new classes whose old ones had different keypoints

    def apply(self, annotation: Annotation, name: str) -> tuple[Annotation, Counter[str]]:
        """Returns the objects that stay of the image `name`, and counts what is left out."""
        objects = []
        counts = Counter[str]()
        for obj in annotation.objects:
            new_index = self.places[obj.category]
            if new_index is None:
                counts["dropped: class not kept"] += 1
            elif not self.wanted.crowds and obj.is_crowd_or_ignored:
                counts["dropped: crowd"] += 1
            elif obj.keypoints and new_index in self.mixed:
                counts["ignored: keypoints of merged classes"] += 1
                objects.append(obj._replace(category=new_index, keypoints=()))
            else:
                obj = obj._replace(category=new_index)
                self._check_keypoint_count(obj, name)
                objects.append(obj)
        return annotation._replace(objects=tuple(objects), extra=self._with_new_lvis_ids(annotation)), counts

    def _check_keypoint_count(self, obj: Object, image: str) -> None:
        """Checks each object, since a class that does not name its keypoints has no count of its own."""
        if not obj.keypoints:
            return
        count = len(obj.keypoints)
        category = self.catalog.categories[obj.category]
        if category.keypoints:
            expected = len(category.keypoints)
            is_wrong = count != expected
        else:
            expected = self.catalog.keypoint_count
            is_wrong = count > expected > 0
        if is_wrong:
            raise InputError(
                f"{image} has an object with {count} keypoints, but after `map` and `keep` a "
                f"`{category.name}` has {expected}",
                "name its class's keypoints, and do not merge it",
            )

    def _with_new_lvis_ids(self, annotation: Annotation) -> Fields:
        """Returns the image's fields, with LVIS's lists in new ids. `annotation` has the old classes."""
        old_lists = {}
        for key in _ABSENT, _PARTLY_LABELLED:
            if isinstance(annotation.extra.get(key), list):
                old_lists[key] = set(map(str, annotation.extra[key]))
        if not old_lists:
            return annotation.extra

        absent = old_lists.get(_ABSENT, set())
        partly_labelled = old_lists.get(_PARTLY_LABELLED, set())
        present = {obj.category for obj in annotation.objects}
        new_lists: dict[str, list[int | str]] = {_ABSENT: [], _PARTLY_LABELLED: []}
        for new_id, members in self._members.items():
            if absent.issuperset(members.values()):
                new_lists[_ABSENT].append(new_id)
            elif not partly_labelled.isdisjoint(members.values()):
                new_lists[_PARTLY_LABELLED].append(new_id)
            elif not present.isdisjoint(members):
                without_objects = [members[index] for index in members.keys() - present]
                if not absent.issuperset(without_objects):  # one of them was not looked for
                    new_lists[_PARTLY_LABELLED].append(new_id)
        extra = dict(annotation.extra)
        for key in old_lists:
            extra[key] = new_lists[key]
        return extra

    @cached_attribute
    def _members(self) -> dict[int | str, dict[int, str]]:
        """For each new class's id, the index and the id of each old class in it."""
        categories = self.catalog.categories
        members: dict[int | str, dict[int, str]] = {category.id: {} for category in categories}
        for old_index, new_index in enumerate(self.places):
            if new_index is not None:
                members[categories[new_index].id][old_index] = str(self.old_ids[old_index])
        return members


class _NewClass(NamedTuple):
    name: str
    old_indices: list[int]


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
    categories = []
    new_indices: dict[int, int] = {}
    mixed = set()
    for new_index, (name, old_indices) in enumerate(_new_classes(catalog.names, renames, keep)):
        members = [catalog.categories[old_index] for old_index in old_indices]
        skeletons = _with_distinct_keypoints(members)
        if len(skeletons) > 1:
            if needs_keypoints:
                raise PipelineError(
                    f"`input.labels.map` makes one class of `{skeletons[0].name}` and `{skeletons[1].name}`, "
                    "which have different keypoints",
                    "leave them apart, or write YOLO without keypoints (--task detect)",
                )
            mixed.add(new_index)
        category = _merged_category(name, members, skeletons[0] if len(skeletons) == 1 else None)
        if keep:
            category = _renumbered(category, new_index + 1)
        categories.append(category)
        new_indices.update(dict.fromkeys(old_indices, new_index))
    return ClassMap(
        _with_categories(catalog, tuple(categories)),
        places=tuple(new_indices.get(old_index) for old_index in range(len(catalog.categories))),
        old_ids=tuple(category.id for category in catalog.categories),
        wanted=Wanted(frozenset(new_indices) if keep else None, crowds=not drops_crowds),
        mixed=frozenset(mixed),
    )


def _check_names(names: Sequence[str], renames: Mapping[str, str], keep: Sequence[str]) -> None:
    for name in renames:
        if name not in names:
            raise _no_such_class("map", name, names)
    new_names = dict.fromkeys(renames.get(name, name) for name in names)
    for name in keep:
        if name in new_names:
            continue
        if name in renames:
            raise PipelineError(
                f"`input.labels.keep` lists `{name}`, which `map` has made `{renames[name]}` by then",
                "list the new name",
            )
        raise _no_such_class("keep", name, list(new_names))


def _no_such_class(key: str, name: str, names: Sequence[str]) -> PipelineError:
    remedy = suggest(name, names) if names else "they have no class at all, so leave it out"
    if name.isdecimal() and not any(map(str.isdecimal, names)):
        remedy = f"give names, not ids: {remedy}"
    return PipelineError(f"`input.labels.{key}` names the class `{name}`, which the labels lack", remedy)


def _new_classes(
    names: Sequence[str], renames: Mapping[str, str], keep: Sequence[str] | None
) -> list[_NewClass]:
    """Returns the new classes in id order.

    A class takes the place and the id of its first old one, which is its namesake if it has one.
    """
    named_by_user = {*renames.values(), *(keep or ())}
    groups = defaultdict[str, list[int]](list)
    untouched = []  # two of these that share a name stay apart, as they were
    for old_index, name in enumerate(names):
        new_name = renames.get(name, name)
        if new_name not in named_by_user:
            untouched.append(_NewClass(name, [old_index]))
        elif new_name == name:
            groups[new_name].insert(0, old_index)
        else:
            groups[new_name].append(old_index)
    if keep:
        return [_NewClass(name, groups[name]) for name in keep]
    merged = [_NewClass(name, old_indices) for name, old_indices in groups.items()]
    return sorted(untouched + merged, key=lambda new_class: new_class.old_indices)


def _with_distinct_keypoints(categories: Sequence[Category]) -> list[Category]:
    """Returns one class for each set of keypoints that these classes have."""
    by_keypoints = {}
    for category in categories:
        if category.keypoints:
            by_keypoints[category.keypoints, category.flip] = category
    return list(by_keypoints.values())


def _merged_category(name: str, members: Sequence[Category], keypoints_from: Category | None) -> Category:
    """Returns one class in place of several, with the fields that they agree on."""
    first, *others = members
    extra = {}
    for key, value in first.extra.items():
        if all(other.extra.get(key) == value for other in others):
            extra[key] = value
    if keypoints_from:
        if "skeleton" in keypoints_from.extra:
            extra["skeleton"] = keypoints_from.extra["skeleton"]
        return replace(
            first, name=name, keypoints=keypoints_from.keypoints, flip=keypoints_from.flip, extra=extra
        )
    flip = first.flip if all(other.flip == first.flip for other in others) else ()
    return replace(first, name=name, keypoints=(), flip=flip, extra=extra)


def _renumbered(category: Category, new_id: int) -> Category:
    source_id = category.id if category.source_id is None else category.source_id
    if source_id == new_id:
        return replace(category, id=new_id, source_id=None)
    return replace(category, id=new_id, source_id=source_id)


def _with_categories(catalog: Catalog, categories: tuple[Category, ...]) -> Catalog:
    """Returns the catalog with other classes, and with only as many keypoints as those have."""
    are_all_named = _most_named_keypoints(catalog.categories) == catalog.keypoint_count
    if are_all_named and not LABEL_FORMATS[catalog.format].has_data_yaml:
        return replace(catalog, categories=categories, keypoint_count=_most_named_keypoints(categories))
    return replace(catalog, categories=categories)


def _most_named_keypoints(categories: Sequence[Category]) -> int:
    return max((len(category.keypoints) for category in categories), default=0)
