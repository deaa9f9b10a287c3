"""A Hann blend of a model's float32 tiles, beside a NumPy loop and the `tiler` package."""

from concurrent.futures import ThreadPoolExecutor
from math import prod

import numpy as np
from tiler import Merger, Tiler

import cropctl
from benchmarks.timing import Work, best_times, duration, megabytes, peak_bytes, print_table, verdict
from cropctl.core.system import stay_on_one_core, usable_cores
from cropctl.core.types import Array

SHAPE = (8192, 8192, 3)
TILE, OVERLAP = 512, 128  # whole strides reach the edge, so every tool has the same grid
LEAST_GAIN = 3


def hann_window() -> Array:
    curve = np.sin(np.pi * (np.arange(TILE) + 0.5) / TILE) ** 2
    return np.outer(curve, curve).astype(np.float32)[..., None]


def by_numpy(tiles: Array, origins: list[tuple[int, int]]) -> Array:
    window = hann_window()
    totals, weights = np.zeros(SHAPE, np.float32), np.zeros((*SHAPE[:2], 1), np.float32)
    for tile, (y, x) in zip(tiles, origins, strict=True):
        totals[y : y + TILE, x : x + TILE] += tile * window
        weights[y : y + TILE, x : x + TILE] += window
    totals /= weights
    return totals


def by_tiler(tiles: Array) -> Array:
    tiler = Tiler(SHAPE, tiles.shape[1:], overlap=(OVERLAP, OVERLAP, 0), channel_dimension=2)
    merger = Merger(tiler, window=hann_window().repeat(3, axis=2), save_visits=False)
    for number, tile in enumerate(tiles):
        merger.add(number, tile)
    return np.asarray(merger.merge())


def main() -> None:
    tiles, grid = cropctl.tile(np.zeros(SHAPE, np.float32), TILE, overlap=OVERLAP)
    predictions = np.asarray(tiles)
    np.random.default_rng(0).random(dtype=np.float32, out=predictions)

    def ours() -> Array:
        return cropctl.untile(predictions, grid, blend="hann")

    assert np.allclose(ours()[::7], by_numpy(predictions, grid.origins)[::7], atol=1e-5)
    with ThreadPoolExecutor(1, initializer=stay_on_one_core) as worker:
        contenders: dict[str, Work] = {
            "cropctl, one core": lambda: worker.submit(ours).result(),
            f"cropctl, {usable_cores()} cores": ours,
            "NumPy loop": lambda: by_numpy(predictions, grid.origins),
            "tiler": lambda: by_tiler(predictions),
        }
        peaks = {name: peak_bytes(work) for name, work in contenders.items()}
        times = best_times(contenders, 3, warm_up=False)
    rows = []
    for name, seconds in times.items():
        gain = seconds / times["cropctl, one core"]
        goal = "" if name.startswith("cropctl") else verdict(f"at least {LEAST_GAIN}", gain >= LEAST_GAIN)
        rows.append([name, duration(seconds), megabytes(peaks[name]), f"{gain:.1f}", goal])
    print_table(
        f"Hann blend of {len(grid)} float32 tiles of {TILE}, overlap {OVERLAP}, into "
        f"{' x '.join(map(str, SHAPE))}. Memory includes the result's {megabytes(4 * prod(SHAPE))}",
        ["Tool", "Time", "Peak memory", "Times as long", "Goal"],
        rows,
    )


if __name__ == "__main__":
    main()
