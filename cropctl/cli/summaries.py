"""The wording of what a run, `verify` and `plan` report, and the pieces that all reports share."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from cropctl.dataset.verify import Verification
    from cropctl.job.report import Report

_MOST_LISTED = 12
_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


# The pieces that all reports share


def escaped(line: str) -> str:
    """Spells out control characters. One in a file's name could forge a line, or command the terminal."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], line)


def say(line: str) -> None:
    """Prints a line on standard error."""
    click.echo(escaped(line), err=True)


def print_lines(lines: Iterable[str]) -> None:
    """Prints lines on standard output."""
    click.echo("\n".join(escaped(line) for line in lines))


def print_json(record: Mapping[str, Any]) -> None:
    click.echo(json.dumps(record, indent=2))


def print_warnings(warnings: Iterable[Mapping[str, Any]]) -> None:
    from cropctl.core.findings import describe_warning  # it brings NumPy, which `--help` must not load

    for warning in warnings:
        say(describe_warning(warning))


def counted(count: int, noun: str) -> str:
    """Returns text such as `1 shard` or `2,000 shards`."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"


def in_bytes(size: float) -> str:
    """Returns text such as `1.25 MB`."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"


def listed(counts: Mapping[str, int]) -> str:
    """Returns text such as `train 800, val 200`."""
    return _shortened_list([f"{name} {count:,}" for name, count in counts.items()])


def _listed_shares(counts: Mapping[str, int]) -> str:
    """Returns text such as `0 (97.5%), 1 (2.5%)`. A tiny share never shows as 0."""
    total = sum(counts.values())
    items = []
    for name, count in counts.items():
        share = count / total
        percent = f"{share:.1%}" if share >= 0.001 else "<0.1%"
        items.append(f"{name} ({percent})")
    return _shortened_list(items)


def _shortened_list(items: list[str]) -> str:
    text = ", ".join(items[:_MOST_LISTED])
    if len(items) > _MOST_LISTED:
        text += f", and {len(items) - _MOST_LISTED:,} more"
    return text


def table_lines(rows: Sequence[Sequence[str]], right_aligned: Collection[int]) -> Iterator[str]:
    """Yields the rows with their columns aligned. `right_aligned` has the positions of columns of numbers."""
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = []
        for column, cell in enumerate(row):
            if column in right_aligned:
                cells.append(cell.rjust(widths[column]))
            else:
                cells.append(cell.ljust(widths[column]))
        yield "   ".join(cells).rstrip()


# A run


def print_report(report: "Report", verdict: str | None, *, quiet: bool, as_json: bool) -> None:
    """Prints what a run made. The `verdict` says why the run failed, if it did."""
    from cropctl.core.findings import STRICT_VERDICT  # late, as in `print_warnings`

    if verdict or not quiet:
        label = "skipped" if verdict in (None, STRICT_VERDICT) else "error"
        for failure in report.failed:
            say(f"{label}: {failure['error']}")
    if not quiet:
        for line in _report_details(report):
            say(line)
    print_warnings(report.warnings)
    if not quiet and (report.samples or not verdict):
        say(_merge_summary(report) if "merged" in report.objects else _run_summary(report))
    if verdict:
        say(f"error: {verdict}")
    if as_json:
        print_json(report.as_dict())


def _report_details(report: "Report") -> Iterator[str]:
    for choice in report.choices:
        yield f"chosen: {choice}"

    classes = report.classes
    if len(classes) > _MOST_LISTED:  # many may be empty, such as the numbers between two labels
        classes = {name: count for name, count in classes.items() if count}
    objects: dict[str, int] = {}
    for name in ("read", "merged", "written"):
        if name in report.objects:
            objects[name] = report.objects[name]
    if report.objects.get("dropped"):
        objects["dropped"] = report.objects["dropped"]
    counts_by_title = {
        "splits": report.splits,
        "classes": classes,
        "buckets": report.buckets,
        "objects": objects,
        "dropped": report.dropped,
        "left out": report.left_out,
    }
    for title, counts in counts_by_title.items():
        if counts:
            yield f"{title}: {listed(counts)}"

    for split, pixels in report.mask_pixels.items():
        if pixels:
            title = f"mask values in {split}" if report.splits else "mask values"
            yield f"{title}: {_listed_shares(pixels)}"
    for hint in report.hints:
        yield f"hint: {hint}"


def _run_summary(report: "Report") -> str:
    samples = f"{counted(report.samples, 'sample')} from {_inputs(report, 'input')}"
    storage = f"{in_bytes(report.bytes)} in {counted(report.shards, 'shard')}"
    work = _work_done(report)
    if report.inputs_gone:
        work = f"{counted(report.inputs_gone, 'input')} gone; {work}"
    return f"{report.output}: {samples}, {storage}; {work}, {report.seconds:.1f} s"


def _work_done(report: "Report") -> str:
    removal = f"removed {counted(report.shards_removed, 'outdated shard')}"
    if report.shards_removed and report.shards_written:
        return f"{removal} and wrote {report.shards_written:,}"
    if report.shards_removed:
        return removal
    if report.shards_written:
        return f"wrote {counted(report.shards_written, 'shard')}"
    return "nothing to do"


def _merge_summary(report: "Report") -> str:
    objects = f"{counted(report.objects['written'], 'object')} in {_inputs(report, 'image')}"
    work = "nothing to do" if report.up_to_date else f"wrote {in_bytes(report.bytes)}"
    return f"{report.output}: {objects}; {work}, {report.seconds:.1f} s"


def _inputs(report: "Report", noun: str) -> str:
    """Returns text such as `20 inputs (2 failed)`."""
    text = counted(report.inputs, noun)
    if report.failed:
        text += f" ({len(report.failed):,} failed)"
    return text


# `verify`


def print_verification(verification: "Verification", *, quiet: bool, as_json: bool) -> None:
    output = verification.output
    for problem in verification.problems:
        say(f"error: {problem['error']}")
    if verification.repaired:
        shards = counted(verification.shards_to_redo, "shard")
        say(f"{output}: run its pipeline again, which will redo {shards}")
    elif verification.problems:
        problems = counted(len(verification.problems), "problem")
        say(f"{output}: {problems}; add --repair, and then run its pipeline again")
    elif not quiet:
        files = counted(verification.files, "file")
        say(f"{output}: {files}, {in_bytes(verification.bytes)}, all as written")
    if as_json:
        print_json({"ok": not verification.problems, **asdict(verification)})


# `plan`


def print_plan(planned: Mapping[str, Any], *, skips_failures: bool, quiet: bool) -> None:
    """Prints what a run would do. `skips_failures` is true under `on_error: skip`."""
    if not quiet:
        print_lines([*_step_table(planned["steps"]), "", *_split_table(planned), "", *_plan_details(planned)])
    for failure in planned["failed"]:
        if not skips_failures:
            say(f"will fail: {failure['error']}")
        elif not quiet:
            say(f"will be skipped: {failure['error']}")
    print_warnings(planned["warnings"])
    for obstacle in planned["obstacles"]:
        say(f"a run would stop: {obstacle}")
    if planned["failed"] and not skips_failures:
        say(
            f"error: {len(planned['failed']):,} of {planned['inputs']:,} inputs will fail; "
            "fix or remove them, or leave them out with `on_error: skip`"
        )


def _step_table(steps: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    depth = "depth, " if "depth" in steps[0].get("image", ()) else ""
    all_titles = {"image": f"image ({depth}height, width, channels)", "mask": "mask", "pair": "pair"}
    titles = {role: title for role, title in all_titles.items() if role in steps[0]}
    rows = [["step", "samples", *titles.values()]]
    for step in steps:
        shapes = [_shapes(step.get(role)) for role in titles]
        rows.append([step["step"], f"{step['samples']:,}", *shapes])
    return table_lines(rows, right_aligned=[1])


def _shapes(shapes: Mapping[str, Any] | None) -> str:
    """Returns text such as `(480..600, 640, 1|3) uint8`."""
    if not shapes:
        return ""
    sides = [_length_range(*shapes[side]) for side in ("depth", "height", "width") if side in shapes]
    channels = "|".join(str(count) for count in shapes["channels"])
    dtypes = "|".join(shapes["dtypes"])
    return f"({', '.join(sides)}, {channels}) {dtypes}"


def _length_range(least: int, most: int) -> str:
    return f"{least}..{most}" if least < most else str(least)


def _split_table(planned: Mapping[str, Any]) -> Iterator[str]:
    rows = [["split", "samples", "shards"]]
    for split, samples in planned["splits"].items():
        shards = planned["shards_by_split"][split]
        rows.append(_split_row(split, samples, shards, split in planned["uncertain_splits"]))
    rows.append(_split_row("all", planned["samples"], planned["shards"], planned["upper_bound"]))
    return table_lines(rows, right_aligned=[1, 2])


def _split_row(split: str, samples: int, shards: int, is_upper_bound: bool) -> list[str]:
    prefix = "at most " if is_upper_bound else ""
    return [split, f"{prefix}{samples:,}", f"{prefix}{shards:,}"]


def _plan_details(planned: Mapping[str, Any]) -> Iterator[str]:
    for choice in planned["choices"]:
        yield f"chosen: {choice}"
    if planned["left_out"]:
        yield f"left out: {listed(planned['left_out'])}"
    if planned["buckets"]:
        yield f"buckets: {listed(planned['buckets'])}"
    if planned["dropped"]:
        yield f"dropped: {listed(planned['dropped'])}"
    if planned["undecided"]:
        undecided = " and ".join(planned["undecided"])
        yield f"upper bound: the pixels decide {undecided}; at least {planned['samples_at_least']:,} stay"
    yield f"padding: {_percent(planned['padding'])} of the samples' pixels"
    yield f"cropped away: {_percent(planned['cropped_away'])} of the images' pixels"
    has_output = os.path.abspath(planned["output"]) != os.path.abspath(os.devnull)
    yield f"{planned['output']}: {_work_to_do(planned)}" if has_output else _work_to_do(planned)


def _percent(share: float) -> str:
    if not share:
        return "0%"
    if share < 0.001:
        return "under 0.1%"
    return f"{share:.1%}"


def _work_to_do(planned: Mapping[str, Any]) -> str:
    new_shards = counted(planned["shards_to_write"], "shard")
    removal = ""
    if planned["shards_to_remove"]:
        removal = f", remove {planned['shards_to_remove']:,} outdated"
    work_by_state = {
        "new": f"a run would write {new_shards}",
        "taken": f"holds something else; once that is gone, a run would write {new_shards}",
        "out of date": f"a rerun would keep {planned['shards_to_keep']:,}{removal} and write {new_shards}",
        "unfinished": "all shards are there, but no complete manifest; a rerun would try to finish it",
        "up to date": "up to date; a rerun has nothing to do",
    }
    return work_by_state[planned["state"]]
