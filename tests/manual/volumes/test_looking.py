"""`plan`, `inspect` and `preview` on volumes."""

import numpy as np
import pytest

from tests.support.jobs import cli, load, report
from tests.support.volumes import organs, save_nifti, scan

JOB = ["ct", "--masks=seg", "-o", "out", "--size=12x8x4", "--overlap=25%"]


@pytest.fixture(autouse=True)
def _files(_in_tmp_path):
    for seed in range(2):
        save_nifti(f"ct/{seed}.nii.gz", scan(seed=seed))
        save_nifti(f"seg/{seed}.nii.gz", organs(seed=seed))
    with open("job.yaml", "w") as file:
        file.write(cli("tile", *JOB, "--print-pipeline").stdout)


def test_plan_counts_what_a_run_writes():
    assert report("plan", "job.yaml")["samples"] == report("run", "job.yaml")["samples"] == 24


def test_inspect_measures_all_the_voxels():
    result = report("inspect", "ct", "--masks=seg", "--deep")
    assert result["commonest_sizes"] == {"18x14x10": 2}
    assert result["pixel_sizes"] == {"0.8mm x 1.2mm x 2.5mm": 2}
    voxels = np.stack([scan(seed=seed) for seed in range(2)])
    (statistics,) = result["statistics"]
    assert statistics["mean"] + statistics["std"] == pytest.approx([voxels.mean(), voxels.std()])
    counts = np.bincount(np.ravel([organs(seed=seed) for seed in range(2)]))
    assert list(result["mask_pixels"]["all"].values()) == counts.tolist()


def test_preview_draws_three_sections():
    cli("preview", "job.yaml", "-o", "sheet.png")
    assert len(np.unique(load("sheet.png"))) > 100
