"""Reads and writes files on a disk, at a URL or in an archive, through one interface: `Folder`."""

from cropctl.core import extras
from cropctl.storage.archives import reader_of
from cropctl.storage.archives.folder import ArchiveFolder
from cropctl.storage.folder import Folder
from cropctl.storage.local import LocalFolder
from cropctl.storage.locations import (
    check_url,
    is_url,
    locate,
    path_within,
    split_location,
    without_credentials,
)


def open_folder(location: str, apart_from: str | None = None) -> Folder:
    """Returns the `Folder` for a location. If `apart_from` lies inside it, listings leave that folder out."""
    in_archive = archive_at(location)
    if in_archive:
        return in_archive
    if location.startswith("file://"):
        return LocalFolder(locate(location, ""), apart_from)
    if is_url(location):
        return _open_remote_folder(location, apart_from)
    return LocalFolder(location, apart_from)


def archive_at(location: str) -> ArchiveFolder | None:
    """Returns the folder at a location that leads into an archive, such as `data.zip/train`."""
    inner_parts: list[str] = []
    parent, name = split_location(location)
    while name:
        if reader_of(name):
            folder = open_folder(parent)
            if _is_file(folder, name):
                return ArchiveFolder(folder, name, "/".join(inner_parts))
        inner_parts.insert(0, name)
        parent, name = split_location(parent)
    return None


def _is_file(folder: Folder, name: str) -> bool:
    try:
        return bool(folder.stat(name))
    except PermissionError:  # it may be a folder, whose listing then says whether it can be read
        return False


def _open_remote_folder(url: str, apart_from: str | None) -> Folder:
    check_url(url)
    extras.require("s3", without_credentials(url))
    # These need fsspec, which is an extra.
    from cropctl.storage.http import HttpFolder
    from cropctl.storage.remote import RemoteFolder
    from cropctl.storage.s3 import S3Folder

    excluded = path_within(url, apart_from) if apart_from else None
    if url.startswith(("s3://", "s3a://")):
        return S3Folder(url, excluded)
    if url.startswith(("http://", "https://")):
        return HttpFolder(url, excluded)
    return RemoteFolder(url, excluded)
