"""Keeps a run's output away from its inputs."""

from collections.abc import Iterable, Iterator
from itertools import chain

from cropctl.config.keys import Config
from cropctl.dataset.output import OutputFolder
from cropctl.dataset.ownership import InputFiles, Ownership, described_as_input
from cropctl.errors import PipelineError
from cropctl.job.packing import PendingShards
from cropctl.sources.finding import FoundSources
from cropctl.sources.inputs import Inputs, files_named
from cropctl.sources.job import Job
from cropctl.storage import path_within

_WAY_OUT = "choose a folder of its own for the output"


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
                    f"{_WAY_OUT}",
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
                    f"{_WAY_OUT}",
                )


def _folders_written(job: Job, pending: PendingShards) -> Iterator[str]:
    """Yields the output's subfolders that the pending shards put their files in."""
    names = job.config.output.writer.folders(job.shard_settings)
    for split in sorted({split or "" for split, _ in pending.samples}):
        if split and not names:
            yield split
        for name in names:
            yield f"{split}/{name}" if split else name
