"""`tile` and `untile` give a volume back as NiBabel, tifffile and NumPy read it."""

import gzip
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile

import cropctl
from tests.support.jobs import ROOT, cli, report, tree
from tests.support.random_arrays import assert_same
from tests.support.volumes import AFFINE, affine_of, load_nifti, organs, regions, save_nifti, scan

NIFTI_FILES = [
    "anatomical.nii",  # big-endian
    "functional.nii",  # scaled, with a fourth axis
    "example4d.nii.gz",  # oblique, with extensions
    "example_ct_sm.nii.gz",
    "example_mr_sm.nii.gz",
    "example_seg_fast.nii.gz",
    "example_seg_mr.nii.gz",
]
STACKS = ["mini-t1-head.tif", "multi-channel-z-series.ome.tif", "stardist/img3d.tif", "z-series.ome.tif"]


def assert_same_nifti(path, original):
    result = nibabel.load(path)
    source = nibabel.load(original)
    assert type(result) is type(source)
    assert result.dataobj.get_unscaled().tobytes() == source.dataobj.get_unscaled().tobytes()
    assert (result.dataobj.slope, result.dataobj.inter) == (source.dataobj.slope, source.dataobj.inter)
    assert (result.shape, result.get_data_dtype()) == (source.shape, source.get_data_dtype())
    assert np.array_equal(result.affine, source.affine)
    for form in ("get_qform", "get_sform"):
        np.testing.assert_equal(getattr(result, form)(coded=True), getattr(source, form)(coded=True))
    assert result.header.get_zooms() == source.header.get_zooms()
    assert result.header.get_xyzt_units() == source.header.get_xyzt_units()


def there_and_back(source, *flags):
    cli("tile", source, "-o", "patches", *flags)
    cli("untile", "patches", "-o", "back")


@pytest.mark.parametrize("cut", ["--size=48x40x12 --overlap=25%", "--block=2x2x2", "--size=64"])
@pytest.mark.parametrize("name", NIFTI_FILES)
def test_real_nifti_files(corpus, name, cut):
    source = corpus / "data/volumes" / name
    there_and_back(source, *cut.split())
    assert_same_nifti(f"back/images/{name}", source)


@pytest.mark.parametrize("name", STACKS)
def test_real_stacks(corpus, name):
    source = corpus / "data/stacks" / name
    there_and_back(source, "--size=128x128x2", "--overlap=1")
    assert next(Path("patches/images").iterdir()).name.endswith(".npy")
    with tifffile.TiffFile(source) as before, tifffile.TiffFile(f"back/images/{source.name}") as after:
        assert_same(after.asarray(), before.asarray())
        assert after.series[0].axes == before.series[0].axes


def test_patches_are_parts_of_the_volume_and_of_its_mask():
    voxels = save_nifti("ct/a.nii.gz", scan())
    mask = save_nifti("seg/a.nii.gz", organs())
    there_and_back("ct", "--masks=seg", "--size=12x8x4", "--overlap=25%")
    expected = regions(voxels.shape, (4, 8, 12), (1, 2, 3))
    assert sorted(tree("patches/images")) == [f"a{suffix}.npy" for suffix in expected]
    for suffix, region in expected.items():
        assert_same(np.load(f"patches/images/a{suffix}.npy"), voxels[region][..., None])
        assert_same(np.load(f"patches/masks/a{suffix}.npy"), mask[region][..., None])
    assert_same_nifti("back/images/a.nii.gz", "ct/a.nii.gz")
    assert_same_nifti("back/masks/a.nii.gz", "seg/a.nii.gz")
    assert report("verify", "patches")["ok"] and report("verify", "back")["ok"]
    assert report("untile", "patches", "-o", "back")["up_to_date"]


@pytest.mark.parametrize(
    "flags",
    ["--format=webdataset", "--format=npy", "--format=tfrecord", "--set=output.layout=chw", "--encode=tiff"],
)
def test_every_way_to_store_patches(flags):
    save_nifti("ct/a.nii", scan((10, 14, 18, 2)))
    save_nifti("seg/a.nii", organs())
    there_and_back("ct", "--masks=seg", "--size=12x8x4", "--shard-size=5", flags)
    assert_same_nifti("back/images/a.nii", "ct/a.nii")
    assert_same_nifti("back/masks/a.nii", "seg/a.nii")


def test_datasets_loads_patches_from_tars(load_dataset):
    voxels = save_nifti("a.nii", scan((4, 8, 12)))
    cli("tile", "a.nii", "-o", "patches", "--size=12x8x4", "--format=webdataset")
    assert load_dataset("patches")["train"][0]["npy"] == voxels[..., None].tolist()


def test_channels_first():
    voxels = save_nifti("a.nii", scan((4, 8, 12, 2)))
    cli("tile", "a.nii", "-o", "patches", "--size=12x8x4", "--set=output.layout=chw")
    assert_same(np.load("patches/images/a_z00000_y00000_x00000.npy"), np.moveaxis(voxels, -1, 0))


def test_nifti_2():
    save_nifti("a.nii.gz", scan().astype("f8"), kind=nibabel.Nifti2Image)
    there_and_back("a.nii.gz", "--size=8x8x8")
    assert_same_nifti("back/images/a.nii.gz", "a.nii.gz")


@pytest.mark.parametrize("size", ["8x8x4", "8"])
@pytest.mark.parametrize(
    ("layout", "shape", "order"),
    [("dhw", (10, 14, 18), "C"), ("dhwc", (10, 14, 18, 3), "C"), ("cdhw", (3, 10, 14, 18), "F")],
)
def test_arrays(layout, shape, order, size):
    np.save("a.npy", voxels := np.asarray(scan(shape), order=order))
    there_and_back("a.npy", "--size", size, f"--set=input.layout={layout}")
    assert_same(np.load("back/images/a.npy"), voxels)


def test_a_stack_keeps_its_axes_and_spacing():
    cells = scan((6, 2, 20, 24)).view(np.uint16)
    metadata = {"axes": "ZCYX", "spacing": 2.5, "unit": "um"}
    tifffile.imwrite("a.tif", cells, imagej=True, resolution=(2, 2), metadata=metadata)
    there_and_back("a.tif", "--size=16x16x4")
    assert_same(np.load("patches/images/a_z00002_y00004_x00008.npy"), np.moveaxis(cells, 1, -1)[2:, 4:, 8:])
    with tifffile.TiffFile("back/images/a.tif") as file:
        assert_same(file.asarray(), cells)
        assert file.imagej_metadata["spacing"] == pytest.approx(2.5)


@pytest.mark.parametrize("name", ["a.nii", "a.npy", "a.tif"])
def test_a_volume_that_is_read_by_window(name):
    voxels = scan((20, 30, 40))
    save = {"a.nii": save_nifti, "a.npy": np.save, "a.tif": tifffile.imwrite}[name]
    load = {"a.nii": load_nifti, "a.npy": np.load, "a.tif": tifffile.imread}[name]
    save(name, voxels)
    settings = ["--set=input.max_pixels=5000", "--set=input.layout=dhw"]
    there_and_back(name, "--size=16x16x8", "--overlap=3", *settings)
    assert_same(load(f"back/images/{name}"), voxels)


def test_a_block_equals_the_array_function():
    voxels = save_nifti("a.nii.gz", scan())
    cli("tile", "a.nii.gz", "--block=2x2x2", "-o", "phases")
    phases = np.stack([np.load(f"phases/images/a_b{number}.npy") for number in range(8)])
    assert_same(phases, cropctl.space_to_batch(voxels[None, ..., None], [2, 2, 2]))


def test_padding_is_the_lowest_value_after_any_steps():
    save_nifti("ct/a.nii.gz", scan())
    save_nifti("seg/a.nii.gz", organs())
    name = "a_z00000_y00000_x00000.npy"
    cli("tile", "ct", "--masks=seg", "-o", "plain", "--size=32x32x32")
    assert np.unique(np.load(f"plain/images/{name}")[10:]).tolist() == [-1024]
    assert np.unique(np.load(f"plain/masks/{name}")[10:]).tolist() == [255]
    cli("tile", "ct", "-o", "scaled", "--size=32x32x32", "--step=convert: {mean: 24, std: 8}")
    assert np.unique(np.load(f"scaled/images/{name}")[10:]).tolist() == [-131]
    cli("tile", "ct", "-o", "slices", "--size=32", "--encode=npy")
    assert np.unique(np.load("slices/images/a_p0005_y00000_x00000.npy")[14:]).tolist() == [-1024]


@pytest.mark.parametrize(
    "step",
    [
        "flip: {axis: depth}",
        "crop: {size: 6x5x4, offset: [1, 2, 3]}",
        "rotate: {degrees: 90}",
        "pad: {size: 20x16x12}",
    ],
)
def test_a_voxel_keeps_its_place_in_the_world(step):
    numbers = save_nifti("a.nii.gz", np.arange(1, 10 * 14 * 18 + 1, dtype="i4").reshape(10, 14, 18))
    cli("apply", "a.nii.gz", "-o", "out", "--step", step)
    result = nibabel.load("out/images/a.nii.gz")
    ijk = (3, 2, 2)
    source_ijk = np.argwhere(result.dataobj[ijk] == numbers.T)[0]
    for affine in (result.get_sform(), result.get_qform()):
        assert affine @ (*ijk, 1) == pytest.approx(AFFINE @ (*source_ijk, 1), abs=1e-3)


def test_a_new_voxel_size_and_back_to_the_source():
    save_nifti("ct/a.nii.gz", scan())
    save_nifti("seg/a.nii.gz", mask := organs())
    there_and_back("ct", "--masks=seg", "--pixel-size=0.4mm", "--size=32x32x32")
    result = nibabel.load("back/masks/a.nii.gz")
    assert result.shape == (36, 42, 63)
    assert result.header.get_zooms() == pytest.approx([0.4, 0.4, 25 / 63])
    corner = (-0.5, -0.5, -0.5, 1)
    assert result.affine @ corner == pytest.approx(AFFINE @ corner, abs=1e-4)

    cli("untile", "patches", "--predictions=patches/masks", "--source-frame", "-o", "result")
    assert_same(load_nifti("result/predictions/a.nii.gz"), mask)
    assert np.array_equal(affine_of("result/predictions/a.nii.gz"), affine_of("ct/a.nii.gz"))


def test_free_text_in_a_header_is_not_copied():
    image = nibabel.Nifti1Image(scan(), AFFINE)
    image.header["descrip"] = b"Patient 0815"
    nibabel.save(image, "a.nii")
    there_and_back("a.nii", "--size=8x8x8")
    for data in (tree("patches") | tree("back")).values():
        assert b"0815" not in data and b"Patient 0815".hex().encode() not in data


def test_volumes_in_an_archive_and_in_a_bucket(s3):
    save_nifti("ct/a.nii.gz", scan())
    shutil.make_archive("ct", "tar", "ct")
    for source in ("ct.tar", s3.bucket(tree("ct"))):
        there_and_back(source, "--size=8x8x8", "--overwrite")
        assert_same_nifti("back/images/a.nii.gz", "ct/a.nii.gz")
        shutil.rmtree("back")


def test_two_runs_give_the_same_bytes():
    save_nifti("a.nii.gz", scan())
    for output, workers in (("one", 1), ("two", 2)):
        cli("apply", "a.nii.gz", "-o", output, "--step=flip: {axis: depth}", "--workers", workers)
    assert tree("one/images") == tree("two/images")
    assert gzip.decompress(tree("one/images")["a.nii.gz"])[344:347] == b"n+1"


def test_patches_of_an_earlier_release_still_open():
    """`tests/stored/v2/volumes` holds these voxels in patches of 6x4x3. It may not be made again."""
    stored = ROOT / "tests/stored/v2/volumes"
    assert report("verify", stored)["ok"]
    cli("untile", stored, "-o", "back")
    voxels = np.arange(4 * 5 * 6, dtype="i2").reshape(4, 5, 6) - 50
    assert_same(load_nifti("back/images/a.nii.gz"), voxels)
    assert_same(load_nifti("back/masks/a.nii.gz"), np.uint8(voxels % 3))
    assert affine_of("back/images/a.nii.gz") == pytest.approx(AFFINE)
