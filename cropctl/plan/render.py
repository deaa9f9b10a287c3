"""Recipes, and the renderer that turns them into pixels. Any window of a recipe can be rendered by itself."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar, cast

import numpy as np

from cropctl import kernels
from cropctl.core.caching import cached_attribute
from cropctl.core.types import Array, DType, Level, Mapper, Raster, Region, Role, Shape, Size, whole_region
from cropctl.geometry.view import View
from cropctl.geometry.window import Window

if TYPE_CHECKING:
    from cropctl.plan.calls import Called

WINDOW_BYTES = 64 << 20  # the most of a stage that is made at once, where there is a choice
KEPT_BYTES = 256 << 20  # a shared stage that is larger than this is made again for each reader

T = TypeVar("T")


@dataclass(eq=False)
class Stage(ABC):
    """An image that is loaded or computed. There is a subclass for each kind of computation."""

    shape: Shape
    dtype: DType
    # True if several samples read the stage, which is then worth keeping while they are made.
    shared: bool = field(init=False, default_factory=bool)
    # True if rendering a window takes little more memory than the window itself.
    works_in_bands: ClassVar[bool] = False

    @abstractmethod
    def render(self, renderer: "Renderer", region: Region) -> Array:
        """Computes a region of this stage. It gets its inputs' pixels from `renderer`."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_held_whole(self) -> bool:
        """True if all of the stage stays in memory, so that reading a window costs nothing."""
        return self.shared and self.nbytes <= KEPT_BYTES

    @property
    def nearest_call(self) -> "Called | None":
        """The last call of a user's function that this stage is made from, unless tiles were joined since."""
        return None

    def shrink_on_load(self) -> int:
        """Returns the factor by which the JPEG that this stage reads is reduced as it is decoded."""
        return 1


@dataclass(eq=False)
class Loaded(Stage):
    """One picture of one of the plan's inputs, as its file holds it."""

    number: int  # the input's position
    role: Role
    windowed: bool  # the picture is too large to decode whole
    shrink: int = 1
    level: Level | None = None  # a reduced copy in the file, which is loaded instead
    is_validity: bool = False  # the file's mask of valid pixels is loaded instead

    @property
    def reading(self) -> Hashable:
        """A key that is equal for two stages of one input if they load the same pixels."""
        return self.role, self.shrink, self.level, self.is_validity

    def render(self, renderer: "Renderer", region: Region) -> Array:
        picture = renderer.load(self)
        if isinstance(picture, np.ndarray):
            return picture[region]
        return picture.read(*region)

    @property
    def is_held_whole(self) -> bool:
        return not self.windowed

    def shrink_on_load(self) -> int:
        return self.shrink


class _RecipeFields(NamedTuple):
    stage: Stage
    view: View
    dtype: DType  # the stage's pixels are converted to this as they are gathered
    nodata: float | None = None
    alpha_channel: int | None = None


class Recipe(_RecipeFields):
    """How to get an image: a stage, seen through all the crops, pads and flips that followed it."""

    __slots__ = ()

    # The view's shape. It is read many times for each sample, and this kind of property runs no Python code.
    shape = cast(Shape, property(attrgetter("view.shape")))

    @classmethod
    def of(cls, stage: Stage, nodata: float | None = None, alpha_channel: int | None = None) -> "Recipe":
        """Returns the recipe for all of a stage, as it is."""
        return cls(stage, View.of(stage.shape), stage.dtype, nodata, alpha_channel)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Memo:
    """Computes each value once. A thread that wants a value which is under way waits for it."""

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
        self._load = load
        self._latest_loaded: dict[Hashable, tuple[Loaded, Array | Raster]] = {}  # by `Loaded.reading`
        self.key_prefix = key_prefix  # what stands before the keys in the plan
        self.call_results: dict[Stage, Array] = {}  # those that `called_together` holds
        self.carried: dict[Stage, Any] = {}  # what a stage keeps from one window for the next
        self.window_bytes = WINDOW_BYTES
        self.map: Mapper = map  # a job puts its pool's here, to load tiles side by side

    @cached_attribute
    def memo(self) -> Memo:
        """Holds what is small and takes the whole image to learn. A job may put a longer-lived one here."""
        return Memo()

    @cached_attribute
    def _kept(self) -> Memo:
        """Holds the pixels of shared stages, and notes what `once` has done."""
        return Memo()

    def render(self, recipe: Recipe, *region: slice) -> Array:
        """Returns the recipe's pixels, or a `region` of their first axes. A plain crop is not copied."""
        stage = recipe.stage
        view = recipe.view
        if region:
            view = _cropped(view, region)
        source_region, source_pixels = view.source_region
        source_bytes = source_pixels * stage.shape[-1] * stage.dtype.itemsize
        if source_bytes == 0:  # all is fill, so the kernel reads nothing
            return kernels.gather(np.broadcast_to(np.zeros((), recipe.dtype), stage.shape), view)

        is_plain_crop = view.is_crop and recipe.dtype == stage.dtype and view.shape[-1] == stage.shape[-1]
        if source_bytes > WINDOW_BYTES:
            needs_little_memory = stage.is_held_whole or (is_plain_crop and stage.works_in_bands)
            outermost_axis = 0 if view.axes[0].sources == (0,) else 1  # the view may be transposed
            if view.shape[outermost_axis] > 1 and not needs_little_memory:
                parts = math.ceil(source_bytes / WINDOW_BYTES)
                return self._render_in_parts(recipe._replace(view=view), outermost_axis, parts)

        if stage.shared and stage.is_held_whole:
            pixels = self._all_of(stage)[source_region]
        else:
            pixels = stage.render(self, source_region)
        if is_plain_crop:
            return pixels
        return kernels.gather(pixels, view.from_spans, recipe.dtype)

    def render_new(self, recipe: Recipe) -> Array:
        """Returns the recipe's pixels in a C-contiguous array that nothing else refers to."""
        pixels = self.render(recipe)
        stage_is_kept = isinstance(recipe.stage, Loaded) or recipe.stage.shared
        is_borrowed = stage_is_kept and pixels.base is not None
        if pixels.flags.c_contiguous and not is_borrowed:
            return pixels
        return kernels.gather(pixels, View.of(pixels.shape))

    def _render_in_parts(self, recipe: Recipe, axis: int, count: int) -> Array:
        """Renders a recipe in `count` parts along one axis, so that only a part of its stage is in memory."""
        out = np.empty(recipe.shape, recipe.dtype)
        length = recipe.shape[axis]
        for part in bands_of(slice(0, length), math.ceil(length / count)):
            region = (*whole_region(recipe.shape[:axis]), part)
            out[region] = self.render(recipe, *region)
        return out

    def _all_of(self, stage: Stage) -> Array:
        """Returns all the pixels of a shared stage, which are computed once."""
        return self._kept.get(stage, partial(stage.render, self, whole_region(stage.shape[:-1])))

    def once(self, stage: Stage, prepare: Callable[[], object]) -> None:
        """Calls `prepare`, unless this renderer has prepared the stage already."""
        self._kept.get((stage, "prepared"), prepare)

    def load(self, stage: Loaded) -> Array | Raster:
        """Loads a picture. The latest of each role is kept, to be decoded once for any number of windows."""
        reading = stage.reading
        latest_stage, picture = self._latest_loaded.get(reading, (None, None))
        if picture is None or latest_stage is not stage:
            picture = self._load(stage)
            self._latest_loaded[reading] = stage, picture
        return picture


def _cropped(view: View, region: Region) -> View:
    windows = {}
    for axis, part in enumerate(region):
        windows[axis] = Window(part.start, length_of(part))
    return view.take(windows)


def length_of(part: slice) -> int:
    return int(part.stop - part.start)


def size_of_region(region: Region) -> Size:
    return tuple(map(length_of, region))


def bands_of(whole: slice, length: int) -> Iterator[slice]:
    """Cuts a slice into pieces of at most `length`, though of at least 1."""
    length = max(length, 1)
    for start in range(whole.start, whole.stop, length):
        yield slice(start, min(start + length, whole.stop))
