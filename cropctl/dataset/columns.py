"""An output seen as a table: the columns of its samples, and the card that declares them to Hugging Face."""

import glob
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cropctl.core import quick_json
from cropctl.core.types import ROLES, Record

_TYPES = {bool: "bool", int: "int64", float: "float64", str: "string"}
_JSON = "json"  # for lists, objects and mixed values, which are written as JSON text
_RESERVED_NAMES = {*ROLES, "key", "label", "text", "objects", "extras", "record"}


def printable(text: str) -> str:
    """Makes text valid Unicode. A key is not valid, if its file's name is not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def captions_of(record: Record) -> list[str]:
    """Returns all of a sample's captions."""
    if "captions" in record:
        return list(record["captions"])
    return [record["caption"]] if "caption" in record else []


class ColumnTypes:
    """Finds the type of each of a table's columns, from all its values."""

    def __init__(self) -> None:
        self._seen: dict[str, set[str]] = {}

    def add(self, columns: Mapping[str, Any]) -> None:
        for name, value in columns.items():
            types = self._seen.setdefault(name, set())
            if value is None:
                continue
            if type(value) is int and not -(2**63) <= value < 2**63:
                types.add(_JSON)
            else:
                types.add(_TYPES.get(type(value), _JSON))

    def by_name(self) -> dict[str, str]:
        return {name: _common_type(types) for name, types in sorted(self._seen.items())}


def _common_type(types: set[str]) -> str:
    if not types:
        return "string"
    if types == {"int64", "float64"}:
        return "float64"
    if len(types) > 1:
        return _JSON
    (only_type,) = types
    return only_type


class FlatColumns:
    """Lays a sample's caption and columns beside cropctl's own. A name that is taken gains an underscore."""

    def __init__(self, has_captions: bool, types: Mapping[str, str], has_caption_lists: bool = False) -> None:
        self.has_captions = has_captions
        self.has_caption_lists = has_caption_lists  # some sample has several captions
        self._types = types
        self._written_names: dict[str, str] = {}
        taken = set(_RESERVED_NAMES)
        if has_caption_lists:
            taken.add("captions")
        for name in types:
            written_name = printable(name)
            # `datasets` would open the files that a column ending in `file_name` names.
            while written_name in taken or written_name.endswith(("file_name", "file_names")):
                written_name += "_"
            taken.add(written_name)
            self._written_names[name] = written_name

    def dtypes(self) -> dict[str, str]:
        """Returns each column's type in Arrow's words, by its written name. `captions` is left out."""
        dtypes = {}
        if self.has_captions:
            dtypes["text"] = "string"
        for name, column_type in self._types.items():
            dtypes[self._written_names[name]] = "string" if column_type == _JSON else column_type
        return dtypes

    def cells(self, record: Record) -> Record:
        """Returns a sample's value in each column. `record` is its line in the receipt."""
        cells = {}
        if self.has_captions:
            cells["text"] = record.get("caption")
        if self.has_caption_lists:
            cells["captions"] = [printable(caption) for caption in captions_of(record)]
        values = record.get("columns", {})
        for name, column_type in self._types.items():
            value = values.get(name)
            if value is not None and column_type == _JSON:
                value = quick_json.encode(value).decode()
            elif value is not None and column_type == "float64":
                value = float(value)
            cells[self._written_names[name]] = value
        return cells


## The dataset card
# Hugging Face `datasets` learns an output's splits and columns from the card's settings. Without them it
# would take the receipts for data. They stand in the file that it reads beside a README.md, which is left for
# the user to write.

_CARD_NAME = ".huggingface.yaml"


def split_folder(split: str | None) -> str:
    """Returns the split's folder with its slash, or an empty string."""
    return f"{split}/" if split else ""


def dataset_card(
    splits: Sequence[str | None],
    patterns: Sequence[str],
    columns: list[Record] | None = None,
    **loader_options: Any,
) -> tuple[str, list[bytes]]:
    """Returns the card's name and content. `patterns` match the data files within a split's folder."""
    import yaml  # slow to import, and every job imports this module

    split_names = distinct_names(_split_name(split) for split in splits)
    data_files = []
    for split, name in zip(splits, split_names, strict=True):
        folder = glob.escape(split_folder(split))
        data_files.append({"split": name, "path": [folder + pattern for pattern in patterns]})
    card: Record = {"configs": [{"config_name": "default", "data_files": data_files, **loader_options}]}
    if columns:
        card["dataset_info"] = {"features": columns}
    return _CARD_NAME, [yaml.safe_dump(card, sort_keys=False).encode()]


def class_label_feature(classes: Sequence[str]) -> Record:
    """Returns a column of class ids, as the card declares it."""
    return {"dtype": {"class_label": {"names": distinct_names(classes)}}}


def feature_list(features: Mapping[str, Record]) -> list[Record]:
    return [{"name": name, **feature} for name, feature in features.items()]


def distinct_names(names: Iterable[str]) -> list[str]:
    """Numbers any repeated name: `datasets` refuses those, and COCO's categories may have them."""
    taken: dict[str, None] = {}  # a set that keeps its order
    for position, name in enumerate(names):
        name = printable(name)
        while name in taken:
            name = f"{name}_{position}"
        taken[name] = None
    return list(taken)


def _split_name(split: str | None) -> str:
    """Returns a split's name for `datasets`, which takes word characters only and reserves `all`."""
    name = re.sub(r"\W", "_", split or "train")
    if name.lower() == "all":
        return f"{name}_"
    return name
