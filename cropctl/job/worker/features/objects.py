"""The labelled objects of one source: reads them, places them in its samples, and counts them."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence

import numpy as np

from cropctl.core.findings import Findings
from cropctl.core.types import Array, Role, Size
from cropctl.geometry.placement import Placement
from cropctl.images.header import UINT8
from cropctl.job.worker.features.base import Draft, Feature
from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.validity import image_with_gaps
from cropctl.labels import Annotation, Box, Object, Placed, Placer
from cropctl.labels.cutter import SampleWindows
from cropctl.labels.mask_conversion import PaintedMask, with_instance_values
from cropctl.labels.model import EVERYTHING
from cropctl.labels.placer import without_unmovable
from cropctl.labels.repair import repair
from cropctl.plan.nodata import ValidPixels, pixels_with_data
from cropctl.plan.render import KEPT_BYTES, Renderer
from cropctl.plan.samples import SamplePlan
from cropctl.sources.job import Job
from cropctl.steps.base import CropBox
from cropctl.steps.parameters import DEFAULT_MIN_VISIBLE

_WITHOUT_AREA = (
    "dropped: zero area",
    "dropped: outside the image",
    "ignored: features with no area on their image",
)


class Objects(Feature):
    """Reads the source's objects into `opened.objects`, and puts those of each sample into its record.

    With `trace`, they come from the source's mask.
    """

    def __init__(self, trace: Callable[[OpenSource], Annotation] | None, opened: OpenSource) -> None:
        super().__init__(opened)
        self._trace = trace

    def before_planning(self) -> None:
        job = self.job
        pictures_need_them = job.paints or not job.carries_objects
        if not (self.opened.with_objects or pictures_need_them):
            return
        size = self.opened.pictures["image"].info.upright_size
        annotation, counts = self._read(size)
        if annotation.ignored_regions:
            annotation = annotation._replace(ignored_regions=repair(annotation.ignored_regions, size)[0])
        keeps_crowds = _crowds_setting(job) == "keep"
        if job.catalog and job.catalog.format == "voc" and not keeps_crowds:
            annotation = _with_difficult_as_crowds(annotation)
        if job.class_map:
            annotation, left_out = job.class_map.apply(annotation, self.opened.name)
            counts += left_out
        if job.config.input.masks and job.config.input.masks.paint == "instances":
            annotation = with_instance_values(annotation, keeps_crowds)
        self.opened.objects = SourceObjects(job, size, annotation, counts)

    def _read(self, size: Size) -> tuple[Annotation, Counter[str]]:
        """Returns the objects before `map`, `keep` and `crowds`, with the counts of reading them."""
        source = self.opened.source
        record = source.record
        settings = self.job.config.input.labels
        if self._trace:
            annotation = self._trace(self.opened)
        elif source.labels:
            geo = self.opened.pictures["image"].info.geo
            if geo and record:  # a receipt keeps the georeference of the original image
                geo = geo.placed(Placement.from_record(record["placement"]))
            return source.labels.resolve(
                size, geo, self.job.class_map.wanted if self.job.class_map else EVERYTHING
            )
        elif record and (not settings or settings.are_inherited):
            annotation = Annotation.from_record(record)
        else:
            return Annotation(), Counter({"images without labels": 1})
        return annotation, Counter(read=len(annotation.objects))  # cropctl made these, so they need no repair

    def after_planning(self) -> None:
        if self.opened.objects:
            self.opened.objects.set_samples(self.opened.plan.samples)

    def on_sample(self, draft: Draft) -> None:
        objects = self.opened.objects
        assert objects
        image = image_with_gaps(draft.sample, self.opened.infos["image"])
        draft.findings = Findings()
        if objects.are_chips:
            draft.findings.count("objects", "written")
            if image and image.valid_share(draft.renderer) == 0:
                draft.dropped = "nodata"
            return
        placed = objects.placed_in(draft.sample)
        if image:
            count = len(placed.kept)
            placed = objects.only_on_data(placed, DataUnderObjects(image, draft.renderer, draft.rendered))
            draft.findings.leave_out("objects on NoData", count - len(placed.kept))
        # The record goes into the receipt, from which the label files are written.
        draft.record |= objects.to_write(placed, draft.sample, draft.findings).to_record()
        draft.objects_shown = placed.kept


def _crowds_setting(job: Job) -> str | None:
    return job.config.input.labels.crowds if job.config.input.labels else None


def _with_difficult_as_crowds(annotation: Annotation) -> Annotation:
    """VOC neither trains nor scores on its `difficult` objects. DOTA's are trained on, so they stay."""
    objects = tuple(obj._replace(crowd=True) if obj.difficulty else obj for obj in annotation.objects)
    return annotation._replace(objects=objects)


class SourceObjects:
    """Objects are known by their index among those that can be written. Threads may share this."""

    def __init__(self, job: Job, size: Size, annotation: Annotation, counts: Counter[str]) -> None:
        assert job.catalog
        self.annotation = annotation
        self.are_chips = not job.carries_objects  # each object becomes a sample of its own
        self._job = job
        self._size = size
        self._catalog = job.catalog
        self._counts = counts
        self._writer = job.shard_settings.label_writer

        marks_ignored = job.carries_objects and (self._writer is None or self._writer.marks_ignored)
        self._written = annotation.objects
        if not marks_ignored:
            self._written, crowds = self._without_crowds()
            self._counts = counts + Counter({"dropped: crowd": len(crowds)})
        min_visible = job.config.input.labels.min_visible if job.config.input.labels else None
        self._keeps_largest = min_visible is None
        if min_visible is None:
            min_visible = DEFAULT_MIN_VISIBLE
        self._placer = Placer(annotation._replace(objects=self._written), job.catalog, min_visible)
        self._region_placer = None
        if annotation.ignored_regions and marks_ignored and _crowds_setting(job) != "drop":
            self._region_placer = Placer(Annotation(annotation.ignored_regions), job.catalog, min_visible=0)

        self._windows: SampleWindows | None = None
        self._chipped: set[int] = set()
        self._too_little: set[int] = set()  # those that some sample shows too little of
        self._on_nodata: set[int] = set()

    def _without_crowds(self) -> tuple[tuple[Object, ...], tuple[Object, ...]]:
        """Returns the ordinary objects, and those that a trainer is to pass over."""
        objects = self.annotation.objects
        if _crowds_setting(self._job) == "keep":
            return objects, ()
        ordinary = tuple(obj for obj in objects if not obj.is_crowd_or_ignored)
        crowds = tuple(obj for obj in objects if obj.is_crowd_or_ignored)
        return ordinary, crowds

    def to_paint(self) -> tuple[Sequence[Object], Sequence[Object]]:
        """Returns the objects that a painted mask gives their ids, and those that get the ignore value."""
        if self.annotation.is_unlabelled:
            height, width = self._size
            return (), (Object(0, Box(0, 0, width, height)),)
        objects, crowds = self._without_crowds()
        if _crowds_setting(self._job) == "drop":
            return objects, ()
        return objects, (*crowds, *self.annotation.ignored_regions)

    def set_samples(self, samples: Sequence[SamplePlan]) -> None:
        """Takes the source's planned samples. Chips are cut before there are any."""
        if not self.are_chips:
            self._windows = SampleWindows(samples, self._keeps_largest)

    def placed_in(self, sample: SamplePlan) -> Placed:
        placed = self._placer.place(sample.provenance.placement, sample.shape[:2], self._windows)
        self._too_little.update(placed.too_little)
        return placed

    def chips(self, sample: SamplePlan) -> list[CropBox]:
        """Returns the box of each object in the sample, to be cut out as a sample of its own."""
        placed = self.placed_in(sample)
        self._chipped.update(placed.kept)
        boxes = []
        for obj in placed.annotation.objects:
            boxes.append(CropBox((obj.box.y0, obj.box.x0, obj.box.y1, obj.box.x1), obj.category))
        return boxes

    def only_on_data(self, placed: Placed, image: "DataUnderObjects") -> Placed:
        """Returns a sample's labels without the objects that lie wholly on NoData."""
        objects = []
        kept = []
        for index, obj in zip(placed.kept, placed.annotation.objects, strict=True):
            if image.has_data(obj):
                objects.append(obj)
                kept.append(index)
            else:
                self._on_nodata.add(index)
        if len(kept) == len(placed.kept):
            return placed
        annotation = placed.annotation._replace(objects=tuple(objects))
        return placed._replace(annotation=annotation, kept=tuple(kept), cut=sum(obj.cut for obj in objects))

    def to_write(self, placed: Placed, sample: SamplePlan, findings: Findings) -> Annotation:
        """Returns a sample's labels as they are stored, and counts them in `findings`."""
        annotation = placed.annotation
        placement = sample.provenance.placement
        if annotation.objects and placement != Placement.whole(sample.shape[:2]):
            annotation, left_out = without_unmovable(annotation, placement, self._catalog)
            findings.count_all("left_out", left_out)
        findings.count_all("objects", {"written": len(placed.kept), "cut": placed.cut})
        for obj in annotation.objects:
            findings.count("object_classes", str(obj.category))
        if self._writer:
            findings.count_all("no_room", self._writer.no_room(annotation))
        if self._region_placer:
            regions = self._region_placer.place(placement, sample.shape[:2]).annotation.objects
            annotation = annotation._replace(objects=annotation.objects + self._as_crowds(regions))
        return annotation

    def _as_crowds(self, regions: Sequence[Object]) -> tuple[Object, ...]:
        """Returns a crowd of every class for each region, since scoring passes over crowds class by class."""
        classes = range(len(self._catalog.categories))
        return tuple(region._replace(category=number, crowd=True) for region in regions for number in classes)

    def summary(self) -> Findings:
        """Returns what is left out of the source, or chosen for it, whatever its samples are."""
        findings = Findings()
        findings.leave_out("crowds and ignored objects", self._counts["dropped: crowd"])
        if not self._region_placer:
            findings.leave_out("ignored regions", len(self.annotation.ignored_regions))
        without_area = sum(self._counts[reason] for reason in _WITHOUT_AREA)
        findings.leave_out("objects with no area in their image", without_area)
        if self._writer and self._writer.writes_boxes_as_outlines(self._written):
            findings.choose("an object that has only a box gets that box as its outline")
        return findings

    def counts(self, shown: Collection[int] = (), other_samples: Sequence[SamplePlan] = ()) -> Findings:
        """Returns the counts of the whole source. `shown` are the objects in all samples but the others."""
        if self.are_chips:
            in_any_sample = set(self._chipped)
        else:
            in_any_sample = self._on_nodata.union(shown)  # those on NoData have a count of their own
            for sample in other_samples:
                if len(in_any_sample) < len(self._written):
                    in_any_sample.update(self.placed_in(sample).kept)
        findings = Findings()
        findings.count("objects", "in no sample", len(self._written) - len(in_any_sample))
        findings.count_all("objects", self._counts)
        findings.leave_out("objects that no sample shows enough of", len(self._too_little - in_any_sample))
        return findings


class DataUnderObjects:
    """Judges the objects of one sample. It leaves the image in `rendered`, so that it is not made twice."""

    def __init__(self, image: ValidPixels, renderer: Renderer, rendered: dict[Role, Array]) -> None:
        self._image = image
        self._renderer = renderer
        self._rendered = rendered
        self._whole: Array | None = None

    def has_data(self, obj: Object) -> bool:
        """True if any pixel of an object, which is in the sample's pixels, holds data."""
        height, width, _ = self._image.recipe.shape
        x0, y0, x1, y1 = obj.extent
        rows = _pixels_between(y0, y1, height)
        columns = _pixels_between(x0, x1, width)
        has_data = self._window(rows, columns)
        if has_data.all() or not has_data.any():
            return bool(has_data.any())
        inside = PaintedMask([obj], [1], (height, width), np.dtype(UINT8)).read(rows, columns)[..., 0] == 1
        # A thin object may cover no pixel's centre. Its box, which has some data, then speaks for it.
        return bool(has_data[inside].any() or not inside.any())

    def _window(self, rows: slice, columns: slice) -> Array:
        recipe = self._image.recipe
        if recipe.nbytes > KEPT_BYTES:
            return pixels_with_data(self._image, self._renderer, rows, columns)
        if self._whole is None:
            height, width, _ = recipe.shape
            pixels = self._rendered["image"] = self._renderer.render(recipe)
            self._whole = pixels_with_data(
                self._image, self._renderer, slice(0, height), slice(0, width), pixels
            )
        return self._whole[rows, columns]


def _pixels_between(low: float, high: float, length: int) -> slice:
    first = min(max(math.floor(low), 0), length - 1)
    return slice(first, max(min(math.ceil(high), length), first + 1))
