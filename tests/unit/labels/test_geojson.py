"""Vector labels: GeoJSON on the ground and in pixels, Shapefile and GeoPackage. GDAL is the reference."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.features
import rasterio.warp
import shapely
from affine import Affine
from shapely.geometry import mapping, shape

from cropctl.core import extras
from cropctl.errors import InputError, PipelineError
from cropctl.labels import Annotation, Box, Object, Rle, writer_for
from cropctl.labels.formats.label_set import SceneHeader
from cropctl.labels.rle import Patch
from tests.support.jobs import cli, noise, records, report, save, warnings_of
from tests.support.label_sets import CATALOG, SIZE, objects_of, opened, put
from tests.support.vector_labels import COURT, HOUSE, NORTH_UP, UTM, collection, feature, on_ground, scene

TURNED = NORTH_UP @ Affine.rotation(25)
BESIDE = NORTH_UP @ Affine.translation(SIZE[1], 0)
ISLANDS = shapely.box(130, 10, 150, 30) | shapely.box(160, 50, 190, 90)


def region_of(obj):
    return shapely.union_all([shapely.Polygon(np.reshape(ring, (-1, 2))) for ring in obj.polygons])


def assert_alike(regions, expected):
    assert len(regions) == len(expected)
    assert all((a ^ b).area < 0.02 for a, b in zip(regions, expected, strict=True))


def read(root, files, scenes, name="labels", **options):
    """The label set, and each labelled image's objects."""
    read_scenes = lambda names: [scenes[name] for name in names]  # noqa: E731
    labels = opened(root, files, name, list(scenes), read_scenes=read_scenes, **options)
    resolved = {image: entry.resolve(*scenes[image][:2]) for image, entry in labels.entries.items()}
    return labels, {image: result.annotation.objects for image, result in resolved.items()}


@pytest.fixture
def without_geo(monkeypatch):
    from cropctl.labels.formats.vector_scenes import _transformer

    _transformer.cache_clear()
    monkeypatch.setattr(extras, "find_spec", lambda name: None)


@pytest.mark.parametrize("name", ["a.geojson", "map.json"])
@pytest.mark.parametrize(("transform", "tags"), [(NORTH_UP, {}), (TURNED, {"AREA_OR_POINT": "Point"})])
def test_features_land_on_their_pixels_with_holes_and_parts(tmp_path, without_geo, name, transform, tags):
    drawn = [HOUSE, COURT, ISLANDS]
    document = collection(
        *(feature(on_ground(r, transform)) for r in drawn), crs="urn:ogc:def:crs:EPSG::32616"
    )
    scenes = {"a.tif": scene(tmp_path / "a.tif", transform, **tags)}
    labels, objects = read(tmp_path, {f"labels/{name}": document}, scenes)
    assert_alike(list(map(region_of, objects["a.tif"])), drawn)
    assert labels.catalog.names == ("object",)


@pytest.mark.parametrize("crs", [None, "urn:ogc:def:crs:OGC:1.3:CRS84", "EPSG:3857"])
def test_another_crs_is_reprojected_as_gdal_does_it(tmp_path, crs):
    pytest.importorskip("pyproj")
    target = crs if crs == "EPSG:3857" else "EPSG:4326"
    moved = shape(rasterio.warp.transform_geom(UTM, target, mapping(on_ground(COURT))))
    far = shapely.box(100, 0, 100.001, 0.001)  # in degrees, UTM zone 16 has no place for it
    files = {"labels/map.geojson": collection(feature(moved), feature(far), crs=crs)}
    labels, objects = read(tmp_path, files, {"a.tif": scene(tmp_path / "a.tif")})
    assert_alike(list(map(region_of, objects["a.tif"])), [COURT])
    assert [name.split("/")[-1] for name in labels.unmatched] == ["map.geojson: feature 2"]


def test_a_scene_across_the_antimeridian_gets_the_features_of_both_sides(tmp_path):
    pytest.importorskip("pyproj")
    (x,), (y,) = rasterio.warp.transform("EPSG:4326", "EPSG:32760", [180], [-17])
    transform = Affine(1, 0, x - 100, 0, -1, y)
    moved = [
        shape(rasterio.warp.transform_geom("EPSG:32760", "EPSG:4326", mapping(on_ground(region, transform))))
        for region in (HOUSE, ISLANDS)
    ]
    files = {"labels/map.geojson": collection(*map(feature, moved), crs=None)}
    _, objects = read(tmp_path, files, {"a.tif": scene(tmp_path / "a.tif", transform, "EPSG:32760")})
    assert_alike(list(map(region_of, objects["a.tif"])), [HOUSE, ISLANDS])


def test_without_the_extra_only_what_needs_it_is_refused(tmp_path, without_geo):
    degrees = Affine(1e-5, 0, -84, 0, -1e-5, 33)
    files = {"labels/map.geojson": collection(feature(on_ground(HOUSE, degrees)), crs=None)}
    _, objects = read(tmp_path, files, {"a.tif": scene(tmp_path / "a.tif", degrees, "EPSG:4326")})
    assert_alike(list(map(region_of, objects["a.tif"])), [HOUSE])
    with pytest.raises(PipelineError, match=r"map.geojson: .*longitude.* EPSG:32616 needs the `geo` extra"):
        read(tmp_path, files, {"a.tif": scene(tmp_path / "a.tif")})
    with pytest.raises(PipelineError, match=r"b.shp needs the `geo` extra"):
        opened(tmp_path, {"b.shp": b""}, "b.shp")


def test_one_file_covers_many_scenes(tmp_path):
    across, touching = shapely.box(195, 10, 260, 20), shapely.box(180, 40, 200, 50)
    drawn = [HOUSE, across, touching, shapely.box(900, 0, 910, 10)]
    places = {"a": NORTH_UP, "b": BESIDE, "bare": BESIDE @ Affine.translation(300, 0), "far": ~NORTH_UP}
    scenes = {f"{name}.tif": scene(tmp_path / f"{name}.tif", place) for name, place in places.items()}
    scenes["photo.jpg"] = SceneHeader(SIZE, None)
    files = {"labels/map.geojson": collection(*(feature(on_ground(region)) for region in drawn))}
    labels, objects = read(tmp_path, files, scenes)
    assert_alike(list(map(region_of, objects["a.tif"])), [HOUSE, shapely.box(195, 10, 200, 20), touching])
    assert [(obj.box, obj.cut) for obj in objects["b.tif"]] == [(Box(0, 10, 60, 20), True)]
    assert objects["bare.tif"] == ()
    assert scenes.keys() - objects.keys() == {"far.tif", "photo.jpg"}
    assert [name.split("/")[-1] for name in labels.unmatched] == ["map.geojson: feature 4"]


def test_a_file_named_like_an_image_labels_only_that_one(tmp_path):
    scenes = {name: scene(tmp_path / name) for name in ("may.tif", "june.tif")}
    both = collection(feature(on_ground(HOUSE)), feature(on_ground(COURT)))
    files = {"labels/may.geojson": collection(feature(on_ground(HOUSE))), "labels/june.tif.geojson": both}
    labels, objects = read(tmp_path, files, scenes)
    assert ([len(objects[name]) for name in scenes], labels.left_out) == ([1, 2], {})
    renamed = {name.replace("labels/", "other/buildings_"): content for name, content in files.items()}
    assert [len(found) for found in read(tmp_path, renamed, scenes, "other")[1].values()] == [2, 2]


@pytest.mark.parametrize(
    ("document", "is_placed", "message"),
    [
        (
            collection(feature(HOUSE)),
            True,
            r"no feature lies .* x 30, y 25 in EPSG:32616, and a.tif is around",
        ),
        (collection(feature(on_ground(HOUSE))), False, "a.tif has no georeference"),
        (collection(feature(shapely.box(8, 50, 8.01, 50.01)), crs=None), False, "a.tif has no georeference"),
        (collection(feature(HOUSE)) | {"crs": {"type": "link"}}, True, "names no CRS"),
        (
            collection(feature(HOUSE), feature({"type": "Circle"})),
            True,
            "feature 2: its geometry is `Circle`",
        ),
        (
            collection(feature({"type": "Polygon", "coordinates": [[1, 2]]})),
            True,
            "feature 1: .*list of points",
        ),
        (collection(feature(HOUSE, **{"class": ["a", "b"]})), True, "not the name of one class"),
        ('{"type": "FeatureCollection", "features": [', True, "map.geojson:1: this is not valid JSON"),
        ({"type": "Topology"}, True, "is not GeoJSON"),
    ],
)
def test_a_file_that_cannot_be_placed_is_refused(tmp_path, document, is_placed, message):
    scenes = {"a.tif": scene(tmp_path / "a.tif") if is_placed else SceneHeader(SIZE, None)}
    with pytest.raises(PipelineError, match=message):
        read(tmp_path, {"labels/map.geojson": document}, scenes)


def test_a_fault_in_one_images_file_fails_only_that_image(tmp_path):
    files = {"a.geojson": [feature(HOUSE)], "b.geojson": "", "c.geojson": collection(feature(HOUSE))}
    labels = opened(tmp_path, files, images=["a.jpg", "b.jpg", "c.jpg"])
    assert len(objects_of(labels)) == 1
    for image, message in ("b.jpg", "b.geojson:1: this is not valid JSON"), ("c.jpg", "has no georeference"):
        with pytest.raises(InputError, match=message):
            objects_of(labels, image)


@pytest.mark.parametrize("is_placed", [False, True])
@pytest.mark.parametrize("name", ["slide.geojson", "slide.ome.tif.geojson"])
def test_qupath_is_in_pixels(tmp_path, name, is_placed):
    small = shapely.box(1, 1, 5, 5)
    cell = feature(small, objectType="cell", classification={"names": ["Tumor", "Positive"]})
    cell["nucleusGeometry"] = feature(shapely.box(2, 2, 3, 3))["geometry"]
    tumor = feature(HOUSE, classification={"name": "Tumor", "color": [200, 0, 0]}, childObjects=[cell])
    scenes = {"slide.ome.tif": scene(tmp_path / "a.tif") if is_placed else SceneHeader(SIZE, None)}
    scenes["other.ome.tif"] = SceneHeader(SIZE, None)
    unnamed = feature(small, objectType="annotation", classification={"name": None})
    files = {f"labels/{name}": [tumor, unnamed], "labels/other.geojson": []}
    labels, objects = read(tmp_path, files, scenes)
    found = objects["slide.ome.tif"]
    assert [labels.catalog.names[obj.category] for obj in found] == ["Tumor", "Tumor: Positive", "object"]
    assert_alike(list(map(region_of, found)), [HOUSE, small, small])


def test_the_only_file_in_pixels_belongs_to_the_only_image(tmp_path):
    files = {"labels/annotations.geojson": collection(feature(COURT), crs=None)}
    assert len(read(tmp_path, files, {"a.png": SceneHeader(SIZE, None)})[1]["a.png"]) == 1
    with pytest.raises(PipelineError, match="belong to none of the images"):
        read(tmp_path, files, dict.fromkeys(("a.png", "b.png"), SceneHeader(SIZE, None)))


def test_the_class_field(tmp_path):
    features = feature(HOUSE, Label="house", code=7.0, note=""), feature(COURT, Label="court", code=None)
    files = {"a.geojson": collection(*features, crs=None)}
    labels = opened(tmp_path, files, class_field="code")
    assert labels.catalog.names == ("7", "object")
    assert [obj.extra for obj in objects_of(labels)] == [{"Label": "house"}, {"Label": "court"}]
    with pytest.raises(PipelineError, match=r"no feature has a value for `label`.*did you mean `Label`"):
        opened(tmp_path, files, class_field="label")
    with pytest.raises(PipelineError, match="holds yolo labels, but `class_field`"):
        opened(tmp_path, {"a.txt": "0 .5 .5 .1 .1"}, "a.txt", class_field="code")


def test_shapes_without_area_are_counted(tmp_path):
    line = shapely.LineString([(0, 0), (9, 9)])
    features = (
        feature(line, **{"class": "road"}),
        feature(None),
        feature(shapely.GeometryCollection([HOUSE, line])),
    )
    labels = opened(tmp_path, {"a.geojson": collection(*features, crs=None)}, "a.geojson")
    assert (labels.catalog.names, len(objects_of(labels))) == (("object",), 1)
    assert (labels.shapes.with_area, labels.shapes.without_area) == (1, 3)


def test_a_map_of_only_lines_labels_no_image(tmp_path):
    scenes = {"a.tif": scene(tmp_path / "a.tif"), "b.tif": scene(tmp_path / "b.tif", BESIDE)}
    labels, objects = read(tmp_path, {"labels/map.geojson": [feature(on_ground(HOUSE.boundary))]}, scenes)
    assert (objects, labels.shapes.without_area) == ({}, 1)


@pytest.mark.parametrize("transform", [None, NORTH_UP, TURNED])
def test_what_is_written_is_read_back_and_by_gdal(tmp_path, transform):
    mask = rasterio.features.rasterize([COURT], SIZE).astype(bool)
    rle = Rle.from_patch(Patch(0, 0, mask), SIZE, False)
    objects = (
        *objects_of(opened(tmp_path, {"in/a.geojson": [feature(COURT), feature(ISLANDS)]}, "in")),
        Object(1, Box(1, 2, 3.5, 4), crowd=True, difficulty=2, extra={"score": 0.5, "name": None}),
        Object(1, rle.box, rle=rle),
    )
    expected = [COURT, ISLANDS, shapely.box(1, 2, 3.5, 4), COURT]
    place = scene(tmp_path / "a.tif", transform) if transform else SceneHeader(SIZE, None)
    text = writer_for("geojson", CATALOG).sample_file("a.tif", (*SIZE, 1), Annotation(objects), place.geo)
    labels, found = read(tmp_path, {"labels/a.geojson": text}, {"a.tif": place})
    assert_alike(list(map(region_of, found["a.tif"])), expected)
    box = found["a.tif"][2]
    assert (labels.catalog.names, box.crowd, box.difficulty, box.extra["score"]) == (
        ("cat", "dog"),
        True,
        2,
        0.5,
    )

    features = json.loads(text)["features"]
    court = shape(features[0]["geometry"])
    assert (
        court.is_valid and court.exterior.is_ccw and [hole.is_ccw for hole in court.interiors] == [False] * 2
    )
    assert transform or features[2]["properties"]["classification"] == {"name": "dog"}
    meta, _, shapes, _ = pytest.importorskip("pyogrio.raw").read(tmp_path / "labels/a.geojson")
    assert meta["crs"] == UTM or not transform
    assert_alike(
        [on_ground(s, ~(transform or Affine.identity())) for s in shapely.from_wkb(shapes)], expected
    )


def write_by_gdal(path, regions, crs=UTM, **options):
    raw = pytest.importorskip("pyogrio.raw")
    path.parent.mkdir(exist_ok=True)
    columns = [np.array(["forêt", None][: len(regions)], object), np.array([np.nan, 2.5][: len(regions)])]
    shapes = shapely.to_wkb(list(map(on_ground, regions)))
    raw.write(path, shapes, columns, ["class", "height"], crs=crs, geometry_type="Unknown", **options)


@pytest.mark.parametrize("name", ["map.shp", "map.gpkg"])
@pytest.mark.parametrize("given", ["labels", "labels/{}", "labels/m*{}"])
def test_shapefile_and_geopackage(tmp_path, name, given):
    write_by_gdal(tmp_path / "labels" / name, [COURT, ISLANDS])
    given = given.format(name[1:] if "*" in given else name)
    labels, objects = read(tmp_path, {}, {"a.tif": scene(tmp_path / "a.tif")}, given)
    assert_alike(list(map(region_of, objects["a.tif"])), [COURT, ISLANDS])
    assert [obj.extra for obj in objects["a.tif"]] == [{}, {"height": 2.5}]
    assert labels.catalog.names == ("forêt", "object")


def test_the_layers_of_a_geopackage_name_the_features_without_a_class(tmp_path):
    for layer in "pools", "roofs":
        write_by_gdal(tmp_path / "labels/map.gpkg", [HOUSE, COURT], layer=layer)
    labels, _ = read(tmp_path, {}, {"a.tif": scene(tmp_path / "a.tif")})
    assert labels.catalog.names == ("forêt", "pools", "roofs")


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("map.dbf", None, "has no .dbf file beside it"),
        ("map.shp", lambda data: b"<OGRVRTDataSource/>", "is not a shapefile"),
        ("map.shp", lambda data: data[:-40], "map.shp is cut short"),
        ("map.dbf", lambda data: data[:-40], "map.shp cannot be read"),
        ("map.dbf", lambda data: b"", "has no .dbf"),
        ("map.prj", lambda data: data[:40], "map.shp cannot be read"),
        ("map.gpkg", lambda data: data[:5000], "map.gpkg cannot be read"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, name, damage, message):
    path = tmp_path / "labels" / name
    write_by_gdal(path if name.endswith("gpkg") else path.with_suffix(".shp"), [COURT, ISLANDS])
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(PipelineError, match=message):
        read(tmp_path, {}, {"a.tif": scene(tmp_path / "a.tif")})


@pytest.mark.slow
def test_a_changed_sidecar_or_georeference_redoes_the_samples(tmp_path):
    scene(tmp_path / "images/a.tif")
    write_by_gdal(shp := tmp_path / "labels/map.shp", [HOUSE, COURT])
    command = (
        "tile",
        tmp_path / "images",
        "--labels",
        shp,
        "-o",
        tmp_path / "out",
        "--size",
        300,
        "--edge",
        "partial",
    )
    cli(*command)
    dbf = shp.with_suffix(".dbf")
    dbf.write_bytes(dbf.read_bytes().replace(b"2.5", b"3.5"))
    cli(*command)
    assert records(tmp_path / "out")[0]["objects"][1]["extra"] == {"height": 3.5}
    scene(tmp_path / "images/a.tif", NORTH_UP @ Affine.translation(4, 0))
    cli(*command)
    assert records(tmp_path / "out")[0]["objects"][0]["box"] == [6, 10, 46, 40]


@pytest.mark.slow
def test_tiles_of_an_image_with_a_world_file_keep_their_ground(tmp_path):
    """The map labels the first run's tiles too, as do those tiles' own files."""
    save(tmp_path / "images/a.png", noise(*SIZE))
    map_file = collection(feature(on_ground(HOUSE)), feature(on_ground(ISLANDS)))
    put(tmp_path, {"images/a.pgw": "0.5 0 0 -0.5 733600.25 3725099.75", "map.geojson": map_file})
    options = "--size", 100, "--strict"
    cli("tile", tmp_path / "images", "--labels", tmp_path / "map.geojson", "-o", tmp_path / "out", *options)
    written = [json.loads(path.read_text()) for path in sorted((tmp_path / "out/labels").iterdir())]
    assert_alike(
        [on_ground(shape(d["features"][0]["geometry"]), ~NORTH_UP) for d in written], [HOUSE, ISLANDS]
    )
    for images, labels in ("out", "map.geojson"), ("out/images", "out/labels"):
        again = tmp_path / f"again{len(images)}"
        cli("tile", tmp_path / images, "--labels", tmp_path / labels, "-o", again, *options)
        assert [r["objects"][0]["box"] for r in records(again)] == [[10, 10, 50, 40], [30, 10, 90, 90]]


@pytest.mark.slow
def test_an_unreadable_scene_fails_alone(tmp_path):
    scene(tmp_path / "images/a.tif")
    put(tmp_path, {"images/b.tif": "II*\0", "map.geojson": collection(feature(on_ground(HOUSE)))})
    command = "tile", tmp_path / "images", "--labels", tmp_path / "map.geojson", "-o", tmp_path / "out"
    result = report(*command, "--size", 100, "--on-error", "skip")
    assert ([f["source"] for f in result["failed"]], result["objects"]["read"], result["warnings"]) == (
        ["b.tif"],
        1,
        [],
    )


@pytest.mark.slow
@pytest.mark.skipif("CROPCTL_CORPUS" not in os.environ, reason="CROPCTL_CORPUS is not set")
@pytest.mark.parametrize(
    ("image", "vectors"),
    [
        ("solaris/sample_geotiff.tif", "solaris/geotiff_labels.geojson"),
        ("deepforest/australia.tif", "deepforest/australia.shp"),
    ],
)
def test_real_maps_agree_with_gdals_rasterising(tmp_path, image, vectors):
    raw, maps = pytest.importorskip("pyogrio.raw"), Path(os.environ["CROPCTL_CORPUS"], "data/maps")
    options = "-o", tmp_path, "--size", 1000, "--edge", "partial"
    assert warnings_of("tile", maps / image, "--labels", maps / vectors, *options) == {}
    with rasterio.open(maps / image) as dataset:
        shapes = shapely.from_wkb(raw.read(maps / vectors)[2])
        theirs = rasterio.features.rasterize(shapes, dataset.shape, transform=dataset.transform) > 0
    objects = Annotation.from_record(records(tmp_path)[0]).objects
    ours = rasterio.features.rasterize(list(map(region_of, objects)), theirs.shape) > 0
    assert len(objects) == len(shapes) and np.array_equal(ours, theirs)


def test_a_feature_with_too_many_crossings_fails_only_the_image_that_it_lies_on(tmp_path):
    scribble = shapely.Polygon(np.random.default_rng(0).uniform(-20, 90, (1000, 2)))
    document = collection(feature(on_ground(scribble)), feature(on_ground(HOUSE, BESIDE)))
    scenes = {"a.tif": scene(tmp_path / "a.tif"), "b.tif": scene(tmp_path / "b.tif", BESIDE)}
    read_scenes = lambda names: [scenes[name] for name in names]  # noqa: E731
    labels = opened(tmp_path, {"labels/map.json": document}, "labels", list(scenes), read_scenes=read_scenes)
    with pytest.raises(InputError, match=r"map\.json: on a\.tif, .* crosses itself"):
        labels.entry("a.tif").resolve(*scenes["a.tif"][:2])
    (house,) = labels.entry("b.tif").resolve(*scenes["b.tif"][:2]).annotation.objects
    assert_alike([region_of(house)], [HOUSE])
