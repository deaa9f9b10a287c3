"""Parses a label file as JSON."""

import json
from typing import Any

from cropctl.errors import InputError
from cropctl.labels.reading.label_set import LabelFile

Record = dict[str, Any]


def parse_json(file: LabelFile) -> Any:
    if file.fault:
        raise InputError(file.fault)
    try:
        return json.loads(file.data, parse_constant=lambda _: None)  # NaN is not JSON; null is
    except json.JSONDecodeError as error:
        cause = f"this is not valid JSON: {error.msg} at column {error.colno}"
        raise InputError(f"{file.where}:{error.lineno}: {cause}; correct it, or export it again") from None
    except UnicodeDecodeError:
        raise InputError(f"{file.where} is not UTF-8 text; save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file.where} cannot be read as JSON: {error}") from None
