"""Gives each source its split and its class."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import accumulate, islice
from typing import TYPE_CHECKING

from cropctl.config.keys import Config, Shares, check_split_name
from cropctl.core.names import stem_of
from cropctl.core.seeded import draw_share
from cropctl.core.table import Table
from cropctl.core.warnings import Warnings
from cropctl.errors import InputError, ParameterError, PipelineError, suggest
from cropctl.sources.job import THINNED_SPLIT
from cropctl.sources.source import Source

if TYPE_CHECKING:
    from cropctl.sources.splits.given import GivenSplits

_MOST_TRIED = 500  # seeds, and images


def split_of(origin: str, shares: Shares, seed: int) -> str:
    """Draws an image's split from its name alone, so adding files moves no old one. It must never change."""
    bounds = list(accumulate(share for _, share in shares[:-1]))
    return shares[bisect_right(bounds, draw_share("split", seed, stem_of(origin)))][0]


def way_to_fill_splits(sources: Iterable[Source], shares: Shares) -> str:
    """Advice for a split that got no sample: a seed under which each gets one, if there is such a seed."""
    origins = list(
        islice({stem_of(s.origin): s.origin for s in islice(sources, 100_000)}.values(), _MOST_TRIED)
    )
    if len(origins) < len(shares):
        return "all the samples of one image go to one split, so add images or leave `split` out"
    for seed in range(_MOST_TRIED):
        if len({split_of(origin, shares, seed) for origin in origins}) == len(shares):
            return f"give it a larger share, or set `seed: {seed}` (--seed {seed})"
    return "give it a larger share"


class Grouper:
    """Works in two passes: `survey` the sources to learn the class folders, then get each one `grouped`."""

    def __init__(self, config: Config, inherits_labels: bool) -> None:
        self._config, self._split = config, config.output.split
        # Where there are labels or a file of boxes, a list names the classes of those instead.
        names_folders = bool(config.input.class_names) and not (config.input.labels or config.box_source)
        if inherits_labels and names_folders:
            raise PipelineError(
                "`input.classes` cannot renumber the labels of an earlier run; give it to that run, or write "
                "`folders` for a class for each image"
            )
        self._by_folder = config.input.classes == "folders" or names_folders
        self._given: GivenSplits | None = None
        self._class_depth = 0  # how many folders lie above the class's: one if the first is a split's
        self._class_folders: set[str] = set()
        self._splits: set[str | None] = set()

    def survey(self, sources: Table[Source], given: "GivenSplits | None") -> None:
        self._given = given
        if self._by_folder:
            inherits_split_folders = all(s.origin.split("/")[:-1][:1] == [s.split] for s in sources.values())
            self._class_depth = int(self._split == "folders" or inherits_split_folders)
            used = (source for source in sources.values() if not given or given.splits_of(source))
            self._class_folders = set(filter(None, map(self._class_folder, used)))

    def _class_folder(self, source: Source) -> str | None:
        if self._given:
            return self._given.class_folder(source)
        return next(iter(source.origin.split("/")[self._class_depth : -1]), None)

    @cached_property
    def classes(self) -> list[str] | None:
        """The class names in id order, if folders give the images their classes."""
        if not self._by_folder:
            return None
        if not (folders := self._class_folders):
            layout = "SPLIT/CLASS/" if self._class_depth else "CLASS/"
            raise PipelineError(f"`input.classes` needs the images in folders, as {layout}1.jpg; none is")
        if not (listed := self._config.input.class_names):
            return sorted(folders)
        for folder in sorted(folders - set(listed)):
            raise PipelineError(
                f"the images have a class folder `{folder}`, which `input.classes` does not list; "
                f"add it, or {suggest(folder, listed)}"
            )
        return list(listed)

    @cached_property
    def _class_ids(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.classes or ())}

    def grouped(self, source: Source, name_of: Callable[[Source], str]) -> Source:
        """Returns the source with its split and class. Raises an `InputError` if its folder has none."""
        if not (self._split or self._by_folder):
            self._splits.add(source.split)
            return source
        folders, split, class_id = source.origin.split("/")[:-1], source.split, source.class_id
        if isinstance(self._split, tuple):
            split = split_of(source.origin, self._split, self._config.seed)
        elif self._given:
            if not (split := self._given.split_of(source, name_of(source))):
                return source
        elif self._split:
            if not folders:
                raise InputError(
                    f"{name_of(source)} is in no split's folder; move it into one, such as train/"
                )
            try:
                split = check_split_name(folders[0])
            except ParameterError as error:
                raise InputError(f"{name_of(source)}: {error}") from None
        self._splits.add(split)
        if self.classes:
            if not (folder := self._class_folder(source)):
                raise InputError(f"{name_of(source)} is in no class's folder; move it into one")
            class_id = self._class_ids[folder]
        return source._replace(split=split, class_id=class_id)

    def warn_of_similar_folders(self, where: str, warnings: Warnings) -> None:
        if self.classes and not self._config.input.class_names:
            from cropctl.labels.doubts import warn_of_similar_classes

            warn_of_similar_classes(self.classes, where, warnings)

    def check_splits(self) -> None:
        """Checks the splits that came out, once every source is grouped."""
        if self._split == "folders" and "images" in self._splits:
            raise PipelineError(
                "`split: folders` takes the first folders for splits, and one is `images`; "
                "give that folder as the images, or set `split: given`"
            )
        splits = sorted(dict(self._split) if isinstance(self._split, tuple) else filter(None, self._splits))
        if self._config.output.keep_empty < 1 and splits and THINNED_SPLIT not in splits:
            raise PipelineError(
                f"`keep_empty` thins the split `{THINNED_SPLIT}` only, but the splits are "
                f"{', '.join(splits)}; name one `{THINNED_SPLIT}`, or leave `keep_empty` out"
            )
