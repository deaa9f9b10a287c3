"""Between labels and masks: a mask is painted from outlines, or outlines are traced from a mask or a map."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np

from cropctl.core.findings import Findings
from cropctl.core.types import Record
from cropctl.errors import AmbiguousInput, InputError
from cropctl.images.header import UINT8, UINT16
from cropctl.images.info import PictureInfo
from cropctl.images.mask_values import dtype_for_ids
from cropctl.images.stacks import Stack
from cropctl.job.worker.features.base import Draft, Feature
from cropctl.job.worker.features.masks import MaskMapper, mask_bands
from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.pictures import Loader, Picture, Pixels
from cropctl.job.worker.stack_files import bands_in, planes_of
from cropctl.job.worker.validity import image_with_gaps
from cropctl.labels import Annotation, Object
from cropctl.labels.formats.geojson import QUPATH_PLANE
from cropctl.labels.mask_conversion import PaintedMask, Untraceable, instance_values, trace_objects
from cropctl.plan.render import Recipe
from cropctl.plan.samples import SamplePlan
from cropctl.plan.stages import IgnoredOnNodata
from cropctl.sources.object_labels import traced_class_names

WHOLE_PIXELS = 1 << 22  # a painted mask past this is never held whole
HUGE_PIXELS = 1 << 24  # the objects that are traced from a mask past this are kept for its next shard


class MaskPainting(Feature):
    """`input.masks.paint`: gives the source a mask that is painted from its objects."""

    def before_planning(self) -> None:
        pictures = self.opened.pictures
        self._mask = PaintedPicture(self.opened)
        pair = pictures.pop("pair", None)  # the mask must come before it
        pictures["mask"] = self._mask
        if pair:
            pictures["pair"] = pair

    def after_planning(self) -> None:
        plan = self.opened.plan
        if plan.samples and image_with_gaps(plan.typical, self.opened.infos["image"]):
            self.opened.plan = replace(plan, samples=tuple(map(self._ignoring_nodata, plan.samples)))

    def _ignoring_nodata(self, sample: SamplePlan) -> SamplePlan:
        """Returns the sample, with the ignore value in its mask wherever its image holds no data."""
        image = image_with_gaps(sample, self.opened.infos["image"])
        if not image:
            return sample
        image_layer, mask, *others = sample.layers
        recipe = mask.recipe
        stage = IgnoredOnNodata(recipe.shape, recipe.dtype, recipe, image, self._mask.ignore_value)
        mask = mask._replace(recipe=Recipe.of(stage, recipe.nodata))
        return sample._replace(layers=(image_layer, mask, *others))


class PaintedPicture(Picture):
    """A mask in which objects have their ids, and crowds and ignored regions the ignore value."""

    def __init__(self, opened: OpenSource) -> None:
        job = opened.job
        assert opened.objects and job.config.input.masks and job.catalog
        self._objects, self._ignored = opened.objects.to_paint()
        # The dtype keeps its highest value free, to be the ignore value.
        if job.config.input.masks.paint == "classes":
            self._ids = [obj.category + 1 for obj in self._objects]
            highest = len(job.catalog.names) + 1
        else:
            self._ids = instance_values(self._objects)
            # All of a set's masks should have one dtype, but some formats take 16 bits only on request.
            usual = UINT8 if job.config.output.writer_class.cannot_hold_npy else UINT16
            highest = max(int(np.iinfo(usual).max), min(max(self._ids, default=0) + 1, 2**31 - 1))
        fill = job.mask_rules.fill or (0,)
        self._unmapped_dtype = dtype_for_ids([highest, int(fill[0])])

        image = opened.pictures["image"].info
        height, width = image.upright_size
        self.info = PictureInfo(
            (height, width, 1),
            self._unmapped_dtype,
            is_tiff=image.is_tiff,  # so that it can be huge, or have a place
            role="mask",
            is_mask=True,
            fill=fill,
            windowed=height * width > WHOLE_PIXELS,
            is_painted=True,
        )
        self._mapper = None
        if job.mask_map:
            self._mapper = MaskMapper(job.mask_map, opened.name_of("mask"), self.info)
            self.info = self._mapper.info

        self.ignore_value = int(fill[0])
        if self.ignore_value in job.mask_background:
            self.ignore_value = int(np.iinfo(self.info.dtype).max)

    def load(self, loader: Loader, shrink: int = 1) -> Pixels:
        ids = np.array([0, *self._ids], self._unmapped_dtype).reshape(1, -1, 1)
        if self._mapper:  # it changes the ids, and like the fill, not the ignore value
            ids = self._mapper.ids_of(ids)
        background, *values = ids.ravel().tolist()
        values += [self.ignore_value] * len(self._ignored)
        objects = [*self._objects, *self._ignored]
        return PaintedMask(objects, values, self.info.shape[:2], ids.dtype, background)

    def background(self, values: Sequence[int | str]) -> Sequence[int | str]:
        return [*values, self.ignore_value]


class Tracer:
    """`input.labels.trace`: finds a source's objects in its mask.

    It keeps those of the latest huge mask, since its image is opened again for each of its shards.
    """

    def __init__(self, claim_memory: Callable[[int], AbstractContextManager[None]]) -> None:
        self._claim_memory = claim_memory
        self._lock = threading.Lock()
        self._latest: dict[tuple[str, str], Annotation] = {}  # by its source's key and stamp

    def trace(self, opened: OpenSource) -> Annotation:
        height, width = opened.pictures["image"].info.upright_size
        if height * width < HUGE_PIXELS:
            return self._trace(opened)
        identity = opened.source.key, opened.source.stamp
        with self._lock:
            if identity not in self._latest:
                self._latest = {identity: self._trace(opened)}
            return self._latest[identity]

    def _trace(self, opened: OpenSource) -> Annotation:
        job = opened.job
        mask = opened.pictures["mask"]
        name = opened.name_of("mask")
        assert job.config.input.labels
        if mask.info.shape[2] > 1:
            raise InputError(
                f"{name} has {mask.info.shape[2]} channels, but only ids can be traced",
                'give its colours ids in `input.masks.map`, as in {"#000000": 0, "#0000ff": 1}',
            )
        classes = None
        if job.config.input.labels.trace == "classes":
            classes = len(traced_class_names(job.config))

        background: set[float] = {v for v in mask.background(job.mask_background) if isinstance(v, int)}
        unused = [mask.info.nodata]
        # The fill is what a trainer ignores. But in a user's file, an instance may have that number.
        if classes or opened.source.record:
            unused += mask.info.fill or ()
        background.update(value for value in unused if value and not 1 <= value <= (classes or 0))
        try:
            with self._claim_memory(mask.bytes_needed(Loader())):
                return Annotation(tuple(trace_objects(mask_bands(mask), background, classes)))
        except Untraceable as error:
            raise InputError.from_error(error, prefix=f"{name} ") from None


class MapTracing(Feature):
    """`untile --labels-to`: traces each region of a predicted map of classes, or each of its instances."""

    def after_planning(self) -> None:
        stack = self.opened.stack_to_write(self.opened.plan.typical.layers[0])
        if stack and len(stack.axes.replace("C", "")) > 1 and stack.page_lengths.keys() != {"Z", "T"}:
            raise AmbiguousInput(
                f"{self.opened.source.origin} is a stack with the axes {stack.axes}, but GeoJSON can place "
                "an object only in depth and time",
                "add --encode npy, which gives each page a map and a label file of its own",
            )

    def on_sample(self, draft: Draft) -> None:
        join = self.job.config.stored_join
        assert join
        layer = draft.sample.layers[0]
        if stack := self.opened.stack_to_write(layer):
            objects = self._trace_pages(draft, stack)
        else:
            objects = self._trace(draft, layer.recipe)
        if join.instances and join.labels_to == "geojson" and not self.opened.infos["image"].geo:
            # QuPath keeps its annotations for a few drawn regions, and is slow with thousands of them.
            objects = _with_fields(objects, {"objectType": "detection"})
        draft.record |= Annotation(tuple(objects)).to_record()
        draft.findings = Findings()
        draft.findings.count_all("objects", {"read": len(objects), "written": len(objects)})

    def _trace_pages(self, draft: Draft, stack: Stack) -> list[Object]:
        """Traces each page by itself. A map has one channel, and so one plane for each page."""
        planes = planes_of(draft.sample.layers[0].recipe, stack.samples)
        objects = []
        for page, (plane,) in enumerate(stack.planes_by_page().tolist()):
            fields = {"page": page, QUPATH_PLANE: _qupath_plane(stack, page)}
            objects += _with_fields(self._trace(draft, planes[plane]), fields)
        return objects

    def _trace(self, draft: Draft, recipe: Recipe) -> list[Object]:
        join = self.job.config.stored_join
        assert self.job.catalog and join
        bands = bands_in(draft.renderer, recipe)
        if validity := draft.validity.get("image"):
            valid_bands = bands_in(validity.renderer, validity.recipes[draft.index])
            bands = (np.where(valid, band, 0) for band, valid in zip(bands, valid_bands, strict=True))
        background = {0, *(join.fill or ())}  # gaps and invalid pixels are no class either
        classes = None if join.instances else len(self.job.catalog.names)
        try:
            return trace_objects(bands, background, classes)
        except Untraceable as error:
            raise InputError.from_error(error, prefix=f"the map of {self.opened.source.origin} ") from None


def _with_fields(objects: Sequence[Object], fields: Record) -> list[Object]:
    return [obj._replace(extra={**obj.extra, **fields}) for obj in objects]


def _qupath_plane(stack: Stack, page: int) -> Record:
    """Returns where a page lies. A lone axis that is not time counts as depth, and -1 is all channels."""
    lengths = stack.page_lengths
    plane = {"c": -1, "z": 0, "t": 0}
    for axis, index in zip(lengths, np.unravel_index(page, tuple(lengths.values())), strict=True):
        plane["t" if axis == "T" else "z"] = int(index)
    return plane
