"""WebDataset tars that other tools wrote."""

from collections.abc import Collection, Iterable, Iterator

from cropctl.core.names import ending_of, extension_of, stem_of
from cropctl.core.table import Table
from cropctl.core.types import ROLES, Role
from cropctl.errors import InputError
from cropctl.images.names import EXTENSIONS, TWIN_EXTENSIONS, UNREAD_FORMATS
from cropctl.sources.picture_files import NamedErrors
from cropctl.sources.providers.folders import Candidate, FolderProvider, with_distinct_keys
from cropctl.sources.source import FileRef, ImageFiles, Source, bad_container, bad_input
from cropctl.storage.folder import Entry


class TarsProvider(FolderProvider):
    """Each sample in a tar is a source, named as if the tar were unpacked where it lies."""

    takes_name_pattern = False

    def claims(self) -> bool:
        """Tars are read only where there is no image file."""
        return bool(self.tars()) and not self.has_image_files()

    def sources(self) -> Iterator[Source]:
        candidates = Table[Candidate]()
        for tar in self.tars():
            self.search.files.claim(self.root.folder, tar.name)
            distinction = stem_of(tar.name).rpartition("/")[2]
            try:
                for number, sample in enumerate(self._samples_in(tar)):
                    candidates[f"{sample.key}\0{tar.name}\0{number:012}"] = sample.key, distinction, sample
                    self.search.advance(0)
            except InputError as error:
                yield bad_container(tar, error)
        yield from with_distinct_keys(candidates.values(), set())

    def _samples_in(self, tar: Entry) -> Iterator[Source]:
        """A bad tar raises an `InputError` before it gives any sample."""
        from cropctl.dataset.formats.webdataset import list_tar

        folder = tar.name[: tar.name.rfind("/") + 1]
        with NamedErrors(self.root.show(tar.name)):
            samples = list_tar(self.root.folder, tar.name)
        imageless = {}
        usual_members: set[str] = set()  # of the samples that have an image
        for key, stored in samples.items():
            members = {
                name: slot for name, slot in stored.items() if self.search.omissions.keeps_member(name)
            }
            if not (pictures := _pictures_among(members)):
                imageless[key] = members
                continue
            usual_members.update(members)
            extras = {
                extension: FileRef("images", tar.name, slot["length"], tar.version, tar.inode_stamp, slot)
                for extension, slot in members.items()
            }
            files = {role: extras.pop(extension) for role, extension in pictures.items()}
            key = folder + key.replace("\0", "_")
            name = f"{key}.{pictures['image'].rpartition('.')[2]}"
            yield Source(key, name, name, ImageFiles(files), extras=extras)
        for key, members in imageless.items():
            if problem := _missing_image(key, members, usual_members):
                key = key.replace("\0", "_")
                shown = f"{key} in {self.root.show(tar.name)}"
                yield bad_input(f"{tar.name}/{key}", folder + key, f"{shown} {problem}")
            else:
                self.search.findings.ignore("files in tars that belong to no image")


def _missing_image(key: str, members: Collection[str], usual_members: set[str]) -> str | None:
    """Why members that have no image make a bad sample. It is None if they are only notes on the tar."""
    for member in sorted(members):
        if format := UNREAD_FORMATS.get(ending_of(f"_.{member}")):
            return f"{format.error()}, or add --ignore {member}"
    if not members or key.lower().endswith(("readme", "license")):
        return None
    if usual_members and usual_members.isdisjoint(members):
        return None
    return (
        f"has no image, but only {', '.join(sorted(members))}; "
        "give a sample's members one name up to the first dot, or add --on-error skip"
    )


def _pictures_among(extensions: Iterable[str]) -> dict[Role, str]:
    """Chooses a sample's member for each role, by extension. It is empty if the sample has no image."""
    pictures = [e for e in sorted(extensions) if f".{e.rpartition('.')[2]}" in EXTENSIONS]
    pictures.sort(key=lambda e: _unlikeliness(e)[0], reverse=True)  # of two for a role, the last is taken
    companions = {role: e for role in ROLES[1:] for e in pictures if e.startswith(f"{role}.")}
    images = [e for e in pictures if e not in companions.values()]
    if not images:
        return {}
    return {ROLES[0]: min(images, key=_unlikeliness)} | companions


def _unlikeliness(member: str) -> tuple[bool, bool, bool]:
    """`jpg` is likelier to be the image than `depth.png`, and either is likelier than an array or a PGM."""
    return extension_of(f".{member}") in TWIN_EXTENSIONS, member.endswith("npy"), "." in member
