"""`ObjectLabels`: the labels of a job's images, their class table, and the boxes of a CSV file.

The label readers are slow to import, so each part imports what it needs once a job turns out to use it.
"""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from cropctl import labels
from cropctl.config.keys import Config, LabelsConfig
from cropctl.core.table import Table
from cropctl.core.types import Record
from cropctl.errors import PipelineError
from cropctl.images.stacks import without_page
from cropctl.labels.text import class_name
from cropctl.sources.classes import catalog_of_mask_values, check_all_are_listed
from cropctl.sources.inputs import JobFile
from cropctl.sources.job import BACKGROUND, is_yolo_output, output_label_format
from cropctl.sources.name_patterns import LabelMatcher
from cropctl.sources.search import Search
from cropctl.sources.source import Source
from cropctl.sources.stamps import catalog_stamp, labels_stamp, meaning_stamp
from cropctl.steps.base import CropBox
from cropctl.storage.folder import Entry
from cropctl.storage.locations import is_url, shared_folder

if TYPE_CHECKING:
    from cropctl.labels.catalog import Catalog
    from cropctl.labels.class_map import ClassMap
    from cropctl.labels.csv_rows import CsvBox
    from cropctl.labels.formats.label_files import FoundLabels
    from cropctl.labels.formats.label_set import LabelSet
    from cropctl.labels.formats.vector_features import Page

_BACKGROUND_NAMES = ("background", "bg", "void", "unlabeled", "unlabelled")


@dataclass
class ObjectLabels:
    """The labels and boxes of a job's images, by the images' names. `read_labels` fills it."""

    catalog: "Catalog | None" = None
    class_map: "ClassMap | None" = None  # from the classes that are read to those of the catalog
    classes: list[str] | None = None  # of the samples, where boxes or objects give each a class
    label_set: "LabelSet | None" = None
    boxes: dict[str, tuple[CropBox, ...]] = field(default_factory=dict)
    folder_in_errors: str = ""  # what comes before a label file's short name
    pages: str | None = None  # `input.pages`
    # For the stamps:
    meaning: bytes = b""
    shared_files: list[Entry] = field(default_factory=list)  # those that concern every image

    @property
    def has_files(self) -> bool:
        """True if there are label files or boxes, so that each source must be `labelled`."""
        return bool(self.label_set or self.boxes)

    @property
    def channels(self) -> int | None:
        """How many channels the images have, if the labels say so."""
        return self.label_set.channels if self.label_set else None

    def labelled(self, source: Source) -> Source:
        """Returns the source with its labels and its boxes."""
        entry = self.label_set.entry(source.name) if self.label_set else None
        if entry:
            entry = entry.shown_in(self.folder_in_errors)
        if source.labels and source.labels.is_unlabelled:  # a COCO file may still give its id and size
            entry = replace(entry or source.labels, is_unlabelled=True)
        return source._replace(labels=entry, boxes=self.boxes.get(source.name, ()))

    def on_own_page(self, source: Source) -> Source:
        """Gives a page of a stack only the objects that lie on its plane, if objects have planes."""
        if not (self.label_set and self.label_set.on_page):
            return source
        if not source.labels or source.labels.is_unlabelled:
            return source
        page = page_of(source, self.pages)
        if not page:
            return source
        return source._replace(labels=self.label_set.on_page(source.labels, page))

    @property
    def stamp(self) -> str:
        """Changes with anything about the labels that concerns every image."""
        stamp = catalog_stamp(self.catalog, self.shared_files)
        if self.class_map:
            stamp += f" {self.class_map.places}"
        return stamp

    def stamp_for(self, source: Source) -> object:
        """Returns plain values that change with one source's labels."""
        entry = source.labels
        if not entry:
            return None
        stamp = labels_stamp(entry, self.meaning)
        if entry.is_unlabelled:  # that depends on the rest of its split
            return stamp, "unlabelled"
        return stamp


def page_of(source: Source, pages: str | None) -> "Page | None":
    """Returns which page of its stack a source is, given `input.pages`. None if it is a plain image."""
    from cropctl.labels.formats.vector_features import Page

    planes = source.pages.get("image")
    if planes and planes.stack.is_one_page:
        return Page(without_page(source.key)[1], planes.stack)
    if pages in ("first", "channels"):
        return Page(has_all_planes=pages == "channels")
    return None


def read_labels(
    search: Search,
    sources: Table[Source],
    row_labels: "LabelSet | None",
    stored_catalog: Record | None,
    map_catalog: "Catalog | None",
) -> ObjectLabels:
    """Reads the labels and the boxes that the pipeline names.

    Where it names none, they are the `row_labels` of a table. `stored_catalog` is an earlier run's, and
    `map_catalog` that of the predictions, if those are traced.
    """
    config = search.config
    inputs = search.inputs
    settings = config.input.labels
    if settings and config.input.ignores("labels"):
        raise PipelineError("`input.labels` is given, but `input.ignore` has `labels`", "keep one")
    images = []
    if inputs.labels or row_labels or inputs.box_file:
        images = [source.name for source in sources.values()]

    if inputs.labels:
        object_labels = _read_label_files(search, inputs.labels, sources, images)
    elif settings and settings.trace:
        object_labels = ObjectLabels(_traced_catalog(config, settings))
    elif row_labels:
        object_labels = ObjectLabels(row_labels.catalog, label_set=row_labels)
    elif stored_catalog and not config.input.ignores("labels"):
        object_labels = ObjectLabels(_inherited_catalog(search, stored_catalog))
    else:
        object_labels = ObjectLabels(map_catalog)

    if config.buffer and object_labels.catalog and not inputs.labels:
        raise PipelineError("`input.labels.buffer` is for label files", "give their `path`, or leave it out")
    if object_labels.label_set:
        from cropctl.sources.label_checks import check_shapes

        check_shapes(search, object_labels.label_set)  # first, since `keep` may name a class of lines
    if object_labels.catalog and settings and settings.changes_classes:
        object_labels.class_map = _class_map(object_labels.catalog, config, settings)
        object_labels.catalog = object_labels.class_map.catalog
    if object_labels.label_set:
        from cropctl.sources.label_checks import check_label_set

        check_label_set(search, sources, images, object_labels.label_set, object_labels.class_map)
    if inputs.box_file:
        object_labels.boxes, object_labels.classes = _read_boxes(search, inputs.box_file, images)
        object_labels.shared_files.append(inputs.box_file.entry)

    if not object_labels.catalog:
        _check_no_labels_are_needed(config)
        return object_labels
    if config.makes_chips:
        object_labels.classes = list(object_labels.catalog.names)
    if config.tile_class is not None:
        if object_labels.classes:
            raise PipelineError("the boxes give each sample a class already", "leave `tile_class` out")
        object_labels.classes = _with_background(object_labels.catalog.names)
    object_labels.catalog = _with_usual_task(search, object_labels.catalog, _kept_classes(object_labels))
    object_labels.catalog = _with_chosen_task(config, object_labels.catalog)
    _check_mirrored_keypoints(config, object_labels.catalog)
    return object_labels


def _with_background(names: Sequence[str]) -> list[str]:
    """Returns the classes of `tile_class`. With `background` first, their ids are a painted mask's."""
    if BACKGROUND in map(str.lower, names):
        return list(names)
    return [BACKGROUND, *names]


def _check_no_labels_are_needed(config: Config) -> None:
    renames = config.input.labels.map if config.input.labels else None
    if renames and config.input.masks:
        entries = ",".join(f"{old}={new}" for old, new in renames.items())
        raise PipelineError(
            "`input.labels.map` (--map) renames the classes of object labels, but this job has only masks",
            f"to change the masks' values, use --mask-map {shlex.quote(entries)} (`input.masks.map`)",
        )
    if config.makes_chips:
        key = "boxes: labels"
    elif config.tile_class is not None:
        key = "tile_class"
    elif config.buffer:
        key = "buffer"
    elif config.output.labels:
        key = "output.labels"
    elif config.output.task:
        key = "output.task"
    elif config.input.labels:
        key = "input.labels"
    else:
        return
    place = "input.labels.path" if config.input.labels else "input.labels"
    raise PipelineError(f"`{key}` needs labels to read", f"give their path as `{place}` (--labels)")


# --- Where labels come from ---


def labels_in_rows(search: Search, sources: Table[Source], names_of_ids: Sequence[str]) -> "LabelSet | None":
    """Returns the labels in the column `objects` of a table or of Parquet, unless the job has others."""
    with_objects = [source for source in sources.values() if source.row.objects is not None]
    count = sum(len(source.row.objects or ()) for source in with_objects)
    if not count:
        return None
    config = search.config.input
    if config.ignores("labels") or (config.labels and not config.labels.are_inherited):
        search.findings.ignore("objects in the table", count)
        return None
    from cropctl.labels.formats.label_set import LabelFile, LabelInput
    from cropctl.labels.formats.tables import FORMAT, ImageRows, label_set_of

    rows_by_image = {}
    for source in with_objects:
        shown = f"the `objects` of {source.origin}"
        file = LabelFile("objects", shown, b"", short=shown)
        objects = [("", record) for record in source.row.objects or ()]
        rows_by_image[source.name] = ImageRows(source.name, file, objects)
    classes = tuple(map(class_name, config.class_names)) if config.class_names else None
    label_input = LabelInput(FORMAT, search.inputs.images.where, [], [], classes, [], "")
    search.findings.choose("the column `objects` is read as labels (--ignore labels leaves it out)")
    label_set = label_set_of(label_input, rows_by_image, rows_by_image.values(), names_of_ids)
    # The rows' splits are known already, and must not be sought in the names of these entries.
    entries = {name: replace(entry, shares_file=False) for name, entry in label_set.entries.items()}
    return replace(label_set, entries=entries)


def _read_label_files(
    search: Search, found: "FoundLabels", sources: Table[Source], images: list[str]
) -> ObjectLabels:
    from cropctl.sources.label_checks import read_scene_headers

    config = search.config
    assert config.input.labels
    label_set = labels.open_labels(
        found,
        classes=config.input.class_names,
        images=images,
        images_in=search.inputs.images.folder.location,
        class_field=config.input.labels.class_field,
        matcher=LabelMatcher(config),
        read_scenes=partial(read_scene_headers, search, sources),
        named_classes=config.input.labels.named_classes,
        widens_lines=bool(config.buffer),
    )
    findings = search.findings
    findings.ignore("labels without an image", len(label_set.unmatched))
    findings.ignore("label files without objects", label_set.passed_over)
    findings.count_all("left_out", label_set.left_out)
    for choice in label_set.choices:
        findings.choose(choice)
    return ObjectLabels(
        label_set.catalog,
        label_set=label_set,
        folder_in_errors=folder_in_errors(found, config.output.path),
        pages=config.input.pages,
        meaning=meaning_stamp(label_set.meaning),
        shared_files=[entry for level in found.class_files for entry in level],
    )


def folder_in_errors(found: "FoundLabels", output: str) -> str:
    """Returns what an error puts before a label file's short name.

    Errors are stored in receipts, so the path must not depend on the working directory. It starts from the
    folder that holds both the labels and the output, which is where a command is usually run.
    """
    if is_url(found.folder.location):
        return found.folder.describe(found.base)
    if is_url(output):
        return ""
    folder = Path(found.folder.location, found.base)
    shared = Path(shared_folder([folder.as_posix(), output]) or folder.anchor)
    if shared == shared.parent:  # they share only the root
        return folder.as_posix()
    return "/".join(folder.relative_to(shared).parts)


def traced_class_names(config: Config) -> tuple[str, ...]:
    """Returns the names of the values 1, 2 and so on. A first name such as `background` is that of 0."""
    names = config.input.class_names or ()
    one_is_background = config.input.masks and 1 in config.input.masks.background
    if names and names[0].strip("_").lower() in _BACKGROUND_NAMES and not one_is_background:
        return names[1:]
    return names


def _traced_catalog(config: Config, settings: LabelsConfig) -> "Catalog":
    """Returns the classes of the objects that `input.labels.trace` gives."""
    names = [class_name(name) for name in traced_class_names(config)]
    if settings.trace == "instances" and len(names) > 1:
        raise PipelineError(
            "`trace: instances` gives objects of one class, since such masks tell no classes apart",
            "list one name in `input.classes`, or use `trace: classes`",
        )
    if settings.trace == "classes" and not names:
        raise PipelineError(
            "`trace: classes` needs the names of the masks' values 1, 2 and so on",
            "list them as `input.classes` (--classes)",
        )
    return catalog_of_mask_values("coco", names or ["object"])


def _inherited_catalog(search: Search, record: Record) -> "Catalog":
    config = search.config
    catalog = labels.Catalog.from_record(record)
    for key in ("format", "class_field", "unlabelled"):
        if getattr(config.input.labels, key, None):
            raise PipelineError(
                f"`input.labels.{key}` is for label files", "give their `path`, or leave it out"
            )
    # Otherwise a list names the classes of a file of boxes, or `find_classes` refuses it.
    list_is_for_labels = config.makes_chips or (config.input.labels and not config.box_source)
    if list_is_for_labels and config.input.class_names not in (None, catalog.names):
        raise PipelineError(
            f"the labels in {search.inputs.images.where} have their class ids already",
            "move `input.classes` to the pipeline that made it, or reorder them with `input.labels.keep`",
        )
    return catalog


# --- The class table, and the task ---


def _class_map(catalog: "Catalog", config: Config, settings: LabelsConfig) -> "ClassMap":
    """Applies `map`, `keep` and `crowds` to the class table."""
    from cropctl.labels.class_map import map_classes

    return map_classes(
        catalog,
        settings.map or {},
        settings.keep,
        drops_crowds=settings.crowds == "drop",
        needs_keypoints=config.writes_objects and config.output.task in (None, "pose"),
    )


def _kept_classes(objects: ObjectLabels) -> set[str] | None:
    """Returns the label files' names for the classes that are kept, or None if all are."""
    if not (objects.class_map and objects.label_set):
        return None
    places = zip(objects.label_set.catalog.names, objects.class_map.places, strict=True)
    return {name for name, place in places if place is not None}


def _with_usual_task(search: Search, catalog: "Catalog", kept_classes: set[str] | None) -> "Catalog":
    from cropctl.labels.catalog import with_usual_task

    catalog = with_usual_task(catalog, kept_classes)
    if catalog.finest_task and is_yolo_output(search.config, catalog) and not search.config.output.task:
        search.findings.choose(
            f"--task {catalog.yolo_task}, since too few objects have the shapes for {catalog.finest_task}"
        )
    return catalog


def _with_chosen_task(config: Config, catalog: "Catalog") -> "Catalog":
    task = config.output.task
    if not task:
        return catalog
    from cropctl.labels.catalog import with_task

    if config.makes_chips:
        reason = "a chip has only a class"
    elif not config.writes_objects:
        reason = "under `tile_class` a sample has only a class"
    elif not config.output.writer_class.has_loose_files:
        reason = "in shards, objects keep all their geometry"
    else:
        return with_task(catalog, task, output_label_format(config, catalog))
    raise PipelineError(f"`output.task` chooses the kind of YOLO rows, but {reason}", "leave the task out")


def _check_mirrored_keypoints(config: Config, catalog: "Catalog") -> None:
    """Stops a job that would mirror keypoints without knowing which of them change places."""
    mirrors = sum(step.mirrors for step in config.steps) % 2 == 1
    writes_keypoints = config.writes_objects and (config.output.task or catalog.task) == "pose"
    if not (mirrors and writes_keypoints) or config.input.ignores("shapes"):
        return
    from cropctl.labels.catalog import has_unknown_sides

    described = [category for category in catalog.categories if category.keypoints or category.flip]
    for category in described or catalog.categories:
        keypoint_count = len(category.keypoints) or catalog.keypoint_count
        if has_unknown_sides(category) and keypoint_count > 1:
            raise PipelineError(
                f"`flip` mirrors the keypoints of `{category.name}`, but nothing says which are left and "
                "right",
                "list each keypoint's mirror image as `flip_idx`, in data.yaml or in the COCO "
                "category, or leave the keypoints out with --ignore shapes",
            )


# --- Boxes from a CSV file ---


def _read_boxes(
    search: Search, file: JobFile, images: list[str]
) -> tuple[dict[str, tuple[CropBox, ...]], list[str] | None]:
    """Returns each image's boxes, and the names of their classes if they have any."""
    rows = labels.read_box_csv(file.read(), file.where)
    matches = LabelMatcher(search.config)(rows, images, search.inputs.images.folder.location)
    if not matches.names:
        raise PipelineError(
            f"{file.where} has boxes for none of the images: it names {matches.unmatched[0]}, and the images "
            f"are named like {images[0]}",
            "check that both are of the same dataset",
        )
    search.findings.ignore("boxes without an image", sum(len(rows[name]) for name in matches.unmatched))

    classes = _box_classes(rows, search.config.input.class_names or (), file.where)
    class_ids = {name: class_id for class_id, name in enumerate(classes or ())}
    boxes = {}
    for image, name_in_file in matches.names.items():
        boxes[image] = tuple(
            CropBox(corners, class_ids.get(name or "")) for corners, name in rows[name_in_file]
        )
    return boxes, classes


def _box_classes(
    rows: "Mapping[str, Sequence[CsvBox]]", listed: Sequence[str], where: str
) -> list[str] | None:
    """Returns the boxes' class names in id order, or None if the boxes have no classes."""
    from cropctl.labels.similar_classes import stop_at_similar_classes

    image_by_class = {}  # to name in an error
    for image, boxes in rows.items():
        for box in boxes:
            image_by_class[box.name] = image
    names = sorted(name for name in image_by_class if name)
    if not names:
        return None
    if None in image_by_class:
        raise PipelineError(
            f"{where} gives no class to a box of `{image_by_class[None]}`", "give every box one, or none"
        )
    if not listed:
        stop_at_similar_classes(names, where)
        return names
    listed_names = [class_name(name) for name in listed]
    check_all_are_listed(names, listed_names, f"{where} has the class")
    return listed_names
