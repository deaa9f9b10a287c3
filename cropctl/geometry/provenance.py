"""Records how a sample was made from its source, so that `untile` can put it back."""

import marshal
from collections.abc import Iterable
from functools import lru_cache
from itertools import starmap
from typing import Any, Literal, NamedTuple

from cropctl.core.types import Size
from cropctl.geometry.placement import Placement
from cropctl.geometry.window import Window, size_of

Blend = Literal["auto", "mean", "hann", "gaussian", "center", "vote"]
Fill = tuple[int | float, ...]
_MOST_SHARED = 4096


class Spot(NamedTuple):
    """A tile's place on one axis of an image.

    The tile supplies the pixels from `start` to `stop`. The whole tile, which may reach further, decides the
    blending weights.
    """

    start: int
    stop: int
    tile_start: int
    tile_length: int


class Frame(NamedTuple):
    """An image as it was just before `step` cut it into tiles. `tiles` is how many that gave."""

    step: str  # tile or space_to_batch
    key: str
    size: Size
    placement: Placement  # in the previous cut's tile, or in the source if there is none
    tiles: int
    fill: Fill | None

    @property
    def is_interleaved(self) -> bool:
        """True if the tiles are space-to-batch phases, rather than contiguous patches."""
        return self.step == "space_to_batch"


class Cut(NamedTuple):
    """One tiling that a sample went through: the image that was cut, and the sample's windows in it."""

    frame: Frame
    windows: tuple[Window, ...]

    def to_record(self) -> dict[str, Any]:
        record = self.frame._asdict()
        record["placement"] = self.frame.placement.to_record()
        if self.frame.fill:
            record["fill"] = [repr(value) for value in self.frame.fill]  # JSON has no NaN
        record["windows"] = [(window.start, window.length, window.step) for window in self.windows]
        return record

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Cut":
        placement = Placement.from_record(record["placement"])
        fill_texts = None if record["fill"] is None else tuple(record["fill"])
        frame = _shared_frame(
            record["step"], record["key"], tuple(record["size"]), placement, record["tiles"], fill_texts
        )
        return cls(frame, tuple(starmap(_shared_window, record["windows"])))


# The tiles of one image have one frame, and those of a row or a column one window.
_shared_window = lru_cache(_MOST_SHARED)(Window)


@lru_cache(64)
def _shared_frame(
    step: str, key: str, size: Size, placement: Placement, tiles: int, fill_texts: tuple[str, ...] | None
) -> Frame:
    fill = None
    if fill_texts is not None:
        fill = tuple(_parse_number(text) for text in fill_texts)
    return Frame(step, key, size, placement, tiles, fill)


def _parse_number(text: str) -> int | float:
    return int(text) if text.lstrip("-").isdigit() else float(text)


class Provenance(NamedTuple):
    """A sample's place in its source, and each tiling that it went through, oldest first."""

    source_size: Size
    placement: Placement  # in the upright source
    in_tile: Placement  # in the last cut's tile, or in the source if there is none
    cuts: tuple[Cut, ...] = ()

    @classmethod
    def of_source(cls, size: Size) -> "Provenance":
        """Returns the provenance of an image that no step has touched."""
        whole = Placement.whole(size)
        return cls(size, whole, whole)

    def moved(self, inner: Placement) -> "Provenance":
        """Returns the provenance after a step, such as a crop, whose result `inner` places in this sample."""
        placement = self.placement.then(inner)
        in_tile = self.in_tile.then(inner) if self.cuts else placement
        return Provenance(self.source_size, placement, in_tile, self.cuts)

    def cut(self, cut: Cut) -> "Provenance":
        """Returns the provenance of a tile that is cut from this sample."""
        placement = self.placement.then(Placement.windowed(cut.frame.size, cut.windows))
        whole_tile = Placement.whole(size_of(cut.windows))
        return Provenance(self.source_size, placement, whole_tile, (*self.cuts, cut))

    def before_last_cut(self) -> "Provenance":
        """Returns the provenance of the image that this tile was cut from."""
        earlier = self._replace(cuts=self.cuts[:-1], in_tile=self.cuts[-1].frame.placement)
        return Provenance.of_source(self.source_size).followed_by(earlier)

    def magnified(self, scale: int) -> "Provenance":
        """Returns the provenance of the same area at `scale` times the resolution. The cuts are dropped."""
        placement = self.placement.magnified(scale)
        return Provenance(tuple(side * scale for side in self.source_size), placement, placement)

    def keyed(self, prefix: str) -> "Provenance":
        """Puts the source's key before each frame's key, which in a plan is only a suffix."""
        if not self.cuts:
            return self
        cuts = [Cut(frame._replace(key=prefix + frame.key), windows) for frame, windows in self.cuts]
        return self._replace(cuts=tuple(cuts))

    def followed_by(self, later: "Provenance") -> "Provenance":
        """Joins two runs: `later` is the provenance of a sample that was made from this one."""
        provenance = self
        for frame, windows in later.cuts:
            provenance = provenance.moved(frame.placement)
            provenance = provenance.cut(Cut(frame._replace(placement=provenance.in_tile), windows))
        return provenance.moved(later.in_tile)

    def to_record(self) -> dict[str, Any]:
        record: dict[str, Any] = {"source_size": self.source_size, "placement": self.placement.to_record()}
        if self.cuts:
            record["in_tile"] = self.in_tile.to_record()
            record["cuts"] = [cut.to_record() for cut in self.cuts]
        return record

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Provenance":
        placement = Placement.from_record(record["placement"])
        in_tile = Placement.from_record(record["in_tile"]) if "in_tile" in record else placement
        cuts = tuple(map(Cut.from_record, record.get("cuts", ())))
        return cls(tuple(record["source_size"]), placement, in_tile, cuts)


def share_geometry(records: Iterable[dict[str, Any]], known: dict[object, Any]) -> None:
    """Makes the records of tiles refer to one copy of what they have in common, which is most of each.

    `known` holds those copies from one call to the next.
    """

    def share(container: Any, key: str | int) -> None:
        value = container[key]
        container[key] = known.setdefault(marshal.dumps(value, 2), value)

    if len(known) > _MOST_SHARED:
        known.clear()
    for record in records:
        for axis_name in record["placement"]:
            share(record["placement"], axis_name)
        cuts = record.get("cuts", ())
        if cuts:
            share(record, "source_size")
            share(record, "in_tile")
        for cut in cuts:
            share(cut, "placement")
            share(cut, "size")
            for axis in range(len(cut["windows"])):
                share(cut["windows"], axis)
