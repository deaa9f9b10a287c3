"""Makes the samples of one source: renders them, places their labels, thins and encodes them."""

from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple

from cropctl.core.types import Array, Record, Role
from cropctl.dataset.formats import read_slot
from cropctl.dataset.sample import EncodedSample
from cropctl.errors import InputError, ParameterError
from cropctl.geometry.provenance import Provenance
from cropctl.images.geo import Geo
from cropctl.images.names import BAND_ROWS, Codec
from cropctl.plan.render import Renderer
from cropctl.plan.samples import Layer, SamplePlan
from cropctl.sources.job import Job
from cropctl.sources.pictures import NamedErrors
from cropctl.sources.source import CLASS_MEMBER, RasterMeta, Source
from cropctl.worker.encoding import STREAMED_BYTES, Encoder, codec_for, is_streamed
from cropctl.worker.opening import Opened
from cropctl.worker.spill import SpillBuffer
from cropctl.worker.thinning import is_blank, real_part
from cropctl.worker.worker import Worker


class SampleRange(NamedTuple):
    """The samples of a source that go into one shard."""

    source: Source
    total: int
    indices: Sequence[int]


class SourceResult(NamedTuple):
    samples: list[EncodedSample]
    metas: dict[Role, RasterMeta]
    tally: Counter[str]  # "GROUP/WHAT", as the report will show them
    failure: str | None = None


def make(worker: Worker, portions: Sequence[SampleRange], spill: SpillBuffer) -> list[SourceResult]:
    """For each portion all of its samples, or none and the reason."""
    # All are opened first: a codec between any two would push this code out of the processor's cache.
    opened = deque(_open(worker, portion) for portion in portions)
    return [_make(worker, opened.popleft(), portion.indices, spill) for portion in portions]


def _open(worker: Worker, portion: SampleRange) -> Opened | SourceResult:
    try:
        opened = Opened(worker.job, worker.planner, portion.source, for_pixels=True)
        if len(opened.plan.samples) != portion.total:
            raise InputError(f"{opened.name} changed during the run; run again")
    except (InputError, MemoryError) as error:
        return _failed(worker.job, portion.source, error)
    return opened


def _make(
    worker: Worker, opened: Opened | SourceResult, indices: Sequence[int], spill: SpillBuffer
) -> SourceResult:
    if isinstance(opened, SourceResult):
        return opened
    try:
        with worker.budget.claim(_bytes_needed(opened)), opened.renderer() as renderer:
            renderer.map = worker.pool.map
            return _Maker(worker, opened, renderer, spill).made(indices)
    except (InputError, MemoryError) as error:
        return _failed(worker.job, opened.source, error)


def _failed(job: Job, source: Source, error: InputError | MemoryError) -> SourceResult:
    failure = str(error)
    if isinstance(error, MemoryError):
        name = job.show_source(source)
        failure = f"{name} needs more memory than there is; use fewer --workers, or store it as a tiled TIFF"
    return SourceResult([], {}, Counter(), failure)


def _bytes_needed(opened: Opened) -> int:
    recipes = (layer.recipe for layer in opened.plan.samples[0].layers)
    streamed = (
        r.nbytes if r.nbytes <= STREAMED_BYTES else r.nbytes // r.shape[0] * BAND_ROWS for r in recipes
    )
    return opened.input_bytes + 3 * sum(streamed)


def codecs_for(job: Job, opened: Opened, sample: SamplePlan) -> list[Codec]:
    """One for each layer."""
    codecs = []
    for layer in sample.layers:
        role = layer.picture.role
        try:
            codecs.append(codec_for(layer, opened.metas.get(role, RasterMeta()), job.config))
        except ParameterError as error:
            name = opened.name if role == "image" else job.show(opened.source.parts[0].refs[role])
            raise InputError(f"{name} {error}") from None
    return codecs


def tally_of_source(opened: Opened) -> Counter[str]:
    return Counter({f"objects/{what}": count for what, count in opened.object_counts.items()})


class _Maker:
    def __init__(self, worker: Worker, opened: Opened, renderer: Renderer, spill: SpillBuffer) -> None:
        self._worker, self._job, self._opened, self._renderer = worker, worker.job, opened, renderer
        self._source, self._config = opened.source, worker.job.config
        self._encoder = Encoder(self._config, renderer, spill)
        self._metas = self._metas_of(opened.plan.samples[0])
        self._extras = {}
        for extension, ref in self._source.extras.items():
            folder = self._job.roots[ref.root].folder
            with NamedErrors(self._job.show(ref)):
                self._extras[extension] = read_slot(folder, ref.slot) if ref.slot else folder.read(ref.name)
        self._class_id = self._source.class_id
        if self._class_id is None and (text := self._extras.get(CLASS_MEMBER, b"").strip()).isdigit():
            self._class_id = int(text) if len(text) < 19 else None  # what an int64 holds

    def made(self, indices: Sequence[int]) -> SourceResult:
        samples, tally = [], Counter[str]()
        kept: set[int] = set()
        for sample, own_tally, own_objects in self._worker.pool.map(self._sample, indices):
            samples.append(sample)
            if own_tally:
                tally.update(own_tally)
                kept.update(own_objects)
        if self._opened.placer and indices[0] == 0:  # once a source, however many shards it is in
            tally.update(tally_of_source(self._opened))
            tally["objects/in no sample"] = self._objects_left_out(kept, set(indices))
        return SourceResult(samples, self._metas, tally)

    def _objects_left_out(self, kept: set[int], placed: set[int]) -> int:
        opened = self._opened
        assert opened.placer
        if not self._job.carries_objects:
            return opened.objects - len(opened.chipped)
        for index, sample in enumerate(opened.plan.samples):
            if index not in placed and len(kept) < opened.objects:
                kept.update(opened.placer.place(sample.provenance.placement, sample.shape[:2]).kept)
        return opened.objects - len(kept)

    def _metas_of(self, sample: SamplePlan) -> dict[Role, RasterMeta]:
        """As the steps leave them, for a later run to inherit."""
        metas = {}
        for picture, recipe in sample.layers:
            meta = self._opened.metas.get(picture.role, RasterMeta())
            if meta.geo and sample.magnification > 1:
                meta = meta._replace(geo=meta.geo.magnified(sample.magnification))
            if meta.is_mask != picture.is_mask or meta.nodata is not recipe.nodata:
                meta = meta._replace(is_mask=picture.is_mask, nodata=recipe.nodata)
            metas[picture.role] = meta
        return metas

    def _sample(self, index: int) -> tuple[EncodedSample, Counter[str] | None, Sequence[int]]:
        """With what it adds to the report, and the source's objects that it shows."""
        opened, source = self._opened, self._source
        sample = opened.plan.samples[index]
        key, provenance = opened.key_of(sample), opened.provenance_of(sample)
        record: Record = {"key": key, "source": source.origin}
        if source.split:
            record["split"] = source.split
        if (class_id := self._class_id if sample.class_id is None else sample.class_id) is not None:
            record["class"] = class_id
        record |= provenance.to_record()
        tally, kept = self._place_labels(sample, record) if opened.placer else (None, ())

        codecs = codecs_for(self._job, opened, sample)
        rendered: dict[Role, Array] = {}
        if (
            not kept
            and self._job.may_thin(source.split, key)
            and self._is_empty(sample, provenance, codecs, rendered)
        ):
            shapes = {p.role: {"shape": r.shape, "dtype": r.dtype.name} for p, r in sample.layers}
            self._worker.advance(1)
            return EncodedSample(key, {}, record | {"dropped": "empty", "shapes": shapes}, {}), None, ()
        pictures = {}
        for layer, codec in zip(sample.layers, codecs, strict=True):
            role = layer.picture.role
            geo = self._geo(layer, provenance) if codec == "tiff" else None
            pictures[str(role)] = self._encoder.encoded(
                layer, codec, self._metas[role], geo, rendered.get(role)
            )
        self._worker.advance(1)
        return EncodedSample(key, pictures, record, self._extras), tally, kept

    def _place_labels(self, sample: SamplePlan, record: Record) -> tuple[Counter[str], Sequence[int]]:
        assert self._opened.placer
        if not self._job.carries_objects:
            return Counter({"objects/written": 1}), ()
        placed = self._opened.placer.place(sample.provenance.placement, sample.shape[:2])
        record |= placed.annotation.to_record()
        tally = Counter({"objects/written": len(placed.kept), "objects/cut": placed.cut})
        if writer := self._worker.settings.label_writer:
            tally.update({f"no_room/{what}": n for what, n in writer.no_room(placed.annotation).items()})
        return tally, placed.kept

    def _geo(self, layer: Layer, provenance: Provenance) -> Geo | None:
        scale = layer.picture.scale
        geo = self._metas[layer.picture.role].geo
        if not geo and (geo := self._metas["image"].geo):
            geo = geo.magnified(scale)  # a mask or a pair lies on its image's ground
        return geo and geo.placed(provenance.placement.magnified(scale))

    def _is_empty(
        self, sample: SamplePlan, provenance: Provenance, codecs: list[Codec], rendered: dict[Role, Array]
    ) -> bool:
        """For a sample with no object. What it renders is left in `rendered`."""
        position = next((n for n, layer in enumerate(sample.layers) if layer.picture.role == "mask"), 0)
        layer = sample.layers[position]
        if self._job.catalog and not position:
            return self._job.carries_objects
        if is_streamed(layer, codecs[position], self._config):
            return False
        pixels = rendered[layer.picture.role] = self._renderer.render(layer.recipe)
        real = real_part(pixels, provenance.placement)
        return not real.any() if position else is_blank(real, layer.recipe.nodata)
