"""Runs the function of a `call` step: on whole samples, in batches, and once for each sample.

A stage is asked for one window at a time, which would suit none of that. So whoever is about to render some
samples says so first, with `called_together`. The batches follow the order of the plan and never the timing
of threads, since a model's last bits may depend on its batch.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from cropctl.core.types import Array, Region
from cropctl.plan.render import Recipe, Renderer, Stage
from cropctl.steps.operations import BatchFunction

T = TypeVar("T")


@dataclass(eq=False)
class Called(Stage):
    """What a user's function makes of its whole input."""

    input: Recipe
    pair: Recipe | None  # the sample's, whether or not the function takes it
    function: BatchFunction
    key: str  # of the sample, for messages

    @property
    def is_held_whole(self) -> bool:
        return self.shared

    @property
    def nearest_call(self) -> "Called":
        return self

    def batch_key(self) -> Hashable:
        """Returns what the calls of one batch have in common: the shape and dtype of each argument."""
        if self.pair and self.function.takes_pair():
            return self.input.shape, self.input.dtype, self.pair.shape, self.pair.dtype
        return self.input.shape, self.input.dtype

    def shrink_on_load(self) -> int:
        return self.input.stage.shrink_on_load()

    def render(self, renderer: Renderer, region: Region) -> Array:
        result = renderer.call_results.get(self)
        if result is None:
            (result,) = _run_batch([(renderer, self)])
        return result[region]


# One batch may hold samples of several sources, so each recipe or call goes with its source's renderer.
Wanted = tuple[Renderer, Recipe]
_WantedCall = tuple[Renderer, Called]


@contextmanager
def called_together(wanted: Iterable[Wanted]) -> Iterator[None]:
    """Makes the calls that these recipes need, and holds their results until the context ends.

    A call that several samples share is left out, since the renderer keeps that itself.
    """
    calls = _make_calls(wanted)
    try:
        yield
    finally:
        for renderer, call in calls:
            renderer.call_results.pop(call, None)


def hold_calls(renderer: Renderer, recipes: Iterable[Recipe]) -> None:
    """Makes the calls that these recipes need, and holds their results for as long as the renderer lives."""
    _make_calls((renderer, recipe) for recipe in recipes)


def render_together(renderer: Renderer, recipes: Sequence[Recipe]) -> list[Array]:
    """Renders several recipes, with their calls made in batches."""
    with called_together((renderer, recipe) for recipe in recipes):
        return [renderer.render(recipe) for recipe in recipes]


def _make_calls(wanted: Iterable[Wanted]) -> list[_WantedCall]:
    """Puts the results of the recipes' calls into their renderers. Returns the calls that it has made."""
    calls_by_input: dict[Hashable, list[_WantedCall]] = defaultdict(list)
    for renderer, recipe in wanted:
        call = recipe.stage.nearest_call
        if call and not call.shared and call not in renderer.call_results:
            calls_by_input[call.batch_key()].append((renderer, call))

    all_calls = []
    for calls in calls_by_input.values():
        _, first_call = calls[0]
        with called_together(_inputs_of(calls)):  # an earlier `call` step has batches of its own size
            for batch in in_batches(calls, first_call.function.batch_size):
                for (renderer, call), result in zip(batch, _run_batch(batch), strict=True):
                    renderer.call_results[call] = result
        all_calls += calls
    return all_calls


def _run_batch(batch: Sequence[_WantedCall]) -> list[Array]:
    """Renders the inputs of calls that are alike, and passes them to the function all at once."""
    _, first_call = batch[0]
    function = first_call.function
    with called_together(_inputs_of(batch)):
        images = _stacked(_inputs_of(batch))
    pairs = None
    if first_call.pair and function.takes_pair():
        pairs = _stacked([(renderer, call.pair) for renderer, call in batch if call.pair])
    keys = [renderer.key_prefix + call.key for renderer, call in batch]
    return function.apply_to_batch(images, pairs, keys)


def _stacked(wanted: Sequence[Wanted]) -> Array:
    """Renders recipes of one shape and dtype into one new array."""
    _, first = wanted[0]
    stacked = np.empty((len(wanted), *first.shape), first.dtype)
    for picture, (renderer, recipe) in zip(stacked, wanted, strict=True):
        picture[...] = renderer.render(recipe)
    return stacked


def _inputs_of(calls: Sequence[_WantedCall]) -> list[Wanted]:
    return [(renderer, call.input) for renderer, call in calls]


def batch_size_of(recipe: Recipe) -> int:
    """Returns how many samples like this one are best rendered together: the largest `batch` of its calls."""
    call = recipe.stage.nearest_call
    if not call or call.shared:
        return 1
    return max(call.function.batch_size, batch_size_of(call.input))


def in_batches(items: Sequence[T], size: int) -> list[Sequence[T]]:
    """Cuts a sequence into pieces of `size` items. The last may be shorter."""
    return [items[start : start + size] for start in range(0, len(items), size)]


def in_groups(items: Iterable[T], weights: Iterable[int], most: int) -> Iterator[list[T]]:
    """Groups neighbours whose weights add up to at most `most`. A heavier item is a group by itself."""
    group: list[T] = []
    total = 0
    for item, weight in zip(items, weights, strict=True):
        if group and total + weight > most:
            yield group
            group = []
            total = 0
        group.append(item)
        total += weight
    if group:
        yield group
