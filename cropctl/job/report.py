"""What every kind of job is told, what it answers, and the report that the user gets of it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from cropctl.config.keys import Config
from cropctl.core.findings import STRICT_VERDICT, describe_warning
from cropctl.core.types import Record
from cropctl.dataset.earlier import EarlierRun
from cropctl.dataset.receipts import (
    CLASS_UNKNOWN,
    IDENTITY,
    IN_TWO_SPLITS,
    ON_HELD_OUT_GROUND,
    OUTSIDE_AREA,
    THINNED,
)
from cropctl.errors import InputError
from cropctl.steps.tiles import SMALLER_THAN_TILE

# By the reason for which samples were dropped
_WAYS_TO_KEEP = {
    THINNED: "raise `keep_empty`",
    OUTSIDE_AREA: "look with `cropctl preview` at where the area lies",
    CLASS_UNKNOWN: "cut smaller samples, since too much of each is unlabelled to tell its `tile_class`",
    IN_TWO_SPLITS: (
        "cut smaller samples, or make the `region` of `split_by` several times as wide as one, in the "
        "source's pixels"
    ),
    ON_HELD_OUT_GROUND: "keep samples that overlap held-out scenes with `duplicates: keep`, though they leak",
    SMALLER_THAN_TILE: (
        "after `make_pair`, sizes count the small image's pixels, so divide the tile's size by the "
        "scale, or pad with `--edge pad`"
    ),
    "nodata": "look with `cropctl preview` at where the images have data",
    "duplicate": "keep the copies with `duplicates: keep`",
}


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
    """Returns the earlier run's outcome, if no input has changed. One that failed is always tried again."""
    if not (earlier and earlier.manifest) or earlier.manifest["failed"]:
        return None
    if stamp is None or earlier.notes.get("inputs") != stamp or not earlier.is_complete:
        return None
    if earlier.has_other_paths:
        earlier.output.write_document(IDENTITY, earlier.notes | {"pipeline": config.identity()})
    return Outcome(earlier.manifest, earlier.notes, up_to_date=True)


@dataclass(frozen=True, kw_only=True)
class Report:
    """What a run made. The counts are of the whole output, including shards kept from earlier runs."""

    output: str
    """The output's folder."""
    inputs: int
    """The images that were found, or that `untile` puts together."""
    samples: int
    """The samples in the output."""
    shards: int
    """The shards in the output."""
    shards_written: int
    """How many of them this run wrote."""
    shards_removed: int
    """How many earlier ones it found out of date."""
    bytes: int
    """The size of the shards' files."""
    seconds: float
    """How long the run took."""
    splits: dict[str, int]
    """Samples by split."""
    classes: dict[str, int]
    """Samples by class, in id order."""
    dropped: dict[str, int]
    """Samples that were left out, by reason."""
    ignored: dict[str, int]
    """What was found and not used, by kind."""
    objects: dict[str, int]
    """Labelled objects: read, written, cut, repaired, dropped, and in no sample."""
    no_room: dict[str, int]
    """What the labels' output format could not hold."""
    failed: list[dict[str, str]]
    """The `source` and the `error` of each bad input."""
    left_out: dict[str, int] = field(default_factory=dict)
    """Images, objects and the like that a rule has kept from the output, by kind."""
    choices: list[str] = field(default_factory=list)
    """What cropctl decided from the data, where the pipeline did not say."""
    warnings: list[dict[str, Any]] = field(default_factory=list)
    """What could harm training: each has a `kind`, a `count`, up to three `examples`, and `advice`."""
    hints: list[str] = field(default_factory=list)
    """Ways to a better output, where nothing is wrong with this one."""
    mask_pixels: dict[str, dict[str, int]] = field(default_factory=dict)
    """By split, or under `all`: the pixels of each value in the samples' masks, without their padding."""
    buckets: dict[str, int] = field(default_factory=dict)
    """Samples by the WIDTHxHEIGHT of their `aspect_bucket`."""
    up_to_date: bool = False
    """Whether the run had nothing to write or to remove."""
    inputs_gone: int = 0
    """The inputs of the last run that are no longer there, and whose samples this run removed."""

    def as_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return asdict(self)


def report_of(config: Config, outcome: Outcome, output: str, seconds: float) -> Report:
    manifest = outcome.manifest
    notes = outcome.notes
    return Report(
        output=output,
        inputs=manifest["inputs"],
        samples=manifest["samples"],
        shards=sum(bool(shard["samples"]) for shard in manifest["shards"]),
        shards_written=outcome.shards_written,
        shards_removed=outcome.shards_removed,
        bytes=manifest["bytes"],
        seconds=round(seconds, 3),
        splits=manifest["splits"],
        classes=dict(zip(manifest["classes"] or (), manifest["class_counts"], strict=True)),
        dropped=manifest["dropped"],
        ignored=notes["ignored"],
        objects=manifest["objects"],
        no_room=manifest["no_room"],
        failed=manifest["failed"],
        left_out=notes["left_out"],
        choices=notes["choices"],
        warnings=notes["warnings"],
        hints=_hints(config, outcome),
        mask_pixels=manifest.get("mask_pixels", {}),
        buckets=manifest.get("buckets", {}),
        up_to_date=outcome.up_to_date,
        inputs_gone=outcome.inputs_gone,
    )


def _hints(config: Config, outcome: Outcome) -> list[str]:
    jpeg_bytes = outcome.notes.get("jpeg_bytes")
    if not jpeg_bytes or "encode" in config.output.model_fields_set:
        return []
    growth = outcome.manifest["bytes"] / jpeg_bytes
    return [
        f"as lossless PNG the output is {growth:.1f} times the size of its JPEGs; `encode: jpeg` is smaller, "
        "and `encode: keep` copies those that no step changes"
    ]


def nothing_made(inputs: int, failed: list[Record]) -> Record:
    """Stands in for the manifest of a run that stopped before it wrote anything."""
    return {
        "inputs": inputs,
        "failed": failed,
        "samples": 0,
        "bytes": 0,
        "splits": {},
        "dropped": {},
        "objects": {},
        "no_room": {},
        "shards": [],
        "classes": [],
        "class_counts": [],
    }


def why_unfinished(config: Config, manifest: Record, notes: Record, output: str) -> str | None:
    """Returns why a run with this result fails and writes no manifest, or None if it has succeeded."""
    failed = f"{len(manifest['failed']):,} of {manifest['inputs']:,} inputs failed"
    if len(manifest["failed"]) == manifest["inputs"]:
        return f"{failed}, so there is nothing to write to {output}; fix them or the pipeline, and run again"
    if manifest["failed"] and config.on_error == "fail":
        return (
            f"{failed}, so {output} has no manifest.json; fix or remove them and run again, or leave them "
            "out with --on-error skip"
        )
    if manifest.get("samples") == 0 and manifest["dropped"].keys() - {THINNED}:
        return why_all_are_dropped(manifest["dropped"])
    if notes["warnings"] and config.on_warning == "fail":
        return STRICT_VERDICT
    return None


def why_all_are_dropped(dropped: Mapping[str, int]) -> str:
    counts = ", ".join(f"{reason} {count:,}" for reason, count in sorted(dropped.items()))
    return f"every sample is dropped ({counts}); {', or '.join(_ways_to_keep(dropped))}"


def why_split_is_empty(split: str, dropped: Mapping[str, int]) -> str:
    """`dropped` counts the samples of all the splits, by reason."""
    remedies = [*_ways_to_keep(dropped), "give it a larger share"]
    return (
        f"the split `{split}` has no sample, since all were empty, were dropped or failed; "
        f"{', or '.join(remedies)}"
    )


def _ways_to_keep(dropped: Mapping[str, int]) -> list[str]:
    """Returns a remedy for each reason. One that the table lacks is a key of `filter`."""
    return [_WAYS_TO_KEEP.get(reason, f"loosen the `filter`'s `{reason}`") for reason in sorted(dropped)]


def why_nothing_changed(failed: int, inputs: int, output: str) -> str:
    """Returns the verdict of a rerun that would delete samples whose inputs now fail."""
    return (
        f"{failed:,} of {inputs:,} inputs failed that have samples in {output}, so nothing was changed; "
        "fix or remove them and run again, or delete their samples with --overwrite --on-error skip"
    )


class InputsFailed(InputError):
    """Some inputs are bad, or gave a warning under `on_warning: fail`. No manifest was written."""

    def __init__(self, report: Report, verdict: str = "") -> None:
        super().__init__(verdict)
        self.args = report, verdict  # for pickle
        self.report = report
        """Its `failed` names each bad input, and its `warnings` each warning."""

    def __str__(self) -> str:
        errors = [failure["error"] for failure in self.report.failed]
        return "\n".join([*errors, *map(describe_warning, self.report.warnings), self.cause])
