"""Checks on a job as a whole: what a run must notice before it deletes shards, and in what it has made."""

from collections.abc import Mapping, Sequence
from itertools import islice

from cropctl.core.findings import Findings, WarningKind
from cropctl.core.table import Table
from cropctl.dataset.file_names import file_stem
from cropctl.errors import PipelineError
from cropctl.job.executors import Executors
from cropctl.sources.finding import FoundSources
from cropctl.worker.counting import count_source
from cropctl.worker.trying import ambiguity_of

CLASS_MISSING = WarningKind(
    "class_missing_from_split",
    "a class has no sample in a split, so it is not trained on or not scored",
    "add images of it there, or leave the class out; a split by shares can also take another `seed`",
)


_MOST_SURVEYED = 9  # sources, whose headers are read before a first run


def stop_if_most_are_ambiguous(found: FoundSources, executors: Executors) -> None:
    """Opens a few sources from all over the set. If most need the same flags, one error says so."""
    step = max(found.total // _MOST_SURVEYED, 1)
    keys = list(islice(found.sources, 0, step * _MOST_SURVEYED, step))
    ambiguous = {}
    with executors._replace(cluster=None).for_work() as executor:
        for source, error in executor.map(ambiguity_of, (found.sources[key] for key in keys), lambda _: None):
            if error:
                ambiguous[source.key] = error
    if len(ambiguous) > len(keys) / 2:
        raise PipelineError(ambiguous[min(ambiguous)])


def stop_if_masks_are_unusable(found: FoundSources) -> None:
    if objection := found.job.mask_rules.objection:
        raise PipelineError(objection)


def failures_if_all_fail(found: FoundSources, executors: Executors) -> dict[str, str]:
    """Every source's error, if names and headers show that none can succeed. Otherwise it is empty."""
    failures = {}
    with executors._replace(cluster=None).for_work() as executor:
        for source, counted in executor.map(count_source, found.sources.values(), lambda _: None):
            if not counted.failure:
                return {}
            failures[source.key] = counted.failure
    return failures


def check_names_stay_apart(found: FoundSources) -> None:
    """Refuses two sources whose samples `flat` would make one file."""
    job, seen = found.job, Table[str]()
    for source in found.sources.values() if job.config.output.flat else ():
        name = f"{source.split}/{file_stem(source.key, flat=True)}"
        if other := seen.get(name):
            raise PipelineError(
                f"{other} and {job.show_source(source)} would be written to the same file, since "
                "`flat` writes / as __",
                "rename one, or use `format: webdataset`",
            )
        seen[name] = job.show_source(source)


def warn_of_missing_classes(
    findings: Findings, names: Sequence[str], ids_by_split: Mapping[str | None, set[int]]
) -> None:
    """Warns of each class that some split has and another lacks."""
    everywhere = set().union(*ids_by_split.values())
    for split, ids in ids_by_split.items():
        for missing in everywhere - ids if ids else ():  # a split with no labels at all is a test set
            findings.warn(CLASS_MISSING, f"{split}/{names[missing] if missing < len(names) else missing}")
