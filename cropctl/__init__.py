"""Crop, pad, tile and resize image datasets, and put tiles back together.

The names in `__all__` are the whole public API; every submodule is private. They load on first use, so that
the command starts quickly.
"""

from typing import TYPE_CHECKING

from cropctl import core as _core  # noqa: F401  (notes which process this is, before any fork)
from cropctl.core.lazy import lazy_names as _lazy_names

if TYPE_CHECKING:
    from cropctl.api.arrays import (
        batch_to_space,
        box_crop,
        central_crop,
        crop,
        pad,
        resize,
        space_to_batch,
        uncrop,
    )
    from cropctl.api.dataset import Dataset
    from cropctl.api.detections import merge_detections
    from cropctl.api.pipeline import Pipeline
    from cropctl.api.sample import Sample
    from cropctl.api.tiles import Grid, tile, untile
    from cropctl.errors import CropctlError, InputError, OutputError, ParameterError, PipelineError
    from cropctl.job.report import InputsFailed, Report
    from cropctl.job.run import run

__version__ = "0.1.0"

__all__ = [
    "CropctlError", "Dataset", "Grid", "InputError", "InputsFailed", "OutputError", "ParameterError",
    "Pipeline", "PipelineError", "Report", "Sample", "batch_to_space", "box_crop", "central_crop", "crop",
    "merge_detections", "pad", "resize", "run", "space_to_batch", "tile", "uncrop", "untile",
]  # fmt: skip

__getattr__ = _lazy_names(
    __name__,
    {
        "api.arrays": "batch_to_space box_crop central_crop crop pad resize space_to_batch uncrop",
        "api.detections": "merge_detections",
        "api.pipeline": "Pipeline",
        "api.sample": "Sample",
        "api.tiles": "Grid tile untile",
        "errors": "CropctlError InputError OutputError ParameterError PipelineError",
        "job.run": "run",
        "job.report": "InputsFailed Report",
        "api.dataset": "Dataset",
    },
)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
