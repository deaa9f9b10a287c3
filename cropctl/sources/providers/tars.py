"""Samples in the WebDataset tars of other tools."""

from collections import Counter
from collections.abc import Iterable, Iterator

from cropctl.core.types import ROLES, Role
from cropctl.images.names import EXTENSIONS
from cropctl.sources.job import Root
from cropctl.sources.pictures import NamedErrors
from cropctl.sources.source import FileRef, Part, Source
from cropctl.storage.folder import Entry

_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")  # the others, to be refused by name
TAR_EXTENSIONS = frozenset(ending[ending.rfind(".") :] for ending in _ENDINGS)


def is_tar(name: str) -> bool:
    return name.lower().endswith(_ENDINGS)


def samples_in(tar: Entry, root: Root, ignored: Counter[str]) -> Iterator[Source]:
    """Each is named as if the tar were unpacked where it lies. A bad tar raises before it gives any."""
    from cropctl.dataset.formats.foreign import list_tar

    folder = tar.name[: tar.name.rfind("/") + 1]
    with NamedErrors(root.show(tar.name)):
        samples = list(list_tar(root.folder, tar.name))
    for key, members in samples:
        if not (pictures := _pictures_among(members)):
            ignored["samples in tars that have no image"] += 1
            continue
        extras = {
            extension: FileRef("images", tar.name, slot["length"], tar.version, slot)
            for extension, slot in members.items()
        }
        refs = {role: extras.pop(extension) for role, extension in pictures.items()}
        key = folder + key.replace("\0", "_")
        name = f"{key}.{pictures['image'].rpartition('.')[2]}"
        yield Source(key, name, name, (Part(refs),), extras=extras)


def _pictures_among(extensions: Iterable[str]) -> dict[Role, str]:
    """The member for each role. Empty where there is no image."""
    pictures = [e for e in sorted(extensions) if f".{e.rpartition('.')[2]}" in EXTENSIONS]
    companions = {role: e for role in ROLES[1:] for e in pictures if e.startswith(f"{role}.")}
    images = [e for e in pictures if e not in companions.values()]
    if not images:
        return {}
    # `jpg` is the image sooner than `depth.png`, and a photo sooner than an array.
    return {ROLES[0]: min(images, key=lambda e: (e.endswith("npy"), "." in e))} | companions
