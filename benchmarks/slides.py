"""Cuts the tissue of a generated slide into JPEG tiles at half scale, beside an OpenSlide process pool."""

import argparse
import math
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from benchmarks.commands import CROPCTL, Command, median_costs
from benchmarks.gigapixel import MOST_MEMORY, Scene
from benchmarks.timing import duration, megabytes, print_table, verdict

TILE, BLOCK, QUALITY, LEVELS = 256, 256, 85, (1, 4, 16)
GLASS, STAIN = np.uint8([242, 241, 243]), np.float32([0.45, 0.7, 0.4])
LEAST_RATIO = 2


def save_slide(path: Path, side: int) -> None:
    """An Aperio file with a scanner's levels and JPEG blocks. A disc of tissue covers a quarter of it."""
    scene, radius = Scene(), side / math.sqrt(4 * math.pi)

    def encoded(pixels: np.ndarray) -> bytes:
        return imagecodecs.jpeg8_encode(pixels, level=70, colorspace="rgb", outcolorspace="rgb")

    def blocks(factor: int) -> Iterator[bytes]:
        glass, starts = encoded(np.tile(GLASS, (BLOCK, BLOCK, 1))), range(0, side // factor, BLOCK)
        squares = {at: (np.arange(at, at + BLOCK) * factor - side / 2) ** 2 for at in starts}
        for top, left in ((top, left) for top in starts for left in starts):
            if squares[top].min() + squares[left].min() > radius**2:
                yield glass
                continue
            inside = np.add.outer(squares[top], squares[left])[..., None] <= radius**2
            shades = scene.window(top, left, BLOCK, BLOCK)[..., :1] // 2 + 128
            yield encoded(np.where(inside, (255 - shades * STAIN).astype(np.uint8), GLASS))

    with tifffile.TiffWriter(path) as writer:
        for factor in LEVELS:
            writer.write(
                blocks(factor), shape=(side // factor, side // factor, 3), dtype=np.uint8,
                tile=(BLOCK, BLOCK), compression="jpeg", compressionargs={"outcolorspace": "rgb"},
                photometric="rgb", metadata=None, description="Aperio Image Library\n|MPP = 0.25",
            )  # fmt: skip


def commands_for(slide: Path, ours: Path, theirs: Path) -> dict[str, tuple[Command, Path | None]]:
    cut = "--size", TILE, "--edge", "drop", "--pixel-size", "0.5um", "--min-tissue", "50%"
    options = "--encode", "jpeg", "--quality", QUALITY, "--quiet"
    peer = sys.executable, "-m", "benchmarks.peers.openslide_pool"
    return {
        "cropctl tile": ([*CROPCTL, "tile", slide, "-o", ours, *cut, *options], ours),
        "OpenSlide pool": ([*peer, slide, theirs, TILE, QUALITY], theirs),
    }


def tiles_in(folder: Path, extension: str = ".jpg") -> dict[tuple[int, ...], Path]:
    paths = folder.rglob(f"*{extension}")
    return {tuple(int(n[1:]) for n in path.stem.split("_")[-2:]): path for path in paths}


def check_alike(ours: dict[tuple[int, ...], Path], theirs: dict[tuple[int, ...], Path]) -> None:
    shared = sorted(ours.keys() & theirs.keys())
    if len(shared) < 0.98 * max(len(ours), len(theirs)):
        raise AssertionError(f"only {len(shared)} of {len(ours)} and {len(theirs)} tiles are in both results")
    for corner in shared[::50]:
        first, second = (np.asarray(Image.open(own[corner]), float) for own in (ours, theirs))
        if np.abs(first - second).mean() > 1:
            raise AssertionError(f"{ours[corner]} is unlike {theirs[corner]}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", nargs="?", type=int, default=60_000, help="of the slide, in pixels")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments or [])
    with tempfile.TemporaryDirectory() as name:
        slide, ours, theirs = (Path(name, part) for part in ("slide.svs", "ours", "theirs"))
        for side, rounds in (16 * TILE, 1), (options.side, options.rounds):  # the first compiles the kernels
            save_slide(slide, side)
            costs = median_costs(commands_for(slide, ours, theirs), rounds)
        tiles = tiles_in(ours), tiles_in(theirs)
        check_alike(*tiles)
    own, peer = costs.values()
    ratio = peer.seconds / own.seconds
    goals = (
        verdict("under 1 GB", own.memory < MOST_MEMORY),
        verdict(f"{ratio:.2f} times as long, to reach {LEAST_RATIO}", ratio >= LEAST_RATIO),
    )
    print_table(
        f"A slide of {side:,} x {side:,}, a quarter tissue, to JPEG tiles of {TILE} at half scale",
        ["", "Tiles", "Time", "Peak memory", "Goal"],
        [
            [title, f"{len(found):,}", duration(cost.seconds), megabytes(cost.memory), goal]
            for (title, cost), found, goal in zip(costs.items(), tiles, goals, strict=True)
        ],
    )


if __name__ == "__main__":
    main(sys.argv[1:])
