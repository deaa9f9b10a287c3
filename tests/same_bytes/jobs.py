"""The groups that run small jobs on generated inputs."""

import json
import shutil
from pathlib import Path

import numpy as np

from tests.same_bytes import api, inputs
from tests.same_bytes.examples import FORMATS
from tests.same_bytes.inputs import EAST, NORTH, PHOTOS, write

LABEL_FORMATS = ("coco", "yolo", "voc", "dota", "geojson")
COMMANDS = ("apply", "run", "tile", "untile", "plan", "preview", "draw", "inspect", "verify", "schema")


def steps(run):
    """Applies each step, with filters, buckets, pairs, thinning and shuffling."""
    inputs.photos("in", names=PHOTOS[:2])
    inputs.image("in/wide.png", 20, 90)
    inputs.save("in/flat.png", np.full((40, 40, 3), 90, np.uint8))
    single_steps = [
        "central_crop: {fraction: 0.5}",
        "central_crop: {size: 44, fill: [1, 2, 3]}",
        "crop: {size: [10, 20], offset: [2, 4]}",
        "crop: {multiple_of: 7}",
        "box_crop: {boxes: [[0, 0, 0.5, 0.5], [1.2, 1, 0.5, 0]], size: 16, margin: 2}",
        "random_crop: {size: 24, count: 2}",
        "pad: {multiple_of: 32, mode: symmetric}",
        "pad: {amount: [[1, -2], [3, 4]], mode: wrap}",
        "resize: {shorter: 16, filter: lanczos}",
        "resize: {longer: 50, upscale: false, filter: box}",
        "resize: {size: 70x30, filter: nearest}",
        "flip: {axis: vertical}",
        "rotate: {degrees: 270}",
        "convert: {color: gray}",
        "convert: {scale: 1/255, mean: [0.5, 0.4, 0.3], std: 0.2}",
        "filter: {min_size: 30}",
        "filter: {max_aspect: 2, min_sharpness: 1}",
        "make_pair: {scale: 2}",
    ]
    for number, step in enumerate(single_steps):
        run(f"apply in -o out/step{number} --step '{step}'")
    buckets = "--step 'aspect_bucket: {area: 32, step: 8, min_side: 16}'"
    run(f"apply in -o out/buckets {buckets}")
    run(f"apply in -o out/bucket_shards {buckets} --format npy --shuffle --json")
    for edge in ("shift", "pad", "partial"):
        run(f"tile in -o out/{edge} --size 30 --overlap 20% --edge {edge} --pad-mode edge")
        run(f"untile out/{edge} -o out/{edge}_back")
    run("tile in -o out/drop --size 18x16 --stride 14 --edge drop --flat")
    run("untile out/drop -o out/drop_back --fill 7")
    run("tile in -o out/scales --size 32 --scales 0.5,1 --json")
    run("tile in -o out/blocks --block 3 --format tfrecord")
    run("untile out/blocks -o out/blocks_back")
    run("tile in -o out/thinned --size 20 --keep-empty 0.25")
    run("tile in -o out/shuffled --size 20 --shuffle --seed 5 --shard-size 7 --format webdataset")

    inputs.photos("low", names=("0001x2",))
    inputs.image("high/0001.png", 97, 128)
    run("tile low --pairs high -o out/pairs --size 32 --overlap 8")
    run("untile out/pairs --predictions out/pairs/pairs -o out/enlarged")
    run("tile in -o out/made --size 16 --step 'make_pair: {scale: 2}' --format npy --set output.layout=chw")
    run.python(api.read_dataset, "out/made")


def images(run):
    """Reads and writes each codec, with kept bytes, EXIF orientations, profiles and fast decoding."""
    inputs.every_codec("codecs")
    run("inspect codecs --deep")
    run("apply codecs -o out/auto --json")
    run("apply codecs -o out/keep --encode keep")
    run("apply codecs -o out/keep_tar --encode keep --format webdataset")
    run("apply codecs -o out/keep_cropped --encode keep --step 'crop: {size: 20}'")
    run("apply codecs -o out/tiff --encode tiff")
    run("apply codecs -o out/npy --encode npy")
    run("apply codecs -o out/jpeg --encode jpeg --quality 80 --on-error skip")
    run("apply codecs -o out/webp --encode webp --quality 100 --on-error skip")
    run("apply codecs/alpha.png -o out/on_gray --step 'convert: {color: rgb, background: 128}'")
    run("apply codecs/alpha.png -o out/alpha --step 'resize: {size: 20}'")
    run("apply codecs/alpha.png -o out/band --step 'resize: {size: 20}' --ignore alpha")

    for orientation in range(1, 9):
        inputs.turned_photo(f"turned/{orientation}.jpg", orientation)
    run("inspect turned")
    run("apply turned -o out/upright --encode keep")
    run("tile turned -o out/turned_tiles --size 40 --format npy")
    run("apply turned -o out/as_stored --set input.exif=ignore")

    inputs.image("large/a.jpg", 192, 256)
    inputs.image("large/b.jpg", 192, 256, progressive=True, quality=95)
    inputs.image("large/small.jpg")
    run("apply large -o out/fast --step 'resize: {longer: 32}' --set input.decode=fast")
    run("apply large -o out/exact --step 'resize: {longer: 32}'")
    run("apply large -o out/bounded --step 'resize: {longer: 100, upscale: false}' --encode keep --json")

    inputs.photo_with_profile("profile/a.jpg")
    run("apply profile -o out/profile")
    run("apply profile -o out/srgb --color srgb")
    inputs.animation("animation/a.gif")
    run("apply animation -o out/first_frame")
    run("apply animation -o out/frames --pages samples")


def archives(run):
    """Reads zips, tars, WebDataset shards and Hugging Face's Parquet."""
    inputs.photos("data/images")
    inputs.masks("data/masks")
    members = inputs.files_in("data")
    inputs.zip_file("data.zip", members)
    inputs.tar_file("data.tar", members)
    inputs.tar_file("data.tgz", members)
    for kind in ("zip", "tar", "tgz"):
        line = f"tile data.{kind}/data/images --masks data.{kind}/data/masks --size 48 -o out/{kind}"
        run(line)
        run(f"{line} --json")
    inputs.zip_file("outer.zip", {"inner.zip": Path("data.zip").read_bytes()})
    run("apply outer.zip/inner.zip/data/images -o out/nested --classes folders --encode keep")
    run("inspect 'data.tar/**/cat/*.png'")

    png = members["data/images/cat/a.png"]
    other = members["data/images/cat/b.png"]
    mask = members["data/masks/cat/a.png"]
    inputs.tar_file("tars/0.tar", {"a.png": png, "a.cls": b"1", "a.txt": b"a", "b.png": other, "c.txt": b"c"})
    run("tile tars --size 16 --format parquet --on-error skip -o out/tars --json")
    run("tile tars/0.tar --size 16 --format npy --on-error skip -o out/one_tar")
    for split, data in (("train", png), ("val", other)):
        sample = {"a.png": data, "a.mask.png": mask, "a.cls": b"2", "a.txt": b"a cat", "a.json": b'{"x": 1}'}
        inputs.tar_file(f"shards/set-{split}-0000.tar", sample)
    for name in FORMATS:
        run(f"tile shards --captions --size 48 --format {name} -o out/shards_{name}")
    run("apply shards -o out/fewer --ignore json --ignore masks --ignore captions")

    for split, names in (("train", PHOTOS[:4]), ("test", PHOTOS[4:])):
        columns = {
            "image": [{"bytes": members[f"data/images/{name}.png"], "path": f"{name}.png"} for name in names],
            "label": [int(name.startswith("dog")) for name in names],
            "text": [f"a photo of {name}" for name in names],
            "rating": [len(name) / 2 for name in names],
        }
        inputs.parquet_file(f"hub/data/{split}-00000-of-00001.parquet", columns, ["cat", "dog"])
    run("inspect hub")
    run("apply hub -o out/hub --encode keep")
    run("tile hub -o out/hub_tiles --size 48 --format parquet --ignore rating --json")
    run.python(api.read_dataset, "out/hub_tiles")
    inputs.parquet_file("other.parquet", {"img": [png, other], "fine": ["x", "y"]})
    run("apply other.parquet -o out/other --image-column img --class-column fine --format webdataset")


def tables(run):
    """Reads tables, captions, classes, names with patterns, and folders with other files."""
    inputs.photos("in")
    rows = []
    csv = "id;breed;patient;note\n"
    for number, name in enumerate(PHOTOS):
        split = ("train", "train", "val")[number % 3]
        rows.append({"file_name": f"{name}.png", "label": number % 2, "text": f"é {name}", "split": split})
        csv += f"{name};{name[:3]};p{number // 2};00{number}\n"
    write("table.csv", csv)
    write("table.jsonl", "\n".join(json.dumps(row) for row in rows[:5]))
    inputs.parquet_file("table.parquet", {column: [row[column] for row in rows] for column in rows[0]})
    table = "--table table.csv --image-column id --class-column breed"
    for name in FORMATS:
        run(f"apply in {table} --caption-column note --format {name} -o out/{name}")
        run.python(api.read_dataset, f"out/{name}")
    run(f"apply in {table} --split train=.6,val=.4 --split-by column=patient -o out/patients --json")
    run(f"inspect in {table}")
    run("apply in --table table.jsonl --classes no,yes -o out/jsonl --json")
    run("apply in --table table.parquet --ignore text -o out/from_parquet")
    run("apply out/parquet -o out/inherited --ignore patient")
    run("apply in --classes 'pattern=^(\\w)' -o out/pattern")
    run("apply in --classes dog,bird,cat -o out/listed")

    inputs.photos("captioned", "jpg")
    for name in PHOTOS:
        write(f"captioned/{name}.txt", f"\ufeffa photo of {name}\n")
    run("tile captioned --captions --size 48 -o out/captions")
    run("apply captioned --captions --format webdataset --encode keep -o out/captions_tar --json")
    run("apply captioned --ignore captions -o out/no_captions")
    run("inspect captioned")
    write("in/cat/a.png.caption", "a cat")
    run("apply in --caption-extension .caption -o out/extension")

    for number in range(2):
        inputs.image(f"named/{number}_sat.jpg")
        inputs.save(f"named/{number}_mask.png", inputs.class_ids(str(number)))
    run("apply named --name '{stem}_sat' --masks named --mask-name '{stem}_mask' -o out/named --json")
    run("apply 'named/*_sat.jpg' --masks 'named/*_mask.png' -o out/globs")

    inputs.mixed_folder("mixed")
    run("tile mixed --size 16 --shard-size 3 --on-error skip -o out/mixed --json")
    run("tile mixed --size 16 --shard-size 3 -o out/failed", 1)
    run("tile mixed --size 16 --shard-size 3 -o out/failed --on-error skip")
    run("inspect mixed --json", 1)
    run("inspect mixed --deep", 1)


def splits(run):
    """Splits by shares and as a dataset declares, with ties, leaks and duplicates."""
    inputs.photos("in")
    shares = "--split train=.6,val=.4"
    run(f"apply in -o out/shares {shares} --seed 1")
    run(f"apply in -o out/stratified {shares} --classes folders --stratify --json")
    run(f"apply in -o out/by_folder {shares} --split-by folder")
    run(f"apply in -o out/by_pattern {shares} --split-by 'pattern=(cat|dog)'")
    run(f"tile in/cat/a.png -o out/by_region --size 16 --overlap 4 {shares} --split-by region=32")
    run("apply in -o out/folders --split folders")

    tied = ["vol_z0001", "vol_z0002", "clip_frame1", "clip_frame2", "TCGA-CR-7391-01", "TCGA-CR-7391-02"]
    tied += [f"p3_png.rf.{'a' * 32}", f"p3_png.rf.{'b' * 32}", "s_y00000_x00000", "s_y00000_x00064", "alone"]
    inputs.photos("tied", names=tied)
    inputs.copy("tied/alone.png", "tied/twin.png")
    run(f"apply tied -o out/tied {shares}")
    run(f"apply tied -o out/untied {shares} --split-by source --json")

    inputs.photos("declared/train")
    inputs.photos("declared/test", names=("cat/g", "dog/h"))
    inputs.copy("declared/test/cat/g.png", "declared/train/cat/leak.png")
    run("apply declared -o out/declared --classes folders")
    run(f"apply declared -o out/divided {shares} --json")
    run("apply declared -o out/leaking --split given --duplicates keep")
    run("apply declared -o out/pooled --ignore splits")
    run("apply out/declared -o out/inherited --format webdataset")
    run.python(api.read_dataset, "out/inherited", "test")

    for split, name in (("train", "a"), ("val", "b")):
        inputs.image(f"coco/{split}2017/{name}.png")
        write(f"coco/annotations/instances_{split}2017.json", inputs.coco([name]))
        inputs.image(f"yolo/images/{name}.png")
        write(f"yolo/labels/{name}.txt", "0 0.5 0.5 0.2 0.2\n")
        write(f"yolo/{split}.txt", f"./images/{name}.png\n")
        inputs.image(f"voc/JPEGImages/{name}.jpg")
        write(f"voc/Annotations/{name}.xml", inputs.voc())
        write(f"voc/ImageSets/Main/{split}.txt", f"{name}\n")
    write("yolo/data.yaml", "train: train.txt\nval: val.txt\nnames: [car]\n")
    inputs.image("voc/JPEGImages/unlisted.jpg")
    run("apply coco --labels 'coco/annotations/instances_*.json' -o out/coco")
    run("apply yolo/images --labels yolo/data.yaml -o out/yolo")
    run("apply voc/JPEGImages --labels voc/Annotations -o out/voc")

    inputs.photos("copies")
    inputs.copy("copies/cat/a.png", "copies/cat/same.png")
    inputs.save("copies/cat/recompressed.jpg", inputs.pixels("copies/cat/b.png"), quality=98, subsampling=0)
    inputs.copy("copies/cat/c.png", "copies/dog/mislabelled.png")
    write("copies.yaml", "{input: {images: copies, duplicates: drop}, output: out/dropped}")
    run("plan copies.yaml")
    run("inspect copies --duplicates")
    run("inspect copies --duplicates --json")
    run("plan copies.yaml")
    run("run copies.yaml")
    run("apply copies -o out/conflict --duplicates drop --classes folders --json")
    run(f"apply copies -o out/together {shares} --split-by duplicates")


def masks(run):
    """Pads, maps, paints and traces masks of each kind."""
    inputs.photos("in")
    for kind in ("ids", "binary", "jpeg", "rgb", "palette"):
        inputs.masks(kind, kind)
        run(f"tile in --masks {kind} --size 40 --edge pad -o out/{kind}")
        run(f"inspect in --masks {kind}")
    inputs.masks("coarse", "coarse")
    run("tile in --masks coarse --coarse-masks --size 32 --keep-empty 0 -o out/coarse")
    run("tile in --masks ids --mask-fill 9 --size 40 --edge pad -o out/fill --json")
    run("tile in --masks palette --size 32 --format webdataset --encode jpeg -o out/palette_tar")
    run("untile out/palette_tar -o out/palette_back")
    run("tile in --masks ids --size 32 --keep-empty .3 --split train=.6,val=.4 -o out/thinned")
    run("apply in --masks ids --step 'resize: {longer: 30}' --step 'rotate: {degrees: 90}' -o out/resized")
    run("inspect in --masks ids --split train=.6,val=.4 --json")

    write("colors.csv", "name,r,g,b\nground,0,0,0\nroof,255,0,0\nwater,0,0,255\n")
    write("colors.yaml", '{"#000000": 0, "#ff0000": 300, other: -1}')
    run("tile in --masks ids --set input.masks.map=0=0,2=1,other=255 --size 40 --edge pad -o out/mapped")
    run("apply in --masks rgb --set input.masks.map=colors.csv -o out/from_csv")
    run("apply in --masks palette --set input.masks.map=colors.yaml -o out/from_yaml --json")
    run("apply out/ids --set input.masks.map=1=5,other=0 -o out/mapped_again")

    trace = "in --masks ids --size 40 --set input.labels.trace"
    run(f"tile {trace}=classes --classes roof,water -o out/traced")
    run(f"tile {trace}=classes --classes background,roof,water --labels-to yolo -o out/traced_yolo")
    run(f"tile {trace}=instances --labels-to geojson -o out/traced_instances --json")

    inputs.every_label_format()
    paint = "--size 40 --edge pad --set input.masks.paint"
    run(f"tile scenes --labels coco.json {paint}=classes -o out/painted")
    run(f"tile scenes --labels coco.json {paint}=instances --step 'resize: {{scale: 1.5}}' -o out/instances")
    run(f"tile scenes --labels dota {paint}=instances --format parquet -o out/painted_parquet --json")
    run(f"tile scenes --labels geojson {paint}=classes --keep lake -o out/painted_holes")


def labels(run):
    """Reads and writes each format of labels, and renames their classes."""
    inputs.every_label_format()
    paths = ["coco.json", "keypoints.json", "voc", "dota", "geojson", "labelme", "cvat.xml", "visdrone"]
    paths += ["yolo_detect", "yolo_segment", "yolo_obb", "yolo_pose"]
    moves = "--step 'flip: {axis: horizontal}' --step 'resize: {scale: 0.75}' --step 'rotate: {degrees: 90}'"
    for path in paths:
        name = Path(path).stem
        run(f"tile scenes --labels {path} --size 40 --overlap 8 -o out/{name}")
        run(f"apply scenes --labels {path} {moves} --format webdataset -o out/{name}_moved --json")
    tile = "tile scenes --labels coco.json --size 40"
    for name in LABEL_FORMATS[1:]:
        run(f"{tile} --labels-to {name} -o out/to_{name} --json")
        run(f"apply out/to_{name} --labels-to coco -o out/{name}_inherited")
    for task in ("detect", "obb"):
        run(f"{tile} --labels-to yolo --task {task} -o out/task_{task}")
    run("tile scenes --labels keypoints.json --size 32 --labels-to yolo -o out/task_pose")
    run(f"{tile} --map car=vehicle,boat=vehicle -o out/merged")
    run(f"{tile} --map car=boat,boat=car --keep boat,car --labels-to yolo --crowds keep -o out/swapped")
    run(f"{tile} --crowds drop --min-visible 1 --keep-empty 0 -o out/whole --json")
    run(f"{tile} --classes 'boat,tennis court,car' --format tfrecord -o out/ordered")
    run.python(api.read_dataset, "out/ordered")
    run("apply scenes --labels coco.json --step 'box_crop: {boxes: labels, size: 16}' -o out/chips")
    run("apply out/coco --ignore labels -o out/unlabelled")
    run("inspect scenes --labels coco.json")
    run("inspect scenes --labels voc --size 32 --overlap 8")
    run("inspect scenes --labels cvat.xml --json")
    inputs.image("scenes/c.png")
    run("apply scenes --labels voc -o out/left_out")
    run("apply scenes --labels voc --set input.labels.unlabelled=background -o out/background")
    run("apply scenes --labels yolo_detect -o out/yolo_background")


def detections(run):
    """Merges detections from each format into each format, and draws them."""
    inputs.every_label_format()
    tile = "tile scenes --size 32 --overlap 8"
    run(f"{tile} --labels coco.json -o tiles")
    run(f"{tile} -o bare")
    inputs.detections("tiles/images")
    for name in ("detect", "segment", "obb", "results.json", "predictions.json", "task1", "task2"):
        run(f"untile tiles --detections found/{name} -o out/{Path(name).stem}")
    run("untile bare --detections found/pose --kpt-shape 2,3 --classes face -o out/pose --json")
    run("untile bare --detections found/obb --read-as segment -o out/read_as")
    run("untile bare --detections found/predictions.json --classes car --class-offset 1 -o out/offset")
    for name in LABEL_FORMATS:
        run(f"untile tiles --detections found/segment --labels-to {name} -o out/to_{name} --json")
        run(f"{tile} --labels coco.json --labels-to {name} -o tiles_{name}")
    for path in (
        "coco/annotations.json",
        "yolo/labels",
        "voc/Annotations",
        "dota/labelTxt",
        "geojson/labels",
    ):
        name = Path(path).parent
        run(f"untile tiles_{name} --detections tiles_{path} -o out/from_{name}")
    run("untile tiles --detections found/detect --merge nms --iou 0.2 --min-score 0.4 -o out/nms")
    run("untile tiles --detections found/obb --labels-to yolo --task obb -o out/task")
    run("untile tiles --detections found/detect -o out/detect")
    write("found/detect/a_y00000_x00000.txt", "1 0.5 0.5 0.2 0.2 0.8\n")
    run("untile tiles --detections found/detect -o out/detect")
    run("verify out/detect")

    options = "--scales 0.5,1 --step 'flip: {axis: vertical}' --split train=.5,val=.5 --format parquet"
    run(f"{tile} --labels coco.json {options} -o scaled")
    run("untile scaled --detections scaled --split val -o out/own")
    run("tile scenes --labels out/to_yolo/data.yaml --size 48 -o out/trained_on")
    run("draw scenes --labels out/detect -o drawn/merged --min-score 0.5")
    run("draw scenes --labels out/pose -o drawn/pose --count 1")
    run("draw scenes --labels coco.json -o drawn/coco --only 'b*' --region 8,8,40,30 --longer 120")
    run("draw scenes --labels dota -o drawn/dota --bands 2,1,0 --quiet")


def models(run):
    """Blends a model's predictions, and runs `call` steps."""
    inputs.photos("in", names=PHOTOS[:2])
    inputs.masks("masks", "palette")
    run("tile 'in/*/*.png' --masks masks --size 32 --overlap 12 -o tiles")
    inputs.predictions("logits", "tiles/images", (32, 32, 3))
    inputs.predictions("small", "tiles/images", (8, 8, 1))
    inputs.predictions("ids", "tiles/images", (32, 32, 1), "uint8")
    for blend in ("auto", "mean", "gaussian", "center"):
        run(f"untile tiles --predictions logits --blend {blend} -o out/{blend}")
    run("untile tiles --predictions ids --blend vote -o out/vote")
    run("untile tiles --predictions logits --argmax --palette -o out/argmax --json")
    run("untile tiles --predictions small --threshold 0.5 --labels-to coco --classes roof -o out/threshold")
    Path("ids/cat/a_y00000_x00000.npy").unlink()
    run("untile tiles --predictions ids -o out/missing", 1)
    run("untile tiles --predictions ids --missing fill --fill 9 -o out/filled")
    run("tile in --step 'resize: {scale: 0.75}' --step 'flip: {axis: horizontal}' --size 32 -o moved")
    inputs.predictions("moved_logits", "moved/images", (32, 32, 3))
    run("untile moved --predictions moved_logits --argmax --source-frame -o out/source_frame")

    write("model.py", inputs.MODEL)
    write("weights", "1")
    write(
        "predict.yaml",
        "input: in\n"
        "steps:\n"
        "- tile: {size: 32, overlap: 8}\n"
        "- call: {function: model.py:scores, channels: 2, dtype: float32, batch: 4, depends_on: weights}\n"
        "- untile: {argmax: true}\n"
        "output: out/call\n",
    )
    run("plan predict.yaml")
    run("run predict.yaml")
    run("run predict.yaml")
    write("weights", "2")
    run("run predict.yaml --json")
    run("preview predict.yaml -o call.png")
    run("apply tiles -o out/inverted --step 'call: {function: model.py:invert, batch: 3, concurrency: 2}'")
    run("apply in -o out/raises --workers 1 --step 'call: {function: model.py:fail}'", 1)
    run("apply in -o out/shrinks --workers 1 --step 'call: {function: model.py:shrink}'", 2)
    run("apply in -o out/absent --step 'call: {function: model.py:absent}'", 2)


def maps(run):
    """Keeps georeferences and NoData, with stretches, world files, sidecars and labels on the ground."""
    inputs.geotiff("geo/a.tif")
    run("inspect geo --deep")
    run("tile geo --size 32 --overlap 8 -o out/geo --json")
    run("untile out/geo -o out/geo_back")
    run("tile geo --size 32 --min-valid 50% --format webdataset -o out/valid")
    run("untile out/valid -o out/valid_back")
    stretch = "--step 'convert: {bands: [2, 1, 0], stretch: [2, 98], dtype: uint8}'"
    run(f"tile geo --size 20 --edge pad --pixel-size 4m {stretch} -o out/stretched")
    run(f"apply out/geo {stretch} --encode png -o out/stretched_tiles")
    run("apply geo --step 'rotate: {degrees: 90}' --step 'convert: {scale: 0.001}' -o out/turned")
    run("apply geo --ignore georeference -o out/plain")
    inputs.predictions("logits", "out/geo/images", (32, 32, 3))
    run("untile out/geo --predictions logits --argmax -o out/predicted --json")
    run("untile out/geo --predictions logits --argmax --palette --labels-to geojson -o out/polygons")

    heights = inputs.pixels("heights", channels=1).astype(np.float32)
    heights[:10] = -9999
    inputs.geotiff("heights/a.tif", heights, nodata=-9999)
    run("apply heights --step 'resize: {scale: 0.5}' --step 'convert: {stretch: [0, 100]}' -o out/heights")
    inputs.geotiff("masked/a.tif", inputs.pixels("masked"), nodata=None, valid=inputs.class_ids("a") == 0)
    run("tile masked --size 40 --edge pad -o out/masked")
    run("tile masked --size 40 --encode png -o out/masked_png")
    inputs.geotiff("cover/a.tif", inputs.class_ids("a")[..., None], nodata=200)
    run("tile geo --masks cover --size 40 --edge pad -o out/cover")

    write("projected.geojson", inputs.features(EAST, NORTH, 2, -2))
    write("degrees.geojson", inputs.features(15, 36.14471, 0.00002, -0.000018))
    inputs.vector_files()
    for path in ("projected.geojson", "degrees.geojson", "shapefile", "map.gpkg"):
        run(f"tile geo --labels {path} --size 32 -o out/{Path(path).stem}")
    labelled = "tile geo --labels projected.geojson --size 32"
    run(f"{labelled} --set input.labels.class_field=kind --set input.masks.paint=classes -o out/painted")
    run(f"{labelled} --step 'convert: {{stretch: [2, 98], dtype: uint8}}' --labels-to yolo -o out/yolo")
    run("untile out/projected --detections out/projected --labels-to geojson -o out/merged")
    run("draw geo --labels projected.geojson -o drawn")

    inputs.image("world/a.png")
    write("world/a.pgw", f"2\n0\n0\n-2\n{EAST + 1}\n{NORTH - 1}\n")
    run("tile world --size 40 --labels projected.geojson -o out/world")
    run("apply world --encode keep -o out/world_kept")
    write("world/a.png.aux.xml", "<PAMDataset><Metadata/></PAMDataset>")
    run("apply world -o out/harmless_sidecar --json")
    write("world/a.png.aux.xml", "<PAMDataset><SRS>EPSG:32633</SRS></PAMDataset>")
    run("apply world -o out/sidecar")
    run("apply world -o out/no_sidecar --ignore georeference")

    inputs.geotiff("ground/train/a.tif")
    inputs.geotiff("ground/val/b.tif", east=EAST + 96)
    inputs.geotiff("ground/train/far.tif", east=EAST + 5000)
    run("tile ground --size 32 -o out/shared_ground")
    run("tile ground --size 32 --ignore splits --split train=.5,val=.5 -o out/tied_ground")
    run("tile ground --size 16 --ignore splits --split train=.5,val=.5 --split-by region=32 -o out/regions")


def microscopy(run):
    """Reads slides at a pixel size, stacks and pages, and puts stacks together again."""
    inputs.slide("slide.svs")
    run("inspect slide.svs")
    run("tile slide.svs --size 64 --min-tissue 50% --encode jpeg -o out/tissue")
    run("tile slide.svs --size 32 --pixel-size 0.5um --min-tissue 50% -o out/level --json")
    run("tile slide.svs --size 48 --pixel-size 0.7um -o out/resampled")
    run("apply slide.svs --input-pixel-size 1um --pixel-size 4um -o out/replaced")
    inputs.predictions("logits", "out/level/images", (32, 32, 3))
    run("untile out/level --predictions logits --argmax --labels-to geojson -o out/predicted")
    write("slide.geojson", inputs.features(0, 0, 4, 4))
    run("tile slide.svs --labels slide.geojson --size 32 --pixel-size 1um -o out/labelled")
    write("slide.yaml", "{input: slide.svs, steps: [tile: {size: 64}, filter: {min_tissue: 0.5}], output: o}")
    run("plan slide.yaml")
    run("preview slide.yaml")

    inputs.stacks()
    run("inspect imagej --json")
    run("tile imagej --masks nuclei --size 40 -o out/slices")
    run("untile out/slices -o out/restacked")
    run("tile ome --size 40 --format webdataset -o out/ome --json")
    run("untile out/ome -o out/ome_back")
    run("apply ome --pixel-size 1um --step 'convert: {stretch: [1, 99], dtype: uint8}' -o out/stretched")
    inputs.predictions("page_logits", "out/slices/images", (40, 40, 3))
    run("untile out/slices --predictions page_logits --argmax -o out/predicted_stack")
    run("apply pages -o out/undeclared", 2)
    for choice in ("first", "channels", "samples"):
        run(f"apply pages --pages {choice} -o out/{choice}")
    inputs.save("arrays/a.npy", inputs.pixels("cube", 20, 24, 18))
    run("apply arrays -o out/cube", 2)
    run("apply arrays --set input.layout=chw -o out/cube")


def reruns(run):
    """Reruns after each kind of change, and verifies and repairs."""
    inputs.photos("in")
    write("job.yaml", "{input: in, steps: [tile: {size: 48}], output: {path: out, shard_size: 4}}")
    run("run job.yaml")
    run("run job.yaml")
    run("plan job.yaml")
    inputs.image("in/dog/g.png")
    run("plan job.yaml")
    run("run job.yaml")
    inputs.predictions("logits", "out/images", (48, 48, 3))
    inputs.save("in/cat/b.png", inputs.pixels("changed"))
    run("plan job.yaml --json")
    run("run job.yaml --json")
    run("untile out --predictions logits -o outdated", 2)
    Path("in/cat/c.png").unlink()
    run("run job.yaml")
    run("run job.yaml --rebuild")
    shutil.move("in", "original")
    shutil.copytree("original", "in")  # the same bytes and times, in other inodes
    run("run job.yaml")

    run("verify out")
    Path("out/images/cat/a_y00000_x00000.png").unlink()
    write("out/images/dog/e_y00000_x00000.png", "edited")
    run("verify out", 1)
    run("verify out --repair --json", 1)
    run("run job.yaml")
    Path("out/manifest/000000.jsonl").unlink()
    run("run job.yaml")
    write("out/images/dog/e_y00000_x00000.png", "edited")
    run("run job.yaml --rebuild", 2)
    run("run job.yaml --rebuild --overwrite")
    run("run job.yaml --set tile.size=40", 2)
    run("plan job.yaml --set tile.size=40")
    run("run job.yaml --set tile.size=40 --overwrite")
    shutil.move("out", "moved")
    run("run job.yaml --set tile.size=40 --output moved")

    inputs.masks("masks")
    shards = (
        "tile original --masks masks --classes folders --size 48 --format webdataset --shard-size 4 -o tars"
    )
    inputs.save("masks/dog/g.png", inputs.class_ids("g"))
    run(shards)
    inputs.save("masks/cat/a.png", inputs.class_ids("a")[::-1])
    run(shards)
    write("original/cat/a.png", "damaged")
    run(shards, 1)
    run(f"{shards} --overwrite --on-error skip")
    run(f"{shards} --on-error skip")
    shutil.rmtree("original/dog")
    run(f"{shards} --on-error skip", 2)

    inputs.every_label_format()
    labelled = "tile scenes --labels voc --size 48 --shard-size 2 --labels-to coco -o labelled"
    run(labelled)
    write("voc/a.xml", inputs.voc().replace("40", "30"))
    run(labelled)
    shuffled = "tile scenes --size 48 --shard-size 2 --shuffle --format npy -o shuffled"
    run(shuffled)
    inputs.image("scenes/c.png")
    run(shuffled)


def workers(run):
    """Runs on one thread, on several, and on forked processes, which start only for 1,000 samples or more."""
    inputs.photos("in")
    inputs.masks("masks")
    tile = "tile in --masks masks --size 16 --format webdataset --shard-size 20"
    run(f"{tile} --workers 1 -o out/one")
    run(f"{tile} --workers 4 --memory 64M -o out/threads")
    write("in/bad.png", "not an image")
    many = "tile in --size 4 --format npy --shard-size 300 --workers 2 --memory 1G"
    run.in_own_process(f"{many} --on-error skip -o out/forked")
    run.in_own_process(f"{many} --shuffle -o out/shuffled --json", 1)
    run.in_own_process("tile in -o out/no_size", 2)


def looking(run):
    """Prints help, plans and pipelines, draws previews, and uses the Python functions."""
    run("--help")
    run("--version")
    for command in COMMANDS:
        run(f"{command} --help")
    run("schema")
    inputs.photos("in")
    inputs.masks("masks", "palette")
    write("coco.json", inputs.coco(PHOTOS))
    write(
        "job.yaml",
        "input: {images: in, masks: masks, labels: coco.json, classes: folders}\n"
        "steps: [central_crop: {fraction: 0.9}, resize: {longer: 60}, tile: {size: 32, edge: pad}]\n"
        "output: {path: out, split: {train: 0.6, val: 0.4}, keep_empty: 0.5}\n",
    )
    run("plan job.yaml")
    run("plan job.yaml --json")
    run("plan job.yaml --quiet --set tile.size=16")
    run("preview job.yaml")
    run("preview job.yaml -o sheet.png --only 'dog/*' --count 1 --compact --bands 2,1,0")
    run("run job.yaml --quiet")
    run("inspect out")
    run("tile in --masks masks --size 32 --overlap 25% --split train=.6,val=.4 -o tiles --print-pipeline")
    run("apply in --step 'resize: {longer: 9}' --labels coco.json --keep car -o small --print-pipeline")
    run("untile out --predictions logits --argmax -o whole --print-pipeline")

    run.python(api.read_dataset, "out")
    run.python(api.read_dataset, "out", "absent", exit_code=1)
    run.python(api.read_dataset, "in", exit_code=1)
    run.python(api.run_pipeline, {"input": "in", "steps": [{"resize": {"size": 8}}], "output": "from_python"})
    run.python(api.run_pipeline, {"input": "absent", "output": "nothing"}, exit_code=1)
    run.python(api.apply_steps, [{"resize": {"shorter": 40}}, {"random_crop": {"size": 24, "count": 2}}])
    run.python(api.apply_steps, [{"tile": {"size": 0}}], exit_code=1)
    run.python(api.array_functions)
