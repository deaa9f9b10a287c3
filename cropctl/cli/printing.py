"""Reports, in words."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from cropctl.core.findings import STRICT_VERDICT, describe_warning

if TYPE_CHECKING:
    from cropctl.dataset.verify import Verification
    from cropctl.job.report import Report

MOST_LISTED = 12
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(line: str) -> str:
    """Spells out control characters. One in a file's name could forge a line, or command the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], line)


def say(line: str) -> None:
    click.echo(escaped(line), err=True)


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
    return _first_of([f"{name} {count:,}" for name, count in counts.items()])


def listed_shares(counts: Mapping[str, int]) -> str:
    """As `0 (97.5%), 1 (2.5%)`. A share that is not nothing never shows as 0."""
    total = sum(counts.values())
    shares = {name: count / total for name, count in counts.items()}
    return _first_of([f"{name} ({f'{s:.1%}' if s >= 0.001 else '<0.1%'})" for name, s in shares.items()])


def _first_of(items: list[str]) -> str:
    more = len(items) - MOST_LISTED
    return ", ".join(items[:MOST_LISTED] + [f"and {more:,} more"] * (more > 0))


def print_warnings(warnings: Iterable[Mapping[str, Any]]) -> None:
    for warning in warnings:
        say(describe_warning(warning))


def print_report(report: "Report", verdict: str | None, *, quiet: bool, as_json: bool) -> None:
    """Prints what a run made. The `verdict` says why it failed, if it did."""
    for failure in report.failed if verdict or not quiet else ():
        say(f"{'error' if verdict not in (None, STRICT_VERDICT) else 'skipped'}: {failure['error']}")
    if not quiet:
        objects: dict[str, int] = {
            what: report.objects[what] for what in ("read", "merged", "written") if what in report.objects
        }
        if report.objects.get("dropped"):
            objects["dropped"] = report.objects["dropped"]
        for choice in report.choices:
            say(f"chosen: {choice}")
        classes = report.classes
        if len(classes) > MOST_LISTED:  # such as the numbers between two labels
            classes = {name: count for name, count in classes.items() if count}
        details = {
            "splits": report.splits,
            "classes": classes,
            "buckets": report.buckets,
            "objects": objects,
            "dropped": report.dropped,
            "left out": report.left_out,
        }
        for title, counts in details.items():
            if counts:
                say(f"{title}: {listed(counts)}")
        for split, pixels in report.mask_pixels.items():
            if pixels:
                say(f"mask values{f' in {split}' if report.splits else ''}: {listed_shares(pixels)}")
        for hint in report.hints:
            say(f"hint: {hint}")
    print_warnings(report.warnings)
    if not quiet and (report.samples or not verdict):
        say(_summary_of_merge(report) if "merged" in report.objects else _summary(report))
    if verdict:
        say(f"error: {verdict}")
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
        (False, True): f"removed {removed}",
        (False, False): "nothing to do",
    }[bool(report.shards_written), bool(report.shards_removed)]
    if report.inputs_gone:
        work = f"{counted(report.inputs_gone, 'input')} gone; {work}"
    failures = f" ({len(report.failed):,} failed)" if report.failed else ""
    made = f"{counted(report.samples, 'sample')} from {counted(report.inputs, 'input')}{failures}"
    stored = f"{in_bytes(report.bytes)} in {counted(report.shards, 'shard')}"
    return f"{report.output}: {made}, {stored}; {work}, {report.seconds:.1f} s"


def _summary_of_merge(report: "Report") -> str:
    failures = f" ({len(report.failed):,} failed)" if report.failed else ""
    made = f"{counted(report.objects['written'], 'object')} in {counted(report.inputs, 'image')}{failures}"
    work = "nothing to do" if report.up_to_date else f"wrote {in_bytes(report.bytes)}"
    return f"{report.output}: {made}; {work}, {report.seconds:.1f} s"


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
