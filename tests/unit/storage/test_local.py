import errno
import os
import subprocess
import sys

import pytest

from cropctl.errors import OutputError
from cropctl.storage import LocalFolder

pytestmark = pytest.mark.usefixtures("no_waiting")

LOCK = "manifest/.lock"


@pytest.mark.posix("it makes symbolic links")
def test_a_listing_follows_links_but_no_loop(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "real/a").write_bytes(b"x")
    (tmp_path / "real/loop").symlink_to(tmp_path)
    (tmp_path / "link").symlink_to(tmp_path / "real")
    (tmp_path / "broken").symlink_to(tmp_path / "none")
    assert sorted(entry.name for entry in LocalFolder(tmp_path).walk()) == ["broken", "link/a", "real/a"]


@pytest.mark.posix("Windows cannot sync a folder")
def test_data_is_synced_before_it_is_named_and_folders_after(tmp_path, monkeypatch):
    (source := tmp_path / "source").write_bytes(b"x")
    target, synced = tmp_path / "out/a/b", []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, target.exists())))
    LocalFolder(tmp_path / "out").publish({"a/b": source})
    assert synced[0] == (target.stat().st_ino, False)
    assert set(synced[1:]) == {(folder.stat().st_ino, True) for folder in target.parents[:2]}


def test_remove_takes_only_the_folders_that_it_empties(tmp_path):
    for name in ("a/b/ours", "c/ours", "c/theirs"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    LocalFolder(tmp_path).remove(["a/b/ours", "c/ours"])
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "c", tmp_path / "c/theirs"]


@pytest.mark.parametrize("name", ["new/out", "."])
def test_a_lock_keeps_others_out_and_leaves_nothing(tmp_path, name):
    folder = LocalFolder(tmp_path / name)
    with folder.lock(LOCK):
        for _ in range(2):  # a refused run must not break the lock
            with pytest.raises(OutputError, match="in use by another"), folder.lock(LOCK):
                pass
    assert list(tmp_path.iterdir()) == []


def test_a_lock_dies_with_its_holder(tmp_path):
    code = f"""
import sys
from contextlib import nullcontext
from types import SimpleNamespace
from cropctl.storage import LocalFolder
with LocalFolder(sys.argv[1]).lock({LOCK!r}):
    print(flush=True)
    input()
"""
    folder, pipe = LocalFolder(tmp_path), subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], stdin=pipe, stdout=pipe) as holder:
        holder.stdout.readline()
        with pytest.raises(OutputError), folder.lock(LOCK):
            pass
        holder.kill()
    with folder.lock(LOCK):
        pass
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("content", [b"a\r\nb\n", b"ends with \x1a"])
def test_publishing_changes_no_byte(tmp_path, content):
    (source := tmp_path / "source").write_bytes(content)
    LocalFolder(tmp_path).publish({"target": source})
    assert (tmp_path / "target").read_bytes() == content


@pytest.mark.posix("it replaces flock")
def test_a_lock_file_deleted_by_its_last_holder_is_made_again(tmp_path, monkeypatch):
    import fcntl

    folder, flock = LocalFolder(tmp_path), fcntl.flock

    def after_the_holder_leaves(*arguments):
        monkeypatch.undo()
        (tmp_path / LOCK).unlink()
        flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", after_the_holder_leaves)
    with folder.lock(LOCK), pytest.raises(OutputError), folder.lock(LOCK):
        pass


@pytest.mark.posix("it replaces flock")
def test_a_file_system_without_locks_still_works(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", unsupported)
    with LocalFolder(tmp_path).lock(LOCK):
        (tmp_path / "a").touch()
    assert list(tmp_path.iterdir()) == [tmp_path / "a"]


@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE, errno.ENOMEM])
def test_a_failing_disk_is_neither_a_broken_link_nor_an_empty_folder(tmp_path, monkeypatch, number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    (tmp_path / "photos").mkdir()
    stat = os.stat
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda path: fail() if path.endswith("photos") else stat(path))
        with pytest.raises(OSError, match=os.strerror(number)):
            list(LocalFolder(tmp_path).walk())
    with pytest.raises(OSError, match=os.strerror(number)), monkeypatch.context() as patch:
        patch.setattr(os, "stat", fail)
        list(LocalFolder(tmp_path).walk())
