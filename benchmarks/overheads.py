"""Jobs whose time is not the codecs': a shuffle, very many tiles of one image, and one small image."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.commands import CROPCTL, corpus, cost_of, median_costs, repeated
from benchmarks.timing import duration, megabytes, print_table, verdict

SIDE, TILE = 5072, 16  # 100,489 tiles of a 26 MB image
DECODING = """
import pathlib, sys, imagecodecs
for path in pathlib.Path(sys.argv[1]).iterdir():
    imagecodecs.png_decode(path.read_bytes())
"""

Row = list[str]


def shuffle(folder: Path, share: float) -> Row:
    source, output = repeated(corpus() / "large", round(48 * share), folder / "large"), folder / "out"
    options = "--size=512", "--overlap=64", "--format=webdataset", "--shard-size=50", "--quiet"
    tiling = [*CROPCTL, "tile", source, "-o", output, *options]
    cost_of(tiling)
    ours, floor = median_costs({"ours": ([*tiling, "--shuffle"], output), "floor": (tiling, output)}).values()
    goal = verdict("1.3 times the floor", ours.cpu <= 1.3 * floor.cpu)
    return _row("--shuffle in shards of 50: CPU", ours.cpu, ours.memory, "unshuffled", floor.cpu, goal)


def many_tiles(folder: Path, share: float) -> Row:
    side, tiles, output = round(SIDE * share**0.5 / TILE) * TILE, folder / "tiles", folder / "joined"
    with Image.open(max((corpus() / "large").glob("*.jpg"), key=lambda path: path.stat().st_size)) as photo:
        np.save(folder / "image.npy", image := np.asarray(photo.convert("L").resize((side, side))))
    cost_of([*CROPCTL, "tile", folder / "image.npy", "-o", tiles, "--size", TILE, "--encode=png", "--quiet"])
    commands = {
        "ours": ([*CROPCTL, "untile", tiles, "-o", output, "--memory=300M", "--quiet"], output),
        "floor": ([sys.executable, "-c", DECODING, tiles / "images"], None),
    }
    ours, floor = median_costs(commands).values()
    if not np.array_equal(Image.open(output / "images/image.png"), image):
        raise AssertionError("untile gave other pixels")
    goals = f"{verdict('10 s', ours.seconds <= 10)}; {verdict('500 MB', ours.memory <= 500e6)}"
    title = f"untile of {(side // TILE) ** 2:,} tiles"
    return _row(title, ours.seconds, ours.memory, "decoding them", floor.seconds, goals if share == 1 else "")


def one_image(folder: Path, _: float) -> Row:
    source, output = repeated(corpus() / "coco/images", 1, folder / "one"), folder / "small"
    command = [*CROPCTL, "apply", source, "-o", output, "--step", "resize: {size: 224}", "--quiet"]
    cost_of(command)
    imports = [sys.executable, "-c", "import numba, pydantic.main, os; os._exit(0)"]
    ours, floor = median_costs({"ours": (command, output), "floor": (imports, None)}, rounds=11).values()
    goal = verdict("0.6 s", ours.seconds <= 0.6)
    return _row(
        "One small image", ours.seconds, ours.memory, "importing Numba and pydantic", floor.seconds, goal
    )


def _row(title: str, seconds: float, memory: int, floor_is: str, floor: float, goal: str) -> Row:
    return [
        title,
        duration(seconds),
        megabytes(memory),
        f"{duration(floor)}, {floor_is}",
        f"{seconds / floor:.2f}",
        goal,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1, help="of the usual number of photos and tiles")
    share = parser.parse_args().share
    with tempfile.TemporaryDirectory() as scratch:
        rows = [measure(Path(scratch), share) for measure in (shuffle, many_tiles, one_image)]
    print_table("Overheads", ["", "time", "peak memory", "floor", "over the floor", "goal"], rows)


if __name__ == "__main__":
    main()
