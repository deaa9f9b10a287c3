"""Stops a rerun that would give classes other ids, under a model that was trained on the old ones."""

import json
import shlex
from collections.abc import Sequence

from cropctl.config.tables import ClassPattern
from cropctl.dataset.earlier import EarlierRun
from cropctl.errors import PipelineError
from cropctl.sources.finding import FoundSources

_FORMATS_WITH_IDS = ("coco", "yolo", "visdrone")


def numbered_classes(found: FoundSources) -> Sequence[str]:
    """Returns the classes in id order, if the ids depend on which classes the inputs happen to have."""
    job, config = found.job, found.job.config
    if job.classes and not config.makes_chips:
        is_chosen_here = config.input.classes or config.input.table or config.box_source
        if is_chosen_here or not found.inputs.images.is_cropctl_output:
            return job.classes
    elif job.catalog and found.inputs.labels and job.catalog.format not in _FORMATS_WITH_IDS:
        return job.catalog.names
    return ()


def check_class_ids_stay(found: FoundSources, earlier: EarlierRun) -> None:
    """Raises a `PipelineError` if a class of the earlier run would get another id."""
    old, new = earlier.classes, numbered_classes(found)
    if list(new[: len(old)]) == old:
        return
    is_version_1 = (earlier.notes or earlier.manifest or {}).get("format_version") == 1
    if is_version_1 and all(name.isdecimal() and int(name) == number for number, name in enumerate(new)):
        return  # that version renumbered integer labels, which the rerun corrects
    new_ids = {name: number for number, name in enumerate(new)}
    moved = [(name, number) for number, name in enumerate(old) if new_ids.get(name, number) != number]
    if not moved:
        return
    name, old_id = moved[0]
    added = sorted(set(new) - set(old), key=new_ids.__getitem__)
    cause = f"the new class `{added[0]}`" if added else "a class that is gone"
    way_out = "number them afresh with --overwrite"
    if _can_be_listed(found):
        assignment = f"input.classes={json.dumps([*old, *added], ensure_ascii=False)}"
        way_out += f", or keep their ids with --set {shlex.quote(assignment)}"
    raise PipelineError(
        f"{cause} would move the classes of {found.job.output.folder.describe('')}: `{name}` has the id "
        f"{old_id}, and would get {new_ids[name]}",
        f"{way_out}",
    )


def _can_be_listed(found: FoundSources) -> bool:
    """False if `input.classes` is needed for something else, or would name other classes."""
    config = found.job.config
    if isinstance(config.input.classes, ClassPattern):
        return False
    if labels := config.input.labels:
        are_of_images = found.job.classes and not config.makes_chips
        return not (are_of_images or labels.changes_classes)
    return True
