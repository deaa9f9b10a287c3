"""The keys of a pipeline. The docstrings of the sections and of their fields become the reference."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from cropctl.config.key_types import (
    NAME_PATTERN_RULE,
    Background,
    Bands,
    Captions,
    Classes,
    ClassRenames,
    Column,
    Ignored,
    KeptClasses,
    MaskMapOrPath,
    NamePattern,
    Quality,
    Shares,
    Split,
    SplitBy,
    SplitGroups,
    TablePaths,
    is_plain_pattern,
)
from cropctl.core import extras, values
from cropctl.core.models import (
    NUMBER,
    BadKey,
    FillValue,
    Length,
    Model,
    PathText,
    Place,
    Positive,
    Share,
    Whole,
    any_of,
    choice_of,
    parsed_by,
    text_like,
)
from cropctl.dataset.formats import FORMATS, writer_for
from cropctl.dataset.formats.writer import ShardWriter
from cropctl.errors import ParameterError
from cropctl.images.names import ImageCodec, InputLayout
from cropctl.labels.catalog import Task
from cropctl.labels.formats import LABEL_FORMATS, WRITTEN_FORMATS
from cropctl.steps import STEPS, Steps
from cropctl.steps.base import axes_of, first_stored_join, need_depth
from cropctl.steps.calls import Call
from cropctl.steps.untiles import Untile
from cropctl.storage.locations import portable

MaskValues = Literal["classes", "instances"]
KeepOrDrop = Literal["keep", "drop"]
Unlabelled = Literal["drop", "background"]
Exif = Literal["apply", "ignore"]
Decode = Literal["exact", "fast"]
Colors = Literal["stored", "srgb"]
Pages = Literal["first", "channels", "samples", "volume"]
Encode = Literal["auto", "keep", ImageCodec]
ArrayLayout = Literal["hwc", "chw"]
OnError = Literal["fail", "skip"]
OnWarning = Literal["report", "fail"]

# What `input.ignore` can turn off. Any other word there names files, a column or a tar's member.
Ignorable = Literal[
    "splits", "classes", "captions", "table", "masks", "pairs", "labels", "georeference", "alpha", "shapes",
    "bands",
]  # fmt: skip


def _parse_radius(value: Any) -> float | str:
    """Returns pixels as a number, and a length as text."""
    with suppress(ParameterError):
        return values.length_text(value)
    with suppress(ParameterError):
        pixels = values.finite(str(value).removesuffix("px"))
        if pixels > 0 and str(value).lower() != "true":
            return pixels
    raise ParameterError(f"`{value}` is not a radius above 0", "write a length such as 3m or 5um, or pixels")


Radius = Annotated[float | str, parsed_by(_parse_radius, any_of(NUMBER, text_like(values.LENGTH_PATTERN)))]


class PairsConfig(Model):
    """A second image for each one, at a whole-number scale."""

    short_for = "path"
    path_keys = ("path",)
    example = '{path: hr/, name: "{stem}_x4"}'

    path: PathText
    """A folder or a glob. Files are matched by relative path, or by what the wildcards matched."""
    name: NamePattern = "{stem}"
    """A file's name, where `{stem}` is the image's stem. It may end in an extension."""


class MasksConfig(PairsConfig):
    """A mask for each image."""

    example = '{path: masks/, name: "{stem}_mask", fill: 255}'

    path: PathText = ""
    """A folder or a glob. Files are matched by relative path, or by what the wildcards matched. Or a CSV
    file of run lengths."""
    paint: Annotated[MaskValues, choice_of(MaskValues)] | None = None
    """Instead of `path`: paints masks from the labels, with the ids of their `classes` or `instances`."""
    map: MaskMapOrPath | None = None
    """Class ids for the masks' values or colours, as `{7: 0, other: 255}`; or a CSV or YAML file of them."""
    background: Background = (0,)
    """The values, after `map`, that count as empty and are not traced."""
    fill: FillValue | None = None
    """The mask's value in padding, and outside `area`. It is not mapped. By default 255 for class ids, else
    the background."""
    coarse: bool = False
    """Whether a mask may be smaller than its image by a whole factor. It is then enlarged by nearest."""

    def check(self) -> None:
        if self.path and self.paint:
            raise ParameterError("has both `path` and `paint`", "keep one")
        if self.name != "{stem}" and self.paint:
            raise BadKey("name", "`name` is for mask files", "give their `path`, or leave it out")
        if self.map or self.paint:
            self._check_values_are_ids()

    def _check_values_are_ids(self) -> None:
        key = "map" if self.map else "paint"
        cause = f"after `{key}` a mask holds ids"
        if any(isinstance(value, str) for value in self.background):
            raise BadKey("background", cause, "give `background` as ids too")
        if self.fill:
            is_one_id = len(self.fill) == 1 and self.fill[0] % 1 == 0 and abs(self.fill[0]) < 2**31
            if not is_one_id:
                raise BadKey("fill", cause, "give `fill` as one id, such as 255")

    def paths(self) -> dict[str, str]:
        paths = super().paths()
        if isinstance(self.map, str):
            paths["map"] = self.map
        return paths


class LabelsConfig(Model):
    """Objects, which follow the pixels."""

    short_for = "path"
    path_keys = ("path",)
    example = "{path: instances.json, min_visible: 0.5}"

    path: PathText | None = None
    """A COCO, CVAT or vector file, a CSV file of boxes or run lengths, a YOLO `data.yaml`, or a folder."""
    trace: Annotated[MaskValues, choice_of(MaskValues)] | None = None
    """Instead of `path`: traces polygons from the masks, whose values are `classes` or `instances`."""
    format: Annotated[str, choice_of(LABEL_FORMATS)] | None = None
    """By default it is recognised from the content."""
    class_field: str | None = None
    """The property that names a vector feature's class. By default `class`, or QuPath's classification."""
    min_visible: Share | None = None
    """The share of an object that a sample must show to keep it. By default 0.3, or else its largest piece.
    Below 1, an object that is larger than a sample keeps every piece."""
    map: ClassRenames | None = None
    """New names for classes, such as `{car: vehicle, truck: vehicle}`. Those that get one name are merged."""
    keep: KeptClasses | None = None
    """The classes to keep, by their names after `map`, in id order. By default all."""
    crowds: Annotated[KeepOrDrop, choice_of(KeepOrDrop)] | None = None
    """Whether crowds and ignored objects are kept as ordinary ones, or dropped to become background. By
    default they are marked where the output can do that, and otherwise left out."""
    unlabelled: Annotated[Unlabelled, choice_of(Unlabelled)] | None = None
    """What to do with images that have no labels: `drop` them, or keep them as `background`. By default they
    are dropped, except in YOLO and in a held-out split that has no labels at all."""
    buffer: Radius | None = None
    """Lines and points become polygons of this radius: a length such as `3m`, or a number of pixels."""
    tile_class: Share | None = None
    """A sample's class is the one that covers this share of it, or else `background`."""

    @property
    def are_inherited(self) -> bool:
        """True if these keys apply to the objects that an earlier run stored with its samples."""
        return not (self.path or self.trace)

    @property
    def changes_classes(self) -> bool:
        """True if any object may get another class, or be dropped."""
        return bool(self.map or self.keep) or self.crowds == "drop"

    @property
    def named_classes(self) -> set[str]:
        """The classes that `map` and `keep` speak of."""
        return {*(self.map or ()), *(self.keep or ())}

    def keeps(self, name: str) -> bool:
        """True unless `keep` leaves out the class that the label files call so."""
        return not self.keep or (self.map or {}).get(name, name) in self.keep

    def check(self) -> None:
        if self.path and self.trace:
            raise ParameterError("has both `path` and `trace`", "keep one")
        for key in ("format", "class_field", "unlabelled", "buffer"):
            if getattr(self, key) and self.trace:
                raise BadKey(key, f"`{key}` is for label files", "give their `path`, or leave it out")


class TableConfig(Model):
    """A table with a row for each image. Its other columns travel with each sample."""

    short_for = "path"
    path_keys = ("path",)
    example = "{path: train.csv, image: id, class: breed}"

    path: TablePaths = ""
    """A CSV, JSON, JSON Lines or Parquet file; a glob; or a list of those. A `KEY.json` beside an image is
    its row. Leave it out to name the columns of a recognised table, or of images that are in Parquet."""
    image: Column | None = None
    """The column of the images' paths, with or without their extension. By default `file_name`."""
    class_: Column | None = Field(default=None, alias="class")
    """The column of the classes. By default `label`, if there is one."""
    caption: Column | None = None
    """The column of the captions. By default `text` or `caption`, if there is one."""
    split: Column | None = None
    """The column of the splits. By default `split`, if there is one."""

    @property
    def files(self) -> tuple[str, ...]:
        """Each path or glob."""
        if isinstance(self.path, tuple):
            return self.path
        return (self.path,) if self.path else ()


class InputConfig(Model):
    """What to read."""

    short_for = "images"
    path_keys = ("images", "area")
    example = "{images: photos/}"

    images: PathText
    """A folder or an archive, whose [layout](downloads.md) gives the keys that are left out; a glob; one
    file; WebDataset tars; Parquet; or a cropctl output."""
    name: NamePattern = "{stem}"
    """Only files so named are images, as with `{stem}_sat`. Masks, pairs and labels share the `{stem}`. With
    `{stem}_{band}`, the files that share a stem are the channels of one image."""
    bands: Bands | None = None
    """The values of `{band}` to read, in the order of the channels. By default all, in natural order."""
    masks: MasksConfig | None = None
    """A folder, or the keys below."""
    pairs: PairsConfig | None = None
    """A folder, or the keys below."""
    labels: LabelsConfig | None = None
    """A path, or the keys below."""
    area: PathText | None = None
    """A vector file of the part that the ground truth covers, or a folder with one for each image. Samples
    wholly outside are dropped, and outside it a mask has the ignore value."""
    table: TableConfig | None = None
    """A path, or the keys below. Only the images that it lists are read, and any in `test/`."""
    captions: Captions = False
    """With `true`, an image's caption is `KEY.txt` beside it. Or another extension, such as `.caption`."""
    classes: Classes | None = None
    """`folders`, for the first folder; `{pattern: REGEX}`, for a part of the path; or the names in id order,
    as a list or as a text file with one on each line."""
    ignore: Ignored = ()
    """What not to read: `splits`, `classes`, `captions`, `table`, `masks`, `pairs`, `labels`, `georeference`,
    `alpha`, `shapes`, `bands`; files, as `.zip`, `extra/` or `*_depth.png`; a column; or a tar's member."""
    duplicates: Annotated[KeepOrDrop, choice_of(KeepOrDrop)] | None = None
    """`drop` keeps one of the images that are copies, even resized or recompressed. `keep` keeps them all,
    even in two declared splits. By default, only the training side of such a leak is left out."""
    color: Annotated[Colors, choice_of(Colors)] | None = None
    """`srgb` applies the images' ICC profiles. By default only CMYK's are applied, and with `stored` none."""
    pages: Annotated[Pages, choice_of(Pages)] | None = None
    """A file's pages are `samples`, `channels`, the slices of one `volume`, or only the `first` is read. By
    default its axes and the steps' sizes decide."""
    layout: Annotated[InputLayout, choice_of(InputLayout)] | None = None
    """The order of the axes in `.npy` files. By default a short last or first axis is the channels. With `d`
    for a depth, the files are volumes."""
    pixel_size: Length | None = None
    """The size of the pixels of images that record none. If all record one, it replaces theirs."""
    exif: Annotated[Exif, choice_of(Exif)] | None = None
    """Whether to turn images upright by their orientation. By default `apply`, unless a mask casts doubt."""
    decode: Annotated[Decode, choice_of(Decode)] = "exact"
    """With `fast`, JPEGs may shrink on load before a resize."""
    max_pixels: Positive = 2**30
    """The largest image that may be decoded or encoded whole."""

    def check(self) -> None:
        self._check_names()
        table = self.table or TableConfig()
        has_classes_from_paths = bool(self.classes) and not self.class_names
        if table.caption and self.captions:
            raise BadKey("captions", "the captions come from `table.caption` already", "keep one")
        if table.class_ and has_classes_from_paths:
            raise BadKey("classes", "the classes come from `table.class` already", "keep one")
        if self.ignores("classes") and (table.class_ or has_classes_from_paths):
            raise BadKey("ignore", "the images' classes are both asked for and ignored", "keep one")

    def _check_names(self) -> None:
        has_bands = "{band}" in self.name
        if self.bands and not has_bands:
            raise BadKey("bands", "`bands` chooses among files", 'add `name: "{stem}_{band}"` (--name)')
        if has_bands and self.pages == "samples":
            raise BadKey(
                "pages", "the pages of stacks are not joined from bands", "use `channels` or `first`"
            )
        if not (has_bands or is_plain_pattern(self.name)):
            raise BadKey("name", f"input.name: {NAME_PATTERN_RULE}")
        for key, companions in ("masks", self.masks), ("pairs", self.pairs):
            if not companions:
                continue
            if "{band}" in companions.name:
                raise BadKey(
                    (key, "name"),
                    f"input.{key}.name has `{{band}}`",
                    "leave it out: a pair is joined from the files that are named as its image's bands",
                )
            if not (has_bands or is_plain_pattern(companions.name)):
                raise BadKey((key, "name"), f"input.{key}.name: {NAME_PATTERN_RULE}")

    def ignores(self, what: Ignorable) -> bool:
        return what in self.ignore

    @property
    def caption_extension(self) -> str | None:
        """The extension of the caption files, if they are to be read."""
        if isinstance(self.captions, str):
            return self.captions
        return ".txt" if self.captions else None

    @property
    def class_names(self) -> tuple[str, ...] | None:
        """The names in `classes`, if it lists them."""
        return self.classes if isinstance(self.classes, tuple) else None


class OutputConfig(Model):
    """What to write."""

    short_for = "path"
    path_keys = ("path",)
    example = "{path: out/}"

    path: PathText
    """The folder."""
    format: Annotated[str, choice_of(FORMATS)] = "files"
    """How samples are stored."""
    encode: Annotated[Encode, choice_of(Encode)] = "auto"
    """The images' codec. `auto` never loses data, and `keep` keeps each file's own. Masks stay exact."""
    quality: Quality = 95
    """For JPEG and WebP. WebP at 100 is lossless."""
    shard_size: Positive = 1000
    """The most samples in a shard."""
    layout: Annotated[ArrayLayout, choice_of(ArrayLayout)] = "hwc"
    """The order of axes, for `format: npy`, `encode: npy` and the patches of volumes."""
    labels: Annotated[str, choice_of(WRITTEN_FORMATS)] | None = None
    """The labels' format, for `format: files`. By default the input's, or else COCO or GeoJSON."""
    task: Annotated[Task, choice_of(Task)] | None = None
    """The kind of YOLO rows to write. By default the finest kind that all objects have, strays apart."""
    flat: bool = False
    """Whether to write no subfolders: a key's `/` becomes `__`. For `format: files`."""
    keep_empty: Share = 1.0
    """The share of empty samples to keep. With a split, only `train` is thinned."""
    split: Split | None = None
    """Shares, such as `{train: 0.8, val: 0.2}`, or the first `folders`. By default the dataset's own splits
    are kept, and `given` insists on them."""
    split_by: SplitBy | None = None
    """What must stay in one split. Also `{pattern: REGEX}`, `{column: NAME}` or `{region: PIXELS}`. By
    default, copies, overlapping scenes and the parts of one whole do; `source` draws each image alone."""
    stratify: bool = False
    """Whether each class gets its shares as nearly as can be. Adding files may then move old ones."""
    shuffle: bool = False
    """Whether to mix samples across shards."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_other_kinds_of_format(cls, section: Any) -> Any:
        """Explains a `format` that belongs under another key, or has another name here."""
        if not isinstance(section, dict):
            return section
        word = str(section.get("format")).lower()
        if word in ("keep", "png", "jpeg", "jpg", "webp", "tiff", "tif"):
            raise BadKey("format", f"`{word}` is a codec", "give it as `encode` (--encode)")
        if word in WRITTEN_FORMATS:
            raise BadKey("format", f"`{word}` is a label format", "give it as `labels` (--labels-to)")
        if word in ("tar", "wds"):
            raise BadKey("format", f"`{word}` is called `webdataset` here")
        return section

    def check(self) -> None:
        if self.writer_class.stacks_arrays and self.encode not in ("auto", "npy"):
            cause = f"`format: {self.format}` holds raw arrays, not {self.encode}"
            raise BadKey("encode", cause, "leave `encode` out")
        if self.labels and not self.writer_class.has_loose_files:
            raise BadKey(
                "labels", "`labels` is for `format: files`", "in shards, objects go with each sample"
            )
        if self.flat and not self.writer_class.has_loose_files:
            raise BadKey("flat", "`flat` is for `format: files`", "in shards, a key makes no folder")
        if not self.shares and (self.stratify or self.split_by not in (None, "source")):
            key = "stratify" if self.stratify else "split_by"
            raise BadKey(key, f"`{key}` says how shares are drawn", "add `split: {train: 0.8, val: 0.2}`")
        if self.stratify and self.region:
            raise BadKey("stratify", "classes are of whole images, which `region` takes apart", "keep one")

    @property
    def writer_class(self) -> type[ShardWriter]:
        """The format's writer, which says what the format can hold."""
        return writer_for(self.format)

    @property
    def shares(self) -> Shares:
        """Each split's name and share. It is empty unless the splits are drawn by share."""
        return self.split if isinstance(self.split, tuple) else ()

    @property
    def region(self) -> int | None:
        """The side of a square, if squares of an image are dealt to the splits instead of whole images."""
        return self.split_by.region if isinstance(self.split_by, SplitGroups) else None

    def check_installed(self) -> None:
        """Raises an error if the format needs an extra that is not installed."""
        if self.writer_class.needs_extra:
            extras.require(self.writer_class.needs_extra, f"`format: {self.format}`")


def _refuse_misplaced_key(place: Place) -> None:
    """Raises an error if the key at `place`, such as `("input", "format")`, belongs in another section."""
    keys_by_section = {
        "input": InputConfig.model_fields.keys(),
        "output": OutputConfig.model_fields.keys(),
        "steps": STEPS.keys(),
    }
    key = place[-1]
    if len(place) > 1:
        if key in keys_by_section[str(place[0])]:
            return
        if key in ("path", "images"):  # either is a guess at the other's name, and is not misplaced
            return
    for section, keys in keys_by_section.items():
        if key in keys:
            raise BadKey(place, f"`{key}` belongs under `{section}`", "move it there")


class Config(Model):
    """A cropctl pipeline."""

    example = "`input:`, `steps:` and `output:`"

    input: InputConfig
    """A path, or the keys below."""
    steps: Steps = ()
    """Applied in order. With none, the images are only repacked."""
    output: OutputConfig
    """A path, or the keys below."""
    seed: Whole = 0
    """For splits, thinning, shuffling and random crops."""
    on_error: Annotated[OnError, choice_of(OnError)] = "fail"
    """After a bad input, `fail` exits 1 and writes no manifest; `skip` records it there. Both go on."""
    on_warning: Annotated[OnWarning, choice_of(OnWarning)] = "report"
    """With `fail` (`--strict`), any warning makes the run exit 1 and write no manifest."""

    @model_validator(mode="before")
    @classmethod
    def _check_sections(cls, pipeline: Any) -> Any:
        """Explains an empty section, and a key that is in the wrong one."""
        if not isinstance(pipeline, dict):
            return pipeline
        has_only_known_keys = pipeline.keys() <= cls.model_fields.keys()
        for key, value in pipeline.items():
            if key not in ("input", "output"):
                _refuse_misplaced_key((key,))
            elif value is None and has_only_known_keys:
                raise BadKey(
                    key, f"`{key}` is empty", 'give a path (for the home folder, write "~" in quotes)'
                )
            elif isinstance(value, dict):
                for inner_key in value:
                    _refuse_misplaced_key((key, inner_key))
        return pipeline

    def check(self) -> None:
        for position, step in enumerate(self.steps):
            problem = step.problem_after(self.steps[:position])
            if not problem:
                problem = self.cannot_carry(position, bool(self.input.pairs), bool(self.input.labels))
            if problem:
                raise BadKey(("steps", position), f"steps[{position}].{step.tag}: {problem}")
        if self.output.layout == "chw" and not self._writes_arrays:
            raise BadKey(
                ("output", "layout"),
                "output: `layout: chw` is for arrays",
                "add `format: npy` or `encode: npy`",
            )
        if self.output.split == "given" and self.input.ignores("splits"):
            raise BadKey(("output", "split"), "`split: given` reads the splits that are ignored", "keep one")
        if self.traces_map and not self.output.writer_class.has_loose_files:
            raise BadKey(("output", "format"), "a map's polygons are files", "leave `format` out")
        if self.input.area and self.stored_join:
            raise BadKey(
                ("input", "area"), "`area` is not for `untile`", "give it to the run that cuts tiles"
            )
        if self.tile_class is not None and self.makes_chips:
            place = ("input", "labels", "tile_class")
            raise BadKey(place, "each chip has the class of its object already", "leave `tile_class` out")

    @property
    def _writes_arrays(self) -> bool:
        output = self.output
        if output.writer_class.stacks_arrays or output.encode == "npy":
            return True
        return output.encode == "auto" and axes_of(self.steps) == 3

    def wants_volume(self, channels: int) -> bool:
        """True if a stack whose pages have so many channels is to be read as one volume."""
        if self.input.pages:
            return self.input.pages == "volume"
        return need_depth(self.steps, channels)

    @property
    def keeps_declared_splits(self) -> bool:
        """True if the splits that the dataset declares are looked for."""
        return not self.input.ignores("splits") and self.output.split != "folders"

    def cannot_carry(self, position: int, pairs: bool, labels: bool) -> str | None:
        """Returns the reason why the input's pairs or labels cannot follow the step at `position`, if any."""
        earlier_steps = self.steps[:position]
        has_pairs = pairs or any(step.makes_pair for step in earlier_steps)
        # Labels end where their objects become chips.
        has_labels = labels and not any(step.box_source == "labels" for step in earlier_steps)
        return self.steps[position].cannot_carry(pairs=has_pairs, labels=has_labels)

    @property
    def stored_join(self) -> Untile | None:
        """The step that puts the input's tiles back together, if the job has one."""
        position = first_stored_join(self.steps)
        return None if position is None else self.steps[position].join

    @property
    def detections(self) -> str | None:
        """The path of the detections, in a job that merges them."""
        return self.stored_join.detections if self.stored_join else None

    @property
    def box_source(self) -> str | None:
        """The source of a step's boxes: `labels`, or the path of a CSV file."""
        for step in self.steps:
            if step.box_source:
                return step.box_source
        return None

    @property
    def calls(self) -> list[Call]:
        """The steps that run the user's code."""
        return [step.user_function for step in self.steps if step.user_function]

    @property
    def traces_map(self) -> bool:
        """True if the joined predictions are also traced into labels."""
        join = self.stored_join
        return bool(join and join.predictions and join.labels_to)

    @property
    def needs_duplicates(self) -> bool:
        """True if the images must be compared, to find the copies among them."""
        return self.input.duplicates == "drop" or self.output.split_by == "duplicates"

    @property
    def makes_chips(self) -> bool:
        """True if each labelled object becomes a sample of its own."""
        return self.box_source == "labels"

    @property
    def tile_class(self) -> float | None:
        """The share of a sample that a class must cover to be the sample's, in a job that asks for that."""
        return self.input.labels.tile_class if self.input.labels else None

    @property
    def buffer(self) -> float | str | None:
        """The radius by which lines and points are widened: in pixels, or a length."""
        return self.input.labels.buffer if self.input.labels else None

    @property
    def writes_objects(self) -> bool:
        """False if the labels only give each sample a class, as they do for chips and under `tile_class`."""
        if self.tile_class is not None:
            return bool(self.output.labels)
        return not self.makes_chips

    def inputs_named(self) -> dict[Place, str]:
        """Returns every path that the pipeline reads, by its place."""
        paths: dict[Place, str] = {}
        self.with_paths(paths.setdefault)  # only to visit each path
        return {place: path for place, path in paths.items() if place[0] != "output"}

    def identity(self) -> dict[str, Any]:
        """Returns the settings that decide the output's content, as the manifest records them.

        Defaults are left out, so that a release with new keys still recognises an old output.
        """
        settings = self.with_paths(lambda _, path: portable(path, self.output.path)).settings()
        del settings["output"]["path"]
        settings.pop("on_error", None)
        settings.pop("on_warning", None)
        settings["input"].pop("max_pixels", None)
        return settings
