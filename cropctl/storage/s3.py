"""A folder in an S3 bucket."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain, islice
from pathlib import Path
from threading import Lock
from typing import Any, BinaryIO

import fsspec
from fsspec.asyn import sync

from cropctl.core.names import shared_start
from cropctl.storage.faults import PastTheEnd
from cropctl.storage.folder import AccessRefused, Entry, StorageError, check_name
from cropctl.storage.remote import REQUESTS_AT_ONCE, RemoteFolder, entry_of, map_concurrently
from cropctl.storage.streams import FIRST_BLOCK_BYTES, seekable_file

KEYS_IN_PAGE = 1000  # the most that S3 lists or deletes in one request
WORTH_A_LISTING = 8  # from this many names in one folder, a listing is quicker than a request for each
PART_BYTES = 16 << 20


class S3Folder(RemoteFolder):
    """Calls S3's API directly where s3fs would hold a whole listing in memory, or make two requests."""

    def is_known_folder(self) -> bool:
        try:
            page = self._call("", "list_objects_v2", Prefix=self._prefix(""), MaxKeys=1)
        except AccessRefused:  # it may be a file that can be read, in a bucket that cannot be listed
            return False
        return bool(_objects_in(page))

    def stat(self, name: str) -> Entry | None:
        key = self._key(name)
        if not name and not key:  # the bucket itself
            return None
        try:
            head = self._call(name, "head_object", Key=key)
        except FileNotFoundError:
            return None
        except AccessRefused:
            if self._is_absent(name):
                return None
            raise
        return entry_of(name, {**head, "Size": head["ContentLength"]})

    def existing(self, names: Iterable[str]) -> list[str]:
        names = list(names)
        names_by_folder = defaultdict(list)
        for name in names:
            names_by_folder[name.rpartition("/")[0]].append(name)
        large_groups = [group for group in names_by_folder.values() if len(group) >= WORTH_A_LISTING]
        exists: dict[str, bool] = {}
        for answers in map_concurrently(self._look_up, large_groups):
            exists.update(answers)
        unanswered = [name for name in names if name not in exists]
        for name in super().existing(unanswered):
            exists[name] = True
        return [name for name in names if exists.get(name)]

    def open(self, name: str) -> BinaryIO:
        """Opens a file with one request, by taking its size from the answer that brings the first block."""

        def first_block_and_size(fs: Any, path: str) -> tuple[bytes, int]:
            first_range = f"bytes=0-{FIRST_BLOCK_BYTES - 1}"
            answer = fs.call_s3("get_object", Bucket=self._bucket, Key=self._key(name), Range=first_range)
            block = sync(fs.loop, answer["Body"].read)
            stated_size = answer.get("ContentRange", "").rpartition("/")[2]
            return block, int(stated_size or len(block))

        try:
            block, size = self._request(name, first_block_and_size)
        except PastTheEnd:  # the file is empty
            block = b""
            size = 0
        return seekable_file(partial(self.read_range, name), size, block)

    def remove(self, names: Iterable[str]) -> None:
        objects = [{"Key": self._key(name)} for name in names]
        for start in range(0, len(objects), KEYS_IN_PAGE):
            batch = objects[start : start + KEYS_IN_PAGE]
            answer = self._call("", "delete_objects", Delete={"Objects": batch, "Quiet": True})
            for error in answer.get("Errors", ()):
                if error["Code"] != "NoSuchKey":
                    name = error["Key"].removeprefix(self._prefix(""))
                    raise StorageError(
                        f"{self.describe(name)} cannot be deleted ({error['Code']})",
                        "check the credentials and what they may do",
                    )

    def _is_absent(self, name: str) -> bool:
        """True if a listing shows that a refused name is no file.

        With access to one prefix alone, S3 refuses to say that a key is missing, and refuses the prefix's own
        name, which lacks the final slash.
        """
        key = self._key(name)
        with suppress(AccessRefused):
            page = self._call(name, "list_objects_v2", Prefix=key, MaxKeys=1)
            return key not in _keys_in(page)
        with suppress(AccessRefused):
            self._call(name, "list_objects_v2", Prefix=f"{key}/", MaxKeys=1)
            return True
        return False

    def _look_up(self, names: list[str]) -> dict[str, bool]:
        """Finds which of one folder's names exist, from one page of its listing. Some may stay unanswered."""
        keys = [self._key(name) for name in names]
        page = self._call("", "list_objects_v2", Prefix=shared_start(keys), Delimiter="/")
        listed_keys = _keys_in(page)
        answers = {}
        for name, key in zip(names, keys, strict=True):
            if key in listed_keys:
                answers[name] = True
            elif not page.get("IsTruncated"):
                answers[name] = False
        return answers

    def _list(self, under: str) -> Iterator[Entry]:
        top = self._prefix("")
        request_page = partial(self._call, under, "list_objects_v2")
        for item in _objects_under(self._prefix(under), request_page):
            if not item["Key"].endswith("/"):  # such a key only marks a folder
                yield entry_of(item["Key"].removeprefix(top), item)

    def _get_range(self, offset: int, length: int, fs: Any, path: str) -> Any:
        return fs.cat_file(path, start=offset, end=offset + length)

    def _put(self, source: Path, fs: Any, path: str) -> None:
        fs.put_file(str(source), path, chunksize=PART_BYTES, max_concurrency=4)

    def _call(self, name: str, method: str, **parameters: Any) -> Any:
        """Calls a method of S3's API on the bucket. Errors are about the file `name`."""
        return self._request(name, lambda fs, _: fs.call_s3(method, Bucket=self._bucket, **parameters))

    @property
    def _bucket(self) -> str:
        return self.location.split("/")[2]

    def _key(self, name: str) -> str:
        folders = self.location.split("/")[3:]
        return "/".join([*folders, check_name(name)]).removesuffix("/")

    def _prefix(self, folder: str) -> str:
        key = self._key(folder)
        return f"{key}/" if key else ""

    def _connect(self) -> tuple[Any, str]:
        variables = sorted((name, value) for name, value in os.environ.items() if name.startswith("AWS_"))
        settings = ascii((variables, fsspec.config.conf.get("s3")))
        with _client_lock:
            fs = _client(os.getpid(), hashlib.sha256(settings.encode()).digest())
        return fs, self.location.partition("://")[2]


## The client

_client_lock = Lock()
_LAST_MODIFIED = re.compile(rb"<LastModified>[^<]*</LastModified>")


@lru_cache(4)
def _client(process: int, settings_digest: bytes) -> Any:
    """Returns the client that all folders share. The arguments only key the cache.

    fsspec's own cache would not notice that the settings have changed.
    """
    user_config = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
    fs = fsspec.filesystem(
        "s3",
        skip_instance_cache=True,
        use_listings_cache=False,  # other workers write too
        max_concurrency=1,  # or s3fs asks for a file's size before each read
        config_kwargs={"max_pool_connections": 64, "retries": {"total_max_attempts": 1}} | user_config,
    )
    # Older s3fs sends requester-pays only with some requests, and never with `call_s3`.
    fs.s3_additional_kwargs = fs.s3_additional_kwargs | fs.req_kw
    fs.retries = 1  # `attempt` retries, and the tries of s3fs and botocore would multiply its own
    fs.connect().meta.events.register("before-parse.s3.ListObjectsV2", _drop_times)
    return fs


def _drop_times(response_dict: dict[str, Any], **_: object) -> None:
    """Drops a page's dates before botocore parses it. They are most of its cost, and ETags serve instead."""
    body = response_dict["body"]
    if body.count(b"<ETag>") == body.count(b"<LastModified>"):
        response_dict["body"] = _LAST_MODIFIED.sub(b"", body)


## Listing a large prefix. One listing's pages come in turn, so subfolders are listed side by side.

_Page = dict[str, Any]  # an answer of ListObjectsV2
_Object = dict[str, Any]  # one file in a page
_RequestPage = Callable[..., _Page]

PAGES_IN_TURN = 8  # a shorter listing is not worth a request for each subfolder
_DEEPEST_SPLIT = 3


def _objects_under(prefix: str, request: _RequestPage) -> Iterator[_Object]:
    """Yields each object once, in no particular order."""
    pages = _pages(prefix, request)
    seen_keys: set[str] = set()
    for page in islice(pages, PAGES_IN_TURN):
        seen_keys.update(_keys_in(page))
        yield from _objects_in(page)
        if not page.get("IsTruncated"):
            return

    top_pages, subfolders = _split_prefix(prefix, request)
    if top_pages:  # or else the prefix cannot be split, and its listing goes on in turn
        listings = [_pages(subfolder, request) for subfolder in subfolders]
        pages = chain(top_pages, _side_by_side(listings))
    for page in pages:
        for item in _objects_in(page):
            if item["Key"] not in seen_keys:
                yield item


def _pages(prefix: str, request: _RequestPage) -> Iterator[_Page]:
    page = request(Prefix=prefix)
    yield page
    while page.get("IsTruncated"):
        page = request(Prefix=prefix, ContinuationToken=page["NextContinuationToken"])
        yield page


def _split_prefix(prefix: str, request: _RequestPage) -> tuple[list[_Page], list[str]]:
    """Opens folders until there are enough. Returns their pages, and the folders that are left to list.

    A folder that holds more than a page at its top stays whole, since it may have a subfolder for every file.
    """
    top_pages = []
    whole_folders = []
    folders = [prefix]
    for _ in range(_DEEPEST_SPLIT):
        if len(folders) >= REQUESTS_AT_ONCE:
            break
        pages = map_concurrently(lambda folder: request(Prefix=folder, Delimiter="/"), folders)
        subfolders = []
        for folder, page in zip(folders, pages, strict=True):
            if page.get("IsTruncated"):
                whole_folders.append(folder)
            else:
                top_pages.append(page)
                subfolders += [subfolder["Prefix"] for subfolder in page.get("CommonPrefixes", ())]
        folders = subfolders
    return top_pages, whole_folders + folders


def _side_by_side(listings: list[Iterator[_Page]]) -> Iterator[_Page]:
    """Yields the pages of all the listings, and asks several of them for a page at once."""
    waiting = listings
    while waiting:
        batch = waiting[:REQUESTS_AT_ONCE]
        waiting = waiting[REQUESTS_AT_ONCE:]
        for listing, page in zip(batch, map_concurrently(next, batch), strict=True):
            yield page
            if page.get("IsTruncated"):
                waiting.append(listing)


def _objects_in(page: _Page) -> list[_Object]:
    objects: list[_Object] = page.get("Contents", [])
    return objects


def _keys_in(page: _Page) -> set[str]:
    return {item["Key"] for item in _objects_in(page)}
