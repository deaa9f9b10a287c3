"""Tiles a generated Sentinel-2 scene of four band files, beside a pool of rasterio windows."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio

from benchmarks.commands import CROPCTL, Command, median_costs
from benchmarks.gigapixel import MOST_MEMORY, Scene
from benchmarks.slides import tiles_in
from benchmarks.timing import duration, megabytes, print_table, verdict

TILE = 512
BLOCK = 1024
METRES_BY_BAND = {"B04": 10, "B03": 10, "B02": 10, "B11": 20}
LEAST_RATIO = 1.5


def save_scene(folder: Path, side: int) -> None:
    """Writes each band as the public cloud-optimised copies have it: deflated, in blocks of 1024."""
    folder.mkdir(exist_ok=True)
    scene = Scene()
    rng = np.random.default_rng(0)
    for number, (band, metres) in enumerate(METRES_BY_BAND.items()):
        length = side * 10 // metres
        profile = {
            "crs": "EPSG:32633",
            "transform": rasterio.Affine(metres, 0, 300_000, 0, -metres, 5_400_000),
            "dtype": "uint16",
            "nodata": 0,
            "compress": "deflate",
            "predictor": 2,
            "tiled": True,
            "blockxsize": BLOCK,
            "blockysize": BLOCK,
        }
        with rasterio.open(folder / f"scene_{band}.tif", "w", "GTiff", length, length, 1, **profile) as file:
            for _, block in file.block_windows():
                shades = scene.window(block.row_off, block.col_off, block.height, block.width)[
                    ..., number % 3
                ]
                grain = rng.integers(1, 17, shades.shape, np.uint16)
                file.write(shades * np.uint16(16) + grain, 1, window=block)


def commands_for(scene: Path, ours: Path, theirs: Path) -> dict[str, tuple[Command, Path | None]]:
    bands = "--name", "{stem}_{band}", "--bands", ",".join(METRES_BY_BAND)
    files = [scene / f"scene_{band}.tif" for band in METRES_BY_BAND]
    peer = sys.executable, "-m", "benchmarks.peers.rasterio_pool"
    return {
        "cropctl tile": ([*CROPCTL, "tile", scene, *bands, "-o", ours, "--size", TILE, "--quiet"], ours),
        "rasterio pool": ([*peer, theirs, TILE, *files], theirs),
    }


def check_equal(ours: Path, theirs: Path) -> int:
    """Returns the number of tiles."""
    our_tiles = tiles_in(ours, ".tif")
    their_tiles = tiles_in(theirs, ".tif")
    assert our_tiles.keys() == their_tiles.keys()
    for corner, path in our_tiles.items():
        with rasterio.open(path) as first, rasterio.open(their_tiles[corner]) as second:
            assert first.transform == second.transform and np.array_equal(first.read(), second.read()), path
    return len(our_tiles)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", nargs="?", type=int, default=10_980, help="of the scene, in pixels of 10 m")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments or [])
    with tempfile.TemporaryDirectory() as name:
        scene, ours, theirs = (Path(name, part) for part in ("scene", "ours", "theirs"))
        for side, rounds in (2 * TILE, 1), (options.side, options.rounds):  # the first compiles the kernels
            save_scene(scene, side)
            costs = median_costs(commands_for(scene, ours, theirs), rounds)
        count = check_equal(ours, theirs)
    own, peer = costs.values()
    ratio = peer.seconds / own.seconds
    goals = (
        verdict("under 1 GB", own.memory < MOST_MEMORY),
        verdict(f"{ratio:.2f} times as long, to reach {LEAST_RATIO}", ratio >= LEAST_RATIO),
    )
    rows = []
    for (title, cost), goal in zip(costs.items(), goals, strict=True):
        rows.append([title, duration(cost.seconds), megabytes(cost.memory), goal])
    title = f"Four bands of {side:,} x {side:,}, into {count:,} GeoTIFF tiles of {TILE}"
    print_table(title, ["", "Time", "Peak memory", "Goal"], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
