"""The wording of what `inspect` found in images, pairs, labels and masks."""

from collections.abc import Iterator, Mapping, Sequence
from math import floor
from typing import Any

from cropctl.cli.summaries import (
    counted,
    escaped,
    in_bytes,
    listed,
    print_lines,
    print_warnings,
    say,
    table_lines,
)

_EXIF_ORIENTATIONS = {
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
        print_lines(_all_lines(stats))
    for failure in stats["unreadable"]:
        say(f"unreadable: {failure['error']}")
    if not quiet:
        for choice in stats["choices"]:
            say(f"chosen: {choice}")
    if stats["left_out"] and not quiet:
        say(f"left out: {listed(stats['left_out'])}")
    print_warnings(stats["warnings"])


def _all_lines(stats: Mapping[str, Any]) -> Iterator[str]:
    yield from _image_lines(stats)
    if "pairs" in stats:
        yield ""
        yield from _pair_lines(stats["pairs"])
    yield from _statistics_lines(stats)
    if "labels" in stats:
        yield ""
        yield from _label_lines(stats["labels"])
    if "masks" in stats:
        yield ""
        yield from _mask_lines(stats)
    if "duplicates" in stats:
        yield ""
        yield from _duplicate_lines(stats["duplicates"])


def _indented_table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Yields a table in which every column but the first holds numbers."""
    for line in table_lines(rows, right_aligned=range(1, len(rows[0]))):
        yield f"  {line}"


# Images


def _image_lines(stats: Mapping[str, Any]) -> Iterator[str]:
    totals = f"{stats['path']}: {_totals(stats, 'image')}"
    if stats["unreadable"]:
        totals += f"; {len(stats['unreadable']):,} unreadable"
    yield totals
    yield from _header_lines(stats)


def _pair_lines(pairs: Mapping[str, Any]) -> Iterator[str]:
    totals = _totals(pairs, "pair")
    if pairs["missing"]:
        totals += f"; {pairs['missing']:,} missing"
    if pairs["unusable"]:
        totals += f"; {pairs['unusable']:,} unreadable or not fitting"
    yield totals
    yield from _header_lines(pairs)


def _totals(stats: Mapping[str, Any], noun: str) -> str:
    megapixels = stats["pixels"] / 1e6
    return f"{counted(stats['images'], noun)}, {in_bytes(stats['bytes'])}, {megapixels:,.1f} megapixels"


def _header_lines(stats: Mapping[str, Any]) -> Iterator[str]:
    shared_sizes = {size: count for size, count in stats["commonest_sizes"].items() if count > 1}
    orientations = {_EXIF_ORIENTATIONS[code]: count for code, count in stats["exif_orientations"].items()}
    text_by_title = {
        "formats": _counts(stats["formats"]),
        "dtypes": _counts(stats["dtypes"]),
        "channels": _counts(stats["channels"]),
        "scale": _counts({f"x{scale}": count for scale, count in stats.get("scales", {}).items()}),
        "width": _spread(stats["width"]),
        "height": _spread(stats["height"]),
        "depth": _spread(stats.get("depth", {})),
        "commonest": _counts(shared_sizes),
        "EXIF": _counts(orientations),
        "GeoTIFFs": f"{stats['georeferenced']:,}" if stats["georeferenced"] else "",
        "CRS": _counts(stats["crs"]),
        "pixel size": _counts(stats["pixel_sizes"]),
        "NoData": _counts(stats["nodata"]),
        "levels": _counts(stats["levels"]),
        "pages": _counts(stats["pages"]),
        "sharpness": ", ".join(f"{name} {value:g}" for name, value in stats.get("sharpness", {}).items()),
    }
    for title, text in text_by_title.items():
        if text:
            yield f"  {title:<10} {text}"


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


def _spread(lengths: Mapping[str, int]) -> str:
    if len(set(lengths.values())) <= 1:
        return str(lengths.get("min", ""))
    return "{min} to {max}, median {median}; nine in ten from {p5} to {p95}".format_map(lengths)


def _statistics_lines(stats: Mapping[str, Any]) -> Iterator[str]:
    """Yields the channels of the images and of their pairs: in the whole set, and then in each split."""
    splits = sorted(stats["statistics_by_split"], key=lambda split: split != "train")
    # Normalising by any other figures would let the held-out images leak into the training.
    split_to_normalise_by = "train" if "train" in splits else None
    for split in (None, *splits):
        for group in _groups_in(stats, split):
            yield ""
            yield from _channel_lines(group, "image", split)
            if split == split_to_normalise_by:
                yield f"  {group['step']}"
        if "pairs" in stats:
            for group in _groups_in(stats["pairs"], split):
                yield ""
                yield from _channel_lines(group, "pair", split)


def _groups_in(stats: Mapping[str, Any], split: str | None) -> Sequence[Mapping[str, Any]]:
    """Returns the statistics of one split, or for None those of the whole set."""
    groups: Sequence[Mapping[str, Any]] = (
        stats["statistics_by_split"].get(split, ()) if split else stats["statistics"]
    )
    return groups


def _channel_lines(group: Mapping[str, Any], noun: str, split: str | None) -> Iterator[str]:
    """Yields each channel's statistics, for a group of pictures that have the same dtype and channels."""
    channels = "as RGB" if group["color"] else f"with {counted(group['channels'], 'channel')}"
    title = f"{counted(group['images'], noun)} of {group['dtype']} {channels}"
    yield f"{split}: {title}" if split else title
    for statistic in ("min", "max", "mean", "std", "p2", "p50", "p98"):
        if statistic in group:
            cells = ["no data" if number is None else f"{number:.7g}" for number in group[statistic]]
            yield f"  {statistic:<4} " + " ".join(cell.rjust(12) for cell in cells)


# Labels


def _label_lines(labels: Mapping[str, Any]) -> Iterator[str]:
    totals = (
        f"labels ({labels['format']}, {labels['task']}): {counted(labels['objects'], 'object')} in "
        f"{counted(labels['images'], 'image')}"
    )
    if labels["images_without_objects"]:
        totals += f"; {labels['images_without_objects']:,} without any"
    yield totals
    if labels["objects"]:
        yield from _indented_table(_class_rows(labels))
        yield ""
        yield "objects that some tile shows whole, and the number of tiles"
        yield from _indented_table(_tiling_rows(labels["tilings"]))


def _class_rows(labels: Mapping[str, Any]) -> list[list[str]]:
    """Returns the titles, a row for each class, and a row for all classes together."""
    count_keys = ["objects", "images"]
    if labels["crowds"]:
        count_keys.append("crowds")
    titles = ["class", *count_keys, *labels["splits"], "longer side: min", "median", "p95", "max"]
    has_one_tiling = len(labels["tilings"]) == 1
    if has_one_tiling:
        titles.append("whole")

    all_classes = {**labels, "name": "all", "whole": [labels["tilings"][0]["whole"]]}
    rows = [titles]
    for class_stats in (*labels["classes"], all_classes):
        numbers = [class_stats[key] for key in count_keys]
        numbers += class_stats["splits"].values()
        numbers += [class_stats["longer_side"].get(key) for key in ("min", "median", "p95", "max")]
        row = [escaped(class_stats["name"])]  # before the columns are measured
        row += ["" if number is None else f"{number:,}" for number in numbers]
        if has_one_tiling:
            row.append(_share_shown_whole(class_stats["whole"][0]))
        rows.append(row)
    return rows


def _tiling_rows(tilings: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """Returns the titles and a row for each tile size, with a column for each overlap."""
    tile_counts = [f"({tiling['tiles']:,})" for tiling in tilings]
    count_width = max(len(count) for count in tile_counts)
    cells = {}
    for tiling, count in zip(tilings, tile_counts, strict=True):
        share = _share_shown_whole(tiling["whole"])
        cells[tiling["size"], tiling["overlap"]] = f"{share} {count.rjust(count_width)}"

    sizes = dict.fromkeys(tiling["size"] for tiling in tilings)
    overlaps = dict.fromkeys(tiling["overlap"] for tiling in tilings)
    rows = [["size", *(f"overlap {overlap}" for overlap in overlaps)]]
    for size in sizes:
        rows.append([size, *(cells.get((size, overlap), "") for overlap in overlaps)])
    return rows


def _share_shown_whole(share: float | None) -> str:
    """Rounds down, so that 100% means every object."""
    if share is None:
        return ""
    if share == 1:
        return "100%"
    return f"{floor(share * 1000 + 1e-9) / 10}%"


# Masks


def _mask_lines(stats: Mapping[str, Any]) -> Iterator[str]:
    masks = counted(sum(stats["masks"].values()), "mask")
    pixels_by_split = stats["mask_pixels"]
    if pixels_by_split is None:
        yield f"{masks}, with too many values to be classes; were they blurred, or saved as JPEG?"
        return
    yield f"{masks}, with {counted(len(stats['masks_with_value']), 'value')}"
    if pixels_by_split:
        yield from _indented_table(_mask_value_rows(stats["masks_with_value"], pixels_by_split))


def _mask_value_rows(
    masks_with_value: Mapping[str, int], pixels_by_split: Mapping[str, Mapping[str, int]]
) -> list[list[str]]:
    """Returns the titles and a row for each value, with two columns for each split."""
    titles = ["value", "masks"]
    for split in pixels_by_split:
        titles += [f"pixels in {split}", "share"]
    totals = {split: sum(pixels.values()) for split, pixels in pixels_by_split.items()}

    rows = [titles]
    for value, mask_count in masks_with_value.items():
        row = [value, f"{mask_count:,}"]
        for split, pixels in pixels_by_split.items():
            pixel_count = pixels.get(value, 0)
            row += [f"{pixel_count:,}", f"{pixel_count / totals[split]:.3%}"]
        rows.append(row)
    return rows


# Duplicates


def _duplicate_lines(duplicates: Mapping[str, Any]) -> Iterator[str]:
    groups = duplicates["groups"]
    yield (
        f"duplicates: {counted(len(groups), 'group')}, {counted(duplicates['surplus'], 'image')} to drop; "
        f"{duplicates['across_splits']:,} across splits, {duplicates['across_classes']:,} across classes"
    )
    if duplicates["compared_as_files_only"]:
        count = duplicates["compared_as_files_only"]
        yield f"  huge images, stacks and volumes, compared only as files: {count:,}"
    for group in sorted(groups, key=_harmful_first):
        line = f"  {', '.join(group['images'])}"
        for kind in ("splits", "classes"):
            if len(group[kind]) > 1:
                line += f" ({kind} {', '.join(group[kind])})"
        yield line


def _harmful_first(group: Mapping[str, Any]) -> tuple[bool, bool]:
    """A sort key that puts the groups across splits first, and then those across classes."""
    return len(group["splits"]) < 2, len(group["classes"]) < 2
