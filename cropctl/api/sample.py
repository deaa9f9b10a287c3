"""The `Sample` that a `Pipeline` and a `Dataset` give."""

from dataclasses import dataclass, field
from typing import Any

from cropctl.core.types import Array, Record


@dataclass(eq=False)
class Sample:
    """An image with all that goes with it. What it lacks is `None`. Its arrays are its own, and writable."""

    key: str
    """Its name, with the suffixes that the steps gave it."""
    image: Array
    """`(H, W, C)`. From a `Pipeline` that was given `(H, W)`, it is that unless a step adds channels.
    A volume, with its mask and its pair, has a depth before those axes."""
    mask: Array | None = None
    """`(H, W)`, or `(H, W, C)` if it has colours or was given so."""
    pair: Array | None = None
    """The second image, at a whole multiple of the first's size."""
    boxes: Array | None = None
    """`(N, 4)` float32: `x0, y0, x1, y1` in pixels, as in torchvision. `box_crop` takes TensorFlow's.
    Crowds and ignored objects are only in `meta`."""
    box_ids: Array | None = None
    """`(N,)` int64: each box's row among those given to a `Pipeline`, or its class in a `Dataset`."""
    class_id: int | None = None
    """The image's class."""
    caption: str | None = None
    """Its text, or the first of its `captions`."""
    meta: dict[str, Any] = field(default_factory=dict)
    """[Its record](output.md#receipts), with `source`, `placement` and `objects`. `source_box` is the
    `x0, y0, x1, y1` of what it shows of its source, and of a volume `x0, y0, z0, x1, y1, z1`. A table's
    `columns` are also there by their own names."""

    @property
    def captions(self) -> list[str]:
        """All its captions."""
        if "captions" in self.meta:
            return list(self.meta["captions"])
        return [] if self.caption is None else [self.caption]


def meta_of(record: Record) -> Record:
    """Returns a sample's `meta`: its record, with a table's columns and its `source_box`."""
    spans = {}  # what the sample shows of each of the source's axes
    for axis in record["placement"].values():
        start = axis["offset"] + axis["scale"] * axis["start"]
        stop = axis["offset"] + axis["scale"] * axis["stop"]
        spans[axis["source_axis"]] = sorted((start, stop))  # a flip has a negative scale
    starts = []
    stops = []
    for source_axis in sorted(spans, reverse=True):  # x comes first
        start, stop = spans[source_axis]
        starts.append(start)
        stops.append(stop)
    return {**record.get("columns", {}), **record, "source_box": (*starts, *stops)}
