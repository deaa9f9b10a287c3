"""`untile --labels-to` on stacks: the objects of every page are written, on their page."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from rasterio import features

from tests.support.jobs import cli, load, report
from tests.support.maps_and_slides import predict

UNTILE = "untile", "tiles", "--predictions", "p", "-o", "out"


def tiled_stack(axes, lengths):
    """Page N has N + 1 squares, of the classes 1 and 2 in turn. The model reads them off its tile."""
    pages = np.zeros((np.prod(lengths), 40, 60), np.uint8)
    for number, page in enumerate(pages):
        for square in range(number + 1):
            page[4 * number : 4 * number + 6, 9 * square : 9 * square + 6] = 1 + square % 2
    stack = pages.reshape(*lengths, 40, 60)
    tifffile.imwrite("a.tif", stack, photometric="minisblack", metadata={"axes": axes + "YX"})
    cli("tile", "a.tif", "--pages", "samples", "-o", "tiles", "--size", 32, "--overlap", 8)
    predict("tiles", "p", lambda classes: classes)
    return stack


@pytest.mark.parametrize("flags", [("--instances",), ("--blend", "center")])
@pytest.mark.parametrize(("axes", "lengths"), [("Z", (5,)), ("T", (2,)), ("TZ", (2, 3)), ("ZT", (2, 3))])
def test_geojson_has_each_object_on_its_plane(axes, lengths, flags):
    tiled_stack(axes, lengths)
    cli(*UNTILE, *flags, "--labels-to", "geojson", "--strict")
    stack = tifffile.imread("out/predictions/a.tif")
    painted = np.zeros_like(stack)
    for feature in json.loads(Path("out/labels/a.geojson").read_text())["features"]:
        geometry, properties = feature["geometry"], feature["properties"]
        place = tuple(geometry["plane"][axis.lower()] for axis in axes)
        assert properties["page"] == np.ravel_multi_index(place, lengths)
        value = properties.get("mask_value") or int(properties["class"])
        features.rasterize([(geometry, value)], out=painted[place])
    assert stack.any(axis=(-1, -2)).all() and np.array_equal(painted, stack)


def test_the_geojson_is_read_back_page_by_page():
    stack = tiled_stack("TZ", (2, 3))
    cli(*UNTILE, "--blend", "center", "--labels-to", "geojson")
    cli("apply", "a.tif", "--labels", "out/labels", "--paint", "classes", "--encode", "tiff", "-o", "back")
    masks = [tifffile.imread(path) for path in sorted(Path("back/masks").iterdir())]
    assert np.array_equal(masks, stack.reshape(6, 40, 60))


@pytest.mark.parametrize(
    ("format", "pattern", "mark"),
    [("yolo", "labels/*", "\n"), ("voc", "*/*.xml", "<object>"), ("dota", "labelTxt/*", " 0\n")],
)
def test_other_formats_get_a_file_for_each_page(format, pattern, mark):
    tiled_stack("Z", (5,))
    cli(*UNTILE, "--blend", "center", "--labels-to", format)
    counts = {path.stem: path.read_text().count(mark) for path in Path("out").glob(pattern)}
    assert counts == {f"a_p{page:04}": page + 1 for page in range(5)}


def test_coco_gets_an_image_for_each_page():
    stack = tiled_stack("Z", (5,))
    cli(*UNTILE, "--blend", "center", "--labels-to", "coco")
    coco = json.loads(Path("out/annotations.json").read_text())
    assert len(coco["images"]) == 5
    for page, image in enumerate(coco["images"]):
        assert np.array_equal(tifffile.imread(f"out/predictions/{image['file_name']}"), stack[page])
        assert sum(obj["image_id"] == image["id"] for obj in coco["annotations"]) == page + 1


def test_a_traced_map_has_a_preview():
    tiled_stack("Z", (2,))
    Path("job.yaml").write_text(cli(*UNTILE, "--instances", "--labels-to=geojson", "--print-pipeline").stdout)
    cli("preview", "job.yaml", "-o", "preview.png")
    assert load("preview.png").any()


def test_axes_that_a_plane_cannot_name_are_refused():
    tiled_stack("EZ", (2, 3))
    command = *UNTILE, "--blend", "center", "--labels-to", "geojson"
    assert "add --encode npy" in cli(*command, status=2).stderr
    assert not Path("out").exists()
    assert report(*command, "--encode", "npy")["objects"]["written"] == 21
    assert len(list(Path("out/labels").iterdir())) == 6
