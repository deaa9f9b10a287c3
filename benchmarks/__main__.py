"""`python -m benchmarks [--quick] [NAME]...` runs each benchmark in a process of its own."""

import subprocess
import sys

NAMES = (
    "operators",
    "blending",
    "calls",
    "jobs",
    "photo_sets",
    "labels",
    "detections",
    "growth",
    "footprints",
    "gigapixel",
    "bands",
    "slides",
    "volumes",
    "inference",
    "loading",
    "overheads",
    "recognising",
    "scale",
    "bucket",
    "cluster",
)
# The rows that have a goal against a peer or a floor, on a tenth of the data or less
QUICK = {
    "calls": [],
    "jobs": ["--share=0.1"],
    "labels": ["--objects=0", "--copies=2"],
    "overheads": ["--share=0.25"],
    "scale": ["5000", "50000"],
}

if __name__ == "__main__":
    options = QUICK if "--quick" in sys.argv else {}
    names = [name for name in sys.argv[1:] if name != "--quick"] or options or NAMES
    commands = ([sys.executable, "-m", f"benchmarks.{name}", *options.get(name, ())] for name in names)
    sys.exit(max(map(subprocess.call, commands), key=abs))
