"""What `inspect` found in labels and masks, in words."""

from collections.abc import Iterator, Mapping, Sequence
from math import floor
from typing import Any

from cropctl.cli.printing import counted, escaped
from cropctl.cli.tables import table

_SIDES = ("min", "median", "p95", "max")


def label_lines(labels: Mapping[str, Any]) -> Iterator[str]:
    empty = labels["images_without_objects"]
    yield (
        f"labels ({labels['format']}, {labels['task']}): {counted(labels['objects'], 'object')} in "
        f"{counted(labels['images'], 'image')}" + f"; {empty:,} without any" * bool(empty)
    )
    if labels["objects"]:
        yield from _indented(_class_table(labels))
        yield ""
        yield "objects that some tile shows whole, and the number of tiles"
        yield from _indented(_tiling_table(labels["tilings"]))


def mask_lines(stats: Mapping[str, Any]) -> Iterator[str]:
    masks, by_split = counted(sum(stats["masks"].values()), "mask"), stats["mask_pixels"]
    if by_split is None:
        yield f"{masks}, with too many values to be classes; were they blurred, or saved as JPEG?"
        return
    yield f"{masks}, with {counted(len(stats['masks_with_value']), 'value')}"
    rows = [["value", "masks", *(title for split in by_split for title in (f"pixels in {split}", "share"))]]
    totals = {split: sum(pixels.values()) for split, pixels in by_split.items()}
    for value, having in stats["masks_with_value"].items():
        rows.append([value, f"{having:,}"])
        for split, pixels in by_split.items():
            rows[-1] += f"{pixels.get(value, 0):,}", f"{pixels.get(value, 0) / totals[split]:.3%}"
    yield from _indented(rows) if by_split else ()


def _indented(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    return (f"  {line}" for line in table(rows, range(1, len(rows[0]))))


def _class_table(labels: Mapping[str, Any]) -> list[list[str]]:
    """The share of each class that is shown whole has a column only if there is a single tiling."""
    counts = ["objects", "images", *["crowds"] * bool(labels["crowds"])]
    has_whole = len(labels["tilings"]) == 1
    in_all = {**labels, "name": "all", "whole": [labels["tilings"][0]["whole"]]}
    rows = [["class", *counts, *labels["splits"], "longer side: min", *_SIDES[1:], *["whole"] * has_whole]]
    for own in (*labels["classes"], in_all):
        numbers = [
            *(own[key] for key in counts),
            *own["splits"].values(),
            *map(own["longer_side"].get, _SIDES),
        ]
        cells = ["" if number is None else f"{number:,}" for number in numbers]
        rows.append([escaped(own["name"]), *cells, *[_share(own["whole"][0])] * has_whole])
    return rows


def _tiling_table(tilings: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    tiles = [f"({tiling['tiles']:,})" for tiling in tilings]
    cells = {
        (tiling["size"], tiling["overlap"]): f"{_share(tiling['whole'])} {count:>{max(map(len, tiles))}}"
        for tiling, count in zip(tilings, tiles, strict=True)
    }
    sizes, overlaps = map(dict.fromkeys, zip(*cells, strict=True))
    rows = [[size, *(cells.get((size, overlap), "") for overlap in overlaps)] for size in sizes]
    return [["size", *(f"overlap {overlap}" for overlap in overlaps)], *rows]


def _share(share: float | None) -> str:
    """Rounds down, so that only all of them are 100%."""
    return "" if share is None else "100%" if share == 1 else f"{floor(share * 1000 + 1e-9) / 10}%"
