"""The finished pictures, each over its legend: `preview`'s sheet of scenes, and `draw`'s labelled image."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import itemgetter

from PIL import Image, ImageDraw

from cropctl.config.keys import Config
from cropctl.core.progress import Progress
from cropctl.core.types import Size
from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.worker import Worker
from cropctl.labels.box import Box, points_of
from cropctl.labels.model import Object
from cropctl.preflight.preview.canvas import (
    ACCENT,
    BACKGROUND,
    FAINT,
    TEXT,
    Color,
    color_of,
    draw_objects,
    text_width,
    write_text,
)
from cropctl.preflight.preview.scene import PANEL_WIDTH, Panel, Scene
from cropctl.preflight.preview.thumbnails import Legend, Painter, fitted_size
from cropctl.steps.base import Step

_LEGEND_HEIGHT = 40
_LEGEND_TEXT_SIZE = 15

## The sheet

_MARGIN = 28
_BETWEEN_PANELS = 64
_HEADING_HEIGHT = 44
_TITLE_HEIGHT = 46
_SHEET_WIDTH = 2 * _MARGIN + 2 * PANEL_WIDTH + _BETWEEN_PANELS


def sheet_of(config: Config, scenes: Sequence[Scene]) -> Image.Image:
    """Sets the scenes one below the other, under the pipeline's steps."""
    legend: Legend = {}
    height = _HEADING_HEIGHT + _MARGIN
    for scene in scenes:
        legend.update(scene.legend)
        height += _TITLE_HEIGHT + _height_of(scene)
    if legend:
        height += _LEGEND_HEIGHT

    sheet = Image.new("RGB", (_SHEET_WIDTH, height), BACKGROUND)
    _write_steps(sheet, config.steps)
    top = _HEADING_HEIGHT
    for scene in scenes:
        top += _TITLE_HEIGHT
        _paste_panel(sheet, scene.before, _MARGIN, top)
        _paste_panel(sheet, scene.after, _MARGIN + PANEL_WIDTH + _BETWEEN_PANELS, top)
        _draw_arrow(sheet, _SHEET_WIDTH // 2, top + scene.before.picture.height // 2)
        top += _height_of(scene)
    _write_legend(sheet, legend, baseline=top + _LEGEND_HEIGHT - 4)
    return sheet


def _height_of(scene: Scene) -> int:
    return max(scene.before.picture.height, scene.after.picture.height)


def _write_steps(sheet: Image.Image, steps: Sequence[Step]) -> None:
    left = _MARGIN
    right = _SHEET_WIDTH - _MARGIN
    baseline = _HEADING_HEIGHT - 2
    if not steps:
        write_text(sheet, left, baseline, "no steps", 20, FAINT, PANEL_WIDTH)
    for step in steps:
        room = right - left - text_width(step.tag, 20)  # for its parameters
        if room < 40:
            write_text(sheet, min(left, right), baseline, "...", 20, FAINT, _MARGIN)
            return
        left = write_text(sheet, left, baseline, step.tag, 20, ACCENT, _SHEET_WIDTH) + 10
        room = min(room - 10, PANEL_WIDTH)
        left = write_text(sheet, left, baseline, _parameters_in_words(step), 17, TEXT, room) + 28


def _parameters_in_words(step: Step) -> str:
    words = []
    for key, value in step.settings().items():
        words.append(key if value is True else f"{key} {_in_brief(value)}")
    return ", ".join(words)


def _in_brief(value: object) -> str:
    if isinstance(value, list):
        if len(value) <= 2 and value[0] == value[-1] and not isinstance(value[0], list):
            return _in_brief(value[0])  # a square, or one number for every channel
        return f"[{', '.join(_in_brief(item) for item in value)}]"
    if isinstance(value, float):
        return f"{value:.4g}"
    # A path has been made absolute by now, and its folders would crowd the line.
    return str(value).rpartition("/")[2]


def _paste_panel(sheet: Image.Image, panel: Panel, left: int, top: int) -> None:
    """Pastes a panel's picture, and writes its title and details above it."""
    sheet.paste(panel.picture, (left, top))
    baseline = top - 10
    title_room = max(PANEL_WIDTH - text_width(panel.details, 14) - 12, PANEL_WIDTH // 3)
    details_left = write_text(sheet, left, baseline, panel.title, 16, TEXT, title_room) + 12
    write_text(sheet, details_left, baseline, panel.details, 14, FAINT, left + PANEL_WIDTH - details_left)


def _draw_arrow(sheet: Image.Image, x: int, y: int) -> None:
    large = Image.new("L", (128, 96))  # and then reduced, for smooth lines
    pen = ImageDraw.Draw(large)
    pen.line([(4, 48), (116, 48)], 255, 9)
    pen.line([(80, 10), (118, 48), (80, 86)], 255, 9, "curve")
    sheet.paste(FAINT, (x - 16, y - 12), large.reduce(4))


def _write_legend(sheet: Image.Image, legend: Legend, baseline: int) -> None:
    """Writes the mask values and the classes on one line."""
    entries_by_kind = defaultdict(list)
    for (kind, _), entry in sorted(legend.items()):
        entries_by_kind[kind].append(entry)
    for column, (kind, entries) in enumerate(entries_by_kind.items()):
        left = _MARGIN + column * (PANEL_WIDTH + _BETWEEN_PANELS)
        right = left + PANEL_WIDTH if len(entries_by_kind) > 1 else _SHEET_WIDTH - _MARGIN
        left = write_text(sheet, left, baseline, kind, _LEGEND_TEXT_SIZE, FAINT, PANEL_WIDTH) + 16
        _write_swatches(sheet, entries, left, right, baseline, are_filled=kind == "mask")


def _write_swatches(
    sheet: Image.Image,
    entries: Sequence[tuple[str, Color]],
    left: int,
    right: int,
    baseline: int,
    are_filled: bool = False,
) -> None:
    """Writes names beside their colours, on one line. Those that do not fit are counted."""
    room_for_count = 130
    for number, (name, color) in enumerate(entries):
        if left + text_width(name, _LEGEND_TEXT_SIZE) + room_for_count > right:
            count = f"and {len(entries) - number:,} more"
            write_text(sheet, left, baseline, count, _LEGEND_TEXT_SIZE, FAINT, room_for_count)
            return
        swatch = left, baseline - 12, left + 13, baseline + 1
        ImageDraw.Draw(sheet).rectangle(swatch, fill=color if are_filled else None, outline=color, width=2)
        left = write_text(sheet, left + 21, baseline, name, _LEGEND_TEXT_SIZE, TEXT, PANEL_WIDTH) + 18


## An image with its labels

_IMAGE_MARGIN = 8  # of its legend
_LEAST_IMAGE_SIDE = 480  # a small image is enlarged, so that captions and the legend have room
_CAPTION_TEXT_SIZE = 12
_MOST_CAPTIONS = 300  # more would hide the image


def labelled_image(
    worker: Worker,
    opened: OpenSource,
    bands: Sequence[int],
    longer: int,
    min_score: float | None,
    progress: Progress,
) -> Image.Image:
    """Draws a source's objects on its image, whose longer side gets at most `longer` pixels."""
    assert opened.objects and worker.job.catalog
    class_names = worker.job.catalog.names
    sample = opened.plan.samples[0]
    size = sample.shape[:2]
    side = min(max(*size, _LEAST_IMAGE_SIDE), longer)
    with opened.renderer() as renderer:
        renderer.map = worker.pool.map
        painter = Painter(opened, renderer, bands, progress)
        thumbnail = painter.shrink(sample, fitted_size(size, (side, side)))
        (picture,) = painter.paint([thumbnail], with_objects=False)

    objects = []
    for obj in opened.objects.placed_in(sample).annotation.objects:
        score = _score_of(obj)
        if min_score is None or score is None or score >= min_score:
            objects.append(obj)
    draw_objects(picture, objects, size)
    if len(objects) <= _MOST_CAPTIONS:
        _write_captions(picture, objects, size, class_names)

    sheet = Image.new("RGB", (picture.width, picture.height + _LEGEND_HEIGHT), BACKGROUND)
    sheet.paste(picture)
    baseline = sheet.height - 14
    if objects:
        entries = []
        for category, count in Counter(obj.category for obj in objects).most_common():
            entries.append((f"{class_names[category]} {count:,}", color_of(category)))
        _write_swatches(sheet, entries, _IMAGE_MARGIN, sheet.width - _IMAGE_MARGIN, baseline)
    else:
        note = "no objects" if opened.source.labels else "the labels do not mention this image"
        write_text(sheet, _IMAGE_MARGIN, baseline, note, _LEGEND_TEXT_SIZE, FAINT, sheet.width)
    return sheet


def _score_of(obj: Object) -> float | None:
    score = obj.extra.get("score")
    return score if isinstance(score, int | float) else None


def _write_captions(
    picture: Image.Image, objects: Sequence[Object], size: Size, class_names: Sequence[str]
) -> None:
    """Writes each object's class and score above it. Where two captions would collide, the surer stays."""
    scale = picture.width / size[1]
    pen = ImageDraw.Draw(picture)
    taken: list[Box] = []
    for obj in sorted(objects, key=lambda obj: _score_of(obj) or 0, reverse=True):
        text = _caption_of(obj, class_names[obj.category], room=2 * obj.box.width * scale)
        if not text:  # a small object is known by its colour alone
            continue
        x, y = min(points_of(obj.corners or obj.box.corners), key=itemgetter(1))  # the topmost corner
        width = text_width(text, _CAPTION_TEXT_SIZE) + 3
        height = _CAPTION_TEXT_SIZE + 2
        left = max(min(round(x * scale), picture.width - width), 0)
        bottom = max(round(y * scale), height)
        place = Box(left, bottom - height, left + width, bottom)
        if all(place.intersection(other).empty for other in taken):
            taken.append(place)
            pen.rectangle(place, color_of(obj.category))
            write_text(picture, left + 2, bottom - 3, text, _CAPTION_TEXT_SIZE, BACKGROUND, width)


def _caption_of(obj: Object, class_name: str, room: float) -> str:
    """Returns the fullest caption that fits in the room, or an empty string."""
    score = _score_of(obj)
    captions = [class_name] if score is None else [f"{class_name} {score:.2f}", f"{score:.2f}"]
    for caption in captions:
        if text_width(caption, _CAPTION_TEXT_SIZE) <= room:
            return caption
    return ""
