"""Traces a source's objects from its mask."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from cropctl import labels
from cropctl.errors import InputError
from cropctl.sources.masking import traced_class_names
from cropctl.sources.source import Source

if TYPE_CHECKING:
    from cropctl.worker.opening import OpenSource

_HUGE_PIXELS = 1 << 24


class Tracer:
    """Keeps the objects of the latest huge mask, since its image is opened again for each of its shards."""

    def __init__(self, claim: Callable[[int], AbstractContextManager[None]]) -> None:
        self._claim, self._lock = claim, threading.Lock()
        self._latest: tuple[tuple[str, str], labels.Annotation] | None = None

    def trace(self, opened: "OpenSource") -> "labels.Annotation":
        if opened.input_pixels() < _HUGE_PIXELS:
            return self._trace(opened)
        with self._lock:
            if not self._latest or self._latest[0] != _identity(opened.source):
                self._latest = _identity(opened.source), self._trace(opened)
            return self._latest[1]

    def _trace(self, opened: "OpenSource") -> "labels.Annotation":
        from cropctl.labels.tracing import Untraceable, trace_objects

        given, mask, name = opened.job.config.input, opened.picture("mask"), opened.name_of("mask")
        assert given.labels
        if mask.shape[2] > 1:
            raise InputError(
                f"{name} has {mask.shape[2]} channels, but only ids can be traced",
                'give its colours ids in `input.masks.map`, as in {"#000000": 0, "#0000ff": 1}',
            )
        classes = len(traced_class_names(opened.job.config)) if given.labels.trace == "classes" else None
        background: set[float] = {value for value in opened.mask_background if isinstance(value, int)}
        # The fill is what a trainer ignores. But in a user's file, an instance may have that number.
        fill = mask.fill if classes or opened.source.record else None
        background |= {v for v in (*(fill or ()), mask.nodata) if v and not 1 <= v <= (classes or 0)}
        try:
            with self._claim(opened.mask_bytes):
                return labels.Annotation(tuple(trace_objects(opened.mask_bands(), background, classes)))
        except Untraceable as error:
            raise InputError.from_error(error, prefix=f"{name} ") from None


def _identity(source: Source) -> tuple[str, str]:
    return source.key, source.stamp
