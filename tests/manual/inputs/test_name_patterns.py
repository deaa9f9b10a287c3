"""`input.name`, globs on both sides, and the errors that give the pattern which would match."""

import re
from pathlib import Path

import numpy as np
import pytest
import yaml

import cropctl
from cropctl.errors import PipelineError
from tests.support.jobs import cli, load, noise, records, report, save, write_tar
from tests.support.label_sets import SIZE, coco, pipeline, put

ROW = "0 .5 .5 .2 .2\n"


def draw(pairs):
    """Saves each image with its mask, whose value is its place in `pairs`."""
    for value, (image, mask) in enumerate(pairs.items()):
        save(image, noise(4, 4, seed=value))
        if mask:
            save(mask, np.full((4, 4), value, np.uint8))


def run(input, status=0):
    file = pipeline(Path(), input)
    return cli("run", file, status=2).stderr if status == 2 else report("run", file, status=status)


def assert_paired(pairs, role="mask"):
    lines = records("out")
    assert len(lines) == sum(map(bool, pairs.values()))
    for line in lines:
        (value,) = (n for n, image in enumerate(pairs) if image.endswith(f"/{line['source']}"))
        assert load(f"out/{line['slots'][role]['file']}").max() == value


def each(image, mask, *parts):
    return {image.format(*part.split()): mask.format(*part.split()) for part in parts}


CITYSCAPES = each(
    "d/leftImg8bit/{0}/{1}/{1}_000000_00001{2}_leftImg8bit.png",
    "d/gtFine/{0}/{1}/{1}_000000_00001{2}_gtFine_labelIds.png",
    "train ulm 1", "train ulm 2", "train jena 1", "val lindau 9",
)  # fmt: skip
POTSDAM = each("d/rgb/top_potsdam_{0}_RGB.tif", "d/all/top_potsdam_{0}_label.tif", "2_1", "2_10", "2_11")
DEEPGLOBE = each("d/{0}_sat.jpg", "d/{0}_mask.png", "1", "12", "123")
LOVEDA = each(
    "d/{0}/{1}/images_png/{2}.png", "d/{0}/{1}/masks_png/{2}.png",
    "Train Rural 0", "Train Urban 0", "Train Urban 1", "Val Rural 0",
)  # fmt: skip


@pytest.mark.parametrize("role", ["mask", "pair"])
@pytest.mark.parametrize(
    ("pairs", "images", "name", "others", "their_name"),
    [
        (CITYSCAPES, "d/leftImg8bit", "{stem}_leftImg8bit", "d/gtFine", "{stem}_gtFine_labelIds"),
        (CITYSCAPES, "d/leftImg8bit/**/*_leftImg8bit.png", "", "d/gtFine/**/*_gtFine_labelIds.png", ""),
        (POTSDAM, "d/rgb", "{stem}_RGB", "d/all", "{stem}_label"),
        (DEEPGLOBE, "d", "{stem}_sat", "d", "{stem}_mask"),
        (DEEPGLOBE, "d", "{stem}_sat.jpg", "d/*_mask.png", "{stem}_mask"),
        (DEEPGLOBE, "d/*_sat.{jpg,jpeg}", "", "d/*_mask.*", ""),
        (LOVEDA, "d/*/*/images_png", "", "d/*/*/masks_png", ""),
        (LOVEDA, "d/{Train,Val}/**/images_png/*.png", "", "d/**/masks_png", ""),
        (each("d/{0}_a.png", "d/{0}.png", "1", "2"), "d", "{stem}_a", "d", ""),
        (each("d/{0}.png", "d/{0}_m.png", "1", "2"), "d", "{stem}.png", "d", "{stem}_m"),
        (each("d/{0}.png", "d/{0}_m.png", "1", "2"), "d/*.png", "", "d/*_m.png", ""),
        (each("d/{0}/ct.png", "d/{0}/seg.png", "p1", "p2"), "d/*/ct.png", "", "d/*/seg.png", ""),
        (each("d/x{0}/i{1}.png", "d/y{0}/m{1}.png", "1 23", "12 3"), "d/x*/i*", "", "d/y*/m*", ""),
        (each("d/{0}/i/a_x.png", "d/{0}/m/a_y.png", "1", "2"), "d/*/i", "{stem}_x", "d/*/m", "{stem}_y"),
        (each("d/{0}_x.png", "m/{0}_x.png", "1", "2"), "d", "{stem}_x", "m", ""),
    ],
)
def test_files_are_paired(pairs, images, name, others, their_name, role):
    draw(pairs)
    companions = {"path": others, "name": their_name or "{stem}"}
    result = run({"images": images, "name": name or "{stem}", f"{role}s": companions})
    assert (result["warnings"], result["ignored"]) == ([], {})
    assert_paired(pairs, role)


def test_keys_stay_the_files_names_and_the_others_are_counted():
    draw({"d/1_sat.jpg": "d/1_mask.png", "d/1_preview.jpg": None, "d/2_SAT.jpg": "d/2_mask.png"})
    result = run({"images": "d", "name": "{stem}_sat", "masks": {"path": "d", "name": "{stem}_mask"}})
    assert [line["key"] for line in records("out")] == ["1_sat"]
    assert result["ignored"] == {"files that do not fit `input.name`": 2, "masks without an image": 1}
    assert [warning["examples"] for warning in result["warnings"]] == [["d/2_mask.png"]]


def test_an_image_whose_mask_is_lost_does_not_take_another():
    draw({"d/a/i/11.png": "d/a/m/11.png", "d/a/i/12.png": None, "d/a/i/2.png": "d/a/m/2.png"})
    result = run({"images": "d/*/i/1*.png", "masks": "d/*/m/*.png"}, status=1)
    assert [failure["source"] for failure in result["failed"]] == ["a/i/12.png"]


def test_a_mask_without_an_image_is_warned_of_if_the_globs_are_alike():
    draw(LOVEDA)
    Path("d/Train/Urban/images_png/1.png").unlink()
    (warning,) = run({"images": "d/*/*/images_png", "masks": "d/*/*/masks_png"})["warnings"]
    assert warning["examples"] == ["d/Train/Urban/masks_png/1.png"]


def test_a_folder_without_any_mask_is_told_how_to_be_left_out():
    draw(LOVEDA | {"d/Test/Rural/images_png/7.png": None})
    (failure,) = run({"images": "d/*/*/images_png", "masks": "d/*/*/masks_png"}, status=1)["failed"]
    glob = re.search(r"nothing in Test/ has one.* '(.*)'", failure["error"])[1]
    cropctl.run(
        {"input": {"images": f"d/{glob}", "masks": "d/*/*/masks_png"}, "output": "out"}, overwrite=True
    )
    assert_paired(LOVEDA)


def test_a_folder_with_braces_in_its_name_is_no_glob():
    draw({"d/{a,b}/1.png": None, "d/a/2.png": None})
    assert cropctl.run({"input": "d/{a,b}", "output": "out"}).samples == 1


@pytest.mark.parametrize(
    ("pairs", "input"),
    [
        (CITYSCAPES, {"images": "d/leftImg8bit", "masks": {"path": "d/gtFine"}}),
        (CITYSCAPES, {"images": "d", "masks": {"path": "d"}}),
        (CITYSCAPES, {"images": "d/leftImg8bit", "name": "{stem}_leftimg", "masks": {"path": "d/gtFine"}}),
        (POTSDAM, {"images": "d/rgb", "masks": {"path": "d/all"}}),
        (POTSDAM, {"images": "d/rgb", "masks": {"path": "d/all", "name": "{stem}_label"}}),
        (DEEPGLOBE, {"images": "d/**", "masks": {"path": "d"}}),
        (DEEPGLOBE, {"images": "d/**", "masks": {"path": "d", "name": "{stem}_mask"}}),
        (LOVEDA, {"images": "d", "masks": {"path": "d"}}),
        (LOVEDA, {"images": "d/*/*/images_png", "masks": {"path": "d"}}),
        (each("i/img{0}.png", "m/gt{0}.png", "01", "02"), {"images": "i", "masks": {"path": "m"}}),
        (each("i/{0}.png", "m/gt/{0}_m.png", "1", "2"), {"images": "i", "masks": {"path": "m"}}),
    ],
)
def test_the_settings_in_the_error_work_as_pasted(pairs, input):
    draw(pairs)
    if pairs is CITYSCAPES:
        for mask in pairs.values():
            save(mask.replace("labelIds", "color"), noise(4, 4))
    error = run(input, status=2).partition("; set ")[2]
    settings = [f"--set={key}={yaml.safe_load(text)}" for key, text in re.findall(r"`(\S+): (.*?)`", error)]
    assert settings
    cli("run", "pipeline.yaml", *settings)
    assert_paired(pairs)


def test_other_kinds_of_mask_are_offered_too():
    draw(CITYSCAPES)
    for mask in CITYSCAPES.values():
        save(mask.replace("labelIds", "instanceIds"), noise(4, 4))
    error = run({"images": "d/leftImg8bit", "masks": "d/gtFine"}, status=2)
    assert error.endswith('could also be "{stem}_gtFine_instanceIds"\n')


def test_the_masks_of_another_split_are_not_offered():
    draw({"i/val/0.png": "m/train/0.png"})
    assert "has no mask" in run({"images": "i/val", "masks": "m"}, status=1)["failed"][0]["error"]


def test_a_name_that_fits_no_file_shows_one():
    draw(DEEPGLOBE)
    assert "they are named like 123_mask.png; correct" in run({"images": "d", "name": "{stem}_x"}, status=2)


def test_a_name_is_refused_for_samples_that_are_packed():
    write_tar("d/0.tar", {"a_x.png": noise(4, 4)})
    with pytest.raises(PipelineError, match="leave `name` out"):
        cropctl.run({"input": {"images": "d", "name": "{stem}_x"}, "output": "out"})


@pytest.mark.parametrize(
    "labels",
    [
        {"l/a.txt": ROW},
        {"l/a_sat.txt": ROW},
        {"l/a_sat.png.txt": ROW},
        {"l/x.json": coco({"bbox": [1, 1, 9, 9]}, image={"file_name": "a_sat.png"})},
        {"l/x.json": coco({"bbox": [1, 1, 9, 9]}, image={"file_name": "a.png"})},
    ],
)
def test_labels_have_the_stem_or_the_whole_name(labels):
    save("d/a_sat.png", noise(*SIZE))
    put(Path(), labels)
    result = run({"images": "d", "name": "{stem}_sat", "labels": "l"})
    assert (result["objects"]["written"], result["warnings"]) == (1, [])


def test_labels_are_paired_by_globs():
    for count, site in enumerate(["north", "south"], 1):
        save(f"d/{site}/rgb/0.png", noise(*SIZE))
        put(Path(), {f"d/{site}/boxes/0.txt": "".join(f"0 .{n + 3} .5 .1 .1\n" for n in range(count))})
    run({"images": "d/*/rgb", "labels": "d/*/boxes"})
    rows = [Path(f"out/labels/{site}/rgb/0.txt").read_text().count("\n") for site in ("north", "south")]
    assert rows == [1, 2]


def test_labels_that_match_no_image_give_the_pattern():
    for stem in "12":
        save(f"d/{stem}_sat.png", noise(*SIZE))
        put(Path(), {f"l/{stem}.txt": ROW})
    assert 'set `input.name: "{stem}_sat"`' in run({"images": "d", "labels": "l"}, status=2)


@pytest.mark.parametrize("masks", ["m", "m/*.png", "m/a.png"])
def test_a_masks_world_file_is_counted_and_checked(masks):
    draw({"d/a.png": "m/a.png"})
    put(Path(), dict.fromkeys(["d/a.pgw", "m/a.pgw"], "2\n0\n0\n-2\n100\n200\n"))
    result = run({"images": "d", "masks": masks})
    assert (result["ignored"], result["warnings"]) == ({"world files of masks": 1}, [])
    put(Path(), {"m/a.pgw": "2\n0\n0\n-2\n1100\n200\n"})
    assert "do not overlap" in run({"images": "d", "masks": masks}, status=2)
