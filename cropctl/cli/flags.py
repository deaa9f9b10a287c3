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
    "Steps",
    Flag("--step", _repeated("YAML"), NO_KEY,
         "A step to apply, such as 'resize: {longer: 512}'. Repeat it for several steps."),
)

SCENES = Section(
    "Maps, slides and volumes",
    Flag("--pixel-size", "LENGTH", "resize_to_pixel_size.pixel_size",
         "First resize to this resolution, such as 0.5m, 1.5mm or 0.25um."),
    Flag("--input-pixel-size", "LENGTH", "input.pixel_size",
         "The resolution of images that record none."),
    Flag("--min-valid", "SHARE", "filter.min_valid",
         "Drop samples with less valid data than this, such as 50%."),
    Flag("--min-tissue", "SHARE", "filter.min_tissue",
         "Drop samples with less tissue than this, such as 50%."),
    Flag("--bands", "NAMES", "input.bands",
         "With --name '{stem}_{band}', the band files to join, as B04,B03,B02.  [default: all]"),
    Flag("--pages", _one_of("first", "channels", "samples", "volume"), "input.pages",
         "How to read a TIFF of several pages.  [default: as its metadata says]"),
    Flag("--area", PATH, "input.area",
         "A vector file that outlines the labelled area. Samples outside it are dropped."),
)

OUTPUT = Section(
    "Output",
    Flag("--output", REQUIRED_PATH, "output.path",
         "The output folder.", short="-o"),
    Flag("--format", _one_of(*FORMATS), "output.format",
         "Loose files, or a kind of shard.  [default: files]"),
    Flag("--encode", _one_of("auto", "keep", "png", "jpeg", "webp", "tiff", "npy"), "output.encode",
         "The image format to write. keep copies unchanged files, EXIF and all.  [default: auto, lossless]"),
    Flag("--quality", "Q", "output.quality",
         "The quality of JPEG and WebP, up to 100.  [default: 95]"),
    Flag("--shard-size", "N", "output.shard_size",
         "The most samples in a shard.  [default: 1000]"),
    Flag("--flat", SWITCH, "output.flat",
         "Write no subfolders: farm/01 becomes farm__01."),
)

IMAGES = Section(
    "Choosing the images",
    Flag("--ignore", _repeated("WHAT"), "input.ignore",
         "Do not read this: splits, classes, masks, labels, a column or a folder/. May be repeated.",
         convert=",".join),
    Flag("--name", "PATTERN", "input.name",
         "Read only the files with such a name as images, such as '{stem}_sat'."),
    Flag("--duplicates", _one_of("keep", "drop"), "input.duplicates",
         "drop keeps one copy of each image; keep allows copies even across splits."),
    Flag("--color", _one_of("stored", "srgb"), "input.color",
         "srgb applies colour profiles.  [default: only those of CMYK images]"),
)

CLASSES = Section(
    "Classes and captions",
    Flag("--classes", "NAMES", "input.classes",
         "`folders`; pattern=REGEX; or the names in id order, as cat,dog or in a text file.",
         convert=_as_classes, may_be_yaml=True),
    Flag("--table", PATH | {"multiple": True}, "input.table.path",
         "A CSV, JSON or Parquet file with a row for each image; may be a glob, or repeated.", convert=list),
    Flag("--image-column", "NAME", "input.table.image",
         "The table's column of file names.  [default: file_name]"),
    Flag("--class-column", "NAME", "input.table.class",
         "The table's column of classes.  [default: label]"),
    Flag("--caption-column", "NAME", "input.table.caption",
         "The table's column of captions.  [default: text]"),
    Flag("--split-column", "NAME", "input.table.split",
         "The table's column of splits.  [default: split]"),
    Flag("--captions", SWITCH, "input.captions",
         "Read the .txt file beside each image as its caption."),
    Flag("--caption-extension", "EXT", "input.captions",
         "Read captions from files with this extension."),
)

MASKS = Section(
    "Masks and image pairs",
    Flag("--masks", PATH, "input.masks.path",
         "A folder with a mask for each image, or a CSV file of run lengths."),
    Flag("--mask-name", "PATTERN", "input.masks.name",
         "How an image's mask is named, such as '{stem}_mask'."),
    Flag("--mask-map", "MAP", "input.masks.map",
         "Turn mask values or colours into class ids, as 255=1,other=0; or a file of these.",
         may_be_yaml=True),
    Flag("--mask-fill", "V", "input.masks.fill",
         "The mask value for padding.  [default: chosen from the masks]", convert=_as_one_or_list),
    Flag("--coarse-masks", SWITCH, "input.masks.coarse",
         "Allow masks that are smaller than their image by a whole factor."),
    Flag("--paint", _one_of("classes", "instances"), "input.masks.paint",
         "Make masks from the labels."),
    Flag("--pairs", PATH, "input.pairs.path",
         "A folder with a second image for each, such as its high-resolution target."),
    Flag("--pair-name", "PATTERN", "input.pairs.name",
         "How that second image is named, such as '{stem}_x4'.", needs="--pairs"),
)

LABELS = Section(
    "Object labels",
    Flag("--labels", PATH, "input.labels.path",
         "A label file, such as COCO's, GeoJSON or CSV, or a folder of label files."),
    Flag("--labels-format", _one_of(*LABEL_FORMATS), "input.labels.format",
         "The format to read.  [default: recognised from the files]"),
    Flag("--labels-to", _one_of(*WRITTEN_FORMATS), "output.labels",
         "The label format to write.  [default: the one that was read]"),
    Flag("--task", _YOLO_TASKS, "output.task",
         "What YOLO rows hold; detect gives boxes.  [default: the finest shape that all objects have]"),
    Flag("--map", "OLD=NEW", "input.labels.map",
         "Rename or merge object classes, as car=vehicle,truck=vehicle."),
    Flag("--keep", "NAMES", "input.labels.keep",
         "Keep only these object classes, in this order, as vehicle,person."),
    Flag("--min-visible", "FRACTION", "input.labels.min_visible",
         "Keep an object where this much of it shows.  [default: 0.3, and always its largest piece]"),
    Flag("--crowds", _one_of("keep", "drop"), "input.labels.crowds",
         "Treat crowds as objects, or as background.  [default: marked where the format can]"),
    Flag("--buffer", "RADIUS", "input.labels.buffer",
         "Widen lines and points into polygons, by 3m or by 5 pixels."),
    Flag("--tile-class", "SHARE", "input.labels.tile_class",
         "Give each sample the class that covers this much of it, such as 50%."),
    Flag("--trace", _one_of("classes", "instances"), "input.labels.trace",
         "Make polygon labels from the masks."),
)

SPLITS = Section(
    "Splits and sampling",
    Flag("--split", "SHARES", "output.split",
         "Draw splits, as train=0.8,val=0.2, which is approximate without --stratify; "
         "or `given` or `folders`.  [default: the dataset's own]"),
    Flag("--split-by", "GROUP", "output.split_by",
         "Keep in one split: source, folder, duplicates, pattern=REGEX, column=NAME or region=PIXELS. "
         "region deals out squares, and drops the tiles that touch two splits: make them several tiles wide.",
         may_be_yaml=True),
    Flag("--stratify", SWITCH, "output.stratify",
         "Split each class in the same proportions."),
    Flag("--keep-empty", "FRACTION", "output.keep_empty",
         "Keep only this share of the training samples that show no object.  [default: 1]"),
    Flag("--shuffle", SWITCH, "output.shuffle",
         "Mix samples across shards."),
    Flag("--seed", "N", "seed",
         "The random seed for splits, --keep-empty and shuffling.  [default: 0]"),
)

PIPELINE = Section(
    "Running",
    Flag("--set", _repeated("KEY=VALUE"), NO_KEY,
         "Set any key of the pipeline, such as tile.size=256."),
    Flag("--print-pipeline", SWITCH, NO_KEY,
         "Print this job as a pipeline file, with all that was found, and do not run it."),
)

RUNNING = Section(
    "Running",
    Flag("--workers", _whole_number(1, 4096), NO_KEY,
         "How many cores to use.  [default: all]"),
    Flag("--memory", _parsed_by(_parse_memory, "SIZE"), NO_KEY,
         "The most memory to use for pixels, such as 8G.  [default: half of what is free]"),
    Flag("--overwrite", SWITCH, NO_KEY,
         "Replace an earlier output that was made differently, was edited, or has lost its inputs."),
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

# The sections of every command that makes samples from images.
DATASET_SECTIONS = (STEPS, OUTPUT, SPLITS, IMAGES, CLASSES, LABELS, MASKS, SCENES, RUNNING, PIPELINE)

TILE = Section(
    "Tiling",
    Flag("--size", "SIZE", "step.size",
         "The tile size: 512, WIDTHxHEIGHT, or for volumes WIDTHxHEIGHTxDEPTH."),
    Flag("--overlap", "N", "step.overlap",
         "How much neighbouring tiles overlap, as 64 pixels or 20%.  [default: 0]", needs="--size"),
    Flag("--stride", "N", "step.stride",
         "The distance from one tile to the next, in place of --overlap.", needs="--size"),
    Flag("--edge", _one_of("shift", "pad", "drop", "partial"), "step.edge",
         "What to do with a last tile that would reach past the edge.  [default: shift]", needs="--size"),
    Flag("--scales", "S,S", "resize_to_scales.scale",
         "Tile each image at each of these scales, such as 0.5,1,1.5.", convert=_as_list),
    Flag("--block", "N", "step.block",
         "Cut interleaved (space-to-batch) tiles, in place of --size: 2, or 2x2x2."),
    Flag("--pad-mode", _one_of("constant", "reflect", "symmetric", "edge", "wrap"), "step.mode",
         "How to pad.  [default: constant]"),
    Flag("--fill", "V", "step.fill",
         "The padding's value, or R,G,B.  [default: NoData, a volume's lowest, or 0]",
         convert=_as_one_or_list),
)

UNTILE = Section(
    "Predictions",
    Flag("TILES", PATH, "input.images"),
    Flag("--predictions", PATH, "step.predictions",
         "A folder with a model's output for each tile, under the tile's name; or a table of scores."),
    Flag("--blend", _one_of("auto", "mean", "hann", "gaussian", "center", "vote"), "step.blend",
         "How overlapping tiles are combined.  [default: auto]"),
    Flag("--argmax", SWITCH, "step.argmax",
         "Turn the blended scores into the class with the highest score."),
    Flag("--threshold", "T", "step.threshold",
         "Turn the blended scores into 1 above this value, and otherwise 0."),
    Flag("--instances", SWITCH, "step.instances",
         "Give each object one id in the whole image, if each tile numbers its own objects."),
    Flag("--palette", SWITCH, "step.palette",
         "Colour the map with the masks' palette, or a distinct one."),
    Flag("--source-frame", SWITCH, "step.source_frame",
         "Also undo the resizes, flips, pads and crops before tiling."),
    Flag("--missing", _one_of("fail", "fill"), "step.missing",
         "What to do if a tile or its prediction is missing.  [default: fail]"),
    Flag("--fill", "V", "step.fill",
         "The value for pixels that no tile covers.", convert=_as_one_or_list),
    Flag("--split", "NAME", "step.split",
         "Reassemble this split only."),
    IMAGES["--ignore"],
)

DETECTIONS = Section(
    "Detections, and the polygons of a map",
    Flag("--detections", PATH, "step.detections",
         "A detector's output for the tiles, to merge into labels."),
    Flag("--labels-to", _one_of(*WRITTEN_FORMATS), "step.labels_to",
         "Also trace a predicted map into polygons of this format; or the format of merged detections, "
         "which is otherwise coco."),
    LABELS["--task"],
    Flag("--min-score", "S", "step.min_score",
         "Drop the detections below this score."),
    Flag("--merge", _one_of("seams", "nms"), "step.merge",
         "How detections are merged.  [default: seams]"),
    Flag("--iou", "T", "step.iou",
         "The overlap at which two detections are one object.  [default: 0.3, and 0.5 for nms]"),
    Flag("--classes", "NAMES", "step.classes",
         "The detector's classes in id order, as cat,dog or in a text file.",
         convert=_as_classes, may_be_yaml=True),
    Flag("--class-offset", "N", "step.class_offset",
         "Subtract this from each class id."),
    Flag("--read-as", _YOLO_TASKS, "step.read_as",
         "What the rows of YOLO text files hold.  [default: from the rows]"),
    Flag("--kpt-shape", "N,2|3", "step.kpt_shape",
         "The keypoints in those rows, as 17,3.  [default: from the rows]", convert=_as_one_or_list),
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
         "How many images to show.  [default: 3]"),
    Flag("--only", _repeated("GLOB"), NO_KEY,
         "Choose among these images, such as 'farm/*'."),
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
         "The images' labels, or the output of `untile --detections`."),
    LABELS["--buffer"],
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
    "Other options",
    Flag("--deep", SWITCH, NO_KEY,
         "Decode every image, for each channel's mean, std and percentiles, and for sharpness."),
    Flag("--duplicates", SWITCH, NO_KEY,
         "List the images that are copies, even resized, mirrored or watermarked."),
    *IMAGES.pick("--ignore", "--name", "--color"),
    *CLASSES.pick("--classes", "--table", "--image-column", "--class-column", "--captions"),
    *SCENES.pick("--bands", "--pages"),
    replace(LABELS["--labels"], help="Count each class's objects, and compare tile sizes."),
    LABELS["--buffer"],
    Flag("--size", _repeated("SIZE"), NO_KEY,
         "A tile size to compare; may be repeated."),
    Flag("--overlap", _repeated("N"), NO_KEY,
         "An overlap to compare; may be repeated."),
    replace(MASKS["--masks"], help="Count the pixels of each value in these masks."),
    *MASKS.pick("--mask-name", "--mask-map"),
    replace(MASKS["--pairs"], help="Describe each image's pair too."),
    MASKS["--pair-name"],
    replace(SPLITS["--split"], help="Count by split: `given`, `folders`, or train=0.8,val=0.2."),
    replace(PIPELINE["--set"], help="Set any key of `input`, such as input.labels.keep=car,bus."),
    Flag("--max-pixels", _whole_number(1), "input.max_pixels",
         "The most pixels that an image may have, unless it can be read in parts."),
    RUNNING["--workers"],
    replace(RUNNING["--strict"], key=NO_KEY),  # nothing runs, so it decides only the exit status
    *RUNNING.pick("--quiet", "--json"),
)

VERIFY = Section(
    "Options",
    Flag("OUT", PATH, NO_KEY),
    Flag("--repair", SWITCH, NO_KEY,
         "Mark damaged shards as not done, so that the next run redoes just those."),
    *RUNNING.pick("--quiet", "--json"),
)

# Options that users know from other tools: the commands, the options, and the reply.
# NUMBER stands for the value that the user typed.
HABITS = (
    (("apply",), ("--size", "--resize", "--imgsz", "--img-size", "--image-size"),
     "for squares, add --step 'resize: {shorter: NUMBER}' --step 'central_crop: {size: NUMBER}'; to keep the "
     "whole image, add --step 'resize: {longer: NUMBER}'; to cut tiles, use `cropctl tile`"),
    (("apply",), ("--crop", "--center-crop"), "add --step 'central_crop: {size: NUMBER}'"),
    (("apply",), ("--overlap", "--stride"), "to cut tiles, use `cropctl tile`"),
    (("tile",), ("--tile-size", "--patch-size", "--slice-size", "--slice_size"), "use --size NUMBER"),
    (("tile",), ("--resize",), "to resize before tiling, add --step 'resize: {longer: NUMBER}'"),
    (("apply", "tile"), ("--val", "--val-split", "--test-size"), "use --split train=0.8,val=0.2"),
    (("apply", "tile", "untile", "run"), ("-j", "--jobs", "--num-workers"), "use --workers"),
    (("apply", "tile", "untile", "run"), ("-f", "--force"), "use --overwrite"),
    (("apply", "tile", "untile", "run"), ("--dry-run",), "`cropctl plan` shows what a run would do"),
)

# fmt: on
