"""`Job`: what all the sources of a run share. Every worker gets a copy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from cropctl import labels
from cropctl.config.keys import Config, OutputConfig
from cropctl.core.caching import cached_attribute
from cropctl.core.seeded import draw_share
from cropctl.core.types import Role
from cropctl.dataset.columns import FlatColumns
from cropctl.dataset.formats.writer import ShardSettings, ShardWriter
from cropctl.dataset.output import OutputFolder
from cropctl.geometry.provenance import Fill
from cropctl.images.header import ReadOptions
from cropctl.images.mask_values import MaskMap
from cropctl.images.names import InputLayout
from cropctl.images.stacks import without_page
from cropctl.labels.formats import written_format
from cropctl.plan.planner import Planner
from cropctl.sources.source import FileRef, Root, Source, StoredTiles
from cropctl.steps.base import count_open_tilings

if TYPE_CHECKING:
    from cropctl.labels.class_map import ClassMap
    from cropctl.sources.attachments import Attachment

THINNED_SPLIT = "train"  # the others stay whole, so that they can be scored
BACKGROUND = "background"  # the name of that class, under `tile_class`


class PredictionShape(NamedTuple):
    """What every prediction of a job must be like."""

    scale: int  # how many times larger it is than its tile
    channels: int
    dtype: str
    palette: bytes | None
    example: str  # a file that has this shape
    reduction: int = 1  # in place of `scale`, if predictions are smaller than their tiles
    layout: InputLayout = "hwc"  # if they are .npy files


class MaskRules(NamedTuple):
    """What holds for all the masks of a job. `masks.with_mask_rules` finds it."""

    fill: Fill | None = None
    jpeg_colours: tuple[tuple[int, ...], ...] = ()  # to which the pixels of a JPEG mask are snapped
    objection: str | None = None  # why no run should use these masks; `inspect` and `preview` still can
    nodata_is_background: bool = False  # so it stays in a mask that is warped, and does not become the fill


class CodecSettings(NamedTuple):
    """All the settings that the choice of a codec depends on."""

    writer_class: type[ShardWriter]
    encode: str
    layout: str
    max_pixels: int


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
    may_read_volumes: bool = False  # from a user's files, whole or slice by slice
    has_captions: bool = False
    has_caption_lists: bool = False
    columns: Mapping[str, str] = field(default_factory=dict)  # the type of each of a table's other columns
    member_extensions: Mapping[str, str] = field(default_factory=dict)  # see `ShardSettings` for these two
    underscored_folders: int = 0

    # --- Names in messages ---

    def show(self, ref: FileRef) -> str:
        """Returns what messages call a file."""
        return self.roots[ref.root].show(ref.name)

    def show_source(self, source: Source) -> str:
        """Returns what messages call a source, such as `page 3 of scans/a.tif`."""
        if isinstance(source.content, StoredTiles):
            return f"the tiles of {source.origin}"
        name = self.roots["images"].show_picture(source.files["image"], source.key)
        page = source.pages.get("image")
        if not page:
            return name
        if page.stack.series is not None:
            name = f"image {page.stack.series} of {name}"
        if page.stack.is_one_page and not page.stands_for_stack:
            name = f"page {without_page(source.key)[1]} of {name}"
        return name

    # --- How the work is divided ---

    @property
    def extra_threads(self) -> int:
        """How many extra threads it takes to keep the cores busy while a remote store answers."""
        folders = [root.folder for root in self.roots.values()]
        folders.append(self.output.folder)
        return max(folder.extra_threads for folder in folders)

    @cached_attribute
    def needs_headers_first(self) -> bool:
        """True if headers must be read before shards are packed: to count samples, or to compare shapes."""
        return self.config.output.writer_class.stacks_arrays or self._multiplies or self.sorts_samples

    @cached_attribute
    def sorts_samples(self) -> bool:
        """True if a sample's shard depends on the sample itself: on its region, or its bucket."""
        return bool(self.config.output.region) or any(step.makes_buckets for step in self.config.steps)

    @cached_attribute
    def counts_tiles(self) -> bool:
        """True if progress is counted in the tiles that are read, since one sample may be all the work."""
        return bool(self.config.stored_join) and not self._multiplies

    @cached_attribute
    def batch_size(self) -> int:
        """How many samples are best made together for the user's functions, or 0 if there is no function."""
        return max((call.batch for call in self.config.calls), default=0)

    # --- What the steps do ---

    @cached_attribute
    def planner(self) -> Planner:
        """The one planner of all phases, so that an image is not planned again once it has been counted."""
        return Planner(self.config.steps, self.config.seed)

    @cached_attribute
    def makes_pairs(self) -> bool:
        """True if a step makes each sample's pair from its image."""
        return any(step.makes_pair for step in self.config.steps)

    @cached_attribute
    def has_pixel_tests(self) -> bool:
        """True if a step may drop a sample for its pixels."""
        return any(step.drops for step in self.config.steps)

    @property
    def _multiplies(self) -> bool:
        """True if one source may give any number of samples."""
        return any(step.multiplies for step in self.config.steps)

    # --- Masks and labels ---

    @property
    def paints(self) -> bool:
        """True if the masks are painted from the labels."""
        return bool(self.config.input.masks and self.config.input.masks.paint)

    @property
    def traces(self) -> bool:
        """True if the labels are traced from the masks."""
        return bool(self.config.input.labels and self.config.input.labels.trace)

    @property
    def mask_background(self) -> Sequence[int | str]:
        """The values of a mask that count as empty."""
        masks = self.config.input.masks
        return masks.background if masks else (0,)

    @cached_attribute
    def carries_objects(self) -> bool:
        """True if samples have labelled objects in them, and not only a class that those give."""
        return bool(self.catalog) and self.config.writes_objects

    @cached_attribute
    def background_class(self) -> int | None:
        """Under `tile_class`, the id of the samples that no class covers enough of. They count as empty."""
        if self.config.tile_class is None:
            return None
        return [name.lower() for name in self.classes or ()].index(BACKGROUND)

    def may_thin(self, split: str | None, key: str) -> bool:
        """True if `keep_empty` drops the sample with this key, should the sample be empty."""
        kept_share = self.config.output.keep_empty
        if kept_share >= 1 or split not in (None, THINNED_SPLIT):
            return False
        return draw_share("keep_empty", self.config.seed, key) >= kept_share

    # --- Reading ---

    @cached_attribute
    def read_options(self) -> Mapping[Role, ReadOptions]:
        """How the files of each role are read."""
        config = self.config.input
        layout = ReadOptions(all_pages=config.pages in ("channels", "samples"), layout=config.layout)
        # Tiles are joined with the pixels that they were written with.
        joins_tiles = bool(self.config.stored_join)
        colors = layout._replace(
            to_srgb=config.color == "srgb",
            apply_inks=config.color == "srgb" or (config.color is None and not joins_tiles),
            judge_alpha=not joins_tiles,
            ignore_alpha=config.ignores("alpha"),
            straight_alpha=not self.keeps_premultiplied,
        )
        return {"image": colors, "mask": layout._replace(as_mask=True), "pair": colors}

    @cached_attribute
    def reads_levels(self) -> bool:
        """True if a step may read a file's reduced copies in place of its image."""
        return any(step.reads_levels for step in self.config.steps)

    @cached_attribute
    def needs_pixel_size(self) -> bool:
        """True if a step or the labels' `buffer` has a length, which is to be turned into pixels."""
        return self.reads_levels or isinstance(self.config.buffer, str)

    @cached_attribute
    def keeps_premultiplied(self) -> bool:
        """True if a TIFF's premultiplied colours can stay as they are."""
        keeps_values = all(step.keeps_values for step in self.config.steps)
        return self.writes_tiff and keeps_values and self.config.input.color != "srgb"

    # --- Writing ---

    @cached_attribute
    def writes_tiff(self) -> bool:
        """True if the samples of a TIFF are TIFFs, and no user's function gets their pixels on the way."""
        output = self.config.output
        if self.config.calls or output.writer_class.stacks_arrays:
            return False
        if output.encode == "auto":
            return output.writer_class.has_loose_files
        return output.encode in ("tiff", "keep")

    @cached_attribute
    def cuts_patches(self) -> bool:
        """True if a volume's samples are parts of it, and not the volume again."""
        return self._multiplies and not keeps_stacks_whole(self.config)

    @cached_attribute
    def writes_yolo(self) -> bool:
        """True if the output is a dataset for Ultralytics."""
        return self.catalog is not None and is_yolo_output(self.config, self.catalog)

    @cached_attribute
    def codec_settings(self) -> CodecSettings:
        output = self.config.output
        return CodecSettings(output.writer_class, output.encode, output.layout, self.config.input.max_pixels)

    @cached_attribute
    def shard_settings(self) -> ShardSettings:
        """What the writer of every shard is told."""
        output = self.config.output
        object_classes = None
        label_writer = None
        if self.catalog and self.carries_objects:
            object_classes = self.catalog.names
            if output.writer_class.has_loose_files:
                label_writer = labels.writer_for(output_label_format(self.config, self.catalog), self.catalog)
        image_folder = "predictions" if self.predictions else "images"
        prediction_scale = self.predictions.scale if self.predictions else None
        return ShardSettings(
            image_folder,
            self.classes,
            label_writer,
            self.extras,
            self.roles,
            object_classes,
            output.flat,
            FlatColumns(self.has_captions, self.columns, self.has_caption_lists),
            self.member_extensions,
            self.underscored_folders,
            prediction_scale,
        )


# --- Asked of the pipeline before there is a job ---


def output_label_format(config: Config, catalog: "labels.Catalog") -> str:
    """Returns the format in which label files are written."""
    return config.output.labels or written_format(catalog.format)


def is_yolo_output(config: Config, catalog: "labels.Catalog") -> bool:
    """True if the objects of this catalog are written as YOLO files."""
    writes_label_files = config.output.writer_class.has_loose_files and config.writes_objects
    return writes_label_files and output_label_format(config, catalog) == "yolo"


def restacks(config: Config) -> bool:
    """True if `untile` makes stacks again of an earlier run's tiles. It must be the last step for that."""
    join = config.stored_join
    if join is None or join is not config.steps[-1]:
        return False
    if config.traces_map and (config.output.labels or join.labels_to) != "geojson":
        return False  # no other format can say on which page an object lies
    return _can_hold_stacks(config.output)


def keeps_stacks_whole(config: Config) -> bool:
    """True if the pipeline joins all the tiles that it cuts, and writes a stack's pages as one file."""
    steps = config.steps
    joins_all_tiles = any(step.join for step in steps) and count_open_tilings(steps) == 0
    multiplies_only_by_tiles = all(step.tiling for step in steps if step.multiplies)
    if config.stored_join or not (joins_all_tiles and multiplies_only_by_tiles):
        return False
    return _can_hold_stacks(config.output) and not (config.input.labels or config.input.area)


def _can_hold_stacks(output: OutputConfig) -> bool:
    """True if the output is free to hold TIFF files."""
    return output.writer_class.has_loose_files and output.encode in ("auto", "keep", "tiff")
