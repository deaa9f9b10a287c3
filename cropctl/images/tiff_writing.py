"""Writes deflated TIFF: tifffile lays out the file, and libdeflate compresses its strips or tiles."""

import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, cast

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PREDICTOR, TiffWriter

from cropctl.core.types import Array, DType
from cropctl.images.colors import color_table
from cropctl.images.geo import KEY_TEXT, KEYS, NODATA, Geo, held_by
from cropctl.images.names import BAND_ROWS

_STRIP_BYTES = 1 << 20
_CLASSIC_BYTES = 3 << 30  # offsets have 32 bits, and deflate can make noise a little larger


def encode(pixels: Array, palette: bytes | None, geo: Geo | None, nodata: float | None) -> bytes:
    """Encodes an image that is in memory as a striped TIFF."""
    rows = max(_STRIP_BYTES // pixels[0].nbytes, 1)
    predictor = _predictor(pixels.dtype, palette)
    strips = (_compressed(pixels[top : top + rows], predictor) for top in range(0, len(pixels), rows))
    file = io.BytesIO()
    with TiffWriter(file, bigtiff=pixels.nbytes > _CLASSIC_BYTES) as writer:
        writer.write(strips, rowsperstrip=rows, **_options(pixels.shape, pixels.dtype, palette, geo, nodata))
    return file.getvalue()


def write_bands(
    file: BinaryIO,
    shape: tuple[int, ...],
    dtype: DType,
    bands: Iterable[Array],
    palette: bytes | None,
    geo: Geo | None,
    nodata: float | None,
    map: Callable[..., Iterable[bytes]],
) -> None:
    """Writes a tiled BigTIFF from bands of `BAND_ROWS` rows. `map` compresses the tiles of one band."""
    predictor = _predictor(dtype, palette)

    def compressed(tile: Array) -> bytes:
        height, width, _ = tile.shape
        if (height, width) != (BAND_ROWS, BAND_ROWS):  # tiles at the edges are stored whole
            tile = np.pad(tile, ((0, BAND_ROWS - height), (0, BAND_ROWS - width), (0, 0)))
        return _compressed(tile, predictor)

    def tiles() -> Iterator[bytes]:
        # tifffile hides errors that follow the last tile, so fetch the next band before yielding this one.
        held: list[bytes] = []
        for band in bands:
            yield from held
            held = list(map(compressed, [band[:, x : x + BAND_ROWS] for x in range(0, shape[1], BAND_ROWS)]))
        yield from held

    with TiffWriter(file, bigtiff=True) as writer:
        writer.write(tiles(), tile=(BAND_ROWS, BAND_ROWS), **_options(shape, dtype, palette, geo, nodata))


def _predictor(dtype: DType, palette: bytes | None) -> PREDICTOR:
    if dtype.kind == "f":
        return PREDICTOR.FLOATINGPOINT
    # Differences of indices compress no better, and older readers cannot sum 64-bit ones.
    return PREDICTOR.NONE if palette or dtype.itemsize == 8 else PREDICTOR.HORIZONTAL


def _compressed(segment: Array, predictor: PREDICTOR) -> bytes:
    if predictor == PREDICTOR.HORIZONTAL:
        stored = np.empty(segment.shape, segment.dtype)
        stored[:, 0] = segment[:, 0]
        np.subtract(segment[:, 1:], segment[:, :-1], out=stored[:, 1:])
    else:
        stored = np.ascontiguousarray(segment)
        if predictor == PREDICTOR.FLOATINGPOINT:
            stored = imagecodecs.floatpred_encode(stored, axis=-2)
    return bytes(imagecodecs.deflate_encode(cast(bytes, stored.reshape(-1).view(np.uint8)), level=1))


def _options(
    shape: tuple[int, ...], dtype: DType, palette: bytes | None, geo: Geo | None, nodata: float | None
) -> dict[str, Any]:
    """Returns the arguments of `TiffWriter.write` that describe the image."""
    height, width, channels = shape
    options: dict[str, Any] = {
        "shape": (height, width) if channels == 1 else shape,
        "dtype": dtype,
        "compression": COMPRESSION.ADOBE_DEFLATE,
        "predictor": _predictor(dtype, palette),
        "photometric": "rgb" if channels in (3, 4) else "minisblack",
        "extratags": _gis_tags(dtype, geo, nodata),
        "metadata": None,
        "software": False,
    }
    if palette:
        options |= {"photometric": "palette", "colormap": color_table(palette).T.astype(np.uint16) * 257}
    if channels > 1:
        extra = [EXTRASAMPLE.UNSPECIFIED] * (channels - (3 if channels in (3, 4) else 1))
        # On a map a fourth channel is often infrared, and calling it alpha would hide the ground.
        last_is_alpha = channels in (2, 4) if geo is None else geo.alpha_channel == channels - 1
        if extra and last_is_alpha and dtype.kind == "u":
            extra[-1] = EXTRASAMPLE.UNASSALPHA
        options |= {"planarconfig": "contig", "extrasamples": extra}
    return options


def _gis_tags(dtype: DType, geo: Geo | None, nodata: float | None) -> list[tuple[int, str, int, Any, bool]]:
    values = geo.to_tags() if geo else {}
    if nodata is not None and (held := held_by(dtype, nodata)) is not None:
        values[NODATA] = repr(held).encode()
    kinds = {KEYS: "H", KEY_TEXT: "s", NODATA: "s"}
    return [(code, kinds.get(code, "d"), len(value), value, True) for code, value in values.items()]
