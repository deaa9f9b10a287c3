"""Whole jobs beside the scripts in `peers/`: `python -m benchmarks.jobs [JOB]... [--share 0.1]`."""

import argparse
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from PIL import Image

from benchmarks import peers
from benchmarks.commands import CROPCTL, Command, Cost, corpus, cost_of, median_costs, repeated
from benchmarks.timing import duration, megabytes, print_table, verdict

FLOOR, CODECS = "floor: decoding alone", "decoding, resizing and encoding alone"
ONE_WORKER, ALIASED = "cropctl, one worker", "OpenCV, no antialiasing"
COMPARED = 24  # samples
LEAST_AGREEMENT = 28  # dB: filters differ a little between libraries, and JPEG adds its noise to each
SMALL_SIDE = 500  # ImageNet's photos are about 500 x 375

Script = tuple[str, str]  # a module of `peers/`, and its job


class Job(NamedTuple):
    title: str
    photos: tuple[str, int] | None  # a folder of the corpus, and how many; None for the tiles' output
    pipeline: dict[str, Any]
    scripts: dict[str, Script]  # the goal is against the first
    goal: float
    others: dict[str, Script] = {}  # noqa: RUF012


_JPEG = {"format": "webdataset", "encode": "jpeg", "quality": peers.QUALITY}
_PHOTOS = Job(
    "central crop, resize to 224, JPEG 90",
    ("coco/images", 20_000),
    {
        "steps": [{"central_crop": {"fraction": peers.FRACTION}}, {"resize": {"size": peers.SIDE}}],
        "output": _JPEG,
    },
    {"OpenCV": ("opencv", "photos"), CODECS: ("floor", "codecs"), FLOOR: ("floor", "photos")},
    1.15,
    {
        "Pillow": ("pillow", "photos"),
        "libvips": ("vips", "photos"),
        "tf.data": ("tf_data", "photos"),
        ALIASED: ("opencv", "aliased"),
    },
)
JOBS = {
    "photos": _PHOTOS,
    "small": _PHOTOS._replace(title=f"of {SMALL_SIDE} pixels: {_PHOTOS.title}", goal=1.25),
    "tiles": Job(
        "into 512 PNG tiles, overlap 64",
        ("large", 120),
        {
            "steps": [{"tile": {"size": peers.TILE, "overlap": peers.OVERLAP}}],
            "output": {"format": "webdataset", "encode": "png"},
        },
        {"OpenCV": ("opencv", "tiles"), FLOOR: ("floor", "tiles")},
        3,
    ),
    "untile": Job(
        "those tiles into PNG images",
        None,
        {"steps": ["untile"], "output": {}},
        {"OpenCV": ("opencv", "untile"), FLOOR: ("floor", "untile")},
        2.5,
    ),
    "thumbnails": Job(
        "to 512 on the longer side, Lanczos, decode: fast",
        ("large", 360),
        {
            "input": {"decode": "fast"},
            "steps": [{"resize": {"longer": peers.LONGER, "filter": "lanczos"}}],
            "output": _JPEG,
        },
        {"libvips": ("vips", "thumbnails"), FLOOR: ("floor", "thumbnails")},
        1.25,
        {"Pillow": ("pillow", "thumbnails")},
    ),
}


def reduced(source: Path, folder: Path) -> Path:
    """The photos at ImageNet's size, as JPEG of quality 90."""
    folder.mkdir()
    for path in source.rglob("*.jpg"):
        with Image.open(path) as photo:
            photo.thumbnail((SMALL_SIDE, SMALL_SIDE), Image.Resampling.LANCZOS)
            photo.save(folder / path.name, quality=90)
    return folder


def cropctl_command(job: Job, source: Path, output: Path) -> Command:
    pipeline = job.pipeline | {
        "input": job.pipeline.get("input", {}) | {"images": str(source)},
        "output": job.pipeline["output"] | {"path": str(output)},
    }
    (path := output.with_suffix(".yaml")).write_text(yaml.safe_dump(pipeline))
    return [*CROPCTL, "run", path, "--quiet"]


def peer_command(module: str, job: str, source: Path, output: Path) -> Command | None:
    """None where it is not installed. TensorFlow may have an environment of its own."""
    python = os.environ.get("TENSORFLOW_PYTHON", sys.executable) if module == "tf_data" else sys.executable
    if subprocess.run([python, "-c", f"import benchmarks.peers.{module}"], capture_output=True).returncode:
        return None
    return [python, "-m", f"benchmarks.peers.{module}", job, source, output]


def pictures_in(output: Path) -> Iterator[tuple[str, Path, int, int]]:
    """Each one's name, file, offset and size."""
    for path in output.glob("images/*"):
        yield path.name, path, 0, -1
    for path in output.glob("*.tar"):
        with tarfile.open(path) as tar:
            yield from ((m.name, path, m.offset_data, m.size) for m in tar if not m.name.endswith(".json"))


def agreement(output: Path, reference: Path) -> float:
    """The PSNR of some of its pictures against the reference's. Both must hold the same names."""
    found, wanted = ({name: place for name, *place in pictures_in(folder)} for folder in (output, reference))
    if found.keys() != wanted.keys():
        raise AssertionError(f"{output} and {reference} hold different samples")

    def pixels(path: Path, offset: int, size: int) -> Any:
        return np.asarray(
            Image.open(io.BytesIO(np.fromfile(path, np.uint8, size, offset=offset))).convert("RGB")
        )

    errors = []
    for name in sorted(found)[:COMPARED]:
        own, other = pixels(*found[name]), pixels(*wanted[name])
        if own.shape == other.shape:  # libraries round the shorter side differently
            errors.append(np.square(own.astype(np.float32) - other).mean())
    return float(10 * np.log10(255**2 / np.mean(errors))) if any(errors) else np.inf


def compare(name: str, source: Path, folder: Path, rounds: int, with_others: bool) -> None:
    job, ours = JOBS[name], folder / name
    commands: dict[str, tuple[Command, Path | None]] = {"cropctl": (cropctl_command(job, source, ours), ours)}
    cost_of(commands["cropctl"][0])  # fills the caches of kernels and of files
    scripts = job.scripts | (job.others if with_others else {})
    if with_others:
        commands[ONE_WORKER] = [*cropctl_command(job, source, folder / "one"), "--workers=1"], folder / "one"
    for number, (peer, (module, variant)) in enumerate(scripts.items()):
        if command := peer_command(module, variant, source, folder / f"peer-{number}"):
            commands[peer] = command, folder / f"peer-{number}"
        else:
            print(f"{peer} is not installed, and is left out")

    costs = median_costs(commands, rounds)
    rows = [
        _row(peer, costs[peer], costs["cropctl"], output, ours)
        for peer, (_, output) in commands.items()
        if output
    ]
    count = f"{len(os.listdir(source)):,} photos " if job.photos else ""
    print_table(
        f"{count}{job.title}", ["", "time", "over cropctl's", "written", "peak memory", "agreement"], rows
    )
    own, rival = costs["cropctl"], next(iter(job.scripts))
    print(f"\n{own.seconds / costs[FLOOR].seconds:.2f} times the floor")
    if CODECS in costs:
        print(f"all else than the codecs and the resize: {1 - costs[CODECS].seconds / own.seconds:.0%}")
        print(f"the first process, which is serial: {own.own_cpu / own.cpu:.1%} of the CPU time")
    if rival in costs:
        lead = costs[rival].seconds / own.seconds
        print(verdict(f"{lead:.2f} times as fast as {rival}, to reach {job.goal}", lead >= job.goal))
    if ONE_WORKER in costs:
        print(f"all workers are {costs[ONE_WORKER].seconds / own.seconds:.2f} times as fast as one")


def _row(peer: str, cost: Cost, own: Cost, output: Path, reference: Path) -> list[str]:
    row = [peer, duration(cost.seconds), f"{cost.seconds / own.seconds:.2f}"]
    if peer in (FLOOR, CODECS):
        return [*row, "", megabytes(cost.memory), ""]
    decibels = agreement(output, reference)
    if decibels < LEAST_AGREEMENT and peer != ALIASED:
        raise AssertionError(f"{peer} and cropctl disagree: {decibels:.1f} dB")
    written = sum(path.stat().st_size for path in output.rglob("*") if path.is_file())
    return [
        *row,
        megabytes(written),
        megabytes(cost.memory),
        "exact" if np.isinf(decibels) else f"{decibels:.0f} dB",
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--share", type=float, default=1, help="of the usual number of photos")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--others", action="store_true", help="adds the other peers, and one worker")
    options = parser.parse_args(arguments or [])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in options.jobs:
            photos = JOBS[name].photos
            source = folder / (f"{name}-input" if photos else "tiles")
            if photos:
                originals = corpus() / photos[0]
                originals = reduced(originals, folder / "reduced") if name == "small" else originals
                repeated(originals, round(photos[1] * options.share), source)
            elif not source.exists():
                parser.error("`untile` reads what `tiles` wrote; name both")
            compare(name, source, folder, options.rounds, options.others)


if __name__ == "__main__":
    main(sys.argv[1:])
