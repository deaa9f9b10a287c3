"""Decides which splits a dataset declares. `given.py` applies them to the sources."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from cropctl.config.key_types import check_split_name
from cropctl.core.vocabulary import is_missing_value, split_name
from cropctl.errors import InputError, ParameterError, PipelineError
from cropctl.labels.formats.splits import Split
from cropctl.sources.source import Source
from cropctl.sources.splits.finders import FINDERS, FINDERS_FOR_OUTPUTS, Declaration, SplitClues

_BY_USE = ("train", "trainval", "val")  # of two splits with the same images, the earlier one stays


class DeclaredSplits(NamedTuple):
    """A dataset's splits, under the names that the output gives them."""

    where: str
    names: Sequence[str]  # of the splits that have images
    splits_of: Callable[[Source], list[str]]  # in the order of `names`
    lists: Sequence[Split] = ()
    repeats: Sequence[tuple[str, str]] = ()  # a split that is left out, and the one that has its images


def find_declared_splits(clues: SplitClues) -> DeclaredSplits | None:
    """Returns the first splits that a finder gives. Unless they are required, one split alone is none."""
    fewest = 1 if clues.are_required else 2
    finders = FINDERS
    if clues.search.inputs.images.is_cropctl_output and not clues.are_required:
        finders = FINDERS_FOR_OUTPUTS
    for find in finders:
        try:
            declaration = find(clues)
        except InputError as error:
            raise PipelineError(f"{error}{_way_on(clues)}") from None
        if not declaration:
            continue
        if declaration.split_of:
            declared = _told_by_sources(clues, declaration.where, declaration.split_of)
        else:
            declared = _told_by_lists(clues, declaration)
        if len(declared.names) >= fewest:
            return _with_checked_names(clues, declared)
        if clues.are_required:
            _refuse_lists_of_other_images(clues, declaration.lists)
    if clues.are_required:
        raise PipelineError(
            f"`split: given` finds no split for the images in {clues.search.inputs.images.where}: no "
            "data.yaml, ImageSets, subset or folder such as train/ names one, nor a table's column "
            "(--split-column)",
            "use `split: folders` if their first folders are the splits, or give shares "
            "such as {train: 0.8, val: 0.2}",
        )
    return None


def _told_by_sources(
    clues: SplitClues, where: str, split_of: Callable[[Source], str | None]
) -> DeclaredSplits:
    spellings = set(map(split_of, clues.sources.values()))
    splits: dict[str | None, list[str]] = {
        text: [split_name(text)] for text in spellings if text and not is_missing_value(text)
    }
    names = _in_order_of_use({name for (name,) in splits.values()})
    return DeclaredSplits(where, names, lambda source: splits.get(split_of(source), []))


def _told_by_lists(clues: SplitClues, declaration: Declaration) -> DeclaredSplits:
    listed = defaultdict[str, set[str]](set)
    for split in declaration.lists:
        if split.images:
            listed[split_name(split.name)] |= split.images
    images: dict[str, set[str]] = {}
    repeats = []
    for name in _in_order_of_use(listed):  # small sets often give one folder as both `train` and `val`
        twin = next((other for other in images if images[other] == listed[name]), None)
        if twin:
            repeats.append((name, twin))
        else:
            images[name] = listed[name]
    if images and clues.folders.are_several:
        images |= _unlisted_split_folders(clues, listed)

    def splits_of(source: Source) -> list[str]:
        return [name for name in images if source.name in images[name]]

    return DeclaredSplits(declaration.where, list(images), splits_of, declaration.lists, repeats)


def _unlisted_split_folders(clues: SplitClues, listed: dict[str, set[str]]) -> dict[str, set[str]]:
    """Returns the images of the splits that have a folder and no list, as COCO's test2017 has no labels."""
    images = defaultdict[str, set[str]](set)
    for source in clues.sources.values():
        split = clues.folders.split_of(source.origin)
        if split and split not in listed and not any(source.name in names for names in listed.values()):
            images[split].add(source.name)
    return dict(sorted(images.items()))


def _in_order_of_use(names: Collection[str]) -> list[str]:
    return [*(name for name in _BY_USE if name in names), *sorted(set(names) - set(_BY_USE))]


def _with_checked_names(clues: SplitClues, declared: DeclaredSplits) -> DeclaredSplits:
    for name in declared.names:
        try:
            check_split_name(name)
        except ParameterError as error:
            raise PipelineError(f"{declared.where}: {error}{_way_on(clues)}") from None
    return declared


def _refuse_lists_of_other_images(clues: SplitClues, lists: Sequence[Split]) -> None:
    """Lists that fit no image must not be passed over for a guess from the folders."""
    for split in lists:
        if split.missing:
            raise PipelineError(
                f"{split.file} lists none of the images: it has {split.missing[0]}, and they are named "
                f"like {next(clues.sources.values()).name}",
                "correct the list, or the images' path",
            )


def _way_on(clues: SplitClues) -> str:
    return "" if clues.are_required else "; or read no splits, with --ignore splits"
