"""The files of one source: what their headers say, whether they agree, and their pixels."""

from dataclasses import replace

import numpy as np

from cropctl.core.dtypes import fill_values
from cropctl.core.types import Array, Role, Size
from cropctl.errors import InputError, ParameterError
from cropctl.geometry.placement import Placement
from cropctl.geometry.provenance import Fill, Provenance
from cropctl.images.header import Header
from cropctl.plan.samples import Picture, PlanInput
from cropctl.sources.job import Job
from cropctl.sources.pictures import WHOLE_BYTES, PictureFile, bytes_in
from cropctl.sources.source import FileRef, Part, RasterMeta, Source
from cropctl.steps.turns import turn


class SourceFiles:
    """`inputs` has one entry for each part. Raises an `InputError` that names the file at fault."""

    def __init__(self, job: Job, source: Source, *, for_pixels: bool) -> None:
        self._job, self._source, self._for_pixels = job, source, for_pixels
        self._files: dict[tuple[int, Role], PictureFile] = {}
        self.metas: dict[Role, RasterMeta] = dict(source.metas)
        if predictions := job.predictions:
            tiles = self.metas.get("image", RasterMeta())
            geo = tiles.geo and replace(tiles.geo, alpha_channel=None)
            self.metas = {
                "image": RasterMeta(tiles.is_tiff, bool(predictions.palette), predictions.palette, geo)
            }
        self.inputs = [self._input(number, part) for number, part in enumerate(source.parts)]

    def file(self, number: int, picture: Picture) -> PictureFile:
        return self._files.get((number, picture.role)) or self._checked(number, picture)

    def gap(self, picture: Picture) -> Array:
        """Stands in for an absent sample that no step joins with others."""
        step = self._job.config.stored_join
        fill = picture.fill or (step.fill if step and not step.argmax else None) or picture.nodata or 0
        try:
            return np.full(picture.shape, fill_values(fill, picture.dtype, picture.shape[2]), picture.dtype)
        except ParameterError as error:
            raise InputError(f"{self._job.show_source(self._source)}: {error}") from None

    def _input(self, number: int, part: Part) -> PlanInput:
        image, *others = (
            self._from_receipt(number, role, ref) if ref.expected else self._from_header(number, role, ref)
            for role, ref in part.refs.items()
        )
        pictures = (image, *(self._fitted(other, image, part) for other in others))
        if self._job.joins and part.record:
            return PlanInput(pictures, part.record["key"], Provenance.from_record(part.record), part.absent)
        return PlanInput(pictures)

    def _from_header(self, number: int, role: Role, ref: FileRef) -> Picture:
        given, is_mask = self._job.config.input, role == "mask"
        file = self._files[number, role] = self._open(number, ref, is_mask, self._for_pixels)
        header, fill = file.header, self._mask_fill() if is_mask else None
        orientation = header.orientation if given.exif == "apply" else 1
        self.metas[role] = _meta_of(header, orientation, is_mask, fill)
        return Picture(
            role,
            header.shape,
            header.dtype,
            orientation,
            header.nodata,
            is_mask=is_mask,
            fill=fill,
            windowed=file.is_read_by_window(given.max_pixels),
            may_shrink=given.decode == "fast" and role == "image" and file.can_shrink,
        )

    def _from_receipt(self, number: int, role: Role, ref: FileRef) -> Picture:
        """A stored picture, or the prediction for one. Most files are not opened until they are loaded."""
        assert ref.expected
        (height, width, channels), dtype = ref.expected
        scale, meta = 1, self.metas.get(role) or RasterMeta()
        if self._job.predictions:
            scale, channels, dtype = self._job.predictions[:3]
        shape, fill = (height * scale, width * scale, channels), self._mask_fill() if role == "mask" else None
        is_mask = role == "mask" or meta.is_mask
        picture = Picture(role, shape, np.dtype(dtype), 1, meta.nodata, scale, is_mask, fill)
        if self._source.parts[number].absent or ref.slot or bytes_in(shape, picture.dtype) <= WHOLE_BYTES:
            return picture
        file = self._files[number, role] = self._checked(number, picture)
        return picture._replace(windowed=file.is_read_by_window(self._job.config.input.max_pixels))

    def _mask_fill(self) -> Fill:
        masks = self._job.config.input.masks
        return masks.fill if masks else self.metas.get("mask", RasterMeta()).fill or (0,)

    def _open(self, number: int, ref: FileRef, as_mask: bool, for_pixels: bool) -> PictureFile:
        root, record = self._job.roots[ref.root], self._source.parts[number].record
        if ref.slot:
            root = root.inside(record["key"] if record else self._source.key)
        return PictureFile(root, ref, as_mask=as_mask, for_pixels=for_pixels)

    def _checked(self, number: int, picture: Picture) -> PictureFile:
        file = self._open(number, self._source.parts[number].refs[picture.role], picture.is_mask, True)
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

    def _fitted(self, picture: Picture, image: Picture, part: Part) -> Picture:
        """A mask is as large as its image. A pair is a whole multiple, but for a remainder to trim."""
        own, size = picture.upright_size, image.upright_size
        scale = min(own[0] // size[0], own[1] // size[1]) if picture.role == "pair" else 1
        if scale and (own[0] // scale, own[1] // scale) == size:
            return picture._replace(scale=scale)
        is_turned = own[0] != own[1] and own[0] * size[0] == own[1] * size[1]
        if is_turned and image.orientation != picture.orientation:
            way_out = "if it was made without regard to the EXIF orientation, set `input.exif: ignore`"
        elif picture.role == "mask":
            way_out = "make them the same size"
        elif own[0] < size[0] and own[1] < size[1]:
            way_out = "give the smaller one as the image, and the larger as its pair"
        else:
            way_out = "a pair must be the same whole multiple of its image on both axes"
        name, other = self._job.show_source(self._source), self._job.show(part.refs[picture.role])
        raise InputError(
            f"{name} is {_shown(size)} but its {picture.role} {other} is {_shown(own)}; {way_out}"
        )


def _meta_of(header: Header, orientation: int, is_mask: bool, fill: Fill | None) -> RasterMeta:
    geo = header.geo
    if geo and orientation != 1:
        upright = turn(header.shape, orientation)
        geo = geo.placed(Placement.windowed(header.shape[:2], upright.windows, upright.transposed))
    return RasterMeta(header.format == "tiff", is_mask, header.palette, geo, header.nodata, fill)


def _shown(size: Size) -> str:
    return f"{size[1]}x{size[0]}"
