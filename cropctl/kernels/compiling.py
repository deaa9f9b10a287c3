"""How kernels are compiled, cached and spread over cores."""

import logging
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from types import FunctionType
from typing import Any

import numba

from cropctl.core.cores import may_use_all_cores
from cropctl.core.system import hold_during_forks, usable_cores
from cropctl.kernels import cache_checks, numba_internals

BYTES_WORTH_A_THREAD = 2 << 20  # with less work, starting a thread costs more than it saves
CHUNKS_PER_THREAD = 4

_compiling = threading.Lock()
hold_during_forks(_compiling)  # a child forked in mid-compile would inherit Numba's lock, held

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
        self._variants: dict[str, Any] = {}

    def __call__(self, variant: str, *arguments: Any) -> Any:
        return self.compiled(variant, arguments)(*arguments)

    def compiled(self, variant: str, arguments: tuple[Any, ...]) -> Any:
        """Returns the variant's machine code. The first call's arguments decide its signature."""
        if variant not in self._variants:
            with _compiling:
                if variant not in self._variants:
                    self._variants[variant] = self._compile(variant, arguments)
        return self._variants[variant]

    def _compile(self, variant: str, arguments: tuple[Any, ...]) -> Any:
        named = FunctionType(self._function.__code__, self._function.__globals__)
        named.__qualname__ = f"{self._function.__name__}_{variant}_{cache_checks.build_tag()}"
        signature = tuple(numba.typeof(argument) for argument in arguments)
        with suppress(Exception):  # a read-only install, a full disk, or a cache that cannot be mended
            return self._through_cache(named, signature)
        _announce()
        return numba.njit(signature, **_OPTIONS)(named)

    def _through_cache(self, function: Any, signature: tuple[Any, ...]) -> Any:
        lazy = numba.njit(cache=True, **_OPTIONS)(function)
        if folder := numba_internals.cache_folder(lazy):
            cache_checks.remove_if_damaged(folder, function.__qualname__)
        if numba_internals.load_cached(lazy, signature):
            return lazy
        _announce()
        kernel = numba.njit(signature, cache=True, **_OPTIONS)(function)
        if folder:
            cache_checks.record_checksum(folder, function.__qualname__)
        return kernel


@cache
def _announce() -> None:
    logging.getLogger("cropctl").info("compiling kernels, which takes a few seconds the first time")


class RowKernel:
    """A kernel whose function takes `(first, stop, *arguments)` and makes the rows from `first` to `stop`.

    A large call is spread over the cores, unless the caller is one of several workers.
    """

    def __init__(self, function: Any) -> None:
        self._kernel = Kernel(function)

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
            kernel(chunk * rows // chunks, (chunk + 1) * rows // chunks, *arguments)

    with ThreadPoolExecutor(threads) as pool:
        helpers = [pool.submit(run_chunks) for _ in range(threads - 1)]
        run_chunks()
    for helper_thread in helpers:
        helper_thread.result()
