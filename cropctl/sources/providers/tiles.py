"""The stored tiles that `untile` joins: which belong together, and which are missing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from operator import attrgetter, itemgetter

from cropctl import labels
from cropctl.core.caching import cached_attribute
from cropctl.core.table import Table
from cropctl.core.types import Record, Role
from cropctl.dataset.receipts import is_filtered
from cropctl.dataset.tile_changes import TileChanges, outdated
from cropctl.errors import InputError, PipelineError, suggest
from cropctl.images.stacks import Stack, without_page
from cropctl.sources.companions import CompanionFolder
from cropctl.sources.job import PredictionShape, restacks
from cropctl.sources.providers.base import Inherited
from cropctl.sources.providers.predictions import (
    check_is_map,
    map_catalog,
    usual_prediction,
    with_predictions,
)
from cropctl.sources.providers.stored import OutputProvider
from cropctl.sources.source import Source, StoredTile
from cropctl.steps.untiles import Untile

_OR_FILL = "or add `--missing fill` to leave a gap"


class TilesProvider(OutputProvider):
    """All the tiles of one image are one source."""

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
                "give "
                "the folder that holds manifest.json and manifest/, and a model's files as `predictions`",
            )
        if added := [key for key in ("masks", "pairs", "labels") if getattr(config.input, key)]:
            raise PipelineError(
                f"`input.{added[0]}` cannot be added to tiles as they are reassembled",
                "give them to a second run, or give a file for each tile as `predictions`",
            )
        return True

    @cached_attribute
    def _join(self) -> Untile:
        join = self.search.config.stored_join
        assert join
        return join

    @property
    def _predictions(self) -> CompanionFolder | None:
        return self.search.companions.folders.get("prediction")

    @cached_attribute
    def _changes(self) -> TileChanges:
        return TileChanges.noted_in(self.root.folder)

    @cached_attribute
    def _is_split_by_region(self) -> bool:
        split_by = self.manifest["pipeline"].get("output", {}).get("split_by")
        return isinstance(split_by, dict) and "region" in split_by

    def inherited(self) -> Inherited:
        return Inherited(self.manifest.get("classes"))

    def name_of(self, source: Source) -> str:
        return source.origin

    def sources(self) -> Iterator[Source]:
        if self.manifest.get("catalog"):
            self.search.findings.ignore("objects in the tiles", self.manifest["objects"]["written"])
        # Whole images lie side by side, but those that are cut again must not leak out of their splits.
        keeps_split = any(step.multiplies for step in self.search.config.steps)
        if keeps_split and self._is_split_by_region and not self._join.split:
            raise PipelineError(
                f"the images in {self.listing.where} lie in several splits each, so their new samples would "
                "have none",
                "untile them first, and split them again in a second run",
            )
        self._lost: dict[str, int] = {}  # by image
        for key, runs in groupby(self._tiles_by_image().values(), itemgetter(0)):
            samples = sorted((sample for _, run in runs for sample in run), key=attrgetter("key"))
            tiles = tuple(StoredTile(s.files, s.record, "dropped" in s.record) for s in samples if s.record)
            self._check_stretch(samples[0])
            stack = self._stack_of(samples[0])
            if lost := self._count_lost_tiles(tiles) + (_count_lost_pages(tiles, stack) if stack else 0):
                self._lost[key] = lost
            # A filtered tile is a gap, and may not have gone through the later steps.
            whole = next((s for s in samples if s.record and not is_filtered(s.record)), None)
            if not (whole or any("cuts" in tile.record for tile in tiles)):
                continue  # a whole image was filtered, so nothing of it is there
            tiles = tuple(tile for tile in tiles if not is_filtered(tile.record)) or tiles[:1]
            samples[0] = whole or samples[0]
            split = samples[0].split if keeps_split else None
            source = samples[0]._replace(key=key, name=key, files={}, record=None, tiles=tiles, split=split)
            yield self._predicted(source, self._predictions) if self._predictions else source

    def _predicted(self, source: Source, predictions: CompanionFolder) -> Source:
        predicted = with_predictions(source, predictions)
        if predictions.place is not None:  # files in the tiles' own output were written with them
            return predicted
        for tile in predicted.tiles:
            file = tile.files["image"]
            if not tile.absent and self._changes.is_after(source.origin, file.version):
                name = self.search.inputs.roots["predictions"].show(file.name)
                raise PipelineError(outdated(name, source.origin))
        return predicted

    def _tiles_by_image(self) -> Table[tuple[str, list[Source]]]:
        """Runs of tiles with the key of their image, sorted so that the runs of an image are adjacent."""
        runs: Table[tuple[str, list[Source]]] = Table()
        for number, (key, group) in enumerate(groupby(self._tiles_to_join(), itemgetter(0))):
            run = [tile for _, tile in group]
            runs.put_many(f"{key}\0{number}", (key, run), len(run))
        return runs

    def _tiles_to_join(self) -> Iterator[tuple[str, Source]]:
        """Yields each tile with the key of its image."""
        join, where, splits = self._join, self.listing.where, self.manifest["splits"]
        if join.split is not None and join.split not in splits:
            way_out = suggest(join.split, splits) if splits else "it has none, so leave `split` out"
            raise PipelineError(f"{where} has no split `{join.split}`", f"{way_out}")
        for tile, record in self.stored_samples():
            if join.split in (None, tile.split):
                cuts = self._cuts_to_undo(record)
                if not (cuts or join.source_frame or join.predictions or is_filtered(record)):
                    raise PipelineError(
                        f"{where} holds no tiles to reassemble",
                        "to undo its crops and resizes, add --source-frame",
                    )
                key = cuts[0]["key"] if cuts else tile.key
                key = without_page(key)[0] if self._stack_of(tile) else key
                yield key, tile
            elif self._predictions:  # its prediction is not needed, but it is no stray either
                with_predictions(
                    tile._replace(tiles=(StoredTile(tile.files, record, False),)), self._predictions
                )

    def _check_stretch(self, tile: Source) -> None:
        """A step after `untile` gets each page of a stack by itself."""
        meta = tile.metas.get("image")
        is_page = meta and meta.stack and meta.stack.is_one_page
        if is_page and any(step.uses_whole_image for step in self.search.config.steps):
            raise PipelineError(
                f"a `stretch` after `untile` would differ between the pages of {tile.origin}",
                "stretch the tiles first, with `cropctl apply` and that step, and untile the result",
            )

    def _stack_of(self, tile: Source) -> Stack | None:
        """The stack that the tile is of one page of, if this job puts that together again."""
        stack = meta.stack if (meta := tile.metas.get("image")) else None
        return stack if stack and stack.is_one_page and restacks(self.search.config) else None

    def _cuts_to_undo(self, record: Record) -> list[Record]:
        """The tilings in a tile's receipt line that this job undoes, the earliest first."""
        cuts: list[Record] = record.get("cuts", [])
        return cuts[-1:] if self._join.last_phases_only else cuts

    def prediction_shape(self, sources: Table[Source]) -> PredictionShape | None:
        if not self._predictions:
            return None
        like = usual_prediction(sources, self._predictions, self.search.inputs.roots["predictions"])
        if self._join.palette:
            check_is_map(self._join, like, "palette")
        return like

    def map_catalog(self, like: PredictionShape) -> "labels.Catalog":
        catalog = self.manifest.get("catalog")
        return map_catalog(self._join, like, labels.Catalog.from_record(catalog).names if catalog else ())

    def with_all_files(self, source: Source, roles: Sequence[Role]) -> Source:
        if self._join.missing == "fill":
            return source
        if absent := [tile.record for tile in source.tiles if tile.absent and not is_filtered(tile.record)]:
            key = absent[0]["key"]
            more = f", like {len(absent) - 1:,} more of its image" if absent[1:] else ""
            if self._predictions and "dropped" not in absent[0]:
                name = self._predictions.expected_name(key)
                raise InputError(f"the tile {key} has no prediction {name}{more}", f"add it, {_OR_FILL}")
            way_out = "choose another --split" if "split" in absent[0] else "tile without it"
            raise InputError(f"the tile {key} was thinned by `keep_empty`{more}", f"{way_out}, {_OR_FILL}")
        if lost := self._lost.get(source.key):
            raise InputError(
                f"{source.origin} lacks {lost:,} of its tiles, which an earlier run thinned or failed on",
                f"tile it again, {_OR_FILL}",
            )
        return source

    def _count_lost_tiles(self, tiles: Sequence[StoredTile]) -> int:
        """How many tiles were once cut from their image, and are in no receipt now."""
        if self._join.split and self._is_split_by_region:  # the others lie in other splits
            return 0
        seen: dict[tuple[str, int], set[tuple[int, ...]]] = defaultdict(set)
        for tile in tiles:
            for cut in self._cuts_to_undo(tile.record):
                seen[cut["key"], cut["tiles"]].add(tuple(chain(*cut["windows"])))
        return sum(made - len(windows) for (_, made), windows in seen.items())


def _count_lost_pages(tiles: Sequence[StoredTile], stack: Stack) -> int:
    """How many of a stack's pages are in no receipt. Each counts as one tile."""
    return len(stack.planes_by_page()) - len({without_page(tile.record["key"])[1] for tile in tiles})
