"""Reads the tiles of a stored output from its manifest and its receipts. No pixel is read."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from cropctl.core.names import stem_of
from cropctl.core.types import is_volume
from cropctl.dataset import receipts
from cropctl.dataset.formats import writer_for
from cropctl.dataset.receipts import MANIFEST
from cropctl.dataset.stored import StoredOutput, StoredSample, is_filtered, read_samples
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
        output = StoredOutput.open(folder)
        if not output:
            raise PipelineError(
                f"{self._where} has no {MANIFEST}, so nothing says where the tiles lie",
                "give the output of `cropctl tile`, and finish that run if it was stopped",
            )
        self._output = output
        self.receipt_hashes = output.receipt_hashes
        with receipts.reading(folder, MANIFEST):
            self.has_loose_files = writer_for(output.format).has_loose_files

    def read_tiles(self, split: str | None) -> TileSet:
        """Reads every tile's place. With a `split`, only that split's images are to be merged."""
        output = self._output
        if split is not None and split not in output.splits:
            remedy = suggest(split, output.splits) if output.splits else "it has none, so leave `split` out"
            raise PipelineError(f"{self._where} has no split `{split}`", remedy)
        with receipts.reading(self.folder, MANIFEST):
            catalog = Catalog.from_record(output.catalog) if output.catalog else None
            by_name, images = _group_by_image(self._listed_tiles(), split)
            return TileSet(
                where=self._where,
                by_name=by_name,
                splits=list(output.splits),
                split=split,
                images=_by_key(images),
                catalog=catalog,
                chosen_task=output.output_setting("task"),
                has_loose_files=self.has_loose_files,
                dataset_files=output.dataset_files(),
                keeps_source_ids=bool(catalog and catalog.format == "coco" and output.has_source_ids),
            )

    def read_labels(self, tiles: TileSet) -> LabelSet:
        """Reads the tiles' own labels from the receipts, for an output that has no label files."""
        if not tiles.catalog:
            raise PipelineError(
                f"{self._where} has no labels", "give the path of the detections that a model wrote"
            )
        entries = {}
        for shard in self._output.shards:
            where = self.folder.describe(shard.receipt)
            for sample in read_samples(self.folder, shard.receipt, shard.sha256):
                if not sample.dropped:
                    name = _name_in_shard(sample)
                    parser = partial(_already_parsed, Annotation.from_record(sample.record))
                    entries[name] = LabelEntry(name, LabelFile(name, where, b"", short=sample.key), parser)
        return LabelSet(tiles.catalog, entries, [])

    def _listed_tiles(self) -> Iterator[_ListedTile]:
        for shard in self._output.shards:
            samples = read_samples(self.folder, shard.receipt, shard.sha256)
            receipts.check_inside(self.folder, shard.receipt, [sample.origin for sample in samples])
            for sample in samples:
                is_whole_image = "cuts" not in sample.record
                if not (is_whole_image and is_filtered(sample.record)):  # no detector has seen such an image
                    yield self._listed_tile(sample)

    def _listed_tile(self, sample: StoredSample) -> _ListedTile:
        record = sample.record
        info, slot = sample.pictures["image"]
        if is_volume(info.shape):
            raise PipelineError(
                f"detections are merged on flat tiles, but {sample.key} is a patch of a volume",
                "for objects in volumes, give their masks as --predictions, with --instances",
            )
        height, width, channels = info.shape
        image_name, coco_id = _image_of(sample)
        image = TiledImage(image_name, tuple(record["source_size"]), channels, info.geo, coco_id)
        if sample.dropped:
            return _ListedTile(image, sample.split, None, is_thinned=not is_filtered(record))
        tile = PlacedTile(
            key=sample.key,
            name=slot["file"] if self.has_loose_files else _name_in_shard(sample),
            split=sample.split,
            size=(height, width),
            placement=Placement.from_record(record["placement"]),
            image_geo=info.geo,
            source_id=record.get("source_id"),
        )
        return _ListedTile(image, sample.split, tile, is_thinned=False)


def _image_of(sample: StoredSample) -> tuple[str, int | str | None]:
    """Returns the name and COCO id of a tile's image. Each page is an image, or their objects would merge."""
    stack = sample.pictures["image"].info.stack
    if not stack or (stack.series is None and not stack.is_one_page):
        return sample.origin, sample.record.get("source_id")
    key = stem_of(sample.origin)
    if stack.series is not None:
        key = series_key(key, stack.series)
    if stack.is_one_page:
        key = page_key(key, without_page(sample.key)[1])
    return key + ".tif", None


def _name_in_shard(sample: StoredSample) -> str:
    """Returns a file's name for a tile that has no file of its own."""
    if sample.split:
        return f"{sample.split}/{sample.key}.png"
    return f"{sample.key}.png"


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
