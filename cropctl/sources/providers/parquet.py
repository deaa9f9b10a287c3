"""Parquet files with a column of images, as the Hugging Face Hub has them."""

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from cropctl.core.names import extension_of, stem_of
from cropctl.core.table import Table
from cropctl.core.types import ROLES
from cropctl.core.vocabulary import split_in
from cropctl.errors import InputError, PipelineError, suggest
from cropctl.images.names import EXTENSIONS, extension_by_content
from cropctl.sources.picture_files import NamedErrors
from cropctl.sources.providers.base import Inherited
from cropctl.sources.providers.folders import Candidate, FolderProvider, with_distinct_keys
from cropctl.sources.search import Search
from cropctl.sources.source import FileRef, ImageFiles, Source, bad_container, file_source
from cropctl.storage.folder import Entry

if TYPE_CHECKING:
    from cropctl.dataset.formats.foreign_parquet import ForeignParquet

_SHARD_NAME = re.compile(r"(.+?)-\d{5}-of-\d{5}")  # as in validation-00000-of-00002; a hash may follow


class ParquetProvider(FolderProvider):
    """Each row is a source. Its key is the name that its image once had, or else its file and row."""

    takes_name_pattern = False
    takes_columns = True

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._class_names: tuple[str, ...] = ()
        self._unused_class_names: dict[str, int] = {}  # every file repeats them, so they are counted once

    def claims(self) -> bool:
        """Parquet is read only where there is no image file and no tar."""
        return bool(self.files_ending_in((".parquet",))) and not (self.tars() or self.has_image_files())

    def inherited(self) -> Inherited:
        return Inherited(named_classes=self._class_names)

    def sources(self) -> Iterator[Source]:
        candidates = Table[Candidate]()
        for entry in sorted(self.files_ending_in((".parquet",))):
            self.search.files.claim(self.root.folder, entry.name)
            try:
                with NamedErrors(self.root.show(entry.name)):
                    sources = list(self._rows_in(entry))
            except InputError as error:
                yield bad_container(entry, error)
                continue
            for number, source in enumerate(sources):
                order = f"{source.key}\0{entry.name}\0{number:012}"
                candidates[order] = source.key, _place_of(entry, number), source
            self.search.advance(0)
        self.search.findings.count_all("ignored", self._unused_class_names)
        yield from with_distinct_keys(candidates.values(), set())

    def _rows_in(self, entry: Entry) -> Iterator[Source]:
        from cropctl.dataset.formats.foreign_parquet import ForeignParquet
        from cropctl.sources.tables.columns import find_columns, wanted_columns

        config, where = self.search.config, self.root.folder.describe(entry.name)
        # The names of columns are of a table's file, if there is one.
        wanted = {"class": None} if self.search.inputs.table else wanted_columns(config)
        wanted.setdefault("caption", None)  # no file lies beside a row
        with self.root.folder.open(entry.name) as opened:
            file = ForeignParquet(opened, where)
            file.keep_columns(self.search.omissions.keeps_column)
            for column in file.unread_columns:
                self.search.omissions.stop_for(
                    column,
                    f"the column `{column}` of {where} holds lists of files, which would not reach the "
                    "output; write each file to a column of its own",
                )
            if not (image := self._image_column(file, wanted.pop("image", None), where)):
                self.search.findings.leave_out("Parquet files without images")
                return
            columns = find_columns(wanted, file.plain_columns, file.class_names, where)
            self._note_columns(file, columns.by_key.get("class"))
            self._class_names = tuple(dict.fromkeys((*self._class_names, *(columns.class_names or ()))))
            cells = zip(*(self._files_in(entry, column) for column in file.file_columns), strict=True)
            for number, (path, record, refs) in enumerate(
                zip(file.paths(image), file.records(), cells, strict=True)
            ):
                source = self._source(
                    entry, number, path, dict(zip(file.file_columns, refs, strict=True)), image
                )
                try:
                    row = columns.row_of(record)
                except ValueError as error:
                    raise InputError.from_error(error, prefix=f"has a bad row {number + 1}: ") from None
                yield source._replace(row=row._replace(split=row.split or _split_named_by(entry.name)))

    def _image_column(self, file: "ForeignParquet", given: str | None, where: str) -> str | None:
        columns = list(file.file_columns)
        if given and given not in columns:
            raise PipelineError(f"{where} has no column of images `{given}`", f"{suggest(given, columns)}")
        images = [column for column in columns if column not in ROLES[1:]]
        if not given and "image" not in images and len(images) > 1:
            raise PipelineError(
                f"{where} has files in the columns {', '.join(images)}",
                "name that of the images as `input.table.image` (--image-column)",
            )
        return given or ("image" if "image" in images else next(iter(images), None))

    def _note_columns(self, file: "ForeignParquet", of_classes: str | None) -> None:
        for column in file.class_names.keys() - {of_classes}:
            self._unused_class_names[f"class names of the column `{column}`"] = len(file.class_names[column])

    def _files_in(self, entry: Entry, column: str) -> Iterator[tuple[FileRef, str] | None]:
        """Yields each row's file with its extension. They are unpacked now, so that workers share them."""
        from cropctl.dataset.formats.foreign_parquet import cells_of

        cells = cells_of(self.root.folder)
        for row, span in enumerate(cells.spans(self.root.folder, entry.name, column)):
            slot = {"file": entry.name, "column": column, "row": row}
            extension = span and extension_by_content(cells.store.read(span[0], min(span[1], 64)))
            yield span and (FileRef("images", *entry._replace(size=span[1]), slot), extension or ".bin")

    def _source(
        self,
        entry: Entry,
        number: int,
        path: str | None,
        cells: Mapping[str, tuple[FileRef, str] | None],
        image: str,
    ) -> Source:
        base = (path or "").replace("\\", "/").replace("\0", "_").rpartition("/")[2]
        key = stem_of(base) if base.strip(".") else _place_of(entry, number)
        if not (own := cells[image]):
            problem = (
                f"row {number + 1} of {self.root.show(entry.name)} has no image's bytes; "
                "write the file again with the images embedded"
            )
            return file_source(key, entry)._replace(problem=problem)
        others = {column: cell for column, cell in cells.items() if cell and column != image}
        files = {role: others.pop(role)[0] for role in ROLES[1:] if role in others}
        extras = {re.sub(r"\W", "_", column) + extension: ref for column, (ref, extension) in others.items()}
        name = base if extension_of(base) in EXTENSIONS else key + own[1]
        return Source(key, name, name, ImageFiles({"image": own[0], **files}), extras=extras)


def _place_of(entry: Entry, number: int) -> str:
    return f"{stem_of(entry.name).rpartition('/')[2]}_{number:06}"


def _split_named_by(name: str) -> str | None:
    """As in `data/test-00000-of-00001.parquet` and `default/train/0000.parquet`."""
    *folders, base = stem_of(name).split("/")
    shard = _SHARD_NAME.match(base)
    is_in_split_folder = any(map(split_in, folders))  # as is train/data-00000-of-00001.parquet
    if shard and (split_in(shard[1]) or not is_in_split_folder):
        return shard[1]
    return next((found[0] for found in map(split_in, (base, *folders[::-1])) if found), None)
