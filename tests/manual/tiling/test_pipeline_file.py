"""Pipeline files as people type them, and `--set`."""

from pathlib import Path

import pytest

from tests.support.jobs import cli, load, manifest, noise, save, tree

TEXT = """\
input: in
steps:
  - resize: {size: [20, 40]}
  - central_crop:
      fraction: 0.9
output: out
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("in/a.png", noise(30, 30))


def run(text, *options, status=0):
    Path("p.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return cli("run", "p.yaml", *options, status=status)


SPELLINGS = {
    "a BOM": "\ufeff" + TEXT,
    "CRLF": TEXT.replace("\n", "\r\n"),
    "UTF-16": TEXT.encode("utf-16"),
    "document marks": f"---\n{TEXT}...\n",
    "an exponent": TEXT.replace("0.9", "9e-1"),
    "a percentage": TEXT.replace("0.9", "90%"),
    "quoted numbers": TEXT.replace("0.9", "'0.9'").replace("20", '"20"'),
    "leading zeros": TEXT.replace("20", "020"),
    "width by height": TEXT.replace("[20, 40]", "40x20"),
    "a merge": TEXT.replace("{size: [20, 40]}", "{<<: {size: 9, filter: bilinear}, size: [20, 40]}"),
    "off": TEXT.replace("output: out", "output: {path: out, shuffle: off, split: ~}"),
}


@pytest.mark.slow
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spelling_gives_the_clean_result(spelling):
    run(TEXT, "--output", "clean")
    run(SPELLINGS[spelling])
    assert load("out/images/a.png").shape == (18, 36, 3)
    assert tree("out") == tree("clean")


def test_names_stay_text():
    save("2024/no/a.png", noise(4, 4))
    run("input: {images: 2024, classes: [010, no, null, 1e3, '16:9']}\noutput: 1.10")
    assert manifest("1.10")["classes"] == ["010", "no", "null", "1e3", "16:9"]


def test_paths_start_at_the_file_or_at_home_but_options_start_here(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    save("home/photos/b.png", noise(4, 4))
    Path("home/p.yaml").write_text("input: ~/photos\noutput: out")
    cli("run", "~/p.yaml")
    cli("run", "home/p.yaml", "--input", "in", "--set", "output.path=here")
    assert (list(tree("home/out/images")), list(tree("here/images"))) == (["b.png"], ["a.png"])


@pytest.mark.parametrize(
    ("assignments", "shape"),
    [
        (["resize.size=10"], (10, 10)),
        (["steps.0.resize.size=[10, 60]"], (10, 54)),
        (["steps[0].resize.size=60x10"], (10, 54)),
        (["resize.size=", "resize.scale=2"], (54, 54)),
        (["central_crop={size: 7}"], (7, 7)),
        (["steps.1=pad: {amount: 1}"], (22, 42)),
        (["steps=[]"], (30, 30)),
    ],
    ids=str,
)
def test_set_changes_a_step(assignments, shape):
    run(TEXT, *(f"--set={assignment}" for assignment in assignments))
    assert load("out/images/a.png").shape[:2] == shape


@pytest.mark.parametrize("name", ["run #2", "&1", "!new", "a=b", "@x", "007", "- a"])
def test_set_takes_text_as_typed(name):
    run(TEXT, "--set", f"output.path={name}", "--set", "input.images=*/a.png")
    assert manifest(name)["samples"] == 1


def test_set_reaches_into_a_key_that_was_written_short():
    save("masks/a_m.png", noise(30, 30, 0))
    run(
        TEXT,
        "--set",
        "input.masks=masks",
        "--set",
        "input.masks.name={stem}_m",
        "--set",
        "output.encode=jpeg",
    )
    assert {"images/a.jpg", "masks/a.png"} <= tree("out").keys()


def test_a_printed_pipeline_runs_as_its_command_does():
    command = (
        "tile",
        "in",
        "-o",
        "out",
        "--size",
        "16x8",
        "--overlap",
        "25%",
        "--fill",
        "1,2,3",
        "--edge",
        "pad",
    )
    run(cli(*command, "--print-pipeline").stdout, "--output", "printed")
    cli(*command)
    assert tree("out") == tree("printed")
