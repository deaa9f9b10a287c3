"""WebDataset tars that other tools wrote. A member is named by what follows its key: `mask.png`."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from cropctl.core.names import ending_of, extension_of, stem_of
from cropctl.core.table import Table
from cropctl.core.types import Record, Role
from cropctl.errors import InputError
from cropctl.images.names import EXTENSIONS, PATH_FORMATS, TWIN_EXTENSIONS, UNREAD_FORMATS
from cropctl.sources.companions import COMPANION_ROLES
from cropctl.sources.picture_files import NamedErrors
from cropctl.sources.providers.folders import Candidate, FolderProvider, with_distinct_keys
from cropctl.sources.source import FileRef, ImageFiles, Source, bad_container, bad_input
from cropctl.storage.folder import Entry

_EXTENSIONS = EXTENSIONS.difference(PATH_FORMATS)  # a member has no path for a library to open


class TarsProvider(FolderProvider):
    """Each sample in a tar is a source, named as if the tar were unpacked where it lies."""

    takes_name_pattern = False

    def claims(self) -> bool:
        """Tars are read only where there is no image file."""
        return bool(self.tars()) and not self.has_image_files()

    def sources(self) -> Iterator[Source]:
        candidates = Table[Candidate]()
        for tar in self.tars():
            self.search.files.claim_file(self.root.folder, tar.name)
            distinction = stem_of(tar.name).rpartition("/")[2]
            try:
                for number, source in enumerate(self._sources_in(tar)):
                    sort_key = f"{source.key}\0{tar.name}\0{number:012}"
                    candidates[sort_key] = (source.key, distinction, source)
                    self.search.advance(0)
            except InputError as error:
                yield bad_container(tar, error)
        yield from with_distinct_keys(candidates.values(), set())

    def _sources_in(self, tar: Entry) -> Iterator[Source]:
        """Yields a source for each sample. A bad tar raises an `InputError` before it gives any."""
        from cropctl.dataset.formats.webdataset import list_tar

        with NamedErrors(self.root.show(tar.name)):
            samples = list_tar(self.root.folder, tar.name)
        folder = tar.name[: tar.name.rfind("/") + 1]
        keeps_member = self.search.omissions.keeps_member
        without_image = {}
        usual_members: set[str] = set()  # of the samples that have an image
        for key, all_slots in samples.items():
            slots = {member: slot for member, slot in all_slots.items() if keeps_member(member)}
            pictures = _pictures_among(slots)
            if pictures:
                usual_members.update(slots)
                yield _source_of(tar, folder + key.replace("\0", "_"), slots, pictures)
            else:
                without_image[key] = slots

        for key, slots in without_image.items():
            problem = _why_bad_without_image(key, slots, usual_members)
            if problem:
                name = key.replace("\0", "_")
                shown = f"{name} in {self.root.show(tar.name)}"
                yield bad_input(f"{tar.name}/{name}", folder + name, f"{shown} {problem}")
            else:
                self.search.findings.ignore("files in tars that belong to no image")


def _source_of(tar: Entry, key: str, slots: Mapping[str, Record], pictures: Mapping[Role, str]) -> Source:
    extras = {}
    for member, slot in slots.items():
        extras[member] = FileRef("images", tar.name, slot["length"], tar.version, tar.inode_stamp, slot)
    files = {}
    for role, member in pictures.items():
        files[role] = extras.pop(member)
    extension = pictures["image"].rpartition(".")[2]
    name = f"{key}.{extension}"
    return Source(key, name, name, ImageFiles(files), extras=extras)


def _why_bad_without_image(key: str, members: Collection[str], usual_members: set[str]) -> str | None:
    """Returns why members that have no image make a bad sample, or None if they are only notes on the tar."""
    for member in sorted(members):
        if format := UNREAD_FORMATS.get(ending_of(f"_.{member}")):
            return f"{format.error()}, or add --ignore {member}"
        if by_path := PATH_FORMATS.get(extension_of(f".{member}")):
            return f"is a {by_path.name}, which is read only from a disk; unpack it, or add --ignore {member}"
    if not members or key.lower().endswith(("readme", "license")):
        return None
    if usual_members and usual_members.isdisjoint(members):
        return None
    return (
        f"has no image, but only {', '.join(sorted(members))}; "
        "give a sample's members one name up to the first dot, or add --on-error skip"
    )


def _pictures_among(members: Iterable[str]) -> dict[Role, str]:
    """Chooses a sample's member for each role. The result is empty if the sample has no image."""
    pictures = [member for member in sorted(members) if f".{member.rpartition('.')[2]}" in _EXTENSIONS]
    pictures.sort(key=_may_be_twin, reverse=True)  # of two for a role, the last is taken
    companions: dict[Role, str] = {}
    for role in COMPANION_ROLES:
        for member in pictures:
            if member.startswith(f"{role}."):
                companions[role] = member
    images = [member for member in pictures if member not in companions.values()]
    if not images:
        return {}
    return {"image": min(images, key=_unlikeliness), **companions}


def _may_be_twin(member: str) -> bool:
    """True for a format such as PGM, in which a photo's depth map or original is often kept."""
    return extension_of(f".{member}") in TWIN_EXTENSIONS


def _unlikeliness(member: str) -> tuple[bool, bool, bool]:
    """Sorts the likeliest image first: `jpg`, then `depth.png`, then an array, then a PGM."""
    return _may_be_twin(member), member.endswith("npy"), "." in member
