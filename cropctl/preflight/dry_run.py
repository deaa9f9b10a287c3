"""What a run would do, worked out by the run's own parts. No pixel is decoded, and nothing is written."""

from collections import Counter, defaultdict

from cropctl.config.keys import Config
from cropctl.core.cores import usable_cores
from cropctl.core.progress import Progress
from cropctl.core.table import Table
from cropctl.core.types import Record
from cropctl.dataset import receipts
from cropctl.dataset.formats import writer_for
from cropctl.dataset.output import OutputFolder
from cropctl.errors import PipelineError
from cropctl.job.counting import SURVEYED_AT_ONCE, Agenda, batched
from cropctl.job.executors.threads import Threads
from cropctl.job.existing import Review
from cropctl.preflight.coverage import Coverage
from cropctl.preflight.estimate import Losses, outlooks
from cropctl.preflight.shapes import ShapeRange
from cropctl.sources.finding import Inventory
from cropctl.sources.inputs import Listings, check_output_is_apart
from cropctl.storage import open_folder


def dry_run(config: Config, progress: Progress, workers: int | None = None) -> Record:
    """Keys that a run's report has too mean the same here."""
    writer_for(config.output.format)
    check_output_is_apart(config)
    future = _Future(config, progress)
    future.survey(workers or usable_cores())
    future.count_shards_that_stand()
    future.count_new_shards()
    return future.to_record()


class _Future:
    def __init__(self, config: Config, progress: Progress) -> None:
        self._config, self._progress = config, progress
        self._output = OutputFolder(open_folder(config.output.path))
        self._obstacles: list[str] = []
        try:
            self._resumes = self._output.belongs_to(config.identity(), overwrite=False)
        except PipelineError as error:
            self._resumes = False
            self._obstacles.append(str(error))
        self._is_taken = bool(self._obstacles)
        self._inventory = Inventory(config, Listings(config, progress), self._output, progress)
        self._review = Review(self._inventory, self._resumes, None, progress)
        self._agenda = Agenda(self._inventory, self._review)
        self._shapes = [ShapeRange() for _ in range(len(config.steps) + 1)]
        self._coverage = Coverage()
        self._losses: Table[Losses] = Table()
        self._splits: dict[str | None, Counter[str]] = defaultdict(Counter)

    def survey(self, workers: int) -> None:
        with (
            Threads(self._inventory.job, workers, None) as executor,
            self._progress.phase("planning", "inputs", self._inventory.count) as advance,
        ):
            batches = batched(self._inventory.sources.values(), SURVEYED_AT_ONCE)
            for sources, results in executor.map(outlooks, batches, advance):
                for source, outlook in zip(sources, results, strict=True):
                    self._agenda.add(source, outlook.surveyed)
                    self._coverage = self._coverage.plus(outlook.coverage)
                    for shapes, layouts in zip(self._shapes, outlook.layouts, strict=False):
                        shapes.add(layouts)
                    if any(outlook.losses):
                        self._losses[source.key] = outlook.losses
        self._agenda.check()

    def count_shards_that_stand(self) -> None:
        """Their receipts know what the pixels decided."""
        for number in self._review.receipt_numbers:
            head = receipts.read_head(self._output.folder, receipts.receipt_name(number))
            self._splits[head["split"]].update(samples=head["samples"], shards=int(head["samples"] > 0))
            for key, source in head["sources"].items():
                if "failure" in source:
                    self._agenda.failures.setdefault(key, source["failure"])

    def count_new_shards(self) -> None:
        for shard in self._agenda.packer.shards():
            samples = uncertain = 0
            for source, _, indices in shard.portions:
                losses = self._losses.get(source.key) or Losses()
                samples += len(indices) - len(losses.certain.intersection(indices))
                uncertain += len(losses.possible.intersection(indices))
            self._splits[shard.split].update(samples=samples, shards=int(samples > 0), uncertain=uncertain)

    def to_record(self) -> Record:
        inventory, failures = self._inventory, self._agenda.failures
        splits = {name: self._splits[name] for name in sorted(filter(None, self._splits))}
        in_all = sum(self._splits.values(), Counter[str]())
        names = ["input", *(step.tag for step in self._config.steps)]
        to_write = sum(self._agenda.packer.shard_counts.values())
        emptied = [
            f"the split `{name}` has no sample, since all are empty or their inputs fail; "
            "raise `keep_empty`, or give it a larger share"
            for name, counts in splits.items()
            if not counts["samples"]
        ]
        return {
            "output": self._output.folder.describe(""),
            "inputs": inventory.count,
            "steps": [{"step": name} | s.to_record() for name, s in zip(names, self._shapes, strict=True)],
            "samples": in_all["samples"],
            "samples_at_least": in_all["samples"] - in_all["uncertain"],
            "upper_bound": bool(in_all["uncertain"]),
            "shards": in_all["shards"],
            "splits": {name: counts["samples"] for name, counts in splits.items()},
            "shards_by_split": {name: counts["shards"] for name, counts in splits.items()},
            "uncertain_splits": [name for name, counts in splits.items() if counts["uncertain"]],
            **self._coverage.shares(),
            "ignored": dict(sorted((inventory.ignored + self._ignored_by_steps()).items())),
            "failed": [
                {"source": inventory.sources[key].origin, "error": failures[key]} for key in sorted(failures)
            ],
            "state": self._state(to_write),
            "shards_to_keep": len(self._review.receipt_numbers),
            "shards_to_write": to_write,
            "shards_to_remove": len(self._review.stale),
            "obstacles": self._obstacles + emptied,
            "will_fail": bool(emptied or (failures and self._config.on_error == "fail")),
        }

    def _ignored_by_steps(self) -> Counter[str]:
        kinds = ((what.partition("/"), count) for what, count in self._agenda.tally.items())
        return Counter({what: count for (group, _, what), count in kinds if group == "ignored"})

    def _state(self, to_write: int) -> str:
        if not self._resumes:
            return "taken" if self._is_taken else "new"
        if to_write or self._review.stale:
            return "out of date"
        manifest = self._output.manifest()
        return "up to date" if manifest and self._output.is_complete(manifest) else "unfinished"
