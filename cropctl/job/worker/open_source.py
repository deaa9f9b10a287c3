"""`OpenSource`: a source whose headers are read and whose plan is made, so that it can be rendered."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Self, cast

import numpy as np

from cropctl.core.findings import Findings
from cropctl.core.types import PixelSize, Record, Role, is_volume, shown_size
from cropctl.errors import InputError, ParameterError
from cropctl.geometry.provenance import Provenance
from cropctl.images.info import PictureInfo
from cropctl.images.mask_values import is_lossy_jpeg
from cropctl.images.stacks import Stack
from cropctl.job.worker.file_checks import check_alignment, fitted, grid_to_warp_to
from cropctl.job.worker.pictures import (
    Loader,
    Picture,
    Pixels,
    SnappedMask,
    StoredFilePicture,
    UserPicture,
    stored_info,
)
from cropctl.job.worker.regridding import find_warp
from cropctl.plan.layers import UNCHANGED, Layer
from cropctl.plan.planner import Plan, Planner
from cropctl.plan.render import Loaded, Memo, Renderer
from cropctl.plan.samples import PlanInput, SamplePlan
from cropctl.sources.georeferences import with_world_file, world_file_kind
from cropctl.sources.job import Job
from cropctl.sources.picture_files import PictureFile, named_error
from cropctl.sources.source import FileRef, ImageFiles, Source, StoredImage
from cropctl.steps.base import CropBox

if TYPE_CHECKING:
    from cropctl.images.warping import Warp
    from cropctl.job.worker.features.base import Feature
    from cropctl.job.worker.features.objects import SourceObjects

HUGE_PIXELS = 2**30
MOST_ENLARGEMENT = 64  # by area


class OpenSource(ABC):
    """There is a subclass for each kind of content. Get one from `Worker.open`."""

    # A subclass sets these as it is made. A feature may then replace pictures, until the plan is made.
    parts: Sequence[dict[Role, Picture]]  # the pictures of each tile, or of the one image
    pictures: dict[Role, Picture]  # those of the first part
    key_prefix: str  # what stands before the keys in the plan

    # `make_plan` sets these.
    inputs: Sequence[PlanInput]  # one for each part
    infos: dict[Role, PictureInfo]  # of each picture that its samples have, before the steps
    plan: Plan

    def __init__(self, job: Job, source: Source, for_pixels: bool) -> None:
        self.job = job
        self.source = source
        self.for_pixels = for_pixels  # it will be rendered, so a small file is best read whole
        self.with_objects = True  # its labels are wanted even if no picture depends on them
        self.features: list[Feature] = []
        self.objects: SourceObjects | None = None  # in a job with labels
        self.pixel_size: PixelSize | None = None  # in a job whose steps ask for it
        self.memo: Memo | None = None  # for what is learnt from the whole image, if that is kept or shared
        self._left_out: set[str] = set()
        self._choices: set[str] = set()

    @abstractmethod
    def _plan_inputs(self) -> list[PlanInput]: ...

    @abstractmethod
    def _load_function(self, loader: Loader) -> Callable[[Loaded], Pixels]:
        """Returns the function with which a renderer loads pixels."""

    @abstractmethod
    def provenance_of(self, sample: SamplePlan) -> Provenance:
        """Returns the sample's whole way from the original image, through earlier runs too."""

    @abstractmethod
    def watched_files(self) -> Sequence[FileRef]:
        """Returns the files that may be read more than once, and so must not change meanwhile."""

    def weakly(self) -> Self:
        """Returns itself, for a feature or a picture of its own to hold.

        A cycle would keep a finished source's files and pixels in memory until a garbage collection.
        """
        return cast(Self, weakref.proxy(self))

    @property
    def name(self) -> str:
        return self.job.show_source(self.source)

    def name_of(self, role: Role) -> str:
        """Returns what messages call one of its pictures."""
        if role == "mask" and self.job.paints:
            return f"the mask of {self.name}"
        if role == "image" or role not in self.source.files:  # a step may make the pair
            return self.name
        return self.job.show(self.source.files[role])

    def make_plan(self) -> None:
        """Plans the pictures as they are now, and shows the plan to the features."""
        self.inputs = self._plan_inputs()
        self.infos = {}
        for role, picture in self.pictures.items():
            self.infos[role] = picture.info
        if self.job.makes_pairs:  # the pair then lies on its image's ground
            self.infos["pair"] = self.infos["image"]._replace(geo=None, has_validity=False)
        self.plan = self.planned_by(self.job.planner)
        if self.plan.largest > HUGE_PIXELS:
            self._check_enlargement()
        for feature in self.features:
            feature.after_planning()

    def planned_by(self, planner: Planner, inputs: Sequence[PlanInput] = ()) -> Plan:
        try:
            return planner.plan(inputs or self.inputs, self.key_prefix, self._boxes_in)
        except ParameterError as error:
            raise InputError.from_error(error, prefix=f"{self.name}: ") from None

    def _boxes_in(self, sample: SamplePlan) -> Sequence[CropBox]:
        if self.objects and self.objects.are_chips:
            return self.objects.chips(sample)
        return self.source.boxes

    def _check_enlargement(self) -> None:
        """Refuses a gigapixel sample of a far smaller source: it is a slip, and would fill the disk."""
        if self.plan.largest <= max(self.job.config.input.max_pixels, MOST_ENLARGEMENT * self.input_pixels()):
            return
        recipes = [layer.recipe for sample in self.plan.samples for layer in sample.layers]
        largest = max(recipes, key=lambda recipe: recipe.nbytes)
        raise InputError(
            f"{self.name} would give a {shown_size(largest.shape[:-1])} sample of "
            f"{largest.nbytes / 1e9:,.1f} GB",
            "check the steps, or raise `input.max_pixels`",
        )

    def input_pixels(self) -> int:
        """Returns the area of its largest picture, or of all its tiles."""
        total = 0
        for plan_input in self.inputs:
            largest = 0
            for info in plan_input.pictures:
                largest = max(largest, prod(info.shape[:-1]))
            total += largest
        return total

    def bytes_needed(self, loader: Loader) -> int:
        """Estimates the memory that loading takes. Tiles that are joined come and go, so one counts."""
        total = 0
        for picture in self.pictures.values():
            total += picture.bytes_needed(loader)
        return total

    def load_pictures(self, loader: Loader) -> Renderer:
        """Decodes an image with its mask and pair, and returns their renderer. Tiles are decoded later."""
        for feature in self.features:
            feature.before_rendering()
        renderer = Renderer(self._load_function(loader), self.key_prefix)
        if self.memo:
            renderer.memo = self.memo
        return renderer

    @contextmanager
    def renderer(self) -> Iterator[Renderer]:
        """Yields a renderer, and then closes the files that it has opened."""
        with Loader(self.plan) as loader:
            yield self.load_pictures(loader)

    def original_file(self, role: Role) -> PictureFile | None:
        """Returns the file that a picture is made from; of several tiles, the first that is there."""
        for pictures, plan_input in zip(self.parts, self.inputs, strict=True):
            if not plan_input.absent:
                return pictures.get(role, pictures["image"]).original_file()  # a step may make the pair
        return None

    def stack_to_write(self, layer: Layer) -> Stack | None:
        """Returns the axes to write a picture with, if it is a stack or a volume in a file of that kind."""
        shape = layer.recipe.shape
        stack = self.infos[layer.info.role].stack
        if not (stack and is_volume(shape) and self._keeps_format_of_volume()):
            return None
        if layer.recipe.dtype == bool and stack.codec == "tiff":
            return None
        if layer.changes.kept_channels != UNCHANGED.kept_channels:  # a step has mixed or reordered them
            stack = stack._replace(channel_names=())
        return stack.holding(depth=shape[0], channels=shape[-1])

    def _keeps_format_of_volume(self) -> bool:
        """False if volumes are written as plain arrays, as patches are unless `encode` says otherwise."""
        output = self.job.config.output
        if output.encode == "tiff":
            return True
        if output.encode == "npy" or output.layout == "chw" or not output.writer_class.has_loose_files:
            return False
        if output.encode == "keep":
            return True
        return not (self.job.cuts_patches or self.provenance_of(self.plan.typical).cuts)

    def bytes_in_memory(self) -> dict[tuple[str, str], bytes]:
        """Returns the whole files that it has read, by root and name."""
        contents = {}
        for picture in self.pictures.values():
            file = picture.file_in_use()
            if file and file.data is not None and not file.ref.slot:
                contents[file.ref.root, file.ref.name] = file.data
        return contents

    def check_unchanged(self, in_several_shards: bool) -> None:
        """Fails the source if a file was replaced since it was listed: its samples could be a mix of both."""
        for ref in self.watched_files():
            folder = self.job.roots[ref.root].folder
            if not ref.version:
                continue
            if folder.is_remote and not (
                in_several_shards or any(info.windowed for info in self.infos.values())
            ):
                continue  # a file that is read in one piece is not worth a request to a remote store
            try:
                now = folder.stat(ref.name)
                if not now or now.version != ref.version or not (ref.slot or now.size == ref.size):
                    raise InputError("changed during the run", "run again")
            except (InputError, OSError) as error:
                raise named_error(self.job.show(ref), error) from None

    def shared_fields(self) -> Record:
        """Returns what the record of every sample says of its source. This reads the attachments."""
        source = self.source
        fields: Record = {}
        if source.row.caption is not None:
            fields["caption"] = source.row.caption
        if source.row.captions:
            fields["captions"] = source.row.captions
        for attachment in self.job.attachments:
            fields |= attachment.fields(source, self.job.roots)
        if source.row.columns:
            fields["columns"] = source.row.columns
        if source.duplicate_of:
            fields["duplicate_of"] = source.duplicate_of
        return fields

    def leave_out(self, what: str) -> None:
        """As `Findings.leave_out`, once for the whole source. Threads may call it, and more than once."""
        self._left_out.add(what)

    def choose(self, choice: str) -> None:
        """As `Findings.choose`. Threads may call it, and more than once."""
        self._choices.add(choice)

    def findings(self) -> Findings | None:
        """Returns what has been left out of the source and chosen for it, or None if there is nothing."""
        if not (self.objects or self._left_out or self._choices):
            return None
        findings = self.objects.summary() if self.objects else Findings()
        for what in self._left_out:
            findings.leave_out(what)
        for choice in self._choices:
            findings.choose(choice)
        return findings


class OpenImage(OpenSource):
    """One image with its mask and pair, from a user's files or from an earlier run's output."""

    def __init__(self, job: Job, source: Source, for_pixels: bool) -> None:
        super().__init__(job, source, for_pixels)
        self.key_prefix = source.key
        self.earlier: Provenance | None = None  # how an earlier run made the image
        if isinstance(source.content, StoredImage):
            self.earlier = Provenance.from_record(source.content.record)
        # For the feature `Warping`: each mask or pair that lies on another grid, with the grid that it needs
        self.warps: dict[Role, tuple[Warp, PictureInfo]] = {}
        self.pictures = {}
        self.parts = [self.pictures]
        for role, ref in source.content.files.items():
            if role != "mask" or not job.paints:  # a painted mask takes the place of any that is there
                self.pictures[role] = self._open_picture(role, ref)
        if len(self.pictures) > 1:
            self._fit_companions()
        self.image_has_validity = self.pictures["image"].info.has_validity  # in its own file

    def _open_picture(self, role: Role, ref: FileRef) -> Picture:
        if ref.info:
            return StoredFilePicture(self, ref, self.source.key, stored_info(self, ref.info))
        content = self.source.content
        page = None
        if isinstance(content, ImageFiles):
            if role in content.bands:
                from cropctl.job.worker.joined_bands import JoinedBands

                return JoinedBands(self, role, content.bands[role])
            page = content.pages.get(role)
        image = self.pictures.get("image")
        volume = image.info if image and is_volume(image.info.shape) else None
        picture = UserPicture(self, role, self.source, page, volume)
        if role == "mask" and is_lossy_jpeg(picture.file.header) and self.job.mask_rules.jpeg_colours:
            self.choose("each pixel of a JPEG mask gets the nearest class")
            return SnappedMask(picture, self.job.mask_rules.jpeg_colours)
        return picture

    def _fit_companions(self) -> None:
        image, *companions = self.pictures.values()
        grid = image.info
        if self.earlier and grid.geo:  # a receipt keeps the georeference of the original image
            grid = grid._replace(geo=grid.geo.placed(self.earlier.placement))
        for picture in companions:
            role = picture.info.role
            name = self.name_of(role)
            if self.source.files[role].info:  # the run that stored it has checked it
                picture.info = fitted(self, picture.info, grid, name)
                continue
            placed = self._with_own_world_file(picture)
            if target := grid_to_warp_to(self, placed, grid, self.earlier):
                self.warps[role] = find_warp(placed, name, target, self.name), target
            else:
                picture.info = fitted(self, picture.info, grid, name)
                check_alignment(self, picture.info._replace(geo=placed.geo), grid, self.earlier)

    def _with_own_world_file(self, picture: Picture) -> PictureInfo:
        """Describes a mask or a pair with the place that its world file gives it, to fit it to its image."""
        ref = self.source.attachments.get(world_file_kind(picture.info.role))
        file = picture.file_in_use()
        if not (ref and file):  # joined bands have read their own
            return picture.info
        return picture.info._replace(geo=with_world_file(file.header, self.job.roots[ref.root], ref).info.geo)

    def _plan_inputs(self) -> list[PlanInput]:
        infos = []
        for role, picture in self.pictures.items():
            info = picture.info
            # Images of one shape share a plan only without what sets each apart.
            if info.geo or info.stack or info.pixel_size or info.has_validity or self.pixel_size:
                info = info._replace(geo=None, stack=None, pixel_size=None, has_validity=False)
                if role == "image":
                    info = info._replace(pixel_size=self.pixel_size, has_validity=self.image_has_validity)
            infos.append(info)
        return [PlanInput(tuple(infos), dropped="duplicate" if self.source.duplicate_of else "")]

    def provenance_of(self, sample: SamplePlan) -> Provenance:
        provenance = sample.provenance
        if provenance.cuts:
            provenance = provenance.keyed(self.source.key)
        return self.earlier.followed_by(provenance) if self.earlier else provenance

    def watched_files(self) -> Sequence[FileRef]:
        content = self.source.content
        files = list(content.files.values())
        if isinstance(content, ImageFiles):
            for bands in content.bands.values():
                files += [band.file for band in bands[1:]]
        return files

    def _load_function(self, loader: Loader) -> Callable[[Loaded], Pixels]:
        """Decodes the pictures now, so that a bad mask fails the source. The function returns their pixels.

        Pictures that may be copied or dropped are decoded only if a renderer asks for them. So are levels.
        """
        loaded: dict[tuple[Role, int], Pixels] = {}  # by role and shrink
        may_be_copied = self.job.config.output.encode == "keep" and len(self.plan.samples) == 1
        if not (may_be_copied or self.plan.typical.dropped):
            for role, picture in self.pictures.items():
                shrink = self.plan.shrink if role == "image" else 1
                loaded[role, shrink] = picture.load(loader, shrink)
        loaded_later = Memo()

        def load(stage: Loaded) -> Pixels:
            if not (stage.level or stage.is_validity) and (stage.role, stage.shrink) in loaded:
                return loaded[stage.role, stage.shrink]
            return loaded_later.get(stage.reading, partial(self._load, loader, stage))

        return load

    def _load(self, loader: Loader, stage: Loaded) -> Pixels:
        picture = self.pictures[stage.role]
        if stage.level:
            return picture.load_level(loader, stage.level)
        if stage.is_validity:
            validity = picture.load_validity(loader)
            return np.full(stage.shape, 255, np.uint8) if validity is None else validity
        return picture.load(loader, stage.shrink)
