"""What `plan` foresees, in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from cropctl.cli.printing import counted, listed, say


def print_plan(future: Mapping[str, Any], *, skips: bool, quiet: bool) -> None:
    if not quiet:
        parts = (_steps(future["steps"]), _splits(future), _remarks(future))
        click.echo("\n\n".join("\n".join(lines) for lines in parts))
    for failure in future["failed"] if not (skips and quiet) else ():
        say(f"{'will be skipped' if skips else 'will fail'}: {failure['error']}")
    for obstacle in future["obstacles"]:
        say(f"a run would stop: {obstacle}")
    if future["failed"] and not skips:
        say(
            f"error: {len(future['failed']):,} of {future['inputs']:,} inputs will fail; "
            "mend or remove them, or leave them out with `on_error: skip`"
        )


def _table(rows: Sequence[Sequence[str]], numbers: Sequence[int]) -> Iterator[str]:
    """The columns in `numbers` are set to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.rjust(widths[n]) if n in numbers else cell.ljust(widths[n]) for n, cell in enumerate(row)
        )
        yield "   ".join(cells).rstrip()


def _steps(steps: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    roles = [role for role in ("image", "mask", "pair") if role in steps[0]]
    rows = [[step["step"], f"{step['samples']:,}", *(_shape(step.get(r)) for r in roles)] for step in steps]
    titles = [f"{role} (height, width, channels)" if role == "image" else role for role in roles]
    return _table([["step", "samples", *titles], *rows], [1])


def _shape(shapes: Mapping[str, Any] | None) -> str:
    if not shapes:
        return ""
    sides = (
        f"{low}..{high}" if low < high else str(low) for low, high in (shapes["height"], shapes["width"])
    )
    return f"({', '.join(sides)}, {'|'.join(map(str, shapes['channels']))}) {'|'.join(shapes['dtypes'])}"


def _splits(future: Mapping[str, Any]) -> Iterator[str]:
    def row(name: str, samples: int, shards: int, uncertain: bool) -> list[str]:
        return [name, *(f"{'at most ' * uncertain}{count:,}" for count in (samples, shards))]

    rows = [
        row(name, samples, future["shards_by_split"][name], name in future["uncertain_splits"])
        for name, samples in future["splits"].items()
    ]
    rows.append(row("all", future["samples"], future["shards"], future["upper_bound"]))
    return _table([["split", "samples", "shards"], *rows], [1, 2])


def _remarks(future: Mapping[str, Any]) -> Iterator[str]:
    if future["upper_bound"]:
        yield (
            "upper bound: the pixels decide which samples `keep_empty` thins; "
            f"at least {future['samples_at_least']:,} stay"
        )
    yield f"padding: {_percent(future['padding'])} of the samples' pixels"
    yield f"cropped away: {_percent(future['cropped_away'])} of the images' pixels"
    if future["ignored"]:
        yield f"ignored: {listed(future['ignored'])}"
    yield f"{future['output']}: {_work(future)}"


def _percent(share: float) -> str:
    return "0%" if not share else f"{share:.1%}" if share >= 0.001 else "under 0.1%"


def _work(future: Mapping[str, Any]) -> str:
    write, remove = counted(future["shards_to_write"], "shard"), future["shards_to_remove"]
    replaced = f" in place of {remove:,} out of date" if remove else ""
    return {
        "new": f"a run would write {write}",
        "taken": f"is taken; once it is free, a run would write {write}",
        "out of date": f"a rerun would keep {future['shards_to_keep']:,} and write {write}{replaced}",
        "unfinished": "every shard stands, but there is no complete manifest; a rerun would try to finish it",
        "up to date": "up to date; a rerun has nothing to do",
    }[future["state"]]
