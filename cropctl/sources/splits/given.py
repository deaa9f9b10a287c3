"""Gives each source the split that its dataset declares, and a key without that split's folder."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cropctl.core.table import Table
from cropctl.core.vocabulary import split_name
from cropctl.errors import InputError, PipelineError
from cropctl.sources.inputs import check_output_is_apart
from cropctl.sources.search import Search
from cropctl.sources.source import BadInput, Source, bad_input
from cropctl.sources.splits.declared import DeclaredSplits, find_declared_splits
from cropctl.sources.splits.finders import SplitClues
from cropctl.sources.splits.folders import SplitFolders

if TYPE_CHECKING:
    from cropctl.labels import LabelSet

IN_NO_SPLIT = "images in none of the dataset's splits"


def find_given_splits(
    search: Search, sources: Table[Source], labels: "LabelSet | None"
) -> "GivenSplits | None":
    """Returns None if the dataset declares no splits. Under `split: given`, that is a `PipelineError`."""
    folders = SplitFolders(source.origin for source in sources.values())
    declared = find_declared_splits(SplitClues(search, sources, labels, folders))
    return GivenSplits(search, sources, folders, declared) if declared else None


class GivenSplits:
    """The declared split of each source. Shares divide the `divided` splits, and leave the others whole."""

    def __init__(
        self, search: Search, sources: Table[Source], folders: SplitFolders, declared: DeclaredSplits
    ) -> None:
        self._search, self._declared = search, declared
        self.folders, self.names = folders, declared.names
        self._training = [name for name in self.names if name == "train"]
        if not self._training:
            self._training = [name for name in self.names if name.startswith("train")]  # such as trainval
        self.divided = self._training if search.config.output.shares else []
        self._check_shares()
        check_output_is_apart(search.config, self.names)
        self._shortens_keys = self._short_keys_differ(sources)
        self._note_choices()

    def splits_of(self, source: Source) -> list[str]:
        """An image that is listed for training and is also held out is only held out."""
        splits = self._declared.splits_of(source)
        if len(splits) > 1:
            return [split for split in splits if split not in self._training] or splits
        return splits

    def split_of(self, source: Source, shown: str) -> str | None:
        """Raises an `InputError` for an image in two splits, which would leak from one into the other."""
        first, second, *_ = *self.splits_of(source), None, None
        if second:
            raise InputError(f"{shown} is in both the splits {first} and {second}", "take it out of one")
        return first

    def is_divided(self, source: Source) -> bool:
        """True if the shares draw this source's split."""
        return any(split in self.divided for split in self.splits_of(source))

    def placed(self, source: Source) -> Source | None:
        """Returns the source with the key that the output has, or None if it is in no split."""
        splits = self.splits_of(source)
        # A tar that cannot be read stays, so that it fails.
        if not (splits or isinstance(source.content, BadInput)):
            self._search.findings.leave_out(IN_NO_SPLIT)
            return None
        if self._declared.lists and len(splits) < len(self._declared.splits_of(source)):
            self._search.findings.leave_out(f"training images that are also in {splits[0]}")
        return source._replace(key=self._short_key(source)) if self._shortens_keys else source

    def missing_images(self) -> Iterator[Source]:
        """Yields a source that fails for each listed image that is not there."""
        images = self._search.inputs.images
        seen = set()
        for split in self._declared.lists:
            # Whoever gives a glob, or the folder of one split, has chosen to leave the rest out.
            if not (split.images and images.is_whole_folder):
                self._search.findings.ignore("listed images that are not there", len(split.missing))
                continue
            for name in split.missing:
                if name not in seen:
                    seen.add(name)
                    problem = f"{split.file} lists {name}, which is not there; add it, or remove its line"
                    yield bad_input(name, name, problem)

    def _short_key(self, source: Source) -> str:
        splits = self.splits_of(source)
        if len(splits) != 1 or source.record:  # receipts refer to a stored sample by its key
            return source.key
        above, below = self.folders.around(source.key, splits[0])
        return "/".join(above + below)

    def _short_keys_differ(self, sources: Table[Source]) -> bool:
        seen = Table[bool]()
        for key in (self._short_key(source) for source in sources.values()):
            if seen.get(key):
                return False
            seen[key] = True
        return True

    def _check_shares(self) -> None:
        shares = dict(self._search.config.output.shares)
        if not shares:
            return
        taken = [name for name in shares if split_name(name) in set(self.names) - set(self.divided)]
        if taken:
            fault = f"the shares would draw another `{taken[0]}`"
        elif not self.divided:
            fault = "the shares divide `train`, which is not among them"
        else:
            return
        raise PipelineError(
            f"{self._search.inputs.images.where} has the splits {', '.join(self.names)} (by "
            f"{self._declared.where}), and {fault}",
            "keep them with --split given, or pool all the images and draw new splits with --ignore splits",
        )

    def _note_choices(self) -> None:
        findings, where = self._search.findings, self._declared.where
        if self.divided:
            kept = [name for name in self.names if name not in self.divided]
            choice = f"the shares divide only {', '.join(self.divided)}"
            if kept:
                choice += f", and {', '.join(kept)} is kept whole"
            findings.choose(f"{choice} (by {where}; --ignore splits pools them)")
        elif not self._search.config.output.split:
            findings.choose(f"the dataset's splits are kept (by {where}; --ignore splits merges them)")
        for name, twin in self._declared.repeats:
            findings.choose(
                f"`{name}` has the very images of `{twin}`, so they are written once, as `{twin}`"
            )
