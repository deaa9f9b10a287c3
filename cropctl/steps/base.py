"""What a step is: parameters that lower to operations, and answers to all that others need to know of it."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from cropctl.core.models import Model
from cropctl.core.types import Level, PixelSize, Shape, Size
from cropctl.geometry.provenance import Fill
from cropctl.steps.operations import Operation, PixelTest

if TYPE_CHECKING:
    from cropctl.steps.calls import Call
    from cropctl.steps.untiles import Untile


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
    source_channels: int = 0  # of the image before any step
    levels: Sequence[Level] = ()  # of its file, while its pixels are still the file's
    has_made_pair: bool = False  # an earlier step has reduced the image, and kept the original as its pair


class Branch(NamedTuple):
    """One sample that a step makes: the operations that give it, and what its key gains."""

    operations: tuple[Operation, ...]
    suffix: str = ""
    class_id: int | None = None
    bucket: str = ""  # only samples of one bucket share a shard
    dropped: str = ""  # why, if its shape alone drops it
    tests: tuple[PixelTest, ...] = ()  # that its pixels must pass


class Tiling(NamedTuple):
    """Says that a step's branches are tiles, which `untile` can put back together."""

    fill: Fill | None


class Step(Model):
    """A step overrides `lower`, and those of the answers below that differ for it."""

    keeps_values: ClassVar[bool] = True  # whether its samples have the input's channels and range

    def lower(self, sample: StepInput) -> list[Branch]:
        """Returns the samples that this one becomes. It reads no pixel."""
        raise NotImplementedError(f"the step `{self.tag}` has no `lower`")

    @property
    def multiplies(self) -> bool:
        """Whether one sample may become any number of them, or none."""
        return False

    @property
    def drops(self) -> bool:
        """Whether its branches may have `dropped` or `tests`."""
        return False

    @property
    def makes_buckets(self) -> bool:
        """Whether its branches have a `bucket`."""
        return False

    @property
    def reads_levels(self) -> bool:
        """Whether it may read a file's reduced copies, so that the full size is best read by window."""
        return False

    @property
    def wanted_pixel_size(self) -> str | None:
        """The size to which it may enlarge or reduce the pixels, as a length."""
        return None

    @property
    def uses_whole_image(self) -> bool:
        """Whether it looks at the whole image, so that tiles which get it one by one would not match."""
        return False

    @property
    def may_pad(self) -> bool:
        """Whether its samples may have pixels that are not the image's. Any such step has a `fill`."""
        return "fill" in type(self).model_fields

    @property
    def mirrors(self) -> bool:
        return False

    @property
    def moves_pixels(self) -> bool:
        """Whether coordinates on the image would no longer hold after it."""
        return True

    @property
    def tile_size(self) -> Size | None:
        """The size of the patches that it cuts, if it does."""
        return None

    @property
    def makes_pair(self) -> bool:
        return False

    @property
    def depends_on_sample(self) -> bool:
        """Whether it uses the sample's key or boxes. If not, images of one shape share a plan."""
        return False

    @property
    def gives_mixed_shapes(self) -> bool:
        """Whether the branches of one sample may differ in shape."""
        return False

    @property
    def box_source(self) -> str | None:
        """Where `StepInput.boxes` must come from: `labels`, or the path of a CSV file."""
        return None

    @property
    def tiling(self) -> Tiling | None:
        return None

    @property
    def join(self) -> "Untile | None":
        """How the step puts tiles back together, if it does. It then needs no `lower`."""
        return None

    @property
    def user_function(self) -> "Call | None":
        """The user's code that the step runs, if it does."""
        return None

    def problem_after(self, earlier: Sequence["Step"]) -> str | None:
        """Why the step cannot stand after the `earlier` ones in a job, if it cannot."""
        return None

    def cannot_carry(self, *, pairs: bool, labels: bool) -> str | None:
        """Why the sample's pairs or labels could not follow this step, if they could not."""
        return None


def only(*operations: Operation) -> list[Branch]:
    """The result of a step that makes one sample of one."""
    return [Branch(operations)]


def first_stored_join(steps: Sequence[Step]) -> int | None:
    """The position of the step that joins the tiles of an earlier run, rather than tiles cut by `steps`."""
    open_cuts = 0
    for position, step in enumerate(steps):
        open_cuts += bool(step.tiling) - bool(step.join)
        if open_cuts < 0:
            return position
    return None
