"""The report of a run."""

from dataclasses import asdict, dataclass, field
from typing import Any

from cropctl.config.keys import Config
from cropctl.core.findings import STRICT_VERDICT, describe_warning
from cropctl.core.types import Record
from cropctl.dataset.receipts import THINNED
from cropctl.errors import InputError
from cropctl.job.empty_results import why_all_are_dropped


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


def report_of(manifest: Record, notes: Record, **of_this_run: Any) -> Report:
    """Builds the report from a manifest, the notes beside it, and what only this run knows."""
    same = ("inputs", "samples", "bytes", "splits", "dropped", "objects", "no_room", "failed")
    return Report(
        shards=sum(bool(shard["samples"]) for shard in manifest["shards"]),
        classes=dict(zip(manifest["classes"] or (), manifest["class_counts"], strict=True)),
        ignored=notes["ignored"],
        left_out=notes["left_out"],
        choices=notes["choices"],
        warnings=notes["warnings"],
        mask_pixels=manifest.get("mask_pixels", {}),
        buckets=manifest.get("buckets", {}),
        **{key: manifest[key] for key in same},
        **of_this_run,
    )


def nothing_made(inputs: int, failed: list[Record]) -> Record:
    """Stands in for the manifest of a run that stopped before it wrote anything."""
    empty = {key: dict[str, int]() for key in ("splits", "dropped", "objects", "no_room")}
    lists = {key: list[Any]() for key in ("shards", "classes", "class_counts")}
    return {"inputs": inputs, "failed": failed, "samples": 0, "bytes": 0, **empty, **lists}


def why_unfinished(config: Config, manifest: Record, notes: Record, output: str) -> str | None:
    """Why a run with this result counts as failed, and writes no manifest. None if it has succeeded."""
    failed = f"{len(manifest['failed']):,} of {manifest['inputs']:,} inputs failed"
    if len(manifest["failed"]) == manifest["inputs"]:
        return f"{failed}, so there is nothing to write to {output}; mend them or the pipeline, and run again"
    if manifest["failed"] and config.on_error == "fail":
        return (
            f"{failed}, so {output} has no manifest.json; mend or remove them and run again, or leave them "
            "out with --on-error skip"
        )
    if manifest.get("samples") == 0 and manifest["dropped"].keys() - {THINNED}:
        return why_all_are_dropped(manifest["dropped"])
    if notes["warnings"] and config.on_warning == "fail":
        return STRICT_VERDICT
    return None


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
