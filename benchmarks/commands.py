"""Times whole processes, start-up included."""

import os
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

CROPCTL = [sys.executable, "-m", "cropctl"]
ROOT = Path(__file__).parents[1]

Command = Sequence[object]


class Cost(NamedTuple):
    seconds: float
    memory: int  # at its peak, with shared pages counted once among the processes
    cpu: float  # seconds, of all its processes
    own_cpu: float  # of the first alone


def cost_of(command: Command) -> Cost:
    done, peaks = threading.Event(), [0]

    def watch(parent: psutil.Process) -> None:
        while not done.wait(0.25):
            with suppress(psutil.Error):
                if children := parent.children(recursive=True):
                    peaks.append(sum(p.memory_full_info().pss for p in (parent, *children)))
                else:  # the kernel's own high-water mark misses nothing between samples
                    peaks.append(_high_water_mark(parent.pid))

    started = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), cwd=ROOT, stdout=subprocess.DEVNULL) as process:
        threading.Thread(target=watch, args=(parent := psutil.Process(process.pid),)).start()
        try:
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # its times can still be read
            seconds, used = time.perf_counter() - started, parent.cpu_times()
        finally:
            done.set()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Cost(seconds, max(peaks), sum(used[:4]), used.user + used.system)


def _high_water_mark(pid: int) -> int:
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) << 10
    return 0


def median_costs(commands: Mapping[str, tuple[Command, Path | None]], rounds: int = 3) -> dict[str, Cost]:
    """Each command comes with its output, which is deleted before it runs. They take turns."""
    costs: dict[str, list[Cost]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, (command, output) in commands.items():
            if output:
                shutil.rmtree(output, ignore_errors=True)
            os.sync()  # so that none pays for what another left in the page cache
            costs[name].append(cost_of(command))
    return {
        name: Cost(*map(statistics.median, zip(*own, strict=True)))._replace(
            memory=max(c.memory for c in own)
        )
        for name, own in costs.items()
    }


def corpus() -> Path:
    if "CROPCTL_CORPUS" not in os.environ:
        sys.exit("this benchmark needs photos: set CROPCTL_CORPUS, as docs/performance.md says")
    return Path(os.environ["CROPCTL_CORPUS"]).resolve() / "data"


def repeated(source: Path, count: int, folder: Path) -> Path:
    """A folder of `count` links to the source's files, in turn."""
    files = sorted(path for path in source.rglob("*") if path.is_file())
    folder.mkdir(parents=True)
    for number in range(count):
        file = files[number % len(files)]
        (folder / f"{number:06}{file.suffix.lower()}").symlink_to(file)
    return folder
