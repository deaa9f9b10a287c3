"""`draw`: the command that shows labels on their images."""

import os
import re
from typing import Any

import click

from cropctl.cli import options
from cropctl.cli.options import PATH
from cropctl.cli.printing import counted, say
from cropctl.cli.progress import progress_for
from cropctl.cli.sections import StrictCommand


def _region(_context: click.Context, _option: click.Parameter, text: str | None) -> list[int] | None:
    if text and not re.fullmatch(r"\d+,\d+,[1-9]\d*,[1-9]\d*", text.replace(" ", "")):
        raise click.BadParameter(f"`{text}` is not left, top, width and height; write it as 4000,0,800,600")
    return [int(part) for part in text.split(",")] if text else None


@click.command(cls=StrictCommand)
@click.argument("images", type=PATH)
@click.option("--labels", type=PATH, required=True, help="Their labels, or the output of a merge.")
@click.option("--output", "-o", "folder", type=PATH, required=True, help="The folder for the drawings.")
@click.option("--min-score", type=float, metavar="S", help="Leave out the detections below this score.")
@click.option(
    "--count",
    type=click.IntRange(1),
    default=100,
    metavar="N",
    help="The most images to draw.  [default: 100]",
)
@options.only
@click.option("--region", callback=_region, metavar="X,Y,W,H", help="Draw just this part, to see it closely.")
@click.option(
    "--longer",
    type=click.IntRange(64, 4096),
    default=2048,
    metavar="N",
    help="The most pixels on a drawing's longer side.  [default: 2048]",
)
@options.bands
@click.option("--overwrite", is_flag=True, help="Replace files that are not drawings, but never an input.")
@options.quiet
def draw(images: str, labels: str, folder: str, region: list[int] | None, quiet: bool, **given: Any) -> None:
    """Draw labels, or merged detections, on their images.

    Writes KEY.png for each image, with each object's outline, class and score. Exits 1 if an image or its
    labels cannot be read.

    \b
    Example:
      cropctl draw scenes/ --labels found/ -o drawn/ --min-score 0.5
    """
    from cropctl.config.raw import RawConfig
    from cropctl.preflight.preview.choosing import PreviewOptions
    from cropctl.preflight.preview.drawing import Look, draw

    raw = RawConfig({"output": {"path": os.devnull, "format": "webdataset"}})
    raw.put(("input", "images"), images, "IMAGES")
    raw.put(("input", "labels"), {"path": labels, "min_visible": 0}, "--labels")
    if region:
        left, top, width, height = region
        raw.put(("steps",), [{"crop": {"size": [height, width], "offset": [top, left]}}], "--region")
    look = Look(given.pop("longer"), given.pop("min_score"))
    choices = PreviewOptions(given.pop("count"), **given)
    shown, inputs, failures = draw(raw.located(), folder, choices, look, progress_for(quiet))
    for failure in failures:
        say(f"error: {failure}")
    if not quiet:
        say(f"{folder}: {shown:,} of {counted(inputs, 'image')}")
    click.get_current_context().exit(int(bool(failures)))
