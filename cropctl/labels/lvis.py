"""Keeps LVIS's lists of classes true when classes are merged, dropped or renumbered.

LVIS labels only some classes in each image. A class is known to be absent, or has objects, or was not looked
for. Trainers and `LVISEval` take a detection for wrong only if its class is absent, or is labelled in full.
"""

from cropctl.labels.model import Annotation, Fields

ABSENT, PARTLY_LABELLED = "neg_category_ids", "not_exhaustive_category_ids"

Members = dict[int | str, dict[int, str]]  # by a new class's id: the index and the id of each old class in it


def has_class_lists(annotation: Annotation) -> bool:
    return any(isinstance(annotation.extra.get(key), list) for key in (ABSENT, PARTLY_LABELLED))


def with_new_ids(annotation: Annotation, members: Members) -> Fields:
    """The image's fields, with the lists in new ids. `annotation` still has the old classes."""
    lists = {
        key: set(map(str, listed))
        for key in (ABSENT, PARTLY_LABELLED)
        if isinstance(listed := annotation.extra.get(key), list)
    }
    absent, partly = lists.get(ABSENT, set()), lists.get(PARTLY_LABELLED, set())
    present = {obj.category for obj in annotation.objects}
    new: dict[str, list[int | str]] = {ABSENT: [], PARTLY_LABELLED: []}
    for id, old in members.items():
        if absent.issuperset(old.values()):
            new[ABSENT].append(id)
        elif not partly.isdisjoint(old.values()) or (
            not present.isdisjoint(old) and not absent.issuperset(old[n] for n in old.keys() - present)
        ):
            new[PARTLY_LABELLED].append(id)
    return {**annotation.extra, **{key: new[key] for key in lists}}
