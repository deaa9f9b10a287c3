"""TIFF files with several pages: channels, stacks, thumbnails, masks and slides."""

import io

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from cropctl.errors import InputError
from cropctl.images.reading import open_raster
from cropctl.images.tiff.pages import list_series
from tests.support.image_files import (
    by_pillow,
    by_rasterio,
    by_tifffile,
    decode,
    noise,
    photo,
    read,
    same_bits,
)
from tests.support.jobs import ON_WINDOWS

PLANES = noise((3, 20, 30), np.uint16)


def pages(*images):
    """Each image is its pixels and its options."""
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        for pixels, options in images:
            writer.write(pixels, metadata=None, **options)
    return file.getvalue()


def stack(pixels, axes, **options):
    return by_tifffile(pixels, photometric="minisblack", metadata={"axes": axes}, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"ome": True},
        {"ome": True, "tile": (16, 16), "compression": "zlib"},
        {"imagej": True},
        {"imagej": True, "truncate": True},
        {"truncate": True},
        {},
    ],
    ids=str,
)
def test_declared_channels_are_all_read(options):
    data = stack(PLANES, "CYX", **options)
    header, pixels = read(data)
    assert same_bits(pixels, np.moveaxis(PLANES, 0, 2)) and not header.unread
    raster = open_raster(lambda: io.BytesIO(data), cache_bytes=0)
    assert same_bits(raster.read(slice(3, 19), slice(9, 25)), pixels[3:19, 9:25])
    for cut in len(data) // 2, len(data) * 4 // 5:
        with pytest.raises(InputError, match="truncated TIFF"):
            decode(data[:cut])


@pytest.mark.parametrize(("axes", "kind"), [("ZCYX", "imagej"), ("ZCYX", "ome"), ("CTYX", "ome")])
def test_of_a_hyperstack_the_first_plane_has_all_channels(axes, kind):
    planes = noise((2, 5, 20, 30))
    header, pixels = read(stack(planes, axes, **{kind: True}))
    assert same_bits(pixels, np.moveaxis(planes[0] if axes[1] == "C" else planes[:, 0], 0, 2))
    assert header.unread == "pages"


def test_ome_channels_keep_their_names():
    metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", "CD8", "PanCK"]}}
    header, _ = read(by_tifffile(PLANES, ome=True, photometric="minisblack", metadata=metadata))
    assert [band.name for band in header.info.channels.bands] == ["DAPI", "CD8", "PanCK"]


@pytest.mark.parametrize(("width", "expected"), [("2.0", (1e-6, 2e-6)), ("-20", None), ("inf", None)])
def test_an_ome_image_has_the_same_pixel_size_as_a_file_and_as_a_series(width, expected):
    metadata = {"axes": "YX", "PhysicalSizeY": 1.0, "PhysicalSizeX": 2.0}
    data = by_tifffile(PLANES[0], ome=True, metadata=metadata)
    data = data.replace(b'PhysicalSizeX="2.0"', f'PhysicalSizeX="{width}"'.encode())
    (series,) = list_series(io.BytesIO(data))
    assert read(data)[0].info.pixel_size == series.pixel_size == expected


def test_a_second_ome_image_is_noticed():
    file = io.BytesIO()
    with tifffile.TiffWriter(file, ome=True) as writer:
        for _ in range(2):
            writer.write(PLANES, photometric="minisblack", metadata={"axes": "CYX"})
    header, _ = read(file.getvalue())
    assert (header.info.shape[2], header.unread) == (3, "series")


@pytest.mark.parametrize(
    "data",
    [
        pages(*[(plane, {}) for plane in PLANES]),
        by_tifffile(PLANES, photometric="minisblack"),
        stack(PLANES, "ZYX", imagej=True),
        stack(PLANES, "ZYX", imagej=True, truncate=True),
        stack(PLANES, "TYX", ome=True),
    ],
    ids=["plain", "shaped", "imagej", "imagej with one page", "ome"],
)
def test_other_pages_are_noticed_or_stacked(data):
    header, pixels = read(data)
    assert same_bits(pixels[..., 0], PLANES[0]) and header.unread == "pages"
    header, pixels = read(data, stack_pages=True)
    assert same_bits(pixels, np.moveaxis(PLANES, 0, 2)) and not header.unread


def test_pages_of_other_sizes_are_not_stacked():
    header, _ = read(pages((PLANES[0], {}), (PLANES[1, :18, :15], {})), stack_pages=True)
    assert (header.info.shape, header.unread) == ((20, 30, 1), "odd pages")


@pytest.mark.parametrize("nested", [False, True])
def test_a_thumbnail_that_comes_first_is_passed_over(nested):
    image = photo()
    data = pages((image[::4, ::4], {"subfiletype": 1, "subifds": int(nested)}), (image, {}))
    header, pixels = read(data)
    assert same_bits(pixels, image) and not header.unread
    with pytest.raises(InputError, match="TIFF"):
        decode(data[:1000])


def test_a_thumbnail_is_passed_over_where_libtiff_reads():
    stored = np.asarray(Image.fromarray(photo()).convert("YCbCr"))
    data = pages(
        (photo()[::4, ::4], {"subfiletype": 1}), (stored, {"photometric": "ycbcr", "subsampling": (1, 1)})
    )
    np.testing.assert_allclose(read(data)[1], photo().astype(int), atol=3)


def test_overviews_and_their_masks_are_no_extra_pages():
    valid = noise((600, 700), bool)
    data = by_rasterio(photo(600, 700), valid, "COG", blocksize=256, compress="deflate")
    assert len(tifffile.TiffFile(io.BytesIO(data)).pages) >= 4
    assert not read(data)[0].unread
    assert np.array_equal(read(data, validity=True)[1][..., 0] == 255, valid)


def test_a_later_page_that_is_cut_off_is_noticed():
    data = pages((PLANES[0], {}), (PLANES[1, ::2, ::2], {"subfiletype": 1}))
    header, pixels = read(data[: tifffile.TiffFile(io.BytesIO(data)).pages[1].offset + 9])
    assert same_bits(pixels[..., 0], PLANES[0]) and header.unread == "damaged page"


def slide(compression, description):
    """A tiled image whose JPEG 2000 tiles hold `photo` as YCbCr under 33003, and as RGB otherwise."""
    image = Image.fromarray(photo(128, 192))
    stored = np.asarray(image.convert("YCbCr") if compression == 33003 else image)
    tiles = (
        imagecodecs.jpeg2k_encode(
            stored[y : y + 64, x : x + 64], codecformat="j2k", mct=False, reversible=True
        )
        for y in (0, 64)
        for x in (0, 64, 128)
    )
    options = {"shape": stored.shape, "dtype": "u1", "tile": (64, 64), "photometric": "rgb"}
    return pages((tiles, {"compression": compression, "description": description, **options})), stored


def by_openslide(path, size):
    with openslide.OpenSlide(path) as opened:
        return np.asarray(opened.read_region((0, 0), 0, size))[..., :3]


@pytest.mark.parametrize("compression", [33003, 33005])
def test_an_aperio_slide_has_openslides_colours(compression, tmp_path):
    data, _ = slide(compression, "Aperio Image Library v11.2.1\r\n192x128 (64x64) J2K/YUV16 Q=70|MPP = 0.5")
    (tmp_path / "a.svs").write_bytes(data)
    np.testing.assert_allclose(
        read(data)[1], by_openslide(tmp_path / "a.svs", (192, 128)).astype(int), atol=1
    )


def test_33003_from_another_program_is_left_as_stored():
    data, stored = slide(33003, "Bio-Formats")
    assert same_bits(read(data)[1], stored)


@pytest.mark.slow
def test_real_slides_equal_openslides_reading(corpus):
    paths = sorted((corpus / "data/slides").glob("*.svs"))
    assert paths
    for path in paths:
        raster = open_raster(lambda path=path: path.open("rb"), cache_bytes=1 << 20)
        ours, theirs = raster.read(slice(0, 900), slice(0, 1200)), by_openslide(path, (1200, 900))
        np.testing.assert_allclose(
            ours, theirs, atol=int(ON_WINDOWS), strict=True
        )  # builds there round apart
        raster.close()


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_one_plane_with_its_stacks_description_is_one_image(kind):
    description = tifffile.TiffFile(io.BytesIO(stack(PLANES, "CYX", **{kind: True}))).pages.first.description
    header, pixels = read(by_pillow(PLANES[0], "TIFF", description=description))
    assert same_bits(pixels[..., 0], PLANES[0]) and not header.unread
