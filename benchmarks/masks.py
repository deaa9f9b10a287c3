"""Mapping and counting mask values against NumPy, and how painting and tracing grow with the objects."""

import argparse
import sys
from functools import partial

import numpy as np

from benchmarks.timing import best_times, duration, megabytes, peak_bytes, print_table, verdict
from cropctl import kernels
from cropctl.core.types import Array
from cropctl.images.mask_values import MaskLayout, MaskLookup, MaskMap
from cropctl.images.writing import encode
from cropctl.labels import Box, Object
from cropctl.labels.mask_conversion import PaintedMask, trace_objects

CLASSES, SIDE, TILE = 20, 2048, 512
PIXELS_AN_OBJECT = 4000  # 100,000 on a scene of 20,000 x 20,000
MOST_GROWTH, MOST_SHARE = 1.25, 0.05


def mapping(rounds: int) -> None:
    rng = np.random.default_rng(0)
    ids = rng.integers(0, CLASSES, (SIDE // 32, SIDE // 32, 1), np.uint8).repeat(32, 0).repeat(32, 1)
    colours = rng.integers(0, 256, (CLASSES, 3), np.uint8)
    rgb, photo = colours[ids[..., 0]], rng.normal(128, 8, (SIDE, SIDE, 3)).astype(np.uint8)
    by_id = MaskLookup(MaskMap({str(n): n // 2 for n in range(CLASSES)}), MaskLayout(1, ids.dtype))
    by_colour = MaskLookup(
        MaskMap({f"#{colour.tobytes().hex()}": n for n, colour in enumerate(colours)}),
        MaskLayout(3, ids.dtype),
    )
    table, packed_table = np.arange(256, dtype=np.uint8) // 2, np.zeros(1 << 24, np.uint8)
    shifts, count = np.uint32([1, 1 << 8, 1 << 16]), partial(kernels.count_values, ids, CLASSES)
    cases = {
        "Map ids": (lambda: by_id.apply(ids), lambda: table.take(ids)),
        "Map colours": (lambda: by_colour.apply(rgb), lambda: packed_table.take(rgb @ shifts)),
        "Count ids": (count, lambda: np.bincount(ids.ravel())),
    }
    rows = []
    for name, (ours, theirs) in cases.items():
        times = best_times({"cropctl": ours, "NumPy": theirs}, rounds)
        rows.append([name, *map(duration, times.values()), f"{times['NumPy'] / times['cropctl']:.1f}"])
    print_table(f"A mask of {SIDE} x {SIDE}", ["Work", "cropctl", "NumPy", "Times as long"], rows)
    times = best_times({"count": count, "encode": lambda: (encode(photo, "png"), encode(ids, "png"))}, rounds)
    share = times["count"] / times["encode"]
    goal = verdict(f"at most {MOST_SHARE:.0%}", share <= MOST_SHARE)
    print(f"\nCounting adds {share:.1%} to encoding an image and its mask as PNG; {goal}")


def footprints(count: int) -> tuple[list[Object], int]:
    """Turned rectangles, always at one density. Returns them with the side of their scene."""
    rng, side = np.random.default_rng(0), round((count * PIXELS_AN_OBJECT) ** 0.5 / TILE) * TILE
    turns = rng.uniform(0, np.pi, (count, 1)) + np.array([0, 1, np.pi, np.pi + 1])
    corners = rng.uniform(20, side - 20, (count, 1, 2)) + 18 * np.stack(
        [np.cos(turns), np.sin(turns)], axis=2
    )
    rings = map(tuple, corners.reshape(count, -1).tolist())
    return [Object(0, Box.around([ring]), (ring,)) for ring in rings], side


def painted(objects: list[Object], side: int) -> PaintedMask:
    return PaintedMask(objects, [1] * len(objects), (side, side), np.dtype(np.uint8))


def paint_tiles(objects: list[Object], side: int) -> None:
    mask, windows = painted(objects, side), [slice(n, n + TILE) for n in range(0, side, TILE)]
    for rows in windows:
        for columns in windows:
            mask.read(rows, columns)


def paint_and_trace(objects: list[Object], side: int) -> None:
    mask = painted(objects, side)

    def band(top: int) -> Array:
        return mask.read(slice(top, top + TILE // 2), slice(0, side))

    trace_objects(map(band, range(0, side, TILE // 2)), {0}, 1)


def growth(most: int, rounds: int) -> None:
    scenes, rows = {count: footprints(count) for count in (most // 4, most)}, []
    for name, work in ("Paint, tile by tile", paint_tiles), ("Paint and trace", paint_and_trace):
        few, many = best_times(
            {str(n): partial(work, *scene) for n, scene in scenes.items()}, rounds
        ).values()
        memory, ratio = peak_bytes(partial(work, *scenes[most])), many / few / 4
        goal = verdict(f"at most {MOST_GROWTH}", ratio <= MOST_GROWTH)
        rows.append([name, duration(few), duration(many), megabytes(memory), f"{ratio:.2f}", goal])
    print_table(
        f"Footprints, on a scene of up to {scenes[most][1]:,} pixels a side",
        ["Work", *(f"{n:,}" for n in scenes), "Peak memory", "Cost an object, many over few", "Goal"],
        rows,
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=100_000, help="in the largest scene")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments or [])
    mapping(options.rounds)
    growth(options.objects, options.rounds)


if __name__ == "__main__":
    main(sys.argv[1:])
