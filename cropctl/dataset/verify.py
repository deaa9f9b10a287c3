"""Checks an output's files against its receipts."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field

from cropctl.core.cores import usable_cores
from cropctl.core.progress import Advance, Progress
from cropctl.core.types import Record
from cropctl.dataset import receipts
from cropctl.dataset.output import OutputFolder, fingerprint
from cropctl.dataset.receipts import IDENTITY, MANIFEST, DamagedRecord
from cropctl.errors import CropctlError, PipelineError
from cropctl.storage import open_folder


@dataclass
class Verification:
    output: str
    files: int = 0
    bytes: int = 0
    problems: list[dict[str, str]] = field(default_factory=list)  # each has a `file` and an `error`
    shards_to_redo: int = 0
    repaired: bool = False


def verify(location: str, repair: bool, progress: Progress) -> Verification:
    output = OutputFolder(open_folder(location.removesuffix(f"/{MANIFEST}")))
    if not output.folder.existing([MANIFEST, IDENTITY]):
        raise PipelineError(
            f"{output.folder.describe('')} is not a cropctl output; give the folder that holds {MANIFEST}"
        )
    with output.locked() if repair else nullcontext():
        check = _Check(output, progress)
        if repair and check.verdict.problems:
            check.repair()
    return check.verdict


class _Check:
    def __init__(self, output: OutputFolder, progress: Progress) -> None:
        self._output, self._folder = output, output.folder
        self.verdict = Verification(output.folder.describe(""))
        self._unreadable: list[str] = []
        self._with_bad_files: list[str] = []
        hashes, total = self._receipts()
        if not output.notes():
            self._fault(IDENTITY, f"{self._folder.describe(IDENTITY)} is missing or damaged")
        with (
            progress.phase("verifying", "bytes", total) as advance,
            ThreadPoolExecutor(usable_cores() + self._folder.waits) as self._threads,
        ):
            for name, sha256 in hashes.items():
                self._check_receipt(name, sha256, advance)
        self.verdict.shards_to_redo = len({*self._unreadable, *self._with_bad_files} - {receipts.DATASET})

    def _fault(self, name: str, error: str) -> None:
        self.verdict.problems.append({"file": name, "error": error})

    def _receipts(self) -> tuple[dict[str, str | None], int | None]:
        """Their hashes, where the manifest can tell, and the size of their files."""
        try:
            with receipts.reading(self._folder, MANIFEST):
                if manifest := receipts.read_document(self._folder, MANIFEST):
                    return {r["receipt"]: r["sha256"] for r in receipts.listed_in(manifest)}, manifest[
                        "bytes"
                    ]
            self._fault(
                MANIFEST, f"{self._folder.describe(MANIFEST)} is missing, so the last run did not finish"
            )
        except DamagedRecord as damage:
            self._fault(MANIFEST, str(damage))
        return dict.fromkeys(self._output.receipt_names()), None

    def _check_receipt(self, name: str, sha256: str | None, advance: Advance) -> None:
        try:
            files = receipts.read_sound(self._folder, name, sha256)[0]["files"]
        except DamagedRecord as damage:
            self._unreadable.append(name)
            self._fault(name, str(damage))
            return
        faults = self._threads.map(self._fault_of, files, files.values())
        try:
            for (file, listed), fault in zip(files.items(), faults, strict=True):
                self.verdict.files += 1
                self.verdict.bytes += listed["bytes"]
                advance(listed["bytes"])
                if fault:
                    self._with_bad_files.append(name)
                    self._fault(file, f"{self._folder.describe(file)} {fault}")
        except BaseException:
            self._threads.shutdown(wait=False, cancel_futures=True)
            raise

    def _fault_of(self, name: str, listed: Record) -> str | None:
        try:
            found = fingerprint(self._folder, name)
        except FileNotFoundError:
            return "is missing"
        except OSError as error:
            if isinstance(error, CropctlError):
                raise
            return f"cannot be read: {error.strerror or error}"
        if found["bytes"] != listed["bytes"]:
            return f"is damaged: it has {found['bytes']:,} bytes, and was written with {listed['bytes']:,}"
        return None if found == listed else "is damaged: its SHA-256 is not the one that it was written with"

    def repair(self) -> None:
        if not self._output.notes() and (manifest := self._output.manifest()):
            self._output.write_document(IDENTITY, {"pipeline": manifest["pipeline"]})
        self._folder.remove([MANIFEST])
        for name in dict.fromkeys(self._unreadable + self._with_bad_files):
            self._output.withdraw(name, is_sound=name not in self._unreadable)
        self.verdict.repaired = True
