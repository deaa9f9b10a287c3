"""What `plan` found, in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from cropctl.cli.printing import counted, listed, say


def print_plan(planned: Mapping[str, Any], *, skips: bool, quiet: bool) -> None:
    if not quiet:
        parts = (_steps(planned["steps"]), _splits(planned), _remarks(planned))
        click.echo("\n\n".join("\n".join(lines) for lines in parts))
    for failure in planned["failed"] if not (skips and quiet) else ():
        say(f"{'will be skipped' if skips else 'will fail'}: {failure['error']}")
    for obstacle in planned["obstacles"]:
        say(f"a run would stop: {obstacle}")
    if planned["failed"] and not skips:
        say(
            f"error: {len(planned['failed']):,} of {planned['inputs']:,} inputs will fail; "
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


def _splits(planned: Mapping[str, Any]) -> Iterator[str]:
    def row(name: str, samples: int, shards: int, uncertain: bool) -> list[str]:
        return [name, *(f"{'at most ' * uncertain}{count:,}" for count in (samples, shards))]

    rows = [
        row(name, samples, planned["shards_by_split"][name], name in planned["uncertain_splits"])
        for name, samples in planned["splits"].items()
    ]
    rows.append(row("all", planned["samples"], planned["shards"], planned["upper_bound"]))
    return _table([["split", "samples", "shards"], *rows], [1, 2])


def _remarks(planned: Mapping[str, Any]) -> Iterator[str]:
    if planned["upper_bound"]:
        yield (
            "upper bound: the pixels decide which samples `keep_empty` thins; "
            f"at least {planned['samples_at_least']:,} stay"
        )
    yield f"padding: {_percent(planned['padding'])} of the samples' pixels"
    yield f"cropped away: {_percent(planned['cropped_away'])} of the images' pixels"
    if planned["ignored"]:
        yield f"ignored: {listed(planned['ignored'])}"
    yield f"{planned['output']}: {_work(planned)}"


def _percent(share: float) -> str:
    return "0%" if not share else f"{share:.1%}" if share >= 0.001 else "under 0.1%"


def _work(planned: Mapping[str, Any]) -> str:
    write, remove = counted(planned["shards_to_write"], "shard"), planned["shards_to_remove"]
    removal = f", remove {remove:,} outdated" if remove else ""
    return {
        "new": f"a run would write {write}",
        "taken": f"holds something else; once that is gone, a run would write {write}",
        "out of date": f"a rerun would keep {planned['shards_to_keep']:,}{removal} and write {write}",
        "unfinished": "all shards are there, but no complete manifest; a rerun would try to finish it",
        "up to date": "up to date; a rerun has nothing to do",
    }[planned["state"]]
