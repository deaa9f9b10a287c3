"""What differs on Windows and macOS. macOS's ways are forced here, and Windows's are run by `.ci/wine`."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from cropctl.core import system
from cropctl.storage import LocalFolder
from cropctl.storage.locations import locate, path_within
from tests.support.jobs import COMMAND, ON_WINDOWS, cli, load, manifest, noise, photos, process, save, tree
from tests.support.photo_sets import encoded, pack

only_on_windows = pytest.mark.skipif(not ON_WINDOWS, reason="needs Windows")
SPAWNING = """
from cropctl.core import system
system.start_method = lambda: "spawn"
from cropctl.cli import main
main()
"""


@pytest.mark.parametrize("images", ["images", "images.tar.gz/**"])
def test_spawned_workers_write_the_same_bytes_and_leave_quietly(images):
    pack(
        Path("images.tar.gz"),
        {f"{key}.png": encoded(p, "PNG") for key, p in photos(Path("images"), 4, (300, 300)).items()},
    )
    arguments = ["tile", images, "--size=32", "--stride=12", "--format=npy", "--shard-size=300", "--quiet"]
    cli(*arguments, "-o", "threads")
    command = [sys.executable, "-c", SPAWNING, *arguments, "-o", "spawned", "--workers=2", "--memory=2G"]
    result = subprocess.run(command, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
    assert tree("spawned") == tree("threads")


@pytest.mark.posix("Windows has no fcntl")
def test_one_full_sync_follows_the_data_and_another_its_names(tmp_path, monkeypatch):
    files = {name: tmp_path / f"staged-{name}" for name in "abc"}
    for path in files.values():
        path.touch()
    events = []
    monkeypatch.setattr(os, "fsync", lambda _: events.append("sync"))
    monkeypatch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr("fcntl.fcntl", lambda _, command: events.append((command, Path("out/a").exists())))
    LocalFolder("out").publish(files)
    assert events == ["sync", "sync", "sync", (51, False), "sync", (51, True)]


@pytest.mark.posix("Windows has no fcntl")
def test_a_disk_without_a_full_sync_still_works(monkeypatch):
    monkeypatch.setattr("fcntl.F_FULLFSYNC", 0x7FFF, raising=False)  # which the system refuses
    photos(Path("images"), 1)
    cli("tile", "images", "-o", "out", "--size=16")
    cli("verify", "out")


def test_a_folder_is_known_under_any_spelling_that_its_disk_takes():
    Path("Photos").mkdir()
    if not Path("photos").exists():
        Path("photos").mkdir()
        assert path_within(locate("Photos", ""), locate("photos/a", "")) is None
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os.path, "samefile", lambda *_: True)
            assert path_within(locate("Photos", ""), locate("photos/a", "")) == "a"
    else:
        assert path_within(locate("Photos", ""), locate("photos/a", "")) == "a"


def test_a_console_that_is_not_utf8_gets_escapes_and_a_pipeline_file_stays_utf8():
    save("画像/a.png", noise(16, 16))
    old = {"env": os.environ | {"PYTHONIOENCODING": "cp437"}}
    assert "\\u753b" in process("inspect", "画像", **old).stdout
    assert "\\u51fa" in process("tile", "画像", "-o", "出", "--size=16", **old).stderr
    printed = subprocess.check_output(
        [*COMMAND, "tile", "画像", "-o", "出", "--size=16", "--print-pipeline"], **old
    )
    Path("p.yaml").write_bytes(printed)
    assert "nothing to do" in cli("run", "p.yaml").stderr


def test_a_glob_reaches_the_command_unexpanded():
    photos(Path("images"), 3)
    process("tile", "images/0[01].png", "-o", "out", "--size=32")
    assert manifest("out")["samples"] == 2


def test_paths_past_260_letters_work():
    deep = "/".join(["d" * 100] * 3)
    LocalFolder(deep).scratch("images").mkdir(parents=True)
    image = save(LocalFolder(deep).scratch("images/a.png"), noise(20, 30))
    cli("tile", f"{deep}/images", "-o", f"{deep}/tiles", "--size=16")
    cli("untile", f"{deep}/tiles", "-o", "back")
    assert np.array_equal(load("back/images/a.png"), image)


@pytest.mark.parametrize(
    ("folder", "name", "native"),
    [
        ("C:/data", "a/b.png", r"\\?\C:\data\a\b.png"),
        ("C:/", "", "\\\\?\\C:\\"),
        ("C:/", "./a/", r"\\?\C:\a"),
        ("//server/share/data", "a", r"\\?\UNC\server\share\data\a"),
        ("C:/data", "..\\a:b", "\\\\?\\C:\\data\\..\uf05ca\uf03ab"),
    ],
)
def test_windows_gets_paths_in_their_long_form(monkeypatch, folder, name, native):
    monkeypatch.setattr(system, "IS_WINDOWS", True)
    assert system.native(folder, name) == native
    assert system.slashed(system.native(folder)) == folder


@only_on_windows
@pytest.mark.parametrize(
    ("typed", "location"),
    [
        ("D:\\data\\images\\", "D:/data/images"),
        ("..\\images\\*.png", "C:/images/*.png"),
        ("\\\\server\\share\\a", "//server/share/a"),
        ("\\\\?\\D:\\a", "D:/a"),
        ("file:///D:/my%20data", "D:/my data"),
        ("file://server/share/a", "//server/share/a"),
    ],
)
def test_paths_are_taken_as_windows_users_type_them(typed, location):
    assert locate(typed, "C:\\work") == location


@only_on_windows
def test_a_file_that_is_open_is_waited_for_and_then_named(monkeypatch):
    photos(Path("images"), 1)
    command = "tile", "images", "-o", "out", "--size=32", "--rebuild"
    cli(*command)
    before = tree("out")
    with open("out/images/00_y00000_x00000.png", "rb") as viewer:
        with monkeypatch.context() as patch:
            patch.setattr(system, "WAITS_FOR_A_FILE", (0.01,))
            assert "00_y00000_x00000.png is open in another program" in cli(*command, status=1).stderr
        threading.Timer(1, viewer.close).start()
        cli(*command)
    assert tree("out") == before


# The parent is given a console of its own, and presses the key in it once a shard is done.
PRESSING = """
import os, signal, subprocess, sys, time
run = subprocess.Popen(sys.argv[2:], stderr=open("said", "w"))
for number in signal.SIGINT, signal.SIGBREAK:
    signal.signal(number, lambda *_: None)
while not os.path.exists("out/manifest/000000.jsonl") and run.poll() is None:
    time.sleep(0.002)
os.kill(0, getattr(signal, sys.argv[1]))
sys.exit(run.wait())
"""


@only_on_windows
def test_ctrl_c_stops_the_workers_and_the_same_command_finishes():
    photos(Path("images"), 4, (300, 300))
    arguments = ["tile", "images", "--size=32", "--stride=12", "--format=npy", "--shard-size=10", "--quiet"]
    pressing = [sys.executable, "-c", PRESSING, "CTRL_C_EVENT", *COMMAND, *arguments, "-o", "out"]
    status = subprocess.call(pressing, creationflags=subprocess.CREATE_NO_WINDOW, timeout=120)
    assert (status, Path("said").read_text()) == (130, "interrupted\n")
    for output in "out", "clean":
        cli(*arguments, "-o", output)
    assert tree("out") == tree("clean")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere names are always Unicode")
def test_a_name_that_the_locale_cannot_spell_is_an_error_with_the_way_out():
    save("in/a.png", noise(8, 8))
    Path("table.csv").write_text("file_name,split\na.png,épreuve\n", encoding="utf-8")
    command = ("apply", "in", "--table", "table.csv", "--split", "given", "-o", "out")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert process(*command, env=ascii_only, status=1).stderr.endswith("; set PYTHONUTF8=1\n")
    process(*command, env=ascii_only | {"PYTHONUTF8": "1"})
    assert Path("out/épreuve/images/a.png").exists()
