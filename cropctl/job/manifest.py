"""Sums the receipts up into the manifest, and publishes it."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from cropctl.core.findings import Findings, Section, WarningKind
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
    "add images of it there, or leave the class out; a split by shares can also take another `seed`",
)
NO_SAMPLE = WarningKind(
    "input_without_sample",
    "an input gives no sample, since `filter` drops every piece of it",
    "look at it with `cropctl preview`, and loosen the filter or remove the input",
)


def summarise(found: FoundSources, pending: PendingShards, progress: Progress) -> tuple[Record, Record]:
    """Returns the manifest, and the notes that go beside it. Every shard that was planned must be there.

    The notes describe the inputs. They are kept apart, since an ignored file must not change the manifest.
    """
    job, failures, findings = found.job, dict(pending.findings.failures), found.findings.copy()
    findings.update(pending.findings)
    shards, size, splits, palettes = [], 0, Counter[str | None](), dict[str, None]()
    names, lists_files = job.output.shard_receipts(), not job.config.output.writer.has_loose_files
    class_ids: dict[Section, dict[str | None, set[int]]] = {"classes": {}, "object_classes": {}}  # by split
    mask_pixels: dict[str, ValueCounts] = defaultdict(ValueCounts)  # by split
    buckets = Counter[str]()
    without_sample = Table[bool]()  # the inputs that some shard has dropped whole
    job.output.check_still_ours()
    if unexpected := set(names) ^ set(map(receipts.receipt_name, pending.all_receipt_numbers())):
        raise _disturbed(job, min(unexpected))
    with progress.phase("finishing", "shards", len(names)) as advance:
        for name in names:
            head, _, sha256 = receipts.read_checked(job.output.folder, name)
            if head["job"] != job.stamp or not job.output.folder.has_all(head["files"]):
                raise _disturbed(job, name)
            shard = {"receipt": name, "sha256": sha256, "split": head["split"], "samples": head["samples"]}
            if "bucket" in head:
                shard["bucket"] = head["bucket"]
                buckets[head["bucket"]] += head["samples"]
            shards.append(shard | {"files": list(head["files"])} if lists_files else shard)
            size += sum(file["bytes"] for file in head["files"].values())
            splits[head["split"]] += head["samples"]
            findings.update(own := Findings.from_tally(head["tally"]))
            for group, by_split in class_ids.items():
                by_split.setdefault(head["split"], set()).update(map(int, own.of(group)))
            if head["samples"] and "mask" in job.roles:  # the shards of earlier releases have no counts
                mask_pixels[head["split"] or UNSPLIT].update(head.get("mask_pixels"))
            failures |= {key: s["failure"] for key, s in head["sources"].items() if "failure" in s}
            for origin in head.get("without_sample", ()):
                without_sample[origin] = True
            if len(palettes) < MOST_PALETTES:
                metas = (meta for by_role in head["looks"] for meta in by_role.values())
                palettes |= {meta["palette"]: None for meta in metas if "palette" in meta}
            advance(1)

    warn_of_missing_classes(findings, job.classes or (), class_ids["classes"])
    warn_of_missing_classes(findings, job.catalog.names if job.catalog else (), class_ids["object_classes"])
    warn_of_inputs_without_sample(found, names, without_sample, findings)
    if label_writer := job.shard_settings.label_writer:
        findings.count_all("no_room", Counter(label_writer.no_room_in_catalog()))
        for choice in label_writer.choices(list(+splits)):
            findings.choose(choice)
    class_counts = findings.of("classes")
    objects = findings.of("objects")
    if job.catalog:
        objects = dict.fromkeys(_OBJECT_COUNTS, 0) | objects
        objects["dropped"] = sum(n for what, n in objects.items() if what.startswith("dropped:"))
    manifest = {
        "format_version": FORMAT_VERSION,
        "pipeline": job.config.identity(),
        "format": job.config.output.format,
        "inputs": found.total,
        "samples": splits.total(),
        "bytes": size,
        "splits": {split: splits[split] for split in sorted(filter(None, +splits))},
        "classes": job.classes,
        "class_counts": [class_counts.get(str(number), 0) for number in range(len(job.classes or ()))],
        "palettes": [list(bytes.fromhex(palette)) for palette in list(palettes)[:MOST_PALETTES]],
        **({"mask_pixels": _if_complete(mask_pixels)} if mask_pixels else {}),
        **({"buckets": dict(sorted((+buckets).items()))} if buckets else {}),
        "catalog": job.catalog.to_record() if job.catalog and job.carries_objects else None,
        "dropped": findings.of("dropped"),
        "objects": objects,
        "no_room": findings.of("no_room"),
        "failed": found.failed(failures),
        "shards": shards,
    }
    notes = findings.remarks()
    return manifest, notes | {"jpeg_bytes": _jpeg_bytes_stored_as_png(found, manifest)}


def _if_complete(by_split: Mapping[str, ValueCounts]) -> Record:
    """The counts of every split, or none: weights from a part of the masks would be wrong."""
    records = {split: by_split[split].to_record() for split in sorted(by_split)}
    return {} if None in records.values() else records


def _disturbed(job: Job, receipt: str) -> OutputError:
    return OutputError(
        f"the shard of {job.output.folder.describe(receipt)} is not as this run planned it, so something "
        "else has deleted or written files there meanwhile",
        "run again",
    )


def _jpeg_bytes_stored_as_png(found: FoundSources, manifest: Record) -> int | None:
    """The size of the inputs, if they are mostly JPEG and grew to over twice that as PNG."""
    output = found.job.config.output
    if output.encode != "auto" or output.writer.stacks_arrays:
        return None
    total = jpeg = 0
    for listing in found.inputs.listings.values():
        for name, size, _, _ in listing.rows():
            total, jpeg = total + size, jpeg + size * name.lower().endswith((".jpg", ".jpeg"))
    if not manifest["bytes"] > 2 * total > 0 or jpeg < total / 2:
        return None
    _, lines = receipts.read_receipt(found.job.output.folder, manifest["shards"][0]["receipt"])
    return (
        total
        if any(line["slots"]["image"]["dtype"] == "uint8" for line in lines if "slots" in line)
        else None
    )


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
    """Whether the earlier run's manifest is still true. Its paths may differ, if the output was moved."""
    if not (earlier and earlier.manifest):
        return False
    new = json.loads(json.dumps(manifest))
    return (
        all(earlier.manifest.get(key) == new[key] for key in new.keys() - {"pipeline"})
        and earlier.is_complete
    )


def _write_dataset_files(job: Job, manifest: Record) -> None:
    """Writes files such as `annotations.json`. If there are any, they get a receipt of their own."""

    def samples(split: str | None) -> Iterator[Record]:
        for shard in manifest["shards"]:
            if shard["split"] == split:
                _, lines = receipts.read_receipt(job.output.folder, shard["receipt"])
                yield from (line for line in lines if "slots" in line)

    splits = list(manifest["splits"]) or [None]
    with job.output.scratch() as scratch:
        contents = job.config.output.writer.dataset_files(WholeOutput(splits, samples, job.shard_settings))
        files = {name: stage(scratch / str(n), chunks) for n, (name, chunks) in enumerate(contents)}
        if files:
            job.output.commit(DATASET, {}, [], files, scratch)


def warn_of_missing_classes(
    findings: Findings, names: Sequence[str], ids_by_split: Mapping[str | None, set[int]]
) -> None:
    """Warns of each class that some split has and another lacks."""
    everywhere = set().union(*ids_by_split.values())
    for split, ids in ids_by_split.items():
        for missing in everywhere - ids if ids else ():  # a split with no labels at all is a test set
            findings.warn(CLASS_MISSING, f"{split}/{names[missing] if missing < len(names) else missing}")


def warn_of_inputs_without_sample(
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
