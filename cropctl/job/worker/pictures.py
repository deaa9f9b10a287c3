"""`Picture`: an image, a mask or a pair, with its description and a way to load it.

Those here come from files. `features/` has others, such as a painted mask.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from cropctl.core.types import Array, Level, Raster, Role
from cropctl.errors import InputError
from cropctl.images.bands import ChannelMeta
from cropctl.images.header import Header, ReadOptions
from cropctl.images.info import PictureInfo
from cropctl.images.mask_values import background_as_stored, snap_to_colours
from cropctl.job.worker.colors import channels_as_read, stored_read_options
from cropctl.job.worker.file_checks import check_layout, check_unread
from cropctl.plan.planner import Plan
from cropctl.sources.georeferences import georeferenced, upright_geo
from cropctl.sources.picture_files import WHOLE_BYTES, NamedErrors, NamedRaster, PictureFile, open_page
from cropctl.sources.source import FileRef, PagePlanes, Source

if TYPE_CHECKING:
    from cropctl.job.worker.open_source import OpenSource

# Of a picture that is read by window: a row of samples, and the blocks across its edge.
LEAST_CACHED_ROWS = 1024
MOST_CACHED_ROWS = 2560

Pixels = Array | Raster  # all of a picture, or a way to read any window of it


def window_of(pixels: Pixels, rows: slice, columns: slice) -> Array:
    return pixels[rows, columns] if isinstance(pixels, np.ndarray) else pixels.read(rows, columns)


def whole_if_small(raster: Raster, info: PictureInfo) -> Pixels:
    """Returns a computed picture as `load` must: as an array, unless its `info` says `windowed`."""
    if info.windowed:
        return raster
    height, width, _ = raster.shape
    return raster.read(slice(0, height), slice(0, width))


class Loader:
    """Reads files by window, with caches that suit the plan, and closes them at the end."""

    def __init__(self, plan: Plan | None = None) -> None:
        self._plan = plan
        self._rasters: list[NamedRaster] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._rasters:
            self._rasters.pop().close()

    def by_window(self, file: PictureFile, cache_bytes: int) -> Raster:
        raster = file.windows(cache_bytes)
        self._rasters.append(raster)
        return raster

    def cache_bytes(self, info: PictureInfo) -> int:
        """Returns the size of the block cache: enough for one row of tiles."""
        rows = self._lowest_sample() * info.scale + 512
        rows = min(max(rows, LEAST_CACHED_ROWS), MOST_CACHED_ROWS)
        return info.nbytes // info.shape[0] * rows

    def _lowest_sample(self) -> int:
        """Returns the fewest rows of the source that a sample spans at any step, even if joined since."""
        if not (self._plan and self._plan.samples):
            return 0
        samples = [self._plan.typical, *(sample for sample, _ in self._plan.after_each_step if sample)]
        heights = []
        for sample in samples:
            placement = sample.provenance.placement
            low, high = placement[placement.transposed].source_interval
            heights.append(int(high - low))
        return min(heights)


class Picture(ABC):
    """A subclass sets `info` and writes `load`."""

    info: PictureInfo

    @abstractmethod
    def load(self, loader: Loader, shrink: int = 1) -> Pixels:
        """Returns the pixels as `info` describes them. Only one that `may_shrink` gets a `shrink`."""

    def load_level(self, loader: Loader, level: Level) -> Pixels:
        """Returns one of its `info.levels`."""
        raise NotImplementedError

    def load_validity(self, loader: Loader) -> Pixels | None:
        """Returns its mask of valid pixels, as 0 and 255, or None if it has none."""
        return None

    def read_by_window(self) -> None:  # noqa: B027
        """Makes `load` return a `Raster` even for a small picture, if its file allows that."""

    def bytes_needed(self, loader: Loader) -> int:
        """Estimates the memory that loading takes."""
        if self.info.windowed:
            return loader.cache_bytes(self.info)
        height, width, channels = self.info.shape
        return 2 * height * width * channels * self.info.dtype.itemsize

    def original_file(self) -> PictureFile | None:
        """Returns the file that has these very pixels, if there is one."""
        return None

    def file_in_use(self) -> PictureFile | None:
        """Returns the file that it holds open, and may read again."""
        return None

    def check_header(self) -> None:  # noqa: B027
        """Raises an `InputError` if its file is not as described. A run finds that out as it loads it."""

    def background(self, values: Sequence[int | str]) -> Sequence[int | str]:
        """Returns a mask's values that count as empty, given the pipeline's."""
        return background_as_stored(values, self.info.shape[2], self.info.palette)


class WrappedPicture(Picture):
    """Another picture, with a change. A subclass overrides what differs."""

    def __init__(self, inner: Picture) -> None:
        self.inner = inner
        self.info = inner.info

    def load(self, loader: Loader, shrink: int = 1) -> Pixels:
        return self.inner.load(loader, shrink)

    def load_level(self, loader: Loader, level: Level) -> Pixels:
        return self.inner.load_level(loader, level)

    def load_validity(self, loader: Loader) -> Pixels | None:
        return self.inner.load_validity(loader)

    def read_by_window(self) -> None:
        self.inner.read_by_window()
        self.info = self.info._replace(windowed=self.inner.info.windowed)

    def file_in_use(self) -> PictureFile | None:
        return self.inner.file_in_use()

    def check_header(self) -> None:
        self.inner.check_header()


class FilePicture(Picture):
    """A picture in a file, or in a part of one."""

    file: PictureFile | None = None  # while it is kept open

    def __init__(self, opened: "OpenSource", role: Role, ref: FileRef, key: str) -> None:
        self.ref = ref
        self._job = opened.job
        self._root = opened.job.roots[ref.root]
        if ref.slot:  # errors must say which of the shard's samples it is
            self._root = self._root._replace(label=f"{key} in {self._root.label}")
        self._options = opened.job.read_options[role]

    @abstractmethod
    def _open_for_pixels(self) -> PictureFile:
        """Opens the file, if it is not kept open."""

    def file_in_use(self) -> PictureFile | None:
        return self.file

    def load(self, loader: Loader, shrink: int = 1) -> Pixels:
        file = self.file or self._open_for_pixels()
        if self.info.windowed:
            return loader.by_window(file, loader.cache_bytes(self.info))
        return file.pixels(shrink)

    def load_validity(self, loader: Loader) -> Pixels | None:
        options = self._options._replace(as_mask=False, all_pages=False, channels_first=False)
        if not PictureFile(self._root, self.ref, options).header.info.has_validity:
            return None
        file = PictureFile(self._root, self.ref, options._replace(validity=True))
        if file.is_read_by_window(self._job.config.input.max_pixels):
            return loader.by_window(file, MOST_CACHED_ROWS * file.header.info.shape[1])
        return file.pixels()


class UserPicture(FilePicture):
    """A user's file, a member of a tar or a page of a stack. It is described from its header."""

    file: PictureFile

    def __init__(self, opened: "OpenSource", role: Role, source: Source, page: PagePlanes | None) -> None:
        """`source` is that of `opened`, or one of its bands."""
        super().__init__(opened, role, source.content.files[role], source.key)
        job = opened.job
        config = job.config.input
        self._page = page
        self._for_pixels = opened.for_pixels
        self.file = self._open(self._options)
        if role == "mask" or self.file.header.unread:
            self.file = self._reopened(role)

        header = self.file.header
        may_have_sidecars = bool(source.attachments)
        if header.info.geo or header.unread_georeference or may_have_sidecars:
            header = self._with_georeference(source, role, header)
        if header.format == "npy":
            check_layout(header, self.file.name, config)
        if header.unread:
            opened.leave_out(check_unread(header, self.file.name, config))
        if header.has_false_alpha:
            opened.choose("a TIFF's alpha that is mostly not opaque is read as a band, such as infrared")
        self.info = self._described(role, header)

    def _open(self, options: ReadOptions) -> PictureFile:
        if self._page:
            return open_page(self._root, self.ref, self._page, options, for_pixels=self._for_pixels)
        return PictureFile(self._root, self.ref, options, for_pixels=self._for_pixels)

    def _open_for_pixels(self) -> PictureFile:
        return self.file

    def _reopened(self, role: Role) -> PictureFile:
        """Returns the file, opened in another way where its header shows that the job needs that."""
        job = self._job
        info = self.file.header.info
        if role == "mask":
            is_gray = info.shape[2] == 1 and not info.palette
            if is_gray and job.mask_map and job.mask_map.is_by_colour:
                # A white bit is #ffffff, and not #010101.
                return self._open(self._options._replace(as_mask=False))
        elif job.channels not in (None, info.shape[2]):
            # A TIFF's pages are its channels if that gives as many as the labels say.
            stacked = self._open(self._options._replace(stack_pages=True))
            if stacked.header.info.shape[2] == job.channels:
                return stacked
        return self.file

    def _with_georeference(self, source: Source, role: Role, header: Header) -> Header:
        config = self._job.config.input
        if config.ignores("georeference"):
            return header.with_info(geo=None)
        if role == "image":
            header = georeferenced(header, self._job.roots[self.ref.root], source, config)
        return header

    def _described(self, role: Role, header: Header) -> PictureInfo:
        """Adds to what the file says how this job uses the picture."""
        job = self._job
        config = job.config.input
        info = header.info
        if info.orientation != 1 and config.exif == "ignore":
            info = info._replace(orientation=1)
        if role == "mask":
            channels = ChannelMeta(bands=info.channels.bands)
            info = info._replace(is_mask=True, fill=job.mask_rules.fill, channels=channels)
        if info.geo:
            info = info._replace(geo=upright_geo(info), pixel_size=None)
        elif info.pixel_size and role != "image":
            info = info._replace(pixel_size=None)
        elif info.pixel_size and info.orientation > 4:
            info = info._replace(pixel_size=(info.pixel_size[1], info.pixel_size[0]))

        # With levels, much of the full size may never be needed.
        levels = info.levels if job.reads_levels and role == "image" and not self.ref.slot else ()
        is_tiff = info.is_tiff or header.format == "tiff" or info.geo is not None
        return info._replace(
            role=role,
            is_tiff=is_tiff,
            levels=levels,
            stack=self._page.stack if self._page else info.stack,
            windowed=self.file.is_read_by_window(config.max_pixels) or bool(levels and header.has_blocks),
            may_shrink=config.decode == "fast" and role == "image" and header.can_shrink,
            declares_alpha=is_tiff or "alpha" in config.ignore,
            can_mark_nodata=job.writes_tiff,
        )

    def load_level(self, loader: Loader, level: Level) -> Pixels:
        is_of_stack = bool(self._page or self.file.header.info.stack)
        options = self._options._replace(planes=level.planes, all_pages=is_of_stack)
        file = PictureFile(self._root, self.ref, options)
        found = file.header.info
        if (found.shape, found.dtype) != ((*level.size, self.info.shape[2]), self.info.dtype):
            raise InputError(f"{file.name} has a reduced level that is unlike its image", "write it again")
        if not file.header.has_blocks:
            return file.pixels()
        return loader.by_window(file, loader.cache_bytes(self.info) * level.size[1] // self.info.shape[1])

    def read_by_window(self) -> None:
        if self.file.header.has_blocks and not self.ref.slot:
            self.info = self.info._replace(windowed=True)

    def original_file(self) -> PictureFile:
        return self.file


class SnappedMask(WrappedPicture):
    """A user's JPEG mask. Its compression has blurred the classes, so each pixel gets the nearest."""

    def __init__(self, mask: UserPicture, colours: Sequence[tuple[int, ...]]) -> None:
        super().__init__(mask)
        self._file = mask.file
        self._colours = colours

    def load(self, loader: Loader, shrink: int = 1) -> Pixels:
        pixels = self._file.pixels()
        with NamedErrors(self._file.name):
            return snap_to_colours(pixels, self._colours)


class StoredFilePicture(FilePicture):
    """A picture that an earlier run wrote. It is described from its receipt, and opened only when needed."""

    def __init__(self, opened: "OpenSource", ref: FileRef, key: str, info: PictureInfo) -> None:
        super().__init__(opened, info.role, ref, key)
        self.info = info
        self._opened = opened.weakly()
        if info.nbytes > WHOLE_BYTES and not ref.slot:  # only its header says if it can be read by window
            self.file = self._open_for_pixels()
            self.info = info._replace(windowed=self.file.is_read_by_window(self._job.config.input.max_pixels))

    def original_file(self) -> PictureFile:
        if not self.file:
            self.file = self._open_checked(self._opened.for_pixels)
        return self.file

    def check_header(self) -> None:
        if not self.ref.slot:
            self._open_checked(for_pixels=False)

    def _open_for_pixels(self) -> PictureFile:
        return self._open_checked(for_pixels=True)

    def _open_checked(self, for_pixels: bool) -> PictureFile:
        file = PictureFile(self._root, self.ref, self._read_options(), for_pixels=for_pixels)
        found = file.header.info
        if (found.shape, found.dtype) != (self.info.shape, self.info.dtype):
            raise self._mismatch(file.name, _layout_of(found), _layout_of(self.info))
        return file

    def _read_options(self) -> ReadOptions:
        assert self.ref.info
        return stored_read_options(self._job, self.ref.info)

    def _mismatch(self, name: str, found: str, wanted: str) -> InputError:
        return InputError(
            f"{name} is {found}, but was written as {wanted}", "give changed tiles as `predictions`"
        )


def stored_info(opened: "OpenSource", stored: PictureInfo) -> PictureInfo:
    """Adds to what a receipt says of a picture how this job uses it."""
    job = opened.job
    config = job.config.input
    return stored._replace(
        channels=channels_as_read(job, stored),
        geo=None if config.ignores("georeference") else stored.geo,
        fill=(job.mask_rules.fill or stored.fill) if stored.role == "mask" else stored.fill,
        declares_alpha=stored.is_tiff or config.ignores("alpha"),
        can_mark_nodata=job.writes_tiff,
    )


def _layout_of(info: PictureInfo) -> str:
    height, width, channels = info.shape
    return f"{width}x{height}x{channels} {info.dtype}"
