"""Reads and writes NIfTI-1 and NIfTI-2 files, plain or gzipped.

NiBabel does all that concerns the header. The voxels are streamed here, since NiBabel holds a whole volume.
NIfTI's first axis runs fastest, so a file is (channels, depth, height, width) in C order.
"""

import io
import logging
import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import IO, Any, BinaryIO, NamedTuple

import numpy as np
from isal import igzip
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation

from cropctl.core.types import Array, DType, Size
from cropctl.errors import InputError
from cropctl.images.header import ReadOptions
from cropctl.images.names import GZIP_SIGNATURE, NIFTI, NIFTI_GZ, NIFTI_SIGNATURE_BYTES, unpacked_start
from cropctl.images.raw_volumes import RawVolumeReader
from cropctl.images.reading import ByteSource
from cropctl.images.stacks import Affine, NiftiMeta, Stack

_MILLIMETRES_BY_UNIT_CODE = {1: 1000.0, 2: 1.0, 3: 0.001}  # with no unit, a file is in millimetres
_SIZES_OF_VERSION_1 = (348).to_bytes(4, "little"), (348).to_bytes(4, "big")  # a header starts with its size
_BEST_GZIP_RATIO = 1032
_CHUNK_BYTES = 4 << 20
_UNCHANGED_AXES = [[0, 1], [1, 1], [2, 1]]  # as NiBabel spells an orientation

# Free text may name a patient, and a range for display does not outlast the steps.
_UNKEPT_TEXT = ("data_type", "db_name", "descrip", "aux_file", "unused_str")
_UNKEPT_NUMBERS = ("cal_min", "cal_max", "glmin", "glmax", "vox_offset")
_SLICE_TIMING = ("dim_info", "slice_start", "slice_end", "slice_code", "slice_duration")

_GzipFile: Any = igzip.IGzipFile  # several times as fast as Python's own
_SILENT = logging.Logger("silent", logging.CRITICAL + 1)  # NiBabel logs each field that it repairs


# --- The header ---


def _header_of(block: bytes) -> Any:
    """Parses the header that `block` starts with, and repairs it as `nibabel.load` does."""
    header_class: Any = Nifti1Header if block.startswith(_SIZES_OF_VERSION_1) else Nifti2Header
    if len(block) < header_class.sizeof_hdr:
        raise EOFError("its header is cut off")
    header = header_class(block[: header_class.sizeof_hdr], check=False)
    header.check_fix(logger=_SILENT)
    return header


def _meta_of(header: Any, extension: str) -> NiftiMeta:
    """Returns what is kept of a header, to write its volume again."""
    kept = header.copy()
    for field in {*_UNKEPT_TEXT, *_UNKEPT_NUMBERS}.intersection(kept.keys()):
        kept[field] = b"" if field in _UNKEPT_TEXT else 0
    millimetres = _MILLIMETRES_BY_UNIT_CODE.get(int(header["xyzt_units"]) % 8, 1.0)
    affine = header.get_best_affine()[:3] * millimetres
    if not np.isfinite(affine).all():
        raise ValueError("its affine is not finite")
    return NiftiMeta(kept.binaryblock, tuple(affine.ravel().tolist()), extension)


def _move(header: Any, to_old_voxels: Array) -> None:
    """Changes a header's qform, sform and spacing, given the matrix from its new voxels to its old ones."""
    if np.array_equal(to_old_voxels, np.eye(4)):
        return
    spacing = header["pixdim"][1:4] @ np.abs(to_old_voxels[:3, :3])
    if header["qform_code"]:
        header.set_qform(header.get_qform() @ to_old_voxels)
    if header["sform_code"]:
        header.set_sform(header.get_sform() @ to_old_voxels)
    header["pixdim"][1:4] = spacing
    for field in _SLICE_TIMING:
        header[field] = 0


def moved(meta: NiftiMeta, to_old_voxels: Array) -> NiftiMeta:
    """Returns the description of a volume that was cut, flipped or resized, at its place in the world."""
    header = _header_of(meta.header)
    _move(header, to_old_voxels)
    return _meta_of(header, meta.extension)


class _Scaling(NamedTuple):
    """A value is `stored * slope + intercept`."""

    slope: float
    intercept: float
    stored_dtype: DType

    @classmethod
    def of(cls, header: Any) -> "_Scaling | None":
        slope, intercept = header.get_slope_inter()
        if slope is None or (slope, intercept) == (1, 0):
            return None
        return cls(slope, intercept, header.get_data_dtype().newbyteorder("="))

    @property
    def dtype(self) -> DType:
        """The narrowest float type that has every value just as NiBabel gives it."""
        is_whole = self.slope.is_integer() and self.intercept.is_integer() and self.stored_dtype.kind != "f"
        largest = 256**self.stored_dtype.itemsize * abs(self.slope) + abs(self.intercept)
        return np.dtype(np.float32 if is_whole and largest <= 2**24 else np.float64)

    def values_of(self, stored: Array) -> Array:
        values = stored.astype(self.dtype)
        values *= self.slope
        values += self.intercept
        return values

    @np.errstate(all="ignore")
    def stored_for(self, values: Array) -> Array | None:
        """Returns the numbers that give exactly these values, or None if there are none."""
        stored = (values - self.intercept) / self.slope
        if self.stored_dtype.kind != "f":
            stored = stored.round()
        stored = stored.astype(self.stored_dtype)
        return stored if np.array_equal(self.values_of(stored), values, equal_nan=True) else None


# --- Reading ---


class _Parsed(NamedTuple):
    """What the start of a file says."""

    meta: NiftiMeta  # after `orientation`
    stored_shape: tuple[int, ...]  # width, height, depth and channels
    stored_dtype: DType
    scaling: _Scaling | None
    voxels_start: int
    orientation: Array | None  # that takes the voxels onto another file's grid
    size: Size  # after `orientation`
    has_extensions: bool


@lru_cache(64)  # each slice of a volume is opened by itself
def _parsed(start: bytes, extension: str, onto: Affine | None) -> _Parsed:
    header = _header_of(start)
    if header["magic"] != header.single_magic:
        raise InputError("is the header of a NIfTI pair", "save it as one .nii file, as NiBabel's save does")
    dtype = header.get_data_dtype()
    if dtype.kind not in "iuf" or dtype.itemsize > 8:
        kind = header.get_value_label("datatype")
        raise InputError(f"is a NIfTI file of {kind} voxels", "save it as integers or floats")
    shape = (*header.get_data_shape(), 1, 1, 1)
    if min(shape) < 1:
        raise ValueError(f"it declares the shape {header.get_data_shape()}")
    sides = shape[:3]
    voxels_start = header.get_data_offset() or header.single_vox_offset

    orientation = _orientation_onto(_meta_of(header, extension), onto) if onto else None
    if orientation is not None:
        _move(header, inv_ornt_aff(orientation, sides))
        sides = tuple(sides[axis] for axis in orientation[:, 0].argsort())
    return _Parsed(
        _meta_of(header, extension),
        (*shape[:3], math.prod(shape[3:])),
        dtype,
        _Scaling.of(header),
        voxels_start,
        orientation,
        sides[::-1],
        has_extensions=start[header.sizeof_hdr : header.sizeof_hdr + 1] not in (b"", b"\0"),
    )


def _orientation_onto(meta: NiftiMeta, onto: Affine) -> Array | None:
    """Returns the flips and the order that make a file's axes those of another, if they are not already."""
    to_other_voxels = np.linalg.pinv(meta._replace(affine=onto).matrix) @ meta.matrix
    orientation: Array = io_orientation(to_other_voxels)
    if np.isnan(orientation).any() or orientation.tolist() == _UNCHANGED_AXES:
        return None
    return orientation


class NiftiReader(RawVolumeReader):
    """Gives the scaled values. Any axes after the third become the channels."""

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        start = source.at(0, min(source.size, NIFTI_SIGNATURE_BYTES))
        self._is_gzipped = start.startswith(GZIP_SIGNATURE)
        extension = (NIFTI_GZ if self._is_gzipped else NIFTI).extensions[0]
        self._file = file = _parsed(unpacked_start(start), extension, options.onto)
        self._source = source
        self._voxels_start = file.voxels_start
        self._stored_dtype = file.stored_dtype

        width, height, depth = np.linalg.norm(file.meta.matrix[:3, :3], axis=0).tolist()
        channels = file.stored_shape[3]
        stack = Stack("Z", file.size[:1], kind="nifti", spacing=depth / 1000 or None, nifti=file.meta)
        dtype = file.scaling.dtype if file.scaling else file.stored_dtype.newbyteorder("=")
        self._describe("nifti", stack.with_channels(channels), file.size, dtype, options)

        header = self.header
        is_reoriented = file.orientation is not None
        self.header = header._replace(
            info=header.info._replace(pixel_size=(height / 1000, width / 1000) if height and width else None),
            has_blocks=not (self._is_gzipped or is_reoriented),
            least_bytes=self._voxels_end // (_BEST_GZIP_RATIO if self._is_gzipped else 1),
            is_converted=header.is_converted or is_reoriented,
            unread="extensions" if file.has_extensions and not options.planes else "",
        )
        if not self._is_gzipped:
            source.require(self._voxels_end)

    def unpacked(self) -> bytes:
        if not self._is_gzipped:
            return self._source.whole()
        with _GzipFile(fileobj=io.BytesIO(self._source.whole())) as file:
            data: bytes = file.read(self._voxels_end)
            while file.read(_CHUNK_BYTES):  # the checksum is at the end
                pass
        if len(data) < self._voxels_end:
            raise EOFError(f"it holds {len(data):,} of {self._voxels_end:,} bytes")
        return data

    def _stored(self, source: ByteSource, channel: int, slices: slice, rows: slice) -> Array:
        file = self._file
        if file.orientation is None:
            return super()._stored(source, channel, slices, rows)
        data = source.view(self._voxels_start, self._voxels_end - self._voxels_start)
        voxels = np.frombuffer(data, self._stored_dtype).reshape(file.stored_shape, order="F")
        reoriented: Array = apply_orientation(voxels[..., channel], file.orientation)
        return reoriented.T[slices, rows, :, None]

    def _values(self, stored: Array) -> Array:
        scaling = self._file.scaling
        return scaling.values_of(stored) if scaling else stored


# --- Writing ---


def storable_dtype(dtype: DType) -> DType:
    """Returns the dtype itself, or a wider one for the two that NIfTI lacks."""
    return np.dtype({"bool": "uint8", "float16": "float32"}.get(dtype.name, dtype.name))


def write(
    file: BinaryIO,
    stack: Stack,
    size: Size,
    dtype: DType,
    bands: Callable[[], Iterable[Array]],
    keeps_values: bool,
) -> None:
    """Writes the planes of a stack, whose height and width are `size`. `bands` yields their rows in order.

    If it `keeps_values` that its source stored as scaled numbers, it gets those numbers again where it can.
    """
    assert stack.nifti
    header = _header_of(stack.nifti.header)
    _set_shape(header, stack, size)
    scaling = _Scaling.of(header)
    if keeps_values and scaling and scaling.dtype == dtype:
        if _write_voxels(file, header, stack.nifti.extension, map(scaling.stored_for, bands())):
            return
        file.seek(0)
        file.truncate()
    if not keeps_values:
        header.set_intent("none")
    header.set_data_dtype(dtype)
    header.set_slope_inter(1, 0)
    _write_voxels(file, header, stack.nifti.extension, bands())


def _set_shape(header: Any, stack: Stack, size: Size) -> None:
    """Gives the header a new shape. It keeps its axes after the third, if they still hold the channels."""
    old_shape = header.get_data_shape()
    channels = stack.planes // stack.pages
    further_axes = old_shape[3:]
    if math.prod(further_axes) != channels:
        further_axes = (channels,) if channels > 1 else ()
        header["pixdim"][4:] = 1  # they are no longer steps in time
    shape = (*reversed(size), stack.pages, *further_axes)
    if len(old_shape) == 2 and shape[2:] == (1,):
        shape = shape[:2]
    if shape == old_shape:
        return
    if max(shape) > np.iinfo(header["dim"].dtype).max:
        raise InputError(f"would have the shape {shape}, which is too long for NIfTI", "add --encode npy")
    header.set_data_shape(shape)


def _write_voxels(file: BinaryIO, header: Any, extension: str, bands: Iterable[Array | None]) -> bool:
    """Writes the file, and returns True. It gives up at a band that is None."""
    packing: AbstractContextManager[IO[bytes]] = nullcontext(file)
    if extension == NIFTI_GZ.extensions[0]:  # with no name and no time, so that two runs give the same bytes
        packing = _GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0)
    with packing as stream:
        header.write_to(stream)
        for band in bands:
            if band is None:
                return False
            stream.write(np.ascontiguousarray(band, header.get_data_dtype()).reshape(-1).view(np.uint8).data)
    return True
