"""What previews are drawn with: colours, text, and the marks that go over a picture."""

import colorsys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cropctl.core.types import Size
from cropctl.labels.model import Object
from cropctl.preflight.estimate import SampleFootprint

## Colours

Color = tuple[int, int, int]

BACKGROUND: Color = (22, 27, 34)
TEXT: Color = (236, 240, 245)
FAINT: Color = (145, 155, 168)
ACCENT: Color = (255, 214, 64)

_DISTINCT_COLORS: tuple[Color, ...] = (
    (255, 72, 132), (64, 232, 255), (255, 150, 40), (178, 120, 255), (150, 255, 90),
    (255, 255, 255), (60, 130, 255), (255, 80, 60), (40, 220, 170), (255, 170, 220),
)  # fmt: skip


def color_of(number: int) -> Color:
    """Returns the colour of a class."""
    if 0 <= number < len(_DISTINCT_COLORS):
        return _DISTINCT_COLORS[number]
    red, green, blue = colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.75, 1)  # golden steps stay far apart
    return int(red * 255), int(green * 255), int(blue * 255)


## Text, in the font that comes with Pillow

_MOST_LETTERS = 400  # that are tried, of a text that is too long


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _in_font_letters(text: str) -> str:
    """Replaces the letters that the font lacks. It has little more than ASCII."""
    letters = []
    for letter in unicodedata.normalize("NFKD", text):
        if " " <= letter <= "~" or letter == "·":
            letters.append(letter)
        elif not unicodedata.combining(letter):
            letters.append("?")
    return "".join(letters)


def text_width(text: str, size: int) -> int:
    return round(_font(size).getlength(_in_font_letters(text)))


def write_text(
    picture: Image.Image, left: int, baseline: int, text: str, size: int, color: Color, room: int
) -> int:
    """Draws text, and returns where it ends. If it is wider than `room`, its middle is left out."""
    shown = _in_font_letters(text)
    letters_kept = min(len(text), _MOST_LETTERS)
    while text_width(shown, size) > room and letters_kept > 2:
        letters_kept -= 2
        half = letters_kept // 2
        shown = _in_font_letters(f"{text[:half]}...{text[len(text) - half :]}")
    ImageDraw.Draw(picture).text((left, baseline), shown, color, _font(size), anchor="ls")
    return left + text_width(shown, size)


## Marks over a picture

_OVERSAMPLING = 3  # Pillow draws jagged lines, so they are drawn large and then reduced
_SHADE = round(255 * 0.72)  # the opacity of what darkens a part that is not used

_Rectangle = tuple[int, int, int, int]  # left, top, right and bottom, all of them inside it


@contextmanager
def _smooth_pen(picture: Image.Image) -> Iterator[ImageDraw.ImageDraw]:
    """Yields a pen whose coordinates are `_OVERSAMPLING` times those of the picture."""
    layer = Image.new("RGBA", (picture.width * _OVERSAMPLING, picture.height * _OVERSAMPLING))
    yield ImageDraw.Draw(layer)
    layer = layer.reduce(_OVERSAMPLING)
    picture.paste(layer, mask=layer)


def draw_objects(picture: Image.Image, objects: Sequence[Object], size: Size) -> None:
    """Outlines the objects of a sample of `size` on its thumbnail."""
    scale = _OVERSAMPLING * np.array([picture.width / size[1], picture.height / size[0]])

    def to_points(coordinates: Sequence[float]) -> list[tuple[float, float]]:
        scaled = np.reshape(coordinates, (-1, 2)) * scale
        return [(x, y) for x, y in scaled.tolist()]

    with _smooth_pen(picture) as pen:
        for obj in objects:
            color = color_of(obj.category)
            if obj.rle:
                pixels = obj.rle.decode().pixels
                if pixels.size:
                    (left, top), (right, bottom) = np.rint(to_points(obj.rle.box)).astype(int).tolist()
                    shape = Image.fromarray(pixels).resize((max(right - left, 1), max(bottom - top, 1)))
                    pen.bitmap((left, top), shape, (*color, 110))
            x0, y0, x1, y1 = obj.box
            for ring in obj.rings or [(x0, y0, x1, y0, x1, y1, x0, y1)]:
                points = to_points(ring)
                pen.line([*points, *points[:2]], color, width=5, joint="curve")
            for keypoint in obj.keypoints:
                if keypoint.visibility:
                    (centre,) = to_points(keypoint[:2])
                    pen.circle(centre, 2.5 * _OVERSAMPLING, fill="white", outline=color, width=_OVERSAMPLING)


def draw_footprints(
    picture: Image.Image, size: Size, footprints: Iterable[SampleFootprint], marked: SampleFootprint | None
) -> None:
    """Shades what no sample shows, and outlines each that is large enough to leave the picture visible.

    `size` is that of the source, of which the picture is a thumbnail.
    """

    def to_rectangle(footprint: SampleFootprint) -> _Rectangle:
        top = round(footprint.top * picture.height / size[0])
        bottom = round(footprint.bottom * picture.height / size[0])
        left = round(footprint.left * picture.width / size[1])
        right = round(footprint.right * picture.width / size[1])
        return left, top, max(right - 1, left), max(bottom - 1, top)

    rectangles = {to_rectangle(footprint) for footprint in footprints if footprint.area}
    line_opacity = 230 if len(rectangles) < 200 else 90
    shade = Image.new("L", picture.size, _SHADE)
    lines = Image.new("L", picture.size)
    shade_pen = ImageDraw.Draw(shade)
    line_pen = ImageDraw.Draw(lines)
    for rectangle in rectangles:
        left, top, right, bottom = rectangle
        shade_pen.rectangle(rectangle, 0)
        if len(rectangles) < 2000 or min(right - left, bottom - top) > 4:
            line_pen.rectangle(rectangle, outline=line_opacity)
    picture.paste(BACKGROUND, mask=shade)
    picture.paste((255, 255, 255), mask=lines)
    if marked:
        draw_frame(picture, *to_rectangle(marked))


def draw_frame(picture: Image.Image, left: int, top: int, right: int, bottom: int) -> None:
    """Draws a frame with a dark edge, which stands out from any colour."""
    pen = ImageDraw.Draw(picture)
    pen.rectangle((left - 2, top - 2, right + 2, bottom + 2), outline=BACKGROUND, width=5)
    pen.rectangle((left - 1, top - 1, right + 1, bottom + 1), outline=ACCENT, width=3)


def strike_out(picture: Image.Image) -> None:
    """Darkens and crosses out a sample that is dropped or missing."""
    picture.paste(BACKGROUND, mask=Image.new("L", picture.size, _SHADE))
    width = _OVERSAMPLING * picture.width
    height = _OVERSAMPLING * picture.height
    with _smooth_pen(picture) as pen:
        pen.line([(0, 0), (width, height)], FAINT, _OVERSAMPLING)
        pen.line([(0, height), (width, 0)], FAINT, _OVERSAMPLING)
