"""Sliding-window inference by `tile`, `call` and `untile`: on a large TIFF, and on an array beside MONAI."""

import json
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

import cropctl
from benchmarks.commands import CROPCTL, cost_of
from benchmarks.gigapixel import MOST_MEMORY, Scene
from benchmarks.timing import best_times, duration, megabytes, print_table, verdict

TIFF_SIDE, ARRAY_SIDE, TILE, BATCH, ROUNDS, LEAST_RATIO = 20_000, 8192, 512, 8, 5, 1.2
MODEL = """
import numpy as np

def predict(batch):
    scores = np.zeros((*batch.shape[:3], 5), np.float32)
    scores[..., 1:4] = batch
    return scores
"""


def on_a_tiff(folder: Path) -> list[str]:
    call = {"function": "model.py:predict", "channels": 5, "dtype": "float32", "batch": BATCH}
    steps = [{"tile": {"size": TILE, "overlap": 64}}, {"call": call}, {"untile": {"argmax": True}}]
    (folder / "model.py").write_text(MODEL)
    (folder / "p.yaml").write_text(json.dumps({"input": "scene.tif", "steps": steps, "output": "out"}))
    scene = Scene()
    for side in 2 * TILE, TIFF_SIDE:  # the first compiles the kernels
        scene.save(folder / "scene.tif", side)
        cost = cost_of([*CROPCTL, "run", folder / "p.yaml", "--quiet"])
    result = tifffile.imread(folder / "out/images/scene.tif")
    for at in range(0, TIFF_SIDE - 1000, 1000):
        if not np.array_equal(result[at:, at:][:1000, :1000], scene.window(at, at, 1000, 1000).argmax(2) + 1):
            raise AssertionError(f"the map is wrong at {at}")
    return [duration(cost.seconds), megabytes(cost.memory), verdict("under 1 GB", cost.memory < MOST_MEMORY)]


# PyTorch functions, which both tools call. Each uses a tile's first pixel, so that overlapping tiles differ.
FUNCTIONS = {
    "less its first pixel": lambda batch: batch - batch[..., :1, :1],
    "times its first value": lambda batch: batch * batch[:, :1, :1, :1],
}


def on_arrays(function: Any, batch: Any) -> Any:
    """Calls a PyTorch function on cropctl's batch, as docs/models.md shows."""
    import torch

    return function(torch.from_numpy(batch).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).numpy()


def beside_monai() -> Iterator[list[str]]:
    import torch
    from monai.inferers import sliding_window_inference

    image = np.random.default_rng(0).random((ARRAY_SIDE, ARRAY_SIDE, 3), np.float32)
    tensor = torch.from_numpy(image).permute(2, 0, 1)[None].contiguous()
    curve = torch.exp(-32 * ((torch.arange(TILE) + 0.5) / TILE - 0.5) ** 2)  # MONAI's own has a floor
    blends = {"mean": None, "gaussian": torch.outer(curve, curve)}
    for (name, function), (blend, weights) in product(FUNCTIONS.items(), blends.items()):
        call = {"function": partial(on_arrays, function), "batch": BATCH}
        steps = [{"tile": {"size": TILE, "overlap": "25%"}}, {"call": call}, {"untile": {"blend": blend}}]
        ours = partial(cropctl.Pipeline(steps).apply, image)
        arguments = tensor, TILE, BATCH, function, 0.25
        theirs = partial(sliding_window_inference, *arguments, roi_weight_map=weights)
        gap = np.abs(ours()[0][::7, ::7] - theirs()[0, :, ::7, ::7].permute(1, 2, 0).numpy())
        if gap.max() > 1e-4:
            raise AssertionError(f"with {blend}, the results are {gap.max()} apart")
        own, peer = best_times({"ours": ours, "theirs": theirs}, ROUNDS, warm_up=False).values()
        goal = verdict(f"{peer / own:.2f} times as fast, to reach {LEAST_RATIO}", peer / own >= LEAST_RATIO)
        yield [name, blend, duration(own), duration(peer), goal]


if __name__ == "__main__":
    if "array" not in sys.argv:
        with tempfile.TemporaryDirectory() as name:
            title = f"A {TIFF_SIDE:,} x {TIFF_SIDE:,} RGB TIFF, through five float32 scores, to a map"
            print_table(title, ["Time", "Peak memory", "Goal"], [on_a_tiff(Path(name))])
    title = f"A {ARRAY_SIDE} x {ARRAY_SIDE} x 3 float32 array, in tiles of {TILE} that overlap by 25%"
    print_table(title, ["A tile becomes itself", "Blend", "cropctl", "MONAI", "Goal"], list(beside_monai()))
