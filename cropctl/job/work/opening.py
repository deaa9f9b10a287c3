"""A source, opened: its headers are read and checked against each other, and its plan is made."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cropctl.errors import InputError, ParameterError
from cropctl.geometry.placement import Placement
from cropctl.geometry.trace import Trace
from cropctl.images.header import Header
from cropctl.job.config import DEFAULT_MIN_VISIBLE
from cropctl.job.context import Job
from cropctl.job.sources import Look, Part, Ref, Source
from cropctl.job.work.pictures import WHOLE_BYTES, PictureFile, bytes_in
from cropctl.plan import Planner
from cropctl.plan.render import Renderer
from cropctl.plan.samples import Input, Picture, Sample
from cropctl.plan.stages import Loaded, Role
from cropctl.raster import Array, Raster, Size
from cropctl.steps.base import Box
from cropctl.steps.turns import turn

if TYPE_CHECKING:
    from cropctl.labels import Placer

CACHED_ROWS = range(
    1024, 2561
)  # of a picture read by window: a row of samples, and the blocks across its edge


class Opened:
    """Raises an `InputError` that names the file at fault."""

    def __init__(self, job: Job, planner: Planner, source: Source, *, for_pixels: bool) -> None:
        if source.problem:
            raise InputError(source.problem)
        self._job, self.source, self._for_pixels = job, source, for_pixels
        self.joins = job.joins
        self._files: dict[tuple[int, Role], PictureFile] = {}
        self.looks: dict[Role, Look] = dict(source.looks)
        if predictions := job.predictions:
            tiles = self.looks.get("image", Look())
            geo = tiles.geo and replace(tiles.geo, alpha_channel=None)
            self.looks = {"image": Look(tiles.is_tiff, bool(predictions.palette), predictions.palette, geo)}
        self.inputs = [self._input(number, part) for number, part in enumerate(source.parts)]
        self.object_counts: Counter[str] = Counter()
        self.objects = 0
        self.chipped: set[int] = set()  # the objects that became chips
        self.placer = self._open_labels() if job.catalog else None
        try:
            self.plan = planner.plan(self.inputs, "" if self.joins else source.key, self._boxes)
        except ParameterError as error:
            raise InputError(f"{self.name}: {error}") from None

    @property
    def name(self) -> str:
        return self._job.show_source(self.source)

    def key_of(self, sample: Sample) -> str:
        return sample.key if self.joins else self.source.key + sample.key

    def trace_of(self, sample: Sample) -> Trace:
        """The sample's whole way from the original image, through earlier runs too."""
        if self.joins:
            return sample.trace
        trace = sample.trace.keyed(self.source.key)
        return self._earlier_trace.followed_by(trace) if self.source.parts[0].record else trace

    @cached_property
    def _earlier_trace(self) -> Trace:
        return Trace.from_record(self.source.parts[0].record or {})

    def _input(self, number: int, part: Part) -> Input:
        image, *others = (self._picture(number, role, ref, part.absent) for role, ref in part.refs.items())
        pictures = (image, *(self._fitted(other, image, part) for other in others))
        if self.joins and part.record:
            return Input(pictures, part.record["key"], Trace.from_record(part.record), part.absent)
        return Input(pictures)

    def _picture(self, number: int, role: Role, ref: Ref, absent: bool) -> Picture:
        job, look = self._job, self.looks.get(role)
        is_mask = role == "mask" or bool(look and look.is_mask)
        fill = job.config.input.masks.fill if role == "mask" and job.config.input.masks else None
        if role == "mask" and not fill:
            fill = (look.fill if look else None) or (0,)
        if ref.expected:
            (height, width, channels), dtype = ref.expected
            scale = 1
            if job.predictions:
                scale, channels, dtype = job.predictions[:3]
            shape, nodata = (height * scale, width * scale, channels), look.nodata if look else None
            picture = Picture(role, shape, np.dtype(dtype), 1, nodata, scale, is_mask, fill)
            if absent or ref.slot or bytes_in(shape, picture.dtype) <= WHOLE_BYTES:
                return picture  # its file is checked when it is loaded
            file = self._files[number, role] = self._checked(ref, picture)
            return picture._replace(windowed=file.is_read_by_window(job.config.input.max_pixels))

        given = job.config.input
        file = PictureFile(job.roots[ref.root], ref, as_mask=is_mask, for_pixels=self._for_pixels)
        self._files[number, role], header = file, file.header
        orientation = header.orientation if given.exif == "apply" else 1
        self.looks[role] = _look_of(header, orientation, is_mask)._replace(fill=fill)
        windowed = file.is_read_by_window(given.max_pixels)
        may_shrink = given.decode == "fast" and role == "image" and file.can_shrink
        return Picture(
            role,
            header.shape,
            header.dtype,
            orientation,
            header.nodata,
            1,
            is_mask,
            fill,
            windowed,
            may_shrink,
        )

    def _fitted(self, picture: Picture, image: Picture, part: Part) -> Picture:
        """A mask is as large as its image. A pair is a whole multiple, but for a remainder that is trimmed."""
        own, size = picture.upright_size, image.upright_size
        scale = own[0] // size[0] if picture.role == "pair" else 1
        if scale and (own[0] // scale, own[1] // scale) == size:
            return picture._replace(scale=scale)
        way_out = "make them the same size"
        if picture.role == "pair":
            way_out = (
                "a pair must be the same whole multiple on both axes, so give the smaller one as the image"
            )
        elif own == size[::-1] and image.orientation != picture.orientation:
            way_out = "if it was drawn without regard to the EXIF orientation, set `input.exif: ignore`"
        other = self._job.show(part.refs[picture.role])
        raise InputError(
            f"{self.name} is {_shown(size)} but its {picture.role} {other} is {_shown(own)}; {way_out}"
        )

    def _checked(self, ref: Ref, picture: Picture) -> PictureFile:
        file = PictureFile(self._job.roots[ref.root], ref, as_mask=picture.is_mask, for_pixels=True)
        if (file.header.shape, file.header.dtype) == (picture.shape, picture.dtype):
            return file
        found, wanted = (f"{_shown(p.shape[:2])}x{p.shape[2]} {p.dtype}" for p in (file.header, picture))
        if predictions := self._job.predictions:
            raise InputError(
                f"{file.name} is {found}, but to agree with its tile and with {predictions.model} it must be "
                f"{wanted}; make all predictions alike"
            )
        raise InputError(
            f"{file.name} is {found}, but was written as {wanted}; give changed tiles as `predictions`"
        )

    def _open_labels(self) -> "Placer":
        from cropctl.labels import Annotation, Placer

        assert self._job.catalog
        given, entry, record = self._job.config.input.labels, self.source.labels, self.source.parts[0].record
        annotation = Annotation()
        if entry:
            try:
                annotation, self.object_counts = entry.resolve(self.inputs[0].pictures[0].upright_size)
            except InputError as error:
                # As `Root.label` is, and for its reason.
                stable = "/".join(entry.file.name.split("/")[-2:])
                raise InputError(str(error).replace(entry.file.where, stable)) from None
        elif record and not given:
            annotation = Annotation.from_record(record)
            self.object_counts["read"] = len(annotation.objects)
        else:
            self.object_counts["images without labels"] = 1
        self.objects = len(annotation.objects)
        return Placer(annotation, self._job.catalog, given.min_visible if given else DEFAULT_MIN_VISIBLE)

    def _boxes(self, sample: Sample) -> Sequence[Box]:
        if not (self.placer and self._job.config.makes_chips):
            return self.source.boxes
        (objects, _), kept, *_ = self.placer.place(sample.trace.placement, sample.shape[:2])
        self.chipped.update(kept)
        return [Box((o.box.y0, o.box.x0, o.box.y1, o.box.x1), o.category) for o in objects]

    def _cache_bytes(self, picture: Picture) -> int:
        placement = self.plan.samples[0].trace.placement
        low, high = placement[placement.transposed].source_interval
        rows = min(max(int(high - low) * picture.scale + 512, CACHED_ROWS[0]), CACHED_ROWS[-1])
        return bytes_in((rows, *picture.shape[1:]), picture.dtype)

    @property
    def input_bytes(self) -> int:
        """An estimate of the memory that reading takes. Tiles that are joined come and go."""
        pictures = self.inputs[0].pictures
        return sum(self._cache_bytes(p) if p.windowed else 2 * bytes_in(p.shape, p.dtype) for p in pictures)

    @contextmanager
    def renderer(self) -> Iterator[Renderer]:
        with ExitStack() as open_files:

            def load(number: int, picture: Picture, shrink: int) -> Array | Raster:
                ref = self.source.parts[number].refs[picture.role]
                file = self._files.get((number, picture.role)) or self._checked(ref, picture)
                if not picture.windowed:
                    return file.pixels(shrink)
                windows = file.windows(self._cache_bytes(picture))
                open_files.callback(windows.close)
                return windows

            # Loaded before the samples share them, and so that a bad mask or pair fails the source whole.
            loaded = {}
            for picture in () if self.joins else self.inputs[0].pictures:
                shrink = self.plan.shrink if picture.role == "image" else 1
                loaded[picture.role, shrink] = load(0, picture, shrink)

            def on_demand(stage: Loaded) -> Array | Raster:
                if (stage.role, stage.shrink) in loaded:
                    return loaded[stage.role, stage.shrink]
                picture = next(p for p in self.inputs[stage.number].pictures if p.role == stage.role)
                return load(stage.number, picture, stage.shrink)

            yield Renderer(on_demand)


def _look_of(header: Header, orientation: int, is_mask: bool) -> Look:
    geo = header.geo
    if geo and orientation != 1:
        upright = turn(header.shape, orientation)
        geo = geo.placed(Placement.windowed(header.shape[:2], upright.windows, upright.transposed))
    return Look(header.format == "tiff", is_mask, header.palette, geo, header.nodata)


def _shown(size: Size) -> str:
    return f"{size[1]}x{size[0]}"
