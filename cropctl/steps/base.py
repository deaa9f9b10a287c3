"""What a step is: parameters that lower to operations, and traits that tell the job what to expect."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from cropctl.core.models import Model
from cropctl.core.types import Level, PixelSize, Shape, Size
from cropctl.core.values import SameOnEachAxis
from cropctl.errors import ParameterError
from cropctl.geometry.provenance import Fill
from cropctl.steps.operations import Operation, PixelTest


class CropBox(NamedTuple):
    """A box to cut out, from a pipeline, a CSV file or a labelled object."""

    corners: tuple[float, float, float, float]  # y0, x0, y1, x1
    class_id: int | None = None


class StepInput(NamedTuple):
    """What a step may know of the sample that it is applied to."""

    shape: Shape
    key: str
    seed: int
    boxes: Callable[[], Sequence[CropBox]]  # from the step's `box_source`
    pixel_size: PixelSize | None = None
    source_channels: int = 0  # how many channels the image had before any step
    levels: Sequence[Level] = ()  # the file's reduced copies, while the sample's pixels are still the file's
    has_made_pair: bool = False  # an earlier step has reduced the image, and kept the original as its pair

    @property
    def size(self) -> Size:
        return self.shape[:-1]


class Branch(NamedTuple):
    """One sample that a step makes, as the operations that give it."""

    operations: tuple[Operation, ...]
    suffix: str = ""  # is appended to the sample's key
    class_id: int | None = None
    bucket: str = ""  # only samples of one bucket share a shard
    dropped: str = ""  # the reason, if the sample is dropped for its shape alone
    tests: tuple[PixelTest, ...] = ()  # the sample is dropped unless its pixels pass these


def only(*operations: Operation) -> list[Branch]:
    """Returns what `lower` gives for a step that makes one sample of each."""
    return [Branch(operations)]


class Tiling(NamedTuple):
    """Says that a step's branches are tiles, which `untile` can put back together."""

    fill: Fill | None
    tile_size: Size | None = None  # None for interleaved tiles, whose size follows the image's


class Step(Model):
    """An entry of a pipeline. Its fields are its parameters.

    A new step needs only `lower`. The rest are traits, whose defaults suit a step that makes one sample of
    each. A trait is a class attribute if it never depends on a step's parameters, and otherwise a property.
    """

    def lower(self, sample: StepInput) -> list[Branch]:
        """Returns the samples that `sample` becomes. It reads no pixel."""
        raise NotImplementedError(f"the step `{self.tag}` has no `lower`")

    # --- Images or volumes ---

    keys_per_axis: ClassVar[tuple[str, ...]] = ()  # the parameters that have a value for each axis

    @property
    def is_only_for_flat_images(self) -> bool:
        return False

    @property
    def axes(self) -> int | None:
        """3 if the parameters speak of a volume, 2 if of a flat image, and None if they suit both."""
        if self.is_only_for_flat_images:
            return 2
        return max(map(len, self._values_per_axis().values()), default=None)

    def needs_depth(self, channels: int) -> bool:
        """True if the step can only be meant for a volume, given how many channels that has."""
        return self.axes == 3

    def with_depth(self) -> Self:
        """Returns the step for volumes, in which a lone number stands for three. Raises if there is none."""
        if self.is_only_for_flat_images:
            raise ParameterError("is for flat images, and not for volumes", "leave it out")
        changes = {}
        for key, value in self._values_per_axis().items():
            if isinstance(value, SameOnEachAxis):
                changes[key] = (value[0],) * 3
            elif len(value) == 2:
                raise ParameterError(f"`{key}` is for two axes, but volumes have three", "add the depth")
        return self.model_copy(update=changes)

    def _values_per_axis(self) -> dict[str, Sequence[Any]]:
        return {key: getattr(self, key) for key in self.keys_per_axis if getattr(self, key)}

    # --- Asked when the pipeline is checked ---

    def problem_after(self, earlier: Sequence["Step"]) -> str | None:
        """Returns why the step cannot follow the `earlier` steps in a job, or None if it can."""
        return None

    def cannot_carry(self, *, pairs: bool, labels: bool) -> str | None:
        """Returns why a sample's pairs or labels cannot follow the step, or None if they can."""
        return None

    @property
    def box_source(self) -> str | None:
        """Where `StepInput.boxes` must come from: `labels`, or the path of a CSV file."""
        return None

    @property
    def user_function(self) -> Any:
        """The step itself if it is a `Call`, which runs the user's code. Otherwise None."""
        return None

    # --- Asked by the planner ---

    makes_pair: ClassVar[bool] = False  # it keeps the image as the sample's pair

    @property
    def depends_on_sample(self) -> bool:
        """True if `lower` uses the sample's key or boxes. If no step does, equal shapes share a plan."""
        return False

    @property
    def tiling(self) -> Tiling | None:
        """How the step cuts tiles, or None if it cuts none."""
        return None

    @property
    def join(self) -> Any:
        """The step itself if it is an `Untile`, which joins tiles and needs no `lower`. Otherwise None."""
        return None

    # --- Asked when samples are counted, and dealt into splits and shards ---

    drops: ClassVar[bool] = False  # its branches may have `dropped` or `tests`
    makes_buckets: ClassVar[bool] = False  # its branches have a `bucket`

    @property
    def multiplies(self) -> bool:
        """True if one sample may become any number of samples, or none."""
        return False

    @property
    def gives_mixed_shapes(self) -> bool:
        """True if the branches of one sample may differ in shape."""
        return False

    # --- Asked when an image is opened ---

    @property
    def reads_levels(self) -> bool:
        """True if the step may read a file's reduced copies, so that the full size is best read by window."""
        return False

    @property
    def wanted_pixel_size(self) -> str | None:
        """The size to which the step may enlarge or reduce the pixels, as a length."""
        return None

    @property
    def uses_whole_image(self) -> bool:
        """True if the step measures the whole image, so that tiles processed one by one would not match."""
        return False

    # --- Asked on behalf of masks, labels and previews ---

    keeps_values: ClassVar[bool] = True  # its samples have the input's channels and range
    moves_pixels: ClassVar[bool] = True  # coordinates on the image no longer hold after it
    mirrors: ClassVar[bool] = False  # it turns left hands into right hands, which matters for keypoints

    @property
    def may_pad(self) -> bool:
        """True if the samples may have pixels that are not the image's. Every such step has a `fill`."""
        return "fill" in type(self).model_fields


def axes_of(steps: Sequence[Step]) -> int | None:
    """Returns 3 if the steps are for volumes, 2 if they are for flat images, and None if they suit both."""
    return max(filter(None, (step.axes for step in steps)), default=None)


def need_depth(steps: Sequence[Step], channels: int) -> bool:
    """True if the steps can only be meant for a volume, given how many channels that has at first."""
    for step in steps:
        if step.needs_depth(channels):
            return True
        if not step.keeps_values:
            break
    return axes_of(steps) == 3


def count_open_tilings(steps: Sequence[Step]) -> int:
    """Returns how many of the steps cut tiles that no later one joins."""
    count = 0
    for step in steps:
        if step.tiling:
            count += 1
        if step.join and count:  # or else it joins the tiles of an earlier run
            count -= 1
    return count


def first_stored_join(steps: Sequence[Step]) -> int | None:
    """Returns the position of the step that joins the tiles of an earlier run, not tiles cut by `steps`."""
    for position, step in enumerate(steps):
        if step.join and count_open_tilings(steps[:position]) == 0:
            return position
    return None


def filters_pieces(steps: Sequence[Step]) -> bool:
    """True if a filter judges tiles or crops. One that judges whole images is meant to drop inputs."""
    has_pieces = False
    for step in steps:
        has_pieces |= step.multiplies
        if has_pieces and step.drops:
            return True
    return False
