"""Notices a job, or an input, whose samples are all dropped."""

from collections import Counter
from collections.abc import Iterable, Mapping

from cropctl.core.findings import Findings, WarningKind
from cropctl.core.table import Table
from cropctl.dataset import receipts
from cropctl.errors import PipelineError
from cropctl.job.executors import Executors
from cropctl.sources.finding import FoundSources
from cropctl.steps.tiles import SMALLER_THAN_TILE
from cropctl.worker.trying import drops_by_shape

NO_SAMPLE = WarningKind(
    "input_without_sample",
    "an input gives no sample, since `filter` drops every piece of it",
    "look at it with `cropctl preview`, and loosen the filter or remove the input",
)


def stop_if_all_are_dropped(found: FoundSources, executors: Executors) -> None:
    """Reads headers until it meets a source that may give a sample, which is usually the first."""
    if not any(step.drops or step.makes_pair for step in found.job.config.steps):
        return
    dropped = Counter[str]()
    with executors._replace(cluster=None).for_work() as executor:
        for _, reasons in executor.map(drops_by_shape, found.sources.values(), lambda _: None):
            if reasons is None:
                return
            dropped.update(reasons)
    if dropped:
        raise PipelineError(why_all_are_dropped(dropped))


def why_all_are_dropped(dropped: Mapping[str, int]) -> str:
    counts = ", ".join(f"{reason} {count:,}" for reason, count in sorted(dropped.items()))
    way_out = "loosen the `filter`"
    if SMALLER_THAN_TILE in dropped:
        way_out = (
            "after `make_pair`, sizes count the small image's pixels, so divide the tile's size by the "
            "scale, or pad with `--edge pad`"
        )
    return f"every sample is dropped ({counts}); {way_out}"


def warn_of_inputs_without_sample(
    found: FoundSources, receipt_names: Iterable[str], suspects: Table[bool], findings: Findings
) -> None:
    """`suspects` are the inputs that gave nothing in some shard. They may have samples in another."""
    if not suspects:
        return
    for name in receipt_names:
        head, _, _ = receipts.read_checked(found.job.output.folder, name)
        origins = {found.sources[key].origin for key in head["sources"]}
        for origin in origins.difference(head.get("without_sample", ())):
            if suspects.get(origin):
                suspects[origin] = False
    for origin, has_no_sample in suspects.items():
        if has_no_sample:
            findings.warn(NO_SAMPLE, found.job.roots["images"].show(origin))
