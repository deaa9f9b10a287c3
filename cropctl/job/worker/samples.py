"""Makes the samples of one source: renders each, shows it to the job's features, and has it encoded."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import chain
from typing import NamedTuple

from cropctl.core.findings import Findings
from cropctl.core.table import quickly_pickled
from cropctl.core.types import Record, Role, is_volume
from cropctl.dataset.formats.writer import EncodedPicture, EncodedSample
from cropctl.errors import InputError
from cropctl.geometry.provenance import Provenance
from cropctl.images.bands import ChannelMeta
from cropctl.images.geo import Geo
from cropctl.images.info import PictureInfo
from cropctl.images.names import BAND_ROWS, Codec
from cropctl.images.stacks import Stack
from cropctl.job.worker.bins import destination_of
from cropctl.job.worker.colors import channels_after
from cropctl.job.worker.encoding import STREAMED_BYTES, Encoder, PictureToEncode, SpillBuffer, codecs_for
from cropctl.job.worker.features.base import Draft
from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.pictures import Loader
from cropctl.job.worker.stack_files import magnified, placed
from cropctl.job.worker.validity import ValidityMask, plan_validity
from cropctl.job.worker.worker import Worker
from cropctl.plan.calls import Wanted, batch_size_of, called_together, in_groups
from cropctl.plan.layers import Layer
from cropctl.plan.pixel_tests import Judge
from cropctl.plan.render import KEPT_BYTES
from cropctl.plan.samples import PendingTest, SamplePlan
from cropctl.sources.picture_files import NamedErrors, read_bytes
from cropctl.sources.source import CLASS_MEMBER, Source
from cropctl.sources.stamps import Digests

_PLAIN_CHANNELS = ChannelMeta()
_MOST_CLASS_DIGITS = 18  # what an int64 holds


@quickly_pickled
class SampleRange(NamedTuple):
    """Those of a source's samples that go into one shard."""

    source: Source
    total: int  # of the source's samples, in all shards
    indices: Sequence[int]


class MadeSample(NamedTuple):
    """One sample, with what the report needs of it."""

    sample: EncodedSample | None  # None if another sample is counted in its place
    findings: Findings | None = None
    objects_shown: Sequence[int] = ()


class SourceResult(NamedTuple):
    """All the samples of a `SampleRange`, or none and the reason."""

    samples: Sequence[EncodedSample] = ()
    infos: Mapping[Role, PictureInfo] = {}  # of the samples' pictures, after the steps
    findings: Findings | None = None
    largest: int = 0  # the pixels in the largest picture that was read or made
    digest: str | None = None  # of the source's files; given only with its first sample
    failure: str | None = None


class MadeSource(NamedTuple):
    """Some of a source's samples, which are yet to be summed up. It holds no pixels."""

    opened: OpenSource
    infos: Mapping[Role, PictureInfo]
    indices: Sequence[int]
    made: Sequence[MadeSample]

    def result(self, digests: Digests) -> SourceResult:
        """Raises an `InputError` if one of the source's files has changed meanwhile."""
        opened = self.opened
        samples = []
        all_findings = []
        objects_shown: set[int] = set()
        for sample, findings, shown in self.made:
            if sample:
                samples.append(sample)
            all_findings.append(findings)
            objects_shown.update(shown)
        for feature in opened.features:
            feature.after_samples()
        opened.check_unchanged(in_several_shards=len(self.indices) < len(opened.plan.samples))

        digest = None
        if self.indices[0] == 0:  # what is of the whole source counts once, however many shards that is in
            if opened.objects:
                all_findings.append(opened.objects.counts(objects_shown, self._samples_elsewhere()))
            all_findings.append(opened.findings())
            digest = digests.of(opened.source, opened.bytes_in_memory())
        largest = max(opened.plan.largest, opened.input_pixels())
        findings = Findings.sum(filter(None, all_findings)) if any(all_findings) else None
        return SourceResult(samples, self.infos, findings, largest, digest)

    def _samples_elsewhere(self) -> list[SamplePlan]:
        """Returns the source's samples that other shards will have."""
        here = set(self.indices)
        samples = []
        for index, sample in enumerate(self.opened.plan.samples):
            if index not in here and not destination_of(self.opened, sample).dropped:
                samples.append(sample)
        return samples


def make_samples(worker: Worker, ranges: Sequence[SampleRange], spill: SpillBuffer) -> list[SourceResult]:
    """Makes a batch of sources' samples. A bad source gives a failure, and does not stop the others."""
    # The batch goes through each phase together. A codec between any two sources would push this code out of
    # the processor's cache, which makes it several times as slow.
    all_opened: list[OpenSource | InputError] = []
    for part in ranges:
        try:
            all_opened.append(open_for_samples(worker, part.source, part.total))
        except InputError as error:
            all_opened.append(error)

    all_made = []
    if worker.job.batch_size > 1 and len(ranges) > 1:
        with suppress(InputError):  # one of them is bad, and made one by one, it fails alone
            all_made = _make_together(worker, all_opened, ranges, spill)
    if not all_made:
        for opened, part in zip(all_opened, ranges, strict=True):
            all_made.append(_make(worker, opened, part.indices, spill))

    results = []
    for made in all_made:
        if isinstance(made, str):
            results.append(SourceResult(failure=made))
            continue
        try:
            results.append(made.result(worker.digests))
        except InputError as error:
            results.append(SourceResult(failure=str(error)))
    return results


def open_for_samples(worker: Worker, source: Source, total: int) -> OpenSource:
    """Opens a source whose samples were counted as `total`."""
    opened = worker.open(source, for_pixels=True)
    if len(opened.plan.samples) != total:
        raise InputError(f"{opened.name} changed during the run", "run again")
    return opened


def _make(
    worker: Worker, opened: OpenSource | InputError, indices: Sequence[int], spill: SpillBuffer
) -> MadeSource | str:
    """Returns a source's samples, or why it has failed. The error itself would keep its pixels in memory."""
    if isinstance(opened, InputError):
        return str(opened)
    loader = Loader(opened.plan)
    claimed = worker.budget.acquire(bytes_needed(opened, loader), worker.pool.check)
    try:
        maker = SampleMaker(worker, opened, loader, spill)
        return MadeSource(opened, maker.infos, indices, list(maker.samples(indices)))
    except InputError as error:
        return str(error)
    finally:
        loader.close()
        worker.budget.release(claimed)


def _make_together(
    worker: Worker,
    all_opened: Sequence[OpenSource | InputError],
    ranges: Sequence[SampleRange],
    spill: SpillBuffer,
) -> list[MadeSource | str]:
    """Makes sources that have few samples each, so that those share the calls of a user's function."""
    sound = {number: opened for number, opened in enumerate(all_opened) if isinstance(opened, OpenSource)}
    needed = sum(bytes_needed(opened, Loader(opened.plan)) for opened in sound.values())
    with worker.budget.claim(needed, worker.pool.check), ExitStack() as loaders:
        makers = {}
        wanted = []
        for number, opened in sound.items():
            makers[number] = SampleMaker(worker, opened, loaders.enter_context(Loader(opened.plan)), spill)
            wanted += makers[number].images_to_call(ranges[number].indices)
        all_made: list[MadeSource | str] = []
        with called_together(wanted):
            for number, part in enumerate(ranges):
                if maker := makers.get(number):
                    made = list(maker.samples(part.indices))
                    all_made.append(MadeSource(sound[number], maker.infos, part.indices, made))
                else:
                    all_made.append(str(all_opened[number]))
        return all_made


def bytes_needed(opened: OpenSource, loader: Loader) -> int:
    """Estimates the memory that it takes to load a source, and to render and encode one sample."""
    total = opened.bytes_needed(loader)
    for layer in opened.plan.typical.layers:
        held = layer.recipe.nbytes
        if held > STREAMED_BYTES:
            held = held // layer.recipe.shape[0] * BAND_ROWS
            if is_volume(layer.recipe.shape):
                held = KEPT_BYTES  # a slab, and the patches in it
        total += 3 * held
    return total


class SampleMaker:
    """Loads the pictures of one open source, and makes its samples. Threads may make several at once."""

    def __init__(self, worker: Worker, opened: OpenSource, loader: Loader, spill: SpillBuffer) -> None:
        source = opened.source
        self._worker = worker
        self._job = worker.job
        self._opened = opened
        self._renderer = opened.load_pictures(loader)
        self._renderer.map = worker.pool.map
        self._encoder = Encoder(opened, self._renderer, spill)
        self._judge = Judge(self._renderer) if self._job.has_pixel_tests else None
        self._extras = self._read_extras() if source.extras else {}
        self._class_id = source.class_id
        if self._class_id is None and self._extras:
            self._class_id = self._class_in_tar()
        self._shared_fields = opened.shared_fields()

        self.infos: dict[Role, PictureInfo] = {}  # of the samples' pictures, after the steps
        self._validity: dict[Role, ValidityMask] = {}
        typical = opened.plan.typical
        for layer in typical.layers:
            role = layer.info.role
            self.infos[role] = _info_after_steps(opened.infos[role], layer, typical.magnification)
            if stack := self.infos[role].stack:
                self.infos[role] = self.infos[role]._replace(stack=self._stack_after_steps(stack, layer))
            if self.infos[role].has_validity:
                self._plan_validity(layer, loader)

    def _stack_after_steps(self, stack: Stack, layer: Layer) -> Stack:
        """Returns what the receipt will say of a source's stack, at the resolution that it now has."""
        typical = self._opened.plan.typical
        factor = typical.magnification
        if layer.info.role == "pair" and self._job.makes_pairs:  # it has its image's stack
            factor *= layer.info.scale
        if factor > 1:
            stack = magnified(stack, factor, axes=len(typical.provenance.placement))
        if stack.codec == "npy":
            stack = stack._replace(is_plain_array=not self._opened.stack_to_write(layer))
        return stack

    def _read_extras(self) -> dict[str, bytes]:
        extras = {}
        for extension, ref in self._opened.source.extras.items():
            with NamedErrors(self._job.show(ref)):
                extras[extension] = read_bytes(self._job.roots[ref.root].folder, ref)
        return extras

    def _class_in_tar(self) -> int | None:
        text = self._extras.get(CLASS_MEMBER, b"").strip()
        return int(text) if text.isdigit() and len(text) <= _MOST_CLASS_DIGITS else None

    def _plan_validity(self, layer: Layer, loader: Loader) -> None:
        """Plans a picture's internal mask: to be written, or if its codec has no room, to blank pixels."""
        role = layer.info.role
        typical = self._opened.plan.typical
        roles = [layer.info.role for layer in typical.layers]
        if not typical.dropped and codecs_for(self._opened, typical)[roles.index(role)] in ("tiff", None):
            self._validity[role] = plan_validity(self._opened, role, loader, padding=0)
            return
        self.infos[role] = self.infos[role]._replace(has_validity=False)
        if not (typical.dropped or layer.changes.is_predicted):
            self._validity[role] = plan_validity(self._opened, role, loader, padding=255)  # it keeps its fill

    def samples(self, indices: Sequence[int]) -> Iterator[MadeSample]:
        """Makes these samples, and yields them in order."""
        for feature in self._opened.features:
            feature.before_samples(indices)
        pool = self._worker.pool
        if not self._job.batch_size:
            return pool.map(self._make_sample, indices)

        def make_batch(batch: Sequence[int]) -> list[MadeSample]:
            with called_together(self.images_to_call(batch)):
                return list(pool.map(self._make_sample, batch))

        size = batch_size_of(self._opened.plan.typical.layers[0].recipe)
        batches = list(in_groups(indices, pool.map(self._is_worth_a_call, indices), size))
        return chain.from_iterable(pool.map(make_batch, batches))

    def images_to_call(self, indices: Sequence[int]) -> list[Wanted]:
        """Returns the images of those samples that are worth a call of the user's function."""
        samples = self._opened.plan.samples
        return [(self._renderer, samples[n].layers[0].recipe) for n in indices if self._is_worth_a_call(n)]

    def _is_worth_a_call(self, index: int) -> bool:
        sample = self._opened.plan.samples[index]
        if destination_of(self._opened, sample).dropped:
            return False
        return not (self._judge and self._judge.fails_before_calls(sample))

    def _make_sample(self, index: int) -> MadeSample:
        opened = self._opened
        sample = opened.plan.samples[index]
        if not self._job.counts_tiles:
            self._worker.advance(1)
        split = opened.source.split
        dropped = sample.dropped
        if self._job.sorts_samples or opened.source.ground:
            (split, _), dropped = destination_of(opened, sample)
        if dropped:
            return _dropped(sample, self._record(sample, split), dropped)
        if self._judge and (failed := self._judge.failed_test(sample)):
            if self._failure_already_counted(index, failed):
                return MadeSample(None)
            # It is counted once, as it stood at the filter.
            return _dropped(failed.sample, self._record(failed.sample, split), failed.test.key)

        record = self._record(sample, split)
        draft = Draft(index, sample, record, codecs_for(opened, sample), self._renderer, self._validity)
        for feature in opened.features:
            feature.on_sample(draft)
            if draft.dropped:
                return _dropped(sample, draft.record, draft.dropped)
        return MadeSample(self._encoded(draft), draft.findings, draft.objects_shown)

    def _failure_already_counted(self, index: int, failed: PendingTest) -> bool:
        """True if an earlier sample answers for the same failed test. Those that share one are neighbours."""
        for earlier in reversed(range(index)):
            sample = self._opened.plan.samples[earlier]
            if failed not in sample.tests:
                return False
            if not destination_of(self._opened, sample).dropped:
                return True
        return False

    def _record(self, sample: SamplePlan, split: str | None) -> Record:
        """Returns the start of a sample's line in its receipt."""
        opened = self._opened
        record: Record = {"key": opened.key_prefix + sample.key, "source": opened.source.origin}
        if split:
            record["split"] = split
        class_id = self._class_id if sample.class_id is None else sample.class_id
        if class_id is not None:
            record["class"] = class_id
        if sample.bucket:
            record["bucket"] = sample.bucket
        return record | self._shared_fields | opened.provenance_of(sample).to_record()

    def _encoded(self, draft: Draft) -> EncodedSample:
        source = self._opened.source
        pictures: dict[str, EncodedPicture] = {}
        for layer, codec in zip(draft.sample.layers, draft.codecs, strict=True):
            role = layer.info.role
            picture = PictureToEncode(
                layer, self.infos[role], draft.rendered.get(role), draft.watchers.get(role)
            )
            if mask := self._validity.get(role):
                picture = picture._replace(validity=(mask.renderer, mask.recipes[draft.index]))
            if codec == "tiff":
                picture = self._with_place(picture, self._opened.provenance_of(draft.sample))
            if picture.info.stack and codec:
                picture = self._with_stack(picture, codec, self._opened.provenance_of(draft.sample))
            pictures[role] = self._encoder.encode(picture, codec)

        key = draft.record["key"]
        extras = self._extras
        if CLASS_MEMBER in extras and draft.record.get("class") not in (None, self._class_in_tar()):
            extras = extras | {CLASS_MEMBER: b"%d" % draft.record["class"]}  # the job has its own classes
        geo = None
        if self._job.shard_settings.label_writer:
            geo = self._geo(draft.sample.layers[0], self._opened.provenance_of(draft.sample))
        mask_pixels = draft.mask_counts.by_value if draft.mask_counts else None
        file_key = source.file_key + key.removeprefix(source.key) if source.file_key else ""
        return EncodedSample(key, pictures, draft.record, extras, geo, mask_pixels, file_key)

    def _with_place(self, picture: PictureToEncode, provenance: Provenance) -> PictureToEncode:
        """Adds where the picture lies and how large its pixels are, for a TIFF to record."""
        pixel_size = self.infos["image"].pixel_size
        if pixel_size:
            scale = picture.layer.info.scale
            pixel_size = provenance.placement.pixel_size((pixel_size[0] / scale, pixel_size[1] / scale))
        return picture._replace(geo=self._geo(picture.layer, provenance), pixel_size=pixel_size)

    def _with_stack(self, picture: PictureToEncode, codec: Codec, provenance: Provenance) -> PictureToEncode:
        """Adds the axes, the spacing and the affine of a picture that is written as a stack or a volume."""
        stack = self._opened.stack_to_write(picture.layer)
        if not stack or codec not in (stack.codec, "tiff"):
            return picture
        source_stack = picture.info.stack
        assert source_stack
        stack = stack._replace(spacing=source_stack.spacing, nifti=source_stack.nifti)
        if codec != stack.codec:
            stack = stack._replace(kind="", nifti=None)
        placement = provenance.placement.magnified(picture.layer.info.scale)
        return picture._replace(stack=placed(stack, placement))

    def _geo(self, layer: Layer, provenance: Provenance) -> Geo | None:
        scale = layer.info.scale
        geo = self.infos[layer.info.role].geo
        image_geo = self.infos["image"].geo
        if image_geo and not geo:  # a mask or a pair lies on its image's ground
            geo = image_geo.magnified(scale)
        return geo.placed(provenance.placement.magnified(scale)) if geo else None


def _info_after_steps(info: PictureInfo, layer: Layer, magnification: int) -> PictureInfo:
    """Returns what the receipt will say of a picture, for a later run to inherit."""
    picture, recipe, _ = layer
    if magnification > 1 and info.geo:
        info = info._replace(geo=info.geo.magnified(magnification))
    if magnification > 1 and info.pixel_size:
        height, width = info.pixel_size
        info = info._replace(pixel_size=(height / magnification, width / magnification))
    if info.is_mask != picture.is_mask or info.nodata is not recipe.nodata:
        info = info._replace(is_mask=picture.is_mask, nodata=recipe.nodata)
    if info.fill != picture.fill and picture.role != "mask":  # a volume's lowest value follows the steps
        info = info._replace(fill=picture.fill)
    if info.channels != _PLAIN_CHANNELS or recipe.alpha_channel is not None:
        info = info._replace(channels=channels_after(layer, info.channels))
    return info


def _dropped(sample: SamplePlan, record: Record, reason: str) -> MadeSample:
    shapes = {}
    for picture, recipe, _ in sample.layers:
        shapes[picture.role] = {"shape": recipe.shape, "dtype": recipe.dtype.name}
    return MadeSample(EncodedSample(record["key"], {}, record | {"dropped": reason, "shapes": shapes}, {}))
