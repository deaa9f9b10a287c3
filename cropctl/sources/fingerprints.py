"""Fingerprints: what the copies of an image share, even if they were resized or recompressed.

A fingerprint is a digest and a thumbnail. They are kept between runs. `near_copies.py` compares them.
"""

import hashlib
import sqlite3
from contextlib import suppress
from math import prod
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from cropctl.core.dtypes import opaque
from cropctl.core.system import cache_folder
from cropctl.core.types import Array, is_volume
from cropctl.images.header import Header
from cropctl.images.names import InputLayout
from cropctl.sources.picture_files import NamedErrors, PictureFile, place_of_part
from cropctl.sources.source import FileRef, Root
from cropctl.sources.stamps import digest_of_file, files_stamp
from cropctl.steps.moves import turn
from cropctl.storage.locations import portable

_VERSION = 2  # raise it when an image would get another fingerprint, so that the kept ones are made again

SIDE = 32
COLOR_SIDE = 8
THUMBNAIL_BYTES = SIDE**2 + 2 * COLOR_SIDE**2  # the brightness, and then the two coarser colour planes
_LEAST_DECODED_SIDE = 3 * SIDE
_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])


# --- Making one ---


class Fingerprint(NamedTuple):
    """What is compared of one image."""

    pixels: int
    digest: bytes  # of the file
    thumbnail: bytes  # empty for a stack, a volume, or an image that is too large to decode whole


def fingerprint_of(file: PictureFile, max_pixels: int) -> Fingerprint:
    """Reads an image, a JPEG at a reduced size. Raises an `InputError` for a bad file."""
    shape = file.header.info.shape
    is_huge = file.is_read_by_window(max_pixels)
    digest = hashlib.sha256()
    for chunk in file.chunks():
        digest.update(chunk)
    for part in file.ref.parts:  # the VRTs of two dates may be the same text
        with NamedErrors(file.name):
            digest.update(digest_of_file(*place_of_part(file.folder, part)))
    if is_huge or is_volume(shape) or file.header.unread:  # two stacks may start with the same page
        return Fingerprint(prod(shape[:-1]), digest.digest(), b"")
    return Fingerprint(prod(shape[:-1]), digest.digest(), _thumbnail_of(file))


def _thumbnail_of(file: PictureFile) -> bytes:
    info = file.header.info
    height, width, _ = info.shape
    shrink = _largest_shrink(file.header)
    image = _as_shown(file.pixels(shrink), info.channels.alpha)
    # A reduced JPEG is rounded up to whole pixels, which would shift the thumbnail if they all counted.
    box = (0, 0, width / shrink, height / shrink)
    small = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, box, reducing_gap=3)
    rgb = _upright(np.asarray(small.convert("RGB")), info.orientation)

    ycbcr = rgb @ _TO_YCBCR.T
    cell = SIDE // COLOR_SIDE
    brightness = ycbcr[..., 0]
    color = ycbcr[..., 1:].reshape(COLOR_SIDE, cell, COLOR_SIDE, cell, 2).mean(axis=(1, 3)) + 128
    values = np.concatenate([brightness.ravel(), color.ravel()])
    return values.round().clip(0, 255).astype(np.uint8).tobytes()


def _largest_shrink(header: Header) -> int:
    if header.can_shrink:
        for shrink in (8, 4, 2):
            if min(header.info.shape[:2]) >= shrink * _LEAST_DECODED_SIDE:
                return shrink
    return 1


def _as_shown(pixels: Array, alpha: int | None) -> Image.Image:
    """Returns the image in 8 bits, on white. Of more than three bands, the first three stand for them all."""
    colors = pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., 0]
    if colors.dtype != np.uint8:
        values = np.nan_to_num(colors.astype(np.float32), posinf=0, neginf=0)
        gain = 255 / (np.ptp(values) or 1)
        colors = ((values - values.min()) * gain).round().astype(np.uint8)
    image = Image.fromarray(colors)
    if alpha is None:
        return image
    cover = (pixels[..., alpha] * np.float32(255 / opaque(pixels.dtype))).round().astype(np.uint8)
    white = Image.new(image.mode, image.size, "white")
    return Image.composite(image, white, Image.fromarray(cover))


def _upright(pixels: Array, orientation: int) -> Array:
    upright = turn(pixels.shape, orientation)
    if upright.transposed:
        pixels = pixels.swapaxes(0, 1)
    rows, columns = upright.windows
    return pixels[:: rows.step, :: columns.step]


# --- Keeping them ---


class KeptFingerprints:
    """The fingerprints in the user's cache. If that cannot be used, they are only made again.

    There is one row for each place, so a changed file replaces its old one.
    """

    def __init__(self, root: Root, layout: InputLayout | None, *, may_write: bool) -> None:
        self._layout = layout
        self._folder = portable(root.folder.location, "any://")
        self._database: sqlite3.Connection | None = None
        path = cache_folder() / f"fingerprints-{_VERSION}.sqlite"
        mode = "rwc" if may_write else "ro"
        with suppress(OSError, sqlite3.Error):
            if may_write:
                path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(f"{path.as_uri()}?mode={mode}", uri=True)
            self._database.execute("PRAGMA synchronous = OFF")
            self._database.execute(
                "CREATE TABLE IF NOT EXISTS kept (place PRIMARY KEY, version, pixels, digest, thumbnail)"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._database:
            self._database.close()

    def get(self, ref: FileRef) -> Fingerprint | None:
        if not (self._database and ref.version):
            return None
        query = "SELECT pixels, digest, thumbnail FROM kept WHERE place = ? AND version = ?"
        try:
            row = self._database.execute(query, self._place_and_version(ref)).fetchone()
        except sqlite3.Error:
            return None
        return Fingerprint(*row) if row else None

    def keep(self, fingerprints: list[tuple[FileRef, Fingerprint]]) -> None:
        if not (self._database and fingerprints):
            return
        rows = [(*self._place_and_version(ref), *fingerprint) for ref, fingerprint in fingerprints]
        with suppress(sqlite3.Error), self._database:
            self._database.executemany("INSERT OR REPLACE INTO kept VALUES (?, ?, ?, ?, ?)", rows)

    def _place_and_version(self, ref: FileRef) -> tuple[bytes, str]:
        place = ascii((f"{self._folder}/{ref.name}", ref.slot)).encode()
        version = f"{ref.size} {ref.version} {ref.inode_stamp}"
        if self._layout:
            version += f" {self._layout}"
        if ref.parts:
            version += f" {files_stamp(ref.parts)} {sum(part.inode_stamp for part in ref.parts)}"
        return hashlib.blake2b(place, digest_size=16).digest(), version
