"""An input with two readings stops the job if most are like it, and otherwise fails alone."""

from pathlib import Path

import pytest

from cropctl.errors import AmbiguousInput
from cropctl.job.worker.open_source import OpenImage
from tests.support.jobs import cli, manifest, photos, report

APPLY = ["apply", "in", "-o", "out"]


@pytest.fixture
def ambiguous(monkeypatch):
    """The keys of the images, out of 30, that are taken to have two readings."""
    photos(Path("in"), 30)
    keys = set()
    plan_inputs = OpenImage._plan_inputs

    def read_or_refuse(opened):
        if opened.source.key in keys:
            raise AmbiguousInput(f"{opened.name} has two readings; add --this")
        return plan_inputs(opened)

    monkeypatch.setattr(OpenImage, "_plan_inputs", read_or_refuse)
    return keys


def test_a_set_stops_with_one_error_before_anything_is_written(ambiguous):
    ambiguous.update(f"{n:02}" for n in range(28))
    assert cli(*APPLY, status=2).stderr == "error: in/00.png has two readings; add --this\n"
    assert not Path("out").exists()


def test_strays_are_bad_inputs(ambiguous):
    ambiguous.update(["00", "01", "02"])
    result = report(*APPLY, "--on-error=skip")
    assert (result["samples"], len(result["failed"])) == (27, 3)


def test_ignore_adds_to_a_pipeline_file():
    photos(Path("in"), 1)
    Path("in/00.txt").write_text("a caption")
    Path("p.yaml").write_text("{input: {images: in/*, ignore: [splits]}, output: out}")
    assert cli("run", "p.yaml", status=2).stderr.endswith("--ignore captions\n")
    cli("run", "p.yaml", "--ignore", "captions")
    assert manifest("out")["pipeline"]["input"]["ignore"] == ["captions", "splits"]


def test_ignore_may_be_repeated_or_listed():
    repeated = cli(*APPLY, "--ignore=splits", "--ignore=alpha", "--print-pipeline").stdout
    assert "ignore: [alpha, splits]" in repeated
    assert cli(*APPLY, "--ignore=alpha, splits", "--print-pipeline").stdout == repeated
