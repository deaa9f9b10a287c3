"""The groups that give errors and warnings."""

from pathlib import Path

import numpy as np

from tests.same_bytes import inputs
from tests.same_bytes.inputs import EAST, PHOTOS, write


def mistakes(run):
    """Gives wrong options and wrong pipelines."""
    inputs.photos("in")
    lines = [
        "resize in -o out",
        "tile in -o out",
        "tile in -o out --size 16 --overlap 16",
        "tile in -o out --size 16 --overlap 2 --stride 4",
        "tile in -o out --size 16 --block 2",
        "tile in -o out --size big",
        "apply absent -o out",
        "apply 'in/*.tif' -o out",
        "apply in -o in",
        "apply in -o out --format zip",
        "apply in -o out --step 'resise: {size: 8}'",
        "apply in -o out --step 'resize: {sise: 8}'",
        "apply in -o out --step 'resize: {size: 8, longer: 8}'",
        "apply in -o out --step 'resize: {size: 8'",
        "apply in -o out --step 'rotate: {degrees: 45}'",
        "apply in -o out --step 'convert: {mean: 1, std: 2, dtype: uint8}'",
        "apply in -o out --step 'box_crop: {boxes: labels}'",
        "apply in -o out --step 'call: {function: absent.py:f}'",
        "apply in -o out --split train=.5,val=.2",
        "apply in -o out --split given",
        "apply in -o out --split-by folder",
        "apply in -o out --split a=.3,b=.3,c=.4 --split-by folder",
        "apply in -o out --split train=.5,val=.5 --stratify --ignore classes",
        "apply in -o out --classes 'pattern=('",
        "apply in -o out --ignore caption",
        "apply in -o out --name sat",
        "apply in -o out --labels-to yolo",
        "apply in -o out --format npy --encode jpeg",
        "apply in -o out --format parquet --flat",
        "apply in -o out --quality 0",
        "apply in -o out --set output.fromat=npy",
        "apply in -o out --set input.masks.paint=classes",
        "apply in -o out --memory lots",
        "apply in -o out --pixel-size 3",
        "untile in -o out",
        "run absent.yaml",
    ]
    for line in lines:
        run(line, 2)
    pipelines = {
        "syntax": "input: [in\noutput: out\n",
        "no_output": "input: in\n",
        "unknown_key": "input: in\noutput: out\nstep: []\n",
        "twice": "input: in\ninput: in\noutput: out\n",
        "overlap": "input: in\nsteps:\n  - tile: {size: 8, overlap: 9}\noutput: out\n",
        "filtered": "{input: in, steps: [tile: {size: 8}, filter: {min_valid: 0.5}, untile], output: out}",
    }
    for name, text in pipelines.items():
        write(f"{name}.yaml", text)
        run(f"run {name}.yaml", 2)
    write("job.yaml", "{input: in, output: out}")
    run("preview job.yaml -o in/cat/a.png", 2)
    run("preview job.yaml --only 'bird/*'", 2)
    run("verify in", 2)
    run("apply in -o whole")
    run("untile whole -o out", 2)
    run("tile in --size 48 -o tiles")
    run("untile tiles -o out --split val", 2)
    run("untile tiles -o out --predictions absent", 2)
    run("untile tiles -o out --argmax --threshold 0.5", 2)
    write("tiles/manifest.json", "{}")
    run("untile tiles -o out", 1)


def bad_inputs(run):
    """Gives sets that stop a job with exit code 2, and files that fail with 1."""
    clutter = {
        "more.zip": "not a zip",
        "a.pgm": b"P5 1 1 255 \0",
    }
    for number, (name, content) in enumerate(clutter.items()):
        inputs.image(f"clutter{number}/a.png")
        write(f"clutter{number}/{name}", content)
        run(f"apply clutter{number} -o out/clutter{number}", 2)

    inputs.photos("in", names=inputs.SCENES)
    inputs.image("broken/good.png")
    write("broken/cut.jpg", inputs.encoded(inputs.pixels("cut"), "JPEG")[:-100])
    write("broken/page.png", "<html></html>")
    write("broken/scan.dcm", bytes(128) + b"DICM")
    write("broken/header.tif", b"II*\0\xff\xff\0\0")
    write("broken.yaml", "{input: broken, output: out/broken}")
    run("plan broken.yaml", 1)
    run("run broken.yaml --json", 1)
    run("run broken.yaml --set on_error=skip")
    run("apply broken/page.png -o out/all_bad --on-error skip", 1)
    run("apply in -o out/large --set input.max_pixels=100", 1)
    run("apply in -o out/crop --step 'crop: {size: 100}'", 1)
    run("apply in -o out/bands --step 'convert: {bands: [5]}'", 1)
    run("apply in -o out/filtered --step 'filter: {min_size: 100}'", 2)
    run("tile in -o out/dropped --size 100 --edge drop", 1)
    run("apply in -o out/no_scale --pixel-size 1m", 1)
    inputs.image("sizes/a.png")
    inputs.image("sizes/b.png", 20, 20)
    run("apply sizes -o out/sizes --format npy", 2)
    run("apply in --masks sizes -o out/mask_size", 1)
    run("apply in --pairs sizes -o out/pair_size", 1)
    inputs.save("suffixed/a_gt.png", inputs.class_ids("a"))
    inputs.save("suffixed/b_gt.png", inputs.class_ids("b"))
    run("apply in --masks suffixed -o out/mask_names", 2)
    run("apply in --masks suffixed --mask-name '{stem}_gt' --set input.masks.map=0=0,1=1 -o out/unmapped", 1)
    inputs.geotiff("geo/a.tif")
    inputs.geotiff("elsewhere/a.tif", inputs.class_ids("a")[..., None], east=EAST + 900)
    run("apply geo --masks elsewhere -o out/elsewhere", 2)
    inputs.image("world/a.png")
    write("world/a.pgw", "1\n2\n")
    run("apply world -o out/world", 1)

    png = Path("in/a.png").read_bytes()
    inputs.zip_file("whole.zip", {"a.png": png})
    write("cut.zip", Path("whole.zip").read_bytes()[:-30])
    run("apply cut.zip -o out/cut_zip", 2)
    run("apply whole.zip/absent -o out/no_member", 2)
    inputs.tar_file("stereo.tar", {"a.png": png, "a.right.png": png})
    run("tile stereo.tar --size 16 -o out/stereo", 2)
    inputs.parquet_file("boxes.parquet", {"image": [{"bytes": png, "path": "a.png"}], "bbox": [[0, 0, 4, 4]]})
    run("tile boxes.parquet --size 16 -o out/coordinates", 2)
    write("no_column.csv", "id,label\na,x\n")
    write("twice.csv", "file_name,label\na.png,x\na.png,y\n")
    write("absent.csv", "file_name,label\na.png,x\nz.png,y\n")
    run("apply in --table no_column.csv -o out/no_column", 2)
    run("apply in --table twice.csv -o out/twice", 2)
    run("apply in --table absent.csv -o out/absent", 1)
    inputs.image("declared/train/a.png")
    inputs.image("declared/val/b.png")
    run("apply declared --split train=.5,val=.5 -o out/declared", 2)


def bad_labels(run):
    """Gives labels and detections that cannot be used."""
    inputs.every_label_format()
    write("invalid.json", '{"images": [')
    write("results.json", [{"image_id": 1, "category_id": 1, "bbox": [0, 0, 4, 4], "score": 0.5}])
    write("strangers.json", inputs.coco(["x", "y"]))
    write("slips/a.xml", inputs.voc("car"))
    write("slips/b.xml", inputs.voc("Car"))
    write("two_formats/a.xml", inputs.voc())
    write("two_formats/b.txt", "0 0.5 0.5 0.2 0.2\n")
    write("cuboid.xml", Path("cvat.xml").read_text().replace("<tag ", "<cuboid "))
    for path in ("invalid.json", "results.json", "strangers.json", "slips", "two_formats", "cuboid.xml"):
        run(f"apply scenes --labels {path} -o out/{Path(path).stem}", 2)
    run("apply scenes --labels cuboid.xml --ignore shapes -o out/without_cuboids")
    run("apply scenes --labels coco.json --keep cars -o out/keep", 2)
    run("apply scenes --labels coco.json --classes car -o out/classes", 2)
    run("apply scenes --labels voc --labels-to yolo --task pose -o out/task", 2)
    run("tile scenes --labels coco.json --block 2 -o out/blocks", 2)
    run("tile scenes --labels coco.json --size 40 --edge pad --pad-mode reflect -o out/reflect", 2)
    write("yolo_detect/labels/b.txt", "0 0.5 0.5 0.2 0.2\n0 0.5 0.5 wide 0.2\n")
    run("apply scenes --labels yolo_detect -o out/row", 1)
    run("inspect scenes --labels yolo_detect", 1)
    write("voc/b.xml", inputs.voc().replace("64", "640"))
    run("apply scenes --labels voc -o out/size", 1)
    run("draw scenes --labels voc -o drawn", 1)
    inputs.save("deep/a.png", inputs.pixels("deep", channels=1) * np.uint16(200))
    run("apply deep --labels dota/a.txt --labels-to yolo -o out/deep", 2)

    run("tile scenes --labels coco.json --size 32 -o tiles")
    row = "0 0.5 0.5 0.2 0.2 0.9\n"
    write("malformed/a_y00000_x00000.txt", f"{row}0 0.5 0.5\n")
    write("repeated/a_y00000_x00000.txt", row * 20)
    write("unknown/a_y00000_x00000.txt", row)
    write("unknown/z_y00000_x00000.txt", row)
    write("class_id/a_y00000_x00000.txt", "9 0.5 0.5 0.2 0.2 0.9\n")
    run("untile tiles --detections malformed -o out/malformed", 1)
    run("untile tiles --detections repeated -o out/repeated", 2)
    run("untile tiles --detections unknown -o out/unknown", 1)
    run("untile tiles --detections class_id -o out/class_id", 2)
    run("untile tiles --detections unknown --format npy -o out/format", 2)
    run("tile scenes --labels coco.json --size 8 --keep-empty 0 --format npy -o thinned")
    run("untile thinned --detections thinned -o out/thinned", 2)


def warnings(run):
    """Gives each kind of warning: in words, as JSON, and under `--strict`."""
    inputs.photos("in")
    inputs.image("in/bird/g.png")
    inputs.photos("captioned", names=("a", "b"))
    write("captioned/a.txt", "a caption")
    inputs.photos("few", names=PHOTOS[:2])
    inputs.masks("masks")
    inputs.image("blurred/a.png")
    inputs.save("blurred/flat.png", np.zeros((40, 40, 3), np.uint8))
    inputs.photos("unportable", names=("aux", "what?"))
    inputs.every_label_format()
    run("tile scenes --labels coco.json --size 32 -o tiles")
    inputs.detections("tiles/images")
    inputs.predictions("logits", "tiles/images", (32, 32, 3))
    inputs.copy("logits/a_y00000_x00000.npy", "logits/stray.npy")
    lines = {
        "class_missing_from_split": "apply in --classes folders --split train=.6,val=.4",
        "images_without_caption": "apply captioned --captions",
        "input_without_sample": "tile blurred --size 32 --min-tissue 10%",
        "masks_without_image": "apply few --masks masks",
        "new_classes": "untile tiles --detections found/new_class",
        "predictions_without_tile": "untile tiles --predictions logits",
        "unportable_names": "apply unportable",
    }
    for kind, line in lines.items():
        run(f"{line} -o out/{kind} --strict", 1)
        run(f"{line} -o out/{kind}")
        run(f"{line} -o out/{kind} --json --quiet")
    write("job.yaml", "{input: {images: few, masks: masks}, output: out/planned}")
    run("plan job.yaml")
    run("plan job.yaml --strict", 1)
    run("inspect few --masks masks --strict", 1)
    run("run job.yaml --set on_warning=fail", 1)
