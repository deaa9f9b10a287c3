"""Chooses what masks are padded with, where the pipeline gives no `fill`.

Padding is unknown, so it gets the value that trainers ignore, in any set that can have one.
"""

from collections.abc import Sequence

from cropctl.geometry.provenance import Fill
from cropctl.images.header import UINT8, Header
from cropctl.images.mask_values import OTHER, MaskMap, background_as_stored, is_gray, is_lossy_jpeg, rgb_of
from cropctl.sources.job import Job
from cropctl.sources.mask_survey import MaskSurvey, SurveyedMask

IGNORE = 255  # as in Pascal VOC, Cityscapes and mmsegmentation


def choose_fill(job: Job, survey: MaskSurvey) -> Fill | None:
    """Returns None if no step can pad, so that a later job on this output is free to choose."""
    masks, labels = job.config.input.masks, job.config.input.labels
    if masks and masks.fill:
        return masks.fill
    if job.paints:
        return (_for_map(job, job.mask_map) if job.mask_map else _for_painting(job),)
    if not (job.traces or any(step.may_pad for step in job.config.steps)):
        return None
    first = next(survey.picked(), None)
    if first and not job.mask_map:
        stored = first.files["mask"].info
        if stored and stored.fill:
            return stored.fill
    nodata = _shared_nodata(survey.masks)
    if job.mask_map:
        mapped = job.mask_map.nodata_after(nodata)
        return (_for_map(job, job.mask_map) if mapped is None else mapped,)
    if nodata is not None:
        return (nodata,)
    if not survey.masks:
        return None
    traces_instances = labels and labels.trace == "instances"
    if not traces_instances and _hold_class_ids(survey.masks):
        return (IGNORE,)
    return _background(job.mask_background, survey.masks[0].header)


def _for_painting(job: Job) -> int:
    assert job.config.input.masks and job.catalog
    if job.config.input.masks.paint == "classes" and 1 < len(job.catalog.names) < IGNORE:
        return IGNORE
    return 0


def _for_map(job: Job, mask_map: MaskMap) -> int:
    ids, background = set(mask_map.ids.values()), int(job.mask_background[0])
    lists_black = not mask_map.ids.keys().isdisjoint(("0", "#000000"))
    if mask_map.ids.get(OTHER) == IGNORE and not lists_black:  # as in {7: 0, other: 255}
        return IGNORE
    if len(ids | {background}) <= 2:  # here `other` may be the foreground, as in {0: 0, other: 1}
        return background
    if OTHER in mask_map.ids:
        return mask_map.ids[OTHER]
    if min(ids) < 0:  # such as PyTorch's -100
        return min(ids)
    return IGNORE if mask_map.dtype == UINT8 else background


def _shared_nodata(masks: Sequence[SurveyedMask]) -> float | None:
    spellings = {repr(mask.header.info.nodata) for mask in masks}  # NaN is not equal to itself
    return masks[0].header.info.nodata if len(spellings) == 1 else None


def _hold_class_ids(masks: Sequence[SurveyedMask]) -> bool:
    """Whether they hold 8-bit ids of three or more classes, so that 255 is free to mean "ignore"."""
    if not all(mask.colours and all(map(is_gray, mask.colours)) for mask in masks):
        return False
    if any(is_lossy_jpeg(mask.header) for mask in masks):  # without a map, these have two levels
        return False
    values_by_mask = [{colour[0] for colour in mask.colours} for mask in masks]
    values = set().union(*values_by_mask)
    return len(values) > 2 and not _are_gray_levels(values) and not _are_instances(values_by_mask)


def _are_gray_levels(values: set[int]) -> bool:
    """Whether white is a class: of a few that are spread out to be seen, or the top of a soft edge."""
    are_spread_out = len(values) <= 6 and min(values - {0}) >= 50
    has_soft_edges = not values.isdisjoint(range(240, IGNORE))
    return IGNORE in values and (are_spread_out or has_soft_edges)


def _are_instances(values_by_mask: Sequence[set[int]]) -> bool:
    """Instances count up from 1 in every mask, to a number that varies. A mask skips the classes it lacks."""
    count_up = all(values == set(range(len(values))) for values in values_by_mask)
    return count_up and len({len(values) for values in values_by_mask if len(values) > 1}) > 2


def _background(background: Sequence[int | str], header: Header) -> Fill:
    channels = header.info.shape[2]
    first = next(iter(background_as_stored(background, channels, header.info.palette)), 0)
    if isinstance(first, str):
        return (*rgb_of(first), 255)[:channels]
    return (first,)
