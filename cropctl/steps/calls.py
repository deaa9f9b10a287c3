"""The user's own function as a step."""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Annotated, Any, Self

import numpy as np
from pydantic import PrivateAttr

from cropctl.core.models import Place, Positive, one_or_list, parsed_by, path_text, text_like
from cropctl.core.types import Array, DType
from cropctl.core.user_code import Versions, function_in, running_user_code, versions_of
from cropctl.errors import ParameterError
from cropctl.steps.base import Branch, Step, StepInput, only
from cropctl.steps.operations import BatchFunction
from cropctl.steps.parameters import DTypeName


class NamedCallable(str):
    """A callable that was given in Python. To a manifest and in messages, it is its name."""

    function: Callable[[Array], Any]


def _function(value: Any) -> str:
    if callable(value):
        named = value if hasattr(value, "__qualname__") else type(value)
        text = NamedCallable(f"<{named.__qualname__}>")
        text.function = value
        return text
    file, _, name = str(value).rpartition(":")
    if not (isinstance(value, NamedCallable) or (file.endswith(".py") and name.isidentifier())):
        raise ParameterError(f"`{value}` must be a Python file and a name in it, such as model.py:predict")
    if "://" in file:
        raise ParameterError("code is not fetched from a URL", "copy the file to this machine")
    return value if isinstance(value, NamedCallable) else str(value)


@cache
def _lone_references() -> int:
    """What `sys.getrefcount` says of an object that only a local name holds. It depends on the Python."""
    lone = object()
    return sys.getrefcount(lone)


@cache
def _gate(function: str, concurrency: int) -> AbstractContextManager[Any]:
    return threading.RLock() if concurrency == 1 else threading.Semaphore(concurrency)


class Call(Step, BatchFunction):
    """Runs [your own function](../models.md) on the images. Masks, pairs, labels and places pass by it.

    A pipeline with this step is a program, so run only those that you trust.
    """

    tag = "call"
    example = '{function: "model.py:predict", channels: 5, dtype: float32, batch: 8}'
    keeps_values = False

    function: Annotated[str, parsed_by(_function, text_like(r".+\.py:.+"))]
    """`FILE.py:NAME`, or in Python a callable. It takes `(N, H, W, C)`, and returns `(N, H, W, channels)`."""
    channels: Positive | None = None
    """Of the result. By default the input's."""
    dtype: DTypeName | None = None
    """Likewise."""
    batch: Positive = 1
    """The most samples in one call. They have one shape."""
    depends_on: Annotated[tuple[str, ...], one_or_list(path_text, {"type": "string"})] = ()
    """Files or folders that the function reads, such as weights. After a change, a rerun redoes all."""
    concurrency: Positive = 1
    """How many calls may run at once, on threads of one process."""

    _versions: Versions | None = PrivateAttr(None)  # at the first call, so that one run has one function

    @property
    def user_function(self) -> "Call":
        return self

    @property
    def files(self) -> Sequence[str]:
        """All that its results depend on, unless it `is_callable`."""
        return [*([] if self.is_callable else [self.function.rpartition(":")[0]]), *self.depends_on]

    @property
    def is_callable(self) -> bool:
        return isinstance(self.function, NamedCallable)

    @property
    def name(self) -> str:
        return os.path.basename(self.function)

    @property
    def batch_size(self) -> int:
        return self.batch

    def with_paths(self, edit: Callable[[Place, str], str], place: Place = ()) -> Self:
        changed: dict[str, Any] = {
            "depends_on": tuple(edit((*place, "depends_on"), p) for p in self.depends_on)
        }
        if not self.is_callable:
            file, _, name = self.function.rpartition(":")
            changed["function"] = f"{edit((*place, 'function'), file)}:{name}"
        return self.model_copy(update=changed)

    @property
    def moves_pixels(self) -> bool:
        return False

    def lower(self, sample: StepInput) -> list[Branch]:
        return only(self)

    def load(self) -> Callable[[Array], Any]:
        if isinstance(self.function, NamedCallable):
            return self.function.function
        self._versions = self._versions or versions_of(self.files)
        return function_in(self.files[0], self.function.rpartition(":")[2], self._versions)

    def result(self, channels: int, dtype: DType) -> tuple[int, DType]:
        return self.channels or channels, np.dtype(self.dtype or dtype)

    def apply_to_batch(self, images: Array, keys: Sequence[str]) -> list[Array]:
        function = self.load()
        channels, dtype = self.result(images.shape[3], images.dtype)
        shape, samples = (*images.shape[:3], channels), ", ".join(filter(None, keys)) or "the image"
        with _gate(self.function, self.concurrency):
            with running_user_code(f"{self.name} failed on {samples}"):
                results = np.asarray(function(images))
            # A function that keeps the array may write to it again.
            is_ours = results is images or (
                results.flags.owndata and sys.getrefcount(results) <= _lone_references()
            )
            if channels == 1 and results.shape == shape[:3]:
                results = results[..., None]
            if (results.shape, results.dtype) != (shape, dtype):
                found = f"{results.dtype} {results.shape}" if results.ndim else repr(results.item())[:40]
                raise ParameterError(
                    f"{self.name} returned {found} for {samples}, but must return {dtype} {shape}; "
                    + _way_out(results, shape, dtype)
                )
            return list(results) if is_ours and results.flags.carray else [own.copy() for own in results]


def _way_out(results: Array, shape: tuple[int, ...], dtype: DType) -> str:
    if results.shape[:3] != shape[:3] or results.ndim > 4:
        if results.ndim == 4 and (len(results), *results.shape[2:]) == shape[:3]:
            return "that looks channels-first, so return `result.transpose(0, 2, 3, 1)`"
        return "return one array, with a result of the same height and width for each image"
    if results.dtype.kind not in "iuf":
        return "return integers or floats, as with `result.astype('uint8')`"
    channels = (*results.shape, 1)[3]
    keys = [f"`channels: {channels}`"] * (channels != shape[3])
    keys += [f"`dtype: {results.dtype}`"] * (results.dtype != dtype)
    return f"set {' and '.join(keys)} in `call`"
