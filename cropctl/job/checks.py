"""What `prepare` checks of a job as a whole, before anything is written or deleted."""

import json
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from cropctl.config.key_types import ClassPattern
from cropctl.config.keys import Config
from cropctl.core.progress import advance_silently
from cropctl.core.table import Table
from cropctl.dataset.earlier import INPUT_AS_READ, EarlierRun
from cropctl.dataset.file_names import file_stem
from cropctl.dataset.output import OutputFolder
from cropctl.dataset.ownership import InputFiles, Ownership, described_as_input
from cropctl.errors import PipelineError
from cropctl.job.executors import Executors
from cropctl.job.pending import PendingShards
from cropctl.job.report import why_all_are_dropped
from cropctl.job.worker.trials import ambiguity_of, count_source, drops_by_shape
from cropctl.sources.finding import FoundSources
from cropctl.sources.inputs import Inputs, files_named
from cropctl.sources.job import Job
from cropctl.storage.locations import path_within

_MOST_SURVEYED = 9  # sources, whose headers are read before a first run
_FORMATS_WITH_IDS = ("coco", "yolo", "visdrone")
_RECOGNISED_KEYS = ("masks", "pairs", "labels", "table", "captions", "classes")
_OWN_FOLDER = "choose a folder of its own for the output"


def stop_if_most_are_ambiguous(found: FoundSources, executors: Executors) -> None:
    """Opens a few sources from all over the set. If most need the same flags, one error says so."""
    step = max(found.total // _MOST_SURVEYED, 1)
    keys = list(islice(found.sources, 0, step * _MOST_SURVEYED, step))
    ambiguous = {}
    with executors._replace(cluster=None).for_work() as executor:
        for source, error in executor.map(
            ambiguity_of, (found.sources[key] for key in keys), advance_silently
        ):
            if error:
                ambiguous[source.key] = error
    if len(ambiguous) > len(keys) / 2:
        raise PipelineError(ambiguous[min(ambiguous)])


def stop_if_all_are_dropped(found: FoundSources, executors: Executors) -> None:
    """Reads headers until it meets a source that may give a sample, which is usually the first."""
    config = found.job.config
    if not (config.input.area or any(step.drops or step.makes_pair for step in config.steps)):
        return
    dropped = Counter[str]()
    with executors._replace(cluster=None).for_work() as executor:
        for _, reasons in executor.map(drops_by_shape, found.sources.values(), advance_silently):
            if reasons is None:
                return
            dropped.update(reasons)
    if dropped:
        raise PipelineError(why_all_are_dropped(dropped))


def failures_if_all_fail(found: FoundSources, executors: Executors) -> dict[str, str]:
    """Returns every source's error if names and headers show that none can succeed, and otherwise none."""
    failures = {}
    with executors._replace(cluster=None).for_work() as executor:
        for source, counted in executor.map(count_source, found.sources.values(), advance_silently):
            if not counted.failure:
                return {}
            failures[source.key] = counted.failure
    return failures


def check_names_stay_apart(found: FoundSources) -> None:
    """Refuses two sources whose samples `flat` would make one file."""
    job = found.job
    if not job.config.output.flat:
        return
    seen = Table[str]()
    for source in found.sources.values():
        name = f"{source.split}/{file_stem(source.key, flat=True)}"
        if other := seen.get(name):
            raise PipelineError(
                f"{other} and {job.show_source(source)} would be written to the same file, since "
                "`flat` writes / as __",
                "rename one, or use `format: webdataset`",
            )
        seen[name] = job.show_source(source)


def _has_classes_of_images(job: Job) -> bool:
    """False if samples have no classes, or have those of the labels' objects."""
    return bool(job.classes) and not job.config.makes_chips and job.config.tile_class is None


def numbered_classes(found: FoundSources) -> Sequence[str]:
    """Returns the classes in id order, if the ids depend on which classes the inputs happen to have."""
    job = found.job
    config = job.config
    if job.classes and _has_classes_of_images(job):
        is_chosen_here = config.input.classes or config.input.table or config.box_source
        if is_chosen_here or not found.inputs.images.is_cropctl_output:
            return job.classes
    elif job.catalog and job.catalog.format not in _FORMATS_WITH_IDS:
        is_read_here = found.inputs.labels or not found.inputs.images.is_cropctl_output
        if is_read_here:
            return job.catalog.names
    return ()


def check_all_is_read_again(found: FoundSources, earlier: EarlierRun) -> None:
    """Raises a `PipelineError` if the earlier run recognised masks or the like, and this one has none."""
    config = found.job.config
    read_now = config.input.settings()
    for key in _RECOGNISED_KEYS:
        was_read = key in earlier.notes.get(INPUT_AS_READ, {})
        if was_read and key not in read_now and key not in config.input.ignore:
            raise PipelineError(
                f"{found.job.output.folder.describe('')} was made with the {key} in "
                f"{found.inputs.layout.listing.where}, but now none is recognised there",
                "put the files back as they were, or add --overwrite to go on without",
            )


def check_class_ids_stay(found: FoundSources, earlier: EarlierRun) -> None:
    """Raises a `PipelineError` if a class of the earlier run would get another id."""
    old = earlier.classes
    new = numbered_classes(found)
    if list(new[: len(old)]) == old:
        return
    is_version_1 = (earlier.notes or earlier.manifest or {}).get("format_version") == 1
    if is_version_1 and all(name.isdecimal() and int(name) == number for number, name in enumerate(new)):
        return  # that version renumbered integer labels, which the rerun corrects
    new_ids = {name: number for number, name in enumerate(new)}
    moved = [(name, number) for number, name in enumerate(old) if new_ids.get(name, number) != number]
    if not moved:
        return
    name, old_id = moved[0]
    added = sorted(set(new) - set(old), key=new_ids.__getitem__)
    cause = f"the new class `{added[0]}`" if added else "a class that is gone"
    remedy = "number them afresh with --overwrite"
    if _can_be_listed(found):
        assignment = f"input.classes={json.dumps([*old, *added], ensure_ascii=False)}"
        remedy += f", or keep their ids with --set {shlex.quote(assignment)}"
    raise PipelineError(
        f"{cause} would move the classes of {found.job.output.folder.describe('')}: `{name}` has the id "
        f"{old_id}, and would get {new_ids[name]}",
        remedy,
    )


def _can_be_listed(found: FoundSources) -> bool:
    """False if `input.classes` is needed for something else, or would name other classes."""
    config = found.job.config
    if isinstance(config.input.classes, ClassPattern):
        return False
    if labels := config.input.labels:
        return not (_has_classes_of_images(found.job) or labels.changes_classes)
    return True


def input_files(config: Config, inputs: Inputs) -> InputFiles:
    return InputFiles(lambda: chain(files_named(config), inputs.files()))


def check_inputs_lie_elsewhere(
    found: FoundSources, pending: PendingShards, ownership: Ownership, is_first_run: bool
) -> None:
    """Refuses to write among the inputs, where links hide that from `check_output_is_apart`."""
    output = found.job.output
    folders = list(_folders_written(found.job, pending))
    for folder in folders:
        place = f"{output.folder.location}/{folder}"
        if path_within(output.folder.location, place) is not None:  # listings leave the output out
            continue
        for root, listing in found.inputs.listings.items():
            if listing.is_whole_folder and path_within(listing.folder.location, place) is not None:
                raise PipelineError(
                    f"{output.folder.describe(folder)} leads into {listing.where}, which holds the {root} "
                    "to read",
                    _OWN_FOLDER,
                )
    if is_first_run:  # later these folders are full of samples, and no input is deleted anyway
        check_folders_hold_no_input(output, folders, ownership.inputs)


def check_folders_hold_no_input(output: OutputFolder, folders: Iterable[str], inputs: InputFiles) -> None:
    for folder in folders:
        for entry in output.folder.walk(folder):
            if read_as := inputs.find(output.folder, entry.name):
                raise PipelineError(
                    f"{described_as_input(output.folder.describe(entry.name), read_as)}, and the output "
                    f"would be written to {output.folder.describe(folder)} too",
                    _OWN_FOLDER,
                )


def _folders_written(job: Job, pending: PendingShards) -> Iterator[str]:
    """Yields the output's subfolders that the pending shards put their files in."""
    names = job.config.output.writer_class.folders(job.shard_settings)
    for split in sorted({split or "" for split, _ in pending.samples}):
        if split and not names:
            yield split
        for name in names:
            yield f"{split}/{name}" if split else name
