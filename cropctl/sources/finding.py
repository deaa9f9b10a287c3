"""`find_sources`: from the listed files to a job and its sources. Every command starts here."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from cropctl.config.keys import Config
from cropctl.core.findings import Findings
from cropctl.core.progress import Advance, Progress
from cropctl.core.system import gc_paused
from cropctl.core.table import Table
from cropctl.core.types import ROLES, Record, Role
from cropctl.dataset.file_names import safe_keys
from cropctl.dataset.output import OutputFolder
from cropctl.errors import InputError, PipelineError
from cropctl.images.names import NIFTI_EXTENSIONS, VOLUME_LAYOUTS
from cropctl.sources.assignment import Assigner
from cropctl.sources.attachments import ATTACHMENTS, Attachment
from cropctl.sources.classes import ImageClasses, find_classes
from cropctl.sources.georeferences import with_pixel_size_rule
from cropctl.sources.inputs import Inputs, list_inputs
from cropctl.sources.job import Job, PredictionShape
from cropctl.sources.leftovers import check_all_can_follow, check_leftovers, refuse_unread_formats
from cropctl.sources.masks.rules import check_masks, with_mask_rules, without_masks
from cropctl.sources.object_labels import ObjectLabels, labels_in_rows, read_labels
from cropctl.sources.pages import TIFF_EXTENSIONS, PageFinder
from cropctl.sources.providers import PROVIDERS
from cropctl.sources.providers.base import Provider
from cropctl.sources.providers.folders import NOT_NAMED
from cropctl.sources.sample_details import SampleDetails, member_extensions
from cropctl.sources.search import Search
from cropctl.sources.source import NO_ROW, Hashing, Source
from cropctl.sources.splits.declared import DeclaredSplits, find_declared_splits
from cropctl.sources.stamps import job_stamp, source_stamp, stamp_with
from cropctl.storage import open_folder
from cropctl.storage.archives import reader_of

if TYPE_CHECKING:
    from cropctl.sources.areas import Areas
    from cropctl.sources.image_table import ImageTable


class FoundSources(NamedTuple):
    """A job's sources, and what they share."""

    job: Job
    inputs: Inputs
    sources: Table[Source]  # by key
    total: int
    findings: Findings  # what names and label files have shown
    not_compared: int  # images that may yet be duplicates, since they were not hashed

    def failed(self, failures: dict[str, str]) -> list[Record]:
        """Turns errors by key into the list that reports and manifests have."""
        return [{"source": self.sources[key].origin, "error": failures[key]} for key in sorted(failures)]


class _Gathered(NamedTuple):
    """All that the provider has yielded, with its attachments."""

    provider: Provider
    attachments: list[Attachment]
    sources: Table[Source]
    roles: list[Role]  # the pictures for which any source has a file
    extras: list[str]  # every extension in the sources' `extras`
    has_tiffs: bool
    has_volumes: bool  # NIfTI files, or arrays whose layout has a depth


class _Matched(NamedTuple):
    """The sources that the job reads, and the labels, splits and classes that they are to get."""

    sources: Table[Source]
    bad_inputs: list[Source]  # that only fail, such as the rows of a table whose images are not there
    labels: ObjectLabels
    areas: "Areas | None"
    splits: DeclaredSplits
    classes: ImageClasses | None
    predictions: PredictionShape | None


class _Completed(NamedTuple):
    """The finished sources."""

    sources: Table[Source]
    total: int
    combined_stamp: int  # changes with any source's stamp
    assigner: Assigner
    details: SampleDetails


@gc_paused()
def find_sources(
    config: Config,
    progress: Progress,
    inputs: Inputs | None = None,
    hashing: Hashing | None = None,
    may_stop: bool = True,
) -> FoundSources:
    """Gives each image its key, mask, pair, caption, labels, split and class.

    Pass `inputs` if they are listed already. A fault of the whole job is raised. A fault of one source
    becomes its `problem`. Only `hashing` can let it decode an image. `inspect` passes `may_stop=False`,
    so that files which a run would stop for are only reported.
    """
    inputs = inputs or list_inputs(config, progress, ATTACHMENTS, may_stop)
    with progress.phase("matching", "inputs") as advance:
        search = Search.start(inputs.layout.config, inputs, advance, may_stop)
        gathered = _gather(search)
        matched = _match(search, gathered)
    not_compared = _compare(search, matched, hashing or Hashing(), progress, may_stop)
    with progress.phase("completing", "inputs") as advance:
        completed = _complete(search, gathered, matched, advance)
    _check_as_a_whole(search, gathered, matched, completed)
    job = _job_for(search, gathered, matched, completed)
    search.findings.count_all("ignored", search.count_unclaimed())
    return FoundSources(job, inputs, completed.sources, completed.total, search.findings, not_compared)


def _gather(search: Search) -> _Gathered:
    """Collects the sources of the provider that claims the input, each with its attachments."""
    provider = _choose_provider(search)
    attachments = [attachment_class(search) for attachment_class in ATTACHMENTS]
    attachments = [attachment for attachment in attachments if attachment.is_wanted()]
    ignores_masks = search.config.input.ignores("masks")
    sources = Table[Source]()
    roles = {"image", *search.companions.folders}
    extras: set[str] = set()
    has_tiffs = False
    has_volumes = search.config.input.layout in VOLUME_LAYOUTS
    for source in provider.sources():
        for attachment in attachments:
            try:
                source = attachment.attach(source)
            except InputError as error:
                source = source.with_problem(error)
        if source.extras or source.row is not NO_ROW:
            source = search.omissions.applied(source)
        if ignores_masks:
            source = without_masks(source)
        sources[source.key] = source
        roles.update(source.content.files)
        extras.update(source.extras)
        name = source.name.lower()
        has_tiffs |= name.endswith(TIFF_EXTENSIONS)
        has_volumes |= name.endswith(NIFTI_EXTENSIONS)
        search.advance(1)
    if not sources:
        raise _no_images(search)
    for attachment in attachments:
        attachment.check()
    ordered_roles = [role for role in ROLES if role in roles]
    return _Gathered(provider, attachments, sources, ordered_roles, sorted(extras), has_tiffs, has_volumes)


def _choose_provider(search: Search) -> Provider:
    for name in PROVIDERS:
        provider: Provider = resolve_name(name)(search)
        if provider.claims():
            break
    if not (provider.takes_name_pattern or search.companions.naming.pattern.is_bare):
        raise PipelineError(
            f"`input.name` chooses among image files, but {search.inputs.images.where} holds samples that "
            "are packed already",
            "leave `name` out",
        )
    return provider


def _no_images(search: Search) -> PipelineError:
    """Returns the error for an input without sources, unless a more telling one is raised on the way."""
    images = search.inputs.images
    ignored = Counter(search.findings.of("ignored"))
    if NOT_NAMED in ignored:
        return _nothing_fits_the_pattern(search)
    refuse_unread_formats(search)
    search.omissions.raise_stops()
    ignored += search.count_unclaimed()
    cause = f"{images.where} holds no images"
    if ignored:
        cause += f" (ignored: {', '.join(f'{what} {count:,}' for what, count in ignored.items())})"
    archives = [entry.name for entry in images if reader_of(entry.name)]
    if archives:
        example = images.folder.describe(min(archives))
        return PipelineError(cause, f"give one archive as the path, such as {example}")
    return PipelineError(cause, "check the path")


def _nothing_fits_the_pattern(search: Search) -> PipelineError:
    example = min(name for name, _, _, _ in search.files.pictures("images"))
    cause = (
        f'no file in {search.inputs.images.where} fits `input.name: "{search.config.input.name}"`, '
        f"as they are named like {example}"
    )
    for folder in search.companions.folders.values():
        if advice := folder.advice():
            return PipelineError(cause, advice)
    return PipelineError(cause, "correct the pattern, and mind its letter case")


def _match(search: Search, gathered: _Gathered) -> _Matched:
    """Reads what describes the set as a whole: its table, labels, declared splits and classes."""
    config = search.config
    provider = gathered.provider
    inherited = provider.inherited()
    sources = gathered.sources
    bad_inputs: list[Source] = []
    named_classes = inherited.named_classes
    named_object_classes = inherited.named_object_classes
    if table := _read_table(search, gathered):
        sources = table.listed_sources()
        bad_inputs += table.missing_images()
        named_classes = table.class_names or named_classes
        named_object_classes = table.object_class_names or named_object_classes

    search.omissions.check_names(search.inputs.images)
    bad_inputs += check_leftovers(search, gathered.sources, sources)
    check_all_can_follow(search, sources, gathered.extras)
    search.omissions.raise_stops()

    predictions = provider.prediction_shape(gathered.sources)
    map_catalog = provider.map_catalog(predictions) if predictions and config.traces_map else None
    has_rows = provider.takes_columns or bool(table)
    row_labels = labels_in_rows(search, sources, named_object_classes) if has_rows else None
    labels = read_labels(search, gathered.sources, row_labels, inherited.catalog, map_catalog)
    splits = find_declared_splits(
        search, sources, labels.label_set, are_loose_files=provider.takes_name_pattern
    )
    areas = _read_areas(search, gathered)
    if areas:
        sources = areas.without_uncovered(sources)
    if labels.label_set:
        from cropctl.sources.label_checks import without_unlabelled  # it brings the readers of labels

        sources = without_unlabelled(search, sources, labels.label_set, splits)

    classes = find_classes(
        config,
        sources,
        splits,
        named_classes,
        has_stored_objects=bool(inherited.catalog and labels.catalog),
        has_label_set=bool(labels.label_set),
        has_rows=has_rows,
    )
    inherits_classes = inherited.classes and not config.input.ignores("classes")
    if config.tile_class is not None and (classes or inherits_classes):
        raise PipelineError(
            "the images have classes of their own, and `tile_class` would give their samples others",
            "leave out --classes or --class-column if you gave one, and add --ignore classes",
        )
    return _Matched(sources, bad_inputs, labels, areas, splits, classes, predictions)


def _read_areas(search: Search, gathered: _Gathered) -> "Areas | None":
    if not search.inputs.area:
        return None
    from cropctl.sources.areas import Areas  # it brings the readers of labels

    return Areas(search, search.inputs.area, gathered.sources)


def _read_table(search: Search, gathered: _Gathered) -> "ImageTable | None":
    if search.inputs.tables:
        from cropctl.sources.image_table import ImageTable

        return ImageTable(search, search.inputs.tables, gathered.sources)
    if search.config.input.table and not gathered.provider.takes_columns:
        raise PipelineError("`input.table` needs a `path` (--table), unless the images are in Parquet")
    return None


def _compare(search: Search, matched: _Matched, hashing: Hashing, progress: Progress, may_stop: bool) -> int:
    """Marks duplicates, and ties the images that must share a split. Returns how many were not hashed."""
    config = search.config
    sources = matched.sources
    splits = matched.splits
    not_compared = 0
    if config.needs_duplicates:
        from cropctl.sources.duplicate_groups import mark_duplicates

        not_compared = mark_duplicates(search, sources, splits, matched.classes, hashing, progress)
    if config.output.shares or (splits.may_leak and may_stop):  # `inspect` shows a leak as it is
        from cropctl.sources.splits.ties import tie_images

        with progress.phase("comparing", "inputs") as advance:
            tie_images(search._replace(advance=advance), sources, splits)
    return not_compared


def _complete(search: Search, gathered: _Gathered, matched: _Matched, advance: Advance) -> _Completed:
    """Gives each source its split, class, labels and stamp, and adds the inputs that only fail."""
    assigner = Assigner(search, matched.sources, matched.splits, matched.classes, gathered.provider.name_of)
    details = SampleDetails()
    completed = _completed_sources(search, gathered, matched, assigner)
    if matched.areas:
        completed = map(matched.areas.attached, completed)
    all_sources = chain(completed, matched.bad_inputs, matched.splits.missing_images())
    sources = Table[Source]()
    total = 0
    combined_stamp = 0
    for source in all_sources:
        sources[source.key] = source
        total += 1
        combined_stamp ^= int(source.stamp or "0", 16)
        # Most sources have no caption, no columns and no folder that a dataset card must name.
        if source.attachments or source.row is not NO_ROW or "__" in source.key:
            details.add(source)
        advance(1)
    if search.config.output.writer_class.has_loose_files:
        _give_safe_file_names(search, sources)
    return _Completed(sources, total, combined_stamp, assigner, details)


def _completed_sources(
    search: Search, gathered: _Gathered, matched: _Matched, assigner: Assigner
) -> Iterator[Source]:
    """Yields the sources that the job reads. A stack gives one for each of its pages."""
    provider = gathered.provider
    labels = matched.labels
    splits = matched.splits
    completions: list[Callable[[Source], Source]] = []
    if assigner.has_rules:
        completions.append(assigner.assign)
    if labels.has_files:
        completions.append(labels.labelled)
    if provider.may_lack_files(gathered.roles):
        completions.append(partial(_checked_for_files, provider, gathered.roles))
    pages = None
    if gathered.has_tiffs or gathered.has_volumes or search.config.input.pages:
        pages = PageFinder(search, gathered.sources, labels.channels)

    for source in matched.sources.values():
        for complete in completions:
            try:
                source = complete(source)
            except InputError as error:  # it is still completed, so that it has its split
                source = source.with_problem(error)
        placed = splits.placed(source) if splits.places_sources else source
        if not placed:
            continue
        assigner.splits_seen.add(source.split)
        stamp = source_stamp(source, labels.stamp_for(source) if source.labels else None)
        placed = placed.with_stamp(stamp)
        if pages:
            yield from map(labels.on_own_page, pages.divided(placed))
        else:
            yield placed


def _checked_for_files(provider: Provider, roles: Sequence[Role], source: Source) -> Source:
    provider.check_files(source, roles)
    return source


def _give_safe_file_names(search: Search, sources: Table[Source]) -> None:
    """Gives a `file_key` to each source whose key the output's disk cannot hold as a name."""

    def keys() -> Iterator[str]:
        return (key for key in sources if not key.endswith("/"))  # a bad input names no file

    output = search.config.output
    for key, file_key in safe_keys(keys, open_folder(output.path), output.flat, search.findings).items():
        source = sources[key]
        sources[key] = source._replace(file_key=file_key, stamp=stamp_with(source.stamp, file_key))


def _check_as_a_whole(search: Search, gathered: _Gathered, matched: _Matched, completed: _Completed) -> None:
    """Raises the errors, and gives the warnings, that need all the sources."""
    config = search.config
    inputs = search.inputs
    search.companions.check_any_is_used()
    for folder in search.companions.folders.values():
        folder.warn_of_unclaimed(search.findings)
    if matched.classes and config.input.table:
        table = inputs.tables[0].entry.name if inputs.tables else inputs.roots["images"].label
        matched.classes.check_spellings(table)
    completed.details.warn_of_missing_captions(completed.sources, gathered.provider.name_of, search.findings)
    # The pipeline alone cannot show this, since an input may bring its own pairs and labels.
    has_pairs = "pair" in gathered.roles
    has_labels = bool(matched.labels.catalog)
    for position, step in enumerate(config.steps):
        if problem := config.cannot_carry(position, has_pairs, has_labels):
            raise PipelineError(f"steps[{position}].{step.tag}: {problem}")
    completed.assigner.check_splits()


def _job_for(search: Search, gathered: _Gathered, matched: _Matched, completed: _Completed) -> Job:
    """Puts together what all the sources share. This may read a few masks and headers."""
    config = search.config
    inputs = search.inputs
    labels = matched.labels
    details = completed.details
    roles = _with_made_pictures(config, gathered.roles)
    class_names = labels.classes or _class_names(search, gathered.provider, matched.classes)
    columns = details.columns.by_name()
    members = member_extensions(config, completed.sources, inputs.roots)

    classes_in_shards = class_names
    if matched.classes and not (labels.classes or config.output.writer_class.lists_classes):
        classes_in_shards = ()  # each source's stamp has its own class, so a further class redoes no shard
    stamp = job_stamp(
        roles,
        classes_in_shards,
        gathered.extras,
        matched.predictions,
        labels.stamp,
        sorted(inputs.mask_map.ids.items()) if inputs.mask_map else None,
        details.has_captions,
        details.has_caption_lists,
        columns,
        inputs.calls.versions(),
        members,
        completed.combined_stamp if config.output.shuffle else None,  # then each shard depends on them all
    )
    job = Job(
        config=config,
        roots=inputs.roots,
        output=OutputFolder(open_folder(config.output.path)),
        roles=roles,
        classes=class_names,
        catalog=labels.catalog,
        extras=gathered.extras,
        predictions=matched.predictions,
        stamp=stamp,
        channels=labels.channels,
        attachments=[type(attachment) for attachment in gathered.attachments],
        class_map=labels.class_map,
        mask_map=inputs.mask_map,
        may_read_volumes=gathered.has_volumes or config.wants_volume(channels=1),
        has_captions=details.has_captions,
        has_caption_lists=details.has_caption_lists,
        columns=columns,
        member_extensions=members,
        underscored_folders=details.underscored_folders,
    )
    check_masks(job)
    job = with_mask_rules(job, completed.sources)
    job = with_pixel_size_rule(job, completed.sources, search.findings)
    _ = job.shard_settings  # raises if the labels' format cannot spell a class name
    return job


def _class_names(search: Search, provider: Provider, classes: ImageClasses | None) -> Sequence[str] | None:
    if search.config.input.ignores("classes"):
        return None
    if not classes:
        return provider.inherited().classes
    for split in classes.splits_without_classes:
        search.findings.choose(f"no image of `{split}` has a class, so they are written with none")
    return classes.names


def _with_made_pictures(config: Config, roles: Sequence[Role]) -> list[Role]:
    """Returns the pictures of the job's samples, given those that its sources have files for."""
    all_roles = set(roles)
    if config.input.masks and config.input.masks.paint:
        all_roles.add("mask")
    if any(step.makes_pair for step in config.steps):
        all_roles.add("pair")
    return [role for role in ROLES if role in all_roles]
