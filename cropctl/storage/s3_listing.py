"""Lists a large prefix of a bucket through its subfolders, side by side. One listing's pages come in turn."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

from cropctl.storage.remote import REQUESTS_AT_ONCE, map_concurrently

Page = dict[str, Any]  # an answer of ListObjectsV2
Item = dict[str, Any]  # one object in it
Request = Callable[..., Page]

PAGES_IN_TURN = 8  # a shorter listing is not worth a request for each subfolder
_DEEPEST_SPLIT = 3
_TIME = re.compile(rb"<LastModified>[^<]*</LastModified>")


def objects_under(prefix: str, request: Request) -> Iterator[Item]:
    """Yields each object once, in no particular order."""
    pages, seen = _pages(request, prefix), set[str]()
    for page in islice(pages, PAGES_IN_TURN):
        seen.update(item["Key"] for item in page.get("Contents", ()))
        yield from page.get("Contents", ())
    if not page.get("IsTruncated"):
        return
    opened, folders = _split(request, prefix)
    if opened:
        pages = chain(opened, _side_by_side([_pages(request, folder) for folder in folders]))
    yield from (item for page in pages for item in page.get("Contents", ()) if item["Key"] not in seen)


def drop_times(response_dict: dict[str, Any], **_: object) -> None:
    """A handler of botocore's `before-parse`. Dates are most of a page's cost, and ETags serve instead."""
    body = response_dict["body"]
    if body.count(b"<ETag>") == body.count(b"<LastModified>"):
        response_dict["body"] = _TIME.sub(b"", body)


def _pages(request: Request, prefix: str) -> Iterator[Page]:
    yield (page := request(Prefix=prefix))
    while page.get("IsTruncated"):
        yield (page := request(Prefix=prefix, ContinuationToken=page["NextContinuationToken"]))


def _split(request: Request, prefix: str) -> tuple[list[Page], list[str]]:
    """Opens folders until there are enough. Returns their pages, and the folders that are left to list.

    One that holds more than a page at its top stays whole, since it may have a folder for every file.
    """
    opened, whole, folders = list[Page](), list[str](), [prefix]
    for _ in range(_DEEPEST_SPLIT):
        if len(folders) >= REQUESTS_AT_ONCE:
            break
        tops = map_concurrently(lambda folder: request(Prefix=folder, Delimiter="/"), folders)
        whole += (folder for folder, top in zip(folders, tops, strict=True) if top.get("IsTruncated"))
        opened += (complete := [top for top in tops if not top.get("IsTruncated")])
        folders = [inner["Prefix"] for top in complete for inner in top.get("CommonPrefixes", ())]
    return opened, whole + folders


def _side_by_side(listings: list[Iterator[Page]]) -> Iterator[Page]:
    while listings:
        turn, listings = listings[:REQUESTS_AT_ONCE], listings[REQUESTS_AT_ONCE:]
        for listing, page in zip(turn, map_concurrently(next, turn), strict=True):
            yield page
            listings += [listing] if page.get("IsTruncated") else []
