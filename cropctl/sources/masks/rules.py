"""Checks the keys about masks, and settles the job's `MaskRules`."""

from collections.abc import Mapping
from dataclasses import replace

from cropctl.core.table import Table
from cropctl.core.types import Role
from cropctl.errors import PipelineError
from cropctl.images.mask_values import is_near
from cropctl.sources.job import Job, MaskRules
from cropctl.sources.masks.fill import choose_fill, is_nodata_the_background
from cropctl.sources.masks.jpegs import (
    SAME_CLASS,
    at_least_two,
    find_jpeg_classes,
    listed_colours,
    need_a_map,
)
from cropctl.sources.masks.objections import objection_to_jpegs, objection_to_map
from cropctl.sources.masks.survey import MaskSurvey
from cropctl.sources.source import FileRef, Source, StoredTiles
from cropctl.sources.stamps import stamp_with


def without_masks(source: Source) -> Source:
    """Takes out the mask that a tar, a Parquet file or an earlier output brings."""
    if not isinstance(source.content, StoredTiles):
        return source.with_files(_all_but_mask(source.files))
    tiles = tuple(tile._replace(files=_all_but_mask(tile.files)) for tile in source.content.tiles)
    return source._replace(content=StoredTiles(tiles))


def _all_but_mask(files: Mapping[Role, FileRef]) -> dict[Role, FileRef]:
    return {role: file for role, file in files.items() if role != "mask"}


def check_masks(job: Job) -> None:
    """Checks that the job has the masks, or the labels, that its keys speak of."""
    masks = job.config.input.masks
    if masks and masks.path and job.config.input.ignores("masks"):
        raise PipelineError(
            "`--ignore masks` is for masks that the input brings", "leave out that, or --masks"
        )
    if job.paints and job.traces:
        raise PipelineError(
            "`masks.paint` and `labels.trace` each need the other's files", "give one a `path`"
        )
    if job.paints and not job.catalog:
        raise PipelineError("`paint` needs labels to paint", "give their path as `input.labels` (--labels)")
    if (masks or job.traces) and "mask" not in job.roles:
        key = "`trace`" if job.traces else "`input.masks`"
        raise PipelineError(f"{key} needs masks", "give their folder as `input.masks.path` (--masks)")


def with_mask_rules(job: Job, sources: Table[Source]) -> Job:
    """Returns the job with its `mask_rules`."""
    if "mask" not in job.roles:
        return job
    survey = MaskSurvey(job, sources)
    rules = _find_rules(job, survey)._replace(nodata_is_background=is_nodata_the_background(job, survey))
    stamp = stamp_with(job.stamp, rules.fill, rules.jpeg_colours, rules.nodata_is_background)
    return replace(job, mask_rules=rules, stamp=stamp)


def _find_rules(job: Job, survey: MaskSurvey) -> MaskRules:
    fill = choose_fill(job, survey)
    if job.paints:
        return MaskRules(fill)
    jpeg_classes = find_jpeg_classes(survey)
    if not job.mask_map:
        if need_a_map(jpeg_classes):
            return MaskRules(fill, objection=objection_to_jpegs(jpeg_classes))
        return MaskRules(fill, at_least_two(jpeg_classes))
    listed = listed_colours(job.mask_map)
    unlisted = [colour for colour in jpeg_classes if not is_near(colour, listed, SAME_CLASS)]
    jpeg_colours = at_least_two(listed + unlisted)
    return MaskRules(fill, jpeg_colours, objection_to_map(job.mask_map, survey, jpeg_colours))
