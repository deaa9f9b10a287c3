"""`pages: samples`: makes a source of each page of a stack. Masks and pairs follow page by page."""

from collections.abc import Mapping

from cropctl.core.table import Table
from cropctl.core.types import Role
from cropctl.errors import InputError
from cropctl.images.header import Header
from cropctl.images.stacks import Stack, page_key
from cropctl.sources.pictures import open_picture
from cropctl.sources.source import PagePlanes, Root, Source

_TIFF_EXTENSIONS = (".tif", ".tiff", ".btf", ".tf8")


def pages_of(source: Source, roots: Mapping[str, Root], others: Table[Source]) -> list[Source]:
    """A file of one page stays as it is. One that cannot be read gets a `problem`."""
    if source.problem or source.record or source.tiles or not source.name.lower().endswith(_TIFF_EXTENSIONS):
        return [source]
    try:
        headers = {
            role: open_picture(roots[ref.root], ref, all_pages=True).header
            for role, ref in source.files.items()
        }
        count = _count_pages(headers["image"])
        for role, header in headers.items():
            if (own := _count_pages(header)) != count:
                image, other = (
                    roots[source.files[r].root].show(source.files[r].name) for r in ("image", role)
                )
                raise InputError(
                    f"{image} has {count:,} pages but its {role} {other} has {own:,}; give it as many"
                )
        pages = [_page(source, headers, number) for number in range(count)] if count > 1 else [source]
        if taken := next(filter(None, (others.get(page.key) for page in pages if count > 1)), None):
            raise InputError(f"a page of {source.name} would have the key of {taken.name}; rename one")
    except InputError as error:
        return [source._replace(problem=str(error))]
    return pages


def _count_pages(header: Header) -> int:
    return len(header.stack.planes_by_page()) if header.stack else 1


def _page(source: Source, headers: Mapping[Role, Header], number: int) -> Source:
    def planes(header: Header, stack: Stack) -> PagePlanes:
        places = tuple(header.planes[plane] for plane in stack.planes_by_page()[number].tolist())
        return PagePlanes(places, stack._replace(is_one_page=True))

    page = {role: planes(header, header.stack) for role, header in headers.items() if header.stack}
    return source._replace(key=page_key(source.key, number), page=page)
