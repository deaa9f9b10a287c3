"""`Dataset` in a DataLoader beside torchvision's `ImageFolder`, and the opening of a million samples."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

import cropctl
from benchmarks.commands import CROPCTL, corpus, repeated
from benchmarks.timing import duration, print_table, verdict

PHOTOS, BATCH, WORKERS, ROUNDS, MOST_SECONDS = 10_000, 64, 2, 3, 10


def collate(samples: Sequence[cropctl.Sample]) -> tuple[torch.Tensor, torch.Tensor]:
    images, classes = np.stack([own.image for own in samples]), [own.class_id for own in samples]
    return torch.from_numpy(images), torch.tensor(classes)


def collate_pairs(pairs: Sequence[tuple[Any, int]]) -> tuple[torch.Tensor, torch.Tensor]:
    images, classes = zip(*pairs, strict=True)
    return torch.from_numpy(np.stack(images)), torch.tensor(classes)


def epoch(dataset: Any, collate: Any, method: str) -> tuple[float, int]:
    """Returns its time, with the start of the workers, and a sum of some of its pixels."""
    started = time.perf_counter()
    loader = DataLoader(
        dataset, BATCH, shuffle=True, num_workers=WORKERS, collate_fn=collate, multiprocessing_context=method
    )
    total = sum(int(images[:, 100].sum()) for images, _ in loader)
    return time.perf_counter() - started, total


def cropctl_run(*arguments: object) -> None:
    subprocess.run([*CROPCTL, *map(str, arguments), "--quiet"], check=True)


def beside_image_folder(folder: Path) -> Iterator[list[str]]:
    from torchvision.datasets import ImageFolder

    repeated(corpus() / "coco/images", PHOTOS, folder / "in/photos")
    steps = "--step", "resize: {size: 224}", "--step", "convert: {color: rgb}"
    cropctl_run(
        "apply", folder / "in", "-o", folder / "out", *steps, "--classes", "folders", "--encode", "jpeg"
    )
    ours, theirs = cropctl.Dataset(folder / "out"), ImageFolder(folder / "out/images", np.asarray)
    for method in "fork", "spawn":
        turns = [(epoch(ours, collate, method), epoch(theirs, collate_pairs, method)) for _ in range(ROUNDS)]
        if len({total for turn in turns for _, total in turn}) > 1:
            raise AssertionError("the two gave other pixels")
        own, peer = (statistics.median(seconds for seconds, _ in side) for side in zip(*turns, strict=True))
        yield [method, duration(own), duration(peer), verdict(f"{peer / own:.2f} times as fast", own <= peer)]


def opening_a_million(folder: Path) -> list[str]:
    (folder / "dots").mkdir()
    for number in range(100):
        np.save(folder / f"dots/{number}.npy", np.zeros((100, 100), np.uint8))
    cropctl_run("tile", folder / "dots", "-o", folder / "million", "--size", 1, "--format", "npy")
    started = time.perf_counter()
    dataset = cropctl.Dataset(folder / "million")
    dataset[-1]
    seconds = time.perf_counter() - started
    return [
        f"{len(dataset):,}",
        duration(seconds),
        verdict(f"under {MOST_SECONDS} s", seconds < MOST_SECONDS),
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        title = f"A shuffled epoch of {PHOTOS:,} JPEG files of 224 x 224, with {WORKERS} workers"
        print_table(
            title, ["Workers", "Dataset", "ImageFolder", "Goal"], list(beside_image_folder(Path(name)))
        )
        print_table("Opening an output", ["Samples", "Time", "Goal"], [opening_a_million(Path(name))])
