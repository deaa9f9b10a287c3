"""Tiles a generated gigapixel TIFF beside `vips dzsave`, and untiles it again."""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import tifffile
from isal import isal_zlib

from benchmarks.commands import CROPCTL, Command, Cost, cost_of, median_costs
from benchmarks.timing import duration, megabytes, print_table, verdict

TILE, BLOCK, OVERLAP, QUALITY = 1024, 256, 64, 85
MOST_MEMORY = 10**9

# cropctl's `encode`, and the same for libvips, at its fastest level of deflate
CODECS = {"jpeg": f".jpg[Q={QUALITY}]", "tiff": ".tif[compression=deflate,predictor=horizontal,level=1]"}
VIPS = f"""
import sys, pyvips
source, output, suffix = sys.argv[1:]
image = pyvips.Image.new_from_file(source, access="sequential")
image.dzsave(output, depth="one", tile_size={TILE}, overlap=0, suffix=suffix)
"""


class Scene:
    """Shades with grain, which compress about as a photo does. Any part can be made again, to check it."""

    def __init__(self) -> None:
        y, x, c = np.ogrid[:2053, :2063, :3]  # primes, so that a misplaced tile cannot match
        shades = 120 + 60 * np.sin(y / 37 + c) + 50 * np.cos(x / 53 - 2 * c)
        pattern = (shades + np.random.default_rng(0).normal(0, 2, shades.shape)).astype(np.uint8)
        self._period = pattern.shape[:2]
        self._pattern = np.pad(pattern, ((0, TILE), (0, TILE), (0, 0)), "wrap")

    def window(self, top: int, left: int, height: int, width: int) -> np.ndarray:
        top, left = top % self._period[0], left % self._period[1]
        return self._pattern[top : top + height, left : left + width]

    def save(self, path: Path, side: int) -> None:
        def blocks() -> Iterator[bytes]:
            for top in range(0, side, BLOCK):
                for left in range(0, side, BLOCK):
                    differences = np.diff(self.window(top, left, BLOCK, BLOCK), axis=1, prepend=np.uint8(0))
                    yield isal_zlib.compress(differences.tobytes(), 1)

        tifffile.imwrite(
            path, blocks(), shape=(side, side, 3), dtype=np.uint8, tile=(BLOCK, BLOCK), photometric="rgb",
            compression="zlib", predictor="horizontal", bigtiff=True,
        )  # fmt: skip

    def check(self, path: Path, side: int) -> None:
        with tifffile.TiffFile(path) as file:
            page = file.pages.first
            if page.shape != (side, side, 3):
                raise AssertionError(f"{path} is {page.shape}")
            if not page.is_tiled:  # a small image is written whole
                whole = page.asarray()
                origins = [(y, x) for y in range(0, side, TILE) for x in range(0, side, TILE)]
                parts = ((whole[y : y + TILE, x : x + TILE], y, x) for y, x in origins)
            else:
                parts = (
                    (part[0, : side - y, : side - x], y, x) for part, (_, _, y, x, _), _ in page.segments()
                )
            for pixels, top, left in parts:
                if not np.array_equal(pixels, self.window(top, left, *pixels.shape[:2])):
                    raise AssertionError(f"{path} differs from its source in the block at y {top}, x {left}")


def tiling(source: Path, output: Path, *options: object) -> Command:
    return [*CROPCTL, "tile", source, "-o", output, "--size", TILE, "--quiet", *options]


def vips_tiling(source: Path, output: Path, suffix: str) -> Command | None:
    if find_spec("pyvips"):
        return [sys.executable, "-c", VIPS, source, output, suffix]
    options = "--depth", "one", "--tile-size", TILE, "--overlap", 0, "--suffix", suffix
    return ["vips", "dzsave", source, output, *options] if shutil.which("vips") else None


def row(title: str, cost: Cost, output: Path, goal: str | None = None) -> list[str]:
    """Removes the output, since the disk may not hold them all."""
    written = sum(path.stat().st_size for path in output.rglob("*") if path.is_file())
    shutil.rmtree(output)
    goal = goal or verdict("under 1 GB", cost.memory < MOST_MEMORY)
    return [title, duration(cost.seconds), megabytes(cost.memory), megabytes(written), goal]


def beside_vips(source: Path, scratch: Path, rounds: int) -> Iterator[list[str]]:
    ours, theirs = scratch / "ours", scratch / "vips_files"
    for codec, suffix in CODECS.items():
        options = "--edge", "partial", "--encode", codec, "--quality", QUALITY
        commands: dict[str, tuple[Command, Path | None]] = {"cropctl": (tiling(source, ours, *options), ours)}
        if command := vips_tiling(source, scratch / "vips", suffix):
            commands["vips"] = command, theirs
        costs = median_costs(commands, rounds)
        yield row(f"cropctl tile, {codec}", costs["cropctl"], ours)
        if command:
            ratio = costs["vips"].seconds / costs["cropctl"].seconds
            goal = verdict(f"{ratio:.2f} times as long, to pass 1", ratio > 1)
            yield row(f"vips dzsave, {codec}", costs["vips"], theirs, goal)


def round_trip(scene: Scene, source: Path, side: int, scratch: Path) -> Iterator[list[str]]:
    tiles, whole = scratch / "tiles", scratch / "whole"
    cut = cost_of(tiling(source, tiles, "--overlap", OVERLAP))
    for blend in "auto", "hann":
        cost = cost_of([*CROPCTL, "untile", tiles, "-o", whole, "--blend", blend, "--quiet"])
        scene.check(whole / "images" / source.name, side)
        yield row(f"cropctl untile, blend {blend}, exact", cost, whole)
    yield row(f"cropctl tile for those, overlap {OVERLAP}", cut, tiles)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", nargs="?", type=int, default=40_000, help="of the image, in pixels")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args(arguments or [])
    side, scene = options.side, Scene()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if shutil.disk_usage(scratch).free < (needed := 8 * side**2):
            sys.exit(
                f"this needs {megabytes(needed)} in {scratch.parent}; set TMPDIR, or give a smaller side"
            )
        source = scratch / "scene.tif"
        if not vips_tiling(source, scratch, ""):
            print("libvips is not installed, and is left out")
        scene.save(source, 2 * TILE)
        list(round_trip(scene, source, 2 * TILE, scratch))  # fills the cache of kernels
        scene.save(source, side)
        print_table(
            f"A {side:,} x {side:,} RGB TIFF, deflated in blocks of {BLOCK}, and tiles of {TILE}",
            ["", "Time", "Peak memory", "Written", "Goal"],
            [*beside_vips(source, scratch, options.rounds), *round_trip(scene, source, side, scratch)],
        )


if __name__ == "__main__":
    main(sys.argv[1:])
