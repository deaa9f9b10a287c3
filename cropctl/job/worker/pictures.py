"""`Picture`: an image, a mask or a pair, with its description and a way to load it.

Those here come from files. `features/` has others, such as a painted mask.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from cropctl.core.types import (
    Array,
    DType,
    Level,
    Raster,
    Role,
    Shape,
    Size,
    is_volume,
    shown_size,
    whole_region,
)
from cropctl.errors import AmbiguousInput, InputError
from cropctl.images.bands import ChannelMeta
from cropctl.images.header import Header, ReadOptions
from cropctl.images.info import PictureInfo
from cropctl.images.mask_values import background_as_stored, snap_to_colours
from cropctl.job.worker.colors import channels_as_read, stored_read_options
from cropctl.job.worker.file_checks import check_layout, check_unread
from cropctl.plan.planner import Plan
from cropctl.plan.render import WINDOW_BYTES
from cropctl.sources.georeferences import georeferenced, upright_geo
from cropctl.sources.pages import affine_to_follow
from cropctl.sources.picture_files import WHOLE_BYTES, NamedErrors, NamedRaster, PictureFile, open_page
from cropctl.sources.source import FileRef, PagePlanes, Source

if TYPE_CHECKING:
    from cropctl.job.worker.open_source import OpenSource

# Of a picture that is read by window: a row of samples, and the blocks across its edge.
LEAST_CACHED_ROWS = 1024
MOST_CACHED_ROWS = 2560

_LEAST_PATCH_BYTES_IN_SLICES = 1 << 20  # a smaller one is quicker to read once, and to hold

Pixels = Array | Raster  # all of a picture, or a way to read any window of it


def window_of(pixels: Pixels, *region: slice) -> Array:
    return pixels[region] if isinstance(pixels, np.ndarray) else pixels.read(*region)


def whole_if_small(raster: Raster, info: PictureInfo) -> Pixels:
    """Returns a computed picture as `load` must: as an array, unless its `info` says `windowed`."""
    if info.windowed:
        return raster
    return raster.read(*whole_region(raster.shape[:-1]))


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

    def cache_bytes(self, info: PictureInfo, block_size: Size = ()) -> int:
        """Returns the size of the block cache: enough for one row of tiles, or of patches."""
        smallest = [length * info.scale for length in self._smallest_sample() or (0, 0, 0)]
        if is_volume(info.shape):
            return _cache_bytes_of_volume(info, smallest, block_size or (0, 0, 0))
        rows = smallest[0] + 512
        rows = min(max(rows, LEAST_CACHED_ROWS), MOST_CACHED_ROWS)
        return info.nbytes // info.shape[0] * rows

    def _smallest_sample(self) -> Size:
        """Returns the least that a sample spans of each source axis at any step, even if joined since."""
        if not (self._plan and self._plan.samples):
            return ()
        samples = [self._plan.typical, *(sample for sample, _ in self._plan.after_each_step if sample)]
        sizes = []
        for sample in samples:
            intervals = [axis.source_interval for axis in sorted(sample.provenance.placement)]
            sizes.append([int(high - low) for low, high in intervals])
        return tuple(map(min, zip(*sizes, strict=True)))


def _cache_bytes_of_volume(info: PictureInfo, patch_size: Sequence[int], block_size: Size) -> int:
    depth, height, width, _ = info.shape
    slices = min(patch_size[0] + 2 * block_size[0], depth)
    rows = min(patch_size[1] + 2 * block_size[1], height)
    if not 0 < patch_size[2] < width - 2:  # no patch lies beside another; interleaved ones span the width too
        return WINDOW_BYTES
    return max(info.nbytes // (depth * height) * slices * rows, WINDOW_BYTES)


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
        return 2 * prod(self.info.shape) * self.info.dtype.itemsize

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
        return background_as_stored(values, self.info.shape[-1], self.info.palette)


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
            self._root = self._root._replace(prefix=f"{key} in ")
        self._options = opened.job.read_options[role]

    @abstractmethod
    def _open_for_pixels(self) -> PictureFile:
        """Opens the file, if it is not kept open."""

    def file_in_use(self) -> PictureFile | None:
        return self.file

    def load(self, loader: Loader, shrink: int = 1) -> Pixels:
        file = self.file or self._open_for_pixels()
        if self.info.windowed:
            return loader.by_window(file, loader.cache_bytes(self.info, file.block_size))
        return file.pixels(shrink)

    def load_validity(self, loader: Loader) -> Pixels | None:
        options = self._options._replace(as_mask=False, all_pages=False, layout="hwc")
        if not PictureFile(self._root, self.ref, options).header.info.has_validity:
            return None
        file = PictureFile(self._root, self.ref, options._replace(validity=True))
        if file.is_read_by_window(self._job.config.input.max_pixels):
            return loader.by_window(file, MOST_CACHED_ROWS * file.header.info.shape[1])
        return file.pixels()


class UserPicture(FilePicture):
    """A user's file, a member of a tar or a page of a stack. It is described from its header."""

    file: PictureFile

    def __init__(
        self,
        opened: "OpenSource",
        role: Role,
        source: Source,
        page: PagePlanes | None,
        volume: PictureInfo | None = None,
    ) -> None:
        """`source` is that of `opened`, or one of its bands. `volume` is the one that it must lie on."""
        super().__init__(opened, role, source.content.files[role], source.key)
        job = opened.job
        config = job.config.input
        self._page = page
        self._for_pixels = opened.for_pixels
        if volume:
            onto = affine_to_follow(volume.stack, config)
            self._options = self._options._replace(as_volume=True, onto=onto)
        self.file = self._open(self._options)
        if role == "mask" or self.file.header.unread or page:
            self.file = self._reopened(role)

        header = self.file.header
        may_have_sidecars = bool(source.attachments)
        if header.info.geo or header.unread_georeference or may_have_sidecars:
            header = self._with_georeference(source, role, header)
        if header.format == "npy":
            check_layout(header, self.file.name, job.config)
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
        if job.may_read_volumes and self._is_stack_for_volume():
            return self._open(self._options._replace(as_volume=True))
        if role == "mask":
            is_gray = info.shape[-1] == 1 and not info.palette
            if is_gray and job.mask_map and job.mask_map.is_by_colour:
                # A white bit is #ffffff, and not #010101.
                return self._open(self._options._replace(as_mask=False))
        elif self.file.header.unread and job.channels not in (None, info.shape[-1]):
            # A TIFF's pages are its channels if that gives as many as the labels say.
            stacked = self._open(self._options._replace(stack_pages=True))
            if stacked.header.info.shape[2] == job.channels:
                return stacked
        return self.file

    def _is_stack_for_volume(self) -> bool:
        """True for the pages of a TIFF, in a job that takes those for a depth."""
        header = self.file.header
        channels = header.info.shape[-1]
        if self._page:
            stack = self._page.stack
            has_slices = stack.pages > 1 and not stack.is_one_page
            channels = stack.page_channels
        else:
            has_slices = header.unread == "pages"
        return has_slices and not self._options.as_volume and self._job.config.wants_volume(channels)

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
        if info.geo and is_volume(info.shape):
            raise AmbiguousInput(
                f"{self.file.name} has a georeference, which the patches of a volume cannot keep",
                "give sizes of two numbers, or add --ignore georeference",
            )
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

    _is_read_by_slices = False

    def __init__(self, opened: "OpenSource", ref: FileRef, key: str, info: PictureInfo) -> None:
        super().__init__(opened, info.role, ref, key)
        self.info = info
        self._opened = opened.weakly()
        if info.nbytes > WHOLE_BYTES and not ref.slot:  # only its header says if it can be read by window
            self.file = self._open_for_pixels()
            self.info = info._replace(windowed=self.file.is_read_by_window(self._job.config.input.max_pixels))

    def read_by_slices(self) -> None:
        """Makes `load` read only the slices that are asked for, if it is a large patch in an .npy file."""
        is_npy_file = self.ref.name.endswith(".npy") and not self.ref.slot
        if is_npy_file and self.info.nbytes >= _LEAST_PATCH_BYTES_IN_SLICES:
            self.info = self.info._replace(windowed=True)
            self._is_read_by_slices = True

    def load(self, loader: Loader, shrink: int = 1) -> Pixels:
        if not self._is_read_by_slices:
            return super().load(loader)
        self.file = self.file or self._open_checked(for_pixels=False)
        return _PatchRaster(self.info.shape, self.info.dtype, self.file)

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


class _PatchRaster(NamedTuple):
    shape: Shape
    dtype: DType
    file: PictureFile

    def read(self, *region: slice) -> Array:
        return self.file.read_region(*region)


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
    if is_volume(info.shape):
        return f"{shown_size(info.shape[:-1])} with {info.shape[-1]} of {info.dtype} in a voxel"
    height, width, channels = info.shape
    return f"{width}x{height}x{channels} {info.dtype}"
