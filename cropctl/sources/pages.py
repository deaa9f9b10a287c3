"""Makes a source of each page of a stack, and of each position. Masks and pairs follow page by page."""

from collections.abc import Mapping, Sequence

from cropctl.config.keys import Config
from cropctl.core.names import stem_of
from cropctl.core.table import Table
from cropctl.core.types import Role
from cropctl.errors import InputError
from cropctl.images.reading import ByteSource
from cropctl.images.stacks import page_key, series_key, without_page
from cropctl.images.tiff.directory import may_declare_axes
from cropctl.sources.picture_files import NamedErrors, open_bytes
from cropctl.sources.search import Search
from cropctl.sources.series import FileContents, Series, contents_of
from cropctl.sources.source import ImageFiles, Root, Source
from cropctl.sources.stamps import files_stamp, stamp_with

TIFF_EXTENSIONS = (".tif", ".tiff", ".btf", ".tf8")
_MOST_REMOTE_PEEKS = 8  # in a row that find no stack


class PageFinder:
    """Divides the sources of one job."""

    def __init__(self, search: Search, found: Table[Source], labelled_channels: int | None) -> None:
        self._search, self._found, self._roots = search, found, search.inputs.roots
        self._pages = search.config.input.pages
        self._pages_are_labelled_channels = (labelled_channels or 1) > 1
        self._remote_peeks = 0
        self._has_stacks = False

    def divided(self, source: Source) -> list[Source]:
        """Returns the source's parts with their stamps. A plain image stays as it is."""
        stamp = source.stamp
        if not isinstance(source.content, ImageFiles):
            return [source]
        try:
            if not self._may_have_parts(source):
                return [source]
            contents = contents_of(self._roots[source.files["image"].root], source.files["image"])
            self._check_files_are_inputs(source, contents)
            if contents.continues and not contents.series:
                return []
            if source.problem or not self._divides(source, contents):
                return [source]
            parts, stamp = self._parts(source, contents, stamp)
        except InputError as error:
            parts = [source.with_problem(error)]
        return [part._replace(stamp=stamp_with(stamp, part.key, part.problem)) for part in parts]

    def _may_have_parts(self, source: Source) -> bool:
        if self._pages == "first" or "image" not in source.files:
            return False
        if self._pages == "samples":
            return True
        if self._pages_are_labelled_channels or not source.name.lower().endswith(TIFF_EXTENSIONS):
            return False
        ref = source.files["image"]
        is_on_disk = ref.inode_stamp and not ref.slot
        if not (is_on_disk or self._has_stacks):
            # A request for each file would slow every job on a remote store or an archive. A stack that is
            # missed here asks for `--pages` when it is opened.
            self._remote_peeks += 1
            if self._remote_peeks > _MOST_REMOTE_PEEKS:
                return False
        root = self._roots[ref.root]
        with NamedErrors(root.show(ref.name)), open_bytes(root, ref) as file:
            may_be_stack = may_declare_axes(ByteSource(file))
        self._has_stacks |= may_be_stack
        return may_be_stack

    def _divides(self, source: Source, contents: FileContents) -> bool:
        if not contents.series or not (contents.is_declared or self._pages == "samples"):
            return False
        stack = contents.series[0].stack
        if self._pages == "channels":  # a mask's planes may have to be put in another order
            return contents.is_listed or (len(source.files) > 1 and len(stack.axes) > 1)
        return contents.is_listed or stack.pages > 1

    def _check_files_are_inputs(self, source: Source, contents: FileContents) -> None:
        """A file that is read must be listed, or a rerun would not see it change."""
        names = [contents.continues] if contents.continues else []
        if not self._search.inputs.images.is_whole_folder:
            names += [file.name for file in contents.other_files]
        for name in names:
            if not self._found.get(stem_of(name)):
                raise InputError(
                    f"{self._roots['images'].show(source.name)} has some of its planes in {name}, which is "
                    "not among the inputs",
                    "give the folder that holds both, or add --pages first",
                )

    def _parts(self, source: Source, image: FileContents, stamp: str) -> tuple[list[Source], str]:
        contents = contents_by_role(source, self._roots, image)
        other_files = [file for of_role in contents.values() for file in of_role.other_files]
        if other_files:
            stamp += files_stamp(other_files)
        if image.has_odd_pages:
            self._search.findings.leave_out("further pages of files")
        parts = []
        for number in range(len(image.series)):
            pages = parts_of_series(source, self._roots, contents, number, self._pages == "channels")
            if len(pages) > 1 and _rejoins_stacks(self._search.config):
                first = {role: page._replace(stands_for_stack=True) for role, page in pages[0].pages.items()}
                pages = [
                    pages[0]._replace(
                        key=without_page(pages[0].key)[0], content=ImageFiles(source.files, first)
                    )
                ]
            parts += pages
        for part in parts:
            if part.key != source.key and (taken := self._found.get(part.key)):
                raise InputError(f"a page of {source.name} would have the key of {taken.name}", "rename one")
        return parts, stamp


def _rejoins_stacks(config: Config) -> bool:
    """Whether the pipeline joins all the tiles that it cuts, and is free to write the pages as one TIFF."""
    steps, output = config.steps, config.output
    tilings, joins = sum(bool(step.tiling) for step in steps), sum(bool(step.join) for step in steps)
    gives_one_image = 0 < joins == tilings and all(step.tiling for step in steps if step.multiplies)
    writes_tiff = output.writer.has_loose_files and output.encode in ("auto", "keep", "tiff")
    return gives_one_image and writes_tiff and not config.input.labels


def pages_of_stack(source: Source, roots: Mapping[str, Root]) -> list[Source]:
    """Returns all the pages of the stack that a source is one page of, or stands for."""
    page = source.pages["image"]
    key = source.key if page.stands_for_stack else without_page(source.key)[0]
    if page.stack.series is not None:
        key = key.removesuffix(series_key("", page.stack.series))
    whole = source._replace(key=key, content=ImageFiles(source.files))
    return parts_of_series(whole, roots, contents_by_role(whole, roots), page.stack.series or 0)


def contents_by_role(
    source: Source, roots: Mapping[str, Root], image: FileContents | None = None
) -> dict[Role, FileContents]:
    """Pass the `image`'s if they are known already."""
    contents = {}
    for role, ref in source.files.items():
        contents[role] = image if image and role == "image" else contents_of(roots[ref.root], ref)
    return contents


def parts_of_series(
    source: Source,
    roots: Mapping[str, Root],
    contents: Mapping[Role, FileContents],
    number: int,
    as_channels: bool = False,
) -> list[Source]:
    """Returns a source for each page of one of the source's series, or one for all its planes."""
    series = _paired(source, roots, contents, number, as_channels)
    image = series["image"].stack
    key = source.key if image.series is None else series_key(source.key, image.series)
    if as_channels or image.pages == 1:
        whole = {role: one.part(range(one.stack.planes), one.stack) for role, one in series.items()}
        return [source._replace(key=key, content=ImageFiles(source.files, whole))]
    planes = {role: one.stack.planes_by_page().tolist() for role, one in series.items()}
    stacks = {role: one.stack._replace(is_one_page=True) for role, one in series.items()}
    pages = []
    for page in range(image.pages):
        parts = {role: one.part(planes[role][page], stacks[role]) for role, one in series.items()}
        pages.append(source._replace(key=page_key(key, page), content=ImageFiles(source.files, parts)))
    return pages


def _paired(
    source: Source,
    roots: Mapping[str, Root],
    contents: Mapping[Role, FileContents],
    number: int,
    as_channels: bool,
) -> dict[Role, Series]:
    """Returns each picture's series, with its pages counted as the image's are. A plain file has none."""
    images = contents["image"].series
    image = images[number].stack
    paired: dict[Role, Series] = {}
    for role, (series, *_) in contents.items():
        stack = series[number].stack if len(series) == len(images) else None
        if stack and as_channels:
            paired[role] = series[number].in_order_of(image)
        elif stack and stack.pages == image.pages and stack.can_follow(image):
            paired[role] = series[number]._replace(stack=stack.following(image))
        elif series or len(images) > 1 or (image.pages > 1 and not as_channels):
            ours, theirs = _described(images, number), _described(series, number)
            name, other = (roots[source.files[r].root].show(source.files[r].name) for r in ("image", role))
            raise InputError(
                f"{name} has {ours} but its {role} {other} has {theirs}",
                "give it the same, or keep the image "
                "whole with --pages channels, or read its first page with --pages first",
            )
    return paired


def _described(series: Sequence[Series], number: int) -> str:
    if not series:
        return "1 page"
    stack = series[min(number, len(series) - 1)].stack
    text = f"{stack.pages:,} pages" if stack.pages > 1 else "1 page"
    if len(stack.page_lengths) > 1:
        text += f" ({', '.join(f'{axis}={length}' for axis, length in stack.page_lengths.items())})"
    if len(series) > 1:
        text = f"{len(series):,} images of {text}"
    return text
