"""How kernels are compiled, cached and spread over cores."""

import hashlib
import logging
import os
import sys
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
import numba

from cropctl.core.system import hold_during_forks, may_use_all_cores, usable_cores
from cropctl.kernels import numba_internals

BYTES_WORTH_A_THREAD = 2 << 20  # with less work, starting a thread costs more than it saves
CHUNKS_PER_THREAD = 4

_compile_lock = threading.Lock()
hold_during_forks(_compile_lock)  # a child forked in mid-compile would inherit Numba's lock, held

# Entry points that nobody calls, for C and for Python, would double the time to compile.
_OPTIONS = {"nogil": True, "error_model": "numpy", **numba_internals.known_options("no_cfunc_wrapper")}
_INNER_OPTIONS = _OPTIONS | numba_internals.known_options("no_cpython_wrapper")

helper = numba.njit(**_INNER_OPTIONS, **numba_internals.known_options("forceinline"))
"""Decorates a small function that only kernels call. It is inlined."""

subroutine = numba.njit(**_INNER_OPTIONS)
"""Decorates a larger function that only kernels call. It is not inlined."""

template = numba.njit(inline="always", **_INNER_OPTIONS)
"""Decorates a function that takes another as an argument. It is inlined, so that callers can be cached."""


class Kernel:
    """A function that is compiled on first use, is cached on disk if possible, and releases the GIL.

    The first argument of a call names the variant, such as a dtype. Each variant has one signature and its
    own cache file, because Numba's cache has no lock and two processes can mix up signatures that share one.
    """

    def __init__(self, function: Any) -> None:
        self._function = function
        self.variants: dict[str, Any] = {}  # the machine code of those that are loaded

    def __call__(self, variant: str, *arguments: Any) -> Any:
        return self.compiled(variant, arguments)(*arguments)

    def compiled(self, variant: str, arguments: tuple[Any, ...]) -> Any:
        """Returns the variant's machine code. The first call's arguments decide its signature."""
        if variant not in self.variants:
            with _compile_lock:
                if variant not in self.variants:
                    self.variants[variant] = self._compile(variant, arguments)
        return self.variants[variant]

    def _compile(self, variant: str, arguments: tuple[Any, ...]) -> Any:
        # Numba names its cache files after the function, so each variant gets a copy with a name of its own.
        function = FunctionType(self._function.__code__, self._function.__globals__)
        function.__qualname__ = f"{self._function.__name__}_{variant}_{build_tag()}"
        signature = tuple(numba.typeof(argument) for argument in arguments)
        with suppress(Exception):  # a read-only install, a full disk, or a cache that cannot be repaired
            return self._through_cache(function, signature)
        _announce()
        return numba.njit(signature, **_OPTIONS)(function)

    def _through_cache(self, function: Any, signature: tuple[Any, ...]) -> Any:
        """Loads the function's machine code from the cache, or else compiles and caches it."""
        kernel = numba.njit(cache=True, **_OPTIONS)(function)  # with no signature, this compiles nothing
        folder = numba_internals.cache_folder(kernel)
        if folder:
            _remove_if_damaged(folder, function.__qualname__)
        if numba_internals.load_cached(kernel, signature):
            return kernel
        _announce()
        kernel = numba.njit(signature, cache=True, **_OPTIONS)(function)
        if folder:
            _record_checksum(folder, function.__qualname__)
        return kernel


@cache
def _announce() -> None:
    """Tells the user, once, why the job pauses."""
    logging.getLogger("cropctl").info("compiling kernels, which takes a few seconds for each new kind of job")


## Spreading over cores


class RowKernel:
    """A kernel whose function takes `(first, stop, *arguments)` and makes the rows from `first` to `stop`.

    A large call is spread over the cores, unless the caller is one of several workers.
    """

    def __init__(self, function: Any) -> None:
        self._kernel = Kernel(function)
        self.variants = self._kernel.variants

    def __call__(self, variant: str, rows: int, work_bytes: int, *arguments: Any) -> None:
        kernel = self._kernel.compiled(variant, (0, rows, *arguments))
        useful_threads = min(work_bytes // BYTES_WORTH_A_THREAD, rows)
        if useful_threads > 1 and may_use_all_cores():
            threads = min(useful_threads, usable_cores(), numba.config.NUMBA_NUM_THREADS)
            _run_on_threads(kernel, rows, arguments, threads)
        else:
            kernel(0, rows, *arguments)


def _run_on_threads(kernel: Any, rows: int, arguments: tuple[Any, ...], threads: int) -> None:
    """Shares the rows among the calling thread and others, which end with the call.

    They are Python's threads. Starting Numba's would change the caller's process: it raises OpenMP's thread
    count, which PyTorch shares, and fixes the start method of `multiprocessing`.
    """
    chunks = min(rows, CHUNKS_PER_THREAD * threads)
    waiting = deque(range(chunks))

    def run_chunks() -> None:
        while True:
            try:
                chunk = waiting.popleft()
            except IndexError:
                return
            first = chunk * rows // chunks
            stop = (chunk + 1) * rows // chunks
            kernel(first, stop, *arguments)

    with ThreadPoolExecutor(threads) as pool:
        futures = [pool.submit(run_chunks) for _ in range(threads - 1)]
        run_chunks()
    for future in futures:
        future.result()


## Checks of the cache on disk
# Numba trusts its cache files. Machine code that is damaged, or that was made for another machine, crashes
# the process or gives wrong pixels.

_SHARED_FILES = ("compiling.py", "memory.py")
_CPU_VARIABLES = ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_ENABLE_AVX")


@cache
def build_tag() -> str:
    """Returns a hash that goes into each kernel's name, and so into the names of its cache files.

    It covers the CPU and the compiler, because Numba numbers their files without a lock, and two machines can
    take the same number. It covers the code that kernels share, because Numba notices edits to one file only.
    """
    machine = [llvm.get_process_triple(), llvm.get_host_cpu_name()]
    machine += [os.environ.get(name) for name in _CPU_VARIABLES]
    with suppress(RuntimeError):  # LLVM cannot tell them on every system
        machine.append(llvm.get_host_cpu_features().flatten())
    shared_code = [Path(__file__).with_name(name).read_bytes() for name in _SHARED_FILES]
    description = repr((machine, sys.version, numba.__version__, shared_code))
    return hashlib.sha256(description.encode()).hexdigest()[:12]


def _remove_if_damaged(folder: Path, kernel: str) -> None:
    """Deletes the kernel's cache files, unless they match the checksum that was recorded for them."""
    record = folder / f"{kernel}.sha256"
    with suppress(OSError):
        if record.read_bytes() == _checksum(folder, kernel):
            return
    for path in (record, *_cache_files(folder, kernel)):
        path.unlink(missing_ok=True)


def _record_checksum(folder: Path, kernel: str) -> None:
    """Records the checksum of new files. If this fails or loses a race, the kernel is compiled again."""
    with suppress(OSError):
        (folder / f"{kernel}.sha256").write_bytes(_checksum(folder, kernel))


def _cache_files(folder: Path, kernel: str) -> list[Path]:
    return sorted(folder.glob(f"*.{kernel}-*.nb[ic]"))


def _checksum(folder: Path, kernel: str) -> bytes:
    digest = hashlib.sha256()
    for path in _cache_files(folder, kernel):
        digest.update(path.read_bytes())
    return digest.hexdigest().encode()
