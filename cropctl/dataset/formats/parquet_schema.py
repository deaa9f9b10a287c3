"""A Parquet shard's columns, each with the feature that Hugging Face `datasets` is to make of it."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from cropctl.core import quick_json
from cropctl.dataset.formats.card import distinct
from cropctl.dataset.formats.writer import ShardSettings

Column = tuple[pa.DataType, Any]  # the type in Arrow, and the feature

_IMAGE: Column = pa.struct({"bytes": pa.binary(), "path": pa.string()}), {"_type": "Image"}


def schema_for(settings: ShardSettings) -> pa.Schema:
    """The columns of every shard of a job."""
    columns = {"key": _value("string"), **dict.fromkeys(settings.roles, _IMAGE)}
    if settings.classes:
        columns["label"] = _class_label(settings.classes)
    columns |= {name: _value(dtype) for name, dtype in settings.columns.dtypes().items()}
    if settings.object_classes is not None:
        number = _value("float64")
        fields = {
            "category": _class_label(settings.object_classes),
            "bbox": _list(number),
            "area": number,
            "iscrowd": _value("bool"),
            "segmentation": _list(_list(number)),
            "keypoints": _list(_list(number)),
        }
        columns["objects"] = _struct({name: _list(field) for name, field in fields.items()})
    if settings.extras:
        columns["extras"] = _struct(dict.fromkeys(sorted(settings.extras), _value("binary")))
    arrow, features = _struct(columns | {"record": _value("string")})
    return pa.schema(list(arrow), {"huggingface": quick_json.encode({"info": {"features": features}})})


def _value(dtype: str) -> Column:
    return pa.type_for_alias(dtype), {"dtype": dtype, "_type": "Value"}


def _class_label(names: Sequence[str]) -> Column:
    return pa.int64(), {"names": distinct(names), "_type": "ClassLabel"}


def _list(item: Column) -> Column:
    return pa.list_(item[0]), [item[1]]  # the spelling that old and new releases of `datasets` share


def _struct(fields: dict[str, Column]) -> Column:
    return pa.struct({name: field[0] for name, field in fields.items()}), {
        name: field[1] for name, field in fields.items()
    }
