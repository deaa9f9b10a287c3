"""Writes PNG: the row filter kernel, then ISA-L."""

from isal import isal_zlib

from cropctl.images.png_chunks import GRAY, GRAY_ALPHA, IHDR, PALETTE, RGB, RGBA, Chunk, assemble
from cropctl.kernels.png import PAETH, filter_rows
from cropctl.raster import Array

_COLOR_TYPES = {1: GRAY, 2: GRAY_ALPHA, 3: RGB, 4: RGBA}
_CHUNK_BYTES = 1 << 22  # libpng and others refuse very long chunks


def encode(pixels: Array, palette: bytes | None) -> bytes:
    height, width, channels = pixels.shape
    color = PALETTE if palette else _COLOR_TYPES[channels]
    chunks: list[Chunk] = [(b"IHDR", IHDR.pack(width, height, 8 * pixels.itemsize, color, 0, 0, 0))]
    if palette:  # a fill may lie past the palette's end, which strict readers refuse
        chunks.append((b"PLTE", palette.ljust(3 * (int(pixels.max()) + 1), b"\0")))
    stream = memoryview(_compressed_rows(pixels.astype(">u2", order="C") if pixels.itemsize == 2 else pixels))
    chunks += [
        (b"IDAT", stream[start : start + _CHUNK_BYTES]) for start in range(0, len(stream), _CHUNK_BYTES)
    ]
    return assemble(chunks)


def _compressed_rows(pixels: Array) -> bytes:
    return isal_zlib.compress(filter_rows(pixels, PAETH).data, 2)
