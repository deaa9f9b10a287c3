"""Reads the outlines that tools add to VOC's objects, each in a spelling of its own."""

import re
from collections.abc import Iterator

from cropctl.labels.box import Ring
from cropctl.labels.reading.xml_tree import Element
from cropctl.labels.text import is_number, numbers

_TAGS = ("polygon", "segmentation")
_COORDINATE = re.compile(r"([xy])\d*")
_SEPARATORS = re.compile(r"[\s,;()\[\]]+")


def outline_elements(obj: Element) -> list[Element]:
    """Returns an <object>'s outlines, without the empty ones that some tools give every box."""
    return [child for child in obj.children if child.tag in _TAGS and any(_leaves(child))]


def ring_in(outline: Element) -> Ring | None:
    """Reads `<x1>`, `<y1>` and so on, an element with `<x>` and `<y>` a point, or numbers in a row.

    Returns None for anything else.
    """
    leaves = list(_leaves(outline))
    by_axis: dict[str, list[str]] = {"x": [], "y": []}
    for leaf in leaves:
        if match := _COORDINATE.fullmatch(leaf.tag):
            by_axis[match[1]].append(leaf.text)
    if len(by_axis["x"]) != len(by_axis["y"]):
        return None
    if by_axis["x"]:
        words = [word for point in zip(by_axis["x"], by_axis["y"], strict=True) for word in point]
    else:
        words = [word for leaf in leaves for word in _SEPARATORS.split(leaf.text) if word]
    if len(words) < 6 or len(words) % 2 or not all(map(is_number, words)):
        return None
    return numbers(words)


def _leaves(element: Element) -> Iterator[Element]:
    if not element.children and _SEPARATORS.sub("", element.text):
        yield element
    for child in element.children:
        yield from _leaves(child)
