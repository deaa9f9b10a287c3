"""The stored tiles of one image, or a model's predictions for them, opened to be joined."""

from collections.abc import Callable
from contextlib import ExitStack

import numpy as np

from cropctl.core.collector import collector_paused
from cropctl.core.dtypes import fill_values
from cropctl.core.types import Array, PixelSize, Raster, Role
from cropctl.dataset.sample import RasterMeta
from cropctl.errors import AmbiguousInput, InputError, ParameterError
from cropctl.geometry.provenance import Provenance
from cropctl.images.stacks import Stack, without_page
from cropctl.plan import Plan
from cropctl.plan.joining import looks_like_ids
from cropctl.plan.render import Loaded
from cropctl.plan.restacking import restacked
from cropctl.plan.samples import Layer, Picture, PlanInput, SamplePlan
from cropctl.sources.job import PredictionShape, restacks
from cropctl.sources.pictures import WHOLE_BYTES, bytes_in
from cropctl.sources.pixel_sizes import recorded_pixel_size
from cropctl.sources.source import FileRef, StoredTile
from cropctl.steps.untiles import Untile
from cropctl.worker.maps import marks_nodata, palette_from, validity_of_tile
from cropctl.worker.opening import OpenSource
from cropctl.worker.scale import pixel_size_to_assume


class OpenTiles(OpenSource):
    """Tiles are described from their receipts, and each file is read only when the renderer needs it."""

    @property
    def key_prefix(self) -> str:
        return ""  # the tiles bring their keys

    def provenance_of(self, sample: SamplePlan) -> Provenance:
        return sample.provenance

    def _read_inputs(self) -> list[PlanInput]:
        if predictions := self.job.predictions:
            self.metas = {"image": self._meta_of_map(predictions)}
            if self.metas["image"].has_validity:
                self._check_tiles_are_there()
        self._alike: dict[object, tuple[Picture, ...]] = {}
        with collector_paused():
            return [self._input(number, tile) for number, tile in enumerate(self.source.tiles)]

    @property
    def _join(self) -> Untile:
        assert self.job.config.stored_join
        return self.job.config.stored_join

    @property
    def _of_tiles(self) -> RasterMeta:
        return self.source.metas.get("image", RasterMeta())

    def _meta_of_map(self, like: PredictionShape) -> RasterMeta:
        """A prediction has its tile's place and scale, but values of its own."""
        join, tiles, palette = self._join, self._of_tiles, like.palette
        if join.palette and not palette:
            palette = palette_from(self.source.metas.get("mask", RasterMeta()).palette)
        return RasterMeta(
            tiles.is_tiff,
            bool(like.palette or (palette and not join.decides)),
            palette,
            tiles.geo,
            has_validity=marks_nodata(self.job, tiles),
            pixel_size=tiles.pixel_size,
            stack=tiles.stack if tiles.stack and tiles.stack.pages > 1 else None,
        )

    def _check_tiles_are_there(self) -> None:
        for tile in self.source.tiles:
            if tile.original and tile.original.version == 0 and not tile.absent:
                raise AmbiguousInput(
                    f"{self.job.show(tile.original)} is gone, and only the tiles show where the map must "
                    "mark NoData",
                    "tile again, or leave it unmarked with --ignore masks",
                )

    def load_validity(self, open_files: ExitStack, number: int, role: Role) -> Array | Raster | None:
        if not (ref := self.source.tiles[number].original):
            return super().load_validity(open_files, number, role)
        return validity_of_tile(self.job, ref, self._of_tiles, self.inputs[number].pictures[0].upright_size)

    def _finished(self, plan: Plan) -> Plan:
        """Makes one sample of the pages of a stack."""
        stack = self._of_tiles.stack
        if not (stack and stack.is_one_page and restacks(self.job.config)):
            return plan
        pages = {without_page(sample.key)[1]: sample for sample in plan.samples}
        first, layers = plan.samples[0], []
        for position, (picture, recipe) in enumerate(first.layers):
            stored = self.source.metas.get(picture.role, self._of_tiles).stack or stack
            own = stored.with_channels(recipe.shape[2])
            by_page = {page: sample.layers[position] for page, sample in pages.items()}
            layers.append(restacked(by_page, own.planes_by_page(), own.samples))
            if meta := self.metas.get(picture.role):
                self.metas[picture.role] = meta._replace(
                    stack=own._replace(is_one_page=False), has_validity=False
                )
        whole = first._replace(key=self.source.key, layers=tuple(layers))
        return plan._replace(samples=(whole,), after_each_step=(*plan.after_each_step[:-1], (whole, 1)))

    def stack_to_write(self, layer: Layer) -> Stack | None:
        meta = self.metas.get(layer.picture.role, RasterMeta())
        stack = meta.stack
        if not (stack and stack.axes and restacks(self.job.config)) or stack.is_one_page:
            return None
        if stack.planes * stack.samples != layer.recipe.shape[2]:
            return None
        if stack.pages == 1 and stack.samples == 1:  # a step may have reordered or mixed the channels
            return stack._replace(channel_names=tuple(band.name for band in meta.channels.bands))
        return stack

    def _input(self, number: int, tile: StoredTile) -> PlanInput:
        kind = tuple([(role, ref.expected) for role, ref in tile.files.items()])
        if not (pictures := self._alike.get(kind)):
            stored = [self._stored_picture(role, ref) for role, ref in tile.files.items()]
            pictures = self._alike[kind] = self._fitted(stored, tile.files)
        if not tile.absent and any(bytes_in(p.shape, p.dtype) > WHOLE_BYTES for p in pictures):
            pictures = tuple(self._windowed_if_large(number, picture) for picture in pictures)
        return PlanInput(pictures, tile.record["key"], Provenance.from_record(tile.record), tile.absent)

    def _stored_picture(self, role: Role, ref: FileRef) -> Picture:
        tile = super()._stored_picture(role, ref)
        if self.job.reads_levels:
            tile = tile._replace(pixel_size=self._pixel_size)
        if not (like := self.job.predictions):
            return tile
        height, width = (-(-n * like.scale // like.reduction) for n in tile.shape[:2])
        dtype, size = np.dtype(like.dtype), tile.shape[:2] if like.reduction > 1 else None
        are_ids = looks_like_ids(like.channels, dtype) and self._join.threshold is None
        return tile._replace(
            shape=(height, width, like.channels),
            dtype=dtype,
            scale=like.scale,
            enlarged_to=size,
            enlarging="nearest" if are_ids else "bilinear",
        )

    @property
    def _pixel_size(self) -> PixelSize | None:
        """Of the original image."""
        size = Provenance.from_record(self.source.tiles[0].record).source_size
        recorded = recorded_pixel_size(self._of_tiles, size)
        assumed = pixel_size_to_assume(self.job, recorded)
        return (assumed, assumed) if assumed else recorded

    def _mismatch(self, wanted: str) -> str:
        if not (like := self.job.predictions):
            return super()._mismatch(wanted)
        return (
            f"to agree with its tile and with {like.example} it must be {wanted}; make all predictions alike"
        )

    def _loader(self, open_files: ExitStack) -> Callable[[Loaded], Array | Raster]:
        def load(stage: Loaded) -> Array | Raster:
            if self.progress:
                self.progress.count(stage.number)
            tile = self.inputs[stage.number]
            picture = next(picture for picture in tile.pictures if picture.role == stage.role)
            return self._gap(picture) if tile.absent else self._load(open_files, stage.number, picture, 1)

        return load

    def _gap(self, picture: Picture) -> Array:
        """Stands in for an absent sample that is a whole image, and so is joined with no other."""
        fill = picture.fill or (None if self._join.decides else self._join.fill) or picture.nodata or 0
        try:
            return np.full(picture.shape, fill_values(fill, picture.dtype, picture.shape[2]), picture.dtype)
        except ParameterError as error:
            raise InputError.from_error(error, prefix=f"{self.name}: ") from None
