"""Reads the tiles of a stored output from its manifest and its receipts. No pixel is read."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from cropctl.core.names import stem_of
from cropctl.core.types import Record
from cropctl.dataset import receipts
from cropctl.dataset.formats import writer_for
from cropctl.dataset.receipts import MANIFEST
from cropctl.dataset.sample import RasterMeta
from cropctl.errors import PipelineError, suggest
from cropctl.geometry.placement import Placement
from cropctl.images.stacks import page_key, series_key, without_page
from cropctl.labels.catalog import Catalog
from cropctl.labels.formats.label_set import LabelEntry, LabelFile, LabelSet, ParsedLabels
from cropctl.labels.formats.tile_set import PlacedTile, TiledImage, TileSet
from cropctl.labels.model import Annotation
from cropctl.storage.folder import Folder


class _ListedTile(NamedTuple):
    """What one line of a receipt says of a tile."""

    image: TiledImage  # still without its tiles
    split: str | None
    tile: PlacedTile | None  # None if the tile was dropped
    is_thinned: bool  # whether `keep_empty` dropped it


class TiledOutput:
    """The output of the job that made the tiles. Only its manifest is read at first."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._where = folder.describe("")
        manifest = receipts.read_document(folder, MANIFEST)
        if not manifest:
            raise PipelineError(
                f"{self._where} has no {MANIFEST}, so nothing says where the tiles lie",
                "give the output of `cropctl tile`, and finish that run if it was stopped",
            )
        self._manifest = manifest
        with receipts.reading(folder, MANIFEST):
            self.has_loose_files = writer_for(manifest["format"]).has_loose_files
            self.receipt_hashes = [listed["sha256"] for listed in receipts.listed_in(manifest)]

    def read_tiles(self, split: str | None) -> TileSet:
        """Reads every tile's place. With a `split`, only that split's images are to be merged."""
        manifest = self._manifest
        with receipts.reading(self.folder, MANIFEST):
            splits = list(manifest["splits"])
            if split is not None and split not in splits:
                remedy = suggest(split, splits) if splits else "it has none, so leave `split` out"
                raise PipelineError(f"{self._where} has no split `{split}`", remedy)
            catalog = Catalog.from_record(manifest["catalog"]) if manifest["catalog"] else None
            by_name, images = _group_by_image(self._listed_tiles(), split)
            dataset_files = []
            if manifest.get("dataset"):
                dataset_files = list(receipts.read_head(self.folder, manifest["dataset"]["receipt"])["files"])
            is_from_coco = catalog is not None and catalog.format == "coco"
            return TileSet(
                where=self._where,
                by_name=by_name,
                splits=splits,
                split=split,
                images=_by_key(images),
                catalog=catalog,
                chosen_task=manifest["pipeline"]["output"].get("task"),
                has_loose_files=self.has_loose_files,
                dataset_files=dataset_files,
                keeps_source_ids=is_from_coco and manifest["format_version"] > 1,
            )

    def read_labels(self, tiles: TileSet) -> LabelSet:
        """Reads the tiles' own labels from the receipts, for an output that has no label files."""
        if not tiles.catalog:
            raise PipelineError(
                f"{self._where} has no labels", "give the path of the detections that a model wrote"
            )
        entries = {}
        for shard in self._manifest["shards"]:
            _, lines = receipts.read_receipt(self.folder, shard["receipt"], shard["sha256"])
            where = self.folder.describe(shard["receipt"])
            for line in lines:
                if "slots" in line:
                    name = _name_in_shard(line)
                    parser = partial(_already_parsed, Annotation.from_record(line))
                    entries[name] = LabelEntry(name, LabelFile(name, where, b"", short=line["key"]), parser)
        return LabelSet(tiles.catalog, entries, [])

    def _listed_tiles(self) -> Iterator[_ListedTile]:
        for shard in self._manifest["shards"]:
            head, lines = receipts.read_receipt(self.folder, shard["receipt"], shard["sha256"])
            receipts.check_inside(self.folder, shard["receipt"], (line["source"] for line in lines))
            metas = [RasterMeta.from_record(looks.get("image", {})) for looks in head["looks"]]
            for line in lines:
                is_filtered = receipts.is_filtered(line)
                if is_filtered and "cuts" not in line:  # a whole image, which no detector has seen
                    continue
                is_dropped = "dropped" in line
                slot = line["shapes" if is_dropped else "slots"]["image"]
                height, width, channels = slot["shape"]
                meta = metas[line["looks"]] if "looks" in line else RasterMeta()
                image_name, coco_id = _image_of(line, meta)
                image = TiledImage(image_name, tuple(line["source_size"]), channels, meta.geo, coco_id)
                tile = None
                if not is_dropped:
                    tile = PlacedTile(
                        key=line["key"],
                        name=slot["file"] if self.has_loose_files else _name_in_shard(line),
                        split=line.get("split"),
                        size=(height, width),
                        placement=Placement.from_record(line["placement"]),
                        image_geo=meta.geo,
                        source_id=line.get("source_id"),
                    )
                yield _ListedTile(image, line.get("split"), tile, is_thinned=is_dropped and not is_filtered)


def _image_of(line: Record, meta: RasterMeta) -> tuple[str, int | str | None]:
    """Returns the name and COCO id of a tile's image. Each page is an image, or their objects would merge."""
    stack = meta.stack
    if not stack or (stack.series is None and not stack.is_one_page):
        return line["source"], line.get("source_id")
    key = stem_of(line["source"])
    if stack.series is not None:
        key = series_key(key, stack.series)
    if stack.is_one_page:
        key = page_key(key, without_page(line["key"])[1])
    return key + ".tif", None


def _name_in_shard(line: Record) -> str:
    """Returns a file's name for a tile that has no file of its own."""
    if line.get("split"):
        return f"{line['split']}/{line['key']}.png"
    return f"{line['key']}.png"


def _already_parsed(annotation: Annotation, *_: object) -> ParsedLabels:
    return ParsedLabels(annotation)


def _group_by_image(
    listed_tiles: Iterator[_ListedTile], split: str | None
) -> tuple[dict[str, PlacedTile], dict[str, TiledImage]]:
    """Returns the tiles of every split, and the images of this `split`, both by name."""
    tiles = {}
    images: dict[str, TiledImage] = {}
    for listed in listed_tiles:
        if listed.tile:
            tiles[listed.tile.name] = listed.tile
        if split not in (None, listed.split):
            continue
        image = images.setdefault(listed.image.name, listed.image)
        if not image.geo:
            image.geo = listed.image.geo
        if listed.tile:
            image.tiles.append(listed.tile)
        if listed.is_thinned:
            image.thinned += 1
    return tiles, images


def _by_key(images: dict[str, TiledImage]) -> dict[str, TiledImage]:
    """Sorts images by key, which is the path without its extension, unless two would then be equal."""
    stem_counts = Counter(map(stem_of, images))
    by_key = {}
    for name, image in images.items():
        key = name if stem_counts[stem_of(name)] > 1 else stem_of(name)
        by_key[key] = image
    return {key: by_key[key] for key in sorted(by_key)}
