"""The dataset card's settings, from which Hugging Face `datasets` learns an output's splits and columns.

Without them it would take the receipts for data. They stand in the file that it reads beside a README.md,
which is left for the user to write.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from glob import escape
from typing import Any

import yaml

from cropctl.core.types import Record
from cropctl.dataset.formats.writer import ShardSettings, printable

NAME = ".huggingface.yaml"


def folder_of(split: str | None) -> str:
    return f"{split}/" if split else ""


def describe(
    splits: Sequence[str | None], patterns: Sequence[str], columns: list[Record] | None = None, **options: Any
) -> tuple[str, list[bytes]]:
    """The card's name and content. `patterns` are within a split's folder; `options` are the loader's."""
    files = [
        {"split": name, "path": [escape(folder_of(split)) + pattern for pattern in patterns]}
        for split, name in zip(splits, distinct(map(_split_name, splits)), strict=True)
    ]
    card: Record = {"configs": [{"config_name": "default", "data_files": files, **options}]}
    if columns:
        card["dataset_info"] = {"features": columns}
    return NAME, [yaml.safe_dump(card, sort_keys=False).encode()]


def label_feature(settings: ShardSettings, column: str = "label") -> dict[str, Record]:
    if not settings.classes:
        return {}
    return {column: {"dtype": {"class_label": {"names": distinct(settings.classes)}}}}


def feature_list(features: Mapping[str, Record]) -> list[Record]:
    return [{"name": name, **feature} for name, feature in features.items()]


def distinct(names: Iterable[str]) -> list[str]:
    """Numbers any repeated name: `datasets` refuses those, and COCO's categories may have them."""
    taken: dict[str, None] = {}
    for position, name in enumerate(map(printable, names)):
        while name in taken:
            name = f"{name}_{position}"
        taken[name] = None
    return list(taken)


def _split_name(split: str | None) -> str:
    """A split's name for `datasets`, which takes word characters only and reserves `all`."""
    name = re.sub(r"\W", "_", split or "train")
    return f"{name}_" if name.lower() == "all" else name
