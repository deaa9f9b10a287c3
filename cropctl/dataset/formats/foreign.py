"""WebDataset tars that other tools wrote."""

import tarfile
from collections.abc import Iterator

from cropctl.core.types import Record
from cropctl.dataset.formats.webdataset import escape, unescape
from cropctl.errors import InputError, PipelineError
from cropctl.storage.archives import LinkTree, Member
from cropctl.storage.archives.tars import tar_members
from cropctl.storage.folder import Folder

_COMPRESSED = (b"\x1f\x8b", b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")  # gzip, bzip2, xz, zstd


def list_tar(folder: Folder, name: str) -> dict[str, dict[str, Record]]:
    """Returns the slots of a tar's members, by sample and lower-case extension. They need not be adjacent.

    An `InputError` is worded to follow the tar's name.
    """
    samples: dict[str, dict[str, Record]] = {}
    for path, member in _members(folder, name):
        *folders, base = (part for part in path.split("/") if part not in ("", "."))
        stem, _, extension = base.partition(".")
        top = (*folders, base)[0]
        if not (stem and extension) or (top.startswith("__") and top.endswith("__")) or top == "__MACOSX":
            continue
        key = _key("/".join([*folders, stem]))
        if {".", ".."} & set(key.split("/")):
            raise InputError(f"has a member {path!r} whose name leads out of it", "pack it again")
        if member.version == 0:
            raise InputError(
                f"has a link {path!r} that leads to no member", "pack it again with --dereference"
            )
        members = samples.setdefault(key, {})
        if extension.lower() in members:
            raise InputError(f"has two members named {path!r}", "pack it again with one of them")
        members[extension.lower()] = {"file": name, "offset": member.place, "length": member.size}
    return samples


def _key(name: str) -> str:
    """Only cropctl's own escapes are undone, so that a repacked tar keeps its names."""
    key = unescape(name)
    return key if escape(key) == name else name


def _members(folder: Folder, name: str) -> Iterator[tuple[str, Member]]:
    """Yields each file by its name, and again by the name of each link to it."""
    tree = LinkTree()
    with folder.open(name) as file:
        if file.read(8).startswith(_COMPRESSED):
            raise InputError(
                "is compressed, so its members cannot be read one by one",
                "decompress it to a plain .tar, "
                "or give it alone as the images if it is a .tar.gz of image files",
            )
        try:
            for member in tar_members(file):
                if member.type == tarfile.GNUTYPE_SPARSE:
                    raise InputError(f"has a sparse member {member.name!r}", "pack it again without --sparse")
                if member.islnk():
                    tree.add_hard_link(member.name, member.linkname)
                elif member.issym():
                    tree.add_symbolic_link(member.name, member.linkname)
                elif member.isreg() and member.name.strip("./"):
                    stored = Member(member.size, 1, member.offset_data)
                    tree.add_file(member.name, stored)
                    yield member.name, stored
        except tarfile.TarError as error:
            raise InputError(f"is not a tar, or is cut short ({error})", "fetch or pack it again") from None
    try:
        yield from tree.linked_members("")
    except PipelineError as error:  # one bad shard does not stop the others
        raise InputError(str(error).strip()) from None
