"""How kernels are compiled, cached and spread over cores."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from types import FunctionType
from typing import Any

import numba

from cropctl.core.cores import claim_all_cores, may_use_all_cores
from cropctl.core.system import hold_during_forks, usable_cores
from cropctl.kernels import cache_checks, numba_internals

PARALLEL_BYTES = 4 << 20  # below this, waking threads costs more than it saves
CHUNKS_PER_CORE = 4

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

    def __init__(self, function: Any, *, parallel: bool = False) -> None:
        self._function, self._options = function, _OPTIONS | {"parallel": parallel}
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
        return numba.njit(signature, **self._options)(named)

    def _through_cache(self, function: Any, signature: tuple[Any, ...]) -> Any:
        lazy = numba.njit(cache=True, **self._options)(function)
        if folder := numba_internals.cache_folder(lazy):
            cache_checks.remove_if_damaged(folder, function.__qualname__)
        if numba_internals.load_cached(lazy, signature):
            return lazy
        _announce()
        kernel = numba.njit(signature, cache=True, **self._options)(function)
        if folder:
            cache_checks.record_checksum(folder, function.__qualname__)
        return kernel


@cache
def _announce() -> None:
    logging.getLogger("cropctl").info("compiling kernels, which takes a few seconds the first time")


class RowKernel:
    """A kernel whose function takes `(first, stop, *arguments)` and makes the rows from `first` to `stop`.

    A large call is spread over all cores, unless the caller is one of several workers.
    """

    def __init__(self, function: Any) -> None:
        self._name, self._serial = function.__name__.strip("_"), Kernel(function)
        self._spread: Kernel | None = Kernel(numba_internals.spread_rows, parallel=True)

    def __call__(self, variant: str, rows: int, work_bytes: int, *arguments: Any) -> None:
        serial = self._serial.compiled(variant, (0, rows, *arguments))
        if work_bytes >= PARALLEL_BYTES and rows > 1 and may_use_all_cores():
            with claim_all_cores() as claimed:
                if claimed:
                    self._run_on_all_cores(serial, variant, rows, arguments)
                    return
        serial(0, rows, *arguments)

    def _run_on_all_cores(self, serial: Any, variant: str, rows: int, arguments: tuple[Any, ...]) -> None:
        """Uses Numba's threads. If its internals have changed, uses Python's, which are slower to start."""
        chunks, address = min(rows, CHUNKS_PER_CORE * usable_cores()), numba_internals.code_address(serial)
        given, spread = (address, chunks, rows, arguments), None
        if address and self._spread:
            with suppress(Exception):
                spread = self._spread.compiled(f"{self._name}_{variant}", given)
        if spread:
            spread(*given)
            return
        self._spread = None  # or every call would try to compile it again
        edges = [chunk * rows // chunks for chunk in range(chunks + 1)]
        with ThreadPoolExecutor(usable_cores()) as pool:
            list(pool.map(lambda first, stop: serial(first, stop, *arguments), edges, edges[1:]))
