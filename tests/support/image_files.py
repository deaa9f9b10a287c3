"""Generated images, and writers that are independent of cropctl."""

import hashlib
import io
import json
import struct
import zlib

import numpy as np
import rasterio
import tifffile
from PIL import Image

from cropctl.images.reading import ImageFile

GROUND = rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)
COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}


def noise(shape, dtype=np.uint8, seed=0):
    """Random bits, so floats include infinities and NaNs."""
    dtype = np.dtype(dtype)
    rng = np.random.default_rng(seed)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    return np.frombuffer(rng.bytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape).copy()


def photo(height=48, width=64, channels=3):
    """Smooth shades with a little grain."""
    y, x, c = np.ogrid[:height, :width, :channels]
    shades = 120 + 60 * np.sin(y / 9 + c) + 50 * np.cos(x / 13 - 2 * c)
    return (shades + np.random.default_rng(0).normal(0, 1.5, shades.shape)).astype(np.uint8)


def by_pillow(image, format, **options):
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def by_tifffile(pixels, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, **options)
    return file.getvalue()


def by_rasterio(pixels, valid=None, driver="GTiff", **options):
    """A GeoTIFF that GDAL writes. `valid` becomes its internal mask."""
    height, width, count = pixels.shape
    options = {"crs": "EPSG:32633", "transform": GROUND, **options}
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.MemoryFile() as file:
        with file.open(driver, width, height, count, dtype=pixels.dtype, **options) as out:
            out.write(np.moveaxis(pixels, 2, 0))
            if valid is not None:
                out.write_mask(valid)
        return file.read()


def by_numpy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def png_file(shape, bits, stream, color=None, interlace=0, **before):
    height, width, channels = shape
    description = struct.pack(
        ">IIBBBBB", width, height, bits, color or COLOR_TYPES[channels], 0, 0, interlace
    )
    chunks = [
        ("IHDR", description),
        *before.items(),
        ("IDAT", stream[:5]),
        ("IDAT", stream[5:]),
        ("IEND", b""),
    ]
    named = [name.encode() + body for name, body in chunks]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in named
    )


def claiming(format, side):
    """A small file whose header has been changed to say that it is `side` pixels square."""
    if format == "TIFF":
        return by_tifffile(
            iter([zlib.compress(bytes(99))]),
            shape=(side, side),
            dtype="u1",
            rowsperstrip=side,
            compression="zlib",
        )
    if format == "PPM":
        return b"P6 %d %d 255\n" % (side, side) + bytes(99)
    data = by_pillow(photo(17, 19), format.removesuffix(" progressive"), progressive="progressive" in format)
    code = {"PNG": ">II", "BMP": "<II", "GIF": "<HH"}.get(format, ">HH")
    old = struct.pack(code, *((17, 19) if "JPEG" in format else (19, 17)))
    data = data.replace(old, struct.pack(code, side, side), 2 if format == "GIF" else 1)
    return data[:29] + zlib.crc32(data[12:29]).to_bytes(4) + data[33:] if format == "PNG" else data


def pillow_pixels(data, mode=None):
    image = Image.open(io.BytesIO(data))
    return np.atleast_3d(np.asarray(image.convert(mode) if mode else image))


def read_header(file, **options):
    return ImageFile(file, **options).header


def decode(data, *, max_pixels=2**30, shrink=1, **options):
    file = ImageFile(data, **options)
    file.check_size(max_pixels)
    return file.header, file.pixels(shrink)


def read(data, **options):
    """`decode`, checking on the way that `read_header` agrees with it."""
    header, pixels = decode(data, **options)
    assert comparable(read_header(io.BytesIO(data), **options)) == comparable(header)
    assert (pixels.shape, pixels.dtype) == (header.info.shape, header.info.dtype)
    return header, pixels


def comparable(header):
    return header.with_info(nodata=repr(header.info.nodata))  # NaN differs from itself


def same_bits(a, b):
    return (a.shape, a.dtype, a.tobytes()) == (b.shape, b.dtype, b.tobytes())


def upright(pixels, orientation):
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::down, ::across]


def expectations(corpus):
    """What independent decoders agreed on for each real file, by its path under data/formats."""
    entries = json.loads((corpus / "data/formats/expected.json").read_text())
    assert len(entries) >= 275
    return entries


def digest(pixels):
    return hashlib.sha256(pixels.astype(pixels.dtype.newbyteorder("<")).tobytes()).hexdigest()


def assert_as_expected(pixels, expected, name):
    """Checks upright pixels against one entry of `expectations`."""
    assert list(pixels.shape[: len(expected["shape"])]) == expected["shape"], name
    assert pixels.dtype == expected.get("dtype", pixels.dtype), name
    if "sha256" in expected:
        assert digest(pixels) == expected["sha256"], name
    if "channel_means" in expected:
        means = pixels.mean(axis=0).mean(axis=0)
        np.testing.assert_allclose(means, expected["channel_means"], atol=0.1, err_msg=name)
