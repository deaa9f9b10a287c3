"""A Parquet shard's columns, each with the feature that Hugging Face `datasets` is to make of it."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from cropctl.core import quick_json
from cropctl.core.types import Record
from cropctl.dataset.formats.card import distinct
from cropctl.dataset.formats.writer import ShardSettings

Column = tuple[pa.DataType, Any]  # the type in Arrow, and the feature

_IMAGE: Column = pa.struct({"bytes": pa.binary(), "path": pa.string()}), {"_type": "Image"}


def schema_for(settings: ShardSettings) -> pa.Schema:
    columns = {"key": _value("string"), **dict.fromkeys(settings.roles, _IMAGE)}
    if settings.classes:
        columns["label"] = _class_label(settings.classes)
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


def objects_of(record: Record) -> Record:
    """A list for each field, with COCO's boxes, as the detection sets on the Hub have them."""
    from cropctl.labels import Object

    objects = [Object.from_record(obj) for obj in record.get("objects", ())]
    return {
        "category": [obj.category for obj in objects],
        "bbox": [
            (x0, y0, round(x1 - x0, 9), round(y1 - y0, 9)) for x0, y0, x1, y1 in (o.box for o in objects)
        ],
        "area": [obj.area or obj.measure_area() for obj in objects],
        "iscrowd": [obj.crowd for obj in objects],
        "segmentation": [obj.rings for obj in objects],
        "keypoints": [list(map(list, obj.keypoints)) for obj in objects],
    }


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
