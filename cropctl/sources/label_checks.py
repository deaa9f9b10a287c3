"""Judges a set of label files against its images.

A fault of the whole set stops the job, and a few strays do not. Images that nobody has labelled are left out,
since their objects would be taught as background. This module brings the label readers with it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

from cropctl.config.keys import Config, LabelsConfig
from cropctl.core.table import Table
from cropctl.core.types import Size
from cropctl.core.values import metres
from cropctl.core.vocabulary import split_in, split_name
from cropctl.errors import InputError, PipelineError
from cropctl.geometry.placement import Placement
from cropctl.images.info import PictureInfo
from cropctl.labels.buffers import Radius, radius_in_pixels
from cropctl.labels.formats import LABEL_FORMATS
from cropctl.labels.formats.drawn_shapes import NO_CLASS, ShapeSurvey
from cropctl.labels.formats.label_set import UNLABELLED_IMAGE, LabelSet, SceneHeader
from cropctl.labels.model import EVERYTHING, Wanted
from cropctl.labels.repair import FRACTIONAL, MOSTLY_OUTSIDE, fault_of_most
from cropctl.labels.similar_classes import stop_at_similar_object_classes
from cropctl.sources.georeferences import is_recorded, read_georeferenced_info, recorded_pixel_size
from cropctl.sources.search import Search
from cropctl.sources.source import Source, StoredTiles
from cropctl.sources.splits.declared import DeclaredSplits

if TYPE_CHECKING:
    from cropctl.labels.class_map import ClassMap

_IMAGES_SURVEYED = 9
_ENOUGH_BYTES = 1 << 20  # of sound labels: a slide's may take a minute to parse
_FEW_STRAYS = 2
_STRAY_SHARE = 0.05


def check_label_set(
    search: Search, sources: Table[Source], images: list[str], labels: LabelSet, class_map: "ClassMap | None"
) -> None:
    """Raises a `PipelineError` for a fault of the set as a whole. `images` are the names of the sources."""
    config = search.config.input
    settings = config.labels or LabelsConfig()
    found = search.inputs.labels
    where = found.where if found else search.inputs.images.where

    if LABEL_FORMATS[labels.catalog.format].has_typed_classes and not config.class_names:
        renames = settings.map or {}
        stop_at_similar_object_classes(labels.catalog.names, where, renames, settings.keep)
    if settings.unlabelled is None:
        _check_names_fit(labels, images, where)
    if not config.ignores("shapes"):
        wanted = class_map.wanted if class_map else EVERYTHING
        if fault := fault_of_most(_surveyed_objects(search, sources, labels, wanted)):
            raise PipelineError(f"{where}: {fault}, or keep only what fits with --ignore shapes")


def check_shapes(search: Search, labels: LabelSet) -> None:
    """Stops if any shape is of an unknown kind, or if more than a few strays have no area."""
    config = search.config.input
    shapes = labels.shapes
    search.findings.leave_out("points and lines", shapes.lines.total())
    search.findings.leave_out("empty shapes", shapes.empty)
    search.findings.leave_out("shapes that cannot be read", shapes.unread)
    if config.ignores("shapes"):
        return
    if shapes.unread:
        raise PipelineError(
            f"{shapes.first_unread}, which cropctl cannot read",
            "draw such shapes as boxes or polygons, or go on without them with --ignore shapes",
        )
    names = list(filter((config.labels or LabelsConfig()).keeps, sorted(shapes.lines)))
    are_most = sum(shapes.lines[name] for name in names) > shapes.with_area
    # Sets of boxes from LabelMe and CVAT often have lanes or landmarks too, which are for another task.
    paints = config.masks and config.masks.paint
    each_class_counts = paints or LABEL_FORMATS[labels.catalog.format].is_vector
    for name in sorted(names, key=shapes.lines.__getitem__, reverse=True):
        if are_most or (each_class_counts and not _are_strays(shapes, name)):
            lines = shapes.lines[name]
            of_class = "" if name == NO_CLASS else f" of the class `{name}`"
            raise PipelineError(
                f"{lines:,} of the {lines + shapes.areas[name]:,} shapes{of_class} are points or lines, "
                f"which have no area, as in {shapes.first_lines[name]}",
                "give them a radius on the ground with --buffer 3m or in pixels with --buffer 3, or go on "
                "without them with --ignore shapes",
            )
    if shapes.empty > shapes.with_area + shapes.lines.total():
        raise PipelineError(
            f"{shapes.empty:,} shapes have no geometry or too few points, as in {shapes.first_empty}",
            "export them again, or go on without them with --ignore shapes",
        )


def _are_strays(shapes: ShapeSurvey, name: str) -> bool:
    """True if the lines and points of a class are slips of the hand or notes, and not labels."""
    lines = shapes.lines[name]
    if areas := shapes.areas[name]:
        return lines <= min(areas, max(_FEW_STRAYS, _STRAY_SHARE * areas))
    return name == NO_CLASS  # rulers and landmarks, beside regions that have classes


def _check_names_fit(labels: LabelSet, images: list[str], where: str) -> None:
    """Stops if many labels have no image while many images have no labels: their names have come apart."""
    without_labels = [image for image in images if image not in labels.entries]
    most_tolerated = max(_FEW_STRAYS, len(images) / 4)
    if len(labels.strays) > most_tolerated and len(without_labels) > most_tolerated:
        raise PipelineError(
            f"{where}: {len(labels.strays):,} sets of labels fit no image, such as {labels.strays[0]}, while "
            f"{len(without_labels):,} images have none, such as {without_labels[0]}",
            "correct their names, keep those images with --set input.labels.unlabelled=background, or leave "
            "them out with --set input.labels.unlabelled=drop",
        )


def _surveyed_objects(
    search: Search, sources: Table[Source], labels: LabelSet, wanted: Wanted
) -> Iterator[tuple[str, Counter[str]]]:
    """Reads a few images' labels, from all over the set. Yields each image with the counts of its objects."""
    step = max(len(labels.entries) // _IMAGES_SURVEYED, 1)
    images = sorted(labels.entries)[::step][:_IMAGES_SURVEYED]
    sound_bytes = 0
    for image, scene in zip(images, read_scene_headers(search, sources, images), strict=True):
        height, width = scene.size
        if scene.fault or not (height and width):
            continue
        if scene.is_transposed and search.config.input.exif != "ignore":
            height, width = width, height
        entry = labels.entries[image]
        if search.config.buffer:
            if not scene.radius:
                continue  # its worker says that it records no pixel size
            entry = entry.widened(scene.radius)
        try:
            counts = entry.resolve((height, width), scene.geo, wanted).counts
        except InputError:
            continue  # it fails by itself, when its turn comes
        yield image, counts
        if not (counts[FRACTIONAL] or counts[MOSTLY_OUTSIDE]):
            sound_bytes += len(entry.file.data)
            if sound_bytes > _ENOUGH_BYTES:
                return


def read_scene_headers(search: Search, sources: Table[Source], names: Sequence[str]) -> list[SceneHeader]:
    """Reads how large the images with these names are, and where on the ground they lie.

    A vector file that covers many images finds each one's objects by that.
    """
    by_name = {source.name: source for source in sources.values()}
    named_sources = [by_name[name] for name in names]
    headers = []
    with ThreadPoolExecutor(1 + search.inputs.images.folder.extra_threads) as pool:
        for header in pool.map(partial(_scene_header, search), named_sources):
            headers.append(header)
            search.advance(0)
    return headers


def _scene_header(search: Search, source: Source) -> SceneHeader:
    if isinstance(source.content, StoredTiles):
        return SceneHeader((0, 0), None)
    stored = source.files["image"].info
    if source.record and stored:
        # A receipt keeps the georeference and the pixel size of the original image.
        placement = Placement.from_record(source.record["placement"])
        geo = None
        if stored.geo and not search.config.input.ignores("georeference"):
            geo = stored.geo.placed(placement)
        radius = _radius_on(stored, source.record["source_size"], placement, search.config)
        return SceneHeader(stored.shape[:2], geo, radius=radius)
    try:
        info = read_georeferenced_info(source, search.inputs.roots["images"], search.config.input)
    except InputError as error:
        return SceneHeader((0, 0), None, str(error))
    # The size and the georeference stay as they are stored, since an EXIF orientation moves no ground.
    size = info.shape[:2]
    radius = _radius_on(info, size, Placement.whole(size), search.config)
    return SceneHeader(size, info.geo, is_transposed=info.orientation > 4, radius=radius)


def _radius_on(original: PictureInfo, size: Size, placement: Placement, config: Config) -> Radius | None:
    """Returns `buffer` in the pixels of an image that has this placement in its original.

    Which of two pixel sizes holds is settled later, so this takes the one that reaches farther.
    """
    if not config.buffer:
        return None
    pixel_sizes = []
    recorded = recorded_pixel_size(original, size)
    if recorded and is_recorded(recorded):
        pixel_sizes.append(placement.pixel_size(recorded))
    if length := config.input.pixel_size:
        pixel_sizes.append(placement.pixel_size((metres(length), metres(length))))
    return radius_in_pixels(config.buffer, min(pixel_sizes, default=None))


# --- Images without labels ---


def without_unlabelled(
    search: Search, sources: Table[Source], labels: LabelSet, splits: DeclaredSplits
) -> Table[Source]:
    """Returns the sources to read. A split with no labels at all stays, as a benchmark's test set does."""
    setting = (search.config.input.labels or LabelsConfig()).unlabelled
    labelled = labels.entries.keys() - labels.only_listed
    if search.config.input.area:  # it says how far a map was surveyed, so the features need not show that
        labelled |= labels.beyond_features
    if setting == "background" or all(source.name in labelled for source in sources.values()):
        return sources
    labelled_folders = {_folder_of(name) for name in labelled}
    labelled_splits = {splits.split_of(source) for source in sources.values() if source.name in labelled}

    def is_background(source: Source, split: str | None) -> bool:
        if setting or not labels.missing_file_is_background:
            return False
        if split:
            return split in labelled_splits
        folder = _folder_of(source.name)
        return folder in labelled_folders or not _is_unlabelled_split(folder, labelled_folders)

    kept = Table[Source]()
    for key, source in sources.items():
        split = splits.split_of(source)
        if source.name in labelled or source.problem or is_background(source, split):
            kept[key] = source
        elif not labelled:
            search.findings.choose("no image has labels, so all are written without any")
            kept[key] = source._replace(labels=UNLABELLED_IMAGE)
        # An unlabelled `train` would be trained on, and shares would deal it to the other splits too.
        elif split and split not in labelled_splits and not split_name(split).startswith("train"):
            search.findings.choose(f"the split {split} has no labels, and is written without any")
            kept[key] = source._replace(labels=UNLABELLED_IMAGE)
        else:
            search.findings.leave_out("unlabelled images")
    return kept


def _folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def _is_unlabelled_split(folder: str, labelled_folders: set[str]) -> bool:
    """True for `test/` beside a labelled `train/`, where the splits are merged. False for `backgrounds/`."""
    parts = folder.split("/")
    for depth, part in enumerate(parts, 1):
        if split_in(part):
            split_folder = "/".join(parts[:depth]) + "/"
            return not any(f"{other}/".startswith(split_folder) for other in labelled_folders)
    return False
