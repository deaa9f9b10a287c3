"""Applies `map`, `keep` and `crowds` to a job's class table."""

from cropctl.config.keys import Config
from cropctl.labels.catalog import Catalog
from cropctl.labels.class_map import ClassMap, map_classes


def choose_classes(catalog: Catalog, config: Config) -> ClassMap:
    given = config.input.labels
    assert given
    renames = given.map or {}
    return map_classes(
        catalog,
        renames,
        given.keep,
        drops_crowds=given.crowds == "drop",
        needs_keypoints=not config.makes_chips and config.output.task in (None, "pose"),
    )
