"""The values of masks, as users write them and as reports show them: `7`, or `#0000ff` for a colour."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cropctl import kernels
from cropctl.core import values
from cropctl.core.types import Array
from cropctl.errors import ParameterError

OTHER, TRANSPARENT = "other", "transparent"  # the keys of a map that are no values
MOST_COUNTED = 1024  # masks with more values than this hold no classes

_HEX = re.compile(r"#([0-9a-f]{3}|[0-9a-f]{6})")
_TRIPLE = re.compile(r"(?:rgb)?[(\[]?\s*(\d+)[\s,;]+(\d+)[\s,;]+(\d+)\s*[)\]]?")


def colour_in(value: Any) -> str | None:
    """Spells `#00F`, `0,0,255` or `[0, 0, 255]` as `#0000ff`. Returns None for what is no colour."""
    text = ",".join(map(str, value)) if values.is_list(value) else str(value).strip().lower()
    if match := _HEX.fullmatch(text):
        return text if len(match[1]) == 6 else "#" + "".join(2 * digit for digit in match[1])
    if not (match := _TRIPLE.fullmatch(text)):
        return None
    if max(levels := [int(level[:9]) for level in match.groups()]) > 255:
        raise ParameterError(f"`{text}` is not a colour", "give red, green and blue from 0 to 255")
    return f"#{bytes(levels).hex()}"


def levels_of(colour: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(colour[1:]))


class MapEntries:
    """Collects the entries of a map, wherever they are written, and gives each key one spelling."""

    def __init__(self) -> None:
        self._ids: dict[str, int] = {}
        self._first_value: str | None = None

    def add(self, key: Any, class_id: Any) -> None:
        key = _key(key)
        if colour := colour_in(class_id):
            raise ParameterError(f'the colour comes first, and then its id, as in "{colour}": {key}')
        try:
            class_id = values.whole(class_id)
        except ParameterError as error:
            raise ParameterError(f"{error}", f"give `{key}` a class id, such as 1") from None
        if abs(class_id) >= 2**31:
            raise ParameterError(f"{class_id} is too large for a class id", "keep it within int32")
        if (earlier := self._ids.setdefault(key, class_id)) != class_id:
            raise ParameterError(f"`{key}` has two ids, {earlier} and {class_id}", "keep one")
        if key not in (OTHER, TRANSPARENT):
            self._first_value = first = self._first_value or key
            if first.startswith("#") != key.startswith("#"):
                raise ParameterError(f"of `{first}` and `{key}`, only one is a colour", "use one kind")

    def finished(self) -> dict[str, int]:
        if not self._ids.keys() - {OTHER}:
            raise ParameterError("lists no value", 'add some, with any colour in quotes: {"#0000ff": 1}')
        return self._ids


def _key(key: Any) -> str:
    text = str(key).strip().lower()
    if text in (OTHER, TRANSPARENT):
        return text
    if colour := colour_in(key):
        return colour
    if re.fullmatch(r"0[0-9]{5}|[0-9]*[a-f][0-9a-f]*", text) and len(text) == 6:
        raise ParameterError(f"`{key}` looks like a colour", f'write it as "#{text}"')
    if value_and_id := re.fullmatch(r"(\w+):(\S+)", text):
        raise ParameterError(
            f"`{key}` needs a space after its colon, as in `{': '.join(value_and_id.groups())}`"
        )
    try:
        return str(values.whole(key))
    except ParameterError:
        raise ParameterError(
            f"`{key}` is not a value of a mask",
            'write a whole number, a colour such as "#0000ff", or `other`',
        ) from None


def name_of(pixel: Array) -> str:
    """Spells the value of one pixel. Several channels that are no colour are joined by commas."""
    if len(pixel) in (3, 4) and pixel.dtype == np.uint8:
        return f"#{pixel.tobytes().hex()}".removesuffix("ff" * (len(pixel) - 3))
    return ",".join(str(value) if value % 1 else str(int(value)) for value in pixel.tolist())


class ValueCounts:
    """How many pixels have each value, by its name. Past `MOST_COUNTED` values, it gives up."""

    def __init__(self) -> None:
        self.by_value: Counter[str] | None = Counter()

    def add(self, pixels: Array) -> None:
        if self.by_value is not None and pixels.size:
            found = kernels.count_values(pixels, MOST_COUNTED)
            self.update(found and _by_name(*found))

    def update(self, counts: Mapping[str, int] | None) -> None:
        """Adds counts that were made elsewhere. None stands for too many values."""
        if self.by_value is not None and counts is not None:
            self.by_value.update(counts)
        if counts is None or len(self.by_value or ()) > MOST_COUNTED:
            self.by_value = None

    def to_record(self) -> dict[str, int] | None:
        """The counts in the order of their values, or None if there were too many."""
        if self.by_value is None:
            return None
        return {name: self.by_value[name] for name in in_order(self.by_value)}


def _by_name(found: Array, counts: Array) -> Mapping[str, int]:
    if found.shape[1] == 1 and found.dtype.kind in "iu":  # the usual masks, for which this is much quicker
        return dict(zip(map(str, found[:, 0].tolist()), counts.tolist(), strict=True))
    named = Counter[str]()
    for pixel, count in zip(found, counts.tolist(), strict=True):
        named[name_of(pixel)] += count  # NaN has many spellings in bits
    return named


def in_order(names: Iterable[str]) -> list[str]:
    """Sorts the names of values: whole numbers by size, and then the rest as text."""
    return sorted(names, key=lambda name: (0, int(name)) if name.lstrip("-").isdigit() else (1, name))


def as_stored(background: Sequence[int | str], channels: int, palette: bytes | None) -> Sequence[int | str]:
    """Spells `masks.background` for one mask: as its colours, or as the numbers in its one channel."""
    if channels > 2:  # three numbers are one colour, as they are in `fill`
        is_colour = len(background) == 3 and all(isinstance(n, int) and 0 <= n < 256 for n in background)
        return [colour_in(background) or ""] if is_colour else background
    stored: list[int | str] = [value for value in background if isinstance(value, int)]
    if len(stored) < len(background):
        stored += (n for n in range(256) if colour_of(n, palette) in background)
    return stored


def colour_of(value: int, palette: bytes | None) -> str:
    """The colour that a viewer shows for a value of one channel."""
    if palette:
        return f"#{palette[3 * value : 3 * value + 3].hex() or '000000'}"
    return f"#{bytes([value] * 3).hex()}"


def is_background(pixels: Array, background: Sequence[int | str]) -> bool:
    """Whether every pixel has one of these values."""
    return not pixels.any() if tuple(background) == (0,) else bool(where_background(pixels, background).all())


def where_background(pixels: Array, background: Sequence[int | str]) -> Array:
    """Which pixels have one of these values. A number stands for that value in all channels."""
    if pixels.shape[2] in (2, 4) and pixels.dtype == np.uint8:  # an opaque pixel is not a full one
        pixels = pixels[..., :-1]
    is_empty = np.zeros(pixels.shape[:2], bool)
    for value in background:
        if not isinstance(value, str) or pixels.shape[2] == 3:
            is_empty |= (pixels == (levels_of(value) if isinstance(value, str) else value)).all(axis=2)
    return is_empty
