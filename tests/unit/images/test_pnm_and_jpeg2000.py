import imagecodecs
import numpy as np
import pytest
import rasterio
from PIL import Image

from cropctl.errors import InputError, MachineError
from tests.support.image_files import (
    GROUND,
    by_pillow,
    by_rasterio,
    decode,
    noise,
    photo,
    pillow_pixels,
    read,
    same_bits,
)


@pytest.mark.parametrize(
    "pixels", [noise((9, 11), bool), noise((9, 11)), noise((9, 11, 3))], ids=["pbm", "pgm", "ppm"]
)
def test_pnm_equals_pillow(pixels):
    data = by_pillow(pixels, "PPM")
    assert same_bits(read(data)[1], pillow_pixels(data, "L" if pixels.ndim == 2 else "RGB"))
    assert same_bits(read(data, as_mask=True)[1], np.atleast_3d(pixels).astype(np.uint8))
    assert read(data + data)[0].unread == "frames"


@pytest.mark.parametrize(
    "data",
    [
        b"P1\n# made by hand\n3 2\n010\n1 1 0",
        b"P2 3 2 # sides\n15\n0 1 2 # a row\n7 14 15\n",
        b"P3\n1 2\n255\n1 2 3 4 5 6\n",
    ],
)
def test_pnm_as_text_equals_pillow(data):
    assert same_bits(read(data)[1], pillow_pixels(data, "RGB" if data.startswith(b"P3") else "L"))
    with pytest.raises(InputError, match="truncated PNM"):
        decode(data[:-4])


def test_pnm_keeps_sixteen_bits_and_a_masks_ids():
    pixels = noise((9, 11, 3), np.uint16)
    assert same_bits(read(b"P6 11 9 65535\n" + pixels.astype(">u2").tobytes())[1], pixels)
    assert read(b"P5 3 1 20\n\x00\x07\x14", as_mask=True)[1].ravel().tolist() == [0, 7, 20]
    with pytest.raises(InputError, match="holds 21"):
        decode(b"P5 3 1 20\n\x00\x07\x15")


@pytest.mark.parametrize("container", ["jp2", "j2k"])
@pytest.mark.parametrize(("dtype", "channels"), [("u1", 1), ("u1", 3), ("u2", 3), ("i2", 1), ("u2", 6)])
def test_jpeg_2000_keeps_depth_and_channels(dtype, channels, container):
    pixels = (photo(channels=channels).astype(int) * (1 if dtype == "u1" else 100)).astype(dtype)
    data = imagecodecs.jpeg2k_encode(pixels, codecformat=container, reversible=True, planar=False)
    assert same_bits(read(data)[1], pixels)


@pytest.mark.parametrize("mode", ["YCbCr", "CMYK"])
def test_jpeg_2000_colours_become_rgb(mode):
    data = by_pillow(Image.fromarray(photo()).convert(mode), "JPEG2000")
    np.testing.assert_allclose(read(data)[1], photo().astype(int), atol=3)


def test_a_jpeg_2000_palette_gives_colours_or_indices():
    indices, colors = noise((40, 50, 1)) % 4, noise((4, 3), seed=1)
    with rasterio.MemoryFile() as file:
        with file.open(
            "JP2OpenJPEG",
            50,
            40,
            1,
            dtype="uint8",
            transform=GROUND,
            codec="JP2",
            reversible="yes",
            quality=100,
        ) as out:
            out.write(indices[..., 0], 1)
            out.write_colormap(1, {index: (*color, 255) for index, color in enumerate(colors.tolist())})
        data = file.read()
    assert same_bits(read(data)[1], colors[indices[..., 0]])
    header, mask = read(data, as_mask=True)
    assert same_bits(mask, indices) and header.info.palette == colors.tobytes()


def test_a_sound_jpeg_2000_is_not_blamed_when_memory_runs_out(monkeypatch):
    def fail(*_, **__):
        raise imagecodecs.Jpeg2kError("opj_decode or opj_end_decompress failed")

    data = imagecodecs.jpeg2k_encode(photo())
    monkeypatch.setattr(imagecodecs, "jpeg2k_decode", fail)
    with pytest.raises(InputError, match="corrupt"):
        read(data)
    monkeypatch.setattr("cropctl.images.jpeg2000._DECODER_BYTES_PER_SAMPLE", 1 << 45)  # no machine has it
    with pytest.raises(MachineError, match="ran out of memory"):
        read(data)


def test_a_jpeg_2000_georeference_is_read():
    header, _ = read(by_rasterio(photo(), driver="JP2OpenJPEG", codec="JP2"))
    assert header.info.geo == read(by_rasterio(photo()))[0].info.geo


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_real_jpeg_2000_equals_gdals_reading(corpus):
    for name in "bogota.jp2", "goodstuff.j2k":
        path = corpus / "data/maps" / name
        with rasterio.open(path) as gdal:
            assert same_bits(read(path.read_bytes())[1], np.moveaxis(gdal.read(), 0, 2))
