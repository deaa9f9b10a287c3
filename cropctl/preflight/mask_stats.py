"""Sums up a set's masks: the pixels of each value in each split, and the masks that have it."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from cropctl.core.types import Record
from cropctl.images.mask_values import MOST_COUNTED, ValueCounts, sorted_value_names
from cropctl.job.manifest import UNSPLIT


class MaskStats:
    """The counts that `inspect --masks` prints."""

    def __init__(self) -> None:
        self._masks = Counter[str]()  # by split
        self._pixels: dict[str, ValueCounts] = defaultdict(ValueCounts)  # likewise
        self._having = Counter[str]()  # the masks that have each value

    def add(self, split: str | None, counts: Mapping[str, int] | None) -> None:
        """Adds one mask. None stands for more values than are counted."""
        self._masks[split or UNSPLIT] += 1
        self._pixels[split or UNSPLIT].update(counts)
        if counts and len(self._having) <= MOST_COUNTED:
            self._having.update(counts.keys())

    def summary(self) -> Record:
        """`mask_pixels` is as in a run's report. It is None if the masks have too many values to count."""
        pixels = {split: self._pixels[split].to_record() for split in sorted(self._pixels)}
        is_counted = None not in pixels.values() and len(self._having) <= MOST_COUNTED
        having = {value: self._having[value] for value in sorted_value_names(self._having)}
        return {
            "masks": dict(sorted(self._masks.items())),
            "mask_pixels": pixels if is_counted else None,
            "masks_with_value": having if is_counted else None,
        }
