"""Makes maps of instances, stands in for a model that finds them, and scores a result. It uses only NumPy."""

import numpy as np

_SIDES = ((0, 1), (1, 0), (0, -1), (-1, 0))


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


def _moved(array, rows, columns):
    padded = np.pad(array, 1, "edge")
    return padded[1 - rows : 1 - rows + array.shape[0], 1 - columns : 1 - columns + array.shape[1]]


def jittered(ids, rng):
    """Each object grows, shrinks or moves by a pixel."""
    result = np.zeros_like(ids)
    for value in rng.permutation(np.unique(ids[ids > 0])):
        shape = ids == value
        moved = [_moved(shape, *side) for side in _SIDES]
        choices = np.any([shape, *moved], axis=0), np.all([shape, *moved], axis=0), moved[rng.integers(4)]
        result[choices[rng.integers(3)]] = value
    return result


def ragged(ids, rng):
    """Each pixel takes the value of any pixel within one step."""
    y, x = np.indices(ids.shape) + rng.integers(0, 3, (2, *ids.shape))
    return np.pad(ids, 1, "edge")[y, x]


def same_objects(found, truth):
    """True if two maps differ only in their numbers."""
    pairs = np.unique(np.stack([found.ravel(), truth.ravel()]).astype(np.int64), axis=1)
    is_one_to_one = pairs.shape[1] == len(np.unique(found)) == len(np.unique(truth))
    return is_one_to_one and np.array_equal(found == 0, truth == 0)


def f1(found, truth):
    """An object is found if its IoU is above a half."""
    shared = np.zeros((int(found.max()) + 1, int(truth.max()) + 1))
    np.add.at(shared, (found, truth), 1)
    found_areas, true_areas = shared.sum(axis=1), shared.sum(axis=0)
    matches = 2 * shared > found_areas[:, None] + true_areas - shared
    return 2 * matches[1:, 1:].sum() / (np.count_nonzero(found_areas[1:]) + np.count_nonzero(true_areas[1:]))
