"""cropctl replaces only its own files, and only when it is told to."""

import json

import pytest

from tests.support.jobs import SAMPLE_DATA, cli, photos, tree


@pytest.fixture
def tile(tmp_path):
    photos(tmp_path / "images", 2, (16, 32))
    return lambda *more, **how: cli("tile", tmp_path / "images", "-o", tmp_path / "out", *more, **how)


def test_another_pipeline_is_refused_with_what_differs(tmp_path, tile):
    tile("--size=16")
    before = tree(tmp_path / "out")
    said = tile("--size=8", "--format=npy", status=2).stderr
    assert "steps[0].tile.size was [16, 16], and is now [8, 8]" in said
    assert "output.format was the default, and is now npy" in said
    assert "--overwrite" in said
    tile("--size=8", "--rebuild", status=2)
    assert tree(tmp_path / "out") == before


def test_overwrite_removes_the_old_output_and_none_of_the_users_files(tmp_path, tile):
    tile("--size=16")
    own = ["README.md", "images/mine.png", "manifest/notes.txt", "shard-000009.tar"]
    for name in own:
        (tmp_path / "out" / name).write_text("mine")
    tile("--size=8", "--format=webdataset", "--overwrite")
    cli("tile", tmp_path / "images", "-o", tmp_path / "fresh", "--size=8", "--format=webdataset")
    notes = {"manifest/pipeline.json": b""}  # they say which tiles were replaced
    assert tree(tmp_path / "out") | notes == tree(tmp_path / "fresh") | dict.fromkeys(own, b"mine") | notes


@pytest.mark.parametrize(
    ("name", "status"),
    [("images/00_y00000_x00000.png", 1), ("manifest.json", 2), ("manifest/000000.jsonl", 2)],
)
@pytest.mark.parametrize("content", ["mine", "{}", '{"name": "my app"}', "[1]"])
def test_a_users_file_under_a_name_that_is_needed_stops_the_run(tmp_path, tile, name, status, content):
    (tmp_path / "out" / name).parent.mkdir(parents=True)
    (tmp_path / "out" / name).write_text(content)
    for _ in range(2):
        assert name in tile("--size=16", "--overwrite", status=status).stderr
    assert (tmp_path / "out" / name).read_text() == content


@pytest.mark.parametrize(
    "images", ["out", "out/images", "out/images/*.png", "out/images/00_y00000_x00000.png"]
)
@pytest.mark.parametrize("format", ["files", "webdataset"])
def test_an_input_inside_the_output_that_would_be_replaced_is_kept(tmp_path, tile, images, format):
    tile("--size=16")
    before = tree(tmp_path / "out")
    cli(
        "tile",
        tmp_path / images,
        "-o",
        tmp_path / "out",
        "--size=8",
        "--format",
        format,
        "--overwrite",
        status=2,
    )
    assert tree(tmp_path / "out") == before


def test_labels_inside_the_output_that_would_be_replaced_are_kept(tmp_path):
    (tmp_path / "p.yaml").write_text("output: out")
    run = ["run", tmp_path / "p.yaml", "--input", SAMPLE_DATA / "images", "--overwrite", "--set"]
    cli(*run, f"input.labels={SAMPLE_DATA}/instances.json")
    before = tree(tmp_path / "out")
    assert "is an input" in cli(*run, f"input.labels={tmp_path}/out/annotations.json", status=2).stderr
    assert tree(tmp_path / "out") == before


@pytest.mark.parametrize("name", ["../victim.txt", "images/../../victim.txt", "{folder}/victim.txt"])
def test_a_receipt_cannot_name_a_file_outside_the_output(tmp_path, tile, name):
    tile("--size=16")
    (tmp_path / "victim.txt").write_text("mine")
    receipt = tmp_path / "out/manifest/000000.jsonl"
    head, _, lines = receipt.read_text().partition("\n")
    files = {name.format(folder=tmp_path): {"bytes": 4, "sha256": ""}}
    receipt.write_text(json.dumps(json.loads(head) | {"files": files}) + "\n" + lines)
    tile("--size=16", "--rebuild")
    assert (tmp_path / "victim.txt").read_text() == "mine"


def test_an_output_whose_pipeline_is_unknown_needs_overwrite(tmp_path, tile):
    tile("--size=16")
    before = tree(tmp_path / "out")
    (tmp_path / "out/manifest.json").unlink()
    (tmp_path / "out/manifest/pipeline.json").write_text("{")
    assert "--overwrite" in tile("--size=16", status=2).stderr
    tile("--size=16", "--overwrite")
    assert tree(tmp_path / "out") == before


def test_an_output_that_is_a_file_is_a_clear_error(tmp_path, tile):
    (tmp_path / "out").write_text("mine")
    assert "out" in tile("--size=16", status=1).stderr
    assert (tmp_path / "out").read_text() == "mine"


def test_a_run_that_cannot_start_leaves_no_folder(tmp_path):
    cli("tile", tmp_path / "nowhere", "-o", tmp_path / "a/b", "--size=16", status=2)
    assert not list(tmp_path.iterdir())
