"""What is known of the images besides their files: a table's rows, captions, and which are copies."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cropctl.core.findings import WarningKind
from cropctl.core.names import stem_of
from cropctl.core.progress import Progress
from cropctl.core.table import Table
from cropctl.dataset.columns import ColumnTypes
from cropctl.errors import PipelineError
from cropctl.sources.attachments import CAPTION, has_caption
from cropctl.sources.classes import ImageClasses
from cropctl.sources.providers.base import Provider
from cropctl.sources.search import Search
from cropctl.sources.source import CopyRank, Hashing, Source
from cropctl.sources.splits.sides import Sides, precedence

WITHOUT_CAPTION = WarningKind(
    "images_without_caption",
    "images have no caption, or an empty one, while others have",
    "write their captions, or move them away",
)


class ListedSources(NamedTuple):
    """The sources that a job reads. With a table, those are the ones that it lists."""

    sources: Table[Source]
    missing: Sequence[Source] = ()  # one that fails, for each row whose image is not there
    class_names: Sequence[str] = ()  # if the table names its ids


def listed_sources(search: Search, provider: Provider, found: Table[Source]) -> ListedSources:
    if not search.inputs.table:
        if search.config.input.table and not provider.takes_columns:
            raise PipelineError("`input.table` needs a `path` (--table), unless the images are in Parquet")
        return ListedSources(found)
    from cropctl.sources.tables.listed import ImageTable

    table, listed = ImageTable(search, found), Table[Source]()
    for source in found.values():
        if table.lists(source):
            listed[source.key] = table.with_row(source)
        else:
            search.findings.ignore("images that the table does not list")
    return ListedSources(listed, list(table.missing_images()), table.class_names or ())


def mark_duplicates(
    search: Search,
    sources: Table[Source],
    used: Iterable[Source],
    classes: ImageClasses | None,
    sides: Sides,
    hashing: Hashing,
    progress: Progress,
) -> int:
    """Marks the copies among the `used` ones of `sources`. Returns how many could not be compared."""
    from cropctl.sources.duplicates.groups import find_duplicates

    config, root = search.config, search.inputs.roots["images"]
    if config.stored_join:
        raise PipelineError("duplicates are found among whole images", "look for them in a second run")
    duplicates = find_duplicates(used, root, config.input.max_pixels, hashing, progress)
    search.findings.ignore("huge images and stacks, compared only as files", duplicates.by_bytes_only)
    groups = [[sources[key] for key in keys] for keys in duplicates.groups]
    if config.input.duplicates == "drop":
        for number, copies in enumerate(groups):
            for copy in _all_but_best_dropped(search, number, copies, classes, sides):
                sources[copy.key] = copy
    if config.output.split_by == "duplicates":
        _keep_together(sources, groups)
    return duplicates.not_compared


def _all_but_best_dropped(
    search: Search, group: int, copies: Sequence[Source], classes: ImageClasses | None, sides: Sides
) -> list[Source]:
    """`copies` come with the largest first. A held-out split, and then a caption, count for more."""
    best, *others = sorted(
        copies, key=lambda copy: (precedence(sides.declared_split(copy)), not has_caption(copy))
    )
    marked = [best, *(copy._replace(duplicate_of=best.key) for copy in others)]
    names = {classes.name_in(copy) if classes else copy.class_id for copy in copies}
    if len(names - {None}) > 1:  # one of the labels is wrong, and nothing shows which
        search.findings.leave_out("copies whose classes differ", len(copies))
        return [best._replace(duplicate_of=others[0].key), *marked[1:]]
    return [copy._replace(copy_rank=CopyRank(group, place)) for place, copy in enumerate(marked)]


def _keep_together(sources: Table[Source], groups: Sequence[Sequence[Source]]) -> None:
    """Names each group for its first image. The other tiles of a copy's image must go with it."""
    lower: dict[str, str] = {}

    def lowest(image: str) -> str:
        while image in lower:
            image = lower[image]
        return image

    for group in groups:
        first, *others = sorted({lowest(stem_of(copy.origin)) for copy in group})
        lower |= dict.fromkeys(others, first)
    for source in [source for source in sources.values() if stem_of(source.origin) in lower]:
        sources[source.key] = source._replace(row=source.row._replace(group=lowest(stem_of(source.origin))))


class Details:
    """Learns which captions and columns the sources have, for the formats that must declare them."""

    def __init__(self, search: Search, provider: Provider) -> None:
        self._search, self._name_of = search, provider.name_of
        self.has_captions, self.columns = False, ColumnTypes()
        self.underscored_folders = 0  # the most in one key, which a dataset card must name

    def add(self, source: Source) -> None:
        self.has_captions |= CAPTION in source.attachments or source.row.caption is not None
        self.columns.add(source.row.columns)
        if "__" in source.key:
            folders = f"/{source.key}".rpartition("/")[0]
            self.underscored_folders = max(self.underscored_folders, folders.count("/__"))

    def warn(self, sources: Table[Source]) -> None:
        for source in sources.values() if self.has_captions else ():
            if not (has_caption(source) or source.problem):
                self._search.findings.warn(WITHOUT_CAPTION, self._name_of(source))
