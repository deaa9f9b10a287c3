"""Gives each image its row of `input.table`."""

from collections.abc import Iterator
from typing import NamedTuple

from cropctl.core.table import Table
from cropctl.errors import PipelineError, unreadable
from cropctl.sources.label_names import LabelMatcher
from cropctl.sources.search import Search
from cropctl.sources.source import Row, Source, bad_input
from cropctl.sources.tables.columns import DEFAULT_COLUMNS, Columns, find_columns, wanted_columns
from cropctl.sources.tables.files import TableFile, read_table


class _NumberedRow(NamedTuple):
    line: int
    row: Row


class ImageTable:
    """A table, read and matched. Raises a `PipelineError` for a fault of the table itself."""

    def __init__(self, search: Search, sources: Table[Source]) -> None:
        assert search.inputs.table
        folder, entry = search.inputs.table
        self._search, self._name, self._where = search, entry.name, folder.describe(entry.name)
        wanted = wanted_columns(search.config)
        try:
            names = [given or DEFAULT_COLUMNS[key] for key, given in wanted.items()]
            file = read_table(folder.read(entry.name), self._where, names)
        except OSError as error:
            raise PipelineError.from_error(unreadable(self._where, error)) from None
        file = search.omissions.applied_to_table(file)
        columns = find_columns(wanted, file.columns, file.class_names, self._where)
        self.class_names, self._rows = columns.class_names, self._read_rows(file, columns)
        self._names, self._missing = self._match(list({source.origin: None for source in sources.values()}))

    def _read_rows(self, file: TableFile, columns: Columns) -> dict[str, _NumberedRow]:
        if "image" not in columns.by_key:
            raise PipelineError(
                f"{self._where} has no column `file_name`, but {', '.join(file.columns[:12]) or 'none'}",
                "name that of the images, as in `table: {path: FILE, image: id}` (--image-column)",
            )
        rows: dict[str, _NumberedRow] = {}
        for line, record in file.records:
            try:
                image, row = columns.text_in(record, "image"), columns.row_of(record)
                if not image:
                    raise ValueError(f"`{columns.by_key['image']}` is empty; fill it in, or remove the row")
                if (first := rows.setdefault(image, _NumberedRow(line, row))).row != row:
                    raise ValueError(
                        f"{image} has another row, on line {first.line}; keep one for each image"
                    )
            except ValueError as error:
                raise PipelineError.from_error(error, prefix=f"{self._where}:{line}: ") from None
            self._search.findings.ignore("repeated rows of the table", first.line != line)
        if not rows:
            raise PipelineError(f"{self._where} lists no image", "add a row for each")
        return rows

    def _match(self, images: list[str]) -> tuple[dict[str, str], list[str]]:
        """Returns the table's name for each image that it lists, and its names that fit no image."""
        if self._rows.keys() <= set(images):  # far quicker than what follows
            return {name: name for name in self._rows}, []
        match = LabelMatcher(self._search.config)
        names, missing = match(self._rows, images, self._search.inputs.images.folder.location)
        if not names:
            raise PipelineError(
                f"{self._where} lists none of the images: it has {missing[0]}, and they are named like "
                f"{images[0]}",
                "check the images' path, and the column that is read (--image-column)",
            )
        return names, missing

    def lists(self, source: Source) -> bool:
        return source.origin in self._names or source.is_container

    def with_row(self, source: Source) -> Source:
        """What an earlier run or a Parquet file has said of the image holds where the table is silent."""
        if not (name := self._names.get(source.origin)):
            return source
        new, old = self._rows[name].row, source.row
        caption = old.caption if new.caption is None else new.caption
        row = Row(
            new.class_name or old.class_name,
            caption,
            new.split or old.split,
            new.group,
            {**old.columns, **new.columns},
        )
        return source._replace(row=row)

    def missing_images(self) -> Iterator[Source]:
        """A source that fails, for each row whose image is not there."""
        for name in self._missing:
            problem = (
                f"{self._name}:{self._rows[name].line}: {name} is not in "
                f"{self._search.inputs.roots['images'].label or 'the images'}; add it, or remove the row"
            )
            yield bad_input(name, name, problem)
