"""Sums up a set's labels for `inspect`: its objects by class, size and tiling, and its masks by value."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product

import numpy as np

from cropctl.core.models import validated
from cropctl.core.types import Array, Record, Size
from cropctl.errors import PipelineError
from cropctl.images.mask_values import MOST_COUNTED, ValueCounts, sorted_value_names
from cropctl.job.manifest import UNSPLIT
from cropctl.labels.box import SLACK
from cropctl.labels.catalog import Catalog
from cropctl.labels.model import Object
from cropctl.preflight.image_stats import spread
from cropctl.steps.tiles import Tile

USUAL_SIZES = ("128", "256", "512", "640", "1024", "2048")
USUAL_OVERLAPS = ("0", "10%", "20%", "50%")


class Tilings:
    """The tile sizes and overlaps to compare, which are the usual ones unless the user names others.

    Counts that are kept by tiling go by its position in `tiles`.
    """

    def __init__(self, sizes: Sequence[str] = (), overlaps: Sequence[str] = ()) -> None:
        self.are_requested = bool(sizes or overlaps)
        self.has_usual_sizes = not sizes
        self.tiles: dict[tuple[str, str], Tile] = {}  # by size and overlap, as they were typed
        for size, overlap in product(sizes or USUAL_SIZES, overlaps or USUAL_OVERLAPS):
            try:
                self.tiles[size, overlap] = _tile_step(size, overlap)
            except PipelineError:
                if sizes or size == USUAL_SIZES[-1]:  # an overlap in pixels need not fit the smaller sizes
                    raise


def _tile_step(size: str, overlap: str) -> Tile:
    parameters = {"size": size, "overlap": overlap}
    flags = f"--size {size} --overlap {overlap}"
    return validated(lambda: Tile.model_validate(parameters), lambda _: flags, PipelineError)


@dataclass
class ClassCounts:
    """The objects of one class, in one image or in many."""

    images: int = 0
    crowds: int = 0
    sides: Counter[int] = field(default_factory=Counter)  # objects by their longer side, in whole pixels
    whole: Counter[int] = field(default_factory=Counter)  # objects that some tile shows whole, by tiling
    splits: Counter[str | None] = field(default_factory=Counter)

    @property
    def objects(self) -> int:
        return self.sides.total()

    def add(self, other: "ClassCounts") -> None:
        self.images += other.images
        self.crowds += other.crowds
        self.sides.update(other.sides)
        self.whole.update(other.whole)
        self.splits.update(other.splits)

    def whole_share(self, tiling: int) -> float | None:
        """Returns the share of the objects that a tiling shows whole, or None if there is no object."""
        objects = self.objects
        return self.whole[tiling] / objects if objects else None

    def to_record(self, splits: Sequence[str]) -> Record:
        return {
            "objects": self.objects,
            "images": self.images,
            "crowds": self.crowds,
            "splits": {split: self.splits[split] for split in splits},
            "longer_side": spread(self.sides),
        }


class LabelStats:
    """The counts of one image or of many, in memory that does not follow the number of objects."""

    def __init__(self) -> None:
        self._classes: dict[int, ClassCounts] = defaultdict(ClassCounts)
        self._images = 0
        self._empty_images = 0
        self._tiles = Counter[int]()  # by tiling

    @classmethod
    def of_image(cls, objects: Sequence[Object], size: Size, tilings: Tilings) -> "LabelStats":
        stats = cls()
        stats._images = 1
        grids = [_tile_origins(tile, size) for tile in tilings.tiles.values()]
        for number, (tops, lefts) in enumerate(grids):
            stats._tiles[number] = len(tops) * len(lefts)
        if not objects:
            stats._empty_images = 1
            return stats

        x0, y0, x1, y1 = np.array([obj.extent for obj in objects]).T
        sides = np.rint(np.maximum(x1 - x0, y1 - y0)).astype(int)
        categories = np.array([obj.category for obj in objects])
        is_crowd = np.array([obj.is_crowd_or_ignored for obj in objects])
        is_whole = np.empty((len(grids), len(objects)), bool)
        for number, tile in enumerate(tilings.tiles.values()):
            tops, lefts = grids[number]
            height, width = tile.size
            is_whole[number] = _lie_in_one_tile(y0, y1, tops, height) & _lie_in_one_tile(x0, x1, lefts, width)

        for category in np.unique(categories).tolist():
            in_class = categories == category
            whole_by_tiling = is_whole[:, in_class].sum(axis=1).tolist()
            stats._classes[category] = ClassCounts(
                images=1,
                crowds=int(is_crowd[in_class].sum()),
                sides=Counter(sides[in_class].tolist()),
                whole=Counter(dict(enumerate(whole_by_tiling))),
            )
        return stats

    def add(self, split: str | None, other: "LabelStats") -> None:
        """Adds the counts of an image in this split."""
        self._images += other._images
        self._empty_images += other._empty_images
        self._tiles.update(other._tiles)
        for category, counts in other._classes.items():
            self._classes[category].add(counts)
            self._classes[category].splits[split] += counts.objects

    def ids_by_split(self) -> dict[str | None, set[int]]:
        """Returns the classes that each split has objects of."""
        ids = defaultdict(set)
        for category, counts in self._classes.items():
            for split in counts.splits:
                ids[split].add(category)
        return ids

    def summary(self, catalog: Catalog, tilings: Tilings) -> Record:
        """Returns what `inspect --json` prints under `labels`. A `whole` list has a share for each tiling."""
        classes = [self._classes.get(category, ClassCounts()) for category in range(len(catalog.names))]
        total = ClassCounts()
        for counts in classes:
            total.add(counts)
        total.images = self._images - self._empty_images
        splits = sorted(split for split in total.splits if split)
        shown = self._tilings_worth_showing(tilings)

        class_records = []
        for name, counts in zip(catalog.names, classes, strict=True):
            whole = [counts.whole_share(number) for number in range(len(shown))]
            class_records.append({"name": name, **counts.to_record(splits), "whole": whole})
        tiling_records = []
        for number, (size, overlap) in enumerate(shown):
            tiling_records.append(
                {
                    "size": size,
                    "overlap": overlap,
                    "tiles": self._tiles[number],
                    "whole": total.whole_share(number),
                }
            )
        return {
            "format": catalog.format,
            "task": catalog.yolo_task,
            **total.to_record(splits),
            "images_without_objects": self._empty_images,
            "classes": class_records,
            "tilings": tiling_records,
        }

    def _tilings_worth_showing(self, tilings: Tilings) -> list[tuple[str, str]]:
        """Leaves out the usual sizes beyond the first at which every image is a single tile."""
        all_tilings = list(tilings.tiles)
        if not tilings.has_usual_sizes:
            return all_tilings
        for number, (largest_size, _) in enumerate(all_tilings):
            if self._tiles[number] == self._images:
                return [(size, overlap) for size, overlap in all_tilings if int(size) <= int(largest_size)]
        return all_tilings


@lru_cache(maxsize=4096)
def _tile_origins(tile: Tile, size: Size) -> tuple[Array, Array]:
    """Returns where the rows of tiles start, and where the columns do."""
    rows, columns = tile.grid(size)
    return np.array([row.start for row in rows]), np.array([column.start for column in columns])


def _lie_in_one_tile(lows: Array, highs: Array, origins: Array, tile_length: int) -> Array:
    """True for each interval that lies in one tile. Only the last tile to start before it need be tried."""
    starts = origins[np.maximum(origins.searchsorted(lows + SLACK, "right") - 1, 0)]
    return highs - SLACK <= starts + tile_length


class MaskStats:
    """What `inspect --masks` prints: the pixels of each value in each split, and the masks that have it."""

    def __init__(self) -> None:
        self._masks = Counter[str]()  # by split
        self._pixels: dict[str, ValueCounts] = defaultdict(ValueCounts)  # by split
        self._masks_with_value = Counter[str]()

    def add(self, split: str | None, counts: Mapping[str, int] | None) -> None:
        """Adds one mask. None stands for more values than are counted."""
        self._masks[split or UNSPLIT] += 1
        self._pixels[split or UNSPLIT].update(counts)
        if counts and len(self._masks_with_value) <= MOST_COUNTED:
            self._masks_with_value.update(counts.keys())

    def summary(self) -> Record:
        """Returns the counts. `mask_pixels` is as in a run's report, or None if there are too many values."""
        masks = dict(sorted(self._masks.items()))
        pixels = {split: self._pixels[split].to_record() for split in sorted(self._pixels)}
        if None in pixels.values() or len(self._masks_with_value) > MOST_COUNTED:
            return {"masks": masks, "mask_pixels": None, "masks_with_value": None}
        values = sorted_value_names(self._masks_with_value)
        masks_with_value = {value: self._masks_with_value[value] for value in values}
        return {"masks": masks, "mask_pixels": pixels, "masks_with_value": masks_with_value}
