"""Receipts store stamps, so one that changes by accident makes every user's rerun redo its shards."""

from cropctl.dataset.sample import RasterMeta
from cropctl.sources import stamps
from cropctl.sources.job import PredictionShape
from cropctl.sources.source import FileRef, Source


def test_stamps_keep_their_values():
    """Change these only together with RESULTS_VERSION."""
    image = FileRef("images", "é.png", 10, 20, 30, {"offset": 512}, ((4, 6, 3), "uint8"))
    source = Source(
        "é", "é.png", "é.png", {"image": image}, metas={"image": RasterMeta(nodata=0)}, split="val"
    )
    predictions = PredictionShape(2, 5, "float32", None, "any name")
    assert stamps.source_stamp(source, None) == "cf06f2a7afcab4f41cc0abf8"
    assert (
        stamps.job_stamp(["image"], ["cat"], ["txt"], "labels", predictions, 0) == "4060f83e14cb7bab2c822444"
    )
