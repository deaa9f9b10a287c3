"""Writes small inputs into the working directory. The same call always gives the same bytes."""

import gzip
import io
import json
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageCms

ROOT = Path(__file__).resolve().parents[2]
COPIED_FOLDERS = ("configs", "sample_data")

HEIGHT = 48
WIDTH = 64
PHOTOS = ("cat/a", "cat/b", "cat/c", "dog/d", "dog/e", "dog/f")
SCENES = ("a", "b")  # the images that have labels
COLORS = np.array([[0, 0, 0], [255, 0, 0], [0, 0, 255]], np.uint8)  # of the masks' classes
EAST = 500_000  # the corner of the maps, in UTM zone 33N
NORTH = 4_000_000


# Files


def copy_examples():
    """Copies the project's configs and sample data."""
    for name in COPIED_FOLDERS:
        shutil.copytree(ROOT / name, name)


def new_file(path):
    """Makes a file's folders, and returns its path."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write(path, content):
    """Writes bytes or text, and anything else as JSON."""
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    if isinstance(content, str):
        content = content.encode()
    new_file(path).write_bytes(content)


def copy(source, target):
    shutil.copyfile(source, new_file(target))


def files_in(*folders):
    """Returns the bytes of each file in the folders, by its path."""
    files = {}
    for folder in folders:
        for path in sorted(Path(folder).rglob("*.*")):
            files[path.as_posix()] = path.read_bytes()
    return files


def zip_file(path, members):
    with zipfile.ZipFile(new_file(path), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)


def tar_file(path, members):
    """Writes a tar, which is compressed if its name ends in `gz`."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    if path.endswith("gz"):
        write(path, gzip.compress(file.getvalue(), mtime=0))
    else:
        write(path, file.getvalue())


def parquet_file(path, columns, class_names=None):
    """Writes a table. With `class_names`, it has the metadata that Hugging Face's `datasets` writes."""
    import pyarrow
    import pyarrow.parquet

    table = pyarrow.table(columns)
    if class_names:
        features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": class_names}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pyarrow.parquet.write_table(table, new_file(path))


# Images


def random_for(name):
    return np.random.default_rng(zlib.crc32(name.encode()))


def pixels(name, height=HEIGHT, width=WIDTH, channels=3):
    """Returns 8-bit pixels that depend on the name: smooth patches of colour, with a little noise."""
    random = random_for(name)
    planes = []
    for _ in range(channels):
        patches = Image.fromarray(random.integers(10, 240, (4, 5), np.uint8))
        planes.append(np.asarray(patches.resize((width, height), Image.Resampling.BILINEAR)))
    return np.dstack(planes) + random.integers(0, 6, (height, width, channels), np.uint8)


def encoded(array, codec="PNG", **options):
    """Returns the bytes of an image file."""
    if array.shape[2:] == (1,):
        array = array[..., 0]
    file = io.BytesIO()
    Image.fromarray(array).save(file, codec, **options)
    return file.getvalue()


def save(path, array, **options):
    """Writes an array in the format that the path's extension names."""
    extension = Path(path).suffix
    if extension == ".npy":
        np.save(new_file(path), array)
    else:
        write(path, encoded(array, Image.registered_extensions()[extension], **options))


def image(path, height=HEIGHT, width=WIDTH, channels=3, **options):
    save(path, pixels(path, height, width, channels), **options)


def photos(folder, extension="png", names=PHOTOS):
    for name in names:
        image(f"{folder}/{name}.{extension}")


def turned_photo(path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    image(path, exif=exif)


def photo_with_profile(path):
    """Writes a photo whose colour profile is sRGB's, with red and green swapped."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    profile[24:36] = b"\x07\xd0\0\1\0\1" + bytes(6)  # its date
    red = profile.index(b"rXYZ")
    green = profile.index(b"gXYZ")
    profile[red] = ord("g")
    profile[green] = ord("r")
    image(path, icc_profile=bytes(profile))


def every_codec(folder):
    """Writes an image in each format, and in each kind of colour."""
    for extension in ("png", "jpg", "webp", "bmp", "gif", "ppm", "jp2", "npy"):
        image(f"{folder}/{extension}.{extension}")
    image(f"{folder}/gray.png", channels=1)
    image(f"{folder}/alpha.png", channels=4)
    image(f"{folder}/progressive.jpg", progressive=True)
    image(f"{folder}/lossless.webp", lossless=True)
    save(f"{folder}/deep.png", pixels("deep", channels=1) * np.uint16(200))
    Image.fromarray(pixels("cmyk")).convert("CMYK").save(f"{folder}/cmyk.jpg")
    Image.fromarray(pixels("palette")).quantize(16).save(f"{folder}/palette.png")
    tifffile.imwrite(f"{folder}/tiled.tif", pixels("tiled"), tile=(16, 16), compression="zlib")


def animation(path):
    frames = [Image.fromarray(pixels(f"frame {number}")) for number in range(3)]
    frames[0].save(new_file(path), save_all=True, append_images=frames[1:])


def mixed_folder(folder):
    """Writes good images among bad ones, and among files that are no images."""
    for name in ("a.png", "a.jpg", "b é.png"):
        write(f"{folder}/{name}", encoded(pixels(name, 24, 40)))
    write(f"{folder}/cut.png", encoded(pixels("cut", 24, 40))[:-200])
    write(f"{folder}/.hidden.png", b"")
    write(f"{folder}/empty.png", b"")
    write(f"{folder}/notes.md", "notes")


def class_ids(name):
    """Returns a mask of 0, 1 and 2, which has a region with a hole, and whose right side is empty."""
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    shift = int(random_for(name).integers(0, 6))
    mask[4 + shift : 26 + shift, 4:28] = 1
    mask[12 + shift : 16 + shift, 10:16] = 0
    mask[34:44, 14 + shift : 30 + shift] = 2
    return mask


def masks(folder, kind="ids"):
    """Writes a mask for each of the photos. Its `kind` is ids, binary, jpeg, rgb, palette or coarse."""
    for name in PHOTOS:
        ids = class_ids(name)
        path = f"{folder}/{name}.png"
        if kind == "ids":
            save(path, ids)
        elif kind == "binary":
            save(path, (ids > 0) * np.uint8(255))
        elif kind == "jpeg":
            save(f"{folder}/{name}.jpg", (ids > 0) * np.uint8(255))
        elif kind == "rgb":
            save(path, COLORS[ids])
        elif kind == "coarse":
            save(path, ids[::2, ::2])
        else:
            picture = Image.fromarray(ids)
            picture.putpalette(COLORS.tobytes())
            picture.save(new_file(path))


def predictions(folder, tiles, shape, dtype="float32"):
    """Writes an array for each image in the folder `tiles`: scores from 0 to 1, or the ids 0, 1 and 2."""
    for tile in sorted(Path(tiles).rglob("*.*")):
        key = tile.relative_to(tiles).with_suffix("").as_posix()
        scores = pixels(key, *shape) / np.float32(255)
        if dtype == "uint8":
            scores = scores * 3
        save(f"{folder}/{key}.npy", scores.astype(dtype))


# Maps, slides and stacks


def geotiff(path, array=None, east=EAST, nodata=0, valid=None):
    """Writes a map with pixels of 2 m. By default it has four 16-bit bands, and NoData on its left side."""
    import rasterio

    if array is None:
        array = pixels(path, channels=4) * np.uint16(12)
        array[:, :20] = 0
    height, width, bands = array.shape
    ground = {"crs": "EPSG:32633", "transform": rasterio.Affine(2, 0, east, 0, -2, NORTH), "nodata": nodata}
    with rasterio.open(
        new_file(path), "w", "GTiff", width, height, bands, dtype=array.dtype, **ground
    ) as file:
        file.write(array.transpose(2, 0, 1))
        if valid is not None:
            file.write_mask(valid)


def slide(path):
    """Writes an Aperio slide at 0.25 µm, with two reduced levels, and tissue in one corner."""
    array = np.full((256, 256, 3), 242, np.uint8)
    array[:128, :160] = pixels(path, 128, 160) // 8 + np.array([180, 100, 160], np.uint8)
    with tifffile.TiffWriter(new_file(path)) as file:
        for step in (1, 2, 4):
            options = {"description": "Aperio Image Library|MPP = 0.25", "metadata": None}
            file.write(array[::step, ::step], tile=(32, 32), compression="jpeg", **options)


def stacks():
    """Writes ImageJ's stack with its masks, an OME-TIFF stack, and pages that declare no axes."""
    cells = pixels("cells", channels=6).transpose(2, 0, 1).reshape(3, 2, HEIGHT, WIDTH) * np.uint16(16)
    tifffile.imwrite(new_file("imagej/a.tif"), cells, imagej=True, metadata={"axes": "ZCYX"})
    nuclei = (cells[:, 0] // 1024).astype(np.uint8)
    tifffile.imwrite(new_file("nuclei/a.tif"), nuclei, imagej=True, metadata={"axes": "ZYX"})
    metadata = {
        "axes": "TCYX",
        "UUID": "00000000-0000-0000-0000-000000000001",
        "PhysicalSizeX": 0.5,
        "PhysicalSizeY": 0.5,
        "Channel": {"Name": ["DAPI", "GFP"]},
    }
    tifffile.imwrite(new_file("ome/a.ome.tif"), cells, ome=True, metadata=metadata)
    with tifffile.TiffWriter(new_file("pages/a.tif")) as file:
        for page in cells[:, 0]:
            file.write(page, metadata=None)


# Labels, for the images `SCENES`


def coco(names=SCENES):
    """Returns a COCO file with polygons, a crowd as RLE, and objects that need repair."""
    images = []
    annotations = []
    crowd = {"size": [HEIGHT, WIDTH], "counts": [HEIGHT * 50, HEIGHT * 6, HEIGHT * 8]}
    for number, name in enumerate(names, 1):
        images.append({"id": number, "file_name": f"{name}.png", "width": WIDTH, "height": HEIGHT})
        objects = [
            {"category_id": 1, "bbox": [4, 4, 14, 10], "segmentation": [[4, 4, 18, 4, 18, 14, 9, 12, 4, 9]]},
            {
                "category_id": 2,
                "bbox": [20, 10, 24, 20],
                "segmentation": [[20, 10, 44, 14, 30, 30]],
                "age": 3,
            },
            {"category_id": 7, "bbox": [4, 34, 10, 10], "segmentation": [[4, 34, 14, 44, 14, 34, 4, 44]]},
            {"category_id": 1, "bbox": [56, 40, 12, 6], "segmentation": [[56, 40, 68, 40, 68, 46, 56, 46]]},
            {"category_id": 2, "bbox": [50, 0, 6, HEIGHT], "segmentation": crowd, "iscrowd": 1},
            {"category_id": 1, "bbox": [30, 40, 0, 0]},
        ]
        for item in objects:
            annotations.append({"id": len(annotations) + 1, "image_id": number, **item})
    categories = [{"id": 1, "name": "car"}, {"id": 2, "name": "boat"}, {"id": 7, "name": "tennis court"}]
    return {"info": {"year": 2000}, "images": images, "annotations": annotations, "categories": categories}


def coco_with_keypoints():
    labels = coco()
    labels["categories"] = [{"id": 1, "name": "face", "keypoints": ["left_eye", "right_eye", "nose"]}]
    labels["annotations"] = []
    for number in (1, 2):
        face = {"category_id": 1, "bbox": [16, 8, 24, 20], "keypoints": [20, 12, 2, 36, 12, 2, 28, 22, 1]}
        labels["annotations"].append({"id": number, "image_id": number, **face})
    return labels


def voc(first_class="car"):
    """Returns a Pascal VOC file with two boxes, of which the second is difficult."""
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height><depth>3</depth></size>"
    first = "<bndbox><xmin>5</xmin><ymin>5</ymin><xmax>40</xmax><ymax>20</ymax></bndbox><pose>Left</pose>"
    second = "<bndbox><xmin>30</xmin><ymin>25</ymin><xmax>50</xmax><ymax>45</ymax></bndbox>"
    return (
        f"<annotation>{size}<object><name>{first_class}</name>{first}</object>"
        f"<object><name>boat</name><difficult>1</difficult>{second}</object></annotation>"
    )


def features(x, y, x_step, y_step):
    """Returns GeoJSON with a lake that has an island, a roof and a point. Pixel 0, 0 lies at `x, y`."""

    def ring(*points):
        return [[x + column * x_step, y + row * y_step] for column, row in (*points, points[0])]

    lake = [ring((24, 4), (60, 4), (60, 30), (24, 30)), ring((36, 12), (44, 12), (40, 20))]
    shapes = [
        ("lake", {"type": "Polygon", "coordinates": lake}),
        ("roof", {"type": "Polygon", "coordinates": [ring((28, 34), (40, 34), (34, 44))]}),
        ("roof", {"type": "Point", "coordinates": [x, y]}),
    ]
    collection = {"type": "FeatureCollection", "features": []}
    for name, geometry in shapes:
        properties = {"class": name, "kind": name.upper()}
        collection["features"].append({"type": "Feature", "properties": properties, "geometry": geometry})
    return collection


def vector_files():
    """Writes the features on the maps' ground as a Shapefile and as a GeoPackage, with fixed dates."""
    import pyogrio
    import pyogrio.raw
    import shapely

    polygons = features(EAST, NORTH, 2, -2)["features"][:2]
    geometry = shapely.to_wkb([shapely.geometry.shape(feature["geometry"]) for feature in polygons])
    layer = (geometry, [np.array(["lake", "roof"], object)], ["class"])
    options = {"crs": "EPSG:32633", "geometry_type": "Polygon"}
    pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": "2000-01-01T00:00:00.000Z"})
    pyogrio.raw.write("map.gpkg", *layer, **options)
    date = {"DBF_DATE_LAST_UPDATE": "2000-01-01"}
    pyogrio.raw.write(str(new_file("shapefile/map.shp")), *layer, layer_options=date, **options)


def every_label_format():
    """Writes the images `scenes`, and their labels in each format that needs no georeference."""
    photos("scenes", names=SCENES)
    write("coco.json", coco())
    write("keypoints.json", coco_with_keypoints())
    yolo_rows = {
        "detect": "0 0.3 0.3 0.4 0.3\n1 0.7 0.6 0.2 0.5\n",
        "segment": "0 0.1 0.1 0.7 0.2 0.3 0.6\n1 0.6 0.6 0.9 0.6 0.9 0.9 0.7 0.95 0.6 0.9\n",
        "obb": "0 0.3 0.1 0.6 0.3 0.5 0.6 0.2 0.4\n",
        "pose": "0 0.4 0.4 0.4 0.4 0.3 0.3 2 0.55 0.3 1\n",
    }
    for task, rows in yolo_rows.items():
        write(f"yolo_{task}/classes.txt", "car\nboat\n")
        for name in SCENES:
            write(f"yolo_{task}/labels/{name}.txt", rows)
    write("yolo_pose/data.yaml", "names: [car, boat]\nkpt_shape: [2, 3]\nflip_idx: [1, 0]\n")
    shapes = [
        {"label": "car", "shape_type": "rectangle", "points": [[4, 4], [40, 20]]},
        {"label": "boat", "shape_type": "polygon", "points": [[30, 24], [60, 30], [40, 44]]},
        {"label": "boat", "shape_type": "circle", "points": [[12, 34], [18, 34]]},
        {"label": "road", "shape_type": "line", "points": [[0, 0], [9, 9]]},
    ]
    cvat = ""
    for number, name in enumerate(SCENES):
        write(f"voc/{name}.xml", voc())
        write(f"dota/{name}.txt", "gsd:0.5\n20 4 44 14 38 28 14 18 ship 0\n4 30 14 30 14 44 4 44 plane 1\n")
        write(f"visdrone/{name}.txt", "4,4,36,16,1,4,0,1\n30,24,20,20,1,1,1,0\n0,30,10,10,0,0,0,0\n")
        write(f"geojson/{name}.geojson", features(0, 0, 1, 1))
        size = {"imageHeight": HEIGHT, "imageWidth": WIDTH}
        write(f"labelme/{name}.json", {"version": "5.0", "shapes": shapes, "imagePath": "x.png", **size})
        cvat += (
            f'<image id="{number}" name="{name}.png" width="{WIDTH}" height="{HEIGHT}">'
            '<box label="car" xtl="8" ytl="8" xbr="40" ybr="20" rotation="20" occluded="1"/>'
            '<polygon label="boat" points="30,24;60,30;40,44"/>'
            '<mask label="boat" rle="2,20,2" left="4" top="36" width="6" height="4"/>'
            '<ellipse label="car" cx="52" cy="10" rx="6" ry="4"/><tag label="day"/></image>'
        )
    write("cvat.xml", f"<annotations><version>1.1</version>{cvat}</annotations>")


def detections(tiles):
    """Writes what a detector found in each image of the folder `tiles`, in each format that a merge reads."""
    results = []
    by_file_name = []
    dota_oriented = ""
    dota_upright = ""
    for number, tile in enumerate(sorted(Path(tiles).iterdir())):
        score = round(0.3 + number / 20, 2)
        write(f"found/detect/{tile.stem}.txt", f"0 0.5 0.5 1 0.25 {score}\n1 0.3 0.2 0.2 0.2 0.9\n")
        write(f"found/segment/{tile.stem}.txt", f"0 0 0.4 1 0.4 1 0.6 0.5 0.7 0 0.6 {score}\n")
        write(f"found/obb/{tile.stem}.txt", f"0 0.3 0.1 0.9 0.3 0.8 0.6 0.2 0.4 {score}\n")
        write(f"found/pose/{tile.stem}.txt", f"0 0.5 0.5 1 0.25 0.2 0.5 0.9 0.8 0.5 0.4 {score}\n")
        write(f"found/new_class/{tile.stem}.txt", "4 4 20 4 20 20 4 20 zeppelin 0\n")
        result = {"category_id": 1, "bbox": [0, 12, 32, 8], "score": score}
        stripe = {"size": [32, 32], "counts": [12, *[8, 24] * 31, 8, 12]}
        results.append({"image_id": number + 1, "segmentation": stripe, **result})
        by_file_name.append({"image_id": tile.stem, "file_name": tile.name, **result})
        dota_oriented += f"{tile.stem} {score} 0 12 32 12 32 20 0 20\n"
        dota_upright += f"{tile.stem} {score} 0 12 32 20\n"
    write("found/results.json", results)
    write("found/predictions.json", by_file_name)
    write("found/task1/Task1_car.txt", dota_oriented)
    write("found/task2/Task2_boat.txt", dota_upright)


MODEL = """
import numpy as np


def invert(batch):
    return 255 - batch


def scores(batch):
    return batch[..., :2].astype(np.float32) / 255


def shrink(batch):
    return batch[:, ::2]


def fail(batch):
    raise ValueError("no weights")
"""
