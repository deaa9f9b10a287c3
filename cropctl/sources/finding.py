"""Finds a job's sources. `run`, `plan`, `preview` and `inspect` all start here."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from cropctl.config.keys import Config
from cropctl.core.progress import Progress
from cropctl.core.table import Table
from cropctl.core.types import ROLES, Record, Role
from cropctl.core.warnings import Warnings
from cropctl.dataset.output import OutputFolder
from cropctl.dataset.receipts import Tally
from cropctl.errors import InputError, PipelineError
from cropctl.images.names import EXTENSIONS
from cropctl.sources.companions import find_companions
from cropctl.sources.grouping import Grouper
from cropctl.sources.inputs import Inputs, list_inputs
from cropctl.sources.job import Job
from cropctl.sources.labelling import Labelling, read_labels
from cropctl.sources.leftovers import warn_of_extras, warn_of_leftovers
from cropctl.sources.masking import check_masks, with_painted_mask
from cropctl.sources.providers import PROVIDERS
from cropctl.sources.providers.base import Provider, Search
from cropctl.sources.providers.folders import NOT_NAMED
from cropctl.sources.sidecars import find_sidecars
from cropctl.sources.source import Source
from cropctl.sources.stamps import job_stamp, source_stamp
from cropctl.storage import open_folder

if TYPE_CHECKING:
    from cropctl.sources.splits.given import GivenSplits


class FoundSources(NamedTuple):
    """A job's sources, and what they share."""

    job: Job
    inputs: Inputs
    sources: Table[Source]  # by key
    total: int
    ignored: Counter[str]  # what was found and will not be read, by kind
    warnings: Warnings  # those that names and label files show

    def all_ignored(self, tally: Tally) -> dict[str, int]:
        """`ignored`, with what was ignored later, once headers were read."""
        return dict(sorted((self.ignored + Counter(tally.of("ignored"))).items()))

    def failed(self, failures: dict[str, str]) -> list[Record]:
        """Turns errors by key into the list that reports and manifests have."""
        return [{"source": self.sources[key].origin, "error": failures[key]} for key in sorted(failures)]


def find_sources(config: Config, progress: Progress, inputs: Inputs | None = None) -> FoundSources:
    """Gives each image its key, split, class, labels, mask and pair.

    Pass `inputs` if they are listed already. A fault of the whole job is raised. A fault of one source
    becomes its `problem`.
    """
    inputs = inputs or list_inputs(config, progress)
    with progress.phase("matching", "inputs") as advance:
        search = Search(config, inputs, find_companions(config, inputs), Counter(), Warnings(), advance)
        provider: Provider = next(p for name in PROVIDERS if (p := resolve_name(name)(search)).claims())
        _check_name_pattern(provider, search)
        inherited = provider.inherited()
        grouper = Grouper(config, inherits_labels=bool(inherited.catalog))
        found, roles, extras = _gather(provider, search)
        labelling = read_labels(search, found, inherited.catalog)
        predictions = provider.prediction_shape(found)
        given = _given_splits(search, found, labelling)
        grouper.survey(found, given)

        sidecars = find_sidecars(search)
        completions = (
            lambda source: grouper.grouped(source, provider.name_of),
            labelling.labelled,
            sidecars.attached,
            partial(provider.with_all_files, roles=roles),
            sidecars.attached_to_companions,
        )
        sources, total, xor = Table[Source](), 0, 0  # `xor` combines all the stamps
        for source in found.values():
            for complete in completions:
                source = _noting_problems(complete, source)
            # Only now, so that an image which is left out has claimed its mask, and by its own key
            if not (placed := given.placed(source, provider.name_of(source)) if given else source):
                continue
            stamp = source_stamp(source, labelling.stamp_for(source))
            sources[placed.key] = placed._replace(stamp=stamp)
            total, xor = total + 1, xor ^ int(stamp, 16)
            advance(0)

    search.companions.check_any_is_used()
    warn_of_leftovers(search, found)
    search.companions.warn_of_unclaimed(search.warnings)
    grouper.warn_of_similar_folders(inputs.roots["images"].label or ".", search.warnings)
    classes = labelling.classes or grouper.classes or inherited.classes
    roles, meaning = with_painted_mask(config, roles), labelling.stamp
    if inputs.mask_map:
        meaning += f" {sorted(inputs.mask_map.ids.items())}"
    stamp = job_stamp(roles, classes, extras, meaning, predictions, config.output.shuffle and xor)
    output = OutputFolder(open_folder(config.output.path))
    job = Job(
        config,
        inputs.roots,
        output,
        roles,
        classes,
        labelling.catalog,
        extras,
        predictions,
        stamp,
        labelling.channels,
        class_map=labelling.class_map,
        mask_map=inputs.mask_map,
    )
    _check_job(job, grouper)
    ignored = search.ignored + search.companions.ignored()
    return FoundSources(job, inputs, sources, total, ignored, search.warnings)


def _check_name_pattern(provider: Provider, search: Search) -> None:
    if not (provider.takes_name_pattern or search.companions.naming.pattern.is_bare):
        raise PipelineError(
            f"`input.name` chooses among image files, but {search.inputs.images.where} holds samples that "
            "are packed already; leave `name` out"
        )


def _nothing_is_so_named(search: Search) -> PipelineError:
    images = search.inputs.images
    example = min(entry.name for entry in images if not images.why_ignored(entry.name, EXTENSIONS))
    advice = next(filter(None, (folder.advice() for folder in search.companions.folders.values())), None)
    return PipelineError(
        f'no file in {images.where} fits `input.name: "{search.config.input.name}"`, as they are named like '
        f"{example}; {advice or 'correct the pattern, and mind its letter case'}"
    )


def _gather(provider: Provider, search: Search) -> tuple[Table[Source], list[Role], list[str]]:
    """Collects the provider's sources. Returns them with the roles and the extras that any of them has."""
    found, roles, extras = Table[Source](), {"image", *search.companions.folders}, set[str]()
    for source in provider.sources():
        found[source.key] = source
        roles.update(source.parts[0].files)
        extras.update(source.extras)
        if source.extras:
            warn_of_extras(search, source)
        search.advance(1)
    if not found:
        if search.ignored[NOT_NAMED]:
            raise _nothing_is_so_named(search)
        ignored = search.ignored + search.companions.ignored()
        others = ", ".join(f"{what} {count:,}" for what, count in ignored.items())
        others = others and f" (ignored: {others})"
        raise PipelineError(f"{search.inputs.images.where} holds no images{others}; check the path")
    return found, [role for role in ROLES if role in roles], sorted(extras)


def _given_splits(search: Search, sources: Table[Source], labelling: Labelling) -> "GivenSplits | None":
    if search.config.output.split != "given":
        return None
    from cropctl.sources.splits.given import GivenSplits  # it brings the readers of labels

    return GivenSplits(search, sources, labelling.label_set)


def _noting_problems(complete: Callable[[Source], Source], source: Source) -> Source:
    """A source with a problem is still completed, so that it has its split and claims its mask."""
    try:
        return complete(source)
    except InputError as error:
        return source._replace(problem=source.problem or str(error))


def _check_job(job: Job, grouper: Grouper) -> None:
    """Checks what the pipeline alone cannot show: an input may bring its own pairs, labels and splits."""
    for position, step in enumerate(job.config.steps):
        if problem := job.config.cannot_carry(position, "pair" in job.roles, bool(job.catalog)):
            raise PipelineError(f"steps[{position}].{step.tag}: {problem}")
    grouper.check_splits()
    check_masks(job)
    _ = job.shard_settings  # raises if the labels' format cannot spell a class name
