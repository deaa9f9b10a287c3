"""Makes GeoJSON features, and the georeferenced scenes that they lie on."""

import json
from pathlib import Path

import numpy as np
import rasterio
import shapely
from affine import Affine
from shapely.affinity import affine_transform

from cropctl.images.reading import ImageFile
from cropctl.labels.formats.label_set import SceneHeader
from tests.support.label_sets import SIZE

UTM = "EPSG:32616"
NORTH_UP = Affine(0.5, 0, 733_600, 0, -0.5, 3_725_100)
HOUSE = shapely.Polygon([(10, 10), (50, 12), (45, 40), (12, 30)])
COURT = shapely.box(60, 20, 120, 80).difference(shapely.box(70, 30, 90, 50) | shapely.box(100, 40, 110, 70))


def scene(path, transform=NORTH_UP, crs=UTM, size=SIZE, **tags):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", "GTiff", size[1], size[0], 1, crs, transform, "uint8") as dataset:
        dataset.update_tags(**tags)
        dataset.write(np.ones((1, *size), np.uint8))
    header = ImageFile(Path(path).read_bytes()).header
    return SceneHeader(header.info.shape[:2], header.info.geo)


def on_ground(region, transform=NORTH_UP):
    return affine_transform(region, transform.to_shapely())


def feature(region, **properties):
    geometry = json.loads(shapely.to_geojson(region)) if isinstance(region, shapely.Geometry) else region
    return {"type": "Feature", "properties": properties, "geometry": geometry}


def collection(*features, crs=UTM):
    named = {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    return {"type": "FeatureCollection", **named, "features": list(features)}
