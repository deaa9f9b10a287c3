"""`OpenTiles`: the stored tiles of one image, or a model's predictions for them, opened to be joined."""

from collections.abc import Callable, Sequence

import numpy as np

from cropctl.core.dtypes import fill_values
from cropctl.core.system import gc_paused
from cropctl.core.types import Role, is_volume
from cropctl.errors import AmbiguousInput, InputError, ParameterError
from cropctl.geometry.provenance import Provenance
from cropctl.geometry.window import nearest_indices
from cropctl.images.bands import ChannelMeta
from cropctl.images.header import ReadOptions
from cropctl.images.info import PictureInfo
from cropctl.images.stacks import Stack, without_page
from cropctl.job.worker.file_checks import check_unread, fitted
from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.open_stack import with_one_sample
from cropctl.job.worker.pictures import Loader, Picture, Pixels, StoredFilePicture, stored_info
from cropctl.job.worker.validity import has_data, has_gaps_in_values
from cropctl.plan.joins import looks_like_ids, restacked
from cropctl.plan.layers import Layer
from cropctl.plan.planner import Plan, Planner
from cropctl.plan.render import Loaded
from cropctl.plan.samples import PlanInput, SamplePlan
from cropctl.sources.job import Job, PredictionShape, restacks
from cropctl.sources.picture_files import PictureFile
from cropctl.sources.providers.heat_maps import scores_in
from cropctl.sources.source import FileRef, Source, StoredTile, StoredTiles


class OpenTiles(OpenSource):
    """Tiles are described from their receipts, and each file is read only when the renderer needs it."""

    def __init__(self, job: Job, source: Source, for_pixels: bool) -> None:
        super().__init__(job, source, for_pixels)
        assert isinstance(source.content, StoredTiles) and job.config.stored_join
        self.key_prefix = ""  # the tiles bring their keys
        self.join = job.config.stored_join
        self.tiles = source.content.tiles
        self.on_tile_loaded: Callable[[int], None] | None = None  # is told each tile's number
        self._mask_palette = source.content.mask_palette
        self._infos_by_kind: dict[object, list[PictureInfo]] = {}  # most tiles are alike, and share theirs
        with gc_paused():
            self.parts = [self._pictures_of(tile) for tile in self.tiles]
        self.pictures = self.parts[0]
        if is_volume(self.stored_image.shape):
            self._prepare_patches()
        if job.predictions and self.pictures["image"].info.has_validity:
            self._check_tiles_are_there()

    def _prepare_patches(self) -> None:
        if self.join.labels_to:
            raise AmbiguousInput(
                f"{self.source.origin} is a volume, and only flat maps are traced", "leave out --labels-to"
            )
        for pictures in self.parts:
            for picture in pictures.values():
                if isinstance(picture, StoredFilePicture):
                    picture.read_by_slices()

    def _pictures_of(self, tile: StoredTile) -> dict[Role, Picture]:
        if self.join.has_score_table:
            return {"image": HeatMap(self, tile)}
        kind = tuple([ref.info for ref in tile.files.values()])
        infos = self._infos_by_kind.get(kind)
        if not infos:
            infos = self._infos_by_kind[kind] = self._described(tile)
        pictures: dict[Role, Picture] = {}
        for info in infos:
            if tile.absent:
                pictures[info.role] = MissingTile(self, info)
            elif tile.original:
                pictures[info.role] = Prediction(self, tile, info)
            else:
                pictures[info.role] = StoredFilePicture(self, tile.files[info.role], tile.record["key"], info)
        return pictures

    def _described(self, tile: StoredTile) -> list[PictureInfo]:
        image, *companions = (stored_info(self, ref.info) for ref in tile.files.values() if ref.info)
        if self.job.predictions:
            return [self._described_prediction(image, self.job.predictions)]
        infos = [image]
        for info in companions:
            infos.append(fitted(self, info, image, self.job.show(tile.files[info.role])))
        return infos

    def _described_prediction(self, tile: PictureInfo, prediction: PredictionShape) -> PictureInfo:
        """A prediction has its tile's place and scale, but values of its own."""
        palette = prediction.palette
        if self.join.palette and not palette:
            palette = _palette_from(self._mask_palette)
        size = [-(-side * prediction.scale // prediction.reduction) for side in tile.shape[:-1]]
        stack = tile.stack
        if stack and stack.pages == 1 and not (stack.is_raw_volume or is_volume(tile.shape)):
            stack = None  # it had only the image's channels
        dtype = np.dtype(prediction.dtype)
        are_ids = looks_like_ids(prediction.channels, dtype) and self.join.threshold is None
        return tile._replace(
            shape=(*size, prediction.channels),
            dtype=dtype,
            channels=ChannelMeta(),
            palette=None if self.join.instances else palette,  # it has too few colours for an image's ids
            nodata=None,
            has_validity=self._marks_nodata(),
            stack=stack,
            is_mask=bool(prediction.palette or (palette and not self.join.decides)),
            fill=None,
            scale=prediction.scale,
            enlarged_to=tile.shape[:-1] if prediction.reduction > 1 else None,
            enlarging="nearest" if are_ids or self.join.instances else "bilinear",
        )

    @property
    def stored_image(self) -> PictureInfo:
        """What the receipt says of the first tile's image."""
        info = self.tiles[0].files["image"].info
        assert info
        return info

    def _marks_nodata(self) -> bool:
        """True if the tiles may have invalid pixels, and the map will be a TIFF file, which can mark them."""
        if self.job.config.input.ignores("masks"):
            return False
        tile = self.stored_image
        output = self.job.config.output
        is_tiff = output.encode == "tiff" or (output.encode == "auto" and tile.is_tiff)
        may_have_gaps = tile.has_validity or has_gaps_in_values(tile)
        return may_have_gaps and is_tiff and output.writer_class.has_loose_files

    def _check_tiles_are_there(self) -> None:
        for tile in self.tiles:
            if tile.original and tile.original.version == 0 and not tile.absent:
                raise AmbiguousInput(
                    f"{self.job.show(tile.original)} is gone, and only the tiles show where the map must "
                    "mark NoData",
                    "tile again, or leave it unmarked with --ignore masks",
                )

    def _plan_inputs(self) -> list[PlanInput]:
        planned_by_kind: dict[object, tuple[PictureInfo, ...]] = {}
        inputs = []
        with gc_paused():
            for tile, pictures in zip(self.tiles, self.parts, strict=True):
                infos = tuple([picture.info for picture in pictures.values()])
                planned = planned_by_kind.get(infos)
                if not planned:
                    planned = planned_by_kind[infos] = tuple(
                        info._replace(pixel_size=self.pixel_size, has_validity=False) for info in infos
                    )
                provenance = Provenance.from_record(tile.record)
                inputs.append(PlanInput(planned, tile.record["key"], provenance, tile.absent))
        return inputs

    def planned_by(self, planner: Planner, inputs: Sequence[PlanInput] = ()) -> Plan:
        """Also makes one sample of the pages of a stack."""
        plan = super().planned_by(planner, inputs)
        stack = self.stored_image.stack
        if not (stack and stack.is_one_page and restacks(self.job.config)):
            return plan
        if self.join.instances:
            self.choose("the instances of each page of a stack are numbered by themselves")
        pages = {without_page(sample.key)[1]: sample for sample in plan.samples}
        first_page = plan.samples[0]
        layers = []
        for position, (first_info, recipe, _) in enumerate(first_page.layers):
            role = first_info.role
            ref = self.source.files.get(role)
            stored_stack = ref.info.stack if ref and ref.info else None
            axes = (stored_stack or stack).with_channels(recipe.shape[2])
            by_page = {page: sample.layers[position] for page, sample in pages.items()}
            layers.append(restacked(by_page, axes.planes_by_page(), axes.samples))
            if info := self.infos.get(role):
                self.infos[role] = info._replace(stack=axes._replace(is_one_page=False), has_validity=False)
        return with_one_sample(plan, first_page._replace(key=self.source.key, layers=tuple(layers)))

    def stack_to_write(self, layer: Layer) -> Stack | None:
        if is_volume(layer.recipe.shape):
            return super().stack_to_write(layer)
        info = self.infos[layer.info.role]
        stack = info.stack
        if not (stack and stack.axes and restacks(self.job.config)) or stack.is_one_page:
            return None
        if stack.is_raw_volume:
            stack = stack.with_channels(layer.recipe.shape[2] // stack.pages)
        if stack.planes * stack.samples != layer.recipe.shape[2]:
            return None
        if stack.pages == 1 and stack.samples == 1:  # a step may have reordered or mixed the channels
            return stack._replace(channel_names=tuple(band.name for band in info.channels.bands))
        return stack

    def provenance_of(self, sample: SamplePlan) -> Provenance:
        return sample.provenance

    def watched_files(self) -> Sequence[FileRef]:
        """A small tile is opened and read at once, so it cannot mix two versions."""
        files = (picture.file_in_use() for pictures in self.parts for picture in pictures.values())
        return [file.ref for file in files if file]

    def _load_function(self, loader: Loader) -> Callable[[Loaded], Pixels]:
        def load(stage: Loaded) -> Pixels:
            if self.on_tile_loaded:
                self.on_tile_loaded(stage.number)
            return self.parts[stage.number][stage.role].load(loader)

        return load


class Prediction(StoredFilePicture):
    """A model's file for one tile. It must be like the job's other predictions."""

    def __init__(self, opened: OpenTiles, tile: StoredTile, info: PictureInfo) -> None:
        assert tile.original and opened.job.predictions
        self._original = tile.original
        self._usual = opened.job.predictions
        super().__init__(opened, tile.files["image"], tile.record["key"], info)

    def load_validity(self, loader: Loader) -> Pixels:
        """Returns where the tile that was predicted has data."""
        tile = self._original
        assert tile.info
        root = self._job.roots[tile.root]
        file = PictureFile(root, tile, for_pixels=True)
        valid = has_data(file.pixels(), tile.info)
        if file.header.info.has_validity:
            valid &= PictureFile(root, tile, ReadOptions(validity=True)).pixels() != 0
        height, width = self.info.upright_size
        rows = nearest_indices(valid.shape[0], height)
        columns = nearest_indices(valid.shape[1], width)
        return np.asarray(valid[rows][:, columns] * np.uint8(255))

    def _open_checked(self, for_pixels: bool) -> PictureFile:
        file = super()._open_checked(for_pixels)
        if file.header.unread:
            self._opened.leave_out(check_unread(file.header, file.name, self._job.config.input))
        return file

    def _read_options(self) -> ReadOptions:
        options = ReadOptions(as_mask=True) if self.info.is_mask else self._options
        # Logits may have a page for each class.
        options = options._replace(stack_pages=True, all_pages=False, as_volume=is_volume(self.info.shape))
        return options._replace(layout=self._usual.layout)

    def _mismatch(self, name: str, found: str, wanted: str) -> InputError:
        return InputError(
            f"{name} is {found}, but to agree with its tile and with {self._usual.example} "
            f"it must be {wanted}",
            "make all predictions alike",
        )


class HeatMap(Picture):
    """A pixel for each tile, with the scores that a table gives it."""

    def __init__(self, opened: OpenTiles, heat_map: StoredTile) -> None:
        self.info = stored_info(opened, opened.stored_image)
        self._heat_map = heat_map

    def load(self, loader: Loader, shrink: int = 1) -> Pixels:
        return scores_in(self._heat_map)


class MissingTile(Picture):
    """A tile that was thinned, or has no prediction. It is loaded only if it is a whole image."""

    def __init__(self, opened: OpenTiles, info: PictureInfo) -> None:
        self.info = info
        self._opened = opened.weakly()

    def load(self, loader: Loader, shrink: int = 1) -> Pixels:
        info = self.info
        join = self._opened.join
        join_fill = None if join.decides else join.fill
        try:
            fill = (info.fill or join_fill) if info.role == "mask" else (join_fill or info.fill)
            values = fill_values(fill or info.nodata or 0, info.dtype, info.shape[-1])
        except ParameterError as error:
            raise InputError.from_error(error, prefix=f"{self._opened.name}: ") from None
        return np.full(info.shape, values, info.dtype)


def _palette_from(mask_palette: bytes | None) -> bytes:
    """Returns the masks' own colours, and after those PASCAL VOC's, which spread an id's bits over RGB."""
    ids = np.arange(256)
    colors = np.zeros((256, 3), np.int64)
    for bit in range(8):
        colors[:, bit % 3] |= (ids >> bit & 1) << 7 - bit // 3
    known = (mask_palette or b"")[:768]
    return known + colors.astype(np.uint8).tobytes()[len(known) :]
