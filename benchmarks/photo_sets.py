"""Photo sets: repacking a download beside `tar | sha256sum`, and finding duplicates."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from benchmarks.commands import CROPCTL, corpus, median_costs, repeated
from benchmarks.timing import duration, megabytes, print_table, verdict
from cropctl.sources.fingerprints import SIDE, THUMBNAIL_BYTES
from cropctl.sources.near_copies import group_thumbnails

LEAST_SPEED, LEAST_FOUND, LEAST_EDITS_FOUND, MOST_SECONDS = 0.5, 0.98, 0.9, 60
METHODS = {"stored": zipfile.ZIP_STORED, "deflated": zipfile.ZIP_DEFLATED}
COPIES = {
    "half size": lambda photo, path: photo.resize((photo.width // 2, photo.height // 2)).save(f"{path}.jpg"),
    "JPEG quality 40": lambda photo, path: photo.save(f"{path}.jpg", quality=40),
    "PNG": lambda photo, path: photo.save(f"{path}.png", compress_level=1),
}


def with_text(
    photo: Image.Image, text: str, height: float, at: tuple[float, float], opacity: float
) -> Image.Image:
    """White text with a dark outline. Its height and its centre are shares of the photo."""
    layer = Image.new("RGBA", photo.size)
    alpha = round(255 * opacity)
    ImageDraw.Draw(layer).text(
        (at[0] * photo.width, at[1] * photo.height),
        text,
        (255, 255, 255, alpha),
        anchor="mm",
        font_size=height * min(photo.size),
        stroke_width=1,
        stroke_fill=(0, 0, 0, alpha),
    )
    return Image.alpha_composite(photo.convert("RGBA"), layer).convert("RGB")


def with_logo(photo: Image.Image) -> Image.Image:
    marked = photo.copy()
    marked.paste(
        "white", (*(round(side * 0.78) for side in photo.size), *(round(side * 0.96) for side in photo.size))
    )
    return marked


def cropped(photo: Image.Image, left: float, top: float, right: float, bottom: float) -> Image.Image:
    width, height = photo.size
    return photo.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


EDITS = {
    "a line of text in a corner": lambda photo: with_text(photo, "example.com", 0.07, (0.72, 0.92), 1),
    "half-clear text in the middle": lambda photo: with_text(photo, "SAMPLE", 0.18, (0.5, 0.5), 0.5),
    "a white logo on 3% of it": with_logo,
    "brightened by 5%": lambda photo: ImageEnhance.Brightness(photo).enhance(1.05),
    "cropped by 1% all round": lambda photo: cropped(photo, 0.01, 0.01, 0.01, 0.01),
    "cropped by 1% on two sides": lambda photo: cropped(photo, 0.01, 0.01, 0, 0),
    "mirrored": ImageOps.mirror,
}


def repacking(scratch: Path, count: int, rounds: int) -> None:
    photos = sorted(repeated(corpus() / "coco/images", count, scratch / "photos").rglob("*.jpg"))
    table = "file_name,label\n" + "".join(f"{path.name},class {n % 10}\n" for n, path in enumerate(photos))
    baseline = f"tar --hard-dereference -chf - -C {shlex.quote(str(scratch))} photos | sha256sum"
    commands = {"tar": (["sh", "-c", baseline], None)}
    for name, method in METHODS.items():
        with zipfile.ZipFile(download := scratch / f"{name}.zip", "w", method, compresslevel=1) as archive:
            archive.writestr("labels.csv", table)
            for path in photos:
                archive.write(path, f"photos/{path.name}")
        command = [
            *CROPCTL, "apply", download / "photos", "--table", download / "labels.csv", "-o", scratch / "out",
            "--split", "train=0.8,val=0.2", "--stratify", "--format", "webdataset", "--encode", "keep",
            "--color", "stored", "--quiet",
        ]  # fmt: skip
        commands[name] = command, scratch / "out"
    costs, rows = median_costs(commands, rounds), []
    check_copies(scratch / "out", photos)
    for name in METHODS:
        speed = costs["tar"].seconds / costs[name].seconds
        goal = verdict(f"at least {LEAST_SPEED}", speed >= LEAST_SPEED)
        rows.append([name, *map(duration, (costs[name].seconds, costs["tar"].seconds)), f"{speed:.2f}", goal])
        rows[-1].append(megabytes(costs[name].memory))
    title = f"A zip of {count:,} photos with a CSV, into stratified WebDataset shards"
    print_table(title, ["Members", "cropctl", "tar and sha256sum", "Speed", "Goal", "Peak memory"], rows)


def check_copies(output: Path, photos: list[Path]) -> None:
    left = {path.name: path for path in photos}
    for shard in output.rglob("*.tar"):
        with tarfile.open(shard) as tar:
            for member in (member for member in tar if member.name.endswith(".jpg")):
                assert tar.extractfile(member).read() == left.pop(member.name).read_bytes(), member.name
    assert not left


def finding(scratch: Path) -> None:
    """Each kind of copy is sought by itself, or one might be found through another.

    The constants were chosen on train2017, so only val2017 is scored.
    """
    photos = sorted((corpus() / "coco/images/val2017").glob("*.jpg"))
    makers = {name: (save, LEAST_FOUND) for name, save in COPIES.items()}
    for name, edit in EDITS.items():
        makers[name] = partial(save_edited, edit), LEAST_EDITS_FOUND
    rows = []
    joined = 0
    for number, (name, (save, least_found)) in enumerate(makers.items()):
        planted = scratch / f"planted{number}"
        for path in photos:
            (folder := planted / path.stem).mkdir(parents=True)
            (folder / "original.jpg").write_bytes(path.read_bytes())
            save(Image.open(path), folder / "copy")
        folders = [{Path(image).parent for image in group} for group in groups_in(planted, scratch)]
        found = sum(len(group) == 1 for group in folders)
        joined += len(folders) - found
        rows.append([name, str(found), verdict(f"{least_found:.0%}", found >= least_found * len(photos))])
    rows.append(["different photos, joined", str(joined), verdict("none", not joined)])
    print_table(f"Planted copies of {len(photos)} photos", ["Copy", "Found", "Goal"], rows)


def save_edited(edit: Callable[[Image.Image], Image.Image], photo: Image.Image, path: Path) -> None:
    edit(photo.convert("RGB")).save(f"{path}.jpg", quality=85)


def groups_in(folder: Path, cache: Path) -> list[list[str]]:
    command = [*CROPCTL, "inspect", folder, "--duplicates", "--json", "--color", "stored"]
    done = subprocess.run(
        command, capture_output=True, check=True, env=os.environ | {"XDG_CACHE_HOME": cache}
    )
    return [group["images"] for group in json.loads(done.stdout)["duplicates"]["groups"]]


def thumbnails_with_copies(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Noise with a photo's spectrum. The last tenth are noisy copies; each row's original is returned too."""
    rng, thumbnails = np.random.default_rng(0), np.full((count, THUMBNAIL_BYTES), 128, np.uint8)
    frequencies = np.arange(SIDE)
    cosines = np.cos(np.pi / SIDE * np.outer(frequencies, frequencies + 0.5)).astype(np.float32)
    amplitudes = (30 / np.maximum(np.hypot.outer(frequencies, frequencies), 1) ** 1.3).astype(np.float32)
    originals, copies = np.arange(count), count // 10
    for part in np.array_split(originals, count // 10_000 + 1):
        spectra = rng.standard_normal((len(part), SIDE, SIDE), np.float32) * amplitudes
        thumbnails[part, : SIDE**2] = (
            (cosines.T @ spectra @ cosines + 128).clip(2, 253).reshape(len(part), -1)
        )
    originals[-copies:] = rng.integers(0, count - copies, copies)
    noise = rng.integers(0, 3, (copies, THUMBNAIL_BYTES), np.uint8)
    thumbnails[-copies:] = thumbnails[originals[-copies:]] + noise - 1
    return thumbnails, originals


def matching(most: int) -> None:
    rows = []
    for count in most // 10, most:
        thumbnails, originals = thumbnails_with_copies(count)
        started = time.perf_counter()
        groups, seconds = group_thumbnails(thumbnails), time.perf_counter() - started
        goal = verdict(f"under {MOST_SECONDS} s", seconds < MOST_SECONDS)
        rows.append([f"{count:,}", duration(seconds), f"{(groups != originals).sum():,}", goal])
    print_table("Matching generated thumbnails", ["Images", "Time", "In a wrong group", "Goal"], rows)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("repacking", "finding", "matching"))
    parser.add_argument("--photos", type=int, default=10_000, help="in the zip")
    parser.add_argument("--hashes", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments or [])
    with tempfile.TemporaryDirectory() as name:
        if options.only in (None, "repacking"):
            repacking(Path(name), options.photos, options.rounds)
        if options.only in (None, "finding"):
            finding(Path(name))
    if options.only in (None, "matching"):
        matching(options.hashes)


if __name__ == "__main__":
    main(sys.argv[1:])
