"""Which of a table's columns is which."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cropctl.config.key_types import SplitGroups
from cropctl.config.keys import Config, TableConfig
from cropctl.core.types import Record
from cropctl.errors import PipelineError, suggest
from cropctl.labels.csv_rows import column_key
from cropctl.labels.text import class_name, show
from cropctl.sources.source import Row

DEFAULT_COLUMNS = {"image": "file_name", "class": "label", "caption": "text", "split": "split"}
_WHOLE_FLOAT = re.compile(r"(-?\d+)\.0+")  # pandas writes whole numbers so, in a column that has a gap
# `numpy.savetxt` writes 2 as `2.000e+00`. The sign is required, since `2E10` may be the name of a well.
_SCIENTIFIC = re.compile(r"-?\d(\.\d+)?[eE]\+0\d")


class Columns(NamedTuple):
    """The columns that cropctl reads, as the table spells them. `find_columns` makes one."""

    by_key: Mapping[str, str]  # by the keys of `input.table`, and `group`
    class_names: Sequence[str] | None  # if the column of classes holds their ids

    def text_in(self, record: Record, key: str) -> str | None:
        """The cell as a name, or None if it is empty. Raises a `ValueError` if it is no single value."""
        value = self._value(record, key)
        if isinstance(value, float):
            value = int(value) if value.is_integer() else value
        return None if value is None else str(value).strip() or None

    def _name_in(self, record: Record, key: str) -> str | None:
        """With one spelling for the cells that mean the same, or a group would be torn apart."""
        text = self.text_in(record, key)
        if not text:
            return None
        if _SCIENTIFIC.fullmatch(text) and float(text).is_integer():
            return str(int(float(text)))
        whole = _WHOLE_FLOAT.fullmatch(text)
        return class_name(whole[1] if whole else text)

    def row_of(self, record: Record) -> Row:
        """Raises a `ValueError` with the cause."""
        caption = self._value(record, "caption")
        taken = [self.by_key.get(key) for key in ("image", "class", "caption")]
        return Row(
            self._class_in(record),
            None if caption is None else str(caption),
            self._name_in(record, "split"),
            self._name_in(record, "group"),
            {name: value for name, value in record.items() if name not in taken},
        )

    def _value(self, record: Record, key: str) -> Any:
        value = record.get(self.by_key[key]) if key in self.by_key else None
        if isinstance(value, list | dict):
            raise ValueError(
                f"`{self.by_key[key]}` holds {show(value)}, but an image has one {key}; keep one value, or "
                "name another column"
            )
        return None if value != value else value  # NaN

    def _class_in(self, record: Record) -> str | None:
        if not (text := self._name_in(record, "class")) or self.class_names is None:
            return text
        if not -1 <= (number := int(text)) < len(self.class_names):
            raise ValueError(f"its class is {number}, but the file names {len(self.class_names)}; correct it")
        return None if number == -1 else self.class_names[number]  # `datasets` marks a test set so


def wanted_columns(config: Config) -> dict[str, str | None]:
    """The name that the pipeline gives each column, or None for the default.

    A column is left out if the pipeline takes its values from elsewhere. It then travels as any other.
    """
    given, groups = config.input, config.output.split_by
    table = given.table or TableConfig()
    wanted = {"image": table.image, "split": table.split}
    if (not given.classes or given.class_names) and not given.ignores("classes"):
        wanted["class"] = table.class_
    if not given.captions:
        wanted["caption"] = table.caption
    if isinstance(groups, SplitGroups) and groups.column:
        wanted["group"] = groups.column
    return wanted


def find_columns(
    wanted: Mapping[str, str | None],
    names: Sequence[str],
    class_names: Mapping[str, Sequence[str]],
    where: str,
) -> Columns:
    """Raises a `PipelineError` if a column that the pipeline names is not among `names`."""
    found = {}
    for key, given in wanted.items():
        name = given or DEFAULT_COLUMNS[key]
        alike = [name] if name in names else [own for own in names if column_key(own) == column_key(name)]
        if len(alike) > 1:
            raise PipelineError(f"{where} has both the columns `{alike[0]}` and `{alike[1]}`", "rename one")
        if alike:
            found[key] = alike[0]
        elif given:
            raise PipelineError(f"{where} has no column `{given}`", f"{suggest(given, names)}")
    return Columns(found, class_names.get(found.get("class", "")))
