"""Chooses a codec that can hold the pixels, and writes them."""

from collections.abc import Callable, Iterable
from typing import Any, BinaryIO, Literal, NamedTuple

import numpy as np

from cropctl.core.types import Array, DType, PixelSize, Shape
from cropctl.errors import ParameterError
from cropctl.images.bands import ChannelMeta
from cropctl.images.geo import Geo
from cropctl.images.names import BAND_ROWS, Codec

_PALETTE_BYTES = 3 * 256
_UNDESCRIBED = ChannelMeta()
_LOSSLESS: tuple[Codec, ...] = ("png", "tiff")


class _Limits(NamedTuple):
    """What a codec can hold."""

    name: str
    dtypes: frozenset[DType]
    channels: range | tuple[int, ...]
    side: int


def _dtypes(codes: str) -> frozenset[DType]:
    return frozenset(np.dtype(code) for code in codes.split())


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

    `auto` picks a lossless codec. So does a mask, even if a lossy one was requested.
    """
    if requested != "auto" and not (is_mask and requested in ("jpeg", "webp")):
        _check(requested, shape, dtype)
        return requested
    candidates: tuple[Codec, ...]
    if in_shard:
        candidates = ("png",) if dtype == np.uint8 else ()  # WebDataset's decoders damage 16-bit PNG
    else:
        candidates = ("tiff",) if from_tiff else ("png", "tiff")
    for codec in candidates:
        if can_hold(codec, shape, dtype):
            return codec
    return "npy"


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
    _check(codec, pixels.shape, pixels.dtype)
    palette = _usable(palette, pixels.shape, pixels.dtype)
    # Each codec's module is imported on first use, because their libraries are slow to load.
    if codec == "png":
        from cropctl.images import png_writing

        if palette and len(palette) < _PALETTE_BYTES and pixels.max() >= len(palette) // 3:
            # A fill such as 255 may lie past the palette's end, and strict readers refuse that.
            palette = palette.ljust(_PALETTE_BYTES, b"\0")
        return png_writing.encode(_with_packed_rows(pixels), palette, channels.profile)
    if codec == "jpeg":
        from cropctl.images import jpeg

        data = jpeg.encode(_with_packed_rows(pixels), quality)
        return jpeg.with_profile(data, channels.profile) if channels.profile else data
    if codec == "webp":
        from cropctl.images import webp

        return webp.encode(_with_packed_rows(pixels), quality, channels.profile)
    if codec == "tiff":
        from cropctl.images import tiff_writing

        return tiff_writing.encode(
            pixels, tiff_writing.TiffTags(palette, geo, nodata, channels, pixel_size), valid
        )
    from cropctl.images import npy

    return npy.encode(pixels)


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
    _check(codec, shape, dtype)
    bands = _checked(bands, shape, dtype)
    if codec == "npy":
        from cropctl.images import npy

        npy.write_bands(file, shape, dtype, bands)
    else:
        from cropctl.images import tiff_writing

        tags = tiff_writing.TiffTags(_usable(palette, shape, dtype), geo, nodata, channels, pixel_size)
        tiff_writing.write_bands(file, shape, dtype, bands, tags, valid, map, with_overviews)


def conversion_advice(codec: Codec, channels: int, dtype: DType, *, to_uint8: bool = False) -> str:
    """Says which steps would turn such pixels into ones that the codec holds."""
    _, dtypes, channel_counts, _ = _LIMITS[codec]
    brightest = np.iinfo(dtype).max if dtype.kind in "iu" else 1
    keys, crop, note = [], "", ""
    if channels not in channel_counts and channels > 4:
        crop = "`crop: {size: 3, axis: -1}`"
    elif channels not in channel_counts:
        keys.append("color: rgb")
    if dtype not in dtypes or (to_uint8 and dtype != np.uint8):
        keys += [f"scale: 255/{brightest}".removesuffix("/1"), "dtype: uint8"]
        note += f" for values from 0 to {brightest}"
    steps = [step for step in (crop, keys and f"`convert: {{{', '.join(keys)}}}`") if step]
    return f"add the step{'s' * (len(steps) > 1)} {' and '.join(steps)}{note}"


def lossless_codec(channels: int, dtype: DType) -> Codec:
    """Returns the commonest codec that holds such pixels as they are."""
    limits = ((codec, _LIMITS[codec]) for codec in _LOSSLESS)
    return next((codec for codec, own in limits if channels in own.channels and dtype in own.dtypes), "npy")


def can_hold(codec: Codec, shape: Shape, dtype: DType) -> bool:
    return _obstacle(codec, shape, dtype) is None


def _check(codec: Codec, shape: tuple[int, ...], dtype: DType) -> None:
    if obstacle := _obstacle(codec, shape, dtype):
        raise ParameterError(obstacle)


def _obstacle(codec: Codec, shape: tuple[int, ...], dtype: DType) -> str | None:
    """Says why the codec cannot hold such pixels, worded to follow a file's name. None means that it can."""
    if codec == "npy":
        return None
    name, dtypes, channel_counts, side = _LIMITS[codec]
    height, width, channels = shape
    if channels not in channel_counts or dtype not in dtypes:
        faults = (
            ["1 channel" if channels == 1 else f"{channels} channels"]
            if channels not in channel_counts
            else []
        )
        faults += [f"{dtype} pixels"] if dtype not in dtypes else []
        return (
            f"has {' of '.join(faults)}, which {name} cannot hold; "
            f"{conversion_advice(codec, channels, dtype)}, or set `encode: {lossless_codec(channels, dtype)}`"
        )
    if not (0 < height <= side and 0 < width <= side):
        return (
            f"is {width}x{height}, but {name} holds 1 to {side:,} pixels a side; "
            "add a `resize` or `tile` step, or use `encode: auto`"
        )
    return None


def _usable(palette: bytes | None, shape: tuple[int, ...], dtype: DType) -> bytes | None:
    return palette[:_PALETTE_BYTES] if palette and shape[2] == 1 and dtype == np.uint8 else None


def _with_packed_rows(pixels: Array) -> Array:
    """Copies the pixels unless each row is contiguous. Encoders take a row stride, so crops need no copy."""
    height, width, channels = pixels.shape
    row_stride, pixel_stride, channel_stride = pixels.strides
    pixel_bytes = channels * pixels.itemsize
    adjacent = pixel_stride == pixel_bytes and (channels == 1 or channel_stride == pixels.itemsize)
    if adjacent and row_stride >= width * pixel_bytes:
        return pixels
    packed = np.empty((height, width, channels), pixels.dtype)
    packed[...] = pixels
    return packed


def _checked(bands: Iterable[Array], shape: Shape, dtype: DType) -> Iterable[Array]:
    """Checks the shape and dtype of each band. A wrong one would give a valid file with wrong pixels."""
    height, width, channels = shape
    for top, band in zip(range(0, height, BAND_ROWS), bands, strict=True):
        expected = (min(BAND_ROWS, height - top), width, channels)
        if band.shape != expected or band.dtype != dtype:
            raise ValueError(f"the band at row {top} is {band.dtype} {band.shape}, not {dtype} {expected}")
        yield band
