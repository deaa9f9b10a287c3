"""What is drawn over a picture: masks, objects, the samples' outlines, and the mark of a thinned one."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw

from cropctl.core.types import Array, Size
from cropctl.preflight.coverage import SampleFootprint
from cropctl.preflight.preview.colors import ACCENT, BACKGROUND, FAINT, color_of

if TYPE_CHECKING:
    from cropctl.labels import Object

FINER = 3  # Pillow draws jagged lines, so they are drawn large and then reduced
MASK_OPACITY = 0.5
SHADE = 0.72


@contextmanager
def _pen(picture: Image.Image) -> Iterator[ImageDraw.ImageDraw]:
    layer = Image.new("RGBA", (picture.width * FINER, picture.height * FINER))
    yield ImageDraw.Draw(layer)
    layer = layer.reduce(FINER)
    picture.paste(layer, mask=layer)


def with_mask(rgb: Array, mask: Array, colors: Array, is_empty: Array) -> Array:
    """Tints the image in its mask's colours, except where that is empty.

    Borders are pale, to show on any colour.
    """
    mask = np.where(is_empty[..., None], -np.inf, mask)  # a border lies on the side of the higher value
    around = np.pad(mask, ((1, 1), (1, 1), (0, 0)), "edge")
    neighbours = around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]
    border = np.any([mask > neighbour for neighbour in neighbours], axis=(0, 3))[..., None]
    opacity = np.where(border, 0.9, MASK_OPACITY) * ~is_empty[..., None]
    blended: Array = rgb * (1 - opacity) + np.where(border, colors / 2 + 127, colors) * opacity
    return blended.round().astype(np.uint8)


def draw_objects(picture: Image.Image, objects: Sequence["Object"], size: Size) -> None:
    """Outlines the objects of a sample of `size` on its thumbnail."""
    scale = FINER * np.array([picture.width / size[1], picture.height / size[0]])

    def points(coordinates: Sequence[float]) -> list[tuple[float, float]]:
        return [(x, y) for x, y in (np.reshape(coordinates, (-1, 2)) * scale).tolist()]

    with _pen(picture) as pen:
        for obj in objects:
            color, (x0, y0, x1, y1) = color_of(obj.category), obj.box
            if obj.rle and (patch := obj.rle.decode()).pixels.size:
                (left, top), (right, bottom) = np.rint(points(obj.rle.box)).astype(int).tolist()
                shape = Image.fromarray(patch.pixels).resize((max(right - left, 1), max(bottom - top, 1)))
                pen.bitmap((left, top), shape, (*color, 110))
            for ring in map(points, obj.rings or [(x0, y0, x1, y0, x1, y1, x0, y1)]):
                pen.line([*ring, *ring[:2]], color, 5, "curve")
            for keypoint in obj.keypoints:
                if keypoint.visibility:
                    pen.circle(points(keypoint[:2])[0], 2.5 * FINER, "white", color, FINER)


def draw_footprints(
    picture: Image.Image, size: Size, footprints: Iterable[SampleFootprint], marked: SampleFootprint | None
) -> None:
    """Shades what no sample shows, and outlines each that is large enough to leave the picture visible."""

    def corners(footprint: SampleFootprint) -> tuple[int, int, int, int]:
        top, bottom = (round(y * picture.height / size[0]) for y in footprint[:2])
        left, right = (round(x * picture.width / size[1]) for x in footprint[2:])
        return left, top, max(right - 1, left), max(bottom - 1, top)

    boxes = {corners(footprint) for footprint in footprints if footprint.area}
    shade, lines = Image.new("L", picture.size, round(255 * SHADE)), Image.new("L", picture.size)
    shade_pen, line_pen = ImageDraw.Draw(shade), ImageDraw.Draw(lines)
    for left, top, right, bottom in boxes:
        shade_pen.rectangle((left, top, right, bottom), 0)
        if len(boxes) < 2000 or min(right - left, bottom - top) > 4:
            line_pen.rectangle((left, top, right, bottom), outline=230 if len(boxes) < 200 else 90)
    picture.paste(BACKGROUND, mask=shade)
    picture.paste((255, 255, 255), mask=lines)
    if marked:
        mark(picture, *corners(marked))


def mark(picture: Image.Image, left: int, top: int, right: int, bottom: int) -> None:
    """Draws a frame with a dark edge, which stands out from any colour."""
    pen = ImageDraw.Draw(picture)
    pen.rectangle((left - 2, top - 2, right + 2, bottom + 2), outline=BACKGROUND, width=5)
    pen.rectangle((left - 1, top - 1, right + 1, bottom + 1), outline=ACCENT, width=3)


def strike_out(picture: Image.Image) -> None:
    picture.paste(BACKGROUND, mask=Image.new("L", picture.size, round(255 * SHADE)))
    width, height = (FINER * side for side in picture.size)
    with _pen(picture) as pen:
        pen.line([(0, 0), (width, height)], FAINT, FINER)
        pen.line([(0, height), (width, 0)], FAINT, FINER)
