"""With no option, a file's axes are read as it declares them. tifffile, Pillow and NumPy are the judges."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageSequence

from tests.support.jobs import cli, load, noise, records, report, save, write_tar

APPLY = "apply", "in", "-o", "out", "--encode", "npy"
TILE = "tile", "in", "-o", "tiles", "--size", 16, "--overlap", 4


def write(path, axes, leading, kind="ome", seed=0, **metadata):
    pixels = np.random.default_rng(seed).integers(0, 256, (*leading, 20, 30), np.uint8)
    Path(path).parent.mkdir(exist_ok=True)
    options = {kind: True} if kind else {}
    metadata["axes"] = axes + "YX"
    tifffile.imwrite(path, pixels, photometric="minisblack", metadata=metadata, **options)
    return pixels


def write_pages(path, *planes):
    Path(path).parent.mkdir(exist_ok=True)
    with tifffile.TiffWriter(path) as file:
        for plane in planes:
            file.write(plane, metadata=None)


def keys(output="out"):
    return sorted(record["key"] for record in records(output))


def planes(key, folder="images"):
    return np.moveaxis(load(f"out/{folder}/{key}.npy"), 2, 0)


def read(path):
    with tifffile.TiffFile(path) as file:
        return file.series[0].axes, file.series[0].asarray()


def offered(message):
    return [flags.split() for flags in re.findall(r"--pages \w+|--set \S+=\w+", message)]


@pytest.mark.parametrize("kind", ["ome", "imagej", ""])
@pytest.mark.parametrize("axis", "ZT")
def test_every_plane_of_a_declared_stack_is_read(axis, kind):
    pixels = write("in/a.tif", axis + "C", (3, 2), kind)
    assert not report(*APPLY)["warnings"]
    assert keys() == ["a_p0000", "a_p0001", "a_p0002"]
    np.testing.assert_array_equal([planes(key) for key in keys()], pixels)


def test_a_stack_in_a_tar_is_read_whole():
    pixels = write("a.tif", "Z", (3,))
    write_tar("in/0.tar", {"a.tif": Path("a.tif").read_bytes()})
    cli(*APPLY)
    np.testing.assert_array_equal([planes(key)[0] for key in keys()], pixels)


def test_undeclared_pages_stop_and_each_way_on_works():
    write_pages("in/a.tif", *noise(5, 20, 30))
    ways = offered(cli(*APPLY, status=2).stderr)
    assert not Path("out").exists()
    shapes = {}
    for flags in ways:
        cli(*APPLY, *flags, "--overwrite")
        shapes[flags[1]] = [len(planes(key)) for key in keys()]
    assert shapes == {"samples": [1] * 5, "channels": [5], "first": [1]}
    assert "I=5" in cli("inspect", "in").stdout


def test_the_pages_that_first_leaves_out_are_counted():
    write("in/a.tif", "Z", (3,))
    assert report(*APPLY, "--pages", "first")["left_out"] == {"further pages of files": 1}


def test_pages_of_several_sizes_can_be_samples():
    pages = noise(20, 30), noise(40, 10, 0), noise(20, 30, seed=1)
    write_pages("in/a.tif", *pages)
    cli(*APPLY, *offered(cli(*APPLY, status=2).stderr)[0])
    assert keys() == ["a_s0000", "a_s0001", "a_s0002"]
    for key, page in zip(keys(), pages, strict=True):
        np.testing.assert_array_equal(load(f"out/images/{key}.npy").squeeze(), page)


def test_a_thumbnail_without_its_flag_does_not_stop():
    write_pages("in/a.tif", noise(20, 30), noise(5, 8))
    assert report(*APPLY)["left_out"] == {"further frames of files": 1}


def test_a_damaged_later_page_is_a_bad_input():
    write_pages("in/a.tif", noise(20, 30), noise(20, 30, 0))
    with tifffile.TiffFile("in/a.tif") as file:
        end = file.pages[1].offset + 9
    os.truncate("in/a.tif", end)
    (flags,) = offered(cli(*APPLY, status=1).stderr)
    cli(*APPLY, *flags, "--overwrite")
    np.testing.assert_array_equal(load("out/images/a.npy"), noise(20, 30))


@pytest.mark.parametrize("extension", ["gif", "png", "webp", "mpo"])
def test_further_frames_are_counted_or_read(extension):
    more = [Image.fromarray(noise(20, 30, seed=seed)) for seed in (1, 2)]
    save(f"in/a.{extension}", noise(20, 30), save_all=True, append_images=more)
    summary = report(*APPLY, "--strict")
    assert (keys(), summary["left_out"]) == (["a"], {"further frames of files": 1})
    assert not report(*APPLY, "--pages", "samples", "--overwrite")["left_out"]
    with Image.open(f"in/a.{extension}") as image:
        frames = [np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(image)]
    np.testing.assert_array_equal([load(f"out/images/{key}.npy") for key in keys()], frames)


def test_a_mask_is_paired_by_its_axes():
    image = write("in/a.tif", "ZT", (2, 3))
    Path("masks").mkdir()
    tifffile.imwrite("masks/a.tif", image.swapaxes(0, 1), imagej=True, metadata={"axes": "TZYX"})
    cli(*APPLY, "--masks", "masks")
    assert len(keys()) == 6
    for key in keys():
        np.testing.assert_array_equal(planes(key, "masks"), planes(key))
    cli(*TILE, "--masks", "masks")
    cli("untile", "tiles", "-o", "whole")
    np.testing.assert_equal(read("whole/masks/a.tif"), read("masks/a.tif"))


def test_a_mask_is_paired_by_its_axes_as_channels_too():
    image = write("in/a.tif", "ZT", (2, 3))
    Path("masks").mkdir()
    tifffile.imwrite("masks/a.tif", image.swapaxes(0, 1), imagej=True, metadata={"axes": "TZYX"})
    cli(*APPLY, "--masks", "masks", "--pages", "channels")
    np.testing.assert_array_equal(planes("a", "masks"), image.reshape(6, 20, 30))
    np.testing.assert_array_equal(planes("a"), image.reshape(6, 20, 30))


def test_arrays_with_their_channels_first_are_not_taken_for_copies():
    for seed in range(2):
        pixels = noise(3, 40, 50, seed=seed)
        pixels[..., :3] = noise(3, 40, 3)
        save(f"in/{seed}.npy", pixels)
    cli(*APPLY, "--duplicates", "drop")
    assert keys() == ["0", "1"]


def test_a_mask_whose_axes_have_other_lengths_is_refused():
    write("in/a.tif", "TZ", (2, 3))
    write("masks/a.tif", "TZ", (3, 2))
    assert "(T=3, Z=2)" in cli(*APPLY, "--masks", "masks", status=1).stderr


def write_positions(path, shapes):
    Path(path).parent.mkdir(exist_ok=True)
    stacks = [np.random.default_rng(n).integers(0, 256, shape, np.uint8) for n, shape in enumerate(shapes)]
    with tifffile.TiffWriter(path, ome=True) as file:
        for number, pixels in enumerate(stacks, 1):
            metadata = {"axes": "ZCYX"[-pixels.ndim :], "Channel": {"Name": [f"A{number}", f"B{number}"]}}
            metadata |= {"PhysicalSizeX": number, "PhysicalSizeY": number}
            file.write(pixels, photometric="minisblack", metadata=metadata)
    return stacks


@pytest.mark.parametrize("flags", [(), ("--pages", "samples")])
def test_each_position_is_a_source(flags):
    write_positions("in/a.tif", [(2, 20, 30), (2, 20, 30), (3, 2, 24, 18)])
    cli(*APPLY, *flags)
    assert keys() == ["a_s0000", "a_s0001", "a_s0002_p0000", "a_s0002_p0001", "a_s0002_p0002"]
    cli(*TILE, *flags)
    cli("untile", "tiles", "-o", "whole")
    for number in range(3):
        with tifffile.TiffFile(f"whole/images/a_s000{number}.tif") as file:
            np.testing.assert_array_equal(file.asarray(), tifffile.imread("in/a.tif", series=number))
            pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
        assert (pixels["Channel"][1]["Name"], pixels["PhysicalSizeX"]) == (f"B{number + 1}", number + 1)


def test_detections_are_merged_position_by_position():
    write_positions("in/a.tif", [(2, 20, 30)] * 2)
    cli(*TILE)
    Path("found").mkdir()
    for number in range(2):
        Path(f"found/a_s000{number}_y00000_x00000.txt").write_text("0 0.25 0.25 0.25 0.25 0.9\n")
    cli("untile", "tiles", "--detections", "found", "--classes", "cell", "-o", "out")
    assert len(json.loads(Path("out/annotations.json").read_text())["annotations"]) == 2


def write_channel_files(depth, seed=0):
    """One file for each of two channels, as Bio-Formats writes them. The second is big-endian."""
    Path("in").mkdir(exist_ok=True)
    runs = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="{depth}">'
        f'<UUID FileName="c{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in range(2)
    )
    for channel in range(2):
        description = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{channel}"><Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" '
            f'Type="uint16" SizeX="30" SizeY="20" SizeZ="{depth}" SizeC="2" SizeT="1">'
            '<Channel ID="Channel:0:0" SamplesPerPixel="1"/><Channel ID="Channel:0:1" SamplesPerPixel="1"/>'
            f"{runs}</Pixels></Image></OME>"
        )
        if channel or not seed:
            pixels = noise(depth, 20, 30, np.uint16, seed + channel)
            options = {"description": description, "metadata": None, "byteorder": "<>"[channel]}
            tifffile.imwrite(f"in/c{channel}.ome.tif", pixels, photometric="minisblack", **options)
    return np.stack(
        [tifffile.imread(f"in/c{c}.ome.tif", is_ome=False).reshape(-1, 20, 30) for c in (0, 1)], 1
    )


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize("by_window", [False, True])
def test_channels_in_several_files_are_one_image(depth, by_window):
    limit = ["--set", "input.max_pixels=100"] if by_window else []
    for seed in 0, 7:  # the second changes only the second file
        pixels = write_channel_files(depth, seed)
        cli(*APPLY, *limit)
        np.testing.assert_array_equal([planes(key) for key in keys()], pixels)


def test_a_missing_file_of_channels_is_named():
    write_channel_files(1)
    assert "c1.ome.tif, which is not among" in cli("apply", "in/c0.ome.tif", "-o", "one", status=1).stderr
    Path("in/c1.ome.tif").unlink()
    message = cli(*APPLY, status=1).stderr
    assert "c1.ome.tif, which is not beside it" in message
    cli(*APPLY, *offered(message)[0], "--overwrite")


def test_channels_come_back_with_their_axes_and_names():
    write("in/a.tif", "C", (3,), Channel={"Name": ["DAPI", "GFP", "RFP"]})
    write("in/b.tif", "C", (3,), "imagej", Labels=["DAPI", "GFP", "RFP"])
    cli(*TILE, "--step", "convert: {bands: [2, 1, 0]}")
    cli("untile", "tiles", "-o", "out")
    for name in "a.tif", "b.tif":
        np.testing.assert_equal(read(f"out/images/{name}"), ("CYX", read(f"in/{name}")[1][::-1]))
    with tifffile.TiffFile("out/images/a.tif") as ome, tifffile.TiffFile("out/images/b.tif") as imagej:
        names = re.findall(r'Channel [^>]*Name="(\w+)"', ome.ome_metadata)
        assert names == imagej.imagej_metadata["Labels"] == ["RFP", "GFP", "DAPI"]


def test_the_steps_in_depth_and_time_come_back():
    write("in/a.tif", "TZ", (2, 3), TimeIncrement=250, TimeIncrementUnit="ms")
    write("in/b.tif", "TZ", (2, 3), "imagej", unit="um", zunit="nm", spacing=300, finterval=2, tunit="min")
    cli(*TILE)
    cli("untile", "tiles", "-o", "out")
    with tifffile.TiffFile("out/images/a.tif") as ome, tifffile.TiffFile("out/images/b.tif") as imagej:
        pixels, metadata = (
            tifffile.xml2dict(ome.ome_metadata)["OME"]["Image"]["Pixels"],
            imagej.imagej_metadata,
        )
    assert (pixels["TimeIncrement"], pixels.get("TimeIncrementUnit", "s")) == (0.25, "s")
    assert (metadata["spacing"], metadata["unit"], metadata["finterval"]) == (pytest.approx(0.3), "um", 120)


def test_a_channel_with_a_lookup_table_keeps_its_values():
    Path("in").mkdir()
    green = np.outer([0, 257, 0], np.arange(256)).astype(np.uint16)
    tifffile.imwrite("in/a.tif", noise(20, 30, 0), imagej=True, colormap=green)
    cli(*APPLY)
    np.testing.assert_array_equal(planes("a"), [noise(20, 30, 0)])


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((40, 50, 3), 2), ((3, 40, 50), 0), ((13, 20, 24), 0), ((3, 16, 16), 0), ((2, 9, 3), 2)],
)
def test_an_arrays_short_axis_is_its_channels(shape, axis):
    pixels = save("in/a.npy", noise(*shape))
    assert not report(*APPLY)["warnings"]
    np.testing.assert_array_equal(planes("a"), np.moveaxis(pixels, axis, 0))


@pytest.mark.parametrize("shape", [(30, 40, 50), (9, 9, 103)])
def test_an_array_with_no_such_axis_stops(shape):
    pixels = save("in/a.npy", noise(*shape))
    ways = offered(cli(*APPLY, status=2).stderr)
    first, last, volume = ways
    for flags, axis in (first, 0), (last, 2):
        cli(*APPLY, *flags, "--overwrite")
        np.testing.assert_array_equal(planes("a"), np.moveaxis(pixels, axis, 0))
    cli(*APPLY, *volume, "--overwrite")
    np.testing.assert_array_equal(np.load("out/images/a.npy"), pixels[..., None])


def test_real_stacks_come_back_with_no_option(corpus):
    folder = corpus / "data/stacks"
    cli("tile", folder / "*.tif", "-o", "tiles", "--size", 160, "--strict")
    cli("untile", "tiles", "-o", "out", "--strict")
    for path in folder.glob("*.tif"):
        np.testing.assert_equal(read(f"out/images/{path.name}"), read(path))
