"""Settles what holds for all of a job's masks: their fill, the classes of JPEGs, and any objection."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace

from cropctl import kernels
from cropctl.core.table import Table
from cropctl.errors import InputError
from cropctl.images.mask_values import (
    BLACK,
    JPEG_NOISE,
    MOST_COUNTED,
    OTHER,
    WHITE,
    Colour,
    MaskLayout,
    MaskMap,
    colour_key,
    is_gray,
    is_lossy_jpeg,
    is_near,
    lookup_for,
    rgb_of,
    rounded_colour,
    snap_to_colours,
    sorted_value_names,
    value_name,
)
from cropctl.sources.job import Job, MaskRules
from cropctl.sources.mask_fill import choose_fill
from cropctl.sources.mask_survey import MaskSurvey
from cropctl.sources.source import Source
from cropctl.sources.stamps import stamp_with

_MOST_OFFERED = 64  # entries of a map that an error offers
_SAME_CLASS = 8  # colours this close are one, saved at two qualities


def with_mask_rules(job: Job, sources: Table[Source]) -> Job:
    """Reads masks only where the pipeline leaves one of these questions open."""
    if "mask" not in job.roles:
        return job
    rules = _rules(job, MaskSurvey(job, sources))
    return replace(job, mask_rules=rules, stamp=stamp_with(job.stamp, rules.fill, rules.jpeg_colours))


def _rules(job: Job, survey: MaskSurvey) -> MaskRules:
    fill = choose_fill(job, survey)
    if job.paints:
        return MaskRules(fill)
    found = _jpeg_classes(survey) if survey.may_have_jpegs else []
    if not job.mask_map:
        if len(found) > 2 or (len(found) == 2 and is_near(found[0], found[1:], 2 * JPEG_NOISE)):
            return MaskRules(fill, objection=_several_classes(found))
        return MaskRules(fill, _at_least_two(found))
    listed = _listed_colours(job.mask_map)
    jpeg_colours = _at_least_two([*listed, *(c for c in found if not is_near(c, listed, _SAME_CLASS))])
    return MaskRules(fill, jpeg_colours, _one_id_for_all(job.mask_map, survey, jpeg_colours))


def _jpeg_classes(survey: MaskSurvey) -> list[Colour]:
    classes: list[Colour] = []
    for mask in survey.masks:
        if not is_lossy_jpeg(mask.header):
            continue
        has_small_ids = sum(max(colour) < JPEG_NOISE for colour in mask.colours) > 1
        for colour in mask.colours:
            if has_small_ids and is_gray(colour) and colour not in classes:
                classes.append(colour)
            elif not is_near(colour, classes, _SAME_CLASS):
                classes.append(rounded_colour(colour))
    return sorted(classes)


def _at_least_two(colours: Sequence[Colour]) -> tuple[Colour, ...]:
    """Thin lines, such as cracks or vessels, fill no flat area. They are taken for black or white."""
    if len(colours) > 1:
        return tuple(colours)
    if not colours:
        return BLACK, WHITE
    return colours[0], WHITE if max(colours[0]) < 128 else BLACK


def _listed_colours(mask_map: MaskMap) -> list[Colour]:
    if mask_map.is_by_colour:
        return [rgb_of(key) for key in mask_map.ids if key.startswith("#")]
    return [(int(key),) * 3 for key in mask_map.ids if key.isdigit() and int(key) < 256]


def _several_classes(colours: Sequence[Colour]) -> str:
    as_gray = all(map(is_gray, colours))
    names = [colour_key(colour, as_gray) for colour in colours[:_MOST_OFFERED]]
    return (
        f"the masks are JPEGs, which blur their classes ({', '.join(names)}) into other values; use the "
        f"lossless originals, or give each pixel the nearest class with {_flag_for_map(names)}"
    )


def _one_id_for_all(mask_map: MaskMap, survey: MaskSurvey, jpeg_colours: Sequence[Colour]) -> str | None:
    """Objects if `other` hides that the map does not fit. It reads on until it meets a second id."""
    if OTHER not in mask_map.ids:
        return None
    ids: set[int] = set()
    names: set[str] = set()
    uses_other = False
    # With an id of its own, `other` shows where it is used.
    unused_id = next(n for n in range(len(mask_map.ids) + 2) if n not in mask_map.output_ids)
    marking = MaskMap(mask_map.ids | {OTHER: unused_id}, transparent=mask_map.transparent)
    for header, pixels in survey.all_pixels():
        layout = MaskLayout(header.info.shape[2], header.info.dtype, header.info.palette)
        try:
            if is_lossy_jpeg(header):
                pixels = snap_to_colours(pixels, jpeg_colours)
            counted = kernels.count_values(pixels, MOST_COUNTED)
            values = counted[0][None] if counted else pixels
            marked = set(lookup_for(marking, layout).apply(values).ravel().tolist())
        except InputError:
            return None  # the run names the file, and what is wrong with it
        uses_other |= unused_id in marked
        ids.update(mask_map.ids[OTHER] if n == unused_id else n for n in marked)
        if len(ids) > 1:
            return None
        if len(names) < _MOST_OFFERED:
            for value in values[0, :_MOST_OFFERED]:
                names.add(value_name(value[:3] if len(value) > 2 else value[:1]))
    if not uses_other:
        return None
    found = sorted_value_names(names)[:_MOST_OFFERED]
    return (
        f"`input.masks.map` gives every pixel the id {ids.pop()}, since the masks hold {', '.join(found)}; "
        f"list the values that they hold, as with {_flag_for_map(found)}"
    )


def _flag_for_map(values: Iterable[str]) -> str:
    entries = ",".join(f"{value}={number}" for number, value in enumerate(values))
    return f"`--set {shlex.quote(f'input.masks.map={entries}')}`"
