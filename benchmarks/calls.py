"""Counts the Python calls that one plain JPEG takes through crop, resize and WebDataset.

Python between the codecs holds the GIL, and it is where a feature that is not in use would cost time.
Every call of a whole run counts, in libraries too. A file of cropctl's counts if it averages a call a photo.
"""

import argparse
import sys
import tempfile
import threading
from collections import Counter
from pathlib import Path
from types import CodeType, FrameType

import cropctl
from benchmarks.commands import corpus, repeated
from benchmarks.timing import print_table, verdict

PHOTOS = 500
MOST_CALLS = 200
MOST_FILES = 30
PACKAGE = Path(cropctl.__file__).parent


def run_job(photos: Path, output: Path) -> None:
    pipeline = {
        "input": str(photos),
        "steps": [{"central_crop": {"fraction": 0.875}}, {"resize": {"size": 224}}],
        "output": {"path": str(output), "format": "webdataset", "encode": "jpeg"},
    }
    cropctl.run(pipeline, workers=1)


def count_calls(photos: Path, output: Path) -> Counter[CodeType]:
    calls = Counter[CodeType]()

    def on_event(frame: FrameType, event: str, _: object) -> None:
        if event == "call":
            calls[frame.f_code] += 1

    threading.setprofile(on_event)
    sys.setprofile(on_event)
    try:
        run_job(photos, output)
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    return calls


def file_of(code: CodeType) -> str:
    """Returns the path within cropctl, or an empty string for other code."""
    path = Path(code.co_filename)
    return path.relative_to(PACKAGE).as_posix() if path.is_relative_to(PACKAGE) else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--functions", action="store_true", help="also list the functions that are called")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # The first run imports modules and loads kernels.
        run_job(repeated(corpus() / "coco/images", 100, folder / "first"), folder / "first_output")
        calls = count_calls(repeated(corpus() / "coco/images", PHOTOS, folder / "photos"), folder / "output")

    by_file = Counter[str]()
    for code, count in calls.items():
        by_file[file_of(code)] += count
    if options.functions:
        rows = []
        for code, count in sorted(
            calls.items(), key=lambda item: (-by_file[file_of(item[0])], file_of(item[0]))
        ):
            if count >= PHOTOS / 10:
                rows.append([file_of(code) or Path(code.co_filename).name, code.co_qualname, count / PHOTOS])
        print_table("Functions", ["file", "function", "calls a photo"], rows)

    per_photo = calls.total() / PHOTOS
    files = sum(1 for name, count in by_file.items() if name and count >= PHOTOS)
    print_table(
        f"A plain JPEG, over {PHOTOS} photos",
        ["", "count", "goal"],
        [
            ["Python calls a photo", f"{per_photo:.0f}", verdict(f"{MOST_CALLS}", per_photo <= MOST_CALLS)],
            ["Files of cropctl", files, verdict(f"{MOST_FILES}", files <= MOST_FILES)],
        ],
    )


if __name__ == "__main__":
    main()
