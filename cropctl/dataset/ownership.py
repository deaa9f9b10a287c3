"""The rule for which files are cropctl's to delete or replace. `OutputFolder` obeys it.

A file is cropctl's only if all of these hold:

1. A receipt of the output lists it. cropctl lists a file only if it has written it, and never writes over
   one that is there already, even if the bytes are equal.
2. It is still what was written: no link, and of the listed size and SHA-256. `--overwrite` waives this alone.
3. It is no input of the run, under any name.

The output's own records (`manifest.json`, and the receipts and scratch files in `manifest/`) need no
receipt, once `find_earlier_run` has found the folder to be an output or to have none of them.
"""

import hashlib
from array import array
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from cropctl.core.caching import cached_attribute
from cropctl.core.system import usable_cores
from cropctl.core.types import Array, Record
from cropctl.dataset import receipts
from cropctl.dataset.receipts import MANIFEST, PENDING, DamagedRecord
from cropctl.errors import CropctlError, PipelineError, machine_fault
from cropctl.storage.folder import Folder


class InputFiles:
    """The files that a run reads, known by what they are and not by how their paths are spelled."""

    def __init__(self, list_files: Callable[[], Iterable[tuple[Folder, str]]]) -> None:
        self._list_files = list_files

    def find(self, folder: Folder, name: str) -> str | None:
        """Returns the path by which the run reads this file, or None if it is no input."""
        identity = _identity_of(folder, name)
        if identity is None:
            return None
        position = self._hashes.searchsorted(hash(identity))
        if position == len(self._hashes) or self._hashes[position] != hash(identity):
            return None
        for input_folder, input_name in self._list_files():
            if _identity_of(input_folder, input_name) == identity:
                return input_folder.describe(input_name)
        return None

    @cached_attribute
    def _hashes(self) -> Array:
        """The sorted hashes of the identities, which take little memory even for millions of files."""
        hashes = array("q", (hash(_identity_of(folder, name)) for folder, name in self._list_files()))
        return np.sort(hashes)


def _identity_of(folder: Folder, name: str) -> object:
    """Returns what a file is under any name, or None if it cannot be reached, as through a loop of links."""
    try:
        return folder.identity(name)
    except OSError:
        return None


class Ownership:
    """Applies the rule to one output, for one run."""

    def __init__(self, folder: Folder, inputs: InputFiles, overwrite: bool) -> None:
        self.inputs = inputs
        self._folder = folder
        self._overwrite = overwrite

    def check_clearing(self, receipt_names: Iterable[str]) -> set[str]:
        """Checks that the files of these receipts may be deleted, and returns those that must stay.

        Raises a `PipelineError` for an input, and for a file that was finished and has changed since.
        """
        self._check_is_no_input(MANIFEST)
        must_stay = set()
        for receipt in receipt_names:
            files, is_trusted = self._files_of(receipt)
            for name in (receipt, *files):
                self._check_is_no_input(name)
            if is_trusted and self._overwrite:
                continue
            changed = self._changed(files)
            if changed and is_trusted:
                raise PipelineError(
                    f"{self._folder.describe(changed[0])} has been changed since cropctl wrote it, and this "
                    "run would replace it",
                    "copy it elsewhere if you need it, and add --overwrite",
                )
            must_stay.update(changed)
        return must_stay

    def _files_of(self, receipt: str) -> tuple[Record, bool]:
        """Returns the files that a receipt lists, and whether it shows that they were all written."""
        with suppress(DamagedRecord):
            head, _, _ = receipts.read_checked(self._folder, receipt)
            return head["files"], not receipt.endswith(PENDING)
        with suppress(DamagedRecord):
            return receipts.read_head(self._folder, receipt)["files"], False
        return {}, False

    def _check_is_no_input(self, name: str) -> None:
        if read_as := self.inputs.find(self._folder, name):
            raise PipelineError(
                f"{described_as_input(self._folder.describe(name), read_as)}, but also a part of the output "
                "that this run would replace",
                "choose another output",
            )

    def _changed(self, files: Mapping[str, Record]) -> list[str]:
        """Returns those of the listed files that are there, and are not what was written."""
        names = self._folder.existing(files)
        with ThreadPoolExecutor(usable_cores() + self._folder.extra_threads) as threads:
            verdicts = threads.map(lambda name: is_as_written(self._folder, name, files[name]), names)
            return [name for name, is_same in zip(names, verdicts, strict=True) if not is_same]


def described_as_input(path: str, read_as: str) -> str:
    """Says that a file is an input, with its other path if the run reads it by one."""
    if path == read_as:
        return f"{path} is an input"
    return f"{path} is an input (the same file as {read_as})"


def is_as_written(folder: Folder, name: str, listed: Record) -> bool:
    """True if the name is that of an ordinary file, with the size and hash that its receipt lists."""
    if folder.is_link(name) or not folder.stat(name):  # reading a pipe in its place would never end
        return False
    return fault_of(folder, name, listed) is None


def fingerprint(folder: Folder, name: str) -> Record:
    """Returns a file's size and hash, as a receipt lists them."""
    with folder.open(name) as file:
        digest = hashlib.sha256()
        while chunk := file.read(4 << 20):
            digest.update(chunk)
        return {"bytes": file.tell(), "sha256": digest.hexdigest()}


def fault_of(folder: Folder, name: str, listed: Record) -> str | None:
    """Says how a file differs from what its receipt lists. Returns None if it does not."""
    try:
        found = fingerprint(folder, name)
    except FileNotFoundError:
        return "is missing"
    except OSError as error:
        if isinstance(error, CropctlError):
            raise
        if fault := machine_fault(error):  # else a sound file would be taken for a damaged one
            raise fault from None
        return f"cannot be read: {error.strerror or error}"
    if found["bytes"] != listed["bytes"]:
        return f"is damaged: it has {found['bytes']:,} bytes, and was written with {listed['bytes']:,}"
    if found != listed:
        return "is damaged: its SHA-256 is not the one that it was written with"
    return None
