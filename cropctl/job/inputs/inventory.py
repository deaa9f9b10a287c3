"""Gathers the sources of a job, and gives each its mask, pair, labels, class and split."""

from collections import Counter
from collections.abc import Iterator

from cropctl.errors import InputError, PipelineError
from cropctl.job.config import Config
from cropctl.job.context import Job, Predictions
from cropctl.job.inputs.annotating import Annotator
from cropctl.job.inputs.companions import Companions
from cropctl.job.inputs.folders import sources_in
from cropctl.job.inputs.grouping import Grouper
from cropctl.job.inputs.listings import Listings
from cropctl.job.inputs.stored import StoredOutput, lost_tiles
from cropctl.job.output import OutputFolder
from cropctl.job.progress import Advance, Progress
from cropctl.job.receipts import RESULTS_VERSION
from cropctl.job.sources import ROLES, Source, stamp_of, stem_of
from cropctl.job.table import Table
from cropctl.plan.stages import Role


class Inventory:
    """`sources` are by key, and `ignored` counts what was found and will not be read."""

    def __init__(self, config: Config, listings: Listings, output: OutputFolder, progress: Progress) -> None:
        self._config, self._listings, self._roots = config, listings, listings.roots()
        self.ignored: Counter[str] = Counter()
        self.sources: Table[Source] = Table()
        self.count = 0
        images = listings.of["images"]
        self._stored = StoredOutput(images, self._roots["images"]) if images.is_cropctl_output else None
        self._companions = self._find_companions()
        self._roles: set[Role] = {role for role in ROLES if role in self._companions} | {"image"}
        self._extras: set[str] = set()

        inherited = self._stored.manifest if self._stored else {}
        grouper = Grouper(config)
        found: Table[Source] = Table()
        with progress.phase("matching", "inputs") as advance:
            for source in self._found(advance):
                found[source.key] = source
                grouper.note(source)
                self._roles.update(source.parts[0].refs)
                self._extras.update(source.extras)
                advance(1)
            if not found:
                raise PipelineError(self._nothing_found())
            annotator = Annotator(config, listings, found, inherited, self.ignored)
            predictions = self._usual_prediction(found)
            all_stamps = 0
            for source in found.values():
                source = self._stamped(self._completed(source, grouper, annotator), annotator)
                self.sources[source.key] = source
                self.count += 1
                all_stamps ^= int(source.stamp, 16)
                advance(0)
        for kind, companions in self._companions.items():
            self.ignored[f"{kind}s without {'a tile' if kind == 'prediction' else 'an image'}"] = (
                companions.unclaimed
            )
        self.ignored = +self.ignored

        roles = [role for role in ROLES if role in self._roles and (role == "image" or not predictions)]
        classes = annotator.classes or grouper.classes or inherited.get("classes")
        extras = sorted(self._extras)
        shared = (roles, classes, extras, annotator.stamp, predictions and predictions[:4])
        stamp = stamp_of(RESULTS_VERSION, shared, config.output.shuffle and all_stamps)
        self.job = Job(
            config, self._roots, output, roles, classes, annotator.catalog, extras, predictions, stamp
        )
        self._check_geometry()

    def _find_companions(self) -> dict[str, Companions]:
        given = {"mask": self._config.input.masks, "pair": self._config.input.pairs}
        patterns = {kind: folder.name for kind, folder in given.items() if folder} | {"prediction": "{stem}"}
        return {
            kind: Companions(kind, listing, self._roots[f"{kind}s"], pattern, self._ignored_in(f"{kind}s"))
            for kind, pattern in patterns.items()
            if (listing := self._listings.of.get(f"{kind}s")) is not None
        }

    def _ignored_in(self, root: str) -> Counter[str]:
        """A folder among the images has its strays counted there."""
        inside = self._listings.of[root].folder.location.startswith(
            self._listings.of["images"].folder.location
        )
        return Counter() if inside else self.ignored

    def _found(self, advance: Advance) -> Iterator[Source]:
        images, join = self._listings.of["images"], self._config.stored_join
        if join and not self._stored:
            raise PipelineError(
                f"{images.where} is not a cropctl output, so nothing says where its tiles belong; give the "
                "folder that holds manifest.json, and a model's files as `predictions`"
            )
        if self._stored and join:
            return map(self._with_predictions, self._stored.images(join, advance))
        if self._stored:
            return (source for source in self._stored.samples(advance) if not source.parts[0].absent)
        among = [
            (c, prefix) for c in self._companions.values() if (prefix := c.place_among(images)) is not None
        ]

        def is_companion(name: str) -> bool:
            return any(name.startswith(prefix) and (bool(prefix) or c.is_one(name)) for c, prefix in among)

        return sources_in(images, self._roots["images"], is_companion, self.ignored, advance)

    def _with_predictions(self, source: Source) -> Source:
        if not (found := self._companions.get("prediction")):
            return source
        from cropctl.job.inputs.predictions import with_predictions

        try:
            return with_predictions(source, found)
        except InputError as error:
            return source._replace(problem=str(error))

    def _usual_prediction(self, found: Table[Source]) -> Predictions | None:
        if not (companions := self._companions.get("prediction")):
            return None
        from cropctl.job.inputs.predictions import usual_prediction

        if usual := usual_prediction(found.values(), self._roots["predictions"]):
            return usual
        first = next(found.values())
        key = (first.parts[0].record or {})["key"]
        raise InputError(
            first.problem
            or f"no tile has a prediction; name each as its tile is, such as {companions.expected_name(key)}"
        )

    def _nothing_found(self) -> str:
        others = ", ".join(f"{count:,} {what}" for what, count in (+self.ignored).items())
        return (
            f"{self._listings.of['images'].where} holds no images{f', only {others}' if others else ''}; "
            "check the path"
        )

    def _completed(self, source: Source, grouper: Grouper, annotator: Annotator) -> Source:
        try:
            source = annotator.annotated(grouper.grouped(source, self._shown(source)))
            if self._config.stored_join:
                self._check_tiles(source)
            elif len(self._roles) > 1:
                source = self._with_companions(source)
        except InputError as error:
            return source._replace(problem=source.problem or str(error))
        return source

    def _shown(self, source: Source) -> str:
        return source.origin if self._stored else self._roots["images"].show(source.name)

    def _with_companions(self, source: Source) -> Source:
        (part,), shown, stem = source.parts, self._shown(source), stem_of(source.name)
        refs, missing = dict(part.refs), []
        for role in ROLES[1:]:
            if companions := self._companions.get(role):
                if ref := companions.find(shown, source.key, source.name, stem):
                    refs[role] = ref
                else:
                    missing.append(
                        f"{role} {companions.expected_name(stem)}; add it, or correct the name pattern"
                    )
            elif role in self._roles and role not in refs:
                missing.append(f"{role}, as other samples in the tars do; add it")
        if missing:
            raise InputError(f"{shown} has no {missing[0]}")
        looks = {role: look for role, look in source.looks.items() if role not in self._companions}
        return source._replace(parts=(part._replace(refs=refs),), looks=looks)

    def _check_tiles(self, source: Source) -> None:
        if not self._config.stored_join or self._config.stored_join.missing == "fill":
            return
        way_out = "or add `--missing fill` to leave a gap"
        if absent := [(part.record or {})["key"] for part in source.parts if part.absent]:
            more = f", like {len(absent) - 1:,} more of its image" if absent[1:] else ""
            if predictions := self._companions.get("prediction"):
                name = predictions.expected_name(absent[0])
                raise InputError(f"the tile {absent[0]} has no prediction {name}{more}; add it, {way_out}")
            raise InputError(
                f"the tile {absent[0]} was thinned by `keep_empty`{more}; choose another --split, {way_out}"
            )
        if lost := lost_tiles(source):
            raise InputError(
                f"{source.origin} failed before {lost:,} of its tiles were made; tile it again, {way_out}"
            )

    @staticmethod
    def _stamped(source: Source, annotator: Annotator) -> Source:
        read = [(part.refs, part.record) for part in source.parts]
        facts = (
            source.name,
            read,
            source.looks,
            source.extras,
            source.split,
            source.class_id,
            source.problem,
        )
        return source._replace(stamp=stamp_of(facts, annotator.stamp_for(source)))

    def _check_geometry(self) -> None:
        """The pipeline alone does not show the pairs and labels that come with a stored input."""
        config, job = self._config, self.job
        for position, step in enumerate(config.steps):
            if problem := config.geometry_problem(position, "pair" in job.roles, bool(job.catalog)):
                raise PipelineError(f"steps[{position}].{step.tag}: {problem}")
        job.shard_settings()
