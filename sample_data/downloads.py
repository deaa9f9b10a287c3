"""Makes small datasets that are laid out as real downloads are: python sample_data/downloads.py NAME...

Each goes into `downloads/` in the working directory. The manual's examples run on them.
"""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

SAMPLES = Path(__file__).parent
PHOTOS = sorted((SAMPLES / "images").glob("*/*.jpg"))
WEST, NORTH, EPSG = 500_000, 4_000_000, 32633


def new(path):
    """Returns a path in `downloads/`, and makes its folder."""
    path = Path("downloads", path)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def split_of(photo):
    return "val" if photo.stem == "04" else "train"


def flat_name(photo):
    return f"{photo.parent.name}_{photo.stem}"


def photos():
    """A folder for each class, in each split."""
    for photo in PHOTOS:
        shutil.copy(photo, new(f"photos/{split_of(photo)}/{photo.parent.name}/{photo.name}"))


def competition():
    """A zip of images with a table of their classes, as on Kaggle."""
    rows = ["id,label"]
    with zipfile.ZipFile(new("competition.zip"), "w") as archive:
        for number, photo in enumerate(PHOTOS):
            archive.write(photo, f"images/{number:04}.jpg")
            rows.append(f"{number:04},{photo.parent.name}")
        archive.writestr("labels.csv", "\n".join(rows))


def captioned():
    for photo in PHOTOS:
        shutil.copy(photo, new(f"captioned/{flat_name(photo)}.jpg"))
        new(f"captioned/{flat_name(photo)}.txt").write_text(f"a {photo.parent.name} from above")


def coco():
    labels = json.loads((SAMPLES / "instances.json").read_text())
    for split in "train", "val":
        images = []
        for image in labels["images"]:
            photo = SAMPLES / "images" / image["file_name"]
            if split_of(photo) == split:
                images.append(image | {"file_name": f"{flat_name(photo)}.jpg"})
                shutil.copy(photo, new(f"coco/{split}2017/{flat_name(photo)}.jpg"))
        ids = {image["id"] for image in images}
        objects = [obj for obj in labels["annotations"] if obj["image_id"] in ids]
        document = labels | {"images": images, "annotations": objects}
        new(f"coco/annotations/instances_{split}2017.json").write_text(json.dumps(document))


def aerial():
    """Images beside their masks."""
    for photo in PHOTOS:
        mask = SAMPLES / "masks" / photo.parent.name / f"{photo.stem}.png"
        shutil.copy(photo, new(f"aerial/images/{flat_name(photo)}.jpg"))
        shutil.copy(mask, new(f"aerial/masks/{flat_name(photo)}.png"))


def levir():
    """Two dates and a mask of the change, as in LEVIR-CD."""
    for split, place in ("train", "village"), ("val", "farm"):
        before = np.asarray(Image.open(SAMPLES / "images" / place / "01.jpg"))
        after = before.copy()
        change = np.zeros(before.shape[:2], np.uint8)
        after[100:160, 200:300] = 255  # a new roof
        change[100:160, 200:300] = 255
        for folder, pixels in ("A", before), ("B", after), ("label", change):
            Image.fromarray(pixels).save(new(f"levir/{split}/{folder}/{split}_1.png"))


def save_geotiff(path, pixels, metres, west=WEST):
    tags = [
        (33550, "d", 3, (metres, metres, 0)),  # the pixel size
        (33922, "d", 6, (0, 0, 0, west, NORTH, 0)),  # the top left corner
        (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, EPSG)),  # the CRS
        (42113, "s", 0, "0"),  # NoData
    ]
    layout = {"planarconfig": "contig"} if pixels.ndim == 3 else {}
    tifffile.imwrite(new(path), pixels, photometric="minisblack", extratags=tags, **layout)


def feature(left, top, right, bottom, properties):
    outline = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
    return {
        "type": "Feature",
        "properties": properties,
        "geometry": {"type": "Polygon", "coordinates": [outline]},
    }


def save_features(path, features):
    crs = {"type": "name", "properties": {"name": f"EPSG:{EPSG}"}}
    new(path).write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}))


def noisy_scene():
    return np.random.default_rng(0).integers(300, 2000, (900, 1200, 4), np.uint16)


def scenes():
    """A GeoTIFF of four 16-bit bands at 0.5 m, with NoData along one side, and its buildings."""
    pixels = noisy_scene()
    buildings = []
    for top, left in (100, 500), (400, 700), (700, 1000):
        pixels[top : top + 60, left : left + 80] += 2000
        x, y = WEST + left / 2, NORTH - top / 2
        buildings.append(feature(x, y, x + 40, y - 30, {"class": "building"}))
    pixels[:, :400] = 0
    save_geotiff("scenes/a.tif", pixels, 0.5)
    save_features("buildings.geojson", buildings)


def dates():
    """Two GeoTIFFs of one place. The later has a new building, and NoData along one side."""
    before = noisy_scene()
    after = before.copy()
    after[400:460, 500:600] += 5000
    after[:, :100] = 0
    save_geotiff("dates/2019.tif", before, 0.5)
    save_geotiff("dates/2024.tif", after, 0.5)


def towns():
    """Two scenes with a file for each band, their buildings, and the part of each that was surveyed."""
    buildings = []
    surveyed = []
    for town, west in ("north", WEST), ("south", WEST + 20_000):
        pixels = np.full((600, 600), 500 + west % 7, np.uint16)
        for left in 40, 240, 440:
            pixels[270:300, left : left + 24] += 2000
            x = west + left
            buildings.append(feature(x, NORTH - 270, x + 24, NORTH - 300, {"class": "building"}))
        surveyed.append(feature(west, NORTH, west + 400, NORTH - 600, {}))
        for band, metres in ("B1", 1), ("B2", 1), ("B3", 1), ("B4", 2):
            save_geotiff(f"towns/scenes/{town}_{band}.tif", pixels[::metres, ::metres], metres, west)
    save_features("towns/buildings.geojson", buildings)
    save_features("towns/surveyed.geojson", surveyed)


def slides():
    """An Aperio slide at 0.25 micrometres, and a tumour on it as QuPath exports one."""
    pixels = np.full((4096, 4096, 3), 242, np.uint8)
    pixels[:3072, :3072] = 220, 150, 190
    pixels[1024:2048, 512:2560] = 130, 70, 160
    with tifffile.TiffWriter(new("slides/case1.svs")) as file:
        for step in 1, 4, 16:
            options = {"description": "Aperio Image Library|MPP = 0.25", "metadata": None}
            file.write(pixels[::step, ::step], tile=(256, 256), compression="jpeg", **options)
    tumour = feature(512, 1024, 2560, 2048, {"objectType": "annotation", "classification": {"name": "Tumor"}})
    new("regions/case1.geojson").write_text(json.dumps([tumour]))


def stacks():
    """A Z stack with two channels, and its mask."""
    cells = np.random.default_rng(0).integers(0, 4096, (5, 2, 200, 300), np.uint16)
    for folder, stack, axes in ("images", cells, "ZCYX"), ("masks", cells[:, 0] // 1024, "ZYX"):
        tifffile.imwrite(new(f"stacks/{folder}/a.tif"), stack, imagej=True, metadata={"axes": axes})


def dapi():
    """A fluorescence image of nuclei."""
    y, x = np.indices((600, 800))
    is_nucleus = np.hypot(y % 40 - 20, x % 50 - 25) < 12
    metadata = {"PhysicalSizeX": 0.325, "PhysicalSizeY": 0.325}
    tifffile.imwrite(new("dapi/well_a1.ome.tif"), np.uint16(200 + 3000 * is_nucleus), metadata=metadata)


def spleen():
    """CT scans with masks, as in the Medical Segmentation Decathlon."""
    import nibabel

    x, y, z = np.indices((160, 140, 48))
    for case, radius in enumerate([20, 26], 1):
        organ = np.hypot(np.hypot(x - 60, y - 70), 2.5 * (z - 24)) < radius
        scan = np.where(np.hypot(x - 80, y - 70) < 65, -80 + 200 * organ, -1000)
        for folder, voxels in ("imagesTr", np.int16(scan)), ("labelsTr", np.uint8(organ)):
            image = nibabel.Nifti1Image(voxels, np.diag([0.8, 0.8, 2, 1]))
            nibabel.save(image, new(f"spleen/{folder}/spleen_{case}.nii.gz"))


MAKERS = (
    photos,
    competition,
    captioned,
    coco,
    aerial,
    levir,
    scenes,
    dates,
    towns,
    slides,
    stacks,
    dapi,
    spleen,
)

if __name__ == "__main__":
    by_name = {make.__name__: make for make in MAKERS}
    names = sys.argv[1:]
    if not names or not set(names) <= by_name.keys():
        sys.exit(f"name one or more of {', '.join(by_name)}")
    for name in names:
        by_name[name]()
