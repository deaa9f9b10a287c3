"""Runs on the output of an earlier run."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import cropctl
from cropctl.dataset.receipts import document_of, receipt_of
from tests.support.jobs import cli, load, manifest, noise, records, report, save, tree

IMAGE, MASK, PAIR = noise(13, 18), noise(13, 18, 0, np.uint16), noise(26, 36)


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, pixels in {"in": IMAGE, "masks": MASK, "hr": PAIR}.items():
        save(f"{folder}/a.png", pixels)


def tile(*options):
    cli("tile", "in", "-o", "tiles", "--size", 10, "--overlap", 2, *options)


def run(source, steps, path="out", **output):
    return cropctl.run({"input": source, "steps": steps, "output": {"path": path, **output}})


def rewrite_receipt(change):
    """With checksums that match, so that only the content is at fault."""
    name = "manifest/000000.jsonl"
    head, *lines = map(json.loads, Path("tiles", name).read_text().splitlines())
    del head["crc32"]
    content = b"".join(receipt_of(name, head, [json.dumps(change(line)).encode() + b"\n" for line in lines]))
    Path("tiles", name).write_bytes(content)
    document = manifest("tiles")
    del document["crc32"]
    document["shards"][0]["sha256"] = hashlib.sha256(content).hexdigest()
    Path("tiles/manifest.json").write_bytes(document_of(document))


@pytest.mark.parametrize(
    ("first", "second"), [("files", "npy"), ("webdataset", "files"), ("npy", "webdataset")]
)
def test_tiles_of_tiles_come_back_in_one_step(first, second):
    tile("--masks", "masks", "--pairs", "hr", "--edge", "pad", "--format", first)
    cli("tile", "tiles", "-o", "small", "--size", 6, "--overlap", 1, "--format", second)
    assert {line["source"] for line in records("small")} == {"a.png"}
    assert records("small")[-1]["key"] == "a_y00008_x00008_y00004_x00004"
    cli("untile", "small/manifest.json", "-o", "back")
    for folder, pixels in {"images": IMAGE, "masks": MASK, "pairs": PAIR}.items():
        np.testing.assert_array_equal(load(f"back/{folder}/a.png"), pixels)


def test_batch_to_space_undoes_the_last_cut_only():
    tile()
    cli("tile", "tiles", "-o", "blocks", "--block", 3)
    run("blocks", ["batch_to_space"])
    assert tree("out/images") == tree("tiles/images")


def test_tiles_that_were_moved_and_stacked_still_come_back():
    tile()
    run("tiles", [{"rotate": {"degrees": 90}}, {"pad": {"amount": 2}}], format="npy", layout="chw")
    assert np.load("out/shard-000000.npy").shape == (4, 3, 14, 14)
    cli("untile", "out", "-o", "back")
    np.testing.assert_array_equal(load("back/images/a.png"), IMAGE)


def test_tiles_that_gave_several_crops_each_are_not_taken_for_missing():
    run("in", [{"tile": {"size": 10}}, {"random_crop": {"size": 10, "count": 2}}])
    cli("untile", "out", "-o", "back")
    np.testing.assert_array_equal(load("back/images/a.png"), IMAGE)


def test_source_frame_reaches_through_every_run():
    run("in", [{"crop": {"size": 9, "offset": 2}}], "first")
    run("first", [{"flip": {"axis": "horizontal"}}], "second")
    cli("tile", "second", "-o", "tiles", "--size", 5)
    cli("untile", "tiles", "-o", "back", "--source-frame")
    np.testing.assert_array_equal(
        load("back/images/a.png"), np.pad(IMAGE[2:11, 2:11], [(2, 2), (2, 7), (0, 0)])
    )


def test_steps_may_follow_untile():
    tile()
    run("tiles", ["untile", {"flip": {"axis": "vertical"}}])
    np.testing.assert_array_equal(load("out/images/a.png"), IMAGE[::-1])


def test_masks_may_be_added_to_tiles_by_their_keys():
    tile()
    for line in records("tiles")[1:]:
        save(f"drawn/{line['key']}.png", MASK[:10, :10])
    result = report("tile", "tiles", "--masks", "drawn", "-o", "out", "--size", 10, "--on-error", "skip")
    assert result["samples"] == len(tree("out/masks")) == 3
    assert (
        "tiles/images/a_y00000_x00000.png has no mask drawn/a_y00000_x00000.*" in result["failed"][0]["error"]
    )


def test_masks_cannot_be_added_while_tiles_are_joined():
    tile()
    with pytest.raises(cropctl.PipelineError, match="give them to a second run"):
        run({"images": "tiles", "masks": "masks"}, ["untile"])


def test_untile_says_what_it_needs():
    assert "in is not a cropctl output" in cli("untile", "in", "-o", "back", status=2).stderr
    run("in", [{"resize": {"size": 5}}])
    assert "add --source-frame" in cli("untile", "out", "-o", "back", status=2).stderr
    Path("out/manifest.json").unlink()
    assert "finish it" in cli("untile", "out", "-o", "back", status=2).stderr


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (Path.unlink, "cannot be read"),
        (lambda path: save(path, IMAGE), "give changed tiles as `predictions`"),
    ],
)
def test_a_tile_that_is_gone_or_changed_is_named(damage, message):
    tile()
    damage(Path("tiles/images/a_y00003_x00008.png"))
    (failure,) = report("untile", "tiles", "-o", "back", status=1)["failed"]
    assert failure["error"].startswith("tiles/images/a_y00003_x00008.png")
    assert message in failure["error"]


def test_a_manifest_that_lacks_a_field_is_named():
    tile()
    Path("tiles/manifest.json").write_text(
        json.dumps({k: v for k, v in manifest("tiles").items() if k != "splits"})
    )
    assert "tiles/manifest.json is damaged" in cli("untile", "tiles", "-o", "back", status=1).stderr


@pytest.mark.parametrize(
    "change",
    [
        lambda line: line | {"key": "../../x"},
        lambda line: line | {"split": "../x"},
        lambda line: line | {"cuts": [line["cuts"][0] | {"key": "../../x"}]},
        lambda line: line | {"slots": {"image": line["slots"]["image"] | {"file": "../in/a.png"}}},
        lambda line: line | {"slots": line["slots"] | {"extras/x/../../../y": line["slots"]["image"]}},
    ],
)
@pytest.mark.parametrize("command", [["untile"], ["tile", "--size", 5]])
def test_no_receipt_leads_out_of_a_folder(change, command, tmp_path):
    tile()
    rewrite_receipt(change)
    before = tree(tmp_path)
    assert "is not inside the output" in cli(*command, "tiles", "-o", "out", status=1).stderr
    assert tree(tmp_path) == before
