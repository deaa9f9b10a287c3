"""Runs the function of a `call` step: on whole samples, in batches, and once for each.

A stage is asked for one window at a time, which would suit none of that. So whoever is about to render some
samples says so first, with `called_together`. The batches follow the order of the plan and never the timing
of threads, since a model's last bits may depend on its batch.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from cropctl.core.types import Array, DType, Shape
from cropctl.plan.render import Recipe, Renderer, Stage
from cropctl.steps.operations import BatchFunction

T = TypeVar("T")
Wanted = tuple[Renderer, Recipe]


@dataclass(eq=False)
class Called(Stage):
    """What a function makes of its whole input."""

    input: Recipe
    function: BatchFunction
    key: str  # of the sample, for messages

    @property
    def is_held_whole(self) -> bool:
        return self.shared

    @property
    def nearest_call(self) -> "Called":
        return self

    def shrink_on_load(self) -> int:
        return self.input.stage.shrink_on_load()

    def render(self, renderer: Renderer, rows: slice, columns: slice) -> Array:
        if (result := renderer.results.get(self)) is None:
            (result,) = _results_of([(renderer, self)])
        return result[rows, columns]


def called(recipe: Recipe, function: BatchFunction, key: str) -> Recipe:
    channels, dtype = function.result(recipe.shape[2], recipe.dtype)
    return Recipe.of(Called((*recipe.shape[:2], channels), dtype, recipe, function, key))


def batch_size_of(recipe: Recipe) -> int:
    """How many samples like this one are best rendered together: the largest `batch` of its calls."""
    call = recipe.stage.nearest_call
    return max(call.function.batch_size, batch_size_of(call.input)) if call and not call.shared else 1


def in_batches(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def in_groups(items: Iterable[T], weights: Iterable[int], most: int) -> Iterator[list[T]]:
    """Groups neighbours whose weights add up to at most `most`. A heavier item is a group by itself."""
    group: list[T] = []
    total = 0
    for item, weight in zip(items, weights, strict=True):
        if group and total + weight > most:
            yield group
            group, total = [], 0
        group.append(item)
        total += weight
    if group:
        yield group


@contextmanager
def called_together(wanted: Iterable[Wanted]) -> Iterator[None]:
    """A context in which the calls that these recipes need have been made, and their results are held.

    A call that several samples share is left out, since the renderer keeps that itself.
    """
    made = _make_calls(wanted)
    try:
        yield
    finally:
        for renderer, call in made:
            renderer.results.pop(call, None)


def hold_calls(renderer: Renderer, recipes: Iterable[Recipe]) -> None:
    """As `called_together`, for as long as the renderer lives."""
    _make_calls((renderer, recipe) for recipe in recipes)


def _make_calls(wanted: Iterable[Wanted]) -> list[tuple[Renderer, Called]]:
    alike: dict[tuple[Shape, DType], list[tuple[Renderer, Called]]] = defaultdict(list)
    for renderer, recipe in wanted:
        if (call := recipe.stage.nearest_call) and not call.shared and call not in renderer.results:
            alike[call.input.shape, call.input.dtype].append((renderer, call))
    for calls in alike.values():
        with called_together((renderer, call.input) for renderer, call in calls):
            for batch in in_batches(calls, calls[0][1].function.batch_size):
                for (renderer, call), result in zip(batch, _results_of(batch), strict=True):
                    renderer.results[call] = result
    return [own for calls in alike.values() for own in calls]


def render_together(renderer: Renderer, recipes: Sequence[Recipe]) -> list[Array]:
    with called_together((renderer, recipe) for recipe in recipes):
        return list(map(renderer.render, recipes))


def _results_of(batch: Sequence[tuple[Renderer, Called]]) -> list[Array]:
    first = batch[0][1]
    images = np.empty((len(batch), *first.input.shape), first.input.dtype)
    with called_together((renderer, call.input) for renderer, call in batch):
        for image, (renderer, call) in zip(images, batch, strict=True):
            image[...] = renderer.render(call.input)
    return first.function.apply_to_batch(images, [renderer.key_prefix + call.key for renderer, call in batch])
