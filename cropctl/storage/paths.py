"""Arithmetic on the paths of this machine. Results have `/` between their parts, on Windows too."""

import os
from collections.abc import Sequence
from contextlib import suppress

from cropctl.core.names import folded
from cropctl.core.system import native, slashed


def absolute(path: str, base: str = "") -> str:
    return slashed(os.path.abspath(os.path.join(base, slashed(path))))


def real(path: str) -> str:
    """An absolute path, after following links."""
    with suppress(OSError):  # Windows cannot tell it on some disks
        return slashed(os.path.realpath(native(path)))
    return path


def relative(path: str, start: str = ".") -> str:
    """The way from `start` to `path`. Between two drives there is none, and the path stays as it is."""
    with suppress(ValueError):
        return slashed(os.path.relpath(path, start))
    return path


def shared_folder(paths: Sequence[str]) -> str | None:
    """The deepest folder that holds all the paths, or None if they are on several drives."""
    with suppress(ValueError):
        return slashed(os.path.commonpath(paths))
    return None


def respelled(path: str, like: str) -> str:
    """Spells the start of `path` as the folder `like` is, if the disk takes both spellings for one."""
    depth = like.count("/") + 1
    parts = path.split("/")
    start = "/".join(parts[:depth])
    with suppress(OSError):
        if start != like and folded(start) == folded(like) and os.path.samefile(start, like):
            return "/".join([like, *parts[depth:]])
    return path
