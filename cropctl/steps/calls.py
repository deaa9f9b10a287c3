"""The `call` step, which runs the user's own function."""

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
from cropctl.core.user_code import (
    UserCodeError,
    Versions,
    function_in,
    required_arguments,
    running_user_code,
    versions_of,
)
from cropctl.errors import ParameterError
from cropctl.steps.base import Branch, Step, StepInput, only
from cropctl.steps.operations import BatchFunction
from cropctl.steps.parameters import DTypeName


class NamedCallable(str):
    """A callable that was passed in Python. In a manifest and in messages, it appears as its name."""

    function: Callable[..., Any]


def _parse_function(value: Any) -> str:
    """Parses `FILE.py:NAME`, or wraps a callable."""
    if isinstance(value, NamedCallable):
        return value
    if callable(value):
        name = value.__qualname__ if hasattr(value, "__qualname__") else type(value).__qualname__
        named_callable = NamedCallable(f"<{name}>")
        named_callable.function = value
        return named_callable

    file, name = _file_and_name(str(value))
    if not (file.endswith(".py") and name.isidentifier()):
        raise ParameterError(f"`{value}` must be a Python file and a name in it, such as model.py:predict")
    if "://" in file:
        raise ParameterError("code is not fetched from a URL", "copy the file to this machine")
    return str(value)


def _file_and_name(function: str) -> tuple[str, str]:
    file, _, name = function.rpartition(":")
    return file, name


@cache
def _lone_reference_count() -> int:
    """Returns what `sys.getrefcount` says of an object that only a local name holds. Pythons differ."""
    lone = object()
    return sys.getrefcount(lone)


@cache
def _concurrency_limit(function: str, concurrency: int) -> AbstractContextManager[Any]:
    """Returns the lock that all the calls of one function in this process share."""
    if concurrency == 1:
        return threading.RLock()
    return threading.Semaphore(concurrency)


class Call(Step, BatchFunction):
    """Runs [your own function](../models.md) on the images. It leaves masks, pairs and labels alone.

    A pipeline with this step is a program, so run only those that you trust.
    """

    tag = "call"
    example = '{function: "model.py:predict", channels: 5, dtype: float32, batch: 8}'
    keeps_values = False
    moves_pixels = False

    function: Annotated[str, parsed_by(_parse_function, text_like(r".+\.py:.+"))]
    """`FILE.py:NAME`, or in Python a callable. It takes `(N, H, W, C)`, and returns `(N, H, W, channels)`. A
    function of two arguments also gets the images' pairs. Volumes come and go as `(N, D, H, W, C)`."""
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

    _versions: Versions | None = PrivateAttr(None)  # of `files` at the first call: one run, one function

    @property
    def user_function(self) -> "Call":
        return self

    @property
    def is_callable(self) -> bool:
        """True if the function was passed in Python, and not named in a file."""
        return isinstance(self.function, NamedCallable)

    @property
    def name(self) -> str:
        """The function's name in messages."""
        return os.path.basename(self.function)

    @property
    def files(self) -> Sequence[str]:
        """The files that the results depend on. A callable may also depend on anything else."""
        if self.is_callable:
            return list(self.depends_on)
        file, _ = _file_and_name(self.function)
        return [file, *self.depends_on]

    def with_paths(self, edit: Callable[[Place, str], str], place: Place = ()) -> Self:
        depends_on = tuple(edit((*place, "depends_on"), path) for path in self.depends_on)
        changes: dict[str, Any] = {"depends_on": depends_on}
        if not self.is_callable:
            file, name = _file_and_name(self.function)
            new_file = edit((*place, "function"), file)
            changes["function"] = f"{new_file}:{name}"
        return self.model_copy(update=changes)

    def lower(self, sample: StepInput) -> list[Branch]:
        return only(self)

    def load(self) -> Callable[..., Any]:
        """Returns the user's function, and imports its file if need be."""
        if isinstance(self.function, NamedCallable):
            return self.function.function
        if not self._versions:
            self._versions = versions_of(self.files)
        file, name = _file_and_name(self.function)
        return function_in(file, name, self._versions)

    @property
    def batch_size(self) -> int:
        return self.batch

    def result(self, channels: int, dtype: DType) -> tuple[int, DType]:
        return self.channels or channels, np.dtype(self.dtype or dtype)

    def takes_pair(self) -> bool:
        return required_arguments(self.load()) == 2

    def apply_to_batch(self, images: Array, pairs: Array | None, keys: Sequence[str]) -> list[Array]:
        function = self.load()
        arguments = [images] if pairs is None else [images, pairs]
        channels, dtype = self.result(images.shape[-1], images.dtype)
        shape = (*images.shape[:-1], channels)
        sample_names = ", ".join(key for key in keys if key) or "the image"

        with _concurrency_limit(self.function, self.concurrency):
            try:
                with running_user_code(f"{self.name} failed on {sample_names}"):
                    results = np.asarray(function(*arguments))
            except UserCodeError as error:
                if pairs is None and isinstance(error.__cause__, TypeError) and self.takes_pair():
                    raise ParameterError(
                        f"{self.name} takes two arguments, but there is no pair for {sample_names}",
                        "give the pairs (`input.pairs`, --pairs), or a default for the second argument",
                    ) from None
                raise
            # A function that keeps a reference to its result may write to it again, so that one is copied.
            is_unshared = results.flags.owndata and sys.getrefcount(results) <= _lone_reference_count()
            is_safe_to_keep = is_unshared or results is images

            if channels == 1 and results.shape == shape[:-1]:
                results = results[..., None]
            if results.shape != shape or results.dtype != dtype:
                found = f"{results.dtype} {results.shape}" if results.ndim else repr(results.item())[:40]
                raise ParameterError(
                    f"{self.name} returned {found} for {sample_names}, but must return {dtype} {shape}",
                    _remedy_for(results, shape, dtype),
                )
            if is_safe_to_keep and results.flags.carray:
                return list(results)
            return [result.copy() for result in results]


def _remedy_for(results: Array, shape: tuple[int, ...], dtype: DType) -> str:
    """Returns what the user should change, when `results` lack the expected `shape` or `dtype`."""
    rank = len(shape)
    if results.shape[: rank - 1] != shape[:-1] or results.ndim > rank:
        if results.ndim == rank and (len(results), *results.shape[2:]) == shape[:-1]:
            return f"that looks channels-first, so return `result.transpose{(0, *range(2, rank), 1)}`"
        return "return one array, with a result of the same height and width for each image"
    if results.dtype.kind not in "iuf":
        return "return integers or floats, as with `result.astype('uint8')`"

    channels = results.shape[-1] if results.ndim == rank else 1
    settings = []
    if channels != shape[-1]:
        settings.append(f"`channels: {channels}`")
    if results.dtype != dtype:
        settings.append(f"`dtype: {results.dtype}`")
    return f"set {' and '.join(settings)} in `call`"
