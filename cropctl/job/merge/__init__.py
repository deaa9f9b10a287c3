"""The job that merges detections. It reads no pixel and makes no shard: its files share one receipt.

`tiled_output.py` reads the stored tiles, and `merger.py` turns files of detections into files of labels.
"""

import os
from itertools import chain
from posixpath import relpath

from cropctl.config.keys import Config
from cropctl.core import values
from cropctl.core.progress import Progress
from cropctl.core.system import gc_paused
from cropctl.core.types import DatasetFiles, Record
from cropctl.dataset import receipts
from cropctl.dataset.earlier import EarlierRun
from cropctl.dataset.output import OutputFolder, stage
from cropctl.dataset.ownership import InputFiles, Ownership
from cropctl.dataset.receipts import DATASET, FORMAT_VERSION, IDENTITY, MANIFEST
from cropctl.dataset.tile_changes import TileChanges, outdated_error
from cropctl.errors import ParameterError, PipelineError
from cropctl.job.checks import check_folders_hold_no_input
from cropctl.job.manifest import says_the_same
from cropctl.job.merge.merger import Merger, MergeRequest
from cropctl.job.merge.tiled_output import TiledOutput
from cropctl.job.report import Outcome, RunOptions, if_up_to_date, nothing_made, why_unfinished
from cropctl.labels.formats import WRITTEN_FORMATS
from cropctl.labels.formats.label_files import FoundLabels, find_labels
from cropctl.labels.formats.tile_set import TileSet
from cropctl.sources.inputs import files_named, folders_read
from cropctl.sources.stamps import listings_stamp
from cropctl.storage import open_folder
from cropctl.storage.folder import Entry
from cropctl.storage.locations import path_within

_KEYS_THAT_APPLY = {"input": ("images", "ignore", "classes"), "output": ("path", "labels", "task", "flat")}


@gc_paused()
def merge_detections(
    config: Config, output: OutputFolder, earlier: EarlierRun | None, options: RunOptions, progress: Progress
) -> Outcome:
    _check_keys_apply(config, options)
    request = _request(config)
    stored = TiledOutput(open_folder(folders_read(config)["images"]))
    found = _find_detections(request.path, stored, config.output.path)
    stamp = _inputs_stamp(found, stored)
    if not options.rebuild:
        outcome = if_up_to_date(config, earlier, stamp)
        if outcome:
            return outcome
    if earlier and earlier.objection:
        raise earlier.objection
    files_read = [*files_named(config), (stored.folder, MANIFEST)]
    if found:
        files_read += [(found.folder, entry.name) for entry in _entries_of(found)]
    ownership = Ownership(output.folder, InputFiles(lambda: files_read), options.overwrite)

    tiles = stored.read_tiles(request.step.split)
    if found:
        _check_newer_than_tiles(found, stored, tiles)
    merger = Merger(stored, tiles, found, request)
    with progress.phase("merging", "images", len(tiles.images)) as advance:
        merger.run(advance)
    manifest = _manifest(config, merger)
    notes = merger.findings.remarks()
    if why_unfinished(config, manifest, notes, ""):
        if earlier:  # its files stay, but they are no longer those of the inputs
            output.withdraw_manifest()
        return Outcome(manifest, notes)

    with output.claimed(tasks_may_outlive_run=False) as claimed:
        is_new = _publish(claimed, merger.files(), manifest, None if options.rebuild else earlier, ownership)
        claimed.write_document(IDENTITY, {"pipeline": manifest["pipeline"], "inputs": stamp, **notes})
        if is_new:
            claimed.write_document(MANIFEST, manifest)
    return Outcome(manifest, notes, up_to_date=not is_new)


def _check_keys_apply(config: Config, options: RunOptions) -> None:
    settings = config.settings()
    for section, applying in _KEYS_THAT_APPLY.items():
        for key in settings[section]:
            if key not in applying:
                raise PipelineError(
                    f"`{section}.{key}` does not apply to `detections`, which give labels only",
                    "leave it out",
                )
    if len(config.steps) > 1:
        raise PipelineError(
            "no step can follow a merge of `detections`, which gives labels only", "use a second run"
        )
    if options.scheduler:
        raise PipelineError(
            "a merge of `detections` reads no pixel, and runs in one process", "leave --scheduler out"
        )
    if config.input.classes == "folders":
        raise PipelineError("`classes` must name the detector's classes, in id order, such as [cat, dog]")


def _request(config: Config) -> MergeRequest:
    """Gathers the keys that apply to a merge."""
    step = config.stored_join
    output = config.output
    assert step and step.detections
    if step.labels_to and output.labels and step.labels_to != output.labels:
        raise PipelineError("`untile.labels_to` and `output.labels` differ", "keep one")
    if step.classes and config.input.classes and step.classes != config.input.classes:
        raise PipelineError("`untile.classes` and `input.classes` differ", "keep one")
    format = step.labels_to or output.labels or "coco"
    try:
        format = values.named("labels_to", values.choice, format, WRITTEN_FORMATS)
    except ParameterError as error:
        raise PipelineError.from_error(error) from None
    if path_within(step.detections, output.path) == "":
        raise PipelineError(
            f"{output.path} holds the detections", "choose a folder of its own for the output"
        )
    return MergeRequest(
        step=step,
        path=step.detections,
        format=format,
        classes=step.classes or config.input.class_names,
        task=output.task,
        flat=output.flat,
        output=open_folder(output.path),
        ignores_shapes=config.input.ignores("shapes"),
    )


def _find_detections(path: str, stored: TiledOutput, output: str) -> FoundLabels | None:
    """Lists the files of detections. Returns None for the tiles' own labels, where shards hold those."""
    path = path.removesuffix(f"/{MANIFEST}")
    if path_within(stored.folder.location, path) == "" and not stored.has_loose_files:
        return None
    if os.path.isdir(path) and not os.listdir(path):  # as Ultralytics leaves it, if it finds nothing
        return FoundLabels(open_folder(path), name="", base="", labels=[], class_files=[], format=None)
    found = find_labels(path, None, output=output)
    if not found.labels:
        raise PipelineError(
            f"{found.where} holds no detections that cropctl knows",
            "give the text or JSON files that the detector wrote "
            "(for Ultralytics, predict with `save_txt save_conf`)",
        )
    return found


def _entries_of(found: FoundLabels) -> list[Entry]:
    return list(chain(found.labels, *found.class_files))


def _inputs_stamp(found: FoundLabels | None, stored: TiledOutput) -> str | None:
    entries = []
    if found:
        for entry in _entries_of(found):
            entries.append(entry._replace(name=relpath(entry.name, found.name or ".")))
    return listings_stamp([], entries, stored.receipt_hashes)


def _check_newer_than_tiles(found: FoundLabels, stored: TiledOutput, tiles: TileSet) -> None:
    changes = TileChanges.noted_in(stored.folder)
    if not found.labels:
        return
    newest = max(found.labels, key=lambda entry: entry.version)
    for image in tiles.images.values():
        if changes.is_after(image.name, newest.version):
            raise outdated_error(found.folder.describe(newest.name), image.name)


def _manifest(config: Config, merger: Merger) -> Record:
    """Returns the manifest, with the keys that every output has."""
    findings = merger.findings
    objects = {"read": 0, "merged": 0, "written": 0} | findings.of("objects")
    objects["dropped"] = sum(count for what, count in objects.items() if what.startswith("dropped:"))
    failed = [{"source": source, "error": error} for source, error in findings.failures.items()]
    return nothing_made(merger.input_count, failed) | {
        "format_version": FORMAT_VERSION,
        "pipeline": config.identity(),
        "format": config.output.format,
        "classes": None,
        "palettes": [],
        "catalog": merger.catalog.to_record(),
        "objects": objects,
        "no_room": findings.of("no_room"),
    }


def _publish(
    output: OutputFolder,
    contents: DatasetFiles,
    manifest: Record,
    earlier: EarlierRun | None,
    ownership: Ownership,
) -> bool:
    """Replaces what the folder held, once all the new files are written, and adds them to the manifest.

    Returns False, and changes nothing, if the `earlier` run made the same, as from detections since copied.
    """
    with output.scratch() as scratch:
        files = {}
        for number, (name, chunks) in enumerate(contents):
            files[name] = stage(scratch / str(number), chunks)
        folders = {name.partition("/")[0] for name in files if "/" in name}
        check_folders_hold_no_input(output, sorted(folders), ownership.inputs)
        manifest["bytes"] = sum(file.size for file in files.values())
        if says_the_same(earlier, manifest) and output.lists_the_same(DATASET, files):
            return False
        output.begin({"pipeline": manifest["pipeline"]}, output.shard_receipts(), ownership)
        output.commit(DATASET, {}, [], files, scratch)
    _, _, sha256 = receipts.read_checked(output.folder, DATASET)
    manifest["dataset"] = {"receipt": DATASET, "sha256": sha256}
    return True
