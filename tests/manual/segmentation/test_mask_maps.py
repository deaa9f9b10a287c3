"""`input.masks.map` and `background`, and the counts of mask values."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image

import cropctl
from cropctl.errors import PipelineError
from tests.support.jobs import cli, load, manifest, noise, records, report, save

IDS = np.random.default_rng(0).integers(0, 3, (11, 14)).astype(np.uint8)
COLOURS = np.uint8([[255, 255, 255], [0, 0, 255], [0, 255, 0]])
BY_COLOUR = {"#FFF": 0, "0, 0, 255": 1, "#00ff00": 2}


def with_palette(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(colours.tobytes())
    return image


def with_alpha(pixels, alpha=255):
    return np.dstack([pixels, np.broadcast_to(alpha, IDS.shape).astype(np.uint8)])


def given(mask, name="a.png"):
    save(f"in/{Path(name).stem}.png", noise(*np.shape(mask)[:2]))
    save(f"masks/{name}", mask)


def run(steps=(), output=(), **masks):
    source = {"images": "in", "masks": {"path": "masks", **masks}}
    return cropctl.run({"input": source, "steps": list(steps), "output": {"path": "out", **dict(output)}})


def error_of(**masks):
    with pytest.raises(cropctl.InputsFailed) as raised:
        run(**masks)
    return raised.value.report.failed[0]["error"]


def counts_of(*masks):
    return {
        str(value): n for value, n in Counter(np.concatenate([m.ravel() for m in masks]).tolist()).items()
    }


@pytest.mark.parametrize(
    ("name", "mask", "ids"),
    [
        ("gray.png", IDS * 7, {0: 0, 7: 1, 14: 2, 300: 1}),
        ("other.png", IDS * 7, {0: 0, 7: 1, "other": 2}),
        ("16-bit.png", IDS.astype(np.uint16) * 256, {0: 0, 256: 1, 512: 2, -1: 1}),
        ("int32.tif", IDS.astype(np.int32) - 1, {-1: 0, 0: 1, 1: 2}),
        ("float.tif", IDS.astype(np.float32) * 10, {0: 0, 10: 1, 20: 2}),
        ("indices.png", with_palette(2 - IDS, COLOURS), {2: 0, 1: 1, 0: 2}),
        ("gray-as-rgb.png", np.dstack([IDS * 100] * 3), {0: 0, 100: 1, "other": 2}),
        ("gray-alpha.png", with_alpha(IDS * 100), {0: 0, 100: 1, 200: 2}),
        ("rgb.png", COLOURS[IDS], BY_COLOUR),
        ("rgba.png", with_alpha(COLOURS[IDS], 200 + IDS), BY_COLOUR),
        ("palette.png", with_palette(2 - IDS, COLOURS[::-1]), BY_COLOUR),
        ("grays.png", IDS * 17, {"#000": 0, "#111111": 1, (34, 34, 34): 2}),
        ("clear.png", with_alpha(COLOURS[IDS], IDS), {"transparent": 0, "#00f": 1, "#0f0": 2}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_kind_of_mask_becomes_gray_ids(name, mask, ids):
    given(mask, name)
    made = run(map=ids)
    with Image.open(next(Path("out/masks").iterdir())) as result:
        assert result.mode == "L" and np.array_equal(result, IDS)
    assert made.mask_pixels == {"all": counts_of(IDS)} and not made.warnings
    assert manifest("out")["palettes"] == []


def test_a_white_bit_is_white():
    given(IDS > 0)
    run(map={"#ffffff": 5, "other": 0})
    assert np.array_equal(load("out/masks/a.png"), 5 * (IDS > 0))


@pytest.mark.parametrize(
    ("last", "fill", "dtype"), [(300, 0, "uint16"), (2, -100, "int16"), (2, 10**5, "int32")]
)
def test_the_dtype_holds_the_ids_and_the_unmapped_fill(last, fill, dtype):
    given(IDS)
    run([{"pad": {"amount": 1}}], {"format": "npy"}, map={0: 9, 1: 1, 2: last}, fill=fill)
    expected = np.pad(np.array([9, 1, last], dtype)[IDS], 1, constant_values=fill)
    np.testing.assert_array_equal(np.load("out/shard-000000.mask.npy")[0, ..., 0], expected, strict=True)


@pytest.mark.parametrize(
    ("mask", "ids", "words"),
    [
        (IDS * 7, {0: 0, 7: 1}, "has the value 14, which `input.masks.map` does not list"),
        (IDS * 7, {0: 0}, "has the values 7, 14, which"),
        (COLOURS[IDS], {"#fff": 0, "#00f": 1}, "has the colour #00ff00, which"),
        (with_palette(IDS, COLOURS), {"#fff": 0, "#00f": 1}, "has the colour #00ff00, which"),
        (noise(11, 14), BY_COLOUR, "blurred by JPEG"),
        (COLOURS[IDS], {255: 0, "other": 1}, "has colours, such as #0000ff, but"),
        (IDS.astype(np.uint16), BY_COLOUR, "holds uint16 ids, but"),
    ],
    ids=range(7),
)
def test_what_a_map_does_not_cover_is_named(mask, ids, words):
    given(mask)
    assert (error := error_of(map=ids)).startswith("masks/a.png ") and words in error


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize(("last", "nodata"), [(255, 255), (0, None)])
def test_nodata_stays_only_with_an_id_of_its_own(last, nodata):
    save("in/a.png", noise(11, 14))
    Path("masks").mkdir()
    tifffile.imwrite("masks/a.tif", IDS, extratags=[(42113, "s", 0, "2")])
    run(map={0: 0, 1: 1, 2: last})
    with rasterio.open("out/masks/a.tif") as result:
        assert result.nodata == nodata


def test_a_huge_mask_is_mapped_by_window_and_counted_as_it_is_streamed():
    ids = np.random.default_rng(0).integers(0, 3, (1100, 48))
    tifffile.imwrite("a.tif", noise(1100, 48), tile=(16, 16))
    tifffile.imwrite("mask.tif", COLOURS[ids], tile=(16, 16))
    source = {"images": "a.tif", "masks": {"path": "mask.tif", "map": BY_COLOUR}, "max_pixels": 1000}
    made = cropctl.run({"input": source, "steps": [{"pad": {"amount": 3}}], "output": "out"})
    assert np.array_equal(tifffile.imread("out/masks/a.tif"), np.pad(ids, 3, constant_values=255))
    assert made.mask_pixels == {"all": counts_of(ids)}


@pytest.mark.parametrize("format", ["files", "webdataset"])
def test_stored_masks_are_mapped_without_a_path(format):
    given(COLOURS[IDS])
    run(output={"format": format})
    Path("p.yaml").write_text(
        json.dumps({"input": {"images": "out", "masks": {"map": BY_COLOUR}}, "output": "b"})
    )
    assert report("plan", "p.yaml")["steps"][0]["mask"]["channels"] == [1]
    cli("preview", "p.yaml")
    cli("run", "p.yaml")
    assert np.array_equal(load("b/masks/a.png"), IDS)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.csv", "r,g,b,id\n0,0,255,1\n255,255,255,0\nother,,,2\n"),
        ("m.csv", 'name,r,g,b\nsky, 255, 255, 255\n"the\nsea", 0.0, 0.0, 255.0\ngrass, 0, 255, 0\n'),
        (
            "m.csv",
            "\ufeffClasses;;\r\n\r\nClass;Color;ID\r\nsea;#0000FF;1\r\nsky;255,255,255;0\r\nx;Other;2\r\n;;",
        ),
        ("m.csv", "# a note\n#0000ff,1\n#ffffff,0\n#00ff00,2"),
        ("m.tsv", "name\tid\ttrainId\nsea\t1\t1\nsky\t0\t0\ngrass\t2\t2\n"),
        ("m.csv", "trainId,id\n0,0\n1,1\n2,2\n2,9\n"),
        ("m.txt", "0 0\n1 1\n2 2\n"),
        ("m.yaml", '"#0000ff": 1\n255,255,255: 0\nother: 2\n'),
        ("m.json", '{"0": 0, "1": 1, "2": 2}'),
    ],
    ids=range(9),
)
def test_a_map_in_a_file(name, text):
    given(with_palette(IDS, COLOURS))
    Path(name).write_bytes(text.encode())
    run(map=name)
    assert np.array_equal(load("out/masks/a.png"), IDS)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("m.csv", "value,id\n1,1\n1,2\n", "m.csv:3: `1` has two ids, 1 and 2"),
        ("m.yaml", "1: 1\n2:\n", "m.yaml:2: an empty value is not a number"),
        ("m.csv", "value,id\n1,1\n2\n", "m.csv:3: an empty value is not a number"),
        ("m.csv", "color,id\n0,0,255,1\n", "m.csv:2: this row has 4 cells"),
        ("m.csv", "color,id\n0000ff,1\n", 'write it as "#0000ff"'),
        ("m.csv", "r,g,b,weight\n0,0,255,7\n", "m.csv:1: it is not clear which columns"),
        ("m.csv", "id,name\n1,road\n", "m.csv:1: it is not clear which columns"),
        ("m.csv", "label,id\n7,1\n", "m.csv:1: it is not clear which columns"),
        ("m.csv", "color,id\n#00zzff,1\n", "m.csv:2: `#00zzff` is not a value"),
        ("m.csv", 'value,id,name\n0,0,"road\n1,1,car\n', "check its quotes"),
        ("m.csv", "value,id\n", "lists no value"),
        ("m.csv", "1,1\n" * 300_000, "larger than the 1 MiB"),
        ("m.yaml", '7: 0\n"#0000ff": 1', "m.yaml:2: of `7` and `#0000ff`, only one is a colour"),
        ("m.yaml", '"#fff": 0\n#0000ff: 1\nother: 2', "m.yaml:2: `#` starts a comment"),
        ("m.yaml", "{#0000ff: 1}", "m.yaml:1: `#` starts a comment"),
        ("m.yaml", "0: [0, 0, 255]", 'the colour comes first, and then its id, as in "#0000ff": 0'),
        ("m.yaml", "{0,0,255: 1}", 'a colour in a map as "0,0,255"'),
        ("m.yaml", "```yaml\n7: 0\n```", "remove the ``` lines"),
        ("m.csv", "name,value,id\nroad,7,0\nthe end\n", "m.csv:3: the row `the end` has no value"),
        ("m.yaml", "- 7", "is not a map"),
    ],
    ids=range(20),
)
def test_a_bad_map_file_is_refused_with_its_line(name, text, words):
    given(IDS)
    Path(name).write_text(text)
    with pytest.raises(PipelineError) as raised:
        run(map=name)
    assert words in str(raised.value)


@pytest.mark.parametrize(
    ("masks", "words"),
    [
        ({"map": {"road": 1}}, "`road` is not a value of a mask"),
        ({"map": {"7:0": None}}, "needs a space after its colon, as in `7: 0`"),
        ({"background": None}, "a colour in quotes"),
        ({"map": {"0,0,256": 1}}, "from 0 to 255"),
        ({"map": "none.csv"}, "none.csv does not exist"),
        ({"map": {1: 1}, "background": "#fff"}, "give `background` as ids"),
        ({"map": {1: 1}, "fill": [0, 0, 255]}, "give `fill` as one id"),
    ],
)
def test_bad_keys_are_refused(masks, words):
    given(IDS)
    with pytest.raises(PipelineError, match=words):
        run(**masks)


@pytest.mark.parametrize(
    "settings", [["map=1=5, other=0"], ["map.1=5", "map.other=0"], ["map.#010101=5", "map.other=0"]]
)
def test_a_map_can_be_typed_on_the_command_line(settings):
    given(IDS)
    cli(
        "tile",
        "in",
        "--masks=masks",
        "--size=14x11",
        "-o",
        "out",
        *(f"--set=input.masks.{s}" for s in settings),
    )
    assert np.array_equal(load("out/masks/a_y00000_x00000.png"), 5 * (IDS == 1))


def test_a_rerun_follows_the_entries_of_the_file():
    given(IDS)
    Path("m.csv").write_text("0,0\nother,1\n")
    run(map="m.csv")
    Path("m.csv").write_text("value,id\n0,0\nother,1\n")
    assert run(map="m.csv").shards_written == 0
    Path("m.csv").write_text("value,id\n0,0\nother,7\n")
    assert run(map="m.csv").shards_written == 1
    assert np.array_equal(load("out/masks/a.png"), 7 * (IDS > 0))


@pytest.mark.parametrize(
    ("mask", "masks", "kept"),
    [
        (np.uint8([[0, 255, 1]]), {"background": [0, 255]}, [2]),
        (np.uint8([[0, 255, 1]]), {"background": 255}, [0, 2]),
        (np.uint8([[0, 255, 1]]), {"map": {0: 1, "other": 0}}, [0]),
        (COLOURS[None], {"background": "#ffffff"}, [1, 2]),
        (COLOURS[None], {"background": [0, 0, 255]}, [0, 2]),
        (np.uint8([[0, 255, 1]]), {"background": "#ffffff"}, [0, 2]),
        (with_palette(np.uint8([[2, 1, 0]]), COLOURS), {"background": "#ffffff"}, [0, 1]),
    ],
)
def test_background_says_what_is_empty(mask, masks, kept):
    given(mask)
    made = run([{"tile": {"size": 1}}], {"keep_empty": 0}, **masks)
    assert [record["placement"]["x"]["offset"] for record in records("out")] == kept
    assert sum(made.mask_pixels["all"].values()) == len(kept)


@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_counts_are_by_split_and_without_padding_also_after_a_rerun(mode):
    command = "tile", "in", "--masks=masks", "-o", "out", "--size=8", "--edge=pad", f"--pad-mode={mode}"
    command += "--split=folders", "--shard-size=3"
    for name, mask in {"train/a": IDS, "val/b": IDS // 2, "train/c": IDS + 5}.items():
        save(f"in/{name}.png", noise(11, 14, seed=ord(name[-1])))
        save(f"masks/{name}.png", mask)
        made = report(*command)
    expected = {"train": counts_of(IDS, IDS + 5), "val": counts_of(IDS // 2)}
    assert made["shards_written"] < made["shards"]
    assert (
        made["mask_pixels"] == manifest("out")["mask_pixels"] == report(*command)["mask_pixels"] == expected
    )
    share = (IDS == 2).mean()
    assert f"mask values in val: 0 ({1 - share:.1%}), 1 ({share:.1%})" in cli(*command).stderr


@pytest.mark.parametrize("size", [5, 7, 9, 23])
def test_padding_that_was_resized_is_not_counted(size):
    given(IDS)
    made = run([{"pad": {"amount": 3}}, {"resize": {"size": size}}], fill=255)
    mask = load("out/masks/a.png")
    assert made.mask_pixels == {"all": counts_of(mask[mask != 255])}


def test_too_many_values_give_no_counts_rather_than_some():
    given(IDS)
    given(np.arange(1600, dtype=np.uint16).reshape(40, 40), "b.png")
    assert run(output={"shard_size": 1}).mask_pixels == {}
