"""Finds a job's sources. `run`, `plan`, `preview` and `inspect` all start here."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from cropctl.config.keys import Config
from cropctl.core.collector import collector_paused
from cropctl.core.findings import Findings
from cropctl.core.progress import Progress
from cropctl.core.table import Table
from cropctl.core.types import ROLES, Record, Role
from cropctl.dataset.file_names import safe_keys
from cropctl.dataset.output import OutputFolder
from cropctl.errors import InputError, PipelineError
from cropctl.images.names import EXTENSIONS
from cropctl.sources.captions import CaptionFiles
from cropctl.sources.classes import ImageClasses, find_classes
from cropctl.sources.companions import find_companions
from cropctl.sources.describing import Details, ListedSources, listed_sources, mark_duplicates
from cropctl.sources.grouping import Grouper, may_declare_splits
from cropctl.sources.inputs import Inputs, list_inputs
from cropctl.sources.job import Job
from cropctl.sources.labelling import Labelling, read_labels
from cropctl.sources.leftovers import check_leftovers, refuse_unread_formats
from cropctl.sources.mask_rules import with_mask_rules
from cropctl.sources.masking import check_masks, without_masks
from cropctl.sources.member_names import member_extensions
from cropctl.sources.omissions import Omissions
from cropctl.sources.pages import PageFinder
from cropctl.sources.pixel_sizes import with_pixel_size_rule
from cropctl.sources.providers import PROVIDERS
from cropctl.sources.providers.base import Inherited, Provider, Search
from cropctl.sources.providers.folders import NOT_NAMED
from cropctl.sources.sidecars import find_sidecars
from cropctl.sources.source import Hashing, Source
from cropctl.sources.splits.sides import Sides
from cropctl.sources.stamps import job_stamp, renamed_stamp, source_stamp
from cropctl.sources.unmoved import check_all_can_follow
from cropctl.storage import open_folder
from cropctl.storage.archives import reader_of

if TYPE_CHECKING:
    from cropctl.sources.splits.given import GivenSplits


class FoundSources(NamedTuple):
    """A job's sources, and what they share."""

    job: Job
    inputs: Inputs
    sources: Table[Source]  # by key
    total: int
    findings: Findings  # so far
    not_compared: int  # images that may yet be duplicates, since they were not hashed

    def failed(self, failures: dict[str, str]) -> list[Record]:
        """Turns errors by key into the list that reports and manifests have."""
        return [{"source": self.sources[key].origin, "error": failures[key]} for key in sorted(failures)]


@collector_paused()
def find_sources(
    config: Config,
    progress: Progress,
    inputs: Inputs | None = None,
    hashing: Hashing | None = None,
    may_stop: bool = True,
) -> FoundSources:
    """Gives each image its key, split, class, caption, labels, mask and pair.

    Pass `inputs` if they are listed already. A fault of the whole job is raised. A fault of one source
    becomes its `problem`. Only `hashing` can let it decode an image. Without `may_stop`, it is no fault
    that something would be left out of the output.
    """
    inputs = inputs or list_inputs(config, progress)
    with progress.phase("matching", "inputs") as advance:
        findings = Findings()
        omissions = Omissions(config, findings, may_stop)
        companions = find_companions(config, inputs)
        search = Search(config, inputs, companions, findings, advance, set(), omissions)
        provider: Provider = next(p for name in PROVIDERS if (p := resolve_name(name)(search)).claims())
        _check_name_pattern(provider, search)
        found, roles, extras = _gather(provider, search)
        inherited, listed = provider.inherited(), listed_sources(search, provider, found)
        listed = _with_leftovers(search, found, listed, extras)
        predictions = provider.prediction_shape(found)
        traced = provider.map_catalog(predictions) if predictions and config.traces_map else None
        labelling = read_labels(search, found, inherited.catalog, traced)
        given = _given_splits(search, provider, listed.sources, labelling)
        if labelling.label_set:
            from cropctl.sources.unlabelled import without_unlabelled

            labelled = without_unlabelled(search, listed.sources, labelling.label_set, given)
            listed = listed._replace(sources=labelled)
        named = listed.class_names or inherited.named_classes
        has_rows = provider.takes_columns or bool(inputs.table)
        has_objects = bool(inherited.catalog and labelling.catalog)
        classes = find_classes(config, listed.sources, given, named, has_objects, has_rows)
    not_compared, sides = 0, Sides(config.output, given)
    if config.needs_duplicates:
        used = (source for source in listed.sources.values() if not given or given.splits_of(source))
        not_compared = mark_duplicates(
            search, listed.sources, used, classes, sides, hashing or Hashing(), progress
        )
    if config.output.shares or (sides.are_declared and may_stop):  # `inspect` shows a leak as it is
        from cropctl.sources.splits.ties import tie_images

        with progress.phase("comparing", "inputs") as advance:
            tie_images(search._replace(advance=advance), listed.sources, sides)
    with progress.phase("completing", "inputs") as advance:
        grouper, details = Grouper(config, listed.sources, given, classes), Details(search, provider)
        grouper.fill_empty_splits(listed.sources, search.findings)
        sources, total, xor = Table[Source](), 0, 0  # `xor` combines all the stamps
        missing = chain(listed.missing, given.missing_images() if given else ())
        for source in chain(
            _completed(search, provider, found, listed, roles, labelling, grouper, given), missing
        ):
            sources[source.key] = source
            total, xor = total + 1, xor ^ int(source.stamp or "0", 16)
            details.add(source)
            advance(1)

    output = OutputFolder(open_folder(config.output.path))
    if config.output.writer.has_loose_files:
        keys = partial(_keys_of_files, sources)
        for key, safe in safe_keys(keys, output.folder, config.output.flat, search.findings).items():
            sources[key] = sources[key]._replace(file_key=safe, stamp=renamed_stamp(sources[key], safe))
    search.companions.check_any_is_used()
    search.companions.warn_of_unclaimed(search.findings)
    grouper.check_class_spellings(inputs.table[1].name if inputs.table else inputs.roots["images"].label)
    details.warn(sources)
    _check_steps(config, "pair" in roles, bool(labelling.catalog))
    grouper.check_splits()
    class_names = labelling.classes or _class_names(search, classes, inherited)
    roles, columns = _with_made_pictures(config, roles), details.columns.by_name()
    in_shards = class_names
    if classes and not (labelling.classes or config.output.writer.lists_classes):
        in_shards = ()  # each source's stamp has its own class, so a further class redoes no shard
    meaning = labelling.stamp
    if inputs.mask_map:
        meaning += f" {sorted(inputs.mask_map.ids.items())}"
    if details.has_captions or columns:
        meaning += f" {details.has_captions} {columns}"
    if config.calls:
        meaning += f" {inputs.calls.versions()}"
    members = member_extensions(config, sources, inputs.roots)
    if members:
        meaning += f" {members}"
    job = Job(
        config,
        inputs.roots,
        output,
        roles,
        class_names,
        labelling.catalog,
        extras,
        predictions,
        job_stamp(roles, in_shards, extras, meaning, predictions, config.output.shuffle and xor),
        labelling.channels,
        class_map=labelling.class_map,
        mask_map=inputs.mask_map,
        has_captions=details.has_captions,
        columns=columns,
        member_extensions=members,
        underscored_folders=details.underscored_folders,
    )
    check_masks(job)
    job = with_mask_rules(job, sources)
    job = with_pixel_size_rule(job, sources, search.findings)
    _ = job.shard_settings  # raises if the labels' format cannot spell a class name
    search.findings.count_all("ignored", search.companions.ignored())
    return FoundSources(job, inputs, sources, total, search.findings, not_compared)


def _with_leftovers(
    search: Search, found: Table[Source], listed: ListedSources, extras: list[str]
) -> ListedSources:
    """Stops for what would be lost or put out of place. Adds the files that are bad inputs."""
    search.omissions.check_names(search.inputs.images)
    failing = check_leftovers(search, found, listed.sources)
    check_all_can_follow(search, listed.sources, extras)
    search.omissions.raise_stops()
    return listed._replace(missing=[*listed.missing, *failing])


def _completed(
    search: Search,
    provider: Provider,
    found: Table[Source],
    listed: ListedSources,
    roles: Sequence[Role],
    labelling: Labelling,
    grouper: Grouper,
    given: "GivenSplits | None",
) -> Iterator[Source]:
    """Yields the sources that the job reads, each with all its files, its split, its class and its stamp."""
    sidecars, pages = find_sidecars(search), PageFinder(search, found, labelling.channels)
    with_files = partial(provider.with_all_files, roles=roles)
    completions: Sequence[Callable[[Source], Source]] = (
        partial(grouper.grouped, name_of=provider.name_of),
        labelling.labelled,
        *([sidecars.attached, with_files, sidecars.attached_to_companions] if sidecars else [with_files]),
    )
    for key, own in found.items():
        if not (source := own if listed.sources is found else listed.sources.get(key)):
            with suppress(InputError):
                with_files(own)  # so that its mask is no stray
            continue
        for complete in completions:
            try:
                source = complete(source)
            except InputError as error:  # it is still completed, so that it has its split and claims its mask
                source = source._replace(problem=source.problem or str(error))
        # Only now, so that an image which is left out has claimed its mask, and by its own key
        if placed := given.placed(source) if given else source:
            stamp = source_stamp(source, labelling.stamp_for(source))
            yield from map(labelling.on_own_page, pages.divided(placed, stamp))


def _keys_of_files(sources: Table[Source]) -> Iterator[str]:
    """Leaves out the keys that end in a slash. They stand for bad inputs, and name no file."""
    return (key for key in sources if not key.endswith("/"))


def _check_name_pattern(provider: Provider, search: Search) -> None:
    if not (provider.takes_name_pattern or search.companions.naming.pattern.is_bare):
        raise PipelineError(
            f"`input.name` chooses among image files, but {search.inputs.images.where} holds samples that "
            "are packed already",
            "leave `name` out",
        )


def _nothing_is_so_named(search: Search) -> PipelineError:
    images = search.inputs.images
    example = min(entry.name for entry in images if not images.why_ignored(entry.name, EXTENSIONS))
    advice = next(filter(None, (folder.advice() for folder in search.companions.folders.values())), None)
    return PipelineError(
        f'no file in {images.where} fits `input.name: "{search.config.input.name}"`, as they are named like '
        f"{example}",
        f"{advice or 'correct the pattern, and mind its letter case'}",
    )


def _gather(provider: Provider, search: Search) -> tuple[Table[Source], list[Role], list[str]]:
    """Collects the provider's sources. Returns them with the roles and the extras that any of them has."""
    found, roles, extras = Table[Source](), {"image", *search.companions.folders}, set[str]()
    extension = search.config.input.caption_extension
    captions = CaptionFiles(search, extension) if extension else None
    for source in map(captions.attached, provider.sources()) if captions else provider.sources():
        source = search.omissions.applied(source)
        if search.config.input.ignores("masks"):
            source = without_masks(source)
        found[source.key] = source
        roles.update(source.parts[0].files)
        extras.update(source.extras)
        search.advance(1)
    if not found:
        if NOT_NAMED in search.findings.of("ignored"):
            raise _nothing_is_so_named(search)
        refuse_unread_formats(search)
        search.omissions.raise_stops()
        ignored = Counter(search.findings.of("ignored")) + search.companions.ignored()
        others = ", ".join(f"{what} {count:,}" for what, count in ignored.items())
        others = others and f" (ignored: {others})"
        packed = min((e.name for e in search.inputs.images if reader_of(e.name)), default=None)
        way_out = (
            f"give one archive as the path, such as {search.inputs.images.folder.describe(packed)}"
            if packed
            else "check the path"
        )
        raise PipelineError(f"{search.inputs.images.where} holds no images{others}", f"{way_out}")
    if captions:
        captions.check_any_is_used()
    return found, [role for role in ROLES if role in roles], sorted(extras)


def _given_splits(
    search: Search, provider: Provider, sources: Table[Source], labelling: Labelling
) -> "GivenSplits | None":
    if not may_declare_splits(search.config, search.inputs, are_loose_files=provider.takes_name_pattern):
        return None
    from cropctl.sources.splits.given import find_given_splits  # it brings the readers of labels

    return find_given_splits(search, sources, labelling.label_set)


def _class_names(search: Search, classes: ImageClasses | None, inherited: Inherited) -> Sequence[str] | None:
    if not classes:
        return None if search.config.input.ignores("classes") else inherited.classes
    for split in classes.splits_without:
        search.findings.choose(f"no image of `{split}` has a class, so they are written with none")
    return classes.names


def _with_made_pictures(config: Config, roles: Sequence[Role]) -> list[Role]:
    """The pictures of the job's samples, given those that its sources have files for."""
    made = {
        "mask": config.input.masks and config.input.masks.paint,
        "pair": any(s.makes_pair for s in config.steps),
    }
    return [role for role in ROLES if role in roles or made.get(role)]


def _check_steps(config: Config, has_pairs: bool, has_labels: bool) -> None:
    """Checks what the pipeline alone cannot show: an input may bring its own pairs and labels."""
    for position, step in enumerate(config.steps):
        if problem := config.cannot_carry(position, has_pairs, has_labels):
            raise PipelineError(f"steps[{position}].{step.tag}: {problem}")
