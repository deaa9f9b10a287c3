"""Words the errors for masks that need a map, or whose map does not fit. Each offers a `--mask-map`."""

import shlex
from collections.abc import Iterable, Sequence
from itertools import count

from cropctl import kernels
from cropctl.errors import InputError
from cropctl.images.mask_values import (
    MOST_COUNTED,
    OTHER,
    Colour,
    MaskLayout,
    MaskMap,
    colour_key,
    is_gray,
    is_lossy_jpeg,
    lookup_for,
    snap_to_colours,
    sorted_value_names,
    value_name,
)
from cropctl.sources.masks.survey import MaskSurvey

MOST_OFFERED = 64  # entries of a map that an error offers


def objection_to_jpegs(colours: Sequence[Colour]) -> str:
    as_gray = all(map(is_gray, colours))
    names = [colour_key(colour, as_gray) for colour in colours[:MOST_OFFERED]]
    return (
        f"the masks are JPEGs, which blur their classes ({', '.join(names)}) into other values; use the "
        f"lossless originals, or give each pixel the nearest class with {flag_for_map(names)}"
    )


def objection_to_map(mask_map: MaskMap, survey: MaskSurvey, jpeg_colours: Sequence[Colour]) -> str | None:
    """Objects if `other` hides that the map does not fit. It reads masks until it meets a second id."""
    if OTHER not in mask_map.ids:
        return None
    # With an id of its own, `other` shows where it is used.
    marker = next(number for number in count() if number not in mask_map.output_ids)
    marking_map = MaskMap(mask_map.ids | {OTHER: marker}, transparent=mask_map.transparent)
    uses_other = False
    ids: set[int] = set()
    names: set[str] = set()
    for header, pixels in survey.all_pixels():
        layout = MaskLayout(header.info.shape[-1], header.info.dtype, header.info.palette)
        try:
            if is_lossy_jpeg(header):
                pixels = snap_to_colours(pixels, jpeg_colours)
            counted = kernels.count_values(pixels, MOST_COUNTED)
            values = counted[0][None] if counted else pixels  # as a picture of one row
            ids.update(lookup_for(marking_map, layout).apply(values).ravel().tolist())
        except InputError:
            return None  # the run names the file, and what is wrong with it
        if marker in ids:
            uses_other = True
            ids.remove(marker)
            ids.add(mask_map.ids[OTHER])
        if len(ids) > 1:
            return None
        if len(names) < MOST_OFFERED:
            for value in values[0, :MOST_OFFERED]:
                without_alpha = value[:3] if len(value) > 2 else value[:1]
                names.add(value_name(without_alpha))
    if not uses_other:
        return None
    offered = sorted_value_names(names)[:MOST_OFFERED]
    return (
        f"`input.masks.map` gives every pixel the id {ids.pop()}, since the masks hold {', '.join(offered)}; "
        f"list the values that they hold, as with {flag_for_map(offered)}"
    )


def flag_for_map(values: Iterable[str]) -> str:
    entries = ",".join(f"{value}={number}" for number, value in enumerate(values))
    return f"`--mask-map {shlex.quote(entries)}`"
