"""`transform`, and a plain `DataLoader`."""

import operator
import pickle

import numpy as np
import pytest

import cropctl
from tests.support.jobs import SAMPLE_DATA, cli


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    output = tmp_path_factory.mktemp("tiles")
    flags = [
        "--masks",
        SAMPLE_DATA / "masks",
        "--labels",
        SAMPLE_DATA / "instances.json",
        "--classes",
        "folders",
    ]
    cli("tile", SAMPLE_DATA / "images", "-o", output, "--size", 384, *flags)
    return output


def test_transform(tiles):
    keys = [sample.key for sample in cropctl.Dataset(tiles)]
    dataset = pickle.loads(pickle.dumps(cropctl.Dataset(tiles, transform=operator.attrgetter("key"))))
    assert list(dataset) == keys and dataset[-1] == keys[-1] and dataset.__getitems__([2, 0]) == keys[2::-2]
    with pytest.raises(cropctl.ParameterError, match="give a function"):
        cropctl.Dataset(tiles, transform="flip")


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "multiprocessing_context": "spawn"}])
def test_a_plain_loader_batches(tiles, options):
    torch = pytest.importorskip("torch")
    dataset = cropctl.Dataset(tiles)
    batch, *_ = torch.utils.data.DataLoader(dataset, batch_size=8, **options)
    samples = [dataset[n] for n in range(8)]
    np.testing.assert_array_equal(batch["image"].numpy(), [sample.image for sample in samples])
    np.testing.assert_array_equal(batch.mask.numpy(), [sample.mask for sample in samples])
    assert batch["class_id"].tolist() == [sample.class_id for sample in samples]
    assert [boxes.tolist() for boxes in batch["boxes"]] == [sample.boxes.tolist() for sample in samples]
    assert batch["key"] == [sample.key for sample in samples] and "pair" not in batch


def test_samples_of_two_shapes_are_named():
    torch = pytest.importorskip("torch")
    cli("apply", SAMPLE_DATA / "images", "-o", "out", "--encode", "keep")
    with pytest.raises(cropctl.ParameterError, match="cannot be batched; add a `resize`"):
        next(iter(torch.utils.data.DataLoader(cropctl.Dataset("out"), batch_size=12)))
