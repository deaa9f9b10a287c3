"""Folders to read from and write to. A location is an absolute path or a URL."""

import os
import re

from cropctl.storage.folder import Folder
from cropctl.storage.local import LocalFolder

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")


def is_url(location: str) -> bool:
    return bool(_URL.match(location))


def locate(text: str, base: str) -> str:
    """The location that a user means by `text`, written in the folder `base`."""
    if is_url(text):
        return text.rstrip("/")
    return os.path.abspath(os.path.join(base, os.path.expanduser(text)))


def split_location(location: str) -> tuple[str, str]:
    """The folder above, and the last name. The name is empty at the top of a disk or a bucket."""
    if not is_url(location):
        return os.path.split(location)
    scheme, _, path = location.partition("://")
    parent, slash, name = path.rpartition("/")
    return (f"{scheme}://{parent}", name) if slash else (location, "")


def path_within(outer: str, inner: str) -> str | None:
    """The path from `outer` down to `inner`, through any links: empty if equal, None if it is not inside."""
    outer, inner = (place if is_url(place) else os.path.realpath(place) for place in (outer, inner))
    top = outer.rstrip("/") + "/"
    return inner[len(top) :] if f"{inner}/".startswith(top) else None


def portable(location: str, start: str) -> str:
    """A location as it may be recorded at `start`: relative where it can be, and with no credentials."""
    if is_url(location):
        return re.sub(r"(?<=://)[^/]*@|\?[^/]*=.*", "", location)
    return location if is_url(start) else os.path.relpath(os.path.realpath(location), os.path.realpath(start))


def open_folder(location: str, apart_from: str | None = None) -> Folder:
    """`apart_from` is a folder that listings leave out, should it lie inside."""
    return LocalFolder(location, apart_from)
