"""Finds the separate images in a file, and where the planes of each lie."""

from collections.abc import Sequence
from posixpath import basename, dirname, join
from typing import NamedTuple

import numpy as np

from cropctl.core.types import PixelSize
from cropctl.errors import InputError
from cropctl.images.header import Header, ReadOptions
from cropctl.images.stacks import Stack
from cropctl.sources.picture_files import NamedErrors, PictureFile, open_bytes, starts_of
from cropctl.sources.source import FileRef, PagePlanes, Root


class Plane(NamedTuple):
    file: FileRef
    offset: int  # of its TIFF page
    shift: int = 0  # of its pixels, behind those of that page


class Series(NamedTuple):
    """One image, or one stack. OME calls it an image, and a microscope a position."""

    stack: Stack
    planes: Sequence[Plane]  # in the order of the stack's axes; none for a frame of an animation
    pixel_size: PixelSize | None = None

    def in_order_of(self, image: Stack) -> "Series":
        """Returns the series of a mask or a pair, with its planes in the order of its image's axes."""
        stack = self.stack
        order = [stack.axes.index(axis) for axis in image.axes if axis in stack.axes]
        if not stack.is_declared or sorted(order) != list(range(len(stack.axes))) or len(order) < 2:
            return self
        numbers = np.arange(stack.planes).reshape(stack.shape).transpose(order)
        return self._replace(
            stack=stack._replace(axes="".join(stack.axes[axis] for axis in order), shape=numbers.shape),
            planes=[self.planes[number] for number in numbers.ravel().tolist()],
        )

    def part(self, numbers: Sequence[int], stack: Stack) -> PagePlanes:
        """Says how to read these planes as one picture, through the file that holds the series' first."""
        if not self.planes:
            return PagePlanes((), stack)
        planes = [self.planes[number] for number in numbers]
        files = list({plane.file.name: plane.file for plane in [self.planes[0], *planes]}.values())
        starts = {file.name: start for file, start in zip(files, starts_of(files), strict=True)}
        places = tuple((starts[plane.file.name] + plane.offset, plane.shift) for plane in planes)
        return PagePlanes(places, stack, tuple(files[1:]), self.pixel_size)


class FileContents(NamedTuple):
    """What a file holds, when all of it is read."""

    series: Sequence[Series] = ()  # those that start in it; none if it is one plain image
    is_declared: bool = True  # whether its metadata says what all its pages are
    other_files: Sequence[FileRef] = ()  # that its series span
    continues: str = ""  # the name of another file, in which a series with planes in this file starts
    has_odd_pages: bool = False  # besides those of its stack
    is_listed: bool = False  # whether its planes can be found only through `series`


def contents_of(root: Root, ref: FileRef) -> FileContents:
    header = PictureFile(root, ref, ReadOptions(all_pages=True)).header
    if header.unread and header.format != "tiff":
        return _frames(root, ref, header)
    is_declared = bool(header.info.stack and header.info.stack.is_declared)
    if header.unread == "series":
        return _listed_contents(root, ref)
    if header.unread in ("odd pages", "frames") and not is_declared:
        return _listed_contents(root, ref)._replace(is_declared=False)
    if not header.info.stack:
        return FileContents()
    planes = [Plane(ref, offset, shift) for offset, shift in header.planes]
    return FileContents([Series(header.info.stack, planes)], is_declared, has_odd_pages=bool(header.unread))


def _frames(root: Root, ref: FileRef, first: Header) -> FileContents:
    from cropctl.images.pillow import count_frames

    with NamedErrors(root.show(ref.name)), open_bytes(root, ref) as file:
        count = count_frames(file, first)
    if count == 1:
        return FileContents()
    frames = [Series(Stack("", (), series=number), ()) for number in range(count)]
    return FileContents(frames, is_declared=False, is_listed=True)


def _listed_contents(root: Root, ref: FileRef) -> FileContents:
    from cropctl.images.tiff.pages import list_series, page_offsets

    def is_here(name: str) -> bool:
        return name in ("", basename(ref.name))

    files: dict[str, tuple[FileRef, list[int]]] = {}

    def plane_at(name: str, page: int) -> Plane:
        if name not in files:
            file = ref if is_here(name) else _file_beside(root, ref, name)
            with NamedErrors(root.show(file.name)), open_bytes(root, file) as opened:
                files[name] = file, page_offsets(opened)
        file, offsets = files[name]
        if not 0 <= page < len(offsets):
            raise InputError(f"{root.show(file.name)} lacks its page {page}", "copy it again")
        return Plane(file, offsets[page])

    with NamedErrors(root.show(ref.name)), open_bytes(root, ref) as opened:
        listed = list_series(opened)
    series, continues = [], ""
    for stack, planes, pixel_size in listed:
        if is_here(planes[0].file):
            series.append(Series(stack, [plane_at(*plane) for plane in planes], pixel_size))
        elif any(is_here(plane.file) for plane in planes):
            continues = join(dirname(ref.name), planes[0].file)
    if not (series or continues):
        return FileContents()
    if len(series) > 1:
        series = [one._replace(stack=one.stack._replace(series=n)) for n, one in enumerate(series)]
    other_files = [file for file, _ in files.values() if file != ref]
    return FileContents(series, other_files=other_files, continues=continues, is_listed=True)


def _file_beside(root: Root, ref: FileRef, name: str) -> FileRef:
    entry = None
    if not ref.slot and name == basename(name):
        with NamedErrors(root.show(ref.name)):
            entry = root.folder.stat(join(dirname(ref.name), name))
    if not entry:
        raise InputError(
            f"{root.show(ref.name)} has some of its planes in {name}, which is not beside it",
            "copy that file too, or read only this one with --pages first",
        )
    return FileRef(ref.root, *entry)
