"""A folder in an S3 bucket."""

import hashlib
import io
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import Any, BinaryIO

import fsspec
from fsspec.asyn import sync

from cropctl.storage.faults import PastTheEnd
from cropctl.storage.folder import AccessRefused, Entry, StorageError, check_name
from cropctl.storage.ranged_file import FIRST_BLOCK_BYTES, RangedFile
from cropctl.storage.remote import RemoteFolder, entry_of, map_concurrently
from cropctl.storage.s3_listing import drop_times, objects_under

PAGE = 1000  # the most keys that S3 lists or deletes in one request
WORTH_A_LISTING = 8  # from this many names in one folder, a listing is quicker than a request for each
PART_BYTES = 16 << 20

_connecting = Lock()


class S3Folder(RemoteFolder):
    """Calls S3's API directly where s3fs would hold a whole listing in memory, or make two requests."""

    def is_known_folder(self) -> bool:
        with suppress(AccessRefused):  # it may be a file that can be read, in a bucket that cannot be listed
            return bool(self._call("", "list_objects_v2", Prefix=self._prefix(""), MaxKeys=1).get("Contents"))
        return False

    def stat(self, name: str) -> Entry | None:
        if not name and not self._key(name):
            return None
        try:
            head = self._call(name, "head_object", Key=self._key(name))
        except FileNotFoundError:
            return None
        except AccessRefused:
            if self._is_absent(name):
                return None
            raise
        return entry_of(name, {**head, "Size": head["ContentLength"]})

    def existing(self, names: Iterable[str]) -> list[str]:
        names = list(names)
        by_folder = defaultdict(list)
        for name in names:
            by_folder[name.rpartition("/")[0]].append(name)
        known: dict[str, bool] = {}
        for answers in map_concurrently(
            self._look_up, (n for n in by_folder.values() if len(n) >= WORTH_A_LISTING)
        ):
            known |= answers
        found = set(super().existing(name for name in names if name not in known))
        return [name for name in names if name in found or known.get(name)]

    def open(self, name: str) -> BinaryIO:
        """Takes the size from the answer that brings the first block, which saves a request."""

        def begin(fs: Any, path: str) -> tuple[bytes, int]:
            first = f"bytes=0-{FIRST_BLOCK_BYTES - 1}"
            answer = fs.call_s3("get_object", Bucket=self._bucket, Key=self._key(name), Range=first)
            block = sync(fs.loop, answer["Body"].read)
            return block, int(answer.get("ContentRange", "").rpartition("/")[2] or len(block))

        try:
            block, size = self._request(name, begin)
        except PastTheEnd:  # it is empty
            block, size = b"", 0
        return io.BufferedReader(RangedFile(partial(self.read_range, name), block, size))

    def remove(self, names: Iterable[str]) -> None:
        keys = [{"Key": self._key(name)} for name in names]
        for start in range(0, len(keys), PAGE):
            answer = self._call(
                "", "delete_objects", Delete={"Objects": keys[start : start + PAGE], "Quiet": True}
            )
            for error in answer.get("Errors", ()):
                if error["Code"] != "NoSuchKey":
                    name = error["Key"].removeprefix(self._prefix(""))
                    raise StorageError(
                        f"{self.describe(name)} cannot be deleted ({error['Code']})",
                        "check the credentials and what they may do",
                    )

    def _is_absent(self, name: str) -> bool:
        """Whether a listing shows that a refused name is no file.

        With access to one prefix alone, S3 refuses to say that a key is missing, and refuses the prefix's own
        name, which lacks the final slash.
        """
        key = self._key(name)
        with suppress(AccessRefused):
            page = self._call(name, "list_objects_v2", Prefix=key, MaxKeys=1)
            return all(item["Key"] != key for item in page.get("Contents", ()))
        with suppress(AccessRefused):
            self._call(name, "list_objects_v2", Prefix=f"{key}/", MaxKeys=1)
            return True
        return False

    def _look_up(self, names: list[str]) -> dict[str, bool]:
        """Finds which of one folder's names exist, from one page of its listing. Some may stay unanswered."""
        start = os.path.commonprefix(list(map(self._key, names)))  # noqa: RUF071
        page = self._call("", "list_objects_v2", Prefix=start, Delimiter="/")
        listed = {item["Key"] for item in page.get("Contents", ())}
        answers = {name: self._key(name) in listed for name in names}
        return {name: there for name, there in answers.items() if there or not page.get("IsTruncated")}

    def _list(self, under: str) -> Iterator[Entry]:
        top = self._prefix("")
        for item in objects_under(self._prefix(under), partial(self._call, under, "list_objects_v2")):
            if not item["Key"].endswith("/"):  # such a key only marks a folder
                yield entry_of(item["Key"].removeprefix(top), item)

    def _get_range(self, offset: int, length: int, fs: Any, path: str) -> Any:
        return fs.cat_file(path, start=offset, end=offset + length)

    def _put(self, source: Path, fs: Any, path: str) -> None:
        fs.put_file(str(source), path, chunksize=PART_BYTES, max_concurrency=4)

    @property
    def _bucket(self) -> str:
        return self.location.split("/")[2]

    def _call(self, name: str, method: str, **parameters: Any) -> Any:
        return self._request(name, lambda fs, _: fs.call_s3(method, Bucket=self._bucket, **parameters))

    def _key(self, name: str) -> str:
        return "/".join([*self.location.split("/")[3:], check_name(name)]).removesuffix("/")

    def _prefix(self, folder: str) -> str:
        return f"{key}/" if (key := self._key(folder)) else ""

    def _connect(self) -> tuple[Any, str]:
        settings = sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))
        digest = hashlib.sha256(ascii((settings, fsspec.config.conf.get("s3"))).encode()).digest()
        with _connecting:
            return _client(os.getpid(), digest), self.location.partition("://")[2]


@lru_cache(4)
def _client(process: int, settings: bytes) -> Any:
    """Returns the client that all folders share. The arguments only key the cache.

    fsspec's own cache would not notice that the settings have changed.
    """
    own = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
    fs = fsspec.filesystem(
        "s3",
        skip_instance_cache=True,
        use_listings_cache=False,  # other workers write too
        max_concurrency=1,  # or s3fs asks for a file's size before each read
        config_kwargs={"max_pool_connections": 64, "retries": {"total_max_attempts": 1}} | own,
    )
    # Older s3fs sends requester-pays only with some requests, and never with `call_s3`.
    fs.s3_additional_kwargs = fs.s3_additional_kwargs | fs.req_kw
    fs.retries = 1  # `attempt` retries, and the tries of s3fs and botocore would multiply its own
    fs.connect().meta.events.register("before-parse.s3.ListObjectsV2", drop_times)
    return fs
