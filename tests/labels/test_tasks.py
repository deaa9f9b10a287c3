"""The kinds of YOLO row, and what `output.task` makes of each kind of object."""

from dataclasses import replace

import pytest

from cropctl.labels import Annotation, Box, Catalog, Object, writer_for
from tests.labels.support import CATALOG


@pytest.mark.parametrize(
    ("task", "geometry"), [("detect", "0.1 0.3 0.1 0.2"), ("obb", "0.05 0.2 0.15 0.2 0.15 0.4 0.05 0.4")]
)
def test_a_detection_ends_in_its_score(task, geometry):
    writer = writer_for("yolo", replace(CATALOG, task=task, scored=True))
    found = Annotation((Object(1, Box(10, 20, 30, 40), extra={"score": 0.875}),))
    assert writer.sample_file("a.png", (100, 200, 3), found).decode() == f"1 {geometry} 0.875\n"
    assert not writer.no_room(found)


def test_only_a_scored_catalog_records_that():
    assert "scored" not in CATALOG.to_record()
    assert Catalog.from_record(replace(CATALOG, scored=True).to_record()).scored
