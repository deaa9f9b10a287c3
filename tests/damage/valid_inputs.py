"""Small valid inputs of every kind that cropctl reads, for the mutations to start from."""

import base64
import gzip
import io
import json
import tarfile
import tempfile
import zipfile
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import nibabel
import numpy as np
import shapely

from tests.support.jobs import noise
from tests.support.label_sets import encode
from tests.support.photo_sets import encoded

HEIGHT, WIDTH = 24, 40
PNG = encoded(noise(HEIGHT, WIDTH), "PNG")
IMAGES = {"images/a.png": PNG, "images/b.png": PNG}
TILING = ["--size", "24", "--overlap", "8"]
STEPS = [{"flip": {"axis": "horizontal"}}, {"resize": {"size": 32}}, {"central_crop": {"size": 20}}]
TILES = ["a_y00000_x00000", "a_y00000_x00016"]

_RING = [4, 4, 30, 5, 28, 20, 6, 18]
_POINTS = [[4, 4], [30, 5], [28, 20], [6, 18]]
_UTM = "EPSG:32633"


class Input(NamedTuple):
    """`files` are the ones to damage, and `other_files` stay as they are. Both are bytes or text, by name."""

    files: dict
    keys: dict  # of the pipeline's `input`
    other_files: dict = IMAGES
    steps: tuple = ()


def _nifti(name, steps=()):
    volume = nibabel.Nifti1Image(noise(WIDTH, HEIGHT, 4, np.int16), np.diag([0.8, 0.8, 2, 1]))
    volume.set_qform(volume.affine)
    data = volume.to_bytes()
    files = {f"images/{name}": gzip.compress(data, mtime=0) if name.endswith(".gz") else data}
    mask = nibabel.Nifti1Image(noise(WIDTH, HEIGHT, 4) % 3, volume.affine)
    return Input(files | {"masks/a.nii": mask.to_bytes()}, {"masks": "masks"}, {}, steps)


def _labels(files, other_files=IMAGES):
    return Input({f"labels/{name}": data for name, data in files.items()}, {"labels": "labels"}, other_files)


def _rle(height, width):
    mask = np.zeros((height, width), bool)
    mask[5:15, 6:22] = True
    return encode(mask)


## Archives


def tar_of(files, format=tarfile.PAX_FORMAT, links=()):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=format) as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
        for name, target in links:
            member = tarfile.TarInfo(name)
            member.type = tarfile.LNKTYPE
            member.linkname = target
            tar.addfile(member)
    return file.getvalue()


_LONG_NAME = f"images/{'long' * 30}.png"
_ARCHIVED = {**IMAGES, _LONG_NAME: PNG, "labels/a.txt": b"0 0.5 0.5 0.4 0.4\n"}


def _archive(name, data):
    return Input({name: data}, {"images": f"{name}/images", "labels": f"{name}/labels"}, {})


def tar():
    return _archive("data.tar", tar_of(_ARCHIVED, tarfile.GNU_FORMAT, [("images/c.png", _LONG_NAME)]))


def tgz():
    return _archive("data.tgz", gzip.compress(tar_of(_ARCHIVED), mtime=0))


def zip_file():
    methods = [zipfile.ZIP_STORED, zipfile.ZIP_LZMA, zipfile.ZIP_BZIP2, zipfile.ZIP_DEFLATED]
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for (name, data), method in zip(_ARCHIVED.items(), methods, strict=True):
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return _archive("data.zip", file.getvalue())


def webdataset():
    members = {}
    for key in "a", "long" * 30:
        members |= {f"{key}.png": PNG, f"{key}.cls": b"1", f"{key}.json": b'{"a": 1}', f"{key}.txt": b"A cat"}
    return Input({"shards/0.tar": tar_of(members)}, {"images": "shards"}, {})


## Tables


def parquet_of(columns, **options):
    import pyarrow as pa
    import pyarrow.parquet as pq

    features = {"label": {"_type": "ClassLabel", "names": ["cat", "dog"]}}
    table = pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    file = io.BytesIO()
    pq.write_table(table, file, **options)
    return file.getvalue()


_COLUMNS = {"label": [0, 1], "text": ["A cat", "A dog"], "tags": [["x"], []], "weight": [0.5, 2.0]}


def parquet():
    images = [{"bytes": PNG, "path": "a.png"}, {"bytes": PNG, "path": "b.png"}]
    data = parquet_of({"image": images, **_COLUMNS})
    return Input({"hub/train.parquet": data}, {"images": "hub"}, {})


def parquet_table():
    data = parquet_of({"file_name": ["a.png", "b.png"], **_COLUMNS}, store_schema=False)
    return Input({"table.parquet": data}, {"table": "table.parquet"})


def csv_table():
    text = 'file_name,label,text,weight\na.png,0,"A cat, asleep",0.5\nb.png,1,A dog,2\n'
    return Input({"table.csv": text}, {"table": "table.csv"})


def json_lines_table():
    rows = [
        {"file_name": "a.png", "label": 0, "text": "A cat", "weight": 0.5, "more": {"tags": ["x"]}},
        {"file_name": "b.png", "label": 1, "text": "A dog", "weight": 2, "split": "train"},
    ]
    return Input({"table.jsonl": "\n".join(map(json.dumps, rows))}, {"table": "table.jsonl"})


def box_table():
    text = "image,y0,x0,y1,x1,class\na.png,0.1,0.2,0.8,0.9,cat\nb.png,0,0,1,0.5,dog\n"
    return Input({"boxes.csv": text}, {}, steps=({"box_crop": {"boxes": "boxes.csv"}},))


def _mask_map(name, text):
    mask = encoded(noise(HEIGHT, WIDTH, 0) // 128, "PNG")
    masks = {"masks/a.png": mask, "masks/b.png": mask}
    return Input({name: text}, {"masks": {"path": "masks", "map": name}}, IMAGES | masks)


## Labels


def _coco(*objects):
    category = {"id": 1, "name": "cat", "supercategory": "animal"}
    if "keypoints" in objects[0]:
        category |= {"keypoints": ["left_eye", "right_eye"], "skeleton": [[1, 2]]}
    size = {"height": HEIGHT, "width": WIDTH}
    document = {
        "info": {"year": 2020},
        "licenses": [{"id": 1, "name": "free"}],
        "images": [{"id": 1, "file_name": "a.png", "license": 1, **size}, {"id": 2, "file_name": "b.png"}],
        "categories": [category, {"id": 2, "name": "dog"}],
        "annotations": [{"id": n, "image_id": 1, "category_id": 1, **obj} for n, obj in enumerate(objects)],
    }
    return _labels({"instances.json": json.dumps(document)})


def coco():
    return _coco(
        {"bbox": [4, 4, 26, 16], "segmentation": [_RING], "area": 340, "iscrowd": 0, "note": {"by": "me"}},
        {"bbox": [10, 8, 12, 6], "attributes": {"rotation": 30}, "difficulty": 1},
        {"segmentation": _rle(HEIGHT, WIDTH), "iscrowd": 1},
        {"segmentation": {"size": [HEIGHT, WIDTH], "counts": [100, 10, 850]}},
    )


def coco_keypoints():
    return _coco({"bbox": [4, 4, 26, 16], "keypoints": [8, 8, 2, 20, 9, 1], "area": 416})


def _yolo(row, more_yaml=""):
    description = f"train: ../images\nnc: 2\nnames:\n  0: cat\n  1: dog\n{more_yaml}"
    return _labels({"a.txt": f"0 {row}\n1 {row}\n", "data.yaml": description})


def yolo_without_names():
    return _labels({"a.txt": "0 0.5 0.5 0.4 0.4\n1 0.1 0.1 0.9 0.2 0.8 0.9 0.4 0.8 0.2 0.7\n"})


def voc():
    text = f"""<annotation><filename>a.png</filename><source><database>mine</database></source>
<size><width>{WIDTH}</width><height>{HEIGHT}</height><depth>3</depth></size>
<object><name>cat</name><difficult>1</difficult><truncated>1</truncated>
<bndbox><xmin>4</xmin><ymin>4</ymin><xmax>30</xmax><ymax>20</ymax></bndbox>
<attributes><attribute><name>rotation</name><value>0</value></attribute></attributes></object>
<object><name>dog</name><robndbox><cx>20</cx><cy>12</cy><w>10</w><h>6</h><angle>0.5</angle></robndbox></object>
</annotation>"""
    return _labels({"a.xml": text})


def dota():
    corners = " ".join(map(str, _RING))
    return _labels({"a.txt": f"imagesource:mine\ngsd:0.5\n{corners} cat 0\n{corners} dog 1\n"})


def visdrone():
    return _labels({"a.txt": "4,4,26,16,1,4,0,1\n10,8,12,6,1,2,1,0\n0,0,5,5,0,0,0,0\n"})


def labelme():
    mask = base64.b64encode(encoded(np.full((6, 8), 255, np.uint8), "PNG")).decode()
    shapes = [
        {"label": "cat", "shape_type": "polygon", "points": _POINTS, "group_id": 1, "flags": {"old": True}},
        {"label": "cat", "shape_type": "rectangle", "points": [[2, 2], [12, 9]], "group_id": 1},
        {"label": "cat", "shape_type": "mask", "points": [[14, 3], [21, 8]], "mask": mask, "group_id": 1},
        {"label": "dog", "shape_type": "circle", "points": [[20, 12], [25, 12]]},
        {"label": "dog", "shape_type": "oriented_rectangle", "points": _POINTS},
    ]
    document = {"shapes": shapes, "imagePath": "a.png", "imageHeight": HEIGHT, "imageWidth": WIDTH}
    return _labels({"a.json": json.dumps(document)})


def cvat():
    text = f"""<annotations><version>1.1</version>
<meta><task><labels><label><name>cat</name></label><label><name>dog</name></label></labels></task></meta>
<image id="0" name="a.png" width="{WIDTH}" height="{HEIGHT}">
<box label="cat" xtl="4" ytl="4" xbr="30" ybr="20" rotation="10" z_order="1" occluded="1">
<attribute name="age">3</attribute></box>
<polygon label="dog" points="4,4;30,5;28,20" group_id="1"/>
<mask label="dog" rle="1, 10, 1" left="14" top="3" width="4" height="3" group_id="1"/>
<ellipse label="cat" cx="20" cy="12" rx="6" ry="4"/>
<skeleton label="bird"><points label="beak" points="8,8" outside="0"/><points label="tail" points="20,15"/>
</skeleton><tag label="day"/></image></annotations>"""
    return _labels({"annotations.xml": text})


def _feature_collection(points, **more):
    outline = [*points, points[0]]
    polygon = {"type": "Polygon", "coordinates": [outline]}
    parts = [
        {"type": "MultiPolygon", "coordinates": [[outline]]},
        {"type": "Point", "coordinates": points[0]},
    ]
    features = [
        {"type": "Feature", "id": 1, "geometry": polygon, "properties": {"class": "cat", "difficulty": 1}},
        {
            "type": "Feature",
            "geometry": {"type": "GeometryCollection", "geometries": parts},
            "properties": {"classification": {"name": "dog"}, "height": 2.5},
        },
    ]
    return json.dumps({"type": "FeatureCollection", "features": features, **more})


def geojson_in_pixels():
    return _labels({"a.geojson": _feature_collection(_POINTS)})


def _scene():
    """An image whose pixels are a metre wide, with its top left corner at 500,000 and 1,000 in UTM."""
    import tifffile

    tags = [
        (33550, "d", 3, (1, 1, 0)),
        (33922, "d", 6, (0, 0, 0, 500_000, 1000, 0)),
        (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633)),
    ]
    file = io.BytesIO()
    tifffile.imwrite(file, noise(HEIGHT, WIDTH), extratags=tags)
    return {"images/a.tif": file.getvalue()}


_ON_GROUND = [[500_000 + x, 1000 - y] for x, y in _POINTS]


def geojson_on_the_ground():
    crs = {"type": "name", "properties": {"name": _UTM}}
    return _labels({"map.geojson": _feature_collection(_ON_GROUND, crs=crs)}, _scene())


def _by_gdal(name):
    import pyogrio

    pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": "2020-01-01T00:00:00.000Z"})
    shapes = shapely.to_wkb([shapely.Polygon(_ON_GROUND)] * 2)
    columns = [np.array(["cat", "dog"], object), np.array([1.5, 2.5])]
    with tempfile.TemporaryDirectory() as folder:
        pyogrio.raw.write(
            Path(folder, name), shapes, columns, ["class", "height"], crs=_UTM, geometry_type="Polygon"
        )
        files = {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}
    return _labels(files, _scene())


## Detections, for the tiles of `TILING`


def _detections(files):
    return Input(
        {f"detections/{name}": data for name, data in files.items()}, {"detections": "detections"}, {}
    )


def _yolo_detections(row):
    return _detections({f"{tile}.txt": f"0 {row}\n1 {row}\n" for tile in TILES})


def coco_detections():
    plain = {"category_id": 1, "bbox": [4, 4, 18, 16], "score": 0.9}
    results = [
        {"image_id": TILES[0], **plain},
        {"image_id": TILES[1], **plain, "segmentation": [[1, 4, 10, 5, 9, 20]], "note": {"by": "me"}},
        {"image_id": TILES[0], **plain, "segmentation": _rle(24, 24)},
        {"image_id": TILES[1], **plain, "poly": [1, 4, 10, 5, 9, 20, 2, 18]},
        {"image_id": TILES[0], **plain, "keypoints": [8, 8, 0.9, 20, 9, 0.4]},
    ]
    return _detections({"results.json": json.dumps(results)})


def dota_detections():
    return _detections({"Task1_cat.txt": "".join(f"{tile} 0.9 1 4 22 5 21 20 2 18\n" for tile in TILES)})


def labels_as_detections():
    shape = {"label": "cat", "shape_type": "polygon", "points": [[1, 4], [22, 5], [21, 20]], "score": 0.9}
    return _detections({f"{tile}.json": json.dumps({"shapes": [shape], "imagePath": tile}) for tile in TILES})


_POSE = "kpt_shape: [2, 3]\nflip_idx: [1, 0]\nkpt_names: {0: [left, right]}\nchannels: 3\n"
_MAKERS = {
    "tar": tar,
    "tgz": tgz,
    "zip": zip_file,
    "webdataset": webdataset,
    "parquet": parquet,
    "nifti": partial(_nifti, "a.nii", [{"flip": {"axis": "depth"}}]),
    "nifti in slices": partial(_nifti, "a.nii.gz"),
    "parquet table": parquet_table,
    "csv table": csv_table,
    "json lines table": json_lines_table,
    "box table": box_table,
    "csv map": partial(_mask_map, "map.csv", "value,id,name\n0,0,ground\n1,5,house\nother,255,rest\n"),
    "yaml map": partial(_mask_map, "map.yaml", "0: 0\n1: 5\nother: 255\n"),
    "coco": coco,
    "coco keypoints": coco_keypoints,
    "yolo boxes": partial(_yolo, "0.5 0.5 0.4 0.4"),
    "yolo corners": partial(_yolo, "0.1 0.1 0.9 0.2 0.8 0.9 0.2 0.7", "task: obb\n"),
    "yolo keypoints": partial(_yolo, "0.5 0.5 0.4 0.4 0.4 0.4 2 0.6 0.4 1", _POSE),
    "yolo without names": yolo_without_names,
    "voc": voc,
    "dota": dota,
    "visdrone": visdrone,
    "labelme": labelme,
    "cvat": cvat,
    "geojson in pixels": geojson_in_pixels,
    "geojson on the ground": geojson_on_the_ground,
    "shapefile": partial(_by_gdal, "map.shp"),
    "geopackage": partial(_by_gdal, "map.gpkg"),
    "yolo detections": partial(_yolo_detections, "0.5 0.5 0.8 0.4 0.9"),
    "yolo tracked polygons": partial(_yolo_detections, "0.1 0.1 0.9 0.2 0.8 0.9 0.4 0.8 0.2 0.7 0.9 7"),
    "yolo keypoint detections": partial(_yolo_detections, "0.5 0.5 0.8 0.4 0.6 0.4 0.9 0.4 0.6 0.8 0.9"),
    "coco detections": coco_detections,
    "dota detections": dota_detections,
    "labels as detections": labels_as_detections,
}
KINDS = list(_MAKERS)


@cache
def valid_input(kind):
    return _MAKERS[kind]()
