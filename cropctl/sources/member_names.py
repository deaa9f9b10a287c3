"""The one extension under which a tar holds each role's pictures, where `encode: keep` may mix codecs.

Readers of WebDataset make a column of each member's name, and decode a picture by its content.
"""

import heapq
from collections.abc import Mapping
from contextlib import suppress
from zlib import crc32

from cropctl.config.keys import Config
from cropctl.core.table import Table
from cropctl.core.types import Role
from cropctl.errors import InputError
from cropctl.images.names import extension_by_content
from cropctl.sources.picture_files import read_bytes
from cropctl.sources.source import FileRef, Root, Source, StoredTiles

_SOURCES_SEEN = 16
_SIGNATURE_BYTES = 64
_REWRITTEN_AS_THEY_WERE = (".jpg", ".png", ".webp", ".tif")


def member_extensions(config: Config, sources: Table[Source], roots: Mapping[str, Root]) -> dict[str, str]:
    """By role. It is empty for a job whose pictures are not named so, or are not kept as they are."""
    if config.output.encode != "keep" or not config.output.writer.names_members_by_codec:
        return {}
    # Those of the lowest hashes come from all over the set, and seldom change as it grows.
    usable = (
        key
        for key, source in sources.items()
        if not (source.problem or isinstance(source.content, StoredTiles))
    )
    keys = heapq.nsmallest(_SOURCES_SEEN, usable, key=lambda key: crc32(key.encode(errors="replace")))
    seen: dict[Role, set[str]] = {}
    for key in keys:
        for role, ref in sources[key].files.items():
            extension = _extension_of(ref, roots[ref.root])
            if extension and extension != ".npy":  # only its name tells a reader of an array
                seen.setdefault(role, set()).add(extension)
    return {role: _common(role, extensions, bool(config.steps)) for role, extensions in sorted(seen.items())}


def _extension_of(ref: FileRef, root: Root) -> str | None:
    with suppress(OSError, InputError):  # it fails later, by name
        if ref.slot:
            return extension_by_content(read_bytes(root.folder, ref)[:_SIGNATURE_BYTES])
        return extension_by_content(root.folder.read_range(ref.name, 0, _SIGNATURE_BYTES))
    return None


def _common(role: Role, extensions: set[str], has_steps: bool) -> str:
    if role == "mask" and extensions != {".tif"}:
        return ".png"
    if ".jpg" in extensions:
        return ".jpg"
    first, *others = extensions
    if others or (has_steps and first not in _REWRITTEN_AS_THEY_WERE):
        return ".png"
    return first
