"""Parquet files with a column of images, as the Hugging Face Hub has them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from cropctl.core.names import extension_of, stem_of
from cropctl.core.table import Table
from cropctl.core.types import Role
from cropctl.core.vocabulary import split_in
from cropctl.errors import Choice, InputError, NeedsChoice, PipelineError, suggest
from cropctl.images.names import EXTENSIONS, extension_by_content
from cropctl.sources.companions import COMPANION_ROLES
from cropctl.sources.layouts.words import MASK_WORDS, words_in
from cropctl.sources.picture_files import NamedErrors
from cropctl.sources.providers.base import Inherited
from cropctl.sources.providers.folders import Candidate, FolderProvider, with_distinct_keys
from cropctl.sources.search import Search
from cropctl.sources.source import FileRef, ImageFiles, Source, bad_container, file_source
from cropctl.storage.folder import Entry

if TYPE_CHECKING:
    from cropctl.sources.table_columns import Columns
    from cropctl.storage.parquet import ForeignParquet

_SHARD_NAME = re.compile(r"(.+?)-\d{5}-of-\d{5}")  # as in validation-00000-of-00002; a hash may follow
_SIGNATURE_BYTES = 64


class _FileCell(NamedTuple):
    """A file that is embedded in a row."""

    file: FileRef
    extension: str  # by its content


class ParquetProvider(FolderProvider):
    """Each row is a source. Its key is the name that its image once had, or else its file and row."""

    takes_name_pattern = False
    takes_columns = True

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._class_names: dict[str, None] = {}  # of all the files, in the order in which they first occur
        self._object_classes: Sequence[str] = ()
        self._unused_class_names: dict[str, int] = {}  # every file repeats them, so they are counted once

    def claims(self) -> bool:
        """Parquet is read only where there is no image file and no tar."""
        return bool(self._parquet_files()) and not (self.tars() or self.has_image_files())

    def inherited(self) -> Inherited:
        return Inherited(named_classes=tuple(self._class_names), named_object_classes=self._object_classes)

    def sources(self) -> Iterator[Source]:
        candidates = Table[Candidate]()
        for entry in sorted(self._parquet_files()):
            self.search.files.claim_file(self.root.folder, entry.name)
            try:
                with NamedErrors(self.root.show(entry.name)):
                    sources = list(self._sources_in(entry))
            except InputError as error:
                yield bad_container(entry, error)
                continue
            for number, source in enumerate(sources):
                sort_key = f"{source.key}\0{entry.name}\0{number:012}"
                candidates[sort_key] = (source.key, _key_by_place(entry, number), source)
            self.search.advance(0)
        self.search.findings.count_all("ignored", self._unused_class_names)
        for source in with_distinct_keys(candidates.values(), set()):
            if stem_of(source.name) != source.key and not source.problem:  # labels are found by the name
                source = source._replace(name=source.key + extension_of(source.name))
            yield source

    def _parquet_files(self) -> list[Entry]:
        return self.files_ending_in((".parquet",))

    def _sources_in(self, entry: Entry) -> Iterator[Source]:
        from cropctl.sources.table_columns import check_chosen_are_found, find_columns
        from cropctl.storage.parquet import ForeignParquet

        where = self.root.folder.describe(entry.name)
        wanted = self._wanted_columns()
        chosen_image_column = wanted.pop("image", None)
        with self.root.folder.open(entry.name) as opened:
            file = ForeignParquet(opened, where)
            file.keep_columns(self.search.omissions.keeps_column)
            for column in file.unread_columns:
                self.search.omissions.stop_for(
                    column,
                    f"the column `{column}` of {where} holds lists of files, which would not reach the "
                    "output",
                    "write each file to a column of its own",
                )
            image_column = _image_column(list(file.file_columns), chosen_image_column, where)
            if not image_column:
                self.search.findings.leave_out("Parquet files without images")
                return
            columns = find_columns(wanted, file.plain_columns, file.class_names, where)
            check_chosen_are_found(wanted, [columns], file.plain_columns, where)
            if "class" in wanted and "class" not in columns.by_key and not self.search.inputs.tables:
                _stop_for_several_classes(file, where)
            self._note_class_names(file, columns)
            yield from self._rows_as_sources(entry, file, image_column, columns)

    def _wanted_columns(self) -> dict[str, str | None]:
        from cropctl.sources.table_columns import wanted_columns

        if self.search.inputs.tables:  # the columns that the pipeline names are those of that file
            return {"class": None, "caption": None}
        wanted = wanted_columns(self.search.config)
        wanted.setdefault("caption", None)  # no file lies beside a row
        return wanted

    def _note_class_names(self, file: "ForeignParquet", columns: "Columns") -> None:
        for column, names in file.class_names.items():
            if column == columns.by_key.get("class"):
                self._class_names.update(dict.fromkeys(names))
            elif column == "objects":
                self._object_classes = names
            else:
                self._unused_class_names[f"class names of the column `{column}`"] = len(names)

    def _rows_as_sources(
        self, entry: Entry, file: "ForeignParquet", image_column: str, columns: "Columns"
    ) -> Iterator[Source]:
        split_of_file = _split_named_by(entry.name)
        cells_by_column = [self._cells_in(entry, column) for column in file.file_columns]
        mask_column = _mask_column([column for column in file.file_columns if column != image_column])
        rows = zip(file.paths(image_column), file.records(), *cells_by_column, strict=True)
        for number, (path, record, *cells) in enumerate(rows):
            try:
                row = columns.row_of(record)
            except ValueError as error:
                raise InputError.from_error(error, prefix=f"has a bad row {number + 1}: ") from None
            if not row.split:
                row = row._replace(split=split_of_file)
            other_cells = dict(zip(file.file_columns, cells, strict=True))
            image = other_cells.pop(image_column)
            if mask_column:
                other_cells["mask"] = other_cells.pop(mask_column)
            if not (image or path):  # as img2dataset leaves a failed download
                self.search.findings.leave_out("Parquet rows without an image")
                continue
            yield self._source_of(entry, number, path, image, other_cells)._replace(row=row)

    def _cells_in(self, entry: Entry, column: str) -> Iterator[_FileCell | None]:
        """Yields each row's file, if it has one. The files are unpacked now, so that workers share them."""
        from cropctl.storage.parquet import cells_of

        cells = cells_of(self.root.folder)
        for row, span in enumerate(cells.spans(self.root.folder, entry.name, column)):
            if not span:
                yield None
                continue
            offset, size = span
            slot = {"file": entry.name, "column": column, "row": row}
            file = FileRef("images", entry.name, size, entry.version, entry.inode_stamp, slot)
            signature = cells.store.read(offset, min(size, _SIGNATURE_BYTES))
            yield _FileCell(file, extension_by_content(signature) or ".bin")

    def _source_of(
        self,
        entry: Entry,
        number: int,
        path: str | None,
        image: _FileCell | None,
        other_cells: Mapping[str, _FileCell | None],
    ) -> Source:
        """Returns the source of one row. `path` is the name that the row records for its image."""
        base = (path or "").replace("\\", "/").replace("\0", "_").rpartition("/")[2]
        key = stem_of(base) if base.strip(".") else _key_by_place(entry, number)
        if not image:
            error = InputError(
                f"row {number + 1} of {self.root.show(entry.name)} has no image's bytes",
                "write the file again with the images embedded",
            )
            return file_source(key, entry).with_problem(error)

        files: dict[Role, FileRef] = {"image": image.file}
        for role in COMPANION_ROLES:
            if cell := other_cells.get(role):
                files[role] = cell.file
        extras = {}
        for column, cell in other_cells.items():
            if cell and column not in COMPANION_ROLES:
                extras[re.sub(r"\W", "_", column) + cell.extension] = cell.file
        name = base if extension_of(base) in EXTENSIONS else key + image.extension
        return Source(key, name, name, ImageFiles(files), extras=extras)


def _image_column(file_columns: list[str], chosen: str | None, where: str) -> str | None:
    """Returns the column of the images, among those that hold files. `chosen` is the pipeline's word."""
    if chosen:
        if chosen not in file_columns:
            raise PipelineError(f"{where} has no column of images `{chosen}`", suggest(chosen, file_columns))
        return chosen
    if "image" in file_columns:
        return "image"
    candidates = [column for column in file_columns if column not in COMPANION_ROLES]
    if len(candidates) > 1:
        candidates = [column for column in candidates if column != _mask_column(file_columns)]
    if len(candidates) > 1:
        raise PipelineError(
            f"{where} has files in the columns {', '.join(candidates)}",
            "name that of the images as `input.table.image` (--image-column)",
        )
    return candidates[0] if candidates else None


def _mask_column(file_columns: list[str]) -> str | None:
    """Returns `mask`, or else the only column of files with a name such as `label` or `annotation`."""
    if "mask" in file_columns:
        return "mask"
    named = [column for column in file_columns if words_in(column) & MASK_WORDS]
    return named[0] if len(named) == 1 else None


def _stop_for_several_classes(file: "ForeignParquet", where: str) -> None:
    columns = [column for column in file.plain_columns if column in file.class_names and column != "objects"]
    if len(columns) > 1:
        choices = [Choice(f"for the classes in `{column}`", {"table.class": column}) for column in columns]
        choices.append(Choice("for no classes, and these columns as numbers", {"ignore": ["classes"]}))
        raise NeedsChoice(f"{where} has {len(columns)} columns of classes", choices)


def _key_by_place(entry: Entry, number: int) -> str:
    stem = stem_of(entry.name).rpartition("/")[2]
    return f"{stem}_{number:06}"


def _split_named_by(name: str) -> str | None:
    """Returns the split in a path such as `data/test-00000-of-00001.parquet` or `default/train/0.parquet`."""
    *folders, base = stem_of(name).split("/")
    if shard := _SHARD_NAME.match(base):
        is_in_split_folder = any(map(split_in, folders))  # as is train/data-00000-of-00001.parquet
        if split_in(shard[1]) or not is_in_split_folder:
            return shard[1]
    for part in (base, *reversed(folders)):
        if split := split_in(part):
            return split[0]
    return None
