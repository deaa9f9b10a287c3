"""Writes deflated TIFF: tifffile lays out the file, from strips or tiles that are compressed here."""

import io
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, BinaryIO, NamedTuple, Self

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, FILETYPE, PREDICTOR, TiffWriter

from cropctl.core.types import Array, DType, PixelSize, Shape, Size
from cropctl.images.bands import GDAL_METADATA, ChannelMeta, to_gdal_metadata
from cropctl.images.colors import color_table
from cropctl.images.deflate import deflate_rows
from cropctl.images.geo import KEY_TEXT, KEYS, NODATA, Geo, held_by
from cropctl.images.header import UINT8
from cropctl.images.names import BAND_ROWS
from cropctl.images.stacks import Stack
from cropctl.storage.streams import TemporaryBytes

_STRIP_BYTES = 1 << 20
_CLASSIC_BYTES = 3 << 30  # past this a BigTIFF: offsets have 32 bits, and deflate can enlarge noise a little
_TILE_SIZE = (BAND_ROWS, BAND_ROWS)
_SMALLEST_OVERVIEW_SIDE = 256
_TAG_TYPES = {KEYS: "H", KEY_TEXT: "s", NODATA: "s", GDAL_METADATA: "s"}  # the other GIS tags hold doubles


class TiffTags(NamedTuple):
    """What a TIFF holds besides its pixels."""

    palette: bytes | None
    geo: Geo | None
    nodata: float | None
    channels: ChannelMeta
    pixel_size: PixelSize | None = None


# Images that are in memory


def encode(pixels: Array, tags: TiffTags, valid: Array | None) -> bytes:
    """Encodes an image as a striped TIFF. `valid` becomes its internal mask."""
    options = _image_options(pixels.shape, pixels.dtype, tags)
    rows = max(_STRIP_BYTES // pixels[0].nbytes, 1)
    tops = range(0, len(pixels), rows)
    file = io.BytesIO()
    with TiffWriter(file, bigtiff=pixels.nbytes > _CLASSIC_BYTES) as writer:
        strips = (_compress(pixels[top : top + rows], options["predictor"]) for top in tops)
        writer.write(strips, rowsperstrip=rows, **options)
        if valid is not None:
            strips = (_compress_bits(valid[top : top + rows]) for top in tops)
            writer.write(strips, rowsperstrip=rows, **_mask_options(pixels.shape))
    return file.getvalue()


def encode_band_pages(pixels: Array, tags: TiffTags) -> bytes:
    """Encodes an image with a gray page for each band, as OpenCV reads and writes multispectral images.

    The file declares its pages to be channels, so that tifffile and cropctl read one image.
    """
    height, width, channels = pixels.shape
    options = _image_options((height, width, 1), pixels.dtype, tags._replace(channels=ChannelMeta()))
    options["shape"] = (channels, height, width)
    options["metadata"] = {"axes": "CYX"}
    strips = (_compress(pixels[..., band : band + 1], options["predictor"]) for band in range(channels))
    file = io.BytesIO()
    with TiffWriter(file, bigtiff=pixels.nbytes > _CLASSIC_BYTES) as writer:
        writer.write(strips, rowsperstrip=height, **options)
    return file.getvalue()


# Images that come band by band


def write_bands(
    file: BinaryIO,
    shape: Shape,
    dtype: DType,
    bands: Iterable[Array],
    tags: TiffTags,
    valid: Iterable[Array] | None,
    map: Callable[..., Iterable[bytes]],
    with_overviews: bool = False,
) -> None:
    """Writes a tiled BigTIFF from bands of `BAND_ROWS` rows. `map` compresses the tiles of one band."""

    def write_image(shape: Shape, bands: Iterable[Array], tags: TiffTags, kind: int) -> None:
        options = _image_options(shape, dtype, tags)
        tiles = _compressed_tiles(bands, partial(_compress, predictor=options["predictor"]), map)
        writer.write(tiles, tile=_TILE_SIZE, subfiletype=kind, **options)

    def write_mask(shape: Shape, bands: Iterable[Array], kind: int) -> None:
        tiles = _compressed_tiles(bands, _compress_bits, map)
        writer.write(tiles, tile=_TILE_SIZE, **_mask_options(shape, kind))

    height, width, _ = shape
    factors = _overview_factors(height, width) if with_overviews else []
    mask_factors = factors if valid is not None else []
    with (
        TiffWriter(file, bigtiff=True) as writer,
        _Overviews(shape, dtype, factors) as overviews,
        _Overviews((height, width, 1), UINT8, mask_factors) as mask_overviews,
    ):
        write_image(shape, overviews.collect_from(bands), tags, FILETYPE.UNDEFINED)
        if valid is not None:
            write_mask(shape, mask_overviews.collect_from(valid), FILETYPE.UNDEFINED)
        overview_tags = tags._replace(geo=None, pixel_size=None)
        for level_shape, level_bands in overviews.levels():
            write_image(level_shape, level_bands, overview_tags, FILETYPE.REDUCEDIMAGE)
        for level_shape, level_bands in mask_overviews.levels():
            write_mask(level_shape, level_bands, FILETYPE.REDUCEDIMAGE)


def _compressed_tiles(
    bands: Iterable[Array], compress: Callable[[Array], bytes], map: Callable[..., Iterable[bytes]]
) -> Iterator[bytes]:
    def compress_whole(part: Array) -> bytes:
        return compress(_whole_tile(part))

    # tifffile hides errors that follow the last tile, so a band is yielded only once the next is fetched.
    waiting: list[bytes] = []
    for band in bands:
        yield from waiting
        parts = [band[:, left : left + BAND_ROWS] for left in range(0, band.shape[1], BAND_ROWS)]
        waiting = list(map(compress_whole, parts))
    yield from waiting


def _whole_tile(part: Array) -> Array:
    """Pads a tile at the image's edge, because TIFF stores all tiles at full size."""
    height, width, _ = part.shape
    if (height, width) == _TILE_SIZE:
        return part
    return np.pad(part, ((0, BAND_ROWS - height), (0, BAND_ROWS - width), (0, 0)))


def _overview_factors(height: int, width: int) -> list[int]:
    """Returns 2, 4, 8 and so on, up to the first factor that makes the image small enough."""
    factors = []
    factor = 1
    while max(height, width) > _SMALLEST_OVERVIEW_SIDE * factor:
        factor *= 2
        factors.append(factor)
    return factors


class _Overviews:
    """The reduced copies by which a GIS shows a large map quickly.

    They take every second, fourth and so on pixel, so no value is made up. They wait in temporary files until
    the image itself is written.
    """

    def __init__(self, shape: Shape, dtype: DType, factors: list[int]) -> None:
        self._shape = shape
        self._dtype = dtype
        self._files = {factor: TemporaryBytes() for factor in factors}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.clear()  # which frees their space

    def collect_from(self, bands: Iterable[Array]) -> Iterator[Array]:
        """Yields the image's bands, and keeps each one's share of the overviews."""
        for number, band in enumerate(bands):
            top = number * BAND_ROWS
            for factor, file in self._files.items():
                first_row = -top % factor
                file.append(band[first_row::factor, ::factor].tobytes())
            yield band

    def levels(self) -> Iterator[tuple[Shape, Iterator[Array]]]:
        """Yields each overview's shape and bands, the finest first."""
        height, width, channels = self._shape
        for factor in self._files:
            shape = (-(-height // factor), -(-width // factor), channels)
            yield shape, self._bands(factor, shape)

    def _bands(self, factor: int, shape: Shape) -> Iterator[Array]:
        _, width, channels = shape
        file = self._files[factor]
        band_bytes = BAND_ROWS * width * channels * self._dtype.itemsize
        for offset in range(0, file.size, band_bytes):
            data = file.read(offset, band_bytes)
            yield np.frombuffer(data, self._dtype).reshape(-1, width, channels)


# Stacks

_DTYPES_BY_KIND = {
    "imagej": ("uint8", "uint16", "int16", "float32"),
    "ome": ("uint8", "uint16", "uint32", "int8", "int16", "int32", "float32", "float64"),
}
_NO_UUID = "00000000-0000-0000-0000-000000000000"  # so that two runs give the same bytes


def write_stack(
    file: BinaryIO,
    size: Size,
    dtype: DType,
    bands: Iterable[Array],
    stack: Stack,
    tags: TiffTags,
    strip_rows: int,
    map: Callable[..., Iterable[bytes]],
) -> None:
    """Writes a multi-page TIFF with the stack's axes: OME or ImageJ, if the stack came from one.

    `bands` are of whole strips, plane after plane. `map` compresses the strips of one band.
    """
    height, width = size
    is_large = stack.planes * height * width * stack.samples * dtype.itemsize > _CLASSIC_BYTES
    kind = _kind_that_holds(stack, dtype, is_large)
    options = _image_options((height, width, stack.samples), dtype, tags)
    plane_axes = "YXS" if stack.samples > 1 else "YX"
    metadata: dict[str, Any] = {"axes": stack.axes + plane_axes}
    if kind == "ome":
        metadata |= _ome_metadata(stack, tags)
    elif kind == "imagej":
        metadata |= _imagej_metadata(stack, tags)
        options["predictor"] = PREDICTOR.NONE  # ImageJ reads no predictor of floats
        if "unit" in metadata:
            pixel_height, pixel_width = tags.pixel_size or (1e-6, 1e-6)
            options["resolution"] = (1e-6 / pixel_width, 1e-6 / pixel_height)
            options["resolutionunit"] = None
    options["shape"] = (*stack.shape, *options["shape"])
    options["metadata"] = metadata

    def strips() -> Iterator[bytes]:
        for band in bands:
            parts = [band[top : top + strip_rows] for top in range(0, len(band), strip_rows)]
            yield from list(map(partial(_compress, predictor=options["predictor"]), parts))

    with TiffWriter(file, bigtiff=is_large, ome=kind == "ome", imagej=kind == "imagej") as writer:
        writer.write(strips(), rowsperstrip=strip_rows, **options)


def _kind_that_holds(stack: Stack, dtype: DType, is_large: bool) -> str:
    """Returns the source's kind if it can hold the stack. With none, tifffile's description has the axes."""
    kind = stack.kind
    if not kind and any(stack.channel_names):
        kind = "ome"
    is_deep_color = stack.samples > 1 and dtype.name != "uint8"
    if kind == "imagej" and (is_large or is_deep_color or dtype.name not in _DTYPES_BY_KIND[kind]):
        kind = ""
    if not kind and stack.spacing:  # which only OME could still hold
        kind = "ome"
    if dtype.name not in _DTYPES_BY_KIND.get(kind, ()) or not set(stack.axes) <= set("TZC"):
        return ""
    return kind


def _ome_metadata(stack: Stack, tags: TiffTags) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    pixel_height, pixel_width = tags.pixel_size or (None, None)
    for axis, metres in (("Y", pixel_height), ("X", pixel_width), ("Z", stack.spacing)):
        if metres:
            metadata[f"PhysicalSize{axis}"] = round(metres * 1e6, 12)
    if stack.interval:
        metadata["TimeIncrement"] = round(stack.interval, 12)
    if any(stack.channel_names):
        metadata["Channel"] = {"Name": list(stack.channel_names)}
    metadata["UUID"] = _NO_UUID
    metadata["Creator"] = "cropctl"
    return metadata


def _imagej_metadata(stack: Stack, tags: TiffTags) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    if tags.pixel_size or stack.spacing:
        metadata["unit"] = "um"
    if stack.spacing:
        metadata["spacing"] = stack.spacing * 1e6
    if stack.interval:
        metadata["finterval"] = stack.interval
    if stack.axes == "C" and any(stack.channel_names):
        metadata["Labels"] = list(stack.channel_names)
    return metadata


# The tags and the compression of a page


def _image_options(shape: tuple[int, ...], dtype: DType, tags: TiffTags) -> dict[str, Any]:
    """Returns the arguments of `TiffWriter.write` that describe an image."""
    height, width, channels = shape
    is_rgb = channels in (3, 4)
    options: dict[str, Any] = {
        "shape": (height, width) if channels == 1 else shape,
        "dtype": dtype,
        "compression": COMPRESSION.ADOBE_DEFLATE,
        "predictor": _predictor(dtype, tags, is_rgb),
        "photometric": "rgb" if is_rgb else "minisblack",
        "extratags": _gis_tags(dtype, tags),
        "metadata": None,
        "software": False,
    }
    if tags.pixel_size:  # in pixels to the centimetre, as OpenSlide and QuPath read it
        pixel_height, pixel_width = tags.pixel_size
        options["resolution"] = (0.01 / pixel_width, 0.01 / pixel_height)
        options["resolutionunit"] = "CENTIMETER"
    if tags.channels.profile:
        options["iccprofile"] = tags.channels.profile
    if tags.palette:
        options["photometric"] = "palette"
        options["colormap"] = color_table(tags.palette).T.astype(np.uint16) * 257
    if channels > 1:
        options["planarconfig"] = "contig"
        options["extrasamples"] = _extra_samples(channels, 3 if is_rgb else 1, tags.channels)
    return options


def _extra_samples(channels: int, color_channels: int, meta: ChannelMeta) -> list[EXTRASAMPLE]:
    """Returns the kind of each channel that follows the colours."""
    kinds = [EXTRASAMPLE.UNSPECIFIED] * (channels - color_channels)
    if meta.alpha is not None and meta.alpha >= color_channels:
        alpha_kind = EXTRASAMPLE.ASSOCALPHA if meta.premultiplied else EXTRASAMPLE.UNASSALPHA
        kinds[meta.alpha - channels] = alpha_kind  # counted from the end
    return kinds


def _mask_options(shape: tuple[int, ...], kind: int = FILETYPE.UNDEFINED) -> dict[str, Any]:
    """Returns the arguments of `TiffWriter.write` for GDAL's internal mask: a page of one bit a pixel."""
    return {
        "shape": shape[:2],
        "dtype": bool,
        "subfiletype": FILETYPE.MASK | kind,
        "photometric": "mask",
        "compression": COMPRESSION.ADOBE_DEFLATE,
        "metadata": None,
        "software": False,
    }


def _gis_tags(dtype: DType, tags: TiffTags) -> list[tuple[int, str, int, Any, bool]]:
    """Returns the georeference, the NoData value and the bands, as tifffile's `extratags`."""
    values = tags.geo.to_tags() if tags.geo else {}
    if tags.nodata is not None:
        nodata = held_by(dtype, tags.nodata)
        if nodata is not None:
            values[NODATA] = repr(nodata).encode()
    gdal_metadata = to_gdal_metadata(tags.channels.bands)
    if gdal_metadata:
        values[GDAL_METADATA] = gdal_metadata
    return [(code, _TAG_TYPES.get(code, "d"), len(value), value, True) for code, value in values.items()]


def _predictor(dtype: DType, tags: TiffTags, is_rgb: bool) -> PREDICTOR:
    # ImageJ overlooks a predictor under deflate, and so would give a microscope's image wrong values.
    if not (tags.geo or (is_rgb and dtype == UINT8)):
        return PREDICTOR.NONE
    if dtype.kind == "f":
        return PREDICTOR.FLOATINGPOINT
    # Differences of indices compress no better, and older readers cannot sum 64-bit ones.
    if tags.palette or dtype.itemsize == 8:
        return PREDICTOR.NONE
    return PREDICTOR.HORIZONTAL


def _compress(segment: Array, predictor: PREDICTOR) -> bytes:
    if predictor == PREDICTOR.HORIZONTAL:
        stored = np.empty(segment.shape, segment.dtype)
        stored[:, 0] = segment[:, 0]
        np.subtract(segment[:, 1:], segment[:, :-1], out=stored[:, 1:])
    elif predictor == PREDICTOR.FLOATINGPOINT:
        stored = imagecodecs.floatpred_encode(np.ascontiguousarray(segment), axis=-2)
    else:
        stored = np.ascontiguousarray(segment)
    return deflate_rows(stored.reshape(len(stored), -1).view(np.uint8))


def _compress_bits(valid: Array) -> bytes:
    return _compress(np.packbits(valid[..., 0], axis=1), PREDICTOR.NONE)
