"""A source, opened: its headers are read, its labels are found, and its plan is made."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from cropctl.config.keys import DEFAULT_MIN_VISIBLE
from cropctl.core.types import Array, Raster
from cropctl.errors import InputError, ParameterError
from cropctl.geometry.provenance import Provenance
from cropctl.plan import Planner
from cropctl.plan.render import Loaded, Renderer
from cropctl.plan.samples import Picture, SamplePlan
from cropctl.sources.job import Job
from cropctl.sources.pictures import bytes_in
from cropctl.sources.source import Source
from cropctl.steps.base import CropBox
from cropctl.worker.source_files import SourceFiles

if TYPE_CHECKING:
    from cropctl.labels import Placer

# Of a picture that is read by window: a row of samples, and the blocks across its edge.
CACHED_ROWS = range(1024, 2561)


class Opened:
    """Raises an `InputError` that names the file at fault. `for_count` reads only labels that make chips."""

    def __init__(
        self, job: Job, planner: Planner, source: Source, *, for_pixels: bool, for_count: bool = False
    ) -> None:
        if source.problem:
            raise InputError(source.problem)
        self._job, self.source, self.joins = job, source, job.joins
        self._files = SourceFiles(job, source, for_pixels=for_pixels)
        self.inputs, self.metas = self._files.inputs, self._files.metas
        self.object_counts: Counter[str] = Counter()
        self.objects = 0
        self.chipped: set[int] = set()  # the objects that became chips
        self.placer = self._open_labels() if job.catalog and not (for_count and job.carries_objects) else None
        try:
            self.plan = planner.plan(self.inputs, "" if self.joins else source.key, self._boxes)
        except ParameterError as error:
            raise InputError(f"{self.name}: {error}") from None

    @property
    def name(self) -> str:
        return self._job.show_source(self.source)

    def key_of(self, sample: SamplePlan) -> str:
        return sample.key if self.joins else self.source.key + sample.key

    def provenance_of(self, sample: SamplePlan) -> Provenance:
        """The sample's whole way from the original image, through earlier runs too."""
        if self.joins:
            return sample.provenance
        provenance = sample.provenance.keyed(self.source.key)
        return self._earlier_provenance.followed_by(provenance) if self.source.parts[0].record else provenance

    @cached_property
    def _earlier_provenance(self) -> Provenance:
        return Provenance.from_record(self.source.parts[0].record or {})

    def _open_labels(self) -> "Placer":
        from cropctl.labels import Annotation, Placer

        assert self._job.catalog
        given, entry, record = self._job.config.input.labels, self.source.labels, self.source.parts[0].record
        annotation = Annotation()
        if entry:
            try:
                annotation, self.object_counts = entry.resolve(self.inputs[0].pictures[0].upright_size)
            except InputError as error:
                # As `Root.label` is, and for its reason.
                stable = "/".join(entry.file.name.split("/")[-2:])
                raise InputError(str(error).replace(entry.file.where, stable)) from None
        elif record and not given:
            annotation = Annotation.from_record(record)
            self.object_counts["read"] = len(annotation.objects)
        else:
            self.object_counts["images without labels"] = 1
        self.objects = len(annotation.objects)
        return Placer(annotation, self._job.catalog, given.min_visible if given else DEFAULT_MIN_VISIBLE)

    def _boxes(self, sample: SamplePlan) -> Sequence[CropBox]:
        if not (self.placer and self._job.config.makes_chips):
            return self.source.boxes
        (objects, _), kept, *_ = self.placer.place(sample.provenance.placement, sample.shape[:2])
        self.chipped.update(kept)
        return [CropBox((o.box.y0, o.box.x0, o.box.y1, o.box.x1), o.category) for o in objects]

    def _cache_bytes(self, picture: Picture) -> int:
        placement = self.plan.samples[0].provenance.placement
        low, high = placement[placement.transposed].source_interval
        rows = min(max(int(high - low) * picture.scale + 512, CACHED_ROWS[0]), CACHED_ROWS[-1])
        return bytes_in((rows, *picture.shape[1:]), picture.dtype)

    @property
    def input_bytes(self) -> int:
        """An estimate of the memory that reading takes. Tiles that are joined come and go."""
        pictures = self.inputs[0].pictures
        return sum(self._cache_bytes(p) if p.windowed else 2 * bytes_in(p.shape, p.dtype) for p in pictures)

    @contextmanager
    def renderer(self) -> Iterator[Renderer]:
        with ExitStack() as open_files:

            def load(number: int, picture: Picture, shrink: int) -> Array | Raster:
                if self.inputs[number].absent:
                    return self._files.gap(picture)
                file = self._files.file(number, picture)
                if not picture.windowed:
                    return file.pixels(shrink)
                windows = file.windows(self._cache_bytes(picture))
                open_files.callback(windows.close)
                return windows

            # Loaded before the samples share them, and so that a bad mask or pair fails the source whole.
            loaded = {}
            for picture in () if self.joins else self.inputs[0].pictures:
                shrink = self.plan.shrink if picture.role == "image" else 1
                loaded[picture.role, shrink] = load(0, picture, shrink)

            def on_demand(stage: Loaded) -> Array | Raster:
                if (stage.role, stage.shrink) in loaded:
                    return loaded[stage.role, stage.shrink]
                picture = next(p for p in self.inputs[stage.number].pictures if p.role == stage.role)
                return load(stage.number, picture, stage.shrink)

            yield Renderer(on_demand)
