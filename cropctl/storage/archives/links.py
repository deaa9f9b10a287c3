"""Follows the links in an archive as a disk would once it is unpacked, but never to a file outside it."""

from collections.abc import Iterator

from cropctl.core.limits import MAX_PATH_LENGTH, most_linked_names
from cropctl.errors import PipelineError
from cropctl.storage.archives.base import Member

_BROKEN = Member(0, 0, 0)  # as a folder on a disk lists one
_MOST_HOPS = 40  # as in Linux

_Path = tuple[str, ...]


class LinkTree:
    """An archive's files, folders and links. Add them all, and then ask for `linked_members`."""

    def __init__(self) -> None:
        self._files: dict[str, Member] = {}
        self._folders: list[str] = []
        self._links: dict[_Path, str] = {}
        self._children: dict[_Path, set[str]] = {}

    def add_file(self, name: str, member: Member) -> None:
        self._files[name] = member

    def add_folder(self, name: str) -> None:
        self._folders.append(name)

    def add_symbolic_link(self, name: str, target: str) -> None:
        self._links[_path(name)] = target

    def add_hard_link(self, name: str, target: str) -> None:
        """Its target is named from the archive's top."""
        path = _path(name)
        self._links[path] = "../" * (len(path) - 1) + target.lstrip("/")

    def linked_members(self, where: str) -> Iterator[tuple[str, Member]]:
        """Yields each file that is reached through a link, by that name. `where` names the archive."""
        if not self._links:
            return
        limit = most_linked_names(len(self._files) + len(self._links))
        count = 0
        files = {_path(name): member for name, member in self._files.items()}
        paths = [*files, *self._links, *((*_path(name), "") for name in self._folders)]
        texts = [*map("/".join, paths), *self._links.values()]
        if max(map(len, texts)) > MAX_PATH_LENGTH:
            raise PipelineError(f"{where} has a path or a link that is too long to unpack", "pack it again")
        self._index_folders(paths)
        # Each has its name, what that stands for, and the folders that links have led into on the way.
        waiting = [(link, link, frozenset[_Path]()) for link in self._links]
        while waiting:
            shown, path, entered = waiting.pop()
            count += len(shown)
            if count > limit:
                raise PipelineError(
                    f"{where} has links that multiply its names past the limit", "pack it again without them"
                )
            real = self._resolved(path, files)
            name = "/".join(shown)
            if real is None:
                yield name, _BROKEN
            elif real in files:
                yield name, files[real]
            elif real not in entered and real != shown[: len(real)]:  # or it is a loop
                inside = entered | {real}
                for child in sorted(self._children[real] - {""}):
                    waiting.append(((*shown, child), (*real, child), inside))

    def _index_folders(self, paths: list[_Path]) -> None:
        self._children[()] = set()
        for path in paths:
            for length in reversed(range(len(path))):
                is_known = path[:length] in self._children
                self._children.setdefault(path[:length], set()).add(path[length])
                if is_known:
                    break

    def _resolved(self, path: _Path, files: dict[_Path, Member]) -> _Path | None:
        """The file or folder that a path leads to. It is None if that is missing, or outside the archive."""
        real: _Path = ()
        parts = list(reversed(path))
        hops = 0
        while parts:
            part = parts.pop()
            if real not in self._children or (part == ".." and not real):
                return None
            target = self._links.get((*real, part))
            if part == "..":
                real = real[:-1]
            elif target is None:
                real = (*real, part)
            elif target.startswith("/") or hops == _MOST_HOPS:
                return None
            else:
                hops += 1
                parts += reversed(_path(target))
        if real in files or real in self._children:
            return real
        return None


def _path(name: str) -> _Path:
    return tuple(part for part in name.split("/") if part not in ("", "."))
