"""A finished sample, on its way into a shard."""

from pathlib import Path
from typing import NamedTuple

from cropctl.core.types import DType, Record, Shape

Payload = bytes | Path  # a path where it is too large to wait in memory


class EncodedPicture(NamedTuple):
    payload: Payload
    extension: str  # with its dot
    shape: Shape
    dtype: DType


class EncodedSample(NamedTuple):
    key: str
    pictures: dict[str, EncodedPicture]  # image, mask and pair; none in a sample that was dropped
    record: Record  # its source, placement, class and objects
    extras: dict[str, bytes]  # other members of a tar that it came from, by extension

    @property
    def class_id(self) -> int | None:
        return self.record.get("class")


def bytes_of(payload: Payload) -> bytes:
    """Takes the payload's bytes, once."""
    if isinstance(payload, bytes):
        return payload
    data = payload.read_bytes()
    payload.unlink()
    return data
