"""`duplicates: drop`: keeps, of each group of copies, the best one that gives a sample."""

from collections import defaultdict
from functools import partial

from cropctl.config.keys import OutputConfig
from cropctl.core.progress import Progress
from cropctl.job.executors import Executors
from cropctl.sources.finding import FoundSources
from cropctl.sources.source import Source
from cropctl.sources.splits.sides import precedence
from cropctl.sources.stamps import kept_stamp
from cropctl.worker.trying import passes_filters


def keep_usable_copies(found: FoundSources, workers: int | None, progress: Progress) -> None:
    """Changes `found.sources` where the best copy is left out by a rule, or fails a `filter`."""
    if found.job.config.input.duplicates != "drop":
        return
    groups = defaultdict[int, list[Source]](list)
    for source in found.sources.values():
        if source.copy_rank and not (source.problem or source.page):
            groups[source.copy_rank.group].append(source)
    for copies in groups.values():
        copies.sort(key=partial(_rank, found.job.config.output))

    keepers = {group: copies[0].key for group, copies in groups.items()}
    if any(step.drops for step in found.job.config.steps):
        keepers.update(_first_to_pass(groups, Executors(found.job, workers), progress))
    for group, copies in groups.items():
        for copy in copies:
            duplicate_of = None if copy.key == keepers[group] else keepers[group]
            if duplicate_of != copy.duplicate_of:
                stamp = kept_stamp(copy, duplicate_of)
                found.sources[copy.key] = copy._replace(duplicate_of=duplicate_of, stamp=stamp)


def _rank(output: OutputConfig, copy: Source) -> tuple[object, ...]:
    """Labels count for more than size, since YOLO takes a copy with no label file for background."""
    is_drawn = copy.split is None or copy.split in dict(output.shares)
    has_labels = bool(copy.labels and copy.labels.file.data)
    return precedence("train" if is_drawn else copy.split), not has_labels, copy.copy_rank


def _first_to_pass(
    groups: dict[int, list[Source]], executors: Executors, progress: Progress
) -> dict[int, str]:
    """Tries the best copy of every group, then the next of those whose best has failed, and so on."""
    passed = {}
    with executors.for_work() as executor, progress.phase("filtering copies", "images") as advance:
        for place in range(max(map(len, groups.values()), default=0)):
            candidates = [
                copies[place]._replace(duplicate_of=None)
                for group, copies in groups.items()
                if group not in passed and place < len(copies)
            ]
            for copy, passes in executor.map(passes_filters, candidates, advance):
                advance(1)
                if passes and copy.copy_rank:
                    passed[copy.copy_rank.group] = copy.key
    return passed
