"""What `plan` and `inspect` found, in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from cropctl.cli.printing import counted, escaped, in_bytes, listed, print_warnings, say
from cropctl.cli.printing_labels import label_lines, mask_lines
from cropctl.cli.tables import table

_TURNS = {
    "2": "mirrored",
    "3": "upside down",
    "4": "mirrored and upside down",
    "5": "mirrored and on their side",
    "6": "turned left",
    "7": "mirrored and on their other side",
    "8": "turned right",
}


def print_plan(planned: Mapping[str, Any], *, skips: bool, quiet: bool) -> None:
    if not quiet:
        parts = (_steps(planned["steps"]), _splits(planned), _remarks(planned))
        click.echo("\n\n".join("\n".join(map(escaped, lines)) for lines in parts))
    for failure in planned["failed"] if not (skips and quiet) else ():
        say(f"{'will be skipped' if skips else 'will fail'}: {failure['error']}")
    print_warnings(planned["warnings"])
    for obstacle in planned["obstacles"]:
        say(f"a run would stop: {obstacle}")
    if planned["failed"] and not skips:
        say(
            f"error: {len(planned['failed']):,} of {planned['inputs']:,} inputs will fail; "
            "mend or remove them, or leave them out with `on_error: skip`"
        )


def _steps(steps: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    roles = [role for role in ("image", "mask", "pair") if role in steps[0]]
    rows = [[step["step"], f"{step['samples']:,}", *(_shape(step.get(r)) for r in roles)] for step in steps]
    titles = [f"{role} (height, width, channels)" if role == "image" else role for role in roles]
    return table([["step", "samples", *titles], *rows], [1])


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
    return table([["split", "samples", "shards"], *rows], [1, 2])


def _remarks(planned: Mapping[str, Any]) -> Iterator[str]:
    for choice in planned["choices"]:
        yield f"chosen: {choice}"
    if planned["left_out"]:
        yield f"left out: {listed(planned['left_out'])}"
    if planned["buckets"]:
        yield f"buckets: {listed(planned['buckets'])}"
    if planned["dropped"]:
        yield f"dropped: {listed(planned['dropped'])}"
    if undecided := " and ".join(planned["undecided"]):
        yield f"upper bound: the pixels decide {undecided}; at least {planned['samples_at_least']:,} stay"
    yield f"padding: {_percent(planned['padding'])} of the samples' pixels"
    yield f"cropped away: {_percent(planned['cropped_away'])} of the images' pixels"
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


def print_image_stats(stats: Mapping[str, Any], *, quiet: bool) -> None:
    if not quiet:
        click.echo("\n".join(map(escaped, _lines(stats))))
    for failure in stats["unreadable"]:
        say(f"unreadable: {failure['error']}")
    if stats["left_out"] and not quiet:
        say(f"left out: {listed(stats['left_out'])}")
    print_warnings(stats["warnings"])


def _lines(stats: Mapping[str, Any]) -> Iterator[str]:
    unreadable = f"; {len(stats['unreadable']):,} unreadable" if stats["unreadable"] else ""
    yield (
        f"{stats['path']}: {counted(stats['images'], 'image')}, {in_bytes(stats['bytes'])}, "
        f"{stats['pixels'] / 1e6:,.1f} megapixels{unreadable}"
    )
    rows = {
        "formats": _counts(stats["formats"]),
        "dtypes": _counts(stats["dtypes"]),
        "channels": _counts(stats["channels"]),
        "width": _spread(stats["width"]),
        "height": _spread(stats["height"]),
        "commonest": _counts({size: n for size, n in stats["commonest_sizes"].items() if n > 1}),
        "EXIF": _counts({_TURNS[n]: count for n, count in stats["exif_orientations"].items()}),
        "GeoTIFFs": f"{stats['georeferenced']:,}" if stats["georeferenced"] else "",
        "CRS": _counts(stats["crs"]),
        "pixel size": _counts(stats["pixel_sizes"]),
        "NoData": _counts(stats["nodata"]),
        "levels": _counts(stats["levels"]),
        "pages": _counts(stats["pages"]),
        "sharpness": ", ".join(f"{name} {value:g}" for name, value in stats.get("sharpness", {}).items()),
    }
    yield from (f"  {title:<10} {text}" for title, text in rows.items() if text)
    for group in stats["statistics"]:
        kind = "as RGB" if group["color"] else f"with {counted(group['channels'], 'channel')}"
        yield ""
        yield f"{counted(group['images'], 'image')} of {group['dtype']} {kind}"
        for figure in (name for name in ("min", "max", "mean", "std", "p2", "p50", "p98") if name in group):
            numbers = ("no data" if number is None else f"{number:.7g}" for number in group[figure])
            yield f"  {figure:<4} " + " ".join(f"{number:>12}" for number in numbers)
        yield f"  {group['step']}"
    if "labels" in stats:
        yield from ("", *label_lines(stats["labels"]))
    if "masks" in stats:
        yield from ("", *mask_lines(stats))
    if "duplicates" in stats:
        yield from ("", *_duplicate_lines(stats["duplicates"]))


def _duplicate_lines(found: Mapping[str, Any]) -> Iterator[str]:
    """The groups that do harm come first."""
    yield (
        f"duplicates: {counted(len(found['groups']), 'group')}, {counted(found['surplus'], 'image')} to drop"
        f"; {found['across_splits']:,} across splits, {found['across_classes']:,} across classes"
    )
    if huge := found["compared_as_files_only"]:
        yield f"  {counted(huge, 'huge image')} compared only as files"
    for group in sorted(found["groups"], key=lambda own: (len(own["splits"]) < 2, len(own["classes"]) < 2)):
        crossed = (f" ({kind} {', '.join(group[kind])})" for kind in ("splits", "classes") if group[kind][1:])
        yield f"  {', '.join(group['images'])}{''.join(crossed)}"


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


def _spread(lengths: Mapping[str, int]) -> str:
    if len(set(lengths.values())) <= 1:
        return str(lengths.get("min", ""))
    return "{min} to {max}, median {median}; nine in ten from {p5} to {p95}".format_map(lengths)
