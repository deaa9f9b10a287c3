"""Tells whether an output folder holds an earlier run of this pipeline, of another, or something else."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from cropctl.core.caching import cached_attribute
from cropctl.core.models import Place, dotted
from cropctl.core.types import Record
from cropctl.dataset import receipts
from cropctl.dataset.output import OutputFolder
from cropctl.dataset.receipts import IDENTITY, MANIFEST
from cropctl.errors import PipelineError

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


@dataclass
class EarlierRun:
    """What the last run of the same pipeline recorded."""

    output: OutputFolder
    notes: Record  # manifest/pipeline.json
    manifest: Record | None  # None if that run did not succeed
    has_other_paths: bool = False  # the output was moved, or else its inputs were other files
    objection: PipelineError | None = None  # to raise if they were, which a stale shard shows

    @property
    def classes(self) -> list[str]:
        """The classes that it numbered. The notes have them too, since a run that fails has no manifest."""
        return list(self.notes.get("classes") or (self.manifest or {}).get("classes") or ())

    @cached_attribute
    def is_complete(self) -> bool:
        """Whether it has a manifest, and every file is still there. Only `verify` looks inside them."""
        if not self.manifest:
            return False
        names = [listed["receipt"] for listed in receipts.listed_in(self.manifest)]
        return self.output.folder.has_all(names) and all(map(self.output.has_files, names))


def find_earlier_run(
    output: OutputFolder, identity: Record, paths: Collection[Place], overwrite: bool
) -> EarlierRun | None:
    """What an earlier run of this pipeline left here, or None if there was none.

    `paths` are the places in the pipeline that name inputs. They alone change when an output is moved.
    Raises a `PipelineError` if the folder holds something that this run may not replace.
    """
    notes, manifest = output.notes(), output.manifest()
    recorded = notes or manifest
    changes = {}
    if recorded:
        defaults = _DEFAULTS_OF_VERSION_1 if recorded["format_version"] == 1 else {}
        changes = dict(_differences(recorded["pipeline"], identity, (), defaults))
    if recorded and not changes:
        return EarlierRun(output, notes, manifest)
    if changes.keys() == {("input", "classes")}:
        # Without the inputs' stamp, so that the run does not end before it has applied the list.
        earlier = EarlierRun(output, notes | {"inputs": None}, manifest)
        listed = identity["input"].get("classes")
        if earlier.classes and isinstance(listed, list) and listed[: len(earlier.classes)] == earlier.classes:
            return earlier  # the list only pins the ids that the output has
    if recorded and changes.keys() == {("input", "ignore")} and _ignores_more(recorded["pipeline"], identity):
        return EarlierRun(output, notes | {"inputs": None}, manifest)
    names = output.receipt_names()
    has_shards = any(map(output.files_of, names))
    objection = None
    if has_shards and not overwrite and recorded:
        objection = PipelineError(
            f"{output.folder.describe('')} holds the output of another pipeline "
            f"({'; '.join(changes.values())})",
            "add --overwrite to replace it, or choose another output",
        )
    if recorded and all(place in paths for place in changes):
        return EarlierRun(output, notes, manifest, has_other_paths=True, objection=objection)
    if objection:
        raise objection
    if has_shards and not overwrite:
        raise PipelineError(
            f"{output.folder.describe(IDENTITY)} is missing or damaged, so the shards there may be of "
            "another pipeline",
            "add --overwrite to replace them, or choose another output",
        )
    if not (recorded or has_shards) and (foreign := output.folder.existing([MANIFEST, IDENTITY]) + names):
        raise PipelineError(
            f"{output.folder.describe(foreign[0])} is not part of a cropctl output that can be read, and "
            "will not be replaced",
            "move it, or choose another output",
        )
    return None


def _ignores_more(old: Record, new: Record) -> bool:
    """Whether `input.ignore` has only gained words that a stop offers for files among the images.

    The sources' stamps show what those change, so the shards that they do not touch can stay.
    """
    before = set(old["input"].get("ignore", ()))
    after = set(new["input"].get("ignore", ()))
    return before < after and all(word in ("captions", "table") or word[0] == "." for word in after - before)


def _differences(old: Any, new: Any, place: Place, old_defaults: Record) -> Iterator[tuple[Place, str]]:
    """Yields each place at which two pipelines differ, and how, in words."""
    if old is None and new == old_defaults.get(".".join(key for key in place if isinstance(key, str))):
        return
    if (
        isinstance(old, dict)
        and isinstance(new, dict)
        and (place[:-1] != ("steps",) or old.keys() == new.keys())
    ):
        for key in old | new:
            yield from _differences(old.get(key), new.get(key), (*place, key), old_defaults)
    elif place == ("steps",) and old and new and len(old) == len(new):
        for position, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(*pair, (*place, position), old_defaults)
    elif old != new:
        was, now = ("the default" if value is None else str(value).replace("'", "") for value in (old, new))
        yield place, f"{dotted(place)} was {was}, and is now {now}"
