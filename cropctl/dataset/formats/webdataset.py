"""`format: webdataset`: tars in which a sample's members are adjacent and share a name up to its first dot.

The tars that other tools wrote are listed here too.
"""

import tarfile
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO
from urllib.parse import unquote

import numpy as np
from isal.isal_zlib import crc32

from cropctl.core import quick_json
from cropctl.core.types import DatasetFiles, Record
from cropctl.dataset.columns import class_label_feature, dataset_card, feature_list
from cropctl.dataset.formats.writer import (
    EncodedSample,
    Payload,
    ShardWriter,
    Staged,
    StagedFile,
    WholeOutput,
    chunks_of,
    copy_to_slot,
)
from cropctl.errors import InputError, PipelineError
from cropctl.storage.archives import BROKEN_LINK, LinkTree, Member
from cropctl.storage.folder import Folder


class WebDatasetWriter(ShardWriter):
    """Writes one tar a shard."""

    names_members_by_codec = True

    def write(self, sample: EncodedSample) -> dict[str, Record]:
        tar_name = f"{self._stem}.tar"
        tar = self._file(tar_name)
        key = escape(sample.key)
        slots = {}
        taken = set()  # a member is named by what follows the key

        for role, picture in sample.pictures.items():
            extension = picture.extension
            if extension != ".npy":
                extension = self._settings.member_extensions.get(role, extension)
            member = extension[1:] if role == "image" else role + extension
            slots[role] = add_member(tar, tar_name, f"{key}.{member}", picture.payload) | {"member": member}
            taken.add(member)
        if self._settings.columns.has_captions:  # even if it has none: readers expect the same members in all
            add_member(tar, tar_name, f"{key}.txt", sample.caption)
            taken.add("txt")
        for extension, data in sample.extras.items():
            member = f"source.{extension}" if extension in taken else extension  # readers refuse a name twice
            slot = add_member(tar, tar_name, f"{key}.{member}", data)
            slots[f"extras/{extension}"] = slot | {"member": member}

        class_id = sample.record.get("class")
        if class_id is not None and "cls" not in sample.extras:
            add_member(tar, tar_name, f"{key}.cls", b"%d" % class_id)
        if "json" not in sample.extras:  # the source's own comes first; the receipt has this one too
            add_member(tar, tar_name, f"{key}.json", quick_json.encode(sample.record))
        return slots

    def close(self) -> dict[str, Staged]:
        for tar in self._open.values():
            end_tar(tar)
        return super().close()

    @classmethod
    def dataset_files(cls, output: WholeOutput) -> DatasetFiles:
        yield dataset_card(output.splits, ["shard-*.tar"], _declared_columns(output))


## Keys


def escape(key: str) -> str:
    """Makes a key safe: readers end one at the first dot of its base name, and skip names like `__x`."""
    parts = key.replace("%", "%25").replace("\n", "%0A").split("/")
    parts[-1] = parts[-1].replace(".", "%2E")
    for position, part in enumerate(parts):
        if part.startswith("__"):
            parts[position] = f"%5F{part[1:]}"
    return "/".join(parts)


def unescape(name: str) -> str:
    return unquote(name, errors="surrogateescape")


## Writing a tar

_BLOCK = tarfile.BLOCKSIZE

# A header's time is 0 and it has no owner, so that two runs give the same bytes.
_BLANK_HEADER = tarfile.TarInfo("").tobuf(tarfile.PAX_FORMAT)
_MODE_AND_OWNER = _BLANK_HEADER[100:124]
_TIME = _BLANK_HEADER[136:148]
_AFTER_CHECKSUM = _BLANK_HEADER[155:]
_CHECKSUM_WITHOUT_SIZE = int(_BLANK_HEADER[148:154], 8) - sum(_BLANK_HEADER[124:136])


def header(name: str, size: int) -> bytes:
    """Returns a member's header, as `tarfile` writes it. Filling in a blank one is ten times as fast."""
    if name.isascii() and len(name) <= 100 and size < 8**11:
        name_field = name.encode()
        size_field = b"%011o\0" % size
        checksum_field = b"%06o\0" % (_CHECKSUM_WITHOUT_SIZE + sum(name_field) + sum(size_field))
        name_field = name_field.ljust(100, b"\0")
        return b"".join([name_field, _MODE_AND_OWNER, size_field, _TIME, checksum_field, _AFTER_CHECKSUM])
    member = tarfile.TarInfo(name)
    member.size = size
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


def add_member(tar: StagedFile, tar_name: str, member_name: str, payload: Payload) -> Record:
    """Appends a member, and returns its slot."""
    padding = bytes(-tar.size % _BLOCK)  # of the member before
    if isinstance(payload, bytes):
        tar.write(padding + header(member_name, len(payload)), payload)
        offset = tar.size - len(payload)
        return {"file": tar_name, "offset": offset, "length": len(payload), "crc32": crc32(payload)}
    tar.write(padding + header(member_name, payload.stat().st_size))
    return copy_to_slot(chunks_of(payload), tar.write, tar_name, tar.size)


def end_tar(tar: StagedFile) -> None:
    """Appends the end mark, and pads the tar to whole records."""
    end_mark_bytes = 2 * _BLOCK
    padding_bytes = -(tar.size + end_mark_bytes) % tarfile.RECORDSIZE
    tar.write(bytes(end_mark_bytes + padding_bytes))


## For Hugging Face `datasets`

_SAMPLES_FOR_COLUMNS = 2000  # of each split; all of them would mean reading every receipt

# What `datasets` makes of a member, by its last extension
_DTYPES = {
    **dict.fromkeys(("png", "jpg", "jpeg", "webp", "tif", "tiff", "bmp", "gif", "jp2", "ppm"), "image"),
    **dict.fromkeys(("txt", "text"), "string"),
    "json": "json",
    "cls": "int64",
}


def _declared_columns(output: WholeOutput) -> list[Record] | None:
    """Returns the card's columns. `datasets` would infer them from five samples, and fail on later ones."""
    settings = output.settings
    columns: dict[str, Record] = {}
    if settings.classes:
        columns["cls"] = class_label_feature(settings.classes)
    columns["json"] = {"dtype": "json"}
    for split in output.splits:
        for line in islice(output.samples(split), _SAMPLES_FOR_COLUMNS):
            for slot in line["slots"].values():
                feature = _feature_of(slot)
                if not feature:
                    return None
                columns[slot["member"]] = feature
    if settings.columns.has_captions:
        columns["txt"] = {"dtype": "string"}
    columns["__key__"] = {"dtype": "string"}
    columns["__url__"] = {"dtype": "string"}
    return feature_list(columns)


def _feature_of(slot: Record) -> Record | None:
    """Returns what `datasets` makes of a member, or None for another tool's member, which only it knows."""
    extension = slot["member"].rpartition(".")[2]
    if extension in _DTYPES:
        return {"dtype": _DTYPES[extension]}
    if extension == "npy" and "dtype" in slot:
        feature: Record = {"list": np.dtype(slot["dtype"]).name}
        for _ in slot["shape"][1:]:
            feature = {"list": feature}
        return feature
    return None


## Tars that other tools wrote

_COMPRESSED_STARTS = (b"\x1f\x8b", b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")  # gzip, bzip2, xz, zstd
_ANY_VERSION = 1  # a member's version serves here only to tell it from a broken link


def list_tar(folder: Folder, name: str) -> dict[str, dict[str, Record]]:
    """Returns the slots of a tar's members, by sample and lower-case extension. They need not be adjacent.

    An `InputError` is worded to follow the tar's name.
    """
    samples: dict[str, dict[str, Record]] = {}
    for path, member in _files_and_links(folder, name):
        parts = [part for part in path.split("/") if part not in ("", ".")]
        stem, _, extension = parts[-1].partition(".")
        if not (stem and extension) or _is_metadata(parts[0]):
            continue
        key = _key_of("/".join([*parts[:-1], stem]))
        if {".", ".."} & set(key.split("/")):
            raise InputError(f"has a member {path!r} whose name leads out of it", "pack it again")
        if member == BROKEN_LINK:
            raise InputError(
                f"has a link {path!r} that leads to no member", "pack it again with --dereference"
            )
        slots = samples.setdefault(key, {})
        if extension.lower() in slots:
            raise InputError(f"has two members named {path!r}", "pack it again with one of them")
        slots[extension.lower()] = {"file": name, "offset": member.place, "length": member.size}
    return samples


def _is_metadata(top_name: str) -> bool:
    """True for a name at the tar's top such as `__meta__`, which holds no sample."""
    return top_name == "__MACOSX" or (top_name.startswith("__") and top_name.endswith("__"))


def _key_of(name: str) -> str:
    """Undoes only cropctl's own escapes, so that a repacked tar keeps its names."""
    key = unescape(name)
    return key if escape(key) == name else name


def _files_and_links(folder: Folder, name: str) -> Iterator[tuple[str, Member]]:
    """Yields each file by its name, and again by the name of each link to it."""
    tree = LinkTree()
    with folder.open(name) as file:
        for entry in _headers_in(file):
            if entry.type == tarfile.GNUTYPE_SPARSE:
                raise InputError(f"has a sparse member {entry.name!r}", "pack it again without --sparse")
            if entry.islnk():
                tree.add_hard_link(entry.name, entry.linkname)
            elif entry.issym():
                tree.add_symbolic_link(entry.name, entry.linkname)
            elif entry.isdir():
                tree.add_folder(entry.name)
            elif entry.isreg() and entry.name.strip("./"):
                member = Member(entry.size, _ANY_VERSION, entry.offset_data)
                tree.add_file(entry.name, member)
                yield entry.name, member
    try:
        yield from tree.linked_members(where="")
    except PipelineError as error:  # one bad shard does not stop the others
        raise InputError(error.cause.strip(), error.remedy) from None


def _headers_in(file: BinaryIO) -> Iterator[tarfile.TarInfo]:
    from cropctl.storage.archives.tars import tar_members  # it brings gzip, which a writer does not need

    if file.read(8).startswith(_COMPRESSED_STARTS):
        raise InputError(
            "is compressed, so its members cannot be read one by one",
            "decompress it to a plain .tar, or give it alone as the images if it is a .tar.gz of image files",
        )
    try:
        yield from tar_members(file)
    except tarfile.TarError as error:
        raise InputError(f"is not a tar, or is cut short ({error})", "fetch or pack it again") from None
