"""The only Numba. Importing it is slow, so each kernel loads on first use, and a plain crop loads none."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cropctl.kernels.blending import blend
    from cropctl.kernels.gathering import gather
    from cropctl.kernels.resampling import resample

__all__ = ["blend", "gather", "resample"]

_HOMES = {"blend": "blending", "gather": "gathering", "resample": "resampling"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = kernel = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return kernel
