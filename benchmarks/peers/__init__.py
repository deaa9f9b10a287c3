"""The benchmarks' jobs as an expert would script them: `python -m benchmarks.peers.NAME JOB INPUT OUTPUT`.

One forked process a core, each with one thread and a tar of its own, so that no pixel crosses between them.
"""

import io
import multiprocessing
import os
import sys
import tarfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

QUALITY, FRACTION, SIDE, TILE, OVERLAP, LONGER = 90, 0.875, 224, 512, 64, 512

Members = Iterable[tuple[str, Any]]


def central_window(length: int) -> slice:
    start = int((length - length * FRACTION) / 2)
    return slice(start, length - start)


def origins(length: int) -> list[int]:
    return [*range(0, length - TILE, TILE - OVERLAP), length - TILE]


def on_all_cores(work: Callable[[int, Callable[[int], int]], None]) -> None:
    """`work` gets its number, and a function that claims so many items and gives the first."""
    context = multiprocessing.get_context("fork")
    counter = context.Value("q", 0)

    def claim(count: int) -> int:
        with counter.get_lock():
            counter.value += count
            return counter.value - count

    processes = [context.Process(target=work, args=(n, claim)) for n in range(len(os.sched_getaffinity(0)))]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.exit(any(process.exitcode for process in processes))


def into_tars(jobs: dict[str, Callable[[Path], Members]]) -> None:
    job, source, output = jobs[sys.argv[1]], Path(sys.argv[2]), Path(sys.argv[3])
    names = sorted(os.listdir(source))
    at_once = max(len(names) // 1000, 1)
    output.mkdir()

    def work(number: int, claim: Callable[[int], int]) -> None:
        with tarfile.open(output / f"{number}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
            while (first := claim(at_once)) < len(names):
                for name in names[first : first + at_once]:
                    for member, data in job(source / name):
                        header = tarfile.TarInfo(member)
                        header.size = len(data)
                        tar.addfile(header, io.BytesIO(data))

    on_all_cores(work)
