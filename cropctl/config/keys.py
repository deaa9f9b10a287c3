"""The keys of a pipeline."""

import re
from typing import Annotated, Any, Literal

from pydantic import model_validator

from cropctl.config.labels import LabelsConfig, WrittenFormatName
from cropctl.config.masks import MasksConfig
from cropctl.config.pairs import NameText, PairsConfig
from cropctl.config.tables import Captions, Classes, SplitBy, SplitGroups, TableConfig
from cropctl.core import extras, values
from cropctl.core.models import (
    BadKey,
    Length,
    Model,
    PathText,
    Place,
    Positive,
    Share,
    Whole,
    any_of,
    choice_of,
    list_of,
    parsed_by,
)
from cropctl.dataset.formats import FORMATS, writer_for
from cropctl.dataset.formats.writer import ShardWriter
from cropctl.errors import ParameterError
from cropctl.images.names import Codec
from cropctl.labels.catalog import Task
from cropctl.labels.formats import WRITTEN_FORMATS
from cropctl.steps import STEPS, Steps
from cropctl.steps.base import first_stored_join
from cropctl.steps.calls import Call
from cropctl.steps.untiles import Untile
from cropctl.storage import portable

Exif = Literal["apply", "ignore"]
Decode = Literal["exact", "fast"]
Colors = Literal["stored", "srgb"]
Pages = Literal["first", "channels", "samples"]
Duplicates = Literal["keep", "drop"]
Encode = Literal["auto", "keep", Codec]
ArrayLayout = Literal["hwc", "chw"]
OnError = Literal["fail", "skip"]
OnWarning = Literal["report", "fail"]
Shares = tuple[tuple[str, float], ...]

# What `input.ignore` can turn off. Any other word there is the name of a column or of a tar's member.
Ignorable = Literal[
    "splits", "classes", "captions", "table", "masks", "labels", "georeference", "alpha", "shapes"
]

_NAMES = any_of({"type": "string"}, list_of({"type": "string"}))
_SPLIT = any_of({"type": "string"}, {"type": "object"})
_NOT_FORMATS = {
    **dict.fromkeys(
        ("keep", "png", "jpeg", "jpg", "webp", "tiff", "tif"), "a codec; give it as `encode` (--encode)"
    ),
    **dict.fromkeys(WRITTEN_FORMATS, "a label format; give it as `labels` (--labels-to)"),
    **dict.fromkeys(("tar", "wds"), "called `webdataset` here"),
}


def check_split_name(name: str) -> str:
    if not re.fullmatch(r"[^\W_][\w .+-]{0,99}", name) or name.lower() in ("manifest", "manifest.json"):
        raise ParameterError(f"`{name}` cannot name a split's folder", "use a word, such as train")
    return name


def _split(value: Any) -> str | Shares:
    if value in ("given", "folders"):
        return str(value)
    if isinstance(value, str) and "=" in value:
        value = [part.split("=") for part in value.split(",")]
    pairs = list(value.items()) if isinstance(value, dict) else value
    if not values.is_list(pairs) or not all(
        values.is_list(p) and len(p) == 2 and p[1] is not None for p in pairs
    ):
        raise ParameterError(
            "must be `given`, `folders`, or shares such as {train: 0.8, val: 0.2} or train=0.8,val=0.2"
        )
    # Sorted, so that the order in which they are written moves no file.
    shares = tuple(sorted((check_split_name(str(name).strip()), values.share(n)) for name, n in pairs))
    if len(dict(shares)) < len(shares) or not all(share for _, share in shares):
        raise ParameterError("each split must be named once, with a share above 0")
    if abs((total := sum(share for _, share in shares)) - 1) > 1e-6:
        raise ParameterError(f"the shares add up to {total:g}", "make them add up to 1")
    return shares


def _ignored(value: Any) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else value
    if not values.is_list(names) or not all(isinstance(name, str) and name.strip() for name in names):
        raise ParameterError("must list what is not to be read, such as [splits, captions]")
    return tuple(sorted({name.strip() for name in names}))  # the order changes nothing


def _quality(value: Any) -> int:
    if not 1 <= (quality := values.whole(value)) <= 100:
        raise ParameterError(f"{quality} must be from 1 to 100")
    return quality


class InputConfig(Model):
    """What to read."""

    short_for = "images"
    path_keys = ("images",)
    example = "{images: photos/}"

    images: PathText
    """A folder or an archive; a glob; one file; WebDataset tars; Parquet; or a cropctl output."""
    name: NameText = "{stem}"
    """Only files so named are images, as with `{stem}_sat`. Masks, pairs and labels share the `{stem}`."""
    masks: MasksConfig | None = None
    """A folder, or the keys below."""
    pairs: PairsConfig | None = None
    """A folder, or the keys below."""
    labels: LabelsConfig | None = None
    """A path, or the keys below."""
    table: TableConfig | None = None
    """A path, or the keys below. Only the images that it lists are read."""
    captions: Captions = False
    """With `true`, an image's caption is `KEY.txt` beside it. Or another extension, such as `.caption`."""
    classes: Classes | None = None
    """`folders`, for the first folder; `{pattern: REGEX}`, for a part of the path; or names in id order."""
    ignore: Annotated[tuple[str, ...], parsed_by(_ignored, _NAMES)] = ()
    """What not to read: `splits`, `classes`, `captions`, `table`, `masks`, `labels`, `georeference`, `alpha`,
    `shapes`, or the name of a column or of a tar's member."""
    duplicates: Annotated[Duplicates, choice_of(Duplicates)] | None = None
    """`drop` keeps one of the images that are copies, even resized or recompressed. `keep` keeps them all,
    even in two declared splits. By default, only the training side of such a leak is left out."""
    color: Annotated[Colors, choice_of(Colors)] | None = None
    """`srgb` applies the images' ICC profiles. By default only CMYK's are applied, and with `stored` none."""
    pages: Annotated[Pages, choice_of(Pages)] | None = None
    """A file's pages are `samples`, `channels`, or only the `first` is read. By default its axes decide."""
    layout: Annotated[ArrayLayout, choice_of(ArrayLayout)] | None = None
    """The order of the axes in `.npy` files. By default a short last or first axis is the channels."""
    pixel_size: Length | None = None
    """The size of the pixels of images that record none. If all record one, it replaces theirs."""
    exif: Annotated[Exif, choice_of(Exif)] | None = None
    """Whether to turn images upright by their orientation. By default `apply`, unless a mask casts doubt."""
    decode: Annotated[Decode, choice_of(Decode)] = "exact"
    """With `fast`, JPEGs may shrink on load before a resize."""
    max_pixels: Positive = 2**30
    """The largest image that may be decoded or encoded whole."""

    def check(self) -> None:
        table = self.table or TableConfig()
        if table.caption and self.captions:
            raise BadKey("captions", "the captions come from `table.caption` already; keep one")
        if table.class_ and self.classes and not self.class_names:
            raise BadKey("classes", "the classes come from `table.class` already; keep one")
        if self.ignores("classes") and (table.class_ or (self.classes and not self.class_names)):
            raise BadKey("ignore", "the images' classes are both asked for and ignored; keep one")

    def ignores(self, what: Ignorable) -> bool:
        return what in self.ignore

    @property
    def caption_extension(self) -> str | None:
        return ".txt" if self.captions is True else self.captions or None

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
    quality: Annotated[int, parsed_by(_quality, {"type": "integer", "minimum": 1, "maximum": 100})] = 95
    """For JPEG and WebP. WebP at 100 is lossless."""
    shard_size: Positive = 1000
    """The most samples in a shard."""
    layout: Annotated[ArrayLayout, choice_of(ArrayLayout)] = "hwc"
    """The order of axes, for `format: npy` or `encode: npy`."""
    labels: WrittenFormatName | None = None
    """The labels' format, for `format: files`. By default the input's, or else COCO or GeoJSON."""
    task: Annotated[Task, choice_of(Task)] | None = None
    """The kind of YOLO rows to write. By default the finest kind that all objects have, strays apart."""
    flat: bool = False
    """Whether to write no subfolders: a key's `/` becomes `__`. For `format: files`."""
    keep_empty: Share = 1.0
    """The share of empty samples to keep. With a split, only `train` is thinned."""
    split: Annotated[str | Shares, parsed_by(_split, _SPLIT)] | None = None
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
    def _other_formats(cls, given: Any) -> Any:
        if isinstance(given, dict) and (word := str(given.get("format")).lower()) in _NOT_FORMATS:
            raise BadKey("format", f"`{word}` is {_NOT_FORMATS[word]}")
        return given

    def check(self) -> None:
        if self.writer.stacks_arrays and self.encode not in ("auto", "npy"):
            raise BadKey(
                "encode", f"`format: {self.format}` holds raw arrays, not {self.encode}; leave `encode` out"
            )
        if self.layout == "chw" and not (self.writer.stacks_arrays or self.encode == "npy"):
            raise BadKey("layout", "`layout: chw` is for arrays; add `format: npy` or `encode: npy`")
        if self.labels and not self.writer.has_loose_files:
            raise BadKey("labels", "`labels` is for `format: files`; in shards, objects go with each sample")
        if self.flat and not self.writer.has_loose_files:
            raise BadKey("flat", "`flat` is for `format: files`; in shards, a key makes no folder")
        if not self.shares and (self.stratify or self.split_by not in (None, "source")):
            key = "stratify" if self.stratify else "split_by"
            raise BadKey(key, f"`{key}` says how shares are drawn; add `split: {{train: 0.8, val: 0.2}}`")
        if self.stratify and self.region:
            raise BadKey("stratify", "classes are of whole images, which `region` takes apart; keep one")

    @property
    def writer(self) -> type[ShardWriter]:
        """The format's writer, which says what the format can hold."""
        return writer_for(self.format)

    @property
    def shares(self) -> Shares:
        """Each split's name and share. It is empty unless the splits are drawn by share."""
        return self.split if isinstance(self.split, tuple) else ()

    @property
    def region(self) -> int | None:
        """The side of the squares that go to a split, if those do and not whole images."""
        return self.split_by.region if isinstance(self.split_by, SplitGroups) else None

    def check_installed(self) -> None:
        if extra := self.writer.needs_extra:
            extras.require(extra, f"`format: {self.format}`")


def _home_of(key: str, under: str | None) -> str | None:
    """The section where a key belongs, if it was written `under` the wrong one, or at the top."""
    sections = {
        "input": InputConfig.model_fields.keys(),
        "output": OutputConfig.model_fields.keys(),
        "steps": STEPS.keys(),
    }
    if under and (key in sections[under] or key in ("path", "images")):  # either is a guess at the other
        return None
    return next((name for name, keys in sections.items() if key in keys), None)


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
    def _keys_in_place(cls, given: Any) -> Any:
        for key, value in given.items() if isinstance(given, dict) else ():
            if key in ("input", "output") and value is None and given.keys() <= cls.model_fields.keys():
                raise BadKey(key, f'`{key}` is empty; give a path (for the home folder, write "~" in quotes)')
            if home := _home_of(key, None):
                raise BadKey(key, f"`{key}` belongs under `{home}`; move it there")
            for inner in value if key in ("input", "output") and isinstance(value, dict) else ():
                if home := _home_of(inner, key):
                    raise BadKey((key, inner), f"`{inner}` belongs under `{home}`; move it there")
        return given

    def check(self) -> None:
        carried = bool(self.input.pairs), bool(self.input.labels)
        for position, step in enumerate(self.steps):
            if problem := step.problem_after(self.steps[:position]) or self.cannot_carry(position, *carried):
                raise BadKey(("steps", position), f"steps[{position}].{step.tag}: {problem}")
        if self.output.split == "given" and self.input.ignores("splits"):
            raise BadKey(("output", "split"), "`split: given` reads the splits that are ignored; keep one")
        if self.traces_map and not self.output.writer.has_loose_files:
            raise BadKey(("output", "format"), "a map's polygons are files; leave `format` out")

    @property
    def keeps_declared_splits(self) -> bool:
        """Whether the splits that the dataset declares are looked for."""
        return not self.input.ignores("splits") and self.output.split != "folders"

    def cannot_carry(self, position: int, pairs: bool, labels: bool) -> str | None:
        """Why pairs or labels cannot follow the step at `position`. Labels end where they become chips."""
        are_chips = any(step.box_source == "labels" for step in self.steps[:position])
        pairs = pairs or any(step.makes_pair for step in self.steps[:position])
        return self.steps[position].cannot_carry(pairs=pairs, labels=labels and not are_chips)

    @property
    def stored_join(self) -> Untile | None:
        """How the input's tiles are put back together, in a job that does that."""
        position = first_stored_join(self.steps)
        return None if position is None else self.steps[position].join

    @property
    def detections(self) -> str | None:
        """The path of the detections, in a job that merges them."""
        return self.stored_join.detections if self.stored_join else None

    @property
    def box_source(self) -> str | None:
        """Where a step takes its boxes from: `labels`, or the path of a CSV file."""
        return next((step.box_source for step in self.steps if step.box_source), None)

    @property
    def calls(self) -> list[Call]:
        """The steps that run the user's code."""
        return [call for step in self.steps if (call := step.user_function)]

    @property
    def traces_map(self) -> bool:
        """Whether the joined predictions are also traced into labels."""
        return bool(self.stored_join and self.stored_join.predictions and self.stored_join.labels_to)

    @property
    def needs_duplicates(self) -> bool:
        return self.input.duplicates == "drop" or self.output.split_by == "duplicates"

    @property
    def makes_chips(self) -> bool:
        """Whether each labelled object becomes a sample of its own."""
        return self.box_source == "labels"

    def inputs_named(self) -> dict[Place, str]:
        """Every path that the pipeline reads, by its place."""
        paths: dict[Place, str] = {}
        self.with_paths(paths.setdefault)
        return {place: path for place, path in paths.items() if place[0] != "output"}

    def identity(self) -> dict[str, Any]:
        """The settings that decide the output's content, as the manifest records them.

        Defaults are left out, so that a release with new keys still recognises an old output.
        """
        settings = self.with_paths(lambda _, path: portable(path, self.output.path)).settings()
        del settings["output"]["path"]
        settings.pop("on_error", None)
        settings.pop("on_warning", None)
        settings["input"].pop("max_pixels", None)
        return settings
