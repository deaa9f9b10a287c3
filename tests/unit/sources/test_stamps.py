"""Receipts store stamps, so one that changes by accident makes every user's rerun redo its shards."""

import numpy as np

from cropctl.images.info import PictureInfo
from cropctl.sources import stamps
from cropctl.sources.job import PredictionShape
from cropctl.sources.source import FileRef, Source, StoredImage


def test_stamps_keep_their_values():
    """Change these only together with RESULTS_VERSION."""
    info = PictureInfo((4, 6, 3), np.dtype(np.uint8), nodata=0)
    image = FileRef("images", "é.png", 10, 20, 30, {"offset": 512}, info)
    source = Source("é", "é.png", "é.png", StoredImage({"image": image}, {"key": "é"}), split="val")
    predictions = PredictionShape(2, 5, "float32", None, "any name")
    assert stamps.source_stamp(source, None) == "d96bcdb05d929bb07d141702"
    assert stamps.job_stamp(["image"], ["cat"], ["txt"], predictions, "labels") == "e7e5fc5e922e2ec550806a6d"
