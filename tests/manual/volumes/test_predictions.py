"""A model's output for patches, put together on the source's grid."""

from pathlib import Path

import numpy as np
import pytest

import cropctl
from tests.support.jobs import cli, records
from tests.support.random_arrays import assert_same
from tests.support.volumes import affine_of, load_nifti, organs, predict, regions, save_nifti, scan

SHAPE = (10, 14, 18)
SIZE = (6, 8, 12)
OVERLAP = (3, 4, 6)


def logits(patch, number):
    return np.random.default_rng(number).normal(size=(*patch.shape[:3], 3)).astype("f4")


def monai_weights(blend):
    """As MONAI's `compute_importance_map` documents them, with its `sigma_scale` of 0.125."""
    if blend == "mean":
        return np.ones((*SIZE, 1))
    z, y, x = (np.exp(-0.5 * ((np.arange(n) - (n - 1) / 2) / (n / 8)) ** 2) for n in SIZE)
    return np.maximum(z[:, None, None] * y[:, None] * x, 1e-3)[..., None]


def blended(blend):
    total = np.zeros((*SHAPE, 3))
    weight = np.zeros((*SHAPE, 1))
    for number, region in enumerate(regions(SHAPE, SIZE, OVERLAP).values()):
        total[region] += monai_weights(blend) * logits(total[region], number)
        weight[region] += monai_weights(blend)
    return total / weight


@pytest.fixture
def patches():
    save_nifti("ct/a.nii.gz", scan(SHAPE))
    cli("tile", "ct", "-o", "patches", "--size=12x8x6", "--overlap=50%")
    return "patches"


@pytest.mark.parametrize("blend", ["mean", "gaussian"])
def test_blends_are_weighted_means(patches, blend):
    predict(patches, "logits", logits)
    cli("untile", patches, "--predictions=logits", "--blend", blend, "-o", "out")
    np.testing.assert_allclose(load_nifti("out/predictions/a.nii.gz"), blended(blend), atol=1e-5)

    tiles, grid = cropctl.tile(np.zeros(SHAPE), SIZE, overlap="50%")
    results = (logits(patch, number) for number, patch in enumerate(tiles))
    np.testing.assert_allclose(cropctl.untile(results, grid, blend=blend), blended(blend), atol=1e-5)


@pytest.mark.parametrize("channel_axis", [0, 3])
def test_argmax_of_logits_in_either_layout(patches, channel_axis):
    predict(patches, "logits", lambda patch, number: np.moveaxis(logits(patch, number), 3, channel_axis))
    cli("untile", patches, "--predictions=logits", "--blend=gaussian", "--argmax", "-o", "out")
    assert_same(load_nifti("out/predictions/a.nii.gz"), blended("gaussian").argmax(axis=3).astype("u1"))
    assert np.array_equal(affine_of("out/predictions/a.nii.gz"), affine_of("ct/a.nii.gz"))


def test_predictions_that_are_nifti_files(patches):
    classes = organs(SHAPE)
    for suffix, region in regions(SHAPE, SIZE, OVERLAP).items():
        save_nifti(f"classes/a{suffix}.nii.gz", classes[region], np.eye(4))
    cli("untile", patches, "--predictions=classes", "-o", "out")
    assert_same(load_nifti("out/predictions/a.nii.gz"), classes)
    assert np.array_equal(affine_of("out/predictions/a.nii.gz"), affine_of("ct/a.nii.gz"))


def test_a_missing_prediction_fails_or_is_filled(patches):
    predict(patches, "ones", lambda patch, number: np.ones(SIZE, "u1"))
    Path("ones/a_z00000_y00000_x00000.npy").unlink()
    command = ["untile", patches, "--predictions=ones", "-o", "out"]
    assert "a_z00000_y00000_x00000" in cli(*command, status=1).stderr
    cli(*command, "--missing=fill", "--fill=9")
    expected = np.ones(SHAPE, "u1")
    expected[:3, :4, :6] = 9
    assert_same(load_nifti("out/predictions/a.nii.gz"), expected)


def test_predictions_for_slices_become_a_volume():
    voxels = save_nifti("ct/a.nii.gz", scan(SHAPE))
    cli("tile", "ct", "-o", "slices", "--size=12", "--encode=npy")
    predict("slices", "bone", lambda tile, number: np.uint8(tile > 300))
    cli("untile", "slices", "--predictions=bone", "-o", "out")
    assert_same(load_nifti("out/predictions/a.nii.gz"), np.uint8(voxels > 300))
    assert np.array_equal(affine_of("out/predictions/a.nii.gz"), affine_of("ct/a.nii.gz"))


def test_a_model_in_the_pipeline():
    voxels = save_nifti("ct/a.nii.gz", scan(SHAPE))
    Path("model.py").write_text("def bone(batch):\n    assert batch.ndim == 5\n    return batch / 1000.0\n")
    steps = [
        "tile: {size: [6, 8, 12], overlap: 2}",
        "call: {function: 'model.py:bone', dtype: float64, batch: 3}",
        "untile: {threshold: 0.3}",
    ]
    cli("apply", "ct", "-o", "out", *(f"--step={step}" for step in steps))
    (path,) = Path("out").glob("*/a.nii.gz")
    assert_same(load_nifti(path), np.uint8(voxels > 300))


def test_instances_get_one_id_in_the_volume(patches):
    z, y, x = np.indices(SHAPE)
    cells = np.zeros(SHAPE, "i4")
    for number, centre in enumerate([(2, 3, 3), (5, 7, 9), (7, 10, 15), (2, 11, 12)], 1):
        cells[(z - centre[0]) ** 2 + (y - centre[1]) ** 2 + (x - centre[2]) ** 2 <= 6] = number
    Path("cells").mkdir()
    for suffix, region in regions(SHAPE, SIZE, OVERLAP).items():
        _, own_ids = np.unique(cells[region], return_inverse=True)
        np.save(f"cells/a{suffix}.npy", own_ids.reshape(SIZE).astype("u2"))
    cli("untile", patches, "--predictions=cells", "--instances", "-o", "out")
    result = load_nifti("out/predictions/a.nii.gz")
    assert np.array_equal(result > 0, cells > 0)
    assert len(set(zip(result.flat, cells.flat, strict=True))) == len(np.unique(result)) == 5


def test_empty_patches_are_thinned_and_predicted_as_gaps():
    save_nifti("ct/a.nii.gz", scan(SHAPE))
    mask = np.zeros(SHAPE, "u1")
    mask[9, 13, 17] = 1
    save_nifti("seg/a.nii.gz", mask)
    cli("tile", "ct", "--masks=seg", "-o", "patches", "--size=6x7x5", "--keep-empty=0")
    assert [line["key"] for line in records("patches") if line["slots"]] == ["a_z00005_y00007_x00012"]


def test_dataset_gives_patches_and_their_place(patches):
    voxels = load_nifti("ct/a.nii.gz")
    expected = regions(SHAPE, SIZE, OVERLAP)
    samples = list(cropctl.Dataset(patches))
    assert [sample.key for sample in samples] == [f"a{suffix}" for suffix in expected]
    for sample, region in zip(samples, expected.values(), strict=True):
        assert_same(sample.image, voxels[region][..., None])
