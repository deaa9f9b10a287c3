"""Reads CVAT for images 1.1: one XML file, or several that make one set."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cropctl.errors import InputError
from cropctl.labels.catalog import Catalog, Category, Task
from cropctl.labels.keypoints import flip_by_names
from cropctl.labels.reading.cvat_objects import TASKS, CvatParser, name_of, pack, task_of
from cropctl.labels.reading.label_set import LabelEntry, LabelFile, LabelInput, LabelSet
from cropctl.labels.reading.listed_images import Listed, match_listed
from cropctl.labels.reading.shapes import ShapeSurvey, finest_task
from cropctl.labels.reading.xml_tree import Element, parse_xml
from cropctl.labels.text import class_name, head_of

_ROOT = re.compile(rb"<annotations\b[^>]*>\s*(<!--.*?-->\s*)*<(version|meta|image|track)\b", re.DOTALL)
_NO_SUBSET = "default"  # what CVAT writes for a task that was given none


class _Image(NamedTuple):
    file: LabelFile
    element: Element

    @property
    def name(self) -> str:
        return self.element.attributes["name"]

    @property
    def subset(self) -> str:
        return self.element.attributes.get("subset", "")

    @property
    def path(self) -> str:
        """Its place under `images/` in an export."""
        return f"{self.subset}/{self.name}" if self.subset else self.name

    @property
    def shapes(self) -> list[Element]:
        """Those that become objects."""
        return [shape for shape in self.element.children if shape.tag in TASKS]


def recognises(data: bytes) -> bool:
    head = head_of(data)
    return head.startswith(b"<") and bool(_ROOT.search(head))


def read(source: LabelInput) -> LabelSet:
    roots = [(file, _root(file)) for file in source.files]
    images = [_Image(file, image) for file, root in roots for image in root.find_all("image")]
    listed = [Listed(i.file.name, i.name, f"{i.file.where}:{i.element.line}", i, i.subset) for i in images]
    matched, unmatched = match_listed(source, listed, "train*.xml")
    catalog = _catalog(source, [root for _, root in roots], images, list(matched.values()))
    classes = {category.name: (i, category.keypoints) for i, category in enumerate(catalog.categories)}
    parser = CvatParser(classes)
    entries = {
        name: LabelEntry(name, i.file._replace(data=pack(i.element)), parser, shares_file=True)
        for name, i in matched.items()
    }
    strays = source.strays(
        (f"{i.file.name}: {i.path}" for i in matched.values()),
        {f"{i.file.name}: {i.path}": f"{i.file.short}: {i.path}" for i in unmatched if i.shapes},
    )
    subsets = {name: i.subset for name, i in matched.items() if i.subset not in ("", _NO_SUBSET)}
    return LabelSet(
        catalog,
        entries,
        [f"{i.file.where}: {i.path}" for i in unmatched],
        meaning={"classes": classes},
        subsets=subsets,
        strays=strays,
        shapes=_survey_shapes(matched.values()),
    )


def _survey_shapes(images: Iterable[_Image]) -> ShapeSurvey:
    survey = ShapeSurvey()
    for image in images:
        for shape in image.element.children:
            if shape.tag in TASKS:
                survey.with_area += 1
            elif shape.tag in ("polyline", "points"):
                survey.add_without_area(f"{image.file.where}:{shape.line}")
            elif shape.tag != "tag":
                survey.add_unread(f"{image.file.where}:{shape.line}", f"a <{shape.tag}>")
    return survey


def _root(file: LabelFile) -> Element:
    if file.fault:
        raise InputError(file.fault)
    root = parse_xml(file.data, file.where)
    if root.tag != "annotations":
        raise InputError(f"{file.where}:{root.line}: CVAT's XML starts with <annotations>, not <{root.tag}>")
    if track := root.find("track"):
        raise InputError(
            f"{file.where}:{track.line}: this is CVAT for video, whose tracks cropctl does not read",
            "export it as CVAT for images 1.1",
        )
    for image in root.find_all("image"):
        if not image.attributes.get("name"):
            raise InputError(f"{file.where}:{image.line}: this <image> has no `name`", "add it")
    return root


def _catalog(
    source: LabelInput, roots: list[Element], images: list[_Image], matched: list[_Image]
) -> Catalog:
    """The classes are in the order in which the task declares them, and any others follow."""
    keypoints: dict[str, dict[str, None]] = {}  # by class; dictionaries, for their order
    for label in (label for root in roots for label in _declared_labels(root)):
        name = class_name(label.text_of("name"))
        if skeleton := class_name(label.text_of("parent")):
            keypoints.setdefault(skeleton, {})[name] = None
        elif name and label.text_of("type") not in ("tag", "points", "polyline"):
            keypoints.setdefault(name, {})
    shapes = [shape for image in images for shape in image.shapes]
    for shape in sorted(shapes, key=name_of):
        keypoints.setdefault(name_of(shape), {}).update(dict.fromkeys(map(name_of, shape.find_all("points"))))
    used = {name_of(shape): image.file.where for image in matched for shape in image.shapes}
    categories = tuple(
        Category(name, i, points := tuple(keypoints.get(name, ())), flip_by_names(points))
        for i, name in enumerate(source.class_table(list(keypoints), used), 1)
    )
    task = finest_task(set(map(task_of, shapes)))
    most = max(len(category.keypoints) for category in categories) if task == "pose" else 0
    shape_counts = Counter(kind for image in images for kind in _tasks_of_objects(image.shapes))
    return Catalog(source.format, categories, task, most, shape_counts=shape_counts)


def _tasks_of_objects(shapes: Iterable[Element]) -> Iterator[tuple[str, Task]]:
    """The class and the finest task of each object. A box that is grouped with an outline is no other."""
    groups = defaultdict[tuple[str, object], set[Task | None]](set)
    for position, shape in enumerate(shapes):
        group = shape.attributes.get("group_id", "0")
        groups[name_of(shape), position if group in ("", "0") else group].add(task_of(shape))
    for (name, _), tasks in groups.items():
        yield name, finest_task(tasks)


def _declared_labels(root: Element) -> list[Element]:
    """They are under <meta>, in its <task>, <project> or <job>."""
    owners = (owner for meta in root.find_all("meta") for owner in meta.children)
    return [label for owner in owners for labels in owner.find_all("labels") for label in labels.children]
