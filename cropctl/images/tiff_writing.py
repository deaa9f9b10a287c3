"""Writes deflated TIFF: tifffile lays out the file, and libdeflate compresses its strips or tiles."""

import io
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, BinaryIO, NamedTuple, cast

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, FILETYPE, PREDICTOR, TiffWriter

from cropctl.core.types import Array, DType, PixelSize, Shape
from cropctl.images.bands import GDAL_METADATA, ChannelMeta, to_gdal_metadata
from cropctl.images.colors import color_table
from cropctl.images.geo import KEY_TEXT, KEYS, NODATA, Geo, held_by
from cropctl.images.names import BAND_ROWS
from cropctl.images.overviews import Overviews

_STRIP_BYTES = 1 << 20
CLASSIC_BYTES = 3 << 30  # offsets have 32 bits, and deflate can make noise a little larger
# GDAL's internal mask is a second page of one bit a pixel.
_MASK_OPTIONS: dict[str, Any] = {
    "dtype": bool,
    "subfiletype": FILETYPE.MASK,
    "photometric": "mask",
    "compression": COMPRESSION.ADOBE_DEFLATE,
    "metadata": None,
    "software": False,
}


class TiffTags(NamedTuple):
    """What a TIFF holds besides its pixels."""

    palette: bytes | None
    geo: Geo | None
    nodata: float | None
    channels: ChannelMeta
    pixel_size: PixelSize | None = None


def encode(pixels: Array, tags: TiffTags, valid: Array | None) -> bytes:
    """Encodes an image that is in memory as a striped TIFF."""
    rows = max(_STRIP_BYTES // pixels[0].nbytes, 1)
    predictor = _predictor(pixels.dtype, tags.palette)
    tops = range(0, len(pixels), rows)
    file = io.BytesIO()
    with TiffWriter(file, bigtiff=pixels.nbytes > CLASSIC_BYTES) as writer:
        strips = (compressed(pixels[top : top + rows], predictor) for top in tops)
        writer.write(strips, rowsperstrip=rows, **options_for(pixels.shape, pixels.dtype, tags))
        if valid is not None:
            strips = (_compressed_bits(valid[top : top + rows]) for top in tops)
            writer.write(strips, rowsperstrip=rows, shape=pixels.shape[:2], **_MASK_OPTIONS)
    return file.getvalue()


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

    def tiles(bands: Iterable[Array], compress: Callable[[Array], bytes]) -> Iterator[bytes]:
        # tifffile hides errors that follow the last tile, so fetch the next band before yielding this one.
        held: list[bytes] = []
        for band in bands:
            yield from held
            parts = [band[:, x : x + BAND_ROWS] for x in range(0, band.shape[1], BAND_ROWS)]
            held = list(map(lambda part: compress(_whole_tile(part)), parts))
        yield from held

    def write_image(shape: Shape, bands: Iterable[Array], tags: TiffTags, kind: int) -> None:
        options = options_for(shape, dtype, tags)
        compress = partial(compressed, predictor=options["predictor"])
        writer.write(tiles(bands, compress), tile=size, subfiletype=kind, **options)

    def write_mask(shape: Shape, bands: Iterable[Array], kind: int) -> None:
        options: dict[str, Any] = _MASK_OPTIONS | {"subfiletype": FILETYPE.MASK | kind}
        writer.write(tiles(bands, _compressed_bits), tile=size, shape=shape[:2], **options)

    size, reduced = (BAND_ROWS, BAND_ROWS), shape if with_overviews else (1, 1, 1)
    with (
        TiffWriter(file, bigtiff=True) as writer,
        Overviews(reduced, dtype) as overviews,
        Overviews((*reduced[:2], 1), np.dtype(np.uint8)) as of_mask,
    ):
        write_image(shape, overviews.watching(bands), tags, 0)
        if valid is not None:
            write_mask(shape, of_mask.watching(valid), 0)
        for level in overviews.levels():
            write_image(*level, tags._replace(geo=None, pixel_size=None), FILETYPE.REDUCEDIMAGE)
        for level in () if valid is None else of_mask.levels():
            write_mask(*level, FILETYPE.REDUCEDIMAGE)


def _whole_tile(part: Array) -> Array:
    """Pads a tile at the image's edge, because TIFF stores all tiles at full size."""
    height, width, _ = part.shape
    if (height, width) == (BAND_ROWS, BAND_ROWS):
        return part
    return np.pad(part, ((0, BAND_ROWS - height), (0, BAND_ROWS - width), (0, 0)))


def _compressed_bits(valid: Array) -> bytes:
    return compressed(np.packbits(valid[..., 0], axis=1), PREDICTOR.NONE)


def _predictor(dtype: DType, palette: bytes | None) -> PREDICTOR:
    if dtype.kind == "f":
        return PREDICTOR.FLOATINGPOINT
    # Differences of indices compress no better, and older readers cannot sum 64-bit ones.
    return PREDICTOR.NONE if palette or dtype.itemsize == 8 else PREDICTOR.HORIZONTAL


def compressed(segment: Array, predictor: PREDICTOR) -> bytes:
    if predictor == PREDICTOR.HORIZONTAL:
        stored = np.empty(segment.shape, segment.dtype)
        stored[:, 0] = segment[:, 0]
        np.subtract(segment[:, 1:], segment[:, :-1], out=stored[:, 1:])
    else:
        stored = np.ascontiguousarray(segment)
        if predictor == PREDICTOR.FLOATINGPOINT:
            stored = imagecodecs.floatpred_encode(stored, axis=-2)
    return bytes(imagecodecs.deflate_encode(cast(bytes, stored.reshape(-1).view(np.uint8)), level=1))


def options_for(shape: tuple[int, ...], dtype: DType, tags: TiffTags) -> dict[str, Any]:
    """Returns the arguments of `TiffWriter.write` that describe the image."""
    height, width, channels = shape
    palette, (alpha, premultiplied, _, profile) = tags.palette, tags.channels
    options: dict[str, Any] = {
        "shape": (height, width) if channels == 1 else shape,
        "dtype": dtype,
        "compression": COMPRESSION.ADOBE_DEFLATE,
        "predictor": _predictor(dtype, palette),
        "photometric": "rgb" if channels in (3, 4) else "minisblack",
        "extratags": _gis_tags(dtype, tags),
        "metadata": None,
        "software": False,
    }
    if tags.pixel_size:  # in pixels to the centimetre, as OpenSlide and QuPath read it
        y, x = tags.pixel_size
        options |= {"resolution": (0.01 / x, 0.01 / y), "resolutionunit": "CENTIMETER"}
    if profile:
        options["iccprofile"] = profile
    if palette:
        options |= {"photometric": "palette", "colormap": color_table(palette).T.astype(np.uint16) * 257}
    if channels > 1:
        extra = [EXTRASAMPLE.UNSPECIFIED] * (channels - (3 if channels in (3, 4) else 1))
        if alpha is not None and alpha >= channels - len(extra):
            extra[alpha - channels] = EXTRASAMPLE.ASSOCALPHA if premultiplied else EXTRASAMPLE.UNASSALPHA
        options |= {"planarconfig": "contig", "extrasamples": extra}
    return options


def _gis_tags(dtype: DType, tags: TiffTags) -> list[tuple[int, str, int, Any, bool]]:
    values = tags.geo.to_tags() if tags.geo else {}
    if tags.nodata is not None and (held := held_by(dtype, tags.nodata)) is not None:
        values[NODATA] = repr(held).encode()
    if described := to_gdal_metadata(tags.channels.bands):
        values[GDAL_METADATA] = described
    kinds = {KEYS: "H", KEY_TEXT: "s", NODATA: "s", GDAL_METADATA: "s"}
    return [(code, kinds.get(code, "d"), len(value), value, True) for code, value in values.items()]
