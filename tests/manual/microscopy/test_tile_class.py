"""`input.labels.tile_class`: patch classification. Classes are compared with shapely's areas."""

import json
import shlex
import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import shapely

import cropctl
from cropctl.labels.cover import Windows
from tests.support.asap import annotation, asap
from tests.support.jobs import cli, load, manifest, noise, records, report
from tests.support.label_sets import put
from tests.support.maps_and_slides import pyramid, write_slide
from tests.support.shards import FORMATS
from tests.support.vector_labels import feature

TUMOUR = shapely.Point(100.3, 120.1).buffer(90) - shapely.Point(96, 96).buffer(30)
MORE_TUMOUR = shapely.box(150, 100, 270, 170)  # which overlaps that, and must not count twice
STROMA = shapely.Polygon([(170, 0), (320, 0), (320, 230), (210, 130)])
REGIONS = {"Stroma": STROMA, "Tumor": TUMOUR | MORE_TUMOUR}
NAMES = ["background", "Stroma", "Tumor"]
TILE = "tile", "slides", "-o", "out", "--size", "32", "--labels", "regions", "--tile-class", "50%"


def qupath(*regions):
    return [feature(shape, objectType="annotation", classification={"name": name}) for name, shape in regions]


@pytest.fixture(autouse=True)
def _a_slide(_in_tmp_path):
    write_slide("slides/a.svs", pyramid(noise(256, 320), 2))
    put(Path("regions"), {"a.geojson": qupath(("Tumor", TUMOUR), ("Tumor", MORE_TUMOUR), ("Stroma", STROMA))})


def window_of(record):
    y, x = (
        [axis["offset"] + axis["scale"] * axis[end] for end in ("start", "stop")]
        for axis in sorted(record["placement"].values(), key=lambda axis: axis["source_axis"])
    )
    return shapely.box(min(x), min(y), max(x), max(y))


def class_of(record, regions=REGIONS, least=0.5):
    window = window_of(record)
    shares = {
        name: round(region.intersection(window).area / window.area, 9) for name, region in regions.items()
    }
    best = max(shares, key=shares.get)  # of equals, the first
    return best if shares[best] >= least else "background"


def classes_in(output):
    return [manifest(output)["classes"][record["class"]] for record in records(output)]


@pytest.mark.parametrize("format", FORMATS)
def test_the_class_is_the_label_in_every_format(format):
    result = report(*TILE, "--format", format)
    expected = [class_of(record) for record in records("out")]
    ids = [NAMES.index(name) for name in expected]
    assert result["classes"] == Counter(expected) and len(result["classes"]) == 3
    assert manifest("out")["class_counts"] == np.bincount(ids).tolist()
    dataset = cropctl.Dataset("out")
    assert (list(dataset.classes), [sample.class_id for sample in dataset]) == (NAMES, ids)
    if format == "files":
        assert [
            json.loads(line)["label"] for line in Path("out/metadata.jsonl").read_text().splitlines()
        ] == ids
        assert not Path("out/labels").exists()
    elif format == "webdataset":
        with tarfile.open("out/shard-000000.tar") as tar:
            assert [int(tar.extractfile(file).read()) for file in tar if file.name.endswith(".cls")] == ids
    elif format == "parquet":
        assert pyarrow.parquet.read_table("out/shard-000000.parquet")["label"].to_pylist() == ids
    elif format == "npy":
        assert np.load("out/shard-000000.cls.npy").tolist() == ids


@pytest.mark.parametrize(
    "flags",
    [
        ("--pixel-size", "0.5um", "--overlap", "8"),
        ("--pixel-size", "0.4um", "--edge", "pad", "--step", "rotate: {degrees: 90}"),
        ("--shard-size", "7", "--labels-to", "coco"),
    ],
)
@pytest.mark.parametrize("least", [0.1, 1])
def test_the_share_is_of_what_a_sample_shows(flags, least):
    cli(*TILE[:-1], least, *flags)
    assert classes_in("out") == [class_of(record, least=least) for record in records("out")]
    assert len(set(classes_in("out"))) > 1


def test_background_is_empty_and_plan_knows_it():
    cli(*TILE[:3], "all", *TILE[4:])
    command = *TILE, "--keep-empty", "0.25", "--paint", "classes"
    Path("job.yaml").write_text(cli(*command, "--print-pipeline").stdout)
    planned = report("plan", "job.yaml")
    result = report(*command)
    before, after = Counter(classes_in("all")), Counter(classes_in("out"))
    assert before - after == {"background": result["dropped"]["empty"]} and after["background"]
    assert (planned["samples"], planned["dropped"]) == (result["samples"], result["dropped"])
    assert not planned["upper_bound"]
    for record in records("out"):  # a painted mask has the same ids
        assert not record["class"] or record["class"] in load(f"out/{record['slots']['mask']['file']}")


def test_a_camelyon_download_needs_no_option_but_the_share():
    write_slide("download/images/tumor_001.tif", [noise(256, 320)])
    write_slide("download/images/normal_001.tif", [noise(64, 64)])
    hole = shapely.Polygon(TUMOUR.interiors[0])
    content = asap(annotation("_0", TUMOUR), annotation("_1", MORE_TUMOUR), annotation("_2", hole))
    put(Path("download/lesion_annotations"), {"tumor_001.xml": content})
    command = "tile", "download", *TILE[2:6], *TILE[8:]
    assert report(*command)["left_out"] == {"unlabelled images": 1}
    assert classes_in("out") == [class_of(record, {"Tumor": REGIONS["Tumor"]}) for record in records("out")]
    cli(*command, "--set", "input.labels.unlabelled=background", "--overwrite")
    assert [record["class"] for record in records("out") if "normal" in record["key"]] == [0] * 4


def test_a_tile_whose_class_lies_outside_the_area_is_dropped():
    """Of the third column, 8 pixels are labelled. Only a class that covers a quarter could be known there."""
    regions = qupath(("Tumor", shapely.box(0, 0, 320, 32)))
    put(Path(), {"regions/a.geojson": regions, "area/a.geojson": qupath(("read", shapely.box(0, 0, 72, 64)))})
    assert report(*TILE, "--area", "area")["dropped"] == {"area": 74, "tile_class": 2}
    assert classes_in("out") == ["Tumor", "Tumor", "background", "background"]
    assert report(*TILE[:-1], "25%", "--area", "area", "--overwrite")["dropped"]["tile_class"] == 1


def test_a_class_called_background_is_the_background():
    put(Path("regions"), {"a.geojson": qupath(("Tumor", TUMOUR), ("background", STROMA))})
    cli(*TILE, "--classes", "Tumor,background", "--keep-empty", "0")
    assert manifest("out")["classes"] == ["Tumor", "background"] and set(classes_in("out")) == {"Tumor"}


def test_a_rerun_sees_new_regions_and_keeps_the_ids():
    cli(*TILE)
    regions = {"Fat": shapely.box(0, 224, 64, 256), "Stroma": STROMA, "Tumor": TUMOUR}
    put(Path("regions"), {"a.geojson": qupath(*regions.items())})
    message = cli(*TILE, status=2).stderr
    cli(*TILE, "--set", shlex.split(message.partition("--set")[2])[0])
    assert manifest("out")["classes"] == [*NAMES, "Fat"]
    assert classes_in("out") == [class_of(record, regions) for record in records("out")]


def test_other_classes_for_the_samples_stop():
    write_slide("sorted/cancer/a.svs", [noise(256, 320)])
    assert "--ignore classes" in cli("tile", "sorted", *TILE[2:], "--classes", "folders", status=2).stderr
    chips = "apply", "slides", "-o", "out", *TILE[6:], "--step", "box_crop: {boxes: labels}"
    assert "each chip has the class" in cli(*chips, status=2).stderr
    assert "`tile_class` needs labels" in cli(*TILE[:6], *TILE[8:], status=2).stderr


@pytest.mark.parametrize("seed", range(3))
def test_shares_of_a_ragged_region_equal_shapelys(seed):
    random = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, 1500, endpoint=False)
    radii = 400 + random.normal(0, 4, len(angles)).cumsum().clip(-200, 90)
    outline = shapely.Polygon(np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=1))
    region = outline - shapely.MultiPoint(random.uniform(-400, 400, (12, 2))).buffer(35)
    corners = random.uniform(-520, 480, (300, 2))
    windows = np.hstack([corners, corners + random.uniform(1, 150, (300, 2))])
    boxes = shapely.box(*windows.T)
    expected = shapely.area(shapely.intersection(region, boxes)) / shapely.area(boxes)
    assert np.allclose(Windows(windows).shares_covered_by(region), expected, rtol=0, atol=1e-9)


def test_a_real_slide_with_a_real_export_of_qupath(corpus):
    folder = corpus / "data/slides"
    export = folder / "TD_01_verysmall_mIF.geojson"
    regions = {}
    for record in json.loads(export.read_text())["features"]:
        if name := record["properties"].get("classification", {}).get("name"):
            regions[name] = regions.get(name, shapely.Polygon()) | shapely.geometry.shape(record["geometry"])
    slide = folder / "cmu-1-small-region.svs"
    cli("tile", slide, *TILE[2:7], export, *TILE[8:], "--pixel-size", "2um", "--format", "npy")
    assert classes_in("out") == [class_of(record, regions) for record in records("out")]
    assert len(set(classes_in("out"))) == 3
