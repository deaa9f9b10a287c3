"""Jobs from Python."""

import copy
import os
from collections.abc import Mapping
from typing import Any

from cropctl.config.raw import RawConfig
from cropctl.core import values
from cropctl.core.progress import Progress
from cropctl.errors import PipelineError
from cropctl.job.report import Report
from cropctl.job.running import Options, run_job


def run(
    pipeline: str | os.PathLike[str] | Mapping[str, Any],
    *,
    workers: int | None = None,
    overwrite: bool = False,
    rebuild: bool = False,
    scheduler: str | None = None,
) -> Report:
    """Does what `cropctl run` does, silently, for a pipeline file or for a dict with the same keys.

    Paths in a dict are relative to the working directory. Raises `PipelineError` before any pixel is read,
    `InputsFailed` after all good inputs are finished, or `OutputError`.
    """
    if isinstance(pipeline, Mapping):
        raw = RawConfig(copy.deepcopy(dict(pipeline)))
    elif isinstance(pipeline, str | os.PathLike):
        raw = RawConfig.from_file(os.fspath(pipeline))
    else:
        raise PipelineError(f"a pipeline is a path or a dict, not a {type(pipeline).__name__}")
    workers = None if workers is None else values.named("workers", values.positive, workers)
    return run_job(raw.located(), Options(workers, overwrite, rebuild, scheduler), Progress())
