"""cropctl neither crashes nor changes the process that it runs in. Each test needs a process of its own."""

import os
import subprocess
import sys
import zipfile

import pytest
import tifffile

from tests.support.jobs import COMMAND, noise, photos

# Starts a garbage collection wherever a cached attribute is stored, and lets other threads run during it,
# as a finalizer that closes a file does.
JOB_WITH_FORCED_COLLECTIONS = """
import gc, sys, threading, time
import cropctl

def run(output):
    given = {"images": "a.zip", "max_pixels": 500_000}
    return cropctl.run({"input": given, "steps": [{"tile": {"size": 650}}], "output": output}, workers=4)

def is_caching(frame):
    return frame and frame.f_code.co_name == "__get__" and "cropctl" in frame.f_code.co_filename

kept = []

def make_a_collection_due(frame, event, _):
    if is_caching(frame) and event == "call" or is_caching(frame.f_back) and event == "return":
        gc.disable()
        kept.append([{} for _ in range(200)])  # this also uses up Python's spare dicts
        gc.enable()

def let_others_run(phase, _):
    if phase == "start" and is_caching(sys._getframe().f_back):
        time.sleep(0.05)

run("first")  # so that all is imported
gc.callbacks.append(let_others_run)
gc.set_threshold(100, 10**6, 10**6)
threading.setprofile(make_a_collection_due)
print(run("second").samples)
gc.collect()
"""

SETTINGS_AROUND_CALLS = """
import ctypes, gc, multiprocessing, os, random, signal, sys, threading
import numpy as np

def openmp_threads():
    try:
        return ctypes.CDLL("libgomp.so.1").omp_get_max_threads()
    except OSError:
        return 1

def settings():
    return {
        "OpenMP": openmp_threads(),
        "start method": multiprocessing.get_start_method(allow_none=True),
        "threads": threading.active_count(),
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "environment": dict(os.environ),
        "random": (random.getstate(), np.random.get_state()[1].tolist()),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "recursion": sys.getrecursionlimit(),
        "path": list(sys.path),
        "NumPy": np.geterr(),
    }

before = settings()
import cropctl
tiles, grid = cropctl.tile(np.zeros((2048, 2048, 3), np.uint8), 512, overlap=64)
cropctl.resize(cropctl.untile(tiles, grid), 100)
cropctl.run({"input": "images", "steps": [{"resize": {"size": 8}}], "output": "out"})
print([name for name, value in settings().items() if value != before[name]])
"""


def run_python(code, **variables):
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_threads_that_share_a_plan_survive_a_collection_at_any_moment():
    tifffile.imwrite("scene.tif", noise(1300, 1300), tile=(256, 256))
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write("scene.tif")
    assert run_python(JOB_WITH_FORCED_COLLECTIONS) == "4"


def test_the_callers_settings_stay_as_they_were(tmp_path):
    photos(tmp_path / "images", 2)
    assert run_python(SETTINGS_AROUND_CALLS, OMP_NUM_THREADS="1") == "[]"


@pytest.mark.posix("it opens a pseudo-terminal")
@pytest.mark.parametrize("workers_start_by", ["fork", "spawn"])
def test_a_run_on_a_terminal_leaks_no_semaphore(tmp_path, workers_start_by):
    photos(tmp_path / "images", 2, (128, 128))
    # Python tracks semaphores unless the default start method is `fork`, as it was until 3.14.
    code = f"""
import multiprocessing, cropctl.cli, cropctl.core.system
multiprocessing.set_start_method("forkserver")
cropctl.core.system.start_method = lambda: "{workers_start_by}"
cropctl.cli.main()
"""
    arguments = ["tile", "images", "-o", "out", "--size=4", "--format=npy", "--workers=2"]
    screen, terminal = os.openpty()
    with subprocess.Popen([COMMAND[0], "-c", code, *arguments], stderr=terminal) as run:
        os.close(terminal)
        said = read_until_closed(screen)
    assert run.returncode == 0 and "2,048 samples" in said
    assert "leaked" not in said


def read_until_closed(screen):
    said = b""
    with open(screen, "rb", buffering=0) as file:
        try:
            while chunk := file.read(4096):
                said += chunk
        except OSError:  # Linux's way to say that the other end is closed
            pass
    return said.decode()
