"""How tiling a large scene grows with the building footprints of its GeoJSON file."""

import argparse
import json
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import tifffile
from isal import isal_zlib

from benchmarks.commands import CROPCTL, Cost, cost_of
from benchmarks.timing import duration, megabytes, print_table, verdict

TILE, OVERLAP, BLOCK = 1024, 64, 256
EPSG, WEST, NORTH, METRES_A_PIXEL = 32616, 700_000, 3_730_000, 0.5
BUDGET, MOST_GROWTH = 10**9, 1.25
L_SHAPE = np.array([(-1, -1), (1, -1), (1, 0), (0, 0), (0, 1), (-1, 1), (-1, -1)])


def save_scene(path: Path, side: int) -> None:
    """A flat RGB GeoTIFF, so that the labels are most of the work."""
    block = isal_zlib.compress(np.full((BLOCK, BLOCK, 3), 128, np.uint8).tobytes())
    georeference = [
        (33550, "d", 3, (METRES_A_PIXEL, METRES_A_PIXEL, 0)),
        (33922, "d", 6, (0, 0, 0, WEST, NORTH, 0)),
        (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, EPSG)),
    ]
    tifffile.imwrite(
        path, iter([block] * (-(-side // BLOCK)) ** 2), shape=(side, side, 3), dtype=np.uint8,
        tile=(BLOCK, BLOCK), photometric="rgb", compression="zlib", extratags=georeference,
    )  # fmt: skip


def save_footprints(path: Path, count: int, side: int, in_degrees: bool) -> None:
    """L-shaped buildings of 12 to 30 pixels, turned at random."""
    rng = np.random.default_rng(0)
    turns = rng.uniform(6, 15, (count, 1)) * np.exp(1j * rng.uniform(0, 2 * np.pi, (count, 1)))
    points = turns * (L_SHAPE @ (1, 1j)) + rng.uniform(25, side - 25, (count, 1, 2)) @ (1, 1j)
    x, y = WEST + METRES_A_PIXEL * points.real, NORTH - METRES_A_PIXEL * points.imag
    document: dict[str, object] = {"type": "FeatureCollection"}
    if in_degrees:
        from pyproj import Transformer

        x, y = Transformer.from_crs(EPSG, 4326, always_xy=True).transform(x, y)
    else:
        document["crs"] = {"type": "name", "properties": {"name": f"EPSG:{EPSG}"}}
    document["features"] = [
        {
            "type": "Feature",
            "properties": {"class": "building", "osm_id": n},
            "geometry": {"type": "Polygon", "coordinates": [ring]},
        }
        for n, ring in enumerate(np.stack([x, y], axis=2).round(8 if in_degrees else 3).tolist())
    ]
    path.write_text(json.dumps(document))


def tiling_cost(scratch: Path, count: int, options: tuple[str, ...]) -> Cost:
    """The processor time of one run, which other work on the machine disturbs less than the clock's."""
    output = scratch / "out"
    shutil.rmtree(output, ignore_errors=True)
    command = [
        *CROPCTL, "tile", scratch / "scene.tif", "--labels", scratch / f"{count}.geojson", "-o", output,
        "--size", TILE, "--overlap", OVERLAP, "--memory", "1GB", "--strict", "--quiet", *options,
    ]  # fmt: skip
    cost = cost_of(command)
    objects = json.loads((output / "manifest.json").read_text())["objects"]
    if objects["read"] != count or objects["written"] < count:
        raise AssertionError(f"of {count:,} footprints: {objects}")
    return cost._replace(seconds=cost.cpu)


def row(title: str, scratch: Path, counts: tuple[int, ...], rounds: int, *options: str) -> list[str]:
    runs = [[tiling_cost(scratch, count, options) for count in counts] for _ in range(rounds)]
    seconds, memory = np.min(runs, axis=0)[:, 0], np.max(runs, axis=0)[-1, 1]
    early, late = np.diff(seconds) / np.diff(counts)  # differences, or the pixels would hide a bend
    growth = verdict(f"{late / early:.2f}, at most {MOST_GROWTH}", late <= MOST_GROWTH * early)
    return [
        title,
        *map(duration, seconds),
        growth,
        verdict(f"{megabytes(memory)}, under 1 GB", memory < BUDGET),
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=20_000, help="of the scene, in pixels")
    parser.add_argument("--footprints", type=int, default=100_000, help="in the largest file")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments or [])
    side, most, rounds = options.side, options.footprints, options.rounds
    counts, rows = (most // 10, most // 2, most), []
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        save_scene(scratch / "scene.tif", side)
        for count in counts:
            save_footprints(scratch / f"{count}.geojson", count, side, in_degrees=False)
        painting = "--set", "input.masks.paint=classes"
        tiling_cost(scratch, counts[0], painting)  # fills the cache of kernels
        rows.append(row("In the scene's CRS, to GeoJSON", scratch, counts, rounds))
        rows.append(row("The same, with painted masks", scratch, counts, rounds, *painting))
        if find_spec("pyproj"):
            for count in counts:
                save_footprints(scratch / f"{count}.geojson", count, side, in_degrees=True)
            rows.append(row("In degrees, to YOLO", scratch, counts, rounds, "--labels-to", "yolo"))
        else:
            print("\nThe geo extra is not installed, so reprojection is left out")
    print_table(
        f"Processor time for footprints on a {side:,} x {side:,} RGB GeoTIFF, into tiles of {TILE}",
        ["Footprints", *(f"{n:,}" for n in counts), "Cost a footprint, late over early", "Peak memory"],
        rows,
    )


if __name__ == "__main__":
    main(sys.argv[1:])
