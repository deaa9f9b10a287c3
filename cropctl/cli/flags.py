"""The flags that stand for a pipeline's keys, in the sections that `--help` shows."""

import click

from cropctl.cli import options
from cropctl.cli.options import CODECS, PATH, one_of
from cropctl.cli.sections import section
from cropctl.dataset.formats import FORMATS
from cropctl.labels.formats import LABEL_FORMATS, WRITTEN_FORMATS

TASKS = one_of("detect", "segment", "obb", "pose")
task = click.option("--task", **TASKS, help="The kind of YOLO rows to write.  [default: what all have]")
_step = click.option(
    "--step",
    "steps",
    multiple=True,
    metavar="YAML",
    help="A step, such as 'resize: {longer: 512}'; may be repeated.",
)
steps = options.together(
    _step,
    click.option("--pixel-size", metavar="LENGTH", help="Resize to this scale, such as 0.5m or 0.25um."),
    click.option("--min-valid", metavar="SHARE", help="Drop the samples with less data, such as 50%."),
    click.option("--min-tissue", metavar="SHARE", help="Drop the samples with less tissue, such as 50%."),
)
pages = click.option(
    "--pages", **one_of("first", "channels", "samples"), help="What a file's pages are.  [default: by axes]"
)
name = click.option("--name", metavar="PATTERN", help="Which files are images, such as '{stem}_sat'.")
classes = click.option(
    "--classes", metavar="NAMES", help="`folders`; pattern=REGEX; or the names in id order, as cat,dog."
)
color = click.option(
    "--color", **one_of("stored", "srgb"), help="srgb applies ICC profiles.  [default: only CMYK]"
)
captions = click.option("--captions", is_flag=True, help="Read the KEY.txt beside each image.")
table = options.together(
    click.option("--table", type=PATH, help="A CSV, JSON Lines or Parquet file with a row for each image."),
    click.option("--image-column", metavar="NAME", help="The column of the images.  [default: file_name]"),
    click.option("--class-column", metavar="NAME", help="That of the classes.  [default: label]"),
)

output = section(
    "Output",
    click.option("--output", "-o", type=PATH, required=True, help="The output folder."),
    click.option("--format", **one_of(*FORMATS), help="How samples are stored.  [default: files]"),
    click.option(
        "--encode",
        **one_of(*CODECS),
        help="The codec; keep copies unchanged files.  [default: auto, which loses nothing]",
    ),
    click.option("--quality", metavar="Q", help="For JPEG and WebP.  [default: 95]"),
    click.option("--shard-size", metavar="N", help="The most samples in a shard.  [default: 1000]"),
    click.option("--flat", is_flag=True, help="Write no subfolders: a key's / becomes __."),
)

of_images = options.together(
    section(
        "Images",
        name,
        options.ignore,
        color,
        pages,
        click.option("--input-pixel-size", metavar="LENGTH", help="Their pixels' size, if they record none."),
        click.option(
            "--duplicates", **one_of("keep", "drop"), help="Drop all copies but one, or keep even leaks."
        ),
    ),
    section(
        "Classes and captions",
        classes,
        table,
        click.option("--caption-column", metavar="NAME", help="That of the captions.  [default: text]"),
        click.option("--split-column", metavar="NAME", help="That of the splits.  [default: split]"),
        captions,
        click.option("--caption-extension", metavar="EXT", help="The same, with another extension."),
    ),
    section(
        "Masks, pairs and labels",
        click.option("--masks", type=PATH, help="A folder with a mask for each image."),
        click.option("--mask-name", metavar="PATTERN", help="A mask's name, such as '{stem}_mask'."),
        click.option("--mask-fill", metavar="V", help="A mask's value in padding.  [default: by the masks]"),
        click.option("--coarse-masks", is_flag=True, help="Allow masks that are smaller by a whole factor."),
        click.option("--pairs", type=PATH, help="A folder with a second image for each, at a whole scale."),
        click.option("--pair-name", metavar="PATTERN", help="A pair's name, such as '{stem}_x4'."),
        click.option(
            "--labels", type=PATH, help="A file of labels, such as COCO's or GeoJSON, or a folder of them."
        ),
        click.option(
            "--labels-format", **one_of(*LABEL_FORMATS), help="Their format.  [default: by their content]"
        ),
        click.option(
            "--labels-to", **one_of(*WRITTEN_FORMATS), help="The format to write.  [default: the same]"
        ),
        task,
        click.option(
            "--min-visible",
            metavar="FRACTION",
            help="How much of an object a tile must show.  [default: 0.3, or its largest piece]",
        ),
        click.option(
            "--map", "class_map", metavar="OLD=NEW", help="Rename classes, as car=vehicle,truck=vehicle."
        ),
        click.option("--keep", metavar="NAMES", help="The classes to keep, in id order, as vehicle,person."),
        click.option(
            "--crowds",
            **one_of("keep", "drop"),
            help="What becomes of crowds.  [default: marked, or left out]",
        ),
    ),
    section(
        "Splits and sampling",
        click.option(
            "--split", "shares", metavar="SHARES", help="Such as train=0.8,val=0.2; `given`; or `folders`."
        ),
        click.option(
            "--split-by",
            metavar="GROUP",
            help="What stays together: source, folder, duplicates, "
            "pattern=REGEX, column=NAME or region=PIXELS.",
        ),
        click.option("--stratify", is_flag=True, help="Give each class its shares."),
        click.option(
            "--keep-empty", metavar="FRACTION", help="The share of empty samples to keep.  [default: 1]"
        ),
        click.option("--shuffle", is_flag=True, help="Mix samples across shards."),
        click.option("--seed", metavar="N", help="For splits, thinning and shuffling.  [default: 0]"),
    ),
)

of_a_run = section(
    "Running",
    options.assignments,
    click.option("--print-pipeline", is_flag=True, help="Print the pipeline as YAML, and stop."),
    options.of_a_run,
)
