"""How kernels are compiled, cached and spread over cores."""

import logging
import os
import threading
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from cropctl.core.cores import claim_all_cores, may_use_all_cores, usable_cores

PARALLEL_BYTES = 4 << 20  # below this, waking threads costs more than it saves
CHUNKS_PER_CORE = 4

# Numba notices edits to a kernel's own file only, so the files that kernels share are part of their names.
_SHARED_FILES = (Path(__file__).with_name(name) for name in ("compiling.py", "loops.py", "memory.py"))
_SHARED_CODE = f"{zlib.crc32(b''.join(map(Path.read_bytes, _SHARED_FILES))):08x}"

_compiling = threading.Lock()
if hasattr(os, "register_at_fork"):  # a child forked in mid-compile would inherit Numba's lock, held
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
    )

# Only kernels call these two kinds, and entries for Python and C would double their time to compile.
_INNER = {"nogil": True, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

helper = numba.njit(forceinline=True, **_INNER)
"""For a small function that kernels call."""

body = numba.njit(**_INNER)
"""For a larger one, which is not inlined."""


class Kernel:
    """A function that releases the GIL, compiled on first use and cached on disk where that is possible.

    The first argument of a call names the variant, such as a dtype. A variant has one signature and its
    own cache file: Numba's cache has no lock, and two processes can mix up signatures that share a file.
    """

    def __init__(self, function: Any, *, parallel: bool = False) -> None:
        self._function = getattr(function, "py_func", function)
        self._options = {
            "nogil": True,
            "error_model": "numpy",
            "no_cfunc_wrapper": True,
            "parallel": parallel,
        }
        self._variants: dict[str, Any] = {}

    def __call__(self, variant: str, *arguments: Any) -> Any:
        return self.compiled(variant, arguments)(*arguments)

    def compiled(self, variant: str, arguments: tuple[Any, ...]) -> Any:
        if variant not in self._variants:
            with _compiling:
                if variant not in self._variants:
                    self._variants[variant] = self._compile(variant, arguments)
        return self._variants[variant]

    def _compile(self, variant: str, arguments: tuple[Any, ...]) -> Any:
        named = FunctionType(self._function.__code__, self._function.__globals__)
        named.__qualname__ = f"{self._function.__name__}_{variant}_{_SHARED_CODE}"
        signature = tuple(numba.typeof(argument) for argument in arguments)
        try:
            kernel = numba.njit(cache=True, **self._options)(named)
            if not _load_quickly(kernel, signature):
                _announce()
                kernel.compile(signature)
            kernel.disable_compile()
            return kernel
        except (RuntimeError, OSError):  # no folder takes the cache: a read-only install, or a full disk
            _announce()
            return numba.njit(signature, **self._options)(named)


@cache
def _announce() -> None:
    logging.getLogger("cropctl").info("compiling kernels, which takes a few seconds the first time")


def _load_quickly(kernel: Any, signature: tuple[Any, ...]) -> bool:
    """Loads a cached kernel without first importing all of Numba's compiler, which halves the start-up.

    No public call does that, so any failure leaves the work to `compile`.
    """
    with suppress(Exception):
        from numba.core.compiler_lock import global_compiler_lock
        from numba.core.runtime import rtsys

        with global_compiler_lock:
            rtsys.initialize(kernel.targetctx)
            if cached := kernel._cache._load_overload(signature, kernel.targetctx):
                kernel.add_overload(cached)
                return True
    return False


@intrinsic
def _call_at(_: Any, address: Any, first: Any, stop: Any, arguments: Any) -> Any:
    """Calls the compiled function at `address`. Calling it by name would compile all of it again."""
    kinds = (types.int64, types.int64, *arguments)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        convention = context.call_conv
        function = builder.inttoptr(values[0], convention.get_function_type(types.none, kinds).as_pointer())
        given = [*values[1:3], *cgutils.unpack_tuple(builder, values[3])]
        status, _ = convention.call_function(builder, function, types.none, kinds, given)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)

    return types.void(types.int64, types.int64, types.int64, arguments), build


def _spread(address: int, chunks: int, rows: int, arguments: tuple[Any, ...]) -> None:
    for chunk in numba.prange(chunks):
        _call_at(address, np.int64(chunk) * rows // chunks, (np.int64(chunk) + 1) * rows // chunks, arguments)


class RowKernel:
    """A serial body over rows `first` to `stop`, which `prange` spreads for a lone caller with much to do."""

    def __init__(self, serial: Any) -> None:
        self._name, self._serial = serial.__name__, Kernel(serial)
        self._spread = Kernel(_spread, parallel=True)

    def __call__(self, variant: str, rows: int, work_bytes: int, *arguments: Any) -> None:
        serial = self._serial.compiled(variant, (0, rows, *arguments))
        if work_bytes >= PARALLEL_BYTES and rows > 1 and may_use_all_cores():
            with claim_all_cores() as claimed:
                if claimed:
                    (result,) = serial.overloads.values()
                    address = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
                    chunks = min(rows, CHUNKS_PER_CORE * usable_cores())
                    self._spread(f"{self._name.strip('_')}_{variant}", address, chunks, rows, arguments)
                    return
        serial(0, rows, *arguments)
