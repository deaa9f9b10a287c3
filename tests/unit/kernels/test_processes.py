"""Threads, forks and installs that cannot be written to. Each needs a process of its own."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cropctl
from tests.support.jobs import ROOT

pytestmark = pytest.mark.slow

THREADS_AND_A_FORK = """
import os
from concurrent.futures import ThreadPoolExecutor
import numpy as np, cropctl

image = np.random.default_rng(0).integers(0, 256, (1300, 1300, 3), np.uint8)
sides = [[9, 9], [9, 9], [0, 0]]
padded, (tiles, grid) = np.pad(image, sides, "reflect"), cropctl.tile(image, 512, overlap=64)
small = cropctl.resize(image, 200)

def agrees(_=None):
    return (
        np.array_equal(cropctl.pad(image, sides, "reflect"), padded)
        and np.array_equal(cropctl.resize(image, 200), small)
        and np.array_equal(cropctl.untile(tiles, grid), image)
    )

assert agrees()
with ThreadPoolExecutor(4) as pool:
    results = pool.map(agrees, range(16))
    if hasattr(os, "fork"):
        if (child := os.fork()) == 0:
            os._exit(0 if agrees() else 1)
        assert os.waitpid(child, 0)[1] == 0
    print(all(results))
"""


def run_python(code, folder=None, **variables):
    environment = {
        name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR" or not folder
    }
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=folder,
        env=environment | variables,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_four_threads_and_a_forked_child():
    assert run_python(THREADS_AND_A_FORK) == "True"


def test_an_install_with_nowhere_to_cache(tmp_path):
    package = tmp_path / "cropctl"
    shutil.copytree(Path(cropctl.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file where each folder would go stops root too, which permissions do not.
    (blocked := package / "kernels" / "__pycache__").touch()
    code = "import cropctl; print(cropctl.__file__, cropctl.pad([1, 2], 1, 'wrap'))"
    output = run_python(code, tmp_path, HOME=str(blocked), XDG_CACHE_HOME=str(blocked))
    assert output == f"{package / '__init__.py'} [2 1 2 1]"


def test_a_cached_kernel_loads_without_numbas_compiler():
    cropctl.resize(np.zeros((9, 9), "u1"), 4)
    code = """
import sys, numpy as np, cropctl
print(cropctl.resize(np.full((9, 9), 7, "u1"), 1), "numba.np.linalg" in sys.modules)
"""
    assert run_python(code) == "[[7]] False"


WITHOUT_INTERNALS = """
import numpy as np
from cropctl.kernels import numba_internals

numba_internals.import_module = None  # as if Numba had moved its modules

import cropctl
from cropctl.kernels import resampling

image = np.arange(64 * 64, dtype="f4").reshape(64, 64)
assert np.array_equal(cropctl.resize(image, 32, filter="box"), image.reshape(32, 2, 32, 2).mean((1, 3)))
(kernel,) = resampling._RESAMPLE.variants.values()
assert "no_cfunc_wrapper" not in kernel.targetoptions
print(len(kernel.stats.cache_hits))
"""


def test_kernels_compile_and_cache_without_numbas_internals(tmp_path):
    assert [run_python(WITHOUT_INTERNALS, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)] == ["0", "1"]


def test_only_one_file_names_numbas_internals():
    files = Path(cropctl.__file__).parent.rglob("*.py")
    private = re.compile(r"numba\.(core|np|cpython)|cgutils|call_conv|targetctx|\.overloads")
    assert [path.name for path in files if private.search(path.read_text())] == ["numba_internals.py"]


def test_planning_and_plain_crops_load_no_numba():
    code = """
import sys, numpy as np
from tests.support.random_arrays import render
((_, crop),) = render([{"central_crop": {"size": 2}}], np.zeros((4, 4, 1)))
print(crop.shape, "numba" in sys.modules)
"""
    assert run_python(code, ROOT) == "(2, 2, 1) False"
