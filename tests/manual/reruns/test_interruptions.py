"""A run may be stopped at any write, and the same command then gives a clean run's bytes."""

import errno
import itertools
import os
import random
import shlex
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

import cropctl
from tests.support.jobs import COMMAND, ROOT, cli, noise, photos, process, save, tree

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")]
FORMATS = ["files", "webdataset", "npy", "parquet", "tfrecord"]
KILLED = 77


def pipeline(folder, format, output):
    steps, given = [{"tile": {"size": 16}}], {"images": folder / "images", "masks": folder / "masks"}
    if format == "untile":
        steps, given, format = ["untile"], folder / "tiles", "files"
    return {
        "input": given,
        "steps": steps,
        "output": {"path": folder / output, "format": format, "shard_size": 2},
    }


@pytest.fixture
def project(tmp_path):
    for key in photos(tmp_path / "images", 3, (16, 30)):
        save(tmp_path / "masks" / f"{key}.png", noise(16, 30, 0))
    cropctl.run(pipeline(tmp_path, "webdataset", "tiles"))
    return tmp_path


def in_a_child(prepare, job):
    """The exit status of a run in a forked child: 0 if done, 1 after a clear error."""
    if not (child := os.fork()):
        status = 99
        try:
            prepare()
            cropctl.run(job, workers=2)
            status = 0
        except cropctl.OutputError as error:
            status = 1 if "cannot be written" in str(error) else 98
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def from_write(number, output, act):
    """Calls `act` in place of the `number`-th change to the output, and of every later one."""
    changes = itertools.count()

    def hook(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        changing = writes or event in ("os.rename", "os.remove", "os.mkdir")
        if changing and str(arguments[0]).startswith(str(output)) and next(changes) >= number:
            act(event)

    return lambda: sys.addaudithook(hook)


def kill(_event):
    os._exit(KILLED)


def fill_the_disk(event):
    if event != "os.remove":
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def check_leftovers(output, *complete):
    """Whatever has a final name is whole, and a manifest speaks for a whole output."""
    found = {name: data for name, data in tree(output).items() if not name.startswith("manifest/.")}
    for name, data in found.items():
        if not name.startswith("manifest/"):
            assert any(data == whole.get(name) for whole in complete), name
    if "manifest.json" in found:
        notes = {"manifest/pipeline.json": b""}  # they may hold the time at which tiles changed
        assert found | notes in [whole | notes for whole in complete]


def writes_to_stop_at(format, act):
    """Every write of one case, and every seventh of the others, which would take minutes in full.

    The package's code decides which seventh, so a failure repeats, and each change tries other writes.
    Set CROPCTL_EVERY_WRITE=1 to try them all.
    """
    if (format, act) == ("webdataset", kill) or os.environ.get("CROPCTL_EVERY_WRITE"):
        return itertools.count()
    code = b"".join(path.read_bytes() for path in sorted((ROOT / "cropctl").rglob("*.py")))
    return itertools.count(random.Random(code + f"{format} {act.__name__}".encode()).randrange(7), 7)


@pytest.mark.parametrize("act", [kill, fill_the_disk])
@pytest.mark.parametrize("format", [*FORMATS, "untile"])
@pytest.mark.posix("it forks")
def test_a_run_that_is_stopped_at_a_write_resumes_to_the_same_bytes(project, format, act):
    cropctl.run(pipeline(project, format, "clean"))
    clean, job, output = tree(project / "clean"), pipeline(project, format, "out"), project / "out"
    stops = 0
    for number in writes_to_stop_at(format, act):
        if not (status := in_a_child(from_write(number, output, act), job)):
            break
        print("stopped at write", number)
        assert status == (KILLED if act is kill else 1)
        check_leftovers(output, clean)
        cropctl.run(job)
        assert tree(output) == clean
        shutil.rmtree(output)
        stops += 1
    assert stops >= 3


@pytest.mark.posix("it forks")
def test_a_rerun_that_is_killed_while_it_clears_old_shards_leaves_none_of_them(project):
    job, output = pipeline(project, "files", "out"), project / "out"
    cropctl.run(job)
    shutil.copytree(output, project / "old")
    (project / "images/02.png").unlink()
    save(project / "images/01.png", noise(16, 30, seed=9))
    cropctl.run(job)
    old, new = tree(project / "old"), tree(output)
    for number in itertools.count():
        shutil.rmtree(output)
        shutil.copytree(project / "old", output)
        if not in_a_child(from_write(number, output, kill), job):
            break
        check_leftovers(output, old, new)
        cropctl.run(job)
        notes = {"manifest/pipeline.json": b""}  # only a run that found the old shards knows what changed
        assert tree(output) | notes == new | notes
    assert number > 20


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("format", [*FORMATS, "untile"])
@pytest.mark.posix("it forks")
def test_a_write_that_ends_part_of_the_way_leaves_no_partial_file(project, format, killed):
    def cap_files():
        import resource

        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (700, 700))

    cropctl.run(pipeline(project, format, "clean"))
    job = pipeline(project, format, "out")
    assert in_a_child(cap_files, job) == (-signal.SIGXFSZ if killed else 1)
    check_leftovers(project / "out", tree(project / "clean"))
    cropctl.run(job)
    assert tree(project / "out") == tree(project / "clean")


@pytest.fixture
def long_run(tmp_path):
    """A command, and a process that is in the middle of it."""
    photos(tmp_path / "images", 4, (300, 300))
    arguments = ["tile", tmp_path / "images", "--size=32", "--stride=12", "--format=npy", "--shard-size=30"]
    with subprocess.Popen(
        [*COMMAND, *arguments, "-o", tmp_path / "out"], stderr=subprocess.PIPE, text=True
    ) as run:
        while not (tmp_path / "out/manifest/000000.jsonl").exists():
            assert run.poll() is None, run.stderr.read()
            time.sleep(0.002)
        psutil.Process(run.pid).suspend()
        yield arguments, run
        run.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.posix("it sends a signal")
def test_a_signal_exits_130_and_the_same_command_finishes(tmp_path, long_run, number):
    arguments, run = long_run
    run.send_signal(number)
    psutil.Process(run.pid).resume()
    assert run.stderr.read() == "interrupted\n"
    assert run.wait() == 130
    assert not (tmp_path / "out/manifest.json").exists()
    cli(*arguments, "-o", tmp_path / "out")
    cli(*arguments, "-o", tmp_path / "clean")
    assert tree(tmp_path / "out") == tree(tmp_path / "clean")


def test_a_second_run_is_refused_and_a_killed_one_resumes_to_the_same_bytes(tmp_path, long_run):
    arguments, run = long_run
    assert "is in use by another cropctl run" in cli(*arguments, "-o", tmp_path / "out", status=1).stderr
    run.kill()
    run.wait()
    process(*arguments, "-o", tmp_path / "out")
    cli(*arguments, "-o", tmp_path / "clean")
    assert tree(tmp_path / "out") == tree(tmp_path / "clean")


@pytest.mark.parametrize(("redirection", "status"), [(">&-", 0), ("2>&-", 0), (">/dev/full", 1)])
@pytest.mark.posix("it needs a POSIX shell")
def test_a_stream_that_takes_no_report_shows_no_traceback(tmp_path, redirection, status):
    photos(tmp_path / "images", 1)
    command = f"{shlex.join(COMMAND)} tile images -o out --size 16 --format npy --json {redirection}"
    result = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert (result.returncode, "Traceback" in result.stderr) == (status, False)
    assert (tmp_path / "out/manifest.json").exists()
