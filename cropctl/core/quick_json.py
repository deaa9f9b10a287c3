"""Compact ASCII JSON for the records of samples, whose floats take Python's `json` five times as long.

pydantic's codec takes only valid Unicode, and a file's name need not be, so `json` is the fallback.
"""

import gc
import json
from typing import Any

import pydantic_core

from cropctl.core.limits import MAX_NESTING


def encode(record: Any) -> bytes:
    try:
        text = pydantic_core.to_json(record, inf_nan_mode="null")
        if text.isascii():
            return text
    except pydantic_core.PydanticSerializationError:
        pass
    return json.dumps(record, separators=(",", ":")).encode()


def decode(text: bytes) -> Any:
    try:
        return pydantic_core.from_json(text)
    except ValueError:
        return json.loads(text)


def nests_too_deep(value: Any) -> bool:
    """True if parsed JSON has more than `MAX_NESTING` levels of lists and objects."""
    level = [value]
    for _ in range(MAX_NESTING):
        level = gc.get_referents(*level)  # the items of all these lists and dicts, with no loop in Python
        if not level:
            return False
    return any(isinstance(item, list | dict) for item in level)
