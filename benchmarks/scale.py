"""Time and memory from 20,000 to 200,000 small images, and a run with nothing to do."""

import io
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.commands import CROPCTL, median_costs
from benchmarks.timing import duration, megabytes, print_table, verdict

COUNTS = (20_000, 200_000)


def small_images(folder: Path, count: int) -> Path:
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)).save(file, "JPEG")
    for number in range(count):
        (parent := folder / f"{number // 1000:03}").mkdir(parents=True, exist_ok=True)
        (parent / f"{number:06}.jpg").write_bytes(file.getvalue())
    return folder


def main() -> None:
    rows, goals = [], []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (pipeline := folder / "pipeline.yaml").write_text(
            "steps: [central_crop: {size: 28}]\noutput: {encode: jpeg}"
        )
        images = {count: small_images(folder / f"{count}", count) for count in (1, *COUNTS)}
        for format in ("webdataset", "files"):
            runs = {}
            for count, source in images.items():
                output = folder / f"{format}-{count}"
                command = [
                    "run",
                    pipeline,
                    "--input",
                    source,
                    "--output",
                    output,
                    "--set",
                    f"output.format={format}",
                ]
                runs[f"{count}"] = [*CROPCTL, *command, "--quiet"], output
            fresh = median_costs(runs, rounds=1)
            finds = {f"find {n}": (["find", images[n], "-printf", "%s %T@\n"], None) for n in COUNTS}
            again = median_costs(
                {name: (command, None) for name, (command, _) in runs.items()} | finds, rounds=5
            )
            for count in COUNTS:
                cost, find = fresh[f"{count}"], again[f"find {count}"].seconds
                idle = again[f"{count}"].seconds - again["1"].seconds
                each = f"{cost.seconds / count * 1e6:.0f} µs"
                times = duration(idle), duration(find), f"{idle / find:.1f}"
                rows.append(
                    [format, f"{count:,}", duration(cost.seconds), each, megabytes(cost.memory), *times]
                )
            growth = cost.seconds / fresh[f"{COUNTS[0]}"].seconds
            goals += [
                verdict(
                    f"{format}: ten times the images take {growth:.1f} times as long, at most 12",
                    growth <= 12,
                ),
                verdict(f"{format}: under 600 MB", cost.memory < 600e6),
                verdict(f"{format}: nothing to do in 5 times `find`", idle <= 5 * find),
            ]
    header = ["format", "images", "time", "an image", "peak memory", "nothing to do", "`find`", "ratio"]
    print_table(
        "32-pixel JPEGs, cropped; a run with nothing to do is shown without its start-up", header, rows
    )
    print("", *goals, sep="\n")


if __name__ == "__main__":
    main()
