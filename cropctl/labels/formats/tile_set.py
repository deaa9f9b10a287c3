"""The tiles that a detector was run on: what each is called, and where it lies in its image."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cropctl.core.caching import cached_attribute
from cropctl.core.names import extension_of
from cropctl.core.types import Size
from cropctl.errors import PipelineError
from cropctl.geometry.placement import Placement
from cropctl.images.geo import Geo
from cropctl.labels.catalog import Catalog, Task
from cropctl.labels.formats.matching import (
    ImageFitsSeveralNames,
    Matches,
    NameFitsSeveralImages,
    match_images,
)


class PlacedTile(NamedTuple):
    """One tile of a stored output."""

    key: str
    name: str  # its file in the output; in a shard, the one that it would have
    split: str | None
    size: Size
    placement: Placement
    image_geo: Geo | None
    source_id: int | str | None  # of its image, in a COCO dataset

    @property
    def geo(self) -> Geo | None:
        return self.image_geo.placed(self.placement) if self.image_geo else None


@dataclass
class TiledImage:
    """A source image, with its tiles at every scale."""

    name: str  # its relative path
    size: Size
    channels: int
    geo: Geo | None
    coco_id: int | str | None  # in the dataset that the image came from
    tiles: list[PlacedTile] = field(default_factory=list)
    thinned: int = 0  # tiles that `keep_empty` left out


@dataclass(frozen=True)
class TileSet:
    """The tiles of one stored output, and what that output says of their labels."""

    where: str
    by_name: dict[str, PlacedTile]  # the tiles of every split
    splits: Sequence[str]
    split: str | None  # if only this split's images are merged
    images: dict[str, TiledImage]  # those that are merged, by key and in its order
    catalog: Catalog | None
    chosen_task: Task | None  # `output.task` of the job that made the tiles
    has_loose_files: bool
    dataset_files: Sequence[str]  # the names of files such as `data.yaml`
    keeps_source_ids: bool  # whether `annotations.json` has the ids of a source COCO dataset, where it can

    @cached_attribute
    def chosen(self) -> list[PlacedTile]:
        """The tiles of the images that are merged."""
        return [tile for tile in self.by_name.values() if self.split in (None, tile.split)]

    def has_file(self, base_name: str) -> bool:
        """True if the output, or one of its splits, has such a file beside its images."""
        return any(name.rpartition("/")[2] == base_name for name in self.dataset_files)

    def match(self, named: Iterable[str]) -> Matches:
        """Pairs names with tiles, as `match_images` does with images. A name may be a tile's file or key."""
        names = list(named)
        try:
            return _match_tiles(names, list(self.by_name.values()))
        except PipelineError:
            if self.split is None:
                raise
        return _match_tiles(names, self.chosen)  # a name that two splits share is the chosen one's


def _match_tiles(names: Sequence[str], tiles: Sequence[PlacedTile]) -> Matches:
    by_file = _match_names(names, [tile.name for tile in tiles])
    if not by_file.unmatched:
        return by_file
    spare_tiles = {}
    for tile in tiles:
        if tile.name not in by_file.names:
            spare_tiles[tile.key + extension_of(tile.name)] = tile.name
    by_key = _match_names(by_file.unmatched, spare_tiles)
    matched = by_file.names | {spare_tiles[key]: name for key, name in by_key.names.items()}
    return Matches(matched, by_key.unmatched)


def _match_names(names: Sequence[str], tiles: Iterable[str]) -> Matches:
    """Calls `match_images`, and gives its errors the remedies that suit tiles."""
    try:
        return match_images(names, tiles)
    except ImageFitsSeveralNames as error:
        raise PipelineError(error.cause, "give the detections of one run only") from None
    except NameFitsSeveralImages as error:
        remedy = "tile with --flat, which gives each tile a base name of its own"
        raise PipelineError(error.cause, remedy) from None
