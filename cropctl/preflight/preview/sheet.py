"""Sets the scenes on one sheet, under the pipeline's steps and over a legend."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

from PIL import Image, ImageDraw

from cropctl.config.keys import Config
from cropctl.preflight.preview.colors import ACCENT, BACKGROUND, FAINT, TEXT, Color
from cropctl.preflight.preview.lettering import width_of, write
from cropctl.preflight.preview.painting import Legend
from cropctl.preflight.preview.scene import PANEL, Panel, Scene
from cropctl.steps.base import Step

MARGIN, BETWEEN = 28, 64
HEADING, TITLES, FOOTING = 44, 46, 40
WIDTH = 2 * MARGIN + 2 * PANEL[1] + BETWEEN


def sheet_of(config: Config, scenes: Sequence[Scene]) -> Image.Image:
    legend = {key: entry for scene in scenes for key, entry in scene.legend.items()}
    heights = [max(scene.before.picture.height, scene.after.picture.height) for scene in scenes]
    height = HEADING + sum(heights) + TITLES * len(scenes) + FOOTING * bool(legend) + MARGIN
    sheet = Image.new("RGB", (WIDTH, height), BACKGROUND)
    _write_steps(sheet, config.steps)
    top = HEADING
    for scene, own_height in zip(scenes, heights, strict=True):
        top += TITLES
        _place(sheet, scene.before, MARGIN, top)
        _place(sheet, scene.after, MARGIN + PANEL[1] + BETWEEN, top)
        _draw_arrow(sheet, WIDTH // 2, top + scene.before.picture.height // 2)
        top += own_height
    _write_legend(sheet, legend, top + FOOTING - 4)
    return sheet


def _write_steps(sheet: Image.Image, steps: Sequence[Step]) -> None:
    left, baseline = MARGIN, HEADING - 2
    if not steps:
        write(sheet, left, baseline, "no steps", 20, FAINT, PANEL[1])
    for step in steps:
        if (room := WIDTH - MARGIN - left - width_of(step.tag, 20)) < 40:
            write(sheet, min(left, WIDTH - MARGIN), baseline, "...", 20, FAINT, MARGIN)
            return
        left = write(sheet, left, baseline, step.tag, 20, ACCENT, WIDTH) + 10
        left = write(sheet, left, baseline, _parameters(step), 17, TEXT, min(room - 10, PANEL[1])) + 28


def _parameters(step: Step) -> str:
    return ", ".join(key if v is True else f"{key} {_in_brief(v)}" for key, v in step.settings().items())


def _in_brief(value: object) -> str:
    if isinstance(value, list):
        if len(value) <= 2 and value[0] == value[-1] and not isinstance(value[0], list):
            return _in_brief(value[0])  # a square, or one number for every channel
        return f"[{', '.join(map(_in_brief, value))}]"
    # A path has been made absolute by now, and its folders would crowd the line.
    return f"{value:.4g}" if isinstance(value, float) else str(value).rpartition("/")[2]


def _place(sheet: Image.Image, panel: Panel, left: int, top: int) -> None:
    sheet.paste(panel.picture, (left, top))
    room = max(PANEL[1] - width_of(panel.details, 14) - 12, PANEL[1] // 3)
    end = write(sheet, left, top - 10, panel.title, 16, TEXT, room) + 12
    write(sheet, end, top - 10, panel.details, 14, FAINT, left + PANEL[1] - end)


def _draw_arrow(sheet: Image.Image, x: int, y: int) -> None:
    large = Image.new("L", (128, 96))
    pen = ImageDraw.Draw(large)
    pen.line([(4, 48), (116, 48)], 255, 9)
    pen.line([(80, 10), (118, 48), (80, 86)], 255, 9, "curve")
    sheet.paste(FAINT, (x - 16, y - 12), large.reduce(4))


def _write_legend(sheet: Image.Image, legend: Legend, baseline: int) -> None:
    """Writes the mask values and the classes on one line."""
    kinds = {kind: [legend[key] for key in keys] for kind, keys in groupby(sorted(legend), itemgetter(0))}
    for column, (kind, entries) in enumerate(kinds.items()):
        left = MARGIN + column * (PANEL[1] + BETWEEN)
        limit = left + PANEL[1] if len(kinds) > 1 else WIDTH - MARGIN
        left = write(sheet, left, baseline, kind, 15, FAINT, PANEL[1]) + 16
        write_swatches(sheet, entries, left, limit, baseline, filled=kind == "mask")


def write_swatches(
    sheet: Image.Image,
    entries: Sequence[tuple[str, Color]],
    left: int,
    limit: int,
    baseline: int,
    filled: bool = False,
) -> None:
    """Writes names beside their colours, on one line. Those that do not fit are counted."""
    for number, (name, color) in enumerate(entries):
        if left + width_of(name, 15) + 130 > limit:
            write(sheet, left, baseline, f"and {len(entries) - number:,} more", 15, FAINT, 130)
            break
        swatch = left, baseline - 12, left + 13, baseline + 1
        ImageDraw.Draw(sheet).rectangle(swatch, color if filled else None, color, 2)
        left = write(sheet, left + 21, baseline, name, 15, TEXT, PANEL[1]) + 18
