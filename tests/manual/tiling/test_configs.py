"""Every pipeline in configs/ runs on the sample data."""

import shutil

import numpy as np
import pytest

from tests.support.jobs import ROOT, SAMPLE_DATA, cli, load, report

BUILDS_ON = {"batch_to_space.yaml": "space_to_batch.yaml"}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name in ("configs", "sample_data"):
        shutil.copytree(ROOT / name, folder / name)
    return folder


def run(project, name):
    if name in BUILDS_ON:
        run(project, BUILDS_ON[name])
    return report("run", project / "configs" / name)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("configs/*.yaml")))
def test_a_config_uses_every_image_and_writes_a_sound_output(name, project):
    result = run(project, name)
    assert (result["inputs"], result["failed"]) == (12, [])
    assert result["samples"] >= 12
    cli("verify", project / "out" / name.removesuffix(".yaml"))


def test_batch_to_space_restores_the_sample_images(project):
    run(project, "batch_to_space.yaml")
    for photo in (SAMPLE_DATA / "images").glob("*/*.jpg"):
        restored = project / "out/batch_to_space/images" / photo.parent.name / f"{photo.stem}.png"
        np.testing.assert_array_equal(load(restored), load(photo))
