"""What a format must declare before its first sample: captions, columns, and the names of a tar's members."""

import heapq
from collections.abc import Callable, Iterator, Mapping
from zlib import crc32

from cropctl.config.keys import Config
from cropctl.core.findings import Findings, WarningKind
from cropctl.core.table import Table
from cropctl.core.types import Role
from cropctl.dataset.columns import ColumnTypes
from cropctl.errors import InputError
from cropctl.images.names import extension_by_content
from cropctl.sources.attachments import CAPTION, has_caption
from cropctl.sources.picture_files import read_bytes
from cropctl.sources.source import FileRef, Root, Source, StoredTiles

WITHOUT_CAPTION = WarningKind(
    "images_without_caption",
    "images have no caption, or an empty one, while others have",
    "write their captions, or move them away",
)

_SOURCES_SURVEYED = 16
_SIGNATURE_BYTES = 64
_REWRITTEN_AS_THEY_WERE = (".jpg", ".png", ".webp", ".tif")


class SampleDetails:
    """Learns which captions and columns the sources have."""

    def __init__(self) -> None:
        self.has_captions = False
        self.has_caption_lists = False
        self.columns = ColumnTypes()
        self.underscored_folders = 0  # the most in one key, which a dataset card must name

    def add(self, source: Source) -> None:
        if CAPTION in source.attachments or source.row.caption is not None:
            self.has_captions = True
        if source.row.captions:
            self.has_caption_lists = True
        self.columns.add(source.row.columns)
        if "__" in source.key:
            folders = f"/{source.key}".rpartition("/")[0]
            self.underscored_folders = max(self.underscored_folders, folders.count("/__"))

    def warn_of_missing_captions(
        self, sources: Table[Source], name_of: Callable[[Source], str], findings: Findings
    ) -> None:
        if not self.has_captions:
            return
        for source in sources.values():
            if not (has_caption(source) or source.problem):
                findings.warn(WITHOUT_CAPTION, name_of(source))


def member_extensions(config: Config, sources: Table[Source], roots: Mapping[str, Root]) -> dict[str, str]:
    """Returns the one extension under which a tar holds each role's pictures, where `keep` may mix codecs.

    Readers of WebDataset make a column of each member's name, and decode a picture by its content. The result
    is empty for a job whose pictures are not named so, or are not kept as they are.
    """
    if config.output.encode != "keep" or not config.output.writer_class.names_members_by_codec:
        return {}
    # The keys of the lowest hashes come from all over the set, and seldom change as it grows.
    keys = heapq.nsmallest(_SOURCES_SURVEYED, _keys_of_sound_files(sources), key=_hash_of_key)
    extensions_by_role: dict[Role, set[str]] = {}
    for key in keys:
        for role, ref in sources[key].files.items():
            extension = _extension_by_content(ref, roots[ref.root])
            if extension and extension != ".npy":  # only its name tells a reader of an array
                extensions_by_role.setdefault(role, set()).add(extension)
    chosen: dict[str, str] = {}
    for role, extensions in sorted(extensions_by_role.items()):
        chosen[role] = _common_extension(role, extensions, has_steps=bool(config.steps))
    return chosen


def _keys_of_sound_files(sources: Table[Source]) -> Iterator[str]:
    for key, source in sources.items():
        if not (source.problem or isinstance(source.content, StoredTiles)):
            yield key


def _hash_of_key(key: str) -> int:
    return crc32(key.encode(errors="replace"))


def _extension_by_content(ref: FileRef, root: Root) -> str | None:
    try:
        if ref.slot:
            start = read_bytes(root.folder, ref)[:_SIGNATURE_BYTES]
        else:
            start = root.folder.read_range(ref.name, 0, _SIGNATURE_BYTES)
        return extension_by_content(start)
    except (OSError, InputError):
        return None  # it fails later, by name


def _common_extension(role: Role, extensions: set[str], has_steps: bool) -> str:
    if role == "mask" and extensions != {".tif"}:
        return ".png"
    if ".jpg" in extensions:
        return ".jpg"
    if len(extensions) > 1:
        return ".png"
    (extension,) = extensions
    if has_steps and extension not in _REWRITTEN_AS_THEY_WERE:
        return ".png"
    return extension
