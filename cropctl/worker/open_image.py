"""One image with its mask and pair, opened from their own files or from an earlier run's output."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial

import numpy as np

from cropctl.core.types import Array, Raster, Role
from cropctl.dataset.sample import RasterMeta
from cropctl.errors import AmbiguousInput
from cropctl.geometry.placement import Placement
from cropctl.geometry.provenance import Provenance
from cropctl.images.bands import ChannelMeta
from cropctl.images.jpeg_masks import is_lossy_jpeg
from cropctl.plan.render import Loaded, Memo
from cropctl.plan.samples import Picture, PlanInput, SamplePlan
from cropctl.sources.georeferences import check_nothing_is_lost
from cropctl.sources.pictures import (
    PictureFile,
    with_world_file,
)
from cropctl.sources.pixel_sizes import recorded_pixel_size
from cropctl.steps.turns import turn
from cropctl.worker.alignment import TRIMMED_PAIRS, is_trimmed, lies_on_other_ground, may_be_turned_apart
from cropctl.worker.opening import OpenSource, plain_alpha
from cropctl.worker.scale import check_recorded_size, pixel_size_to_assume
from cropctl.worker.unread import check_layout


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
        fitted = self._fitted([self._with_scale(pictures[0]), *pictures[1:]], files)
        for picture in fitted[1:]:
            if files[picture.role].expected:  # the run that stored it has checked it
                continue
            if picture.enlarged_to:  # from here on it lies on its image's grid
                self.metas["mask"] = self.metas["mask"]._replace(geo=None, has_validity=False)
            self._check_alignment(picture, fitted[0])
        return [PlanInput(fitted)]

    def _check_alignment(self, picture: Picture, image: Picture) -> None:
        """Checks a mask or a pair that fits its image's size."""
        role, keys = picture.role, self.job.config.input
        if keys.exif is None and may_be_turned_apart(picture, image):
            raise AmbiguousInput(
                f"{self.name} has an EXIF orientation and its {role} {self.name_of(role)} has none",
                "if the "
                f"{role} was made on the upright image, add `--set input.exif=apply`, or if on the stored "
                "pixels, `--set input.exif=ignore`",
            )
        checks_ground = not keys.ignores("georeference")
        if checks_ground and lies_on_other_ground(picture, image, self._placed(role), self._earlier):
            raise AmbiguousInput(
                f"{self.name} and its {role} {self.name_of(role)} lie on different ground, by their "
                "georeferences",
                f"warp the {role} onto the image's grid, as gdalwarp does, or lay it on "
                "pixel for pixel with `--ignore georeference`",
            )
        if is_trimmed(picture, image, self._earlier):
            self.leave_out(TRIMMED_PAIRS)

    def _with_scale(self, image: Picture) -> Picture:
        """Adds its pixel size, and whether it has an internal mask. A receipt has the original's size."""
        meta = self.metas.get("image", RasterMeta())
        if not (self.job.reads_levels or self.job.config.input.pixel_size):
            return image._replace(has_validity=True) if meta.has_validity else image
        size = recorded_pixel_size(meta, self._earlier.source_size if self._earlier else image.upright_size)
        if assumed := pixel_size_to_assume(self.job, size):
            placement = self._earlier.placement if self._earlier else Placement.whole((1, 1))
            height, width = (assumed / abs(axis.scale) for axis in sorted(placement))
            size = height, width
            self.metas["image"] = meta._replace(pixel_size=size)
        elif size:
            check_recorded_size(self.job, self.name, size)
        if size and self.job.reads_levels:
            image = image._replace(
                pixel_size=self._earlier.placement.pixel_size(size) if self._earlier else size
            )
        return image._replace(has_validity=True) if meta.has_validity else image

    def _placed(self, role: Role) -> Mapping[Role, RasterMeta]:
        """The metas, with the place that a mask's or a pair's world file gives it."""
        if not (ref := self.source.other_world_files.get(role)):
            return self.metas
        header = with_world_file(self._files[0, role].header, self.job.roots[ref.root], ref)
        return {**self.metas, role: self.metas[role]._replace(geo=header.info.geo)}

    def _read_header(self, role: Role) -> Picture:
        given, is_mask = self.job.config.input, role == "mask"
        file = self._files[0, role] = self._open_given(role)
        header, fill = file.header, self.job.mask_rules.fill if is_mask else None
        if is_mask and is_lossy_jpeg(header) and self.job.mask_rules.jpeg_colours:
            self._is_jpeg_mask = True
            self.choose("each pixel of a JPEG mask gets the nearest class")
        if given.ignores("georeference"):
            header = header.with_info(geo=None)
        elif role == "image":
            header = with_world_file(header, self.job.roots["images"], self.source.world_file)
            check_nothing_is_lost(header, self.job.roots["images"], self.source)
        check_layout(header, file.name, given)
        self.account_for_unread(header, file.name)
        orientation, geo = header.info.orientation if given.exif != "ignore" else 1, header.info.geo
        if geo and orientation != 1:
            upright = turn(header.info.shape, orientation)
            geo = geo.placed(Placement.windowed(header.info.shape[:2], upright.windows, upright.transposed))
        size = header.info.pixel_size if role == "image" and not geo else None
        if header.has_false_alpha:
            self.choose("a TIFF's alpha that is mostly not opaque is read as a band, such as infrared")
        is_tiff = header.format == "tiff" or geo is not None
        channels = ChannelMeta(bands=header.info.channels.bands) if is_mask else header.info.channels
        meta = self.metas[role] = RasterMeta(
            is_tiff, is_mask, header.info.palette, geo, header.info.nodata, fill, channels, header.info.has_validity,
            pixel_size=(size[1], size[0]) if size and orientation > 4 else size,
            stack=page.stack if (page := self.source.page.get(role)) else header.info.stack,
        )  # fmt: skip
        # With levels, much of the full size may never be needed.
        uses_levels = self.job.reads_levels and role == "image" and not self.source.files[role].slot
        levels = header.info.levels if uses_levels else ()
        return Picture(
            role,
            header.info.shape,
            header.info.dtype,
            orientation,
            header.info.nodata,
            is_mask=is_mask,
            fill=fill,
            windowed=file.is_read_by_window(given.max_pixels) or bool(levels and header.has_blocks),
            levels=levels,
            may_shrink=given.decode == "fast" and role == "image" and header.can_shrink,
            alpha_channel=plain_alpha(meta),
            declares_alpha=meta.is_tiff or self.job.config.input.ignores("alpha"),
            can_mark_nodata=self.job.writes_tiff,
        )

    def _open_given(self, role: Role) -> PictureFile:
        """Opens a user's file. A TIFF's pages are its channels if that gives as many as the labels say."""
        given, page = self.job.config.input, self.source.page.get(role)
        options = {
            "all_pages": given.pages in ("channels", "samples"),
            "channels_first": given.layout and given.layout == "chw",
        }
        open_file = partial(
            self._open,
            0,
            role,
            for_pixels=self._for_pixels,
            as_mask=role == "mask",
            page=page,
            **options,
        )
        file = open_file()
        if (
            role == "mask"
            and self.job.mask_map
            and self.job.mask_map.is_by_colour
            and not file.header.info.palette
        ):
            is_gray = file.header.info.shape[2] == 1
            return open_file(as_mask=False) if is_gray else file  # a white bit is #ffffff, and not #010101
        if (
            role != "mask"
            and file.header.unread
            and self.job.channels not in (None, file.header.info.shape[2])
        ):
            stacked = open_file(stack_pages=True)
            return stacked if stacked.header.info.shape[2] == self.job.channels else file
        return file

    def _loader(self, open_files: ExitStack) -> Callable[[Loaded], Array | Raster]:
        """Loads all at once, unless they may go undecoded, so that a bad mask fails the whole source."""
        pictures, loaded = {picture.role: picture for picture in self.inputs[0].pictures}, Memo()

        def load(stage: Loaded) -> Array | Raster:
            picture = pictures[stage.role]
            if stage.level:
                return self._load_level(open_files, picture, stage.level)
            if not stage.is_validity:
                return self._load(open_files, 0, picture, stage.shrink)
            validity = self.load_validity(open_files, 0, "image")
            return np.full(stage.shape, 255, np.uint8) if validity is None else validity

        def loader(stage: Loaded) -> Array | Raster:
            return loaded.get(stage.reading, partial(load, stage))

        is_copy = self.job.config.output.encode == "keep" and len(self.plan.samples) == 1
        for role, (_, shape, dtype, *_) in () if is_copy or self.plan.typical.dropped else pictures.items():
            loader(Loaded(shape, dtype, 0, role, False, self.plan.shrink if role == "image" else 1))
        return loader
