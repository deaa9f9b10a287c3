"""`DeclaredSplits`: the one rule for which split an image is in, before any shares are drawn."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from cropctl.config.key_types import check_split_name
from cropctl.config.keys import Config
from cropctl.core.table import Table
from cropctl.core.vocabulary import is_missing_value, split_name
from cropctl.errors import CropctlError, InputError, ParameterError, PipelineError
from cropctl.sources.inputs import check_output_is_apart
from cropctl.sources.search import Search
from cropctl.sources.source import BadInput, Source, bad_input
from cropctl.sources.split_folders import SplitFolders
from cropctl.sources.splits.clues import FINDERS, FINDERS_FOR_OUTPUTS, Clues, Declaration

if TYPE_CHECKING:
    from cropctl.labels.formats.label_set import LabelSet
    from cropctl.labels.formats.splits import Split

_BY_USE = ("train", "trainval", "val")  # of two splits with the same images, the earlier one stays


def find_declared_splits(
    search: Search, sources: Table[Source], labels: "LabelSet | None", are_loose_files: bool
) -> "DeclaredSplits":
    """Returns the job's declared splits. Under `split: given`, it is a `PipelineError` if there are none."""
    config = search.config
    if config.keeps_declared_splits:
        clues = Clues(search, sources, labels, are_loose_files)
        if membership := _first_membership(clues):
            return _FoundSplits(clues, membership)
    elif config.output.shares and are_loose_files:
        return _PooledSplits(config, sources)
    return DeclaredSplits(config)


def precedence(split: str | None) -> tuple[int, str]:
    """Sorts first the split that keeps a shared image. Scores are only comparable if `test` stays whole."""
    name = (split or "").lower()
    if name.startswith("test"):
        return 0, name
    if name.startswith("val"):
        return 1, name
    if not name.startswith("train"):
        return 2, name
    if name != "train":
        return 3, name
    return 4, name


class DeclaredSplits:
    """The splits that images have before any are drawn.

    This class serves a job in which no finder has found any. An image is then in the split of its first
    folder under `split: folders`, or keeps that of an earlier run, or has none.
    """

    are_found = False  # by a finder; an image that is in none of them is then left out
    places_sources = False  # `placed` may change a source or leave it out
    folders: SplitFolders | None = None  # in the images' paths, if the splits `are_found`

    def __init__(self, config: Config) -> None:
        self._has_shares = bool(config.output.shares)
        self._by_first_folder = config.output.split == "folders"
        self._keeps_earlier_splits = not (config.output.split or config.input.ignores("splits"))

    @property
    def may_leak(self) -> bool:
        """True if this job is the one to keep several declared splits apart."""
        return self._by_first_folder

    def split_of(self, source: Source) -> str | None:
        """Returns the split that the dataset declares for a source."""
        if self._by_first_folder:
            folder, slash, _ = source.origin.partition("/")
            return folder if slash else None
        return source.split if self._keeps_earlier_splits else None

    def checked_split_of(self, source: Source, shown: str) -> str | None:
        """As `split_of`, but raises an `InputError` if the source cannot be written to that split."""
        split = self.split_of(source)
        if not self._by_first_folder:
            return split
        if split is None:
            raise InputError(f"{shown} is in no split's folder", "move it into one, such as train/")
        try:
            return check_split_name(split)
        except ParameterError as error:
            raise InputError.from_error(error, prefix=f"{shown}: ") from None

    def is_drawn(self, source: Source) -> bool:
        """True if the shares draw this source's split."""
        return self._has_shares

    def drawn(self, sources: Table[Source]) -> Iterator[Source]:
        """Returns the sources whose split the shares draw."""
        return sources.values() if self._has_shares else iter(())

    def included(self, sources: Table[Source]) -> Iterator[Source]:
        """Returns the sources that are not left out for being in no split."""
        return sources.values()

    def placed(self, source: Source) -> Source | None:
        """Returns the source with the key that it has in the output, or None if it is left out."""
        return source

    def missing_images(self) -> Iterator[Source]:
        """Returns a source that fails for each image that a split lists, and that is not there."""
        return iter(())


class _PooledSplits(DeclaredSplits):
    """`--ignore splits` with shares. Keys lose the old splits' folders, so that `val` gets no `train/cat`."""

    def __init__(self, config: Config, sources: Table[Source]) -> None:
        super().__init__(config)
        self._old_folders = SplitFolders.among(source.origin for source in sources.values())
        self._key_of = self._choose_keys(sources)
        self.places_sources = self._key_of is not None

    def _choose_keys(self, sources: Table[Source]) -> Callable[[Source], str] | None:
        """Returns the first rule that gives every source a key of its own, or None to keep the keys."""
        if not self._old_folders.are_several:
            return None
        for key_of in self._without_old_split, self._with_old_split_last:
            if _keys_differ(key_of, sources):
                return key_of
        return None

    def placed(self, source: Source) -> Source | None:
        if not self._key_of:
            return source
        return source._replace(key=self._key_of(source))

    def _without_old_split(self, source: Source) -> str:
        split = self._old_folders.split_of(source.key)
        # A folder that holds images itself may be a class, such as `train` beside `test_tube`.
        if not (split and self._old_folders.lies_below_split(source.key.rpartition("/")[0])):
            return source.key
        return self._old_folders.without_split(source.key, split)

    def _with_old_split_last(self, source: Source) -> str:
        """For splits that number their images alike: `train/cat/1` becomes `cat/1_train`."""
        key = self._without_old_split(source)
        if key == source.key:
            return key
        return f"{key}_{self._old_folders.split_of(source.key)}"


def _keys_differ(key_of: Callable[[Source], str], sources: Table[Source]) -> bool:
    seen = Table[bool]()
    for source in sources.values():
        key = key_of(source)
        if seen.get(key):
            return False
        seen[key] = True
    return True


class _Membership(NamedTuple):
    """Which images a dataset puts in which split, under the names that the output gives the splits."""

    where: str  # what says so, as messages name it
    names: Sequence[str]  # of the splits that have images
    splits_of: Callable[[Source], list[str]]  # in the order of `names`
    lists: "Sequence[Split]" = ()
    repeats: Sequence[tuple[str, str]] = ()  # a split that is left out, and the one that has its images


class _FoundSplits(DeclaredSplits):
    """The splits that a finder has found. Shares divide those for training, and leave the others whole."""

    are_found = True
    places_sources = True
    folders: SplitFolders

    def __init__(self, clues: Clues, membership: _Membership) -> None:
        config = clues.search.config
        super().__init__(config)
        self.folders = clues.folders
        self._search = clues.search
        self._membership = membership
        self._names = membership.names
        if "train" in self._names:
            self._training = ["train"]
        else:
            self._training = [name for name in self._names if name.startswith("train")]  # such as trainval
        self._divided = self._training if self._has_shares else []

        if self._has_shares:
            self._check_shares()
        check_output_is_apart(config, self._names)
        self._shortens_keys = _keys_differ(self._short_key, clues.sources)
        self._note_choices()

    @property
    def may_leak(self) -> bool:
        return len(self._names) > 1

    def split_of(self, source: Source) -> str | None:
        splits = self._splits_of(source)
        return splits[0] if splits else None

    def checked_split_of(self, source: Source, shown: str) -> str | None:
        splits = self._splits_of(source)
        if len(splits) > 1:  # it would leak from one into the other
            raise InputError(
                f"{shown} is in both the splits {splits[0]} and {splits[1]}", "take it out of one"
            )
        return splits[0] if splits else None

    def is_drawn(self, source: Source) -> bool:
        if not self._divided:
            return False
        return any(split in self._divided for split in self._splits_of(source))

    def drawn(self, sources: Table[Source]) -> Iterator[Source]:
        return filter(self.is_drawn, sources.values())

    def included(self, sources: Table[Source]) -> Iterator[Source]:
        return filter(self._splits_of, sources.values())

    def placed(self, source: Source) -> Source | None:
        findings = self._search.findings
        splits = self._splits_of(source)
        # A tar that cannot be read stays, so that it fails.
        if not (splits or isinstance(source.content, BadInput)):
            findings.leave_out("images in none of the dataset's splits")
            return None
        if self._membership.lists and len(splits) < len(self._membership.splits_of(source)):
            findings.leave_out(f"training images that are also in {splits[0]}")
        if self._shortens_keys:
            return source._replace(key=self._short_key(source))
        return source

    def missing_images(self) -> Iterator[Source]:
        seen = set()
        for split in self._membership.lists:
            # Whoever gives a glob, or the folder of one split, has chosen to leave the rest out.
            if not (split.images and self._search.inputs.images.is_whole_folder):
                self._search.findings.ignore("listed images that are not there", len(split.missing))
                continue
            for name in split.missing:
                if name not in seen:
                    seen.add(name)
                    problem = f"{split.file} lists {name}, which is not there; add it, or remove its line"
                    yield bad_input(name, name, problem)

    def _splits_of(self, source: Source) -> list[str]:
        """Returns all the source's splits. One that is listed for training and held out is only held out."""
        splits = self._membership.splits_of(source)
        if len(splits) < 2:
            return splits
        held_out = [split for split in splits if split not in self._training]
        return held_out or splits

    def _short_key(self, source: Source) -> str:
        """Returns the source's key without the folder of its split."""
        splits = self._splits_of(source)
        if len(splits) != 1 or source.record:  # receipts refer to a stored sample by its key
            return source.key
        return self.folders.without_split(source.key, splits[0])

    @property
    def _kept_whole(self) -> list[str]:
        return [name for name in self._names if name not in self._divided]

    def _check_shares(self) -> None:
        shares = self._search.config.output.shares
        taken = [name for name, _ in shares if split_name(name) in self._kept_whole]
        if taken:
            fault = f"the shares would draw another `{taken[0]}`"
        elif not self._divided:
            fault = "the shares divide `train`, which is not among them"
        else:
            return
        raise PipelineError(
            f"{self._search.inputs.images.where} has the splits {', '.join(self._names)} (by "
            f"{self._membership.where}), and {fault}",
            "keep them with --split given, or pool all the images and draw new splits with --ignore splits",
        )

    def _note_choices(self) -> None:
        findings = self._search.findings
        where = self._membership.where
        if self._divided:
            choice = f"the shares divide only {', '.join(self._divided)}"
            if self._kept_whole:
                choice += f", and {', '.join(self._kept_whole)} is kept whole"
            findings.choose(f"{choice} (by {where}; --ignore splits pools them)")
        elif not self._search.config.output.split:
            findings.choose(f"the dataset's splits are kept (by {where}; --ignore splits merges them)")
        for name, twin in self._membership.repeats:
            findings.choose(
                f"`{name}` has the very images of `{twin}`, so they are written once, as `{twin}`"
            )


# --- From a finder's declaration to each image's splits ---


def _first_membership(clues: Clues) -> _Membership | None:
    """Returns the first splits that a finder gives. Unless they are required, one split alone is none."""
    inputs = clues.search.inputs
    finders = FINDERS
    if inputs.images.is_cropctl_output and not clues.are_required:
        if not (clues.search.config.output.shares or inputs.tables):
            return None  # each sample just keeps its split
        finders = FINDERS_FOR_OUTPUTS
    fewest = 1 if clues.are_required else 2

    for find in finders:
        try:
            declaration = find(clues)
        except InputError as error:
            raise _as_stop(clues, error) from None
        if not declaration:
            continue
        if declaration.split_of:
            membership = _told_by_sources(clues, declaration.where, declaration.split_of)
        else:
            membership = _told_by_lists(clues, declaration)
        if len(membership.names) >= fewest:
            _check_names(clues, membership)
            return membership
        if clues.are_required:
            _refuse_lists_of_other_images(clues, declaration.lists)

    if clues.are_required:
        raise PipelineError(
            f"`split: given` finds no split for the images in {inputs.images.where}: no data.yaml, "
            "ImageSets, subset or folder such as train/ names one, nor a table's column (--split-column)",
            "use `split: folders` if their first folders are the splits, or give shares such as "
            "{train: 0.8, val: 0.2}",
        )
    return None


def _told_by_sources(clues: Clues, where: str, spelling_of: Callable[[Source], str | None]) -> _Membership:
    splits_by_spelling: dict[str | None, list[str]] = {}
    names = set()
    for spelling in set(map(spelling_of, clues.sources.values())):
        if spelling and not is_missing_value(spelling):
            splits_by_spelling[spelling] = [split_name(spelling)]
            names.add(split_name(spelling))

    def splits_of(source: Source) -> list[str]:
        return splits_by_spelling.get(spelling_of(source), [])

    return _Membership(where, _in_order_of_use(names), splits_of)


def _told_by_lists(clues: Clues, declaration: Declaration) -> _Membership:
    listed = defaultdict[str, set[str]](set)
    for split in declaration.lists:
        if split.images:
            listed[split_name(split.name)] |= split.images

    images_by_split: dict[str, set[str]] = {}
    repeats = []
    for name in _in_order_of_use(listed):  # small sets often give one folder as both `train` and `val`
        twins = [other for other, images in images_by_split.items() if images == listed[name]]
        if twins:
            repeats.append((name, twins[0]))
        else:
            images_by_split[name] = listed[name]
    if images_by_split and clues.folders.are_several:
        images_by_split.update(_unlisted_split_folders(clues, listed))

    def splits_of(source: Source) -> list[str]:
        return [name for name, images in images_by_split.items() if source.name in images]

    return _Membership(declaration.where, list(images_by_split), splits_of, declaration.lists, repeats)


def _unlisted_split_folders(clues: Clues, listed: Mapping[str, set[str]]) -> dict[str, set[str]]:
    """Returns the images of the splits that have a folder and no list, as COCO's test2017 has no labels."""
    images_by_split = defaultdict[str, set[str]](set)
    for source in clues.sources.values():
        split = clues.folders.split_of(source.origin)
        if not split or split in listed:
            continue
        if not any(source.name in images for images in listed.values()):
            images_by_split[split].add(source.name)
    return dict(sorted(images_by_split.items()))


def _in_order_of_use(names: Collection[str]) -> list[str]:
    usual = [name for name in _BY_USE if name in names]
    return usual + sorted(set(names).difference(usual))


def _check_names(clues: Clues, membership: _Membership) -> None:
    for name in membership.names:
        try:
            check_split_name(name)
        except ParameterError as error:
            raise _as_stop(clues, error, prefix=f"{membership.where}: ") from None


def _refuse_lists_of_other_images(clues: Clues, lists: "Sequence[Split]") -> None:
    """Stops at lists that fit no image, which must not be passed over for a guess from the folders."""
    for split in lists:
        if split.missing:
            raise PipelineError(
                f"{split.file} lists none of the images: it has {split.missing[0]}, and they are named "
                f"like {next(clues.sources.values()).name}",
                "correct the list, or the images' path",
            )


def _as_stop(clues: Clues, error: CropctlError, prefix: str = "") -> PipelineError:
    """Returns a fault in the splits as one of the job, which `--ignore splits` lifts if none are required."""
    remedies = []
    if error.remedy:
        remedies.append(error.remedy)
    if not clues.are_required:
        remedies.append("or read no splits, with --ignore splits")
    return PipelineError(prefix + error.cause, "; ".join(remedies))
