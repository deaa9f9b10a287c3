"""Compact ASCII JSON for the records of samples, whose floats take Python's `json` five times as long.

pydantic's codec takes only valid Unicode, and a file's name need not be, so `json` has the last word.
"""

import json
from typing import Any

import pydantic_core


def encode(record: Any) -> bytes:
    try:
        if (text := pydantic_core.to_json(record, inf_nan_mode="null")).isascii():
            return text
    except pydantic_core.PydanticSerializationError:
        pass
    return json.dumps(record, separators=(",", ":")).encode()


def decode(text: bytes) -> Any:
    try:
        return pydantic_core.from_json(text)
    except ValueError:
        return json.loads(text)
