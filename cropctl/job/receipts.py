"""The stored format: a receipt for each shard, and the manifest. `docs/output.md` describes both."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from cropctl.errors import OutputError
from cropctl.sample import Record
from cropctl.storage.folder import Folder

FORMAT_VERSION = 1
RESULTS_VERSION = 1  # raise it when a release corrects a result, so that reruns redo their shards

MANIFEST = "manifest.json"
IDENTITY = "manifest/pipeline.json"
DATASET = "manifest/dataset.json"  # the receipt of the files that speak for all shards
PENDING = ".pending"  # ends the name of a receipt whose files may or may not exist
SHARD_RECEIPT = re.compile(r"manifest/(\d{6,})\.jsonl")

_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def receipt_name(number: int) -> str:
    return f"manifest/{number:06}.jsonl"


def line_of(record: Record) -> bytes:
    return _to_json(record).encode() + b"\n"


def document_of(record: Record) -> bytes:
    return json.dumps({"format_version": FORMAT_VERSION} | record, indent=1, allow_nan=False).encode() + b"\n"


class DamagedRecord(OutputError):
    """A receipt or manifest that cannot be read."""


@contextmanager
def reading(folder: Folder, name: str) -> Iterator[None]:
    """A context in which a record that is not as the format says is reported as damage to the file."""
    try:
        yield
    except (json.JSONDecodeError, UnicodeDecodeError, LookupError, TypeError, AttributeError) as error:
        raise DamagedRecord(
            f"{folder.describe(name)} is damaged, or is not cropctl's ({type(error).__name__}: {error}); "
            "`cropctl verify --repair` lets a rerun replace it"
        ) from None


def _versioned(folder: Folder, name: str, text: bytes) -> Record:
    record: Record = json.loads(text)
    if record["format_version"] > FORMAT_VERSION:
        raise OutputError(
            f"{folder.describe(name)} has format version {record['format_version']}, but this cropctl reads "
            f"up to {FORMAT_VERSION}; upgrade cropctl"
        )
    return record


def read_document(folder: Folder, name: str) -> Record | None:
    """The manifest or the identity, if it is there."""
    if not folder.stat(name):
        return None
    with reading(folder, name):
        document = _versioned(folder, name, folder.read(name))
        document["pipeline"].keys()
        for shard in document["shards"] if name == MANIFEST else ():
            check_inside(folder, name, [shard["receipt"]])
    return document


def read_head(folder: Folder, name: str) -> Record:
    """A receipt's first line, which speaks of the whole shard."""
    with reading(folder, name), folder.open(name) as file:
        head = _versioned(folder, name, file.readline())
        check_inside(folder, name, head["files"].keys())
    return head


def read_samples(folder: Folder, name: str) -> list[Record]:
    """A receipt's other lines."""
    with reading(folder, name):
        samples = [json.loads(line) for line in folder.read(name).splitlines()[1:]]
        check_inside(folder, name, (sample["key"] for sample in samples))
        check_inside(folder, name, (slot["file"] for s in samples for slot in s.get("slots", {}).values()))
    return samples


def is_inside(name: str) -> bool:
    return "\0" not in name and not {"", ".", ".."} & set(name.split("/"))


def check_inside(folder: Folder, record_name: str, names: Iterable[str]) -> None:
    for name in names:
        if not is_inside(name):
            raise DamagedRecord(
                f"{folder.describe(record_name)} names {name!r}, which is not inside the output; "
                "`cropctl verify --repair` lets a rerun replace it"
            )


def to_ranges(numbers: Iterable[int]) -> list[list[int]]:
    """Ascending numbers as [start, stop] pairs."""
    ranges: list[list[int]] = []
    for number in numbers:
        if ranges and ranges[-1][1] == number:
            ranges[-1][1] += 1
        else:
            ranges.append([number, number + 1])
    return ranges


def from_ranges(ranges: Iterable[Any]) -> list[int]:
    return [number for start, stop in ranges for number in range(start, stop)]
