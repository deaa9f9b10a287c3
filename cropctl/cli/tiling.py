"""`tile` and `untile`."""

from typing import Any

import click

from cropctl.cli import flags, options
from cropctl.cli.building import build_and_execute
from cropctl.cli.options import PATH, one_of
from cropctl.cli.sections import SectionedCommand, section
from cropctl.labels.formats import WRITTEN_FORMATS


@click.command(cls=SectionedCommand, context_settings={"allow_extra_args": True})
@click.argument("images", type=PATH)
@click.option("--size", metavar="SIZE", help="Cut patches of 512, or of WIDTHxHEIGHT.")
@click.option("--overlap", metavar="N", help="Pixels that neighbours share, or a percentage.  [default: 0]")
@click.option("--stride", metavar="N", help="The distance between origins, instead.")
@click.option(
    "--edge", **one_of("shift", "pad", "drop", "partial"), help="For the last tile.  [default: shift]"
)
@click.option("--scales", metavar="S,S", help="Tile each image at each of these scales, such as 0.5,1,1.5.")
@click.option("--block", metavar="N", help="Cut interleaved space-to-batch tiles, instead of patches.")
@click.option(
    "--pad-mode",
    "mode",
    **one_of("constant", "reflect", "symmetric", "edge", "wrap"),
    help="What padding shows.  [default: constant]",
)
@click.option("--fill", metavar="V", help="The padding's value, or R,G,B.  [default: NoData, or 0]")
@flags.steps
@flags.output
@flags.of_images
@flags.of_a_run
def tile(**given: Any) -> None:
    """Cut images into tiles, with their masks, pairs and labels.

    IMAGES is a folder, an archive, a glob in quotes, one file, or a cropctl output. Any --step comes first.

    \b
    Example:
      cropctl tile images/ --masks masks/ -o tiles/ --size 512 --overlap 64
    """
    if not click.get_current_context().args and (given["size"] is None) == (given["block"] is None):
        raise click.UsageError("give either --size, for patches, or --block, for interleaved tiles")
    build_and_execute("tile" if given["block"] is None else "space_to_batch", given)


@click.command(cls=SectionedCommand)
@click.argument("images", metavar="TILES", type=PATH)
@click.option(
    "--predictions", type=PATH, help="A folder with a model's output for each tile, named as it is."
)
@click.option(
    "--blend",
    **one_of("auto", "mean", "hann", "gaussian", "center", "vote"),
    help="How overlaps are settled.  [default: auto]",
)
@click.option("--argmax", is_flag=True, help="After blending, keep the number of the largest channel.")
@click.option("--threshold", metavar="T", help="Instead: 1 where a value is above this, and otherwise 0.")
@click.option("--palette", is_flag=True, help="Colour the map with the masks' palette, or a distinct one.")
@click.option(
    "--source-frame", is_flag=True, help="Also undo the resizes, flips, pads and crops before tiling."
)
@click.option("--missing", **one_of("fail", "fill"), help="For a tile that is not there.  [default: fail]")
@click.option("--fill", metavar="V", help="The value where no tile lies.")
@click.option("--split", metavar="NAME", help="Reassemble this split only.")
@options.ignore
@section(
    "Detections, and the polygons of a map",
    click.option("--detections", type=PATH, help="A detector's output for the tiles, to merge into labels."),
    click.option(
        "--labels-to",
        **one_of(*WRITTEN_FORMATS),
        help="The format to write them in.  [default: coco, and none for a map]",
    ),
    flags.task,
    click.option("--min-score", metavar="S", help="Drop the detections below this score."),
    click.option("--merge", **one_of("seams", "nms"), help="How they are merged.  [default: seams]"),
    click.option("--iou", metavar="T", help="How well two must agree.  [default: 0.3, and 0.5 for nms]"),
    click.option("--classes", metavar="NAMES", help="The detector's classes in id order, as cat,dog."),
    click.option("--class-offset", metavar="N", help="Take this from each class id."),
    click.option("--read-as", **flags.TASKS, help="What YOLO's rows hold.  [default: by their content]"),
    click.option(
        "--kpt-shape", metavar="N,2|3", help="Their keypoints, as 17,3.  [default: by their content]"
    ),
)
@flags.output
@flags.of_a_run
def untile(**given: Any) -> None:
    """Put tiles, or a model's predictions or detections for them, back into whole images.

    TILES is a cropctl output, in any format.

    \b
    Example:
      cropctl untile tiles/ --split val --predictions logits/ --argmax -o result/
      cropctl untile tiles/ --detections runs/predict/labels -o found/
    """
    build_and_execute("untile", given)
