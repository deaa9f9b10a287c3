"""Which column of a table is which, and the `Row` that a record gives. Parquet files of images use it too."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cropctl.config.key_types import SplitGroups
from cropctl.config.keys import Config, TableConfig
from cropctl.core.types import Record
from cropctl.core.vocabulary import CAPTION_COLUMNS, one_spelling
from cropctl.errors import InputError, PipelineError, suggest
from cropctl.labels.csv_rows import column_key
from cropctl.labels.table_files import columns_named
from cropctl.labels.text import class_name, show
from cropctl.sources.source import Row

DEFAULT_COLUMNS = {"image": "file_name", "class": "label", "caption": "text", "split": "split"}
OBJECTS_COLUMN = "objects"


class Columns(NamedTuple):
    """The columns that cropctl reads, as the table spells them. `find_columns` makes one.

    A bad cell raises a `ValueError`, to which the caller adds the file and the line.
    """

    by_key: Mapping[str, str]  # by the keys of `input.table`, and `group`
    class_names: Sequence[str] | None  # if the column of classes holds their ids

    def row_of(self, record: Record) -> Row:
        consumed = [self.by_key.get(key) for key in ("image", "class", "caption")]
        objects = _objects_in(record)
        if objects is not None:
            consumed.append(OBJECTS_COLUMN)
        caption, captions = self._captions_in(record)
        return Row(
            class_name=self._class_in(record),
            caption=caption,
            split=self._name_in(record, "split"),
            group=self._name_in(record, "group"),
            columns={name: value for name, value in record.items() if name not in consumed},
            captions=captions,
            objects=objects,
        )

    def text_in(self, record: Record, key: str) -> str | None:
        """Returns a cell as text, or None if it is empty."""
        value = self._value_in(record, key)
        if value is None:
            return None
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return str(value).strip() or None

    def _captions_in(self, record: Record) -> tuple[str | None, tuple[str, ...]]:
        """Returns the first caption, and all of them if the cell is a list."""
        cell = record.get(self.by_key.get("caption", ""))
        if isinstance(cell, list) and all(isinstance(caption, str) for caption in cell):
            first = cell[0] if cell else None
            return first, tuple(cell)
        caption = self._value_in(record, "caption")
        if caption is None:
            return None, ()
        return str(caption), ()

    def _value_in(self, record: Record, key: str) -> Any:
        if key not in self.by_key:
            return None
        column = self.by_key[key]
        value = record.get(column)
        if isinstance(value, list | dict):
            raise InputError(
                f"`{column}` holds {show(value)}, but an image has one {key}",
                "keep one value, or name another column",
            )
        is_nan = value != value
        return None if is_nan else value

    def _name_in(self, record: Record, key: str) -> str | None:
        text = self.text_in(record, key)
        return class_name(one_spelling(text)) if text else None

    def _class_in(self, record: Record) -> str | None:
        text = self._name_in(record, "class")
        if not text or self.class_names is None:
            return text
        class_id = int(text)
        if class_id == -1:  # `datasets` marks a test set so
            return None
        if not 0 <= class_id < len(self.class_names):
            raise InputError(
                f"its class is {class_id}, but the file names {len(self.class_names)}", "correct it"
            )
        return self.class_names[class_id]


def _objects_in(record: Record) -> list[Record] | None:
    if OBJECTS_COLUMN not in record:
        return None
    from cropctl.labels.formats.tables import objects_in  # it brings the readers of labels

    return objects_in(record[OBJECTS_COLUMN])


def wanted_columns(config: Config) -> dict[str, str | None]:
    """Returns the name that the pipeline gives each column, or None for the default.

    A column is left out if the pipeline takes its values from elsewhere. It then travels as any other.
    """
    table = config.input.table or TableConfig()
    wanted = {"image": table.image, "split": table.split}
    has_classes_from_paths = config.input.classes and not config.input.class_names
    if not (has_classes_from_paths or config.input.ignores("classes")):
        wanted["class"] = table.class_
    if not config.input.captions:
        wanted["caption"] = table.caption
    split_by = config.output.split_by
    if isinstance(split_by, SplitGroups) and split_by.column:
        wanted["group"] = split_by.column
    return wanted


def find_columns(
    wanted: Mapping[str, str | None],
    columns: Sequence[str],
    class_names: Mapping[str, Sequence[str]],
    where: str,
) -> Columns:
    """Finds the `wanted` among a table's columns. `class_names` are of the columns that hold ids."""
    by_key = {}
    for key, chosen_name in wanted.items():
        column = _column_named(chosen_name or DEFAULT_COLUMNS[key], columns, where)
        if not (column or chosen_name):
            column = _next_best_column(key, columns, class_names)
        if column:
            by_key[key] = column
    return Columns(by_key, class_names.get(by_key.get("class", "")))


def _column_named(name: str, columns: Sequence[str], where: str) -> str | None:
    if name in columns:
        return name
    alike = [column for column in columns if column_key(column) == column_key(name)]
    if len(alike) > 1:
        raise PipelineError(f"{where} has both the columns `{alike[0]}` and `{alike[1]}`", "rename one")
    return alike[0] if alike else None


def _next_best_column(
    key: str, columns: Sequence[str], class_names: Mapping[str, Sequence[str]]
) -> str | None:
    """Returns the column that stands in for a default one, if just one can."""
    candidates = []
    if key == "caption":
        candidates = columns_named(CAPTION_COLUMNS, columns)
    elif key == "class":
        candidates = [column for column in columns if column in class_names and column != OBJECTS_COLUMN]
    return candidates[0] if len(candidates) == 1 else None


def check_chosen_are_found(
    wanted: Mapping[str, str | None], found: Sequence[Columns], columns: Sequence[str], where: str
) -> None:
    """Raises a `PipelineError` for a column that the pipeline names, and that none of the tables has."""
    for key, chosen_name in wanted.items():
        if chosen_name and not any(key in table.by_key for table in found):
            raise PipelineError(f"{where} has no column `{chosen_name}`", suggest(chosen_name, columns))
