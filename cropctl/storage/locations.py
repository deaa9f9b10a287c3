"""Locations: reading what the user wrote, comparing two, and showing one without its secrets.

A location is an absolute path or a URL. Either has `/` between its parts, on Windows too.
"""

import os
import re
from collections.abc import Sequence
from urllib.parse import unquote

from cropctl.core.names import folded
from cropctl.core.system import native, path_in_file_url, slashed
from cropctl.errors import PipelineError

_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
# A password may hold a slash; `host:8080/a@2x.png` holds none.
_USER = re.compile(r"(?<=://)(?:[^/@:\s]*:(?!\d*/)[^@\s]*@)?(?:[^/\s]*@)?")
_QUERY = re.compile(r"\?[^/\s]*=\S*")
_SECRET_VARIABLE = re.compile("SECRET|TOKEN|PASSWORD|_KEY")
_SHORTEST_SECRET = 8  # a shorter one would blank ordinary words


def is_url(location: str) -> bool:
    return bool(_SCHEME.match(location))


def locate(text: str, base: str) -> str:
    """Turns a path or URL that the user wrote into a location. A relative path starts from `base`."""
    if text.startswith("file://"):
        text = path_in_file_url(unquote(text.removeprefix("file://")))
    elif is_url(text):
        check_url(text)
        return text.rstrip("/")
    return absolute_path(os.path.expanduser(text), base)


def check_url(url: str) -> None:
    """Raises a `PipelineError` for a URL that cannot name a folder."""
    shown = without_credentials(url)
    if _QUERY.search(url):
        raise PipelineError(
            f"{shown} has a query, which would become part of its files' names",
            "leave it out, and give any credentials through the environment",
        )
    if url.startswith(("s3://", "s3a://")) and shown != url:
        raise PipelineError(
            f"{shown} has credentials in it, which S3 does not take from a URL",
            "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead",
        )


def split_location(location: str) -> tuple[str, str]:
    """Splits a location into its parent and its last name, which is empty at the top of a disk or bucket."""
    if not is_url(location):
        return os.path.split(location)
    scheme, _, path = location.partition("://")
    parent, slash, name = path.rpartition("/")
    if not slash:
        return location, ""
    if scheme in ("http", "https"):  # only these URLs have escapes
        name = unquote(name, errors="surrogateescape")
    return f"{scheme}://{parent}", name


def path_within(outer: str, inner: str) -> str | None:
    """Returns the path from `outer` down to `inner`, after following links.

    The path is empty if the two are the same, and None if `inner` is not inside `outer`.
    """
    if not is_url(outer):
        outer = real_path(outer)
    if not is_url(inner):
        inner = _respelled(real_path(inner), like=outer)
    prefix = outer.rstrip("/") + "/"
    if f"{inner}/".startswith(prefix):
        return inner[len(prefix) :]
    return None


def portable(location: str, start: str) -> str:
    """Returns a location as it is stored in the folder `start`: relative if possible, with no secrets."""
    if is_url(location):
        return without_credentials(location)
    if is_url(start):
        return location
    return relative_path(real_path(location), real_path(start))


## Paths on this machine


def absolute_path(path: str, base: str = "") -> str:
    return slashed(os.path.abspath(os.path.join(base, slashed(path))))


def real_path(path: str) -> str:
    """Returns an absolute path after following its links."""
    try:
        return slashed(os.path.realpath(native(path)))
    except OSError:  # Windows cannot tell it on some disks
        return path


def relative_path(path: str, start: str = ".") -> str:
    """Returns the way from `start` to `path`, or `path` itself if they are on two drives."""
    try:
        return slashed(os.path.relpath(path, start))
    except ValueError:
        return path


def shared_folder(paths: Sequence[str]) -> str | None:
    """Returns the deepest folder that holds all the paths, or None if they are on several drives."""
    try:
        return slashed(os.path.commonpath(paths))
    except ValueError:
        return None


def _respelled(path: str, like: str) -> str:
    """Spells the start of `path` as the folder `like` is, if the disk takes both spellings for one."""
    depth = like.count("/") + 1
    parts = path.split("/")
    start = "/".join(parts[:depth])
    if start == like or folded(start) != folded(like):
        return path
    try:
        is_same_folder = os.path.samefile(start, like)
    except OSError:
        return path
    return "/".join([like, *parts[depth:]]) if is_same_folder else path


## Keeping secrets out of messages and manifests


def without_credentials(text: str) -> str:
    """Takes the user, the password and the query out of every URL in the text."""
    return _QUERY.sub("", _USER.sub("", text))


def without_secrets(message: str, url: str) -> str:
    """Blanks the secrets in a library's or a server's message about `url`, which may quote what was sent."""
    secrets = []
    for name, value in os.environ.items():
        if _SECRET_VARIABLE.search(name) and len(value) >= _SHORTEST_SECRET:
            secrets.append(value)
    password = _password_in(url)
    if password:
        secrets += [password, unquote(password)]
    message = without_credentials(message)
    for secret in sorted(secrets, key=len, reverse=True):
        message = message.replace(secret, "***")
    return message


def _password_in(url: str) -> str:
    user = _USER.search(url)
    if not user:
        return ""
    return user[0].removesuffix("@").partition(":")[2]
