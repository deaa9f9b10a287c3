"""The labelled objects of one source: reads them, places them in its samples, and counts them."""

from collections import Counter
from collections.abc import Collection, Sequence

from cropctl import labels
from cropctl.config.keys import DEFAULT_MIN_VISIBLE
from cropctl.core.types import Record, Size
from cropctl.core.warnings import Warnings
from cropctl.dataset.receipts import Tally
from cropctl.errors import InputError
from cropctl.plan.samples import SamplePlan
from cropctl.sources.job import Job
from cropctl.sources.source import Source
from cropctl.steps.base import CropBox


class SourceObjects:
    """Objects are known by their index in the source. Threads may share this."""

    def __init__(self, job: Job, annotation: "labels.Annotation", counts: Counter[str]) -> None:
        assert job.catalog
        given = job.config.input.labels
        min_visible = given.min_visible if given else DEFAULT_MIN_VISIBLE
        self._placer = labels.Placer(annotation, job.catalog, min_visible)
        self._total, self._counts, self.are_chips = len(annotation.objects), counts, not job.carries_objects
        self._chipped: set[int] = set()
        self.warnings = Warnings()  # of the whole source

    def placed_in(self, sample: SamplePlan) -> "labels.Placed":
        return self._placer.place(sample.provenance.placement, sample.shape[:2])

    def chips(self, sample: SamplePlan) -> list[CropBox]:
        """The box of each object in the sample, to be cut out as a sample of its own."""
        (objects, _), kept, _ = self.placed_in(sample)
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
            if len(shown) < self._total:
                shown.update(self.placed_in(sample).kept)
        tally = Tally({("objects", "in no sample"): self._total - len(shown)})
        tally.count("objects", self._counts)
        return tally


def read_objects(job: Job, source: Source, size: Size) -> SourceObjects:
    """Parses the labels of an image of this upright size, or takes them from an earlier run's receipt."""
    if entry := source.labels:
        try:
            return SourceObjects(job, *entry.resolve(size))
        except InputError as error:
            # Errors are stored in receipts, so the path must not depend on the working directory.
            stable = "/".join(entry.file.name.split("/")[-2:])
            raise InputError(str(error).replace(entry.file.where, stable)) from None
    if source.record and not job.config.input.labels:
        annotation = labels.Annotation.from_record(source.record)
        return SourceObjects(job, annotation, Counter(read=len(annotation.objects)))
    return SourceObjects(job, labels.Annotation(), Counter({"images without labels": 1}))
