import numpy as np
import pytest
from PIL import Image

import cropctl
from cropctl.images.jpeg import without_refinements
from tests.support.jobs import SAMPLE_DATA, load

pytestmark = pytest.mark.slow

LANCZOS = {"resize": {"longer": 512, "filter": "lanczos"}}


def decibels(images, steps, tmp_path):
    """The PSNR of `fast` against `exact`, for each image."""
    for decode in ("exact", "fast"):
        given = {"images": images, "decode": decode}
        cropctl.run({"input": given, "steps": steps, "output": {"path": decode, "encode": "npy"}})
    names = [path.relative_to(tmp_path / "exact") for path in (tmp_path / "exact").rglob("*.npy")]
    errors = [np.square(load("exact" / name).astype(float) - load("fast" / name)).mean() for name in names]
    return [10 * np.log10(255**2 / error) for error in errors]


def large_jpeg(path, **options):
    Image.open(SAMPLE_DATA / "images/harbour/01.jpg").resize((3500, 2203)).save(path, **options)
    return path.read_bytes()


def test_camera_photos_stay_above_40_db(corpus, tmp_path):
    found = decibels(corpus / "data/large", [LANCZOS], tmp_path)
    assert len(found) == 12
    assert min(found) > 40


@pytest.mark.parametrize("quality", [30, 85, 98])
@pytest.mark.parametrize("before", [[], [{"central_crop": {"fraction": 0.9}}, {"rotate": {"degrees": 90}}]])
def test_progressive_files_stay_above_40_db(tmp_path, quality, before):
    data = large_jpeg(tmp_path / "a.jpg", progressive=True, quality=quality)
    assert (len(without_refinements(data)) < len(data)) == (quality > 80)
    assert decibels("a.jpg", [*before, LANCZOS], tmp_path)[0] > 40


@pytest.mark.parametrize("share", [0.3, 0.7, 0.99])
def test_a_progressive_file_that_is_cut_short_still_fails(tmp_path, share):
    data = large_jpeg(tmp_path / "a.jpg", progressive=True, quality=95)
    (tmp_path / "a.jpg").write_bytes(data[: int(len(data) * share)])
    with pytest.raises(cropctl.InputsFailed, match=r"a\.jpg is a truncated JPEG"):
        cropctl.run({"input": {"images": "a.jpg", "decode": "fast"}, "steps": [LANCZOS], "output": "out"})
