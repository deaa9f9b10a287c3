"""The stored tiles of one image, or a model's predictions for them, opened to be joined."""

from collections.abc import Callable
from contextlib import ExitStack

import numpy as np

from cropctl.core.dtypes import fill_values
from cropctl.core.types import Array, Raster, Role
from cropctl.dataset.sample import RasterMeta
from cropctl.errors import InputError, ParameterError
from cropctl.geometry.provenance import Provenance
from cropctl.plan.render import Loaded
from cropctl.plan.samples import Picture, PlanInput, SamplePlan
from cropctl.sources.source import FileRef, StoredTile
from cropctl.worker.opening import OpenSource


class OpenTiles(OpenSource):
    """Tiles are described from their receipts, and each file is read only when the renderer needs it."""

    @property
    def key_prefix(self) -> str:
        return ""  # the tiles bring their keys

    def provenance_of(self, sample: SamplePlan) -> Provenance:
        return sample.provenance

    def _read_inputs(self) -> list[PlanInput]:
        if predictions := self.job.predictions:
            tiles = self.metas.get("image", RasterMeta())
            self.metas = {
                "image": RasterMeta(tiles.is_tiff, bool(predictions.palette), predictions.palette, tiles.geo)
            }
        return [self._input(number, tile) for number, tile in enumerate(self.source.tiles)]

    def _input(self, number: int, tile: StoredTile) -> PlanInput:
        pictures = [self._stored_picture(role, ref) for role, ref in tile.files.items()]
        if not tile.absent:
            pictures = [self._windowed_if_large(number, picture) for picture in pictures]
        provenance = Provenance.from_record(tile.record)
        return PlanInput(self._fitted(pictures, tile.files), tile.record["key"], provenance, tile.absent)

    def _stored_picture(self, role: Role, ref: FileRef) -> Picture:
        tile = super()._stored_picture(role, ref)
        if not (like := self.job.predictions):
            return tile
        shape = tile.shape[0] * like.scale, tile.shape[1] * like.scale, like.channels
        return tile._replace(shape=shape, dtype=np.dtype(like.dtype), scale=like.scale)

    def _mismatch(self, wanted: str) -> str:
        if not (like := self.job.predictions):
            return super()._mismatch(wanted)
        return (
            f"to agree with its tile and with {like.example} it must be {wanted}; make all predictions alike"
        )

    def _loader(self, open_files: ExitStack) -> Callable[[Loaded], Array | Raster]:
        def load(stage: Loaded) -> Array | Raster:
            tile = self.inputs[stage.number]
            picture = next(picture for picture in tile.pictures if picture.role == stage.role)
            return self._gap(picture) if tile.absent else self._load(open_files, stage.number, picture, 1)

        return load

    def _gap(self, picture: Picture) -> Array:
        """Stands in for an absent sample that is a whole image, and so is joined with no other."""
        join = self.job.config.stored_join
        fill = picture.fill or (join.fill if join and not join.argmax else None) or picture.nodata or 0
        try:
            return np.full(picture.shape, fill_values(fill, picture.dtype, picture.shape[2]), picture.dtype)
        except ParameterError as error:
            raise InputError(f"{self.name}: {error}") from None
