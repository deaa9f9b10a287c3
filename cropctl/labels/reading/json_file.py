"""Parses a label file as JSON."""

import json
from typing import Any

from cropctl.core.limits import TOO_DEEP
from cropctl.core.quick_json import nests_too_deep
from cropctl.errors import InputError
from cropctl.labels.reading.label_set import LabelFile

Record = dict[str, Any]


def parse_json(file: LabelFile) -> Any:
    if file.fault:
        raise InputError(file.fault)
    try:
        document = json.loads(file.data, parse_constant=lambda _: None)  # NaN is not JSON; null is
    except json.JSONDecodeError as error:
        cause = f"this is not valid JSON: {error.msg} at column {error.colno}"
        raise InputError(f"{file.where}:{error.lineno}: {cause}", "correct it, or export it again") from None
    except UnicodeDecodeError:
        raise InputError(f"{file.where} is not UTF-8 text", "save the file as UTF-8") from None
    except ValueError:  # Python's bound on the digits of an integer
        raise InputError(f"{file.where} has a number of thousands of digits", "correct it") from None
    except RecursionError:
        raise InputError(f"{file.where} {TOO_DEEP}") from None
    if nests_too_deep(document):
        raise InputError(f"{file.where} {TOO_DEEP}")
    return document
