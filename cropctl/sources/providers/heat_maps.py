"""A table of scores, which gives each image a heat map with a pixel for each place of its grid."""

import math
from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cropctl.core.caching import cached_attribute
from cropctl.core.dtypes import fill_values
from cropctl.core.names import stem_of
from cropctl.core.table import Table
from cropctl.core.types import Array, Role
from cropctl.dataset.tile_changes import outdated_error
from cropctl.errors import InputError, ParameterError, PipelineError
from cropctl.geometry.placement import AxisPlacement, Placement
from cropctl.geometry.provenance import Cut, Provenance
from cropctl.geometry.window import Window
from cropctl.images.bands import Band, ChannelMeta
from cropctl.images.info import PictureInfo
from cropctl.images.stacks import Stack
from cropctl.sources.inputs import JobFile
from cropctl.sources.job import PredictionShape
from cropctl.sources.providers.predictions import stems_of
from cropctl.sources.providers.stored import stored_source
from cropctl.sources.providers.tiles import OR_FILL, TilesProvider, as_tile, image_info
from cropctl.sources.score_table import ScoreTable, TileNames
from cropctl.sources.source import FileRef, Source, StoredTile, StoredTiles
from cropctl.steps.tiles import Tile
from cropctl.steps.untiles import TABLE_EXTENSIONS

_DTYPE = np.dtype(np.float32)


class HeatMapProvider(TilesProvider):
    """An image's heat map is its source's one tile. It has no file, so its scores travel in its record."""

    def claims(self) -> bool:
        join = self.search.config.stored_join
        return bool(join and join.has_score_table) and super().claims()

    @cached_attribute
    def _files(self) -> list[JobFile]:
        listing = self.search.inputs.listings["predictions"]
        entries = sorted(entry for entry in listing if not listing.why_ignored(entry.name, TABLE_EXTENSIONS))
        assert self._predictions
        for entry in entries:
            self.search.files.claim_file(listing.folder, entry.name)
            self._predictions.files.claim([stem_of(entry.name)])  # one file alone is listed as a picture
        return [JobFile(listing.folder, entry) for entry in entries]

    @cached_attribute
    def _table(self) -> ScoreTable:
        names = TileNames()
        example = ""
        for sample in self.stored_samples():  # of every split, since their rows are no strays
            if not sample.dropped:
                names.add(sample.key, stems_of(as_tile(stored_source(sample, self.listed_files))))
                example = example or sample.key
        table = ScoreTable(self.search, self._files, names)
        if not table:
            found = f", as the first is for {table.first_stray}" if table.first_stray else ""
            raise PipelineError(
                f"no row of {self.search.inputs.listings['predictions'].where} names a tile{found}",
                f"give each tile's key, such as {example}, or the name of its file",
            )
        return table

    def _source_of(self, key: str, samples: list[Source]) -> Source | None:
        first = next((sample for sample in samples if not as_tile(sample).absent), samples[0])
        tiles = [as_tile(sample) for sample in samples]
        if not any("cuts" in tile.record for tile in tiles) and all(tile.absent for tile in tiles):
            return None  # a filter dropped the whole image
        cuts = [self._only_cut(tile) for tile in tiles]
        grid = self._grid_of(cuts, first.origin)
        table = self._table
        self._check_table_is_newer(first.origin)

        scores = self._blank(grid)
        without_row = []
        for tile, cut in zip(tiles, cuts, strict=True):
            if row := table.scores_of(tile.record["key"]):
                scores[grid.place_of(cut)] = row
            elif not tile.absent:
                without_row.append(tile)

        source = first._replace(key=key, name=key, content=self._heat_map(first, grid, scores), extras={})
        if without_row and self._join.missing != "fill":
            return source.with_problem(self._no_row(without_row))
        return source

    def _only_cut(self, tile: StoredTile) -> Cut:
        cuts = Provenance.from_record(tile.record).cuts
        if len(tile.record["source_size"]) == 3:
            raise PipelineError(
                f"a heat map is flat, but {self.listing.where} holds the patches of volumes",
                "give a folder with an array for each patch as --predictions",
            )
        if len(cuts) != 1 or cuts[0].frame.is_interleaved:
            raise PipelineError(
                f"a heat map has a pixel for each place of one grid, but {tile.record['key']} in "
                f"{self.listing.where} was not cut by one `tile` step",
                "score the output of `cropctl tile --size` on the whole images",
            )
        return cuts[0]

    def _grid_of(self, cuts: Sequence[Cut], origin: str) -> "_TileGrid":
        if len(set(cuts)) < len(cuts):
            raise PipelineError(
                f"a step made several samples of each tile of {origin}, but a heat map needs one",
                "score the tiles themselves",
            )
        frame = cuts[0].frame
        axes = []
        for axis, side in enumerate(frame.size):
            if step := self._tile_step:
                axes.append(_TileAxis(side, step.size[axis], step.stride_along(axis)))
            else:
                axes.append(_axis_seen_in({cut.windows[axis] for cut in cuts}, side))
        for has_edge_tiles in True, False:
            grid = _TileGrid(*(axis._replace(has_edge_tile=has_edge_tiles) for axis in axes))
            if math.prod(grid.size) == frame.tiles:
                return grid
        raise PipelineError(
            f"{self.listing.where} has too few of the tiles of {origin} to show their grid",
            "give the output of the run that cut them, whose tiles have the same keys",
        )

    @cached_attribute
    def _tile_step(self) -> Tile | None:
        """The step that cut the tiles, unless a later run has stored them anew."""
        steps = [step["tile"] for step in self.output.pipeline.get("steps", ()) if "tile" in step]
        return Tile.model_validate(steps[-1]) if steps else None

    def _check_table_is_newer(self, origin: str) -> None:
        newest = max(self._files, key=lambda file: file.entry.version)
        if self._changes.is_after(origin, newest.entry.version):
            raise outdated_error(newest.where, origin)

    def _blank(self, grid: "_TileGrid") -> Array:
        channels = len(self._table.columns)
        try:
            fill = fill_values(self._join.fill or math.nan, _DTYPE, channels)
        except ParameterError as error:
            raise PipelineError.from_error(error) from None
        return np.full((*grid.size, channels), fill, _DTYPE)

    def _heat_map(self, sample: Source, grid: "_TileGrid", scores: Array) -> StoredTiles:
        """Describes the heat map as a sample of the image, so that its place and its scale follow."""
        tile = as_tile(sample)
        image = image_info(tile)
        info = PictureInfo(
            (*grid.size, scores.shape[2]),
            _DTYPE,
            channels=ChannelMeta(bands=tuple(Band(column) for column in self._table.columns)),
            nodata=math.nan,
            geo=image.geo,
            pixel_size=image.pixel_size,
            is_tiff=True,
        )
        provenance = Provenance.from_record(tile.record).before_last_cut().moved(grid.placement)
        record = {"key": tile.record["cuts"][0]["key"], **provenance.to_record()}
        record["scores"] = b64encode(scores.tobytes()).decode()
        # With no size or version, a changed table redoes only the images whose scores have changed.
        table = FileRef("predictions", self._files[0].entry.name, 0, 0, info=info)
        return StoredTiles((StoredTile({"image": table}, record, absent=False),))

    def _no_row(self, tiles: Sequence[StoredTile]) -> InputError:
        record = tiles[0].record
        more = f", like {len(tiles) - 1:,} more of its image" if len(tiles) > 1 else ""
        remedy = "add it"
        if "split" in record and not self._join.split:
            remedy += ", choose the --split that was scored"
        table = self.search.inputs.roots["predictions"].show(self._files[0].entry.name)
        return InputError(f"the tile {record['key']} has no row in {table}{more}", f"{remedy}, {OR_FILL}")

    def _parent_stack(self, info: PictureInfo) -> Stack | None:
        """Each page of a stack gets a heat map of its own."""
        return None

    def prediction_shape(self, sources: Table[Source]) -> PredictionShape:
        return PredictionShape(1, len(self._table.columns), _DTYPE.name, None, self._files[0].where)

    def may_lack_files(self, roles: Sequence[Role]) -> bool:
        return False


def scores_in(heat_map: StoredTile) -> Array:
    """Returns the pixels of a source's heat map."""
    data = b64decode(heat_map.record["scores"])
    return np.frombuffer(data, _DTYPE).reshape(image_info(heat_map).shape)


class _TileAxis(NamedTuple):
    """The places of the tiles along one side of an image."""

    side: int
    tile_length: int
    stride: int
    has_edge_tile: bool = True  # a last tile is shifted, padded or cut short, and not left out

    @property
    def places(self) -> int:
        strides = max(self.side - self.tile_length, 0) / self.stride
        return 1 + (math.ceil(strides) if self.has_edge_tile else math.floor(strides))

    def place_of(self, window: Window) -> int:
        """Rounds up, so that a tile that was shifted back from the edge keeps its place."""
        return math.ceil(window.start / self.stride)

    def placement(self, axis: int) -> AxisPlacement:
        """A pixel is as long as the stride, and lies in the middle of its tile."""
        margin = max(min(self.tile_length, self.side) - self.stride, 0) / 2
        return AxisPlacement(axis, margin, float(self.stride), 0.0, float(self.places))


def _axis_seen_in(windows: set[Window], side: int) -> _TileAxis:
    """Works an axis out from its tiles. The one that ends at the edge may have been shifted."""
    tile_length = max(window.length for window in windows)
    stride = math.gcd(*(window.start for window in windows if window.start + tile_length != side))
    return _TileAxis(side, tile_length, stride or tile_length)


class _TileGrid(NamedTuple):
    rows: _TileAxis
    columns: _TileAxis

    @property
    def size(self) -> tuple[int, int]:
        return self.rows.places, self.columns.places

    @property
    def placement(self) -> Placement:
        """Where the heat map lies in the image that was cut."""
        return Placement((self.rows.placement(0), self.columns.placement(1)))

    def place_of(self, cut: Cut) -> tuple[int, int]:
        return self.rows.place_of(cut.windows[0]), self.columns.place_of(cut.windows[1])
