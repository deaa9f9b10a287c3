"""Every use of a name that Numba does not document. Kernels work without any of them.

If a release of Numba changes one, the function here returns nothing, and `compiling` takes the public way.
"""

from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any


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
        cached = kernel._cache._load_overload(signature, kernel.targetctx)
        if cached:
            kernel.add_overload(cached)
            kernel.disable_compile()
            return True
    return False
