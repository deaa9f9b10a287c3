import errno
import os
import pickle
import random
import socket
import threading
import traceback
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cropctl.errors import MachineError
from cropctl.storage import open_folder
from cropctl.storage import s3 as s3_module
from cropctl.storage.faults import attempt
from cropctl.storage.folder import StorageError
from cropctl.storage.s3 import S3Folder
from tests.support.s3_server import ACCESS_KEY, SECRET_KEY

pytestmark = pytest.mark.usefixtures("no_waiting")


def test_a_listing_is_fetched_a_page_at_a_time(s3):
    names = [f"{number:04}" for number in range(1005)]
    folder = open_folder(s3.bucket(dict.fromkeys([*names, "folder/"], b"")))
    s3.requests.clear()
    entries = folder.walk()
    first = next(entries)
    assert len(s3.requests) == 1
    assert [first.name, *(entry.name for entry in entries)] == names
    assert len(s3.requests) == 2
    # More keys share these names' start than a page holds.
    assert folder.existing([*names[995:], "2000"]) == names[995:]


def test_requests_are_few(s3):
    names = [f"a/{number}" for number in range(50)]
    folder = open_folder(s3.bucket(dict.fromkeys(names, b"x") | {"large": bytes(3 << 20)}))

    def read_in_steps(name):
        with folder.open(name) as file:
            while file.read(4096):
                pass

    for work, requests in [
        (lambda: folder.read("a/1"), 1),
        (lambda: folder.stat("none"), 1),
        (lambda: read_in_steps("a/1"), 1),
        (lambda: read_in_steps("large"), 4),
        (lambda: folder.open("large").seek(0, 2), 1),
        (lambda: folder.existing([*names, "a/none"]), 1),
        (lambda: folder.remove(names), 1),
    ]:
        s3.requests.clear()
        work()
        assert len(s3.requests) == requests


def test_a_large_file_is_uploaded_in_parts(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(s3_module, "PART_BYTES", 5 << 20)
    url, data = s3.bucket(), random.Random(0).randbytes(11 << 20)
    (tmp_path / "a").write_bytes(data)
    open_folder(url).publish({"a": tmp_path / "a"})
    assert s3.files(url) == {"a": data}
    assert sum(method == "PUT" and path.endswith("/a") for method, path in s3.requests) == 3


@pytest.mark.parametrize("fault", [(503, "SlowDown"), (500, "InternalError"), (400, "RequestTimeout")])
def test_passing_errors_are_retried_up_to_a_limit(s3, fault):
    folder, faults = open_folder(s3.bucket({"a": b"x"})), [fault] * 2
    s3.fault = lambda *_: faults and faults.pop()
    assert folder.read("a") == b"x"
    s3.fault, s3.requests = lambda *_: fault, []
    with pytest.raises(StorageError, match=f"/a failed 3 times .*{fault[1]}"):
        folder.read("a")
    assert len(s3.requests) == 3


@pytest.mark.parametrize("fault", [(403, "AccessDenied"), (400, "ExpiredToken")])
def test_a_refusal_is_not_retried_and_shows_no_secret(s3, fault):
    folder = open_folder(s3.bucket({"a": b"x"}))
    s3.fault = lambda *_: fault
    for use in (lambda: folder.read("a"), lambda: list(folder.walk()), lambda: folder.remove(["a"])):
        s3.requests.clear()
        with pytest.raises(StorageError, match=f"access is refused .*{fault[1]}") as caught:
            use()
        assert len(s3.requests) == 1
        shown = "".join(traceback.format_exception(caught.value)) + repr(folder) + str(pickle.dumps(folder))
        assert ACCESS_KEY not in shown and SECRET_KEY not in shown
        assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_an_archived_object_is_the_fault_of_one_file(s3):
    folder = open_folder(s3.bucket({"a": b"x"}))
    s3.fault = lambda *_: (403, "InvalidObjectState")
    with pytest.raises(OSError, match="restore it") as caught:
        folder.read("a")
    assert not isinstance(caught.value, StorageError)


def test_a_missing_bucket_is_not_an_empty_folder(s3):
    with pytest.raises(StorageError, match="no such bucket"):
        list(open_folder("s3://never-made/a").walk())


def test_an_endpoint_that_does_not_answer(s3, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(StorageError, match=r"failed 3 times .* check the endpoint"):
            open_folder("s3://bucket").stat("a")


@pytest.mark.posix("it reads permission bits")
def test_scratch_is_local_and_belongs_to_one_url():
    a, again, b = (open_folder(f"memory://{name}").scratch("x") for name in "aab")
    assert a == again != b
    assert a.parent.stat().st_mode & 0o077 == 0


@pytest.fixture
def web_server(tmp_path):
    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            status = {"/private": 403, "/malformed": 400}.get(self.path)
            return self.send_error(status) if status else super().send_head()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_web_server_that_ignores_ranges(web_server, tmp_path):
    (tmp_path / "a").write_bytes(b"0123456789")
    folder = open_folder(f"http://me:hunter2@{web_server}")
    assert folder.stat("a").size == 10
    assert folder.stat("none") is None
    assert [folder.read_range("a", 2, 3), folder.read_range("a", 8, 50)] == [b"234", b"89"]
    for use in (folder.read, folder.stat):
        with pytest.raises(StorageError, match="access is refused") as caught:
            use("private")
        assert "hunter2" not in f"{caught.value} {folder} {folder.describe('a')}"


def test_a_web_servers_bad_request_is_not_a_missing_file(web_server):
    with pytest.raises(StorageError, match=r"cannot be used .*400"):
        open_folder(f"http://{web_server}").stat("malformed")


def test_a_web_listing_has_sizes_and_versions(web_server, tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("a", "sub/b", "private"):
        (tmp_path / name).write_bytes(b"abc")
    folder = open_folder(f"http://{web_server}")
    a, private, b = sorted(folder.walk())
    assert (a.size, b.name, b.size, private.version) == (3, "sub/b", 3, "")
    assert [folder.stat(name) for name in ("a", "sub/b", "sub")] == [a, b, None]
    os.utime(tmp_path / "a", (1e9, 1e9))
    assert [new == old for new, old in zip(sorted(folder.walk()), (a, private, b), strict=True)] == [0, 1, 1]


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (MemoryError(), "out of memory"),
        (OSError(errno.EMFILE, "Too many open files"), "ulimit -n"),
        (RuntimeError("can't start new thread"), "ulimit -u"),
    ],
)
@pytest.mark.parametrize("disguise", [FileNotFoundError, ConnectionError])
def test_a_limit_of_the_machine_is_not_blamed_on_a_file(error, said, disguise):
    def request():
        raise disguise("a.png") from error  # as fsspec and botocore do

    with pytest.raises(MachineError, match=said):
        attempt(request, "s3://bucket/a.png")


def test_too_few_threads_for_requests_is_a_clear_error(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with pytest.raises(MachineError, match="another thread"):
        open_folder("memory://threads").existing(["a", "b"])


def test_access_to_a_prefix_tells_missing_files_from_refused_ones(s3):
    folder = open_folder(s3.bucket({"team/raw/a": b"x", "team/raw/ab": b"x", "secret": b"x"}))
    s3.allowed = ("team/raw/",)
    assert [folder.stat("team/raw"), folder.stat("team/raw/none")] == [None, None]
    with pytest.raises(PermissionError):  # as on a disk, so that a search for optional files can pass it over
        folder.stat("team/classes.txt")
    s3.fault = lambda method, _: method == "HEAD" and (403, "AccessDenied")
    for name in ("secret", "team/raw/a"):
        with pytest.raises(StorageError, match="access is refused"):
            folder.stat(name)


@pytest.mark.parametrize(
    "names",
    [
        [f"{n}.png" for n in range(30)],
        [f"{n}/a.png" for n in range(30)],
        ["top.png", *(f"{split}/{n % 3}/{n}.png" for split in ("train", "val") for n in range(20))],
        [f"a/b/c/d/{n % 2}/{n}.png" for n in range(20)] + [f"flat/{n}.png" for n in range(12)],
    ],
)
def test_a_long_listing_has_each_file_once_whatever_its_folders(s3, monkeypatch, names):
    folder, call = open_folder(s3.bucket(dict.fromkeys(names, b"x"))), S3Folder._call
    expected = sorted(map(folder.stat, names))
    monkeypatch.setattr("cropctl.storage.s3.PAGES_IN_TURN", 2)
    monkeypatch.setattr(S3Folder, "_call", lambda *given, **options: call(*given, MaxKeys=4, **options))
    assert sorted(folder.walk()) == expected
