"""Recipes, and the renderer that turns them into pixels. Any window of one can be rendered on its own."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from cropctl import kernels
from cropctl.core.types import Array, DType, Level, Raster, Role, Shape
from cropctl.geometry.view import View
from cropctl.geometry.window import Window

if TYPE_CHECKING:
    from cropctl.plan.calling import Called

WINDOW_BYTES = 64 << 20  # the most of a stage that is made at once, where there is a choice
KEPT_BYTES = 256 << 20  # a shared stage past this is made again for each reader

T = TypeVar("T")
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


@dataclass(eq=False)
class Stage(ABC):
    """An image that is loaded or computed. `stages.py` has one subclass for each kind of computation."""

    shape: Shape
    dtype: DType
    works_in_bands: ClassVar[bool] = False  # whether any window takes little more memory than it has itself

    def __post_init__(self) -> None:
        self.shared = False  # read by several samples, and so worth keeping while they are made

    @abstractmethod
    def render(self, renderer: "Renderer", rows: slice, columns: slice) -> Array:
        """Computes a window of this stage. It gets its inputs' pixels from `renderer`."""

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def is_held_whole(self) -> bool:
        """Whether all of it stays in memory, so that reading a window costs nothing."""
        return self.shared and self.nbytes <= KEPT_BYTES

    @property
    def nearest_call(self) -> "Called | None":
        """The last call of a user's function that this stage is made from, unless tiles were joined since."""
        return None

    def shrink_on_load(self) -> int:
        """The factor by which the JPEG that this stage reads is reduced as it is decoded."""
        return 1


@dataclass(eq=False)
class Loaded(Stage):
    """One picture of the plan's input number `number`, as its file holds it."""

    number: int
    role: Role
    windowed: bool
    shrink: int = 1
    level: Level | None = None  # a reduced copy of it in the file
    is_validity: bool = False  # the file's mask of valid pixels, in its place

    @property
    def reading(self) -> Hashable:
        """What the stages of one input share if they load the same pixels."""
        return self.role, self.shrink, self.level, self.is_validity

    def render(self, renderer: "Renderer", rows: slice, columns: slice) -> Array:
        loaded = renderer.load(self)
        return loaded[rows, columns] if isinstance(loaded, np.ndarray) else loaded.read(rows, columns)

    @property
    def is_held_whole(self) -> bool:
        return not self.windowed

    def shrink_on_load(self) -> int:
        return self.shrink


class Recipe(NamedTuple):
    """How to get an image: a stage, seen through all the crops, pads and flips that followed it."""

    stage: Stage
    view: View
    dtype: DType
    nodata: float | None = None
    alpha_channel: int | None = None

    @classmethod
    def of(cls, stage: Stage, nodata: float | None = None, alpha_channel: int | None = None) -> "Recipe":
        return cls(stage, View.of(stage.shape), stage.dtype, nodata, alpha_channel)

    @property
    def shape(self) -> Shape:
        height, width, channels = self.view.shape
        return height, width, channels

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


class Memo:
    """Computes each value once. A thread that wants one which is under way waits for it."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._values:
                self._values[key] = compute()
        value: T = self._values[key]
        return value


class Renderer:
    """Renders the samples of one plan on one set of inputs. Threads may share it."""

    def __init__(self, load: Callable[[Loaded], Array | Raster], key_prefix: str = "") -> None:
        self._load, self.key_prefix = load, key_prefix
        self._kept = Memo()
        self.memo = Memo()  # for what is small, and takes the whole image to learn
        self._latest: dict[Hashable, tuple[Loaded, Array | Raster]] = {}
        self.results: dict[Stage, Array] = {}  # of the calls that `called_together` holds
        self.carried: dict[Stage, Any] = {}  # what a stage keeps from one window for the next
        self.window_bytes = WINDOW_BYTES
        self.map: Mapper = map  # with which to load tiles side by side

    def render(self, recipe: Recipe, rows: slice | None = None, columns: slice | None = None) -> Array:
        """Returns the recipe's pixels, or a window of them. A plain crop is not copied."""
        view = recipe.view
        if rows or columns:
            parts = enumerate((rows, columns))
            view = view.take({axis: Window(part.start, length_of(part)) for axis, part in parts if part})
        stage = recipe.stage
        *spans, down = view.source_window
        span_bytes = length_of(spans[0]) * length_of(spans[1]) * stage.shape[2] * stage.dtype.itemsize
        is_plain = view.is_crop and recipe.dtype == stage.dtype and view.shape[2] == stage.shape[2]
        is_cheap = stage.is_held_whole or (is_plain and stage.works_in_bands)
        if span_bytes > WINDOW_BYTES and view.shape[down] > 1 and not is_cheap:
            return self._in_parts(recipe._replace(view=view), down, -(-span_bytes // WINDOW_BYTES))

        if not span_bytes:  # all fill, so the kernel reads nothing
            return kernels.gather(np.broadcast_to(np.zeros((), recipe.dtype), stage.shape), view)
        pixels = self._read(stage, *spans)
        return pixels if is_plain else kernels.gather(pixels, view.from_spans, recipe.dtype)

    def render_new(self, recipe: Recipe) -> Array:
        """Returns the recipe's pixels in a C-contiguous array that nothing else refers to."""
        pixels, stage = self.render(recipe), recipe.stage
        borrowed = isinstance(stage, Loaded) or stage.shared
        if pixels.flags.c_contiguous and (pixels.base is None or not borrowed):
            return pixels
        return kernels.gather(pixels, View.of(pixels.shape))

    def _in_parts(self, recipe: Recipe, axis: int, count: int) -> Array:
        out = np.empty(recipe.shape, recipe.dtype)
        for part in bands_of(slice(0, recipe.shape[axis]), -(-recipe.shape[axis] // count)):
            window = (part, None) if axis == 0 else (None, part)
            out.swapaxes(0, axis)[part] = self.render(recipe, *window).swapaxes(0, axis)
        return out

    def _read(self, stage: Stage, rows: slice, columns: slice) -> Array:
        if not (stage.shared and stage.is_held_whole):
            return stage.render(self, rows, columns)
        whole = partial(stage.render, self, slice(0, stage.shape[0]), slice(0, stage.shape[1]))
        return self._kept.get(stage, whole)[rows, columns]

    def once(self, stage: Stage, prepare: Callable[[], object]) -> None:
        self._kept.get((stage, "prepared"), prepare)

    def load(self, stage: Loaded) -> Array | Raster:
        """Keeps the latest picture of each role, so that it is decoded once for any number of windows."""
        latest = self._latest.get(stage.reading)
        if not latest or latest[0] is not stage:
            latest = self._latest[stage.reading] = stage, self._load(stage)
        return latest[1]


def length_of(part: slice) -> int:
    return int(part.stop - part.start)


def bands_of(whole: slice, length: int) -> Iterator[slice]:
    """Cuts a slice into pieces of at most `length`."""
    length = max(length, 1)
    return (slice(start, min(start + length, whole.stop)) for start in range(whole.start, whole.stop, length))
