"""The groups that run on the project's own configs and sample data."""

from pathlib import Path

from tests.same_bytes import inputs

FORMATS = ("files", "webdataset", "npy", "parquet", "tfrecord")
TILE = "tile sample_data/images --size 200 --overlap 40 --shard-size 25"


def configs(run):
    """Runs, plans and previews every config."""
    inputs.copy_examples()
    names = sorted(
        (path.name for path in Path("configs").glob("*.yaml")), reverse=True
    )  # one reads another's
    for name in ("patches.yaml", "chips.yaml", "super_resolution.yaml"):
        run(f"plan configs/{name} --json")
    for name in names:
        run(f"run configs/{name} --json")
        run(f"plan configs/{name} --json")
        run(f"preview configs/{name} -o out/{name}.png")
    run("run configs/patches.yaml")


def formats(run):
    """Writes tiles with masks, labels and classes in each format, and reads them again."""
    inputs.copy_examples()
    options = (
        "--masks sample_data/masks --labels sample_data/instances.json --classes folders --keep-empty .5"
    )
    for name in FORMATS:
        run(f"{TILE} {options} --split train=.7,val=.3 --format {name} -o out/{name} --json")
        run(f"untile out/{name} --missing fill -o out/{name}_back")
        run(f"tile out/{name} --size 128 --format webdataset --shuffle -o out/{name}_again --json")
    run("inspect out/parquet --json")
    run("verify out/files --json")


def examples(run):
    """Runs jobs of other kinds on the sample data."""
    inputs.copy_examples()
    for name in ("yolo", "voc", "dota", "coco"):
        run(f"{TILE} --labels sample_data/instances.json --labels-to {name} -o out/{name} --json")
    run("tile out/yolo/images --labels out/yolo/data.yaml --size 150 -o out/from_yolo")
    run("tile out/voc/images --labels out/voc/Annotations --size 150 -o out/from_voc")
    run("tile out/dota/images --labels out/dota/labelTxt --size 150 -o out/from_dota")
    run("tile 'sample_data/images/*r*/0[12].jpg' --block 2 --encode webp -o out/glob --json")
    run("tile sample_data/images/farm/01.jpg --masks sample_data/masks/farm/01.png --size 256 -o out/one")
    run("tile sample_data/low_res --pairs sample_data/images --size 64 --edge pad -o out/pairs --json")
    run("untile out/pairs -o out/pairs_back --json")
    run("inspect sample_data/images --deep --json")

    inputs.write("boxes.csv", "image,y0,x0,y1,x1,class\nfarm/01.jpg,0,0,.5,.5,a\nx.jpg,0,0,1,1,b\n")
    inputs.write(
        "boxes.yaml", "{input: sample_data/images, steps: [box_crop: {boxes: boxes.csv}], output: out/boxes}"
    )
    run("run boxes.yaml --json")
    inputs.write(
        "round_trip.yaml",
        "{input: {images: sample_data/images, decode: fast}, output: out/round_trip, steps: [resize: "
        "{longer: 99}, rotate: {degrees: 90}, tile: {size: 40, edge: partial}, convert: {scale: 1/255}, "
        "untile: {source_frame: true}, random_crop: {size: 30, count: 2}]}",
    )
    run("run round_trip.yaml --json")
    run("plan round_trip.yaml --json")
