"""Text, in the font that comes with Pillow."""

import unicodedata
from functools import cache

from PIL import Image, ImageDraw, ImageFont

from cropctl.preflight.preview.colors import Color


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _printable(text: str) -> str:
    """Replaces the letters that the font lacks. It has little more than ASCII."""
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return "".join(c if " " <= c <= "~" or c == "·" else "?" for c in letters)


def width_of(text: str, size: int) -> int:
    return round(_font(size).getlength(_printable(text)))


def write(sheet: Image.Image, left: int, baseline: int, text: str, size: int, color: Color, room: int) -> int:
    """Draws text, and returns where it ends. If it is too long, its middle is left out."""
    shown, kept = _printable(text), min(len(text), 400)
    while width_of(shown, size) > room and kept > 2:
        kept -= 2
        shown = _printable(f"{text[: kept // 2]}...{text[-(kept // 2) :] if kept > 1 else ''}")
    ImageDraw.Draw(sheet).text((left, baseline), shown, color, _font(size), anchor="ls")
    return left + width_of(shown, size)
