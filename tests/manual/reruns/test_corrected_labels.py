"""A label that is corrected in a file of many images' labels redoes only the shards of its own image."""

import json
from pathlib import Path

import pytest
import rasterio

from tests.support.jobs import cli, noise, report, save, tree


def write_coco(widths):
    images = [{"id": n, "file_name": f"{n}.png", "height": 20, "width": 30} for n in range(len(widths))]
    objects = [{"id": n, "image_id": n, "category_id": 1, "bbox": [2, 2, w, 8]} for n, w in enumerate(widths)]
    document = {"images": images, "annotations": objects, "categories": [{"id": 1, "name": "car"}]}
    Path("labels.json").write_text(json.dumps(document))


def write_geojson(widths):
    features = []
    for number, width in enumerate(widths):
        left = 500_002 + 100 * number
        ring = [[left, 998], [left + width, 998], [left + width, 990], [left, 990], [left, 998]]
        geometry = {"type": "Polygon", "coordinates": [ring]}
        features.append({"type": "Feature", "properties": {"class": "car"}, "geometry": geometry})
    crs = {"type": "name", "properties": {"name": "EPSG:32633"}}
    Path("labels.json").write_text(
        json.dumps({"type": "FeatureCollection", "crs": crs, "features": features})
    )


def write_images(are_scenes):
    for number in range(3):
        if not are_scenes:
            save(f"images/{number}.png", noise(20, 30, seed=number))
            continue
        Path("images").mkdir(exist_ok=True)
        place = {"crs": "EPSG:32633", "transform": rasterio.Affine(1, 0, 500_000 + 100 * number, 0, -1, 1000)}
        with rasterio.open(f"images/{number}.tif", "w", "GTiff", 30, 20, 1, dtype="uint8", **place) as file:
            file.write(noise(20, 30, 0, seed=number), 1)


def without_bookkeeping(output):
    return {name: data for name, data in tree(output).items() if name != "manifest/pipeline.json"}


@pytest.mark.parametrize("write_labels", [write_coco, write_geojson])
@pytest.mark.parametrize("flags", [[], ["--paint=classes", "--format=webdataset"]])
def test_only_the_image_of_the_label_is_redone(write_labels, flags):
    write_images(are_scenes=write_labels is write_geojson)
    command = ["apply", "images", "--labels=labels.json", "--shard-size=1", *flags]
    write_labels([5, 5, 5])
    assert report(*command, "-o", "out")["shards_written"] == 3

    write_labels([5, 9, 5])
    assert report(*command, "-o", "out")["shards_written"] == 1
    cli(*command, "-o", "fresh")
    assert without_bookkeeping("out") == without_bookkeeping("fresh")

    write_labels([5, 9, 5])  # saved again, with no change
    assert report(*command, "-o", "out")["shards_written"] == 0
