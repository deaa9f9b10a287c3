"""The tiles of a stored output, as its receipts describe them. No pixel is read."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from cropctl.core.names import stem_of
from cropctl.core.types import Record, Size
from cropctl.dataset import receipts
from cropctl.dataset.formats import writer_for
from cropctl.dataset.receipts import MANIFEST
from cropctl.dataset.stored import is_filtered
from cropctl.errors import PipelineError, suggest
from cropctl.geometry.placement import Placement
from cropctl.images.geo import Geo
from cropctl.images.info import PictureInfo
from cropctl.images.stacks import page_key, series_key, without_page
from cropctl.labels.catalog import Catalog
from cropctl.labels.writing.coco_ids import ImageId, image_ids
from cropctl.storage.folder import Folder


class StoredPlace(NamedTuple):
    """One tile: what it is called, and where it lies in its image."""

    key: str
    name: str  # its file in the output; in a shard, the one that it would have
    split: str | None
    size: Size
    placement: Placement
    geo: Geo | None  # of its image
    source_id: ImageId | None  # of its image, in a COCO dataset

    @property
    def own_geo(self) -> Geo | None:
        return self.geo and self.geo.placed(self.placement)


@dataclass
class TiledImage:
    """A source image, with its tiles at every scale."""

    name: str  # its relative path
    size: Size
    channels: int
    geo: Geo | None
    coco_id: int | str | None  # in the dataset that it came from
    tiles: list[StoredPlace] = field(default_factory=list)
    thinned: int = 0  # tiles that `keep_empty` left out


class TileSet:
    """Reads an output's receipts. With a `split`, only that split's images are merged."""

    def __init__(self, folder: Folder, manifest: Record, split: str | None) -> None:
        self.folder, self.manifest, self.split = folder, manifest, split
        self.where = folder.describe("")
        if split is not None and split not in (splits := manifest["splits"]):
            way_out = suggest(split, splits) if splits else "it has none, so leave `split` out"
            raise PipelineError(f"{self.where} has no split `{split}`", f"{way_out}")
        self.by_name: dict[str, StoredPlace] = {}  # of every split
        self._images: dict[str, TiledImage] = {}
        with receipts.reading(folder, MANIFEST):
            self.has_loose_files = writer_for(manifest["format"]).has_loose_files
            self.catalog = Catalog.from_record(manifest["catalog"]) if manifest["catalog"] else None
            for shard in manifest["shards"]:
                self._add_shard(shard)
            dataset = manifest.get("dataset")
            self.dataset_files = list(
                receipts.read_head(folder, dataset["receipt"])["files"] if dataset else ()
            )

    @property
    def images(self) -> dict[str, TiledImage]:
        """By key, in its order. That is the path without its extension, unless two would then be equal."""
        stems = Counter(map(stem_of, self._images))
        keys = (name if stems[stem_of(name)] > 1 else stem_of(name) for name in self._images)
        return dict(sorted(zip(keys, self._images.values(), strict=True), key=lambda item: item[0]))

    @property
    def chosen(self) -> list[StoredPlace]:
        """The tiles of the images that are merged."""
        return [tile for tile in self.by_name.values() if self.split in (None, tile.split)]

    def coco_ids(self) -> dict[str, ImageId]:
        """Each tile's id in its split's `annotations.json`, by the tile's name."""
        if not self.has_file("annotations.json"):
            return {}
        keeps_ids = self.manifest["format_version"] > 1 and self.catalog and self.catalog.format == "coco"
        ids = {}
        for split in self.manifest["splits"] or [None]:
            tiles = [tile for tile in self.by_name.values() if tile.split == split]
            in_order = image_ids(tile.source_id for tile in tiles) if keeps_ids else count(1)
            for tile, image_id in zip(tiles, in_order, strict=False):
                ids[tile.name] = image_id
        return ids

    def has_file(self, base_name: str) -> bool:
        """Whether the output, or one of its splits, has such a file beside its images."""
        return any(name.rpartition("/")[2] == base_name for name in self.dataset_files)

    def _add_shard(self, shard: Record) -> None:
        head, lines = receipts.read_receipt(self.folder, shard["receipt"], shard["sha256"])
        receipts.check_inside(self.folder, shard["receipt"], (line["source"] for line in lines))
        metas = [
            PictureInfo.from_record("image", (0, 0, 0), "uint8", looks.get("image", {}))
            for looks in head["looks"]
        ]
        for line in lines:
            if is_filtered(line) and "cuts" not in line:  # a whole image, which no detector has seen
                continue
            slot, split = line["shapes" if "dropped" in line else "slots"]["image"], line.get("split")
            meta = (
                metas[line["looks"]]
                if "looks" in line
                else PictureInfo.from_record("image", (0, 0, 0), "uint8", {})
            )
            (height, width, channels), geo, (source, coco_id) = slot["shape"], meta.geo, _image_of(line, meta)
            image = TiledImage(source, tuple(line["source_size"]), channels, geo, coco_id)
            if self.split in (None, split):
                image = self._images.setdefault(image.name, image)
                image.geo = image.geo or geo
            if "dropped" in line:
                image.thinned += not is_filtered(line)
                continue
            name = slot["file"] if self.has_loose_files else name_in_shard(line)
            placement = Placement.from_record(line["placement"])
            tile = StoredPlace(
                line["key"], name, split, (height, width), placement, geo, line.get("source_id")
            )
            self.by_name[name] = tile
            image.tiles.append(tile)


def _image_of(line: Record, meta: PictureInfo) -> tuple[str, int | str | None]:
    """The name and COCO id of a tile's image. Each page of a stack is one, or their objects would merge."""
    stack = meta.stack
    if not stack or (stack.series is None and not stack.is_one_page):
        return line["source"], line.get("source_id")
    key = stem_of(line["source"])
    if stack.series is not None:
        key = series_key(key, stack.series)
    if stack.is_one_page:
        key = page_key(key, without_page(line["key"])[1])
    return key + ".tif", None


def name_in_shard(line: Record) -> str:
    """A file's name for a tile that has no file of its own."""
    return "/".join(filter(None, (line.get("split"), f"{line['key']}.png")))


def read_manifest(folder: Folder) -> Record:
    if manifest := receipts.read_document(folder, MANIFEST):
        return manifest
    raise PipelineError(
        f"{folder.describe('')} has no {MANIFEST}, so nothing says where the tiles lie",
        "give the output of `cropctl tile`, and finish that run if it was stopped",
    )
