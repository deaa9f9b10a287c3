"""Checks an output's files against its receipts."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

from cropctl.core.progress import Progress
from cropctl.core.system import usable_cores
from cropctl.dataset import receipts
from cropctl.dataset.output import OutputFolder
from cropctl.dataset.ownership import fault_of
from cropctl.dataset.receipts import DATASET, IDENTITY, MANIFEST, DamagedRecord
from cropctl.errors import PipelineError
from cropctl.storage import open_folder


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
        damaged = dict(_damaged(output, result, progress))
        result.shards_to_redo = len(damaged.keys() - {DATASET})
        if repair and result.problems:
            output.repair(damaged)
            result.repaired = True
    return result


def _damaged(output: OutputFolder, result: Verification, progress: Progress) -> Iterator[tuple[str, bool]]:
    """Yields the receipt of each damaged shard, and whether that receipt itself is sound."""
    folder = output.folder
    hashes, total = _receipts_of(output, result)
    if not output.notes():
        result.add_problem(IDENTITY, f"{folder.describe(IDENTITY)} is missing or damaged")
    threads = ThreadPoolExecutor(usable_cores() + folder.waits)
    try:
        with progress.phase("verifying", "bytes", total) as advance:
            for receipt, sha256 in hashes.items():
                try:
                    files = receipts.read_checked(folder, receipt, sha256)[0]["files"]
                except DamagedRecord as damage:
                    result.add_problem(receipt, str(damage))
                    yield receipt, False
                    continue
                faults = threads.map(partial(fault_of, folder), files, files.values())
                for (file, listed), fault in zip(files.items(), faults, strict=True):
                    result.files += 1
                    result.bytes += listed["bytes"]
                    advance(listed["bytes"])
                    if fault:
                        result.add_problem(file, f"{folder.describe(file)} {fault}")
                        yield receipt, True
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def _receipts_of(output: OutputFolder, result: Verification) -> tuple[dict[str, str | None], int | None]:
    """The receipts with their hashes, and the size of their files. Only a sound manifest knows those."""
    folder = output.folder
    try:
        with receipts.reading(folder, MANIFEST):
            if manifest := receipts.read_document(folder, MANIFEST):
                return {r["receipt"]: r["sha256"] for r in receipts.listed_in(manifest)}, manifest["bytes"]
        result.add_problem(MANIFEST, f"{folder.describe(MANIFEST)} is missing; the last run did not finish")
    except DamagedRecord as damage:
        result.add_problem(MANIFEST, str(damage))
    return dict.fromkeys(output.receipt_names()), None
