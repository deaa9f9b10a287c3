"""`inspect --duplicates`: the groups of copies, and which of them cross splits or classes."""

from cropctl.core.progress import Progress
from cropctl.core.types import Record
from cropctl.sources.duplicates.groups import find_duplicates
from cropctl.sources.finding import FoundSources
from cropctl.sources.source import Hashing, Source
from cropctl.sources.splits.folders import SplitFolders


def duplicate_stats(found: FoundSources, workers: int | None, progress: Progress) -> Record:
    """Where the pipeline gives no splits or classes, folders stand for them."""
    job, root = found.job, found.job.roots["images"]
    hashing, limit = Hashing(may_decode=True, workers=workers), job.config.input.max_pixels
    duplicates = find_duplicates(found.sources.values(), root, limit, hashing, progress)
    folders = SplitFolders(source.origin for source in found.sources.values())

    def split_of(source: Source) -> str | None:
        return source.split or source.row.split or folders.split_of(source.origin)

    def class_of(source: Source) -> str | None:
        if job.classes:
            return None if source.class_id is None else job.classes[source.class_id]
        _, below = folders.around(source.origin, folders.split_of(source.origin) or "")
        return next(iter(below[:-1]), None)

    groups = []
    for keys in duplicates.groups:
        copies = [found.sources[key] for key in keys]
        splits, classes = (
            sorted(set(filter(None, map(name_of, copies)))) for name_of in (split_of, class_of)
        )
        names = [copy.key if copy.record else copy.name for copy in copies]
        groups.append({"images": names, "splits": splits, "classes": classes})
    return {
        "groups": groups,
        "surplus": sum(len(keys) - 1 for keys in duplicates.groups),
        "across_splits": sum(len(group["splits"]) > 1 for group in groups),
        "across_classes": sum(len(group["classes"]) > 1 for group in groups),
        "compared_as_files_only": duplicates.by_bytes_only,
    }
