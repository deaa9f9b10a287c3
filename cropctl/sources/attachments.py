"""Attachments: what belongs to an image and lies in a file of its own, such as a caption or a mask.

To add one, subclass `FileBeside` (or `Attachment`, if that does not fit), and list it in `ATTACHMENTS` below.
"""

import re
from collections.abc import Iterator, Mapping
from typing import ClassVar

from cropctl.config.keys import Config
from cropctl.core.limits import MAX_CAPTION_BYTES
from cropctl.core.names import extension_of, stem_of
from cropctl.core.types import ROLES, Record, Role
from cropctl.errors import InputError, PipelineError
from cropctl.sources.companions import COMPANION_ROLES
from cropctl.sources.file_index import NamedFiles
from cropctl.sources.georeferences import world_file_kind
from cropctl.sources.picture_files import NamedErrors, read_bytes
from cropctl.sources.search import Search
from cropctl.sources.sidecars import SIDECAR_ENDINGS, other_sidecar_names, world_file_names
from cropctl.sources.source import BandFile, FileRef, ImageFiles, Root, Source, StoredImage

CAPTION = "caption"  # its kind among a source's `attachments`

# An .aux.xml with none of these holds only statistics, which GIS programs leave beside whatever they open.
_MATTERS_IN_AUX_XML = re.compile(
    rb'<(?:SRS|GeoTransform|GCPList|NoDataValue|Scale|Offset|GeodataXform)\b|"RPC"'
)


class Attachment:
    """Finds one kind of file for each source. A job has only those attachments that are `is_wanted`.

    A file that it claims is not counted as ignored. It puts a picture among the source's `files`, and any
    other file among its `attachments`. If either changes, a rerun redoes the source.
    """

    def __init__(self, search: Search) -> None:
        self.search = search

    @classmethod
    def endings(cls, config: Config) -> tuple[str, ...]:
        """Returns the endings of its files' names, in lower case, such as `.txt`.

        Such files are listed even if the input is a glob that would pass over them.
        """
        return ()

    @classmethod
    def names_beside(cls, picture: str, config: Config) -> list[str]:
        """Returns the names that its file may have beside this picture: `a.jpg.txt` and `a.txt`."""
        return [start + ending for ending in cls.endings(config) for start in (picture, stem_of(picture))]

    def is_wanted(self) -> bool:
        """True if the job has any use for this attachment."""
        raise NotImplementedError

    def attach(self, source: Source) -> Source:
        """Returns the source with its file. An `InputError` makes this one source fail."""
        raise NotImplementedError

    def check(self) -> None:
        """Is called once every source has been through `attach`. A `PipelineError` stops the job."""

    @classmethod
    def fields(cls, source: Source, roots: Mapping[str, Root]) -> Record:
        """Reads the file, and returns what the record of each of the source's samples gains.

        It runs in a worker, which has the class but no instance. Choose names that no record has yet
        (docs/reference/output.md). A later run on the output carries on only the captions and `columns`.
        """
        return {}


class FileBeside(Attachment):
    """One small file that is named for its image. A subclass gives `kind`, `endings` and `parse`."""

    kind: ClassVar[str]  # its key among a source's `attachments`, and its name in errors
    most_bytes: ClassVar[int] = 1 << 20

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._files = search.files.new_named_files("images", wanted_names=self._names_of_images)
        for ending in self.endings(search.config):
            for entry in search.files.other_files("images"):
                if entry.name.lower().endswith(ending):
                    self._files.add(entry, entry.name[: -len(ending)])

    @classmethod
    def parse(cls, data: bytes) -> Record:
        """Turns a file's bytes into the fields that each sample's record gains.

        For a bad file, raise `InputError("is not a number", "write 1 to 5")`. Its name is put in front.
        """
        raise NotImplementedError

    def is_wanted(self) -> bool:
        return bool(self._files)

    def attach(self, source: Source) -> Source:
        if is_loose_file(source):
            found = self._files.claim([source.name, stem_of(source.name)])
            if found:
                return source.with_attachment(self.kind, found[0])
        return source

    @classmethod
    def fields(cls, source: Source, roots: Mapping[str, Root]) -> Record:
        file = source.attachments.get(cls.kind)
        if not file:
            return {}
        root = roots[file.root]
        with NamedErrors(root.show_picture(file, f"the {cls.kind} of {source.key}")):
            if file.size > cls.most_bytes:
                raise InputError(f"is longer than the {cls.most_bytes:,} bytes of a {cls.kind}", "shorten it")
            return cls.parse(read_bytes(root.folder, file))

    def _names_of_images(self) -> Iterator[str]:
        for name, _, _, _ in self.search.files.pictures("images"):
            yield name
            yield stem_of(name)


def is_loose_file(source: Source) -> bool:
    """True if the source's image is a user's file of its own, so that other files can lie beside it."""
    return isinstance(source.content, ImageFiles) and not source.files["image"].slot


class Captions(FileBeside):
    """`input.captions`: the text in `a.txt` or `a.jpg.txt`, beside `a.jpg` or in its tar."""

    kind = CAPTION
    most_bytes = MAX_CAPTION_BYTES

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._extension = search.config.input.caption_extension or ""
        self._is_used = False

    @classmethod
    def endings(cls, config: Config) -> tuple[str, ...]:
        extension = config.input.caption_extension
        return (extension,) if extension else ()

    @classmethod
    def parse(cls, data: bytes) -> Record:
        try:
            return {"caption": data.decode("utf-8-sig")}
        except UnicodeDecodeError:
            raise InputError("is not UTF-8 text", "save it as UTF-8") from None

    def is_wanted(self) -> bool:
        return bool(self._extension)

    def attach(self, source: Source) -> Source:
        member = self._extension.removeprefix(".")
        if member in source.extras:
            extras = dict(source.extras)
            source = source.with_attachment(CAPTION, extras.pop(member))._replace(extras=extras)
        else:
            source = super().attach(source)
        if CAPTION in source.attachments or source.row.caption is not None:
            self._is_used = True
        return source

    def check(self) -> None:
        if not self._is_used:
            raise PipelineError(
                f"no image in {self.search.inputs.images.where} has a {self._extension} file beside it",
                "give their extension as `input.captions` (--caption-extension), or a table of "
                "them as `input.table` (--table)",
            )


def has_caption(source: Source) -> bool:
    """True if the source has a caption that is not empty, from a file or from a table."""
    if file := source.attachments.get(CAPTION):
        return file.size > 0
    return bool(source.row.caption)


class MasksAndPairs(Attachment):
    """`input.masks` and `input.pairs`. They become further pictures of the source, among its `files`."""

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        folders = search.companions.folders
        self._folders = {role: folders[role] for role in COMPANION_ROLES if role in folders}

    def is_wanted(self) -> bool:
        return bool(self._folders)

    def attach(self, source: Source) -> Source:
        """An image with no file, or with two, fails later: it may yet be left out for another reason."""
        if not isinstance(source.content, ImageFiles | StoredImage):
            return source
        files = dict(source.files)
        for role, folder in self._folders.items():
            files.pop(role, None)  # the one that a tar or an earlier run brings
            if role == "pair" and source.bands:
                shown = self.search.inputs.roots["images"].show(source.key)
                if bands := folder.claim_bands_for(source, shown):
                    source = source.with_bands(role, bands)
                    files[role] = bands[0].file
                    continue
            found = folder.claim_for(source)
            if len(found) == 1:
                files[role] = found[0]
        return source.with_files({role: files[role] for role in ROLES if role in files})


class OfEachFile(Attachment):
    """What belongs to one picture's file, so that each band of a joined image has its own."""

    def attach_to_files(self, source: Source) -> Source:
        raise NotImplementedError

    def attach(self, source: Source) -> Source:
        if not isinstance(source.content, ImageFiles | StoredImage):
            return source
        source = self.attach_to_files(source)
        if isinstance(source.content, ImageFiles):
            for role, bands in source.content.bands.items():
                source = source.with_bands(role, tuple(self._attached(band, source) for band in bands))
        return source

    def _attached(self, band: BandFile, source: Source) -> BandFile:
        alone = self.attach_to_files(band.as_source(source))
        return BandFile(band.name, alone.files["image"], alone.attachments)


class Sidecars(OfEachFile):
    """The files beside a picture that say where it lies.

    A world file is an attachment. The others are the `sidecars` of the picture's file, and are read with it.
    """

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._files: dict[str, NamedFiles] = {}  # by root
        if search.config.input.ignores("georeference"):
            return
        for root in search.inputs.listings.keys() - {"predictions"}:
            files = search.files.new_named_files(root)
            for entry in search.files.other_files(root):
                name = entry.name.lower()  # as GDAL finds them
                if name.endswith(SIDECAR_ENDINGS):
                    files.add(entry, name)
            if files:
                self._files[root] = files

    @classmethod
    def endings(cls, config: Config) -> tuple[str, ...]:
        return SIDECAR_ENDINGS

    @classmethod
    def names_beside(cls, picture: str, config: Config) -> list[str]:
        return [*world_file_names(picture), *other_sidecar_names(picture), f"{stem_of(picture)}_RPC.TXT"]

    def is_wanted(self) -> bool:
        return bool(self._files)

    def attach_to_files(self, source: Source) -> Source:
        for role, picture in source.files.items():
            if picture.root in self._files and not (picture.slot or picture.info):
                source = self._with_sidecars(source, role, picture)
        return source

    def _with_sidecars(self, source: Source, role: Role, picture: FileRef) -> Source:
        files = self._files[picture.root]
        name = picture.name.lower()
        world_files = files.claim(world_file_names(name))[:1]
        if world_files and self._is_of_image(source, role, world_files[0]):
            world_files = []
        if world_files:
            source = source.with_attachment(world_file_kind(role), world_files[0])
            if role != "image":
                self.search.findings.ignore(f"world files of {role}s")

        sidecars = []
        for sidecar_name in other_sidecar_names(name):
            for file in files.find([sidecar_name]):
                if self._matters(file, bool(world_files)) and not self._is_of_image(source, role, file):
                    files.claim([sidecar_name])
                    sidecars.append(file)
        if not sidecars:
            return source
        return source.with_files({**source.files, role: picture._replace(sidecars=(*sidecars, *world_files))})

    def _matters(self, file: FileRef, has_world_file: bool) -> bool:
        if extension_of(file.name) == ".xml":
            root = self.search.inputs.roots[file.root]
            with NamedErrors(root.show(file.name)):
                return bool(_MATTERS_IN_AUX_XML.search(root.folder.read(file.name)))
        return has_world_file or extension_of(file.name) != ".prj"  # alone, a .prj is a shapefile's

    def _is_of_image(self, source: Source, role: Role, file: FileRef) -> bool:
        """True for `a.wld` or `a.rpb`, where `a.jpg` and its mask `a.png` share a folder."""
        if role == "image" or self.search.companions.folders[role].place != "":
            return False
        of_image = [*source.files["image"].sidecars, source.attachments.get(world_file_kind("image"))]
        return any(other and other.name == file.name for other in of_image)


class Parts(OfEachFile):
    """The further files of a VRT or a slide, which the listing has found."""

    def is_wanted(self) -> bool:
        return any(self.search.inputs.parts.values())

    def attach_to_files(self, source: Source) -> Source:
        files = {}
        for role, file in source.files.items():
            files[role] = file._replace(parts=self.search.inputs.parts[file.root].get(file.name, ()))
        return source.with_files(files)


# Each source goes through them in this order.
ATTACHMENTS: list[type[Attachment]] = [Captions, MasksAndPairs, Sidecars, Parts]
