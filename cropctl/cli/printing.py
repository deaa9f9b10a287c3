"""Reports, in words."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from cropctl.dataset.verify import Verification
    from cropctl.job.report import Report

MOST_LISTED = 12


def say(text: str) -> None:
    click.echo(text, err=True)


def print_json(record: Mapping[str, Any]) -> None:
    click.echo(json.dumps(record, indent=2))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def in_bytes(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"


def listed(counts: Mapping[str, int]) -> str:
    shown = [f"{name} {count:,}" for name, count in list(counts.items())[:MOST_LISTED]]
    return ", ".join(shown + [f"and {len(counts) - len(shown):,} more"] * (len(counts) > len(shown)))


def print_warnings(warnings: Iterable[Mapping[str, Any]]) -> None:
    for warning in warnings:
        problem, _, way_out = warning["advice"].partition("; ")
        examples = ", ".join(warning["examples"])
        if warning["count"] > len(warning["examples"]):
            examples = f"{warning['count']:,} in all, such as {examples}"
        say(f"warning: {problem} ({examples}); {way_out}")


def print_report(report: "Report", *, failed: bool, quiet: bool, as_json: bool) -> None:
    from cropctl.job.report import verdict

    for failure in report.failed if failed or not quiet else ():
        say(f"{'error' if failed else 'skipped'}: {failure['error']}")
    print_warnings(report.warnings)
    if not quiet:
        details = {
            "splits": report.splits,
            "classes": report.classes,
            "objects": report.objects,
            "not kept by the label format": report.no_room,
            "dropped": report.dropped,
            "ignored": report.ignored,
        }
        for title, counts in details.items():
            if counts:
                say(f"{title}: {listed(counts)}")
        say(_summary(report))
    if failed:
        say(f"error: {verdict(report)}")
    if as_json:
        print_json(report.as_dict())


def _summary(report: "Report") -> str:
    written, removed = (
        counted(report.shards_written, "shard"),
        counted(report.shards_removed, "outdated shard"),
    )
    work = {
        (True, True): f"removed {removed} and wrote {report.shards_written:,}",
        (True, False): f"wrote {written}",
        (False, True): f"removed {counted(report.shards_removed, 'shard')}, whose inputs are gone",
        (False, False): "nothing to do",
    }[bool(report.shards_written), bool(report.shards_removed)]
    failures = f" ({len(report.failed):,} failed)" if report.failed else ""
    made = f"{counted(report.samples, 'sample')} from {counted(report.inputs, 'input')}{failures}"
    stored = f"{in_bytes(report.bytes)} in {counted(report.shards, 'shard')}"
    return f"{report.output}: {made}, {stored}; {work}, {report.seconds:.1f} s"


def print_verification(verdict: "Verification", *, quiet: bool, as_json: bool) -> None:
    for problem in verdict.problems:
        say(f"error: {problem['error']}")
    if verdict.repaired:
        shards = counted(verdict.shards_to_redo, "shard")
        say(f"{verdict.output}: run its pipeline again, which will redo {shards}")
    elif verdict.problems:
        say(
            f"{verdict.output}: {counted(len(verdict.problems), 'problem')}; "
            "add --repair, and then run its pipeline again"
        )
    elif not quiet:
        say(f"{verdict.output}: {counted(verdict.files, 'file')}, {in_bytes(verdict.bytes)}, all as written")
    if as_json:
        print_json({"ok": not verdict.problems, **asdict(verdict)})
