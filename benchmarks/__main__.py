"""`python -m benchmarks [NAME]...` runs each benchmark in a process of its own."""

import subprocess
import sys

NAMES = (
    "operators",
    "blending",
    "jobs",
    "photo_sets",
    "labels",
    "detections",
    "footprints",
    "gigapixel",
    "slides",
    "inference",
    "loading",
    "scale",
    "cluster",
)

if __name__ == "__main__":
    statuses = [
        subprocess.call([sys.executable, "-m", f"benchmarks.{name}"]) for name in sys.argv[1:] or NAMES
    ]
    sys.exit(any(statuses))
