"""Leaves out the images that nobody has labelled, whose objects would be taught as background."""

from cropctl.core.table import Table
from cropctl.core.vocabulary import split_in, split_name
from cropctl.labels.formats.label_set import UNLABELLED_IMAGE, LabelSet
from cropctl.sources.search import Search
from cropctl.sources.source import Source
from cropctl.sources.splits.given import GivenSplits


def without_unlabelled(
    search: Search, sources: Table[Source], labels: LabelSet, given: GivenSplits | None
) -> Table[Source]:
    """Returns the sources to read. A split with no labels at all stays, as a benchmark's test set does."""
    assert search.config.input.labels
    choice = search.config.input.labels.unlabelled
    labelled = labels.entries.keys() - labels.only_listed
    if choice == "background" or all(source.name in labelled for source in sources.values()):
        return sources

    def declared_split(source: Source) -> str | None:
        output = search.config.output
        if given:
            return next(iter(given.splits_of(source)), None)
        if output.split == "folders":
            return source.origin.partition("/")[0]
        if output.split or search.config.input.ignores("splits"):
            return None
        return source.split  # that of an earlier run

    labelled_folders = {_folder_of(name) for name in labelled}
    labelled_splits = {declared_split(source) for source in sources.values() if source.name in labelled}

    def is_background(source: Source, split: str | None) -> bool:
        if choice or not labels.missing_file_is_background:
            return False
        if split:
            return split in labelled_splits
        folder = _folder_of(source.name)
        return folder in labelled_folders or not _is_unlabelled_split(folder, labelled_folders)

    kept = Table[Source]()
    for key, source in sources.items():
        split = declared_split(source)
        if source.name in labelled or source.problem or is_background(source, split):
            kept[key] = source
        elif not labelled:
            search.findings.choose("no image has labels, so all are written without any")
            kept[key] = source._replace(labels=UNLABELLED_IMAGE)
        # An unlabelled `train` would be trained on, and shares would deal it to the other splits too.
        elif split and split not in labelled_splits and not split_name(split).startswith("train"):
            search.findings.choose(f"the split {split} has no labels, and is written without any")
            kept[key] = source._replace(labels=UNLABELLED_IMAGE)
        else:
            search.findings.leave_out("unlabelled images")
    return kept


def _folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def _is_unlabelled_split(folder: str, labelled_folders: set[str]) -> bool:
    """True for `test/` beside a labelled `train/`, where the splits are merged. False for `backgrounds/`."""
    parts = folder.split("/")
    for depth, part in enumerate(parts, 1):
        if split_in(part):
            split_folder = "/".join(parts[:depth]) + "/"
            return not any(f"{other}/".startswith(split_folder) for other in labelled_folders)
    return False
