"""Gathers the sources of a job, and gives each its mask, pair, labels, class and split."""

from collections import Counter
from collections.abc import Iterator

from cropctl.config.keys import Config
from cropctl.core.progress import Advance, Progress
from cropctl.core.table import Table
from cropctl.core.types import ROLES, Role
from cropctl.dataset.output import OutputFolder
from cropctl.errors import InputError, PipelineError
from cropctl.sources.grouping import Grouper
from cropctl.sources.inputs import Listings
from cropctl.sources.job import Job
from cropctl.sources.labelling import Annotator
from cropctl.sources.matching import Matcher
from cropctl.sources.providers.folders import sources_in
from cropctl.sources.providers.predictions import usual_prediction, with_predictions
from cropctl.sources.providers.stored import StoredOutput
from cropctl.sources.providers.tiles import check_none_is_missing, joined_sources
from cropctl.sources.source import CLASS_MEMBER, Source
from cropctl.sources.stamps import job_stamp, source_stamp


class Inventory:
    """`sources` are by key, and `ignored` counts what was found and will not be read."""

    def __init__(self, config: Config, listings: Listings, output: OutputFolder, progress: Progress) -> None:
        self._config, self._images, self._roots = config, listings.of["images"], listings.roots()
        self._join = config.stored_join
        self.ignored: Counter[str] = Counter()
        self.sources: Table[Source] = Table()
        self.count = 0
        self._stored = StoredOutput(self._images) if self._images.is_cropctl_output else None
        self._check_join()
        inherited = self._stored.manifest if self._stored else {}
        self._matcher = Matcher(config, listings, self._roots)
        self._grouper = Grouper(config, bool(inherited.get("catalog")))
        self._predictions = self._matcher.companions.get("prediction")
        self._roles: set[Role] = {role for role in ROLES if role in self._matcher.companions} | {"image"}
        self._extras: set[str] = set()

        with progress.phase("matching", "inputs") as advance:
            found = self._gathered(advance)
            annotator = self._annotator = Annotator(config, listings, found, inherited, self.ignored)
            root = self._roots.get("predictions")
            usual = usual_prediction(found, self._predictions, root) if self._predictions and root else None
            all_stamps = self._complete(found, advance)
        self.ignored += self._matcher.ignored()

        roles = [role for role in ROLES if role in self._roles]
        classes = annotator.classes or self._grouper.classes or inherited.get("classes")
        extras = sorted(self._extras)
        stamp = job_stamp(
            roles, classes, extras, annotator.stamp, usual, config.output.shuffle and all_stamps
        )
        self.job = Job(config, self._roots, output, roles, classes, annotator.catalog, extras, usual, stamp)
        self._check_job()

    def _check_join(self) -> None:
        if self._join and not self._stored:
            raise PipelineError(
                f"{self._images.where} is not a cropctl output, so nothing says where its tiles belong; give "
                "the folder that holds manifest.json and manifest/, and a model's files as `predictions`"
            )
        for key in ("masks", "pairs", "labels") if self._join else ():
            if getattr(self._config.input, key):
                raise PipelineError(
                    f"`input.{key}` cannot be added to tiles as they are reassembled; give them to a second "
                    "run, or give a file for each tile as `predictions`"
                )

    def _gathered(self, advance: Advance) -> Table[Source]:
        found: Table[Source] = Table()
        for source in self._found(advance):
            found[source.key] = source
            self._grouper.note(source)
            self._roles.update(source.parts[0].refs)
            self._extras.update(source.extras)
            if source.extras and self._config.output.format == "npy":
                self.ignored["members of tars that npy cannot hold"] += len(
                    source.extras.keys() - {CLASS_MEMBER}
                )
            advance(1)
        if not found:
            ignored = self.ignored + self._matcher.ignored()
            others = ", ".join(f"{what} {count:,}" for what, count in ignored.items())
            others = others and f" (ignored: {others})"
            raise PipelineError(f"{self._images.where} holds no images{others}; check the path")
        return found

    def _found(self, advance: Advance) -> Iterator[Source]:
        if not self._stored:
            root = self._roots["images"]
            return sources_in(self._images, root, self._matcher.is_companion, self.ignored, advance)
        if not self._join:
            return (source for source in self._stored.samples(advance) if not source.parts[0].absent)
        images = joined_sources(self._stored, self._config, self._join, advance)
        if predictions := self._predictions:
            return (with_predictions(source, predictions) for source in images)
        return images

    def _complete(self, found: Table[Source], advance: Advance) -> int:
        """Fills `sources`, and returns a number that changes when any of them does."""
        all_stamps = 0
        for source in found.values():
            # All are tried, so that a source with one problem still has its split and claims its mask.
            for completed in (self._grouped, self._annotator.annotated, self._with_all_parts):
                try:
                    source = completed(source)
                except InputError as error:
                    source = source._replace(problem=source.problem or str(error))
            source = self.sources[source.key] = self._stamped(source)
            self.count += 1
            all_stamps ^= int(source.stamp, 16)
            advance(0)
        return all_stamps

    def _grouped(self, source: Source) -> Source:
        return self._grouper.grouped(source, self._shown(source))

    def _with_all_parts(self, source: Source) -> Source:
        if not self._join:
            alone = len(self._roles) == 1
            return source if alone else self._matcher.matched(source, self._shown(source), self._roles)
        if self._join.missing == "fail":
            check_none_is_missing(source, self._join, self._predictions)
        return source

    def _shown(self, source: Source) -> str:
        if self._join:
            return source.origin
        return self._roots["images"].show_picture(source.parts[0].refs["image"], source.key)

    def _stamped(self, source: Source) -> Source:
        return source._replace(stamp=source_stamp(source, self._annotator.stamp_for(source)))

    def _check_job(self) -> None:
        """The pipeline alone does not show the pairs, labels and splits that come with the input."""
        config, job = self._config, self.job
        for position, step in enumerate(config.steps):
            if problem := config.geometry_problem(position, "pair" in job.roles, bool(job.catalog)):
                raise PipelineError(f"steps[{position}].{step.tag}: {problem}")
        self._grouper.check_splits()
        job.shard_settings()
