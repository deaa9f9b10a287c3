"""Applies `map`, `keep` and `crowds` to a job's class table, and warns of classes that look alike."""

from collections.abc import Sequence

from cropctl.config.keys import Config
from cropctl.core.warnings import WarningKind, Warnings
from cropctl.labels.catalog import Catalog
from cropctl.labels.class_map import ClassMap, map_classes
from cropctl.labels.doubts import similar_names, warn_of_similar_classes

SIMILAR_CLASS_DROPPED = WarningKind(
    "similar_class_dropped",
    "a class is dropped though its name differs from a kept one only by case or punctuation; "
    "merge the two with `input.labels.map`, or give it a name of its own there",
)


def choose_classes(catalog: Catalog, config: Config, file: str, warnings: Warnings) -> ClassMap:
    """`file` is what a warning calls the labels."""
    given = config.input.labels
    assert given
    renames = given.map or {}
    class_map = map_classes(
        catalog,
        renames,
        given.keep,
        drops_crowds=given.crowds == "drop",
        needs_keypoints=not config.makes_chips and config.output.task in (None, "pose"),
    )
    if not config.input.class_names:
        names = [renames.get(name, name) for name in catalog.names]
        if given.keep:
            _warn_of_dropped_lookalikes(names, given.keep, file, warnings)
        elif not given.are_inherited:  # the earlier run has warned of them
            warn_of_similar_classes(names, file, warnings)
    return class_map


def _warn_of_dropped_lookalikes(
    names: Sequence[str], keep: Sequence[str], file: str, warnings: Warnings
) -> None:
    for group in similar_names(names):
        if kept := group.intersection(keep):
            for name in group - kept:
                warnings.add(SIMILAR_CLASS_DROPPED, f"{file}: `{name}` beside `{min(kept)}`")
