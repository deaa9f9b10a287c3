"""Recognises captions: a text file beside each image, or a `txt` member in tars."""

import io
import re
import tarfile
from contextlib import suppress

from cropctl.core.names import stem_of
from cropctl.sources.layouts.download import Download, Reading
from cropctl.sources.layouts.tables import unread_format_of

CAPTION_EXTENSIONS = (".txt", ".caption")
ONLY_NUMBERS = re.compile(rb"[-+.\deE\s]*")

_FILES_SNIFFED = 5
_TAR_HEAD_BYTES = 4 << 20  # enough for the first few samples


def find_captions(download: Download) -> list[Reading]:
    if "table.caption" in download.keys or download.given("table.caption"):
        return []
    readings = []
    for extension in CAPTION_EXTENSIONS:
        groups = download.files_for_each_image(extension)
        groups = [group for group in groups if group.folder in download.pictures]
        paths = [group.path(name) for group in groups[:_FILES_SNIFFED] for name in group.sample]
        paths = [path for path in paths if download.has_image(stem_of(path))]
        if _are_captions(download, paths):
            keys = {"captions": True if extension == ".txt" else extension}
            readings.append(Reading("captions", f"captions in KEY{extension}", keys, groups))
    return readings


def _are_captions(download: Download, paths: list[str]) -> bool:
    """True if most of the first files that are not empty hold words."""
    verdicts = []
    for path in paths:
        data = download.head_of(path)
        if data.strip():
            verdicts.append(not (ONLY_NUMBERS.fullmatch(data) or unread_format_of(path, data)))
        if len(verdicts) == _FILES_SNIFFED:
            break
    return sum(verdicts) * 2 > len(verdicts)


def tar_has_captions(head: bytes) -> bool:
    """True if the first samples of a WebDataset tar have a `txt` member."""
    from cropctl.storage.archives.tars import tar_members

    members_by_key: dict[str, set[str]] = {}
    with suppress(tarfile.TarError):  # the head ends in the middle of a member
        for member in tar_members(io.BytesIO(head)):
            folder, _, name = member.name.rpartition("/")
            key, _, ending = name.partition(".")
            members_by_key.setdefault(f"{folder}/{key}", set()).add(ending)
    return any("txt" in members and len(members) > 1 for members in members_by_key.values())


def find_captions_in_tars(download: Download) -> list[Reading]:
    if download.listing.is_one_file:
        tars = [entry.name for entry in download.listing if entry.name.lower().endswith(".tar")]
    else:
        tars = [group.path(group.sample[0]) for group in download.others if group.extension == ".tar"]
    if download.ignores("txt") or download.ignores(".txt") or download.given("table"):
        return []
    if tars and tar_has_captions(download.head_of(tars[0], _TAR_HEAD_BYTES)):
        return [Reading("captions", "captions in KEY.txt", {"captions": True})]
    return []
