"""Sums the receipts up into the manifest, and writes the files that speak for all shards."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from cropctl.core.progress import Progress
from cropctl.core.types import Record
from cropctl.dataset import receipts
from cropctl.dataset.formats import writer_for
from cropctl.dataset.output import stage
from cropctl.dataset.receipts import DATASET, FORMAT_VERSION, SHARD_RECEIPT
from cropctl.job.counting import Agenda
from cropctl.sources.finding import Inventory
from cropctl.sources.job import Job

MOST_PALETTES = 64  # in the manifest; receipts have them all


def summarise(inventory: Inventory, agenda: Agenda, progress: Progress) -> tuple[Record, dict[str, int]]:
    """The manifest, and what was ignored. That is not the output's business, and must not change it."""
    job, failures, tally = inventory.job, dict(agenda.failures), Counter(agenda.tally)
    shards, size, palettes = [], 0, dict[str, None]()
    names = [name for name in job.output.receipt_names() if SHARD_RECEIPT.fullmatch(name)]
    with progress.phase("finishing", "shards", len(names)) as advance:
        for name in names:
            head, _, sha256 = receipts.read_sound(job.output.folder, name)
            shard = {"receipt": name, "sha256": sha256, "split": head["split"], "samples": head["samples"]}
            shards.append(
                shard if job.config.output.format == "files" else shard | {"files": list(head["files"])}
            )
            size += sum(file["bytes"] for file in head["files"].values())
            tally.update(head["tally"])
            tally[f"splits/{head['split'] or ''}"] += head["samples"]
            failures |= {
                key: source["failure"] for key, source in head["sources"].items() if "failure" in source
            }
            if len(palettes) < MOST_PALETTES:
                palettes |= {
                    meta["palette"]: None
                    for own in head["looks"]
                    for meta in own.values()
                    if "palette" in meta
                }
            advance(1)

    if label_writer := job.shard_settings().label_writer:
        tally.update(f"no_room/{what}" for what in label_writer.no_room_in_catalog())
    groups: dict[str, dict[str, int]] = defaultdict(dict)
    for counted, count in sorted((+tally).items()):
        group, _, what = counted.partition("/")
        groups[group][what] = count
    if job.catalog:
        groups["objects"] = dict.fromkeys(_OBJECT_COUNTS, 0) | groups["objects"]
        groups["objects"]["dropped"] = sum(
            n for what, n in groups["objects"].items() if what.startswith("dropped:")
        )
    manifest = {
        "format_version": FORMAT_VERSION,
        "pipeline": job.config.identity(),
        "format": job.config.output.format,
        "inputs": inventory.count,
        "samples": sum(groups["splits"].values()),
        "bytes": size,
        "splits": {split: count for split, count in groups["splits"].items() if split},
        "classes": job.classes,
        "class_counts": [groups["classes"].get(str(number), 0) for number in range(len(job.classes or ()))],
        "palettes": [list(bytes.fromhex(palette)) for palette in list(palettes)[:MOST_PALETTES]],
        "catalog": job.catalog.to_record() if job.catalog and job.carries_objects else None,
        **{group: groups[group] for group in ("dropped", "objects", "no_room")},
        "failed": [
            {"source": inventory.sources[key].origin, "error": failures[key]} for key in sorted(failures)
        ],
        "shards": shards,
    }
    return manifest, dict(sorted((inventory.ignored + Counter(groups["ignored"])).items()))


_OBJECT_COUNTS = ("read", "written", "cut", "repaired", "dropped", "in no sample")


def write_dataset_files(job: Job, manifest: Record) -> None:
    """Such as `annotations.json`. They have a receipt of their own, if there are any."""

    def samples(split: str | None) -> Iterator[Record]:
        for shard in manifest["shards"]:
            if shard["split"] == split:
                _, lines = receipts.read_receipt(job.output.folder, shard["receipt"])
                yield from (line for line in lines if "slots" in line)

    writer = writer_for(job.config.output.format)
    with job.output.scratch() as scratch:
        contents = writer.dataset_files(list(manifest["splits"]) or [None], samples, job.shard_settings())
        files = {name: stage(scratch / str(n), chunks) for n, (name, chunks) in enumerate(contents)}
        if files:
            job.output.commit(DATASET, {}, [], files, scratch)
