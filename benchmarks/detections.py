"""Merging detections: box AP beside SAHI's and supervision's mergers, and the cost of a million."""

import argparse
import io
import json
import sys
import tempfile
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks.commands import CROPCTL, corpus, cost_of, median_costs
from benchmarks.peers.mergers import PEERS, Merger
from benchmarks.timing import duration, megabytes, print_table, verdict

JITTER = 0.02  # the standard deviation of each side's move, as a share of the box's width or height
LEAD_ON_LABELS, LEAD_ON_DETR = 0.10, 0.08
MOST_SECONDS, MOST_BYTES, MOST_GROWTH = 60, 2e9, 1.25
TILE, OVERLAP, PIXELS_AN_OBJECT = 1024, 200, 1500


def tiled(split: str, output: Path, *options: object) -> Path:
    """Tiles COCO's photos with their labels, and returns the file of those."""
    images, labels = corpus() / "coco/images" / split, corpus() / f"coco/annotations/instances_{split}.json"
    cost_of([*CROPCTL, "tile", images, "--labels", labels, "-o", output, "--encode", "jpeg", "-q", *options])
    return labels


def jittered(tiles: Path) -> list[dict]:
    """The tiles' own boxes as a nearly perfect detector would find them."""
    rng, document, results = (
        np.random.default_rng(0),
        json.loads((tiles / "annotations.json").read_text()),
        [],
    )
    images = {image["id"]: image for image in document["images"]}
    for obj in (obj for obj in document["annotations"] if not obj["iscrowd"]):
        (x, y, width, height), tile = obj["bbox"], images[obj["image_id"]]
        ends = np.array([[x, y], [x + width, y + height]]) + rng.normal(0, JITTER, (2, 2)) * (width, height)
        start, stop = ends.clip(0, (tile["width"], tile["height"])).tolist()
        result = {"image_id": Path(tile["file_name"]).stem, "category_id": obj["category_id"]}
        results.append(result | {"bbox": [*start, *np.subtract(stop, start)], "score": rng.uniform(0.5, 1)})
    return results


def box_ap(labels: Path, results: list[dict]) -> float:
    with redirect_stdout(io.StringIO()):
        truth = COCO(labels)
        scorer = COCOeval(truth, truth.loadRes(results), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return scorer.stats[0]


def by_cropctl(tiles: Path, results: list[dict], rule: str) -> list[dict]:
    given, output = tiles.with_suffix(".json"), tiles.with_suffix(f".{rule}")
    given.write_text(json.dumps(results))
    cost_of([*CROPCTL, "untile", tiles, "--detections", given, "--merge", rule, "-o", output, "-q"])
    return json.loads((output / "results.json").read_text())


def by_peer(merger: Merger, results: list[dict]) -> list[dict]:
    """A tile's key has its photo's id and its origin, which is all that a peer needs."""
    rows = defaultdict(list)
    for result in results:
        (photo, top, left), (x, y, width, height) = result["image_id"].split("_"), result["bbox"]
        x, y = x + int(left[1:]), y + int(top[1:])
        if width > 0 and height > 0:
            rows[int(photo)].append([x, y, x + width, y + height, result["score"], result["category_id"]])
    return [
        {"image_id": photo, "category_id": int(category), "bbox": [x0, y0, x1 - x0, y1 - y0], "score": score}
        for photo, own in rows.items()
        for x0, y0, x1, y1, score, category in merger(np.array(own)).tolist()
    ]


def compare(title: str, tiles: Path, labels: Path, results: list[dict], lead: float | None) -> None:
    ours, nms = (box_ap(labels, by_cropctl(tiles, results, rule)) for rule in ("seams", "nms"))
    rows = [["cropctl", "default", f"{ours:.3f}", "", ""], ["cropctl", "--merge nms", f"{nms:.3f}", "", ""]]
    for peer, settings in PEERS.items():
        best, setting = max((box_ap(labels, by_peer(merger, results)), name) for name, merger in settings())
        goal = verdict(f"at least {lead}", ours - best >= lead) if lead else ""
        rows.append([peer, setting, f"{best:.3f}", f"{ours - best:.3f}", goal])
    print_table(title, ["Merger", "Setting, or its best", "Box AP", "cropctl's lead", "Goal"], rows)


def accuracy(scratch: Path) -> None:
    for split in "train2017", "val2017":
        for overlap, lead in ("20%", LEAD_ON_LABELS), ("0%", None):
            tiles = scratch / f"{split}-{overlap[:-1]}"
            labels = tiled(split, tiles, "--size", 256, "--overlap", overlap, "--min-visible", 0)
            title = f"Jittered labels of {split}, in tiles of 256 with {overlap} overlap"
            compare(title, tiles, labels, jittered(tiles), lead)
    labels = tiled("train2017", scratch / "detr", "--size", 320, "--overlap", 64)
    results = json.loads((corpus() / "detections/detr_train2017.json").read_text())
    compare(
        "DETR on train2017, in tiles of 320 with overlap 64", scratch / "detr", labels, results, LEAD_ON_DETR
    )


def scene(folder: Path, count: int, oriented: bool) -> None:
    """Tiles a blank scene, and writes `count` of Ultralytics' rows for objects that are strewn over it."""
    side = round((count * PIXELS_AN_OBJECT) ** 0.5 * (TILE - OVERLAP) / TILE)
    (folder / "labels").mkdir(parents=True)
    np.lib.format.open_memmap(folder / "scene.npy", "w+", np.uint8, (side, side))
    grid = "--size", TILE, "--overlap", OVERLAP, "--encode", "jpeg"
    cost_of([*CROPCTL, "tile", folder / "scene.npy", "-o", folder / "tiles", *grid, "-q"])
    rng, tiles = np.random.default_rng(0), sorted((folder / "tiles/images").iterdir())
    centres = rng.uniform(0, side, (round(count * side**2 / (len(tiles) * TILE**2)), 2))
    sides, classes = rng.uniform(8, 32, centres.shape), rng.integers(0, 5, len(centres))
    for tile in tiles:
        own = centres - [int(part[1:]) for part in tile.stem.split("_")[:0:-1]]
        seen = np.flatnonzero(((own > 0) & (own < TILE)).all(axis=1))
        own, size = own[seen] + rng.normal(0, 0.3, (len(seen), 2)), sides[seen]
        geometry = _corners(own, size, seen) if oriented else np.hstack([own, size])
        rows = np.column_stack([classes[seen], geometry / TILE, rng.uniform(0.3, 1, len(seen))])
        np.savetxt(folder / f"labels/{tile.stem}.txt", rows, "%g")


def _corners(centres: np.ndarray, sides: np.ndarray, angles: np.ndarray) -> np.ndarray:
    upright = (sides[:, :1] * [-1, 1, 1, -1] + 1j * sides[:, 1:] * [-1, -1, 1, 1]) / 2
    return (upright * np.exp(1j * angles)[:, None] + centres[:, :1] + 1j * centres[:, 1:]).view(float)


def growth(scratch: Path, most: int, rounds: int) -> None:
    counts, output, rows = (most // 10, most // 2, most), scratch / "merged", []
    for kind in "boxes", "oriented boxes":
        commands = {}
        for count in counts:
            scene(folder := scratch / f"{kind}-{count}", count, kind != "boxes")
            merge = "untile", folder / "tiles", "--detections", folder / "labels", "-o", output, "-q"
            commands[str(count)] = [*CROPCTL, *merge], output
        seconds, memory, *_ = zip(*median_costs(commands, rounds).values(), strict=True)
        early, late = np.diff(seconds) / np.diff(counts)  # differences, or the start-up would hide a bend
        met = late <= MOST_GROWTH * early and seconds[-1] < MOST_SECONDS and memory[-1] < MOST_BYTES
        goal = verdict(f"under {MOST_SECONDS} s and {megabytes(MOST_BYTES)}, at most {MOST_GROWTH}", met)
        rows.append([kind, *map(duration, seconds), megabytes(memory[-1]), f"{late / early:.2f}", goal])
    header = [
        "Detections",
        *(f"{n:,}" for n in counts),
        "Peak memory",
        "Cost of one, late over early",
        "Goal",
    ]
    print_table("Ultralytics' text files for one scene, merged into COCO", header, rows)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("accuracy", "growth"))
    parser.add_argument("--detections", type=int, default=1_000_000, help="in the largest scene")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments or [])
    with tempfile.TemporaryDirectory() as name:
        if options.only != "growth":
            accuracy(Path(name))
        if options.only != "accuracy":
            growth(Path(name), options.detections, options.rounds)


if __name__ == "__main__":
    main(sys.argv[1:])
