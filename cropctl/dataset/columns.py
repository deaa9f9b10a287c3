"""A table's other columns, for the formats that give each a column of its own."""

from collections.abc import Mapping
from typing import Any

from cropctl.core import quick_json
from cropctl.core.types import ROLES, Record

_TYPES = {bool: "bool", int: "int64", float: "float64", str: "string"}
_JSON = "json"  # for lists, objects and mixed values, which are written as JSON text
_RESERVED = {*ROLES, "key", "label", "text", "objects", "extras", "record"}


class ColumnTypes:
    """The type of each column, from all its values."""

    def __init__(self) -> None:
        self._seen: dict[str, set[str]] = {}

    def add(self, columns: Mapping[str, Any]) -> None:
        for name, value in columns.items():
            kinds = self._seen.setdefault(name, set())
            if value is not None:
                is_huge = type(value) is int and not -(2**63) <= value < 2**63
                kinds.add(_JSON if is_huge else _TYPES.get(type(value), _JSON))

    def by_name(self) -> dict[str, str]:
        return {name: _common(kinds) for name, kinds in sorted(self._seen.items())}


def _common(kinds: set[str]) -> str:
    if kinds == {"int64", "float64"}:
        return "float64"
    return _JSON if len(kinds) > 1 else next(iter(kinds), "string")


class FlatColumns:
    """Lays a sample's caption and columns beside cropctl's own. A name that is taken gains an underscore."""

    def __init__(self, has_captions: bool, types: Mapping[str, str]) -> None:
        self.has_captions, self._types, self._names = has_captions, types, dict[str, str]()
        taken = set(_RESERVED)
        for own in types:
            name = own.encode(errors="backslashreplace").decode()
            # `datasets` would open the files that a column ending in `file_name` names.
            while name in taken or name.endswith(("file_name", "file_names")):
                name += "_"
            taken.add(name)
            self._names[own] = name

    def dtypes(self) -> dict[str, str]:
        """By the names that are written, in Arrow's words."""
        own = {self._names[name]: "string" if kind == _JSON else kind for name, kind in self._types.items()}
        return {"text": "string", **own} if self.has_captions else own

    def cells(self, record: Record) -> Record:
        """Takes a sample's line in its receipt."""
        cells, given = {"text": record.get("caption")} if self.has_captions else {}, record.get("columns", {})
        for name, kind in self._types.items():
            if (value := given.get(name)) is not None and kind in (_JSON, "float64"):
                value = quick_json.encode(value).decode() if kind == _JSON else float(value)
            cells[self._names[name]] = value
        return cells
