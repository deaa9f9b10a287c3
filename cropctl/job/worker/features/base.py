"""`Feature`: a part of the work on one source that only some jobs have."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeVar

from cropctl.core.findings import Findings
from cropctl.core.types import Array, Record, Role
from cropctl.geometry.placement import Placement
from cropctl.geometry.provenance import Fill
from cropctl.images.geo import Geo
from cropctl.images.mask_values import ValueCounts
from cropctl.images.names import Codec
from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.stack_files import Watcher
from cropctl.job.worker.validity import ValidityMask
from cropctl.plan.render import Memo, Renderer
from cropctl.plan.samples import SamplePlan

T = TypeVar("T")

_MOST_RESULTS = 12  # a few for each of the huge images that a worker's threads have open


@dataclass(slots=True)
class Draft:
    """A sample that is about to be encoded. Features add to it, or drop it."""

    index: int  # among its source's samples
    sample: SamplePlan
    record: Record  # its line in the receipt
    codecs: Sequence[Codec | None]  # of each layer
    renderer: Renderer
    validity: Mapping[Role, ValidityMask]  # the internal masks of its source's pictures

    # Features set these.
    dropped: str = ""  # why it is not to be written
    rendered: dict[Role, Array] = field(default_factory=dict)  # pixels that need not be made again
    watchers: dict[Role, Watcher] = field(default_factory=dict)  # are shown pixels as those are encoded
    findings: Findings | None = None
    objects_shown: Sequence[int] = ()  # by their index among the source's objects
    mask_counts: ValueCounts | None = None


class Feature:
    """One is made for each source that is opened. It overrides the moments at which it acts.

    At any of them, an `InputError` makes the source fail.
    """

    def __init__(self, opened: OpenSource) -> None:
        self.opened = opened.weakly()
        self.job = opened.job

    def before_planning(self) -> None:
        """The headers are read. This is the moment to add or replace one of `opened.pictures`."""

    def after_planning(self) -> None:
        """`opened.plan` is made. `plan` and `inspect` get no further."""

    def before_rendering(self) -> None:
        """Pixels are about to be loaded."""

    def before_samples(self, indices: Sequence[int]) -> None:
        """These samples are about to be made. This is the moment for work that they can share."""

    def on_sample(self, draft: Draft) -> None:
        """A sample is about to be encoded. Threads call this for several samples at once."""

    def after_samples(self) -> None:
        """All of the source's samples for one shard are made."""


class RecentResults:
    """Keeps what features work out for a whole source, since a huge one is opened for each of its shards."""

    def __init__(self) -> None:
        self._memo_for = lru_cache(_MOST_RESULTS)(lambda *key: Memo())

    def get(self, opened: OpenSource, what: Hashable, compute: Callable[[], T]) -> T:
        return self._memo_for(opened.source.key, opened.source.stamp, what).get(what, compute)


def geo_of(opened: OpenSource) -> Geo | None:
    """Returns where the source's image lies. A receipt keeps the georeference of the original image."""
    geo = opened.pictures["image"].info.geo
    record = opened.source.record
    if geo and record:
        return geo.placed(Placement.from_record(record["placement"]))
    return geo


def shown_fill(fill: Fill) -> str:
    """Returns a fill as users type it after `--mask-fill`."""
    return ",".join(f"{value:.10g}" for value in fill)
