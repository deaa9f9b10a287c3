"""The values of masks: their names and counts, their map to class ids, and their recovery from a JPEG.

A value's name is as users write it and as reports show it: `7`, or `#0000ff` for a colour.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from cropctl import kernels
from cropctl.core.caching import cached_attribute
from cropctl.core.dtypes import holds
from cropctl.core.types import Array, DType
from cropctl.core.values import is_list, whole
from cropctl.errors import AmbiguousInput, InputError, ParameterError
from cropctl.images.header import UINT8, Header

Colour = tuple[int, ...]  # red, green and blue; a gray has three equal ones

# Names of values

_HEX_COLOUR = re.compile(r"#([0-9a-f]{3}|[0-9a-f]{6})")
_DECIMAL_COLOUR = re.compile(r"(?:rgb)?[(\[]?\s*(\d+)[\s,;]+(\d+)[\s,;]+(\d+)\s*[)\]]?")


def parse_colour(value: Any) -> str | None:
    """Spells `#00F`, `0,0,255` or `[0, 0, 255]` as `#0000ff`. Returns None for what is no colour."""
    text = ",".join(map(str, value)) if is_list(value) else str(value).strip().lower()
    if match := _HEX_COLOUR.fullmatch(text):
        digits = match[1]
        if len(digits) == 3:
            digits = "".join(digit + digit for digit in digits)
        return f"#{digits}"
    if match := _DECIMAL_COLOUR.fullmatch(text):
        levels = [int(level[:9]) for level in match.groups()]
        if max(levels) > 255:
            raise ParameterError(f"`{text}` is not a colour", "give red, green and blue from 0 to 255")
        return f"#{bytes(levels).hex()}"
    return None


def rgb_of(name: str) -> Colour:
    """Returns the colour that has a name such as `#0000ff`."""
    return tuple(bytes.fromhex(name[1:]))


def value_name(pixel: Array) -> str:
    """Spells the value of one pixel. Several channels that are no colour are joined by commas."""
    if len(pixel) in (3, 4) and pixel.dtype == np.uint8:
        levels = pixel.tobytes()
        if levels[3:] == b"\xff":  # an opaque alpha is left out
            levels = levels[:3]
        return f"#{levels.hex()}"
    return ",".join(str(value) if value % 1 else str(int(value)) for value in pixel.tolist())


def shown_colour(value: int, palette: bytes | None) -> str:
    """Returns the name of the colour that a viewer shows for a value of one channel."""
    if not palette:
        return f"#{bytes([value, value, value]).hex()}"
    entry = palette[3 * value : 3 * value + 3]
    return f"#{entry.hex()}" if entry else "#000000"


def sorted_value_names(names: Iterable[str]) -> list[str]:
    """Sorts the names of values: whole numbers by size, and then the rest as text."""
    numbers = []
    others = []
    for name in names:
        if name.lstrip("-").isdigit():
            numbers.append(name)
        else:
            others.append(name)
    return sorted(numbers, key=int) + sorted(others)


# Counts of values

MOST_COUNTED = 1024  # masks with more values than this hold no classes


class ValueCounts:
    """How many pixels have each value, by its name. Past `MOST_COUNTED` values, `by_value` is None."""

    def __init__(self) -> None:
        self.by_value: Counter[str] | None = Counter()

    def add(self, pixels: Array) -> None:
        if self.by_value is None or pixels.size == 0:
            return
        counted = kernels.count_values(pixels, MOST_COUNTED)
        self.update(None if counted is None else _counts_by_name(*counted))

    def update(self, counts: Mapping[str, int] | None) -> None:
        """Adds counts that were made elsewhere. None stands for too many values."""
        if self.by_value is None or counts is None:
            self.by_value = None
            return
        self.by_value.update(counts)
        if len(self.by_value) > MOST_COUNTED:
            self.by_value = None

    def to_record(self) -> dict[str, int] | None:
        """Returns the counts in the order of their values, or None if there were too many."""
        if self.by_value is None:
            return None
        return {name: self.by_value[name] for name in sorted_value_names(self.by_value)}


def _counts_by_name(values: Array, counts: Array) -> Mapping[str, int]:
    if values.shape[1] == 1 and values.dtype.kind in "iu":  # the usual masks, for which this is much quicker
        names = map(str, values[:, 0].tolist())
        return dict(zip(names, counts.tolist(), strict=True))
    by_name = Counter[str]()
    for pixel, count in zip(values, counts.tolist(), strict=True):
        by_name[value_name(pixel)] += count  # NaN has many spellings in bits
    return by_name


# The background


def background_as_stored(
    background: Sequence[int | str], channels: int, palette: bytes | None
) -> Sequence[int | str]:
    """Spells `masks.background` for one mask: as its colours, or as the numbers in its one channel."""
    numbers = [value for value in background if isinstance(value, int)]
    if channels > 2:
        # Three numbers are one colour, as they are in `fill`.
        if len(background) == len(numbers) == 3 and all(0 <= number < 256 for number in numbers):
            return [f"#{bytes(numbers).hex()}"]
        return background
    if len(numbers) < len(background):
        for value in range(256):
            if shown_colour(value, palette) in background:
                numbers.append(value)
    return numbers


def is_background(pixels: Array, background: Sequence[int | str]) -> bool:
    """True if every pixel has one of these values."""
    if tuple(background) == (0,):
        return not pixels.any()
    return bool(where_background(pixels, background).all())


def where_background(pixels: Array, background: Sequence[int | str]) -> Array:
    """Returns which pixels have one of these values. A number stands for that value in all channels."""
    if pixels.shape[2] in (2, 4) and pixels.dtype == np.uint8:  # an opaque pixel is not a full one
        pixels = pixels[..., :-1]
    is_empty = np.zeros(pixels.shape[:2], bool)
    for value in background:
        if not isinstance(value, str):
            is_empty |= (pixels == value).all(axis=2)
        elif pixels.shape[2] == 3:
            is_empty |= (pixels == rgb_of(value)).all(axis=2)
    return is_empty


# The map from values or colours to class ids

# The keys of a map that are no values
OTHER = "other"
TRANSPARENT = "transparent"

_ID_DTYPES: tuple[DType, ...] = tuple(map(np.dtype, ("uint8", "uint16", "int16", "int32")))
_MOST_NAMED = 8  # of the values that a map lacks
_MOST_SORTED = 4096  # likewise
_SEARCHED_PIXELS = 1 << 18  # enough to name some of them; all of a wrong mask would take long to sort


class MapEntries:
    """Collects the entries of a map, wherever they are written, and gives each key one spelling."""

    def __init__(self) -> None:
        self._ids: dict[str, int] = {}
        self._first_value: str | None = None

    def add(self, key: Any, class_id: Any) -> None:
        key = _parse_key(key)
        class_id = _parse_class_id(class_id, key)
        earlier_id = self._ids.setdefault(key, class_id)
        if earlier_id != class_id:
            raise ParameterError(f"`{key}` has two ids, {earlier_id} and {class_id}", "keep one")
        if key in (OTHER, TRANSPARENT):
            return
        if self._first_value is None:
            self._first_value = key
        elif self._first_value.startswith("#") != key.startswith("#"):
            raise ParameterError(
                f"of `{self._first_value}` and `{key}`, only one is a colour", "use one kind"
            )

    def finished(self) -> dict[str, int]:
        if self._ids.keys() <= {OTHER}:
            raise ParameterError("lists no value", 'add some, with any colour in quotes: {"#0000ff": 1}')
        return self._ids


def _parse_key(key: Any) -> str:
    text = str(key).strip().lower()
    if text in (OTHER, TRANSPARENT):
        return text
    if colour := parse_colour(key):
        return colour
    if len(text) == 6 and re.fullmatch(r"0[0-9]{5}|[0-9]*[a-f][0-9a-f]*", text):
        raise ParameterError(f"`{key}` looks like a colour", f'write it as "#{text}"')
    if match := re.fullmatch(r"(\w+):(\S+)", text):
        value, class_id = match.groups()
        raise ParameterError(f"`{key}` needs a space after its colon, as in `{value}: {class_id}`")
    try:
        return str(whole(key))
    except ParameterError:
        raise ParameterError(
            f"`{key}` is not a value of a mask",
            'write a whole number, a colour such as "#0000ff", or `other`',
        ) from None


def _parse_class_id(value: Any, key: str) -> int:
    if colour := parse_colour(value):
        raise ParameterError(f'the colour comes first, and then its id, as in "{colour}": {key}')
    try:
        class_id = whole(value)
    except ParameterError as error:
        raise ParameterError(str(error), f"give `{key}` a class id, such as 1") from None
    if abs(class_id) >= 2**31:
        raise ParameterError(f"{class_id} is too large for a class id", "keep it within int32")
    return class_id


def dtype_for_ids(ids: Iterable[float]) -> DType:
    """Returns the smallest dtype that holds all the ids."""
    ids = list(ids)
    return next(dtype for dtype in _ID_DTYPES if holds(dtype, min(ids)) and holds(dtype, max(ids)))


class MaskMap:
    """The class id of each value. The keys are spelled as `MapEntries` does."""

    def __init__(self, ids: Mapping[str, int], fill: float = 0, transparent: int | None = None) -> None:
        """`transparent` is the id of transparent pixels, unless `ids` has one. None ignores alpha."""
        self.ids = dict(ids)
        self.transparent = self.ids.get(TRANSPARENT, transparent)
        self.output_ids = {*ids.values(), self.transparent or 0}
        self.dtype = dtype_for_ids([*self.output_ids, fill])  # of the result, whatever the file's is
        self.is_by_colour = any(key.startswith("#") for key in ids)

    def with_default_for(self, value: float, class_id: int) -> "MaskMap":
        """Returns the map with an id for this stored value, unless it lists one. Its dtype must hold it."""
        if self.is_by_colour:
            return self
        extended = copy(self)
        extended.ids = {value_name(np.array([value])): class_id} | self.ids
        return extended

    def nodata_after(self, nodata: float | None) -> int | None:
        """Returns the id of a NoData value, unless a class has that id too and would pass for NoData."""
        if nodata is None or self.is_by_colour:
            return None
        class_id = self.ids.get(value_name(np.array([nodata])))
        if class_id is None or list(self.ids.values()).count(class_id) > 1:
            return None
        return class_id


class MaskLayout(NamedTuple):
    """How a file stores its mask."""

    channels: int
    dtype: DType
    palette: bytes | None = None


@lru_cache(maxsize=16)
def lookup_for(mask_map: MaskMap, layout: MaskLayout) -> "MaskLookup":
    return MaskLookup(mask_map, layout)


class MaskLookup:
    """A map, fitted to masks of one layout. The messages of its errors follow the file's name."""

    def __init__(self, mask_map: MaskMap, layout: MaskLayout) -> None:
        channels, dtype, palette = layout
        if channels > 4 or (channels > 2 and dtype != UINT8):
            raise InputError(
                f"has {channels} channels of {dtype}, but `input.masks.map` takes one channel of ids, "
                "or 8-bit colours",
                "save the masks so",
            )
        if mask_map.is_by_colour and dtype != UINT8:
            raise InputError(f"holds {dtype} ids, but `input.masks.map` lists colours", "list its ids")
        self._map = mask_map
        self._dtype = dtype
        self._palette = palette
        self.has_alpha = channels in (2, 4)
        self._value_channels = channels - 1 if self.has_alpha else channels
        self._other_id = mask_map.ids.get(OTHER)
        self._listed = {key: id for key, id in mask_map.ids.items() if key not in (OTHER, TRANSPARENT)}
        # Ids may be stored as gray RGB. A real colour then shows a wrong map, which `other` must not hide.
        lists_numbers = bool(self._listed) and not mask_map.is_by_colour
        self._wants_gray = self._value_channels == 3 and lists_numbers

    def apply(self, pixels: Array) -> Array:
        """Returns the ids, in one channel. Raises an `InputError` if a value has none."""
        ids, are_all_listed = self._table.apply(pixels)
        is_transparent = None
        if self.has_alpha and self._map.transparent is not None:
            is_transparent = pixels[..., -1] == 0
        if not are_all_listed and (self._other_id is None or self._wants_gray):
            self._check_listed(pixels, is_transparent)
        if is_transparent is not None:
            ids[is_transparent] = self._map.transparent
        return ids

    @cached_attribute
    def _table(self) -> "kernels.ValueTable":
        values, ids = self._entries
        return kernels.ValueTable(values, np.array([*ids, self._other_id or 0], self._map.dtype))

    @cached_attribute
    def _entries(self) -> tuple[Array, list[int]]:
        """The stored values that have an id, as (count, channels), and their ids."""
        ids = self._ids_by_colour() if self._map.is_by_colour else self._ids_by_number()
        values = np.array(list(ids), self._dtype).reshape(-1, self._value_channels)
        return values, list(ids.values())

    def _ids_by_colour(self) -> dict[tuple[int, ...], int]:
        if self._value_channels == 3:
            return {rgb_of(name): class_id for name, class_id in self._listed.items() if name.startswith("#")}
        ids: dict[tuple[int, ...], int] = {}
        for value in range(256):
            name = shown_colour(value, self._palette)
            if name in self._listed:
                ids[(value,)] = self._listed[name]
        return ids

    def _ids_by_number(self) -> dict[tuple[int, ...], int]:
        ids: dict[tuple[int, ...], int] = {}
        if self._wants_gray and self._other_id is not None:
            for gray in range(256):
                ids[(gray, gray, gray)] = self._other_id
        for name, class_id in self._listed.items():
            value = int(name)
            if _is_exact(self._dtype, value):
                ids[(value,) * self._value_channels] = class_id
        return ids

    def _check_listed(self, pixels: Array, is_exempt: Array | None) -> None:
        """Raises an `InputError` that names some values without an id, if there are any."""
        values, ids = self._entries
        flag_unlisted = kernels.ValueTable(values, np.array([0] * len(ids) + [1], UINT8))
        flags, _ = flag_unlisted.apply(pixels)
        is_unlisted = flags[..., 0].view(bool)
        if is_exempt is not None:
            is_unlisted = is_unlisted & ~is_exempt
        rows = np.flatnonzero(is_unlisted.any(axis=1))
        if len(rows) == 0:
            return
        band = slice(rows[0], rows[0] + max(_SEARCHED_PIXELS // pixels.shape[1], 1))
        unlisted = pixels[band][is_unlisted[band]][:, : self._value_channels]
        raise self._unlisted_error(np.unique(unlisted, axis=0))

    def _unlisted_error(self, unlisted: Array) -> InputError:
        coloured = unlisted[(unlisted != unlisted[:, :1]).any(axis=1)]
        if self._wants_gray and len(coloured):
            return InputError(
                f"has colours, such as {value_name(coloured[0])}, but `input.masks.map` lists ids",
                'list the colours instead, as in {"#0000ff": 1}',
            )
        names = sorted_value_names({self._key_for(value) for value in unlisted[:_MOST_SORTED]})
        kind = "colour" if self._map.is_by_colour else "value"
        shown = ", ".join(names[:_MOST_NAMED])
        remedy = "add it, or `other: 255`"
        if len(names) > 1:
            kind += "s"
            remedy = "add them, or `other: 255`"
        if len(names) > _MOST_NAMED:
            shown += " and more"
            remedy += ", but first check that the mask was not blurred by JPEG or by a resize"
        return InputError(f"has the {kind} {shown}, which `input.masks.map` does not list", remedy)

    def _key_for(self, value: Array) -> str:
        """Spells a stored value as this map would list it."""
        if not self._map.is_by_colour:
            return value_name(value[:1])
        if len(value) == 3:
            return value_name(value)
        return shown_colour(int(value[0]), self._palette)


def _is_exact(dtype: DType, value: int) -> bool:
    """True if the dtype stores the value as it is. A float may round it to another."""
    return holds(dtype, value) and int(dtype.type(value)) == value


# The classes of a mask that was saved as JPEG, which blurs every edge into dozens of values

BLACK: Colour = (0, 0, 0)
WHITE: Colour = (255, 255, 255)
JPEG_NOISE = 32  # how far JPEG moves the mean of a flat patch beside an edge, at usual qualities
_JPEG_ROUNDING = 4  # how far JPEG moves a wholly flat block
_MOST_CLASSES = 32


def is_lossy_jpeg(header: Header) -> bool:
    return header.format == "jpeg" and header.info.dtype == UINT8 and not header.is_lossless


def is_gray(colour: Colour) -> bool:
    return min(colour) == max(colour)


def is_near(colour: Colour, others: Iterable[Colour], tolerance: int) -> bool:
    return any(np.abs(np.subtract(colour, other)).max() <= tolerance for other in others)


def rounded_colour(colour: Colour) -> Colour:
    """Undoes the small shift that JPEG gives a flat area, where the intended value is plain to see."""
    levels = np.array(colour)
    for usual in (0, 128, 255):
        levels[np.abs(levels - usual) <= _JPEG_ROUNDING] = usual
    return tuple(levels.tolist())


def colour_key(colour: Colour, as_gray: bool) -> str:
    """Spells a colour as a key of `masks.map`."""
    return str(colour[0]) if as_gray else value_name(np.array(colour, np.uint8))


def class_colours(pixels: Array) -> list[Colour]:
    """Returns the colours that fill flat areas of a mask, the commonest first."""
    # A constant block of 8 x 8 has no ringing, so it even tells ids such as 0 and 1 apart.
    constant_blocks = _flat_patches(pixels, side=8, spread=0)
    exact = _common_colours(constant_blocks, tolerance=0, least_patches=8)
    further = [colour for colour in _colours_of_small_areas(pixels) if not is_near(colour, exact, JPEG_NOISE)]
    return exact + further


def snap_to_colours(pixels: Array, colours: Sequence[Colour]) -> Array:
    """Gives each pixel the nearest of the colours. Raises an `AmbiguousInput` if an area has none of them."""
    for colour in _colours_of_small_areas(pixels):
        if not is_near(colour, colours, JPEG_NOISE):
            value = colour_key(rounded_colour(colour), is_gray(colour))
            raise AmbiguousInput(
                f"is a JPEG with a further class, of about {value}",
                "give every class an id, as in `--mask-map 0=0,128=1,255=2`",
            )
    table = np.array(colours, np.uint8)
    channels = pixels.shape[2]
    if all(map(is_gray, colours)):  # a table of 256 grays is far quicker, and these are the usual masks
        nearest_gray = np.abs(np.arange(256)[:, None] - table[:, 0].astype(int)).argmin(axis=1)
        green = pixels[..., channels // 2]
        return np.asarray(table[nearest_gray, :channels][green])
    nearest = np.zeros(pixels.shape[:2], np.intp)
    least_distance = np.full(pixels.shape[:2], np.iinfo(np.int32).max, np.int32)
    for number, colour in enumerate(colours):
        distance = np.square(pixels - np.array(colour, np.int32)).sum(axis=2, dtype=np.int32)
        nearest[distance < least_distance] = number
        np.minimum(least_distance, distance, out=least_distance)
    return np.asarray(table[nearest, :channels])


def _colours_of_small_areas(pixels: Array) -> list[Colour]:
    patches = _flat_patches(pixels, side=4, spread=8)
    return _common_colours(patches, tolerance=JPEG_NOISE, least_patches=3)


def _flat_patches(pixels: Array, side: int, spread: int) -> Array:
    """Returns the colour of each aligned square whose values differ by at most `spread`, as (count, 3)."""
    height = pixels.shape[0] // side * side
    width = pixels.shape[1] // side * side
    lowest = highest = pixels[:height:side, :width:side]
    for y, x in np.ndindex(side, side):  # NumPy is slow at reducing short axes
        one_of_each_patch = pixels[y:height:side, x:width:side]
        lowest = np.minimum(lowest, one_of_each_patch)
        highest = np.maximum(highest, one_of_each_patch)
    is_flat = (highest - lowest <= spread).all(axis=2)
    middles = lowest[is_flat] + (highest[is_flat] - lowest[is_flat]) // 2
    return np.broadcast_to(middles, (len(middles), 3)).astype(np.int32)


def _common_colours(patches: Array, tolerance: int, least_patches: int) -> list[Colour]:
    """Groups the patches by colour. A group counts if it has `least_patches`, and 2% of the foreground's."""
    packed, counts = np.unique(patches @ np.array([1 << 16, 1 << 8, 1], np.int32), return_counts=True)
    colours = (packed[:, None] >> np.array([16, 8, 0])) & 255
    groups: list[tuple[Colour, int]] = []
    while len(counts) and len(groups) < _MOST_CLASSES:
        commonest = colours[counts.argmax()]
        is_member = np.abs(colours - commonest).max(axis=1) <= tolerance
        groups.append((tuple(commonest.tolist()), int(counts[is_member].sum())))
        colours = colours[~is_member]
        counts = counts[~is_member]
    foreground = sum(count for _, count in groups[1:])
    return [colour for colour, count in groups if count >= max(least_patches, foreground / 50)]
