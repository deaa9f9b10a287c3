"""The job that merges detections. It reads no pixel and makes no shard: its files share one receipt."""

from collections import Counter
from itertools import chain
from posixpath import relpath

from cropctl.config.keys import Config
from cropctl.core import values
from cropctl.core.progress import Progress
from cropctl.core.system import gc_paused
from cropctl.core.types import Record
from cropctl.dataset import receipts
from cropctl.dataset.earlier import EarlierRun
from cropctl.dataset.output import OutputFolder, stage
from cropctl.dataset.ownership import InputFiles, Ownership
from cropctl.dataset.receipts import DATASET, FORMAT_VERSION, IDENTITY, MANIFEST
from cropctl.dataset.tile_changes import TileChanges, outdated
from cropctl.detections.merger import Merger, MergeRequest, find_detections
from cropctl.detections.tiles import TileSet, read_manifest
from cropctl.errors import ParameterError, PipelineError
from cropctl.job.checks import check_folders_hold_no_input
from cropctl.job.manifest import says_the_same
from cropctl.job.report import Outcome, RunOptions, if_up_to_date, nothing_made, why_unfinished
from cropctl.labels.formats import WRITTEN_FORMATS
from cropctl.labels.reading.finding import Found
from cropctl.labels.writing.writer import DatasetFiles
from cropctl.sources.inputs import files_named, folders_read
from cropctl.sources.stamps import listings_stamp
from cropctl.storage import open_folder
from cropctl.storage.locations import path_within

_KEYS_THAT_APPLY = {"input": ("images", "ignore", "classes"), "output": ("path", "labels", "task", "flat")}


@gc_paused()
def merge_detections(
    config: Config, output: OutputFolder, earlier: EarlierRun | None, options: RunOptions, progress: Progress
) -> Outcome:
    request = _request(config, options)
    folder = open_folder(folders_read(config)["images"])
    of_tiles = read_manifest(folder)
    found = find_detections(request.path, folder, of_tiles, config.output.path)
    entries = list(chain(found.labels, *found.class_files)) if found else []
    stamp = listings_stamp(
        [],
        (entry._replace(name=relpath(entry.name, (found and found.name) or ".")) for entry in entries),
        [listed["sha256"] for listed in receipts.listed_in(of_tiles)],
    )
    if not options.rebuild and (outcome := if_up_to_date(config, earlier, stamp)):
        return outcome
    if earlier and earlier.objection:
        raise earlier.objection
    files_read = [*files_named(config), (folder, MANIFEST)]
    if found:
        files_read += [(found.folder, entry.name) for entry in entries]
    ownership = Ownership(output.folder, InputFiles(lambda: files_read), options.overwrite)

    tiles = TileSet(folder, of_tiles, request.keys.split)
    if found:
        _check_newer_than_tiles(found, tiles)
    merger = Merger(tiles, found, request)
    with progress.phase("merging", "images", len(merger.images)) as advance:
        merger.run(advance)
    manifest, notes = _summarise(config, merger)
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


def _check_newer_than_tiles(found: Found, tiles: TileSet) -> None:
    changes = TileChanges.noted_in(tiles.folder)
    newest = max(found.labels, key=lambda entry: entry.version, default=None)
    for image in tiles.images.values():
        if newest and changes.is_after(image.name, newest.version):
            raise PipelineError(outdated(found.folder.describe(newest.name), image.name))


def _request(config: Config, options: RunOptions) -> MergeRequest:
    """Gathers the keys that apply to a merge, and refuses the others."""
    keys, output, settings = config.stored_join, config.output, config.settings()
    assert keys and keys.detections
    for section, applying in _KEYS_THAT_APPLY.items():
        for key in (key for key in settings[section] if key not in applying):
            raise PipelineError(
                f"`{section}.{key}` does not apply to `detections`, which give labels only", "leave it out"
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
    for own, other, given, also in (
        ("labels_to", "output.labels", keys.labels_to, output.labels),
        ("classes", "input.classes", keys.classes, config.input.classes),
    ):
        if given and also and given != also:
            raise PipelineError(f"`untile.{own}` and `{other}` differ", "keep one")
    try:
        format = values.named(
            "labels_to", values.choice, keys.labels_to or output.labels or "coco", WRITTEN_FORMATS
        )
    except ParameterError as error:
        raise PipelineError.from_error(error) from None
    if path_within(keys.detections, output.path) == "":
        raise PipelineError(
            f"{output.path} holds the detections", "choose a folder of its own for the output"
        )
    classes, folder = keys.classes or config.input.class_names, open_folder(output.path)
    ignores_shapes = config.input.ignores("shapes")
    return MergeRequest(
        keys, keys.detections, format, classes, output.task, output.flat, folder, ignores_shapes
    )


def _summarise(config: Config, merger: Merger) -> tuple[Record, Record]:
    """Returns the manifest, with the keys that every output has, and the notes that go beside it."""
    counts = Counter(dict.fromkeys(("read", "merged", "written"), 0))
    counts.update(merger.counts)
    counts["dropped"] = sum(n for what, n in counts.items() if what.startswith("dropped:"))
    manifest: Record = nothing_made(merger.inputs, merger.failed) | {
        "format_version": FORMAT_VERSION,
        "pipeline": config.identity(),
        "format": config.output.format,
        "classes": None,
        "palettes": [],
        "catalog": merger.catalog.to_record(),
        "objects": dict(counts),
        "no_room": dict(sorted(merger.no_room.items())),
    }
    return manifest, merger.findings.remarks()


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
        files = {name: stage(scratch / str(n), chunks) for n, (name, chunks) in enumerate(contents)}
        folders = {name.partition("/")[0] for name in files if "/" in name}
        check_folders_hold_no_input(output, sorted(folders), ownership.inputs)
        manifest["bytes"] = sum(file.size for file in files.values())
        if says_the_same(earlier, manifest) and output.lists_the_same(DATASET, files):
            return False
        output.begin({"pipeline": manifest["pipeline"]}, output.shard_receipts(), ownership)
        output.commit(DATASET, {}, [], files, scratch)
    manifest["dataset"] = {"receipt": DATASET, "sha256": receipts.read_checked(output.folder, DATASET)[2]}
    return True
