"""The table of every command's flags.

A row is a `Flag`: its name, what it takes, the pipeline key that it sets, and its help. To add a flag for a
key, add a row to a section, and every command with that section has the flag. Only the pipeline checks a
key's value. This module must import nothing slow, since `--help` reads it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import click

from cropctl.dataset.formats import FORMATS
from cropctl.labels.formats import LABEL_FORMATS, WRITTEN_FORMATS

ClickSettings = dict[str, Any]  # keyword arguments of `click.Option`

NO_KEY = ""  # for a flag that sets no key. The command reads its value

# The steps that flags add, in the order in which they run, after any `--step`. A key such as
# `filter.min_valid` starts with one of these names, and sets a parameter of that step.
COMMAND_STEP = "step"
ADDED_STEPS = {
    "resize_to_pixel_size": "resize",
    "resize_to_scales": "resize",
    COMMAND_STEP: "",  # the command names it: `tile`, `space_to_batch` or `untile`
    "filter": "filter",
}


@dataclass(frozen=True, eq=False)
class Flag:
    """An option, such as `--size`, or an argument, such as `IMAGES`."""

    name: str
    takes: str | ClickSettings  # for plain text, the word that stands for the value in the help
    key: str
    help: str = ""
    short: str = ""  # a second name, such as `-o`
    needs: str = ""  # the flag without which this one is refused
    convert: Callable[[Any], Any] | None = None  # turns the typed value into the key's value
    may_be_yaml: bool = False  # a value that starts with `{` is read as YAML, and is not converted
    overrides_set: bool = False  # otherwise `--set` wins, if both give the key


class Section:
    """Flags that `--help` shows under one title, and that a command takes together."""

    def __init__(self, title: str, *flags: Flag) -> None:
        self.title = title
        self.flags = flags
        self._by_name = {flag.name: flag for flag in flags}

    def __getitem__(self, name: str) -> Flag:
        return self._by_name[name]

    def pick(self, *names: str) -> list[Flag]:
        return [self[name] for name in names]


# What a flag takes

SWITCH: ClickSettings = {"is_flag": True}
# The type is only for the shell's completion: a path may be a glob or a URL.
PATH: ClickSettings = {"type": click.Path(readable=False)}
REQUIRED_PATH = PATH | {"required": True}


def _one_of(*choices: str) -> ClickSettings:
    """Shows the choices in the help. The pipeline checks the value, and offers the nearest name."""

    def complete(_context: click.Context, _option: click.Parameter, start: str) -> list[str]:
        return [choice for choice in choices if choice.startswith(start)]

    return {"metavar": "|".join(choices), "shell_complete": complete}


def _repeated(metavar: str) -> ClickSettings:
    return {"metavar": metavar, "multiple": True}


def _whole_number(least: int, most: int | None = None) -> ClickSettings:
    return {"metavar": "N", "type": click.IntRange(least, most)}


def _parsed_by(parse: Callable[[str], Any], metavar: str) -> ClickSettings:
    """Parses the value of a flag that sets no key, and which the pipeline therefore cannot check."""

    def callback(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
        return None if text is None else parse(text)

    return {"metavar": metavar, "callback": callback}


def _parse_memory(text: str) -> int:
    """Returns the number of bytes."""
    match = re.fullmatch(r"(\d*\.?\d+) ?([MGT])i?B?", text.strip(), re.IGNORECASE)
    if not match or float(match[1]) == 0:
        raise click.BadParameter(f"`{text}` is not an amount of memory; write it as 500M or 8G")
    unit = {"M": 2**20, "G": 2**30, "T": 2**40}[match[2].upper()]
    return int(float(match[1]) * unit)


def _parse_bands(text: str) -> tuple[int, ...]:
    if not text:
        return ()
    parts = [part.strip() for part in text.split(",")]
    if len(parts) not in (1, 3) or not all(part.isdecimal() for part in parts):
        raise click.BadParameter(f"`{text}` is not one band or three; count from 0, as in 3,2,1")
    return tuple(int(part) for part in parts)


def _parse_region(text: str) -> tuple[int, ...]:
    if not text:
        return ()
    if not re.fullmatch(r"\d+,\d+,[1-9]\d*,[1-9]\d*", text.replace(" ", "")):
        raise click.BadParameter(f"`{text}` is not left, top, width and height; write it as 4000,0,800,600")
    return tuple(int(part) for part in text.split(","))


# How a typed value becomes a key's value


def _as_list(text: str) -> list[str]:
    return [part.strip() for part in text.strip("[]").split(",")]


def _as_one_or_list(text: str) -> str | list[str]:
    return _as_list(text) if "," in text else text


def _as_classes(text: str) -> str | list[str]:
    is_rule_or_file = re.match(r"folders$|pattern[=:]|(?i:.*\.(txt|names)$)", text)
    return text if is_rule_or_file else _as_list(text)


# The table. Its layout is by hand, so that each row has its help on one line.
# fmt: off

_YOLO_TASKS = _one_of("detect", "segment", "obb", "pose")

IMAGES_ARGUMENT = Section("Options", Flag("IMAGES", PATH, "input.images"))

STEPS = Section(
    "Options",
    Flag("--step", _repeated("YAML"), NO_KEY,
         "A step, such as 'resize: {longer: 512}'; may be repeated."),
    Flag("--pixel-size", "LENGTH", "resize_to_pixel_size.pixel_size",
         "Resize to this scale, such as 0.5m, 1.5mm or 0.25um."),
    Flag("--min-valid", "SHARE", "filter.min_valid",
         "Drop the samples with less data, such as 50%."),
    Flag("--min-tissue", "SHARE", "filter.min_tissue",
         "Drop the samples with less tissue, such as 50%."),
)

OUTPUT = Section(
    "Output",
    Flag("--output", REQUIRED_PATH, "output.path",
         "The output folder.", short="-o"),
    Flag("--format", _one_of(*FORMATS), "output.format",
         "How samples are stored.  [default: files]"),
    Flag("--encode", _one_of("auto", "keep", "png", "jpeg", "webp", "tiff", "npy"), "output.encode",
         "The codec; keep copies unchanged files.  [default: auto, which loses nothing]"),
    Flag("--quality", "Q", "output.quality",
         "For JPEG and WebP.  [default: 95]"),
    Flag("--shard-size", "N", "output.shard_size",
         "The most samples in a shard.  [default: 1000]"),
    Flag("--flat", SWITCH, "output.flat",
         "Write no subfolders: a key's / becomes __."),
)

IMAGES = Section(
    "Images",
    Flag("--name", "PATTERN", "input.name",
         "Which files are images, such as '{stem}_sat'."),
    Flag("--bands", "NAMES", "input.bands",
         "Which files of --name '{stem}_{band}' to join, as B04,B03,B02.  [default: all]"),
    Flag("--ignore", _repeated("WHAT"), "input.ignore",
         "What not to read, such as splits, masks, captions, a column or a folder/; may be repeated.",
         convert=",".join),
    Flag("--color", _one_of("stored", "srgb"), "input.color",
         "srgb applies ICC profiles.  [default: only CMYK]"),
    Flag("--pages", _one_of("first", "channels", "samples", "volume"), "input.pages",
         "What a file's pages are.  [default: by axes]"),
    Flag("--input-pixel-size", "LENGTH", "input.pixel_size",
         "Their pixels' size, if they record none."),
    Flag("--duplicates", _one_of("keep", "drop"), "input.duplicates",
         "Drop all copies but one, or keep even leaks."),
)

CLASSES = Section(
    "Classes and captions",
    Flag("--classes", "NAMES", "input.classes",
         "`folders`; pattern=REGEX; or the names in id order, as cat,dog or in a text file.",
         convert=_as_classes, may_be_yaml=True),
    Flag("--table", PATH | {"multiple": True}, "input.table.path",
         "A CSV, JSON or Parquet file with a row for each image; may be a glob, or repeated.", convert=list),
    Flag("--image-column", "NAME", "input.table.image",
         "The column of the images.  [default: file_name]"),
    Flag("--class-column", "NAME", "input.table.class",
         "That of the classes.  [default: label]"),
    Flag("--caption-column", "NAME", "input.table.caption",
         "That of the captions.  [default: text]"),
    Flag("--split-column", "NAME", "input.table.split",
         "That of the splits.  [default: split]"),
    Flag("--captions", SWITCH, "input.captions",
         "Read the KEY.txt beside each image."),
    Flag("--caption-extension", "EXT", "input.captions",
         "The same, with another extension."),
)

ANNOTATIONS = Section(
    "Masks, pairs and labels",
    Flag("--masks", PATH, "input.masks.path",
         "A folder with a mask for each image, or a CSV file of run lengths."),
    Flag("--mask-name", "PATTERN", "input.masks.name",
         "A mask's name, such as '{stem}_mask'."),
    Flag("--mask-fill", "V", "input.masks.fill",
         "A mask's value in padding.  [default: by the masks]", convert=_as_one_or_list),
    Flag("--mask-map", "MAP", "input.masks.map",
         "Ids for the masks' values or colours, as 7=0,other=255, or a file of them.", may_be_yaml=True),
    Flag("--paint", _one_of("classes", "instances"), "input.masks.paint",
         "Paint masks from the labels."),
    Flag("--trace", _one_of("classes", "instances"), "input.labels.trace",
         "Trace labels from the masks."),
    Flag("--coarse-masks", SWITCH, "input.masks.coarse",
         "Allow masks that are smaller by a whole factor."),
    Flag("--pairs", PATH, "input.pairs.path",
         "A folder with a second image for each, at a whole scale."),
    Flag("--pair-name", "PATTERN", "input.pairs.name",
         "A pair's name, such as '{stem}_x4'.", needs="--pairs"),
    Flag("--labels", PATH, "input.labels.path",
         "A file of labels, such as COCO's, GeoJSON or CSV, or a folder of them."),
    Flag("--labels-format", _one_of(*LABEL_FORMATS), "input.labels.format",
         "Their format.  [default: by their content]"),
    Flag("--labels-to", _one_of(*WRITTEN_FORMATS), "output.labels",
         "The format to write.  [default: the same]"),
    Flag("--task", _YOLO_TASKS, "output.task",
         "The kind of YOLO rows to write.  [default: what all have]"),
    Flag("--min-visible", "FRACTION", "input.labels.min_visible",
         "How much of an object a tile must show.  [default: 0.3, or its largest piece]"),
    Flag("--buffer", "RADIUS", "input.labels.buffer",
         "Widen lines and points into polygons, by 3m or by 5 pixels."),
    Flag("--tile-class", "SHARE", "input.labels.tile_class",
         "Give each sample the class that covers this much of it, such as 50%."),
    Flag("--area", PATH, "input.area",
         "A vector file of the part that is labelled. Samples outside it are dropped."),
    Flag("--map", "OLD=NEW", "input.labels.map",
         "Rename classes, as car=vehicle,truck=vehicle."),
    Flag("--keep", "NAMES", "input.labels.keep",
         "The classes to keep, in id order, as vehicle,person."),
    Flag("--crowds", _one_of("keep", "drop"), "input.labels.crowds",
         "What becomes of crowds.  [default: marked, or left out]"),
)

SPLITS = Section(
    "Splits and sampling",
    Flag("--split", "SHARES", "output.split",
         "Such as train=0.8,val=0.2; `given`; or `folders`."),
    Flag("--split-by", "GROUP", "output.split_by",
         "What stays together: source, folder, duplicates, pattern=REGEX, column=NAME or region=PIXELS.",
         may_be_yaml=True),
    Flag("--stratify", SWITCH, "output.stratify",
         "Give each class its shares."),
    Flag("--keep-empty", "FRACTION", "output.keep_empty",
         "The share of empty samples to keep.  [default: 1]"),
    Flag("--shuffle", SWITCH, "output.shuffle",
         "Mix samples across shards."),
    Flag("--seed", "N", "seed",
         "For splits, thinning and shuffling.  [default: 0]"),
)

# The sections of every command that makes samples from images.
DATASET_SECTIONS = (IMAGES, CLASSES, ANNOTATIONS, SPLITS)

PIPELINE = Section(
    "Running",
    Flag("--set", _repeated("KEY=VALUE"), NO_KEY,
         "Change a key, such as tile.size=256."),
    Flag("--print-pipeline", SWITCH, NO_KEY,
         "Print the pipeline as YAML, and stop."),
)

RUNNING = Section(
    "Running",
    Flag("--workers", _whole_number(1, 4096), NO_KEY,
         "Cores to use.  [default: all that it may]"),
    Flag("--memory", _parsed_by(_parse_memory, "SIZE"), NO_KEY,
         "For pixels, such as 8G.  [default: half of what is free]"),
    Flag("--overwrite", SWITCH, NO_KEY,
         "Replace another pipeline's output, files edited in it, and samples whose inputs are gone."),
    Flag("--rebuild", SWITCH, NO_KEY,
         "Redo every shard, even those that are up to date."),
    Flag("--on-error", _one_of("fail", "skip"), "on_error",
         "Whether a bad input fails the run.  [default: fail]", overrides_set=True),
    Flag("--strict", SWITCH, "on_warning",
         "Exit 1 if there is any warning.", convert=lambda _: "fail", overrides_set=True),
    Flag("--scheduler", "ADDRESS", NO_KEY,
         "Run on this Dask cluster."),
    Flag("--quiet", SWITCH, NO_KEY,
         "Show nothing but errors and warnings.", short="-q"),
    Flag("--json", SWITCH, NO_KEY,
         "Print the report as JSON, on standard output."),
)

TILE = Section(
    "Options",
    Flag("--size", "SIZE", "step.size",
         "Cut patches of 512, of WIDTHxHEIGHT, or from volumes of WIDTHxHEIGHTxDEPTH."),
    Flag("--overlap", "N", "step.overlap",
         "Pixels that neighbours share, or a percentage.  [default: 0]", needs="--size"),
    Flag("--stride", "N", "step.stride",
         "The distance between origins, instead.", needs="--size"),
    Flag("--edge", _one_of("shift", "pad", "drop", "partial"), "step.edge",
         "For the last tile.  [default: shift]", needs="--size"),
    Flag("--scales", "S,S", "resize_to_scales.scale",
         "Tile each image at each of these scales, such as 0.5,1,1.5.", convert=_as_list),
    Flag("--block", "N", "step.block",
         "Cut interleaved space-to-batch tiles instead, as by 2 or 2x2x2."),
    Flag("--pad-mode", _one_of("constant", "reflect", "symmetric", "edge", "wrap"), "step.mode",
         "What padding shows.  [default: constant]"),
    Flag("--fill", "V", "step.fill",
         "The padding's value, or R,G,B.  [default: NoData, a volume's lowest, or 0]",
         convert=_as_one_or_list),
)

UNTILE = Section(
    "Options",
    Flag("TILES", PATH, "input.images"),
    Flag("--predictions", PATH, "step.predictions",
         "A folder with a model's output for each tile, named as it is; or a table of scores."),
    Flag("--blend", _one_of("auto", "mean", "hann", "gaussian", "center", "vote"), "step.blend",
         "How overlaps are settled.  [default: auto]"),
    Flag("--argmax", SWITCH, "step.argmax",
         "After blending, keep the number of the largest channel."),
    Flag("--threshold", "T", "step.threshold",
         "Instead: 1 where a value is above this, and otherwise 0."),
    Flag("--instances", SWITCH, "step.instances",
         "Give each object one id in the whole image, where each tile counts its own."),
    Flag("--palette", SWITCH, "step.palette",
         "Colour the map with the masks' palette, or a distinct one."),
    Flag("--source-frame", SWITCH, "step.source_frame",
         "Also undo the resizes, flips, pads and crops before tiling."),
    Flag("--missing", _one_of("fail", "fill"), "step.missing",
         "For a tile that is not there.  [default: fail]"),
    Flag("--fill", "V", "step.fill",
         "The value where no tile lies.", convert=_as_one_or_list),
    Flag("--split", "NAME", "step.split",
         "Reassemble this split only."),
    IMAGES["--ignore"],
)

DETECTIONS = Section(
    "Detections, and the polygons of a map",
    Flag("--detections", PATH, "step.detections",
         "A detector's output for the tiles, to merge into labels."),
    Flag("--labels-to", _one_of(*WRITTEN_FORMATS), "step.labels_to",
         "The format to write them in.  [default: coco, and none for a map]"),
    ANNOTATIONS["--task"],
    Flag("--min-score", "S", "step.min_score",
         "Drop the detections below this score."),
    Flag("--merge", _one_of("seams", "nms"), "step.merge",
         "How they are merged.  [default: seams]"),
    Flag("--iou", "T", "step.iou",
         "How well two must agree.  [default: 0.3, and 0.5 for nms]"),
    Flag("--classes", "NAMES", "step.classes",
         "The detector's classes in id order, as cat,dog or in a text file.",
         convert=_as_classes, may_be_yaml=True),
    Flag("--class-offset", "N", "step.class_offset",
         "Take this from each class id."),
    Flag("--read-as", _YOLO_TASKS, "step.read_as",
         "What YOLO's rows hold.  [default: by their content]"),
    Flag("--kpt-shape", "N,2|3", "step.kpt_shape",
         "Their keypoints, as 17,3.  [default: by their content]", convert=_as_one_or_list),
)

PIPELINE_FILE = Section(
    "Options",
    Flag("PIPELINE", PATH, NO_KEY),
    Flag("--input", PATH, "input.images",
         "Read these images instead.", overrides_set=True),
    replace(IMAGES["--ignore"], key=NO_KEY),  # it adds to the file's list, and does not replace it
    PIPELINE["--set"],
)

RUN = Section(
    "Options",
    Flag("--output", PATH, "output.path",
         "Use this output folder instead.", overrides_set=True),
    *RUNNING.flags,
)

PLAN = Section(
    "Options",
    STEPS["--step"],
    *RUN.pick("--output", "--workers", "--strict", "--quiet", "--json"),
)

PREVIEW = Section(
    "Options",
    STEPS["--step"],
    Flag("--output", PATH | {"default": "preview.png"}, NO_KEY,
         "The PNG file to write.  [default: preview.png]", short="-o"),
    Flag("--count", _whole_number(1, 50), NO_KEY,
         "How many sources to show.  [default: 3]"),
    Flag("--only", _repeated("GLOB"), NO_KEY,
         "Choose among these sources, such as 'farm/*'."),
    Flag("--bands", _parsed_by(_parse_bands, "R,G,B"), NO_KEY,
         "The channels to show, from 0.  [default: 0,1,2]"),
    Flag("--compact", SWITCH, NO_KEY,
         "Use 256 colours, for a smaller file."),
    Flag("--overwrite", SWITCH, NO_KEY,
         "Replace a file that is not a preview, but never an input."),
    RUNNING["--quiet"],
)

DRAW = Section(
    "Options",
    Flag("--labels", REQUIRED_PATH, "input.labels.path",
         "Their labels, or the output of a merge."),
    ANNOTATIONS["--buffer"],
    Flag("--output", REQUIRED_PATH, NO_KEY,
         "The folder for the drawings.", short="-o"),
    Flag("--min-score", {"metavar": "S", "type": float}, NO_KEY,
         "Leave out the detections below this score."),
    Flag("--count", _whole_number(1) | {"default": 100}, NO_KEY,
         "The most images to draw.  [default: 100]"),
    PREVIEW["--only"],
    Flag("--region", _parsed_by(_parse_region, "X,Y,W,H"), NO_KEY,
         "Draw just this part, to see it closely."),
    Flag("--longer", _whole_number(64, 4096) | {"default": 2048}, NO_KEY,
         "The most pixels on a drawing's longer side.  [default: 2048]"),
    PREVIEW["--bands"],
    Flag("--overwrite", SWITCH, NO_KEY,
         "Replace files that are not drawings, but never an input."),
    RUNNING["--quiet"],
)

INSPECT = Section(
    "Options",
    Flag("--deep", SWITCH, NO_KEY,
         "Decode every image, for each channel's mean, std and percentiles, and for sharpness."),
    Flag("--duplicates", SWITCH, NO_KEY,
         "List the images that are copies, even resized, mirrored or watermarked."),
    *IMAGES.pick("--name", "--bands", "--ignore"),
    *CLASSES.pick("--classes", "--table", "--image-column", "--class-column", "--captions"),
    *IMAGES.pick("--color", "--pages"),
    replace(ANNOTATIONS["--labels"], help="Count each class's objects, and compare tile sizes."),
    ANNOTATIONS["--buffer"],
    Flag("--size", _repeated("SIZE"), NO_KEY,
         "A tile size to compare; may be repeated."),
    Flag("--overlap", _repeated("N"), NO_KEY,
         "An overlap to compare, likewise."),
    replace(ANNOTATIONS["--masks"], help="Count the pixels of each value in these masks."),
    *ANNOTATIONS.pick("--mask-name", "--mask-map"),
    replace(ANNOTATIONS["--pairs"], help="Describe each image's pair too."),
    ANNOTATIONS["--pair-name"],
    replace(SPLITS["--split"], help="Count by split: `given`, `folders`, or train=0.8,val=0.2."),
    replace(PIPELINE["--set"], help="Such as input.labels.keep=car,bus."),
    Flag("--max-pixels", _whole_number(1), "input.max_pixels",
         "As `input.max_pixels` in a pipeline."),
    RUNNING["--workers"],
    replace(RUNNING["--strict"], key=NO_KEY),  # nothing runs, so it decides only the exit status
    *RUNNING.pick("--quiet", "--json"),
)

VERIFY = Section(
    "Options",
    Flag("OUT", PATH, NO_KEY),
    Flag("--repair", SWITCH, NO_KEY,
         "Withdraw damaged shards, so that the next run redoes just those."),
    *RUNNING.pick("--quiet", "--json"),
)

# fmt: on
