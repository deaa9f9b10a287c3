"""Shows that a change moves no byte: `make same-bytes REV=main`.

It runs every config, and a job for each kind of input and output, with the working tree and with a git
revision, and compares the outputs, receipts, reports and previews. Recorded hashes would not do, since
they would follow the versions of the codecs.
"""

import hashlib
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image

ROOT = Path(__file__).parents[1]
TIME = 1_700_000_000  # stamps hold the inputs' times of change

_TILE = "tile sample_data/images --size 200 --overlap 40 --shard-size 25"
_ALL = (
    "--masks sample_data/masks --labels sample_data/instances.json --classes folders --split train=.7,val=.3"
)
_FORMATS = ("files", "webdataset", "npy", "parquet", "tfrecord")
_LABELS = ("yolo", "voc", "dota", "coco")
_CONFIGS = sorted((path.name for path in ROOT.glob("configs/*.yaml")), reverse=True)  # one reads another's

COMMANDS = [
    *(f"plan configs/{name} --json" for name in ("patches.yaml", "chips.yaml", "super_resolution.yaml")),
    *(f"run configs/{name}" for name in _CONFIGS),
    *(f"plan configs/{name} --json" for name in _CONFIGS),
    *(f"preview configs/{name} -o out/{name}.png" for name in _CONFIGS),
    *(f"{_TILE} {_ALL} --format {name} --keep-empty .5 -o out/{name}" for name in _FORMATS),
    *(f"untile out/{name} --missing fill -o out/{name}_back" for name in _FORMATS),
    *(f"tile out/{name} --size 128 --format webdataset --shuffle -o out/{name}_again" for name in _FORMATS),
    *(f"{_TILE} --labels sample_data/instances.json --labels-to {name} -o out/{name}" for name in _LABELS),
    "tile out/yolo/images --labels out/yolo/data.yaml --size 150 -o out/from_yolo",
    "tile out/voc/images --labels out/voc/Annotations --size 150 -o out/from_voc",
    "tile out/dota/images --labels out/dota/labelTxt --size 150 -o out/from_dota",
    "tile 'sample_data/images/*r*/0[12].jpg' --block 2 --encode webp -o out/glob",
    "tile sample_data/images/farm/01.jpg --masks sample_data/masks/farm/01.png --size 256 -o out/one",
    "tile sample_data/low_res --pairs sample_data/images --size 64 --edge pad -o out/pairs",
    "untile out/pairs -o out/pairs_back",
    "tile tars --size 16 --format parquet --on-error skip -o out/tars",
    "tile tars/0.tar --size 16 --format npy --on-error skip -o out/tar",
    "tile geo --size 32 --overlap 8 -o out/geo",
    "untile out/geo -o out/geo_back",
    "untile out/geo --predictions logits --argmax -o out/predicted",
    "tile mixed --size 16 --shard-size 3 --on-error skip -o out/mixed",
    "tile mixed --size 16 --shard-size 3 -o out/failed",
    "run boxes.yaml",
    "run round_trip.yaml",
    "plan round_trip.yaml --json",
    "run configs/patches.yaml",
    "inspect sample_data/images --deep --json",
    "inspect mixed --json",
    "inspect out/parquet --json",
    "verify out/files --json",
]


def write_inputs(folder):
    for name in ("configs", "sample_data"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("tars", "geo", "logits", "mixed"):
        (folder / name).mkdir()
    random = np.random.default_rng(0)

    def png():
        file = io.BytesIO()
        Image.fromarray(random.integers(0, 255, (24, 40, 3), np.uint8)).save(file, "PNG")
        return file.getvalue()

    with tarfile.open(folder / "tars/0.tar", "w") as tar:
        for name, data in {
            "a.png": png(),
            "a.cls": b"1",
            "a.txt": b"a",
            "b.png": png(),
            "c.txt": b"c",
        }.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    ground = {"crs": "EPSG:32633", "transform": rasterio.Affine(2, 0, 500, 0, -2, 900), "nodata": 0}
    with rasterio.open(folder / "geo/a.tif", "w", "GTiff", 56, 32, 4, dtype="uint16", **ground) as file:
        file.write(random.integers(0, 900, (4, 32, 56), np.uint16))
    for x in (0, 24):
        np.save(folder / f"logits/a_y00000_x{x:05}.npy", random.random((32, 32, 3), np.float32))
    files = {"a.png": png(), "a.jpg": png(), "b é.png": png(), "cut.png": png()[:-200], ".hidden.png": b""}
    for name, data in (files | {"empty.png": b"", "notes.md": b"notes"}).items():
        (folder / "mixed" / name).write_bytes(data)
    (folder / "boxes.csv").write_text("image,y0,x0,y1,x1,class\nfarm/01.jpg,0,0,.5,.5,a\nx.jpg,0,0,1,1,b\n")
    (folder / "boxes.yaml").write_text(
        "{input: sample_data/images, steps: [box_crop: {boxes: boxes.csv}], output: out/boxes}"
    )
    (folder / "round_trip.yaml").write_text(
        "{input: {images: sample_data/images, decode: fast}, output: out/round_trip, steps: [resize: "
        "{longer: 99}, rotate: {degrees: 90}, tile: {size: 40, edge: partial}, convert: {scale: 1/255}, "
        "untile: {source_frame: true}, random_crop: {size: 30, count: 2}]}"
    )


def run_commands():
    """Runs in the folder of the inputs, with the cropctl under test. Prints the hash of all that it made."""
    from click.testing import CliRunner

    from cropctl.cli import cropctl

    hashes, dated = {}, set()
    for number, command in enumerate(COMMANDS):
        for path in set(Path().rglob("*")) - dated:
            os.utime(path, (TIME, TIME))
            dated.add(path)
        words = shlex.split(command) + ["--json"] * command.startswith(("run", "tile", "untile"))
        result = CliRunner().invoke(cropctl, words, catch_exceptions=False)
        assert result.exit_code == ("out/failed" in command or "inspect mixed" in command), result.output
        hashes[f"{number}: cropctl {command}"] = re.sub(r'"seconds": .*', "", result.stdout)
    for path in filter(Path.is_file, Path("out").rglob("*")):
        hashes[str(path)] = hashlib.sha256(path.read_bytes()).hexdigest()
    print(json.dumps(hashes))


def results_of(tree):
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder))
        code = f"import runpy; runpy.run_path({__file__!r})['run_commands']()"
        environment = os.environ | {"PYTHONPATH": str(tree)}
        return json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=folder, env=environment))


def main(revision):
    with tempfile.TemporaryDirectory() as tree:
        archive = subprocess.check_output(["git", "archive", revision, "cropctl"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
        old = results_of(tree)
    new = results_of(ROOT)
    changed = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    print(*changed, f"{len(changed):,} of {len(old):,} files and reports differ from {revision}", sep="\n")
    return bool(changed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
