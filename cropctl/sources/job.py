"""What all the sources of a run share. Every worker gets a copy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from cropctl import labels
from cropctl.config.keys import Config
from cropctl.core.caching import cached_attribute
from cropctl.core.seeded import draw_share
from cropctl.core.types import Role
from cropctl.dataset.columns import FlatColumns
from cropctl.dataset.formats.writer import ShardSettings, ShardWriter
from cropctl.dataset.output import OutputFolder
from cropctl.geometry.provenance import Fill
from cropctl.images.header import ReadOptions
from cropctl.images.mask_values import MaskMap
from cropctl.images.stacks import without_page
from cropctl.labels.formats import written_format
from cropctl.plan.planner import Planner
from cropctl.sources.source import FileRef, Root, Source, StoredTiles

if TYPE_CHECKING:
    from cropctl.labels.class_map import ClassMap
    from cropctl.sources.attachments import Attachment

THINNED_SPLIT = "train"  # the others stay whole, so that they can be scored


class PredictionShape(NamedTuple):
    """What every prediction of a job must be like."""

    scale: int  # against its tile
    channels: int
    dtype: str
    palette: bytes | None
    example: str  # a file that is like this
    reduction: int = 1  # in place of `scale`, if they are smaller than their tiles
    channels_first: bool = False


class MaskRules(NamedTuple):
    """What holds for all the masks of a job. `with_mask_rules` finds it."""

    fill: Fill | None = None
    jpeg_colours: tuple[tuple[int, ...], ...] = ()  # to which the pixels of a JPEG mask are snapped
    objection: str | None = None  # why no run should use these masks; `inspect` and `preview` still can


class CodecSettings(NamedTuple):
    """All of a pipeline that the choice of a codec depends on."""

    writer: type[ShardWriter]
    encode: str
    layout: str
    max_pixels: int


def restacks(config: Config) -> bool:
    """Whether `untile` gives stacks back. It must be the last step, and be free to write TIFF files."""
    output, is_last = config.output, config.stored_join and config.steps[-1] is config.stored_join
    return bool(is_last) and output.writer.has_loose_files and output.encode in ("auto", "keep", "tiff")


@dataclass(frozen=True)
class Job:
    """The pipeline, with what the inputs as a whole turned out to hold."""

    config: Config
    roots: Mapping[str, Root]
    output: OutputFolder
    roles: Sequence[Role]  # the pictures that every sample has
    classes: Sequence[str] | None  # of whole samples
    catalog: "labels.Catalog | None"  # of labelled objects
    extras: Sequence[str]  # every extension in the sources' `extras`
    predictions: PredictionShape | None
    stamp: str  # changes with anything that every shard depends on
    channels: int | None  # that the labels say the images have
    attachments: "Sequence[type[Attachment]]" = ()
    class_map: "ClassMap | None" = None  # from the classes that are read to those of the catalog
    mask_map: MaskMap | None = None
    mask_rules: MaskRules = field(default_factory=MaskRules)
    overrides_pixel_size: bool = False  # `input.pixel_size` holds even for images that record one
    has_captions: bool = False
    columns: Mapping[str, str] = field(default_factory=dict)  # the type of each of a table's other columns
    member_extensions: Mapping[str, str] = field(default_factory=dict)  # see `ShardSettings` for these two
    underscored_folders: int = 0

    def show(self, ref: FileRef) -> str:
        return self.roots[ref.root].show(ref.name)

    def show_source(self, source: Source) -> str:
        if isinstance(source.content, StoredTiles):
            return f"the tiles of {source.origin}"
        name = self.roots["images"].show_picture(source.files["image"], source.key)
        if page := source.pages.get("image"):
            if page.stack.series is not None:
                name = f"image {page.stack.series} of {name}"
            if page.stack.is_one_page and not page.stands_for_stack:
                name = f"page {without_page(source.key)[1]} of {name}"
        return name

    @property
    def waits(self) -> int:
        """How many extra threads it takes to keep the cores busy while a remote store answers."""
        return max(folder.waits for folder in (self.output.folder, *(r.folder for r in self.roots.values())))

    @property
    def paints(self) -> bool:
        """Whether the masks are painted from the labels."""
        return bool(self.config.input.masks and self.config.input.masks.paint)

    @property
    def traces(self) -> bool:
        """Whether the labels are traced from the masks."""
        return bool(self.config.input.labels and self.config.input.labels.trace)

    @property
    def mask_background(self) -> Sequence[int | str]:
        """The values of a mask that count as empty."""
        return self.config.input.masks.background if self.config.input.masks else (0,)

    def may_thin(self, split: str | None, key: str) -> bool:
        """Whether `keep_empty` drops this sample, should it be empty."""
        share = self.config.output.keep_empty
        return (
            share < 1
            and split in (None, THINNED_SPLIT)
            and draw_share("keep_empty", self.config.seed, key) >= share
        )

    @cached_attribute
    def needs_headers_first(self) -> bool:
        """Whether headers must be read before shards are packed: to count samples, or to compare shapes."""
        multiplies = any(step.multiplies for step in self.config.steps)
        return self.config.output.writer.stacks_arrays or multiplies or self.sorts_samples

    @cached_attribute
    def counts_tiles(self) -> bool:
        """Whether progress is counted in the tiles that are read, since one sample may be all the work."""
        return bool(self.config.stored_join) and not any(step.multiplies for step in self.config.steps)

    @cached_attribute
    def sorts_samples(self) -> bool:
        """Whether a sample's shard depends on the sample itself: on its region, or its bucket."""
        return bool(self.config.output.region) or any(step.makes_buckets for step in self.config.steps)

    @cached_attribute
    def planner(self) -> Planner:
        """One for all phases, so that an image is not planned again once its samples are counted."""
        return Planner(self.config.steps, self.config.seed)

    @cached_attribute
    def batch_size(self) -> int:
        """How many samples are best made together for the user's functions, or 0 if there is none."""
        return max((call.batch for call in self.config.calls), default=0)

    @cached_attribute
    def reads_levels(self) -> bool:
        return any(step.reads_levels for step in self.config.steps)

    @cached_attribute
    def writes_tiff(self) -> bool:
        """Whether the samples of a TIFF are TIFFs, and no user's function gets their pixels on the way."""
        output = self.config.output
        if self.config.calls or output.writer.stacks_arrays:
            return False
        return output.encode in ("tiff", "keep") or (
            output.encode == "auto" and output.writer.has_loose_files
        )

    @cached_attribute
    def keeps_premultiplied(self) -> bool:
        """Whether a TIFF's premultiplied colours can stay as they are."""
        changes_values = not all(step.keeps_values for step in self.config.steps)
        return self.writes_tiff and not changes_values and self.config.input.color != "srgb"

    @cached_attribute
    def read_options(self) -> Mapping[Role, ReadOptions]:
        """How the files of each role are read."""
        config = self.config.input
        layout = ReadOptions(
            all_pages=config.pages in ("channels", "samples"),
            channels_first=None if config.layout is None else config.layout == "chw",
        )
        joins_tiles = bool(
            self.config.stored_join
        )  # they are joined with the pixels that they were written with
        colors = layout._replace(
            to_srgb=config.color == "srgb",
            apply_inks=config.color == "srgb" or (config.color is None and not joins_tiles),
            judge_alpha=not joins_tiles,
            ignore_alpha=config.ignores("alpha"),
            straight_alpha=not self.keeps_premultiplied,
        )
        return {"image": colors, "mask": layout._replace(as_mask=True), "pair": colors}

    @cached_attribute
    def codec_settings(self) -> CodecSettings:
        output = self.config.output
        return CodecSettings(output.writer, output.encode, output.layout, self.config.input.max_pixels)

    @cached_attribute
    def writes_yolo(self) -> bool:
        """True if the output is a dataset for Ultralytics."""
        if not (self.catalog and self.shard_settings.label_writer):
            return False
        return (self.config.output.labels or written_format(self.catalog.format)) == "yolo"

    @cached_attribute
    def has_pixel_tests(self) -> bool:
        """True if a step may drop a sample for its pixels."""
        return any(step.drops for step in self.config.steps)

    @cached_attribute
    def makes_pairs(self) -> bool:
        return any(step.makes_pair for step in self.config.steps)

    @cached_attribute
    def carries_objects(self) -> bool:
        """Whether samples have labelled objects in them. Chips do not: each is one object."""
        return bool(self.catalog) and not self.config.makes_chips

    @cached_attribute
    def shard_settings(self) -> ShardSettings:
        output, label_writer, object_classes = self.config.output, None, None
        if self.catalog and self.carries_objects:
            object_classes = self.catalog.names
            if output.writer.has_loose_files:
                label_writer = labels.writer_for(output.labels or self.catalog.format, self.catalog)
        image_folder = "predictions" if self.predictions else "images"
        return ShardSettings(
            image_folder,
            self.classes,
            label_writer,
            self.extras,
            self.roles,
            object_classes,
            output.flat,
            FlatColumns(self.has_captions, self.columns),
            self.member_extensions,
            self.underscored_folders,
            self.predictions.scale if self.predictions else None,
        )
