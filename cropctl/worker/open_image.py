"""One image with its mask and pair, opened from their own files or from an earlier run's output."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial

from cropctl.core.types import Array, Raster, Role
from cropctl.dataset.sample import RasterMeta
from cropctl.geometry.placement import Placement
from cropctl.geometry.provenance import Provenance
from cropctl.images.bands import ChannelMeta
from cropctl.plan.render import Loaded
from cropctl.plan.samples import Picture, PlanInput, SamplePlan
from cropctl.sources.pictures import (
    PictureFile,
    with_world_file,
)
from cropctl.steps.turns import turn
from cropctl.worker.alignment import misalignment
from cropctl.worker.opening import OpenSource, plain_alpha


class OpenImage(OpenSource):
    """Files of the user's are described from their headers, and stored ones from their receipts."""

    @property
    def key_prefix(self) -> str:
        return self.source.key

    def provenance_of(self, sample: SamplePlan) -> Provenance:
        own = sample.provenance.keyed(self.source.key)
        return self._earlier.followed_by(own) if self._earlier else own

    def _read_inputs(self) -> list[PlanInput]:
        files, record = self.source.files, self.source.record
        if self.job.paints:  # the painted mask takes the place of any that the input brings
            files = {role: ref for role, ref in files.items() if role != "mask"}
        self._earlier = Provenance.from_record(record) if record else None
        pictures = [
            self._windowed_if_large(0, self._stored_picture(role, ref))
            if ref.expected
            else self._read_header(role)
            for role, ref in files.items()
        ]
        fitted = self._fitted(pictures, files)
        for picture in fitted[1:]:
            if files[picture.role].expected:  # the run that stored it has checked it
                continue
            if kind := misalignment(picture, fitted[0], self._placed(picture.role), self._earlier):
                self.warn(kind, self.job.show(files[picture.role]))
        return [PlanInput(fitted)]

    def _placed(self, role: Role) -> Mapping[Role, RasterMeta]:
        """The metas, with the place that a mask's or a pair's world file gives it."""
        if not (ref := self.source.other_world_files.get(role)):
            return self.metas
        header = with_world_file(self._files[0, role].header, self.job.roots[ref.root], ref)
        return {**self.metas, role: self.metas[role]._replace(geo=header.geo)}

    def _read_header(self, role: Role) -> Picture:
        given, is_mask = self.job.config.input, role == "mask"
        file = self._files[0, role] = self._open_given(role)
        header, fill = file.header, self._mask_fill() if is_mask else None
        if role == "image":
            header = with_world_file(header, self.job.roots["images"], self.source.world_file)
        self.warn_of(header, file.name)
        orientation, geo = header.orientation if given.exif == "apply" else 1, header.geo
        if geo and orientation != 1:
            upright = turn(header.shape, orientation)
            geo = geo.placed(Placement.windowed(header.shape[:2], upright.windows, upright.transposed))
        is_tiff = header.format == "tiff" or geo is not None
        channels = ChannelMeta(bands=header.bands) if is_mask else header.channels
        meta = self.metas[role] = RasterMeta(
            is_tiff, is_mask, header.palette, geo, header.nodata, fill, channels, header.has_validity
        )
        return Picture(
            role,
            header.shape,
            header.dtype,
            orientation,
            header.nodata,
            is_mask=is_mask,
            fill=fill,
            windowed=file.is_read_by_window(given.max_pixels),
            may_shrink=given.decode == "fast" and role == "image" and header.can_shrink,
            alpha_channel=plain_alpha(meta),
        )

    def _open_given(self, role: Role) -> PictureFile:
        """Opens a user's file. A TIFF's pages are its channels if that gives as many as the labels say."""
        open_file = partial(self._open, 0, role, for_pixels=self._for_pixels, as_mask=role == "mask")
        file = open_file()
        if (
            role == "mask"
            and self.job.mask_map
            and self.job.mask_map.is_by_colour
            and not file.header.palette
        ):
            is_gray = file.header.shape[2] == 1
            return open_file(as_mask=False) if is_gray else file  # a white bit is #ffffff, and not #010101
        if role != "mask" and file.header.warnings and self.job.channels not in (None, file.header.shape[2]):
            stacked = open_file(stack_pages=True)
            return stacked if stacked.header.shape[2] == self.job.channels else file
        return file

    def _loader(self, open_files: ExitStack) -> Callable[[Loaded], Array | Raster]:
        """Loads all at once: before threads share them, and so that a bad mask fails the whole source."""
        load, pictures = partial(self._load, open_files, 0), {p.role: p for p in self.inputs[0].pictures}
        shrinks = {role: self.plan.shrink if role == "image" else 1 for role in pictures}
        may_go_undecoded = self.plan.typical.dropped or (
            self.job.config.output.encode == "keep" and len(self.plan.samples) == 1
        )
        roles = () if may_go_undecoded else pictures
        loaded = {(role, shrinks[role]): load(pictures[role], shrinks[role]) for role in roles}

        def loader(stage: Loaded) -> Array | Raster:
            pixels = loaded.get((stage.role, stage.shrink))  # `preview` also asks for the full size
            return load(pictures[stage.role], stage.shrink) if pixels is None else pixels

        return loader
