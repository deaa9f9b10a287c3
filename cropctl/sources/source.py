"""`Source`: what one plan is made for, described so that it can be sent to any worker."""

import copyreg
import posixpath
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from cropctl.core.table import quickly_pickled
from cropctl.core.types import PixelSize, Planes, Record, Role
from cropctl.images.info import PictureInfo
from cropctl.images.stacks import Stack
from cropctl.steps.base import CropBox
from cropctl.storage.folder import EntryRow, Folder

if TYPE_CHECKING:
    from cropctl.labels import LabelEntry
    from cropctl.sources.splits.footprints import SharedGround

CLASS_MEMBER = "cls"  # the extension under which a tar holds a sample's class id


@quickly_pickled
class FileRef(NamedTuple):
    """A file in one of the job's folders, or a part of one."""

    root: str  # images, masks, pairs or predictions
    name: str
    size: int
    version: int | str
    inode_stamp: int = 0
    slot: Record | None = None  # where the bytes lie, if the file is a shard or a tar
    info: PictureInfo | None = None  # what a receipt says of the picture, if an earlier run stored it
    sidecars: tuple["FileRef", ...] = ()  # the files beside a picture that add to its header, such as a .prj
    parts: tuple["FileRef", ...] = ()  # a VRT's sources or a slide's data files, even outside the root


class Root(NamedTuple):
    """A folder that is read, and what messages call it.

    Errors are stored in receipts, so the `label` is the folder's own name, or else what the user typed.
    """

    folder: Folder
    label: str
    prefix: str = ""  # what stands before a file's path

    def show(self, name: str) -> str:
        return self.prefix + posixpath.join(self.label, name)

    def show_picture(self, ref: FileRef, key: str) -> str:
        """Names a file, and also the sample if the file holds many."""
        return f"{key} in {self.show(ref.name)}" if ref.slot else self.show(ref.name)


class PagePlanes(NamedTuple):
    """Where one page of a stack lies in its file."""

    planes: Planes
    stack: Stack
    other_files: tuple[FileRef, ...] = ()  # with further planes; the offsets count on through them
    pixel_size: PixelSize | None = None  # if it may differ from that of the file's first image
    stands_for_stack: bool = False  # it is the first page, and its source is all of them


class BandFile(NamedTuple):
    """One of the files that an image or a pair is joined from."""

    name: str  # what `{band}` stands for
    file: FileRef
    attachments: Mapping[str, FileRef] = {}  # its own world file

    def as_source(self, image: "Source") -> "Source":
        """Returns the band as an image of its own, for whatever knows only of those."""
        content = ImageFiles({"image": self.file})
        return Source(image.key, self.file.name, self.file.name, content, attachments=self.attachments)


@quickly_pickled
class ImageFiles(NamedTuple):
    """The content of most sources: a user's image with its mask and pair, as files or in a tar."""

    files: Mapping[Role, FileRef]
    pages: Mapping[Role, PagePlanes] = {}  # if it is one page of those files
    bands: Mapping[Role, tuple[BandFile, ...]] = {}  # if joined from several files; `files` has the first


class Peers(NamedTuple):
    """Where the other tiles and pages of a stored sample's image or stack are recorded."""

    whole: str  # the key of that image or stack
    receipts: tuple[str, ...]
    stamp: str  # changes with any of those receipts


@quickly_pickled
class StoredImage(NamedTuple):
    """The content of a source that is a sample of an earlier run."""

    files: Mapping[Role, FileRef]
    record: Record  # its line in that run's receipt
    peers: Peers | None = None  # if a step needs the whole that it was cut from


@quickly_pickled
class StoredTile(NamedTuple):
    """A tile that an earlier run wrote, or a model's prediction for it."""

    files: Mapping[Role, FileRef]
    record: Record  # its line in that run's receipt
    absent: bool  # it was thinned, or has no prediction
    original: FileRef | None = None  # the tile's own image, if a prediction stands in its place


class StoredTiles(NamedTuple):
    """The content of a source that `untile` joins: all the tiles of one image."""

    tiles: tuple[StoredTile, ...]
    mask_palette: bytes | None = None  # of the tiles' masks, for a map that is predicted

    @property
    def files(self) -> Mapping[Role, FileRef]:
        """The first tile's files, which the others are like."""
        return self.tiles[0].files


class BadInput(NamedTuple):
    """The content of a source that only fails: a link that leads nowhere, a missing image, a damaged tar."""

    files: Mapping[Role, FileRef]  # the file that is at fault, as the `image`
    is_container: bool = False  # it is a whole tar or Parquet file


class Row(NamedTuple):
    """What a table says of an image."""

    class_name: str | None = None
    caption: str | None = None
    split: str | None = None
    group: str | None = None  # that `split_by` keeps together
    columns: Mapping[str, Any] = {}  # all the others, which travel with each sample
    captions: tuple[str, ...] = ()  # all of them, where the table may give an image several
    objects: list[Record] | None = None  # from the column `objects`, as COCO spells them


NO_ROW = Row()
# It is pickled by name, so that `row is NO_ROW` holds for a source that has been on disk or sent to a worker.
copyreg.pickle(Row, lambda row: "NO_ROW" if row is NO_ROW else (Row, tuple(row)))


class CopyRank(NamedTuple):
    """An image's place among its copies, under `duplicates: drop`."""

    group: int
    place: int  # the best is 0


class Hashing(NamedTuple):
    """How a search for duplicates may get the images' fingerprints."""

    may_decode: bool = False  # if not, it has only those that earlier runs have kept
    afresh: bool = False
    workers: int | None = None


@quickly_pickled
class Source(NamedTuple):
    """One input of a job: its pixels' files, and all else that is known of it before they are opened."""

    key: str
    name: str  # its relative path, by which masks and labels are found
    origin: str  # the relative path of the image that it was first made from
    content: ImageFiles | StoredImage | StoredTiles | BadInput
    extras: Mapping[str, FileRef] = {}  # the other members of its tar, by extension
    attachments: Mapping[str, FileRef] = {}  # the files that an `Attachment` has claimed for it, by kind
    split: str | None = None
    class_id: int | None = None
    labels: "LabelEntry | None" = None
    area: "LabelEntry | None" = None  # the part of it that the ground truth covers
    boxes: tuple[CropBox, ...] = ()  # from a CSV file
    row: Row = NO_ROW
    duplicate_of: str | None = None  # the key of the copy that is kept in its place
    copy_rank: CopyRank | None = None
    tied_to: str | None = None  # the group that its split is drawn for, if that is not its own
    ground: "SharedGround | None" = None  # if other scenes that overlap it decide its samples' splits
    file_key: str = ""  # what stands for the key in file names, if the disk cannot hold that
    problem: str | None = None  # why it fails, if names alone show that
    stamp: str = ""  # changes with anything that its samples depend on; `with_stamp` needs it to be last

    @property
    def files(self) -> Mapping[Role, FileRef]:
        """The files of its image, mask and pair. Of tiles, those of the first."""
        return self.content.files

    @property
    def pages(self) -> Mapping[Role, PagePlanes]:
        """Where each picture lies in its file. It is empty unless the source is a part of a stack."""
        return self.content.pages if isinstance(self.content, ImageFiles) else {}

    @property
    def bands(self) -> tuple[BandFile, ...]:
        """The files that its image is joined from. It is empty unless `input.name` has `{band}`."""
        return self.content.bands.get("image", ()) if isinstance(self.content, ImageFiles) else ()

    @property
    def record(self) -> Record | None:
        """Its line in a receipt, if an earlier run made it. Of tiles, that of the first."""
        if isinstance(self.content, StoredImage):
            return self.content.record
        if isinstance(self.content, StoredTiles):
            return self.content.tiles[0].record
        return None

    @property
    def is_container(self) -> bool:
        """True if it stands for a whole tar or Parquet file, which could not be read."""
        return isinstance(self.content, BadInput) and self.content.is_container

    def with_files(self, files: Mapping[Role, FileRef]) -> "Source":
        """Returns the source with other files for its pictures. Each of several tiles has its own."""
        assert not isinstance(self.content, StoredTiles)
        return self._replace(content=self.content._replace(files=files))

    def with_bands(self, role: Role, bands: tuple[BandFile, ...]) -> "Source":
        content = self.content
        assert isinstance(content, ImageFiles)
        return self._replace(content=content._replace(bands={**content.bands, role: bands}))

    def with_attachment(self, kind: str, file: FileRef) -> "Source":
        return self._replace(attachments={**self.attachments, kind: file})

    def with_stamp(self, stamp: str) -> "Source":
        # Every source comes here, and this takes a fifth of the time of `_replace`.
        return tuple.__new__(Source, (*self[:-1], stamp))

    def with_problem(self, error: Exception) -> "Source":
        """Returns the source as one that fails. Of several errors, the first is reported."""
        return self._replace(problem=self.problem or str(error))


def all_files(source: Source) -> list[FileRef]:
    """Lists every file that a worker reads for a source. Labels and boxes are read beforehand."""
    content = source.content
    files: list[FileRef] = []
    if isinstance(content, StoredTiles):
        for tile in content.tiles:
            files += tile.files.values()
            if tile.original:
                files.append(tile.original)
    else:
        for file in content.files.values():
            files += (file, *file.sidecars, *file.parts)
    if isinstance(content, ImageFiles):
        for page in content.pages.values():
            files += page.other_files
        for bands in content.bands.values():
            for band in bands[1:]:
                files += (band.file, *band.file.sidecars, *band.file.parts, *band.attachments.values())
    return [*files, *source.extras.values(), *source.attachments.values()]


def file_source(key: str, file: EntryRow) -> Source:
    """Returns the source of one image file in the images' folder."""
    return Source(key, file[0], file[0], ImageFiles({"image": FileRef("images", *file)}))


def bad_input(key: str, name: str, problem: str) -> Source:
    """Returns a source that only fails. Two slashes end its key, so that no image can have that."""
    content = BadInput({"image": FileRef("images", name, 0, 0)})
    return Source(f"{key}//", name, name, content, problem=problem)


def bad_container(file: EntryRow, error: Exception) -> Source:
    """Returns the source that fails for a tar or a Parquet file that cannot be read."""
    name = file[0]
    content = BadInput({"image": FileRef("images", *file)}, is_container=True)
    return Source(f"{name}/", name, name, content, problem=str(error))
