"""Sums up a set's objects: how many each class has, their sizes, and how many a tiling would show whole."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product

import numpy as np

from cropctl.core.models import validated
from cropctl.core.types import Array, Record, Size
from cropctl.errors import PipelineError
from cropctl.labels.box import SLACK
from cropctl.labels.catalog import Catalog
from cropctl.labels.model import Object
from cropctl.preflight.image_stats import spread
from cropctl.steps.tiles import Tile

USUAL_SIZES = ("128", "256", "512", "640", "1024", "2048")
USUAL_OVERLAPS = ("0", "10%", "20%", "50%")


class Tilings:
    """The tile sizes and overlaps to compare. Where none are given, the usual ones."""

    def __init__(self, sizes: Sequence[str] = (), overlaps: Sequence[str] = ()) -> None:
        self.are_given, self.has_usual_sizes = bool(sizes or overlaps), not sizes
        self.tiles: dict[tuple[str, str], Tile] = {}  # by size and overlap, as they were typed
        for size, overlap in product(sizes or USUAL_SIZES, overlaps or USUAL_OVERLAPS):
            try:
                self.tiles[size, overlap] = _tile(size, overlap)
            except PipelineError:
                if sizes or size == USUAL_SIZES[-1]:  # an overlap in pixels need not fit the smaller sizes
                    raise


def _tile(size: str, overlap: str) -> Tile:
    given = {"size": size, "overlap": overlap}
    return validated(
        lambda: Tile.model_validate(given), lambda _: f"--size {size} --overlap {overlap}", PipelineError
    )


@dataclass
class ClassCounts:
    """The objects of one class, in one image or in many."""

    images: int = 0
    crowds: int = 0
    sides: Counter[int] = field(default_factory=Counter)  # objects by their longer side, in whole pixels
    whole: Counter[int] = field(default_factory=Counter)  # objects that some tile shows whole, by tiling
    splits: Counter[str | None] = field(default_factory=Counter)

    def add(self, other: "ClassCounts") -> None:
        self.images += other.images
        self.crowds += other.crowds
        self.sides.update(other.sides)
        self.whole.update(other.whole)
        self.splits.update(other.splits)


class LabelStats:
    """The counts of one image or of many, in memory that does not follow the number of objects."""

    def __init__(self) -> None:
        self.classes: dict[int, ClassCounts] = defaultdict(ClassCounts)
        self._images = self._empty_images = 0
        self._tiles = Counter[int]()  # by tiling

    @classmethod
    def of_image(cls, objects: Sequence[Object], size: Size, tilings: Tilings) -> "LabelStats":
        stats, grids = cls(), [_origins(tile, size) for tile in tilings.tiles.values()]
        stats._images, stats._empty_images = 1, int(not objects)
        stats._tiles.update({n: len(rows) * len(columns) for n, (rows, columns) in enumerate(grids)})
        if not objects:
            return stats
        x0, y0, x1, y1 = np.array([obj.extent for obj in objects]).T
        sides = np.rint(np.maximum(x1 - x0, y1 - y0)).astype(int)
        categories = np.array([obj.category for obj in objects])
        crowds = np.array([obj.is_crowd_or_ignored for obj in objects])
        whole = np.array(
            [
                _are_held(y0, y1, rows, tile.size[0]) & _are_held(x0, x1, columns, tile.size[1])
                for tile, (rows, columns) in zip(tilings.tiles.values(), grids, strict=True)
            ]
        )
        for category in np.unique(categories).tolist():
            own = categories == category
            stats.classes[category] = ClassCounts(
                images=1,
                crowds=int(crowds[own].sum()),
                sides=Counter(sides[own].tolist()),
                whole=Counter(dict(enumerate(whole[:, own].sum(axis=1).tolist()))),
            )
        return stats

    def add(self, split: str | None, other: "LabelStats") -> None:
        """Adds the counts of an image in this split."""
        self._images += other._images
        self._empty_images += other._empty_images
        self._tiles.update(other._tiles)
        for category, counts in other.classes.items():
            self.classes[category].add(counts)
            self.classes[category].splits[split] += counts.sides.total()

    def ids_by_split(self) -> dict[str | None, set[int]]:
        """The classes that each split has objects of."""
        ids = defaultdict(set)
        for category, counts in self.classes.items():
            for split in counts.splits:
                ids[split].add(category)
        return ids

    def summary(self, catalog: Catalog, tilings: Tilings) -> Record:
        """What `inspect --json` prints under `labels`. Each `whole` list has a share for each tiling."""
        classes = [self.classes.get(category) or ClassCounts() for category in range(len(catalog.names))]
        in_all = ClassCounts()
        for counts in classes:
            in_all.add(counts)
        in_all.images = self._images - self._empty_images
        shown, splits = self._worth_showing(tilings), sorted(filter(None, in_all.splits))
        total = _figures(in_all, splits, len(shown))
        return {
            "format": catalog.format,
            "task": catalog.yolo_task,
            **{key: value for key, value in total.items() if key != "whole"},
            "images_without_objects": self._empty_images,
            "classes": [
                {"name": name} | _figures(counts, splits, len(shown))
                for name, counts in zip(catalog.names, classes, strict=True)
            ],
            "tilings": [
                {"size": size, "overlap": overlap, "tiles": self._tiles[n], "whole": total["whole"][n]}
                for n, (size, overlap) in enumerate(shown)
            ],
        }

    def _worth_showing(self, tilings: Tilings) -> list[tuple[str, str]]:
        """Leaves out the usual sizes beyond the first at which every image is a single tile."""
        named = list(tilings.tiles)
        ample = next((size for n, (size, _) in enumerate(named) if self._tiles[n] == self._images), None)
        if not (tilings.has_usual_sizes and ample):
            return named
        return [(size, overlap) for size, overlap in named if int(size) <= int(ample)]


def _figures(counts: ClassCounts, splits: Sequence[str], tilings: int) -> Record:
    objects = counts.sides.total()
    return {
        "objects": objects,
        "images": counts.images,
        "crowds": counts.crowds,
        "splits": {split: counts.splits[split] for split in splits},
        "longer_side": spread(counts.sides),
        "whole": [counts.whole[n] / objects if objects else None for n in range(tilings)],
    }


@lru_cache(maxsize=4096)
def _origins(tile: Tile, size: Size) -> tuple[Array, ...]:
    """Where the rows of tiles start, and the columns."""
    return tuple(np.array([window.start for window in windows]) for windows in tile.grid(size))


def _are_held(lows: Array, highs: Array, origins: Array, length: int) -> Array:
    """Whether each interval lies in one tile. Only the last tile that starts before it need be tried."""
    starts = origins[np.maximum(origins.searchsorted(lows + SLACK, "right") - 1, 0)]
    return highs - SLACK <= starts + length
