"""What a job reads, described so that it can be sent to any worker."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from cropctl.core.table import quickly_pickled
from cropctl.core.types import PixelSize, Planes, Record, Role, Shape
from cropctl.dataset.sample import RasterMeta
from cropctl.images.stacks import Stack
from cropctl.steps.base import CropBox
from cropctl.storage.folder import Folder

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
    expected: tuple[Shape, str] | None = None  # the shape and dtype, if a receipt gives them


class Root(NamedTuple):
    """A folder that is read, and what messages call it.

    Errors are stored in receipts, so the `label` must not depend on the working directory.
    """

    folder: Folder
    label: str

    def show(self, name: str) -> str:
        return f"{self.label}/{name}" if self.label else name

    def show_picture(self, ref: FileRef, key: str) -> str:
        """Names a file, and also the sample if the file holds many."""
        return f"{key} in {self.show(ref.name)}" if ref.slot else self.show(ref.name)


@quickly_pickled
class StoredTile(NamedTuple):
    """A tile that an earlier run wrote, or a model's prediction for it."""

    files: Mapping[Role, FileRef]
    record: Record  # its line in that run's receipt
    absent: bool  # it was thinned, or has no prediction
    original: FileRef | None = None  # the tile's own image, if a prediction stands in its place


class PagePlanes(NamedTuple):
    """Where one page of a stack lies in its file."""

    planes: Planes
    stack: Stack
    other_files: tuple[FileRef, ...] = ()  # with further planes; the offsets count on through them
    pixel_size: PixelSize | None = None  # if it may differ from that of the file's first image
    stands_for_stack: bool = False  # it is the first page, and its source is all of them


class Peers(NamedTuple):
    """Where the other tiles and pages of a stored sample's image or stack are recorded."""

    whole: str  # its key
    receipts: tuple[str, ...]
    stamp: str  # changes with any of those


class Row(NamedTuple):
    """What a table says of an image."""

    class_name: str | None = None
    caption: str | None = None
    split: str | None = None
    group: str | None = None  # that `split_by` keeps together
    columns: Mapping[str, Any] = {}  # all the others, which travel with each sample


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
    """What one plan is made for: an image with its mask, pair and labels, or all the tiles of one image."""

    key: str
    name: str  # its relative path, by which masks and labels are found
    origin: str  # the relative path of the image that it was first made from
    files: Mapping[Role, FileRef]
    record: Record | None = None  # its line in a receipt, if an earlier run made it
    tiles: tuple[StoredTile, ...] = ()  # in place of `files` and `record`, for `untile`
    metas: Mapping[Role, RasterMeta] = {}  # from that earlier run
    extras: Mapping[str, FileRef] = {}  # the other members of its tar, by extension
    world_file: FileRef | None = None
    sidecars: tuple[FileRef, ...] = ()  # such as a .prj, which must say no more than the image does
    other_world_files: Mapping[Role, FileRef] = {}  # of its mask and pair, to check that they lie on it
    split: str | None = None
    class_id: int | None = None
    labels: "LabelEntry | None" = None
    boxes: tuple[CropBox, ...] = ()  # from a CSV file
    page: Mapping[Role, PagePlanes] = {}  # if it is one page of its files
    peers: Peers | None = None  # if a step needs the whole that it was cut from
    row: Row = Row()
    caption_file: FileRef | None = None
    duplicate_of: str | None = None  # the key of the copy that is kept in its place
    copy_rank: CopyRank | None = None
    tied_to: str | None = None  # the group that its split is drawn for, if that is not its own
    ground: "SharedGround | None" = None  # if other scenes that overlap it decide its samples' splits
    file_key: str = ""  # what stands for the key in file names, if the disk cannot hold that
    problem: str | None = None  # why it fails, if names alone show that
    stamp: str = ""  # changes with anything that its samples depend on

    def stamped(self, stamp: str) -> "Source":
        """As `_replace`, in a fifth of the time."""
        return tuple.__new__(Source, (*self[:-1], stamp))

    @property
    def parts(self) -> "Sequence[Source | StoredTile]":
        """Whatever has its `files`: its tiles, or else itself."""
        return self.tiles or (self,)

    @property
    def is_container(self) -> bool:
        """Whether it stands for a whole tar or Parquet file, which could not be read. Its key is `NAME/`."""
        return self.key.endswith("/") and not self.key.endswith("//")

    def all_files(self) -> list[FileRef]:
        """Lists every file that a worker reads for it. Labels and boxes are read beforehand."""
        files = [*self.files.values(), *self.extras.values(), *self.other_world_files.values()]
        for tile in self.tiles:
            files += tile.files.values()
            if tile.original:
                files.append(tile.original)
        files += self.sidecars
        for page in self.page.values():
            files += page.other_files
        if self.world_file:
            files.append(self.world_file)
        if self.caption_file:
            files.append(self.caption_file)
        return files
