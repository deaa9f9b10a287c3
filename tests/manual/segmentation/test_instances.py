"""`untile --instances`, and the stop of a plain `untile` that would mix instances up."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image
from rasterio import features

import cropctl
from tests.support.jobs import cli, load, records, report, save
from tests.support.maps_and_slides import predict, read_map, write_map
from tests.support.nuclei import f1, jittered, nuclei, ragged, renumbered, same_objects

TRUTH = nuclei(150, 200, 70, seed=100)
UNTILE = ("untile", "tiles", "--predictions", "p", "-o", "out")


def tile(truth, *options):
    """The image is the truth itself, so that a model can read its tile's objects off it."""
    save("in/a.npy", truth[..., None])
    cli("tile", "in", "-o", "tiles", "--encode", "png", *options)


def find_objects(mistakes=lambda ids, rng: ids, dtype=np.uint16):
    rng = np.random.default_rng(0)
    for line in records("tiles"):
        ids = load(f"tiles/{line['slots']['image']['file']}")
        save(f"p/{line['key']}.npy", renumbered(mistakes(ids, rng), rng).astype(dtype))


def instances(*options):
    cli(*UNTILE, "--instances", *options)
    (path,) = Path("out/predictions").iterdir()
    return tifffile.imread(path)


def through_pipeline(truth, model, untile=None, **grid):
    def call(batch):
        return np.stack([model(tile[..., 0])[..., None] for tile in batch]).astype(truth.dtype)

    steps = [{"tile": grid}, {"call": {"function": call}}, {"untile": untile or {"instances": True}}]
    return cropctl.Pipeline(steps)(truth[..., None])[0].image[..., 0]


def by_region(ids, rng=None):
    """As a model numbers objects: each piece of one that the border has cut apart gets a number."""
    regions = features.shapes(ids.astype(np.int32), mask=ids > 0)
    shapes = [(region, number) for number, (region, _) in enumerate(regions, 1)]
    return features.rasterize(shapes, ids.shape, dtype="uint16") if shapes else ids


@pytest.mark.parametrize(("size", "overlap"), [(64, 32), (96, 16), (200, 50)])
def test_stardists_nuclei_come_back(corpus, size, overlap):
    truth = tifffile.imread(corpus / "data/stacks/stardist/mask2d.tif")
    tile(truth, "--size", size, "--overlap", overlap)
    find_objects()
    found = instances()
    assert same_objects(found, truth) and found.max() == 125
    for mistakes in jittered, ragged:
        find_objects(mistakes)
        assert f1(instances(), truth) >= 0.98


@pytest.mark.parametrize("edge", ["shift", "pad", "partial"])
def test_perfect_tiles_give_the_objects_back_numbered_from_one(edge):
    tile(TRUTH, "--size", 64, "--overlap", 16, "--edge", edge)
    find_objects()
    found = instances()
    assert same_objects(found, TRUTH)
    assert np.unique(found).tolist() == list(range(len(np.unique(TRUTH))))
    with tifffile.TiffFile("out/predictions/a.tif") as file:
        assert file.pages[0].predictor == 1  # ImageJ undoes no other


@pytest.mark.parametrize("seed", range(8))
def test_any_grid_with_an_overlap_is_exact(seed):
    rng = np.random.default_rng(seed)
    truth = nuclei(70, 90, 40, seed, radii=(3, 25))
    size = int(rng.integers(16, 60))
    overlap = int(rng.choice([1, size // 4, size // 2]))
    found = through_pipeline(truth, lambda ids: renumbered(ids, rng), size=size, overlap=overlap)
    assert same_objects(found, truth)


@pytest.mark.parametrize("overlap", [0, 4])
def test_an_object_that_leaves_a_tile_and_returns_is_one(overlap):
    truth = np.zeros((60, 60), np.uint16)
    truth[5:55, 5:55] = 1
    truth[12:48, :48] = 0  # a C over nine tiles
    truth[26:34, 10:30] = 2
    assert same_objects(through_pipeline(truth, by_region, size=22, overlap=overlap), truth)


@pytest.mark.parametrize(("overlap", "least_f1"), [(0, 0.95), (16, 0.98)])
def test_jittered_outlines_still_match(overlap, least_f1):
    rng = np.random.default_rng(0)
    found = through_pipeline(TRUTH, lambda ids: renumbered(jittered(ids, rng), rng), size=64, overlap=overlap)
    assert f1(found, TRUTH) >= least_f1


@pytest.mark.parametrize(
    ("left", "right", "joined"),
    [
        (
            "00011110",
            "00000000",
            "000111100000",
        ),  # the nearer tile's object is whole, though the other misses it
        ("00000111", "00000000", "000000000000"),  # no sliver is left of what the nearer tile does not see
        ("00001111", "11220000", "000011220000"),  # one tile's mistake does not join two objects
    ],
)
def test_tiles_that_disagree(left, right, joined):
    tiles = iter(np.array([list(row)], np.uint8) for row in (left, right))
    found = through_pipeline(np.zeros((1, 12), np.uint8), lambda _: next(tiles), size=(1, 8), stride=(1, 4))
    assert "".join(map(str, found[0])) == joined


def test_ids_past_16_bits_and_a_huge_image_in_little_memory(monkeypatch):
    monkeypatch.setattr("cropctl.job.worker.encoding.STREAMED_BYTES", 1 << 20)
    dots = np.zeros((512, 256), np.uint16)
    dots[::4, ::8] = np.arange(1, 4097).reshape(128, 32)
    tile(np.zeros((17 * 512, 256), np.uint8), "--size", "256x512")
    for line in records("tiles"):
        save(f"p/{line['key']}.png", dots)
    instances()  # so that imports do not count
    tracemalloc.start()
    cli(*UNTILE, "--instances", "--rebuild", "--workers", 1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    found = tifffile.imread("out/predictions/a.tif")
    assert np.array_equal(np.sort(found[found > 0]), np.arange(1, 17 * 4096 + 1))
    assert peak < found.nbytes


def test_a_missing_tile_is_a_gap_only_on_request():
    tile(TRUTH, "--size", 50, "--overlap", 10)
    find_objects(dtype=np.float32)
    Path("p/a_y00000_x00000.npy").unlink()
    assert "--missing fill" in cli(*UNTILE, "--instances", status=1).stderr
    found = instances("--missing", "fill", "--fill", -1)
    expected = TRUTH.astype(int)
    expected[:40, :40] = -1
    assert same_objects(found, expected) and (found[:40, :40] == -1).all()


def test_one_split_in_the_sources_frame_as_polygons_for_qupath():
    save("in/train/b.png", TRUTH[:60, :60])
    save("in/val/a.png", TRUTH)
    cli(
        "tile",
        "in",
        "-o",
        "tiles",
        "--size",
        128,
        "--overlap",
        32,
        "--step",
        "resize: {scale: 2, filter: nearest}",
    )
    find_objects()
    options = "--split", "val", "--source-frame", "--labels-to", "geojson", "--classes", "nucleus"
    cli(*UNTILE, "--instances", *options)
    (path,) = Path("out").rglob("*.tif")
    found = tifffile.imread(path)
    assert same_objects(found, TRUTH)

    (path,) = Path("out").rglob("*.geojson")
    objects = json.loads(path.read_text())["features"]
    assert len(objects) == found.max()
    y, x = np.indices(found.shape) + 0.5
    for feature in objects:
        properties = feature["properties"]
        assert (properties["objectType"], properties["classification"]) == ("detection", {"name": "nucleus"})
        inside = shapely.contains_xy(shapely.geometry.shape(feature["geometry"]), x, y)
        assert np.array_equal(inside, found == properties["mask_value"])


def test_a_map_keeps_its_place_and_its_gaps():
    valid = np.full(TRUTH.shape, 255, np.uint8)
    valid[:10] = 0
    write_map("in/a.tif", TRUTH[..., None], valid=valid)
    cli("tile", "in", "-o", "tiles", "--size", 96, "--overlap", 16)
    predict("tiles", "p", lambda ids: renumbered(ids, np.random.default_rng(0)))
    assert same_objects(instances(), TRUTH)
    assert read_map("out/predictions/a.tif")[1]["transform"] == read_map("in/a.tif")[1]["transform"]
    assert np.array_equal(tifffile.imread("out/predictions/a.tif", key=1), valid > 0)


def test_tiles_of_tiles_and_palette_files():
    save("in/a.png", TRUTH.astype(np.uint8))
    cli("tile", "in", "-o", "large", "--size", 120, "--overlap", 20)
    cli("tile", "large", "-o", "tiles", "--size", 70, "--overlap", 20)
    find_objects(dtype=np.uint8)
    for path in list(Path("p").iterdir()):
        image = Image.fromarray(np.load(path))
        image.putpalette(bytes(range(255, -1, -1)) * 3)
        save(path.with_suffix(".png"), image)
        path.unlink()
    assert same_objects(instances(), TRUTH)


def test_each_page_of_a_stack_is_numbered_by_itself():
    stack = np.stack([TRUTH, TRUTH[::-1]])
    tifffile.imwrite("a.tif", stack, imagej=True, metadata={"axes": "TYX"})
    cli("tile", "a.tif", "-o", "tiles", "--size", 128, "--overlap", 16)
    predict("tiles", "p", lambda ids: renumbered(ids, np.random.default_rng(0)))
    assert "numbered by themselves" in report(*UNTILE, "--instances")["choices"][0]
    found = tifffile.imread("out/predictions/a.tif")
    assert same_objects(found[0], stack[0]) and same_objects(found[1], stack[1])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda ids: (ids > 0) * np.uint8(255), "masks and not instances"),
        (lambda ids: ids / 7, "not whole numbers"),
        (lambda ids: ids.repeat(3, axis=2), "one channel of ids, but the predictions have 3"),
    ],
)
def test_what_holds_no_instances_is_refused(model, message):
    tile(TRUTH, "--size", 128, "--overlap", 16)
    predict("tiles", "p", model)
    assert message in cli(*UNTILE, "--instances", status=1).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--predictions", "p", "--argmax"], "`argmax` is for scores or classes"),
        (["--predictions", "p", "--fill", 7], "would pass for an object's id"),
        (["--detections", "p"], "`instances` is for pixels"),
        ([], "add `predictions`"),
    ],
)
def test_options_that_cannot_apply(options, message):
    assert message in cli("untile", "tiles", "-o", "out", "--instances", *options, status=2).stderr


# --- Without the flag ---


@pytest.mark.parametrize(("overlap", "mistakes"), [(0, jittered), (16, ragged)])
def test_a_plain_untile_of_instances_stops_and_has_two_ways_on(overlap, mistakes):
    tile(TRUTH, "--size", 64, "--overlap", overlap)
    find_objects(mistakes)
    message = cli(*UNTILE, status=2).stderr
    assert "--instances" in message and "--blend center" in message
    assert not Path("out").exists()
    cli(*UNTILE, "--blend", "center")


def test_a_call_that_gives_instances_stops_too():
    rng = np.random.default_rng(0)
    with pytest.raises(cropctl.InputError, match="instances: true"):
        through_pipeline(TRUTH, lambda ids: renumbered(ids, rng), {"missing": "fail"}, size=64, overlap=16)


def classes_of(ids):
    return np.where(ids > 0, ids % 4 + 1, 0)


def with_wrong_objects(ids, rng):
    objects = np.arange(TRUTH.max() + 1)
    is_wrong = (rng.random(len(objects)) < 0.4) & (objects > 0)
    return np.where(is_wrong, rng.integers(1, 5, len(objects)), classes_of(objects))[ids]


@pytest.mark.parametrize(
    "model",
    [
        lambda ids, rng: classes_of(ragged(ids, rng)),
        lambda ids, rng: np.where(
            rng.random(ids.shape) < 0.3, rng.integers(0, 5, ids.shape), classes_of(ids)
        ),
        with_wrong_objects,
        lambda ids, rng: np.full(ids.shape, rng.integers(1, 4)),  # a class for each tile
        lambda ids, rng: rng.integers(1, 200, ids.shape),  # scores
        lambda ids, rng: jittered(ids, rng),  # instances that have their image's ids already
    ],
)
def test_noisy_classes_do_not_stop(model):
    rng = np.random.default_rng(0)
    tile(TRUTH, "--size", 64, "--overlap", 16)
    predict("tiles", "p", lambda ids: model(ids[..., 0], rng).astype(np.uint8))
    assert report(*UNTILE)["samples"] == 1
