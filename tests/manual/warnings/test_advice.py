"""An error's advice follows its cause, and harms no data."""

import numpy as np
import pytest
import tifffile

from tests.support.jobs import cli, noise, save
from tests.support.maps_and_slides import predict

IDS = np.arange(32 * 32).reshape(32, 32, 1) // 64


@pytest.mark.parametrize(
    ("dtype", "flags"),
    [
        ("uint16", ("--instances", "--encode", "png")),
        ("int16", ("--encode", "png")),
        ("uint16", ("--encode", "jpeg")),
        ("uint8", ("--encode", "webp")),
        ("int64", ("--format", "parquet")),
    ],
)
def test_predicted_ids_are_never_told_to_be_converted(dtype, flags):
    save("in/a.png", noise(32, 32))
    cli("tile", "in", "-o", "tiles", "--size", 32)
    predict("tiles", "p", lambda pixels: IDS.astype(dtype))
    command = "untile", "tiles", "--predictions", "p", "-o", "out"
    message = cli(*command, *flags, status=1).stderr
    assert "set `encode: tiff`" in message and "convert" not in message
    cli(*command, "--encode", "tiff")
    assert np.array_equal(tifffile.imread("out/predictions/a.tif"), IDS[..., 0])


def test_nor_is_a_label_image():
    save("in/a.npy", IDS.astype(np.int32))
    message = cli("apply", "in", "-o", "out", "--encode", "png", status=1).stderr
    assert "set `encode: tiff`" in message and "convert" not in message


@pytest.mark.parametrize(
    ("flags", "advice", "other_advice"),
    [
        (("--split", "train=.5,val=.5", "--split-by", "region=8"), "the `region` of `split_by`", "filter"),
        (("--min-tissue", "50%"), "loosen the `filter`'s `min_tissue`", "region"),
    ],
)
def test_the_advice_follows_the_reason_for_the_drops(flags, advice, other_advice):
    save("in/a.png", np.full((256, 256, 3), 255, np.uint8))
    message = cli("tile", "in", "-o", "out", "--size", 64, *flags, status=1).stderr
    assert "every sample is dropped" in message and advice in message and other_advice not in message
