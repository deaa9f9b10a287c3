"""What `untile` passes from tiles to their image, and the gaps that dropped tiles leave."""

from pathlib import Path

import numpy as np
import pytest
import shapely

from tests.support.jobs import cli, load, manifest, noise, records, save
from tests.support.label_sets import put
from tests.support.maps_and_slides import predict
from tests.support.vector_labels import feature

IMAGE = noise(64, 96)
TILE = "tile", "in", "-o", "tiles", "--size", 32
TILE_CLASS = "--labels", "regions", "--tile-class", "50%"
JOINS = (), ("--predictions", "p"), ("--predictions", "scores.csv")


def write_region(folder, *box):
    region = feature(shapely.box(*box), objectType="annotation", classification={"name": "Tumor"})
    put(Path(folder), {"a.geojson": [region]})


def untile(*flags, tiles="tiles"):
    predict(tiles, "p", lambda pixels: pixels / 255)
    keys = [path.stem for path in Path(tiles, "images").iterdir()]
    Path("scores.csv").write_text("key,score\n" + "".join(f"{key},0.5\n" for key in keys))
    cli("untile", tiles, "-o", "out", *flags)
    return records("out")


@pytest.mark.parametrize("flags", JOINS)
@pytest.mark.parametrize("tumour", [(32, 0, 96, 64), (0, 0, 4, 4)])  # by the second, all tiles are background
def test_a_tiles_class_is_not_its_images(tumour, flags):
    save("in/a.png", IMAGE)
    write_region("regions", *tumour)
    cli(*TILE, *TILE_CLASS)
    (record,) = untile(*flags)
    assert "class" not in record and not manifest("out")["classes"]


def test_nor_is_it_after_another_run():
    save("in/a.png", IMAGE)
    write_region("regions", 32, 0, 96, 64)
    cli(*TILE, *TILE_CLASS)
    cli("apply", "tiles", "-o", "again")
    (record,) = untile(tiles="again")
    assert "class" not in record and np.array_equal(load("out/images/a.png"), IMAGE)


@pytest.mark.parametrize("flags", JOINS)
def test_an_images_own_class_and_columns_stay(flags):
    save("in/a.png", IMAGE)
    save("in/b.png", noise(64, 96, seed=1))
    Path("t.csv").write_text("file_name,label,site\na.png,sick,north\nb.png,healthy,south\n")
    cli(*TILE, "--table", "t.csv")
    lines = untile(*flags)
    classes = manifest("out")["classes"]
    found = {line["key"]: (classes[line["class"]], line["columns"]["site"]) for line in lines}
    assert found == {"a": ("sick", "north"), "b": ("healthy", "south")}


def test_tiles_that_the_area_or_their_class_dropped_leave_gaps():
    save("in/a.png", IMAGE)
    write_region("regions", 70, 0, 96, 64)
    write_region("area", 60, 0, 96, 64)  # it misses the first column, and leaves the second's class unknown
    cli(*TILE, *TILE_CLASS, "--area", "area/a.geojson", "--paint", "classes")
    assert manifest("tiles")["dropped"] == {"area": 2, "tile_class": 2}
    untile()
    image, mask = load("out/images/a.png"), load("out/masks/a.png")
    assert np.array_equal(image[:, 64:], IMAGE[:, 64:]) and not image[:, :64].any()
    assert (mask[:, :64] == 255).all() and (mask[:, 64:70] == 0).all() and (mask[:, 70:] == 1).all()
