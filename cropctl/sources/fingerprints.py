"""Fingerprints: what the copies of an image share, even if they were resized or recompressed.

A fingerprint is a digest and a thumbnail. They are kept between runs, and are grouped in a time that grows
about as their number does.
"""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from cropctl.core.dtypes import opaque
from cropctl.core.system import cache_folder
from cropctl.core.types import Array
from cropctl.images.header import Header
from cropctl.sources.picture_files import PictureFile
from cropctl.sources.source import FileRef, Root
from cropctl.steps.moves import turn
from cropctl.storage.locations import portable

_VERSION = 2  # raise it when an image would get another fingerprint, so that the kept ones are made again

SIDE = 32
_COLOR_SIDE = 8
THUMBNAIL_BYTES = SIDE**2 + 2 * _COLOR_SIDE**2  # the brightness, and then the two coarser colour planes
_LEAST_DECODED_SIDE = 3 * SIDE
_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])

_FREQUENCIES = 8  # on each axis, that a hash is made of
_MOST_BITS_APART = 12
_NEIGHBOURS = 12  # that each hash is compared with in each order; so alike hashes cannot make it quadratic
_POSITION_BITS = np.uint64(40)  # below the three bytes of a sort key
_AT_ONCE = 1 << 14

# These are in levels of 255.
_LEAST_CONTRAST = 3  # a flatter image has nothing to be known by
_MOST_APART = 16  # at any one place
_MOST_APART_ON_AVERAGE = 3
_MOST_APART_FOR_CONTRAST = 0.08  # on average, for each level of contrast


# --- Making one ---


class Fingerprint(NamedTuple):
    """What is compared of one image."""

    pixels: int
    digest: bytes  # of the file
    thumbnail: bytes  # empty for a stack, or an image that is too large to decode whole


def fingerprint_of(file: PictureFile, max_pixels: int) -> Fingerprint:
    """Reads an image, a JPEG at a reduced size. Raises an `InputError` for a bad file."""
    height, width, _ = file.header.info.shape
    is_huge = file.is_read_by_window(max_pixels)
    digest = hashlib.sha256()
    for chunk in file.chunks():
        digest.update(chunk)
    if is_huge or file.header.unread:  # two stacks may start with the same page
        return Fingerprint(height * width, digest.digest(), b"")
    return Fingerprint(height * width, digest.digest(), _thumbnail_of(file))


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
    cell = SIDE // _COLOR_SIDE
    brightness = ycbcr[..., 0]
    color = ycbcr[..., 1:].reshape(_COLOR_SIDE, cell, _COLOR_SIDE, cell, 2).mean(axis=(1, 3)) + 128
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
    upright = turn((SIDE, SIDE), orientation)
    if upright.transposed:
        pixels = pixels.swapaxes(0, 1)
    rows, columns = upright.windows
    return pixels[:: rows.step, :: columns.step]


# --- Keeping them ---


class KeptFingerprints:
    """The fingerprints in the user's cache. If that cannot be used, they are only made again.

    There is one row for each place, so a changed file replaces its old one.
    """

    def __init__(self, root: Root, *, may_write: bool) -> None:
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
        return hashlib.blake2b(place, digest_size=16).digest(), f"{ref.size} {ref.version} {ref.inode_stamp}"


# --- Grouping them. Pairs of rows are arrays of the shape (2, n) ---


def group_thumbnails(thumbnails: Array) -> Array:
    """Takes a row for each image, and returns for each the lowest row that shows the same picture.

    A 64-bit hash proposes pairs, and the thumbnails themselves decide: among millions of images, some
    strangers have hashes as near as those of copies.
    """
    count = len(thumbnails)
    hashes = np.zeros(count, np.uint64)
    contrasts = np.zeros(count, np.float32)
    for start in range(0, count, _AT_ONCE):
        rows = slice(start, start + _AT_ONCE)
        gray = thumbnails[rows, : SIDE**2].astype(np.float32)
        hashes[rows] = _hashes(gray)
        contrasts[rows] = gray.std(axis=1)

    usable = np.flatnonzero(contrasts >= _LEAST_CONTRAST)
    usable = usable[np.lexsort((contrasts[usable], hashes[usable]))]
    groups = np.arange(count)
    for near in _near_pairs(hashes[usable]):
        for start in range(0, near.shape[1], _AT_ONCE):
            pairs = usable[near[:, start : start + _AT_ONCE]]
            are_apart = lowest_rows(groups, pairs[0]) != lowest_rows(groups, pairs[1])
            pairs = pairs[:, are_apart]
            join_rows(groups, pairs[:, _are_alike(thumbnails, contrasts, pairs)])
    return lowest_rows(groups, groups)


def _hashes(gray: Array) -> Array:
    """Returns the signs of 64 mixtures of the lowest frequencies.

    pHash takes the frequencies unmixed. In a symmetric picture half of those are 0, with random signs.
    """
    frequencies = np.arange(_FREQUENCIES)
    centres = np.arange(SIDE) + 0.5
    cosines = np.cos(np.pi / SIDE * np.outer(frequencies, centres)).astype(np.float32)
    spectrum = cosines @ gray.reshape(-1, SIDE, SIDE) @ cosines.T
    weights = np.hypot.outer(frequencies, frequencies)  # or the few lowest would decide every bit

    bits = np.arange(64)
    hadamard = 1.0 - 2 * (np.bitwise_count(np.bitwise_and.outer(bits, bits)) & 1)
    mixtures = (spectrum * weights).reshape(-1, 64) @ hadamard
    return np.packbits(mixtures > 0, axis=1).view("<u8")[:, 0]


def _near_pairs(hashes: Array) -> Iterator[Array]:
    """Yields pairs of hashes that differ in few bits.

    It sorts by each choice of three bytes. Two hashes that are up to 5 bits apart agree in some three.
    """
    for byte_numbers in combinations(range(8), 3):
        keys, order = _sorted_by_bytes(hashes, byte_numbers)
        starts = np.arange(len(keys))
        for gap in range(1, _NEIGHBOURS + 1):
            starts = starts[starts + gap < len(keys)]
            starts = starts[keys[starts] == keys[starts + gap]]
            pairs = order[np.stack([starts, starts + gap])]
            bits_apart = np.bitwise_count(hashes[pairs[0]] ^ hashes[pairs[1]])
            yield pairs[:, bits_apart <= _MOST_BITS_APART]


def _sorted_by_bytes(hashes: Array, byte_numbers: tuple[int, ...]) -> tuple[Array, Array]:
    """Returns three bytes of each hash, sorted, and the positions of their hashes."""
    # Both go into one number, so that a plain sort does for an `argsort`.
    packed = np.arange(len(hashes), dtype=np.uint64)
    for number, shift in zip(byte_numbers, (56, 48, 40), strict=True):
        byte = (hashes >> np.uint64(8 * number)) & np.uint64(255)
        packed |= byte << np.uint64(shift)
    packed.sort()
    positions = packed & ((np.uint64(1) << _POSITION_BITS) - np.uint64(1))
    return packed >> _POSITION_BITS, positions.astype(np.intp)


def _are_alike(thumbnails: Array, contrasts: Array, pairs: Array) -> Array:
    allowed = np.minimum(_MOST_APART_FOR_CONTRAST * contrasts[pairs].min(axis=0), _MOST_APART_ON_AVERAGE)
    gaps = thumbnails[pairs[0]].astype(np.int16) - thumbnails[pairs[1]]
    gray_gaps = gaps[:, : SIDE**2].astype(np.float32)
    is_near_on_average = np.einsum("ij,ij->i", gray_gaps, gray_gaps) <= allowed**2 * SIDE**2
    is_near_everywhere = np.abs(gaps).max(axis=1, initial=0) <= _MOST_APART
    return np.asarray(is_near_on_average & is_near_everywhere)


def join_rows(groups: Array, pairs: Array) -> None:
    """Puts each pair's rows into one group. A row of `groups` points to a lower one of its group."""
    while pairs.size:
        pairs = np.sort(lowest_rows(groups, pairs), axis=0)
        pairs = pairs[:, pairs[0] != pairs[1]]
        np.minimum.at(groups, pairs[1], pairs[0])


def lowest_rows(groups: Array, rows: Array) -> Array:
    """Returns the lowest row of each row's group. It shortens the chains, so that a long one stays quick."""
    lowest = groups[rows]
    while True:
        lower = groups[lowest]
        if np.array_equal(lower, lowest):
            return lowest
        groups[rows] = lower
        lowest = lower
