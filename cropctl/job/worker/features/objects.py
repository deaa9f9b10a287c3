"""The labelled objects of one source: reads them, places them in its samples, and counts them."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Collection, Sequence

import numpy as np

from cropctl.core.findings import Findings
from cropctl.core.types import Array, Role, Size
from cropctl.errors import AmbiguousInput
from cropctl.geometry.placement import Placement
from cropctl.images.header import UINT8
from cropctl.job.worker.features.base import Draft, Feature, RecentResults, geo_of
from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.validity import image_with_gaps
from cropctl.labels import Annotation, Box, Object, Placed, Placer
from cropctl.labels.box import SLACK
from cropctl.labels.buffers import Radius, radius_in_pixels
from cropctl.labels.cutter import SampleWindows
from cropctl.labels.mask_conversion import MASK_VALUE, PaintedMask, with_instance_values
from cropctl.labels.model import EVERYTHING
from cropctl.labels.placer import without_unmovable
from cropctl.labels.repair import repair
from cropctl.plan.calls import in_batches
from cropctl.plan.nodata import ValidPixels, pixels_with_data
from cropctl.plan.render import KEPT_BYTES, Renderer
from cropctl.plan.samples import SamplePlan
from cropctl.sources.georeferences import is_recorded
from cropctl.sources.job import Job
from cropctl.steps.base import CropBox
from cropctl.steps.parameters import DEFAULT_MIN_VISIBLE

_WITHOUT_AREA = (
    "dropped: zero area",
    "dropped: outside the image",
    "ignored: features with no area on their image",
)
_OUTSIDE_AREA = "dropped: outside the area"
_PLACED_TOGETHER = 32  # samples. More would save little time, and hold more objects in memory
_LARGEST_RADIUS = 10_000  # pixels. Past this the unit is a slip, as with metres on a slide


class Objects(Feature):
    """Reads the source's objects into `opened.objects`, and puts those of each sample into its record.

    With `trace`, they come from the source's mask.
    """

    def __init__(
        self, trace: Callable[[OpenSource], Annotation] | None, recent: RecentResults, opened: OpenSource
    ) -> None:
        super().__init__(opened)
        self._trace = trace
        self._recent = recent
        self._lock = threading.Lock()
        # By the index of each sample that is still to be made:
        self._groups: dict[int, Sequence[int]] = {}
        self._placed: dict[int, Placed] = {}

    def before_planning(self) -> None:
        job = self.job
        plan_needs_them = job.paints or job.config.makes_chips or job.config.tile_class is not None
        if not (self.opened.with_objects or plan_needs_them):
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
        outside: tuple[Object, ...] = ()
        if job.config.input.area:
            within, outside = self._divided_by_area(annotation.objects)
            counts += Counter({_OUTSIDE_AREA: len(annotation.objects) - len(within)})
            annotation = annotation._replace(objects=within)
        if job.config.input.masks and job.config.input.masks.paint == "instances":
            annotation = with_instance_values(annotation, keeps_crowds)
            self._check_ignore_value_is_free(annotation.objects)
        self.opened.objects = SourceObjects(job, size, annotation, counts, outside)

    def _divided_by_area(self, objects: Sequence[Object]) -> tuple[tuple[Object, ...], tuple[Object, ...]]:
        """Returns the objects that reach into the area, and the regions of the image that lie outside it."""
        from cropctl.job.worker.features.area import area_of

        area = area_of(self._recent, self.opened)
        within = self._recent.get(self.opened, "objects in the area", lambda: area.objects_within(objects))
        return within, area.outside

    def _check_ignore_value_is_free(self, instances: Sequence[Object]) -> None:
        fill = self.job.mask_rules.fill
        if not (self.job.config.input.area and fill):
            return
        if any(obj.extra.get(MASK_VALUE) == fill[0] for obj in instances):
            raise AmbiguousInput(
                f"{self.opened.name} has an instance {fill[0]}, which is the masks' value outside the area",
                "choose another value for that, as with --mask-fill=-1",
            )

    def _read(self, size: Size) -> tuple[Annotation, Counter[str]]:
        """Returns the objects before `map`, `keep` and `crowds`, with the counts of reading them."""
        source = self.opened.source
        record = source.record
        settings = self.job.config.input.labels
        if self._trace:
            annotation = self._trace(self.opened)
        elif source.labels:
            entry = source.labels
            if self.job.config.buffer:
                entry = entry.widened(self._radius(self.job.config.buffer))
            wanted = self.job.class_map.wanted if self.job.class_map else EVERYTHING
            return entry.resolve(size, geo_of(self.opened), wanted)
        elif record and (not settings or settings.are_inherited):
            annotation = Annotation.from_record(record)
        else:
            return Annotation(), Counter({"images without labels": 1})
        return annotation, Counter(read=len(annotation.objects))  # cropctl made these, so they need no repair

    def _radius(self, buffer: float | str) -> Radius:
        """Returns `buffer` in the image's pixels."""
        name = self.opened.name
        pixel_size = self.opened.pixel_size
        if not (self.job.config.input.pixel_size or is_recorded(pixel_size)):
            pixel_size = None
        radius = radius_in_pixels(buffer, pixel_size)
        if not radius:
            raise AmbiguousInput(
                f"{name} records no pixel size, so a `buffer` of {buffer} cannot be measured on it",
                "give the size, as with --input-pixel-size 0.5m, or the radius in pixels, as with --buffer 3",
            )
        if min(radius) <= SLACK or max(radius) > _LARGEST_RADIUS:
            raise AmbiguousInput(
                f"on {name}, a `buffer` of {buffer} is {radius[0]:,.3g} pixels",
                "check its unit, or give the radius in pixels, as with --buffer 3",
            )
        return radius

    def after_planning(self) -> None:
        if self.opened.objects:
            self.opened.objects.set_samples(self.opened.plan.samples)

    def before_samples(self, indices: Sequence[int]) -> None:
        samples = self.opened.plan.samples
        written = [index for index in indices if not samples[index].dropped]
        for group in in_batches(written, _PLACED_TOGETHER):
            self._groups.update(dict.fromkeys(group, group))

    def _placed_in(self, index: int, objects: "SourceObjects") -> Placed:
        """Returns a sample's labels. The first of a group to ask has them placed for the whole group."""
        with self._lock:
            if index not in self._placed:
                group = self._groups[index]
                samples = [self.opened.plan.samples[member] for member in group]
                self._placed.update(zip(group, objects.placed_in_each(samples), strict=True))
            return self._placed.pop(index)

    def on_sample(self, draft: Draft) -> None:
        objects = self.opened.objects
        assert objects
        if not (objects.are_chips or self.job.carries_objects):
            return  # they have given the sample its class
        image = image_with_gaps(draft.sample, self.opened.infos["image"])
        draft.findings = Findings()
        if objects.are_chips:
            draft.findings.count("objects", "written")
            if image and image.valid_share(draft.renderer) == 0:
                draft.dropped = "nodata"
            return
        placed = self._placed_in(draft.index, objects)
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

    def __init__(
        self, job: Job, size: Size, annotation: Annotation, counts: Counter[str], outside: tuple[Object, ...]
    ) -> None:
        assert job.catalog
        self.annotation = annotation
        self.outside = outside  # the parts of the image that lie outside `input.area`
        self.are_chips = job.config.makes_chips  # each object becomes a sample of its own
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
        self._marks_regions = marks_ignored and _crowds_setting(job) != "drop"
        regions = annotation.ignored_regions if self._marks_regions else ()
        if marks_ignored and not annotation.is_unlabelled:
            regions += outside
        self._region_placer = Placer(Annotation(regions), job.catalog, min_visible=0) if regions else None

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
        (placed,) = self.placed_in_each([sample])
        self._too_little.update(placed.too_little)
        return placed

    def placed_in_each(self, samples: Sequence[SamplePlan]) -> list[Placed]:
        """Returns the labels of several samples. Nothing is counted, since a sample may yet be dropped."""
        places = [(sample.provenance.placement, sample.shape[:2]) for sample in samples]
        return self._placer.place_all(places, self._windows)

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
        self._too_little.update(placed.too_little)
        annotation = placed.annotation
        placement = sample.provenance.placement
        if annotation.objects and placement != Placement.whole(sample.shape[:2]):
            annotation, left_out = without_unmovable(annotation, placement, self._catalog)
            findings.count_all("left_out", left_out)
        findings.count_all("objects", {"written": len(placed.kept), "cut": placed.cut})
        findings.count_all("object_classes", Counter([str(obj.category) for obj in annotation.objects]))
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
        if not self._marks_regions:
            findings.leave_out("ignored regions", len(self.annotation.ignored_regions))
        findings.leave_out("objects outside the area", self._counts[_OUTSIDE_AREA])
        if self.outside and self._job.carries_objects:
            if self._region_placer:
                findings.choose("what a sample shows outside the area is marked as a crowd of every class")
            else:
                findings.choose("these labels have no mark for what a sample shows outside the area")
        without_area = sum(self._counts[reason] for reason in _WITHOUT_AREA)
        findings.leave_out("objects with no area in their image", without_area)
        if self._writer and self._writer.writes_boxes_as_outlines(self._written):
            findings.choose("an object that has only a box gets that box as its outline")
        return findings

    def counts(self, shown: Collection[int] = (), other_samples: Sequence[SamplePlan] = ()) -> Findings:
        """Returns the counts of the whole source. `shown` are the objects in all samples but the others."""
        if self.are_chips:
            in_any_sample = set(self._chipped)
        elif not self._job.carries_objects:  # all have had their say in the samples' classes
            in_any_sample = set(range(len(self._written)))
        else:
            in_any_sample = self._on_nodata.union(shown)  # those on NoData have a count of their own
            for samples in in_batches(other_samples, _PLACED_TOGETHER):
                if len(in_any_sample) == len(self._written):
                    break
                for placed in self.placed_in_each(samples):
                    in_any_sample.update(placed.kept)
                    self._too_little.update(placed.too_little)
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
