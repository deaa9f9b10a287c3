"""What it adds to the listing of a download to recognise its layout.

Recognising includes making the listings of the images and the masks from that of the whole download.
"""

import argparse
import io
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from PIL import Image

from benchmarks.timing import best_times, duration, print_table, verdict
from cropctl.config.raw import RawConfig
from cropctl.core.progress import advance_silently
from cropctl.sources.inputs import folders_read
from cropctl.sources.layouts.recognition import recognise_layout
from cropctl.storage.listing import list_location

MOST_ADDED = 0.1
MOST_LINKS = 50_000  # to one file, which some disks limit

Files = Iterator[tuple[str, bytes]]


def _png() -> bytes:
    Image.new("L", (8, 8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


PNG = _png()


def plain(count: int) -> Files:
    yield "README.txt", b"Photos"
    for number in range(count):
        yield f"IMG_{number:07}.jpg", PNG


def classes(count: int) -> Files:
    for number in range(count):
        split = "val" if number % 10_000 < 1000 else "train"
        yield f"{split}/n{number % 500:08}/n{number % 500:08}_{number}.jpg", PNG


def masks(count: int) -> Files:
    for number in range(count // 2):
        split = "val" if number % 10 == 0 else "train"
        yield f"{split}/images/{number:07}.jpg", PNG
        yield f"{split}/masks/{number:07}.png", PNG


def named_masks(count: int) -> Files:
    for number in range(count // 2):
        yield f"train/{number:07}_sat.jpg", PNG
        yield f"train/{number:07}_mask.png", PNG


def yolo(count: int) -> Files:
    yield "data.yaml", b"train: images/train\nval: images/val\nnames: [car]\n"
    for number in range(count // 2):
        split = "val" if number % 10 == 0 else "train"
        yield f"images/{split}/{number:07}.jpg", PNG
        yield f"labels/{split}/{number:07}.txt", b"0 0.5 0.5 0.2 0.2\n"


def table(count: int) -> Files:
    rows = "".join(f"a{number:07},{number % 7}\n" for number in range(count))
    yield "train.csv", f"id,label\n{rows}".encode()
    for number in range(count):
        yield f"train/a{number:07}.jpg", PNG


def captions(count: int) -> Files:
    for number in range(count // 2):
        yield f"{number // 10_000:05}/{number:09}.jpg", PNG
        yield f"{number // 10_000:05}/{number:09}.txt", b"a photo"


LAYOUTS: dict[str, Callable[[int], Files]] = {
    "Plain photos": plain,
    "500 classes in two splits": classes,
    "Images and masks": masks,
    "Masks among the images": named_masks,
    "YOLO": yolo,
    "A CSV file of classes": table,
    "Captions": captions,
}


def write(folder: Path, files: Files) -> None:
    """Files of equal content are hard links, which are far quicker to make."""
    originals: dict[bytes, Path] = {}
    folders = set()
    for number, (name, data) in enumerate(files):
        path = folder / name
        if path.parent not in folders:
            path.parent.mkdir(parents=True, exist_ok=True)
            folders.add(path.parent)
        if number % MOST_LINKS == 0:
            originals.clear()
        if data in originals:
            os.link(originals[data], path)
        else:
            path.write_bytes(data)
            originals[data] = path


def measure(folder: Path, rounds: int) -> dict[str, float]:
    config = RawConfig({"input": str(folder), "output": os.devnull}).located()
    listing = list_location(config.input.images, None, advance_silently)

    def recognise() -> None:
        layout = recognise_layout(config, listing, (), may_stop=True)
        for location in folders_read(layout.config).values():
            assert location == config.input.images or listing.part(location, None)

    def list_again() -> None:
        list_location(config.input.images, None, advance_silently)

    return best_times({"listing": list_again, "recognising": recognise}, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=200_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    rows = []
    for name, files in LAYOUTS.items():
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder), files(options.files))
            times = measure(Path(folder), options.rounds)
        added = times["recognising"] / times["listing"]
        goal = verdict(f"under {MOST_ADDED:.0%}", added < MOST_ADDED)
        rows.append([name, duration(times["listing"]), duration(times["recognising"]), f"{added:.1%}", goal])
    print_table(
        f"A download of {options.files:,} files", ["Layout", "Listing", "Recognising", "Adds", "Goal"], rows
    )


if __name__ == "__main__":
    main()
