"""Each operator beside a plain copy and the fastest of NumPy, OpenCV, einops and Pillow.

Moves are timed as a lone caller gets them, on all cores, and on one, as in a job's workers. Resizes and
peers run on one.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import cv2
import einops
import numpy as np
from PIL import Image

import cropctl
from benchmarks.timing import Work, best_times, duration, print_table, verdict
from cropctl.core.system import stay_on_one_core, usable_cores
from cropctl.core.types import Array
from cropctl.geometry.filters import Filter

SIDE = 4096


class Move(NamedTuple):
    name: str
    ours: Work
    peers: dict[str, Work]  # NumPy's result is the reference
    most_copies: float | None = None


def noise(height: int, width: int) -> Array:
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def moves() -> Iterator[Move]:
    image, half = noise(SIDE, SIDE), SIDE // 2
    inner, sides = image[256:-256, 256:-256], [[64, 64], [64, 64], [0, 0]]
    yield Move("central_crop 0.875", lambda: cropctl.central_crop(image, 0.875), {"NumPy": inner.copy}, 1.3)
    yield Move(
        "pad, reflect",
        lambda: cropctl.pad(image, sides, "reflect"),
        {
            "NumPy": lambda: np.pad(image, sides, "reflect"),
            "OpenCV": lambda: cv2.copyMakeBorder(image, 64, 64, 64, 64, cv2.BORDER_REFLECT_101),
        },
        1.3,
    )
    yield Move(
        "box_crop, flipped",
        lambda: cropctl.box_crop(image, [[15 / 16, 15 / 16, 1 / 16, 1 / 16]])[0],
        {"NumPy": inner[::-1, ::-1].copy, "OpenCV": lambda: cv2.flip(inner, -1)},
        2,
    )
    yield Move(
        "space_to_batch 2",
        lambda: cropctl.space_to_batch(image[None], 2),
        {
            "NumPy": lambda: np.stack([image[i::2, j::2] for i in (0, 1) for j in (0, 1)]),
            "einops": lambda: einops.rearrange(image, "(h i) (w j) c -> (i j) h w c", i=2, j=2),
        },
        2,
    )
    phases = image.reshape(4, half, half, 3)
    yield Move(
        "batch_to_space 2",
        lambda: cropctl.batch_to_space(phases, 2)[0],
        {
            "NumPy": lambda: (
                phases.reshape(2, 2, half, half, 3).transpose(2, 0, 3, 1, 4).reshape(image.shape)
            ),
            "einops": lambda: einops.rearrange(phases, "(i j) h w c -> (h i) (w j) c", i=2),
        },
        2,
    )
    origins = range(0, SIDE - 511, 448)
    yield Move(
        "tile 512, overlap 64",
        lambda: cropctl.tile(image, 512, overlap=64)[0],
        {"NumPy": lambda: np.stack([image[y : y + 512, x : x + 512] for y in origins for x in origins])},
    )
    rotate = cropctl.Pipeline([{"rotate": {"degrees": 90}}])
    yield Move(
        "rotate 90",
        lambda: rotate.apply(image)[0],
        {"NumPy": np.rot90(image).copy, "OpenCV": lambda: cv2.rotate(image, cv2.ROTATE_90_COUNTERCLOCKWISE)},
    )


def move_row(move: Move, worker: ThreadPoolExecutor) -> list[str]:
    expected = np.asarray(move.peers["NumPy"]())
    assert np.array_equal(np.asarray(move.ours()), expected), move.name
    times = worker.submit(best_times, {"cropctl": move.ours, "copy": expected.copy}, 30).result()
    as_called = best_times({"cropctl": move.ours, "copy": expected.copy}, 30)
    peer, seconds = min(best_times(move.peers, 5).items(), key=lambda entry: entry[1])
    on_one_core, copies = (own["cropctl"] / own["copy"] for own in (times, as_called))
    goal = verdict(f"at most {move.most_copies}", copies <= move.most_copies) if move.most_copies else ""
    durations = map(duration, as_called.values())
    return [move.name, *durations, f"{peer} {duration(seconds)}", f"{copies:.2f}", goal, f"{on_one_core:.2f}"]


def resize_row(image: Array, size: int, filter: Filter, least_gain: float | None) -> list[str]:
    ours = partial(cropctl.resize, image, size, filter=filter)
    pillow = partial(Image.fromarray(image).resize, (size, size), Image.Resampling[filter.upper()])
    opencv = partial(cv2.resize, image, (size, size), interpolation=cv2.INTER_AREA)
    times = best_times({"cropctl": ours, "Pillow": pillow, "OpenCV": opencv}, max(10, 10**8 // image.size))
    gain = times["Pillow"] / times["cropctl"]
    goal = verdict(f"at least {least_gain}", gain >= least_gain) if least_gain else ""
    name = f"{image.shape[1]}x{image.shape[0]} to {size}, {filter}"
    return [name, *map(duration, times.values()), f"{gain:.1f}", goal]


def main() -> None:
    cv2.setNumThreads(1)
    with ThreadPoolExecutor(1, initializer=stay_on_one_core) as worker:
        print_table(
            f"Pixel moves on {SIDE} x {SIDE} RGB, beside a plain copy of the result",
            [
                "Operator",
                f"On {usable_cores()} cores",
                "Copy",
                "Fastest peer",
                "Copies",
                "Goal",
                "On one core",
            ],
            [move_row(move, worker) for move in moves()],
        )
        resizes: list[tuple[Array, int, Filter, float | None]] = [
            (noise(375, 500), 224, "bilinear", 2),
            (noise(3000, 4000), 224, "bilinear", 2),
            (noise(3000, 4000), 512, "lanczos", None),
            (noise(256, 256), 1024, "bicubic", None),
        ]
        print_table(
            "Antialiased resizing of RGB. OpenCV's only such filter is INTER_AREA, which does less work",
            ["Resize", "cropctl", "Pillow", "OpenCV area", "Times Pillow's speed", "Goal"],
            [worker.submit(resize_row, *resize).result() for resize in resizes],
        )


if __name__ == "__main__":
    main()
