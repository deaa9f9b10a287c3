"""What the tests of whole jobs share."""

import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from PIL import Image

from cropctl.cli import cropctl as commands

ROOT = Path(__file__).parents[2]
SAMPLE_DATA = ROOT / "sample_data"
ON_WINDOWS = sys.platform == "win32"
COMMAND = [sys.executable, "-m", "cropctl"]


def cli(*arguments, status=0):
    """Runs the command in this process. What a user would see as a traceback fails the test."""
    result = CliRunner().invoke(commands, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def report(*arguments, status=0):
    return json.loads(cli(*arguments, "--json", status=status).stdout)


def process(*arguments, status=0, **options):
    """Runs the command in a process of its own."""
    result = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == status, result.stderr
    return result


def noise(height, width, channels=3, dtype=np.uint8, seed=0):
    shape = (height, width, channels) if channels else (height, width)
    top = np.iinfo(dtype).max if np.dtype(dtype).kind in "iu" else 1
    return (np.random.default_rng(seed).random(shape) * top).astype(dtype)


def save(path, pixels, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, pixels)
    else:
        (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return pixels


def load(path):
    """With Pillow or NumPy, never with cropctl."""
    if Path(path).suffix == ".npy":
        return np.load(path)
    with Image.open(path) as image:
        return np.asarray(image)


def photos(folder, count, size=(20, 30)):
    """Noise PNGs named 00.png and so on, by key."""
    return {f"{n:02}": save(folder / f"{n:02}.png", noise(*size, seed=n)) for n in range(count)}


def tree(folder):
    """Every file's bytes, by relative path."""
    files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def manifest(output):
    return json.loads((Path(output) / "manifest.json").read_text())


def records(output):
    """The receipt line of every sample, in the order of the shards."""
    receipts = sorted((Path(output) / "manifest").glob("*.jsonl"))
    lines = (json.loads(line) for path in receipts for line in path.read_text().splitlines()[1:])
    return [line for line in lines if "slots" in line]


def warnings_of(*arguments, status=0):
    """The examples of each kind of warning that the command gives."""
    return {warning["kind"]: warning["examples"] for warning in report(*arguments, status=status)["warnings"]}


def write_tar(path, members):
    """`members` are bytes, or arrays to store as PNG, by name."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name, data in members.items():
            if isinstance(data, np.ndarray):
                Image.fromarray(data).save(file := io.BytesIO(), "PNG")
                data = file.getvalue()
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
