"""Chooses the value that masks have in padding, and wherever nothing is labelled."""

from collections.abc import Collection, Sequence
from itertools import count

import numpy as np

from cropctl.errors import PipelineError
from cropctl.geometry.provenance import Fill
from cropctl.images.header import UINT8
from cropctl.images.mask_values import (
    OTHER,
    WHITE,
    MaskMap,
    background_as_stored,
    colour_key,
    is_gray,
    is_lossy_jpeg,
    rgb_of,
)
from cropctl.sources.job import Job
from cropctl.sources.masks.objections import MOST_OFFERED, flag_for_map
from cropctl.sources.masks.survey import MaskSurvey, SurveyedMask

_IGNORE = 255  # the id that trainers ignore, as in Pascal VOC, Cityscapes and mmsegmentation


def choose_fill(job: Job, survey: MaskSurvey) -> Fill | None:
    """Returns what masks are padded with: the value that trainers ignore, in any set that can have one.

    It is None if no step can pad, so that a later job on this output is free to choose.
    """
    masks = job.config.input.masks
    if job.config.input.area or survey.has_gaps_once_warped():
        return _ignore_value(job, survey)
    if masks and masks.fill:
        return masks.fill
    if job.paints:
        return (_fill_for_painting(job),)
    if not (job.traces or any(step.may_pad for step in job.config.steps)):
        return None
    if job.mask_map:
        nodata = job.mask_map.nodata_after(_shared_nodata(survey.masks))
        if nodata is not None:
            return (nodata,)
        return (_fill_for_map(job, job.mask_map),)
    return _fill_of_earlier_run(survey) or _fill_for_values(job, survey.masks)


def _fill_of_earlier_run(survey: MaskSurvey) -> Fill | None:
    first = next(survey.picked(), None)
    if not first:
        return None
    stored = first.files["mask"].info
    return stored.fill if stored else None


def _fill_for_painting(job: Job) -> int:
    if job.mask_map:
        return _fill_for_map(job, job.mask_map)
    assert job.config.input.masks and job.catalog
    if job.config.input.masks.paint == "classes" and 1 < len(job.catalog.names) < _IGNORE:
        return _IGNORE
    return 0


def _fill_for_map(job: Job, mask_map: MaskMap) -> int:
    ids = set(mask_map.ids.values())
    background = int(job.mask_background[0])
    lists_black = "0" in mask_map.ids or "#000000" in mask_map.ids
    if mask_map.ids.get(OTHER) == _IGNORE and not lists_black:  # as in {7: 0, other: 255}
        return _IGNORE
    if len(ids | {background}) <= 2:  # here `other` may be the foreground, as in {0: 0, other: 1}
        return background
    if OTHER in mask_map.ids:
        return mask_map.ids[OTHER]
    if min(ids) < 0:  # such as PyTorch's -100
        return min(ids)
    return _IGNORE if mask_map.dtype == UINT8 else background


def _fill_for_values(job: Job, masks: Sequence[SurveyedMask]) -> Fill | None:
    """Returns the fill of masks that keep the values which their files hold."""
    if not masks:
        return None
    nodata = _shared_nodata(masks)
    if nodata is not None:
        return (nodata,)
    labels = job.config.input.labels
    traces_instances = labels and labels.trace == "instances"
    if not traces_instances and _hold_class_ids(masks):
        return (_IGNORE,)

    info = masks[0].header.info
    channels = info.shape[-1]
    background = next(iter(background_as_stored(job.mask_background, channels, info.palette)), 0)
    if isinstance(background, str):
        opaque = (*rgb_of(background), 255)
        return opaque[:channels]
    return (background,)


def _shared_nodata(masks: Sequence[SurveyedMask]) -> float | None:
    spellings = {repr(mask.header.info.nodata) for mask in masks}  # NaN is not equal to itself
    return masks[0].header.info.nodata if len(spellings) == 1 else None


def _hold_class_ids(masks: Sequence[SurveyedMask]) -> bool:
    """True if the masks hold 8-bit ids of three or more classes, so that 255 is free to mean "ignore"."""
    values_by_mask = []
    for mask in masks:
        if not (mask.colours and all(map(is_gray, mask.colours))):
            return False
        if is_lossy_jpeg(mask.header):  # without a map, these have two levels
            return False
        values_by_mask.append({colour[0] for colour in mask.colours})
    values = set().union(*values_by_mask)
    return len(values) > 2 and not _are_gray_levels(values) and not _are_instances(values_by_mask)


def _are_gray_levels(values: set[int]) -> bool:
    """True if white is a class: one of a few that are spread out to be seen, or the top of a soft edge."""
    are_spread_out = len(values) <= 6 and min(values - {0}) >= 50
    has_soft_edges = not values.isdisjoint(range(240, _IGNORE))
    return _IGNORE in values and (are_spread_out or has_soft_edges)


def _are_instances(values_by_mask: Sequence[set[int]]) -> bool:
    """True if every mask counts up from 1, to a number that varies. A mask of classes skips some."""
    all_count_up = all(values == set(range(len(values))) for values in values_by_mask)
    counts = {len(values) for values in values_by_mask if len(values) > 1}
    return all_count_up and len(counts) > 2


# --- The ignore value, in a job with an area or with masks that cover only a part of their images ---


def _ignore_value(job: Job, survey: MaskSurvey) -> Fill:
    """Returns the fill, which is also what masks have where nothing is labelled. So it must be no class."""
    masks = job.config.input.masks
    if masks and masks.fill:
        if job.paints and masks.fill[0] in _painted_ids(job):
            raise _no_ignore_value(f"`fill: {masks.fill[0]}` is the id of a class", "leave --mask-fill out")
        return masks.fill  # only the user knows if a value in mask files means "ignore" already
    if job.mask_map:
        return (_free_value_after_map(job, job.mask_map, survey),)
    if job.paints:
        return (_free_value_for_painting(job),)
    for fill in (_fill_of_earlier_run(survey), (_shared_nodata(survey.masks),)):
        if fill and len(fill) == 1 and fill[0] is not None and fill[0] not in job.mask_background:
            return (fill[0],)
    return (_free_value_in_files(survey.masks),)


def is_nodata_the_background(job: Job, survey: MaskSurvey) -> bool:
    """True for masks of one class whose 0 is tagged as NoData, as QGIS does when it rasterises polygons."""
    if not any(mask.nodata in job.mask_background for _, mask in survey.placed_masks):
        return False
    return survey.has_at_most_two_values()


def _no_ignore_value(cause: str, remedy: str) -> PipelineError:
    return PipelineError(
        f"where nothing is labelled, masks need a value that is no class, but {cause}", remedy
    )


def _painted_ids(job: Job) -> Collection[int]:
    """Returns the ids that a painted mask is known to use. Those of instances vary from image to image."""
    assert job.config.input.masks and job.catalog
    if job.mask_map:
        return job.mask_map.output_ids - {_IGNORE}
    if job.config.input.masks.paint == "classes":
        return range(len(job.catalog.names) + 1)
    return (0,)


def _free_value_for_painting(job: Job) -> int:
    assert job.config.input.masks
    if job.config.input.masks.paint == "classes":
        has_8_bits = _IGNORE not in _painted_ids(job)
    else:
        has_8_bits = bool(job.config.output.writer_class.cannot_hold_npy)
    return _IGNORE if has_8_bits else int(np.iinfo(np.uint16).max)


def _free_value_after_map(job: Job, mask_map: MaskMap, survey: MaskSurvey) -> int:
    nodata = None if job.paints else mask_map.nodata_after(_shared_nodata(survey.masks))
    if nodata is not None and nodata not in job.mask_background:
        return nodata
    usual = _fill_for_map(job, mask_map)
    if usual == _IGNORE or usual < 0:
        return usual
    highest = int(np.iinfo(mask_map.dtype).max)
    if highest in mask_map.output_ids:
        raise _no_ignore_value(
            f"`input.masks.map` gives a class the id {highest}",
            f"give it another, or choose the value, as with --mask-fill {_unused_id(mask_map.output_ids)}",
        )
    return highest


def _free_value_in_files(masks: Sequence[SurveyedMask]) -> int:
    if not masks:
        return _IGNORE  # each mask fails by itself
    dtype = masks[0].header.info.dtype
    if dtype != UINT8:  # instances may have any id, so it must be an end of the range
        return int(np.iinfo(dtype).max) if dtype.kind == "u" else -1
    colours = sorted({colour for mask in masks for colour in mask.colours})
    as_gray = all(map(is_gray, colours))
    is_free = as_gray and WHITE not in colours and not any(is_lossy_jpeg(mask.header) for mask in masks)
    if _hold_class_ids(masks) or (is_free and all(mask.colours for mask in masks)):
        return _IGNORE
    if not 0 < len(colours) <= MOST_OFFERED:
        raise _no_ignore_value("they hold too many to tell", "choose one, as with --mask-fill 255")
    names = [colour_key(colour, as_gray) for colour in colours]
    remedy = f"number the classes with {flag_for_map(names)}, which leaves 255 free"
    if as_gray:
        remedy += f", or choose the value, as with --mask-fill {_unused_id([gray for gray, _, _ in colours])}"
    raise _no_ignore_value(f"they hold the classes {', '.join(names)}", remedy)


def _unused_id(ids: Collection[int]) -> int:
    """Returns a value to offer, as far from both black and white as can be."""
    return next(value for value in count(128) if value not in ids)
