"""Groups the thumbnails that show one picture.

A 64-bit hash proposes pairs, and the thumbnails themselves decide: among millions of images, some strangers
have hashes as near as those of copies.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from cropctl.core.types import Array
from cropctl.sources.duplicates.fingerprints import SIDE

MOST_BITS_APART = 12
NEIGHBOURS = 12  # that each hash is compared with in each order; so alike hashes cannot make it quadratic
# The rest is in levels of 255.
LEAST_CONTRAST = 3  # a flatter image has nothing to be known by
MOST_APART = 16  # at any one place
MOST_APART_ON_AVERAGE, MOST_APART_FOR_CONTRAST = 3, 0.08

_AT_ONCE = 1 << 14
_FREQUENCIES = 8


def group_thumbnails(thumbnails: Array) -> Array:
    """Takes a row for each image, and returns for each the lowest row of its group."""
    hashes, contrasts = np.zeros(len(thumbnails), np.uint64), np.zeros(len(thumbnails), np.float32)
    for start in range(0, len(thumbnails), _AT_ONCE):
        gray = thumbnails[(part := slice(start, start + _AT_ONCE)), : SIDE**2].astype(np.float32)
        hashes[part], contrasts[part] = _hashes(gray), gray.std(axis=1)
    groups, usable = np.arange(len(thumbnails)), np.flatnonzero(contrasts >= LEAST_CONTRAST)
    usable = usable[np.lexsort((contrasts[usable], hashes[usable]))]
    for near in _near_pairs(hashes[usable]):
        for start in range(0, near.shape[1], _AT_ONCE):
            pairs = usable[near[:, start : start + _AT_ONCE]]
            pairs = pairs[:, _roots(groups, pairs[0]) != _roots(groups, pairs[1])]
            join(groups, pairs[:, _are_alike(thumbnails, contrasts, pairs)])
    return _roots(groups, groups)


def _hashes(gray: Array) -> Array:
    """The signs of 64 mixtures of the lowest frequencies.

    pHash takes the frequencies unmixed. In a symmetric picture half of those are 0, with random signs.
    """
    frequencies, places = np.arange(_FREQUENCIES), np.arange(SIDE) + 0.5
    cosines = np.cos(np.pi / SIDE * np.outer(frequencies, places)).astype(np.float32)
    spectrum = cosines @ gray.reshape(-1, SIDE, SIDE) @ cosines.T
    weights = np.hypot.outer(frequencies, frequencies)  # or the few lowest would decide every bit
    hadamard = 1.0 - 2 * (np.bitwise_count(np.bitwise_and.outer(*[np.arange(64)] * 2)) & 1)
    return np.packbits((spectrum * weights).reshape(-1, 64) @ hadamard > 0, axis=1).view("<u8")[:, 0]


def _near_pairs(hashes: Array) -> Iterator[Array]:
    """Sorts by each choice of three bytes. Two hashes that are up to 5 bits apart agree in some three."""
    places = np.arange(len(hashes), dtype=np.uint64)
    for chosen in combinations(range(8), 3):
        first, second, third = (hashes >> np.uint64(8 * n) & np.uint64(255) for n in chosen)
        keyed = np.sort(first << np.uint64(56) | second << np.uint64(48) | third << np.uint64(40) | places)
        keys, order = keyed >> np.uint64(40), (keyed & np.uint64((1 << 40) - 1)).astype(np.intp)
        starts = np.arange(len(keys))
        for gap in range(1, NEIGHBOURS + 1):
            starts = starts[starts + gap < len(keys)]
            starts = starts[keys[starts] == keys[starts + gap]]
            pairs = order[np.stack([starts, starts + gap])]
            yield pairs[:, np.bitwise_count(hashes[pairs[0]] ^ hashes[pairs[1]]) <= MOST_BITS_APART]


def _are_alike(thumbnails: Array, contrasts: Array, pairs: Array) -> Array:
    allowed = np.minimum(MOST_APART_FOR_CONTRAST * contrasts[pairs].min(axis=0), MOST_APART_ON_AVERAGE)
    gaps = thumbnails[pairs[0]].astype(np.int16) - thumbnails[pairs[1]]
    gray = gaps[:, : SIDE**2].astype(np.float32)
    is_near = np.einsum("ij,ij->i", gray, gray) <= allowed**2 * SIDE**2
    return np.asarray(is_near & (np.abs(gaps).max(axis=1, initial=0) <= MOST_APART))


def join(groups: Array, pairs: Array) -> None:
    """Puts each pair's rows into one group. A row of `groups` points to a lower one of its group."""
    while pairs.size:
        pairs = np.sort(_roots(groups, pairs), axis=0)
        pairs = pairs[:, pairs[0] != pairs[1]]
        np.minimum.at(groups, pairs[1], pairs[0])


def _roots(groups: Array, rows: Array) -> Array:
    """Shortens the ways that it follows, so that a long chain of copies stays quick."""
    found = groups[rows]
    while not np.array_equal(above := groups[found], found):
        groups[rows] = found = above
    return found
