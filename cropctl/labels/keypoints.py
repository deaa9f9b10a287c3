"""Works out which keypoints change places in a mirror, and which a window hides."""

import re
from collections.abc import Sequence

from cropctl.labels.box import Box
from cropctl.labels.model import UNLABELLED, Keypoint

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]")
_SIDE = re.compile(r"^(left|right|[lr]$)")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


def flip_by_names(names: Sequence[str]) -> tuple[int, ...]:
    """Gives each keypoint the index of its mirror image, or returns nothing if no names pair up.

    It pairs `left_eye` with `right_eye`, `LWrist` with `RWrist`, and so on.
    """
    spellings = [tuple(word.lower() for word in _WORD.findall(name)) for name in names]
    place = {words: i for i, words in enumerate(spellings) if spellings.count(words) == 1}
    flip = list(range(len(names)))
    for words, i in place.items():
        mirrored = tuple(_SIDE.sub(lambda side: _OTHER_SIDE[side[0]], word) for word in words)
        flip[i] = place.get(mirrored, i)
    return tuple(flip) if flip != sorted(flip) else ()


def keypoints_within(window: Box, keypoints: Sequence[Keypoint], box: Box) -> tuple[Keypoint, ...]:
    """Returns the keypoints, with those outside the window made unlabelled.

    One on the right or bottom edge belongs to the next pixel, unless its object's `box` ends there too.
    """
    x0, y0, x1, y1 = window
    return tuple(
        point
        if point.visibility
        and (x0 <= point.x < x1 or point.x == x1 >= box.x1)
        and (y0 <= point.y < y1 or point.y == y1 >= box.y1)
        else UNLABELLED
        for point in keypoints
    )
