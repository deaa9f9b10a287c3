"""`Inputs`: the listing of all that a pipeline names. A rerun with nothing to do gets no further."""

import os
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from posixpath import dirname, relpath
from typing import TYPE_CHECKING, NamedTuple

from cropctl.config.keys import Config, InputConfig
from cropctl.config.raw import TypedPath
from cropctl.core.limits import MAX_PIPELINE_BYTES
from cropctl.core.models import Place
from cropctl.core.names import stem_of
from cropctl.core.progress import Advance, Progress, advance_silently
from cropctl.core.system import native
from cropctl.dataset.receipts import MANIFEST
from cropctl.errors import PipelineError, machine_fault, unreadable
from cropctl.images.mask_values import MaskMap
from cropctl.sources.layouts.recognition import Layout, recognise_layout
from cropctl.sources.parts import (
    PartsByPicture,
    check_no_part_is_annotated,
    find_parts,
    set_aside_parts_of_images,
)
from cropctl.sources.picture_files import place_of_part
from cropctl.sources.source import FileRef, Root
from cropctl.sources.stamps import digest_of_file, listings_stamp
from cropctl.storage import archive_at, open_folder
from cropctl.storage.folder import Entry, Folder
from cropctl.storage.globs import glob_matcher, split_glob
from cropctl.storage.listing import Listing, list_location
from cropctl.storage.locations import is_url, path_within, portable, split_location

if TYPE_CHECKING:
    from cropctl.labels.formats.label_files import FoundLabels
    from cropctl.sources.attachments import Attachment

_MAX_MAP_BYTES = 4 * MAX_PIPELINE_BYTES
_VOC_IMAGES = "/JPEGImages/"
_VOC_FOLDERS = ("JPEGImages", "Annotations", "SegmentationClass", "SegmentationObject")


class JobFile(NamedTuple):
    """A file that the whole job depends on, such as a table. If it cannot be read, the job stops."""

    folder: Folder
    entry: Entry

    @property
    def where(self) -> str:
        """The file's path, as messages show it."""
        return self.folder.describe(self.entry.name)

    def read(self) -> bytes:
        try:
            return self.folder.read(self.entry.name)
        except OSError as error:
            raise PipelineError.from_error(unreadable(self.where, error)) from None

    def digest(self) -> bytes:
        """Hashes the file, which may be larger than memory."""
        try:
            return digest_of_file(self.folder, self.entry.name)
        except OSError as error:
            raise PipelineError.from_error(unreadable(self.where, error)) from None


class SplitLists(NamedTuple):
    """The files that list a dataset's splits. As a rule, they lie outside the pipeline's paths."""

    image_sets: list[JobFile]  # VOC's
    of_labels: list[Entry]  # in the labels' folder


class CallFiles(NamedTuple):
    """What decides the results of the user's functions. Without `call`, both lists are empty."""

    names: list[str]
    files: list[JobFile]

    def versions(self) -> list[object]:
        """Returns plain values that change when a function may give other results. This reads the files."""
        versions: list[object] = [*self.names]
        for file in self.files:
            entry = file.entry
            versions.append((entry.name, entry.size, entry.version))
            if entry.inode_stamp or entry.version == "":
                versions.append(file.digest())
        return versions


class Inputs(NamedTuple):
    """The files at each of a pipeline's paths."""

    layout: Layout
    listings: dict[str, Listing]  # of the images, and of any masks, pairs and predictions
    roots: dict[str, Root]  # by the same names
    labels: "FoundLabels | None"
    area: "FoundLabels | None"
    box_file: JobFile | None
    neighbours: dict[str, list[Entry]]  # by root: the attachments' files that its listing passes over
    split_lists: SplitLists
    mask_map: MaskMap | None
    tables: list[JobFile]
    calls: CallFiles
    parts: dict[str, PartsByPicture]  # by root: the further files of its VRTs and slides

    @property
    def images(self) -> Listing:
        return self.listings["images"]

    def stamp(self, max_pixels: int) -> str | None:
        """Returns a hash that changes when any input file may have, or the limit that can decide a codec."""
        entries = list(chain.from_iterable(self.neighbours.values()))
        for file in (self.box_file, *self.tables, *self.calls.files):
            if file:
                entries.append(file.entry)
        for part in self._all_parts():
            entries.append(Entry(part.name, part.size, part.version, part.inode_stamp))

        # These go without the folders above them, so that the stamp is the same wherever the project is put.
        split_lists = [file.entry for file in self.split_lists.image_sets] + self.split_lists.of_labels
        for entry in split_lists:
            entries.append(entry._replace(name=entry.name.rpartition("/")[2]))
        for found in filter(None, (self.labels, self.area)):
            for entry in chain(found.labels, *found.class_files):
                entries.append(entry._replace(name=relpath(entry.name, found.name or ".")))

        settings: list[object] = [max_pixels]
        if self.mask_map:
            settings.append(self.mask_map.ids)
        settings += self.calls.names
        return listings_stamp(self.listings.values(), entries, *settings)

    def _all_parts(self) -> Iterator[FileRef]:
        for by_picture in self.parts.values():
            yield from chain.from_iterable(by_picture.values())

    def label_and_table_files(self) -> Iterator[tuple[Folder, Entry]]:
        """Yields the files that are read before any image: labels, areas, class lists, boxes and tables."""
        for file in (self.box_file, *self.tables):
            if file:
                yield file
        for found in filter(None, (self.labels, self.area)):
            for entry in chain(found.labels, *found.class_files):
                yield found.folder, entry

    def files(self) -> Iterator[tuple[Folder, str]]:
        """Yields every file that was listed, as its folder and its name."""
        for root, listing in self.listings.items():
            for entry in chain(listing, self.neighbours.get(root, ())):
                if not listing.why_ignored(entry.name):
                    yield listing.folder, entry.name
        for part in self._all_parts():
            yield place_of_part(self.roots[part.root].folder, part)
        for folder, entry in chain(self.split_lists.image_sets, self.calls.files):
            yield folder, entry.name
        if self.labels:
            for entry in chain(self.labels.labels, *self.labels.class_files, self.split_lists.of_labels):
                yield self.labels.folder, entry.name
        if self.area:
            for entry in self.area.labels:
                yield self.area.folder, entry.name


def list_inputs(
    typed: Config, progress: Progress, attachments: "Sequence[type[Attachment]]", may_stop: bool = True
) -> Inputs:
    """Lists each of the pipeline's paths once, with the files of these `attachments` beside them.

    The result's `layout` has the pipeline to go on with, in which the input is spelled out.
    """
    mask_map = _read_mask_map(typed)  # first, so that a bad map is told at once
    calls = _list_call_files(typed)
    area = _list_area(typed)

    listings = {}
    neighbours = {}
    with progress.phase("listing", "files") as advance:
        listing = _list_pictures(typed, "images", folders_read(typed)["images"], advance)
        parts_of_images = set_aside_parts_of_images(listing, typed.input)
        if may_stop:
            check_no_part_is_annotated(listing, parts_of_images)
        layout = _layout_beside(area, typed, listing, _endings_of(attachments, typed), may_stop)
        config = layout.config
        for root, location in folders_read(config).items():
            listings[root] = _listed_already(layout, root) or _list_pictures(config, root, location, advance)
            if root != "predictions":
                neighbours[root] = _list_neighbours(config, location, listings[root], attachments, advance)
    images = listings["images"]
    images.ignore(config.input.ignore)
    parts = find_parts(listings, config.input)

    labels = _list_labels(config, images)
    if labels and area and labels.apart_from(area).labels:  # or else the labels are meant as the area too
        labels = labels.apart_from(area)
    split_lists = _find_split_lists(config, listings, labels)
    box_file = None
    if config.box_source and not config.makes_chips:
        box_file = _find_file(config.box_source, "`boxes` is a list, a CSV file or `labels`")
    tables = _list_tables(layout)
    roots = _roots(listings, config)
    return Inputs(
        layout,
        listings,
        roots,
        labels,
        area,
        box_file,
        neighbours,
        split_lists,
        mask_map,
        tables,
        calls,
        parts,
    )


def _layout_beside(
    area: "FoundLabels | None", typed: Config, listing: Listing, endings: Sequence[str], may_stop: bool
) -> Layout:
    """Recognises the layout. An area's files look like labels, but are not taken for them unasked."""
    layout = recognise_layout(typed, listing, endings, may_stop)
    if not area or typed.input.labels:
        return layout
    labels = _list_labels(layout.config, listing)
    if not labels or labels.apart_from(area).labels:
        return layout
    ignoring = typed.input.model_copy(update={"ignore": (*typed.input.ignore, "labels")})
    layout = recognise_layout(typed.model_copy(update={"input": ignoring}), listing, endings, may_stop)
    return layout._replace(typed=typed)


def _endings_of(attachments: "Sequence[type[Attachment]]", config: Config) -> list[str]:
    return [ending for attachment in attachments for ending in attachment.endings(config)]


def spelled_out_input(
    typed: Config, located: Config, attachments: "Sequence[type[Attachment]]"
) -> InputConfig:
    """Returns `input` with the keys that are recognised. Its paths are written as `typed` has them."""
    listing = list_location(folders_read(located)["images"], located.output.path, advance_silently, False)
    as_typed = dict(zip(located.inputs_named().values(), typed.inputs_named().values(), strict=True))
    top = located.input.images

    def path_as_typed(_place: Place, location: str) -> str:
        if location in as_typed or not location.startswith(f"{top}/"):
            return as_typed.get(location, location)
        return typed.input.images.removesuffix("/") + location.removeprefix(top)

    set_aside_parts_of_images(listing, located.input)
    endings = _endings_of(attachments, located)
    layout = _layout_beside(_list_area(located), located, listing, endings, may_stop=True)
    return layout.config.input.with_paths(path_as_typed)


# --- The pipeline's paths, before they are listed ---


def folders_read(config: Config) -> dict[str, str]:
    """Returns the location of each folder of pictures, by its root."""
    # A manifest stands for its output, as Makefiles have it.
    return {root: path.removesuffix(f"/{MANIFEST}") for root, path in _paths_of_pictures(config).items()}


def _paths_of_pictures(config: Config) -> dict[str, str]:
    paths = {"images": config.input.images}
    if config.input.masks and config.input.masks.path:
        paths["masks"] = config.input.masks.path
    if config.input.pairs and config.input.pairs.path:
        paths["pairs"] = config.input.pairs.path
    join = config.stored_join
    if join and join.predictions:
        paths["predictions"] = join.predictions
    return paths


def files_named(config: Config) -> Iterator[tuple[Folder, str]]:
    """Yields each path that the pipeline reads, such as a table, as its folder and its name."""
    for location in config.inputs_named().values():
        parent, name = split_location(location)
        yield open_folder(parent), name


def stamp_of_archives(config: Config) -> str | None:
    """Stands for `Inputs.stamp` if every input lies in an archive, so that a rerun need not open one."""
    if config.calls:
        return None
    entries = []
    places = []
    for path in config.inputs_named().values():
        base, pattern = split_glob(path)
        archive = archive_at(base)
        if not archive:
            return None
        entry = archive.parent.stat(archive.name)
        if not entry:
            return None
        entries.append(entry)
        places.append((archive.inner, pattern))
    return listings_stamp([], entries, config.input.max_pixels, places)


def check_output_is_apart(config: Config, declared_splits: Sequence[str] = ()) -> None:
    """Refuses an output whose own samples a rerun would take for inputs. It may still lie inside an input."""
    output = config.output
    written_names = ["manifest", *declared_splits, *output.writer_class.top_names]
    written_names += [split for split, _ in output.shares]
    if output.split == "given":
        written_names += ["train", "val", "test"]
    for root, location in folders_read(config).items():
        base, pattern = split_glob(location)
        inner_path = path_within(output.path, base)
        if inner_path is not None and _reads_any_of(written_names, inner_path, pattern):
            where = open_folder(output.path).describe(inner_path)
            raise PipelineError(
                f"{where} holds the {root} to read, and the output would be written there too",
                "choose a folder of its own for the output",
            )


def _reads_any_of(top_names: Sequence[str], inner_path: str, pattern: str) -> bool:
    """True if an input at `inner_path` within the output, with this glob, reaches into any of these names."""
    if inner_path:
        return inner_path.partition("/")[0] in top_names
    first_wildcard = pattern.partition("/")[0]
    if not first_wildcard:  # the input is the output's whole folder
        return True
    return any(map(glob_matcher(first_wildcard), top_names))


# --- Pictures, and the files beside them ---


def _list_pictures(config: Config, root: str, location: str, advance: Advance) -> Listing:
    opens_tar = root != "images"  # a tar that is given as the images is a WebDataset
    listing = list_location(location, config.output.path, advance, opens_tar)
    if not (listing.count or os.path.isdir(native(listing.folder.location))):
        raise PipelineError(f"{listing.where} does not exist", f"check the path of the {root}")
    return listing


def _listed_already(layout: Layout, root: str) -> Listing | None:
    """Returns the listing of the images, or of a folder that was recognised in them."""
    location = folders_read(layout.config)[root]
    is_as_typed = location == folders_read(layout.typed).get(root)
    if root == "images" and (is_as_typed or location == f"{layout.listing.folder.location}/**"):
        return layout.listing
    return None if is_as_typed else layout.listing.part(location, layout.config.output.path)


def _roots(listings: Mapping[str, Listing], config: Config) -> dict[str, Root]:
    """Labels each folder with its name, and with its parent's too where two folders have one name.

    The folder of a single file is labelled so that messages show that file as the user typed it.
    """
    locations = _paths_of_pictures(config)
    paths = {}
    for root, listing in listings.items():
        paths[root] = tuple(portable(listing.folder.location, "any://").split("/"))
    folders_by_name = Counter(parts[-1] for parts in set(paths.values()))
    roots = {}
    for root, parts in paths.items():
        label = parts[-1]
        if folders_by_name[label] > 1:
            label = "/".join(parts[-2:])
        location = locations[root]
        if listings[root].is_one_file and isinstance(location, TypedPath) and not is_url(location):
            label = dirname(location.as_typed)
        roots[root] = Root(listings[root].folder, label)
    return roots


def _list_neighbours(
    config: Config,
    location: str,
    pictures: Listing,
    attachments: "Sequence[type[Attachment]]",
    advance: Advance,
) -> list[Entry]:
    """Finds the attachments' files that the listing of one file or of a glob has passed over."""
    if pictures.is_one_file:
        picture = next(iter(pictures)).name
        names = [name for attachment in attachments for name in attachment.names_beside(picture, config)]
        return list(_existing(pictures, names))
    folder, slash, last_part = location.rpartition("/")
    if pictures.is_whole_folder or last_part in ("*", "**"):
        return []
    endings = tuple(ending for attachment in attachments for ending in attachment.endings(config))
    # A glob has no "or", so this one takes any file whose last letter fits, and the loop sifts those.
    last_letters = "".join(sorted({ending[-1] for ending in endings}))
    glob = f"{folder}{slash}*.*[{last_letters}{last_letters.upper()}]"
    is_listed = glob_matcher(pictures.glob)
    neighbours = []
    for entry in list_location(glob, config.output.path, advance):
        if entry.name.lower().endswith(endings) and not is_listed(entry.name):
            neighbours.append(entry)
    return neighbours


def _existing(pictures: Listing, names: Sequence[str]) -> Iterator[Entry]:
    """Yields the files of these names in the pictures' folder, with a lower or upper case extension."""
    for name in names:
        stem = stem_of(name)
        with_upper_extension = stem + name[len(stem) :].upper()
        try:
            entry = pictures.folder.stat(name) or pictures.folder.stat(with_upper_extension)
        except OSError as error:
            if fault := machine_fault(error):
                raise fault from None
            return  # a store may allow access to the one file alone
        if entry:
            yield entry


# --- Labels, and the lists of splits that come with them ---


def _list_labels(config: Config, images: Listing) -> "FoundLabels | None":
    labels = config.input.labels
    if not (labels and labels.path):
        return None
    from cropctl.labels.formats.label_files import find_labels

    return find_labels(labels.path, labels.format, images.folder.location, config.output.path)


def _list_area(config: Config) -> "FoundLabels | None":
    if not config.input.area:
        return None
    from cropctl.labels.formats.label_files import find_area

    return find_area(config.input.area, config.output.path)


def _find_split_lists(
    config: Config, listings: Mapping[str, Listing], labels: "FoundLabels | None"
) -> SplitLists:
    are_required = config.output.split == "given"
    # Such lists are of the images that have labels or masks, so they are not read for images alone.
    is_annotated = bool(labels) or "masks" in listings
    if not (are_required or (config.keeps_declared_splits and is_annotated)):
        return SplitLists([], [])
    from cropctl.labels.formats.splits import VOC_TASKS, image_sets_in, split_lists_near

    tasks = VOC_TASKS[::-1] if "masks" in listings else VOC_TASKS
    image_sets = []
    for location in dict.fromkeys(_dataset_folders(listings, labels, are_required)):
        folder = open_folder(location)
        for entry in image_sets_in(folder, "", tasks):
            image_sets.append(JobFile(folder, entry))
    return SplitLists(image_sets, split_lists_near(labels) if labels else [])


def _dataset_folders(
    listings: Mapping[str, Listing], labels: "FoundLabels | None", are_required: bool
) -> Iterator[str]:
    """Yields the folders that may hold ImageSets: each path's own, and the one above it."""
    locations = [listing.folder.location for listing in listings.values()]
    if labels and labels.labels:
        first_label_file = f"{labels.folder.location.rstrip('/')}/{labels.labels[0].name}"
        locations.append(split_location(first_label_file)[0])
    for location in locations:
        yield location
        archive = archive_at(location)
        if archive and not archive.inner:
            continue  # what lies beside a download is no part of it
        parent, name = split_location(location)
        # A bucket's policy may allow only the prefixes that the job names.
        if are_required or name in _VOC_FOLDERS or not open_folder(location).is_remote:
            yield parent
    images = listings["images"]
    for name, _, _, _ in images.rows():  # as VOC2007 and VOC2012 lie in VOCdevkit
        if _VOC_IMAGES in name:
            yield f"{images.folder.location}/{name.partition(_VOC_IMAGES)[0]}"


# --- Single files ---


def _find_file(location: str, remedy: str) -> JobFile:
    """Returns the file at a path. `remedy` ends the error if there is none."""
    parent, name = split_location(location)
    folder = open_folder(parent)
    entry = folder.stat(name)
    if not entry:
        raise PipelineError(f"{folder.describe(name)} does not exist", remedy)
    return JobFile(folder, entry)


def _list_tables(layout: Layout) -> list[JobFile]:
    """Returns the files of `input.table`, each of whose paths may be a glob."""
    config = layout.config
    files = []
    for location in config.input.table.files if config.input.table else ():
        if not split_glob(location)[1]:
            files.append(_find_file(location, "check the path of the table"))
            continue
        output = config.output.path
        listing = layout.listing.part(location, output) or list_location(location, output, advance_silently)
        entries = sorted(entry for entry in listing if not listing.why_ignored(entry.name))
        if not entries:
            raise PipelineError(f"{listing.where} matches no file", "check the path of the table")
        files += [JobFile(listing.folder, entry) for entry in entries]
    return files


def _read_mask_map(config: Config) -> MaskMap | None:
    """Returns `input.masks.map`, which may be in a file."""
    masks = config.input.masks
    if not (masks and masks.map):
        return None
    ids = _read_map_file(masks.map) if isinstance(masks.map, str) else masks.map
    background = int(masks.background[0])
    fill = masks.fill[0] if masks.fill else background
    transparent = None if config.input.ignores("alpha") else background
    return MaskMap(ids, fill, transparent=transparent)


def _read_map_file(location: str) -> dict[str, int]:
    from cropctl.config.map_file import read_map_file

    file = _find_file(location, "`map` is a file, or values with their ids: {7: 0}")
    if file.entry.size > _MAX_MAP_BYTES:
        raise PipelineError(
            f"{file.where} is larger than the {_MAX_MAP_BYTES >> 20} MiB that a map may be",
            "give the values that share an id as `other`",
        )
    return read_map_file(file.read(), file.where)


def _list_call_files(config: Config) -> CallFiles:
    """Lists the files that the functions of `call` steps depend on. None of them is imported here."""
    names = []
    files = []
    for call in config.calls:
        # Nothing tells whether a callable has changed, so its results are never reused.
        names.append(uuid.uuid4().hex if call.is_callable else call.name)
        for location in call.files:
            files += _files_at(location, config.output.path)
    return CallFiles(names, files)


def _files_at(location: str, output: str) -> list[JobFile]:
    """Returns the file at a path, or all those in the folder there."""
    parent, name = split_location(location)
    parent_folder = open_folder(parent)
    if entry := parent_folder.stat(name):
        return [JobFile(parent_folder, entry)]
    folder = open_folder(location, output)
    entries = sorted(entry for entry in folder.walk() if "__pycache__/" not in entry.name)
    if not entries:
        raise PipelineError(
            f"{parent_folder.describe(name)} does not exist",
            "check the paths of `call`, which start from the pipeline's folder",
        )
    return [JobFile(folder, entry) for entry in entries]
