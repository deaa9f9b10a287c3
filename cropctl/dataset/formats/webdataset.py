"""Tars in which a sample's members are adjacent and share a name up to its first dot."""

import tarfile
from itertools import islice
from urllib.parse import unquote

import numpy as np

from cropctl.core import quick_json
from cropctl.core.types import Record
from cropctl.dataset.formats import card
from cropctl.dataset.formats.writer import (
    DatasetFiles,
    ShardWriter,
    Staged,
    StagedFile,
    WholeOutput,
    chunks_of,
    copy_to_slot,
    size_of,
)
from cropctl.dataset.sample import EncodedSample, Payload

BLOCK = tarfile.BLOCKSIZE
SAMPLES_FOR_COLUMNS = 2000  # of each split; all of them would mean reading every receipt

# Its time is 0 and it has no owner, so that two runs give the same bytes.
_BLANK = tarfile.TarInfo("").tobuf(tarfile.PAX_FORMAT)
_OWNER, _TIME, _REST = _BLANK[100:124], _BLANK[136:148], _BLANK[155:]
_BLANK_SUM = int(_BLANK[148:154], 8) - sum(_BLANK[124:136])

# What `datasets` makes of a member, by its last extension
_DTYPES = {
    **dict.fromkeys(("png", "jpg", "jpeg", "webp", "tif", "tiff", "bmp", "gif", "jp2", "ppm"), "image"),
    **dict.fromkeys(("txt", "text"), "string"),
    "json": "json",
    "cls": "int64",
}


def escape(key: str) -> str:
    """Makes a key safe: readers end one at the first dot of its base name, and skip names like `__x`."""
    parts = key.replace("%", "%25").replace("\n", "%0A").split("/")
    parts[-1] = parts[-1].replace(".", "%2E")
    return "/".join(f"%5F{part[1:]}" if part.startswith("__") else part for part in parts)


def unescape(name: str) -> str:
    return unquote(name, errors="surrogateescape")


def header(name: str, size: int) -> bytes:
    """A member's header, as `tarfile` writes it. For most names a blank is filled in, ten times as fast."""
    if name.isascii() and len(name) <= 100 and size < 8**11:
        text, digits = name.encode(), b"%011o\0" % size
        checksum = _BLANK_SUM + sum(text) + sum(digits)
        return b"%b%b%b%b%06o\0%b" % (text.ljust(100, b"\0"), _OWNER, digits, _TIME, checksum, _REST)
    member = tarfile.TarInfo(name)
    member.size = size
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


def add_member(tar: StagedFile, tar_name: str, member: str, payload: Payload) -> Record:
    """Appends a member, and returns its slot."""
    tar.write(bytes(-tar.size % BLOCK) + header(member, size_of(payload)))
    return copy_to_slot(chunks_of(payload), tar.write, tar_name, tar.size)


def end_tar(tar: StagedFile) -> None:
    tar.write(bytes(2 * BLOCK + -(tar.size + 2 * BLOCK) % tarfile.RECORDSIZE))


class WebDatasetWriter(ShardWriter):
    names_members_by_codec = True

    def write(self, sample: EncodedSample) -> dict[str, Record]:
        key, slots = escape(sample.key), {}
        for role, picture in sample.pictures.items():
            ending = picture.extension
            if ending != ".npy":
                ending = self._settings.member_extensions.get(role, ending)
            member = ending[1:] if role == "image" else role + ending
            slots[role] = self._add(f"{key}.{member}", picture.payload) | {"member": member}
        taken = {slot["member"] for slot in slots.values()}
        if self._settings.columns.has_captions:  # even if it has none: readers expect the same members in all
            self._add(f"{key}.txt", sample.caption or b"")
            taken.add("txt")
        for extension, data in sample.extras.items():
            member = f"source.{extension}" if extension in taken else extension  # readers refuse a name twice
            slots[f"extras/{extension}"] = self._add(f"{key}.{member}", data) | {"member": member}
        if sample.class_id is not None and "cls" not in sample.extras:
            self._add(f"{key}.cls", b"%d" % sample.class_id)
        if "json" not in sample.extras:  # the source's own comes first; the receipt has this one too
            self._add(f"{key}.json", quick_json.encode(sample.record))
        return slots

    def _add(self, member: str, payload: Payload) -> Record:
        name = f"{self._stem}.tar"
        return add_member(self._file(name), name, member, payload)

    def close(self) -> dict[str, Staged]:
        for tar in self._open.values():
            end_tar(tar)
        return super().close()

    @classmethod
    def dataset_files(cls, output: WholeOutput) -> DatasetFiles:
        yield card.describe(output.splits, ["shard-*.tar"], _columns(output))


def _columns(output: WholeOutput) -> list[Record] | None:
    """Declares the columns. `datasets` would infer them from five samples, and fail on later ones."""
    columns: dict[str, Record] = {}
    for split in output.splits:
        for line in islice(output.samples(split), SAMPLES_FOR_COLUMNS):
            for slot in line["slots"].values():
                extension = slot["member"].rpartition(".")[2]
                if extension in _DTYPES:
                    columns[slot["member"]] = {"dtype": _DTYPES[extension]}
                elif extension == "npy" and "dtype" in slot:
                    columns[slot["member"]] = {"list": {"list": {"list": np.dtype(slot["dtype"]).name}}}
                else:
                    return None  # another tool's member, of which only `datasets` knows what it becomes
    if output.settings.columns.has_captions:
        columns["txt"] = {"dtype": "string"}
    columns = card.label_feature(output.settings, "cls") | {"json": {"dtype": "json"}} | columns
    return card.feature_list(columns | {name: {"dtype": "string"} for name in ("__key__", "__url__")})
