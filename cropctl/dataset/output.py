"""The output folder: which files are cropctl's, and the order of writes that makes a kill harmless.

A receipt is first published as pending, which claims its files' names. The files follow, and then the
receipt gets its own name. Retiring a shard runs the same steps backwards. So at any moment, every file that
cropctl wrote is named by a receipt, and a receipt that is not pending has all its files.

Only one run may commit: the one whose id is in the file `RUN`. A task writes its files into `SCRATCH`, checks
that id, and then moves them into place. A new run deletes the id and then `SCRATCH`. So a task of an old run
either sees that it was replaced, or finds its files gone.
"""

import errno
import hashlib
import shutil
import tempfile
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path

from cropctl.core.names import folded
from cropctl.core.types import Record
from cropctl.dataset import receipts
from cropctl.dataset.formats.writer import Staged, StagedFile
from cropctl.dataset.receipts import DATASET, IDENTITY, MANIFEST, PENDING, SHARD_RECEIPT, DamagedRecord
from cropctl.errors import CropctlError, OutputError, PipelineError, machine_fault, no_temporary_space
from cropctl.storage import path_within
from cropctl.storage.folder import Folder

LOCK, SCRATCH = "manifest/.lock", "manifest/.scratch"
RUN = f"{SCRATCH}/run"
_LOCAL_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)


class OutputFolder:
    """The only code that adds files to an output or deletes them."""

    def __init__(self, folder: Folder, run_id: str = "", uploads_first: bool = False) -> None:
        self.folder, self._run_id = folder, run_id
        self._uploads_first = uploads_first  # into the store's own `SCRATCH`, rather than to the final names

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A context that reports any error of the operating system as a failure to write the output."""
        try:
            yield
        except OSError as error:
            if isinstance(error, CropctlError):
                raise
            if (
                self.folder.waits and error.errno in _LOCAL_DISK_ERRORS
            ):  # shards wait in TMPDIR for their upload
                raise no_temporary_space(error) from None
            raise machine_fault(error) or OutputError(
                f"{self.folder.describe('')} cannot be written: {error.strerror or error}; "
                "mend that, and the same command will go on from here"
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
        self.folder.remove([entry.name for entry in self.folder.walk(SCRATCH)])
        run_id = uuid.uuid4().hex
        with self.scratch() as scratch:
            self.folder.publish({RUN: stage(scratch / "run", [run_id.encode()]).path})
        own = OutputFolder(self.folder, run_id, tasks_may_outlive_run and bool(self.folder.waits))
        try:
            yield own
        finally:
            with suppress(OSError, OutputError):
                own.check_still_ours()
                self.folder.remove([RUN])

    def check_still_ours(self) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            if not self._run_id or self.folder.read(RUN).decode() == self._run_id:
                return
        raise OutputError(
            f"{self.folder.describe('')} was deleted, or taken over by another run, while this one was "
            "writing it; run again"
        )

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A private folder for files that are not finished."""
        parent = self.folder.scratch(SCRATCH)
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as path:
            yield Path(path)

    def receipt_names(self, pending: bool = False) -> list[str]:
        """The finished receipts, or the pending ones: the shards' in order, and then the dataset's own."""
        names = [e.name for e in self.folder.walk("manifest") if e.name.endswith(PENDING) == pending]
        ours = (n for n in names if SHARD_RECEIPT.fullmatch(n.removesuffix(PENDING)) or n.startswith(DATASET))
        return sorted(ours, key=lambda name: (name.startswith(DATASET), len(name), name))

    def shard_receipts(self) -> list[str]:
        return [name for name in self.receipt_names() if SHARD_RECEIPT.fullmatch(name)]

    def manifest(self) -> Record | None:
        try:
            return receipts.read_document(self.folder, MANIFEST)
        except DamagedRecord:
            return None

    def notes(self) -> Record:
        """Reads manifest/pipeline.json: the pipeline, and what its last finished run noted of the inputs."""
        try:
            return receipts.read_document(self.folder, IDENTITY) or {}
        except DamagedRecord:
            return {}

    def has_files(self, receipt: str) -> bool:
        files = self.files_of(receipt)
        return files is not None and self.folder.has_all(files)

    def files_of(self, receipt: str) -> list[str] | None:
        """The files that a receipt names, or None if it cannot be read."""
        try:
            return list(receipts.read_head(self.folder, receipt)["files"])
        except DamagedRecord:
            return None

    def check_no_input_is_deleted(self, inputs: Iterable[str], stale: Iterable[str]) -> None:
        """Refuses to go on if an input is a file of a shard that this run would delete."""
        inside = [path for location in inputs if (path := path_within(self.folder.location, location))]
        for receipt in (
            [*stale, *self.folder.existing([DATASET]), *self.receipt_names(pending=True)] if inside else ()
        ):
            for file, path in product(self.files_of(receipt) or (), inside):
                if f"{file}/".startswith(f"{path}/") or fnmatchcase(file, path):
                    raise PipelineError(
                        f"{self.folder.describe(file)} is an input, but also a part of the output that this "
                        "run would replace; choose another output"
                    )

    def begin(self, identity: Record, stale: Iterable[str]) -> None:
        """Withdraws the manifest, clears what is stale or was left unfinished, and records the pipeline."""
        self.check_still_ours()
        self.folder.remove([MANIFEST])
        for name in [*stale, *self.folder.existing([DATASET])]:
            self.retire(name)
        for name in self.receipt_names(pending=True):
            if not self.folder.stat(name.removesuffix(PENDING)):  # else it is from a task that ran twice
                self.folder.remove(self.files_of(name) or [])
            self.folder.remove([name])
        self.write_document(IDENTITY, {"pipeline": identity})

    def retire(self, receipt: str) -> None:
        """Marks a shard as no longer done. `begin` then deletes its files."""
        self.folder.rename(receipt, receipt + PENDING)

    def withdraw(self, receipt: str, is_sound: bool) -> None:
        """Retires a damaged shard. If its receipt is not sound, only files that match it will be deleted."""
        with suppress(DamagedRecord, FileNotFoundError), self.scratch() as scratch:
            listed = receipts.read_head(self.folder, receipt)["files"]
            own = {
                f: listed[f]
                for f in self.folder.existing(listed)
                if is_sound or matches(self.folder, f, listed[f])
            }
            claim = stage(scratch / "receipt", receipts.receipt_of(receipt, {"files": own}, []))
            self.folder.publish({receipt + PENDING: claim.path})
        self.folder.remove([receipt])

    def write_document(self, name: str, record: Record) -> None:
        with self.scratch() as scratch:
            self._publish({name: stage(scratch / "document", [receipts.document_of(record)]).path})

    def commit(
        self, name: str, head: Record, lines: Iterable[bytes], files: Mapping[str, Staged], scratch: Path
    ) -> None:
        """Publishes files and their receipt. A task that runs twice, even at once, does no harm."""
        listed = {file: {"bytes": staged.size, "sha256": staged.sha256} for file, staged in files.items()}
        receipt = stage(scratch / "receipt", receipts.receipt_of(name, {"files": listed, **head}, lines))
        self._check_names_stay_apart(files)
        taken = self.folder.existing(files)
        if taken and not self.folder.existing([name + PENDING, name]):
            for file in taken:
                # A damaged receipt leaves files that nothing names. Equal bytes show whose they are.
                if not matches(self.folder, file, listed[file]):
                    self.check_still_ours()
                    raise OutputError(
                        f"{self.folder.describe(file)} is in the way, and no receipt shows that cropctl "
                        "wrote it; move it, or choose another output"
                    )
        self._publish({name + PENDING: receipt.path}, {file: staged.path for file, staged in files.items()})
        with suppress(FileNotFoundError):  # a second copy of this task has renamed it
            self.folder.rename(name + PENDING, name)

    def _check_names_stay_apart(self, names: Collection[str]) -> None:
        """Keys have been made safe. This catches what else goes into a name, such as a class."""
        last = {folded(name): name for name in names}
        if len(last) < len(names) and self.folder.needs_safe_names():
            name = next(name for name in names if last[folded(name)] != name)
            raise OutputError(
                f"{self.folder.describe(name)} and {last[folded(name)]} would be one file, since the disk "
                "ignores case; rename the class or the input that differs only in case"
            )

    def _publish(self, *batches: Mapping[str, Path]) -> None:
        """Gives files their names, one batch after another, unless this run has been replaced."""
        if not self._uploads_first:
            self.check_still_ours()
            for batch in batches:
                self.folder.publish(batch)
            return
        paths = {name: path for batch in batches for name, path in batch.items()}
        uploaded = {name: f"{SCRATCH}/{uuid.uuid4().hex}" for name in paths}
        self.folder.publish({uploaded[name]: path for name, path in paths.items()})
        try:
            self.check_still_ours()
        except OutputError:
            self.folder.remove(uploaded.values())
            raise
        with ThreadPoolExecutor(self.folder.waits) as threads:
            for batch in batches:
                list(threads.map(self.folder.rename, map(uploaded.__getitem__, batch), batch))


def stage(path: Path, chunks: Iterable[bytes]) -> Staged:
    """Writes a file into the scratch folder, ready to be published."""
    file = StagedFile(path)
    try:
        for chunk in chunks:
            file.write(chunk)
        return file.finish()
    finally:
        file.abandon()


def fingerprint(folder: Folder, name: str) -> Record:
    """A file's size and hash, as a receipt lists them."""
    with folder.open(name) as file:
        digest = hashlib.sha256()
        while chunk := file.read(4 << 20):
            digest.update(chunk)
        return {"bytes": file.tell(), "sha256": digest.hexdigest()}


def matches(folder: Folder, name: str, listed: Record) -> bool:
    entry = folder.stat(name)
    return bool(entry) and fingerprint(folder, name) == listed
