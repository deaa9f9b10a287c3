"""Makes the samples of one source: renders them, places their labels, thins and encodes them."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain, takewhile
from typing import Any, NamedTuple

from cropctl.core.findings import Findings
from cropctl.core.table import quickly_pickled
from cropctl.core.types import Array, Record, Role
from cropctl.dataset.receipts import THINNED
from cropctl.dataset.sample import EncodedPicture, EncodedSample, RasterMeta
from cropctl.errors import InputError
from cropctl.geometry.provenance import Provenance
from cropctl.images.geo import Geo
from cropctl.images.mask_values import ValueCounts, is_background
from cropctl.images.names import BAND_ROWS, Codec
from cropctl.plan.calling import Wanted, batch_size_of, called_together, in_groups
from cropctl.plan.judging import Judge
from cropctl.plan.samples import Layer, PendingTest, SamplePlan
from cropctl.sources.pictures import NamedErrors, read_bytes
from cropctl.sources.source import CLASS_MEMBER, Source
from cropctl.worker.colors import channels_after
from cropctl.worker.details import read_details
from cropctl.worker.encoding import (
    STREAMED_BYTES,
    Encoder,
    PicturePlace,
    SpillBuffer,
    bands_in,
    codecs_for,
    is_streamed,
)
from cropctl.worker.maps import traced_map
from cropctl.worker.mask_counts import count_real_pixels
from cropctl.worker.nodata_objects import DataUnderObjects, image_with_gaps
from cropctl.worker.opening import OpenSource
from cropctl.worker.sorting import destination_of
from cropctl.worker.thinning import is_blank, real_part
from cropctl.worker.tile_progress import TileProgress
from cropctl.worker.validity import ValidityMask, plan_validity
from cropctl.worker.worker import Worker


@quickly_pickled
class SampleRange(NamedTuple):
    """Those of a source's samples that go into one shard."""

    source: Source
    total: int  # of the source's samples, in all shards
    indices: Sequence[int]


class SourceResult(NamedTuple):
    """All the samples of a `SampleRange`, or none and the reason."""

    samples: list[EncodedSample]
    metas: dict[Role, RasterMeta]
    findings: Findings
    failure: str | None = None
    largest: int = 0  # the pixels in the largest picture that was read or made
    digest: str | None = None  # of its files; also given with the first sample only


_Made = tuple[EncodedSample | None, Findings | None, Sequence[int]]


def make_samples(worker: Worker, ranges: Sequence[SampleRange], spill: SpillBuffer) -> list[SourceResult]:
    """Makes a batch of sources' samples. A bad source gives a failure, and does not stop the others."""
    # All are opened first: a codec between any two would push this code out of the processor's cache.
    opened = deque(_open(worker, part) for part in ranges)
    if worker.job.batch_size > 1 and len(ranges) > 1:
        return _make_together(worker, opened, ranges, spill)
    return [_make(worker, opened.popleft(), part.indices, spill) for part in ranges]


def _open(worker: Worker, part: SampleRange) -> OpenSource | SourceResult:
    try:
        opened = worker.open(part.source, for_pixels=True)
        if len(opened.plan.samples) != part.total:
            raise InputError(f"{opened.name} changed during the run", "run again")
    except InputError as error:
        return SourceResult([], {}, Findings(), str(error))
    return opened


def _make(
    worker: Worker, opened: OpenSource | SourceResult, indices: Sequence[int], spill: SpillBuffer
) -> SourceResult:
    if isinstance(opened, SourceResult):
        return opened
    try:
        with worker.budget.claim(_bytes_needed(opened), worker.pool.check), ExitStack() as open_files:
            return SampleMaker(worker, opened, spill, open_files).make(indices)
    except InputError as error:
        return SourceResult([], {}, Findings(), str(error))


@contextmanager
def making(worker: Worker, part: SampleRange, spill: SpillBuffer) -> Iterator["SampleMaker"]:
    """Opens a source for any of its samples. Unlike `make_samples`, it raises an `InputError`."""
    if isinstance(opened := _open(worker, part), SourceResult):
        raise InputError(opened.failure or "")
    with worker.budget.claim(_bytes_needed(opened), worker.pool.check), ExitStack() as open_files:
        yield SampleMaker(worker, opened, spill, open_files)


def _make_together(
    worker: Worker,
    opened: Sequence[OpenSource | SourceResult],
    ranges: Sequence[SampleRange],
    spill: SpillBuffer,
) -> list[SourceResult]:
    """Makes sources that have few samples each, so that those share the calls of a user's function."""
    needed = sum(_bytes_needed(own) for own in opened if isinstance(own, OpenSource))
    with suppress(InputError), worker.budget.claim(needed, worker.pool.check), ExitStack() as open_files:
        makers = {
            n: SampleMaker(worker, own, spill, open_files)
            for n, own in enumerate(opened)
            if isinstance(own, OpenSource)
        }
        with called_together(own for n, maker in makers.items() for own in maker.wanted(ranges[n].indices)):
            return [
                own if isinstance(own, SourceResult) else makers[n].make(ranges[n].indices)
                for n, own in enumerate(opened)
            ]
    # One of them is bad. Made one by one, it fails alone.
    return [_make(worker, own, part.indices, spill) for own, part in zip(opened, ranges, strict=True)]


def _bytes_needed(opened: OpenSource) -> int:
    recipes = (layer.recipe for layer in opened.plan.typical.layers)
    streamed = (
        r.nbytes if r.nbytes <= STREAMED_BYTES else r.nbytes // r.shape[0] * BAND_ROWS for r in recipes
    )
    return opened.input_bytes + 3 * sum(streamed)


def _read_extras(opened: OpenSource) -> dict[str, bytes]:
    extras = {}
    for extension, ref in opened.source.extras.items():
        with NamedErrors(opened.job.show(ref)):
            extras[extension] = read_bytes(opened.job.roots[ref.root].folder, ref)
    return extras


def _dropped(sample: SamplePlan, record: Record, reason: str) -> EncodedSample:
    shapes = {p.role: {"shape": r.shape, "dtype": r.dtype.name} for p, r in sample.layers}
    return EncodedSample(record["key"], {}, record | {"dropped": reason, "shapes": shapes}, {})


class SampleMaker:
    """Makes samples of one source that is open."""

    def __init__(self, worker: Worker, opened: OpenSource, spill: SpillBuffer, open_files: ExitStack) -> None:
        renderer, extras = open_files.enter_context(opened.renderer()), _read_extras(opened)
        renderer.map = worker.pool.map
        self._worker, self._job, self._opened, self._renderer = worker, worker.job, opened, renderer
        self._encoder, self._extras = Encoder(opened, renderer, spill), extras
        self._judge, self._details = Judge(renderer), read_details(opened)
        self._metas = self._metas_after_steps()
        self._validity: dict[Role, ValidityMask] = {}
        for role, meta in self._metas.items():
            if meta.has_validity:
                self._validity[role] = plan_validity(opened, role, worker.planner, open_files, padding=0)
            elif self._is_blanked(role):  # padding keeps its own fill
                self._validity[role] = plan_validity(opened, role, worker.planner, open_files, padding=255)
        if self._job.counts_tiles:
            opened.progress = TileProgress(len(opened.source.tiles), worker.advance)
        text = extras.get(CLASS_MEMBER, b"").strip()
        self._tar_class = int(text) if text.isdigit() and len(text) < 19 else None  # what an int64 holds
        self._class_id = self._tar_class if opened.source.class_id is None else opened.source.class_id

    def make(self, indices: Sequence[int]) -> SourceResult:
        return self.result(indices, self.samples(indices))

    def result(self, indices: Sequence[int], made: Iterable[tuple[Any, ...]]) -> SourceResult:
        """Sums up what `samples` gave for these indices."""
        opened, samples, findings, seen = self._opened, [], Findings(), set[int]()
        for sample, own_findings, own_objects in made:
            samples += [sample] if sample else []
            if own_findings:
                findings.update(own_findings)
                seen.update(own_objects)
        if opened.progress:
            opened.progress.finish()
        if opened.objects and indices[0] == 0:  # once a source, however many shards it is in
            here = set(indices)
            others = [
                sample
                for index, sample in enumerate(opened.plan.samples)
                if index not in here and not destination_of(opened, sample)[1]
            ]
            findings.update(opened.objects.findings(seen, others))
        opened.check_unchanged(in_several_shards=len(indices) < len(opened.plan.samples))
        largest = max(opened.plan.largest, opened.input_pixels())
        if indices[0] > 0:
            return SourceResult(samples, self._metas, findings, largest=largest)
        findings.update(opened.findings())
        digest = self._worker.digests.of(opened.source)
        return SourceResult(samples, self._metas, findings, largest=largest, digest=digest)

    def _metas_after_steps(self) -> dict[Role, RasterMeta]:
        """What the receipt will say of each picture, for a later run to inherit."""
        metas, sample = {}, self._opened.plan.typical
        for position, layer in enumerate(sample.layers):
            picture, recipe = layer
            meta = self._opened.metas.get(picture.role, RasterMeta())
            if meta.geo and sample.magnification > 1:
                meta = meta._replace(geo=meta.geo.magnified(sample.magnification))
            if (size := meta.pixel_size) and sample.magnification > 1:
                meta = meta._replace(
                    pixel_size=(size[0] / sample.magnification, size[1] / sample.magnification)
                )
            if meta.is_mask != picture.is_mask or meta.nodata is not recipe.nodata:
                meta = meta._replace(is_mask=picture.is_mask, nodata=recipe.nodata)
            if (channels := channels_after(layer, meta)) != meta.channels:
                meta = meta._replace(channels=channels)
            if meta.has_validity and (
                sample.dropped or codecs_for(self._opened, sample)[position] not in ("tiff", None)
            ):
                meta = meta._replace(has_validity=False)
            metas[picture.role] = meta
        return metas

    def _is_blanked(self, role: Role) -> bool:
        """Whether the picture has an internal mask to apply to its pixels, should its codec not hold it."""
        meta = self._opened.metas.get(role)
        if not (meta and meta.has_validity):
            return False
        sample = self._opened.plan.typical
        picture = next(layer.picture for layer in sample.layers if layer.picture.role == role)
        return not (picture.is_predicted or sample.dropped)

    def wanted(self, indices: Sequence[int]) -> list[Wanted]:
        """The images of those samples that are worth a call of the user's function."""
        samples = self._opened.plan.samples
        return [(self._renderer, samples[n].layers[0].recipe) for n in indices if self._is_worth_a_call(n)]

    def _is_worth_a_call(self, index: int) -> bool:
        sample = self._opened.plan.samples[index]
        return not (destination_of(self._opened, sample)[1] or self._judge.fails_before_calls(sample))

    def samples(self, indices: Sequence[int]) -> Iterator[_Made]:
        pool = self._worker.pool
        if not self._job.batch_size:
            return pool.map(self._sample, indices)

        def make_batch(batch: Sequence[int]) -> list[_Made]:
            with called_together(self.wanted(batch)):
                return list(pool.map(self._sample, batch))

        size = batch_size_of(self._opened.plan.typical.layers[0].recipe)
        batches = list(in_groups(indices, pool.map(self._is_worth_a_call, indices), size))
        return chain.from_iterable(pool.map(make_batch, batches))

    def _sample(self, index: int) -> _Made:
        """Makes one sample. Returns it with its counts for the report, and the objects that it shows."""
        self._worker.advance(0 if self._opened.progress else 1)
        sample = self._opened.plan.samples[index]
        (split, _), reason = destination_of(self._opened, sample)
        if reason:
            return _dropped(sample, self._record(sample, split), reason), None, ()
        if failed := self._judge.failed_test(sample):
            if self._has_elder(index, failed):  # it is counted once, as it stood at the filter
                return None, None, ()
            return _dropped(failed.sample, self._record(failed.sample, split), failed.test.key), None, ()
        if self._is_chip_of_nodata(sample):
            return _dropped(sample, self._record(sample, split), "nodata"), None, ()
        return self._encoded(sample, index, self._record(sample, split))

    def _is_chip_of_nodata(self, sample: SamplePlan) -> bool:
        if not (self._opened.objects and self._opened.objects.are_chips):
            return False
        image = image_with_gaps(sample, self._opened.metas.get("image"))
        return image is not None and image.valid_share(self._renderer) == 0

    def _add_objects(
        self, record: Record, sample: SamplePlan, rendered: dict[Role, Array]
    ) -> tuple[Findings | None, Sequence[int]]:
        objects = self._opened.objects
        if not objects:
            return None, ()
        image = image_with_gaps(sample, self._opened.metas.get("image"))
        has_data = DataUnderObjects(image, self._renderer, rendered).has_data if image else None
        return objects.add_to(record, sample, self._job.shard_settings.label_writer, has_data)

    def _has_elder(self, index: int, failed: PendingTest) -> bool:
        """Whether an earlier sample answers for the same failed test. Those that share one are neighbours."""
        earlier = (self._opened.plan.samples[n] for n in reversed(range(index)))
        kin = takewhile(lambda sample: failed in sample.tests, earlier)
        return any(not destination_of(self._opened, sample)[1] for sample in kin)

    def _record(self, sample: SamplePlan, split: str | None) -> Record:
        record: Record = {"key": self._opened.key_prefix + sample.key, "source": self._opened.source.origin}
        if split:
            record["split"] = split
        if (class_id := self._class_id if sample.class_id is None else sample.class_id) is not None:
            record["class"] = class_id
        if sample.bucket:
            record["bucket"] = sample.bucket
        return record | self._details | self._opened.provenance_of(sample).to_record()

    def _encoded(
        self, sample: SamplePlan, index: int, record: Record
    ) -> tuple[EncodedSample, Findings | None, Sequence[int]]:
        opened, key, class_id = self._opened, record["key"], record.get("class")
        label_writer, provenance = self._job.shard_settings.label_writer, opened.provenance_of(sample)
        rendered: dict[Role, Array] = {}
        findings, seen = self._add_objects(record, sample, rendered)
        if opened.source.tiles and self._job.config.traces_map:
            findings = self._trace(sample, index, record)

        codecs = codecs_for(opened, sample)
        may_thin = not seen and self._job.may_thin(record.get("split"), key)
        if may_thin and self._is_empty(sample, provenance, codecs, rendered):
            return _dropped(sample, record, THINNED), None, ()
        pictures: dict[str, EncodedPicture] = {}
        counts = ValueCounts() if "mask" in self._job.roles else None
        for layer, codec in zip(sample.layers, codecs, strict=True):
            role = layer.picture.role
            place = self._place(layer, provenance) if codec == "tiff" else PicturePlace()
            mask = self._validity.get(role)
            validity = mask and (mask.renderer, mask.recipes[index])
            count = (
                partial(count_real_pixels, counts, provenance.placement)
                if counts and role == "mask"
                else None
            )
            pictures[role] = (
                self._encoder.encode(
                    layer, codec, self._metas[role], place, rendered.get(role), validity, count
                )
                if codec
                else self._encoder.copy(layer, count)
            )
        extras = self._extras
        if CLASS_MEMBER in extras and class_id not in (None, self._tar_class):  # the job has its own classes
            extras = extras | {CLASS_MEMBER: b"%d" % record["class"]}
        geo = self._geo(sample.layers[0], provenance) if label_writer else None
        mask_pixels = counts.by_value if counts else None
        file_key = opened.source.file_key and opened.source.file_key + key.removeprefix(opened.source.key)
        return EncodedSample(key, pictures, record, extras, geo, mask_pixels, file_key), findings, seen

    def _trace(self, sample: SamplePlan, index: int, record: Record) -> Findings:
        """Puts the polygons of a map into its record, and returns their counts."""
        mask = self._validity.get("image")
        valid = bands_in(mask.renderer, mask.recipes[index]) if mask else None
        bands = bands_in(self._renderer, sample.layers[0].recipe)
        traced = traced_map(self._job, self._opened.source.origin, bands, valid)
        record |= traced.to_record()
        findings = Findings()
        findings.count_all("objects", dict.fromkeys(("read", "written"), len(traced.objects)))
        return findings

    def _place(self, layer: Layer, provenance: Provenance) -> PicturePlace:
        size, scale = self._metas["image"].pixel_size, layer.picture.scale
        own = provenance.placement.pixel_size((size[0] / scale, size[1] / scale)) if size else None
        return PicturePlace(self._geo(layer, provenance), own)

    def _geo(self, layer: Layer, provenance: Provenance) -> Geo | None:
        scale = layer.picture.scale
        geo = self._metas[layer.picture.role].geo
        if not geo and (geo := self._metas["image"].geo):
            geo = geo.magnified(scale)  # a mask or a pair lies on its image's ground
        return geo and geo.placed(provenance.placement.magnified(scale))

    def _is_empty(
        self,
        sample: SamplePlan,
        provenance: Provenance,
        codecs: list[Codec | None],
        rendered: dict[Role, Array],
    ) -> bool:
        """Judges a sample that has no object: by its mask, or else by its labels, or else by its image.

        The pixels that this renders are left in `rendered`, so that they are not made twice.
        """
        position = next((n for n, layer in enumerate(sample.layers) if layer.picture.role == "mask"), 0)
        layer = sample.layers[position]
        if self._job.catalog and not position:
            return self._job.carries_objects
        if is_streamed(layer, codecs[position], self._job.config):
            return False
        pixels = rendered[layer.picture.role] = self._renderer.render(layer.recipe)
        real = real_part(pixels, provenance.placement)
        return (
            is_background(real, self._opened.mask_background)
            if position
            else is_blank(real, layer.recipe.nodata)
        )
