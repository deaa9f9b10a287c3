"""Groups thumbnails that show one picture, in a time that grows about as their number does.

A copy may be mirrored, a little brighter or darker, cropped by a sliver, or have a watermark. Pairs of rows
are arrays of the shape (2, n).
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from cropctl.core.types import Array
from cropctl.sources.fingerprints import COLOR_SIDE, SIDE

_FREQUENCIES = 8  # on each axis, that a hash is made of
_FALLOFF = 1.2  # in photos, an amplitude falls as this power of its frequency
_MOST_BITS_APART = 11
_NEIGHBOURS = 12  # that each hash is compared with in each order; so alike hashes cannot make it quadratic
_POSITION_BITS = np.uint64(40)  # below the three bytes of a sort key
_AT_ONCE = 1 << 10
_SKETCH_SIDE = 8

# These are in levels of 255.
_LEAST_CONTRAST = 3  # a flatter image has nothing to be known by
_MOST_APART = 12  # at any one place that no mark covers
_MOST_APART_ON_AVERAGE = 3
_MOST_APART_FOR_CONTRAST = 0.08  # on average, for each level of contrast
_MOST_BRIGHTENED = 20
_LEAST_EDGE = 3  # from one pixel of a thumbnail to the next

_MOST_GAIN = 0.15
_MOST_MOVED = 1.0  # by a crop, in pixels of a thumbnail
# These are shares of the picture.
_MOST_MARKED = 0.1
_MOST_MARKED_BOTH_WAYS = 0.005  # a watermark only lightens or only darkens, unlike most things that move
_LEAST_DETAILED = 0.25  # outside a mark. With less, the mark may be all that the picture is about


def group_thumbnails(thumbnails: Array) -> Array:
    """Takes a row for each image, and returns for each the lowest row that shows the same picture.

    A 64-bit hash proposes pairs, and the thumbnails themselves decide: among millions of images, some
    strangers have hashes as near as those of copies.
    """
    count = len(thumbnails)
    hashes = np.zeros((2, count), np.uint64)  # as they are, and mirrored
    contrasts = np.zeros(count, np.float32)
    sketches = np.zeros((2, count, _SKETCH_SIDE, _SKETCH_SIDE), np.uint8)  # likewise
    for start in range(0, count, _AT_ONCE):
        rows = slice(start, start + _AT_ONCE)
        gray = thumbnails[rows, : SIDE**2].astype(np.float32)
        hashes[:, rows] = _hashes(gray)
        contrasts[rows] = gray.std(axis=1)
        sketches[0, rows] = _sketches(gray)
    sketches[1] = sketches[0, :, :, ::-1]
    sketch_of_view = sketches.reshape(2 * count, -1)
    # A view is a row, or `count` more for its mirror image.
    views = np.flatnonzero(np.tile(contrasts, 2) >= _LEAST_CONTRAST)
    views = views[np.lexsort((contrasts[views % count], hashes.ravel()[views]))]

    groups = np.arange(count)
    refused = np.zeros(0, np.int64)  # each order proposes most pairs again
    for near in _near_pairs(hashes.ravel()[views]):
        is_mirrored, rows_of_pairs = np.divmod(views[near], count)
        pairs = np.sort(rows_of_pairs, axis=0)
        are_apart = lowest_rows(groups, pairs[0]) != lowest_rows(groups, pairs[1])
        codes = (pairs[0] * count + pairs[1]) * 2 + (is_mirrored[0] != is_mirrored[1])
        are_roughly_alike = _are_roughly_alike(*sketch_of_view[views[near]])
        codes = codes[are_apart & are_roughly_alike]
        codes = np.unique(codes[~np.isin(codes, refused)])
        if codes.size:
            refused = np.concatenate([refused, _join_alike(thumbnails, groups, codes)])
    return lowest_rows(groups, groups)


def _join_alike(thumbnails: Array, groups: Array, codes: Array) -> Array:
    """Joins the pairs that are alike, and returns the codes of the others."""
    refused = []
    for start in range(0, len(codes), _AT_ONCE):
        some = codes[start : start + _AT_ONCE]
        pairs = np.stack(np.divmod(some // 2, len(groups)))
        second = thumbnails[pairs[1]]
        is_mirrored = some % 2 == 1
        second[is_mirrored] = _mirrored(second[is_mirrored])
        are_alike = _are_alike(thumbnails[pairs[0]], second)
        join_rows(groups, pairs[:, are_alike])
        refused.append(some[~are_alike])
    return np.concatenate(refused)


def _planes(thumbnails: Array) -> tuple[Array, Array]:
    """Returns the brightness as (n, SIDE, SIDE), and the colour as (n, COLOR_SIDE, COLOR_SIDE, 2)."""
    gray = thumbnails[:, : SIDE**2].reshape(-1, SIDE, SIDE)
    return gray, thumbnails[:, SIDE**2 :].reshape(-1, COLOR_SIDE, COLOR_SIDE, 2)


def _mirrored(thumbnails: Array) -> Array:
    gray, color = _planes(thumbnails)
    return np.hstack(
        [gray[:, :, ::-1].reshape(-1, SIDE**2), color[:, :, ::-1].reshape(-1, 2 * COLOR_SIDE**2)]
    )


# --- Proposing pairs ---


def _hashes(gray: Array) -> Array:
    """Returns the signs of 64 mixtures of the lowest frequencies, for each picture and for its mirror image.

    pHash takes the frequencies unmixed. In a symmetric picture half of those are 0, with random signs.
    """
    frequencies = np.arange(_FREQUENCIES)
    centres = np.arange(SIDE) + 0.5
    cosines = np.cos(np.pi / SIDE * np.outer(frequencies, centres)).astype(np.float32)
    # A logo must change few bits, so the extremes are cut off.
    centred = gray - gray.mean(axis=1, keepdims=True)
    contrast = centred.std(axis=1, keepdims=True)
    tempered = centred.clip(-contrast, contrast)
    tempered -= tempered.mean(axis=1, keepdims=True)
    spectrum = cosines @ tempered.reshape(-1, SIDE, SIDE) @ cosines.T
    spectrum *= np.hypot.outer(frequencies, frequencies) ** _FALLOFF  # or the lowest would decide every bit
    spectrum[:, 0, 0] = 0
    mirrored = spectrum * (-1.0) ** frequencies
    bits = np.arange(64)
    hadamard = 1.0 - 2 * (np.bitwise_count(np.bitwise_and.outer(bits, bits)) & 1)
    mixtures = np.stack([spectrum, mirrored]).reshape(2, -1, 64) @ hadamard
    return np.packbits(mixtures > 0, axis=2).view("<u8")[..., 0]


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


# --- Deciding ---


def _sketches(gray: Array) -> Array:
    """Returns the means of a thumbnail's cells."""
    cell = SIDE // _SKETCH_SIDE
    means = np.repeat(np.eye(_SKETCH_SIDE, dtype=np.float32), cell, axis=1) / cell
    return np.asarray((means @ gray.reshape(-1, SIDE, SIDE) @ means.T).round())


def _are_roughly_alike(first: Array, second: Array) -> Array:
    """Compares rows of sketches. It spares `_are_alike`, which is slow, most pairs of strangers."""
    gaps = first.astype(np.int16) - second
    gaps -= np.sort(gaps, axis=1)[:, _SKETCH_SIDE**2 // 2, None]  # the median, without its slow averaging
    return np.asarray((np.abs(gaps) > _MOST_APART).mean(axis=1) <= 3 * _MOST_MARKED)


def _are_alike(first: Array, second: Array) -> Array:
    """Compares rows of thumbnails, after undoing any small change of brightness and of framing."""
    gray, color = _planes(first.astype(np.float32))
    other_gray, other_color = _planes(second.astype(np.float32))
    gray = _smoothed(gray)
    other_gray = _smoothed(other_gray)
    slopes = np.gradient((gray + other_gray) / 2, axis=(1, 2))
    change, gaps = _fitted_change(gray, other_gray, slopes)
    brightened, gain, *shifts = np.abs(change.T)
    moved = np.maximum(shifts[0] + shifts[1], shifts[2] + shifts[3])
    is_small_change = (brightened <= _MOST_BRIGHTENED) & (gain <= _MOST_GAIN) & (moved <= _MOST_MOVED)

    is_marked = np.abs(gaps) > _MOST_APART
    marked_share = is_marked.mean(axis=1)
    has_detail = np.hypot(*slopes).reshape(len(gaps), -1) >= _LEAST_EDGE
    detailed_share = (has_detail & ~is_marked).mean(axis=1)
    both_ways_share = np.minimum((gaps > _MOST_APART).mean(axis=1), (gaps < -_MOST_APART).mean(axis=1))
    is_like_watermark = (detailed_share >= _LEAST_DETAILED) & (both_ways_share <= _MOST_MARKED_BOTH_WAYS)
    may_be_marked = np.where(is_like_watermark, _MOST_MARKED, 0)

    contrast = np.minimum(gray.std(axis=(1, 2)), other_gray.std(axis=(1, 2)))
    allowed = np.minimum(_MOST_APART_FOR_CONTRAST * contrast, _MOST_APART_ON_AVERAGE)
    is_near = np.where(is_marked, 0, gaps**2).mean(axis=1) <= allowed**2 * (1 - marked_share)
    color_gaps = np.abs(color - other_color).max(axis=3)
    # A mark touches more of the colour's larger cells.
    has_same_colors = (color_gaps > _MOST_APART).mean(axis=(1, 2)) <= 2 * marked_share
    return np.asarray(is_small_change & (marked_share <= may_be_marked) & is_near & has_same_colors)


def _smoothed(gray: Array) -> Array:
    """Averages each 2 x 2 pixels. Finer detail changes under a crop by more than its slope foretells."""
    rows = (gray[:, :-1] + gray[:, 1:]) / 2
    return np.asarray((rows[:, :, :-1] + rows[:, :, 1:]) / 2)


def _fitted_change(gray: Array, other: Array, slopes: tuple[Array, ...]) -> tuple[Array, Array]:
    """Finds the change that best turns one thumbnail into the other. Returns it, and the gaps that it leaves.

    The change is a brightening, a gain, and a shift and a stretch along each axis. To the first order, moving
    a picture adds a multiple of its slope, so least squares find all six.
    """
    down, across = slopes
    from_centre = np.linspace(-1, 1, gray.shape[1], dtype=np.float32)
    middle = (gray + other) / 2
    terms = [np.ones_like(gray), middle - middle.mean(axis=(1, 2), keepdims=True)]
    terms += [down, down * from_centre[:, None], across, across * from_centre]
    basis = np.stack(terms, axis=1).reshape(len(gray), len(terms), -1)
    differences = (other - gray).reshape(len(gray), -1)
    gaps = differences - np.median(differences[:, ::7], axis=1, keepdims=True)
    for spread in (8, 4):
        weighted = basis / (1 + (gaps[:, None] / spread) ** 2) ** 2  # so that a mark does not pull the fit
        normal = weighted @ basis.mT + np.eye(len(terms), dtype=np.float32)  # a picture may have no slope
        change = np.linalg.solve(normal, weighted @ differences[..., None])
        gaps = differences - (change.mT @ basis)[:, 0]
    return change[..., 0], gaps


# --- Groups ---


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
