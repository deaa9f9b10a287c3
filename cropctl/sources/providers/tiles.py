"""The stored tiles that `untile` joins: which belong together, and which are missing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from operator import attrgetter, itemgetter

from cropctl import labels
from cropctl.core.caching import cached_attribute
from cropctl.core.table import Table
from cropctl.core.types import Record, Role
from cropctl.dataset.stored import is_filtered
from cropctl.dataset.tile_changes import TileChanges, outdated_error
from cropctl.errors import InputError, PipelineError, suggest
from cropctl.images.info import PictureInfo
from cropctl.images.stacks import Stack, without_page
from cropctl.sources.companions import CompanionFolder
from cropctl.sources.job import PredictionShape, restacks
from cropctl.sources.providers.base import Inherited
from cropctl.sources.providers.predictions import (
    check_is_map,
    claim_prediction,
    map_catalog,
    usual_prediction,
    with_predictions,
)
from cropctl.sources.providers.stored import OutputProvider, stored_source
from cropctl.sources.source import CLASS_MEMBER, Source, StoredImage, StoredTile, StoredTiles
from cropctl.steps.untiles import Untile

OR_FILL = "or add `--missing fill` to leave a gap"


class TilesProvider(OutputProvider):
    """All the tiles of one image are one source."""

    _classes_are_per_tile = False  # and so say nothing of an image. `_tiles_to_join` finds that out

    def claims(self) -> bool:
        config = self.search.config
        if not config.stored_join:
            return False
        if config.detections:
            raise PipelineError(
                "a merge of detections has no samples to plan or preview",
                "run it, which reads no pixel, and look at the result with `cropctl draw`",
            )
        if not self.listing.is_cropctl_output:
            raise PipelineError(
                f"{self.listing.where} is not a cropctl output, so nothing says where its tiles belong",
                "give the folder that holds manifest.json and manifest/, and a model's files as "
                "`predictions`",
            )
        for key in ("masks", "pairs", "labels"):
            if getattr(config.input, key):
                raise PipelineError(
                    f"`input.{key}` cannot be added to tiles as they are reassembled",
                    "give them to a second run, or give a file for each tile as `predictions`",
                )
        return True

    @cached_attribute
    def _join(self) -> Untile:
        join = self.search.config.stored_join
        assert join
        return join

    @cached_attribute
    def _predictions(self) -> CompanionFolder | None:
        return self.search.companions.folders.get("prediction")

    @cached_attribute
    def _restacks(self) -> bool:
        return restacks(self.search.config)

    @cached_attribute
    def _changes(self) -> TileChanges:
        return TileChanges.noted_in(self.root.folder)

    @cached_attribute
    def _is_split_by_region(self) -> bool:
        split_by = self.output.output_setting("split_by")
        return isinstance(split_by, dict) and "region" in split_by

    @cached_attribute
    def _lost_tiles(self) -> dict[str, int]:
        """How many of each image's tiles are in no receipt. `sources` fills it."""
        return {}

    @cached_attribute
    def _has_tile_class(self) -> bool:
        labels_settings = self.output.pipeline.get("input", {}).get("labels")
        return isinstance(labels_settings, dict) and labels_settings.get("tile_class") is not None

    def inherited(self) -> Inherited:
        return Inherited(None if self._classes_are_per_tile else self.output.classes)

    def name_of(self, source: Source) -> str:
        return source.origin

    def sources(self) -> Iterator[Source]:
        if self.output.catalog:
            self.search.findings.ignore("objects in the tiles", self.output.object_counts["written"])
        # Whole images lie side by side, but those that are cut again must not leak out of their splits.
        keeps_split = any(step.multiplies for step in self.search.config.steps)
        if keeps_split and self._is_split_by_region and not self._join.split:
            raise PipelineError(
                f"the images in {self.listing.where} lie in several splits each, so their new samples would "
                "have none",
                "untile them first, and split them again in a second run",
            )
        tiles_by_image = self._tiles_by_image()
        if self._classes_are_per_tile:
            self.search.findings.ignore("classes of the tiles", len(self.output.classes or ()))
        for key, runs in groupby(tiles_by_image.values(), itemgetter(0)):
            samples = sorted((sample for _, run in runs for sample in run), key=attrgetter("key"))
            source = self._source_of(key, samples)
            if source and self._classes_are_per_tile:
                source = _without_class(source)
            if source:
                yield source if keeps_split else source._replace(split=None)

    def _source_of(self, key: str, samples: list[Source]) -> Source | None:
        """Returns the source of an image's tiles, or None if a filter has left nothing of the image."""
        tiles = [as_tile(sample) for sample in samples]
        info = image_info(tiles[0])
        self._check_stretch(info, samples[0].origin)
        lost = self._count_lost_tiles(tiles)
        if stack := self._parent_stack(info):
            lost += _count_lost_pages(tiles, stack)
        if lost:
            self._lost_tiles[key] = lost

        # A filtered tile is a gap, and may not have gone through the later steps.
        numbers = [number for number, tile in enumerate(tiles) if not is_filtered(tile.record)]
        if not numbers:
            if not any("cuts" in tile.record for tile in tiles):
                return None
            numbers = [0]
        first = samples[numbers[0]]
        mask = first.files.get("mask")
        palette = mask.info.palette if mask and mask.info else None
        content = StoredTiles(tuple(tiles[number] for number in numbers), palette)
        source = first._replace(key=key, name=key, content=content)
        return self._predicted(source, self._predictions) if self._predictions else source

    def _predicted(self, source: Source, predictions: CompanionFolder) -> Source:
        source = with_predictions(source, predictions)
        if predictions.place is not None:  # files in the tiles' own output were written with them
            return source
        assert isinstance(source.content, StoredTiles)
        for tile in source.content.tiles:
            file = tile.files["image"]
            if not tile.absent and self._changes.is_after(source.origin, file.version):
                name = self.search.inputs.roots["predictions"].show(file.name)
                raise outdated_error(name, source.origin)
        return source

    def _tiles_by_image(self) -> Table[tuple[str, list[Source]]]:
        """Returns runs of tiles with the key of their image, sorted so that an image's runs are adjacent."""
        runs: Table[tuple[str, list[Source]]] = Table()
        for number, (key, group) in enumerate(groupby(self._tiles_to_join(), itemgetter(0))):
            run = [tile for _, tile in group]
            runs.put_many(f"{key}\0{number}", (key, run), len(run))
        return runs

    def _tiles_to_join(self) -> Iterator[tuple[str, Source]]:
        """Yields each tile with the key of its image."""
        join = self._join
        where = self.listing.where
        splits = self.output.splits
        if join.split is not None and join.split not in splits:
            remedy = suggest(join.split, splits) if splits else "it has none, so leave `split` out"
            raise PipelineError(f"{where} has no split `{join.split}`", remedy)
        first_classes: dict[str, int] = {}  # by image
        for sample in self.stored_samples():
            tile = stored_source(sample, self.listed_files)
            if join.split not in (None, sample.split):
                if self._predictions:  # its prediction is not needed, but it is no stray either
                    claim_prediction(as_tile(tile), self._predictions)
                continue
            cuts = self._cuts_to_undo(sample.record)
            if not (cuts or join.source_frame or join.predictions or is_filtered(sample.record)):
                raise PipelineError(
                    f"{where} holds no tiles to reassemble",
                    "to undo its crops and resizes, add --source-frame",
                )
            key = cuts[0]["key"] if cuts else sample.key
            if self._parent_stack(sample.pictures["image"].info):
                key = without_page(key)[0]
            if tile.class_id is not None and key != sample.key:
                first_class = first_classes.setdefault(key, tile.class_id)
                if self._has_tile_class or tile.class_id != first_class:
                    self._classes_are_per_tile = True
            yield key, tile

    def _check_stretch(self, info: PictureInfo, origin: str) -> None:
        """A step after `untile` gets each page of a stack by itself."""
        is_page = info.stack and info.stack.is_one_page
        if is_page and any(step.uses_whole_image for step in self.search.config.steps):
            raise PipelineError(
                f"a `stretch` after `untile` would differ between the pages of {origin}",
                "stretch the tiles first, with `cropctl apply` and that step, and untile the result",
            )

    def _parent_stack(self, info: PictureInfo) -> Stack | None:
        """Returns the tile's parent stack, if this job rebuilds stacks."""
        if info.stack and info.stack.is_one_page and self._restacks:
            return info.stack
        return None

    def _cuts_to_undo(self, record: Record) -> list[Record]:
        """Returns the tilings in a tile's receipt line that this job undoes, the earliest first."""
        cuts: list[Record] = record.get("cuts", [])
        return cuts[-1:] if self._join.last_phases_only else cuts

    def prediction_shape(self, sources: Table[Source]) -> PredictionShape | None:
        if not self._predictions:
            return None
        shape = usual_prediction(sources, self._predictions, self.search.inputs.roots["predictions"])
        if self._join.palette:
            check_is_map(self._join, shape, "palette")
        return shape

    def map_catalog(self, shape: PredictionShape) -> "labels.Catalog":
        catalog = self.output.catalog
        return map_catalog(self._join, shape, labels.Catalog.from_record(catalog).names if catalog else ())

    def may_lack_files(self, roles: Sequence[Role]) -> bool:
        return self._join.missing != "fill"

    def check_files(self, source: Source, roles: Sequence[Role]) -> None:
        assert isinstance(source.content, StoredTiles)
        absent = [
            tile.record for tile in source.content.tiles if tile.absent and not is_filtered(tile.record)
        ]
        if absent:
            raise self._absent_tile(absent[0], others=len(absent) - 1)
        if lost := self._lost_tiles.get(source.key):
            raise InputError(
                f"{source.origin} lacks {lost:,} of its tiles, which an earlier run dropped or failed on",
                f"tile it again, {OR_FILL}",
            )

    def _absent_tile(self, record: Record, others: int) -> InputError:
        key = record["key"]
        more = f", like {others:,} more of its image" if others else ""
        if self._predictions and "dropped" not in record:
            name = self._predictions.expected_name(key)
            return InputError(f"the tile {key} has no prediction {name}{more}", f"add it, {OR_FILL}")
        remedy = "choose another --split" if "split" in record else "tile without it"
        return InputError(f"the tile {key} was dropped by `keep_empty`{more}", f"{remedy}, {OR_FILL}")

    def _count_lost_tiles(self, tiles: Sequence[StoredTile]) -> int:
        """Counts the tiles that were once cut from their image, and are in no receipt now."""
        if self._join.split and self._is_split_by_region:  # the others lie in other splits
            return 0
        seen: dict[tuple[str, int], set[tuple[int, ...]]] = defaultdict(set)
        for tile in tiles:
            for cut in self._cuts_to_undo(tile.record):
                seen[cut["key"], cut["tiles"]].add(tuple(chain(*cut["windows"])))
        return sum(cut_count - len(windows) for (_, cut_count), windows in seen.items())


def as_tile(sample: Source) -> StoredTile:
    assert isinstance(sample.content, StoredImage)
    files, record, _ = sample.content
    return StoredTile(files, record, absent="dropped" in record)


def image_info(tile: StoredTile) -> PictureInfo:
    info = tile.files["image"].info
    assert info
    return info


def _without_class(source: Source) -> Source:
    """Takes away the class that an image has from its first tile. A tar's member may hold it too."""
    extras = {extension: ref for extension, ref in source.extras.items() if extension != CLASS_MEMBER}
    return source._replace(class_id=None, extras=extras)


def _count_lost_pages(tiles: Sequence[StoredTile], stack: Stack) -> int:
    """Counts the pages of a stack that are in no receipt. Each counts as one tile."""
    pages = {without_page(tile.record["key"])[1] for tile in tiles}
    return len(stack.planes_by_page()) - len(pages)
