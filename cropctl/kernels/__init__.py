"""The compiled loops over pixels. This is the only package that uses Numba.

Numba is slow to import, so each kernel is loaded on first use, and a plain crop loads none.
"""

from typing import TYPE_CHECKING

from cropctl.core.lazy import lazy_names

if TYPE_CHECKING:
    from cropctl.kernels.blending import blend
    from cropctl.kernels.gathering import gather
    from cropctl.kernels.interleaving import interleave
    from cropctl.kernels.resampling import resample
    from cropctl.kernels.value_table import ValueTable, count_values

__all__ = ["ValueTable", "blend", "count_values", "gather", "interleave", "resample"]

__getattr__ = lazy_names(
    __name__,
    {
        "blending": "blend",
        "gathering": "gather",
        "interleaving": "interleave",
        "resampling": "resample",
        "value_table": "ValueTable count_values",
    },
)
