"""Makes a source of each page of a stack, and of each position. Masks and pairs follow page by page.

A file holds one or more *series*. A series is made of *planes*, and a *page* is all its channels' planes at
one depth and time.
"""

from collections.abc import Mapping, Sequence
from posixpath import basename, dirname, join
from typing import NamedTuple

import numpy as np

from cropctl.config.keys import InputConfig
from cropctl.core.names import stem_of
from cropctl.core.table import Table
from cropctl.core.types import PixelSize, Role
from cropctl.errors import InputError
from cropctl.images.header import Header, ReadOptions, Unread
from cropctl.images.names import NIFTI_EXTENSIONS, VOLUME_LAYOUTS, InputLayout
from cropctl.images.reading import ByteSource
from cropctl.images.stacks import Affine, Stack, page_key, series_key, without_page
from cropctl.images.tiff.directory import may_declare_axes
from cropctl.sources.job import keeps_stacks_whole
from cropctl.sources.picture_files import NamedErrors, PictureFile, open_bytes, starts_of
from cropctl.sources.search import Search
from cropctl.sources.source import FileRef, ImageFiles, PagePlanes, Root, Source
from cropctl.sources.stamps import files_stamp, stamp_with
from cropctl.steps.base import axes_of

TIFF_EXTENSIONS = (".tif", ".tiff", ".btf", ".tf8")
HEADER_EXTENSIONS = "extensions of NIfTI headers"
_MOST_REMOTE_PEEKS = 8  # in a row that find no stack


# --- What one file holds ---


class _Plane(NamedTuple):
    """Where one plane lies."""

    file: FileRef
    offset: int  # of its TIFF page
    shift: int = 0  # of its pixels, behind those of that page


class _Series(NamedTuple):
    """One image, or one stack. OME calls it an image, and a microscope a position."""

    stack: Stack
    planes: Sequence[_Plane]  # in the order of the stack's axes; none for a frame of an animation
    pixel_size: PixelSize | None = None

    def in_order_of(self, image: Stack) -> "_Series":
        """Returns the series of a mask or a pair, with its planes in the order of its image's axes."""
        stack = self.stack
        order = [stack.axes.index(axis) for axis in image.axes if axis in stack.axes]
        image_has_all_axes = sorted(order) == list(range(len(stack.axes)))
        if not (stack.is_declared and image_has_all_axes) or len(order) < 2:
            return self
        numbers = np.arange(stack.planes).reshape(stack.shape).transpose(order)
        axes = "".join(stack.axes[axis] for axis in order)
        planes = [self.planes[number] for number in numbers.ravel().tolist()]
        return self._replace(stack=stack._replace(axes=axes, shape=numbers.shape), planes=planes)

    def part(self, numbers: Sequence[int], stack: Stack) -> PagePlanes:
        """Says how to read these planes as one picture, through the file that holds the series' first."""
        if not self.planes:
            return PagePlanes((), stack)
        planes = [self.planes[number] for number in numbers]
        files_by_name = {plane.file.name: plane.file for plane in [self.planes[0], *planes]}
        files = list(files_by_name.values())
        starts = dict(zip(files_by_name, starts_of(files), strict=True))
        places = tuple((starts[plane.file.name] + plane.offset, plane.shift) for plane in planes)
        return PagePlanes(places, stack, tuple(files[1:]), self.pixel_size)


class _FileContents(NamedTuple):
    """What a file holds, when all of it is read."""

    series: Sequence[_Series] = ()  # those that start in the file; none if it is one plain image
    is_declared: bool = True  # its metadata says what all its pages are
    other_files: Sequence[FileRef] = ()  # that its series span
    continues: str = ""  # the name of another file, in which a series with planes in this file starts
    unread: Unread = ""  # what it holds besides its stack
    is_listed: bool = False  # its planes can be found only through `series`


def _contents_of(root: Root, ref: FileRef, layout: InputLayout | None, onto: Affine | None) -> _FileContents:
    header = PictureFile(root, ref, ReadOptions(all_pages=True, layout=layout, onto=onto)).header
    stack = header.info.stack
    is_declared = bool(stack and stack.is_declared)
    if header.unread and header.format != "tiff" and not stack:
        return _frames_of_animation(root, ref, header)
    if header.unread == "series":
        return _listed_contents(root, ref)
    if header.unread in ("odd pages", "frames") and not is_declared:
        return _listed_contents(root, ref)._replace(is_declared=False)
    if not stack:
        return _FileContents()
    planes = [_Plane(ref, offset, shift) for offset, shift in header.planes]
    return _FileContents([_Series(stack, planes)], is_declared, unread=header.unread)


def _frames_of_animation(root: Root, ref: FileRef, first_frame: Header) -> _FileContents:
    from cropctl.images.pillow import count_frames

    with NamedErrors(root.show(ref.name)), open_bytes(root, ref) as file:
        count = count_frames(file, first_frame)
    if count == 1:
        return _FileContents()
    frames = [_Series(Stack("", (), series=number), ()) for number in range(count)]
    return _FileContents(frames, is_declared=False, is_listed=True)


def _listed_contents(root: Root, ref: FileRef) -> _FileContents:
    """Lists the series of a TIFF, whose planes may lie anywhere in it or in the files beside it."""
    from cropctl.images.tiff.pages import list_series

    with NamedErrors(root.show(ref.name)), open_bytes(root, ref) as opened:
        listed = list_series(opened)
    finder = _PlaneFinder(root, ref)
    all_series = []
    continues = ""
    for stack, places, pixel_size in listed:
        if finder.is_this_file(places[0].file):
            planes = [finder.plane_at(*place) for place in places]
            all_series.append(_Series(stack, planes, pixel_size))
        elif any(finder.is_this_file(place.file) for place in places):
            continues = join(dirname(ref.name), places[0].file)
    if not (all_series or continues):
        return _FileContents()
    if len(all_series) > 1:
        for number, series in enumerate(all_series):
            all_series[number] = series._replace(stack=series.stack._replace(series=number))
    return _FileContents(all_series, other_files=finder.other_files(), continues=continues, is_listed=True)


class _PlaneFinder:
    """Finds the planes that one TIFF's metadata names by a file and a page number."""

    def __init__(self, root: Root, ref: FileRef) -> None:
        self._root = root
        self._ref = ref
        self._files: dict[str, tuple[FileRef, list[int]]] = {}  # by name, each with its pages' offsets

    def is_this_file(self, name: str) -> bool:
        return name in ("", basename(self._ref.name))

    def plane_at(self, name: str, page: int) -> _Plane:
        if name not in self._files:
            self._files[name] = self._read_offsets(name)
        file, offsets = self._files[name]
        if not 0 <= page < len(offsets):
            raise InputError(f"{self._root.show(file.name)} lacks its page {page}", "copy it again")
        return _Plane(file, offsets[page])

    def other_files(self) -> list[FileRef]:
        """Returns the further files in which planes were found."""
        return [file for file, _ in self._files.values() if file != self._ref]

    def _read_offsets(self, name: str) -> tuple[FileRef, list[int]]:
        from cropctl.images.tiff.pages import page_offsets

        file = self._ref if self.is_this_file(name) else self._file_beside(name)
        with NamedErrors(self._root.show(file.name)), open_bytes(self._root, file) as opened:
            return file, page_offsets(opened)

    def _file_beside(self, name: str) -> FileRef:
        shown = self._root.show(self._ref.name)
        entry = None
        if not self._ref.slot and name == basename(name):
            with NamedErrors(shown):
                entry = self._root.folder.stat(join(dirname(self._ref.name), name))
        if not entry:
            raise InputError(
                f"{shown} has some of its planes in {name}, which is not beside it",
                "copy that file too, or read only this one with --pages first",
            )
        return FileRef(self._ref.root, *entry)


# --- One source, with its mask and its pair ---


def affine_to_follow(image: Stack | None, config: InputConfig) -> Affine | None:
    """Returns the affine to whose axes the mask, the pair and the further bands of an image are turned."""
    if image and image.nifti and not config.ignores("georeference"):
        return image.nifti.affine
    return None


class _SourceContents:
    """What each of a source's files holds. Pass the image's contents if they are known already."""

    def __init__(
        self,
        source: Source,
        roots: Mapping[str, Root],
        config: InputConfig,
        image: _FileContents | None = None,
    ) -> None:
        self._source = source
        self._roots = roots
        image_ref = source.files["image"]
        image = image or _contents_of(roots[image_ref.root], image_ref, config.layout, onto=None)
        onto = affine_to_follow(image.series[0].stack, config) if image.series else None
        self._by_role: dict[Role, _FileContents] = {"image": image}
        for role, ref in source.files.items():
            if role != "image":
                self._by_role[role] = _contents_of(roots[ref.root], ref, config.layout, onto)

    def other_files(self) -> list[FileRef]:
        """Returns the further files that hold planes of any of the pictures."""
        files: list[FileRef] = []
        for contents in self._by_role.values():
            files += contents.other_files
        return files

    def parts(self, number: int, as_channels: bool = False) -> list[Source]:
        """Returns a source for each page of the series with this number, or one for all its planes."""
        source = self._source
        series_by_role = self._paired_series(number, as_channels)
        image = series_by_role["image"].stack
        key = source.key
        if image.series is not None:
            key = series_key(key, image.series)

        if as_channels or image.pages == 1:
            whole = {}
            for role, series in series_by_role.items():
                whole[role] = series.part(range(series.stack.planes), series.stack)
            return [source._replace(key=key, content=ImageFiles(source.files, whole))]

        pages: list[dict[Role, PagePlanes]] = [{} for _ in range(image.pages)]
        for role, series in series_by_role.items():
            planes_by_page = series.stack.planes_by_page().tolist()
            one_page = series.stack._replace(is_one_page=True)
            for page, pictures in enumerate(pages):
                pictures[role] = series.part(planes_by_page[page], one_page)
        return [
            source._replace(key=page_key(key, page), content=ImageFiles(source.files, pictures))
            for page, pictures in enumerate(pages)
        ]

    def _paired_series(self, number: int, as_channels: bool) -> dict[Role, _Series]:
        """Returns each picture's series, with its pages counted as the image's are. A plain file has none."""
        image_series = self._by_role["image"].series
        image = image_series[number].stack
        is_one_picture = len(image_series) == 1 and (as_channels or image.pages <= 1)
        paired = {}
        for role, contents in self._by_role.items():
            if is_one_picture and not contents.series:
                continue
            if len(contents.series) != len(image_series):
                raise self._mismatch(role, number)
            series = contents.series[number]
            if as_channels:
                paired[role] = series.in_order_of(image)
            elif series.stack.pages == image.pages and series.stack.can_follow(image):
                paired[role] = series._replace(stack=series.stack.following(image))
            else:
                raise self._mismatch(role, number)
        return paired

    def _mismatch(self, role: Role, number: int) -> InputError:
        return InputError(
            f"{self._describe('image', number)} but its {role} {self._describe(role, number)}",
            "give it the same, or keep the image whole with --pages channels, or read its first page with "
            "--pages first",
        )

    def _describe(self, role: Role, number: int) -> str:
        """Returns words such as `a.tif has 12 pages (T=3, Z=4)`."""
        ref = self._source.files[role]
        name = self._roots[ref.root].show(ref.name)
        series = self._by_role[role].series
        if not series:
            return f"{name} has 1 page"
        stack = series[min(number, len(series) - 1)].stack
        pages = f"{stack.pages:,} pages" if stack.pages > 1 else "1 page"
        if len(stack.page_lengths) > 1:
            lengths = ", ".join(f"{axis}={length}" for axis, length in stack.page_lengths.items())
            pages += f" ({lengths})"
        if len(series) > 1:
            return f"{name} has {len(series):,} images of {pages}"
        return f"{name} has {pages}"


def pages_of_stack(source: Source, roots: Mapping[str, Root], config: InputConfig) -> list[Source]:
    """Returns all the pages of the stack that a source is one page of, or stands for."""
    page = source.pages["image"]
    key = source.key
    if not page.stands_for_stack:
        key = without_page(key)[0]
    if page.stack.series is not None:
        key = key.removesuffix(series_key("", page.stack.series))
    whole = source._replace(key=key, content=ImageFiles(source.files))
    return _SourceContents(whole, roots, config).parts(page.stack.series or 0)


# --- All the sources of a job ---


class PageFinder:
    """Divides the sources of one job. `found` has them all, as they were before."""

    def __init__(self, search: Search, found: Table[Source], labelled_channels: int | None) -> None:
        self._search = search
        self._found = found
        self._roots = search.inputs.roots
        self._config = search.config
        self._pages = search.config.input.pages
        self._has_flat_steps = axes_of(search.config.steps) == 2
        self._pages_are_labelled_channels = (labelled_channels or 1) > 1
        self._remote_peeks = 0
        self._has_stacks = False

    def divided(self, source: Source) -> list[Source]:
        """Returns the source's parts with their stamps. A plain image stays as it is."""
        if not isinstance(source.content, ImageFiles):
            return [source]
        try:
            if not self._may_have_parts(source):
                return [source]
            ref = source.files["image"]
            image = _contents_of(self._roots[ref.root], ref, self._config.input.layout, onto=None)
            self._check_files_are_inputs(source, image)
            if image.continues and not image.series:
                return []  # all its planes are read through another file
            if source.problem or not self._is_to_be_divided(source, image):
                return [source]
            return self._parts(source, image)
        except InputError as error:
            return [_stamped(source.with_problem(error), source.stamp)]

    def _may_have_parts(self, source: Source) -> bool:
        if self._pages == "first" or "image" not in source.files or source.bands:
            return False
        if self._pages == "samples":
            return True
        name = source.name.lower()
        is_npy_volume = name.endswith(".npy") and self._config.input.layout in VOLUME_LAYOUTS
        if is_npy_volume or name.endswith(NIFTI_EXTENSIONS):
            return self._has_flat_steps and not self._pages
        if self._pages_are_labelled_channels or not name.endswith(TIFF_EXTENSIONS):
            return False
        ref = source.files["image"]
        is_on_disk = ref.inode_stamp and not ref.slot
        if not (is_on_disk or self._has_stacks):
            # A request for each file would slow every job on a remote store or an archive. A stack that is
            # missed here asks for `--pages` when it is opened.
            self._remote_peeks += 1
            if self._remote_peeks > _MOST_REMOTE_PEEKS:
                return False
        root = self._roots[ref.root]
        with NamedErrors(root.show(ref.name)), open_bytes(root, ref) as file:
            may_be_stack = may_declare_axes(ByteSource(file))
        if may_be_stack:
            self._has_stacks = True
        return may_be_stack

    def _is_to_be_divided(self, source: Source, image: _FileContents) -> bool:
        if not image.series or not (image.is_declared or self._pages == "samples"):
            return False
        if image.is_listed:
            return True
        stack = image.series[0].stack
        if stack.is_raw_volume:
            return True
        if self._is_volume(stack):
            return False
        if self._pages == "channels":  # a mask's planes may have to be put in another order
            return len(source.files) > 1 and len(stack.axes) > 1
        return stack.pages > 1

    def _is_volume(self, stack: Stack) -> bool:
        return self._config.wants_volume(stack.page_channels)

    def _check_files_are_inputs(self, source: Source, image: _FileContents) -> None:
        """Refuses planes in a file that is not listed, since a rerun would not see that file change."""
        names = []
        if image.continues:
            names.append(image.continues)
        if not self._search.inputs.images.is_whole_folder:
            names += [file.name for file in image.other_files]
        for name in names:
            if not self._found.get(stem_of(name)):
                raise InputError(
                    f"{self._roots['images'].show(source.name)} has some of its planes in {name}, which is "
                    "not among the inputs",
                    "give the folder that holds both, or add --pages first",
                )

    def _parts(self, source: Source, image: _FileContents) -> list[Source]:
        contents = _SourceContents(source, self._roots, self._config.input, image)
        if image.unread:
            is_header = image.unread == "extensions"
            self._search.findings.leave_out(HEADER_EXTENSIONS if is_header else "further pages of files")
        parts = []
        for number, series in enumerate(image.series):
            stays_whole = self._pages == "channels" or self._is_volume(series.stack)
            pages = contents.parts(number, as_channels=stays_whole)
            if len(pages) > 1 and keeps_stacks_whole(self._search.config):
                parts.append(_standing_for_stack(pages[0]))
            else:
                parts += pages

        for part in parts:
            if part.key == source.key:
                continue
            if other := self._found.get(part.key):
                raise InputError(f"a page of {source.name} would have the key of {other.name}", "rename one")
        stamp = source.stamp
        if other_files := contents.other_files():
            stamp += files_stamp(other_files)
        return [_stamped(part, stamp) for part in parts]


def _standing_for_stack(first_page: Source) -> Source:
    """Returns the one source of a stack whose pages are all written to one file."""
    pictures = {role: page._replace(stands_for_stack=True) for role, page in first_page.pages.items()}
    key = without_page(first_page.key)[0]
    return first_page._replace(key=key, content=ImageFiles(first_page.files, pictures))


def _stamped(part: Source, stamp_of_whole: str) -> Source:
    return part._replace(stamp=stamp_with(stamp_of_whole, part.key, part.problem))
