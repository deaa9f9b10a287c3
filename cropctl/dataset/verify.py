"""Checks an output's files against its receipts."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

from cropctl.core.progress import Advance, Progress
from cropctl.core.system import usable_cores
from cropctl.core.types import Record
from cropctl.dataset import receipts
from cropctl.dataset.output import OutputFolder
from cropctl.dataset.ownership import fault_of
from cropctl.dataset.receipts import DATASET, IDENTITY, MANIFEST, DamagedRecord
from cropctl.errors import PipelineError
from cropctl.storage import open_folder
from cropctl.storage.folder import Folder


@dataclass
class Verification:
    """What `verify` found."""

    output: str
    files: int = 0
    bytes: int = 0
    problems: list[dict[str, str]] = field(default_factory=list)  # each has a `file` and an `error`
    shards_to_redo: int = 0
    repaired: bool = False

    def add_problem(self, file: str, error: str) -> None:
        self.problems.append({"file": file, "error": error})


def verify(location: str, repair: bool, progress: Progress) -> Verification:
    """Hashes every file. With `repair`, damaged shards are retired, so that the next run redoes them."""
    output = OutputFolder(open_folder(location.removesuffix(f"/{MANIFEST}")))
    result = Verification(output.folder.describe(""))
    if not output.folder.existing([MANIFEST, IDENTITY]):
        raise PipelineError(
            f"{result.output} is not a cropctl output", f"give the folder that holds {MANIFEST}"
        )
    with output.locked() if repair else nullcontext():
        damaged = _find_damage(output, result, progress)
        result.shards_to_redo = len(damaged.keys() - {DATASET})
        if repair and result.problems:
            output.repair(damaged)
            result.repaired = True
    return result


def _find_damage(output: OutputFolder, result: Verification, progress: Progress) -> dict[str, bool]:
    """Returns the receipt of each damaged shard, and whether that receipt itself is sound."""
    folder = output.folder
    hashes, total_bytes = _receipts_to_check(output, result)
    if not output.notes():
        result.add_problem(IDENTITY, f"{folder.describe(IDENTITY)} is missing or damaged")
    damaged = {}
    threads = ThreadPoolExecutor(usable_cores() + folder.extra_threads)
    try:
        with progress.phase("verifying", "bytes", total_bytes) as advance:
            for receipt, sha256 in hashes.items():
                try:
                    head, _, _ = receipts.read_checked(folder, receipt, sha256)
                except DamagedRecord as damage:
                    result.add_problem(receipt, str(damage))
                    damaged[receipt] = False
                    continue
                if not _check_files(folder, head["files"], threads, result, advance):
                    damaged[receipt] = True
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
    return damaged


def _check_files(
    folder: Folder, files: Record, threads: ThreadPoolExecutor, result: Verification, advance: Advance
) -> bool:
    """Adds the files of one receipt to the result. Returns True if all are as they were written."""
    are_sound = True
    faults = threads.map(partial(fault_of, folder), files, files.values())
    for (file, listed), fault in zip(files.items(), faults, strict=True):
        result.files += 1
        result.bytes += listed["bytes"]
        advance(listed["bytes"])
        if fault:
            result.add_problem(file, f"{folder.describe(file)} {fault}")
            are_sound = False
    return are_sound


def _receipts_to_check(
    output: OutputFolder, result: Verification
) -> tuple[dict[str, str | None], int | None]:
    """Returns the receipts with their hashes, and the size of their files. Only a manifest knows those."""
    folder = output.folder
    try:
        with receipts.reading(folder, MANIFEST):
            manifest = receipts.read_document(folder, MANIFEST)
            if manifest:
                hashes = {listed["receipt"]: listed["sha256"] for listed in receipts.listed_in(manifest)}
                return hashes, manifest["bytes"]
        result.add_problem(MANIFEST, f"{folder.describe(MANIFEST)} is missing; the last run did not finish")
    except DamagedRecord as damage:
        result.add_problem(MANIFEST, str(damage))
    return dict.fromkeys(output.receipt_names()), None
