"""What `inspect` found, in words."""

from collections.abc import Iterator, Mapping
from typing import Any

import click

from cropctl.cli.printing import counted, in_bytes, say

_TURNS = {
    "2": "mirrored",
    "3": "upside down",
    "4": "mirrored and upside down",
    "5": "mirrored and on their side",
    "6": "turned left",
    "7": "mirrored and on their other side",
    "8": "turned right",
}


def print_image_stats(stats: Mapping[str, Any], *, quiet: bool) -> None:
    if not quiet:
        click.echo("\n".join(_lines(stats)))
    for failure in stats["unreadable"]:
        say(f"unreadable: {failure['error']}")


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
        "ignored": _counts(stats["ignored"]),
    }
    yield from (f"  {title:<10} {text}" for title, text in rows.items() if text)
    for group in stats["statistics"]:
        kind = "as RGB" if group["color"] else f"with {counted(group['channels'], 'channel')}"
        yield f"\n{counted(group['images'], 'image')} of {group['dtype']} {kind}"
        for figure in ("min", "max", "mean", "std"):
            numbers = ("no data" if number is None else f"{number:.7g}" for number in group[figure])
            yield f"  {figure:<4} " + " ".join(f"{number:>12}" for number in numbers)
        yield f"  {group['step']}"


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


def _spread(lengths: Mapping[str, int]) -> str:
    if len(set(lengths.values())) <= 1:
        return str(lengths.get("min", ""))
    return "{min} to {max}, median {median}; nine in ten from {p5} to {p95}".format_map(lengths)
