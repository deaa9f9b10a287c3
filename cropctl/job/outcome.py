"""What every kind of job is told, and what it answers."""

from typing import NamedTuple

from cropctl.config.keys import Config
from cropctl.core.types import Record
from cropctl.dataset.earlier import EarlierRun
from cropctl.dataset.receipts import IDENTITY


class RunOptions(NamedTuple):
    """How to run. None of these changes a byte of the output."""

    workers: int | None = None
    overwrite: bool = False
    rebuild: bool = False
    scheduler: str | None = None
    memory: int | None = None
    owns_process: bool = False  # so it may fork or spawn, which not every program that imports it survives


class Outcome(NamedTuple):
    manifest: Record  # whether or not it was written
    notes: Record
    shards_written: int = 0
    shards_removed: int = 0
    up_to_date: bool = False
    inputs_gone: int = 0
    verdict: str | None = None  # why it has failed, where the manifest and the notes do not show that


def if_up_to_date(config: Config, earlier: EarlierRun | None, stamp: str | None) -> Outcome | None:
    """The earlier run's outcome, if no input has changed. One that failed is always tried again."""
    if not (earlier and earlier.manifest) or earlier.manifest["failed"]:
        return None
    if stamp is None or earlier.notes.get("inputs") != stamp or not earlier.is_complete:
        return None
    if earlier.has_other_paths:
        earlier.output.write_document(IDENTITY, earlier.notes | {"pipeline": config.identity()})
    return Outcome(earlier.manifest, earlier.notes, up_to_date=True)
