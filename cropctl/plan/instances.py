"""`untile --instances`: one id for each object of an image, from tiles that each number their own.

An object as one tile shows it is a *sighting*. A first pass reads every tile once, keeps it compressed in a
temporary file, and groups the sightings that cover the same pixels. Any window can then be painted. So memory
follows the number of objects, and not the size of the image.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from isal import isal_zlib

from cropctl.core.types import Array, DType, Region
from cropctl.errors import InputError
from cropctl.plan.calls import batch_size_of, in_batches, render_together
from cropctl.plan.join_stages import Piece
from cropctl.plan.overlaps import Extent, Meetings, TileLayout, count_regions, neighbours, numbered
from cropctl.plan.render import Renderer, Stage
from cropctl.storage.streams import TemporaryBytes

# Two sightings are of one object if they share more than this of the smaller, where both tiles see them.
LEAST_SHARED = 0.5
# A tile with one id may show an object that its border cuts in two, but hardly in so many pieces.
_REGIONS_OF_A_PLAIN_MASK = 4


@dataclass(eq=False)
class Instances(Stage):
    """A map of the objects of all the tiles, numbered from 1. A pixel is that of the nearest tile."""

    pieces: list[Piece]  # row by row
    fill: Array
    key: str  # of the image, for messages
    works_in_bands = True

    def render(self, renderer: Renderer, region: Region) -> Array:
        layout, tiles, objects = renderer.memo.get(self, partial(self._find_objects, renderer))
        window = Extent.of(region)
        parts = {}
        out = np.full(window.shape, self.fill[0], self.dtype)
        for number in layout.near(window):
            part = window.shared_with(layout.areas[number])
            if not part.is_empty:
                parts[number] = part
                out[part.within(window)] = 0

        for number, part in parts.items():
            sightings = tiles[number].read_numbers()[part.within(layout.areas[number])]
            ids, is_main = objects.in_tile(number)
            pixels = ids[sightings]
            target = out[part.within(window)]
            # Where the nearest tile has missed an object, its main sighting completes it.
            is_painted = layout.core(number, part) | (is_main[sightings] & (target == 0))
            np.copyto(target, pixels, where=is_painted & (pixels > 0))
        return out[..., None]

    def _find_objects(self, renderer: Renderer) -> tuple[TileLayout, list["_Tile"], "_Objects"]:
        layout = TileLayout(self.pieces)
        tiles = self._read_tiles(renderer, layout)
        if all(tile.has_one_id for tile in tiles) and any(tile.is_plain_mask for tile in tiles):
            raise InputError(
                f"the predictions for {renderer.key_prefix}{self.key} give all objects one value, so they "
                "are masks and not instances",
                "give each object of a tile a number of its own, or leave out --instances",
            )
        sightings = _Sightings(tiles)
        links = renderer.map(partial(sightings.links_from, layout), range(len(tiles)))
        return layout, tiles, sightings.objects(np.concatenate([_NO_LINKS, *links]), self.dtype)

    def _read_tiles(self, renderer: Renderer, layout: TileLayout) -> list["_Tile"]:
        spool = renderer.memo.get(_Spool, _Spool)  # one for all the pages of a stack

        def read_batch(numbers: Sequence[int]) -> list[_Tile]:
            tiles = []
            all_pixels = render_together(renderer, [self.pieces[number].recipe for number in numbers])
            for number, pixels in zip(numbers, all_pixels, strict=True):
                area = layout.areas[number]
                tile = numbered(pixels)
                if not tile:
                    *depth, top, left = area.starts
                    place = f"row {top} and column {left}"
                    if depth:
                        place = f"slice {depth[0]}, {place}"
                    raise InputError(
                        f"the prediction for {renderer.key_prefix}{self.key} at {place} has values that are "
                        "not whole numbers",
                        "for --instances, save each object's id and not the model's scores",
                    )
                tiles.append(_Tile(tile.numbers, layout.core(number, area), spool))
            return tiles

        batch_size = batch_size_of(self.pieces[0].recipe) if self.pieces else 1
        batches = renderer.map(read_batch, in_batches(range(len(self.pieces)), batch_size))
        return [tile for batch in batches for tile in batch]


class _Spool:
    """Holds arrays in a temporary file. Threads may share it."""

    def __init__(self) -> None:
        self._file = TemporaryBytes()
        self._lock = threading.Lock()

    def put(self, array: Array) -> Callable[[], Array]:
        """Stores an array, and returns the function that reads it back."""
        data = isal_zlib.compress(array.tobytes(), 1)
        with self._lock:
            offset = self._file.append(data)
        return partial(self._read, offset, len(data), array.shape, array.dtype)

    def _read(self, offset: int, length: int, shape: tuple[int, ...], dtype: DType) -> Array:
        return np.frombuffer(isal_zlib.decompress(self._file.read(offset, length)), dtype).reshape(shape)


class _Tile:
    """What is kept of a tile. Its arrays have an item for the background, and then one for each sighting."""

    def __init__(self, numbers: Array, core: Array, spool: _Spool) -> None:
        self.read_numbers = spool.put(numbers)
        self.areas = np.bincount(numbers.ravel())
        self.core_areas = np.bincount(numbers[core], minlength=len(self.areas))
        self.core_areas[0] = 0
        self.has_one_id = len(self.areas) <= 2
        self.is_plain_mask = self.has_one_id and count_regions(numbers) >= _REGIONS_OF_A_PLAIN_MASK

        self._is_cut = np.zeros(len(self.areas), bool)
        for axis in range(numbers.ndim):
            self._is_cut[numbers.take((0, -1), axis)] = True
        self._is_cut[0] = False
        self._touching = set(_touching_pairs(numbers * self._is_cut[numbers]))

    def may_be_one_object(self, first: int, second: int) -> bool:
        """True for two sightings that may join beyond the border. The model has told any others apart."""
        are_cut = self._is_cut[first] and self._is_cut[second]
        return bool(are_cut) and (min(first, second), max(first, second)) not in self._touching


def _touching_pairs(numbers: Array) -> Iterator[tuple[int, int]]:
    """Yields the objects that lie side by side, the lower number first."""
    for axis in range(numbers.ndim):
        before, after = neighbours(numbers, axis)
        touch = (before != after) & (before > 0) & (after > 0)
        pairs = np.sort([before[touch], after[touch]], axis=0)
        yield from zip(*pairs.tolist(), strict=True)


class _Objects(NamedTuple):
    """The object of every sighting."""

    starts: Array  # as in `_Sightings`
    ids: Array  # 0 for a sighting that is left out
    is_main: Array  # true for the sighting that supplies most of its object

    def in_tile(self, number: int) -> tuple[Array, Array]:
        """Returns `ids` and `is_main` by the tile's own numbers."""
        part = slice(self.starts[number], self.starts[number + 1])
        return self.ids[part], self.is_main[part]


_NO_LINKS = np.empty((0, 3), np.int64)  # a link is two sightings, and the pixels that they share
_Members = dict[int, list[int]]  # the sightings of one object: for each tile, by its own numbers


class _Sightings:
    """The sightings of all the tiles, numbered on from tile to tile."""

    def __init__(self, tiles: list[_Tile]) -> None:
        self._tiles = tiles
        counts = np.array([0, *(len(tile.areas) for tile in tiles)])
        self._starts = counts.cumsum()  # of each tile's sightings, and at last their total

    def links_from(self, layout: TileLayout, number: int) -> Array:
        """Returns the links between a tile and those that come after it."""
        numbers = self._tiles[number].read_numbers()
        links = [_NO_LINKS]
        for _, other, in_tile, in_other in layout.contacts(number):
            if not numbers[in_tile].any():
                continue
            meetings = Meetings.between(numbers[in_tile], self._tiles[other].read_numbers()[in_other])
            first = self._starts[number] + meetings.first
            second = self._starts[other] + meetings.second
            is_link = meetings.shared > LEAST_SHARED * np.minimum(meetings.first_area, meetings.second_area)
            links.append(np.stack([first, second, meetings.shared], axis=1)[is_link])
        return np.concatenate(links)

    def objects(self, links: Array, dtype: DType) -> _Objects:
        """Groups the sightings into objects, and numbers those in the order of the tiles."""
        groups = self._groups(links)
        nothing = np.empty(0, np.int64)
        areas = np.concatenate([nothing, *(tile.areas for tile in self._tiles)])
        core_areas = np.concatenate([nothing, *(tile.core_areas for tile in self._tiles)])

        order = np.lexsort((-core_areas, groups))
        main = np.sort(order[np.diff(groups[order], prepend=-1) != 0])
        supplied = np.bincount(groups, core_areas)[groups[main]]
        # What a tile sees mostly outside its core, and no nearer tile sees, would leave only a sliver.
        main = main[2 * supplied >= areas[main]]
        main = main[core_areas[main] > 0]

        ids_by_group = np.zeros(len(groups), dtype)
        ids_by_group[groups[main]] = np.arange(1, len(main) + 1)
        is_main = np.zeros(len(groups), bool)
        is_main[main] = True
        return _Objects(self._starts, ids_by_group[groups], is_main)

    def _groups(self, links: Array) -> Array:
        """Follows the strongest links first. Returns each sighting's group, named by one of its members."""
        groups = np.arange(self._starts[-1])
        joined: dict[int, _Members] = {}  # the groups that have several members
        for first, second, _ in links[np.argsort(-links[:, 2], kind="stable")]:
            larger, smaller = int(groups[first]), int(groups[second])
            if larger == smaller:
                continue
            staying = joined.get(larger) or self._alone(larger)
            moving = joined.get(smaller) or self._alone(smaller)
            if len(staying) < len(moving):
                larger, smaller = smaller, larger
                staying, moving = moving, staying
            if not self._may_be_one_object(staying, moving):
                continue
            for tile, numbers in moving.items():
                staying.setdefault(tile, []).extend(numbers)
                groups[self._starts[tile] + numbers] = larger
            joined[larger] = staying
            joined.pop(smaller, None)
        return groups

    def _alone(self, sighting: int) -> _Members:
        tile = int(self._starts.searchsorted(sighting, side="right")) - 1
        return {tile: [sighting - int(self._starts[tile])]}

    def _may_be_one_object(self, staying: _Members, moving: _Members) -> bool:
        """False if a tile has told the two groups apart. So one tile's mistake joins no chain of objects."""
        for tile, numbers in moving.items():
            for first, second in product(numbers, staying.get(tile, ())):
                if not self._tiles[tile].may_be_one_object(first, second):
                    return False
        return True
