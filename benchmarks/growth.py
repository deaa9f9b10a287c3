"""How the cost of awkward input grows: piles of detections, tangled polygons and wide tables."""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.timing import Work, best_times, duration, peak_bytes, print_table, verdict
from cropctl import merge_detections, tile
from cropctl.dataset.columns import ColumnTypes, FlatColumns
from cropctl.labels import Box, Object
from cropctl.labels.formats.yolo import row_geometry
from cropctl.labels.repair import repair
from cropctl.sources.image_table import read_table

# Time and memory may each grow by this much more than the input does. A refusal is held to the same rule.
MOST_GROWTH = 1.5
TILE, OVERLAP, IMAGE = 256, 52, (1000, 1000)


def detections(count: int, rule: str, *, oriented: bool = False, strewn: bool = False) -> Work:
    """Four tiles with `count` detections each: on one spot of the tile, or large and strewn all over it."""
    rng = np.random.default_rng(0)
    _, grid = tile(np.zeros((2 * TILE - OVERLAP,) * 2, np.uint8), TILE, overlap=OVERLAP)
    items = []
    for _ in range(len(grid)):
        if strewn:
            centres, halves = rng.uniform(0, TILE, (count, 2)), rng.uniform(20, 80, (count, 2))
        else:
            centres, halves = rng.normal(100, 6, (count, 2)), rng.uniform(25, 35, (count, 2))
        item = {"scores": rng.random(count)}
        if oriented:
            upright = halves[:, :1] * [-1, 1, 1, -1] + 1j * halves[:, 1:] * [-1, -1, 1, 1]
            turned = upright * np.exp(1j * rng.uniform(0, np.pi, (count, 1)))
            item["corners"] = np.stack([turned.real, turned.imag], axis=2) + centres[:, None]
        else:
            item["boxes"] = np.hstack([centres - halves, centres + halves])
        items.append(item)
    return lambda: merge_detections(items, grid, merge=rule)


def polygon(count: int, *, shaky: bool = False) -> Work:
    """Repairs a ring of random points, or a shaky circle, and makes YOLO's one outline of its pieces."""
    rng = np.random.default_rng(0)
    if shaky:
        angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
        circle = 500 + 400 * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        points = circle + rng.normal(0, 2500 / count, (count, 2))
    else:
        points = rng.uniform(0, 1000, (count, 2))
    rings = (tuple(points.ravel().tolist()),)
    drawn = Object(0, Box.around(rings), rings)
    return lambda: [row_geometry(obj, "segment", IMAGE) for obj in repair([drawn], IMAGE)[0]]


def table(count: int) -> Work:
    """Reads a CSV file of ten rows, and lays out its columns for an output."""
    lines = [",".join(["file_name", *(f"c{number}" for number in range(count))])]
    lines += [f"{row}.png" + ",1" * count for row in range(10)]
    data = "\n".join(lines).encode()

    def work() -> FlatColumns:
        types = ColumnTypes()
        for _, record in read_table(data, "wide.csv", ["file_name"]).records:
            types.add(record)
        return FlatColumns(False, types.by_name())

    return work


CASES: dict[str, tuple[Callable[[int], Work], int, int]] = {
    "Piled boxes, seams": (partial(detections, rule="seams"), 1000, 3000),
    "Piled boxes, nms": (partial(detections, rule="nms"), 1000, 3000),
    "Piled oriented boxes, seams": (partial(detections, rule="seams", oriented=True), 1000, 3000),
    "Piled oriented boxes, nms": (partial(detections, rule="nms", oriented=True), 1000, 3000),
    "Boxes over the seams, seams": (partial(detections, rule="seams", strewn=True), 500, 1500),
    "Boxes over the seams, nms": (partial(detections, rule="nms", strewn=True), 500, 1500),
    "Points of a random polygon": (polygon, 200, 1000),
    "Points of a shaky circle": (partial(polygon, shaky=True), 2000, 10_000),
    "Columns of a CSV file": (table, 1500, 15_000),
}


def is_refused(work: Work) -> bool:
    """Does the work, and returns whether it is past a limit."""
    try:
        work()
    except ValueError as error:
        if "the limit" not in str(error):
            raise
        return True
    return False


def measured(title: str, rounds: int) -> list[str]:
    make, small, large = CASES[title]
    works = {str(count): partial(is_refused, make(count)) for count in (small, large)}
    outcomes = ["refused" if work() else "done" for work in works.values()]  # this warms up too
    seconds = list(best_times(works, rounds, warm_up=False, clock=time.process_time).values())
    memory = [peak_bytes(work) for work in works.values()]
    ratios = seconds[1] / seconds[0], memory[1] / memory[0]
    most = MOST_GROWTH * large / small
    return [
        title,
        f"{small:,}, {large:,}",
        ", ".join(outcomes),
        ", ".join(map(duration, seconds)),
        *(f"{ratio:.1f}" for ratio in ratios),
        verdict(f"at most {most:g}", max(ratios) <= most),
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args(arguments or [])
    print_table(
        "Large input over small: processor time, and the peak memory of Python and NumPy",
        ["Input", "Sizes", "Outcomes", "Times", "Time ratio", "Memory ratio", "Goal"],
        [measured(title, options.rounds) for title in CASES],
    )


if __name__ == "__main__":
    main(sys.argv[1:])
