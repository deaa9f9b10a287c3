"""The labelled objects of one source: reads them, places them in its samples, and counts them."""

from collections import Counter
from collections.abc import Collection, Sequence

from cropctl import labels
from cropctl.core.types import Record, Size
from cropctl.core.warnings import WarningKind, Warnings
from cropctl.dataset.receipts import Tally
from cropctl.geometry.placement import Placement
from cropctl.images.geo import Geo
from cropctl.plan.samples import SamplePlan
from cropctl.sources.job import Job
from cropctl.sources.source import Source
from cropctl.steps.base import CropBox
from cropctl.steps.parameters import DEFAULT_MIN_VISIBLE

OBJECTS_IN_NO_SAMPLE = WarningKind(
    "objects_in_no_sample",
    "samples show parts of objects, but none shows enough to keep their labels; "
    "use larger tiles or more overlap, or lower `input.labels.min_visible` (--min-visible)",
)
CROWDS_AS_CHIPS = WarningKind(
    "crowds_as_chips", "crowd regions are cut out as if each were one object; set `input.labels.crowds=drop`"
)

_Read = tuple["labels.Annotation", Counter[str], Warnings]


class SourceObjects:
    """Objects are known by their index in the source. Threads may share this."""

    def __init__(
        self, job: Job, name: str, annotation: "labels.Annotation", counts: Counter[str], warnings: Warnings
    ) -> None:
        assert job.catalog
        given = job.config.input.labels
        min_visible = given.min_visible if given else DEFAULT_MIN_VISIBLE
        self._wants_crowds = bool(given and given.crowds == "keep")
        self._placer = labels.Placer(annotation, job.catalog, min_visible)
        self._total, self._counts, self.are_chips = len(annotation.objects), counts, not job.carries_objects
        self._chipped: set[int] = set()
        self._too_little: set[int] = set()  # those that some sample shows too little of
        self._job, self._name, self.annotation, self._warnings = job, name, annotation, warnings
        self._lost, self._is_moved, self._is_mirrored = 0, False, False

    @property
    def warnings(self) -> Warnings:
        """Those of the whole source. The ones that depend on its samples are known only after `tally`."""
        warnings = Warnings()
        warnings.update(self._warnings)
        for kind, count in self._doubts().items() if self._total else ():
            warnings.add(kind, self._name, count)
        return warnings

    def _doubts(self) -> Counter[WarningKind]:
        from cropctl.labels.doubts import doubts_if_mirrored, doubts_if_moved
        from cropctl.labels.writing.writer import CROWDS_AS_OBJECTS

        objects, doubts = self.annotation.objects, Counter({OBJECTS_IN_NO_SAMPLE: self._lost})
        if self.are_chips:
            crowds = sum(objects[index].is_crowd_or_ignored for index in self._chipped)
            return doubts + Counter({CROWDS_AS_CHIPS: 0 if self._wants_crowds else crowds})
        if writer := self._job.shard_settings.label_writer:
            doubts += writer.doubts(self.annotation)
        if self._wants_crowds:
            del doubts[CROWDS_AS_OBJECTS]
        if self._is_moved:
            doubts += doubts_if_moved(objects)
        if self._is_mirrored and self._job.catalog:
            doubts += doubts_if_mirrored(objects, self._job.catalog)
        return doubts

    def _note_placement(self, sample: SamplePlan) -> None:
        placement = sample.provenance.placement
        if not self._is_moved and placement != Placement.whole(sample.shape[:2]):
            self._is_moved = True
        if placement.mirrored:
            self._is_mirrored = True

    def placed_in(self, sample: SamplePlan) -> "labels.Placed":
        placed = self._placer.place(sample.provenance.placement, sample.shape[:2])
        self._too_little.update(placed.too_little)
        self._note_placement(sample)
        return placed

    def chips(self, sample: SamplePlan) -> list[CropBox]:
        """The box of each object in the sample, to be cut out as a sample of its own."""
        (objects, *_), kept, *_ = self.placed_in(sample)
        self._chipped.update(kept)
        return [CropBox((o.box.y0, o.box.x0, o.box.y1, o.box.x1), o.category) for o in objects]

    def add_to(
        self, record: Record, sample: SamplePlan, writer: "labels.LabelWriter | None"
    ) -> tuple[Tally, Sequence[int]]:
        """Puts a sample's objects into its record. Returns their counts, and which objects they are."""
        if self.are_chips:
            return Tally({("objects", "written"): 1}), ()
        placed = self.placed_in(sample)
        record |= placed.annotation.to_record()
        tally = Tally({("objects", "written"): len(placed.kept), ("objects", "cut"): placed.cut})
        for obj in placed.annotation.objects:
            tally["object_classes", str(obj.category)] += 1
        if writer:
            tally.count("no_room", writer.no_room(placed.annotation))
        return tally, placed.kept

    def tally(self, seen: Collection[int] = (), other_samples: Sequence[SamplePlan] = ()) -> Tally:
        """The counts of the whole source. `seen` are the objects in all samples but `other_samples`."""
        shown = set(self._chipped if self.are_chips else seen)
        for sample in () if self.are_chips else other_samples:
            self._note_placement(sample)
            if len(shown) < self._total:
                shown.update(self.placed_in(sample).kept)
        self._lost = len(self._too_little - shown)
        tally = Tally({("objects", "in no sample"): self._total - len(shown)})
        tally.count("objects", self._counts)
        return tally


def read_objects(
    job: Job, source: Source, size: Size, geo: Geo | None, traced: "labels.Annotation | None" = None
) -> SourceObjects:
    """Parses the labels of an image of this upright size, or takes them from an earlier run's receipt.

    `geo` is the georeference of the original image. `traced` are the objects in its mask, if that is traced.
    """
    name = job.show_source(source)
    annotation, counts, warnings = (
        _as_given(job, source, size, geo) if traced is None else _as_they_are(traced)
    )
    if job.class_map:
        annotation, left_out = job.class_map.apply(annotation, name)
        counts += left_out
    if job.config.input.masks and job.config.input.masks.paint == "instances":
        from cropctl.labels.painting import with_instance_values

        annotation = with_instance_values(annotation)
    return SourceObjects(job, name, annotation, counts, warnings)


def _as_given(job: Job, source: Source, size: Size, geo: Geo | None) -> _Read:
    """The objects before `map`, `keep` and `crowds`, with the counts and warnings of reading them."""
    if source.labels:
        from cropctl.labels.wanted import EVERYTHING

        if geo and source.record:
            geo = geo.placed(Placement.from_record(source.record["placement"]))
        return source.labels.resolve(size, geo, job.class_map.wanted if job.class_map else EVERYTHING)
    given = job.config.input.labels
    if source.record and (not given or given.are_inherited):
        return _as_they_are(labels.Annotation.from_record(source.record))
    return labels.Annotation(), Counter({"images without labels": 1}), Warnings()


def _as_they_are(annotation: "labels.Annotation") -> _Read:
    """For objects that cropctl has made itself, which need no repair."""
    return annotation, Counter(read=len(annotation.objects)), Warnings()
