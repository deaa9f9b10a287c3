"""Time, memory and serial work as the number of small images grows, and a run with nothing to do."""

import argparse
import io
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.commands import CROPCTL, cost_of, median_costs
from benchmarks.timing import duration, megabytes, print_table, verdict

PIPELINE = "steps: [central_crop: {size: 28}]\noutput: {encode: jpeg}"
MOST_SERIAL, MOST_GROWTH = (
    25e-6,
    1.1,
)  # seconds an input, and how much more an input may cost in the largest set


def small_images(folder: Path, count: int) -> Path:
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)).save(file, "JPEG")
    for number in range(count):
        (parent := folder / f"{number // 1000:03}").mkdir(parents=True, exist_ok=True)
        (parent / f"{number:06}.jpg").write_bytes(file.getvalue())
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[20_000, 200_000])
    parser.add_argument("--format", default="webdataset")
    parser.add_argument("--rounds", type=int, default=3)
    options, rows, costs = parser.parse_args(), [], []
    with tempfile.TemporaryDirectory() as scratch:
        (pipeline := Path(scratch, "pipeline.yaml")).write_text(PIPELINE)
        for count in options.counts:
            source, output = small_images(Path(scratch, str(count)), count), Path(scratch, f"out-{count}")
            run = [*CROPCTL, "run", pipeline, "--input", source, "--output", output, "--quiet"]
            run += "--set", f"output.format={options.format}"
            if not costs:
                cost_of(run)  # fills the cache of kernels
            commands = {
                "fresh": (run, output),
                "idle": (run, None),
                "find": (["find", source, "-printf", "%s %T@\n"], None),
            }
            fresh, idle, find = median_costs(commands, options.rounds).values()
            costs.append(fresh)
            each = (f"{seconds / count * 1e6:.1f} µs" for seconds in (fresh.own_cpu, find.seconds))
            rows.append(
                [
                    f"{count:,}",
                    duration(fresh.seconds),
                    megabytes(fresh.memory),
                    *each,
                    duration(idle.seconds),
                ]
            )
    header = ["images", "time", "peak memory", "serial, an image", "floor: `find`", "nothing to do"]
    print_table(
        f"32-pixel JPEGs, cropped, as {options.format}; serial is the first process's CPU time", header, rows
    )
    times, growth = options.counts[-1] / options.counts[0], costs[-1].seconds / costs[0].seconds
    print(
        verdict(
            f"\n{times:g} times the images take {growth:.1f} times as long", growth <= MOST_GROWTH * times
        )
    )
    print(verdict("25 µs of serial work an image", costs[-1].own_cpu <= MOST_SERIAL * options.counts[-1]))
    print(verdict("under 600 MB", costs[-1].memory < 600e6))


if __name__ == "__main__":
    main()
