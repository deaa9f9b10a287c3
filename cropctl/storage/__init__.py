"""Reads and writes files on a disk, at a URL or in an archive, through one interface: `Folder`.

A location is an absolute path or a URL. Either has `/` between its parts, on Windows too.
"""

import os
import re
from typing import TYPE_CHECKING
from urllib.parse import unquote

from cropctl.core import extras
from cropctl.core.system import path_in_file_url
from cropctl.errors import PipelineError
from cropctl.storage import paths
from cropctl.storage.archives import reader_of
from cropctl.storage.folder import Folder
from cropctl.storage.local import LocalFolder
from cropctl.storage.redaction import has_query, without_credentials

if TYPE_CHECKING:
    from cropctl.storage.archives.folder import ArchiveFolder

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_S3 = ("s3://", "s3a://")


def is_url(location: str) -> bool:
    return bool(_URL.match(location))


def locate(text: str, base: str) -> str:
    """Turns a path or URL that the user wrote into a location. A relative path starts from `base`."""
    if text.startswith("file://"):
        text = path_in_file_url(unquote(text.removeprefix("file://")))
    elif is_url(text):
        _check_url(text)
        return text.rstrip("/")
    return paths.absolute(os.path.expanduser(text), base)


def split_location(location: str) -> tuple[str, str]:
    """Splits a location into its parent and its last name, which is empty at the top of a disk or bucket."""
    if not is_url(location):
        return os.path.split(location)
    scheme, _, path = location.partition("://")
    parent, slash, name = path.rpartition("/")
    if scheme in ("http", "https"):  # only these URLs have escapes
        name = unquote(name, errors="surrogateescape")
    return (f"{scheme}://{parent}", name) if slash else (location, "")


def path_within(outer: str, inner: str) -> str | None:
    """Returns the path from `outer` down to `inner`, after following links.

    It is empty if the two are the same, and None if `inner` is not inside `outer`.
    """
    outer, inner = (place if is_url(place) else paths.real(place) for place in (outer, inner))
    inner = inner if is_url(inner) else paths.respelled(inner, outer)
    top = outer.rstrip("/") + "/"
    return inner[len(top) :] if f"{inner}/".startswith(top) else None


def portable(location: str, start: str) -> str:
    """Returns a location as it is stored in the folder `start`: relative if possible, with no secrets."""
    if is_url(location):
        return without_credentials(location)
    return location if is_url(start) else paths.relative(paths.real(location), paths.real(start))


def open_folder(location: str, apart_from: str | None = None) -> Folder:
    """Returns the `Folder` for a location. If `apart_from` lies inside it, listings leave that folder out."""
    return archive_at(location) or _open_plain_folder(location, apart_from)


def archive_at(location: str) -> "ArchiveFolder | None":
    """Returns the folder at a location that leads into an archive, such as `data.zip/train`."""
    outer, inner = location, list[str]()
    while (split := split_location(outer))[1]:
        outer, name = split
        if reader_of(name) and _is_file(parent := open_folder(outer), name):
            from cropctl.storage.archives.folder import ArchiveFolder

            return ArchiveFolder(parent, name, "/".join(inner))
        inner.insert(0, name)
    return None


def _is_file(folder: Folder, name: str) -> bool:
    try:
        return bool(folder.stat(name))
    except PermissionError:  # it may be a folder, whose listing then says whether it can be read
        return False


def _open_plain_folder(location: str, apart_from: str | None) -> Folder:
    if not is_url(location) or location.startswith("file://"):
        return LocalFolder(locate(location, "") if is_url(location) else location, apart_from)
    _check_url(location)
    extras.require("s3", without_credentials(location))
    from cropctl.storage.http import HttpFolder
    from cropctl.storage.remote import RemoteFolder
    from cropctl.storage.s3 import S3Folder

    kinds = {"s3": S3Folder, "s3a": S3Folder, "http": HttpFolder, "https": HttpFolder}
    kind = kinds.get(location.partition("://")[0], RemoteFolder)
    return kind(location, path_within(location, apart_from) if apart_from else None)


def _check_url(url: str) -> None:
    shown = without_credentials(url)
    if has_query(url):
        raise PipelineError(
            f"{shown} has a query, which would become part of its files' names",
            "leave it out, and give any credentials through the environment",
        )
    if url.startswith(_S3) and shown != url:
        raise PipelineError(
            f"{shown} has credentials in it, which S3 does not take from a URL",
            "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead",
        )
