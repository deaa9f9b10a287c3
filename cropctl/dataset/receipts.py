"""The stored format: a receipt for each shard, and the manifest. See `docs/reference/output.md`."""

import hashlib
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from cropctl.core import quick_json
from cropctl.core.types import Record
from cropctl.errors import OutputError
from cropctl.storage.folder import Folder
from cropctl.storage.listing import OUTPUT_MARK

FORMAT_VERSION = 2

MANIFEST = "manifest.json"
IDENTITY = OUTPUT_MARK
DATASET = "manifest/dataset.json"  # the receipt of the files that describe the whole output
PENDING = ".pending"  # ends the name of a receipt whose files may or may not exist
SHARD_RECEIPT = re.compile(r"manifest/(\d{6,})\.jsonl")
HEAD_BYTES = "head_bytes"  # a key that `read_checked` adds to a head: where the other lines start
INODES = "inodes"  # a key of the notes: by receipt, a stamp of the inodes of the files that it was made from
THINNED = "empty"  # why a sample was dropped, if `keep_empty` did it
OUTSIDE_AREA = "area"  # likewise, if `input.area` did
CLASS_UNKNOWN = "tile_class"  # likewise, if too much of it is unlabelled to tell its class
IN_TWO_SPLITS = "split_by"  # likewise, if it lies in regions of two splits
ON_HELD_OUT_GROUND = "shared_ground"  # likewise, if it shows the ground of a held-out scene

_CHECKSUM_KEY = b',"crc32":'


def receipt_name(number: int) -> str:
    return f"manifest/{number:06}.jsonl"


def number_of(receipt: str) -> int:
    return int(receipt.removeprefix("manifest/").removesuffix(".jsonl"))


def listed_in(manifest: Record) -> list[Record]:
    """Returns the name and the hash of every receipt that a manifest lists."""
    listed = list(manifest["shards"])
    if "dataset" in manifest:
        listed.append(manifest["dataset"])
    return listed


## Writing


def receipt_of(name: str, head: Record, samples: Iterable[bytes]) -> list[bytes]:
    """Returns a receipt's bytes. Its first line, the head, ends with a checksum of everything else."""
    lines = b"".join(samples)
    start = quick_json.encode({"format_version": FORMAT_VERSION, "name": name, **head}).removesuffix(b"}")
    checksum = zlib.crc32(lines, zlib.crc32(start))
    return [start, b"%b%d}\n" % (_CHECKSUM_KEY, checksum), lines]


def document_of(record: Record) -> bytes:
    """Returns the bytes of manifest.json or manifest/pipeline.json."""
    document = {"format_version": FORMAT_VERSION} | record
    document["crc32"] = _checksum_of(document)
    return json.dumps(document, indent=1, allow_nan=False).encode() + b"\n"


def _checksum_of(document: Record) -> int:
    """Checksums the content rather than the text, so that an editor may reformat the file."""
    return zlib.crc32(json.dumps(document, sort_keys=True, separators=(",", ":")).encode())


## Reading


class DamagedRecord(OutputError):
    """A receipt or manifest that cannot be read."""


@contextmanager
def reading(folder: Folder, name: str) -> Iterator[None]:
    """A context in which a record that is not as the format says is reported as damage to the file."""
    try:
        yield
    except (json.JSONDecodeError, UnicodeDecodeError, LookupError, TypeError, AttributeError) as error:
        raise DamagedRecord(
            f"{folder.describe(name)} is damaged, or is not cropctl's ({error})",
            "`cropctl verify --repair` lets a rerun replace it",
        ) from None


def _decode_versioned(folder: Folder, name: str, text: bytes) -> Record:
    """Parses JSON that has a `format_version`, and refuses a version that is too new."""
    record: Record = quick_json.decode(text)
    if record["format_version"] > FORMAT_VERSION:
        raise OutputError(
            f"{folder.describe(name)} has format version {record['format_version']}, but this cropctl reads "
            f"up to {FORMAT_VERSION}",
            "upgrade cropctl",
        )
    return record


def read_document(folder: Folder, name: str) -> Record | None:
    """Reads manifest.json or manifest/pipeline.json. Returns None if the file is not there."""
    if not folder.stat(name):
        return None
    with reading(folder, name):
        document = _decode_versioned(folder, name, folder.read(name))
        if document.pop("crc32") != _checksum_of(document):
            raise LookupError("its checksum does not match")
        if name == MANIFEST:
            check_inside(folder, name, [listed["receipt"] for listed in listed_in(document)])
    return document


def read_head(folder: Folder, name: str) -> Record:
    """Reads a receipt's first line, which describes the whole shard. The checksum is not checked."""
    with reading(folder, name), folder.open(name) as file:
        return _decode_head(folder, name, file.readline())


def _decode_head(folder: Folder, name: str, line: bytes) -> Record:
    head = _decode_versioned(folder, name, line)
    if head["name"] != name.removesuffix(PENDING):
        raise LookupError(f"it is a copy of {head['name']}")
    check_inside(folder, name, head["files"].keys())
    return head


def read_checked(folder: Folder, name: str, sha256: str | None = None) -> tuple[Record, bytes, str]:
    """Reads a receipt and checks its checksum. Returns its head, its other lines unparsed, and its hash."""
    with reading(folder, name):
        try:
            content = folder.read(name)
        except FileNotFoundError:
            raise DamagedRecord(f"{folder.describe(name)} is missing", "a rerun will replace it") from None
        first_line, _, lines = content.partition(b"\n")
        head = _decode_head(folder, name, first_line)
        actual_sha256 = hashlib.sha256(content).hexdigest()
        before_checksum = first_line.rpartition(_CHECKSUM_KEY)[0]
        checksum = zlib.crc32(lines, zlib.crc32(before_checksum))
        if head["crc32"] != checksum or sha256 not in (None, actual_sha256):
            raise LookupError("its checksum does not match")
    return head | {HEAD_BYTES: len(first_line) + 1}, lines, actual_sha256


def read_receipt(folder: Folder, name: str, sha256: str | None = None) -> tuple[Record, list[Record]]:
    """Reads and checks a receipt. Returns its head, and a record for each sample."""
    head, lines, _ = read_checked(folder, name, sha256)
    with reading(folder, name):
        samples = [quick_json.decode(line) for line in lines.splitlines()]
        check_inside(folder, name, [sample["key"] for sample in samples])
        files = []
        for sample in samples:
            for slot in sample.get("slots", {}).values():
                files.append(slot["file"])
        check_inside(folder, name, files)
    return head, samples


def is_inside(name: str) -> bool:
    """True if a relative path cannot lead out of its folder."""
    if "\0" in name:
        return False
    path = f"/{name}/"
    return not any(part in path for part in ("//", "/./", "/../"))


def check_inside(folder: Folder, record_name: str, names: Iterable[str]) -> None:
    """Refuses a record with a name that would lead out of the output's folder."""
    names = list(names)
    if is_inside("/".join(names)):  # one search is far quicker than many
        return
    for name in names:
        if not is_inside(name):
            raise DamagedRecord(
                f"{folder.describe(record_name)} names {name!r}, which is not inside the output",
                "`cropctl verify --repair` lets a rerun replace it",
            )


## Ranges of samples


def to_ranges(numbers: Iterable[int]) -> list[list[int]]:
    """Packs ascending numbers into [start, stop] pairs."""
    ranges: list[list[int]] = []
    for number in numbers:
        if ranges and ranges[-1][1] == number:
            ranges[-1][1] += 1
        else:
            ranges.append([number, number + 1])
    return ranges


def from_ranges(ranges: Iterable[Any]) -> list[int]:
    """Unpacks what `to_ranges` gives."""
    numbers: list[int] = []
    for start, stop in ranges:
        numbers.extend(range(start, stop))
    return numbers
