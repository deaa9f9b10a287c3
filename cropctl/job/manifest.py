"""Sums the receipts up into the manifest, and publishes it."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from cropctl.core.findings import Findings, WarningKind
from cropctl.core.progress import Progress
from cropctl.core.table import Table
from cropctl.core.types import Record
from cropctl.dataset import receipts
from cropctl.dataset.earlier import EarlierRun
from cropctl.dataset.formats.writer import WholeOutput
from cropctl.dataset.output import stage
from cropctl.dataset.ownership import Ownership
from cropctl.dataset.receipts import DATASET, FORMAT_VERSION, IDENTITY, MANIFEST
from cropctl.errors import OutputError
from cropctl.images.mask_values import ValueCounts
from cropctl.job.pending import PendingShards
from cropctl.sources.finding import FoundSources
from cropctl.sources.job import Job

MOST_PALETTES = 64  # in the manifest; receipts have them all
UNSPLIT = "all"  # stands for the split, where there is none
_OBJECT_COUNTS = ("read", "written", "cut", "repaired", "dropped", "in no sample")

CLASS_MISSING = WarningKind(
    "class_missing_from_split",
    "a class has no sample in a split, so it is not trained on or not scored",
    "add images of it there, or leave the class out; if --split drew the splits, another --seed may help",
)
NO_SAMPLE = WarningKind(
    "input_without_sample",
    "an input gives no sample, since `filter` drops every piece of it",
    "look at it with `cropctl preview`, and loosen the filter or remove the input",
)


class _Totals:
    """The sums over the heads of an output's receipts."""

    def __init__(self, job: Job, findings: Findings) -> None:
        self._job = job
        self.findings = findings
        self.shards: list[Record] = []  # as the manifest lists them
        self.bytes = 0
        self.buckets = Counter[str]()
        self.palettes: dict[str, None] = {}  # in the order in which they were met
        self.without_sample = Table[bool]()  # the inputs that some shard has dropped whole
        # By split:
        self.samples = Counter[str | None]()
        self.class_ids: dict[str | None, set[int]] = defaultdict(set)
        self.object_class_ids: dict[str | None, set[int]] = defaultdict(set)
        self.mask_pixels: dict[str, ValueCounts] = defaultdict(ValueCounts)

    def add(self, receipt: str, sha256: str, head: Record) -> None:
        split = head["split"]
        shard = {"receipt": receipt, "sha256": sha256, "split": split, "samples": head["samples"]}
        if "bucket" in head:
            shard["bucket"] = head["bucket"]
            self.buckets[head["bucket"]] += head["samples"]
        if not self._job.config.output.writer_class.has_loose_files:
            shard["files"] = list(head["files"])
        self.shards.append(shard)
        self.bytes += sum(file["bytes"] for file in head["files"].values())
        self.samples[split] += head["samples"]

        tally = Findings.from_tally(head["tally"])
        self.findings.update(tally)
        self.class_ids[split].update(map(int, tally.of("classes")))
        self.object_class_ids[split].update(map(int, tally.of("object_classes")))
        for key, source in head["sources"].items():
            if "failure" in source:
                self.findings.failures[key] = source["failure"]
        for origin in head.get("without_sample", ()):
            self.without_sample[origin] = True

        if head["samples"] and "mask" in self._job.roles:
            # The shards of earlier releases have no counts.
            self.mask_pixels[split or UNSPLIT].update(head.get("mask_pixels"))
        if len(self.palettes) < MOST_PALETTES:
            for looks in head["looks"]:
                for picture in looks.values():
                    if "palette" in picture:
                        self.palettes[picture["palette"]] = None


def summarise(found: FoundSources, pending: PendingShards, progress: Progress) -> tuple[Record, Record]:
    """Returns the manifest, and the notes that go beside it. Every shard that was planned must be there.

    The notes describe the inputs. They are kept apart, since an ignored file must not change the manifest.
    """
    job = found.job
    findings = Findings.sum([found.findings, pending.findings])
    totals = _Totals(job, findings)
    names = job.output.shard_receipts()
    job.output.check_still_ours()
    if unexpected := set(names) ^ set(map(receipts.receipt_name, pending.all_receipt_numbers())):
        raise _disturbed(job, min(unexpected))
    with progress.phase("finishing", "shards", len(names)) as advance:
        for name in names:
            head, _, sha256 = receipts.read_checked(job.output.folder, name)
            if head["job"] != job.stamp or not job.output.folder.has_all(head["files"]):
                raise _disturbed(job, name)
            totals.add(name, sha256, head)
            advance(1)

    warn_of_missing_classes(findings, job.classes or (), totals.class_ids)
    warn_of_missing_classes(findings, job.catalog.names if job.catalog else (), totals.object_class_ids)
    _warn_of_inputs_without_sample(found, names, totals.without_sample, findings)
    if label_writer := job.shard_settings.label_writer:
        findings.count_all("no_room", Counter(label_writer.no_room_in_catalog()))
        for choice in label_writer.choices(list(+totals.samples)):
            findings.choose(choice)
    manifest = _manifest_of(found, totals)
    return manifest, findings.remarks() | {"jpeg_bytes": _jpeg_bytes_stored_as_png(found, manifest)}


def _manifest_of(found: FoundSources, totals: _Totals) -> Record:
    job = found.job
    findings = totals.findings
    class_counts = findings.of("classes")
    objects = findings.of("objects")
    if job.catalog:
        objects = dict.fromkeys(_OBJECT_COUNTS, 0) | objects
        objects["dropped"] = sum(count for what, count in objects.items() if what.startswith("dropped:"))
    manifest: Record = {
        "format_version": FORMAT_VERSION,
        "pipeline": found.inputs.layout.typed.identity(),
        "format": job.config.output.format,
        "inputs": found.total,
        "samples": totals.samples.total(),
        "bytes": totals.bytes,
        "splits": {split: totals.samples[split] for split in sorted(filter(None, +totals.samples))},
        "classes": job.classes,
        "class_counts": [class_counts.get(str(number), 0) for number in range(len(job.classes or ()))],
        "palettes": [list(bytes.fromhex(palette)) for palette in list(totals.palettes)[:MOST_PALETTES]],
    }
    if totals.mask_pixels:
        manifest["mask_pixels"] = _if_complete(totals.mask_pixels)
    if totals.buckets:
        manifest["buckets"] = dict(sorted((+totals.buckets).items()))
    return manifest | {
        "catalog": job.catalog.to_record() if job.catalog and job.carries_objects else None,
        "dropped": findings.of("dropped"),
        "objects": objects,
        "no_room": findings.of("no_room"),
        "failed": found.failed(findings.failures),
        "shards": totals.shards,
    }


def _if_complete(by_split: Mapping[str, ValueCounts]) -> Record:
    """Returns the counts of every split, or none: weights from a part of the masks would be wrong."""
    records = {split: by_split[split].to_record() for split in sorted(by_split)}
    return {} if None in records.values() else records


def _disturbed(job: Job, receipt: str) -> OutputError:
    return OutputError(
        f"the shard of {job.output.folder.describe(receipt)} is not as this run planned it, so something "
        "else has deleted or written files there meanwhile",
        "run again",
    )


def warn_of_missing_classes(
    findings: Findings, names: Sequence[str], ids_by_split: Mapping[str | None, set[int]]
) -> None:
    """Warns of each class that some split has and another lacks."""
    all_ids = set().union(*ids_by_split.values())
    for split, ids in ids_by_split.items():
        if not ids:
            continue  # a split with no labels at all is a test set
        for missing in all_ids - ids:
            name = names[missing] if missing < len(names) else missing
            findings.warn(CLASS_MISSING, f"{split}/{name}")


def _warn_of_inputs_without_sample(
    found: FoundSources, receipt_names: Iterable[str], suspects: Table[bool], findings: Findings
) -> None:
    """`suspects` are the inputs that gave nothing in some shard. They may have samples in another."""
    if not suspects:
        return
    for name in receipt_names:
        head, _, _ = receipts.read_checked(found.job.output.folder, name)
        origins = {found.sources[key].origin for key in head["sources"]}
        for origin in origins.difference(head.get("without_sample", ())):
            if suspects.get(origin):
                suspects[origin] = False
    for origin, has_no_sample in suspects.items():
        if has_no_sample:
            findings.warn(NO_SAMPLE, found.job.roots["images"].show(origin))


def _jpeg_bytes_stored_as_png(found: FoundSources, manifest: Record) -> int | None:
    """Returns the size of the inputs, if they are mostly JPEG and grew to over twice that as PNG."""
    output = found.job.config.output
    if output.encode != "auto" or output.writer_class.stacks_arrays:
        return None
    input_bytes = 0
    jpeg_bytes = 0
    for listing in found.inputs.listings.values():
        for name, size, _, _ in listing.rows():
            input_bytes += size
            if name.lower().endswith((".jpg", ".jpeg")):
                jpeg_bytes += size
    if not manifest["bytes"] > 2 * input_bytes > 0 or jpeg_bytes < input_bytes / 2:
        return None
    _, lines = receipts.read_receipt(found.job.output.folder, manifest["shards"][0]["receipt"])
    has_8_bits = any(line["slots"]["image"]["dtype"] == "uint8" for line in lines if "slots" in line)
    return input_bytes if has_8_bits else None


def write_manifest(
    job: Job, manifest: Record, notes: Record, earlier: EarlierRun | None, ownership: Ownership
) -> None:
    """Publishes the files that describe the whole output, and the manifest last.

    If the `earlier` manifest says the same, it is left untouched, so that Make sees no change.
    """
    output = job.output
    unchanged = says_the_same(earlier, manifest)
    if not unchanged:
        output.begin(notes, [], ownership)
        _write_dataset_files(job, manifest)
    if output.folder.stat(DATASET):
        manifest["dataset"] = {"receipt": DATASET, "sha256": receipts.read_checked(output.folder, DATASET)[2]}
    output.write_document(IDENTITY, notes)
    if not unchanged:
        output.write_document(MANIFEST, manifest)


def says_the_same(earlier: EarlierRun | None, manifest: Record) -> bool:
    """True if the earlier run's manifest is still true. Its paths may differ, if the output was moved."""
    if not (earlier and earlier.manifest):
        return False
    for key, value in json.loads(json.dumps(manifest)).items():
        if key != "pipeline" and earlier.manifest.get(key) != value:
            return False
    return earlier.is_complete


def _write_dataset_files(job: Job, manifest: Record) -> None:
    """Writes files such as `annotations.json`. If there are any, they get a receipt of their own.

    The format's `dataset_files` gives them. `FilesWriter` gets the label files from the job's `LabelWriter`.
    """

    def lines_in(receipt: str) -> list[Record]:
        _, lines = receipts.read_receipt(job.output.folder, receipt)
        return [line for line in lines if "slots" in line]

    def samples(split: str | None) -> Iterator[Record]:
        names = [shard["receipt"] for shard in manifest["shards"] if shard["split"] == split]
        return chain.from_iterable(map(lines_in, names))

    splits = list(manifest["splits"]) or [None]
    with job.output.scratch() as scratch:
        whole_output = WholeOutput(splits, samples, job.shard_settings)
        contents = job.config.output.writer_class.dataset_files(whole_output)
        files = {}
        for number, (name, chunks) in enumerate(contents):
            files[name] = stage(scratch / str(number), chunks)
        if files:
            job.output.commit(DATASET, {}, [], files, scratch)
