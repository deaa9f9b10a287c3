"""The report of a run."""

from dataclasses import asdict, dataclass, field
from typing import Any

from cropctl.core.types import Record
from cropctl.errors import InputError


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
    warnings: list[dict[str, Any]] = field(default_factory=list)
    """What could harm training: each has a `kind`, a `count`, up to three `examples`, and `advice`."""

    def as_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return asdict(self)


def report_of(manifest: Record, notes: Record, **of_this_run: Any) -> Report:
    same = ("inputs", "samples", "bytes", "splits", "dropped", "objects", "no_room", "failed")
    return Report(
        shards=sum(bool(shard["samples"]) for shard in manifest["shards"]),
        classes=dict(zip(manifest["classes"] or (), manifest["class_counts"], strict=True)),
        ignored=notes["ignored"],
        warnings=notes["warnings"],
        **{key: manifest[key] for key in same},
        **of_this_run,
    )


class InputsFailed(InputError):
    """Some inputs are bad. All others were finished, and no manifest was written."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report
        """Its `failed` names each one."""

    def __str__(self) -> str:
        return "\n".join([*(failure["error"] for failure in self.report.failed), verdict(self.report)])


def verdict(report: Report) -> str:
    return (
        f"{len(report.failed):,} of {report.inputs:,} inputs failed, so {report.output} has no "
        "manifest.json; mend or remove them and run again, or leave them out with --on-error skip"
    )
