"""The output folder, and the order of writes that makes a kill harmless.

Every file of an output is added, renamed and deleted here, under the rule in `ownership.py`.

A receipt is first published as pending, which claims its files' names. The files follow, and then the
receipt gets its own name. Retiring a shard runs the same steps backwards. So at any moment, every file that
cropctl wrote is named by a receipt, and a receipt that is not pending has all its files.

Only one run may commit: the one whose id is in the file `RUN`. A task writes its files into `SCRATCH`, checks
that id, and then moves them into place. A new run deletes the id and then `SCRATCH`. So a task of an old run
either sees that it was replaced, or finds its files gone.
"""

import errno
import shutil
import tempfile
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from cropctl.core.names import folded
from cropctl.core.types import Record
from cropctl.dataset import receipts
from cropctl.dataset.formats.writer import Staged, StagedFile
from cropctl.dataset.ownership import Ownership, fingerprint, is_as_written
from cropctl.dataset.receipts import DATASET, IDENTITY, MANIFEST, PENDING, SHARD_RECEIPT, DamagedRecord
from cropctl.errors import CropctlError, OutputError, machine_fault, no_temporary_space
from cropctl.storage.folder import Folder

LOCK = "manifest/.lock"
SCRATCH = "manifest/.scratch"
RUN = f"{SCRATCH}/run"
LOST_RECEIPTS = "lost_receipts"  # a key of the notes
_LOCAL_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)


class OutputFolder:
    """The only code that adds files to an output or deletes them."""

    def __init__(self, folder: Folder, run_id: str = "", uploads_first: bool = False) -> None:
        self.folder = folder
        self._run_id = run_id
        self._uploads_first = uploads_first  # into the store's own `SCRATCH`, rather than to the final names

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A context that reports any error of the operating system as a failure to write the output."""
        try:
            yield
        except OSError as error:
            if isinstance(error, CropctlError):
                raise
            if self.folder.is_remote and error.errno in _LOCAL_DISK_ERRORS:
                raise no_temporary_space(error) from None  # shards wait in TMPDIR for their upload
            if fault := machine_fault(error):
                raise fault from None
            raise OutputError(
                f"{self.folder.describe('')} cannot be written: {error.strerror or error}",
                "fix that, and the same command will go on from here",
            ) from None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out, and clears the scratch folder afterwards."""
        with self.writing(), self.folder.lock(LOCK):
            try:
                yield
            finally:
                shutil.rmtree(self.folder.scratch(SCRATCH), ignore_errors=True)

    @contextmanager
    def claimed(self, tasks_may_outlive_run: bool) -> Iterator["OutputFolder"]:
        """Shuts out the tasks of any earlier run, and yields the output that this run's tasks commit to."""
        self.folder.remove([RUN])
        shutil.rmtree(self.folder.scratch(SCRATCH), ignore_errors=True)
        if self.folder.is_remote:  # a remote store has a scratch folder of its own
            self.folder.remove([entry.name for entry in self.folder.walk(SCRATCH)])
        run_id = uuid.uuid4().hex
        with self.scratch() as scratch:
            self.folder.publish({RUN: stage(scratch / "run", [run_id.encode()]).path})
        uploads_first = tasks_may_outlive_run and self.folder.is_remote
        claimed = OutputFolder(self.folder, run_id, uploads_first)
        try:
            yield claimed
        finally:
            with suppress(OSError, OutputError):
                claimed.check_still_ours()
                self.folder.remove([RUN])
                if self._holds_nothing():  # or a folder of the user's would pass for an output
                    self.folder.remove([IDENTITY])

    def _holds_nothing(self) -> bool:
        return not (self.folder.stat(MANIFEST) or self.receipt_names() or self.receipt_names(pending=True))

    def check_still_ours(self) -> None:
        """Raises an `OutputError` if this run has claimed the output, and has since lost its claim."""
        if not self._run_id:
            return
        with suppress(FileNotFoundError, NotADirectoryError):
            if self.folder.read(RUN).decode() == self._run_id:
                return
        raise OutputError(
            f"{self.folder.describe('')} was deleted, or taken over by another run, while this one was "
            "writing it",
            "run again",
        )

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yields a private folder for files that are not finished."""
        parent = self.folder.scratch(SCRATCH)
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as path:
            yield Path(path)

    def receipt_names(self, pending: bool = False) -> list[str]:
        """Returns the finished receipts, or the pending ones: the shards' in order, then the dataset's."""
        names = []
        for entry in self.folder.walk("manifest"):
            finished_name = entry.name.removesuffix(PENDING)
            is_receipt = finished_name == DATASET or SHARD_RECEIPT.fullmatch(finished_name)
            if is_receipt and entry.name.endswith(PENDING) == pending:
                names.append(entry.name)
        return sorted(names, key=lambda name: (name.startswith(DATASET), len(name), name))

    def shard_receipts(self) -> list[str]:
        return [name for name in self.receipt_names() if SHARD_RECEIPT.fullmatch(name)]

    def manifest(self) -> Record | None:
        """Reads manifest.json. Returns None if it is missing or damaged."""
        try:
            return receipts.read_document(self.folder, MANIFEST)
        except DamagedRecord:
            return None

    def notes(self) -> Record:
        """Reads manifest/pipeline.json: the pipeline, and what its last run noted of the inputs."""
        try:
            return receipts.read_document(self.folder, IDENTITY) or {}
        except DamagedRecord:
            return {}

    def has_files(self, receipt: str) -> bool:
        """True if the receipt can be read, and all the files that it names are there."""
        files = self.files_of(receipt)
        return files is not None and self.folder.has_all(files)

    def files_of(self, receipt: str) -> list[str] | None:
        """Returns the files that a receipt names, or None if the receipt cannot be read."""
        try:
            return list(receipts.read_head(self.folder, receipt)["files"])
        except DamagedRecord:
            return None

    def lists_the_same(self, receipt: str, files: Mapping[str, Staged]) -> bool:
        """True if the receipt lists just these files, with the same sizes and hashes."""
        return bool(receipts.read_head(self.folder, receipt)["files"] == _as_listed(files))

    def receipts_to_clear(self, stale: Iterable[str]) -> list[str]:
        """Returns the stale receipts, and those that go at any change: the dataset's, and the pending."""
        names = [*stale, *self.folder.existing([DATASET])]
        for name in self.receipt_names(pending=True):
            if not self.folder.stat(name.removesuffix(PENDING)):  # else it is from a task that ran twice
                names.append(name)
        return names

    def begin(self, notes: Record, stale: Iterable[str], ownership: Ownership) -> None:
        """Withdraws the manifest, clears what is stale or unfinished, and records the pipeline's `notes`.

        Nothing is changed unless all that must go is cropctl's to delete.
        """
        self.check_still_ours()
        to_clear = self.receipts_to_clear(stale)
        must_stay = ownership.check_clearing(to_clear)
        lost = self._lost_receipts(to_clear)
        self.withdraw_manifest()
        for name in to_clear:
            pending = name.removesuffix(PENDING) + PENDING
            if name != pending:
                self.folder.rename(name, pending)
            files = self.files_of(pending) or []
            self.folder.remove(file for file in files if file not in must_stay)
        self.folder.remove(self.receipt_names(pending=True))
        self.write_document(IDENTITY, notes | lost)

    def withdraw_manifest(self) -> None:
        self.folder.remove([MANIFEST])

    def repair(self, damaged: Mapping[str, bool]) -> None:
        """Marks damaged shards as not done. `damaged` has their receipts, and whether each is sound."""
        notes = self.notes()
        if not notes and (manifest := self.manifest()):
            notes = {"format_version": manifest["format_version"], "pipeline": manifest["pipeline"]}
        if notes:
            self.write_document(IDENTITY, notes | self._lost_receipts(damaged))
        self.withdraw_manifest()
        for receipt, is_sound in damaged.items():
            with suppress(DamagedRecord, FileNotFoundError), self.scratch() as scratch:
                files = receipts.read_head(self.folder, receipt)["files"]
                if is_sound:
                    files = self._listed_as_they_are(files)
                claim = stage(scratch / "receipt", receipts.receipt_of(receipt, {"files": files}, []))
                self.folder.publish({receipt + PENDING: claim.path})
            self.folder.remove([receipt])

    def _listed_as_they_are(self, names: Iterable[str]) -> Record:
        """Lists files with their damage, so that the next run may delete them, unless they change again."""
        files = {}
        for name in self.folder.existing(names):
            with suppress(OSError):  # a file that cannot be read is left for the user to remove
                files[name] = fingerprint(self.folder, name)
        return files

    def _lost_receipts(self, suspects: Collection[str]) -> Record:
        """Returns notes with the hashes of the manifest's receipts that are missing, or damaged `suspects`.

        Their files are named by nothing. They are known again if a run makes the very same receipt.
        """
        lost = set(self.notes().get(LOST_RECEIPTS, ()))
        manifest = self.manifest()
        sound = set(self.receipt_names()).difference(suspects)
        listed_receipts = receipts.listed_in(manifest) if manifest else []
        for listed in listed_receipts:
            if listed["receipt"] in sound:
                continue
            try:
                receipts.read_checked(self.folder, listed["receipt"], listed["sha256"])
            except DamagedRecord:
                lost.add(listed["sha256"])
        return {LOST_RECEIPTS: sorted(lost)} if lost else {}

    def write_document(self, name: str, record: Record) -> None:
        with self.scratch() as scratch:
            document = stage(scratch / "document", [receipts.document_of(record)])
            self._publish({name: document.path})

    def commit(
        self, name: str, head: Record, lines: Iterable[bytes], files: Mapping[str, Staged], scratch: Path
    ) -> None:
        """Publishes files and their receipt. A task that runs twice, even at once, does no harm."""
        listed = _as_listed(files)
        receipt = stage(scratch / "receipt", receipts.receipt_of(name, {"files": listed, **head}, lines))
        self._check_names_stay_apart(files)
        self._check_names_are_free(name, receipt, listed)
        file_paths = {file: staged.path for file, staged in files.items()}
        self._publish({name + PENDING: receipt.path}, file_paths)
        with suppress(FileNotFoundError):  # a second copy of this task has renamed it
            self.folder.rename(name + PENDING, name)

    def _check_names_are_free(self, name: str, receipt: Staged, listed: Record) -> None:
        """Refuses to write over a file, unless cropctl wrote it for this very receipt."""
        taken = self.folder.existing(listed)
        if not taken:
            return
        if self.folder.existing([name + PENDING, name]):  # the task has run twice
            return
        was_lost = receipt.sha256 in self.notes().get(LOST_RECEIPTS, ())
        for file in taken:
            if not (was_lost and is_as_written(self.folder, file, listed[file])):
                self.check_still_ours()
                raise OutputError(
                    f"{self.folder.describe(file)} is in the way, and no receipt shows that cropctl wrote it",
                    "move it, or choose another output",
                )

    def _check_names_stay_apart(self, names: Collection[str]) -> None:
        """Refuses names that would be one file. Keys have been made safe, but a class may be in a name."""
        last_spellings = {folded(name): name for name in names}
        if len(last_spellings) == len(names) or not self.folder.needs_safe_names():
            return
        for name in names:
            other_name = last_spellings[folded(name)]
            if other_name != name:
                raise OutputError(
                    f"{self.folder.describe(name)} and {other_name} would be one file, since the disk "
                    "ignores case",
                    "rename the class or the input that differs only in case",
                )

    def _publish(self, *batches: Mapping[str, Path]) -> None:
        """Gives files their names, one batch after another, unless this run has been replaced."""
        if self._uploads_first:
            self._upload_and_rename(batches)
            return
        self.check_still_ours()
        for batch in batches:
            self.folder.publish(batch)

    def _upload_and_rename(self, batches: Sequence[Mapping[str, Path]]) -> None:
        """Publishes through the store's own `SCRATCH`, so that the run's id is checked after the upload."""
        paths: dict[str, Path] = {}
        for batch in batches:
            paths.update(batch)
        scratch_names = {name: f"{SCRATCH}/{uuid.uuid4().hex}" for name in paths}
        self.folder.publish({scratch_names[name]: path for name, path in paths.items()})
        try:
            self.check_still_ours()
        except OutputError:
            self.folder.remove(scratch_names.values())
            raise
        with ThreadPoolExecutor(self.folder.extra_threads) as threads:
            for batch in batches:
                old_names = [scratch_names[name] for name in batch]
                list(threads.map(self.folder.rename, old_names, batch))  # waits for the whole batch


def _as_listed(files: Mapping[str, Staged]) -> Record:
    """Returns the `files` of a receipt's head."""
    return {name: {"bytes": staged.size, "sha256": staged.sha256} for name, staged in files.items()}


def stage(path: Path, chunks: Iterable[bytes]) -> Staged:
    """Writes a file into the scratch folder, ready to be published."""
    file = StagedFile(path)
    try:
        for chunk in chunks:
            file.write(chunk)
        return file.finish()
    finally:
        file.abandon()
