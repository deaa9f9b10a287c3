"""The labelled objects of one source: reads them, places them in its samples, and counts them."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

from cropctl import labels
from cropctl.core.findings import Findings
from cropctl.core.types import Record, Size
from cropctl.geometry.placement import Placement
from cropctl.images.geo import Geo
from cropctl.plan.samples import SamplePlan
from cropctl.sources.job import Job
from cropctl.sources.source import Source
from cropctl.steps.base import CropBox
from cropctl.steps.parameters import DEFAULT_MIN_VISIBLE

if TYPE_CHECKING:
    from cropctl.labels.sample_windows import SampleWindows

_NO_AREA = (
    "dropped: zero area",
    "dropped: outside the image",
    "ignored: features with no area on their image",
)
_Read = tuple["labels.Annotation", Counter[str]]


class SourceObjects:
    """Objects are known by their index among those that can be written. Threads may share this."""

    def __init__(self, job: Job, size: Size, annotation: "labels.Annotation", counts: Counter[str]) -> None:
        assert job.catalog
        self.annotation = annotation
        self.are_chips = not job.carries_objects
        self._job = job
        self._size = size
        self._catalog = job.catalog
        self._counts = counts
        self._marks_ignored = _can_mark_ignored(job)
        self._written = annotation.objects
        if not self._marks_ignored:
            self._written, crowds = self._without_crowds()
            self._counts = counts + Counter({"dropped: crowd": len(crowds)})
        settings = job.config.input.labels
        min_visible = settings.min_visible if settings else None
        self._keeps_largest = min_visible is None
        if min_visible is None:
            min_visible = DEFAULT_MIN_VISIBLE
        self._placer = labels.Placer(annotation._replace(objects=self._written), job.catalog, min_visible)
        self._region_placer = None
        if annotation.ignored_regions and self._marks_ignored and _crowds_key(job) != "drop":
            regions = labels.Annotation(annotation.ignored_regions)
            self._region_placer = labels.Placer(regions, job.catalog, min_visible=0)
        self._windows: SampleWindows | None = None
        self._chipped: set[int] = set()
        self._too_little: set[int] = set()  # those that some sample shows too little of
        self._on_nodata: set[int] = set()

    def _without_crowds(self) -> tuple[tuple["labels.Object", ...], tuple["labels.Object", ...]]:
        """Returns the ordinary objects, and those that a trainer is to pass over."""
        objects = self.annotation.objects
        if _crowds_key(self._job) == "keep":
            return objects, ()
        crowds = tuple(obj for obj in objects if obj.is_crowd_or_ignored)
        return tuple(obj for obj in objects if not obj.is_crowd_or_ignored), crowds

    def to_paint(self) -> tuple[Sequence["labels.Object"], Sequence["labels.Object"]]:
        """Returns the objects that a painted mask gives their ids, and those that get the ignore value."""
        if self.annotation.is_unlabelled:
            return (), (labels.Object(0, labels.Box(0, 0, self._size[1], self._size[0])),)
        objects, crowds = self._without_crowds()
        if _crowds_key(self._job) == "drop":
            return objects, ()
        return objects, (*crowds, *self.annotation.ignored_regions)

    def set_samples(self, samples: Sequence[SamplePlan]) -> None:
        """Takes the source's planned samples. Chips are cut before there are any."""
        from cropctl.labels.sample_windows import SampleWindows

        if not self.are_chips:
            self._windows = SampleWindows(samples, self._keeps_largest)

    def summary(self) -> Findings:
        """What is left out of the source, or chosen for it, whatever its samples are."""
        findings = Findings()
        findings.leave_out("crowds and ignored objects", self._counts["dropped: crowd"])
        if not self._region_placer:
            findings.leave_out("ignored regions", len(self.annotation.ignored_regions))
        findings.leave_out("objects with no area in their image", sum(self._counts[way] for way in _NO_AREA))
        writer = self._job.shard_settings.label_writer
        if writer and writer.writes_boxes_as_outlines(self._written):
            findings.choose("an object that has only a box gets that box as its outline")
        return findings

    def placed_in(self, sample: SamplePlan) -> "labels.Placed":
        placed = self._placer.place(sample.provenance.placement, sample.shape[:2], self._windows)
        self._too_little.update(placed.too_little)
        return placed

    def chips(self, sample: SamplePlan) -> list[CropBox]:
        """The box of each object in the sample, to be cut out as a sample of its own."""
        placed = self.placed_in(sample)
        self._chipped.update(placed.kept)
        objects = placed.annotation.objects
        return [CropBox((o.box.y0, o.box.x0, o.box.y1, o.box.x1), o.category) for o in objects]

    def add_to(
        self,
        record: Record,
        sample: SamplePlan,
        writer: "labels.LabelWriter | None",
        has_data: Callable[["labels.Object"], bool] | None = None,
    ) -> tuple[Findings, Sequence[int]]:
        """Puts a sample's objects into its record. Returns their counts, and which objects they are.

        `has_data` tells whether the sample's image holds any data under an object.
        """
        from cropctl.labels.unmovable import without_unmovable

        findings = Findings()
        if self.are_chips:
            findings.count("objects", "written")
            return findings, ()
        placed = self.placed_in(sample)
        if has_data:
            count = len(placed.kept)
            placed = self.only_on_data(placed, has_data)
            findings.leave_out("objects on NoData", count - len(placed.kept))
        annotation = placed.annotation
        placement = sample.provenance.placement
        if annotation.objects and placement != Placement.whole(sample.shape[:2]):
            annotation, left_out = without_unmovable(annotation, placement, self._catalog)
            findings.count_all("left_out", left_out)
        findings.count_all("objects", {"written": len(placed.kept), "cut": placed.cut})
        for obj in annotation.objects:
            findings.count("object_classes", str(obj.category))
        if writer:
            findings.count_all("no_room", writer.no_room(annotation))
        if self._region_placer:
            annotation = annotation._replace(objects=annotation.objects + self._region_marks(sample))
        record |= annotation.to_record()
        return findings, placed.kept

    def only_on_data(
        self, placed: "labels.Placed", has_data: Callable[["labels.Object"], bool]
    ) -> "labels.Placed":
        """Returns a sample's labels without the objects that lie wholly on NoData."""
        objects, kept = [], []
        for index, obj in zip(placed.kept, placed.annotation.objects, strict=True):
            if has_data(obj):
                objects.append(obj)
                kept.append(index)
            else:
                self._on_nodata.add(index)
        if len(kept) == len(placed.kept):
            return placed
        annotation = placed.annotation._replace(objects=tuple(objects))
        return placed._replace(annotation=annotation, kept=tuple(kept), cut=sum(obj.cut for obj in objects))

    def _region_marks(self, sample: SamplePlan) -> tuple["labels.Object", ...]:
        """A crowd of every class for each ignored region, since scoring passes over crowds class by class."""
        assert self._region_placer
        placed = self._region_placer.place(sample.provenance.placement, sample.shape[:2])
        classes = range(len(self._catalog.categories))
        regions = placed.annotation.objects
        return tuple(region._replace(category=n, crowd=True) for region in regions for n in classes)

    def findings(self, seen: Collection[int] = (), other_samples: Sequence[SamplePlan] = ()) -> Findings:
        """The counts of the whole source. `seen` are the objects in all samples but `other_samples`."""
        if self.are_chips:
            shown = set(self._chipped)
        else:
            shown = self._on_nodata.union(seen)  # those have a count of their own
            for sample in other_samples:
                if len(shown) < len(self._written):
                    shown.update(self.placed_in(sample).kept)
        findings = Findings()
        findings.count("objects", "in no sample", len(self._written) - len(shown))
        findings.count_all("objects", self._counts)
        findings.leave_out("objects that no sample shows enough of", len(self._too_little - shown))
        return findings


def _crowds_key(job: Job) -> str | None:
    return job.config.input.labels.crowds if job.config.input.labels else None


def _can_mark_ignored(job: Job) -> bool:
    writer = job.shard_settings.label_writer
    return job.carries_objects and (writer is None or writer.marks_ignored)


def read_objects(
    job: Job, source: Source, size: Size, geo: Geo | None, traced: "labels.Annotation | None" = None
) -> SourceObjects:
    """Parses the labels of an image of this upright size, or takes them from an earlier run's receipt.

    `geo` is the georeference of the original image. `traced` are the objects in its mask, if that is traced.
    """
    name = job.show_source(source)
    annotation, counts = _as_given(job, source, size, geo) if traced is None else _as_they_are(traced)
    if annotation.ignored_regions:
        from cropctl.labels.repair import repair

        annotation = annotation._replace(ignored_regions=repair(annotation.ignored_regions, size)[0])
    keeps_crowds = _crowds_key(job) == "keep"
    if job.catalog and job.catalog.format == "voc" and not keeps_crowds:
        annotation = _with_difficult_as_crowds(annotation)
    if job.class_map:
        annotation, left_out = job.class_map.apply(annotation, name)
        counts += left_out
    if job.config.input.masks and job.config.input.masks.paint == "instances":
        from cropctl.labels.painting import with_instance_values

        annotation = with_instance_values(annotation, keeps_crowds)
    return SourceObjects(job, size, annotation, counts)


def _with_difficult_as_crowds(annotation: "labels.Annotation") -> "labels.Annotation":
    """VOC neither trains nor scores on its `difficult` objects. DOTA's are trained on, so they stay."""
    objects = tuple(obj._replace(crowd=True) if obj.difficulty else obj for obj in annotation.objects)
    return annotation._replace(objects=objects)


def _as_given(job: Job, source: Source, size: Size, geo: Geo | None) -> _Read:
    """The objects before `map`, `keep` and `crowds`, with the counts of reading them."""
    if source.labels:
        from cropctl.labels.wanted import EVERYTHING

        if geo and source.record:
            geo = geo.placed(Placement.from_record(source.record["placement"]))
        return source.labels.resolve(size, geo, job.class_map.wanted if job.class_map else EVERYTHING)
    given = job.config.input.labels
    if source.record and (not given or given.are_inherited):
        return _as_they_are(labels.Annotation.from_record(source.record))
    return labels.Annotation(), Counter({"images without labels": 1})


def _as_they_are(annotation: "labels.Annotation") -> _Read:
    """For objects that cropctl has made itself, which need no repair."""
    return annotation, Counter(read=len(annotation.objects))
