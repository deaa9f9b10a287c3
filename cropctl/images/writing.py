"""Chooses a codec that can hold the pixels, and writes them.

Each codec's module is imported on first use, because their libraries are slow to load.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, Literal, NamedTuple

import numpy as np

from cropctl.core.types import Array, DType, PixelSize, Shape, is_volume
from cropctl.errors import ParameterError
from cropctl.images.bands import ChannelMeta
from cropctl.images.geo import Geo
from cropctl.images.names import BAND_ROWS, Codec

_UNDESCRIBED = ChannelMeta()
_LOSSLESS_CODECS: tuple[Codec, ...] = ("png", "tiff")  # the commonest first
_LOSSY_CODECS: tuple[Codec, ...] = ("jpeg", "webp")


class _Limits(NamedTuple):
    """What a codec can hold."""

    name: str
    dtypes: frozenset[DType]
    channels: range | tuple[int, ...]
    side: int


def _dtypes(codes: str) -> frozenset[DType]:
    return frozenset(np.dtype(code) for code in codes.split())


# An .npy file holds anything.
_LIMITS: dict[Codec, _Limits] = {
    "jpeg": _Limits("JPEG", _dtypes("u1"), (1, 3), 65_500),
    "webp": _Limits("WebP", _dtypes("u1"), (3, 4), 16_383),  # gray would come back as RGB
    "png": _Limits("PNG", _dtypes("u1 u2"), (1, 2, 3, 4), 1_000_000),  # libpng reads no longer side
    # No bool: a 1-bit TIFF is read as uint8.
    "tiff": _Limits("TIFF", _dtypes("u1 u2 u4 u8 i1 i2 i4 i8 f2 f4 f8"), range(1, 1 << 16), (1 << 32) - 1),
}


def choose_codec(
    requested: Codec | Literal["auto"],
    shape: Shape,
    dtype: DType,
    *,
    in_shard: bool,
    from_tiff: bool,
    is_mask: bool,
) -> Codec:
    """Returns the codec for such pixels, or raises a `ParameterError` if the requested one cannot hold them.

    `auto` picks a lossless codec. A mask gets one too, even if a lossy codec was requested.
    """
    if is_mask and requested in _LOSSY_CODECS:
        requested = "auto"
    if requested != "auto":
        if not can_hold(requested, shape, dtype):
            raise _cannot_hold_error(requested, shape, dtype)
        return requested

    candidates: tuple[Codec, ...]
    if in_shard:
        candidates = ("png",) if dtype == np.uint8 else ()  # WebDataset's decoders damage 16-bit PNG
    elif from_tiff:
        candidates = ("tiff",)
    else:
        candidates = _LOSSLESS_CODECS
    for codec in candidates:
        if can_hold(codec, shape, dtype):
            return codec
    return "npy"


def can_hold(codec: Codec, shape: tuple[int, ...], dtype: DType) -> bool:
    if codec == "npy":
        return True
    limits = _LIMITS[codec]
    height, width, channels = shape
    size_fits = 0 < height <= limits.side and 0 < width <= limits.side
    return size_fits and channels in limits.channels and dtype in limits.dtypes


def lossless_codec(channels: int, dtype: DType) -> Codec:
    """Returns the commonest codec that holds such pixels as they are."""
    for codec in _LOSSLESS_CODECS:
        if can_hold(codec, (1, 1, channels), dtype):
            return codec
    return "npy"


def conversion_advice(codec: Codec, channels: int, dtype: DType, *, to_uint8: bool = False) -> str:
    """Says which steps would turn such pixels into ones that the codec holds."""
    limits = _LIMITS[codec]
    steps = []
    convert_keys = []
    note = ""
    if channels not in limits.channels:
        if channels > 4:
            steps.append("`crop: {size: 3, axis: -1}`")
        else:
            convert_keys.append("color: rgb")
    if dtype not in limits.dtypes or (to_uint8 and dtype != np.uint8):
        brightest = np.iinfo(dtype).max if dtype.kind in "iu" else 1
        convert_keys.append("scale: 255" if brightest == 1 else f"scale: 255/{brightest}")
        convert_keys.append("dtype: uint8")
        note = f" for values from 0 to {brightest}"
        if dtype == np.int16 and channels == 1:
            note += " (for CT, give `window: [-160, 240]` in place of the scale)"
    if convert_keys:
        steps.append(f"`convert: {{{', '.join(convert_keys)}}}`")
    noun = "steps" if len(steps) > 1 else "step"
    return f"add the {noun} {' and '.join(steps)}{note}"


def _cannot_hold_error(codec: Codec, shape: tuple[int, ...], dtype: DType) -> ParameterError:
    """Returns the error for pixels that the codec cannot hold, worded to follow a file's name."""
    limits = _LIMITS[codec]
    height, width, channels = shape
    faults = []
    if channels not in limits.channels:
        faults.append("1 channel" if channels == 1 else f"{channels} channels")
    if dtype not in limits.dtypes:
        faults.append(f"{dtype} pixels")
    if faults:
        advice = conversion_advice(codec, channels, dtype)
        return ParameterError(
            f"has {' of '.join(faults)}, which {limits.name} cannot hold",
            f"{advice}, or set `encode: {lossless_codec(channels, dtype)}`",
        )
    return ParameterError(
        f"is {width}x{height}, but {limits.name} holds 1 to {limits.side:,} pixels a side",
        "add a `resize` or `tile` step, or use `encode: auto`",
    )


def encode(
    pixels: Array,
    codec: Codec,
    *,
    quality: int = 95,
    palette: bytes | None = None,
    geo: Geo | None = None,
    nodata: float | None = None,
    channels: ChannelMeta = _UNDESCRIBED,
    pixel_size: PixelSize | None = None,
    valid: Array | None = None,
) -> bytes:
    """Encodes (height, width, channels) pixels as a file. The same pixels always give the same bytes.

    `palette` goes into one-channel uint8 PNG and TIFF, and the profile in `channels` into all but .npy. The
    rest goes only into TIFF. `valid` has one channel, which is 0 where a pixel holds no data, and becomes
    the file's internal mask.
    """
    if not can_hold(codec, pixels.shape, pixels.dtype):
        raise _cannot_hold_error(codec, pixels.shape, pixels.dtype)
    if codec == "jpeg":
        from cropctl.images.jpeg import encode as encode_jpeg

        return encode_jpeg(_with_packed_rows(pixels), quality, channels.profile)
    if codec == "webp":
        from cropctl.images.webp import encode as encode_webp

        return encode_webp(_with_packed_rows(pixels), quality, channels.profile)
    if codec == "npy":
        from cropctl.images.npy import encode as encode_npy

        return encode_npy(pixels)

    palette = _usable_palette(palette, pixels.shape, pixels.dtype)
    if codec == "png":
        from cropctl.images.png_writer import encode as encode_png

        return encode_png(_with_packed_rows(pixels), palette, channels.profile)
    from cropctl.images.tiff.writer import TiffTags
    from cropctl.images.tiff.writer import encode as encode_tiff

    return encode_tiff(pixels, TiffTags(palette, geo, nodata, channels, pixel_size), valid)


def write_large(
    file: BinaryIO,
    shape: Shape,
    dtype: DType,
    bands: Iterable[Array],
    codec: Literal["tiff", "npy"],
    *,
    palette: bytes | None = None,
    geo: Geo | None = None,
    nodata: float | None = None,
    channels: ChannelMeta = _UNDESCRIBED,
    pixel_size: PixelSize | None = None,
    valid: Iterable[Array] | None = None,
    map: Callable[..., Iterable[Any]] = map,
    with_overviews: bool = False,
) -> None:
    """Streams full-width bands of `BAND_ROWS` rows, from the top, into a tiled BigTIFF or an .npy file.

    `map` may compress a band's tiles in parallel, but must keep their order. The caller may reuse one buffer
    for all the bands. `valid` comes in the same bands, and is asked for after the pixels.
    """
    dtype = np.dtype(dtype)
    if not can_hold(codec, shape, dtype):
        raise _cannot_hold_error(codec, shape, dtype)
    bands = _checked_bands(bands, shape, dtype)
    if codec == "npy":
        from cropctl.images import npy

        npy.write_bands(file, shape, dtype, bands)
    else:
        from cropctl.images.tiff import writer

        tags = writer.TiffTags(_usable_palette(palette, shape, dtype), geo, nodata, channels, pixel_size)
        writer.write_bands(file, shape, dtype, bands, tags, valid, map, with_overviews)


def _usable_palette(palette: bytes | None, shape: tuple[int, ...], dtype: DType) -> bytes | None:
    """Returns the first 256 entries of the palette, or None unless the pixels can be indices into it."""
    if palette and shape[2] == 1 and dtype == np.uint8:
        return palette[: 3 * 256]
    return None


def _with_packed_rows(pixels: Array) -> Array:
    """Copies the pixels unless each row is contiguous. Encoders take a row stride, so crops need no copy."""
    height, width, channels = pixels.shape
    row_stride, pixel_stride, channel_stride = pixels.strides
    pixel_bytes = channels * pixels.itemsize
    are_adjacent = pixel_stride == pixel_bytes and (channels == 1 or channel_stride == pixels.itemsize)
    if are_adjacent and row_stride >= width * pixel_bytes:
        return pixels
    packed = np.empty((height, width, channels), pixels.dtype)
    packed[...] = pixels
    return packed


def _checked_bands(bands: Iterable[Array], shape: Shape, dtype: DType) -> Iterator[Array]:
    """Checks the shape and dtype of each band. A wrong one would give a valid file with wrong pixels."""
    length, *across = shape
    top = 0
    for band in bands:
        band_length = len(band) if is_volume(shape) else BAND_ROWS  # a slab may have any number of slices
        expected = (min(band_length, length - top), *across)
        if band.shape != expected or band.dtype != dtype:
            raise ValueError(f"the band at row {top} is {band.dtype} {band.shape}, not {dtype} {expected}")
        top += len(band)
        yield band
    if top != length:
        raise ValueError(f"the bands have {top} of {length} rows")
