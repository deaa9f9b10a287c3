"""Compact ASCII JSON for the records of samples, whose floats take Python's `json` five times as long.

pydantic's codec takes only valid Unicode, and a file's name need not be, so `json` is the fallback.
"""

import json
from typing import Any

import pydantic_core

from cropctl.core.limits import MAX_NESTING

_CONTAINERS = frozenset((list, dict))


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
    if type(value) not in _CONTAINERS:
        return False
    level = [value]
    for _ in range(MAX_NESTING):
        next_level = []
        for container in level:
            items = container.values() if type(container) is dict else container
            if not _CONTAINERS.isdisjoint(map(type, items)):  # quick for a list of coordinates
                next_level += [item for item in items if type(item) in _CONTAINERS]
        if not next_level:
            return False
        level = next_level
    return True
