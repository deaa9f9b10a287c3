"""Tars in which a sample's members are adjacent and share a name up to its first dot."""

import json
import tarfile
from urllib.parse import unquote

from cropctl.sample import Record, Sample, bytes_of
from cropctl.shards.base import ShardWriter, Staged, slot_at

BLOCK = tarfile.BLOCKSIZE


def escape(key: str) -> str:
    """Readers end a key at the first dot of its base name, and skip names that start with `__`."""
    parts = key.replace("%", "%25").split("/")
    parts[-1] = parts[-1].replace(".", "%2E")
    return "/".join(f"%5F{part[1:]}" if part.startswith("__") else part for part in parts)


def unescape(name: str) -> str:
    return unquote(name, errors="surrogateescape")


def _header(name: str, size: int) -> bytes:
    member = tarfile.TarInfo(name)  # its time is 0 and its owner nameless, so that runs match
    member.size = size
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


class Writer(ShardWriter):
    def write(self, sample: Sample) -> dict[str, Record]:
        key, slots = escape(sample.key), {}
        for role, picture in sample.pictures.items():
            name = key + picture.extension if role == "image" else f"{key}.{role}{picture.extension}"
            slots[role] = self._add(name, bytes_of(picture.payload))
        for extension, data in sample.extras.items():
            slots[f"extras/{extension}"] = self._add(f"{key}.{extension}", data)
        if sample.class_id is not None and "cls" not in sample.extras:
            self._add(f"{key}.cls", b"%d" % sample.class_id)
        if "json" not in sample.extras:  # the source's own comes first; the receipt has this one too
            self._add(f"{key}.json", json.dumps(sample.record, separators=(",", ":")).encode())
        return slots

    def _add(self, member: str, data: bytes) -> Record:
        name = f"{self._stem}.tar"
        tar = self._file(name)
        tar.write(_header(member, len(data)))
        slot = slot_at(name, tar.size, data)
        tar.write(data)
        tar.write(bytes(-len(data) % BLOCK))
        return slot

    def close(self) -> dict[str, Staged]:
        for tar in self._open.values():
            tar.write(bytes(2 * BLOCK + -(tar.size + 2 * BLOCK) % tarfile.RECORDSIZE))
        return super().close()
