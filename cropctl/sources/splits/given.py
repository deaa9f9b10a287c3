"""Gives each source the split that its dataset names, and a key without that split's folder."""

from collections import defaultdict
from typing import TYPE_CHECKING

from cropctl.config.keys import check_split_name
from cropctl.core.split_names import split_name
from cropctl.core.table import Table
from cropctl.core.warnings import WarningKind
from cropctl.errors import InputError, ParameterError, PipelineError
from cropctl.labels.reading.splits import Split
from cropctl.sources.providers.base import Search
from cropctl.sources.source import Source
from cropctl.sources.splits.finders import FINDERS, SplitClues
from cropctl.sources.splits.folders import SplitFolders

if TYPE_CHECKING:
    from cropctl.labels import LabelSet

IN_NO_SPLIT = WarningKind(
    "images_in_no_split",
    "images are in none of the dataset's splits, and are left out; "
    "add them to a split's list or folder, or move them away",
)
LISTED_IMAGES_MISSING = WarningKind(
    "listed_images_missing",
    "a split lists images that are not there; add them, or correct or remove their lines",
)
REPEATED_SPLIT = WarningKind(
    "repeated_split",
    "a split has the very images of another, so it is left out and they are written once; "
    "give it images of its own, or set `output.split` to shares, such as {train: 0.8, val: 0.2}",
)
_BY_USE = ("train", "training", "trainval", "val")  # of two splits that are alike, the earlier one stays


class GivenSplits:
    """The split of each source. Raises a `PipelineError` if the dataset names none."""

    def __init__(self, search: Search, sources: Table[Source], labels: "LabelSet | None") -> None:
        self._search, self._folders = search, SplitFolders(source.origin for source in sources.values())
        splits = _find(SplitClues(search, sources, labels, self._folders))
        self._note_missing(splits)
        self._images = self._without_repeats(splits)
        self._shortens_keys = self._short_keys_differ(sources)

    def splits_of(self, source: Source) -> list[str]:
        return [split for split, images in self._images.items() if source.name in images]

    def split_of(self, source: Source, shown: str) -> str | None:
        """Raises an `InputError` for an image in two splits, which would leak from one into the other."""
        first, second, *_ = *self.splits_of(source), None, None
        if second:
            raise InputError(f"{shown} is in both the splits {first} and {second}; take it out of one")
        return first

    def class_folder(self, source: Source) -> str | None:
        """The first folder below the split's, or else the one above it."""
        above, below = self._folders.around(source.origin, next(iter(self.splits_of(source)), ""))
        return next(iter(below[:-1] or above[-1:]), None)

    def placed(self, source: Source, shown: str) -> Source | None:
        """Returns the source with the key that the output has, or None if it is in no split."""
        # A tar that cannot be read stays, so that it fails.
        if not (self.splits_of(source) or source.key.endswith("/")):
            self._search.warnings.add(IN_NO_SPLIT, shown)
            return None
        return source._replace(key=self._short_key(source)) if self._shortens_keys else source

    def _short_key(self, source: Source) -> str:
        splits = self.splits_of(source)
        if len(splits) != 1 or source.record or source.tiles:  # receipts refer to a stored sample by its key
            return source.key
        above, below = self._folders.around(source.key, splits[0])
        return "/".join(above + below)

    def _short_keys_differ(self, sources: Table[Source]) -> bool:
        seen = Table[bool]()
        for key in (self._short_key(source) for source in sources.values()):
            if seen.get(key):
                return False
            seen[key] = True
        return True

    def _note_missing(self, splits: list[Split]) -> None:
        """Whoever gives a glob, or the folder of one split, has chosen to leave the rest out."""
        search = self._search
        for split in splits:
            search.ignored["listed images that are not there"] += len(split.missing)
            for name in split.missing if split.images and search.inputs.images.is_whole_folder else ():
                search.warnings.add(LISTED_IMAGES_MISSING, f"{split.file}: {name}")

    def _without_repeats(self, splits: list[Split]) -> dict[str, set[str]]:
        """The images by split. Small sets often give one folder as both `train` and `val`."""
        images, files = defaultdict[str, set[str]](set), {}
        for split in (split for split in splits if split.images):
            try:
                name = check_split_name(split_name(split.name))
            except ParameterError as error:
                raise PipelineError(f"{split.file}: {error}") from None
            images[name] |= split.images
            files[name] = split.file
        kept: dict[str, set[str]] = {}
        for name in sorted(images, key=lambda name: ((*_BY_USE, name).index(name), name)):
            if images[name] in kept.values():
                self._search.warnings.add(REPEATED_SPLIT, f"{files[name]}: {name}")
            else:
                kept[name] = images[name]
        return kept


def _find(clues: SplitClues) -> list[Split]:
    try:
        for splits in (find(clues) for find in FINDERS):
            if any(split.images for split in splits):
                return splits
            # Lists that fit no image must not be passed over for a guess from the folders.
            for split in (split for split in splits if split.missing):
                raise PipelineError(
                    f"{split.file} lists none of the images: it has {split.missing[0]}, and they are named "
                    f"like {next(clues.sources.values()).name}; correct the list, or the images' path"
                )
    except InputError as error:
        raise PipelineError(str(error)) from None
    raise PipelineError(
        f"`split: given` finds no split for the images in {clues.search.inputs.images.where}: no data.yaml, "
        "ImageSets, subset or folder such as train/ names one, nor a table's column (--split-column); "
        "use `split: folders` if their first folders "
        "are the splits, or give shares such as {train: 0.8, val: 0.2}"
    )
