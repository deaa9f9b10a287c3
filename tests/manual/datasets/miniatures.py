"""Miniatures of well-known downloads. Each writes its files, and notes what every sample must have."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tests.support.jobs import noise, save
from tests.support.label_sets import put, voc
from tests.support.photo_sets import encoded

HEIGHT, WIDTH = 20, 30
MINIATURES = {}  # by the name in the manual's table


def miniature(name):
    return lambda build: MINIATURES.setdefault(name, build)


class Download:
    """A folder, and the facts that the sample of each of its images must have."""

    def __init__(self, root="dl"):
        self.root = Path(root)
        self.facts = {}
        self.choice = None  # a word in the command to take, if the run must stop
        self._count = 0

    def put(self, files):
        put(self.root, files)

    def picture(self, path, scale=1):
        """Writes a photo that is not to become a sample. No two are alike."""
        self._count += 1
        return save(self.root / path, noise(HEIGHT * scale, WIDTH * scale, seed=self._count))

    def photo(self, path, split=None, **facts):
        self.picture(path)
        self.facts[path] = {"split": split, **facts}

    def mask(self, path, image=None, colours=False):
        """Writes a mask that no other equals, which belongs to `image` if that is given."""
        self._count += 1
        mask = np.zeros((HEIGHT, WIDTH), np.uint8)
        mask[2:12, 1 : 2 + self._count % 25] = 1 + self._count % 3
        if colours:
            mask = np.stack([mask > 0, mask > 1, mask > 2], axis=2).astype(np.uint8) * 255
        save(self.root / path, mask)
        if image:
            self.facts[image]["mask"] = mask

    def box(self, image, name):
        """Returns the corners of a new object, at whole pixels."""
        self._count += 1
        corners = [self._count % 10 + 1, 2, self._count % 10 + 12, 12]
        self.facts[image].setdefault("objects", []).append((name, corners))
        return corners

    def yolo_row(self, image, class_id, name):
        x0, y0, x1, y1 = self.box(image, name)
        values = (x0 + x1) / 2 / WIDTH, (y0 + y1) / 2 / HEIGHT, (x1 - x0) / WIDTH, (y1 - y0) / HEIGHT
        return f"{class_id} {' '.join(map(str, values))}\n"

    def bbox(self, image, name):
        x0, y0, x1, y1 = self.box(image, name)
        return [x0, y0, x1 - x0, y1 - y0]

    def coco(self, images, name_of=lambda image: image.rpartition("/")[2]):
        return {
            "images": [
                {"id": n, "file_name": name_of(image), "height": HEIGHT, "width": WIDTH}
                for n, image in enumerate(images, 1)
            ],
            "annotations": [
                {"id": n, "image_id": n, "category_id": 3, "bbox": self.bbox(image, "car")}
                for n, image in enumerate(images, 1)
            ],
            "categories": [{"id": 3, "name": "car"}],
        }

    def voc(self, image, name="car"):
        x0, y0, x1, y1 = self.box(image, name)
        return voc((name, x0 + 1, y0 + 1, x1, y1), size=(HEIGHT, WIDTH))


def lines(*rows):
    return "".join(f"{row}\n" for row in rows)


def json_lines(rows):
    return lines(*map(json.dumps, rows))


# --- Classes ---


@miniature("ImageNet, Imagenette")
def imagenette(dl):
    for split in ("train", "val"):
        for synset in ("n01440764", "n02102040"):
            for n in range(2):
                dl.photo(f"imagenette2/{split}/{synset}/{synset}_{split[0]}{n}.JPEG", split, cls=synset)


@miniature("Intel Image Classification")
def intel(dl):
    for split in ("train", "test"):
        for n, name in enumerate(["buildings", "forest", "sea"]):
            dl.photo(f"seg_{split}/seg_{split}/{name}/{len(split)}{n}.jpg", split, cls=name)
    dl.picture("seg_pred/seg_pred/3.jpg")


@miniature("Cats and Dogs")
def pet_images(dl):
    for name in ("Cat", "Dog"):
        for n in range(3):
            dl.photo(f"PetImages/{name}/{n}.jpg", cls=name)
        dl.put({f"PetImages/{name}/Thumbs.db": "x"})
    dl.put({"readme[1].txt": "Thank you.", "CDLA-Permissive-2.0.pdf": "%PDF"})


@miniature("Food-101")
def food(dl):
    names = {"train": [], "test": []}
    for dish in ("apple_pie", "waffles"):
        for n, split in enumerate(["train", "train", "test"]):
            names[split].append(f"{dish}/{len(dish)}00{n}")
            dl.photo(f"food-101/images/{names[split][-1]}.jpg", split, cls=dish)
    for split, listed in names.items():
        dl.put({f"food-101/meta/{split}.txt": lines(*listed), f"food-101/meta/{split}.json": {"all": listed}})
    dl.put({"food-101/meta/classes.txt": "apple_pie\nwaffles\n", "food-101/meta/labels.txt": "Apple pie\n"})


@miniature("Dog Breed Identification")
def dog_breeds(dl):
    rows = {f"{n}0bec180eb": breed for n, breed in enumerate(["dingo", "pug", "dingo"])}
    for name, breed in rows.items():
        dl.photo(f"train/{name}.jpg", "train", cls=breed)
    dl.photo("test/000621fb3c.jpg", "test")
    dl.put({"labels.csv": lines("id,breed", *map(",".join, rows.items()))})
    dl.put({"sample_submission.csv": "id,dingo,pug\n000621fb3c,0.5,0.5\n"})


@miniature("APTOS 2019")
def aptos(dl):
    for n in range(3):
        dl.photo(f"train_images/{n}c1434d8d7.png", "train", cls=str(2 * n))
    dl.photo("test_images/05cfc8afb6.png", "test")
    dl.put({"train.csv": lines("id_code,diagnosis", *(f"{n}c1434d8d7,{2 * n}" for n in range(3)))})
    dl.put(
        {"test.csv": "id_code\n05cfc8afb6\n", "sample_submission.csv": "id_code,diagnosis\n05cfc8afb6,0\n"}
    )


@miniature("Cassava Leaf Disease")
def cassava(dl):
    for n in range(3):
        dl.photo(f"train_images/100001{n}.jpg", "train", cls=str(n))
    dl.photo("test_images/2216849948.jpg", "test")
    dl.put({"train.csv": lines("image_id,label", *(f"100001{n}.jpg,{n}" for n in range(3)))})
    dl.put({"label_num_to_disease_map.json": {"0": "Blight"}, "train_tfrecords/ld_train00-1338.tfrec": "x"})


# --- Captions, and Hugging Face ---


@miniature("Hugging Face imagefolder")
def imagefolder(dl):
    for folder, split in [("train", "train"), ("validation", "val")]:
        rows = [{"file_name": f"{n}.png", "text": f"{split} {n}", "label": "ab"[n]} for n in range(2)]
        for row in rows:
            dl.photo(f"{folder}/{row['file_name']}", split, captions=[row["text"]], cls=row["label"])
        dl.put({f"{folder}/metadata.jsonl": json_lines(rows)})


@miniature("Hugging Face imagefolder with `objects`")
def imagefolder_with_objects(dl):
    for split in ("train", "test"):
        dl.photo(image := f"{split}/0001.png", split)
        objects = {"bbox": [dl.bbox(image, "0"), dl.bbox(image, "2")], "categories": [0, 2]}
        dl.put({f"{split}/metadata.jsonl": json_lines([{"file_name": "0001.png", "objects": objects}])})


@miniature("Hugging Face Parquet, as CPPE-5")
def cppe(dl):
    names = ["Coverall", "Face_Shield", "Gloves"]
    category = {"feature": {"names": names, "_type": "ClassLabel"}, "_type": "List"}
    metadata = {"huggingface": json.dumps({"info": {"features": {"objects": {"category": category}}}})}
    for split in ("train", "test"):
        dl.facts[name := f"{split}0.png"] = {"split": split}
        objects = {"id": [7], "area": [110], "bbox": [dl.bbox(name, "Gloves")], "category": [2]}
        image = {"bytes": encoded(noise(HEIGHT, WIDTH, seed=len(split)), "PNG"), "path": name}
        table = pa.Table.from_pylist(
            [{"image_id": 15, "image": image, "objects": objects}], metadata=metadata
        )
        (dl.root / "data").mkdir(parents=True, exist_ok=True)
        pq.write_table(table, dl.root / f"data/{split}-00000-of-00001.parquet")


@miniature("img2dataset")
def img2dataset(dl):
    for shard in ("00000", "00001"):
        rows = [
            {"key": f"{shard}{n:04}", "caption": f"{n} cats in {shard}", "status": "success"} for n in (0, 1)
        ]
        for row in rows:
            stem = f"{shard}/{row['key']}"
            dl.photo(f"{stem}.jpg", captions=[row["caption"]], columns=row)
            dl.put({f"{stem}.txt": row["caption"], f"{stem}.json": row})
        rows.append({"key": f"{shard}0002", "caption": "gone", "status": "failed_to_download"})
        pq.write_table(pa.Table.from_pylist(rows), dl.root / f"{shard}.parquet")
        dl.put({f"{shard}_stats.json": {"count": 3, "successes": 2}})


@miniature("kohya")
def kohya(dl):
    for folder in ("10_cat", "5_dog"):
        dl.photo(f"img/{folder}/1.png", captions=[f"a photo of {folder}"])
        dl.put({f"img/{folder}/1.caption": f"a photo of {folder}"})


@miniature("Flickr8k")
def flickr8k(dl):
    rows = ["image,caption"]
    for name in ("1000268201_693b08cb0e.jpg", "1001773457_577c3a7d70.jpg"):
        captions = [f"A girl , {n} dogs and {name[:4]} ." for n in range(5)]
        dl.photo(f"Images/{name}", captions=captions)
        rows += [f'{name},"{caption}"' for caption in captions]
    dl.put({"captions.txt": lines(*rows)})


@miniature("Flickr30k")
def flickr30k(dl):
    rows = ["image_name| comment_number| comment"]
    for name in ("1000092795.jpg", "10002456.jpg"):
        captions = [f"Two men , {n} hats and {name[:5]} ." for n in range(5)]
        dl.photo(f"flickr30k_images/{name}", captions=captions, columns={"comment_number": list("01234")})
        rows += [f"{name}| {n}| {caption}" for n, caption in enumerate(captions)]
    dl.put({"results.csv": lines(*rows)})


@miniature("COCO Captions")
def coco_captions(dl):
    for split in ("train", "val"):
        name = f"{len(split):012}.jpg"
        dl.photo(f"{split}2017/{name}", split, captions=(captions := [f"{split} one", f"{split} two"]))
        annotations = [{"id": n, "image_id": 9, "caption": text} for n, text in enumerate(captions)]
        document = {"images": [{"id": 9, "file_name": name}], "annotations": annotations}
        dl.put({f"annotations/captions_{split}2017.json": document})


# --- Objects ---


@miniature("COCO")
def coco(dl):
    for split in ("train", "val"):
        dl.photo(image := f"{split}2017/{len(split):012}.jpg", split)
        instances = dl.coco([image])
        captions = instances | {"annotations": [{"id": 1, "image_id": 1, "caption": "A car."}]}
        keypoints = instances | {"annotations": [], "categories": [{"id": 1, "name": "person"}]}
        for kind, document in {
            "instances": instances,
            "captions": captions,
            "person_keypoints": keypoints,
        }.items():
            dl.put({f"annotations/{kind}_{split}2017.json": document})
        dl.mask(f"annotations/panoptic_{split}2017/{len(split):012}.png", colours=True)
    dl.photo("test2017/000000000001.jpg", "test", objects=[])


@miniature("Ultralytics YOLO")
def ultralytics(dl):
    for split in ("train", "val"):
        dl.photo(image := f"images/{split}/{split[0]}.jpg", split)
        dl.put({f"labels/{split}/{split[0]}.txt": dl.yolo_row(image, 1, "bus")})
    dl.photo("images/train/background.jpg", "train", objects=[])
    dl.put({"coco8.yaml": "train: images/train\nval: images/val\nnames: {0: car, 1: bus}", "LICENSE": "x"})


def roboflow_photos(dl, folder=""):
    dl.put({"README.roboflow.txt": "Exported on 1 May.", "README.dataset.txt": "# Cars"})
    for name, split in [("train", "train"), ("valid", "val"), ("test", "test")]:
        stem = f"{name[:2]}_jpg.rf.{len(name)}{'0' * 31}"
        dl.photo(image := f"{name}/{folder}{stem}.jpg", split)
        yield name, stem, image


@miniature("Roboflow, as YOLO")
def roboflow_yolo(dl):
    for split, stem, image in roboflow_photos(dl, "images/"):
        dl.put({f"{split}/labels/{stem}.txt": dl.yolo_row(image, 0, "car")})
    dl.put(
        {"data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: ['car']"}
    )


@miniature("Roboflow, as COCO")
def roboflow_coco(dl):
    for split, _, image in roboflow_photos(dl):
        dl.put({f"{split}/_annotations.coco.json": dl.coco([image])})


@miniature("Roboflow, as VOC")
def roboflow_voc(dl):
    for split, stem, image in roboflow_photos(dl):
        dl.put({f"{split}/{stem}.xml": dl.voc(image)})


@miniature("Roboflow, as TensorFlow's CSV")
def roboflow_csv(dl):
    for split, stem, image in roboflow_photos(dl):
        rows = [
            ",".join(map(str, [f"{stem}.jpg", WIDTH, HEIGHT, c, *dl.box(image, c)])) for c in ("car", "bus")
        ]
        dl.put({f"{split}/_annotations.csv": lines("filename,width,height,class,xmin,ymin,xmax,ymax", *rows)})


@miniature("Darknet, and CVAT's YOLO")
def darknet(dl):
    for n in range(2):
        dl.photo(image := f"obj_train_data/frame{n}.jpg")
        dl.put({f"obj_train_data/frame{n}.txt": dl.yolo_row(image, n, ["car", "bus"][n])})
    dl.put({"obj.names": "car\nbus\n", "obj.data": "classes = 2\n"})
    dl.put({"train.txt": lines(*(f"data/obj_train_data/frame{n}.jpg" for n in range(2)))})


@miniature("DOTA")
def dota(dl):
    for n, split in enumerate(["train", "val"]):
        dl.photo(image := f"{split}/images/P000{n}.png", split)
        x0, y0, x1, y1 = dl.box(image, "plane")
        row = f"{x0} {y0} {x1} {y0} {x1} {y1} {x0} {y1} plane 0"
        dl.put({f"{split}/labelTxt/P000{n}.txt": lines("imagesource:GoogleEarth", "gsd:0.14", row)})


@miniature("VisDrone")
def visdrone(dl):
    for name, split in [("train", "train"), ("val", "val"), ("test-dev", "test")]:
        folder, stem = f"VisDrone2019-DET-{name}", f"000000{len(name)}_00005_d_0000014"
        dl.photo(image := f"{folder}/images/{stem}.jpg", split)
        dl.put({f"{folder}/annotations/{stem}.txt": ",".join(map(str, [*dl.bbox(image, "car"), 1, 4, 0, 0]))})


@miniature("BCCD, and other VOC sets of boxes")
def bccd(dl):
    for n, split in enumerate(["train", "val", "test"]):
        dl.photo(image := f"BCCD/JPEGImages/BloodImage_0000{n}.jpg", split)
        dl.put({f"BCCD/Annotations/BloodImage_0000{n}.xml": dl.voc(image, "RBC")})
        dl.put({f"BCCD/ImageSets/Main/{split}.txt": f"BloodImage_0000{n}\n"})


@miniature("Pascal VOC")
def pascal_voc(dl):
    top = "VOCdevkit/VOC2012"
    for n, split in enumerate(["train", "val"]):
        dl.photo(image := f"{top}/JPEGImages/2007_00003{n}.jpg", split)
        dl.mask(f"{top}/SegmentationClass/2007_00003{n}.png", image)
        dl.mask(f"{top}/SegmentationObject/2007_00003{n}.png")
        dl.put({f"{top}/Annotations/2007_00003{n}.xml": voc(("car", 1, 1, 9, 9), size=(HEIGHT, WIDTH))})
        dl.put(
            {f"{top}/ImageSets/{task}/{split}.txt": f"2007_00003{n}\n" for task in ("Main", "Segmentation")}
        )
    dl.picture(f"{top}/JPEGImages/2008_000001.jpg")
    dl.choice = "SegmentationClass"


@miniature("CVAT for images")
def cvat(dl):
    images = ""
    for subset, split in [("Train", "train"), ("Validation", "val")]:
        dl.photo(image := f"images/{subset}/{split}.jpg", split)
        box = '<box label="car" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(*dl.box(image, "car"))
        images += (
            f'<image name="{split}.jpg" subset="{subset}" width="{WIDTH}" height="{HEIGHT}">{box}</image>'
        )
    dl.put({"annotations.xml": f"<annotations><version>1.1</version>{images}</annotations>"})


@miniature("LabelMe")
def labelme(dl):
    for name in ("a", "b"):
        dl.photo(f"{name}.jpg")
        x0, y0, x1, y1 = dl.box(f"{name}.jpg", "car")
        shape = {"label": "car", "points": [[x0, y0], [x1, y1]], "shape_type": "rectangle"}
        dl.put({f"{name}.json": {"version": "5.4", "shapes": [shape], "imagePath": f"{name}.jpg"}})


@miniature("Global Wheat Detection")
def wheat(dl):
    dl.photo(image := "train/b6ab77fd7.jpg", "train")
    dl.photo("train/00b5c6764.jpg", "train", objects=[])
    dl.photo("test/2fd875eaa.jpg", "test", objects=[])
    rows = [f'b6ab77fd7,{WIDTH},{HEIGHT},"{dl.bbox(image, "object")}",usask_1' for _ in range(2)]
    dl.put({"train.csv": lines("image_id,width,height,bbox,source", *rows)})
    dl.put({"sample_submission.csv": "image_id,PredictionString\n2fd875eaa,1.0 0 0 5 5\n"})


def run_lengths(mask):
    """As Kaggle's own examples compute them."""
    edges = np.flatnonzero(np.diff(mask.T.ravel() > 0, prepend=False, append=False)) + 1
    edges[1::2] -= edges[::2]
    return " ".join(map(str, edges))


@miniature("Severstal")
def severstal(dl):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[2:9, 3:7], mask[15:, 20:], mask[:4, 21:] = 1, 3, 3
    objects = [("1", [3, 2, 7, 9]), ("3", [20, 0, 30, 20])]
    dl.photo("train_images/0002cc93b.jpg", "train", mask=mask, objects=objects)
    dl.photo("train_images/00031f466.jpg", "train", mask=0 * mask, objects=[])
    dl.photo("test_images/0000f269f.jpg", "test", mask=0 * mask + 255, objects=[])
    rows = [f"0002cc93b.jpg,{n},{run_lengths(mask == n)}" for n in (1, 3)]
    dl.put({"train.csv": lines("ImageId,ClassId,EncodedPixels", *rows)})
    dl.put({"sample_submission.csv": "ImageId,EncodedPixels,ClassId\n0000f269f.jpg,1 409600,0\n"})


@miniature("Airbus Ship Detection")
def airbus(dl):
    ships = np.zeros((HEIGHT, WIDTH), np.uint8)
    ships[2:9, 3:7], ships[12:15, 20:28] = 1, 2
    objects = [("object", [3, 2, 7, 9]), ("object", [20, 12, 28, 15])]
    dl.photo("train_v2/000155de5.jpg", "train", mask=ships.clip(0, 1), objects=objects)
    dl.photo("train_v2/00003e153.jpg", "train", mask=0 * ships, objects=[])
    dl.photo("test_v2/00002bd58.jpg", "test", mask=0 * ships + 255, objects=[])
    rows = [f"000155de5.jpg,{run_lengths(ships == n)}" for n in (1, 2)]
    dl.put({"train_ship_segmentations_v2.csv": lines("ImageId,EncodedPixels", "00003e153.jpg,", *rows)})


# --- Masks and pairs ---


@miniature("Cityscapes")
def cityscapes(dl):
    for split, city in [("train", "ulm"), ("train", "bonn"), ("val", "lindau"), ("test", "mainz")]:
        for n in range(2):
            stem = f"{split}/{city}/{city}_00000{n}_000019"
            dl.photo(image := f"leftImg8bit/{stem}_leftImg8bit.png", split)
            dl.mask(f"gtFine/{stem}_gtFine_labelIds.png", image)
            dl.mask(f"gtFine/{stem}_gtFine_instanceIds.png")
            dl.mask(f"gtFine/{stem}_gtFine_color.png", colours=True)
            dl.put({f"gtFine/{stem}_gtFine_polygons.json": {"imgHeight": HEIGHT, "objects": []}})
    dl.put({"README": "x", "license.txt": "x"})


@miniature("ADE20K")
def ade20k(dl):
    rows = []
    for folder, split in [("training", "train"), ("validation", "val")]:
        for n in range(2):
            stem = f"ADE_{split}_0000000{n}"
            dl.photo(image := f"ADEChallengeData2016/images/{folder}/{stem}.jpg", split)
            dl.mask(f"ADEChallengeData2016/annotations/{folder}/{stem}.png", image)
            rows.append(f"{stem} airport_terminal")
    dl.put({"ADEChallengeData2016/sceneCategories.txt": lines(*rows)})
    classes = lines("Idx\tRatio\tTrain\tVal\tName", "1\t0.15\t11664\t1172\twall")
    dl.put({"ADEChallengeData2016/objectInfo150.txt": classes})


@miniature("LoveDA")
def loveda(dl):
    for n, (split, domain) in enumerate([("Train", "Rural"), ("Train", "Urban"), ("Val", "Rural")]):
        dl.photo(image := f"{split}/{domain}/images_png/{n}.png", split.lower())
        dl.mask(f"{split}/{domain}/masks_png/{n}.png", image)
    dl.picture("Test/Rural/images_png/4191.png")


@miniature("DeepGlobe")
def deepglobe(dl):
    rows = ["image_id,split,sat_image_path,mask_path"]
    for n in (119, 266, 606):
        dl.photo(image := f"train/{n}_sat.jpg")
        dl.mask(f"train/{n}_mask.png", image, colours=True)
        rows.append(f"{n},train,train/{n}_sat.jpg,train/{n}_mask.png")
    for n, split in enumerate(["valid", "test"]):
        dl.picture(f"{split}/{n}_sat.jpg")
        rows.append(f"{n},{split},{split}/{n}_sat.jpg,")
    dl.put({"metadata.csv": lines(*rows), "class_dict.csv": "name,r,g,b\nurban_land,0,255,255\n"})


@miniature("ISPRS Potsdam")
def potsdam(dl):
    for stem in ("top_potsdam_2_10", "top_potsdam_2_11"):
        dl.photo(image := f"2_Ortho_RGB/{stem}_RGB.tif")
        dl.mask(f"5_Labels_all/{stem}_label.tif", image, colours=True)
        worlds = f"2_Ortho_RGB/{stem}_RGB.tfw", f"5_Labels_all/{stem}_label.tfw"
        dl.put(dict.fromkeys(worlds, "0.05\n0\n0\n-0.05\n366976.5\n5808562.6\n"))


@miniature("CamVid, as SegNet has it")
def camvid(dl):
    for split in ("train", "val", "test"):
        dl.photo(image := f"{split}/0001TP_00{len(split)}.png", split)
        dl.mask(f"{split}annot/0001TP_00{len(split)}.png", image)


@miniature("Oxford-IIIT Pet")
def pets(dl):
    for split, stem in [("trainval", "Abyssinian_1"), ("trainval", "boxer_7"), ("test", "boxer_9")]:
        dl.photo(image := f"images/{stem}.jpg", split, columns={"column 2": "1 1 1"})
        dl.mask(f"annotations/trimaps/{stem}.png", image)
    dl.put({"annotations/xmls/boxer_7.xml": voc(("dog", 1, 1, 9, 9), size=(HEIGHT, WIDTH))})
    dl.put({"annotations/trainval.txt": "Abyssinian_1 1 1 1\nboxer_7 1 1 1\n"})
    dl.put({"annotations/test.txt": "boxer_9 1 1 1\n"})
    dl.put({"annotations/list.txt": "#Image CLASS-ID\nAbyssinian_1 1 1 1\nboxer_7 1 1 1\nboxer_9 1 1 1\n"})
    dl.choice = "trimaps"


@miniature("ISIC 2018")
def isic(dl):
    for n, (name, split) in enumerate([("Training", "train"), ("Validation", "val")]):
        dl.photo(image := f"ISIC2018_Task1-2_{name}_Input/ISIC_000000{n}.jpg", split)
        dl.mask(f"ISIC2018_Task1_{name}_GroundTruth/ISIC_000000{n}_segmentation.png", image)
        dl.put({f"ISIC2018_Task1-2_{name}_Input/ATTRIBUTION.txt": "x"})


@miniature("Cellpose")
def cellpose(dl):
    for split in ("train", "test"):
        for n in range(2):
            dl.photo(image := f"{split}/00{n}_img.png", split)
            dl.mask(f"{split}/00{n}_masks.png", image)


@miniature("LGG brain MRI")
def brain_mri(dl):
    for patient in ("TCGA_CS_4941_19960909", "TCGA_DU_5849_19950405"):
        for n in (1, 2, 10):
            dl.photo(image := f"kaggle_3m/{patient}/{patient}_{n}.tif")
            dl.mask(f"kaggle_3m/{patient}/{patient}_{n}_mask.tif", image)
    dl.put({"kaggle_3m/data.csv": "Patient,RNASeqCluster\nTCGA_CS_4941,2\n"})


def two_dates(dl, folder, split, earlier="A", later="B", masks="label", stem="{}"):
    """Writes two places of a set for change detection. Without a folder of masks, they have none."""
    for n in (1, 2):
        name = f"{stem.format(n)}.png"
        pair = dl.picture(f"{folder}{later}/{name}")
        dl.photo(image := f"{folder}{earlier}/{name}", split, pair=pair)
        if masks:
            dl.mask(f"{folder}{masks}/{name}", image)


@miniature("LEVIR-CD")
def levir(dl):
    for split in ("train", "val", "test"):
        two_dates(dl, f"{split}/", split, stem=split + "_{}")


@miniature("SYSU-CD")
def sysu(dl):
    for split in ("train", "val", "test"):
        two_dates(dl, f"{split}/", split, "time1", "time2", stem="0000{}")


@miniature("DIV2K")
def div2k(dl):
    for n, (name, split) in enumerate([("train", "train"), ("valid", "val")]):
        for stem in (f"0{8 * n}01", f"0{8 * n}02"):
            pair = dl.picture(f"DIV2K_{name}_HR/{stem}.png", scale=2)
            dl.photo(f"DIV2K_{name}_LR_bicubic/X2/{stem}x2.png", split, pair=pair)


@miniature("DIV2K at several scales")
def div2k_at_several_scales(dl):
    div2k(dl)
    for path in list(dl.facts):
        save(dl.root / path.replace("X2", "X4").replace("x2", "x4"), Image.open(dl.root / path).reduce(2))
    dl.choice = "X2"
