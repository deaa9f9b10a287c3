"""The table of features: what a worker does only in the jobs that ask for it.

To add one, write a `Feature` (see `base.py`), and add it to `features_for`.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from cropctl.job.worker.features.base import Feature, RecentResults
from cropctl.job.worker.features.masks import MaskCounts, MaskMapping, MaskPadding
from cropctl.job.worker.features.pixels import CallGaps, PixelSizes, Thinning, TileProgress
from cropctl.job.worker.features.stretch import SharedStretch, Wholes
from cropctl.job.worker.features.warping import Warping
from cropctl.job.worker.open_source import OpenSource

if TYPE_CHECKING:
    from cropctl.job.worker.worker import Worker

MakeFeature = Callable[[OpenSource], Feature]


def features_for(worker: "Worker") -> list[MakeFeature]:
    """Returns the features of a worker's job, in the order in which they act. A plain job has none."""
    job = worker.job
    config = job.config
    masks = config.input.masks
    features: list[MakeFeature] = []
    recent = RecentResults()
    if job.may_read_volumes:
        from cropctl.job.worker.features.volumes import LowestValue, LowestValues, VolumeChecks

        features += [VolumeChecks, partial(LowestValue, LowestValues())]
    if job.needs_pixel_size or config.input.pixel_size:
        features.append(PixelSizes)
    if config.input.area:
        from cropctl.job.worker.features.area import Area  # slow to import, as the labels' features are

        features.append(partial(Area, recent))
    if job.mask_rules.fill and not (masks and masks.fill):
        features.append(MaskPadding)
    if job.mask_map and not job.paints:
        features.append(MaskMapping)
    if "masks" in job.roots or "pairs" in job.roots:
        features.append(Warping)
    if job.catalog:
        features += _label_features(worker, recent)
    if config.calls:
        features.append(CallGaps)
    if any(step.uses_whole_image for step in config.steps):
        features.append(partial(SharedStretch, Wholes(job, partial(worker.open, with_objects=False))))
    if config.output.keep_empty < 1:
        features.append(Thinning)
    if "mask" in job.roles:
        features.append(MaskCounts)
    if job.counts_tiles:
        features.append(partial(TileProgress, worker.advance))
    return features


def _label_features(worker: "Worker", recent: RecentResults) -> list[MakeFeature]:
    # These bring the libraries of geometry, which are slow to import.
    from cropctl.job.worker.features.objects import Objects
    from cropctl.job.worker.features.outlines import MapTracing, MaskPainting, Tracer

    job = worker.job
    if job.config.stored_join:
        return [MapTracing] if job.config.traces_map else []
    tracer = Tracer(partial(worker.budget.claim, check=worker.pool.check)) if job.traces else None
    features: list[MakeFeature] = [partial(Objects, tracer.trace if tracer else None, recent)]
    if job.config.tile_class is not None:
        from cropctl.job.worker.features.tile_classes import TileClasses

        features.append(partial(TileClasses, recent))
    if job.paints:
        features.append(MaskPainting)
    return features
