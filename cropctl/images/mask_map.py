"""Turns a mask's values or colours into class ids."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cropctl import kernels
from cropctl.core.caching import cached_attribute
from cropctl.core.dtypes import holds
from cropctl.core.types import Array, DType
from cropctl.errors import InputError
from cropctl.images.header import UINT8
from cropctl.images.mask_values import OTHER, TRANSPARENT, colour_of, in_order, levels_of, name_of

MOST_NAMED = 8  # of the values that a map lacks
_ID_DTYPES = tuple(map(np.dtype, ("uint8", "uint16", "int16", "int32")))


def dtype_for_ids(ids: Iterable[float]) -> DType:
    """The smallest dtype that holds them all."""
    ids = list(ids)
    return next(dtype for dtype in _ID_DTYPES if holds(dtype, min(ids)) and holds(dtype, max(ids)))


class MaskLayout(NamedTuple):
    """How a file stores its mask."""

    channels: int
    dtype: DType
    palette: bytes | None = None


class MaskMap:
    """The class id of each value. The keys are spelled as `MapEntries` does."""

    def __init__(self, ids: Mapping[str, int], fill: float = 0, transparent: int | None = None) -> None:
        """`transparent` is the id of transparent pixels, unless `ids` has one. None ignores alpha."""
        self.ids = dict(ids)
        self.transparent = self.ids.get(TRANSPARENT, transparent)
        self.output_ids = {*ids.values(), self.transparent or 0}
        self.dtype = dtype_for_ids([*self.output_ids, fill])  # of the result, whatever the file's is
        self.is_by_colour = any(key.startswith("#") for key in ids)

    def nodata_after(self, nodata: float | None) -> int | None:
        """The id of a NoData value. If a class has that id too, its pixels must not pass for NoData."""
        if nodata is None or self.is_by_colour:
            return None
        class_id = self.ids.get(name_of(np.array([nodata])))
        return class_id if list(self.ids.values()).count(class_id) == 1 else None  # type: ignore[arg-type]


@lru_cache(maxsize=16)
def lookup_for(mask_map: MaskMap, layout: MaskLayout) -> "MaskLookup":
    return MaskLookup(mask_map, layout)


class MaskLookup:
    """A map, fitted to masks of one layout. The messages of its errors follow the file's name."""

    def __init__(self, mask_map: MaskMap, layout: MaskLayout) -> None:
        self._map, (channels, self._dtype, self._palette) = mask_map, layout
        if channels > 4 or (channels > 2 and self._dtype != UINT8):
            raise InputError(
                f"has {channels} channels of {self._dtype}, but `input.masks.map` takes one channel of ids, "
                "or 8-bit colours",
                "save the masks so",
            )
        if mask_map.is_by_colour and self._dtype != UINT8:
            raise InputError(f"holds {self._dtype} ids, but `input.masks.map` lists colours", "list its ids")
        self.has_alpha = channels in (2, 4)
        self._channels = channels - self.has_alpha
        self._other = mask_map.ids.get(OTHER)
        # Ids may be stored as gray RGB. A real colour then shows a wrong map, which `other` must not hide.
        self._wants_gray = self._channels == 3 and self._lists_ids

    @property
    def _lists_ids(self) -> bool:
        return not self._map.is_by_colour and bool(self._map.ids.keys() - {OTHER, TRANSPARENT})

    def apply(self, pixels: Array) -> Array:
        """Returns the ids, in one channel. Raises an `InputError` if a value has none."""
        ids, all_listed = self._table.apply(pixels)
        clear = pixels[..., -1] == 0 if self.has_alpha and self._map.transparent is not None else None
        if not all_listed and (self._other is None or self._wants_gray):
            self._check_listed(pixels, clear)
        if clear is not None:
            ids[clear] = self._map.transparent
        return ids

    @cached_attribute
    def _entries(self) -> tuple[Array, list[int]]:
        """The stored values that have an id, as (count, channels), and their ids."""
        ids = self._map.ids
        entries: dict[tuple[int, ...], int]
        if self._map.is_by_colour and self._channels == 3:
            entries = {levels_of(key): ids[key] for key in ids if key.startswith("#")}
        elif self._map.is_by_colour:
            colours = (colour_of(n, self._palette) for n in range(256))
            entries = {(n,): ids[colour] for n, colour in enumerate(colours) if colour in ids}
        else:
            listed = {int(key): ids[key] for key in ids.keys() - {OTHER, TRANSPARENT}}
            if self._wants_gray and self._other is not None:
                listed = dict.fromkeys(range(256), self._other) | listed
            entries = {(n,) * self._channels: id for n, id in listed.items() if _is_exact(self._dtype, n)}
        return np.array(list(entries), self._dtype).reshape(-1, self._channels), list(entries.values())

    @cached_attribute
    def _table(self) -> "kernels.ValueTable":
        values, ids = self._entries
        return kernels.ValueTable(values, np.array([*ids, self._other or 0], self._map.dtype))

    def _check_listed(self, pixels: Array, exempt: Array | None) -> None:
        values, ids = self._entries
        is_unlisted = kernels.ValueTable(values, np.array([0] * len(ids) + [1], UINT8)).apply(pixels)[0]
        unlisted = is_unlisted[..., 0].view(bool) & (True if exempt is None else ~exempt)
        for row in unlisted.any(axis=1).nonzero()[0][:1]:
            # A band is enough to name some values, and all of a wrong mask would take long to sort.
            band = slice(row, row + max((1 << 18) // pixels.shape[1], 1))
            raise InputError(
                self._describe(np.unique(pixels[band][unlisted[band]][:, : self._channels], axis=0))
            )

    def _describe(self, unlisted: Array) -> str:
        coloured = unlisted[(unlisted != unlisted[:, :1]).any(axis=1)]
        if self._wants_gray and len(coloured):
            return (
                f"has colours, such as {name_of(coloured[0])}, but `input.masks.map` lists ids; "
                'list the colours instead, as in {"#0000ff": 1}'
            )
        if self._map.is_by_colour:
            names = [
                name_of(v) if len(v) == 3 else colour_of(int(v[0]), self._palette) for v in unlisted[:4096]
            ]
        else:
            names = [name_of(value[:1]) for value in unlisted[:4096]]
        return _unlisted(in_order(set(names)), "colour" if self._map.is_by_colour else "value")


def _is_exact(dtype: DType, value: int) -> bool:
    """Whether the dtype stores the value as it is. A float may round it to another."""
    return holds(dtype, value) and int(dtype.type(value)) == value


def _unlisted(names: Sequence[str], kind: str) -> str:
    if len(names) == 1:
        return f"has the {kind} {names[0]}, which `input.masks.map` does not list; add it, or `other: 255`"
    shown, way_out = ", ".join(names[:MOST_NAMED]), "add them, or `other: 255`"
    if len(names) > MOST_NAMED:
        shown += " and more"
        way_out += ", but first check that the mask was not blurred by JPEG or by a resize"
    return f"has the {kind}s {shown}, which `input.masks.map` does not list; {way_out}"
