"""Makes maps of instances, stands in for a model that finds them, and scores a result. It uses only NumPy."""

import numpy as np


def nuclei(height, width, count, seed=0, radii=(5, 14)):
    """Ellipses that touch where they are crowded: a pixel goes to the one that it lies deepest in."""
    rng = np.random.default_rng(seed)
    ids = np.zeros((height, width), np.uint16)
    depths = np.ones(ids.shape)
    y, x = np.indices(ids.shape)
    for number in range(1, count + 1):
        row, column = rng.integers(ids.shape)
        if ids[row, column]:
            continue
        long, short = rng.uniform(*radii, 2)
        turned = ((x - column) + 1j * (y - row)) * np.exp(1j * rng.uniform(0, np.pi))
        depth = np.hypot(turned.real / long, turned.imag / short)
        ids[depth < depths] = number
        depths = np.minimum(depths, depth)
    return ids


def renumbered(ids, rng):
    """The objects as 1 to N, in any order."""
    values = np.unique(ids[ids > 0])
    numbers = np.zeros(int(ids.max()) + 1, np.uint16)
    numbers[values] = rng.permutation(len(values)) + 1
    return numbers[ids]


def jittered(ids, rng):
    """Each object grows, shrinks or moves by a pixel."""
    padded = np.pad(ids, 1, "edge")
    neighbours = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    grows, shrinks, moves = np.eye(3, dtype=bool)[:, rng.integers(3, size=int(ids.max()) + 1)]
    directions = rng.integers(4, size=len(moves))
    is_inside = np.all([neighbour == ids for neighbour in neighbours], axis=0)
    result = np.where(moves[ids] | (shrinks[ids] & ~is_inside), 0, ids)
    for direction, neighbour in enumerate(neighbours):
        arrives = grows | (moves & (directions == direction))
        result = np.where(arrives[neighbour] & (neighbour > 0), neighbour, result)
    return result


def ragged(ids, rng):
    """Each pixel takes the value of any pixel within one step."""
    y, x = np.indices(ids.shape) + rng.integers(0, 3, (2, *ids.shape))
    return np.pad(ids, 1, "edge")[y, x]


def same_objects(found, truth):
    """True if two maps differ only in their numbers."""
    pairs = np.unique(found.astype(np.int64) * 2**32 + truth)
    is_one_to_one = len(pairs) == len(np.unique(found)) == len(np.unique(truth))
    return is_one_to_one and np.array_equal(found == 0, truth == 0)


def f1(found, truth):
    """An object is found if its IoU is above a half."""
    shared = np.zeros((int(found.max()) + 1, int(truth.max()) + 1))
    np.add.at(shared, (found, truth), 1)
    found_areas, true_areas = shared.sum(axis=1), shared.sum(axis=0)
    matches = 2 * shared > found_areas[:, None] + true_areas - shared
    return 2 * matches[1:, 1:].sum() / (np.count_nonzero(found_areas[1:]) + np.count_nonzero(true_areas[1:]))
