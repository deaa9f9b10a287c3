"""How labelled tiling grows with the objects, and how it compares with SAHI's `slice_coco`."""

import argparse
import json
import os
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.commands import CROPCTL, Command, corpus, cost_of, median_costs
from benchmarks.timing import duration, megabytes, print_table, verdict

TILE, OVERLAP, MIN_VISIBLE = 256, 0.25, 0.3
QUALITY = 75  # SAHI saves with Pillow's default, and has no option for it
PIXELS_AN_OBJECT, OBJECTS_AN_IMAGE, VERTICES = 1000, 250, 12
MOST_GROWTH, LEAST_GAIN = 1.25, 4

SAHI = f"""
import logging, sys
from sahi.slicing import slice_coco
logging.disable()
folder, output = sys.argv[1:]
slice_coco(
    folder + "/labels.json", folder + "/images", "annotations", output, False,
    {TILE}, {TILE}, {OVERLAP}, {OVERLAP}, {MIN_VISIBLE}, ".jpg",
)
"""


def tiling(folder: Path, output: Path) -> Command:
    return [
        *CROPCTL, "tile", folder / "images", "--labels", folder / "labels.json", "-o", output,
        "--size", TILE, "--overlap", f"{OVERLAP:.0%}", "--min-visible", MIN_VISIBLE,
        "--encode", "jpeg", "--quality", QUALITY, "--quiet",
    ]  # fmt: skip


def generated(folder: Path, objects: int, each: int) -> Path:
    """Polygons at the same density on flat images, so that the labels are most of the work."""
    (folder / "images").mkdir(parents=True)
    rng, side = np.random.default_rng(0), round((each * PIXELS_AN_OBJECT) ** 0.5)
    images = [
        {"id": n, "file_name": f"{n}.jpg", "height": side, "width": side} for n in range(-(-objects // each))
    ]
    for image in images:
        Image.new("L", (side, side), 128).save(folder / "images" / str(image["file_name"]))
    turns = np.linspace(0, 2 * np.pi, VERTICES, endpoint=False)
    spokes = rng.uniform(8, 20, (objects, VERTICES, 1)) * np.stack([np.cos(turns), np.sin(turns)], axis=1)
    rings = (rng.uniform(20, side - 20, (objects, 1, 2)) + spokes).round(2).reshape(objects, -1)
    annotations = [
        {"id": n, "image_id": n // each, "category_id": 1, "segmentation": [ring]}
        for n, ring in enumerate(rings.tolist())
    ]
    document = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "star"}]}
    (folder / "labels.json").write_text(json.dumps(document))
    return folder


def repeated(sets: list[tuple[Path, Path]], folder: Path) -> Path:
    """One set of COCO files, each with its images. SAHI cannot cut a crowd's mask, so those are left out."""
    (folder / "images").mkdir(parents=True)
    images, annotations = [], []
    for labels, pictures in sets:
        source = json.loads(labels.read_text())
        ids = {image["id"]: len(images) + n for n, image in enumerate(source["images"], 1)}
        for image in source["images"]:
            name = f"{ids[image['id']]}.jpg"
            (folder / "images" / name).symlink_to(pictures / image["file_name"])
            images.append(image | {"id": ids[image["id"]], "file_name": name})
        for obj in source["annotations"]:
            if not obj["iscrowd"]:
                annotations.append(obj | {"id": len(annotations) + 1, "image_id": ids[obj["image_id"]]})
    (folder / "labels.json").write_text(json.dumps(source | {"images": images, "annotations": annotations}))
    return folder


def real_sets(scratch: Path, copies: int) -> dict[str, Path]:
    """Photos with a few large objects each, and aerial scenes with hundreds of small ones."""
    coco, dota, converted = corpus() / "coco", corpus() / "labels/dota", scratch / "converted"
    photos = [
        (coco / f"annotations/instances_{s}.json", coco / "images" / s) for s in ("train2017", "val2017")
    ]
    options = "--size", 10_000, "--edge", "partial", "--labels-to", "coco", "--encode", "jpeg", "--quiet"
    cost_of([*CROPCTL, "tile", dota / "images", "--labels", dota, "-o", converted, *options])
    scenes = [(converted / "annotations.json", converted / "images")]
    return {
        "COCO photos": repeated(photos * copies, scratch / "photos"),
        "DOTA scenes as COCO": repeated(scenes * 2 * copies, scratch / "scenes"),
    }


def growth(scratch: Path, most: int, rounds: int) -> None:
    counts, output = (most // 10, most // 2, most), scratch / "out"
    rows = []
    for title, each in (f"{OBJECTS_AN_IMAGE} an image", OBJECTS_AN_IMAGE), ("all in one image", None):
        sets = {str(n): generated(scratch / f"{each}-{n}", n, each or n) for n in counts}
        costs = median_costs({n: (tiling(folder, output), output) for n, folder in sets.items()}, rounds)
        for what, show in ("seconds", duration), ("memory", megabytes):
            values = [getattr(cost, what) for cost in costs.values()]
            early, late = np.diff(values) / np.diff(counts)  # differences, or the start-up would hide a bend
            goal = verdict(f"at most {MOST_GROWTH}", late <= MOST_GROWTH * early)
            rows.append([title, *map(show, values), f"{late / early:.2f}", goal])
    print_table(
        f"Polygons of {VERTICES} vertices, into tiles of {TILE}",
        ["Objects", *(f"{n:,}" for n in counts), "Cost an object, late over early", "Goal"],
        rows,
    )


def against_sahi(title: str, folder: Path, scratch: Path, rounds: int) -> None:
    ours, theirs, floor = scratch / "ours", scratch / "theirs", scratch / "floor"
    os.environ["TQDM_DISABLE"] = "1"
    commands: dict[str, tuple[Command, Path | None]] = {
        "cropctl": (tiling(folder, ours), ours),
        "SAHI": ([sys.executable, "-c", SAHI, folder, theirs], theirs),
        "floor": (
            [sys.executable, "-m", "benchmarks.peers.floor", "photos", folder / "images", floor],
            floor,
        ),
    }
    costs, rows = median_costs(commands, rounds), []
    for name, file in ("cropctl", ours / "annotations.json"), ("SAHI", theirs / "annotations_coco.json"):
        written, cost = json.loads(file.read_text()), costs[name]
        gain = cost.seconds / costs["cropctl"].seconds
        counts = (f"{len(written[key]):,}" for key in ("images", "annotations"))
        goal = verdict(f"at least {LEAST_GAIN}", gain >= LEAST_GAIN) if name == "SAHI" else ""
        rows.append([name, *counts, duration(cost.seconds), megabytes(cost.memory), f"{gain:.1f}", goal])
    seconds = costs["floor"].seconds
    rows.append(
        [
            "floor: decoding alone",
            "",
            "",
            duration(seconds),
            "",
            f"{seconds / costs['cropctl'].seconds:.2f}",
            "",
        ]
    )
    print_table(
        f"{len(os.listdir(folder / 'images')):,} {title}, with their polygons, into JPEG tiles of {TILE}",
        ["Tool", "Tiles", "Objects", "Time", "Peak memory", "Times as long", "Goal"],
        rows,
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--objects", type=int, default=100_000, help="in the largest generated set; 0 for none"
    )
    parser.add_argument("--copies", type=int, default=20, help="of the real sets")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments or [])
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        cost_of(tiling(generated(scratch / "warm", 100, 100), scratch / "out"))  # fills the cache of kernels
        if options.objects:
            growth(scratch, options.objects, options.rounds)
        if find_spec("sahi"):
            for title, folder in real_sets(scratch, options.copies).items():
                against_sahi(title, folder, scratch, options.rounds)
        else:
            print("\nSAHI is not installed, and is left out")


if __name__ == "__main__":
    main(sys.argv[1:])
