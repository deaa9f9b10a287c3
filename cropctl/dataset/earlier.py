"""Tells whether an output folder holds an earlier run of this pipeline, of another, or something else."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from cropctl.core.caching import cached_attribute
from cropctl.core.models import Place, dotted
from cropctl.core.types import Record
from cropctl.dataset import receipts
from cropctl.dataset.output import OutputFolder
from cropctl.dataset.receipts import IDENTITY, MANIFEST
from cropctl.errors import PipelineError
from cropctl.storage.listing import IgnoredFiles

# A pipeline is recorded without the keys that are at their defaults. These had another default in format
# version 1, so a command that spells one out is still the command that made such an output.
_DEFAULTS_OF_VERSION_1: dict[str, Any] = {  # by place, without a step's position: `steps.tile.edge`
    "input.duplicates": "keep",
    "output.split_by": "source",
    "input.labels.min_visible": 0.3,
    "input.labels.unlabelled": "background",
    "input.masks.fill": [0],
    "input.exif": "apply",
}


INPUT_AS_READ = "input"  # in the notes: the pipeline's `input`, with the keys that were recognised


@dataclass
class EarlierRun:
    """What the last run of the same pipeline recorded."""

    output: OutputFolder
    notes: Record  # manifest/pipeline.json
    manifest: Record | None  # None if that run did not succeed
    has_other_paths: bool = False  # the output was moved, or else its inputs were other files
    objection: PipelineError | None = None  # to raise if they were other files, which a stale shard shows

    @property
    def classes(self) -> list[str]:
        """The classes that the run numbered. The notes have them too, since a failed run has no manifest."""
        for document in (self.notes, self.manifest):
            if document and document.get("classes"):
                return list(document["classes"])
        return []

    @cached_attribute
    def is_complete(self) -> bool:
        """True if the run has a manifest, and every file is still there. Only `verify` looks inside them."""
        if not self.manifest:
            return False
        names = [listed["receipt"] for listed in receipts.listed_in(self.manifest)]
        return self.output.folder.has_all(names) and all(self.output.has_files(name) for name in names)


def find_earlier_run(
    output: OutputFolder, identity: Record, paths: Collection[Place], overwrite: bool
) -> EarlierRun | None:
    """Returns what an earlier run of this pipeline left here, or None if there was none.

    `paths` are the places in the pipeline that name inputs. They alone change when an output is moved.
    Raises a `PipelineError` if the folder holds something that this run may not replace.
    """
    notes = output.notes()
    manifest = output.manifest()
    recorded = notes or manifest
    if not recorded:
        _check_unrecorded_folder(output, overwrite)
        return None

    old_defaults = _DEFAULTS_OF_VERSION_1 if recorded["format_version"] == 1 else {}
    changes = dict(_differences(recorded["pipeline"], identity, (), old_defaults))
    if not changes:
        return EarlierRun(output, notes, manifest)

    # Without the inputs' stamp, so that the run does not end before it has applied the change.
    unstamped = EarlierRun(output, notes | {"inputs": None}, manifest)
    if notes.get(INPUT_AS_READ) == identity["input"] and all(place[0] == "input" for place in changes):
        return unstamped  # it is the pipeline that --print-pipeline gave
    if changes.keys() == {("input", "classes")} and _pins_class_ids(identity, unstamped.classes):
        return unstamped
    if changes.keys() == {("input", "ignore")} and _ignores_more(recorded["pipeline"], identity):
        return unstamped

    objection = None
    if _has_shards(output, output.receipt_names()) and not overwrite:
        objection = _other_pipeline_error(output, changes)
    if all(place in paths or (*place, 0) in paths for place in changes):  # a key may have several paths
        return EarlierRun(output, notes, manifest, has_other_paths=True, objection=objection)
    if objection:
        raise objection
    return None


def _has_shards(output: OutputFolder, receipt_names: list[str]) -> bool:
    return any(output.files_of(name) for name in receipt_names)


def _other_pipeline_error(output: OutputFolder, changes: Mapping[Place, str]) -> PipelineError:
    return PipelineError(
        f"{output.folder.describe('')} holds the output of another pipeline ({'; '.join(changes.values())})",
        "add --overwrite to replace it, or choose another output",
    )


def _check_unrecorded_folder(output: OutputFolder, overwrite: bool) -> None:
    """Raises a `PipelineError` if a folder that records no pipeline has files that a run would replace."""
    receipt_names = output.receipt_names()
    if _has_shards(output, receipt_names):
        if overwrite:
            return
        raise PipelineError(
            f"{output.folder.describe(IDENTITY)} is missing or damaged, so the shards there may be of "
            "another pipeline",
            "add --overwrite to replace them, or choose another output",
        )
    foreign = output.folder.existing([MANIFEST, IDENTITY]) + receipt_names
    if foreign:
        raise PipelineError(
            f"{output.folder.describe(foreign[0])} is not part of a cropctl output that can be read, and "
            "will not be replaced",
            "move it, or choose another output",
        )


def _pins_class_ids(pipeline: Record, earlier_classes: list[str]) -> bool:
    """True if `input.classes` is a list that only pins the ids that the output has."""
    listed = pipeline["input"].get("classes")
    if not (earlier_classes and isinstance(listed, list)):
        return False
    return listed[: len(earlier_classes)] == earlier_classes


def _ignores_more(old: Record, new: Record) -> bool:
    """True if `input.ignore` has only gained words that a stop offers for files among the images.

    The sources' stamps show what those change, so the shards that they do not touch can stay.
    """
    before = set(old["input"].get("ignore", ()))
    after = set(new["input"].get("ignore", ()))
    if not before < after:
        return False
    return all(word in ("captions", "table") or IgnoredFiles([word]) for word in after - before)


def _differences(old: Any, new: Any, place: Place, old_defaults: Record) -> Iterator[tuple[Place, str]]:
    """Yields each place at which two pipelines differ, and how, in words."""
    place_without_positions = ".".join(key for key in place if isinstance(key, str))
    if old is None and new == old_defaults.get(place_without_positions):
        return
    are_sections = isinstance(old, dict) and isinstance(new, dict)
    are_other_steps = are_sections and place[:-1] == ("steps",) and old.keys() != new.keys()
    if are_sections and not are_other_steps:
        for key in old | new:
            yield from _differences(old.get(key), new.get(key), (*place, key), old_defaults)
    elif place == ("steps",) and old and new and len(old) == len(new):
        for position, (old_step, new_step) in enumerate(zip(old, new, strict=True)):
            yield from _differences(old_step, new_step, (*place, position), old_defaults)
    elif old != new:
        yield place, f"{dotted(place)} was {_in_words(old)}, and is now {_in_words(new)}"


def _in_words(value: object) -> str:
    if value is None:
        return "the default"
    return str(value).replace("'", "")
