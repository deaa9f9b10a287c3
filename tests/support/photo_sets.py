"""Makes photos, and folders and archives of them, and reads what a job wrote of them."""

import io
import json
import tarfile
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support.jobs import noise

CAPTIONS = [
    'She said "hi", twice',
    "two\nlines\r\nand a third\n",
    "猫が座っている 🐈",
    "  قطة; spaces around ",
    "=SUM(A1) \\n \u2028 null",
    "007",
    "2020-01-01",
]


def scenery(seed, height=96, width=128):
    """Smooth blobs, which survive resizing as a photo does."""
    return Image.fromarray(noise(6, 8, seed=seed)).resize((width, height), Image.Resampling.BICUBIC)


def encoded(image, codec="JPEG", **options):
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(
        file := io.BytesIO(), codec, **options
    )
    return file.getvalue()


def write(folder, files):
    for name, data in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)


def pack(path, files, method=zipfile.ZIP_DEFLATED):
    """Makes the kind of archive that the name says."""
    files = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
    if str(path).endswith(".zip"):
        with zipfile.ZipFile(path, "w", method) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        return
    with tarfile.open(path, "w" if str(path).endswith(".tar") else "w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def members(output):
    """Every member of an output's tars, by its split's folder and its name."""
    found = {}
    for path in sorted(Path(output).rglob("*.tar")):
        with tarfile.open(path) as tar:
            for member in tar:
                name = (path.parent.relative_to(output) / member.name).as_posix()
                found[name] = tar.extractfile(member).read()
    return found


def receipt_lines(output):
    """Those of the dropped samples too."""
    receipts = sorted((Path(output) / "manifest").glob("*.jsonl"))
    return [json.loads(line) for path in receipts for line in path.read_text().splitlines()[1:]]


def dropped(output):
    return {line["key"]: line["dropped"] for line in receipt_lines(output) if "dropped" in line}


def samples_of(output):
    """The files of an output without its records, which name the input."""
    files = (path for path in sorted(Path(output).rglob("*")) if path.is_file())
    names = {path.relative_to(output).as_posix(): path for path in files}
    return {name: path.read_bytes() for name, path in names.items() if not name.startswith("manifest")}


def pixels_of(data):
    return np.asarray(Image.open(io.BytesIO(data)))
