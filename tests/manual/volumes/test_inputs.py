"""Downloads of volumes, their masks, and what is refused."""

import gzip
import json
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile

from tests.support.jobs import cli, records, report
from tests.support.random_arrays import assert_same
from tests.support.stops import chosen
from tests.support.volumes import AFFINE, load_nifti, organs, save_nifti, scan

WHOLE = ["-o", "out", "--size=18x14x10"]
FIRST = "_z00000_y00000_x00000.npy"


def test_the_decathlon():
    for case in (1, 10):
        save_nifti(f"Task09/imagesTr/spleen_{case}.nii.gz", scan(seed=case))
        save_nifti(f"Task09/labelsTr/spleen_{case}.nii.gz", organs(seed=case))
    save_nifti("Task09/imagesTs/spleen_2.nii.gz", scan())
    Path("Task09/imagesTr/._spleen_1.nii.gz").write_bytes(b"\0\5\x16\7")
    training = [{"image": f"./imagesTr/spleen_{case}.nii.gz"} for case in (1, 10)]
    Path("Task09/dataset.json").write_text(json.dumps({"labels": {"1": "spleen"}, "training": training}))
    assert report("tile", "Task09", *WHOLE)["samples"] == 2
    assert_same(np.load(f"out/masks/spleen_10{FIRST}")[..., 0], organs(seed=10))


def nnunet(modalities, splits=("Tr",)):
    for number, split in enumerate(splits):
        for case in (2 * number, 2 * number + 1):
            for modality in range(modalities):
                path = f"raw/images{split}/c_{case:03}_{modality:04}.nii.gz"
                save_nifti(path, scan(seed=10 * case + modality))
            save_nifti(f"raw/labels{split}/c_{case:03}.nii.gz", organs(seed=case))


@pytest.mark.parametrize("source", ["raw", "raw/imagesTr --masks raw/labelsTr"])
@pytest.mark.parametrize(("modalities", "key"), [(1, "c_001_0000"), (2, "c_001")])
def test_nnunet(source, modalities, key):
    nnunet(modalities)
    assert report("tile", *source.split(), *WHOLE)["samples"] == 2
    expected = np.stack([scan(seed=10 + modality) for modality in range(modalities)], axis=3)
    assert_same(np.load(f"out/images/{key}{FIRST}"), expected)
    assert_same(np.load(f"out/masks/{key}{FIRST}")[..., 0], organs(seed=1))
    cli("untile", "out", "-o", "back")
    assert_same(load_nifti(f"back/images/{key}.nii.gz"), expected.squeeze())


def test_labelled_test_cases_are_a_split():
    nnunet(2, ["Tr", "Ts"])
    assert report("tile", "raw", *WHOLE)["splits"] == {"test": 2, "train": 2}
    assert_same(np.load(f"out/test/masks/c_003{FIRST}")[..., 0], organs(seed=3))


def test_numbers_of_cases_are_no_modalities():
    for case in range(3):
        save_nifti(f"raw/imagesTr/amos_{case:04}.nii.gz", scan(seed=case))
        save_nifti(f"raw/labelsTr/amos_{case:04}.nii.gz", organs(seed=case))
    assert report("tile", "raw", *WHOLE)["samples"] == 3


def test_modalities_beside_their_mask():
    for case in ("a", "b"):
        for number, modality in enumerate(["flair", "t1"]):
            save_nifti(f"brats/{case}/{case}_{modality}.nii.gz", scan(seed=ord(case) + number))
        save_nifti(f"brats/{case}/{case}_seg.nii.gz", organs())
    cli(*chosen("{band}", "tile", "brats", *WHOLE))
    assert np.load(f"out/images/a/a{FIRST}").shape == (10, 14, 18, 2)
    assert_same(np.load(f"out/masks/a/a{FIRST}")[..., 0], organs())


def test_masks_of_single_organs_are_no_images():
    for case in (1, 2):
        save_nifti(f"set/s{case}/ct.nii.gz", scan(seed=case))
        save_nifti(f"set/s{case}/segmentations/liver.nii.gz", organs(seed=case))
    assert report(*chosen("segmentations/", "tile", "set", *WHOLE))["samples"] == 2


def test_other_gzipped_files_do_not_hide_volumes():
    save_nifti("set/images/b.nii.gz", scan())
    save_nifti("set/labels/b.nii.gz", organs())
    for folder in ("images", "labels"):
        Path(f"set/{folder}/a.log.gz").write_bytes(gzip.compress(b"done"))
    cli("tile", "set", *WHOLE, "--ignore=*.log.gz")
    assert Path(f"out/masks/b{FIRST}").exists()


@pytest.mark.parametrize("orientation", [[[0, -1], [1, 1], [2, -1]], [[2, 1], [0, -1], [1, 1]]])
@pytest.mark.parametrize("size", ["18x14x10", "18x14"])
def test_a_mask_on_the_same_grid_is_turned_to_its_image(orientation, size):
    save_nifti("ct/a.nii.gz", scan())
    mask = save_nifti("seg/a.nii.gz", organs())
    nibabel.save(nibabel.load("seg/a.nii.gz").as_reoriented(np.array(orientation)), "seg/a.nii.gz")
    cli("tile", "ct", "--masks=seg", "-o", "out", "--size", size)
    cli("untile", "out", "-o", "back")
    assert_same(load_nifti("back/masks/a.nii.gz"), mask)
    assert nibabel.load("back/masks/a.nii.gz").affine == pytest.approx(AFFINE, abs=1e-4)


@pytest.mark.parametrize("size", ["18x14x10", "18x14"])
@pytest.mark.parametrize("change", [nibabel.affines.from_matvec(np.eye(3), [0, 0, 1]), np.diag([1, 2, 1, 1])])
def test_a_mask_on_another_grid_is_a_bad_input(change, size):
    save_nifti("ct/a.nii.gz", scan())
    save_nifti("seg/a.nii.gz", organs(), AFFINE @ change)
    command = ["tile", "ct", "--masks=seg", "-o", "out", "--size", size]
    message = cli(*command, status=1).stderr
    assert "seg/a.nii.gz" in message and "--ignore georeference" in message
    cli(*command, "--ignore=georeference")


def test_modalities_on_two_grids_are_a_bad_input():
    nnunet(2)
    save_nifti("raw/imagesTr/c_001_0001.nii.gz", scan(), np.eye(4))
    assert "c_001_0001.nii.gz" in cli("tile", "raw", *WHOLE, status=1).stderr


def test_masks_that_are_stored_as_floats_are_resized_by_nearest():
    save_nifti("ct/a.nii.gz", scan())
    mask = save_nifti("seg/a.nii.gz", organs().astype("f4"))
    cli("apply", "ct", "--masks=seg", "-o", "out", "--step=resize: {size: 36x28x20}")
    assert np.array_equal(load_nifti("out/masks/a.nii.gz"), mask.repeat(2, 0).repeat(2, 1).repeat(2, 2))


@pytest.mark.parametrize("size", ["9x7x5", "9x7"])
def test_a_volume_lies_in_one_split(size):
    for case in range(8):
        save_nifti(f"ct/{case}.nii.gz", scan(seed=case))
    cli("tile", "ct", "-o", "out", "--size", size, "--split=train=0.5,val=0.5")
    places = {(line["source"], line["split"]) for line in records("out")}
    assert len(places) == 8 and {split for _, split in places} == {"train", "val"}


def test_a_stretch_is_for_the_whole_volume():
    voxels = save_nifti("a.nii.gz", scan() // 10 + np.arange(10, dtype="i2")[:, None, None] * 100)
    cli(
        "tile", "a.nii.gz", "-o", "out", "--size=9x7x5", "--step=convert: {stretch: [0, 100], dtype: float32}"
    )
    cli("untile", "out", "-o", "back")
    expected = (voxels - voxels.min()) / np.ptp(voxels)
    np.testing.assert_allclose(load_nifti("back/images/a.nii.gz"), expected, atol=1e-6)


@pytest.mark.parametrize(("dtype", "white"), [("", 1), (", dtype: uint8", 255)])
def test_a_window(dtype, white):
    voxels = save_nifti("a.nii.gz", scan())
    cli("apply", "a.nii.gz", "-o", "out", f"--step=convert: {{window: [-160, 240]{dtype}}}")
    expected = (voxels.clip(-160, 240) + 160) / 400 * white
    np.testing.assert_allclose(load_nifti("out/images/a.nii.gz"), expected, atol=white / 500)


def test_copies_of_a_volume_are_found_by_their_bytes():
    Path("em").mkdir()
    voxels = scan((3, 40, 40, 2))
    for name, last in (("a", 1), ("b", 1), ("c", 2)):
        voxels[-1, -1, -1] = last
        np.save(f"em/{name}.npy", voxels)
    cli("tile", "em", "-o", "out", "--size=40x40x3", "--set=input.layout=dhwc", "--duplicates=drop")
    assert sorted(path.name for path in Path("out/images").iterdir()) == [f"a{FIRST}", f"c{FIRST}"]


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("kept", [0.02, 0.5, 0.999])
def test_a_file_that_is_cut_short_is_a_bad_input(name, kept):
    save_nifti(name, scan())
    data = Path(name).read_bytes()
    Path(name).write_bytes(data[: int(len(data) * kept)])
    assert name in cli("tile", name, *WHOLE, status=1).stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--encode=png", "cannot hold"),
        ("--format=parquet", "Parquet"),
        ("--step=resize:{shorter:8}", "flat images"),
        ("--overlap=2x2", "add the depth"),
    ],
)
def test_what_is_only_for_flat_images(flags, words):
    save_nifti("a.nii", scan())
    assert words in cli("tile", "a.nii", *WHOLE, flags.replace(":", ": "), status=2).stderr


def test_a_flat_image_has_no_depth_to_cut():
    tifffile.imwrite("a.tif", scan()[0])
    assert "a.tif: it is a flat image" in cli("tile", "a.tif", *WHOLE, status=1).stderr


def test_dicom_and_zarr_name_their_converter(corpus):
    assert "dcm2niix" in cli("tile", corpus / "data/volumes/dicom", *WHOLE, status=2).stderr
    Path("scans/a.zarr").mkdir(parents=True)
    Path("scans/a.zarr/.zarray").write_text("{}")
    Path("scans/a.zarr/0.0.0").write_bytes(bytes(64))
    for source in ("scans", "scans/a.zarr"):
        message = cli("tile", source, *WHOLE, status=2).stderr
        assert "Zarr" in message and "tifffile" in message


def test_slices_of_ct_as_png_are_pointed_to_a_window():
    save_nifti("a.nii", scan())
    assert (
        "`window: [-160, 240]`"
        in cli("tile", "a.nii", "-o", "out", "--size=8", "--encode=png", status=1).stderr
    )
