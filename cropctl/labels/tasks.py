"""YOLO's tasks: which of them a set of labels can give, and what each makes of an object."""

from collections import Counter
from collections.abc import Container
from dataclasses import replace

from cropctl.core.types import Size
from cropctl.errors import PipelineError
from cropctl.labels.box import Box, Ring
from cropctl.labels.catalog import Catalog, Task
from cropctl.labels.model import Object
from cropctl.labels.oriented import fitted_corners

_NEEDS = {
    "segment": "polygons or masks",
    "obb": "oriented boxes, or polygons or masks to fit them to",
    "pose": "keypoints",
}
_STRAYS = 0.05  # of a set's objects: so few of another kind do not decide its task


def with_usual_task(catalog: Catalog, kept: Container[str] | None) -> Catalog:
    """Gives a newly read catalog the finest task that all its objects have, strays apart.

    `kept` has the names, as they were read, of the classes that count. None stands for all.
    """
    counts = Counter[Task]()
    for (name, task), count in catalog.shape_counts.items():
        if kept is None or name in kept:
            counts[task] += count
    catalog = replace(catalog, shape_counts={})
    if not counts or (usual := _usual_task(counts)) == catalog.task:
        return catalog
    return replace(catalog, task=usual, finest_task=catalog.task)


def _usual_task(counts: Counter[Task]) -> Task:
    """Any object can be a `pose` whose keypoints are unlabelled, or an `obb` that is not turned."""
    few = _STRAYS * counts.total()
    if counts["pose"] > few:
        return "pose"
    if counts["segment"] > few and counts["detect"] <= few:
        return "segment"
    return "obb" if counts["obb"] > few else "detect"


def with_task(catalog: Catalog, task: Task | None, format: str) -> Catalog:
    """The catalog for writing this task in this format. Raises a `PipelineError` if that cannot be done."""
    if not task:
        return catalog
    if format != "yolo":
        raise PipelineError(
            f"`output.task` chooses the kind of YOLO rows, but the labels are written as {format}",
            "set `output.labels: yolo` (--labels-to yolo), or leave the task out",
        )
    finest = catalog.finest_task or catalog.task
    can_give = catalog.keypoint_count if task == "pose" else task == "detect" or finest != "detect"
    if not can_give:
        found = "only upright boxes" if finest == "detect" else "none"
        raise PipelineError(
            f"`output.task: {task}` needs {_NEEDS[task]}, but the labels have {found}",
            f"use `{catalog.yolo_task}`, or other labels",
        )
    return replace(catalog, chosen_task=task)


def fitted(obj: Object, task: Task, size: Size) -> Ring:
    """The numbers that this task's row has for an object, in the pixels of its sample of `size`.

    They are an outline, four corners, or a box's centre, width and height. Keypoints are not among them.
    """
    if task == "segment":
        return _outline(obj)
    if task == "obb":
        if obj.polygons or obj.rle:
            return fitted_corners(obj.polygons or [_outline(obj)], Box(0, 0, size[1], size[0]))
        return obj.corners or obj.box.corners
    x0, y0, x1, y1 = obj.box
    return (x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0


def _outline(obj: Object) -> Ring:
    """The object as the one ring that a row can hold: a mask is traced, and several parts are joined."""
    if not obj.rle and len(obj.rings) <= 1:
        return obj.rings[0] if obj.rings else obj.box.corners
    from cropctl.labels.polygons import join, region_of, rings_of, trace

    return join(rings_of(trace(obj.rle.decode()) if obj.rle else region_of(obj.rings)) or [obj.box.corners])
