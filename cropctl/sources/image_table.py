"""`input.table`: matches the rows of tables with the images, for their classes, captions and splits.

The files are tables that list images, or sidecars: a `KEY.json` that is the row of the image `KEY`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from cropctl.core.caching import cached_attribute
from cropctl.core.names import extension_of, stem_of
from cropctl.core.table import Table
from cropctl.core.types import Record
from cropctl.core.vocabulary import split_in
from cropctl.errors import InputError, PipelineError
from cropctl.images.names import EXTENSIONS
from cropctl.labels.table_files import TableFile, read_json_object, read_table
from cropctl.sources.inputs import JobFile
from cropctl.sources.layouts.words import MASK_WORDS, is_held_out, splits_in, words_in
from cropctl.sources.name_patterns import LabelMatcher
from cropctl.sources.search import Omissions, Search
from cropctl.sources.source import NO_ROW, Row, Source, bad_input
from cropctl.sources.table_columns import (
    DEFAULT_COLUMNS,
    OBJECTS_COLUMN,
    Columns,
    check_chosen_are_found,
    find_columns,
    wanted_columns,
)
from cropctl.storage.locations import path_within

_MOST_COLUMNS_SHOWN = 12
_NOT_LISTED = "images that the table does not list"


class _PlacedRow(NamedTuple):
    """A row, with where it stands."""

    row: Row
    file: JobFile
    place: str  # after the file's name, as in `:12`
    image: str  # as the table names it


class ImageTable:
    """A job's tables, read and matched with its sources. A fault of a table raises a `PipelineError`."""

    def __init__(self, search: Search, files: Sequence[JobFile], sources: Table[Source]) -> None:
        self.class_names: Sequence[str] | None = None  # in id order, if a table names its ids
        self.object_class_names: Sequence[str] = ()  # likewise, for the column `objects`
        self._search = search
        self._sources = sources
        self._wanted = wanted_columns(search.config)
        self._images = dict.fromkeys(source.origin for source in sources.values())
        self._found_columns: list[Columns] = []
        self._all_columns: dict[str, None] = {}
        self._rows_without_image: list[_PlacedRow] = []
        self._problems: dict[str, InputError] = {}  # of the sidecars, by their images

        sidecars, tables = self._sort_out(files)
        self._lists_images = bool(tables)
        self._rows = self._read_tables(tables)  # by image
        self._sidecar_rows = self._read_sidecars(sidecars)
        check_chosen_are_found(self._wanted, self._found_columns, list(self._all_columns), files[0].where)
        if tables and search.config.keeps_declared_splits:
            self._add_unlisted_test_images()

    def listed_sources(self) -> Table[Source]:
        """Returns the sources that the job reads, each with its row."""
        listed = Table[Source]()
        for source in self._sources.values():
            image = source.origin
            if image in self._rows or not self._lists_images:
                row = _merged(source.row, self._sidecar_rows.get(image, NO_ROW))
                source = source._replace(row=_merged(row, self._rows.get(image, NO_ROW)))
                if image in self._problems:
                    source = source.with_problem(self._problems[image])
                listed[source.key] = source
            elif source.is_container:  # it could not be read, and must still fail
                listed[source.key] = source
            else:
                self._search.findings.ignore(_NOT_LISTED)
                self._search.findings.leave_out(_NOT_LISTED)  # so that the summary shows them
        return listed

    def missing_images(self) -> Iterator[Source]:
        """Yields a source that fails for each row whose image is not there."""
        folder = self._search.inputs.roots["images"].label or "the images"
        for row, file, place, image in self._rows_without_image:
            if _is_failed_download(row):
                self._search.findings.leave_out("rows of failed downloads")
                continue
            if self._is_held_out_elsewhere(image):
                self._search.findings.leave_out("rows of held-out images that are not read")
                continue
            problem = f"{file.entry.name}{place}: {image} is not in {folder}; add it, or remove the row"
            yield bad_input(image, image, problem)

    def _is_held_out_elsewhere(self, name: str) -> bool:
        """True if the image is in the download, but in a split that the job leaves out."""
        base = name.rpartition("/")[2]
        return not self._held_out_stems.isdisjoint((base, stem_of(base)))

    @cached_attribute
    def _held_out_stems(self) -> set[str]:
        stems = set()
        for entry in self._search.inputs.layout.listing:
            folder, _, name = entry.name.rpartition("/")
            if extension_of(name) in EXTENSIONS and is_held_out(folder) and not words_in(folder) & MASK_WORDS:
                stems.add(stem_of(name))
        return stems - {stem_of(image).rpartition("/")[2] for image in self._images}

    def _sort_out(self, files: Sequence[JobFile]) -> tuple[dict[str, JobFile], list[JobFile]]:
        """Returns the sidecars by their images, and the tables. Beside sidecars, no JSON file is a table."""
        json_files = {}  # by their paths among the images, without `.json`
        for file, path in zip(files, self._paths_among_images(files), strict=True):
            if path and extension_of(path) == ".json":
                json_files[stem_of(path)] = file
        sidecars = {}
        if json_files:
            for image in self._images:
                if sidecar := json_files.get(image) or json_files.get(stem_of(image)):
                    sidecars[image] = sidecar
        if not sidecars:
            return {}, list(files)
        self._search.findings.ignore("JSON files without an image", len(json_files) - len(sidecars))
        among_images = set(json_files.values())
        return sidecars, [file for file in files if file not in among_images]

    def _paths_among_images(self, files: Iterable[JobFile]) -> Iterator[str | None]:
        """Yields each file's path from the images' folder, or None if it lies elsewhere."""
        images_in = self._search.inputs.images.folder.location
        places: dict[str, str | None] = {}
        for file in files:
            location = file.folder.location
            if location not in places:
                places[location] = path_within(images_in, location)
            place = places[location]
            yield None if place is None else f"{place}/{file.entry.name}".removeprefix("/")

    def _columns_of(self, table: TableFile, where: str, wanted: Mapping[str, str | None]) -> Columns:
        columns = find_columns(wanted, table.columns, table.class_names, where)
        self._found_columns.append(columns)
        self._all_columns.update(dict.fromkeys(table.columns))
        self.class_names = self.class_names or columns.class_names
        self.object_class_names = self.object_class_names or table.class_names.get(OBJECTS_COLUMN, ())
        return columns

    # --- Tables ---

    def _read_tables(self, files: Sequence[JobFile]) -> dict[str, Row]:
        splits = [_split_named_by(file.entry.name.rpartition("/")[2]) for file in files]
        are_named_for_splits = len(files) > 1 and all(splits)
        rows_by_image = defaultdict[str, list[_PlacedRow]](list)
        for file, path, split in zip(files, self._paths_among_images(files), splits, strict=True):
            rows_by_name = self._read_table(file, split if are_named_for_splits else None)
            matched = self._match_names(rows_by_name, file, path, split)
            for image, name in matched:
                rows = rows_by_image[image]
                # A table may repeat an image's row for each of its bands.
                if not (rows and rows[-1].file == file and rows[-1].row == rows_by_name[name][0].row):
                    rows += rows_by_name[name]
            matched_names = {name for _, name in matched}
            for name, rows in rows_by_name.items():
                if name not in matched_names:
                    self._rows_without_image.append(rows[0])
        return _one_row_each(rows_by_image)

    def _read_table(self, file: JobFile, split: str | None) -> dict[str, list[_PlacedRow]]:
        """Returns the rows by the name that they give their image. `split` is for those that have none."""
        where = file.where
        header_names = [name or DEFAULT_COLUMNS[key] for key, name in self._wanted.items()]
        table = read_table(file.read(), where, header_names)
        table = _without_ignored_columns(table, self._search.omissions)
        columns = self._columns_of(table, where, self._wanted)
        if "image" not in columns.by_key:
            check_chosen_are_found({"image": self._wanted["image"]}, [columns], table.columns, where)
            shown_columns = ", ".join(table.columns[:_MOST_COLUMNS_SHOWN]) or "none"
            raise PipelineError(
                f"{where} has no column `file_name`, but {shown_columns}",
                "name that of the images, as in `table: {path: FILE, image: id}` (--image-column)",
            )
        rows_by_name = defaultdict[str, list[_PlacedRow]](list)
        for number, record in table.records:
            place = f"{table.before_number}{number}"
            try:
                image = columns.text_in(record, "image")
                row = columns.row_of(record)
            except ValueError as error:
                raise PipelineError.from_error(error, prefix=f"{where}{place}: ") from None
            if not image:
                raise PipelineError(
                    f"{where}{place}: `{columns.by_key['image']}` is empty", "fill it in, or remove the row"
                )
            if split and not row.split:
                row = row._replace(split=split)
            rows = rows_by_name[image]
            if rows and row in (rows[0].row, rows[-1].row):
                self._search.findings.ignore("repeated rows of the table")
            else:
                rows.append(_PlacedRow(row, file, place, image))
        if not rows_by_name:
            raise PipelineError(f"{where} lists no image", "add a row for each")
        return rows_by_name

    def _match_names(
        self, names: Collection[str], file: JobFile, path: str | None, split: str | None
    ) -> list[tuple[str, str]]:
        """Returns each image that a table lists, with the table's name for it."""
        folder = path[: path.rfind("/") + 1] if path else ""
        for start in (folder, ""):
            if all(start + name in self._images for name in names):  # far quicker than what follows
                return [(start + name, name) for name in names]
        match = LabelMatcher(self._search.config)
        images_in = self._search.inputs.images.folder.location
        matched = (
            self._match_bands(names, images_in)
            or list(match(names, self._candidates(folder, split), images_in).names.items())
            or self._match_folders(names)
        )
        if not matched:
            raise PipelineError(
                f"{file.where} lists none of the images: it has {next(iter(names))}, and they are "
                f"named like {next(iter(self._images))}",
                "check the images' path, and the column that is read (--image-column)",
            )
        return matched

    def _match_bands(self, names: Collection[str], images_in: str) -> list[tuple[str, str]]:
        """Finds the joined images by the files of their bands."""
        images = {band.file.name: source.origin for source in self._sources.values() for band in source.bands}
        if not images:
            return []
        matches = LabelMatcher(self._search.config)(names, images, images_in)
        return [(images[band], name) for band, name in matches.names.items()]

    def _match_folders(self, names: Collection[str]) -> list[tuple[str, str]]:
        """Finds the images of a table that names only their folders, such as those of videos."""
        matched = []
        for image in self._images:
            named = [folder for folder in image.split("/")[:-1] if folder in names]
            if named:
                matched.append((image, named[-1]))
        return matched

    def _candidates(self, folder: str, split: str | None) -> Iterable[str]:
        """Returns the images that a table may mean. Where names repeat, its folder or its split decides."""
        stems = {stem_of(image).rpartition("/")[2] for image in self._images}
        if len(stems) == len(self._images):
            return self._images
        if folder:
            near = [image for image in self._images if image.startswith(folder)]
        else:
            near = [image for image in self._images if split and _split_of_folders(image) == split]
        return near or self._images

    def _add_unlisted_test_images(self) -> None:
        """A competition's table lists none of the images in `test/`. They become the test split."""
        splits = {image: _split_of_folders(image) for image in self._images}
        test_images = [image for image, split in splits.items() if split == "test"]
        if not test_images or any(image in self._rows for image in test_images):
            return
        for image, row in self._rows.items():
            if not row.split:
                self._rows[image] = row._replace(split=splits[image] or "train")
        self._rows.update(dict.fromkeys(test_images, Row(split="test")))

    # --- Sidecars ---

    def _read_sidecars(self, files: Mapping[str, JobFile]) -> dict[str, Row]:
        if not files:
            return {}
        records = {}
        with ThreadPoolExecutor(1 + self._search.inputs.images.folder.extra_threads) as pool:
            for image, data in zip(files, pool.map(JobFile.read, files.values()), strict=True):
                try:
                    records[image] = read_json_object(data, self._shown(files[image]))
                except InputError as error:
                    self._problems[image] = error
                self._search.advance(0)
        names = list(dict.fromkeys(name for record in records.values() for name in record))
        table = TableFile(names, enumerate(records.values()))
        table = _without_ignored_columns(table, self._search.omissions)
        wanted = {key: name for key, name in self._wanted.items() if key != "image"}
        columns = self._columns_of(table, next(iter(files.values())).where, wanted)
        rows = {}
        for image, (_, record) in zip(records, table.records, strict=True):
            try:
                rows[image] = columns.row_of(record)
            except ValueError as error:
                self._problems[image] = InputError.from_error(error, prefix=f"{self._shown(files[image])}: ")
        return rows

    def _shown(self, sidecar: JobFile) -> str:
        """Returns a sidecar's name for an error that a receipt may store."""
        (path,) = self._paths_among_images([sidecar])
        return self._search.inputs.roots["images"].show(path or sidecar.entry.name)


def _split_named_by(name: str) -> str | None:
    if split := split_in(stem_of(name)):
        return split[0]
    splits = splits_in(stem_of(name))  # as in `TrainImages`
    return splits.pop() if len(splits) == 1 else None


def _split_of_folders(image: str) -> str | None:
    for folder in image.split("/")[:-1]:
        if split := split_in(folder):
            return split[0]
    return None


def _is_failed_download(row: Row) -> bool:
    """True for a row in which img2dataset says why there is no image."""
    return str(row.columns.get("status")).startswith("failed_to_")


def _without_ignored_columns(table: TableFile, omissions: Omissions) -> TableFile:
    kept = [name for name in table.columns if omissions.keeps_column(name)]
    ignored = set(table.columns).difference(kept)
    if not ignored:
        return table

    def records() -> Iterator[tuple[int, Record]]:
        for line, record in table.records:
            yield line, {name: value for name, value in record.items() if name not in ignored}

    return table._replace(columns=kept, records=records())


# --- Several rows for one image ---


def _one_row_each(rows_by_image: Mapping[str, list[_PlacedRow]]) -> dict[str, Row]:
    """Joins the rows of each image, which may differ in their captions and in the columns that travel."""
    rows_by_image = {image: _across_tables(rows) for image, rows in rows_by_image.items()}
    several = [rows for rows in rows_by_image.values() if len(rows) > 1]
    if not several:
        return {image: rows[0].row for image, rows in rows_by_image.items()}
    varying_columns = set()
    for first, *others in several:
        for other in others:
            _check_only_captions_differ(first, other)
            for name in first.row.columns.keys() | other.row.columns.keys():
                if first.row.columns.get(name) != other.row.columns.get(name):
                    varying_columns.add(name)
    names = sorted(varying_columns)
    return {image: _joined([placed.row for placed in rows], names) for image, rows in rows_by_image.items()}


def _across_tables(rows: list[_PlacedRow]) -> list[_PlacedRow]:
    """Merges an image's rows from tables that tell different things, such as its class and its split."""
    if len(rows) == 1:
        return rows
    for placed in rows:
        others = [other for other in rows if other is not placed]
        if all(other.file != placed.file and _tell_other_things(placed.row, other.row) for other in others):
            return _across_tables([other._replace(row=_merged(placed.row, other.row)) for other in others])
    return rows


def _tell_other_things(first: Row, second: Row) -> bool:
    facts = zip(
        (first.caption, *_facts_of_image(first)), (second.caption, *_facts_of_image(second)), strict=True
    )
    share_a_fact = any(one is not None and other is not None for one, other in facts)
    return not share_a_fact and first.columns.keys().isdisjoint(second.columns)


def _check_only_captions_differ(first: _PlacedRow, other: _PlacedRow) -> None:
    have_captions = first.row.caption is not None and other.row.caption is not None
    if have_captions and _facts_of_image(first.row) == _facts_of_image(other.row):
        return
    if first.file == other.file:
        earlier = f"on line {first.place[1:]}" if first.place[1:].isdigit() else f"as{first.place[1:]}"
    else:
        earlier = f"in {first.file.where}{first.place}"
    raise PipelineError(
        f"{other.file.where}{other.place}: {other.image} has another row, {earlier}",
        "keep one for each image, unless they differ in their captions",
    )


def _facts_of_image(row: Row) -> tuple[object, ...]:
    return row.class_name, row.split, row.group, row.objects


def _joined(rows: Sequence[Row], varying_columns: Sequence[str]) -> Row:
    """Returns one row with all the captions. A column that varies becomes a list, with a value a row."""
    captions: list[str] = []
    for row in rows:
        if row.captions:
            captions += row.captions
        elif row.caption is not None:
            captions.append(row.caption)
    columns = dict(rows[0].columns)
    for name in varying_columns:
        columns[name] = [row.columns.get(name) for row in rows]
    return rows[0]._replace(captions=tuple(captions), columns=columns)


def _merged(earlier: Row, later: Row) -> Row:
    """Fills the gaps in `later` with what an earlier run, a Parquet file or a sidecar says of the image."""
    if later is NO_ROW:
        return earlier
    with_captions = earlier if later.caption is None else later
    return Row(
        class_name=later.class_name or earlier.class_name,
        caption=with_captions.caption,
        split=later.split or earlier.split,
        group=later.group or earlier.group,
        columns={**earlier.columns, **later.columns},
        captions=with_captions.captions,
        objects=earlier.objects if later.objects is None else later.objects,
    )
