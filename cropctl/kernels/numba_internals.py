"""Every use of a name that Numba does not document. Kernels work without any of them.

If a release of Numba changes one, the function here returns nothing, and `compiling` takes the public way.
"""

from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic


def known_options(*names: str) -> dict[str, bool]:
    """Turns on those of the undocumented options of `njit` that this Numba has."""
    with suppress(Exception):
        known = import_module("numba.core.options").DefaultOptions
        return {name: True for name in names if hasattr(known, name)}
    return {}


def cache_folder(kernel: Any) -> Path | None:
    """Returns the folder that Numba has chosen for a kernel's cache files."""
    with suppress(Exception):
        return Path(kernel.stats.cache_path)
    return None


def load_cached(kernel: Any, signature: tuple[Any, ...]) -> bool:
    """Loads a kernel's machine code from Numba's cache, and returns whether it did.

    The public way first imports all of Numba's compiler, which doubles the time to start.
    """
    with suppress(Exception), import_module("numba.core.compiler_lock").global_compiler_lock:
        import_module("numba.core.runtime").rtsys.initialize(kernel.targetctx)
        if cached := kernel._cache._load_overload(signature, kernel.targetctx):
            kernel.add_overload(cached)
            kernel.disable_compile()
            return True
    return False


def code_address(kernel: Any) -> int:
    """Returns the address of a compiled kernel's machine code, or 0 if it cannot be found."""
    with suppress(Exception):
        (result,) = kernel.overloads.values()
        return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))
    return 0


def spread_rows(address: int, chunks: int, rows: int, arguments: tuple[Any, ...]) -> None:
    """Calls the row kernel at `address` on chunks of the rows, in parallel. It is to be compiled.

    Calling the kernel by name would compile all of it a second time.
    """
    for chunk in numba.prange(chunks):
        _call_at(address, np.int64(chunk) * rows // chunks, (np.int64(chunk) + 1) * rows // chunks, arguments)


@intrinsic
def _call_at(_: Any, address: Any, first: Any, stop: Any, arguments: Any) -> Any:
    kinds = (types.int64, types.int64, *arguments)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        convention = context.call_conv
        function = builder.inttoptr(values[0], convention.get_function_type(types.none, kinds).as_pointer())
        given = [*values[1:3], *(builder.extract_value(values[3], i) for i in range(len(arguments)))]
        status, _ = convention.call_function(builder, function, types.none, kinds, given)
        with builder.if_then(status.is_error, likely=False):
            convention.return_status_propagate(builder, status)

    return types.void(types.int64, types.int64, types.int64, arguments), build
