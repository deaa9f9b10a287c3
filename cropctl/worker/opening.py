"""A source, opened: its headers and labels are read, its plan is made, and its pixels can be rendered."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from cropctl import labels
from cropctl.core.caching import cached_attribute
from cropctl.core.findings import Findings
from cropctl.core.types import Array, Level, Raster, Role, Size
from cropctl.dataset.sample import RasterMeta
from cropctl.errors import AmbiguousInput, InputError, ParameterError
from cropctl.geometry.provenance import Provenance
from cropctl.images.header import Header
from cropctl.images.jpeg_masks import snapped
from cropctl.images.mask_values import as_stored
from cropctl.images.stacks import Stack
from cropctl.plan import Plan, Planner
from cropctl.plan.render import Loaded, Memo, Renderer, bands_of
from cropctl.plan.samples import Layer, Picture, PlanInput, SamplePlan
from cropctl.sources.job import Job
from cropctl.sources.pictures import (
    WHOLE_BYTES,
    NamedErrors,
    PictureFile,
    bytes_in,
    open_page,
    open_picture,
)
from cropctl.sources.source import FileRef, PagePlanes, Source
from cropctl.steps.base import CropBox
from cropctl.worker.colors import channels_as_read, color_options
from cropctl.worker.gaps import has_gaps_in_values, validity_from
from cropctl.worker.masks import MaskMapper, chosen_padding
from cropctl.worker.objects import SourceObjects, read_objects
from cropctl.worker.painter import MaskPainter
from cropctl.worker.tile_progress import TileProgress
from cropctl.worker.unread import check_unread

# Of a picture that is read by window: a row of samples, and the blocks across its edge.
CACHED_ROWS = range(1024, 2561)
HUGE_PIXELS, MOST_ENLARGEMENT = 2**30, 64  # by area
MASK_BAND_PIXELS = 1 << 22


class OpenSource(ABC):
    """What `OpenImage` and `OpenTiles` share. Get one from `Worker.open`."""

    inputs: Sequence[PlanInput]  # one for each of the source's parts
    plan: Plan
    _in_files: Sequence[PlanInput]  # `inputs`, before the mask is painted or mapped

    def __init__(self, job: Job, source: Source, for_pixels: bool) -> None:
        self.job, self.source, self._for_pixels = job, source, for_pixels
        self.metas: dict[Role, RasterMeta] = dict(source.metas)
        self.objects: SourceObjects | None = None
        self._files: dict[tuple[int, Role], PictureFile] = {}  # those that are open, by part
        self._left_out: dict[str, int] = {}
        self._choices: set[str] = set()
        self.memo = Memo()  # what is learnt from all of the image; a worker may keep it for the next shard
        self.prepare: Callable[[OpenSource], None] | None = None  # fills `memo` before any rendering
        self.progress: TileProgress | None = None
        self._gaps: RasterMeta | None = None  # the image's, if its NoData is to become an internal mask
        self._is_jpeg_mask = False  # a user's, whose pixels are snapped to its classes
        self._mapper: MaskMapper | None = None
        self._painter: MaskPainter | None = None

    @abstractmethod
    def _read_inputs(self) -> list[PlanInput]:
        """Describes each part's pictures, and fills in `metas`."""

    @abstractmethod
    def _loader(self, open_files: ExitStack) -> Callable[[Loaded], Array | Raster]:
        """Returns the function with which a renderer loads pixels."""

    @property
    @abstractmethod
    def key_prefix(self) -> str:
        """What stands before the keys in the plan."""

    @abstractmethod
    def provenance_of(self, sample: SamplePlan) -> Provenance:
        """The sample's whole way from the original image, through earlier runs too."""

    @property
    def name(self) -> str:
        return self.job.show_source(self.source)

    def name_of(self, role: Role) -> str:
        """What messages call one of its pictures."""
        if role == "mask" and self.job.paints:
            return f"the mask of {self.name}"
        ref = None if role == "image" else self.source.parts[0].files.get(role)  # a step may make the pair
        return self.job.show(ref) if ref else self.name

    def file_of(self, role: Role) -> PictureFile | None:
        """The file that a picture is made from; of several tiles, the first. None for a mask that is made."""
        role = role if role in self.source.parts[0].files or role == "mask" else "image"
        number = next((n for n, given in enumerate(self.inputs) if not given.absent), None)
        if number is None or (role == "mask" and (self._painter or self._mapper or self._is_jpeg_mask)):
            return None
        if (number, role) not in self._files:
            picture = next(picture for picture in self.inputs[number].pictures if picture.role == role)
            self._files[number, role] = self._open_stored(number, picture, self._for_pixels)
        return self._files[number, role]

    def picture(self, role: Role) -> Picture:
        """One picture of its first part, as the steps get it."""
        return next(picture for picture in self.inputs[0].pictures if picture.role == role)

    def read(
        self, planner: Planner, trace: Callable[["OpenSource"], "labels.Annotation"], with_objects: bool
    ) -> None:
        job = self.job
        self.inputs = self._in_files = self._read_inputs()
        if job.config.input.ignores("georeference"):  # one from a receipt
            self.metas = {role: meta._replace(geo=None) for role, meta in self.metas.items()}
        if not job.paints:
            self._map_mask()
        if job.catalog and not self.source.tiles and (with_objects or job.paints or not job.carries_objects):
            size, geo = self.picture("image").upright_size, self.metas.get("image", RasterMeta()).geo
            self.objects = read_objects(job, self.source, size, geo, trace(self) if job.traces else None)
        if job.paints:
            self._paint_mask()
            self._map_mask()
        if self.source.duplicate_of:
            self.inputs = [self.inputs[0]._replace(dropped="duplicate")]
        if job.makes_pairs and "image" in self.metas:  # it then lies on its image's ground
            self.metas["pair"] = self.metas["image"]._replace(geo=None, has_validity=False)
        if job.batch_size and (meta := self.metas.get("image")) and has_gaps_in_values(meta):
            self._gaps, self.metas["image"] = meta, meta._replace(has_validity=True)
        self.plan = self.planned_by(planner)
        self._check_enlargement()
        if choice := chosen_padding(job, self.plan):
            self.choose(choice)
        if self.objects:
            self.objects.set_samples(self.plan.samples)
        if self._painter:
            self.plan = self._painter.ignoring_nodata(self.plan, self.metas.get("image"))

    def _paint_mask(self) -> None:
        assert self.objects
        size = self.picture("image").upright_size
        self._painter = MaskPainter(
            self.job, *self.objects.to_paint(), size, self.job.mask_rules.fill or (0,)
        )
        is_tiff = self.metas.get("image", RasterMeta()).is_tiff  # so that it can be huge, or have a place
        self._set_mask(self._painter.picture, RasterMeta(is_tiff, True, fill=self._painter.picture.fill))

    def _map_mask(self) -> None:
        if self.job.mask_map:
            meta = self.metas.get("mask", RasterMeta(is_mask=True))
            self._mapper = MaskMapper(self.job, self.name_of("mask"), self.picture("mask"), meta)
            self._set_mask(self._mapper.picture, self._mapper.meta)

    def _set_mask(self, mask: Picture, meta: RasterMeta) -> None:
        image, *others = (picture for picture in self.inputs[0].pictures if picture.role != "mask")
        self.inputs, self.metas["mask"] = [PlanInput((image, mask, *others))], meta

    def mask_bands(self) -> Iterator[Array]:
        """Yields its upright mask, after any map and before the steps, in bands of whole rows."""
        mask = self.picture("mask")
        recipe = Layer.load(mask, 0, mask.upright_size).recipe
        with ExitStack() as open_files:
            renderer = Renderer(lambda _: self._load(open_files, 0, mask, 1))
            for rows in bands_of(slice(0, recipe.shape[0]), MASK_BAND_PIXELS // recipe.shape[1]):
                yield renderer.render(recipe, rows)

    @cached_attribute
    def mask_background(self) -> Sequence[int | str]:
        """The values that count as empty, as its own mask holds them."""
        if self._painter:
            return [*self.job.mask_background, self._painter.ignore_value(self.picture("mask").dtype)]
        palette = self.metas.get("mask", RasterMeta()).palette
        return as_stored(self.job.mask_background, self.picture("mask").shape[2], palette)

    @property
    def mask_bytes(self) -> int:
        """An estimate of the memory that `mask_bands` takes."""
        stored = (picture for picture in self._in_files[0].pictures if picture.role == "mask")
        return self._bytes_to_read(next(stored, None) or self.picture("mask"))

    def _check_enlargement(self) -> None:
        """Refuses a gigapixel sample of a far smaller source: it is a slip, and would fill the disk."""
        limit = max(self.job.config.input.max_pixels, HUGE_PIXELS)
        if self.plan.largest > limit and self.plan.largest > MOST_ENLARGEMENT * self.input_pixels():
            recipe = max(
                (layer.recipe for s in self.plan.samples for layer in s.layers), key=lambda r: r.nbytes
            )
            raise InputError(
                f"{self.name} would give a {_shown(recipe.shape[:2])} sample of "
                f"{recipe.nbytes / 1e9:,.1f} GB",
                "check the steps, or raise `input.max_pixels`",
            )

    def input_pixels(self) -> int:
        """The area of its largest picture, or of all its tiles."""
        return sum(max(p.shape[0] * p.shape[1] for p in given.pictures) for given in self.inputs)

    def leave_out(self, what: str, count: int = 1) -> None:
        """As `Findings.leave_out`, for the whole source. Threads may call it, and more than once."""
        self._left_out[what] = count

    def choose(self, choice: str) -> None:
        """As `Findings.choose`. Threads may call it, and more than once."""
        self._choices.add(choice)

    def findings(self) -> Findings:
        """What has been left out of it, and chosen for it."""
        findings = self.objects.summary() if self.objects else Findings()
        findings.count_all("left_out", self._left_out)
        for choice in self._choices:
            findings.choose(choice)
        return findings

    def account_for_unread(self, header: Header, file: str) -> None:
        """Counts what a user's file holds besides the picture, or stops at it."""
        if left_out := check_unread(header, file, self.job.config.input):
            self.leave_out(left_out)

    def check_unchanged(self, in_several_shards: bool) -> None:
        """Fails the source if a file was replaced since it was listed: its samples could be a mix of both."""
        windowed = any(picture.windowed for picture in self.inputs[0].pictures)
        opened = (self.source.parts[number].files[role] for number, role in self._files)
        for ref in self.source.files.values() or opened:  # a small tile is read once, so it cannot mix
            folder = self.job.roots[ref.root].folder
            if not ref.version or (folder.waits and not (in_several_shards or windowed)):
                continue  # a file that is read in one piece is not worth a request to a remote store
            with NamedErrors(self.job.show(ref)):
                now = folder.stat(ref.name)
                if not now or now.version != ref.version or not (ref.slot or now.size == ref.size):
                    raise InputError("changed during the run", "run again")

    def planned_by(self, planner: Planner, inputs: Sequence[PlanInput] = ()) -> Plan:
        try:
            return self._finished(planner.plan(inputs or self.inputs, self.key_prefix, self._boxes))
        except ParameterError as error:
            raise InputError.from_error(error, prefix=f"{self.name}: ") from None

    def _finished(self, plan: Plan) -> Plan:
        return plan

    def stack_to_write(self, layer: Layer) -> Stack | None:
        """The axes to write a picture with, if it is a stack that has been put together."""
        return None

    def _boxes(self, sample: SamplePlan) -> Sequence[CropBox]:
        return self.objects.chips(sample) if self.objects and self.objects.are_chips else self.source.boxes

    @contextmanager
    def renderer(self) -> Iterator[Renderer]:
        if self.prepare:
            self.prepare(self)
        with ExitStack() as open_files:
            renderer = Renderer(self._loader(open_files), self.key_prefix)
            renderer.memo = self.memo
            yield renderer

    @property
    def input_bytes(self) -> int:
        """An estimate of the memory that reading takes. Tiles that are joined come and go, so one counts."""
        made = [self.picture("mask")] if self._mapper or self._painter else []
        return sum(map(self._bytes_to_read, [*self._in_files[0].pictures, *made]))

    def _bytes_to_read(self, picture: Picture) -> int:
        return self._cache_bytes(picture) if picture.windowed else 2 * bytes_in(picture.shape, picture.dtype)

    def check_stored_files(self) -> None:
        """Compares stored files' headers with their receipts. A run does that only as it loads each."""
        for number, (part, given) in enumerate(zip(self.source.parts, self._in_files, strict=True)):
            for picture in () if given.absent else given.pictures:
                if (ref := part.files[picture.role]).expected and not ref.slot:
                    self._open_stored(number, picture, for_pixels=False)

    def _load(self, open_files: ExitStack, number: int, picture: Picture, shrink: int) -> Array | Raster:
        """Loads one of the pictures in `inputs`."""
        if picture.role != "mask" or not (self._painter or self._mapper):
            return self._load_file(open_files, number, picture, shrink)
        if self._painter:
            return self._painter.load(self._mapper.mapped if self._mapper else None)
        mask = self._load_file(open_files, number, self._in_files[number].pictures[1], shrink)
        return self._mapper.mapped(mask) if self._mapper else mask

    def _load_file(self, open_files: ExitStack, number: int, picture: Picture, shrink: int) -> Array | Raster:
        file = self._files.get((number, picture.role)) or self._open_stored(number, picture)
        if not picture.windowed:
            pixels = file.pixels(shrink)
            if picture.role == "mask" and self._is_jpeg_mask:
                with NamedErrors(file.name):
                    pixels = snapped(pixels, self.job.mask_rules.jpeg_colours)
            return pixels
        windows = file.windows(self._cache_bytes(picture))
        open_files.callback(windows.close)
        return windows

    def load_validity(self, open_files: ExitStack, number: int, role: Role) -> Array | Raster | None:
        """Loads the internal mask of one part's picture, as 0 and 255. Returns None if it has none."""
        if self._gaps and role == "image":
            image = self._load_file(open_files, number, self._in_files[number].pictures[0], 1)
            return validity_from(image, self._gaps)
        if not self._open(number, role, for_pixels=False).header.info.has_validity:
            return None
        file = self._open(number, role, for_pixels=False, validity=True)
        if not file.is_read_by_window(self.job.config.input.max_pixels):
            return file.pixels()
        windows = file.windows(CACHED_ROWS[-1] * file.header.info.shape[1])
        open_files.callback(windows.close)
        return windows

    def _load_level(self, open_files: ExitStack, picture: Picture, level: Level) -> Array | Raster:
        options: dict[str, Any] = {
            "all_pages": bool(self.source.page or self._files[0, picture.role].header.info.stack)
        }
        file = self._open(0, picture.role, for_pixels=False, planes=level.planes, **options)
        if (file.header.info.shape, file.header.info.dtype) != (
            (*level.size, picture.shape[2]),
            picture.dtype,
        ):
            raise InputError(f"{file.name} has a reduced level that is unlike its image", "write it again")
        if not file.header.has_blocks:
            return file.pixels()
        windows = file.windows(self._cache_bytes(picture) * level.size[1] // picture.shape[1])
        open_files.callback(windows.close)
        return windows

    def _cache_bytes(self, picture: Picture) -> int:
        """Enough for one row of the smallest samples at any step, which `untile` may have joined since."""
        heights = []
        if hasattr(self, "plan") and self.plan.samples:  # a mask is traced before there is a plan
            for sample in filter(None, (self.plan.typical, *(own for own, _ in self.plan.after_each_step))):
                placement = sample.provenance.placement
                low, high = placement[placement.transposed].source_interval
                heights.append(int(high - low))
        rows = min(max(min(heights, default=0) * picture.scale + 512, CACHED_ROWS[0]), CACHED_ROWS[-1])
        return bytes_in((rows, *picture.shape[1:]), picture.dtype)

    def _open(
        self, number: int, role: Role, *, for_pixels: bool, page: PagePlanes | None = None, **options: Any
    ) -> PictureFile:
        part = self.source.parts[number]
        ref = part.files[role]
        root = self.job.roots[ref.root]
        if ref.slot:  # errors must say which of the shard's samples it is
            key = part.record["key"] if part.record else self.source.key
            root = root._replace(label=f"{key} in {root.label}")
        if role != "mask" and not options.get("as_mask"):
            options |= color_options(self.job, self.source, role)
        if page:
            return open_page(root, ref, page, for_pixels=for_pixels, **options)
        return open_picture(root, ref, for_pixels=for_pixels, **options)

    def _stored_picture(self, role: Role, ref: FileRef) -> Picture:
        """Describes a picture from its receipt, without opening it."""
        assert ref.expected
        shape, dtype = ref.expected
        meta = self.metas.get(role) or RasterMeta()
        fill = self.job.mask_rules.fill if role == "mask" else None
        is_mask = role == "mask" or meta.is_mask
        channels = channels_as_read(self.job, meta, np.dtype(dtype))
        if channels != meta.channels:
            meta = self.metas[role] = meta._replace(channels=channels)
        alpha = plain_alpha(meta)
        return Picture(
            role,
            shape,
            np.dtype(dtype),
            nodata=meta.nodata,
            is_mask=is_mask,
            fill=fill,
            alpha_channel=alpha,
            declares_alpha=meta.is_tiff or self.job.config.input.ignores("alpha"),
            can_mark_nodata=self.job.writes_tiff,
        )

    def _windowed_if_large(self, number: int, picture: Picture) -> Picture:
        """Opens a large stored picture now, since only its header says whether it can be read by window."""
        if (
            bytes_in(picture.shape, picture.dtype) <= WHOLE_BYTES
            or self.source.parts[number].files[picture.role].slot
        ):
            return picture
        file = self._files[number, picture.role] = self._open_stored(number, picture)
        return picture._replace(windowed=file.is_read_by_window(self.job.config.input.max_pixels))

    def _open_stored(self, number: int, picture: Picture, for_pixels: bool = True) -> PictureFile:
        """Opens a picture that was described from its receipt, and checks that it is as described."""
        predicted, meta = self.job.predictions, self.source.metas.get(picture.role)
        options: dict[str, Any] = {
            "stack_pages": bool(predicted),  # logits may have a page for each class
            "channels_first": bool(predicted and predicted.channels_first),
            "all_pages": bool(meta and meta.stack and not predicted),  # as `untile` writes a stack
        }
        file = self._open(number, picture.role, for_pixels=for_pixels, as_mask=picture.is_mask, **options)
        if (file.header.info.shape, file.header.info.dtype) != (picture.shape, picture.dtype):
            found, wanted = (
                f"{_shown(p.shape[:2])}x{p.shape[2]} {p.dtype}" for p in (file.header.info, picture)
            )
            raise InputError(f"{file.name} is {found}, but {self._mismatch(wanted)}")
        if predicted:
            self.account_for_unread(file.header, file.name)
        return file

    def _mismatch(self, wanted: str) -> str:
        return f"was written as {wanted}; give changed tiles as `predictions`"

    def _fitted(self, pictures: Sequence[Picture], files: Mapping[Role, FileRef]) -> tuple[Picture, ...]:
        """Checks that the mask is as large as the image, and finds the whole multiple that the pair is."""
        image, *others = pictures
        fitted, size = [image], image.upright_size
        for picture in others:
            if picture.role == "mask" and (masks := self.job.config.input.masks) and masks.coarse:
                picture = picture._replace(enlarged_to=size if _is_coarser(picture, image) else None)
            own = picture.upright_size
            scale = min(own[0] // size[0], own[1] // size[1]) if picture.role == "pair" else 1
            if not scale or (own[0] // scale, own[1] // scale) != size:  # a remainder is trimmed
                error = AmbiguousInput if _is_turned(picture, image) else InputError
                raise error(
                    f"{self.name} is {_shown(size)} but its {picture.role} "
                    f"{self.job.show(files[picture.role])} is {_shown(own)}; {_way_to_fit(picture, image)}"
                )
            fitted.append(picture._replace(scale=scale))
        return tuple(fitted)


def plain_alpha(meta: RasterMeta) -> int | None:
    """The channel by which a resize must weight the colours. Premultiplied ones are weighted already."""
    return None if meta.channels.premultiplied else meta.channels.alpha


def _is_coarser(mask: Picture, image: Picture) -> bool:
    """Whether the mask is the image's size over a whole factor, rounded either way."""
    own, size = mask.upright_size, image.upright_size
    factor = round(max(size) / max(own))
    return factor > 1 and all(abs(n * factor - full) < factor for n, full in zip(own, size, strict=True))


def _is_turned(picture: Picture, image: Picture) -> bool:
    """Whether the picture would fit its image, but for an EXIF orientation."""
    (height, width), size = picture.upright_size, image.upright_size
    return (
        height != width and height * size[0] == width * size[1] and image.orientation != picture.orientation
    )


def _way_to_fit(picture: Picture, image: Picture) -> str:
    own, size = picture.upright_size, image.upright_size
    if _is_turned(picture, image):
        return "if it was made without regard to the EXIF orientation, add `--set input.exif=ignore`"
    if picture.role == "mask":
        coarse = ", or set `input.masks.coarse: true` (--coarse-masks)" * _is_coarser(picture, image)
        return f"make them the same size{coarse}"
    if own[0] < size[0] and own[1] < size[1]:
        return "give the smaller one as the image, and the larger as its pair"
    return "a pair must be the same whole multiple of its image on both axes"


def _shown(size: Size) -> str:
    return f"{size[1]}x{size[0]}"
