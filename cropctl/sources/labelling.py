"""Gives each source its labels, and its boxes from a CSV file."""

import posixpath
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from cropctl import labels
from cropctl.config.keys import Config
from cropctl.core.table import Table
from cropctl.core.types import Record
from cropctl.errors import PipelineError, suggest, unreadable
from cropctl.images.stacks import without_page
from cropctl.labels.formats import LABEL_FORMATS, written_format
from cropctl.sources.masking import traced_catalog
from cropctl.sources.scenes import read_scenes
from cropctl.sources.search import Search
from cropctl.sources.source import Source
from cropctl.sources.stamps import catalog_stamp, labels_stamp, meaning_stamp
from cropctl.steps.base import CropBox
from cropctl.storage.folder import Entry, Folder
from cropctl.storage.locations import is_url, shared_folder

if TYPE_CHECKING:
    from cropctl.labels.class_map import ClassMap
    from cropctl.labels.formats.label_files import FoundLabels


@dataclass
class Labelling:
    """The labels and boxes of a job's images, by the images' names."""

    catalog: "labels.Catalog | None" = None
    class_map: "ClassMap | None" = None  # from the classes that are read to those of the catalog
    classes: list[str] | None = None  # of the samples, where each is cut from a box that has a class
    channels: int | None = None  # that the labels say the images have
    label_set: "labels.LabelSet | None" = None
    boxes: dict[str, tuple[CropBox, ...]] = field(default_factory=dict)
    folder_in_errors: str = ""
    pages: str | None = None  # `input.pages`
    # For the stamps:
    meaning: bytes = b""
    label_files: dict[str, Entry] = field(default_factory=dict)
    shared_files: list[Entry] = field(default_factory=list)  # those that concern every image

    @property
    def has_files(self) -> bool:
        return bool(self.label_set or self.boxes)

    def labelled(self, source: Source) -> Source:
        entry = self.label_set.entry(source.name) if self.label_set else None
        entry = entry and entry.shown_as(posixpath.join(self.folder_in_errors, entry.file.short))
        if source.labels and source.labels.is_unlabelled:  # a COCO file may still give its id and size
            entry = replace(entry or source.labels, is_unlabelled=True)
        return source._replace(labels=entry, boxes=self.boxes.get(source.name, ()))

    def on_own_page(self, source: Source) -> Source:
        """Gives a page of a stack only the objects that lie on its plane, if objects have planes."""
        if not (source.labels and self.label_set and self.label_set.on_page) or source.labels.is_unlabelled:
            return source
        from cropctl.labels.formats.vector_features import Page

        planes = source.pages.get("image")
        if planes and planes.stack.is_one_page:
            page = Page(without_page(source.key)[1], planes.stack)
        elif self.pages in ("first", "channels"):
            page = Page(has_all_planes=self.pages == "channels")
        else:
            return source
        return source._replace(labels=self.label_set.on_page(source.labels, page))

    @property
    def stamp(self) -> str:
        stamp = catalog_stamp(self.catalog, self.shared_files)
        return f"{stamp} {self.class_map.places}" if self.class_map else stamp

    def stamp_for(self, source: Source) -> object:
        entry = source.labels
        if not entry:
            return None
        stamp = labels_stamp(entry, self.meaning, self.label_files.get(entry.file.name))
        if entry.is_unlabelled:  # that depends on the rest of its split
            return stamp, "unlabelled"
        return stamp


def read_labels(
    search: Search, sources: Table[Source], inherited: Record | None, of_map: "labels.Catalog | None"
) -> Labelling:
    """Reads the labels and the boxes that the pipeline names.

    `inherited` is an earlier run's catalog, and `of_map` that of the predictions, if those are traced.
    """
    config, inputs, labelling = search.config, search.inputs, Labelling(of_map)
    if config.input.ignores("labels") and config.input.labels:
        raise PipelineError("`input.labels` is given, but `input.ignore` has `labels`", "keep one")
    images = [source.name for source in sources.values()] if inputs.labels or inputs.box_file else []
    if inputs.labels:
        labelling = _read_label_files(search, inputs.labels, sources, images)
    elif config.input.labels and config.input.labels.trace:
        labelling.catalog = traced_catalog(config)
    elif inherited and not config.input.ignores("labels"):
        labelling.catalog = _inherited_catalog(search, inherited)
    if labelling.catalog and (given := config.input.labels) and given.changes_classes:
        from cropctl.sources.label_classes import choose_classes

        labelling.class_map = choose_classes(labelling.catalog, config)
        labelling.catalog = labelling.class_map.catalog
    if inputs.labels:
        _check_label_files(search, inputs.labels, sources, images, labelling)
    if inputs.box_file:
        labelling.boxes, labelling.classes = _read_boxes(search, *inputs.box_file, images)
        labelling.shared_files.append(inputs.box_file[1])
    if config.makes_chips and labelling.catalog:
        labelling.classes = list(labelling.catalog.names)
    if labelling.catalog:
        from cropctl.sources.mirrors import check_mirrored_keypoints

        labelling.catalog = _with_usual_task(search, labelling)
        labelling.catalog = _with_task(labelling.catalog, config)
        check_mirrored_keypoints(labelling.catalog, config)
    elif key := _key_that_needs_labels(config):
        place = "input.labels.path" if config.input.labels else "input.labels"
        raise PipelineError(f"`{key}` needs labels to read", f"give their path as `{place}` (--labels)")
    return labelling


def _inherited_catalog(search: Search, record: Record) -> "labels.Catalog":
    config, catalog = search.config, labels.Catalog.from_record(record)
    # Otherwise a list names the classes of a file of boxes, or `Grouper` has refused it.
    are_for_labels = config.makes_chips or (config.input.labels and not config.box_source)
    if are_for_labels and config.input.class_names not in (None, catalog.names):
        raise PipelineError(
            f"the labels in {search.inputs.images.where} have their class ids already",
            "move `input.classes` to the pipeline that made it, or reorder them with `input.labels.keep`",
        )
    return catalog


def _key_that_needs_labels(config: Config) -> str | None:
    given = {
        "boxes: labels": config.makes_chips,
        "output.labels": config.output.labels,
        "output.task": config.output.task,
        "input.labels": config.input.labels,
    }
    return next(filter(given.get, given), None)


def _with_usual_task(search: Search, labelling: Labelling) -> "labels.Catalog":
    from cropctl.labels.catalog import with_usual_task

    assert labelling.catalog
    config, kept = search.config, None
    if labelling.class_map and labelling.label_set:
        places = zip(labelling.label_set.catalog.names, labelling.class_map.places, strict=True)
        kept = {name for name, place in places if place is not None}
    catalog = with_usual_task(labelling.catalog, kept)
    is_yolo = (config.output.labels or written_format(catalog.format)) == "yolo"
    writes_rows = is_yolo and config.output.writer.has_loose_files and not config.makes_chips
    if catalog.finest_task and writes_rows and not config.output.task:
        search.findings.choose(
            f"--task {catalog.yolo_task}, since too few objects have the shapes for {catalog.finest_task}"
        )
    return catalog


def _with_task(catalog: "labels.Catalog", config: Config) -> "labels.Catalog":
    if not (task := config.output.task):
        return catalog
    from cropctl.labels.catalog import with_task

    if config.makes_chips or not config.output.writer.has_loose_files:
        why = (
            "a chip has only a class" if config.makes_chips else "in shards, objects keep all their geometry"
        )
        raise PipelineError(f"`output.task` chooses the kind of YOLO rows, but {why}", "leave the task out")
    return with_task(catalog, task, config.output.labels or written_format(catalog.format))


def _read_label_files(
    search: Search, found: "FoundLabels", sources: Table[Source], images: list[str]
) -> Labelling:
    from cropctl.sources.label_names import LabelMatcher

    config, listing = search.config, search.inputs.images
    given = config.input.labels
    assert given
    label_set = labels.open_labels(
        found,
        classes=config.input.class_names,
        images=images,
        images_in=listing.folder.location,
        class_field=given.class_field,
        matcher=LabelMatcher(config),
        read_scenes=partial(read_scenes, search, sources),
    )
    search.findings.ignore("labels without an image", len(label_set.unmatched))
    search.findings.ignore("label files without objects", label_set.passed_over)
    search.findings.count_all("left_out", label_set.left_out)
    for choice in label_set.choices:
        search.findings.choose(choice)
    return Labelling(
        label_set.catalog,
        channels=label_set.channels,
        label_set=label_set,
        folder_in_errors=_folder_in_errors(found, config.output.path),
        pages=config.input.pages,
        meaning=meaning_stamp(label_set.meaning),
        label_files={entry.name: entry for entry in found.labels},
        shared_files=[entry for level in found.class_files for entry in level],
    )


def _check_label_files(
    search: Search, found: "FoundLabels", sources: Table[Source], images: list[str], labelling: Labelling
) -> None:
    from cropctl.labels.model import EVERYTHING
    from cropctl.labels.similar_classes import stop_at_similar_object_classes
    from cropctl.sources.label_checks import check_names_fit, check_objects_fit, check_shapes

    config, label_set, where = search.config.input, labelling.label_set, found.folder.describe(found.name)
    assert label_set and config.labels
    if LABEL_FORMATS[label_set.catalog.format].has_typed_classes and not config.class_names:
        renames = config.labels.map or {}
        stop_at_similar_object_classes(label_set.catalog.names, where, renames, config.labels.keep)
    check_shapes(search, label_set.shapes)
    if config.labels.unlabelled is None:
        check_names_fit(label_set, images, where)
    wanted = labelling.class_map.wanted if labelling.class_map else EVERYTHING
    check_objects_fit(search, sources, label_set, wanted, where)


def _folder_in_errors(found: "FoundLabels", output: str) -> str:
    """What an error puts before a label file's short name.

    Errors are stored in receipts, so the path must not depend on the working directory. It starts from the
    folder that holds both the labels and the output, which is where a command is usually run.
    """
    if is_url(found.folder.location):
        return found.folder.describe(found.base)
    if is_url(output):
        return ""
    folder = Path(found.folder.location, found.base)
    shared = Path(shared_folder([folder.as_posix(), output]) or folder.anchor)
    return folder.as_posix() if shared == shared.parent else "/".join(folder.relative_to(shared).parts)


def _read_boxes(
    search: Search, folder: Folder, file: Entry, images: list[str]
) -> tuple[dict[str, tuple[CropBox, ...]], list[str] | None]:
    """Returns each image's boxes, and the names of their classes if they have any."""
    from cropctl.labels.similar_classes import stop_at_similar_classes
    from cropctl.sources.label_names import LabelMatcher

    where = folder.describe(file.name)
    try:
        rows = labels.read_box_csv(folder.read(file.name), where)
    except OSError as error:
        raise PipelineError.from_error(unreadable(where, error)) from None
    matches = LabelMatcher(search.config)(rows, images, search.inputs.images.folder.location)
    if not matches.names:
        raise PipelineError(
            f"{where} has boxes for none of the images: it names {matches.unmatched[0]}, and the images "
            f"are named like {images[0]}",
            "check that both are of the same dataset",
        )
    search.findings.ignore("boxes without an image", sum(len(rows[name]) for name in matches.unmatched))
    used = {box.name: image for image, boxes in rows.items() for box in boxes}
    classes = _box_classes(used, search.config.input.class_names or (), where)
    if classes and not search.config.input.class_names:
        stop_at_similar_classes(classes, where)
    ids = {name: number for number, name in enumerate(classes or ())}
    return {
        image: tuple(CropBox(corners, ids.get(name or "")) for corners, name in rows[named])
        for image, named in matches.names.items()
    }, classes


def _box_classes(used: dict[str | None, str], given: tuple[str, ...], where: str) -> list[str] | None:
    """The class names in id order. `used` has an image for each class in the file, to name in errors."""
    from cropctl.labels.text import class_name

    listed, names = list(map(class_name, given)), sorted(filter(None, used))
    if names and None in used:
        raise PipelineError(
            f"{where} gives no class to a box of `{used[None]}`", "give every box one, or none"
        )
    if listed and (unlisted := [name for name in names if name not in listed]):
        raise PipelineError(
            f"{where} has the class `{unlisted[0]}`, which `input.classes` does not list",
            f"add it, or {suggest(unlisted[0], listed)}",
        )
    return (listed or names) if names else None
