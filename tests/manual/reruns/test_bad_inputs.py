"""Bad images, and what `on_error` makes of them."""

import os
from pathlib import Path

import pytest

import cropctl
from tests.support.jobs import ON_WINDOWS, cli, manifest, noise, process, report, save, tree

CAUSES = {
    "cut.jpg": "truncated",
    "cut.png": "truncated",
    "empty.png": "is empty",
    "link.png": "is not an image" if ON_WINDOWS else "cannot be read",
    "page.jpg": "is not an image",
    "small.png": "steps[0].",
}


@pytest.fixture
def mixed():
    for name in ("a.png", "z.jpg", "cut.jpg", "cut.png"):
        save(f"in/{name}", noise(40, 40))
    for path in Path("in").glob("cut.*"):
        os.truncate(path, path.stat().st_size - 300)
    save("in/small.png", noise(4, 4))
    Path("in/empty.png").touch()
    Path("in/page.jpg").write_text("<html>Not found</html>")
    if ON_WINDOWS:
        Path("in/link.png").write_bytes(b"nowhere.png")  # as Git checks a link out there
    else:
        os.symlink("nowhere.png", "in/link.png")


@pytest.mark.parametrize("step", ["crop: {size: 30}", "tile: {size: 30, edge: drop}"])
@pytest.mark.parametrize("format", ["files", "webdataset", "npy"])
def test_each_bad_image_is_named_and_on_error_decides_the_rest(step, format, mixed):
    Path("p.yaml").write_text(f"input: in\nsteps: [{step}]\noutput: {{path: out, format: {format}}}")
    failed = report("run", "p.yaml", status=1)
    assert (failed["inputs"], failed["samples"]) == (8, 2)
    for failure, (name, cause) in zip(failed["failed"], CAUSES.items(), strict=True):
        assert failure["error"].startswith(f"in/{name}")
        assert cause in failure["error"]
    assert not Path("out/manifest.json").exists()

    skipped = cli("run", "p.yaml", "--on-error", "skip")
    assert skipped.stderr.count("skipped: in/") == len(CAUSES)
    assert [failure["source"] for failure in manifest("out")["failed"]] == list(CAUSES)


def test_python_gets_the_report_with_the_error(mixed):
    with pytest.raises(cropctl.InputsFailed, match=r"in/empty\.png is empty") as raised:
        cropctl.run({"input": "in", "output": "out"})
    assert raised.value.report.samples == len(tree("out/images")) == 3


@pytest.mark.slow
@pytest.mark.posix("names on Windows are always Unicode")
def test_a_name_that_is_not_utf_8_can_be_reported():
    save("in/a.png", noise(4, 4))
    Path(os.fsdecode(b"in/caf\xe9.png")).touch()
    result = process("tile", "in", "-o", "out", "--size", 4, "--quiet", status=1)
    assert result.stderr.startswith("error: in/caf\\udce9.png is empty")


def test_an_image_past_max_pixels_names_the_option():
    save("in/a.png", noise(20, 20))
    with pytest.raises(cropctl.InputsFailed, match=r"in/a\.png is 20x20.*`input\.max_pixels`"):
        cropctl.run({"input": {"images": "in", "max_pixels": 399}, "output": "out"})


def test_mixed_shapes_in_npy_are_refused_before_anything_is_written():
    save("in/a.png", noise(8, 8))
    save("in/b.png", noise(8, 8, 4))
    message = cli("tile", "in", "-o", "out", "--size", 4, "--format", "npy", status=2).stderr
    assert "in/a.png gives image (4, 4, 3) uint8 and in/b.png gives image (4, 4, 4) uint8" in message
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("in", "in holds no images (ignored: files that are not images 1)"),
        ("in/*.jpg", "in/*.jpg holds no images"),
        ("inn", "inn does not exist"),
        ("in/notes.txt/a", "does not exist"),
        ("x" * 300, "does not exist" if ON_WINDOWS else "name too long"),
    ],
)
def test_a_path_with_no_images_is_an_error(source, message):
    Path("in").mkdir()
    Path("in/notes.txt").touch()
    assert message in cli("tile", source, "-o", "out", "--size", 4, status=2).stderr
    assert not Path("out").exists()
